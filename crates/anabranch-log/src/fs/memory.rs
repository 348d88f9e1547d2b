//! A file system in memory.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use anabranch_core::random_u64;
use parking_lot::{Condvar, Mutex, RwLock};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{File, FileSystem, OnChange, OpenMode, Watch};

/// Files that live as long as this value and its clones. It starts with an empty `/`.
#[derive(Clone)]
pub struct MemoryFs {
    tree: Arc<Mutex<Tree>>,
    max_file_bytes: u64,
}

struct Tree(BTreeMap<PathBuf, Node>);

enum Node {
    Dir,
    File(Arc<Inode>),
}

#[derive(Default)]
struct Inode {
    number: u64,
    contents: RwLock<Vec<u8>>,
    locked: Mutex<bool>,
    unlocked: Condvar,
    watchers: Mutex<Vec<Weak<OnChange>>>,
}

impl Default for MemoryFs {
    fn default() -> Self {
        Self::with_files_up_to(u64::MAX)
    }
}

impl MemoryFs {
    /// A file system on which no file can grow past this size.
    pub fn with_files_up_to(max_file_bytes: u64) -> Self {
        let tree = Tree(BTreeMap::from([("/".into(), Node::Dir)]));
        Self { tree: Arc::new(Mutex::new(tree)), max_file_bytes }
    }
}

impl Tree {
    fn require_dir(&self, path: Option<&Path>) -> io::Result<()> {
        match path.and_then(|path| self.0.get(path)) {
            Some(Node::Dir) => Ok(()),
            Some(Node::File(_)) => Err(ErrorKind::NotADirectory.into()),
            None => Err(ErrorKind::NotFound.into()),
        }
    }

    fn inode(&self, path: &Path) -> io::Result<Arc<Inode>> {
        match self.0.get(path) {
            Some(Node::File(inode)) => Ok(Arc::clone(inode)),
            Some(Node::Dir) => Err(ErrorKind::IsADirectory.into()),
            None => Err(ErrorKind::NotFound.into()),
        }
    }

    /// `root` and all below it. Paths sort by component, so these are neighbours.
    fn subtree<'a>(&'a self, root: &'a Path) -> impl Iterator<Item = &'a PathBuf> {
        let from_root = self.0.range(root.to_path_buf()..).map(|(path, _)| path);
        from_root.take_while(move |path| path.starts_with(root))
    }

    fn take_subtree(&mut self, root: &Path) -> io::Result<Vec<(PathBuf, Node)>> {
        let paths: Vec<_> = self.subtree(root).cloned().collect();
        if paths.is_empty() {
            return Err(ErrorKind::NotFound.into());
        }
        Ok(paths.iter().filter_map(|path| self.0.remove_entry(path)).collect())
    }
}

impl FileSystem for MemoryFs {
    fn open(&self, path: &Path, mode: OpenMode) -> io::Result<Box<dyn File>> {
        let mut tree = self.tree.lock();
        if mode == OpenMode::Create {
            tree.require_dir(path.parent())?;
            tree.0.entry(path.into()).or_insert_with(|| {
                Node::File(Arc::new(Inode { number: random_u64(), ..Inode::default() }))
            });
        }
        let (inode, max_bytes) = (tree.inode(path)?, self.max_file_bytes);
        Ok(Box::new(MemoryFile { inode, max_bytes, holds_lock: AtomicBool::new(false) }))
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        let mut tree = self.tree.lock();
        if tree.0.contains_key(path) {
            return Err(ErrorKind::AlreadyExists.into());
        }
        tree.require_dir(path.parent())?;
        tree.0.insert(path.into(), Node::Dir);
        Ok(())
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        let tree = self.tree.lock();
        tree.require_dir(Some(dir))?;
        let children = tree.subtree(dir).filter(|path| path.parent() == Some(dir));
        Ok(children.filter_map(|path| Some(path.file_name()?.to_string_lossy().into())).collect())
    }

    fn exists(&self, path: &Path) -> io::Result<bool> {
        Ok(self.tree.lock().0.contains_key(path))
    }

    fn exists_cached(&self, path: &Path) -> io::Result<bool> {
        self.exists(path)
    }

