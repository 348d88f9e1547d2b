//! The series of one partition that is published to.

use std::time::Duration;

use metrics::{Counter, Histogram};

use crate::observe::metrics::catalog;
use crate::stream::SharedStream;

pub(crate) struct PublishMetrics {
    events: Counter,
    bytes: Counter,
    pub(crate) errors: Counter,
    confirm_seconds: Histogram,
}

impl PublishMetrics {
    pub(crate) fn new(stream: &SharedStream, partition: u32) -> Self {
        let of_stream = stream.labels();
        let labels = of_stream.partition(partition);
        Self {
            events: labels.counter(catalog::PUBLISHED_EVENTS),
            bytes: labels.counter(catalog::PUBLISHED_BYTES),
            errors: labels.counter(catalog::PUBLISH_ERRORS),
            confirm_seconds: of_stream.histogram(catalog::CONFIRM_SECONDS),
        }
    }

    pub(crate) fn confirm(&self, events: u64, bytes: u64, took: Duration) {
        self.events.increment(events);
        self.bytes.increment(bytes);
        self.confirm_seconds.record(took);
    }
}
