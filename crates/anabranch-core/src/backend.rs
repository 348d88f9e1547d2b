//! What a backend provides. Only whole batches cross this boundary, so a trait object costs one
//! call per batch.
//!
//! Callers check names, partition counts and partition numbers first, and add the stream and the
//! partition to errors. `anabranch-testkit` has the suite that every backend must pass.

use std::fmt;
use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::{
    Batch, Bounds, Commit, Error, ErrorKind, Inspection, NewLimits, OutgoingBatch, Result, Start,
    StorageSettings, StreamLayout, StreamOptions, Timestamp,
};

/// A place that keeps streams.
#[async_trait]
pub trait Backend: Send + Sync + 'static {
    /// Creates a stream, or opens it as it is if the name is taken. Racing callers get one stream.
    async fn create(&self, name: &str, options: &StreamOptions) -> Result<Arc<dyn OpenStream>>;

    /// Opens a stream, and creates nothing. Fails with [`no_such_stream`].
    async fn open(&self, name: &str) -> Result<Arc<dyn OpenStream>>;

    /// Deletes a stream with its groups. Whatever has it open fails with `NotFound` from then on.
    async fn delete(&self, name: &str) -> Result<()>;

    /// The names of all streams, sorted.
    async fn list(&self) -> Result<Vec<String>>;

    /// Whether [`Bounds`] tell the space that events take.
    fn knows_sizes(&self) -> bool;

    /// The space left for events, if the backend knows it.
    async fn free_bytes(&self) -> Result<Option<u64>>;

    /// The clock that stamps events.
    fn now(&self) -> Timestamp;

    /// Copies all streams, as they are at one instant, to a new embedded log in `dir`. It returns
    /// that log, read-only.
    async fn backup(&self, _dir: &Path, _on_progress: OnProgress) -> Result<Arc<dyn Backend>> {
        let message = "only the embedded log can be copied at one instant; on RabbitMQ, stop the \
                       nodes and copy their data directories, or mirror each stream";
        Err(Error::new(ErrorKind::Unsupported, message))
    }
}

/// Told, from any thread, how many bytes a backup has copied and how many it expects in all.
pub type OnProgress = Arc<dyn Fn(u64, u64) + Send + Sync>;

/// Holds the lock of [`OpenStream::lock_notes`] until it is dropped.
pub type NotesLock = Box<dyn Send>;

