//! The environment that all parts of one log share: its file system and its clock.

use std::io;
use std::path::Path;
use std::sync::Arc;

use anabranch_core::{BufferPool, Error, ErrorKind, PollTimer, Result, random_u64};

use crate::clock::Clock;
use crate::file::{NamedFile, failed, failed_change, is_write_refusal};
use crate::fs::{FileSystem, OpenMode, ReadOnlyFs, draft_name};
use crate::inline_budget::InlineBudget;
use crate::job::Job;
use crate::work_queue::WorkQueue;

const SPARE_READ_BUFFER_BYTES: usize = 16 << 20;

/// How many calls may wait for the disk at once, unless there are more cores. It is the depth of a
/// SATA disk's queue, and enough for the file system to commit many syncs together.
pub(crate) const DISK_QUEUE_DEPTH: usize = 32;

const DELETED_PREFIX: &str = ".deleted-";

pub(crate) struct Env {
    pub(crate) fs: Arc<dyn FileSystem>,
    pub(crate) clock: Clock,
    pub(crate) boot_id: u64,
    pub(crate) min_free_bytes: u64,
    /// Whether the log was opened as read-only. Single files may be read-only even if it was not.
    pub(crate) is_read_only: bool,
    pub(crate) read_buffers: BufferPool,
    pub(crate) buffered_appends: WorkQueue,
    pub(crate) inline_appends: InlineBudget,
    /// Each background sync holds a clone, which counts them.
    pub(crate) scheduled_syncs: Arc<()>,
    pub(crate) poll_timer: PollTimer,
    polls: WorkQueue,
    /// All other file work.
    jobs: WorkQueue,
}

impl Env {
    pub(crate) fn new(fs: Arc<dyn FileSystem>, clock: Clock, min_free_bytes: u64) -> Result<Self> {
        let boot_id = fs.boot_id().map_err(|cause| {
            Error::new(ErrorKind::Io, "cannot read the boot id, which recovery needs")
                .caused_by(cause)
        })?;
        let read_buffers = BufferPool::new(SPARE_READ_BUFFER_BYTES);
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let buffered_appends = WorkQueue::new(cores.div_ceil(2));
        let is_read_only = false;
        Ok(Self {
            fs,
            clock,
            boot_id,
            min_free_bytes,
            is_read_only,
            read_buffers,
            buffered_appends,
            inline_appends: InlineBudget::new(),
            scheduled_syncs: Arc::default(),
            poll_timer: PollTimer::start(),
            polls: WorkQueue::new(1),
            jobs: WorkQueue::new(DISK_QUEUE_DEPTH.max(cores)),
        })
    }

    pub(crate) fn read_only(&self) -> Result<Self> {
        let fs = Arc::new(ReadOnlyFs(Arc::clone(&self.fs)));
        Ok(Self { is_read_only: true, ..Self::new(fs, self.clock, self.min_free_bytes)? })
    }

