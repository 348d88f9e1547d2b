//! What a log holds at one instant, but for the bytes of its segments.
//!
//! It is taken while every partition is locked. So no commit in it can pass an event, an output, a
//! dead letter or a checkpoint that it does not have.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use anabranch_core::Result;

use super::stream_copy::StreamCopy;
use crate::backup_dir::BackupDir;
use crate::env::Env;
use crate::format::manifest::Manifest;
use crate::group::{CommitsSnapshot, NotesSnapshot};
use crate::partition::{LockedCopy, PartitionSnapshot};
use crate::stream_dir::{MANIFEST_FILE, StreamDir, data_path, list_streams};

pub(super) struct Snapshot {
    /// The partitions of all streams, in the order of `streams`.
    partitions: Vec<PartitionSnapshot>,
    streams: Vec<StreamSnapshot>,
}

struct StreamSnapshot {
    copy: Arc<StreamCopy>,
    manifest: Manifest,
    commits: CommitsSnapshot,
    notes: NotesSnapshot,
}

impl Snapshot {
    /// `None` if the log is no longer what the backup has prepared for.
    pub(super) fn take(
        env: &Env,
        streams_dir: &Path,
        copies: &BTreeMap<String, Arc<StreamCopy>>,
        locked: &[LockedCopy],
    ) -> Result<Option<Self>> {
        let partitions: Result<Option<_>> = locked.iter().map(LockedCopy::snapshot).collect();
        let Some(partitions) = partitions? else { return Ok(None) };

        // Commits and notes are written with no lock. A commit is valid only together with the
        // notes of its time, so the notes are read before and after the commits, and must not
        // differ.
        let read_notes = || -> Result<Vec<_>> {
            copies.values().map(|copy| copy.read(NotesSnapshot::take)).collect()
        };
        let mut streams = Vec::new();
        for (copy, notes) in copies.values().zip(read_notes()?) {
            let manifest = copy.read(StreamDir::manifest)?;
            let commits = copy.read(|dir| CommitsSnapshot::take(dir, manifest.partitions))?;
            streams.push(StreamSnapshot { copy: Arc::clone(copy), manifest, commits, notes });
        }
        let is_unchanged = read_notes()?.iter().eq(streams.iter().map(|stream| &stream.notes))
            && list_streams(env, streams_dir)?.iter().eq(copies.keys());
        // A stream may have been deleted and created again, and the new partitions are not locked.
        copies.values().try_for_each(|copy| copy.read(StreamDir::check_not_deleted))?;
        Ok(is_unchanged.then_some(Self { partitions, streams }))
    }

    /// `false` if a recovery has changed a partition before it was copied.
    pub(super) async fn store(self, destination: &Arc<BackupDir>) -> Result<bool> {
        let next_offsets =
            Vec::from_iter(self.partitions.iter().map(PartitionSnapshot::next_offset));
        for partition in self.partitions {
            if !partition.store(destination).await? {
                return Ok(false);
            }
        }
        let mut rest = &next_offsets[..];
        for mut stream in self.streams {
            let own;
            (own, rest) = rest.split_at(stream.copy.partitions.len());
            stream.notes.note_ends(own);
            destination.run(move |destination| stream.store(&destination.env)).await?;
        }
        Ok(true)
    }
}

impl StreamSnapshot {
    fn store(&self, env: &Env) -> Result<()> {
        let path = &self.copy.path;
        let data = data_path(path, self.manifest.id);
        self.commits.store(env, &data)?;
        self.notes.store(env, &data)?;
        env.write_new(&path.join(MANIFEST_FILE), &self.manifest.encode())?;
        env.sync_dir(path)
    }
}
