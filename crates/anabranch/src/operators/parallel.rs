//! `par_map`: gather a run of events, map them on rayon, and pass them on in order.

use std::sync::Arc;
use std::time::Duration;

use anabranch_core::{Error, ErrorKind, Result};
use rayon::prelude::*;
use tokio::time::Instant;

use super::stateless::TryMap;
use crate::context::{Controls, Mark};
use crate::event::Origin;
use crate::failure::Fault;
use crate::runtime::{Flow, Flush, Operator, Outcome, TaskContext};
use crate::time::resize;
use crate::{Event, Failure, Stages};

/// Long enough to hide the cost of waking the pool, and short enough for a quick hand-over. It
/// includes the later stages, since a stop has to see the whole run through them.
const RUN_TIME: Duration = Duration::from_millis(50);
const MAX_RUN_EVENTS: usize = 4096;

pub(crate) struct Parallel<S, F> {
    upstream: S,
    map: Arc<TryMap<F>>,
}

impl<S, F> Parallel<S, F> {
    pub(crate) fn new(upstream: S, name: &'static str, call: F) -> Self {
        Self { upstream, map: Arc::new(TryMap { name, call }) }
    }
}

impl<S: Stages, U: Send + 'static, F> Stages for Parallel<S, F>
where
    F: Fn(Event<S::Item>) -> Result<U, Failure> + Send + Sync + 'static,
{
    type Item = U;

    fn link<'a, N: Operator<U> + 'a>(
        &'a self,
        track: &'a TaskContext,
        next: N,
    ) -> impl Operator<()> + 'a {
        let gatherer = ParallelMap {
            map: &self.map,
            controls: &track.controls,
            due_at: None,
            events: Vec::new(),
            signs: Vec::new(),
            recovered: None,
            run_events: rayon::current_num_threads(),
            next,
        };
        self.upstream.link(track, gatherer)
    }
}

enum Sign {
    Note(Outcome),
    Mark(Mark),
}

struct ParallelMap<'a, T, F, N> {
    map: &'a Arc<TryMap<F>>,
    controls: &'a Arc<Controls>,
    /// Slow stages before this one must not keep gathered events waiting.
    due_at: Option<Instant>,
    events: Vec<Event<T>>,
    /// Each with the number of gathered events that came before it.
    signs: Vec<(usize, Sign)>,
    /// The last event that failed from here on. The rest of its outputs are not wanted.
    recovered: Option<Origin>,
    run_events: usize,
    next: N,
}

impl<T: Send + 'static, U: Send + 'static, F, N: Operator<U>> ParallelMap<'_, T, F, N>
where
    F: Fn(Event<T>) -> Result<U, Failure> + Send + Sync + 'static,
{
    async fn run(&mut self) -> Flow {
        if self.due_at.take().is_none() {
            return Ok(());
        }
        let (started_at, count) = (Instant::now(), self.events.len());
        let mut signs = self.signs.drain(..).peekable();
        let events = std::mem::replace(&mut self.events, Vec::with_capacity(count));
        let (map, controls) = (Arc::clone(self.map), Arc::clone(self.controls));
        // A blocking thread waits for the pool, never a worker. That also holds a paused clock still.
        let mapping = tokio::task::spawn_blocking(move || {
            let map = |event: Event<T>| match controls.check_not_cut_off() {
                Ok(()) => map.map(event),
                Err(error) => (event.origin, Err(error.into())),
            };
            events.into_par_iter().map(map).collect::<Vec<_>>()
        });
        let outputs = mapping.await.map_err(|cause| {
            Error::new(ErrorKind::Handler, format!("{} was cut off", self.map.name))
                .caused_by(cause)
        })?;
        for (passed, (origin, mapped)) in (1..).zip(outputs) {
            if !is_of(self.recovered.as_ref(), &origin) {
                let pushed = match mapped {
                    Ok(value) => self.next.push(origin.clone().with(value)).await,
                    Err(fault) => Err(fault),
                };
                if let Err(fault) = pushed {
                    self.recovered = Some(origin.clone());
                    self.next.recover(origin, fault.unless_halt()?).await?;
                }
            }
            while let Some((_, sign)) = signs.next_if(|(after, _)| *after == passed) {
                match sign {
                    Sign::Note(outcome) => self.next.note(outcome),
                    Sign::Mark(mark) => self.next.mark(&mark),
                }
            }
        }
        let took = started_at.elapsed();
        // A short run says nothing about a longer one, unless it was slow.
        if count >= self.run_events || took > RUN_TIME {
            let fitting = resize(count, took, RUN_TIME).min(MAX_RUN_EVENTS);
            self.run_events = fitting.max(rayon::current_num_threads());
        }
        Ok(())
    }
}

impl<T: Send + 'static, U: Send + 'static, F, N: Operator<U>> Operator<T>
    for ParallelMap<'_, T, F, N>
where
    F: Fn(Event<T>) -> Result<U, Failure> + Send + Sync + 'static,
{
    async fn push(&mut self, event: Event<T>) -> Flow {
        self.due_at.get_or_insert_with(|| Instant::now() + RUN_TIME);
        self.events.push(event);
        if self.events.len() >= self.run_events { self.run().await } else { Ok(()) }
    }

    fn note(&mut self, outcome: Outcome) {
        match self.events.len() {
            0 => self.next.note(outcome),
            gathered => self.signs.push((gathered, Sign::Note(outcome))),
        }
    }

    async fn recover(&mut self, origin: Origin, fault: Fault) -> Flow {
        while self.events.pop_if(|last| last.origin.is_same_event(&origin)).is_some() {}
        if self.events.is_empty() {
            self.due_at = None;
        }
        self.run().await?;
        if is_of(self.recovered.as_ref(), &origin) {
            return Ok(());
        }
        self.next.recover(origin, fault).await
    }

    fn mark(&mut self, mark: &Mark) {
        match self.events.len() {
            0 => self.next.mark(mark),
            gathered => self.signs.push((gathered, Sign::Mark(*mark))),
        }
    }

    async fn flush(&mut self, flush: Flush) -> Flow {
        let ran = self.run().await;
        self.next.flush(flush).await.and(ran)
    }

    fn due_at(&self) -> Option<Instant> {
        self.due_at.into_iter().chain(self.next.due_at()).min()
    }
}

fn is_of(event: Option<&Origin>, origin: &Origin) -> bool {
    event.is_some_and(|event| event.is_same_event(origin))
}
