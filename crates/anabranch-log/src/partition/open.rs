//! Creating and opening a partition.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anabranch_core::Result;
use tokio::sync::{Mutex, watch};

use super::group_commit::WaitingAppends;
use super::lock::Locked;
use super::notifications::HeadWatch;
use super::segment::Segment;
use super::{HEAD_FILE, Partition};
use crate::env::Env;
use crate::file::unless_damaged;
use crate::format::head::{Head, Tail};
use crate::format::segment::{PreviousEnd, Sequences};
use crate::stream_dir::StreamDir;

impl Partition {
    /// Writes an empty partition at `path`.
    pub(crate) fn create(env: &Env, path: &Path) -> Result<()> {
        env.create_dir(path)?;
        let segment = Segment::create(env, path, 0, PreviousEnd::default(), &Sequences::new())?;
        segment.file.sync()?;
        let tail = Tail::start_of(&segment.header);
        let head = Head { boot_id: env.boot_id, tail, synced: tail, ..Head::default() };
        env.write_new(&path.join(HEAD_FILE), &head.encode_file())?;
        env.sync_dir(path)
    }

    /// Opens a partition, and recovers what a killed writer left behind.
    pub(crate) fn open(stream: &Arc<StreamDir>, number: u32) -> Result<Arc<Self>> {
        let path = stream.partition_path(number);
        let (head_file, head_descriptor) =
            stream.env.open(&path.join(HEAD_FILE))?.closable(&stream.env.fs);
        let partition = Arc::new(Self {
            stream: Arc::clone(stream),
            number,
            head_file,
            head_descriptor,
            is_used: AtomicBool::new(true),
            waiting_appends: WaitingAppends::default(),
            path,
            writer_cache: Arc::default(),
            head_changed: watch::Sender::new(None),
            head_watch: HeadWatch::default(),
            sync_is_scheduled: AtomicBool::new(false),
            sync_mutex: Mutex::default(),
            recovered_head: parking_lot::Mutex::default(),
        });
        // Whoever holds the lock has recovered already. Readers and writers report damage when they
        // get there.
        if !partition.is_read_only()
            && let Some(lock) = partition.try_lock()?
        {
            unless_damaged(lock.catch_up().and_then(Locked::finish_opening))?;
        }
        Ok(partition)
    }
}
