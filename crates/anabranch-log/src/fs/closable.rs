//! A file that gives its descriptor back while it is idle, and is opened again when it is next used.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{File, FileSystem, OpenMode};

/// It is only for a file that is never replaced, since it is found again by its path.
pub(crate) struct ClosableFile {
    fs: Arc<dyn FileSystem>,
    path: PathBuf,
    mode: OpenMode,
    handle: Mutex<Option<Arc<dyn File>>>,
}

impl ClosableFile {
    pub(crate) fn new(
        fs: &Arc<dyn FileSystem>,
        path: PathBuf,
        mode: OpenMode,
        handle: Box<dyn File>,
    ) -> Self {
        Self { fs: Arc::clone(fs), path, mode, handle: Mutex::new(Some(handle.into())) }
    }

    pub(crate) fn is_open(&self) -> bool {
        self.handle.lock().is_some()
    }

    /// The caller makes sure that nobody holds its lock or waits for it.
    pub(crate) fn close(&self) {
        drop(self.handle.lock().take());
    }

    fn current(&self) -> Option<Arc<dyn File>> {
        self.handle.lock().clone()
    }

    fn open(&self) -> io::Result<Arc<dyn File>> {
        if let Some(handle) = self.current() {
            return Ok(handle);
        }
        let opened = self.fs.open(&self.path, self.mode)?;
        Ok(Arc::clone(self.handle.lock().get_or_insert(opened.into())))
    }
}

impl File for Arc<ClosableFile> {
    fn read_at(&self, buffer: &mut [u8], position: u64) -> io::Result<usize> {
        self.open()?.read_at(buffer, position)
    }

    /// It leaves a closed file closed, since idle readers keep looking at it.
    fn read_cached_at(&self, buffer: &mut [u8], position: u64) -> io::Result<usize> {
        match self.current() {
            Some(handle) => handle.read_cached_at(buffer, position),
            None => self.fs.read_cached(&self.path, buffer, position),
        }
    }

    fn write_at(&self, parts: &[&[u8]], position: u64) -> io::Result<()> {
        self.open()?.write_at(parts, position)
    }

    fn size(&self) -> io::Result<u64> {
        self.open()?.size()
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.open()?.truncate(size)
    }

    fn sync(&self) -> io::Result<()> {
        self.open()?.sync()
    }

    fn lock(&self) -> io::Result<()> {
        self.open()?.lock()
    }

    fn try_lock(&self) -> io::Result<bool> {
        self.open()?.try_lock()
    }

    fn is_locked(&self) -> io::Result<bool> {
        self.open()?.is_locked()
    }

    fn unlock(&self) -> io::Result<()> {
        self.current().map_or(Ok(()), |handle| handle.unlock())
    }
}
