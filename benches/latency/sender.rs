//! Sending at a fixed rate. Each body says when it was due, so a sender that is held up hides nothing.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anabranch::{Bytes, Stream};
use anyhow::Result;
use tokio::runtime::Handle;

const PER_SECOND: u64 = 50_000;
pub(crate) const EVENTS: u64 = 4 * PER_SECOND;
pub(crate) const WARM_UP_EVENTS: u64 = PER_SECOND;

pub(crate) async fn send_to(stream: &Stream<Bytes>) -> Result<()> {
    let (producer, runtime) = (stream.producer().await?, Handle::current());
    let sending = producer.clone();
    let send =
        move |key: &[u8], body: &[u8]| Ok(runtime.block_on(sending.send(key, body)).map(drop)?);
    // On a thread, since tokio's timers are a millisecond apart.
    tokio::task::spawn_blocking(move || send_on_time(send)).await??;
    Ok(producer.close().await?)
}

pub(crate) fn send_on_time(mut send: impl FnMut(&[u8], &[u8]) -> Result<()>) -> Result<()> {
    let keys = Vec::from_iter((0..10_000).map(|number| format!("key-{number:06}")));
    let (began, mut body) = (now(), [0; 100]);
    for (number, key) in (0..EVENTS).zip(keys.iter().cycle()) {
        let due = began + Duration::from_nanos(number * 1_000_000_000 / PER_SECOND);
        due.checked_sub(now()).into_iter().for_each(std::thread::sleep);
        if number >= WARM_UP_EVENTS {
            body[..16].copy_from_slice(&due.as_nanos().to_le_bytes());
        }
        send(key.as_bytes(), &body)?;
    }
    Ok(())
}

/// `None` for an event of the warm-up.
pub(crate) fn time_since_due(body: &[u8]) -> Option<Duration> {
    let due = Duration::from_nanos_u128(u128::from_le_bytes(*body.first_chunk()?));
    (!due.is_zero()).then(|| now().saturating_sub(due))
}

/// The wall clock, since processes share it.
fn now() -> Duration {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
}
