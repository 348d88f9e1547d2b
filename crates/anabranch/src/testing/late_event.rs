//! What the harness keeps of a late event.

use std::time::SystemTime;

use crate::codec::step_record::Head;
use crate::context::Options;
use crate::event::Origin;
use crate::time::to_system_time;

/// An event that came too late for its windows or for time order; see
/// [`Harness::late_events`](super::Harness::late_events).
///
/// ```
/// # fn example(harness: anabranch::testing::Harness<'_>) {
/// for late in harness.late_events() {
///     println!("{:?} in step {:?}, from {:?}", late.time(), late.step(), late.source());
/// }
/// # }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LateEvent {
    step: Option<String>,
    key: Vec<u8>,
    time: SystemTime,
    source: Option<(u32, u64)>,
}

impl LateEvent {
    pub(super) fn new(step: &Options, event: &Origin) -> Self {
        let source = match step.is_later_step() {
            false => Some((event.batch.partition(), event.offset())),
            true => Head::decode(event.body())
                .and_then(|(head, _)| head.source)
                .map(|source| (source.partition.into(), source.offset)),
        };
        Self {
            step: step.step.clone(),
            key: event.key().unwrap_or_default().into(),
            time: to_system_time(event.time),
            source,
        }
    }

    /// The step in which it was late, if that comes after a repartition.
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

    /// The partition and the offset of the source event that it came from, if it came from one.
    pub fn source(&self) -> Option<(u32, u64)> {
        self.source
    }
}
