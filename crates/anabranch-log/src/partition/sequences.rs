//! Each named producer's last sequence: the list at the segment's start, and the chunks since.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use anabranch_core::{Result, Timestamp};

use super::Partition;
use super::lock::Locked;
use super::walk::ChunkWalk;
use super::writer_cache::KnownSequences;
use crate::file::unless_damaged;
use crate::format::head::Head;

impl Locked {
    /// The sequences as of the tail. A stream with no named producer never reads a chunk for this.
    pub(super) fn sequences(&mut self) -> Result<&mut KnownSequences> {
        let segment = self.tail_segment()?;
        let tail = self.head.tail;
        let mut known = match self.lock.cache.sequences.take() {
            Some(known) if known.segment == tail.segment => known,
            _ => KnownSequences {
                segment: tail.segment,
                position: segment.header.first_chunk_at,
                last: segment.initial_sequences()?,
                times: HashMap::new(),
            },
        };
        let unseen = known.position..tail.sequenced_to;
        let mut walk = ChunkWalk::new(&segment.file, unseen, segment.header.previous.end_offset);
        while let Some(chunk) = walk.next()? {
            if let Some((producer, last)) = chunk.sequence {
                known.insert(producer, last, chunk.header.timestamp);
            }
        }
        known.position = tail.position;
        Ok(self.lock.cache.sequences.insert(known))
    }

    pub(super) fn last_sequence(&mut self, producer: &str) -> Result<Option<u64>> {
        Ok(self.sequences()?.last.get(producer).copied())
    }
}

impl Partition {
    /// Each task of a repartition asks every partition, so the usual answer needs no other thread.
    pub(super) async fn last_sequence(
        self: &Arc<Self>,
        producer: Arc<str>,
    ) -> Result<(Option<u64>, Head)> {
        let lock = self.lock().await?;
        if let Some(head) = lock.settled_head()
            && let Some(known) = lock.cache.sequences_at(&head.tail)
        {
            return Ok((known.last.get(&*producer).copied(), head));
        }
        lock.run(move |locked| Ok((locked.last_sequence(&producer)?, locked.head))).await
    }

    /// The times between which the producer's last sequence was stored. The range is a single
    /// instant, unless its chunk is gone. `None` if there is no sequence, or damage is in the way.
    pub(super) async fn last_sequence_time(
        self: &Arc<Self>,
        producer: Arc<str>,
    ) -> Result<Option<RangeInclusive<Timestamp>>> {
        let name = Arc::clone(&producer);
        let asking = self.with_lock(move |locked| {
            let known = locked.sequences()?;
            Ok((known.times.get(&*name).copied(), known.last.get(&*name).copied(), locked.head))
        });
        match asking.await? {
            (None, Some(last), head) => {
                let finding = move |partition: &Arc<Self>| {
                    Ok(unless_damaged(partition.find_sealed(&head, &producer, last))?.flatten())
                };
                self.run(finding).await
            }
            (time, ..) => Ok(time.map(|time| time..=time)),
        }
    }

    /// Finds when `last` was stored. Its chunk is in the newest segment whose initial sequences do
    /// not have it. If they all have it, retention has removed the chunk.
    fn find_sealed(
        &self,
        head: &Head,
        producer: &str,
        last: u64,
    ) -> Result<Option<RangeInclusive<Timestamp>>> {
        let mut latest = head.tail.last_timestamp;
        for number in (head.first_segment..=head.tail.segment).rev() {
            let segment = self.open_segment(number)?;
            if segment.initial_sequences()?.get(producer) == Some(&last) {
                latest = segment.header.previous.last_timestamp;
                continue;
            }
            let chunks = segment.header.first_chunk_at..segment.file.size()?;
            let mut walk = ChunkWalk::new(&segment.file, chunks, 0);
            while let Some(chunk) = walk.next()? {
                if chunk.sequence == Some((producer, last)) {
                    return Ok(Some(chunk.header.timestamp..=chunk.header.timestamp));
                }
            }
            return Ok(None);
        }
        Ok(Some(Timestamp(0)..=latest))
    }
}
