//! A member's options. They do not change once it runs.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use anabranch_core::{Batch, Error, NameKind, Result, Start};

use super::concurrency::Concurrency;
use super::hook::Hook;
use crate::observe::Labels;
use crate::state::Schema;
use crate::stream::{SharedStream, StopConditions};
use crate::{Pattern, Retry};

type Rekey = dyn Fn(&Batch) -> Batch + Send + Sync;

pub(crate) struct Options {
    pub(crate) stream: Arc<SharedStream>,
    pub(crate) group: String,
    /// The names of the types of the events and of the whole pipeline, to tell pipelines apart.
    pub(crate) event_type: &'static str,
    pub(crate) step_type: &'static str,
    pub(crate) start: Start,
    pub(crate) stops: StopConditions,
    pub(crate) limit: Option<u64>,
    pub(crate) rekey: Option<Box<Rekey>>,
    pub(crate) patterns: Vec<Pattern>,
    pub(crate) max_age: Option<Duration>,

    pub(crate) concurrency: Concurrency,
    /// The shortest time between two attempts, over all partitions.
    pub(crate) attempt_interval: Option<Duration>,
    pub(crate) buffer_bytes: usize,

    pub(crate) retry: Retry,
    pub(crate) time_limit: Option<Duration>,
    /// How many may come in a row, if the group has them.
    pub(crate) dead_letters: Option<u32>,
    pub(crate) stuck_after: Duration,
    /// How long the sink may hold an event on purpose.
    pub(crate) longest_hold: Duration,

    pub(crate) state: Option<StateOptions>,
    pub(crate) outputs: Outputs,

    pub(crate) commit_interval: Duration,
    pub(crate) drain_time_limit: Duration,
    pub(crate) resume_from: Option<Hook<Start>>,
    pub(crate) on_gain: Option<Hook<()>>,
    pub(crate) on_loss: Option<Hook<()>>,
    /// A mistake in building the pipeline, kept until there is a caller to tell.
    pub(crate) misuse: Option<Error>,
}

/// What a member knows of its state before it decodes any.
pub(crate) struct StateOptions {
    pub(crate) schema: Schema,
    /// The older versions that it can migrate.
    pub(crate) older_versions: Vec<u32>,
    pub(crate) closes_when_idle: bool,
    /// In milliseconds. `None` if the watermark has no effect on the state.
    pub(crate) max_ahead: Option<i64>,
}

pub(crate) struct Outputs {
    pub(crate) streams: Vec<Arc<SharedStream>>,
    pub(crate) is_exactly_once: bool,
    pub(crate) keeps_headers: bool,
}

impl Options {
    pub(crate) fn new(stream: Arc<SharedStream>, group: String, event_type: &'static str) -> Self {
        Self {
            stream,
            group,
            event_type,
            step_type: "",
            start: Start::First,
            stops: StopConditions::default(),
            limit: None,
            rekey: None,
            patterns: Vec::new(),
            max_age: None,
            concurrency: Concurrency::default(),
            attempt_interval: None,
            buffer_bytes: 8 << 20,
            retry: Retry::default(),
            time_limit: None,
            dead_letters: None,
            stuck_after: Duration::from_secs(30),
            longest_hold: Duration::ZERO,
            state: None,
            outputs: Outputs { streams: Vec::new(), is_exactly_once: false, keeps_headers: true },
            commit_interval: Duration::from_secs(1),
            drain_time_limit: Duration::from_secs(20),
            resume_from: None,
            on_gain: None,
            on_loss: None,
            misuse: None,
        }
    }

    pub(crate) fn check(&self) -> Result<()> {
        NameKind::Group.check(&self.group)?;
        let is_zero = [
            ("commit_interval", self.commit_interval.is_zero()),
            ("drain_time_limit", self.drain_time_limit.is_zero()),
            ("attempt_time_limit", self.time_limit == Some(Duration::ZERO)),
            ("buffer_bytes", self.buffer_bytes == 0),
            ("concurrency", self.concurrency.at_once() == Some(0)),
        ];
        if let Some((option, _)) = is_zero.into_iter().find(|(_, is_zero)| *is_zero) {
            return Err(Error::invalid(format!("{option} must be above zero")));
        }
        if let Some(obstacle) =
            self.obstacle_to_exactly_once().filter(|_| self.outputs.is_exactly_once)
        {
            return Err(Error::invalid(format!("exactly_once cannot be kept: {obstacle}")));
        }
        self.state.iter().try_for_each(|state| self.check_state(state))?;
        self.misuse.clone().map_or(Ok(()), Err)
    }

    fn check_state(&self, state: &StateOptions) -> Result<()> {
        let version = state.schema.version;
        if let Some(other) = state.older_versions.iter().find(|&&other| other >= version) {
            let fault = format!("migrate_state({other}, ..) needs a state_version above {other}");
            return Err(Error::invalid(fault));
        }
        if self.resume_from.is_some() {
            return Err(Error::invalid(
                "a pipeline with state resumes at its checkpoint, so it cannot have resume_from",
            ));
        }
        Ok(())
    }

    fn obstacle_to_exactly_once(&self) -> Option<String> {
        if self.max_age.is_some() {
            return Some(
                "with expire_after, an event can have outputs in one run and none in the next"
                    .into(),
            );
        }
        if self.resume_from.is_some() {
            return Some(
                "if resume_from went back, the outputs would be dropped as duplicates".into(),
            );
        }
        // The other half is left to other groups, redrives and producers.
        let (partitions, mut streams) = (self.stream.partitions(), self.outputs.streams.iter());
        streams.find_map(|stream| {
            let most = stream.backend.remembered_producers()?.div_ceil(2);
            let name = stream.name();
            (partitions > most).then(|| {
                format!(
                    "{name:?} remembers the sequences of {most} source partitions, not {partitions}"
                )
            })
        })
    }

    /// The retry policy of events and hooks.
    pub(crate) fn retry_policy(&self) -> Retry {
        if self.dead_letters.is_some() { self.retry.with_dead_letters() } else { self.retry }
    }

    pub(crate) fn refuses_redrives(&self) -> bool {
        self.state.is_some() && self.outputs.is_exactly_once
    }

    /// The end of the drain time limit that handlers may not use.
    pub(crate) fn commit_reserve(&self) -> Duration {
        (self.drain_time_limit / 4).min(Duration::from_secs(2))
    }

    pub(crate) fn labels(&self) -> Labels {
        self.stream.labels().with("group", &self.group)
    }

    pub(crate) fn name_group(&self, error: Error) -> Error {
        error.context(format_args!("group {:?}", self.group))
    }

    pub(crate) fn locate(&self, partition: u32, error: Error) -> Error {
        self.name_group(self.stream.locate(partition)(error))
    }
}

impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Member")
            .field("stream", &self.stream.name())
            .field("group", &self.group)
            .finish_non_exhaustive()
    }
}
