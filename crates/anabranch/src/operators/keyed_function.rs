//! What an event does to its key's cells, and what a cell gives when it ends.

use crate::Event;
use crate::state::{Cell, Cells};

pub(crate) type Emit<'a, U> = &'a mut dyn FnMut(Event<U>);

#[derive(Clone, Copy)]
pub(crate) struct Moment {
    /// The event's time.
    pub(crate) time: i64,
    /// The partition's, which is no earlier.
    pub(crate) now: i64,
    /// Cells that end by this time are as good as gone.
    pub(crate) ended_by: i64,
}

pub(crate) trait KeyedFunction<T, A, U>: Send + Sync + 'static {
    /// Gives the event back if it is late.
    fn apply(
        &self,
        cells: &mut Cells<A>,
        event: Event<T>,
        moment: Moment,
        emit: Emit<'_, U>,
    ) -> Option<Event<T>>;

    fn close(&self, cell: Event<Cell<A>>, emit: Emit<'_, U>);
}

/// A handler, with at most one cell for each key.
pub(crate) struct Keyed<F>(pub(crate) F);

impl<T, A, I: IntoIterator, F> KeyedFunction<T, A, I::Item> for Keyed<F>
where
    F: Fn(&mut Option<A>, Event<T>) -> I + Send + Sync + 'static,
{
    fn apply(
        &self,
        cells: &mut Cells<A>,
        event: Event<T>,
        Moment { now, ended_by, .. }: Moment,
        emit: Emit<'_, I::Item>,
    ) -> Option<Event<T>> {
        let mut state = cells.pop().filter(|cell| cell.end > ended_by).map(|cell| cell.value);
        let origin = event.origin.clone();
        (self.0)(&mut state, event).into_iter().for_each(|value| emit(origin.clone().with(value)));
        if let Some(value) = state {
            cells.push(Cell { start: now, end: now, value });
        }
        None
    }

    fn close(&self, _: Event<Cell<A>>, _: Emit<'_, I::Item>) {}
}

/// With a stage that takes its outputs.
pub(crate) struct Followed<T, A, U, F> {
    pub(crate) logic: Box<dyn KeyedFunction<T, A, U>>,
    pub(crate) stage: F,
}

impl<T: 'static, A: 'static, U: 'static, V, F> KeyedFunction<T, A, V> for Followed<T, A, U, F>
where
    F: Fn(Event<U>, Emit<'_, V>) + Send + Sync + 'static,
{
    fn apply(
        &self,
        cells: &mut Cells<A>,
        event: Event<T>,
        moment: Moment,
        emit: Emit<'_, V>,
    ) -> Option<Event<T>> {
        self.logic.apply(cells, event, moment, &mut |output| (self.stage)(output, emit))
    }

    fn close(&self, cell: Event<Cell<A>>, emit: Emit<'_, V>) {
        self.logic.close(cell, &mut |output| (self.stage)(output, emit));
    }
}
