//! Events that a group has set aside. They go to a companion stream, partition for partition.

mod format;
mod list;
mod orders;
mod scan;

use std::sync::Arc;

use anabranch_core::backend::OpenStream;
use anabranch_core::{Error, ErrorKind, Result, StorageSettings, StreamOptions};

pub(crate) use self::format::{Identity, Letter, RedriveReader, can_be_restored, fits};
pub use self::list::{DeadLetter, DeadLetters};
pub(crate) use self::orders::{pending_redrive, redrive, skip};
pub(crate) use self::scan::{set_aside_since, settled_in_redrive};
use crate::stream::SharedStream;

const SEPARATOR: &str = "~dead-letters~";

/// The stream whose companion `name` is, if it is one.
pub(crate) fn source_of(name: &str) -> Option<&str> {
    name.rsplit_once(SEPARATOR).map(|(source, _)| source)
}

fn name(source: &SharedStream, group: &str) -> String {
    format!("{}{SEPARATOR}{group}", source.name())
}

pub(crate) async fn create(source: &SharedStream, group: &str) -> Result<Arc<SharedStream>> {
    let name = name(source, group);
    let options = StreamOptions {
        partitions: source.partitions(),
        partitioner: None,
        storage: StorageSettings::default(),
    };
    let created = source.client.backend.create(&name, &options).await;
    accept(
        source,
        created.map_err(|error| error.context(format_args!("cannot create stream {name:?}")))?,
    )
}

/// `None` if the group has never had dead letters.
pub(crate) async fn open(source: &SharedStream, group: &str) -> Result<Option<Arc<SharedStream>>> {
    match source.client.backend.open(&name(source, group)).await {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        opened => accept(source, opened?).map(Some),
    }
}

fn accept(source: &SharedStream, opened: Arc<dyn OpenStream>) -> Result<Arc<SharedStream>> {
    let layout = opened.layout();
    if layout.partitions != source.partitions() {
        let message = format!(
            "{:?} has the dead letters of an earlier stream of this name, with another partition \
             count; delete it",
            layout.name
        );
        return Err(Error::new(ErrorKind::Mismatch, message));
    }
    Ok(Arc::new(SharedStream::companion(source, opened)))
}
