//! The directory of one stream's partitions and groups.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anabranch_core::{Error, ErrorKind, NewLimits, Result, is_stream_or_companion_name};
use parking_lot::Mutex;

use crate::env::Env;
use crate::format::manifest::{self, Manifest};
use crate::job::Job;
use crate::settings::Settings;

/// A stream's data directory. Its path holds the stream's random id, so a handle to a deleted
/// stream can never reach the files or locks of a new stream with the same name.
pub(crate) struct StreamDir {
    pub(crate) env: Arc<Env>,
    pub(crate) name: String,
    pub(crate) path: PathBuf,
    /// Where the manifest is.
    manifest_dir: PathBuf,
    pub(crate) id: u64,
    settings: Mutex<Settings>,
    /// Whether this process removes what is past the limits. One that only looks does not.
    pub(crate) applies_retention: AtomicBool,
}

const LOCK_RETRY_INTERVAL: Duration = Duration::from_millis(10);

pub(crate) const STREAMS_DIR: &str = "streams";
pub(crate) const MANIFEST_FILE: &str = "manifest";
const MANIFEST_LOCK_FILE: &str = "manifest-lock";
pub(crate) const GROUPS_DIR: &str = "groups";

pub(crate) fn list_streams(env: &Env, streams_dir: &Path) -> Result<Vec<String>> {
    let mut names = env.list(streams_dir)?;
    names.retain(|name| is_stream_or_companion_name(name));
    Ok(names)
}

pub(crate) fn data_path(manifest_dir: &Path, id: u64) -> PathBuf {
    manifest_dir.join(format!("{id:016x}"))
}

pub(crate) fn load_manifest(env: &Env, manifest_dir: &Path) -> Result<Manifest> {
    let file = env.open(&manifest_dir.join(MANIFEST_FILE))?;
    let manifest = Manifest::decode(&file.read_vec(0, manifest::MAX_BYTES)?);
    manifest.map_err(|fault| file.faulty("the manifest", fault))
}

impl StreamDir {
    pub(crate) fn new(
        env: Arc<Env>,
        name: &str,
        manifest_dir: PathBuf,
        manifest: &Manifest,
    ) -> Self {
        let (path, settings) =
            (data_path(&manifest_dir, manifest.id), Mutex::new(manifest.settings));
        let applies_retention = AtomicBool::new(false);
        Self {
            env,
            name: name.into(),
            path,
            manifest_dir,
            id: manifest.id,
            settings,
            applies_retention,
        }
    }

    /// The settings as they were last read.
    pub(crate) fn settings(&self) -> Settings {
        *self.settings.lock()
    }

    pub(crate) fn reload_settings(&self) -> Result<Settings> {
        let settings = self.manifest()?.settings;
        *self.settings.lock() = settings;
        Ok(settings)
    }

    /// It changes when the manifest is replaced or the stream is deleted. It never blocks.
    pub(crate) fn manifest_stamp(&self) -> Option<u64> {
        self.env.fs.stamp_cached(&self.manifest_dir).ok()
    }

    /// Returns the settings that it has replaced, or `None` if another process is changing them.
    pub(crate) fn try_change_limits(&self, limits: NewLimits) -> Result<Option<Settings>> {
        let lock_file = self.env.open_or_create(&self.path.join(MANIFEST_LOCK_FILE))?;
        if !lock_file.try_lock()? {
            return Ok(None);
        }
        let mut manifest = self.manifest()?;
        let before = manifest.settings;
        manifest.settings = Settings::resolve(limits.applied_to(before.into()))?;
        // The draft is in the data directory, so it cannot land in a later stream of this name.
        self.env.replace(&self.path, &self.manifest_dir.join(MANIFEST_FILE), &manifest.encode())?;
        self.reload_settings().map(|_| Some(before))
    }

    pub(crate) fn manifest(&self) -> Result<Manifest> {
        Some(load_manifest(&self.env, &self.manifest_dir)?)
            .filter(|found| found.id == self.id)
            .ok_or_else(deleted)
    }

    /// Starts file work. If it fails because the stream is gone, the error says that instead.
    pub(crate) fn run<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Arc<Self>) -> Result<T> + Send + 'static,
    ) -> Job<T> {
        let dir = Arc::clone(self);
        self.env.run(move |_| work(&dir).map_err(|error| dir.explain(error)))
    }

    /// Repeats `attempt` until it has got its lock. No thread waits meanwhile, since the holder may be suspended.
    pub(crate) async fn run_when_unlocked<T: Send + 'static>(
        self: &Arc<Self>,
        attempt: impl Fn(&Self) -> Result<Option<T>> + Copy + Send + 'static,
    ) -> Result<T> {
        loop {
            match self.run(move |dir| attempt(dir)).await? {
                Some(done) => return Ok(done),
                None => tokio::time::sleep(LOCK_RETRY_INTERVAL).await,
            }
        }
    }

    /// As [`run`](Self::run), for [`Env::poll`].
    pub(crate) async fn poll<T: Send + 'static>(
        self: &Arc<Self>,
        look: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Option<Result<T>> {
        let dir = Arc::clone(self);
        self.env.poll(move || look().map_err(|error| dir.explain(error))).await
    }

    pub(crate) fn explain(&self, error: Error) -> Error {
        if matches!(self.env.exists(&self.path), Ok(false)) { deleted() } else { error }
    }

    /// Open files keep working after the stream is deleted, so only this check notices.
    pub(crate) fn check_not_deleted(&self) -> Result<()> {
        if self.env.exists(&self.path)? { Ok(()) } else { Err(deleted()) }
    }

    /// It never blocks, so `false` proves nothing.
    pub(crate) fn is_known_to_exist(&self) -> bool {
        self.env.fs.exists_cached(&self.path).unwrap_or(false)
    }

    pub(crate) fn partition_path(&self, partition: u32) -> PathBuf {
        self.path.join(partition.to_string())
    }

    pub(crate) fn groups_path(&self) -> PathBuf {
        self.path.join(GROUPS_DIR)
    }
}

fn deleted() -> Error {
    Error::new(ErrorKind::NotFound, "the stream was deleted")
}