/// A stream in a [`Backend`].
#[async_trait]
pub trait OpenStream: Send + Sync + 'static {
    /// What the stream is like.
    fn layout(&self) -> &StreamLayout;

    /// What a partition holds now.
    async fn bounds(&self, partition: u32) -> Result<Bounds>;

    /// The offset of the first event stored at or after `time`, or the end if there is none. For
    /// a time that has passed, the answer is final: no event before it is still on its way.
    async fn offset_at(&self, partition: u32, time: Timestamp) -> Result<u64>;

    /// The lowest offset that an event stored at or after `time` has, or can still get. `None` if
    /// events are stamped by another clock than [`Backend::now`], such as a broker's.
    async fn first_offset_since(&self, _partition: u32, _time: Timestamp) -> Result<Option<u64>> {
        Ok(None)
    }

    /// A writer to a partition. Sequences are deduplicated under the name `producer`.
    async fn writer(&self, partition: u32, producer: Option<&str>) -> Result<Box<dyn Writer>>;

    /// A reader of the events whose offset is at least `from`.
    async fn reader(&self, partition: u32, from: u64) -> Result<Box<dyn Reader>>;

    /// Joins a group, creating it if need be.
    async fn join(&self, group: &str) -> Result<Box<dyn Membership>>;

    /// The names of the groups that have been joined, sorted.
    async fn groups(&self) -> Result<Vec<String>>;

    /// A group's commit on a partition.
    async fn committed(&self, group: &str, partition: u32) -> Result<Option<Commit>>;

    /// Whether a group has a member now. Asking takes no partition from any.
    async fn has_members(&self, group: &str) -> Result<bool>;

    /// What was last noted for a group on a partition.
    async fn note(&self, group: &str, partition: u32, note: Note) -> Result<Option<u64>>;

    /// Stores a value up to [`Note::MAX`], as durably as a commit. It needs no lease.
    async fn set_note(&self, group: &str, partition: u32, note: Note, value: u64) -> Result<()>;

    /// Waits until no other process holds this lock, for a change that depends on what the group's
    /// notes were. It is cancel-safe, and holds up no call but this one.
    async fn lock_notes(&self, group: &str) -> Result<NotesLock>;

    /// Makes a group's commits and notes those of a new one. The caller holds all its leases.
    async fn delete_group(&self, group: &str) -> Result<()>;

    /// A random number that tells this stream from any other of its name, anywhere.
    async fn identity(&self) -> Result<u64>;

    /// The settings as they are now. Those in the [`layout`](Self::layout) are as of its opening.
    async fn storage(&self) -> Result<StorageSettings> {
        Ok(self.layout().storage)
    }

    /// Changes the limits as one step, so that changes of different limits at once all hold.
    async fn set_retention(&self, limits: NewLimits) -> Result<()>;

    /// Has this process remove what is past the limits from now on, where no server does. Opening a
    /// writer does too. Nothing else may, so that looking at an old copy does not empty it.
    fn start_retention(&self) {}

    /// An offset below which all events are past the age limit, and only wait for their removal.
    async fn first_unexpired(&self, _partition: u32) -> Result<u64> {
        Ok(0)
    }

    /// Checks all that a partition holds. By default it reads up to the first damage, since readers
    /// check all that they read.
    async fn verify(&self, partition: u32) -> Result<Inspection> {
        let (bounds, mut inspection) = (self.bounds(partition).await?, Inspection::default());
        let (mut reader, mut position) =
            (self.reader(partition, bounds.first).await?, bounds.first);
        while position < bounds.end {
            match reader.next().await {
                Err(error) => return inspection.ended_by(error),
                Ok(Fetched::Overtaken { resumed_at, .. }) => position = resumed_at,
                Ok(Fetched::Batch(batch)) => {
                    let spans = batch.spans();
                    inspection.events +=
                        spans.partition_point(|span| span.offset < bounds.end) as u64;
                    position = spans.last().map_or(position, |last| last.offset + 1);
                }
            }
        }
        Ok(inspection)
    }

    /// Gives up what [`verify`](Self::verify) finds, so that the rest can be read.
    async fn repair(&self, partition: u32) -> Result<Inspection>;

    /// How many producer names a partition remembers, if there is a limit.
    fn remembered_producers(&self) -> Option<u32> {
        None
    }

    /// The partition of `key`, for a stream whose partitioner is the backend's binding keys.
    async fn route(&self, _key: &[u8]) -> Result<u32> {
        Err(Error::invalid("this backend has no binding keys"))
    }

    /// What keeps a reader, writer or member of this stream waiting for the backend to come back.
    fn outage(&self) -> Option<Error> {
        None
    }

    /// An offset from which a reader gets all that the partition holds.
    async fn first_offset(&self, partition: u32) -> Result<u64> {
        Ok(self.bounds(partition).await?.first)
    }

    /// The offset that `start` stands for at this moment.
    async fn resolve(&self, partition: u32, start: Start) -> Result<u64> {
        Ok(match start {
            Start::Offset(offset) => offset,
            Start::Time(time) => self.offset_at(partition, time.into()).await?,
            Start::First => self.first_offset(partition).await?,
            Start::Next => self.bounds(partition).await?.end,
            Start::Last => {
                let bounds = self.bounds(partition).await?;
                bounds.stored().map_or(bounds.end, |(_, last)| last)
            }
        })
    }
}

/// A small value that is kept for a group on a partition, whatever retention removes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Note {
    /// A random number that sets this pass over the partition apart from those before a reset.
    Generation,
    /// A random number that changes whenever there is something new for the owner to do, or 0.
    Call,
    /// One above the offset of the event that was last ordered to be set aside, or 0.
    Skip,
    /// The same for any order, so that several can wait at once. See [`Note::SKIP_SLOTS`].
    SkipSlot(u8),
    /// On the dead letters: the offset up to which they are to be redriven.
    RedriveEnd,
    /// On the dead letters: the offset up to which they have been.
    Redriven,
    /// Where the group's state is, or 0 if it has none.
    State,
    /// One above the offset at which the partition ended when it was copied, or 0. Outputs that
    /// the original has stored for offsets from there on are not those of this copy's events.
    CopyEnd,
    /// How far the group's exactly-once outputs have surely got, or 0.
    Published,
    /// One above the offset at which an output of state has last failed for good, or 0.
    FailedOutput,
    /// Failed outputs of state are to be set aside for all offsets below this.
    SkipOutputs,
}

impl Note {
    /// The highest value.
    pub const MAX: u64 = u64::MAX >> 1;

    /// How many orders to skip can wait on one partition.
    pub const SKIP_SLOTS: u8 = 16;

