//! A group's notes. Any process may write one, so each is a file that is replaced whole.

use std::path::PathBuf;

use anabranch_core::backend::Note;
use anabranch_core::{Result, random_u64};

use crate::format::{RECORD_READ_BYTES, note};
use crate::stream_dir::StreamDir;

const NOTES_DIR: &str = "notes";

fn path(stream: &StreamDir, group: &str, partition: u32, note: Note) -> PathBuf {
    stream.path.join(NOTES_DIR).join(format!("{group}~{partition}~{}", note.name()))
}

pub(crate) fn read(
    stream: &StreamDir,
    group: &str,
    partition: u32,
    note: Note,
) -> Result<Option<u64>> {
    let Some(file) = stream.host.open_if_present(&path(stream, group, partition, note))? else {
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
    let draft = dir.join(format!(".draft-{:016x}", random_u64()));
    let placed = host
        .write_new(&draft, &note::encode(value))
        .and_then(|()| host.rename(&draft, &path(stream, group, partition, note)));
    placed.inspect_err(|_| drop(host.remove_file(&draft)))?;
    host.sync_dir(&dir)
}
