//! The commits and notes of a stream's groups, for a backup. Members and leases mean nothing in a copy.

use std::collections::BTreeMap;
use std::path::Path;

use anabranch_core::Result;
use anabranch_core::backend::Note;

use super::COMMITS_FILE;
use super::commits::CommitsFile;
use super::notes::{MARKERS_DIR, NOTES_DIR, file_name};
use crate::env::Env;
use crate::file::unless_damaged;
use crate::format::commit::{self, Record};
use crate::format::{RECORD_READ_BYTES, note};
use crate::stream_dir::{GROUPS_DIR, StreamDir};

/// Each group's name, and its record for each partition. A damaged one is `None`.
pub(crate) struct CommitsSnapshot(Vec<(String, Vec<Option<Record>>)>);

impl CommitsSnapshot {
    pub(crate) fn take(stream: &StreamDir, partitions: u32) -> Result<Self> {
        let mut groups = Vec::new();
        for name in super::list(stream)? {
            let dir = stream.groups_path().join(&name);
            let records = match stream.env.open_if_present(&dir.join(COMMITS_FILE))? {
                Some(file) => {
                    let file = CommitsFile::new(file);
                    let load = |partition| unless_damaged(file.load(partition));
                    (0..partitions).map(load).collect::<Result<_>>()?
                }
                None if stream.env.exists(&dir)? => vec![None; partitions as usize],
                // The group was deleted just now.
                None => continue,
            };
            groups.push((name, records));
        }
        Ok(Self(groups))
    }

    /// `data` is the copy of the stream's data directory.
    pub(crate) fn store(&self, env: &Env, data: &Path) -> Result<()> {
        for (name, records) in &self.0 {
            let dir = data.join(GROUPS_DIR).join(name);
            env.ensure_dir(&dir)?;
            env.write_new(&dir.join(COMMITS_FILE), &commit::encode_file(records))?;
            env.sync_dir(&dir)?;
        }
        Ok(())
    }
}

/// A stream's notes by file name, as they are stored, and their markers, which are empty.
#[derive(PartialEq, Eq)]
pub(crate) struct NotesSnapshot {
    notes: Files,
    markers: Files,
}

type Files = BTreeMap<String, Vec<u8>>;

impl NotesSnapshot {
    pub(crate) fn take(stream: &StreamDir) -> Result<Self> {
        let (env, mut notes) = (&stream.env, Files::new());
        let list = |dir| -> Result<_> {
            let names = env.list(&stream.path.join(dir))?;
            Ok(names.into_iter().filter(|name| !name.starts_with('.')))
        };
        for name in list(NOTES_DIR)? {
            if let Some(file) = env.open_if_present(&stream.path.join(NOTES_DIR).join(&name))? {
                notes.insert(name, file.read_vec(0, RECORD_READ_BYTES)?);
            }
        }
        Ok(Self { notes, markers: list(MARKERS_DIR)?.map(|name| (name, Vec::new())).collect() })
    }

    /// Adds a note of where each partition ends in the copy, for each group that may have
    /// exactly-once output. The original log keeps running, and may write outputs to a place
    /// outside the backup.
    pub(crate) fn note_ends(&mut self, next_offsets: &[u64]) {
        let of_generation = |name: &String| {
            let (prefix, _) = name.rsplit_once('~')?;
            let (group, partition) = prefix.rsplit_once('~')?;
            let partition: u32 = partition.parse().ok()?;
            let end = next_offsets.get(partition as usize)?;
            (*name == file_name(group, partition, Note::Generation))
                .then(|| (file_name(group, partition, Note::CopyEnd), end + 1))
        };
        for (name, value) in Vec::from_iter(self.notes.keys().filter_map(of_generation)) {
            // A copy of a copy keeps the earlier end.
            if self.notes.get(&name).is_none_or(|bytes| note::decode(bytes) == Ok(0)) {
                self.markers.insert(name.clone(), Vec::new());
                self.notes.insert(name, note::encode(value));
            }
        }
    }

    /// `data` is the copy of the stream's data directory.
    pub(crate) fn store(&self, env: &Env, data: &Path) -> Result<()> {
        for (dir, files) in [(NOTES_DIR, &self.notes), (MARKERS_DIR, &self.markers)] {
            let dir = data.join(dir);
            env.ensure_dir(&dir)?;
            files.iter().try_for_each(|(name, bytes)| env.write_new(&dir.join(name), bytes))?;
            env.sync_dir(&dir)?;
        }
        Ok(())
    }
}
