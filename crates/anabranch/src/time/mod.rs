//! Event time, watermarks and timers, and the little that needs the monotonic clock.

pub(crate) mod deadline;
mod event_time;
mod idle;
mod sampler;
mod window;

pub(crate) use self::event_time::{EventTime, millis, to_system_time};
pub(crate) use self::idle::Idleness;
pub(crate) use self::sampler::{ClockSampler, resize};
pub(crate) use self::window::Shape;
pub use self::window::{Window, Windowed};
