//! An open file whose errors name it.

use std::fmt;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anabranch_core::{Error, ErrorKind, Result};

use crate::format::Fault;
use crate::fs::{ClosableFile, File, FileSystem, OpenMode};

pub(crate) struct NamedFile {
    path: PathBuf,
    handle: Box<dyn File>,
    /// Why it could not be opened for writing, if it could not.
    write_refusal: Option<io::Error>,
}

/// Where a read may get its bytes from.
#[derive(Clone, Copy)]
pub(crate) enum Source {
    /// Only the page cache. The read fails rather than blocks.
    Cache,
    Disk,
}

impl NamedFile {
    pub(crate) fn new(path: PathBuf, handle: Box<dyn File>) -> Self {
        Self { path, handle, write_refusal: None }
    }

    pub(crate) fn read_only(path: PathBuf, handle: Box<dyn File>, refusal: io::Error) -> Self {
        Self { path, handle, write_refusal: Some(refusal) }
    }

    /// The same file, and what closes it for the time being.
    pub(crate) fn closable(self, fs: &Arc<dyn FileSystem>) -> (Self, Arc<ClosableFile>) {
        let mode = if self.is_read_only() { OpenMode::Read } else { OpenMode::Existing };
        let closable = Arc::new(ClosableFile::new(fs, self.path.clone(), mode, self.handle));
        (Self { handle: Box::new(Arc::clone(&closable)), ..self }, closable)
    }

    pub(crate) fn is_read_only(&self) -> bool {
        self.write_refusal.is_some()
    }

    pub(crate) fn check_writable(&self) -> Result<()> {
        let Some(refusal) = &self.write_refusal else { return Ok(()) };
        Err(failed_change("write", &self.path)(io::Error::new(refusal.kind(), refusal.to_string())))
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn read_at(&self, buffer: &mut [u8], position: u64, from: Source) -> Result<usize> {
        let read = match from {
            Source::Cache => self.handle.read_cached_at(buffer, position),
            Source::Disk => self.handle.read_at(buffer, position),
        };
        read.map_err(failed("read", &self.path))
    }

    /// Up to `length` bytes from `position`.
    pub(crate) fn read_vec(&self, position: u64, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        let count = self.read_at(&mut bytes, position, Source::Disk)?;
        bytes.truncate(count);
        Ok(bytes)
    }

    pub(crate) fn evict(&self) {
        self.handle.evict();
    }

    pub(crate) fn preallocate(&self, bytes: u64) {
        self.handle.preallocate(bytes);
    }

    pub(crate) fn write_at(&self, parts: &[&[u8]], position: u64) -> Result<()> {
        self.check_writable()?;
        self.handle.write_at(parts, position).map_err(failed("write", &self.path))
    }

    pub(crate) fn size(&self) -> Result<u64> {
        self.handle.size().map_err(failed("measure", &self.path))
    }

    pub(crate) fn truncate(&self, size: u64) -> Result<()> {
        self.check_writable()?;
        self.handle.truncate(size).map_err(failed("truncate", &self.path))
    }

    pub(crate) fn sync(&self) -> Result<()> {
        self.handle.sync().map_err(failed("sync", &self.path))
    }

    pub(crate) fn lock(&self) -> Result<()> {
        self.handle.lock().map_err(failed("lock", &self.path))
    }

    pub(crate) fn try_lock(&self) -> Result<bool> {
        self.handle.try_lock().map_err(failed("lock", &self.path))
    }

    pub(crate) fn is_locked(&self) -> Result<bool> {
        self.handle.is_locked().map_err(failed("test the lock on", &self.path))
    }

    /// Closing is not enough: a child process between fork and exec would keep the lock alive.
    pub(crate) fn unlock(&self) {
        if let Err(error) = self.handle.unlock() {
            tracing::error!(path = ?self.path, %error, "cannot unlock a file");
        }
    }

    pub(crate) fn damaged(&self, what: impl fmt::Display) -> Error {
        Error::new(ErrorKind::Damaged, format!("{:?} is damaged: {what}", self.path))
    }

    /// The error for a fault in `part` of this file.
    pub(crate) fn faulty(&self, part: impl fmt::Display, fault: Fault) -> Error {
        match fault {
            Fault::Damaged(why) => self.damaged(format_args!("{part} {why}")),
            Fault::Newer(feature) => Error::new(
                ErrorKind::NewerFormat,
                format!("{:?} needs a newer release of anabranch: {part} has {feature}", self.path),
            ),
        }
    }
}

/// Turns an error of the file system into one that says what was tried on which path.
pub(crate) fn failed(verb: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |cause| {
        let kind = match cause.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => ErrorKind::DiskFull,
            _ => ErrorKind::Io,
        };
        let (is_shortage, hint) = shortage(&cause);
        let error = Error::new(kind, format!("cannot {verb} {path:?}{hint}")).caused_by(cause);
        error.with_transient(is_shortage || kind == ErrorKind::DiskFull)
    }
}

/// Whether descriptors or memory have run out, and a hint for the user. Unlike a failed disk, those come back
/// when others let go of them.
#[cfg(unix)]
fn shortage(cause: &io::Error) -> (bool, &'static str) {
    use rustix::io::Errno;

    match Errno::from_io_error(cause) {
        Some(Errno::MFILE) => (true, " (raise the limit with `ulimit -n`)"),
        errno => (matches!(errno, Some(Errno::NFILE | Errno::NOMEM)), ""),
    }
}

#[cfg(not(unix))]
fn shortage(_: &io::Error) -> (bool, &'static str) {
    (false, "")
}

/// [`failed`], for a call that changes a file or a directory.
pub(crate) fn failed_change(verb: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |cause| match is_write_refusal(&cause) {
        true => failed(verb, path)(cause).context("this has to write, and may only read here"),
        false => failed(verb, path)(cause),
    }
}

/// Whether the user, or the mount, does not allow writing.
pub(crate) fn is_write_refusal(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem)
}

/// Treats damage as absence, for callers that can do without the value.
pub(crate) fn unless_damaged<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::Damaged => Ok(None),
        other => other.map(Some),
    }
}
