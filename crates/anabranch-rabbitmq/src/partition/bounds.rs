//! Where a partition's events start and end. The broker's statistics count chunks that hold only
//! stored offsets, and give a chunk's first offset, so the answer comes from looking at chunks.

use anabranch_core::{Bounds, Result, Timestamp};

use super::{KnownBounds, Partition};
use crate::connection::{Channel, Notification, Role};
use crate::offsets::Offsets;
use crate::wire::{ChunkHeader, Position};

impl Partition {
    pub(crate) async fn bounds(&self) -> Result<Bounds> {
        self.topology.with_retries(|| self.find_bounds()).await
    }

    /// The first offset that retention has left, whether it is an event's or not.
    pub(crate) async fn first_offset(&self) -> Result<u64> {
        let asking = || async {
            Offsets::new(&*self.connect(Role::Inspect).await?, self.name()).chunks().await
        };
        Ok(self.topology.with_retries(asking).await?.first.unwrap_or(0))
    }

    pub(crate) async fn offset_at(&self, time: Timestamp) -> Result<u64> {
        self.topology.with_retries(|| self.find_offset_at(time)).await
    }

    async fn find_bounds(&self) -> Result<Bounds> {
        let connection = self.connect(Role::Inspect).await?;
        let chunks = Offsets::new(&connection, self.name()).chunks().await?;
        let first_chunk = chunks.first.unwrap_or(0);
        let empty = Bounds { first: first_chunk, end: first_chunk, bytes: None };
        let Some(last_chunk) = chunks.last else { return Ok(empty) };
        let known = self.known_bounds.lock().filter(|known| known.first_chunk == first_chunk);
        if let Some(known) = known.filter(|known| known.last_chunk == last_chunk) {
            return Ok(known.bounds);
        }
        let mut bounds = empty;
        if let Some(last) = self.peek(Position::Last).await? {
            bounds.first = match known.and_then(|known| known.bounds.stored()) {
                Some((first, _)) => first,
                // A new stream starts with notes, which should not count as events.
                None if first_chunk == 0 => {
                    self.peek(Position::First).await?.unwrap_or(last).first_offset
                }
                None => first_chunk,
            };
            bounds.end = last.end_offset.max(bounds.first);
        }
        *self.known_bounds.lock() = Some(KnownBounds { first_chunk, last_chunk, bounds });
        Ok(bounds)
    }

    async fn find_offset_at(&self, time: Timestamp) -> Result<u64> {
        Offsets::new(&*self.connect(Role::Inspect).await?, self.name()).wait_for_writer().await?;
        let end = self.find_bounds().await?.end;
        Ok(match self.peek(Position::Time(time.0)).await? {
            Some(chunk) if chunk.timestamp >= time => chunk.first_offset,
            Some(just_written) => just_written.end_offset,
            None => end,
        })
    }

    /// The first chunk of events from `position` on, among those that are written by now.
    async fn peek(&self, position: Position) -> Result<Option<ChunkHeader>> {
        let mut channel = self.open_channel(Role::Inspect).await?;
        let connection = std::sync::Arc::clone(&channel.connection);
        let offsets = Offsets::new(&connection, self.name());
        // The broker sends what it can before it answers the next request.
        tokio::try_join!(biased; channel.subscribe(position, true, &[]), offsets.chunks())?;
        if let Some(chunk) = arrived(&mut channel)? {
            return Ok(Some(chunk));
        }
        offsets.wait_for_writer().await?;
        offsets.wait_until_replicated().await?;
        // Credit makes the broker look again at once.
        channel.grant_credit(1);
        offsets.chunks().await?;
        arrived(&mut channel)
    }
}

fn arrived(channel: &mut Channel) -> Result<Option<ChunkHeader>> {
    match channel.try_next()? {
        Some(Notification::Chunk(frame)) => Ok(Some(ChunkHeader::parse(&frame)?)),
        _ => Ok(None),
    }
}
