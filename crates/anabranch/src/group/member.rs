//! What the supervisors of one member share.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use anabranch_core::backend::Membership;
use anabranch_core::{Error, Result, Start};
use tokio::sync::{Mutex, SetOnce, watch};
use tokio_util::sync::CancellationToken;

use super::end_offsets::EndOffsets;
use super::status::Statuses;
use crate::context::{EventLimit, MemberContext, Options};
use crate::output::WriterFactory;
use crate::runtime::Step;

/// What a member is started with.
pub(super) struct Launch {
    pub(super) context: Arc<MemberContext>,
    pub(super) step: Arc<dyn Step>,
    pub(super) writer_factory: Arc<dyn WriterFactory>,
    pub(super) stop: CancellationToken,
    pub(super) statuses: watch::Sender<Statuses>,
    /// For each step that feeds it: set when that has ended, to whether it had finished its input.
    pub(super) feeders: Vec<Arc<SetOnce<bool>>>,
}

pub(super) struct Member {
    pub(super) context: Arc<MemberContext>,
    pub(super) step: Arc<dyn Step>,
    pub(super) writer_factory: Arc<dyn WriterFactory>,
    pub(super) stop: CancellationToken,
    pub(super) statuses: watch::Sender<Statuses>,
    pub(super) feeders: Vec<Arc<SetOnce<bool>>>,
    pub(super) ends: Option<EndOffsets>,
    pub(super) limit: Option<Arc<EventLimit>>,
    /// For a start that depends on the moment: what it stood for just before joining.
    starts: Option<Vec<u64>>,
    /// For each partition whose lease was lost, and not gained again: the commit that this cost.
    pub(super) lost_commits: parking_lot::Mutex<BTreeMap<u32, Error>>,
    /// Held by each partition's supervisor. A lost lease may be granted again before that has ended.
    pub(super) partition_locks: Vec<Mutex<()>>,
    /// The first leases have all fixed their starts, or have failed to.
    pub(super) is_ready: AtomicBool,
    pub(super) failed_start: OnceLock<Error>,
}

impl Member {
    pub(super) async fn join(launch: Launch) -> Result<(Arc<Self>, Box<dyn Membership>)> {
        let Launch { context, step, writer_factory, stop, statuses, feeders } = launch;
        let (options, stream) = (&context.options, &context.options.stream);
        stream.backend.start_retention();
        let joining = async {
            let (ends, starts) = (EndOffsets::fix(options).await?, fix_starts(options).await?);
            Ok((ends, starts, stream.backend.join(&options.group).await?))
        };
        let (ends, starts, membership) =
            joining.await.map_err(|error| options.name_group(error))?;
        stream.report_storage();
        let member = Self {
            limit: options.limit.map(|events| Arc::new(EventLimit::new(events, stop.clone()))),
            lost_commits: parking_lot::Mutex::default(),
            partition_locks: (0..stream.partitions()).map(|_| Mutex::new(())).collect(),
            is_ready: AtomicBool::new(false),
            failed_start: OnceLock::new(),
            feeders,
            context,
            step,
            writer_factory,
            stop,
            statuses,
            ends,
            starts,
        };
        Ok((Arc::new(member), membership))
    }

    /// Where a partition with no commit starts.
    pub(super) async fn start_of(&self, partition: u32) -> Result<u64> {
        let options = &self.context.options;
        match self.starts.as_ref().and_then(|starts| starts.get(partition as usize)) {
            Some(&offset) => Ok(offset),
            None => {
                options.stream.backend.resolve(partition, options.start.unwrap_or_default()).await
            }
        }
    }
}

async fn fix_starts(options: &Options) -> Result<Option<Vec<u64>>> {
    let start = options.start.unwrap_or_default();
    if matches!(start, Start::First | Start::Offset(_)) {
        return Ok(None);
    }
    let mut starts = Vec::new();
    for partition in 0..options.stream.partitions() {
        starts.push(options.stream.resolve(partition, start).await?);
    }
    Ok(Some(starts))
}
