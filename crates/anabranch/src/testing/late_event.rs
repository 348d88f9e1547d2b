//! What the harness keeps of a late event.

use std::time::SystemTime;

use crate::context::Options;
use crate::event::Origin;
use crate::time::to_system_time;

/// An event that came too late for its windows or for time order; see
/// [`Harness::late_events`](super::Harness::late_events).
///
/// ```
/// # fn example(harness: anabranch::testing::Harness<'_>) {
/// for late in harness.late_events() {
///     println!("{:?} at {:?}, in step {:?}", late.key(), late.time(), late.step());
///     println!("from {:?}, {:?}, {:?}", late.source_stream(), late.source_partition(), late.source_offset());
/// }
/// # }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LateEvent {
    step: Option<String>,
    key: Vec<u8>,
    time: SystemTime,
    source: Option<Source>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Source {
    stream: String,
    partition: u32,
    offset: u64,
}

impl LateEvent {
    pub(super) fn new(step: &Options, event: &Origin) -> Self {
        let source = match step.is_later_step() {
            false => Some(Source {
                stream: step.stream.name().into(),
                partition: event.batch.partition(),
                offset: event.offset(),
            }),
            true => step.source_of(event.body()).map(|(stream, source)| Source {
                stream: stream.into(),
                partition: source.partition.into(),
                offset: source.offset,
            }),
        };
        Self {
            step: step.step.clone(),
            key: event.key().unwrap_or_default().into(),
            time: to_system_time(event.time),
            source,
        }
    }

    /// The step in which it was late, or `None` for the first step.
    pub fn step(&self) -> Option<&str> {
        self.step.as_deref()
    }

    /// Its key in that step.
    pub fn key(&self) -> &[u8] {
        &self.key
    }

    /// Its event time.
    pub fn time(&self) -> SystemTime {
        self.time
    }

    /// The stream of the event that it came from. A window's or a timer's output came from no one event, and
    /// has `None`.
    pub fn source_stream(&self) -> Option<&str> {
        self.source.as_ref().map(|source| source.stream.as_str())
    }

    /// That event's partition.
    pub fn source_partition(&self) -> Option<u32> {
        self.source.as_ref().map(|source| source.partition)
    }

    /// That event's offset.
    pub fn source_offset(&self) -> Option<u64> {
        self.source.as_ref().map(|source| source.offset)
    }
}
