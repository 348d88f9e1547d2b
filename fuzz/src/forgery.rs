//! An input as a stored file. Its checksums are made right, or a fuzzer would never get past them.
//!
//! The first byte picks the file, and with its top bit has the log recover first.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use bytes::Buf;

use crate::image::{self, IMAGE};
use crate::usage;

const RECOVER: u8 = 0x80;
const SLOT_BYTES: usize = 4096;

/// An input leaves out the rest of each slot, which is padding.
const USED_SLOT_BYTES: usize = 256;

pub(crate) static SEGMENTS: Files = Files::new(&["source", "lz4", "zstd"], &[".segment"]);
pub(crate) static INDEXES: Files = Files::new(&["indexed"], &[".index"]);
pub(crate) static HEADS_AND_MANIFESTS: Files =
    Files::new(&["source", "lz4"], &["head", "manifest"]);
pub(crate) static COMMITS_AND_NOTES: Files = Files::new(
    &["source", "source~dead-letters~plain"],
    &["commits", "generation", "state", "redrive-end"],
);
pub(crate) static STATE_AND_DEAD_LETTERS: Files = Files::new(
    &[
        "source~state-0~sums",
        "source~state-0~tumbling",
        "source~state-0~sessions",
        "source~dead-letters~plain",
    ],
    &[".segment"],
);

/// The files of some streams, by the endings of their names.
pub(crate) struct Files {
    streams: &'static [&'static str],
    endings: &'static [&'static str],
    paths: OnceLock<Vec<&'static PathBuf>>,
}

impl Files {
    const fn new(streams: &'static [&str], endings: &'static [&str]) -> Self {
        Self { streams, endings, paths: OnceLock::new() }
    }

    fn paths(&self) -> &[&'static PathBuf] {
        let is_wanted = |path: &&PathBuf| {
            self.streams.contains(&stream_of(path))
                && self.endings.iter().any(|ending| path.to_str().unwrap().ends_with(ending))
                && !IMAGE[*path].is_empty()
        };
        self.paths.get_or_init(|| IMAGE.keys().filter(is_wanted).collect())
    }

    pub(crate) fn samples(&self) -> Vec<Vec<u8>> {
        let mut samples = Vec::new();
        for (pick, path) in (0..).zip(self.paths()) {
            let contents = match has_slots(path) {
                true => IMAGE[*path]
                    .chunks(SLOT_BYTES)
                    .flat_map(|slot| &slot[..USED_SLOT_BYTES])
                    .copied()
                    .collect(),
                false => IMAGE[*path].clone(),
            };
            assert_eq!(as_file(path, &contents), IMAGE[*path], "{path:?} is sealed wrongly");
            samples.extend([pick, pick | RECOVER].map(|first| [&[first], &contents[..]].concat()));
        }
        samples
    }

    pub(crate) fn forge(&self, input: &[u8]) {
        let Some((first, contents)) = input.split_first() else { return };
        let path = self.paths()[usize::from(first & !RECOVER) % self.paths().len()];
        let (stream, group) = (stream_of(path), group_of(path));
        let is_needed = |other: &str| match group {
            Some(group) => other == "source" || other.ends_with(group),
            None => other == stream,
        };
        let needed = IMAGE.iter().filter(|(other, _)| is_needed(stream_of(other)));
        let mut files: image::Image =
            needed.map(|(path, bytes)| (path.clone(), bytes.clone())).collect();
        files.insert(path.clone(), as_file(path, contents));
        if first & RECOVER != 0 {
            let heads = files.iter_mut().filter(|(path, _)| path.ends_with("head"));
            heads.for_each(|(_, head)| head.truncate(2 * SLOT_BYTES));
        }
        image::run(&image::mount(&files), async |client| match (stream, group) {
            ("indexed", _) => usage::seek_rightly(&client).await,
            (_, Some(group)) => usage::run_group(&client, group).await,
            (_, None) => usage::use_stream(&client, stream).await,
        });
    }
}

fn stream_of(path: &Path) -> &str {
    path.to_str().unwrap().split('/').nth(2).unwrap()
}

/// The group that a file belongs to, if any.
fn group_of(path: &Path) -> Option<&str> {
    match Vec::from_iter(path.to_str().unwrap().split('/').skip(2))[..] {
        [_, _, "groups", group, ..] => Some(group),
        [_, _, "notes", note] => note.split('~').next(),
        [companion, ..] => companion.rsplit_once('~').map(|(_, group)| group),
        [] => None,
    }
}

fn has_slots(path: &Path) -> bool {
    path.ends_with("head") || path.ends_with("commits")
}

fn as_file(path: &Path, contents: &[u8]) -> Vec<u8> {
    if has_slots(path) {
        let fill_slot = |used: &[u8]| {
            let mut slot = used.to_vec();
            slot.resize(SLOT_BYTES, 0);
            seal_frame(&mut slot, 0);
            slot
        };
        return contents.chunks(USED_SLOT_BYTES).take(3).flat_map(fill_slot).collect();
    }
    let mut file = contents.to_vec();
    let mut next = seal_frame(&mut file, 0);
    let seal_item = if path.extension().is_some_and(|ending| ending == "segment") {
        next = next.and_then(|at| seal_frame(&mut file, at));
        seal_chunk
    } else {
        seal_index_entry
    };
    while let Some(at) = next {
        next = seal_item(&mut file, at);
    }
    file
}

/// Like the next two, it says where the item ends, if that is within the file.
fn seal_frame(file: &mut [u8], at: usize) -> Option<usize> {
    let end = at + 16 + file.get(at + 12..at + 16)?.get_u32_le() as usize;
    put_checksum(file, at..end, end).map(|()| end + 4)
}

fn seal_chunk(file: &mut [u8], at: usize) -> Option<usize> {
    let end = at + file.get(at + 4..at + 8)?.get_u32_le() as usize;
    put_checksum(file, at + 4..end, at).map(|()| end)
}

fn seal_index_entry(file: &mut [u8], at: usize) -> Option<usize> {
    put_checksum(file, at..at + 24, at + 24).map(|()| at + 28)
}

fn put_checksum(file: &mut [u8], of: Range<usize>, at: usize) -> Option<()> {
    let checksum = crc32fast::hash(file.get(of)?);
    file.get_mut(at..at + 4)?.copy_from_slice(&checksum.to_le_bytes());
    Some(())
}
