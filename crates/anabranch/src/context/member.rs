//! The live state that all of a member's partitions share.

use std::sync::Arc;

use anabranch_core::{BufferPool, Error, Result, Timestamp};
use tokio::sync::OnceCell;
use tokio::time::Instant;

use super::flag::Flag;
use super::options::Options;
use super::rate_limit::RateLimit;
use crate::stream::{Companion, SharedStream};

const SPARE_BUFFER_BYTES: usize = 16 << 20;

pub(crate) struct MemberContext {
    pub(crate) options: Arc<Options>,
    /// On the wall clock, and on the monotonic one.
    pub(crate) started_at: (Timestamp, Instant),
    pub(crate) paused: Flag,
    pub(crate) rate: Option<RateLimit>,
    pub(crate) buffers: BufferPool,
    dead_letters: OnceCell<Arc<SharedStream>>,
}

impl MemberContext {
    /// Unless it is given `dead_letters`, it creates the group's own when they are first needed.
    pub(crate) fn new(options: Options, dead_letters: Option<Arc<SharedStream>>) -> Arc<Self> {
        Arc::new(Self {
            started_at: (options.stream.now(), Instant::now()),
            paused: Flag::default(),
            rate: options.attempt_interval.map(RateLimit::new),
            buffers: BufferPool::new(SPARE_BUFFER_BYTES),
            dead_letters: OnceCell::new_with(dead_letters),
            options: Arc::new(options),
        })
    }

    pub(crate) async fn dead_letter_stream(&self) -> Result<&Arc<SharedStream>> {
        let Options { stream, group, .. } = &*self.options;
        self.dead_letters.get_or_try_init(|| Companion::DeadLetters.create(stream, group)).await
    }

    /// Why a stream that the member reads or writes is out of reach.
    pub(crate) fn outage(&self) -> Option<Error> {
        let Options { stream, outputs, .. } = &*self.options;
        let mut streams =
            [stream].into_iter().chain(&outputs.streams).chain(self.dead_letters.get());
        streams.find_map(|stream| stream.backend.outage())
    }
}
