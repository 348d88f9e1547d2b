//! The data directory: creating, opening, listing and deleting streams.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Once};
use std::time::SystemTime;

use anabranch_core::backend::{Backend, OnProgress, OpenStream, no_such_stream};
use anabranch_core::{
    Error, ErrorKind, NameKind, PartitionerId, Result, StreamOptions, Timestamp,
    is_stream_or_companion_name, random_u64,
};
use async_trait::async_trait;
use parking_lot::Mutex;

use crate::backup;
use crate::clock::Clock;
use crate::format::manifest::Manifest;
use crate::fs::{DiskFs, FileSystem, MemoryFs};
use crate::host::Host;
use crate::lock_check::warn_unless_locks_exclude;
use crate::partition::Partition;
use crate::settings::Settings;
use crate::stream::{LogStream, WeakStream};
use crate::stream_dir::{MANIFEST_FILE, StreamDir, data_path, load_manifest};

pub(crate) const STREAMS_DIR: &str = "streams";

/// The embedded backend. Any number of these, in any number of processes, may share a directory.
pub struct Log {
    pub(crate) host: Arc<Host>,
    pub(crate) root: PathBuf,
    pub(crate) streams_dir: PathBuf,
    pub(crate) backup_fs: BackupFs,
    /// By path, so that handles to one stream share its files and wake each other directly.
    open_streams: Mutex<HashMap<PathBuf, WeakStream>>,
    lock_check: Arc<Once>,
}

/// Where backups are written.
#[derive(Clone)]
pub(crate) struct BackupFs {
    pub(crate) fs: Arc<dyn FileSystem>,
    /// Whether the log itself is on it.
    pub(crate) holds_log: bool,
}

impl Log {
    /// A log in the directory `root`, which is created with the first stream.
    pub fn on_disk(root: &Path, min_free_bytes: u64) -> Result<Self> {
        Self::new(Arc::new(DiskFs::default()), &absolute(root)?, Clock::system(), min_free_bytes)
    }

    /// An empty log in memory, whose clock follows tokio's. Its backups go to the disk.
    pub fn in_memory() -> Result<Self> {
        let clock = Clock::following_tokio(SystemTime::now());
        let host = Host::new(Arc::new(MemoryFs::default()), clock, 0)?;
        let backup_fs = BackupFs { fs: Arc::new(DiskFs::default()), holds_log: false };
        Self::on_host(host, Path::new("/memory"), backup_fs)
    }

    /// A log in the directory `root` of any file system.
    pub fn new(
        fs: Arc<dyn FileSystem>,
        root: &Path,
        clock: Clock,
        min_free_bytes: u64,
    ) -> Result<Self> {
        let backup_fs = BackupFs { fs: Arc::clone(&fs), holds_log: true };
        Self::on_host(Host::new(fs, clock, min_free_bytes)?, root, backup_fs)
    }

    /// The same log, to which this handle never writes.
    pub fn read_only(&self) -> Result<Self> {
        Self::on_host(self.host.read_only()?, &self.root, self.backup_fs.clone())
    }

    fn on_host(host: Host, root: &Path, backup_fs: BackupFs) -> Result<Self> {
        backup::check_not_incomplete(&host, root)?;
        Ok(Self {
            host: Arc::new(host),
            root: root.into(),
            streams_dir: root.join(STREAMS_DIR),
            backup_fs,
            open_streams: Mutex::default(),
            lock_check: Arc::new(Once::new()),
        })
    }

    pub(crate) async fn open_stream(&self, name: &str) -> Result<LogStream> {
        let home = self.stream_path(name)?;
        let (streams_dir, dir_name) = (self.streams_dir.clone(), name.to_owned());
        let (lock_check, manifest_path) = (Arc::clone(&self.lock_check), home.join(MANIFEST_FILE));
        let reading = self.host.run(move |host| {
            let manifest = read_manifest(host, &streams_dir, &dir_name)?;
            let manifest = manifest.ok_or_else(|| no_such_stream(&dir_name))?;
            lock_check.call_once(|| warn_unless_locks_exclude(host, &manifest_path));
            Ok(manifest)
        });
        let manifest = reading.await?;

        let path = data_path(&home, manifest.id);
        let mut open_streams = self.open_streams.lock();
        if let Some(stream) = open_streams.get(&path).and_then(WeakStream::upgrade) {
            return Ok(stream);
        }
        let dir = StreamDir::new(Arc::clone(&self.host), name, home, &manifest);
        let stream = LogStream::new(dir, manifest);
        open_streams.retain(|_, stream| stream.upgrade().is_some());
        open_streams.insert(path, stream.downgrade());
        Ok(stream)
    }

