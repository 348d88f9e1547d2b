//! Which events run at all. It is decided before they are decoded.

use anabranch_core::Batch;

use super::task_context::TaskContext;
use crate::Pattern;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Admission {
    Run,
    /// It matches none of the patterns.
    Filtered,
    Expired,
    /// An operator wants it set aside.
    Skipped,
    /// An earlier owner has set it aside, or it is a second copy of a dead letter.
    AlreadyHandled,
}

impl TaskContext {
    /// Whether [`screen`](Self::screen) may give anything but `Run` for this batch.
    pub(crate) fn screens(&self, batch: &Batch) -> bool {
        let first = batch.spans().first().map_or(0, |span| span.offset);
        !self.options.patterns.is_empty()
            || self.options.max_age.is_some()
            || self.controls.skip.borrow().last().copied().max(self.recall.already_handled.last())
                >= Some(first)
    }

    pub(crate) fn screen(&self, batch: &Batch, index: usize) -> Admission {
        let position = batch.spans()[index].offset;
        let matches = |pattern: &Pattern| pattern.matches(batch.key(index), batch.headers(index));
        if self.recall.already_handled.contains(&batch.spans()[index]) {
            Admission::AlreadyHandled
        } else if self.is_skipped(position) && !self.has_succeeded_before(position) {
            Admission::Skipped
        } else if batch.flaw(index).is_none() && !self.options.patterns.iter().all(matches) {
            Admission::Filtered
        } else if self.has_expired(batch, index) {
            Admission::Expired
        } else {
            Admission::Run
        }
    }

    pub(crate) fn count_expired(&self) {
        self.expired.increment(1);
    }

    pub(crate) fn count_late(&self) {
        self.late.increment(1);
    }

    #[cold]
    pub(crate) fn warn_of_dropping_late(&self, offset: u64) {
        if self.late_warnings.is_due() {
            let (stream, group) = (self.options.stream.name(), self.options.group.as_str());
            tracing::warn!(
                stream,
                group,
                partition = self.partition,
                "the event at offset {offset} is late and in no window; a longer grace would take \
                 such events in, and late_to would keep them"
            );
        }
    }

    pub(crate) fn is_skipped(&self, position: u64) -> bool {
        self.controls.skip.borrow().contains(&position) && !self.is_redrive()
    }

    /// Whoever redrives an event wants it handled, however old it is.
    pub(crate) fn has_expired(&self, batch: &Batch, index: usize) -> bool {
        let age = || self.options.stream.now().since(batch.spans()[index].timestamp);
        self.options.max_age.is_some_and(|limit| age() > limit) && !self.is_redrive()
    }
}
