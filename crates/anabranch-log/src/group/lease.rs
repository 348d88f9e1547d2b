//! A member's hold on one partition: the lock on that partition's lease file.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anabranch_core::backend::{Lease, LeaseState, Reader};
use anabranch_core::{Commit, Error, ErrorKind, Result};
use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::{GroupDir, LEASES_DIR};
use crate::file::NamedFile;
use crate::format::commit::Record;
use crate::format::member;
use crate::job::Job;
use crate::stream::LogStream;

/// The lock itself. A commit that is under way shares it, so it cannot land after a hand-over.
pub(super) struct Hold {
    group: Arc<GroupDir>,
    pub(super) partition: u32,
    lock: NamedFile,
    pub(super) state: watch::Sender<LeaseState>,
    /// The stored commit, once it has been read. Commits and the release take turns on this.
    record: Mutex<Option<Record>>,
    is_released: AtomicBool,
}

impl Hold {
    /// Takes the partition if nobody holds it. Lease files are never removed: that would let two
    /// members lock two files of one name.
    pub(super) fn try_take(group: &Arc<GroupDir>, partition: u32) -> Result<Option<Arc<Self>>> {
        let path = group.path.join(LEASES_DIR).join(partition.to_string());
        let lock = group.stream.host.open_or_create(&path)?;
        if !lock.try_lock()? {
            return Ok(None);
        }
        let hold = Self {
            group: Arc::clone(group),
            partition,
            lock,
            state: watch::Sender::new(LeaseState::Held),
            record: Mutex::new(None),
            is_released: AtomicBool::new(false),
        };
        // Only the lock matters, so a full disk must not keep the group from reading.
        if hold.lock.size()? == 0 {
            let _ = hold.lock.write_at(&[&member::encode_lease()], 0);
        }
        Ok(Some(Arc::new(hold)))
    }

    pub(super) fn is_released(&self) -> bool {
        self.is_released.load(Ordering::Acquire)
    }

    pub(super) fn lower_to(&self, state: LeaseState) {
        self.state.send_modify(|current| *current = state.max(*current));
    }

    fn with_record<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self, &mut Record) -> Result<T> + Send + 'static,
    ) -> Job<T> {
        let hold = Arc::clone(self);
        self.group.stream.run(move |stream| {
            let mut record = hold.record.lock();
            stream.check_not_deleted()?;
            if *hold.state.borrow() == LeaseState::Lost {
                return Err(Error::new(
                    ErrorKind::Closed,
                    "the member no longer holds the partition",
                ));
            }
            let record = match &mut *record {
                Some(record) => record,
                unread => unread.insert(hold.group.commits()?.take_over(hold.partition)?),
            };
            work(&hold, record)
        })
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.lock.unlock();
    }
}

pub(super) struct LogLease {
    pub(super) hold: Arc<Hold>,
    pub(super) stream: LogStream,
}

#[async_trait]
impl Lease for LogLease {
    fn partition(&self) -> u32 {
        self.hold.partition
    }

    fn state(&self) -> watch::Receiver<LeaseState> {
        self.hold.state.subscribe()
    }

    async fn committed(&self) -> Result<Option<Commit>> {
        self.hold.with_record(|_, record| Ok(record.commit)).await
    }

    async fn reader(&self, from: u64) -> Result<Box<dyn Reader>> {
        let (stream, partition) = (&self.stream.dir().name, self.hold.partition);
        if from > self.stream.next_offset(partition).await? {
            let past_the_end = "past the end, and will leave out the events up to there";
            tracing::warn!(stream, partition, "a group resumes at offset {from}, {past_the_end}");
        }
        Ok(Box::new(self.stream.read_from(partition, from).await?))
    }

    async fn commit(&self, commit: Commit) -> Result<()> {
        let store = move |hold: &Hold, record: &mut Record| {
            if record.commit >= Some(commit) {
                return Ok(());
            }
            hold.group.commits()?.store(hold.partition, record, commit)
        };
        self.hold.with_record(store).await
    }

    async fn reset(&self, commit: Commit) -> Result<()> {
        // Both slots, or damage to the newer would bring back a commit that skips events.
        let store = move |hold: &Hold, record: &mut Record| {
            (0..2).try_for_each(|_| hold.group.commits()?.store(hold.partition, record, commit))
        };
        self.hold.with_record(store).await
    }

    async fn release(&self) {
        let hold = Arc::clone(&self.hold);
        let released = self.hold.group.stream.run(move |_| {
            let _no_commit_under_way = hold.record.lock();
            hold.lower_to(LeaseState::Lost);
            hold.lock.unlock();
            hold.is_released.store(true, Ordering::Release);
            Ok(())
        });
        // If the runtime is going down, dropping the lease unlocks it.
        let _ = released.await;
    }
}
