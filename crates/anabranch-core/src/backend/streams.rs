//! Creating, opening and deleting streams.

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;

use super::admin::StreamAdmin;
use super::data::StreamData;
use super::groups::StreamGroups;
use crate::{Error, ErrorKind, Result, StreamOptions, Timestamp};

/// A place that keeps streams.
#[async_trait]
pub trait Backend: Send + Sync + 'static {
    /// Creates a stream, or opens it as it is if the name is taken. Racing callers get one stream.
    async fn create(&self, name: &str, options: &StreamOptions) -> Result<Arc<dyn OpenStream>>;

    /// Opens a stream, and creates nothing. Fails with [`no_such_stream`].
    async fn open(&self, name: &str) -> Result<Arc<dyn OpenStream>>;

    /// Deletes a stream with its groups. Whatever has it open fails with `NotFound` from then on.
    async fn delete(&self, name: &str) -> Result<()>;

    /// The names of all streams, sorted.
    async fn list(&self) -> Result<Vec<String>>;

    /// Whether [`Bounds`](crate::Bounds) tell the space that events take.
    fn knows_sizes(&self) -> bool;

    /// The space left for events, if the backend knows it.
    async fn free_bytes(&self) -> Result<Option<u64>>;

    /// The clock that stamps events.
    fn now(&self) -> Timestamp;

    /// Copies all streams, as they are at one instant, to a new embedded log in `dir`. It returns
    /// that log, read-only.
    async fn backup(&self, _dir: &Path, _on_progress: OnProgress) -> Result<Arc<dyn Backend>> {
        let message = "only the embedded log can be copied at one instant; on RabbitMQ, stop the \
                       nodes and copy their data directories, or mirror each stream";
        Err(Error::new(ErrorKind::Unsupported, message))
    }
}

/// Told, from any thread, how many bytes a backup has copied and how many it expects in all.
pub type OnProgress = Arc<dyn Fn(u64, u64) + Send + Sync>;

/// A stream in a [`Backend`]. Whatever does all three of its jobs is one.
pub trait OpenStream: StreamData + StreamGroups + StreamAdmin {}

impl<S: StreamData + StreamGroups + StreamAdmin> OpenStream for S {}

/// The error for a stream that is not there.
pub fn no_such_stream(name: &str) -> Error {
    Error::new(ErrorKind::NotFound, format!("stream {name:?} does not exist"))
}
