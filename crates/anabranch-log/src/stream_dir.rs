//! The directory of one stream's partitions and groups.

use std::path::PathBuf;
use std::sync::Arc;

use anabranch_core::{Error, ErrorKind, Result};

use crate::host::Host;
use crate::job::Job;
use crate::settings::Settings;

/// Its path holds the stream's random id. So whoever still has a deleted stream open can never
/// reach the files, or the locks, of a new stream with the same name.
pub(crate) struct StreamDir {
    pub(crate) host: Arc<Host>,
    pub(crate) name: String,
    pub(crate) path: PathBuf,
    pub(crate) settings: Settings,
}

const GROUPS_DIR: &str = "groups";

impl StreamDir {
    /// Starts file work. If it fails because the stream is gone, the error says that instead.
    pub(crate) fn run<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Arc<Self>) -> Result<T> + Send + 'static,
    ) -> Job<T> {
        let dir = Arc::clone(self);
        self.host.run(move |_| {
            work(&dir).map_err(|error| match dir.host.exists(&dir.path) {
                Ok(false) => deleted(),
                _ => error,
            })
        })
    }

    /// Open files outlive their deletion, so success on them proves nothing without this.
    pub(crate) fn check_not_deleted(&self) -> Result<()> {
        if self.host.exists(&self.path)? { Ok(()) } else { Err(deleted()) }
    }

    pub(crate) fn partition_path(&self, partition: u32) -> PathBuf {
        self.path.join(partition.to_string())
    }

    pub(crate) fn groups_path(&self) -> PathBuf {
        self.path.join(GROUPS_DIR)
    }
}

fn deleted() -> Error {
    Error::new(ErrorKind::NotFound, "the stream was deleted")
}
