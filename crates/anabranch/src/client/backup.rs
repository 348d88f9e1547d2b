//! A consistent copy of a whole embedded log.

use std::fmt;
use std::future::IntoFuture;
use std::path::PathBuf;
use std::sync::Arc;

use anabranch_core::Result;
use anabranch_core::backend::OnProgress;
use futures_util::future::BoxFuture;

use super::Client;
use crate::Damage;
use crate::failure::guard;
use crate::stream::SharedClient;

impl Client {
    /// Copies the whole embedded log to `dir`, once it is awaited, while producers and members go on.
    ///
    /// The copy has every stream with its groups' commits, dead letters and state. It is what a kill
    /// of every process at one instant would have left, so exactly-once pipelines go on from it with
    /// no loss or repeat. Writers wait only for that instant. To restore, connect to `file:DIR`.
    ///
    /// `dir` must be new or empty. If the copy fails or is dropped, `dir` refuses to open as a log.
    /// It keeps two files open for each partition of the log, so mind the process's limit on those.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if `dir` is not empty,
    /// [`NotFound`](crate::ErrorKind::NotFound) if no stream was ever created,
    /// [`DiskFull`](crate::ErrorKind::DiskFull) if the copy does not fit,
    /// [`Damaged`](crate::ErrorKind::Damaged) if a stream's manifest or a partition's head is, and
    /// [`Unsupported`](crate::ErrorKind::Unsupported) on RabbitMQ. Other damage is copied as it is,
    /// and is [part of the answer](Backup::damage).
    pub fn backup(&self, dir: impl Into<PathBuf>) -> BackupBuilder {
        BackupBuilder { client: self.0.clone(), dir: dir.into(), on_progress: Arc::new(|_, _| ()) }
    }
}

/// Options for a [`Backup`]. Await it to take one.
///
/// ```
/// # use anabranch::*;
/// # async fn example(client: Client) -> Result<()> {
/// client.backup("/backups/monday").await?;
/// let restored = Client::connect("file:/backups/monday").await?;
/// # Ok(())
/// # }
/// ```
#[must_use = "await it to take the backup"]
pub struct BackupBuilder {
    client: SharedClient,
    dir: PathBuf,
    on_progress: OnProgress,
}

impl BackupBuilder {
    /// Calls `report` after each megabyte or so, from any thread. The copy is read back and checked
    /// after the last call.
    pub fn on_progress(mut self, report: impl Fn(BackupProgress) + Send + Sync + 'static) -> Self {
        self.on_progress = Arc::new(move |copied_bytes, expected_bytes| {
            let reporting = || {
                report(BackupProgress { copied_bytes, expected_bytes });
                Ok(())
            };
            if let Err(panic) = guard(reporting) {
                tracing::warn!("on_progress panicked, and the backup goes on: {panic}");
            }
        });
        self
    }

    async fn take(&self) -> Result<Backup> {
        let backend = self.client.backend.backup(&self.dir, Arc::clone(&self.on_progress)).await?;
        let copy = Client(SharedClient::new(backend, self.client.metrics.clone()));
        let mut backup = Backup { streams: copy.streams().await?, events: 0, damage: Vec::new() };
        for name in &backup.streams {
            let verification = copy.stream(name).open().await?.verify().await?;
            backup.events += verification.events();
            backup.damage.extend_from_slice(verification.damage());
        }
        Ok(backup)
    }
}

impl IntoFuture for BackupBuilder {
    type Output = Result<Backup>;
    type IntoFuture = BoxFuture<'static, Result<Backup>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let taken = self.take().await;
            taken.map_err(|error| error.context(format_args!("cannot back up to {:?}", self.dir)))
        })
    }
}

impl fmt::Debug for BackupBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BackupBuilder").field("dir", &self.dir).finish_non_exhaustive()
    }
}

/// How far a backup has come.
///
/// ```
/// # use anabranch::*;
/// # async fn example(client: Client) -> Result<()> {
/// let show = |progress: BackupProgress| {
///     eprintln!("{} of {} bytes", progress.copied_bytes(), progress.expected_bytes());
/// };
/// client.backup("/backups/monday").on_progress(show).await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BackupProgress {
    copied_bytes: u64,
    expected_bytes: u64,
}

impl BackupProgress {
    /// How much has been written so far.
    pub fn copied_bytes(&self) -> u64 {
        self.copied_bytes
    }

    /// About how much there is in all. It is never below what was copied, and may change as the log does.
    pub fn expected_bytes(&self) -> u64 {
        self.expected_bytes
    }
}

/// What a finished backup holds, as found by reading it back; see [`Client::backup`].
///
/// ```
/// # use anabranch::*;
/// # async fn example(client: Client) -> Result<()> {
/// let backup = client.backup("/backups/monday").await?;
/// println!("{} streams with {} events", backup.streams().len(), backup.events());
/// assert!(backup.damage().is_empty());
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Backup {
    streams: Vec<String>,
    events: u64,
    damage: Vec<Damage>,
}

impl Backup {
    /// The names of its streams, sorted.
    pub fn streams(&self) -> &[String] {
        &self.streams
    }

    /// How many of their events passed their checks.
    pub fn events(&self) -> u64 {
        self.events
    }

    /// What [`Stream::verify`](crate::Stream::verify) finds in the copy. The log most likely has the
    /// same damage, so keep the older backups.
    pub fn damage(&self) -> &[Damage] {
        &self.damage
    }
}
