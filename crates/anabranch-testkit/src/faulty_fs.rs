//! A file system in memory whose calls a test can watch and fail, and whose power it can cut.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anabranch_log::fs::{File, FileSystem, MemoryFs, OnChange, OpenMode, Watch};
use parking_lot::Mutex;

use crate::journal::{Change, Journal, Node};

/// A call that changes or reads the file system.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each is the method of that name")]
pub enum FileCall {
    Open,
    CreateDir,
    Rename,
    Remove,
    SyncDir,
    Read,
    ReadCached,
    Preallocate,
    Write,
    Truncate,
    Sync,
}

type Hook = dyn Fn(FileCall, &Path) -> io::Result<()> + Send + Sync;

/// Clones share the files and the faults.
#[derive(Clone, Default)]
pub struct FaultyFs {
    /// The files, for a test to reach without faults.
    pub files: MemoryFs,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    hook: Option<Arc<Hook>>,
    free_bytes: Option<u64>,
    reboots: u64,
    blocks: bool,
    grants_every_lock: bool,
    is_read_only: bool,
    lacks_notifications: bool,
    journal: Option<Journal>,
}

impl FaultyFs {
    /// One that keeps every change, so that it can be rewound and lose power.
    pub fn recording() -> Self {
        Self::from_journal(Journal::default(), 0)
    }

    /// One whose calls are made on other threads, as a disk's are, so that a hook may wait.
    pub fn blocking() -> Self {
        let fs = Self::default();
        fs.state.lock().blocks = true;
        fs
    }

    /// From now on it reports no writes, as on macOS.
    pub fn stop_notifying(&self) {
        self.state.lock().lacks_notifications = true;
    }

    fn from_journal(journal: Journal, reboots: u64) -> Self {
        let fs = Self::default();
        for (path, contents) in journal.image() {
            match contents {
                Some(contents) => fs.edit(&path, |empty| *empty = contents),
                None => fs.files.create_dir(&path).unwrap(),
            }
        }
        *fs.state.lock() = State { reboots, journal: Some(journal), ..State::default() };
        fs
    }

    /// How many changes and syncs it has recorded.
    pub fn changes(&self) -> usize {
        self.state.lock().journal.as_ref().unwrap().len()
    }

    /// Another file system, as this one was after so many changes. What was unsynced still is.
    #[must_use]
    pub fn rewound(&self, changes: usize) -> Self {
        let state = self.state.lock();
        Self::from_journal(state.journal.as_ref().unwrap().rewound(changes), state.reboots)
    }

    /// Another file system, as this one may be found after a loss of power.
    #[must_use]
    pub fn after_power_loss(&self, seed: u64) -> Self {
        let (state, mut rng) = (self.state.lock(), fastrand::Rng::with_seed(seed));
        Self::from_journal(
            state.journal.as_ref().unwrap().after_power_loss(&mut rng),
            state.reboots + 1,
        )
    }

    /// Runs `hook` before every call. An error takes the call's place, but a write that fails with
    /// `WriteZero` has written half of its bytes.
    pub fn before_each(
        &self,
        hook: impl Fn(FileCall, &Path) -> io::Result<()> + Send + Sync + 'static,
    ) {
        self.state.lock().hook = Some(Arc::new(hook));
    }

    /// Fails each such call on a path that ends in `ending`.
    pub fn fail(&self, failing: FileCall, ending: &'static str, kind: io::ErrorKind) {
        self.before_each(move |call, path| {
            let is_hit = call == failing && path.to_string_lossy().ends_with(ending);
            if is_hit { Err(kind.into()) } else { Ok(()) }
        });
    }

    /// Removes the hook.
    pub fn heal(&self) {
        self.state.lock().hook = None;
    }

    /// Makes locks succeed and exclude nobody, as on some shared folders.
    pub fn grant_every_lock(&self) {
        self.state.lock().grants_every_lock = true;
    }

    /// The same files, as a user who may only read them sees them.
    #[must_use]
    pub fn for_reading_only(&self) -> Self {
        let reboots = self.state.lock().reboots;
        let state = State { reboots, is_read_only: true, ..State::default() };
        Self { files: self.files.clone(), state: Arc::new(state.into()) }
    }

    /// Sets the free space that is reported.
    pub fn set_free_bytes(&self, free_bytes: u64) {
        self.state.lock().free_bytes = Some(free_bytes);
    }

    /// Gives later connections another boot id. What a loss of power takes is up to the test.
    pub fn reboot(&self) {
        self.state.lock().reboots += 1;
    }

    /// Another file system with the files as they are now, and no locks, faults or empty directories.
    #[must_use]
    pub fn copy(&self) -> Self {
        let copy = Self::default();
        copy.state.lock().reboots = self.state.lock().reboots;
        for path in self.find("") {
            let dirs: Vec<_> = path.ancestors().skip(1).collect();
            dirs.iter().rev().for_each(|dir| drop(copy.files.create_dir(dir)));
            copy.edit(&path, |contents| *contents = self.read(&path));
        }
        copy
    }

    /// All files whose path ends in `ending`, sorted.
    pub fn find(&self, ending: &str) -> Vec<PathBuf> {
        let (mut found, mut to_visit) = (Vec::new(), vec![PathBuf::from("/")]);
        while let Some(path) = to_visit.pop() {
            match self.files.list(&path) {
                Ok(names) => to_visit.extend(names.iter().map(|name| path.join(name))),
                Err(_) => found.push(path),
            }
        }
        found.retain(|path| path.to_string_lossy().ends_with(ending));
        found.sort();
        found
    }

    /// A file's contents.
    pub fn read(&self, path: &Path) -> Vec<u8> {
        let file = self.files.open(path, OpenMode::Existing).unwrap();
        let mut contents = vec![0; file.size().unwrap() as usize];
        file.read_at(&mut contents, 0).unwrap();
        contents
    }

