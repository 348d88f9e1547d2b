//! Every change to a file system in order, from which follows what a loss of power may leave.
//!
//! It is harsher than any real disk. Until its own sync, each write and each change to a directory
//! may or may not have happened, whatever became of the others, and a write may be torn anywhere.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use fastrand::Rng;

/// A file or a directory, whatever its name. The root is 0.
pub(crate) type Node = usize;

/// A directory, and a name in it.
type Entry = (Node, OsString);

/// Paths with parents first, and the contents of those that are files.
pub(crate) type Image = Vec<(PathBuf, Option<Vec<u8>>)>;

#[derive(Clone)]
pub(crate) enum Change {
    Link(Entry, Node),
    Unlink(Entry),
    Rename(Entry, Entry, Node),
    Write(Node, usize, Vec<u8>),
    Truncate(Node, usize),
    Sync(Node),
    /// Linux marks the pages clean, so no later sync writes what this one did not.
    FailedSync(Node),
}

impl Change {
    /// The file or directory whose sync makes it last.
    fn owner(&self) -> Node {
        match *self {
            Self::Link((dir, _), _) | Self::Unlink((dir, _)) | Self::Rename(_, (dir, _), _) => dir,
            Self::Write(node, ..) | Self::Truncate(node, _) => node,
            Self::Sync(node) | Self::FailedSync(node) => node,
        }
    }
}

#[derive(Clone, Default)]
struct Tree {
    entries: BTreeMap<Entry, Node>,
    /// Any other node is a directory.
    files: BTreeMap<Node, Vec<u8>>,
}

impl Tree {
    fn apply(&mut self, change: &Change) {
        match change {
            Change::Link(entry, node) => drop(self.entries.insert(entry.clone(), *node)),
            Change::Unlink(entry) => drop(self.entries.remove(entry)),
            Change::Rename(from, to, node) => {
                self.entries.remove(from);
                self.entries.insert(to.clone(), *node);
            }
            Change::Write(node, at, bytes) => {
                self.grown(*node, at + bytes.len())[*at..][..bytes.len()].copy_from_slice(bytes);
            }
            Change::Truncate(node, size) => self.grown(*node, *size).truncate(*size),
            Change::Sync(_) | Change::FailedSync(_) => {}
        }
    }

    fn grown(&mut self, node: Node, size: usize) -> &mut Vec<u8> {
        let contents = self.files.entry(node).or_default();
        contents.resize(contents.len().max(size), 0);
        contents
    }

    fn apply_perhaps(&mut self, change: &Change, chance: f64, rng: &mut Rng) {
        let Change::Write(node, at, bytes) = change else {
            if rng.f64() < chance {
                self.apply(change);
            }
            return;
        };
        let cut = if rng.u8(..4) == 0 { rng.usize(..=bytes.len()) } else { 0 };
        for (at, piece) in [(*at, &bytes[..cut]), (at + cut, &bytes[cut..])] {
            if rng.f64() < chance {
                self.apply(&Change::Write(*node, at, piece.to_vec()));
            } else if rng.bool() {
                // The length can reach the disk without the data.
                self.grown(*node, at + piece.len());
            }
        }
    }

    fn list(&self, dir: Node, path: &Path, image: &mut Image) {
        let from_dir = self.entries.range((dir, OsString::new())..);
        for ((_, name), node) in from_dir.take_while(|((parent, _), _)| *parent == dir) {
            image.push((path.join(name), self.files.get(node).cloned()));
            self.list(*node, &path.join(name), image);
        }
    }
}

#[derive(Clone, Default)]
pub(crate) struct Journal {
    changes: Vec<Change>,
    /// What a running process sees.
    visible: Tree,
    nodes: usize,
}

impl Journal {
    pub(crate) fn len(&self) -> usize {
        self.changes.len()
    }

    pub(crate) fn record(&mut self, change: Change) {
        self.visible.apply(&change);
        self.changes.push(change);
    }

