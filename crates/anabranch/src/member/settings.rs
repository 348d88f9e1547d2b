//! A member's options.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use anabranch_core::{Error, NameKind, Result, Start};

use super::Hook;
use crate::fetcher::Stops;
use crate::metrics::Labels;
use crate::stream::SharedStream;

pub(crate) struct Settings {
    pub(crate) stream: Arc<SharedStream>,
    pub(crate) group: String,
    pub(crate) start: Start,
    pub(crate) stops: Stops,
    pub(crate) limit: Option<u64>,
    pub(crate) commit_interval: Duration,
    pub(crate) drain_time_limit: Duration,
    pub(crate) on_gain: Option<Hook>,
    pub(crate) on_loss: Option<Hook>,
    /// A mistake in building the pipeline, kept until there is a caller to tell.
    pub(crate) misuse: Option<Error>,
}

impl Settings {
    pub(crate) fn new(stream: Arc<SharedStream>, group: String) -> Self {
        Self {
            stream,
            group,
            start: Start::First,
            stops: Stops::default(),
            limit: None,
            commit_interval: Duration::from_secs(1),
            drain_time_limit: Duration::from_secs(20),
            on_gain: None,
            on_loss: None,
            misuse: None,
        }
    }

    pub(super) fn check(&self) -> Result<()> {
        NameKind::Group.check(&self.group)?;
        if self.commit_interval.is_zero() || self.drain_time_limit.is_zero() {
            return Err(Error::invalid("commit_interval and drain_time_limit must be above zero"));
        }
        self.misuse.clone().map_or(Ok(()), Err)
    }

    /// The end of the drain time limit that handlers may not use.
    pub(super) fn commit_reserve(&self) -> Duration {
        (self.drain_time_limit / 4).min(Duration::from_secs(2))
    }

    pub(super) fn labels(&self) -> Labels {
        self.stream.labels().with("group", &self.group)
    }

    pub(super) fn name_group(&self, error: Error) -> Error {
        error.context(format_args!("group {:?}", self.group))
    }

    pub(super) fn locate(&self, partition: u32, error: Error) -> Error {
        self.name_group(self.stream.locate(partition)(error))
    }
}

impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Member")
            .field("stream", &self.stream.name())
            .field("group", &self.group)
            .finish_non_exhaustive()
    }
}
