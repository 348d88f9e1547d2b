//! The partition's write lock, and the head as its holder changes it.

use std::sync::Arc;

use anabranch_core::{Error, ErrorKind, Result};
use tokio::sync::{OwnedMutexGuard, oneshot};

use super::Partition;
use super::segment::Segment;
use super::writer_cache::WriterCache;
use crate::format::head::{self, Head};

/// The write lock, held within this process and against all others.
pub(super) struct Lock {
    pub(super) partition: Arc<Partition>,
    pub(super) cache: OwnedMutexGuard<WriterCache>,
}

impl Drop for Lock {
    fn drop(&mut self) {
        self.partition.head_file.unlock();
    }
}

/// The lock, and a head that agrees with the files.
pub(super) struct Locked {
    pub(super) lock: Lock,
    pub(super) head: Head,
}

impl Partition {
    pub(super) fn try_lock(self: &Arc<Self>) -> Result<Option<Lock>> {
        let Ok(cache) = Arc::clone(&self.writer_cache).try_lock_owned() else { return Ok(None) };
        self.note_use();
        Ok(self.head_file.try_lock()?.then(|| Lock { partition: Arc::clone(self), cache }))
    }

    /// Waits for the lock. It is cancel-safe.
    pub(super) async fn lock(self: &Arc<Self>) -> Result<Lock> {
        let cache = Arc::clone(&self.writer_cache).lock_owned().await;
        let partition = Arc::clone(self);
        self.note_use();
        if !self.head_descriptor.is_open() {
            // Any call opens it again, which may wait for the disk.
            self.run(|partition| partition.head_file.size()).await?;
        }
        if self.head_file.try_lock()? {
            return Ok(Lock { partition, cache });
        }
        // Wait on a thread outside the runtime: the holder may be suspended for any length of time,
        // and a runtime cannot shut down while one of its threads waits. The thread holds `cache`,
        // so a partition has at most one such thread.
        let (granted, grant) = oneshot::channel();
        let wait = move || {
            let outcome = partition.head_file.lock();
            let _ = granted.send(outcome.map(|()| Lock { partition, cache }));
        };
        let cannot_wait = || Error::new(ErrorKind::Io, "cannot wait for the partition's lock");
        let thread = std::thread::Builder::new().name("anabranch-lock".into());
        thread.spawn(wait).map_err(|cause| cannot_wait().caused_by(cause))?;
        grant.await.map_err(|_| cannot_wait())?
    }

    pub(super) async fn with_lock<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&mut Locked) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.lock().await?.run(work).await
    }
}

impl Lock {
    /// Catches up with other writers, does `work`, and unlocks.
    pub(super) async fn run<T: Send + 'static>(
        self,
        work: impl FnOnce(&mut Locked) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let partition = Arc::clone(&self.partition);
        partition.run(move |_| self.run_here(work)).await
    }

    /// [`run`](Self::run), on a thread that may block.
    pub(super) fn run_here<T>(self, work: impl FnOnce(&mut Locked) -> Result<T>) -> Result<T> {
        self.catch_up()?.finish(work)
    }
}

impl Locked {
    /// Does `work`, and unlocks.
    pub(super) fn finish<T>(mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        // After a failure nothing in memory is trusted: the next holder starts from the files.
        work(&mut self).inspect_err(|_| self.clear_cache())
    }

    pub(super) fn partition(&self) -> &Partition {
        &self.lock.partition
    }

    pub(super) fn clear_cache(&mut self) {
        *self.lock.cache = WriterCache { epoch: self.head.epoch, ..WriterCache::default() };
    }

    /// The segment that the tail is in.
    pub(super) fn tail_segment(&mut self) -> Result<Arc<Segment>> {
        let number = self.head.tail.segment;
        if let Some(segment) = &self.lock.cache.segment
            && segment.header.number == number
        {
            return Ok(Arc::clone(segment));
        }
        let segment = Arc::new(self.partition().open_segment(number)?);
        Ok(Arc::clone(self.lock.cache.segment.insert(segment)))
    }

    /// Shows the head to readers and to the next holder.
    pub(super) fn publish(&mut self) -> Result<()> {
        self.head.revision += 1;
        self.write_live()
    }

    /// Publishes the head, with a checkpoint if a whole segment was synced since `before`. Recovery
    /// treats damage past the synced end as a torn write, so the stored end must not fall far
    /// behind.
    pub(super) fn publish_since(&mut self, before: &Head) -> Result<()> {
        if self.head.synced.segment > before.synced.segment {
            self.checkpoint()
        } else {
            self.publish()
        }
    }

    /// Makes the head survive a loss of power, then shows it.
    pub(super) fn checkpoint(&mut self) -> Result<()> {
        self.head.revision += 1;
        self.head.checkpoints += 1;
        self.finish_checkpoint()
    }

    pub(super) fn finish_checkpoint(&self) -> Result<()> {
        self.write_slot(self.head.checkpoint_position())?;
        self.partition().head_file.sync()?;
        self.write_live()
    }

    fn write_live(&self) -> Result<()> {
        self.write_slot(head::LIVE_POSITION)?;
        self.partition().head_changed.send_replace(Some(self.head.revision));
        Ok(())
    }

    /// Checks the head first, since readers would wait forever on one that they cannot decode.
    fn write_slot(&self, position: u64) -> Result<()> {
        let file = &self.partition().head_file;
        self.head.check().map_err(|fault| file.faulty("the head", fault))?;
        file.write_at(&[&self.head.encode()], position)
    }
}

pub(super) fn timed_out() -> Error {
    let message = "other writers held the partition up for the whole delivery time limit";
    Error::new(ErrorKind::TimedOut, message)
}
