//! `for_each_batch`: hold events, and their marks, until the handler has taken them.

use std::sync::Arc;
use std::time::Duration;

use anabranch_core::{ErrorKind, Result};
use tokio::time::Instant;

use super::flow::{Downstream, Flush, Mark, Sample};
use super::sink::Tally;
use crate::failure::guard_async;
use crate::{Event, Failure, deadline};

/// One event keeps its whole fetch alive, so a count alone would not bound memory.
const MAX_HELD_BYTES: usize = 8 << 20;

/// Filtered events go on being timed while a batch waits.
const MAX_HELD_SAMPLES: usize = 1024;

pub(super) struct BatchSink<T, F> {
    handler: Arc<F>,
    max_events: usize,
    max_wait: Duration,
    tally: Tally,
    held: Option<Held<T>>,
}

/// A batch with at least one event.
struct Held<T> {
    events: Vec<Event<T>>,
    bytes: usize,
    due_at: Instant,
    /// The last mark, with the tally at that point.
    mark: Option<(Mark, u64)>,
    samples: Vec<Sample>,
}

impl<T: Send, F, R> BatchSink<T, F>
where
    F: Fn(Vec<Event<T>>) -> R + Send + Sync,
    R: Future<Output = Result<(), Failure>> + Send,
{
    pub(super) fn new(
        handler: Arc<F>,
        max_events: usize,
        max_wait: Duration,
        tally: Tally,
    ) -> Self {
        Self { handler, max_events, max_wait, tally, held: None }
    }

    async fn hand_over(&mut self) -> Result<()> {
        let Some(Held { events, mark, samples, .. }) = self.held.take() else { return Ok(()) };
        let [first, last] = [events.first(), events.last()].map(|end| end.map_or(0, Event::offset));
        self.tally.progress.check_not_cut_off()?;
        let handler = &*self.handler;
        guard_async(|| handler(events)).await.map_err(|failure| {
            let batch = format_args!("the events at offsets {first} to {last}");
            failure.into_error(ErrorKind::Handler, "for_each_batch", batch).with_offset(first)
        })?;
        if let Some((mark, handled)) = mark {
            self.tally.progress.finish_up_to(&mark, handled);
        }
        samples.into_iter().for_each(|sample| self.tally.progress.record(sample));
        Ok(())
    }
}

impl<T: Send, F, R> Downstream<T> for BatchSink<T, F>
where
    F: Fn(Vec<Event<T>>) -> R + Send + Sync,
    R: Future<Output = Result<(), Failure>> + Send,
{
    async fn push(&mut self, event: Event<T>) -> Result<()> {
        self.tally.count_output();
        let held = self.held.get_or_insert_with(|| Held {
            events: Vec::new(),
            bytes: 0,
            due_at: deadline::after(self.max_wait),
            mark: None,
            samples: Vec::new(),
        });
        let fetch = &event.origin.batch;
        if !held.events.last().is_some_and(|last| last.origin.batch.is_same(fetch)) {
            held.bytes += fetch.retained_bytes();
        }
        held.bytes += size_of::<Event<T>>();
        held.events.push(event);
        if held.events.len() >= self.max_events || held.bytes >= MAX_HELD_BYTES {
            self.hand_over().await?;
        }
        Ok(())
    }

    fn mark(&mut self, mark: Mark) {
        let Some(held) = &mut self.held else { return self.tally.finish_up_to(&mark) };
        held.mark = Some((mark, self.tally.count_mark()));
        held.samples.extend(mark.sample.filter(|_| held.samples.len() < MAX_HELD_SAMPLES));
    }

    async fn flush(&mut self, flush: Flush) -> Result<()> {
        if flush == Flush::All || self.due_at().is_some_and(|due_at| due_at <= Instant::now()) {
            self.hand_over().await?;
        }
        Ok(())
    }

    fn due_at(&self) -> Option<Instant> {
        self.held.as_ref().map(|held| held.due_at)
    }
}
