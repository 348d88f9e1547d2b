//! `for_each_batch`: hold outputs, and their marks, until the handler has taken them.

mod rerun;

use std::sync::Arc;
use std::time::Duration;

use anabranch_core::{Batch, Error, Result};
use tokio::time::Instant;

use self::rerun::Mender;
use super::sink::Sink;
use crate::context::{HeldPoint, Options, Point};
use crate::event::Origin;
use crate::runtime::{Attempt, Flow, Outcome, TaskContext};
use crate::time::deadline;
use crate::{Event, Failure};

pub(crate) struct Batching<F> {
    pub(crate) handler: F,
    max_events: usize,
    pub(crate) max_wait: Duration,
}

impl<F> Batching<F> {
    pub(crate) fn new(
        options: &mut Options,
        max_events: usize,
        max_wait: Duration,
        handler: F,
    ) -> Arc<Self> {
        if max_events == 0 {
            options.misuse = Some(Error::invalid("for_each_batch needs max_events above 0"));
        }
        options.longest_hold = max_wait;
        Arc::new(Self { handler, max_events, max_wait })
    }

    pub(crate) fn is_full(&self, events: usize, bytes: usize, track: &TaskContext) -> bool {
        events >= self.max_events || bytes >= track.options.buffer_bytes
    }
}

pub(crate) struct BatchSink<T, F> {
    batching: Arc<Batching<F>>,
    track: Arc<TaskContext>,
    stages: Arc<dyn Attempt<T>>,
    held: Option<Held<T>>,
    /// The last point that was passed on.
    passed: Point,
    /// How many events were counted as handled when they arrived, and then were not.
    unhandled: u64,
    /// An event that was run again from the start, so that the rest of its outputs are not wanted.
    redone: Option<Origin>,
}

struct Held<T> {
    events: Vec<Event<T>>,
    origins: Origins,
    /// One event keeps its whole fetch alive, so a count alone would not bound memory.
    bytes: usize,
    due_at: Instant,
    point: HeldPoint,
}

/// Where the held outputs came from, with no count of references per output.
#[derive(Default)]
struct Origins {
    fetches: Vec<Batch>,
    /// The fetch, the index in it, and the attempt.
    places: Vec<(u32, u32, u32)>,
}

impl Origins {
    /// Returns the bytes that this newly keeps alive.
    fn push(&mut self, Origin { batch, index, attempt }: &Origin) -> usize {
        let is_new = !self.fetches.last().is_some_and(|last| last.is_same(batch));
        self.fetches.extend(is_new.then(|| batch.clone()));
        self.places.push((self.fetches.len() as u32 - 1, *index, *attempt));
        if is_new { batch.retained_bytes() } else { 0 }
    }

    fn expand(self) -> Vec<Origin> {
        let expand = |(fetch, index, attempt)| Origin {
            batch: self.fetches[fetch as usize].clone(),
            index,
            attempt,
        };
        self.places.iter().copied().map(expand).collect()
    }
}

impl<T, F> BatchSink<T, F> {
    pub(crate) fn new(
        batching: Arc<Batching<F>>,
        track: Arc<TaskContext>,
        stages: Arc<dyn Attempt<T>>,
    ) -> Self {
        Self {
            batching,
            passed: track.progress.point(),
            track,
            stages,
            held: None,
            unhandled: 0,
            redone: None,
        }
    }

    fn pass_on(&mut self, point: &Point) {
        self.passed = Point { handled: point.handled.saturating_sub(self.unhandled), ..*point };
        self.track.finish_up_to(&self.passed);
    }
}

impl<T: Send + 'static, F, R> Sink<T> for BatchSink<T, F>
where
    F: Fn(Vec<Event<T>>) -> R + Send + Sync + 'static,
    R: Future<Output = Result<(), Failure>> + Send,
{
    async fn push(&mut self, event: Event<T>) -> Flow<bool> {
        if self.has_redone(&event.origin) {
            return Ok(true);
        }
        let held = self.held.get_or_insert_with(|| Held {
            events: Vec::new(),
            origins: Origins::default(),
            bytes: 0,
            due_at: deadline::after(self.batching.max_wait),
            point: HeldPoint::default(),
        });
        held.bytes += held.origins.push(&event.origin) + size_of::<Event<T>>();
        held.events.push(event);
        if self.batching.is_full(held.events.len(), held.bytes, &self.track) {
            self.deliver().await?;
        }
        Ok(true)
    }

    fn has_redone(&self, origin: &Origin) -> bool {
        self.redone.as_ref().is_some_and(|redone| redone.is_same_event(origin))
    }

    fn discard(&mut self, origin: &Origin) {
        if let Some(Held { events, origins, .. }) = &mut self.held {
            while events.pop_if(|last| last.origin.is_same_event(origin)).is_some() {
                origins.places.pop();
            }
        }
    }

    fn mark(&mut self, point: &Point, _: Outcome) {
        let Some(held) = &mut self.held else { return self.pass_on(point) };
        held.point.hold(point);
    }

    async fn deliver(&mut self) -> Flow {
        let Some(Held { events, origins, point, .. }) = self.held.take() else {
            return Ok(());
        };
        let (batching, track, stages) = (&*self.batching, &*self.track, &*self.stages);
        let mut mender = Mender {
            batching,
            track,
            stages,
            passed: self.passed,
            unhandled: 0,
            has_success: false,
        };
        if let Some(failure) = mender.call(events).await? {
            let origins = origins.expand();
            let last = origins.last().cloned();
            let failed = mender.blame(origins, failure);
            self.redone =
                last.filter(|last| failed.iter().any(|failed| failed.origin.is_same_event(last)));
            mender.mend(failed).await?;
            self.unhandled += mender.unhandled;
        }
        point.release(&self.track.progress).inspect(|point| self.pass_on(point));
        Ok(())
    }

    fn due_at(&self) -> Option<Instant> {
        self.held.as_ref().map(|held| held.due_at)
    }
}
