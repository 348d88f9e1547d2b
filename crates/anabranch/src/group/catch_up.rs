//! Whether a running group has done all that there was to do at some moment.

use std::time::Duration;

use anabranch_core::Result;

use super::admin_commands::last_call;
use crate::context::MemberContext;
use crate::dead_letters::pending_redrive;
use crate::failure::until_available;

/// An owner needs a moment to see an order to skip, so a parked partition may yet go on.
pub(crate) const LONGEST_PARKED: Duration = Duration::from_secs(2);

/// The commit that each partition has to reach.
pub(crate) struct CatchUp(Vec<u64>);

impl CatchUp {
    pub(crate) async fn with_now(member: &MemberContext) -> Result<Self> {
        let stream = &member.options.stream;
        let ends = stream.on_each_partition(|partition| async move {
            Ok(until_available(|| stream.backend.bounds(partition)).await?.end_of_reading())
        });
        ends.await.map(Self)
    }

    /// A partition that is done is not asked about again.
    pub(crate) async fn is_done(&mut self, member: &MemberContext) -> Result<bool> {
        while let Some(&end) = self.0.last() {
            let partition = self.0.len() as u32 - 1;
            let is_done = until_available(|| is_done_on(member, partition, end)).await;
            if !is_done.map_err(|error| member.options.locate(partition, error))? {
                return Ok(false);
            }
            self.0.pop();
        }
        Ok(true)
    }
}

async fn is_done_on(member: &MemberContext, partition: u32, end: u64) -> Result<bool> {
    let options = &member.options;
    let commit = options.stream.backend.committed(&options.group, partition).await?;
    if commit.map_or(0, |commit| commit.resume_at) < end {
        return Ok(false);
    }
    if options.refuses_redrives() || last_call(options, partition).await?.is_none() {
        return Ok(true);
    }
    let letters = member.dead_letter_stream().await?;
    Ok(pending_redrive(letters, &options.group, partition).await?.is_empty())
}
