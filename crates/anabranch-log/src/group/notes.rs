//! A group's notes. Any process may write one, so each is a file that is replaced whole.
//!
//! Each note also has an empty marker file in another directory. Without it, a lost note would look
//! like one that was never written, and the group would go on with no state.

use std::path::{Path, PathBuf};

use anabranch_core::Result;
use anabranch_core::backend::Note;

use crate::file::NamedFile;
use crate::format::{RECORD_READ_BYTES, note};
use crate::stream_dir::StreamDir;

pub(super) const NOTES_DIR: &str = "notes";
pub(super) const MARKERS_DIR: &str = "noted";
const LOCK_FILE: &str = "notes-lock";

/// The note's file, and its marker.
fn paths(stream: &StreamDir, group: &str, partition: u32, note: Note) -> [PathBuf; 2] {
    let name = file_name(group, partition, note);
    [NOTES_DIR, MARKERS_DIR].map(|dir| stream.path.join(dir).join(&name))
}

pub(super) fn file_name(group: &str, partition: u32, note: Note) -> String {
    format!("{group}~{partition}~{note}")
}

/// Whether [`read`] would find nothing. It never blocks, so `false` proves nothing.
pub(crate) fn is_known_unwritten(
    stream: &StreamDir,
    group: &str,
    partition: u32,
    note: Note,
) -> bool {
    let is_absent = |path: &PathBuf| matches!(stream.env.fs.exists_cached(path), Ok(false));
    paths(stream, group, partition, note).iter().all(is_absent) && stream.is_known_to_exist()
}

/// Writing or removing a note changes its directory. It never blocks.
pub(crate) fn stamp(stream: &StreamDir) -> Option<u64> {
    stream.env.fs.stamp_cached(&stream.path.join(NOTES_DIR)).ok()
}

pub(crate) fn read(
    stream: &StreamDir,
    group: &str,
    partition: u32,
    note: Note,
) -> Result<Option<u64>> {
    let (env, [path, marker]) = (&stream.env, paths(stream, group, partition, note));
    let file = match env.open_if_present(&path)? {
        Some(file) => file,
        // It may have been written since the first look.
        None if env.exists(&marker)? => env.open(&path)?,
        None => return stream.check_not_deleted().map(|()| None),
    };
    let value = note::decode(&file.read_vec(0, RECORD_READ_BYTES)?);
    value.map(Some).map_err(|fault| file.faulty("the note", fault))
}

pub(crate) fn write(
    stream: &StreamDir,
    group: &str,
    partition: u32,
    note: Note,
    value: u64,
) -> Result<()> {
    let (env, [path, marker]) = (&stream.env, paths(stream, group, partition, note));
    let dir = stream.path.join(NOTES_DIR);
    env.create_dir_if_absent(&dir)?;
    env.create_dir_if_absent(&stream.path.join(MARKERS_DIR))?;
    env.sync_dir(&stream.path)?;
    env.replace(&dir, &path, &note::encode(value))?;
    // The marker is not synced: the note is valid without it, and the next write creates it again.
    env.open_or_create(&marker)?;
    // The group may have been deleted meanwhile.
    if env.exists(&path)? { Ok(()) } else { env.remove_file(&marker) }
}

/// Locks the stream's notes until the file is dropped. It never waits, since the holder may be
/// suspended.
pub(crate) fn try_lock(stream: &StreamDir) -> Result<Option<NamedFile>> {
    let file = stream.env.open_or_create(&stream.path.join(LOCK_FILE))?;
    Ok(file.try_lock()?.then_some(file))
}

/// Removes a group's notes. Markers go both before and after them, so that neither a crash nor a
/// concurrent write leaves a marker without its note.
pub(super) fn remove_all(stream: &StreamDir, group: &str) -> Result<()> {
    let remove_in = |dir: &Path| {
        let (env, prefix) = (&stream.env, format!("{group}~"));
        let mut names = env.list(dir)?;
        names.retain(|name| name.starts_with(&prefix));
        names.iter().try_for_each(|name| env.remove_file(&dir.join(name)))?;
        if env.exists(dir)? { env.sync_dir(dir) } else { Ok(()) }
    };
    let dirs = [MARKERS_DIR, NOTES_DIR, MARKERS_DIR];
    dirs.iter().try_for_each(|dir| remove_in(&stream.path.join(dir)))
}
