//! The orders to skip that wait on one partition, as they are kept in a group's notes.

use anabranch_core::backend::{Note, OpenStream};
use anabranch_core::{Error, ErrorKind, Result};

pub(crate) struct Skips<'a> {
    pub(crate) stream: &'a dyn OpenStream,
    pub(crate) group: &'a str,
    pub(crate) partition: u32,
}

impl Skips<'_> {
    /// In no order, and with those that the group has passed.
    pub(crate) async fn offsets(&self) -> Result<Vec<u64>> {
        let mut offsets = Vec::new();
        for note in Note::skips() {
            offsets.extend(self.read(note).await?);
        }
        Ok(offsets)
    }

    /// `commit` tells which earlier orders are done with.
    pub(crate) async fn add(&self, offset: u64, commit: u64) -> Result<()> {
        // Programs from before there were slots read and write only this note.
        let latest = self.read(Note::Skip).await?.filter(|&latest| latest >= commit);
        for offset in latest.into_iter().chain([offset]) {
            self.put_in_slot(offset, commit).await?;
        }
        self.write(Note::Skip, offset).await
    }

    /// Notes have no compare-and-set. So the search starts at a slot that depends on the offset, and
    /// orders that are given at once for nearby events take different ones.
    async fn put_in_slot(&self, offset: u64, commit: u64) -> Result<()> {
        let (slots, mut first_free) = (Note::SKIP_SLOTS, None);
        let start = (offset % u64::from(slots)) as u8;
        for slot in (start..slots).chain(0..start).map(Note::SkipSlot) {
            match self.read(slot).await? {
                Some(held) if held == offset => return Ok(()),
                Some(held) if held >= commit => {}
                _ => first_free = first_free.or(Some(slot)),
            }
        }
        let full = || {
            let message = format!(
                "group {:?} has {slots} events to skip there already; order more once a member has \
                 got past some of them",
                self.group
            );
            Error::new(ErrorKind::InUse, message)
        };
        self.write(first_free.ok_or_else(full)?, offset).await
    }

    async fn read(&self, note: Note) -> Result<Option<u64>> {
        let value = self.stream.note(self.group, self.partition, note).await?;
        Ok(value.and_then(|end| end.checked_sub(1)))
    }

    async fn write(&self, note: Note, offset: u64) -> Result<()> {
        self.stream.set_note(self.group, self.partition, note, offset + 1).await
    }
}
