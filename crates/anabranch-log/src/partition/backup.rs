//! One partition's part in a backup.
//!
//! Bytes below a head's tail change only in a recovery or a repair, and both raise the head's epoch.
//! So whatever was copied is right as long as the epoch is the same afterwards.

use std::path::PathBuf;
use std::sync::Arc;

use anabranch_core::Result;
use parking_lot::Mutex;

use super::lock::Lock;
use super::segment::{index_path_of, keep_only_segments, segment_path};
use super::{HEAD_FILE, Partition};
use crate::backup_dir::BackupDir;
use crate::file::NamedFile;
use crate::format::head::Head;

pub(crate) struct PartitionCopy {
    source: Arc<Partition>,
    /// The partition's directory in the backup.
    path: PathBuf,
    copied: Mutex<Option<Copied>>,
}

#[derive(Clone, Copy)]
struct Copied {
    epoch: u64,
    /// The first segment that is still to be copied.
    next_segment: u64,
}

pub(crate) struct LockedCopy {
    copy: Arc<PartitionCopy>,
    lock: Lock,
}

/// A partition's end at one instant.
pub(crate) struct PartitionSnapshot {
    copy: Arc<PartitionCopy>,
    head: Head,
    /// The segments that are still to be copied. They are open, so retention cannot free them.
    segments: Vec<(u64, NamedFile)>,
}

impl PartitionCopy {
    pub(crate) fn new(source: Arc<Partition>, path: PathBuf) -> Self {
        Self { source, path, copied: Mutex::default() }
    }

    pub(crate) fn stream_and_number(&self) -> (&str, u32) {
        (&self.source.stream.name, self.source.number)
    }

    pub(crate) async fn source_bytes(&self) -> Result<u64> {
        Ok(self.source.head().await?.retained_bytes())
    }

    /// Says whether there was a sealed segment still to copy.
    pub(crate) async fn copy_sealed(self: &Arc<Self>, to: &Arc<BackupDir>) -> Result<bool> {
        let (head, copy) = (self.source.head().await?, Arc::clone(self));
        to.run(move |to| copy.copy_below_tail(&head, to)).await
    }

    fn copy_below_tail(&self, head: &Head, to: &BackupDir) -> Result<bool> {
        let copied = self.copied.lock().take().filter(|copied| copied.epoch == head.epoch);
        if copied.is_none() {
            to.env.remove_dir_all(&self.path)?;
            to.env.ensure_dir(&self.path)?;
        }
        let first = copied.map_or(0, |copied| copied.next_segment).max(head.first_segment);
        if first < head.tail.segment {
            for number in self.source.segments_among(&(first..=head.tail.segment - 1))? {
                // Retention may have removed it by now.
                if let Some(file) = self.open_segment(number)? {
                    self.copy_segment(number, &file, u64::MAX, to)?;
                }
            }
        }
        *self.copied.lock() = Some(Copied { epoch: head.epoch, next_segment: head.tail.segment });
        Ok(first < head.tail.segment)
    }

    /// A damaged segment is copied as it is, and a missing one stays missing.
    fn open_segment(&self, number: u64) -> Result<Option<NamedFile>> {
        self.source.env().open_if_present(&self.source.segment_path(number))
    }

    /// An index is never trusted, so it may be missing, or be ahead of its segment.
    fn copy_segment(
        &self,
        number: u64,
        file: &NamedFile,
        length: u64,
        to: &BackupDir,
    ) -> Result<()> {
        let path = segment_path(&self.path, number);
        to.copy_file(file, length, &path)?;
        match self.source.env().open_if_present(&index_path_of(file.path()))? {
            Some(index) => to.copy_file(&index, u64::MAX, &index_path_of(&path)),
            None => Ok(()),
        }
    }

    pub(crate) async fn lock(self: &Arc<Self>) -> Result<LockedCopy> {
        Ok(LockedCopy { copy: Arc::clone(self), lock: self.source.lock().await? })
    }
}

impl LockedCopy {
    /// `None` if a recovery has voided what was copied.
    ///
    /// It leaves out what a killed writer has put past the head. That was never confirmed or read.
    pub(crate) fn snapshot(&self) -> Result<Option<PartitionSnapshot>> {
        let (head, copied) = (self.lock.peek_head()?, *self.copy.copied.lock());
        let Some(copied) = copied.filter(|copied| copied.epoch == head.epoch) else {
            return Ok(None);
        };
        let mut segments = Vec::new();
        for number in copied.next_segment.max(head.first_segment)..=head.tail.segment {
            segments.extend(self.copy.open_segment(number)?.map(|file| (number, file)));
        }
        Ok(Some(PartitionSnapshot { copy: Arc::clone(&self.copy), head, segments }))
    }
}

impl PartitionSnapshot {
    pub(crate) fn next_offset(&self) -> u64 {
        self.head.next_offset
    }

    /// `false` if a recovery may have changed the bytes before they were copied.
    pub(crate) async fn store(self, to: &Arc<BackupDir>) -> Result<bool> {
        let (source, epoch) = (Arc::clone(&self.copy.source), self.head.epoch);
        to.run(move |to| self.write(to)).await?;
        Ok(source.head().await?.epoch == epoch)
    }

    fn write(&self, to: &BackupDir) -> Result<()> {
        let Self { copy, head, segments } = self;
        for (number, file) in segments {
            let length = if *number == head.tail.segment { head.tail.position } else { u64::MAX };
            copy.copy_segment(*number, file, length, to)?;
        }
        keep_only_segments(&to.env, &copy.path, head.first_segment..=head.tail.segment)?;
        // All of it is synced and nobody has read it, so no machine finds anything to recover.
        let settled = Head {
            boot_id: to.env.boot_id,
            epoch: 0,
            synced: head.tail,
            reserved: head.next_offset,
            ..*head
        };
        to.env.write_new(&copy.path.join(HEAD_FILE), &settled.encode_file())?;
        to.env.sync_dir(&copy.path)
    }
}