    /// Changes a file's contents in place.
    pub fn edit(&self, path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
        let file = self.files.open(path, OpenMode::Create).unwrap();
        let mut contents = self.read(path);
        change(&mut contents);
        file.truncate(0).unwrap();
        file.write_at(&[&contents], 0).unwrap();
    }

    fn record<T>(&self, note: impl FnOnce(&mut Journal) -> T) -> Option<T> {
        self.state.lock().journal.as_mut().map(note)
    }

    fn record_removal(&self, path: &Path) {
        self.record(|journal| journal.record(Change::Unlink(journal.entry(path))));
    }

    fn admit(&self, call: FileCall, path: &Path) -> io::Result<&MemoryFs> {
        let is_change = !matches!(call, FileCall::Open | FileCall::Read | FileCall::ReadCached);
        if is_change && self.state.lock().is_read_only {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        let hook = self.state.lock().hook.clone();
        hook.map_or(Ok(()), |hook| hook(call, path)).map(|()| &self.files)
    }
}

impl FileSystem for FaultyFs {
    fn open(&self, path: &Path, mode: OpenMode) -> io::Result<Box<dyn File>> {
        if mode != OpenMode::Read && self.state.lock().is_read_only {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        let file = self.admit(FileCall::Open, path)?.open(path, mode)?;
        let node =
            self.record(|journal| journal.node(path).unwrap_or_else(|| journal.create(path, true)));
        Ok(Box::new(FaultyFile { file, fs: self.clone(), path: path.into(), node }))
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        self.admit(FileCall::CreateDir, path)?.create_dir(path)?;
        self.record(|journal| journal.create(path, false));
        Ok(())
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        self.files.list(dir)
    }

    fn exists(&self, path: &Path) -> io::Result<bool> {
        self.files.exists(path)
    }

    fn exists_cached(&self, path: &Path) -> io::Result<bool> {
        self.admit(FileCall::ReadCached, path)?.exists(path)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.admit(FileCall::Rename, from)?.rename(from, to)?;
        self.record(|journal| {
            let node = journal.node(from).unwrap();
            journal.record(Change::Rename(journal.entry(from), journal.entry(to), node));
        });
        Ok(())
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        self.admit(FileCall::Remove, path)?.remove_file(path).map(|()| self.record_removal(path))
    }

    fn remove_dir_all(&self, path: &Path) -> io::Result<()> {
        self.admit(FileCall::Remove, path)?.remove_dir_all(path).map(|()| self.record_removal(path))
    }

    fn sync_dir(&self, path: &Path) -> io::Result<()> {
        self.admit(FileCall::SyncDir, path)?.sync_dir(path)?;
        self.record(|journal| journal.record(Change::Sync(journal.node(path).unwrap())));
        Ok(())
    }

    fn free_bytes(&self, _: &Path) -> io::Result<Option<u64>> {
        Ok(self.state.lock().free_bytes)
    }

    fn boot_id(&self) -> io::Result<u64> {
        Ok(self.files.boot_id()? + self.state.lock().reboots)
    }

    fn watch(&self, path: &Path, on_change: OnChange) -> Option<Watch> {
        if self.state.lock().lacks_notifications { None } else { self.files.watch(path, on_change) }
    }

    fn blocks(&self) -> bool {
        self.state.lock().blocks
    }
}

struct FaultyFile {
    file: Box<dyn File>,
    fs: FaultyFs,
    path: PathBuf,
    node: Option<Node>,
}

impl FaultyFile {
    fn record(&self, change: impl FnOnce(Node) -> Change) {
        self.fs.record(|journal| self.node.map(|node| journal.record(change(node))));
    }

    fn admit(&self, call: FileCall) -> io::Result<&dyn File> {
        self.fs.admit(call, &self.path).map(|_| &*self.file)
    }
}

impl File for FaultyFile {
    fn read_at(&self, buffer: &mut [u8], position: u64) -> io::Result<usize> {
        self.admit(FileCall::Read)?.read_at(buffer, position)
    }

    fn read_cached_at(&self, buffer: &mut [u8], position: u64) -> io::Result<usize> {
        self.admit(FileCall::ReadCached)?.read_at(buffer, position)
    }

    fn preallocate(&self, _: u64) {
        let _ = self.admit(FileCall::Preallocate);
    }

    fn write_at(&self, parts: &[&[u8]], position: u64) -> io::Result<()> {
        let (admitted, mut bytes) = (self.admit(FileCall::Write).map(drop), parts.concat());
        match &admitted {
            Ok(()) => {}
            Err(short) if short.kind() == io::ErrorKind::WriteZero => {
                bytes.truncate(bytes.len() / 2);
            }
            Err(_) => return admitted,
        }
        self.file.write_at(&[&bytes], position)?;
        self.record(|node| Change::Write(node, position as usize, bytes));
        admitted
    }

    fn size(&self) -> io::Result<u64> {
        self.file.size()
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.admit(FileCall::Truncate)?.truncate(size)?;
        self.record(|node| Change::Truncate(node, size as usize));
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let outcome = self.admit(FileCall::Sync).and_then(File::sync);
        self.record(if outcome.is_ok() { Change::Sync } else { Change::FailedSync });
        outcome
    }

    fn lock(&self) -> io::Result<()> {
        self.file.lock()
    }

    fn try_lock(&self) -> io::Result<bool> {
        let is_granted = self.fs.state.lock().grants_every_lock;
        if is_granted { Ok(true) } else { self.file.try_lock() }
    }

    fn is_locked(&self) -> io::Result<bool> {
        self.file.is_locked()
    }

    fn unlock(&self) -> io::Result<()> {
        self.file.unlock()
    }
}
