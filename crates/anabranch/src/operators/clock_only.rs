//! The operator in front of a repartition in a step with no stateful stage. It passes values straight
//! on, and checkpoints the watermark, since a replay has to send each event with the same clock.

use tokio::time::Instant;

use super::checkpointer::Checkpointer;
use crate::Event;
use crate::context::{Mark, Outcome};
use crate::failure::TaskResult;
use crate::runtime::{Operator, TaskContext};
use crate::state::StateStore;
use crate::time::{Stamped, Watermark};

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

    async fn checkpoint<T: 'static>(&mut self, is_last: bool) -> TaskResult
    where
        N: Operator<T>,
    {
        let began_at = Instant::now();
        self.next.on_snapshot(is_last).await?;
        Ok(self.checkpointer.run(&mut self.store, self.passed, self.watermark, began_at).await?)
    }

    fn checkpoint_at(&self) -> Option<Instant> {
        self.checkpointer.due_at(&self.store, self.passed, self.watermark)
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

    #[inline]
    fn on_event(
        &mut self,
        event: Event<Stamped<T>>,
    ) -> impl Future<Output = TaskResult<Outcome>> + Send {
        let (origin, stamped) = event.into_parts();
        self.next.on_event(origin.with(stamped.value))
    }

    #[inline]
    async fn on_watermark(&mut self, watermark: Watermark) -> TaskResult {
        self.watermark = watermark;
        if watermark.is_idle {
            // A replay could not work this watermark out again, so it is stored before it has effects.
            Box::pin(self.checkpoint(false)).await?;
        }
        self.pass_watermark_on().await
    }

    #[inline]
    fn on_mark(&mut self, mark: Mark) -> impl Future<Output = TaskResult> + Send {
        self.passed = Mark { sample: None, ..mark };
        self.next.on_mark(mark)
    }

    fn next_timer(&mut self) -> Option<Instant> {
        self.checkpoint_at().into_iter().chain(self.next.next_timer()).min()
    }

    async fn on_timer(&mut self) -> TaskResult {
        // The last owner may not have got to handing the restored watermark on.
        self.pass_watermark_on().await?;
        if self.checkpoint_at().is_some_and(|due_at| due_at <= Instant::now()) {
            self.checkpoint(false).await?;
        }
        self.next.on_timer().await
    }

    fn on_snapshot(&mut self, is_last: bool) -> impl Future<Output = TaskResult> + Send {
        self.checkpoint(is_last)
    }
}
