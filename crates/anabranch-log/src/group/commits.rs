//! Reading and writing a group's commits.

use anabranch_core::{Commit, Result};

use crate::file::NamedFile;
use crate::format::commit::{self, Record};

pub(super) struct CommitsFile(NamedFile);

impl CommitsFile {
    pub(super) fn new(file: NamedFile) -> Self {
        Self(file)
    }

    pub(super) fn load(&self, partition: u32) -> Result<Record> {
        let slots =
            self.0.read_vec(commit::partition_position(partition), commit::PARTITION_BYTES)?;
        Record::decode_newest(&slots).map_err(|fault| {
            self.0.faulty(format_args!("the commit of partition {partition}"), fault)
        })
    }

    /// Loads the record for a new holder, and syncs it. The last holder may have died before its
    /// sync, and the other slot must not be overwritten until this one is durable.
    pub(super) fn take_over(&self, partition: u32) -> Result<Record> {
        let record = self.load(partition)?;
        if record.commit.is_some() {
            self.write(partition, &record)?;
        }
        Ok(record)
    }

    /// Stores `commit` after `current`, which changes only once that is durable.
    pub(super) fn store(&self, partition: u32, current: &mut Record, commit: Commit) -> Result<()> {
        // A first commit fills both slots. Otherwise damage to it would make the group look new,
        // and one that starts at `next` would skip events.
        let copies = if current.commit.is_none() { 2 } else { 1 };
        for _ in 0..copies {
            let next = Record { revision: current.revision + 1, commit: Some(commit) };
            self.write(partition, &next)?;
            *current = next;
        }
        Ok(())
    }

    fn write(&self, partition: u32, record: &Record) -> Result<()> {
        self.0.write_at(&[&record.encode()], record.position(partition))?;
        self.0.sync()
    }
}
