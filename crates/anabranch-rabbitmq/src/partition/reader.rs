//! Following a partition, across lost connections and leaders.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anabranch_core::backend::{Fetched, Reader};
use anabranch_core::{Error, ErrorKind, Result};
use async_trait::async_trait;
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::Partition;
use crate::connection::{Channel, Notification, Role};
use crate::retry::Attempts;
use crate::unpack::Unpacker;
use crate::wire::{ChunkHeader, Position};

/// How much to prefetch, estimated from the size of recent chunks.
const AHEAD_BYTES: usize = 2 << 20;
const MAX_CHUNKS_AHEAD: usize = 128;

const FIRST_IDLE_TIME: Duration = Duration::from_millis(500);
const LONGEST_IDLE_TIME: Duration = Duration::from_secs(8);

/// Also asks for the chunks that hold only stored offsets, so that any gap is due to retention.
const ALL_CHUNKS: (&str, &str) = ("chunk_selector", "all");

pub(crate) struct RabbitReader {
    fetched: mpsc::Receiver<Result<Fetched>>,
    failure: Option<Error>,
    _task: AbortOnDropHandle<()>,
}

impl Partition {
    pub(crate) fn reader(self: &Arc<Self>, from: u64) -> RabbitReader {
        let (sender, fetched) = mpsc::channel(1);
        let task =
            ReaderTask { partition: Arc::clone(self), sender, position: from, last_chunk: None };
        RabbitReader {
            fetched,
            failure: None,
            _task: AbortOnDropHandle::new(tokio::spawn(task.run())),
        }
    }
}

#[async_trait]
impl Reader for RabbitReader {
    async fn next(&mut self) -> Result<Fetched> {
        let stopped = || Error::new(ErrorKind::Closed, "the reader's runtime has stopped");
        match self.fetched.recv().await {
            Some(fetched) => fetched.inspect_err(|error| self.failure = Some(error.clone())),
            None => Err(self.failure.clone().unwrap_or_else(stopped)),
        }
    }
}

struct ReaderTask {
    partition: Arc<Partition>,
    sender: mpsc::Sender<Result<Fetched>>,
    /// All events below this offset have been passed on.
    position: u64,
    last_chunk: Option<ChunkHeader>,
}

impl ReaderTask {
    async fn run(mut self) {
        let partition = Arc::clone(&self.partition);
        let mut attempts = partition.topology.outages.attempts();
        let failure = loop {
            let Err(error) = self.follow(&mut attempts).await;
            if let Err(failure) = partition.retry(&mut attempts, error).await {
                break failure;
            }
        };
        drop(attempts);
        let _ = self.sender.send(Err(failure)).await;
    }

    async fn follow(&mut self, attempts: &mut Attempts<'_>) -> Result<Infallible> {
        loop {
            let mut channel = self.partition.open_channel(Role::Consume).await?;
            // Getting the last chunk again shows whether it is still the same log.
            let from = self.last_chunk.map_or(self.position, |last| last.first_offset);
            channel.subscribe(Position::Offset(from), true, &[ALL_CHUNKS]).await?;
            attempts.recovered();
            let mut window = CreditWindow::new();
            // Any other notification means that the queue overflowed, so subscribe again.
            while let Notification::Chunk(frame) = next_notification(&mut channel).await? {
                let bytes = frame.len();
                self.pass_on(frame).await?;
                window.refill(&channel, bytes);
            }
        }
    }

    async fn pass_on(&mut self, frame: Vec<u8>) -> Result<()> {
        let (header, topology) = (ChunkHeader::parse(&frame)?, &self.partition.topology);
        if self.last_chunk.is_some_and(|last| contradicts(&header, &last)) {
            let message = format!(
                "the broker no longer has the events that were read up to offset {}: it has lost \
                 its latest events, or the stream was deleted and created again",
                self.position.saturating_sub(1)
            );
            return Err(Error::new(ErrorKind::Damaged, message));
        }
        // The broker starts at the end when it is asked for an offset beyond it.
        if header.end_offset <= self.position {
            return Ok(());
        }
        if header.first_offset > self.position {
            self.send(Fetched::Overtaken {
                wanted: self.position,
                resumed_at: header.first_offset,
            })
            .await;
        }
        if header.has_messages {
            let mut unpacker = Unpacker::new(header, frame, self.position)?;
            while let Some(batch) =
                unpacker.next_batch(self.partition.index, topology.cluster.buffers())?
            {
                self.send(Fetched::Batch(batch)).await;
            }
        }
        (self.position, self.last_chunk) = (header.end_offset, Some(header));
        Ok(())
    }

    /// It fails only if the reader is gone, and that ends this task.
    async fn send(&self, fetched: Fetched) {
        let _ = self.sender.send(Ok(fetched)).await;
    }
}

/// Whether `chunk` shows that the log was rewritten since `last`. An earlier chunk with no later
/// timestamp does not: a replica that is catching up may send those.
fn contradicts(chunk: &ChunkHeader, last: &ChunkHeader) -> bool {
    let is_earlier = chunk.end_offset <= last.first_offset && chunk.timestamp <= last.timestamp;
    chunk.first_offset < last.end_offset && chunk != last && !is_earlier
}

/// Sends an empty credit whenever the subscription is idle. The broker stops following a stream for
/// good if it looks for the next segment just as retention removes it, and any credit makes it look
/// again.
async fn next_notification(channel: &mut Channel) -> Result<Notification> {
    let mut idle_time = FIRST_IDLE_TIME;
    loop {
        match timeout(idle_time, channel.next()).await {
            Ok(notification) => return notification,
            Err(_) => channel.grant_credit(0),
        }
        idle_time = LONGEST_IDLE_TIME.min(2 * idle_time);
    }
}

/// Turns a budget in bytes into credit, which counts chunks. It starts small, as their size is
/// unknown.
struct CreditWindow {
    granted: usize,
    size: usize,
    /// Follows a larger chunk at once, and smaller ones slowly.
    chunk_bytes: usize,
}

impl CreditWindow {
    fn new() -> Self {
        Self { granted: 1, size: 1, chunk_bytes: 1 }
    }

    fn refill(&mut self, channel: &Channel, finished_bytes: usize) {
        if let credit @ 1.. = self.credit_after(finished_bytes) {
            channel.grant_credit(credit as u16);
        }
    }

    fn credit_after(&mut self, finished_bytes: usize) -> usize {
        self.chunk_bytes = finished_bytes.max(self.chunk_bytes - self.chunk_bytes / 16);
        self.size = (AHEAD_BYTES / self.chunk_bytes).clamp(1, MAX_CHUNKS_AHEAD.min(self.size + 1));
        self.granted = self.granted.saturating_sub(1);
        let credit = if self.granted <= self.size / 2 { self.size - self.granted } else { 0 };
        self.granted += credit;
        credit
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credit_never_runs_out_and_settles_within_the_budget() {
        let mut window = CreditWindow::new();
        for (chunk_bytes, most) in
            [(100, MAX_CHUNKS_AHEAD), (256 << 10, 8), (9 << 20, 1), (64 << 10, 32)]
        {
            let granted = (0..1000).map(|_| {
                window.credit_after(chunk_bytes);
                window.granted
            });
            let granted: Vec<_> = granted.collect();
            assert!(!granted.contains(&0));
            assert_eq!(granted[500..].iter().max(), Some(&most));
        }
    }
}
