//! Event time, watermarks and timers, and the little that needs the monotonic clock.

mod calendar;
pub(crate) mod deadline;
mod event_time;
mod input_clocks;
mod interval;
mod sampler;
mod timers;
mod watermark;
mod window;

pub(crate) use self::calendar::{Calendar, CalendarUnit};
pub(crate) use self::event_time::{
    DEFAULT_MAX_AHEAD, EventTime, TIMES, describe_time, describe_window, from_system_time, millis,
    to_system_time,
};
pub(crate) use self::input_clocks::InputClocks;
pub use self::interval::Interval;
pub(crate) use self::sampler::{ClockSampler, count_fitting};
pub(crate) use self::timers::Timers;
pub(crate) use self::watermark::{MovedBy, Stamped, Watermark};
pub(crate) use self::window::Shape;
pub use self::window::{Window, Windowed};
