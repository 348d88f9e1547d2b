//! Changing what a stream keeps.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use anabranch_core::{Age, ByteSize, Result, StorageSettings};

use super::SharedStream;

/// New limits for a stream; see [`Stream::change_retention`](crate::Stream::change_retention). What
/// is not named stays as it is.
#[must_use = "call apply()"]
pub struct RetentionChange {
    stream: Arc<SharedStream>,
    max_bytes: Option<Option<u64>>,
    max_age: Option<Option<Duration>>,
    segment_bytes: Option<u64>,
}

impl RetentionChange {
    pub(super) fn new(stream: &Arc<SharedStream>) -> Self {
        Self { stream: Arc::clone(stream), max_bytes: None, max_age: None, segment_bytes: None }
    }

    /// The size limit of each partition, or none.
    pub fn max_bytes(mut self, size: Option<ByteSize>) -> Self {
        self.max_bytes = Some(size.map(ByteSize::bytes));
        self
    }

    /// The age limit of events, or none.
    pub fn max_age(mut self, age: Option<Age>) -> Self {
        self.max_age = Some(age.map(Duration::from));
        self
    }

    /// The size of the segments that are still to be written. A new size limit otherwise lowers it
    /// to what a new stream would have.
    pub fn segment_bytes(mut self, size: impl Into<ByteSize>) -> Self {
        self.segment_bytes = Some(size.into().bytes());
        self
    }

    /// Stores the limits. Every process that has the stream open follows them within a second, and
    /// removes nothing more by the old ones. Segments go whole, so a size limit below that of an
    /// existing segment takes even the newest events in it.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) for a setting out of range, and
    /// [`Unsupported`](crate::ErrorKind::Unsupported) on RabbitMQ, where a policy does this.
    pub async fn apply(self) -> Result<()> {
        let backend = &self.stream.backend;
        let changing = async {
            let now = backend.storage().await?;
            let usual = self.max_bytes.flatten().map(StorageSettings::usual_segment_bytes);
            let is_too_large = usual.is_some_and(|usual| Some(usual) < now.segment_bytes);
            let wanted = StorageSettings {
                max_bytes: self.max_bytes.unwrap_or(now.max_bytes),
                max_age: self.max_age.unwrap_or(now.max_age),
                segment_bytes: self.segment_bytes.or(now.segment_bytes.filter(|_| !is_too_large)),
                ..now
            };
            backend.set_retention(wanted).await
        };
        let name = self.stream.name();
        changing.await.map_err(|error| error.context(format_args!("cannot change stream {name:?}")))
    }
}

impl fmt::Debug for RetentionChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RetentionChange")
            .field("max_bytes", &self.max_bytes)
            .field("max_age", &self.max_age)
            .finish_non_exhaustive()
    }
}