    fn stream_path(&self, name: &str) -> Result<PathBuf> {
        if !is_stream_or_companion_name(name) {
            NameKind::Stream.check(name)?;
        }
        Ok(self.streams_dir.join(name))
    }
}

#[async_trait]
impl Backend for Log {
    async fn create(&self, name: &str, options: &StreamOptions) -> Result<Arc<dyn OpenStream>> {
        self.stream_path(name)?;
        let manifest = Manifest {
            id: random_u64(),
            partitions: options.partitions,
            partitioner: options.partitioner.clone().unwrap_or(PartitionerId::Xxh3),
            settings: Settings::resolve(options.storage)?,
        };
        let (streams_dir, dir_name) = (self.streams_dir.clone(), name.to_owned());
        let created = self.host.run(move |host| {
            host.ensure_dir(&streams_dir)?;
            host.create_dir_whole(&streams_dir, &dir_name, |draft| {
                write_stream(host, draft, &manifest)
            })
        });
        created.await?;
        self.open(name).await
    }

    async fn open(&self, name: &str) -> Result<Arc<dyn OpenStream>> {
        Ok(Arc::new(self.open_stream(name).await?))
    }

    async fn delete(&self, name: &str) -> Result<()> {
        let (path, streams_dir) = (self.stream_path(name)?, self.streams_dir.clone());
        let name = name.to_owned();
        let deleted = self.host.run(move |host| {
            // A directory with no manifest may be someone else's, so it is left alone.
            if !host.has_entry(&streams_dir, &name)? || !host.exists(&path.join(MANIFEST_FILE))? {
                return Err(no_such_stream(&name));
            }
            host.remove_dir_whole(&streams_dir, &name)
        });
        deleted.await
    }

    async fn list(&self) -> Result<Vec<String>> {
        let streams_dir = self.streams_dir.clone();
        self.host.run(move |host| list_streams(host, &streams_dir)).await
    }

    fn knows_sizes(&self) -> bool {
        true
    }

    async fn free_bytes(&self) -> Result<Option<u64>> {
        let streams_dir = self.streams_dir.clone();
        self.host.run(move |host| host.free_bytes(&streams_dir)).await
    }

    fn now(&self) -> Timestamp {
        self.host.clock.now()
    }

    async fn backup(&self, dir: &Path, on_progress: OnProgress) -> Result<Arc<dyn Backend>> {
        let dir = absolute(dir)?;
        backup::write(self, &dir, on_progress).await?;
        let copy = Self::new(Arc::clone(&self.backup_fs.fs), &dir, self.host.clock, 0)?;
        Ok(Arc::new(copy.read_only()?))
    }
}

/// Fixed now, in case the process changes its working directory.
fn absolute(dir: &Path) -> Result<PathBuf> {
    std::path::absolute(dir).map_err(|cause| {
        Error::invalid(format!("cannot use {dir:?} as a directory")).caused_by(cause)
    })
}

pub(crate) fn list_streams(host: &Host, streams_dir: &Path) -> Result<Vec<String>> {
    let mut names = host.list(streams_dir)?;
    names.retain(|name| is_stream_or_companion_name(name));
    Ok(names)
}

fn write_stream(host: &Host, path: &Path, manifest: &Manifest) -> Result<()> {
    let data = data_path(path, manifest.id);
    host.create_dir(&data)?;
    for partition in 0..manifest.partitions {
        Partition::create(host, &data.join(partition.to_string()))?;
    }
    host.sync_dir(&data)?;
    host.write_new(&path.join(MANIFEST_FILE), &manifest.encode())
}

fn read_manifest(host: &Host, streams_dir: &Path, name: &str) -> Result<Option<Manifest>> {
    if !host.has_entry(streams_dir, name)? {
        return Ok(None);
    }
    streams_dir.ancestors().take(2).try_for_each(|dir| host.sync_dir_for_others(dir))?;
    let stream_path = &streams_dir.join(name);
    match load_manifest(host, stream_path) {
        Err(error) if error.kind() == ErrorKind::Damaged && !host.exists(stream_path)? => Ok(None),
        loaded => loaded.map(Some),
    }
}
