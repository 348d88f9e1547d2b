//! The operating system's file system.

use std::fs::{self, TryLockError};
use std::io::{self, IoSlice};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use xxhash_rust::xxh3::xxh3_64;

use super::{File, FileSystem, OpenMode, ownership};
#[cfg(target_os = "linux")]
use super::{OnChange, Watch, cached, notifier::Notifier};

/// Real files. They must be on a local file system: locks and syncs are not trusted over a network.
#[derive(Default)]
pub(crate) struct DiskFs {
    /// Started on first use, because it takes a thread.
    #[cfg(target_os = "linux")]
    notifier: OnceLock<Option<Notifier>>,
}

impl FileSystem for DiskFs {
    fn open(&self, path: &Path, mode: OpenMode) -> io::Result<Box<dyn File>> {
        if mode == OpenMode::Create {
            ownership::prepare_file(path);
        }
        let mut options = fs::File::options();
        options
            .read(true)
            .write(mode != OpenMode::Read)
            .create(mode == OpenMode::Create)
            .truncate(false);
        Ok(Box::new(DiskFile { file: options.open(path)?, may_read_cached: OnceLock::new() }))
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        ownership::create_dir(path)
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        fs::read_dir(dir)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into())).collect()
    }

    fn exists(&self, path: &Path) -> io::Result<bool> {
        fs::exists(path)
    }

    #[cfg(target_os = "linux")]
    fn exists_cached(&self, path: &Path) -> io::Result<bool> {
        cached::exists(path)
    }

    #[cfg(target_os = "linux")]
    fn read_cached(&self, path: &Path, buffer: &mut [u8], position: u64) -> io::Result<usize> {
        let file = cached::open(path)?;
        fill(buffer, position, |rest, position| cached::read_at(&file, rest, position))
    }

    #[cfg(target_os = "linux")]
    fn stamp_cached(&self, dir: &Path) -> io::Result<u64> {
        cached::stamp(dir)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn remove_dir_all(&self, path: &Path) -> io::Result<()> {
        fs::remove_dir_all(path)
    }

    fn sync_dir(&self, path: &Path) -> io::Result<()> {
        fs::File::open(path)?.sync_all()
    }

    fn canonical(&self, path: &Path) -> PathBuf {
        let resolve = |existing: &Path| {
            Some(existing.canonicalize().ok()?.join(path.strip_prefix(existing).ok()?))
        };
        path.ancestors().find_map(resolve).unwrap_or_else(|| path.into())
    }

    fn copy_owner_and_mode(&self, original: &Path, copy: &Path) -> io::Result<()> {
        ownership::copy_owner_and_mode(original, copy)
    }

    fn free_bytes(&self, path: &Path) -> io::Result<Option<u64>> {
        let stats = rustix::fs::statvfs(path)?;
        // File systems with no fixed size report a size of zero.
        Ok((stats.f_blocks > 0).then(|| stats.f_bavail.saturating_mul(stats.f_frsize)))
    }

    fn boot_id(&self) -> io::Result<u64> {
        boot_identity().map(|identity| xxh3_64(&identity))
    }

    /// On macOS, FSEvents reports a write only when its file is closed, and kqueue would take one more of
    /// the 256 descriptors that a process gets for each partition. So readers poll there.
    #[cfg(target_os = "linux")]
    fn watch(&self, path: &Path, on_change: OnChange) -> Option<Watch> {
        self.notifier.get_or_init(Notifier::start).as_ref()?.watch(path, on_change)
    }

    fn blocks(&self) -> bool {
        true
    }
}

fn boot_identity() -> io::Result<Vec<u8>> {
    if !cfg!(target_os = "macos") {
        return fs::read("/proc/sys/kernel/random/boot_id");
    }
    let mut sysctl = std::process::Command::new("/usr/sbin/sysctl");
    let output = sysctl.args(["-n", "kern.bootsessionuuid"]).output()?;
    if output.status.success() { Ok(output.stdout) } else { Err(io::Error::other("sysctl failed")) }
}

struct DiskFile {
    file: fs::File,
    #[cfg_attr(not(target_os = "linux"), expect(dead_code))]
    may_read_cached: OnceLock<bool>,
}

impl File for DiskFile {
    fn read_at(&self, buffer: &mut [u8], position: u64) -> io::Result<usize> {
        fill(buffer, position, |rest, position| self.file.read_at(rest, position))
    }

    #[cfg(target_os = "linux")]
    fn read_cached_at(&self, buffer: &mut [u8], position: u64) -> io::Result<usize> {
        if !self.may_read_cached.get_or_init(|| cached::prepare(&self.file)) {
            return Err(io::ErrorKind::Unsupported.into());
        }
        fill(buffer, position, |rest, position| cached::read_at(&self.file, rest, position))
    }

    #[cfg(target_os = "linux")]
    fn evict(&self) {
        let _ = rustix::fs::fadvise(&self.file, 0, None, rustix::fs::Advice::DontNeed);
    }

    #[cfg(target_os = "linux")]
    fn preallocate(&self, bytes: u64) {
        let _ = rustix::fs::fallocate(&self.file, rustix::fs::FallocateFlags::KEEP_SIZE, 0, bytes);
    }

    fn write_at(&self, parts: &[&[u8]], mut position: u64) -> io::Result<()> {
        let mut slices: Vec<_> = parts.iter().map(|part| IoSlice::new(part)).collect();
        let mut rest = slices.as_mut_slice();
        IoSlice::advance_slices(&mut rest, 0);
        while !rest.is_empty() {
            let written = uninterrupted(|| Ok(rustix::io::pwritev(&self.file, rest, position)?))?;
            if written == 0 {
                return Err(io::ErrorKind::WriteZero.into());
            }
            IoSlice::advance_slices(&mut rest, written);
            position += written as u64;
        }
        Ok(())
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.file.set_len(size)
    }

    fn sync(&self) -> io::Result<()> {
        self.file.sync_data()
    }

    fn lock(&self) -> io::Result<()> {
        uninterrupted(|| self.file.lock())
    }

    fn try_lock(&self) -> io::Result<bool> {
        was_granted(self.file.try_lock())
    }

    fn is_locked(&self) -> io::Result<bool> {
        let free = was_granted(self.file.try_lock_shared())?;
        if free {
            self.file.unlock()?;
        }
        Ok(!free)
    }

    fn unlock(&self) -> io::Result<()> {
        self.file.unlock()
    }
}

fn fill(
    buffer: &mut [u8],
    position: u64,
    read_at: impl Fn(&mut [u8], u64) -> io::Result<usize>,
) -> io::Result<usize> {
    let mut filled = 0;
    while filled < buffer.len() {
        match uninterrupted(|| read_at(&mut buffer[filled..], position + filled as u64))? {
            0 => break,
            count => filled += count,
        }
    }
    Ok(filled)
}

fn was_granted(attempt: Result<(), TryLockError>) -> io::Result<bool> {
    match attempt {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

fn uninterrupted<T>(mut call: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    loop {
        match call() {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            outcome => return outcome,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn preallocating_leaves_a_file_s_length() {
        let dir = tempfile::tempdir().unwrap();
        let file = DiskFs::default().open(&dir.path().join("file"), OpenMode::Create).unwrap();
        file.write_at(&[b"abc"], 0).unwrap();
        file.preallocate(1 << 20);
        assert_eq!(file.size().unwrap(), 3);
    }
}
