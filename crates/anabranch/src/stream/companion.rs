//! The streams that a group keeps beside its source, partition for partition. Their names are a
//! stored format.

use std::sync::Arc;

use anabranch_core::backend::{Backend, OpenStream};
use anabranch_core::{Error, ErrorKind, Result, StorageSettings, StreamOptions};

use super::shared::SharedStream;

/// It holds 512 GiB of each partition.
pub(crate) const LAST_TIER: u8 = 7;

#[derive(Clone, Copy)]
pub(crate) enum Companion {
    DeadLetters,
    /// Each tier holds four times as much as the one before.
    State {
        tier: u8,
    },
}

/// The stream whose companion `name` is, if it is one.
pub(crate) fn source_of(name: &str) -> Option<&str> {
    let (source, role) = name.rsplit_once('~')?.0.rsplit_once('~')?;
    let is_state = role.strip_prefix("state-").is_some_and(|tier| tier.parse::<u8>().is_ok());
    (is_state || role == "dead-letters").then_some(source)
}

/// The companions of a stream, as far as the backend can list them.
pub(crate) async fn list(backend: &dyn Backend, source: &str) -> Result<Vec<String>> {
    let mut names = match backend.list().await {
        Err(hidden) if hidden.kind() == ErrorKind::AccessDenied => Vec::new(),
        listed => listed?,
    };
    names.retain(|name| source_of(name) == Some(source));
    Ok(names)
}

pub(crate) async fn delete(backend: &dyn Backend, names: Vec<String>) -> Result<()> {
    for name in names {
        match backend.delete(&name).await {
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
            _ => {}
        }
    }
    Ok(())
}

/// By name, since a broker's list is only a hint, and a later group must not inherit them.
pub(crate) async fn delete_those_of(source: &SharedStream, group: &str) -> Result<()> {
    let all = (0..=LAST_TIER).map(|tier| Companion::State { tier }).chain([Companion::DeadLetters]);
    delete(&*source.client.backend, all.map(|one| one.name(source, group)).collect()).await
}

impl Companion {
    pub(crate) fn name(self, source: &SharedStream, group: &str) -> String {
        match self {
            Self::DeadLetters => format!("{}~dead-letters~{group}", source.name()),
            Self::State { tier } => format!("{}~state-{tier}~{group}", source.name()),
        }
    }

    pub(crate) fn storage(self) -> StorageSettings {
        let Self::State { tier } = self else { return StorageSettings::default() };
        let max_bytes: u64 = (32 << 20) << (2 * tier);
        StorageSettings {
            max_bytes: Some(max_bytes),
            segment_bytes: Some((max_bytes / 16).min(256 << 20)),
            ..StorageSettings::default()
        }
    }

    pub(crate) async fn create(
        self,
        source: &SharedStream,
        group: &str,
    ) -> Result<Arc<SharedStream>> {
        let (name, partitions) = (self.name(source, group), source.partitions());
        let options = StreamOptions { partitions, partitioner: None, storage: self.storage() };
        let created = source.client.backend.create(&name, &options).await;
        accept(
            source,
            created
                .map_err(|error| error.context(format_args!("cannot create stream {name:?}")))?,
        )
    }

    /// `None` if the group has never needed it.
    pub(crate) async fn open(
        self,
        source: &SharedStream,
        group: &str,
    ) -> Result<Option<Arc<SharedStream>>> {
        match source.client.backend.open(&self.name(source, group)).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            opened => accept(source, opened?).map(Some),
        }
    }
}

fn accept(source: &SharedStream, opened: Arc<dyn OpenStream>) -> Result<Arc<SharedStream>> {
    let layout = opened.layout();
    if layout.partitions != source.partitions() {
        let message = format!(
            "{:?} belongs to an earlier stream of this name, with another partition count; delete it",
            layout.name
        );
        return Err(Error::new(ErrorKind::Mismatch, message));
    }
    Ok(Arc::new(SharedStream::companion(source, opened)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_companion_s_name_tells_its_source() {
        assert_eq!(source_of("orders~dead-letters~billing"), Some("orders"));
        assert_eq!(source_of("a~b~state-12~totals"), Some("a~b"));
        for name in ["orders", "orders~state-0", "orders~state-x~g", "a~b~c"] {
            assert_eq!(source_of(name), None, "{name}");
        }
    }
}
