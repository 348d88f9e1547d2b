//! Event time, watermarks and timers, and the little that needs the monotonic clock.

pub(crate) mod deadline;
mod event_time;
mod sampler;
mod timers;
mod watermark;
mod window;

pub(crate) use self::event_time::{
    EventTime, describe_time, describe_window, millis, to_system_time,
};
pub(crate) use self::sampler::{ClockSampler, count_fitting};
pub(crate) use self::timers::Timers;
pub(crate) use self::watermark::{Stamped, Watermark};
pub(crate) use self::window::Shape;
pub use self::window::{Window, Windowed};
