//! What the program `anabranch` needs beside the public API. None of it is promised.

#![allow(missing_docs, clippy::missing_errors_doc, reason = "it is hidden")]

use std::collections::HashSet;
use std::path::PathBuf;

use anabranch_core::{ErrorKind, Result, Start};
use futures_util::{StreamExt, TryStreamExt};
use serde::Serialize;

use crate::client::Location;
pub use crate::client::{DEFAULT_URL, login_from_env};
use crate::dead_letters::pending_redrive;
pub use crate::observe::member_status::{Figures, MemberStatus, Remedy, Trouble, TroubleKind};
use crate::stream::{Companion, Role, StepStream, StoredPlan};
pub use crate::view::{StateEntries, StateEntry};
use crate::{DeadLetters, Stream};

const PROBES_AT_ONCE: usize = 32;

#[derive(Debug, Serialize)]
pub struct StepStatus {
    /// `None` for the first step.
    pub name: Option<String>,
    /// The user's stream that it reads, unless it reads what other steps send.
    pub input: Option<String>,
    /// The indexes of those steps, the left one first.
    pub feeders: Vec<usize>,
    /// The running members that hold a partition, as far as they have left a status.
    pub members: Vec<MemberStatus>,
    /// `None` if that cannot be told.
    pub has_members: Option<bool>,
    /// Only if the owners of all partitions are known.
    pub figures: Option<Figures>,
}

impl StepStatus {
    pub fn owner_of(&self, partition: u32) -> Option<&MemberStatus> {
        self.members.iter().find(|member| member.partitions.contains(&partition))
    }
}

#[doc(hidden)]
impl<T> Stream<T> {
    /// All steps of a group, each after those that feed it.
    pub async fn inspect_group(&self, group: &str) -> Result<Vec<StepStatus>> {
        let plan = StoredPlan { source: &self.shared, group };
        let (steps, listed) = (plan.steps().await?, plan.listed().await?);
        let mut statuses =
            futures_util::future::try_join_all(steps.iter().map(inspect_step)).await?;
        // The steps that feed no other so far.
        let mut open = vec![0];
        for ((index, status), step) in statuses.iter_mut().enumerate().skip(1).zip(listed) {
            let feeders = match step.role {
                Role::Input(_) => 0,
                Role::Repartition => 1,
                Role::Join => 2,
            };
            status.feeders = open.split_off(open.len().saturating_sub(feeders));
            open.push(index);
        }
        Ok(statuses)
    }

    /// How many of a step's dead letters are ordered to be redriven, and have not been. It goes by offsets.
    pub async fn waiting_for_redrive(&self, group: &str, step: Option<&str>) -> Result<u64> {
        let StepStream { stream, group, .. } =
            StoredPlan { source: &self.shared, group }.step(step).await?;
        let Some(letters) = Companion::DeadLetters.open(&stream, &group).await? else {
            return Ok(0);
        };
        let pending =
            letters.on_each_partition(|partition| pending_redrive(&letters, &group, partition));
        Ok(pending
            .await?
            .iter()
            .map(|range| range.end.saturating_sub(range.start))
            .fold(0, u64::saturating_add))
    }

    /// As `read_dead_letters`, for one step. `None` is the first.
    pub async fn read_dead_letters_in_step(
        &self,
        group: &str,
        step: Option<&str>,
    ) -> Result<DeadLetters> {
        DeadLetters::of_steps(&[StoredPlan { source: &self.shared, group }.step(step).await?]).await
    }

    pub async fn resolve(&self, partition: u32, start: Start) -> Result<u64> {
        self.shared.backend.layout().check_partition(partition)?;
        self.shared.resolve(partition, start).await
    }
}

async fn inspect_step(step: &StepStream) -> Result<StepStatus> {
    let (mut members, has_members) = match running_members(step).await {
        Err(denied) if denied.kind() == ErrorKind::AccessDenied => (Vec::new(), None),
        found => found?,
    };
    for trouble in members.iter_mut().flat_map(|member| &mut member.troubles) {
        // Its owner knows only its position, which may lie in a gap before the event.
        if let (Some(Remedy::SkipAndRestart), Some(position)) = (trouble.remedy, trouble.offset) {
            let bounds = step.stream.bounds(trouble.partition).await?;
            let event = step.stream.next_event(trouble.partition, position, bounds).await?;
            trouble.offset = event.map(|event| event.offset).or(trouble.offset);
        }
    }
    let owned: usize = members.iter().map(|member| member.partitions.len()).sum();
    let figures = members.iter().map(|member| member.figures).reduce(Figures::merge);
    Ok(StepStatus {
        name: step.name.clone(),
        input: (!step.is_internal).then(|| step.stream.name().into()),
        feeders: Vec::new(),
        figures: figures.filter(|_| owned == step.stream.partitions() as usize),
        members,
        has_members,
    })
}

/// Also says whether there are any, which may be so although none has a status.
async fn running_members(
    StepStream { stream, group, .. }: &StepStream,
) -> Result<(Vec<MemberStatus>, Option<bool>)> {
    // Another client's consumer need not be in a group that the broker knows of.
    let Some(stored) = stream.backend.statuses(group).await? else { return Ok((Vec::new(), None)) };
    // Only the last to claim a partition can be its owner, which spares asking about all who have ever run.
    let mut claimed = HashSet::new();
    let claimants = stored.into_iter().rev().filter_map(|stored| {
        let mut status: MemberStatus = serde_json::from_slice(&stored.bytes).ok()?;
        status.partitions.retain(|&partition| claimed.insert(partition));
        status.troubles.retain(|trouble| status.partitions.contains(&trouble.partition));
        (!status.partitions.is_empty()).then_some(async move {
            stream
                .backend
                .is_running(group, stored.member)
                .await
                .map(|is_running| is_running.then_some(status))
        })
    });
    let probes = futures_util::stream::iter(Vec::from_iter(claimants)).buffered(PROBES_AT_ONCE);
    let members = Vec::from_iter(probes.try_collect::<Vec<_>>().await?.into_iter().flatten());
    let has_members = !members.is_empty() || stream.backend.has_members(group).await?;
    Ok((members, Some(has_members)))
}

/// The folder that a `file:` URL names.
pub fn directory_of(url: &str) -> Option<PathBuf> {
    match Location::parse(url) {
        Ok(Location::Directory(directory)) => Some(directory.path),
        _ => None,
    }
}
