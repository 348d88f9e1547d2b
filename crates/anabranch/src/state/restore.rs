//! Taking a partition's state over: read it, claim it, and read on up to the claim.

use std::cmp::Ordering;
use std::time::Duration;

use anabranch_core::{Error, ErrorKind, Result, random_u64};
use tokio::time::Instant;

use super::chain::CheckpointChain;
use super::changelog::Changelog;
use super::changelog_partition::ChangelogPartition;
use super::format::{CheckpointPosition, CheckpointSummary, Record, RecordAddress};
use super::pointer::SnapshotPointer;
use super::schema::{Kind, Schema};
use crate::context::{PartitionContext, PoisonEvent, StateOptions};
use crate::failure::until_available;
use crate::output::check_source_has;
use crate::stream::Companion;
use crate::time::deadline;

/// A replica that stands in for the leader may not have the snapshot yet.
const WAIT_FOR_REPLICA: Duration = Duration::from_secs(2);

/// A partition's state, still encoded.
pub(crate) struct Restored {
    /// `None` in a rehearsal, which stores nothing.
    pub(super) changelog: Option<Changelog>,
    /// `None` if there is no state yet.
    pub(super) last: Option<CheckpointSummary>,
    pub(super) entries: Vec<u8>,
    pub(super) began_at: Instant,
    pub(crate) position: CheckpointPosition,
    pub(crate) condemned: Option<PoisonEvent>,
}

/// A partition with no state starts at `start`. Nothing is written if the state is unfit.
pub(crate) async fn restore(context: PartitionContext, start: u64) -> Result<Restored> {
    let mut restored = Restored {
        changelog: None,
        last: None,
        entries: Vec::new(),
        began_at: Instant::now(),
        position: CheckpointPosition::at(start),
        condemned: None,
    };
    if context.options.is_rehearsal() {
        return Ok(restored);
    }
    let taking =
        take_over(&context, start).await.map_err(|error| error.context("cannot restore its state"));
    let (changelog, chain) = taking?;
    restored.last = chain.last().map(|(_, summary)| summary);
    restored.position = restored.last.map_or(restored.position, |last| last.position);
    Ok(Restored { changelog: Some(changelog), entries: chain.into_entries(), ..restored })
}

async fn take_over(context: &PartitionContext, start: u64) -> Result<(Changelog, CheckpointChain)> {
    let options = &context.options;
    let read_pointer = || {
        until_available(|| {
            SnapshotPointer::read(&options.stream, &options.group, context.partition)
        })
    };
    loop {
        if let Some(pointer) = read_pointer().await? {
            let (log, claim, chain) = read_and_claim(context, pointer.snapshot).await?;
            let resume_at = chain.last().map_or(0, |(_, last)| last.position.resume_at);
            check_source_has(context, start..resume_at, log.checkpointed_at).await?;
            return Ok((Changelog::new(context, log, claim, chain.last()), chain));
        }
        let mut log = ChangelogPartition::create(context, 0).await?;
        // A rival may have been the first owner meanwhile. After the claim, it cannot be.
        if let Some(claim) = claim_unopposed(&mut log).await?
            && read_pointer().await?.is_none()
        {
            return Ok((Changelog::new(context, log, claim, None), CheckpointChain::default()));
        }
    }
}

/// The claim's offset, or `None` if someone else has written to the volume since it was opened.
pub(super) async fn claim_unopposed(log: &mut ChangelogPartition) -> Result<Option<u64>> {
    let claim = Record::Claim(random_u64());
    log.append(&[claim]).await?;
    let next = log.next().await?;
    Ok(next.filter(|(_, record)| *record == claim).map(|(start, _)| start.place.offset))
}

async fn read_and_claim(
    context: &PartitionContext,
    from: RecordAddress,
) -> Result<(ChangelogPartition, u64, CheckpointChain)> {
    let open = async |from: RecordAddress| {
        ChangelogPartition::open(context, from).await?.ok_or_else(|| missing(context, from.tier))
    };
    let (mut log, mut chain) = (open(from).await?, CheckpointChain::default());
    let mut gives_up_at = deadline::after(WAIT_FOR_REPLICA);
    'log: loop {
        let (end, mut claim) = (log.end().await?, None);
        let starts_past_the_end = log.position().offset > end;
        loop {
            context.controls.note_restore_step();
            if claim.is_none() && log.position().offset >= end {
                if chain.last().is_none() || starts_past_the_end {
                    if Instant::now() >= gives_up_at {
                        return Err(missing(context, log.tier));
                    }
                    tokio::time::sleep(WAIT_FOR_REPLICA / 10).await;
                    continue 'log;
                }
                check(context, &chain, log.tier)?;
                log.append(&[*claim.insert(Record::Claim(random_u64()))]).await?;
            }
            let Some((start, record)) = log.next().await? else {
                chain = CheckpointChain::default();
                continue 'log;
            };
            if Some(record) == claim {
                check(context, &chain, log.tier)?;
                return Ok((log, start.place.offset, chain));
            }
            if let Some(to) = chain.take(start, &record) {
                (log, gives_up_at) = (open(to).await?, deadline::after(WAIT_FOR_REPLICA));
                continue 'log;
            }
        }
    }
}

fn check(context: &PartitionContext, chain: &CheckpointChain, tier: u8) -> Result<()> {
    let (_, CheckpointSummary { schema, .. }) =
        chain.last().ok_or_else(|| missing(context, tier))?;
    context.options.state.iter().try_for_each(|wanted| check_schema(schema, wanted))
}

fn check_schema(stored: Schema, wanted: &StateOptions) -> Result<()> {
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

fn missing(context: &PartitionContext, tier: u8) -> Error {
    let name = Companion::State { tier }.name(&context.options.stream, &context.options.group);
    let message = format!(
        "stream {name:?} is gone, or no longer holds a whole snapshot; reset the group to build the \
         state anew"
    );
    Error::new(ErrorKind::Damaged, message)
}