    fn stamp_cached(&self, dir: &Path) -> io::Result<u64> {
        // A file that is replaced has another inode.
        let (tree, mut stamp) = (self.tree.lock(), 0);
        for path in tree.subtree(dir).filter(|path| path.parent() == Some(dir)) {
            let number = tree.inode(path).map_or(0, |inode| inode.number);
            stamp = xxh3_64_with_seed(path.as_os_str().as_encoded_bytes(), stamp ^ number);
        }
        Ok(stamp)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut tree = self.tree.lock();
        tree.require_dir(to.parent())?;
        if tree.subtree(to).nth(1).is_some() {
            return Err(ErrorKind::DirectoryNotEmpty.into());
        }
        let depth = from.components().count();
        for (path, node) in tree.take_subtree(from)? {
            tree.0.insert(to.components().chain(path.components().skip(depth)).collect(), node);
        }
        Ok(())
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        let mut tree = self.tree.lock();
        tree.inode(path)?;
        tree.0.remove(path);
        Ok(())
    }

    fn remove_dir_all(&self, path: &Path) -> io::Result<()> {
        self.tree.lock().take_subtree(path).map(drop)
    }

    fn sync_dir(&self, path: &Path) -> io::Result<()> {
        self.tree.lock().require_dir(Some(path))
    }

    fn free_bytes(&self, _: &Path) -> io::Result<Option<u64>> {
        Ok(None)
    }

    fn boot_id(&self) -> io::Result<u64> {
        // Nothing here outlives the process, so there is only ever one boot.
        Ok(1)
    }

    fn watch(&self, path: &Path, on_change: OnChange) -> Option<Watch> {
        let watch = Arc::new(on_change);
        self.tree.lock().inode(path).ok()?.watchers.lock().push(Arc::downgrade(&watch));
        Some(Box::new(watch))
    }

    fn blocks(&self) -> bool {
        false
    }
}

struct MemoryFile {
    inode: Arc<Inode>,
    max_bytes: u64,
    holds_lock: AtomicBool,
}

impl MemoryFile {
    fn check_size(&self, size: u64) -> io::Result<()> {
        if size > self.max_bytes { Err(ErrorKind::FileTooLarge.into()) } else { Ok(()) }
    }
}

impl File for MemoryFile {
    fn read_at(&self, buffer: &mut [u8], position: u64) -> io::Result<usize> {
        let contents = self.inode.contents.read();
        let available = contents.get(position as usize..).unwrap_or_default();
        let count = available.len().min(buffer.len());
        buffer[..count].copy_from_slice(&available[..count]);
        Ok(count)
    }

    fn read_cached_at(&self, buffer: &mut [u8], position: u64) -> io::Result<usize> {
        self.read_at(buffer, position)
    }

    fn write_at(&self, parts: &[&[u8]], position: u64) -> io::Result<()> {
        self.check_size(position + parts.iter().map(|part| part.len() as u64).sum::<u64>())?;
        let mut contents = self.inode.contents.write();
        let mut at = position as usize;
        if contents.len() < at {
            contents.resize(at, 0);
        }
        for part in parts {
            let (over, beyond) = part.split_at(part.len().min(contents.len() - at));
            contents[at..at + over.len()].copy_from_slice(over);
            contents.extend_from_slice(beyond);
            at += part.len();
        }
        drop(contents);
        self.inode.watchers.lock().retain(|watch| watch.upgrade().inspect(|wake| wake()).is_some());
        Ok(())
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.inode.contents.read().len() as u64)
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.check_size(size)?;
        self.inode.contents.write().resize(size as usize, 0);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }

    fn lock(&self) -> io::Result<()> {
        while !self.try_lock()? {
            self.inode.unlocked.wait_while(&mut self.inode.locked.lock(), |locked| *locked);
        }
        Ok(())
    }

    fn try_lock(&self) -> io::Result<bool> {
        let mut locked = self.inode.locked.lock();
        if !*locked {
            *locked = true;
            self.holds_lock.store(true, Ordering::Relaxed);
        }
        Ok(self.holds_lock.load(Ordering::Relaxed))
    }

    fn is_locked(&self) -> io::Result<bool> {
        Ok(*self.inode.locked.lock() && !self.holds_lock.load(Ordering::Relaxed))
    }

    fn unlock(&self) -> io::Result<()> {
        let mut locked = self.inode.locked.lock();
        if self.holds_lock.swap(false, Ordering::Relaxed) {
            *locked = false;
            self.inode.unlocked.notify_all();
        }
        Ok(())
    }
}

impl Drop for MemoryFile {
    fn drop(&mut self) {
        let _ = self.unlock();
    }
}
