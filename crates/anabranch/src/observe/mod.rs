//! Watching from outside: health, metrics, and the monitor's surveys.

mod health;
pub(crate) mod metrics;
mod monitor;
mod throttle;

pub use self::health::Health;
pub(crate) use self::metrics::Labels;
pub use self::metrics::Metrics;
pub use self::monitor::{GroupSurvey, Monitor, StreamSurvey, Survey};
pub(crate) use self::throttle::Throttle;
