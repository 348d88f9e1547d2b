//! One stream's part in a backup.

use std::path::PathBuf;
use std::sync::Arc;

use anabranch_core::Result;

use crate::partition::PartitionCopy;
use crate::stream::LogStream;
use crate::stream_dir::{StreamDir, data_path};

pub(super) struct StreamCopy {
    pub(super) source: LogStream,
    /// The stream's directory in the backup.
    pub(super) path: PathBuf,
    pub(super) partitions: Vec<Arc<PartitionCopy>>,
}

impl StreamCopy {
    pub(super) async fn new(source: LogStream, path: PathBuf) -> Result<Self> {
        let (data, mut partitions) = (data_path(&path, source.dir().id), Vec::new());
        for number in 0..source.layout().partitions {
            let (partition, path) =
                (source.partition(number).await?, data.join(number.to_string()));
            partitions.push(Arc::new(PartitionCopy::new(partition, path)));
        }
        Ok(Self { source, path, partitions })
    }

    pub(super) fn read<T>(&self, read: impl FnOnce(&StreamDir) -> Result<T>) -> Result<T> {
        let dir = self.source.dir();
        read(dir).map_err(|error| dir.explain(error))
    }
}
