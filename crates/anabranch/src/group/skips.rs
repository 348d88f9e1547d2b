//! The orders to skip that wait on one partition, as they are kept in a group's notes.

use std::time::Duration;

use anabranch_core::backend::{Note, StreamGroups};
use anabranch_core::{Error, ErrorKind, Result};
use futures_util::future::try_join_all;
use tokio::time::timeout;

const LONGEST_WAIT_FOR_LOCK: Duration = Duration::from_secs(30);

/// [`Note::Skip`] holds the latest order, and numbered slots hold all that wait. The slots count only
/// while that note is set, so a reset cancels every order, even by a release that knows no slots.
pub(crate) struct Skips<'a> {
    pub(crate) stream: &'a dyn StreamGroups,
    pub(crate) group: &'a str,
    pub(crate) partition: u32,
}

impl Skips<'_> {
    /// In no order, and with those that the group has passed.
    pub(crate) async fn offsets(&self) -> Result<Vec<u64>> {
        let Some(latest) = self.read(Note::Skip).await? else { return Ok(Vec::new()) };
        Ok(self.read_slots().await?.into_iter().flatten().chain([latest]).collect())
    }

    /// `commit` tells which earlier orders are done with.
    pub(crate) async fn add(&self, offset: u64, commit: u64) -> Result<()> {
        let in_use = |message: String| Error::new(ErrorKind::InUse, message);
        let locking = timeout(LONGEST_WAIT_FOR_LOCK, self.stream.lock_notes(self.group)).await;
        let _lock =
            locking.map_err(|_| in_use("another order to skip has not finished".into()))??;

        let (latest, mut slots) = (self.read(Note::Skip).await?, self.read_slots().await?);
        if latest.is_none() {
            for (number, cancelled) in (0..).zip(&mut slots).filter(|(_, held)| held.is_some()) {
                self.stream.set_note(self.group, self.partition, Note::SkipSlot(number), 0).await?;
                *cancelled = None;
            }
        }
        for waiting in latest.filter(|&latest| latest >= commit).into_iter().chain([offset]) {
            if slots.contains(&Some(waiting)) {
                continue;
            }
            let Some((number, slot)) =
                (0..).zip(&mut slots).find(|(_, held)| **held < Some(commit))
            else {
                return Err(in_use(format!(
                    "group {:?} has {} events to skip there already; order more once a member has \
                     got past some of them",
                    self.group,
                    Note::SKIP_SLOTS
                )));
            };
            self.write(Note::SkipSlot(number), *slot.insert(waiting)).await?;
        }
        self.write(Note::Skip, offset).await
    }

    async fn read_slots(&self) -> Result<Vec<Option<u64>>> {
        try_join_all((0..Note::SKIP_SLOTS).map(|number| self.read(Note::SkipSlot(number)))).await
    }

    async fn read(&self, note: Note) -> Result<Option<u64>> {
        let value = self.stream.note(self.group, self.partition, note).await?;
        Ok(value.and_then(|end| end.checked_sub(1)))
    }

    async fn write(&self, note: Note, offset: u64) -> Result<()> {
        self.stream.set_note(self.group, self.partition, note, offset + 1).await
    }
}
