//! A record of what handlers were given.

use std::collections::HashMap;
use std::future::{Ready, ready};
use std::sync::Arc;

use anabranch::{Event, Failure};
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::eventually;

/// One event, as a handler or a reader got it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each is the event's accessor of that name")]
pub struct Delivery {
    pub partition: u32,
    pub offset: u64,
    pub key: Option<Vec<u8>>,
    pub value: u64,
}

impl From<&Event<u64>> for Delivery {
    fn from(event: &Event<u64>) -> Self {
        let key = event.key().map(Vec::from);
        Self { partition: event.partition(), offset: event.offset(), key, value: **event }
    }
}

/// Deliveries in the order in which they came. Clones share them.
#[derive(Clone, Default)]
pub struct Seen(Arc<Mutex<Vec<Delivery>>>);

impl Seen {
    /// Adds one.
    pub fn record(&self, event: &Event<u64>) {
        self.0.lock().push(event.into());
    }

    /// A handler that records each event.
    pub fn handler(&self) -> impl Fn(Event<u64>) -> Ready<Result<(), Failure>> + use<> {
        let seen = self.clone();
        move |event| {
            seen.record(&event);
            ready(Ok(()))
        }
    }

    /// A handler that records each event, but does not finish `value` until `gate` is cancelled.
    pub fn blocking_at(
        &self,
        value: u64,
        gate: &CancellationToken,
    ) -> impl Fn(Event<u64>) -> BoxFuture<'static, Result<(), Failure>> + use<> {
        let (seen, gate) = (self.clone(), gate.clone());
        move |event| {
            seen.record(&event);
            let gate = gate.clone();
            Box::pin(async move {
                if *event == value {
                    gate.cancelled().await;
                }
                Ok(())
            })
        }
    }

    /// All of them.
    pub fn deliveries(&self) -> Vec<Delivery> {
        self.0.lock().clone()
    }

    /// Their values.
    pub fn values(&self) -> Vec<u64> {
        self.0.lock().iter().map(|delivery| delivery.value).collect()
    }

    /// Their values, sorted.
    pub fn sorted(&self) -> Vec<u64> {
        let mut values = self.values();
        values.sort_unstable();
        values
    }

    /// Waits until there are at least `count`.
    pub async fn wait_for(&self, count: usize) {
        eventually(&format!("{count} deliveries"), async || self.0.lock().len() >= count).await;
    }

    /// Asserts that each number below `count` came once, and that each key's numbers rose.
    #[track_caller]
    pub fn assert_once_in_key_order(&self, count: u64) {
        let sorted = self.sorted();
        let wrong = (0..).zip(&sorted).find(|(wanted, value)| wanted != *value);
        assert_eq!((wrong, sorted.len() as u64), (None, count), "events are missing or repeated");
        let mut last = HashMap::new();
        for Delivery { key, partition, value, .. } in self.deliveries() {
            let before = last.insert(key, (partition, value));
            assert!(before.is_none_or(|(home, earlier)| home == partition && earlier < value));
        }
    }
}
