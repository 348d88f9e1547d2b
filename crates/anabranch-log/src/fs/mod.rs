//! The log's only way to reach files, so that it also runs in memory and under injected faults.

#[cfg(target_os = "linux")]
mod cached;
mod closable;
#[cfg(unix)]
mod disk;
mod memory;
#[cfg(target_os = "linux")]
mod notifier;
#[cfg(unix)]
mod ownership;
mod read_only;

use std::any::Any;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anabranch_core::{Result, random_u64};
pub(crate) use closable::ClosableFile;
pub use memory::MemoryFs;
pub(crate) use read_only::ReadOnlyFs;

/// Called, from any thread, when a watched file may have changed.
pub type OnChange = Arc<dyn Fn() + Send + Sync>;

/// Keeps a file watched until it is dropped.
pub type Watch = Box<dyn Any + Send + Sync>;

/// What [`FileSystem::open`] may do to the file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OpenMode {
    /// The file must exist, and is only read and locked.
    Read,
    /// The file must exist.
    Existing,
    /// An empty file is created if there is none.
    Create,
}

/// The operating system's file system.
#[cfg(unix)]
pub(crate) fn disk() -> Result<Arc<dyn FileSystem>> {
    Ok(Arc::new(disk::DiskFs::default()))
}

/// The log syncs directories, moves them while their files are open, and reads locked files. Windows allows none of that.
#[cfg(not(unix))]
pub(crate) fn disk() -> Result<Arc<dyn FileSystem>> {
    Err(anabranch_core::Error::new(
        anabranch_core::ErrorKind::Unsupported,
        "the embedded log keeps files only on Linux and macOS; here, use the URL memory: or \
         rabbitmq-stream://HOST, or run under WSL",
    ))
}

/// A name for an entry that is not whole yet. Every listing leaves it out.
pub(crate) fn draft_name() -> String {
    format!(".draft-{:016x}", random_u64())
}

/// A file system with POSIX's behaviour.
pub trait FileSystem: Send + Sync + 'static {
    /// Opens a file for reading and, unless `mode` rules it out, for writing.
    fn open(&self, path: &Path, mode: OpenMode) -> io::Result<Box<dyn File>>;

    /// Creates a directory whose parent exists.
    fn create_dir(&self, path: &Path) -> io::Result<()>;

    /// The names in a directory, in any order.
    fn list(&self, dir: &Path) -> io::Result<Vec<String>>;

    /// Whether there is a file or a directory at `path`.
    fn exists(&self, path: &Path) -> io::Result<bool>;

    /// As [`exists`](Self::exists), but it fails rather than wait for a device, so any thread may
    /// call it. Some systems can never promise that.
    fn exists_cached(&self, _path: &Path) -> io::Result<bool> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// As [`File::read_cached_at`], for a file that is not open.
    fn read_cached(&self, _path: &Path, _buffer: &mut [u8], _position: u64) -> io::Result<usize> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// A number that changes with a directory's entries, on the terms of [`exists_cached`](Self::exists_cached).
    /// It may miss a change that comes within a few milliseconds of the one before. It is 0 if there is no directory.
    fn stamp_cached(&self, _dir: &Path) -> io::Result<u64> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// Moves a file or a directory in one step. It fails if `to` is a directory with entries.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;

    /// Removes a file's name. Open handles keep working.
    fn remove_file(&self, path: &Path) -> io::Result<()>;

    /// Removes a directory and all that it holds.
    fn remove_dir_all(&self, path: &Path) -> io::Result<()>;

    /// Makes a directory's entries survive a loss of power.
    fn sync_dir(&self, path: &Path) -> io::Result<()>;

    /// The absolute `path` with no links and no `..`, as far as it exists.
    fn canonical(&self, path: &Path) -> PathBuf {
        path.into()
    }

    /// Gives the directory `copy` the permissions of `original`, and as root its owner too.
    fn copy_owner_and_mode(&self, _original: &Path, _copy: &Path) -> io::Result<()> {
        Ok(())
    }

    /// The space left on the disk that holds `path`, or `None` if there is no disk.
    fn free_bytes(&self, path: &Path) -> io::Result<Option<u64>>;

    /// A number that changes whenever unsynced writes may have been lost.
    fn boot_id(&self) -> io::Result<u64>;

    /// Reports writes to a file, by any process. `None` if that is not possible, and readers then poll.
    fn watch(&self, _path: &Path, _on_change: OnChange) -> Option<Watch> {
        None
    }

    /// Whether calls can wait on a device, and so have to stay off the async runtime's workers.
    fn blocks(&self) -> bool;
}

/// An open file. Its lock belongs to this handle, and ends with it.
pub trait File: Send + Sync + 'static {
    /// Fills `buffer` from `position`. Only the end of the file makes the count smaller.
    fn read_at(&self, buffer: &mut [u8], position: u64) -> io::Result<usize>;

    /// As [`read_at`](Self::read_at), on the terms of [`FileSystem::exists_cached`].
    fn read_cached_at(&self, _buffer: &mut [u8], _position: u64) -> io::Result<usize> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// Lets the page cache drop the file's contents. It is only a hint.
    fn evict(&self) {}

    /// Reserves disk space for the file's first `bytes`, and leaves its length as it is. It is only a hint.
    fn preallocate(&self, _bytes: u64) {}

    /// Writes all of `parts`, one after the other, from `position`.
    fn write_at(&self, parts: &[&[u8]], position: u64) -> io::Result<()>;

    /// The file's length.
    fn size(&self) -> io::Result<u64>;

    /// Sets the file's length.
    fn truncate(&self, size: u64) -> io::Result<()>;

    /// Makes the file's contents and length survive a loss of power.
    fn sync(&self) -> io::Result<()>;

    /// Waits for the exclusive lock.
    fn lock(&self) -> io::Result<()>;

    /// Takes the exclusive lock if it is free, and says whether it did.
    fn try_lock(&self) -> io::Result<bool>;

    /// Whether another handle holds the exclusive lock. Callers do not disturb each other.
    fn is_locked(&self) -> io::Result<bool>;

    /// Gives up the lock.
    fn unlock(&self) -> io::Result<()>;
}
