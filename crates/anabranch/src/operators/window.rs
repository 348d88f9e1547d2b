//! Folding an event into its key's open windows.

use super::event_time::STAGE;
use super::keyed_function::{Emitter, KeyedFunction, Times};
use crate::failure::TaskResult;
use crate::state::{Cell, Cells};
use crate::time::{Calendar, Shape, to_system_time};
use crate::{Event, Failure, Windowed};

pub(crate) type Merge<A> = Box<dyn Fn(&mut A, A) + Send + Sync>;

pub(crate) struct WindowFold<A, F> {
    pub(crate) shape: Shape,
    /// If the shape is a calendar's.
    pub(crate) calendar: Option<Calendar>,
    pub(crate) initial: A,
    pub(crate) add: F,
    /// Only sessions with a grace period need it: with none, a key has one open session at most.
    pub(crate) merge: Option<Merge<A>>,
}

impl<A: Clone, F> WindowFold<A, F> {
    /// The window from `start` to `end`, which is opened if need be.
    #[inline]
    fn window<'a>(&self, cells: &'a mut Cells<A>, start: i64, end: i64) -> &'a mut A {
        let found = cells.binary_search_by_key(&(end, start), |cell| (cell.end, cell.start));
        let index = found.unwrap_or_else(|index| {
            cells.insert(index, Cell { start, end, value: self.initial.clone() });
            index
        });
        &mut cells[index].value
    }

    /// An open window is quicker to find than to work out, and stays right if the zone's rules change.
    fn calendar_bounds(&self, cells: &Cells<A>, time: i64) -> Result<(i64, i64), Failure> {
        match cells.get(cells.partition_point(|cell| cell.end <= time)) {
            Some(open) if open.start <= time => Ok((open.start, open.end)),
            _ => {
                self.calendar.ok_or("it has no calendar")?.bounds_of(time).map_err(Failure::reject)
            }
        }
    }

    /// The open session that an event extends, joins or begins, unless that would be closed.
    fn session<'a>(&self, cells: &'a mut Cells<A>, gap: i64, times: &Times) -> Option<&'a mut A> {
        let (start, end) = (times.event, times.event + gap);
        let first = cells.partition_point(|cell| cell.end <= start.max(times.ended_by));
        let is_reached = |cells: &Cells<A>, index| {
            cells.get(index).is_some_and(|cell: &Cell<A>| cell.start < end)
        };
        if !is_reached(cells, first) {
            return (end > times.ended_by).then(|| self.window(cells, start, end));
        }
        while let Some(merge) = self.merge.as_ref().filter(|_| is_reached(cells, first + 1)) {
            let later = cells.remove(first + 1);
            cells[first].end = later.end;
            merge(&mut cells[first].value, later.value);
        }
        let session = &mut cells[first];
        (session.start, session.end) = (session.start.min(start), session.end.max(end));
        Some(&mut session.value)
    }
}

impl<T, A, F> KeyedFunction<T, A, Windowed<A>> for WindowFold<A, F>
where
    A: Clone + Send + Sync + 'static,
    F: Fn(&mut A, &Event<T>) + Send + Sync + 'static,
{
    fn apply(
        &self,
        cells: &mut Cells<A>,
        event: Event<T>,
        times: &mut Times,
        _: &mut Emitter<'_, Windowed<A>>,
    ) -> TaskResult<Option<Event<T>>> {
        let mut is_late = true;
        let mut add_to = |value: &mut A| {
            (self.add)(value, &event);
            is_late = false;
        };
        match self.shape {
            Shape::Session { gap } => self.session(cells, gap, times).into_iter().for_each(add_to),
            Shape::Calendar { .. } => {
                let bounds = self.calendar_bounds(cells, times.event);
                let (start, end) =
                    bounds.map_err(|failure| failure.of_stage(STAGE, event.offset()))?;
                if end > times.ended_by {
                    add_to(self.window(cells, start, end));
                }
            }
            Shape::Fixed { size, hop, shift } => {
                let mut start = times.event - (times.event - shift).rem_euclid(hop);
                while start + size > times.event.max(times.ended_by) {
                    add_to(self.window(cells, start, start + size));
                    start -= hop;
                }
            }
        }
        Ok(is_late.then_some(event))
    }

    fn close(&self, cell: Event<Cell<A>>, out: &mut Emitter<'_, Windowed<A>>) -> TaskResult {
        let (origin, Cell { start, end, value }) = cell.into_parts();
        let window = Windowed::new(to_system_time(start), to_system_time(end), value);
        (out.emit)(origin.at(end - 1).with(window))
    }
}
