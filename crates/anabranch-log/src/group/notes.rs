//! A group's notes. Any process may write one, so each is a file that is replaced whole.

use anabranch_core::Result;
use anabranch_core::backend::Note;

use crate::format::{RECORD_READ_BYTES, note};
use crate::stream_dir::StreamDir;

const NOTES_DIR: &str = "notes";

fn name(group: &str, partition: u32, note: Note) -> String {
    format!("{group}~{partition}~{}", note.name())
}

pub(crate) fn read(
    stream: &StreamDir,
    group: &str,
    partition: u32,
    note: Note,
) -> Result<Option<u64>> {
    let path = stream.path.join(NOTES_DIR).join(name(group, partition, note));
    let Some(file) = stream.host.open_if_present(&path)? else {
        return stream.check_not_deleted().map(|()| None);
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
    let (host, dir) = (&stream.host, stream.path.join(NOTES_DIR));
    host.create_dir_if_absent(&dir)?;
    host.sync_dir(&stream.path)?;
    host.replace(&dir, &dir.join(name(group, partition, note)), &note::encode(value))
}

pub(super) fn remove_all(stream: &StreamDir, group: &str) -> Result<()> {
    let (host, dir, prefix) = (&stream.host, stream.path.join(NOTES_DIR), format!("{group}~"));
    let mut names = host.list(&dir)?;
    names.retain(|name| name.starts_with(&prefix));
    names.iter().try_for_each(|name| host.remove_file(&dir.join(name)))?;
    if names.is_empty() { Ok(()) } else { host.sync_dir(&dir) }
}
