//! The directory that a backup is written to.
//!
//! The streams go into a draft, which gets the name `streams` once all of it is synced. No log opens
//! while the draft is there, so a backup that was cut off never passes for a whole or an empty one.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anabranch_core::backend::OnProgress;
use anabranch_core::{ByteSize, Error, ErrorKind, Result};
use tokio_util::sync::CancellationToken;

use crate::env::Env;
use crate::file::{NamedFile, Source};
use crate::job::Job;
use crate::stream_dir::STREAMS_DIR;

const DRAFT_DIR: &str = "incomplete-backup";

/// A newly made file system has this in its root, which still counts as empty.
const FSCK_DIR: &str = "lost+found";

const BUFFER_BYTES: u64 = 1 << 20;

/// A writer's sync can have to wait for all unsynced bytes on its disk, so a backup keeps them few.
const BYTES_PER_SYNC: u64 = 8 << 20;

pub(crate) struct BackupDir {
    pub(crate) env: Arc<Env>,
    root: PathBuf,
    pub(crate) draft: PathBuf,
    copied_bytes: AtomicU64,
    expected_bytes: AtomicU64,
    on_progress: OnProgress,
    /// Cancelled once nobody waits for the backup.
    dropped: CancellationToken,
}

pub(crate) fn check_not_incomplete(env: &Env, root: &Path) -> Result<()> {
    // A directory that cannot be read is reported by whoever needs it.
    if !env.exists(&root.join(DRAFT_DIR)).unwrap_or(false) {
        return Ok(());
    }
    let message = format!(
        "{root:?} holds a backup that was cut off, or is still being written; if none is running, \
         remove it and take another"
    );
    Err(Error::new(ErrorKind::Damaged, message))
}

impl BackupDir {
    /// `source` is the log's directory of streams, if the log is on the file system of `env`.
    pub(crate) async fn begin(
        env: Env,
        root: &Path,
        source: Option<PathBuf>,
        on_progress: OnProgress,
        dropped: CancellationToken,
    ) -> Result<Arc<Self>> {
        let destination = Arc::new(Self {
            env: Arc::new(env),
            root: root.into(),
            draft: root.join(DRAFT_DIR),
            copied_bytes: AtomicU64::new(0),
            expected_bytes: AtomicU64::new(0),
            on_progress,
            dropped,
        });
        destination.run(move |destination| destination.create_draft(source.as_deref())).await?;
        Ok(destination)
    }

    pub(crate) fn run<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Job<T> {
        let destination = Arc::clone(self);
        self.env.run(move |_| work(&destination))
    }

    /// `source` is the log's directory of streams. The one above it is often a mount that anyone may
    /// write to, so it is no model for the copy's owner and mode.
    fn create_draft(&self, source: Option<&Path>) -> Result<()> {
        let (env, is_new) = (&self.env, !self.env.exists(&self.root)?);
        if let Some(source) = source
            && env.fs.canonical(&self.root).starts_with(env.fs.canonical(source))
        {
            return Err(Error::invalid("it lies among the log's own streams"));
        }
        check_not_incomplete(env, &self.root).map_err(|error| Error::invalid(error.to_string()))?;
        if env.list(&self.root)?.iter().any(|name| name != FSCK_DIR) {
            return Err(Error::invalid("it is not empty; name a new or an empty directory"));
        }
        env.ensure_dir(&self.root)?;
        env.create_dir(&self.draft)?;
        env.sync_dir(&self.root)?;
        // The copy gets the log's owner and mode, so the service can use it and others cannot read
        // it.
        let Some(source) = source else { return Ok(()) };
        for dir in [&self.draft].into_iter().chain(is_new.then_some(&self.root)) {
            if let Err(error) = env.fs.copy_owner_and_mode(source, dir) {
                tracing::warn!("cannot give {dir:?} the owner and mode of {source:?}: {error}");
            }
        }
        Ok(())
    }

    /// Fails now if the copy would not fit, rather than fill a disk that the log may be on.
    pub(crate) fn expect(&self, bytes: u64) -> Result<()> {
        self.expected_bytes.store(bytes, Ordering::Relaxed);
        self.count(0);
        self.check_room(bytes.saturating_sub(self.copied_bytes.load(Ordering::Relaxed)))
    }

    /// Copies and syncs the first `length` bytes of a file, or as many as it has.
    pub(crate) fn copy_file(&self, from: &NamedFile, length: u64, to: &Path) -> Result<()> {
        let (length, copy) = (length.min(from.size()?), self.env.open_or_create(to)?);
        copy.truncate(0)?;
        let mut buffer = vec![0; length.min(BUFFER_BYTES) as usize];
        for position in (0..length).step_by(BUFFER_BYTES as usize) {
            if self.dropped.is_cancelled() {
                return Err(Error::new(ErrorKind::Closed, "the backup was stopped"));
            }
            if position % BYTES_PER_SYNC == 0 {
                self.check_room(BYTES_PER_SYNC.min(length - position))?;
            }
            let block = &mut buffer[..BUFFER_BYTES.min(length - position) as usize];
            let count = from.read_at(block, position, Source::Disk)?;
            copy.write_at(&[&block[..count]], position)?;
            if (position + BUFFER_BYTES).is_multiple_of(BYTES_PER_SYNC) {
                copy.sync()?;
            }
            self.count(count as u64);
        }
        copy.sync()
    }

    fn count(&self, bytes: u64) {
        let copied = self.copied_bytes.fetch_add(bytes, Ordering::Relaxed) + bytes;
        (self.on_progress)(copied, self.expected_bytes.load(Ordering::Relaxed).max(copied));
    }

    fn check_room(&self, bytes: u64) -> Result<()> {
        let floor = self.env.min_free_bytes;
        match self.env.free_bytes(&self.draft)? {
            Some(free) if free < floor.saturating_add(bytes) => {
                let [bytes, free, floor] = [bytes, free, floor].map(ByteSize::from);
                let message = format!(
                    "there are {bytes} more to copy, and the disk has {free} free, of which a \
                     floor of {floor} is kept"
                );
                Err(Error::new(ErrorKind::DiskFull, message))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn finish(&self) -> Result<()> {
        self.env.sync_dir(&self.draft)?;
        self.env.rename(&self.draft, &self.root.join(STREAMS_DIR))?;
        self.env.sync_dir(&self.root)
    }

    /// Removes what was copied. The empty draft stays, to show that the backup has failed.
    pub(crate) fn free_space(&self) -> Result<()> {
        let names = self.env.list(&self.draft)?;
        names.iter().try_for_each(|name| self.env.remove_dir_all(&self.draft.join(name)))
    }
}
