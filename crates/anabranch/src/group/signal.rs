//! Stopping when the operating system asks.

use tokio::signal::unix::{Signal, SignalKind, signal};

/// Completes at the first SIGINT or SIGTERM, for [`Consumer::run_until`](crate::Consumer::run_until).
///
/// It listens from the call on, not from the first poll. From then on these signals no longer end
/// the process by themselves.
///
/// ```
/// # async fn example(orders: anabranch::Stream<u64>) -> anabranch::Result<()> {
/// let billing = orders.group("billing").for_each(async |_| Ok(()));
/// billing.run_until(anabranch::shutdown_signal()).await
/// # }
/// ```
///
/// # Panics
///
/// Outside a tokio runtime that has I/O enabled.
pub fn shutdown_signal() -> impl Future<Output = ()> + Send + 'static {
    let interrupt = arrival(signal(SignalKind::interrupt()));
    let terminate = arrival(signal(SignalKind::terminate()));
    async move {
        tokio::select! {
            () = interrupt => {}
            () = terminate => {}
        }
    }
}

async fn arrival(listener: std::io::Result<Signal>) {
    match listener {
        Ok(mut listener) => drop(listener.recv().await),
        Err(error) => {
            tracing::warn!(%error, "cannot listen for a signal, so it will end the process at once");
            std::future::pending::<()>().await;
        }
    }
}
