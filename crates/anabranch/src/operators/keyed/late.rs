//! What becomes of an event that is too late for its windows, or for time order.

use anabranch_core::ErrorKind;

use super::{KeyedOperator, give_up};
use crate::context::Outcome;
use crate::event::Origin;
use crate::failure::{Fault, TaskResult, guard_drop};
use crate::operators::event_time::STAGE;
use crate::runtime::Operator;
use crate::{Event, Failure};

/// With so many late events, and a tenth of all, a longer grace is unlikely to be the cure.
const MANY_LATE: u64 = 100;

impl<T, A, U, N> KeyedOperator<'_, T, A, U, N>
where
    T: Send + 'static,
    A: Send + 'static,
    U: Send + 'static,
    N: Operator<U>,
{
    /// A panic in the event's `Drop` is blamed on `id`.
    #[cold]
    pub(super) fn take_late(&mut self, event: Event<T>, id: u64) -> TaskResult<Outcome> {
        let origin = event.origin.clone();
        self.late_count += 1;
        if self.late_sink.is_some() {
            self.late_events.push_back(event);
        } else {
            let poison = |panic: Failure| {
                Fault::poison(id, panic.on_event(ErrorKind::Handler, STAGE, origin.offset()))
            };
            guard_drop(event).map_err(poison)?;
            if self.late_warnings.is_due() || self.late_count == MANY_LATE {
                self.warn_of_dropping(&origin);
            }
        }
        self.task.writer.note_late(&origin);
        Ok(Outcome::Dropped)
    }

    fn warn_of_dropping(&self, event: &Origin) {
        let (partition, options) = (&self.task.partition, &self.task.partition.options);
        let (late, events) = (self.late_count, self.passed.events + 1);
        let advice = match late >= MANY_LATE && late >= events / 10 && !options.is_later_step() {
            true => format!(
                "so are {late} of this partition's last {events} events. If publish_with_key or mirror \
                 has written it from several partitions, their times are mixed and no grace is long \
                 enough; use repartition for the new key instead"
            ),
            false => "a longer grace would take such events in, and late_to would keep them".into(),
        };
        let source = self
            .task
            .describe_source(event)
            .map_or_else(String::new, |source| format!(", {source},"));
        let fate = if self.stage.schema.shape.is_some() { "in no window" } else { "left out" };
        tracing::warn!(
            stream = options.source().name(),
            group = options.links.group.as_str(),
            step = options.step.as_deref(),
            partition = partition.index,
            offset = event.offset(),
            "the event at offset {}{source} is late and {fate}; {advice}",
            event.offset()
        );
    }

    pub(super) async fn send_late_events(&mut self) -> TaskResult {
        self.checkpointer.confirm_claim(&mut self.store, self.watermark.position).await?;
        while let Some((sink, late)) = self.late_sink.as_mut().zip(self.late_events.pop_front()) {
            let origin = late.origin.clone();
            if let Err(fault) = sink.on_event(late).await {
                sink.discard(&origin).await?;
                give_up(self.task, origin, "a late event", fault).await?;
            }
            sink.send(None);
        }
        Ok(())
    }
}
