//! Writing checkpoints under a claim. No backend fences, so each append is read back: it counts only
//! if no other claim lies before it.

use anabranch_core::{ByteSize, Error, ErrorKind, Result};

use super::Pointer;
use super::chain::Spot;
use super::format::{Place, Record, Stamp, Summary};
use super::restore::claim_unopposed;
use super::volume::Volume;
use crate::companion::LAST_TIER;
use crate::schema::Schema;
use crate::track::{Post, Setback};

/// Spares a small state a snapshot every few checkpoints.
const SLACK_BYTES: u64 = 256 << 10;

/// Room for a snapshot, as much again in changes, and the next snapshot.
const SNAPSHOTS_PER_BUDGET: u64 = 3;

pub(super) struct Journal {
    post: Post,
    volume: Volume,
    /// Of the next record.
    stamp: Stamp,
    snapshot: Option<(Place, Schema)>,
    /// How much of the volume lies before what retention must not touch.
    spare_bytes: u64,
    /// As this owner has written it. The last may have been killed before its own was durable.
    pointer: Option<Pointer>,
}

impl Journal {
    pub(super) fn new(
        post: &Post,
        volume: Volume,
        claim: u64,
        last: Option<(Spot, Summary)>,
    ) -> Self {
        let snapshot = last.map(|(spot, summary)| (spot.place, summary.schema));
        let here = last.filter(|(spot, _)| spot.place.tier == volume.tier);
        let (stamp, spare_bytes) =
            (Stamp { claim, serial: 0 }, here.map_or(0, |(spot, _)| spot.bytes_before));
        Self { post: post.clone(), volume, stamp, snapshot, spare_bytes, pointer: None }
    }

    /// A broker's policy wins over the limits that the stream was created with. While the state is
    /// in memory, a new snapshot mends that.
    pub(super) async fn check_snapshot(&mut self) -> Result<()> {
        if let Some((Place { tier, offset }, _)) = self.snapshot
            && tier == self.volume.tier
            && self.volume.has_lost(offset).await?
        {
            let loss = "the last snapshot of the state was removed, perhaps by a policy on its \
                        stream; a crash at such a moment loses the state";
            let loss = Error::new(ErrorKind::Overtaken, loss);
            tracing::error!("{}", self.post.settings.locate(self.post.partition, loss));
            (self.snapshot, self.spare_bytes) = (None, self.volume.bytes_read);
        }
        Ok(())
    }

    pub(super) async fn confirm_claim(&mut self) -> Result<()> {
        let stamp = self.next_stamp();
        self.append(&[Record::Probe { stamp }]).await.map(drop)
    }

    /// The snapshot that a checkpoint of this schema can build on.
    pub(super) fn base_for(&self, schema: Schema) -> Option<Place> {
        let (place, _) = self.snapshot.filter(|(_, stored)| *stored == schema)?;
        (place.tier == self.volume.tier).then_some(place)
    }

    /// Whether, after these changes, a restore would still read at most twice the state, and a
    /// snapshot would still fit.
    pub(super) fn has_room_for_changes(&self, changes: usize, state_bytes: u64) -> bool {
        let (budget, snapshot) = (self.volume.budget(), self.volume.space_for(state_bytes));
        let used = self.used() + self.volume.space_for(changes as u64);
        used <= 2 * snapshot + SLACK_BYTES.min(budget / 8) && used + snapshot <= budget
    }

    pub(super) async fn write(&mut self, entries: &[u8], summary: Summary) -> Result<()> {
        if summary.base.is_none() {
            self.make_room(entries.len() as u64).await?;
        }
        let mut parts: Vec<_> = (0..).zip(entries.chunks(self.volume.part_bytes())).collect();
        parts.resize(parts.len().max(1), (0, &[]));
        let (last, mut first) = (parts.len() as u32 - 1, None);
        for append in parts.chunks(self.volume.append_bytes() / self.volume.part_bytes()) {
            let record = |&(index, entries)| {
                let summary = Some(summary).filter(|_| index == last);
                Record::Part { stamp: self.next_stamp(), index, summary, entries }
            };
            let records: Vec<_> = append.iter().map(record).collect();
            let spot = self.append(&records).await?;
            first.get_or_insert(spot);
        }
        if let Some(first) = first.filter(|_| summary.base.is_none()) {
            (self.snapshot, self.spare_bytes) =
                (Some((first.place, summary.schema)), first.bytes_before);
        }
        self.update_pointer().await
    }

    pub(super) async fn update_pointer(&mut self) -> Result<()> {
        let Post { settings, partition, .. } = &self.post;
        let is_exactly_once = settings.outputs.is_exactly_once;
        let wanted = self.snapshot.map(|(snapshot, _)| Pointer { snapshot, is_exactly_once });
        if let Some(pointer) = wanted.filter(|_| wanted != self.pointer) {
            let writing = || pointer.write(&settings.stream, &settings.group, *partition);
            self.post.keep_writing(writing).await?;
        }
        self.pointer = wanted;
        Ok(())
    }

    fn used(&self) -> u64 {
        self.volume.bytes_read - self.spare_bytes
    }

    /// A broker's limit on a stream is fixed, so a state that outgrows one moves to a larger.
    async fn make_room(&mut self, snapshot_bytes: u64) -> Result<()> {
        let fits = |volume: &Volume, used: u64| {
            let space = volume.space_for(snapshot_bytes);
            (used + space).max(SNAPSHOTS_PER_BUDGET * space) <= volume.budget()
        };
        while !fits(&self.volume, self.used()) {
            if self.volume.tier == LAST_TIER {
                let size = ByteSize::from(snapshot_bytes);
                let message = format!("a snapshot of {size} would push out the last whole one");
                return Err(Error::new(ErrorKind::TooLarge, message));
            }
            let mut larger = Volume::create(&self.post, self.volume.tier + 1).await?;
            let stamp = self.next_stamp();
            self.append(&[Record::Move { stamp, to: larger.position() }]).await?;
            let claim = claim_unopposed(&mut larger).await?.ok_or_else(|| self.fenced())?;
            (self.volume, self.stamp, self.spare_bytes) = (larger, Stamp { claim, serial: 0 }, 0);
        }
        Ok(())
    }

    fn next_stamp(&mut self) -> Stamp {
        let next = Stamp { serial: self.stamp.serial + 1, ..self.stamp };
        std::mem::replace(&mut self.stamp, next)
    }

    /// Returns where the first record lies.
    async fn append(&mut self, records: &[Record<'_>]) -> Result<Spot> {
        self.volume.append(records).await?;
        let first = self.read_back(&records[0]).await?;
        for record in &records[1..] {
            self.read_back(record).await?;
        }
        Ok(first)
    }

    async fn read_back(&mut self, written: &Record<'_>) -> Result<Spot> {
        while let Some((spot, record)) = self.volume.next().await? {
            match record.stamp() {
                None => break,
                stamp if stamp == written.stamp() => return Ok(spot),
                Some(_) => {}
            }
        }
        Err(self.fenced())
    }

    fn fenced(&self) -> Error {
        *self.post.controls.setback.lock() = Some(Setback::Fenced);
        Error::new(ErrorKind::Unavailable, "another member has claimed the state")
    }
}
