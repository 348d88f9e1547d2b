//! The operator in front of a repartition in a step with no stateful stage. It passes values straight
//! on, and checkpoints the watermark, since a replay has to send each event with the same clock.

use futures_util::future::Either;
use tokio::time::Instant;

use super::checkpointer::Checkpointer;
use crate::Event;
use crate::context::{Mark, Outcome};
use crate::failure::TaskResult;
use crate::runtime::{Operator, TaskContext};
use crate::state::StateStore;
use crate::time::{MovedBy, Stamped, Watermark};

pub(crate) struct ClockOnlyOperator<'a, N> {
    store: StateStore<(), ()>,
    checkpointer: Checkpointer<'a>,
    watermark: Watermark,
    /// The last mark that was passed on.
    passed: Mark,
    next: N,
}

impl<'a, N> ClockOnlyOperator<'a, N> {
    pub(crate) fn new(task: &'a TaskContext, store: StateStore<(), ()>, next: N) -> Self {
        let (checkpointer, watermark) =
            (Checkpointer::new(task, store.stored, false), store.stored.watermark());
        Self { store, checkpointer, watermark, passed: task.progress.mark(), next }
    }

    #[inline]
    fn pass_watermark_on<T: 'static>(&mut self) -> impl Future<Output = TaskResult> + Send
    where
        N: Operator<T>,
    {
        self.checkpointer.passed_on = self.watermark.time;
        self.next.on_watermark(self.watermark)
    }
}

impl<T: Send + 'static, N: Operator<T>> Operator<Stamped<T>> for ClockOnlyOperator<'_, N> {
    type Output = T;
    type Next = N;

    fn next(&mut self) -> &mut N {
        &mut self.next
    }

    #[inline(always)]
    fn on_event(
        &mut self,
        event: Event<Stamped<T>>,
    ) -> impl Future<Output = TaskResult<Outcome>> + Send {
        let (origin, stamped) = event.into_parts();
        self.next.on_event(origin.with(stamped.value))
    }

    #[inline]
    fn on_watermark(&mut self, watermark: Watermark) -> impl Future<Output = TaskResult> + Send {
        self.watermark = watermark;
        match watermark.moved_by {
            MovedBy::Input => Either::Left(self.pass_watermark_on()),
            // A replay could not work this watermark out again, so it is stored before it has effects.
            MovedBy::Idleness => Either::Right(Box::pin(async {
                self.on_snapshot(false).await?;
                self.pass_watermark_on().await
            })),
        }
    }

    #[inline]
    fn on_mark(&mut self, mark: Mark) -> impl Future<Output = TaskResult> + Send {
        self.passed = Mark { sample: None, ..mark };
        self.next.on_mark(mark)
    }

    fn next_timer(&mut self) -> Option<Instant> {
        let checkpoint_at = self.checkpointer.due_at(&self.store, self.passed, self.watermark);
        checkpoint_at.into_iter().chain(self.next.next_timer()).min()
    }

    async fn on_timer(&mut self) -> TaskResult {
        // The last owner may not have got to handing the restored watermark on.
        self.pass_watermark_on().await?;
        self.checkpointer
            .take_turn_if_due(&mut self.store, (self.passed, self.watermark), &mut self.next)
            .await?;
        self.next.on_timer().await
    }

    fn on_snapshot(&mut self, is_last: bool) -> impl Future<Output = TaskResult> + Send {
        self.checkpointer.run(
            &mut self.store,
            (self.passed, self.watermark),
            &mut self.next,
            is_last,
        )
    }
}