    pub(crate) fn run<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Arc<Self>) -> Result<T> + Send + 'static,
    ) -> Job<T> {
        let env = Arc::clone(self);
        match self.fs.blocks() {
            true => Job::in_queue(&self.jobs, move || work(&env)),
            false => Job::on_the_spot(work(&env)),
        }
    }

    /// For a short look that every stream or member repeats. They share one thread, which is woken once
    /// for many of them and waits for no sync. `None` if the look was cut off.
    pub(crate) async fn poll<T: Send + 'static>(
        &self,
        look: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        if self.fs.blocks() { self.polls.add(look).await.ok() } else { Some(look()) }
    }

    /// A file that may not be written is opened for reading, and only a write to it fails.
    pub(crate) fn open_if_present(&self, path: &Path) -> Result<Option<NamedFile>> {
        let opened = match self.fs.open(path, OpenMode::Existing) {
            Err(refusal) if is_write_refusal(&refusal) => {
                let opened = self.fs.open(path, OpenMode::Read);
                opened.map(|handle| NamedFile::read_only(path.into(), handle, refusal))
            }
            opened => opened.map(|handle| NamedFile::new(path.into(), handle)),
        };
        if_present(opened).map_err(failed("open", path))
    }

    /// Opens a file that the log's other files say is there.
    pub(crate) fn open(&self, path: &Path) -> Result<NamedFile> {
        self.open_if_present(path)?
            .ok_or_else(|| Error::new(ErrorKind::Damaged, format!("{path:?} is missing")))
    }

    pub(crate) fn open_or_create(&self, path: &Path) -> Result<NamedFile> {
        let handle = self.fs.open(path, OpenMode::Create).map_err(failed_change("create", path))?;
        Ok(NamedFile::new(path.into(), handle))
    }

    /// Writes and syncs a new file. Its directory still has to be synced.
    pub(crate) fn write_new(&self, path: &Path, contents: &[u8]) -> Result<()> {
        let file = self.open_or_create(path)?;
        file.write_at(&[contents], 0)?;
        file.sync()
    }

    /// Replaces a file's contents atomically and durably.
    pub(crate) fn replace(&self, draft_dir: &Path, path: &Path, contents: &[u8]) -> Result<()> {
        let draft = draft_dir.join(draft_name());
        let placed = self.write_new(&draft, contents).and_then(|()| self.rename(&draft, path));
        placed.inspect_err(|_| drop(self.remove_file(&draft)))?;
        self.sync_dir(path.parent().unwrap_or(draft_dir))
    }

    pub(crate) fn exists(&self, path: &Path) -> Result<bool> {
        self.fs.exists(path).map_err(failed("look for", path))
    }

    /// The sorted names in a directory; none if it is not there.
    pub(crate) fn list(&self, dir: &Path) -> Result<Vec<String>> {
        let mut names =
            if_present(self.fs.list(dir)).map_err(failed("list", dir))?.unwrap_or_default();
        names.sort_unstable();
        Ok(names)
    }

    pub(crate) fn create_dir(&self, path: &Path) -> Result<()> {
        self.fs.create_dir(path).map_err(failed_change("create", path))
    }

    /// Makes sure that a directory exists, durably, with all above it.
    pub(crate) fn ensure_dir(&self, path: &Path) -> Result<()> {
        let Some(parent) = path.parent() else { return Ok(()) };
        if self.exists(path)? {
            return self.sync_dir_for_others(parent);
        }
        self.ensure_dir(parent)?;
        self.create_dir_if_absent(path)?;
        self.sync_dir(parent)
    }

    /// Creates no parent, so it cannot bring a deleted stream's directory back.
    pub(crate) fn create_dir_if_absent(&self, path: &Path) -> Result<()> {
        match self.fs.create_dir(path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            outcome => outcome.map_err(failed_change("create", path)),
        }
    }

    /// Whether `dir` has an entry that is spelled exactly so, also where the file system ignores case.
    pub(crate) fn has_entry(&self, dir: &Path, name: &str) -> Result<bool> {
        Ok(self.list(dir)?.iter().any(|entry| entry == name))
    }

    /// Makes the directory `parent/name` appear whole and durable, or not at all. If another
    /// process gets there first, or did long ago, its directory stands.
    pub(crate) fn create_dir_whole(
        &self,
        parent: &Path,
        name: &str,
        fill: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<()> {
        let entries = self.list(parent)?;
        if entries.iter().any(|entry| entry == name) {
            return self.sync_dir_for_others(parent);
        }
        if let Some(twin) = entries.iter().find(|entry| entry.eq_ignore_ascii_case(name)) {
            let fault = "only in case, and some file systems cannot tell those apart";
            return Err(Error::invalid(format!("the name {name:?} differs from {twin:?} {fault}")));
        }
        let draft = parent.join(draft_name());
        let target = parent.join(name);
        self.create_dir(&draft)?;
        let placed = fill(&draft)
            .and_then(|()| self.sync_dir(&draft))
            .and_then(|()| self.rename(&draft, &target));
        if placed.is_err() {
            // What stays behind is small, and hidden from every listing.
            let _ = self.remove_dir_all(&draft);
            if !self.has_entry(parent, name)? {
                return placed;
            }
        }
        self.sync_dir(parent)
    }

    /// Makes the directory `parent/name` vanish at once, and then frees its space.
    pub(crate) fn remove_dir_whole(&self, parent: &Path, name: &str) -> Result<()> {
        let hidden = parent.join(format!("{DELETED_PREFIX}{:016x}", random_u64()));
        self.rename(&parent.join(name), &hidden)?;
        self.sync_dir(parent)?;
        // This also finishes removals that were cut off.
        let names = self.list(parent)?;
        let mut deleted = names.iter().filter(|name| name.starts_with(DELETED_PREFIX));
        deleted.try_for_each(|name| self.remove_dir_all(&parent.join(name)))
    }

    pub(crate) fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        self.fs.rename(from, to).map_err(failed_change("move", from))
    }

    pub(crate) fn remove_file(&self, path: &Path) -> Result<()> {
        if_present(self.fs.remove_file(path)).map(drop).map_err(failed_change("remove", path))
    }

    pub(crate) fn remove_dir_all(&self, path: &Path) -> Result<()> {
        if_present(self.fs.remove_dir_all(path)).map(drop).map_err(failed_change("remove", path))
    }

    pub(crate) fn sync_dir(&self, path: &Path) -> Result<()> {
        self.fs.sync_dir(path).map_err(failed_change("sync", path))
    }

    /// Syncs a directory, in case the process that created its entries died before doing so. It is
    /// no error if this process may not read the directory, or if its file system has no sync.
    pub(crate) fn sync_dir_for_others(&self, path: &Path) -> Result<()> {
        match self.fs.sync_dir(path) {
            Err(error) if is_write_refusal(&error) => Ok(()),
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => Ok(()),
            outcome => outcome.map_err(failed("sync", path)),
        }
    }

    pub(crate) fn free_bytes(&self, path: &Path) -> Result<Option<u64>> {
        let free =
            if_present(self.fs.free_bytes(path)).map_err(failed("measure the disk of", path))?;
        Ok(free.flatten())
    }
}

fn if_present<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
