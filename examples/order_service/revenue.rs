//! Totals what each customer has paid, second by second.

use std::time::Duration;

use anabranch::{Relay, Stream, Window, Windowed};

use crate::billing::Receipt;

pub(crate) fn pipeline(receipts: &Stream<Receipt>, totals: &Stream<Windowed<u64>>) -> Relay {
    receipts
        .group("revenue")
        // By the time of the receipt. By that of the order, a redriven one would be late.
        .window(Window::tumbling(Duration::from_secs(1)))
        // Otherwise only a later receipt closes a window. Open ones are kept over a restart.
        .close_when_idle(Duration::from_secs(5))
        .fold(0, |total, receipt| *total += receipt.cents)
        .publish(totals)
        .exactly_once()
}

#[cfg(test)]
mod tests {
    use anabranch::Client;
    use anabranch::testing::Harness;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_crash_counts_a_receipt_once() -> anabranch::Result<()> {
        let client = Client::connect("memory:").await?;
        let receipts = client.stream("receipts").json().create().await?;
        let totals = client.stream("revenue").json().create().await?;
        let mut harness = Harness::start(|| pipeline(&receipts, &totals)).await?;

        harness.push(&receipts, "ada", &Receipt { order_id: 1, cents: 500 }).await?;
        harness.settle().await?;
        harness.crash().await;
        harness.restart().await?;
        harness.settle().await?;

        // On the paused clock this takes no time, and the idle window closes meanwhile.
        tokio::time::sleep(Duration::from_secs(10)).await;
        let windows = harness.outputs(&totals).await?;
        assert_eq!(Vec::from_iter(windows.iter().map(|window| window.value)), [500]);
        Ok(())
    }
}
