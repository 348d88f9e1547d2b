//! Taking a partition's state over: read it, claim it, and read on up to the claim.

use std::cmp::Ordering;
use std::sync::{Arc, atomic};
use std::time::Duration;

use anabranch_core::{Error, ErrorKind, Result, random_u64};
use tokio::time::Instant;

use super::chain::CheckpointChain;
use super::changelog::Changelog;
use super::changelog_partition::ChangelogPartition;
use super::format::{CheckpointPosition, CheckpointSummary, Record, RecordAddress};
use super::pointer::SnapshotPointer;
use super::schema::Schema;
use crate::context::{PartitionContext, StateOptions};
use crate::output::check_source_has;
use crate::stream::Companion;
use crate::time::deadline;

/// A replica that stands in for the leader may not have the snapshot yet.
const WAIT_FOR_REPLICA: Duration = Duration::from_secs(2);

/// A partition's state, still encoded.
pub(crate) struct Restored {
    pub(super) changelog: Changelog,
    /// `None` if there is no state yet.
    pub(super) last: Option<CheckpointSummary>,
    pub(super) entries: Vec<u8>,
    pub(super) began_at: Instant,
    pub(crate) position: CheckpointPosition,
}

/// A partition with no state starts at `start`. Nothing is written if the state is unfit.
pub(crate) async fn restore(context: &Arc<PartitionContext>, start: u64) -> Result<Restored> {
    let began_at = Instant::now();
    let taken = take_over(context, start).await;
    let (changelog, chain) = taken.map_err(|error| error.context("cannot restore its state"))?;
    let last = chain.last().map(|(_, summary)| summary);
    let position = last.map_or(CheckpointPosition::at(start), |last| last.position);
    Ok(Restored { changelog, last, entries: chain.into_entries(), began_at, position })
}

async fn take_over(
    context: &Arc<PartitionContext>,
    start: u64,
) -> Result<(Changelog, CheckpointChain)> {
    let options = &context.options;
    let read_pointer = || SnapshotPointer::read(&options.stream, &options.group, context.index);
    loop {
        if let Some(pointer) = read_pointer().await? {
            let (log, claim, chain) = read_and_claim(context, pointer.snapshot).await?;
            let resume_at = chain.last().map_or(0, |(_, last)| last.position.resume_at);
            check_source_has(context, start..resume_at, log.checkpointed_at).await?;
            return Ok((Changelog::new(context, log, claim, chain.last()), chain));
        }
        let mut log = ChangelogPartition::create(context, 0).await?;
        // A rival may have been the first owner meanwhile. After the claim, it cannot be.
        if let Some(claim) = log.claim_unopposed().await?
            && read_pointer().await?.is_none()
        {
            return Ok((Changelog::new(context, log, claim, None), CheckpointChain::default()));
        }
    }
}

async fn read_and_claim(
    context: &Arc<PartitionContext>,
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
            context.has_restore_moved.store(true, atomic::Ordering::Relaxed);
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
                return Ok((log, start.address.offset, chain));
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
        _ if (stored.kind, stored.order_grace)
            != (wanted.schema.kind, wanted.schema.order_grace)
            || stored.shape.is_some_and(|shape| Some(shape) != wanted.schema.shape) =>
        {
            return Err(wanted.schema.refuse(&stored.describe()));
        }
        _ => return Ok(()),
    };
    Err(Error::new(kind, fault))
}

fn missing(context: &PartitionContext, tier: u8) -> Error {
    let name =
        Companion::State { tier }.name(context.options.stream.name(), &context.options.group);
    let message = format!(
        "stream {name:?} is gone, or no longer holds a whole snapshot; reset the group to build the \
         state anew"
    );
    Error::new(ErrorKind::Damaged, message)
}
