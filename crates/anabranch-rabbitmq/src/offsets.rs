//! Values that the broker stores with a stream under a name: offsets, and notes.
//!
//! Retention drops a stored offset that lies before the first event. One with its top bit set never
//! does, so it serves as a permanent note of 63 bits.

use std::time::Duration;

use anabranch_core::backend::Note;
use anabranch_core::{Commit, Result};
use tokio::time::{Instant, sleep};

use crate::connection::Connection;
use crate::names;
use crate::retry::unavailable;
use crate::wire::{Code, Command, Request};

pub(crate) const MAX_NOTE: u64 = Note::MAX;

/// The commit note of a deleted group. No command removes a stored offset, so the group's is set to
/// "before the first", and this note says that it means no commit.
const DELETED: u64 = MAX_NOTE;

const LONGEST_POLL_PAUSE: Duration = Duration::from_millis(50);

/// A chunk's id is its first offset. Each is `None` in a stream that has no chunk.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ChunkIds {
    pub(crate) first: Option<u64>,
    pub(crate) last: Option<u64>,
    /// The last that a majority of the replicas have. Readers see no later one.
    pub(crate) replicated: Option<u64>,
}

/// One stream's values, through one connection.
#[derive(Clone, Copy)]
pub(crate) struct Offsets<'a> {
    connection: &'a Connection,
    stream: &'a str,
}

impl<'a> Offsets<'a> {
    pub(crate) fn new(connection: &'a Connection, stream: &'a str) -> Self {
        Self { connection, stream }
    }

    /// Reads a note. It sees all that was stored through this connection before, replicated or not.
    pub(crate) async fn note(self, name: &str) -> Result<Option<u64>> {
        Ok(self.query(name).await?.map(|value| value & MAX_NOTE))
    }

    /// Writes a note with no confirmation: the broker does not answer, even if it fails.
    pub(crate) fn write_note(self, name: &str, value: u64) {
        self.store(name, !MAX_NOTE | value);
    }

    /// Returns once a majority of the replicas have it.
    pub(crate) async fn write_note_replicated(self, name: &str, value: u64) -> Result<()> {
        self.write_note(name, value);
        if self.note(name).await? != Some(value) {
            return Err(unavailable(format!(
                "the broker did not keep a note on {:?}",
                self.stream
            )));
        }
        self.wait_until_replicated().await
    }

    /// A group's commit. The offset under the group's name wins, because other clients store that
    /// too. The commit note is the fallback for when retention has dropped the offset.
    pub(crate) async fn committed(self, group: &str) -> Result<Option<Commit>> {
        let resume_at = match self.query(group).await? {
            Some(last_finished) if last_finished < u64::MAX => Some(last_finished + 1),
            stored => match self.note(&names::commit_note(group)).await? {
                Some(DELETED) => None,
                noted => stored.map(|_| 0).or(noted),
            },
        };
        Ok(resume_at.map(|resume_at| Commit { resume_at }))
    }

    /// Writes the commit note if it is out of date, as when another client has stored the commit.
    pub(crate) async fn copy_commit_to_note(self, group: &str, commit: Commit) -> Result<()> {
        let name = names::commit_note(group);
        if self.note(&name).await? != Some(commit.resume_at & MAX_NOTE) {
            self.write_note(&name, commit.resume_at);
        }
        Ok(())
    }

    /// Returns once a majority of the replicas have it. `u64::MAX` stands for "before the first".
    pub(crate) async fn commit(self, group: &str, commit: Commit) -> Result<()> {
        self.write_note(&names::commit_note(group), commit.resume_at);
        self.store(group, commit.resume_at.wrapping_sub(1));
        if self.committed(group).await? != Some(commit) {
            return Err(unavailable(format!(
                "the broker did not keep the offset on {:?}",
                self.stream
            )));
        }
        self.wait_until_replicated().await
    }

    /// Deletes a group's commit. Another client's consumer of this name then starts at the first
    /// event.
    pub(crate) async fn delete_commit(self, group: &str) -> Result<()> {
        self.store(group, u64::MAX);
        self.write_note_replicated(&names::commit_note(group), DELETED).await
    }

    pub(crate) async fn chunks(self) -> Result<ChunkIds> {
        let answer = self.connection.ask_about(self.stream, Request::Stats { stream: self.stream });
        let statistics = answer.await?.statistics()?;
        let id = |name: &str| statistics.get(name).and_then(|&id| u64::try_from(id).ok());
        let replicated = id("committed_chunk_id");
        Ok(ChunkIds {
            first: id("first_chunk_id"),
            last: id("last_chunk_id").max(replicated),
            replicated,
        })
    }

    /// Waits until the leader has written every chunk that it has timestamped. Any query does that.
    pub(crate) async fn wait_for_writer(self) -> Result<()> {
        self.query(names::CREATION_NOTE).await.map(drop)
    }

    /// Waits until a majority of the replicas have all that this node has now.
    pub(crate) async fn wait_until_replicated(self) -> Result<()> {
        let (began, now) = (Instant::now(), self.chunks().await?);
        let mut replicated = now.replicated;
        while replicated < now.last {
            if began.elapsed() > self.connection.info.time_limit {
                return Err(unavailable(format!(
                    "a majority of the replicas of {:?} do not keep up",
                    self.stream
                )));
            }
            sleep(LONGEST_POLL_PAUSE.min(began.elapsed())).await;
            replicated = self.chunks().await?.replicated;
        }
        Ok(())
    }

    async fn query(self, reference: &str) -> Result<Option<u64>> {
        let request = Request::QueryOffset { reference, stream: self.stream };
        let answer = self.connection.ask(request).await?;
        if answer.code == Code::NO_OFFSET {
            return Ok(None);
        }
        self.connection.check(answer.code, self.stream, request)?;
        Ok(Some(answer.number()?))
    }

    fn store(self, reference: &str, value: u64) {
        self.connection.tell(Command::StoreOffset { reference, stream: self.stream, value });
    }
}
