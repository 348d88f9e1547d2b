//! Counting how a producer's events ended.

use anabranch_core::{Error, Result};
use parking_lot::Mutex;

/// What has become of a producer's queued events.
///
/// ```
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> anabranch::Result<()> {
/// # let client = anabranch::Client::connect("memory:").await?;
/// # let orders = client.stream("orders").partitions(1).json::<u64>().create().await?;
/// # let producer = orders.producer().await?;
/// producer.send("ada", &1250).await?;
/// producer.flush().await?;
/// let totals = producer.totals();
/// assert_eq!((totals.confirmed(), totals.failed()), (1, 0));
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ProducerTotals {
    confirmed: u64,
    duplicates: u64,
    failures: Failures,
}

impl ProducerTotals {
    /// Events that were stored.
    pub fn confirmed(&self) -> u64 {
        self.confirmed
    }

    /// Events that were dropped because their sequence had been used.
    pub fn duplicates(&self) -> u64 {
        self.duplicates
    }

    /// Events that were not stored, or whose outcome is unknown.
    pub fn failed(&self) -> u64 {
        self.failures.not_stored + self.failures.unknown
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Failures {
    not_stored: u64,
    unknown: u64,
}

#[derive(Default)]
pub(super) struct DeliveryCounts(Mutex<Entries>);

#[derive(Default)]
struct Entries {
    totals: ProducerTotals,
    last_error: Option<Error>,
}

impl DeliveryCounts {
    pub(super) fn totals(&self) -> ProducerTotals {
        self.0.lock().totals.clone()
    }

    pub(super) fn failures(&self) -> Failures {
        self.0.lock().totals.failures
    }

    pub(super) fn count_duplicate(&self) {
        self.0.lock().totals.duplicates += 1;
    }

    pub(super) fn count(&self, events: u64, outcome: &Result<()>) {
        let Entries { totals, last_error } = &mut *self.0.lock();
        match outcome {
            Ok(()) => totals.confirmed += events,
            Err(error) if error.may_be_stored() => totals.failures.unknown += events,
            Err(_) => totals.failures.not_stored += events,
        }
        if let Err(error) = outcome {
            *last_error = Some(error.clone());
        }
    }

    /// The failures so far, and an error for those that came after `before`.
    pub(super) fn report_since(&self, before: Failures) -> (Failures, Result<()>) {
        let entries = self.0.lock();
        let now = entries.totals.failures;
        let Some(error) = entries.last_error.clone().filter(|_| now != before) else {
            return (now, Ok(()));
        };
        let unknown = now.unknown - before.unknown;
        let were = |count: u64| match count {
            1 => "1 event was".to_owned(),
            _ => format!("{count} events were"),
        };
        let summary = match (now.not_stored - before.not_stored, unknown) {
            (not_stored, 0) => format!("{} not stored", were(not_stored)),
            (0, _) => format!("{} not confirmed, and may or may not be stored", were(unknown)),
            (not_stored, _) => format!("{} not stored, and {unknown} may not be", were(not_stored)),
        };
        (now, Err(error.context(summary).with_may_be_stored(unknown > 0)))
    }
}