    pub(crate) fn node(&self, path: &Path) -> Option<Node> {
        let Some(parent) = path.parent() else { return Some(0) };
        self.visible.entries.get(&(self.node(parent)?, path.file_name()?.into())).copied()
    }

    pub(crate) fn entry(&self, path: &Path) -> Entry {
        (self.node(path.parent().unwrap()).unwrap(), path.file_name().unwrap().into())
    }

    pub(crate) fn create(&mut self, path: &Path, is_file: bool) -> Node {
        self.nodes += 1;
        if is_file {
            self.visible.files.insert(self.nodes, Vec::new());
        }
        self.record(Change::Link(self.entry(path), self.nodes));
        self.nodes
    }

    /// As it was after the first `count` changes.
    pub(crate) fn rewound(&self, count: usize) -> Self {
        let mut past = Self { changes: Vec::new(), visible: self.blank(), nodes: self.nodes };
        self.changes[..count].iter().for_each(|change| past.record(change.clone()));
        past
    }

    /// One of the states that a loss of power may leave, as a journal in which all is synced.
    pub(crate) fn after_power_loss(&self, rng: &mut Rng) -> Self {
        let (mut disk, mut unsynced) = (self.blank(), Vec::<&Change>::new());
        let chance = [0.0, 0.2, 0.5, 0.5, 0.8, 0.95][rng.usize(..6)];
        for change in &self.changes {
            let is_due = |earlier: &mut &Change| earlier.owner() == change.owner();
            match change {
                Change::Sync(_) => unsynced.extract_if(.., is_due).for_each(|due| disk.apply(due)),
                Change::FailedSync(_) => {
                    unsynced.extract_if(.., is_due).for_each(|due| match due {
                        Change::Write(..) => disk.apply_perhaps(due, chance, rng),
                        _ => disk.apply(due),
                    });
                }
                _ => unsynced.push(change),
            }
        }
        unsynced.into_iter().for_each(|change| disk.apply_perhaps(change, chance, rng));
        Self::of(&Self { visible: disk, ..Self::default() }.image())
    }

    fn of(image: &Image) -> Self {
        let mut journal = Self::default();
        for (path, contents) in image {
            let node = journal.create(path, contents.is_some());
            contents.iter().for_each(|bytes| journal.record(Change::Write(node, 0, bytes.clone())));
        }
        (0..=journal.nodes).for_each(|node| journal.record(Change::Sync(node)));
        journal
    }

    pub(crate) fn image(&self) -> Image {
        let mut image = Image::new();
        self.visible.list(0, Path::new("/"), &mut image);
        image
    }

    fn blank(&self) -> Tree {
        let files = self.visible.files.keys().map(|&node| (node, Vec::new())).collect();
        Tree { entries: BTreeMap::new(), files }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn outcomes(journal: &Journal) -> BTreeSet<Option<Vec<u8>>> {
        let survivor = |seed| journal.after_power_loss(&mut Rng::with_seed(seed)).image().pop();
        (0..2000).map(|seed| survivor(seed).and_then(|(_, contents)| contents)).collect()
    }

    #[test]
    fn only_a_sync_of_both_file_and_directory_settles_a_new_file() {
        let mut journal = Journal::default();
        let file = journal.create(Path::new("/f"), true);
        journal.record(Change::Write(file, 0, vec![1, 2]));
        let torn = [&[][..], &[0], &[1], &[0, 0], &[1, 0], &[0, 2], &[1, 2]];
        let torn = torn.map(|bytes| Some(bytes.to_vec()));
        assert_eq!(outcomes(&journal), torn.clone().into_iter().chain([None]).collect());

        let mut failed = journal.clone();
        [Change::FailedSync(file), Change::Sync(file), Change::Sync(0)]
            .into_iter()
            .for_each(|change| failed.record(change));
        assert_eq!(outcomes(&failed), torn.into());

        journal.record(Change::Sync(file));
        assert_eq!(outcomes(&journal), [None, Some(vec![1, 2])].into());
        journal.record(Change::Sync(0));
        assert_eq!(outcomes(&journal), [Some(vec![1, 2])].into());
    }
}
