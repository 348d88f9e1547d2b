//! Choosing events, and streams for them, by key and headers.

mod pattern;
mod router;

pub use self::pattern::Pattern;
pub use self::router::Router;
pub(crate) use self::router::Unroutable;
