//! The way in: a backend and its metrics.

use std::fmt;
use std::future::IntoFuture;
use std::sync::Arc;

use anabranch_core::Result;
use anabranch_core::backend::Backend;
use anabranch_log::Log;
use futures_util::future::BoxFuture;

use crate::url::Location;
use crate::{Metrics, StreamBuilder};

/// A handle to a place that keeps streams. Clones are cheap, and share it.
#[derive(Clone)]
pub struct Client {
    pub(crate) backend: Arc<dyn Backend>,
    metrics: Metrics,
}

impl Client {
    /// Connects, once it is awaited, to the backend that `url` names.
    ///
    /// | URL | Backend |
    /// |---|---|
    /// | `file:./data`, `file:///var/lib/data` | The embedded log in that directory, which is created with the first stream. Several processes may share it. |
    /// | `file:./data?min_free=1GiB` | The same, refusing appends below that much free space instead of 64 MiB. |
    /// | `memory:` | A new, empty log in memory. It follows tokio's clock, so tests can pause it. |
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) for any other URL.
    pub fn connect(url: impl Into<String>) -> ClientBuilder {
        ClientBuilder { url: url.into(), reports_globally: false }
    }

    /// For the project's own tests, which wrap backends to inject faults.
    #[doc(hidden)]
    pub fn with_backend(backend: Arc<dyn Backend>) -> Result<Self> {
        Ok(Self { backend, metrics: Metrics::start(false)? })
    }

    /// Begins to create or open the stream `name`.
    pub fn stream(&self, name: impl Into<String>) -> StreamBuilder {
        StreamBuilder::new(self.clone(), name.into())
    }

    /// The names of all streams, sorted.
    ///
    /// # Errors
    ///
    /// If the backend cannot be read.
    pub async fn streams(&self) -> Result<Vec<String>> {
        self.backend.list().await
    }

    /// Deletes a stream with its events and groups. Whatever has it open fails from then on.
    ///
    /// # Errors
    ///
    /// [`NotFound`](crate::ErrorKind::NotFound) if there is no such stream.
    pub async fn delete_stream(&self, name: &str) -> Result<()> {
        self.backend.delete(name).await
    }

    /// The metrics of this client's producers, readers and members.
    pub fn metrics(&self) -> &Metrics {
        &self.metrics
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").finish_non_exhaustive()
    }
}

/// Options for a [`Client`]. Await it to connect.
#[must_use = "await it to connect"]
pub struct ClientBuilder {
    url: String,
    reports_globally: bool,
}

impl ClientBuilder {
    /// Reports metrics to the global recorder of `metrics` 0.25 too. Install that recorder first.
    pub fn report_to_global_recorder(mut self) -> Self {
        self.reports_globally = true;
        self
    }
}

impl IntoFuture for ClientBuilder {
    type Output = Result<Client>;
    type IntoFuture = BoxFuture<'static, Result<Client>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let backend = Arc::new(match Location::parse(&self.url)? {
                Location::Memory => Log::in_memory()?,
                Location::Directory { path, min_free_bytes } => {
                    Log::on_disk(&path, min_free_bytes)?
                }
            });
            Ok(Client { backend, metrics: Metrics::start(self.reports_globally)? })
        })
    }
}

// The URL may hold a password.
impl fmt::Debug for ClientBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientBuilder").finish_non_exhaustive()
    }
}
