//! `par_map`: gather a run of events, map them on rayon, and pass them on in order.

use std::sync::Arc;
use std::time::Duration;

use anabranch_core::{Error, ErrorKind, Result};
use rayon::prelude::*;
use tokio::time::Instant;

use super::flow::{Downstream, Flush, Mark, Stages};
use super::steps::TryMap;
use super::{Feed, Progress, pace};
use crate::{Event, Failure};

/// Long enough to hide the cost of waking the pool, and short enough for a quick hand-over. It
/// includes the later stages, since a stop has to see the whole run through them.
const RUN_TIME: Duration = Duration::from_millis(50);
const MAX_RUN_EVENTS: usize = 4096;

pub(super) struct Parallel<S, F> {
    upstream: S,
    map: Arc<TryMap<F>>,
}

impl<S, F> Parallel<S, F> {
    pub(super) fn new(upstream: S, name: &'static str, call: F) -> Self {
        Self { upstream, map: Arc::new(TryMap { name, call }) }
    }
}

impl<S: Stages, U: Send + 'static, F> Stages for Parallel<S, F>
where
    F: Fn(Event<S::Item>) -> Result<U, Failure> + Send + Sync + 'static,
{
    type Item = U;

    fn drive<N: Downstream<U>>(
        &self,
        feed: Feed,
        next: N,
    ) -> impl Future<Output = Result<()>> + Send {
        let gatherer = Gatherer {
            map: &self.map,
            progress: Arc::clone(&feed.progress),
            due_at: None,
            events: Vec::new(),
            marks: Vec::new(),
            run_events: rayon::current_num_threads(),
            next,
        };
        self.upstream.drive(feed, gatherer)
    }
}

struct Gatherer<'a, T, F, N> {
    map: &'a Arc<TryMap<F>>,
    progress: Arc<Progress>,
    /// Slow stages before this one must not keep gathered events waiting.
    due_at: Option<Instant>,
    events: Vec<Event<T>>,
    /// Each with the number of gathered events that came before it.
    marks: Vec<(usize, Mark)>,
    run_events: usize,
    next: N,
}

impl<T: Send + 'static, U: Send + 'static, F, N: Downstream<U>> Gatherer<'_, T, F, N>
where
    F: Fn(Event<T>) -> Result<U, Failure> + Send + Sync + 'static,
{
    async fn run(&mut self) -> Result<()> {
        if self.due_at.take().is_none() {
            return Ok(());
        }
        let (started_at, count) = (Instant::now(), self.events.len());
        let mut marks = self.marks.drain(..).peekable();
        let events = std::mem::replace(&mut self.events, Vec::with_capacity(count));
        let (map, progress) = (Arc::clone(self.map), Arc::clone(&self.progress));
        // A blocking thread waits for the pool, never a worker. That also holds a paused clock still.
        let mapping = tokio::task::spawn_blocking(move || {
            let map = |event| progress.check_not_cut_off().and_then(|()| map.map(event));
            events.into_par_iter().map(map).collect::<Vec<_>>()
        });
        let outputs = mapping.await.map_err(|cause| {
            Error::new(ErrorKind::Handler, format!("{} was cut off", self.map.name))
                .caused_by(cause)
        })?;
        for (passed, output) in (1..).zip(outputs) {
            self.next.push(output?).await?;
            while let Some((_, mark)) = marks.next_if(|(after, _)| *after == passed) {
                self.next.mark(mark);
            }
        }
        let took = started_at.elapsed();
        // A short run says nothing about a longer one, unless it was slow.
        if count >= self.run_events || took > RUN_TIME {
            let fitting = pace::resize(count, took, RUN_TIME).min(MAX_RUN_EVENTS);
            self.run_events = fitting.max(rayon::current_num_threads());
        }
        Ok(())
    }
}

impl<T: Send + 'static, U: Send + 'static, F, N: Downstream<U>> Downstream<T>
    for Gatherer<'_, T, F, N>
where
    F: Fn(Event<T>) -> Result<U, Failure> + Send + Sync + 'static,
{
    async fn push(&mut self, event: Event<T>) -> Result<()> {
        self.due_at.get_or_insert_with(|| Instant::now() + RUN_TIME);
        self.events.push(event);
        if self.events.len() >= self.run_events { self.run().await } else { Ok(()) }
    }

    fn mark(&mut self, mark: Mark) {
        match self.events.len() {
            0 => self.next.mark(mark),
            gathered => self.marks.push((gathered, mark)),
        }
    }

    async fn flush(&mut self, flush: Flush) -> Result<()> {
        let ran = self.run().await;
        self.next.flush(flush).await.and(ran)
    }

    fn due_at(&self) -> Option<Instant> {
        self.due_at.into_iter().chain(self.next.due_at()).min()
    }
}
