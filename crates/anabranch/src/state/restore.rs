//! Taking a partition's state over: read it, claim it, and read on up to the claim.

use std::cmp::Ordering;
use std::time::Duration;

use anabranch_core::{Error, ErrorKind, Result, random_u64};
use tokio::time::Instant;

use super::Pointer;
use super::chain::Chain;
use super::format::{Place, Record, Standing, Summary};
use super::journal::Journal;
use super::volume::Volume;
use crate::companion::Companion;
use crate::deadline;
use crate::outage::outlast;
use crate::schema::{Kind, Schema};
use crate::track::{Condemned, Post, StateSettings, check_source_has};

/// A replica that stands in for the leader may not have the snapshot yet.
const WAIT_FOR_REPLICA: Duration = Duration::from_secs(2);

/// A partition's state, still encoded.
pub(crate) struct Restored {
    /// `None` in a rehearsal, which stores nothing.
    pub(super) journal: Option<Journal>,
    /// `None` if there is no state yet.
    pub(super) last: Option<Summary>,
    pub(super) entries: Vec<u8>,
    pub(super) began_at: Instant,
    pub(crate) standing: Standing,
    pub(crate) condemned: Option<Condemned>,
}

/// A partition with no state starts at `start`. Nothing is written if the state is unfit.
pub(crate) async fn restore(post: Post, start: u64) -> Result<Restored> {
    let mut restored = Restored {
        journal: None,
        last: None,
        entries: Vec::new(),
        began_at: Instant::now(),
        standing: Standing::at(start),
        condemned: None,
    };
    if post.settings.is_rehearsal() {
        return Ok(restored);
    }
    let taking =
        take_over(&post, start).await.map_err(|error| error.context("cannot restore its state"));
    let (journal, chain) = taking?;
    restored.last = chain.last().map(|(_, summary)| summary);
    restored.standing = restored.last.map_or(restored.standing, |last| last.standing);
    Ok(Restored { journal: Some(journal), entries: chain.into_entries(), ..restored })
}

async fn take_over(post: &Post, start: u64) -> Result<(Journal, Chain)> {
    let settings = &post.settings;
    let read_pointer =
        || outlast(|| Pointer::read(&settings.stream, &settings.group, post.partition));
    loop {
        if let Some(pointer) = read_pointer().await? {
            let (volume, claim, chain) = read_and_claim(post, pointer.snapshot).await?;
            let resume_at = chain.last().map_or(0, |(_, last)| last.standing.resume_at);
            check_source_has(post, start..resume_at, volume.checkpointed_at).await?;
            return Ok((Journal::new(post, volume, claim, chain.last()), chain));
        }
        let mut volume = Volume::create(post, 0).await?;
        // A rival may have been the first owner meanwhile. After the claim, it cannot be.
        if let Some(claim) = claim_unopposed(&mut volume).await?
            && read_pointer().await?.is_none()
        {
            return Ok((Journal::new(post, volume, claim, None), Chain::default()));
        }
    }
}

/// The claim's offset, or `None` if someone else has written to the volume since it was opened.
pub(super) async fn claim_unopposed(volume: &mut Volume) -> Result<Option<u64>> {
    let claim = Record::Claim(random_u64());
    volume.append(&[claim]).await?;
    let next = volume.next().await?;
    Ok(next.filter(|(_, record)| *record == claim).map(|(spot, _)| spot.place.offset))
}

async fn read_and_claim(post: &Post, from: Place) -> Result<(Volume, u64, Chain)> {
    let open =
        async |from: Place| Volume::open(post, from).await?.ok_or_else(|| missing(post, from.tier));
    let (mut volume, mut chain) = (open(from).await?, Chain::default());
    let mut gives_up_at = deadline::after(WAIT_FOR_REPLICA);
    'volume: loop {
        let (end, mut claim) = (volume.end().await?, None);
        let starts_past_the_end = volume.position().offset > end;
        loop {
            post.controls.note_restore_step();
            if claim.is_none() && volume.position().offset >= end {
                if chain.last().is_none() || starts_past_the_end {
                    if Instant::now() >= gives_up_at {
                        return Err(missing(post, volume.tier));
                    }
                    tokio::time::sleep(WAIT_FOR_REPLICA / 10).await;
                    continue 'volume;
                }
                check(post, &chain, volume.tier)?;
                volume.append(&[*claim.insert(Record::Claim(random_u64()))]).await?;
            }
            let Some((spot, record)) = volume.next().await? else {
                chain = Chain::default();
                continue 'volume;
            };
            if Some(record) == claim {
                check(post, &chain, volume.tier)?;
                return Ok((volume, spot.place.offset, chain));
            }
            if let Some(to) = chain.take(spot, &record) {
                (volume, gives_up_at) = (open(to).await?, deadline::after(WAIT_FOR_REPLICA));
                continue 'volume;
            }
        }
    }
}

fn check(post: &Post, chain: &Chain, tier: u8) -> Result<()> {
    let (_, Summary { schema, .. }) = chain.last().ok_or_else(|| missing(post, tier))?;
    post.settings.state.iter().try_for_each(|wanted| check_schema(schema, wanted))
}

fn check_schema(stored: Schema, wanted: &StateSettings) -> Result<()> {
    let (version, own) = (stored.version, wanted.schema.version);
    let (kind, fault) = match version.cmp(&own) {
        Ordering::Greater => (
            ErrorKind::NewerFormat,
            format!(
                "it has version {version}, and this program's is {own}; run the newer program, or \
                 give this one a higher version that migrates {version}"
            ),
        ),
        Ordering::Less if !wanted.older_versions.contains(&version) => (
            ErrorKind::Mismatch,
            format!(
                "it has version {version}, and this program has no migration from that to {own}"
            ),
        ),
        _ if stored.kind != wanted.schema.kind => (
            ErrorKind::Mismatch,
            format!(
                "it holds {}, and this program keeps {}; use another group, or reset this one",
                describe(stored.kind),
                describe(wanted.schema.kind)
            ),
        ),
        _ => return Ok(()),
    };
    Err(Error::new(kind, fault))
}

fn describe(kind: Kind) -> &'static str {
    match kind {
        Kind::Keyed => "a value per key",
        Kind::FixedWindows => "tumbling or hopping windows",
        Kind::Sessions => "sessions",
    }
}

fn missing(post: &Post, tier: u8) -> Error {
    let name = Companion::State { tier }.name(&post.settings.stream, &post.settings.group);
    let message = format!(
        "stream {name:?} is gone, or no longer holds a whole snapshot; reset the group to build the \
         state anew"
    );
    Error::new(ErrorKind::Damaged, message)
}