    /// Those that are not kept on the dead letters. The generation is first.
    pub fn of_a_source() -> impl Iterator<Item = Self> {
        [Self::Generation, Self::Call, Self::Skip, Self::State, Self::CopyEnd, Self::Published]
            .into_iter()
            .chain([Self::FailedOutput, Self::SkipOutputs])
            .chain((0..Self::SKIP_SLOTS).map(Self::SkipSlot))
    }

    /// A random value that a note can hold.
    pub fn random_value() -> u64 {
        crate::random_u64() & Self::MAX
    }
}

/// Its name in storage.
impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Generation => "generation",
            Self::Call => "call",
            Self::Skip => "skip",
            Self::SkipSlot(number) => return write!(f, "skip-{number}"),
            Self::RedriveEnd => "redrive-end",
            Self::Redriven => "redriven",
            Self::State => "state",
            Self::CopyEnd => "copy-end",
            Self::Published => "published",
            Self::FailedOutput => "failed-output",
            Self::SkipOutputs => "skip-outputs",
        })
    }
}

/// Appends to one partition.
#[async_trait]
pub trait Writer: Send + 'static {
    /// Stores `batches` in order, and returns once all are confirmed. An event whose sequence is
    /// not above the producer's last is dropped, and counts as confirmed.
    ///
    /// It gives up at `deadline` if it can, and surely if it has not begun by then. [`Error::may_be_stored`] tells
    /// whether anything may have been stored. Callers wait for it to end, so that order holds.
    async fn append(&mut self, batches: Vec<OutgoingBatch>, deadline: Instant) -> Result<()>;

    /// The highest sequence stored under this writer's producer name, as durably as the backend can.
    async fn last_sequence(&mut self) -> Result<Option<u64>>;

    /// Between which times that sequence was stored, by [`Backend::now`], if the backend can tell.
    async fn last_sequence_time(&mut self) -> Result<Option<RangeInclusive<Timestamp>>> {
        Ok(None)
    }

    /// Whether [`sync`](Self::sync) would make anything that this writer has stored more durable.
    fn needs_sync(&self) -> bool;

    /// Makes all that was confirmed as durable as the backend can.
    async fn sync(&mut self) -> Result<()>;

    /// Syncs, when no more will be appended.
    async fn close(&mut self) -> Result<()> {
        self.sync().await
    }
}

/// What a [`Reader`] found next.
#[derive(Debug)]
pub enum Fetched {
    /// At least one event.
    Batch(Batch),
    /// Retention or a repair removed events that were still to be read. Reading goes on at `resumed_at`.
    Overtaken {
        /// The offset that was due.
        wanted: u64,
        /// The oldest offset that can still be read.
        resumed_at: u64,
    },
}

/// Reads one partition in order.
#[async_trait]
pub trait Reader: Send + 'static {
    /// Waits for what comes next. It is cancel-safe, and fetches only a bounded amount ahead.
    async fn next(&mut self) -> Result<Fetched>;
}

/// A member's place in a group. Dropping it asks for no more leases; those that were handed out
/// stay valid until they are released.
#[async_trait]
pub trait Membership: Send + 'static {
    /// The leases that were granted on joining.
    fn initial_leases(&mut self) -> Vec<Box<dyn Lease>>;

    /// Waits to be given a partition. It is cancel-safe. An error ends the membership.
    async fn next_lease(&mut self) -> Result<Box<dyn Lease>>;
}

/// How far a [`Lease`] still holds. It only moves down this list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LeaseState {
    /// The member is the partition's one active consumer.
    Held,
    /// Another member waits for the partition. The holder may still commit, and must release.
    Revoked,
    /// Another member may have the partition already. The holder may not commit.
    Lost,
}

/// The right to consume one partition for a group. Dropping it gives the partition up, as a crash
/// would.
#[async_trait]
pub trait Lease: Send + Sync + 'static {
    /// The partition.
    fn partition(&self) -> u32;

    /// Follows the lease's state. A closed channel means that it stays as it is.
    fn state(&self) -> watch::Receiver<LeaseState>;

    /// The group's commit, with all that earlier holders stored.
    async fn committed(&self) -> Result<Option<Commit>>;

    /// A reader of the events whose offset is at least `from`.
    async fn reader(&self, from: u64) -> Result<Box<dyn Reader>>;

    /// Stores a commit. One below the stored commit changes nothing.
    async fn commit(&self, commit: Commit) -> Result<()>;

    /// Stores a commit, even one below the stored commit.
    async fn reset(&self, commit: Commit) -> Result<()>;

    /// Hands the partition on.
    async fn release(&self);
}

/// The error for a stream that is not there.
pub fn no_such_stream(name: &str) -> Error {
    Error::new(ErrorKind::NotFound, format!("stream {name:?} does not exist"))
}
