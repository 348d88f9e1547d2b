//! From `process` to its handler for timers.

use std::fmt;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::builder::Pipeline;
use super::stateful::{Stateful, TimeRules};
use crate::operators::{OnEvent, Process};
use crate::state::Kind;
use crate::{ProcessContext, Stages, Timer};

/// A pipeline that has a handler for events and needs one for timers; see [`Pipeline::process`].
///
/// ```
/// # use anabranch::*;
/// # use std::time::Duration;
/// # fn example(edits: Stream<String>, saves: Stream<String>) -> Relay {
/// // Passes a document on once it has had no edit for two seconds.
/// edits
///     .group("debounce")
///     .process(|latest: &mut Option<String>, edit, context| {
///         *latest = Some(edit.into_inner());
///         context.set_clock_timer(Duration::from_secs(2));
///     })
///     .on_timer(|latest, _, context| context.emit(latest.take().unwrap_or_default()))
///     .publish(&saves)
/// # }
/// ```
#[must_use = "call on_timer"]
pub struct Processing<S: Stages, A, U> {
    pub(super) pipeline: Pipeline<S>,
    pub(super) rules: TimeRules<S::Item>,
    pub(super) on_event: OnEvent<S::Item, A, U>,
}

impl<S: Stages, A: Serialize + DeserializeOwned + Send + 'static, U: 'static> Processing<S, A, U> {
    /// Calls `handler` with the state of a key whose timer has fired. Its outputs have that key, and no
    /// headers. Timers in event time fire by time and then by key, after the events of the same time.
    ///
    /// If it panics, the partition goes back to its last checkpoint, and the timer is then set aside: as
    /// a dead letter if the group has them, and otherwise by [`Stream::skip`](crate::Stream::skip).
    pub fn on_timer<F>(self, handler: F) -> Stateful<S, A, U>
    where
        F: Fn(&mut Option<A>, Timer<'_>, &mut ProcessContext<'_, U>) + Send + Sync + 'static,
    {
        let process = Process { on_event: self.on_event, on_timer: handler };
        Stateful::new(self.pipeline, self.rules, (Kind::Process, None), process)
    }
}

impl<S: Stages, A, U> fmt::Debug for Processing<S, A, U> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Processing").field(&self.pipeline.options).finish()
    }
}
