//! One partition's log: a head file, and numbered segments with their indexes.

mod append;
mod backup;
mod cursor;
mod fetch;
mod index;
mod lock;
mod read_only;
mod reader;
mod recovery;
mod repair;
mod retention;
mod seek;
mod segment;
mod sequences;
mod sync;
mod verify;
mod walk;
mod writer;

use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use anabranch_core::{ErrorKind, Result};
use tokio::sync::{Mutex, watch};

pub(crate) use self::backup::{LockedCopy, PartitionCopy, PartitionSnapshot};
use self::lock::Locked;
use self::read_only::RecoveredHead;
pub(crate) use self::reader::LogReader;
use self::segment::Segment;
pub(crate) use self::writer::LogWriter;
use crate::file::{NamedFile, Source, unless_damaged};
use crate::format::head::{self, Head, Tail};
use crate::format::segment::{Previous, Sequences};
use crate::format::{Fault, RECORD_READ_BYTES};
use crate::fs::Watch;
use crate::host::Host;
use crate::job::Job;
use crate::stream_dir::StreamDir;

const HEAD_FILE: &str = "head";

/// What a process's readers and writers of one partition share.
pub(crate) struct Partition {
    stream: Arc<StreamDir>,
    number: u32,
    path: PathBuf,
    /// Its lock is the partition's write lock between processes.
    head_file: NamedFile,
    /// The write lock within this process, since a file handle does not exclude itself.
    writer_cache: Arc<Mutex<lock::WriterCache>>,
    head_changed: watch::Sender<()>,
    /// Passes other processes' writes on to `head_changed`, once a reader has had to wait.
    file_watch: OnceLock<Option<Watch>>,
    sync_is_scheduled: AtomicBool,
    /// Held through a background sync. The kernel may report a failure to only one of two at once.
    sync_turn: Mutex<()>,
    /// Stands in for a head that needs recovery, if this process may not write.
    recovered_head: parking_lot::Mutex<Option<RecoveredHead>>,
}

impl Partition {
    /// Writes an empty partition at `path`.
    pub(crate) fn create(host: &Host, path: &Path) -> Result<()> {
        host.create_dir(path)?;
        let segment = Segment::create(host, path, 0, Previous::default(), &Sequences::new())?;
        segment.file.sync()?;
        let tail = Tail::start_of(&segment.header);
        let head = Head { boot_id: host.boot_id, tail, synced: tail, ..Head::default() };
        host.write_new(&path.join(HEAD_FILE), &head.encode_file())?;
        host.sync_dir(path)
    }

    /// Opens a partition, and takes in what a killed writer left behind.
    pub(crate) fn open(stream: &Arc<StreamDir>, number: u32) -> Result<Arc<Self>> {
        let path = stream.partition_path(number);
        let partition = Arc::new(Self {
            stream: Arc::clone(stream),
            number,
            head_file: stream.host.open(&path.join(HEAD_FILE))?,
            path,
            writer_cache: Arc::default(),
            head_changed: watch::Sender::new(()),
            file_watch: OnceLock::new(),
            sync_is_scheduled: AtomicBool::new(false),
            sync_turn: Mutex::default(),
            recovered_head: parking_lot::Mutex::default(),
        });
        // Whoever holds the lock has recovered already. Readers and writers report damage when they
        // get there.
        if !partition.is_read_only()
            && let Some(lock) = partition.try_lock()?
        {
            unless_damaged(lock.catch_up().and_then(Locked::tidy_up))?;
        }
        Ok(partition)
    }

    /// The head as readers see it.
    pub(crate) async fn head(self: &Arc<Self>) -> Result<Head> {
        if self.stream.is_known_to_exist()
            && let Ok(Some(head)) = self.live_head_from(Source::Cache)
        {
            return Ok(head);
        }
        let live = self.run(|partition| {
            partition.stream.check_not_deleted()?;
            partition.live_head()
        });
        match live.await? {
            Some(head) => Ok(head),
            None => self.head_under_lock().await,
        }
    }

    /// The head once the append or the recovery that is under way has ended.
    async fn head_under_lock(self: &Arc<Self>) -> Result<Head> {
        if self.is_read_only() {
            return self.head_without_writing().await;
        }
        match self.with_lock(|locked| Ok(locked.head)).await {
            // Damage at the end must not hide the events before it.
            Err(damage) if damage.kind() == ErrorKind::Damaged => {
                self.run(|partition| partition.live_head()).await?.ok_or(damage)
            }
            outcome => outcome,
        }
    }

    /// The live head, or `None` if it was being written or needs recovery. Taking the lock settles
    /// both.
    fn live_head(&self) -> Result<Option<Head>> {
        self.live_head_from(Source::Disk)
    }

    fn live_head_from(&self, source: Source) -> Result<Option<Head>> {
        let record = self.live_record(source)?;
        match Head::decode(&record) {
            Ok(head) if head.boot_id == self.host().boot_id => Ok(Some(head)),
            Ok(_) | Err(Fault::Damaged(_)) => Ok(self.recovered_head_for(&record)),
            Err(newer) => Err(self.head_file.faulty("the head", newer)),
        }
    }

    fn live_record(&self, source: Source) -> Result<[u8; RECORD_READ_BYTES]> {
        let mut record = [0; RECORD_READ_BYTES];
        self.head_file.read_at(&mut record, head::LIVE_POSITION, source).map(|_| record)
    }

    fn host(&self) -> &Host {
        &self.stream.host
    }

    fn run<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Arc<Self>) -> Result<T> + Send + 'static,
    ) -> Job<T> {
        let partition = Arc::clone(self);
        self.stream.run(move |_| work(&partition))
    }
}
