//! The options of one step of a member. They do not change once it runs.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use anabranch_core::{Batch, Error, NameKind, Result, Start};

use super::concurrency::Concurrency;
use super::hook::Hook;
use super::links::{Links, NextStep};
use super::setting::Setting;
use crate::codec::step_record::{Head, SourceEvent};
use crate::observe::Labels;
use crate::retry_later::RetrySchedule;
use crate::state::{Kind, Schema};
use crate::stream::{Role, SharedStream, StopConditions};
use crate::time::DEFAULT_MAX_AHEAD;
use crate::{Pattern, Retry};

type Rekey = dyn Fn(&Batch) -> Batch + Send + Sync;

pub(crate) struct Options {
    /// What the step reads. In a later step, the source stands in for that until the plan is open.
    pub(crate) stream: Arc<SharedStream>,
    /// The group that commits there. An input's is not the pipeline's.
    pub(crate) group: String,
    /// `None` in the first step.
    pub(crate) step: Option<String>,
    pub(crate) links: Links,
    /// The names of the types of the events and of the whole pipeline, to tell pipelines apart.
    pub(crate) event_type: &'static str,
    pub(crate) step_type: &'static str,
    /// `None` for the pipeline's in an input, and otherwise for the first event.
    pub(crate) start: Option<Start>,
    pub(crate) stops: StopConditions,
    pub(crate) limit: Option<u64>,
    pub(crate) rekey: Option<Box<Rekey>>,
    pub(crate) patterns: Vec<Pattern>,
    pub(crate) max_age: Option<Duration>,

    pub(crate) concurrency: Concurrency,
    /// The shortest time between two attempts, over all partitions.
    pub(crate) attempt_interval: Option<Duration>,
    pub(crate) buffer_bytes: Setting<usize>,

    pub(crate) retry: Setting<Retry>,
    pub(crate) retry_later: RetrySchedule,
    pub(crate) time_limit: Option<Duration>,
    /// How many may come in a row, if the group has them.
    pub(crate) dead_letters: Option<u32>,
    pub(crate) stuck_after: Setting<Duration>,
    /// How long the sink may hold an event on purpose.
    pub(crate) longest_hold: Duration,

    pub(crate) time: TimeOptions,
    pub(crate) state: Option<StateOptions>,
    pub(crate) outputs: Outputs,

    pub(crate) commit_interval: Setting<Duration>,
    pub(crate) drain_time_limit: Setting<Duration>,
    pub(crate) resume_from: Option<Hook<Start>>,
    pub(crate) on_gain: Option<Hook<()>>,
    pub(crate) on_loss: Option<Hook<()>>,
    /// A mistake in building the pipeline, kept until there is a caller to tell.
    pub(crate) misuse: Option<Error>,
}

#[derive(Clone, Copy)]
pub(crate) struct TimeOptions {
    /// Whether `event_time` has been given.
    pub(crate) is_given: bool,
    /// It is a stage of this step, with others after it.
    pub(crate) is_stage: bool,
    /// In milliseconds.
    pub(crate) max_ahead: i64,
    pub(crate) idle_after: Setting<Duration>,
    /// In a step that reads a user's stream: a partition with nothing to read follows the clocks of the others.
    pub(crate) follows_others: bool,
    pub(crate) closes_at_end: bool,
    /// For a mirror: time order goes by each event's source clock, and no event is late. That merges
    /// the source partitions by time, and keeps the order within each.
    pub(crate) orders_by_clock: bool,
}

/// What a member knows of its state before it decodes any.
pub(crate) struct StateOptions {
    pub(crate) schema: Schema,
    /// The older versions that it can migrate.
    pub(crate) older_versions: Vec<u32>,
    pub(crate) closes_when_idle: bool,
    /// Whether the watermark has any effect on the state.
    pub(crate) uses_time: bool,
}

pub(crate) struct Outputs {
    pub(crate) streams: Vec<Arc<SharedStream>>,
    /// If the step ends in a repartition. The first of the streams is then that step's.
    pub(crate) next_step: Option<NextStep>,
    pub(crate) is_exactly_once: bool,
    pub(crate) keeps_headers: bool,
}

impl Options {
    pub(crate) fn new(stream: Arc<SharedStream>, group: String, event_type: &'static str) -> Self {
        Self {
            links: Links::new(&stream, &group),
            stream,
            group,
            step: None,
            event_type,
            step_type: "",
            start: None,
            stops: StopConditions::default(),
            limit: None,
            rekey: None,
            patterns: Vec::new(),
            max_age: None,
            concurrency: Concurrency::default(),
            attempt_interval: None,
            buffer_bytes: Setting::Default(8 << 20),
            retry: Setting::Default(Retry::default()),
            retry_later: RetrySchedule::default(),
            time_limit: None,
            dead_letters: None,
            stuck_after: Setting::Default(Duration::from_secs(30)),
            longest_hold: Duration::ZERO,
            time: TimeOptions {
                is_given: false,
                is_stage: false,
                max_ahead: DEFAULT_MAX_AHEAD,
                idle_after: Setting::Default(Duration::from_secs(5)),
                follows_others: false,
                closes_at_end: false,
                orders_by_clock: false,
            },
            state: None,
            outputs: Outputs {
                streams: Vec::new(),
                next_step: None,
                is_exactly_once: false,
                keeps_headers: true,
            },
            commit_interval: Setting::Default(Duration::from_secs(1)),
            drain_time_limit: Setting::Default(Duration::from_secs(20)),
            resume_from: None,
            on_gain: None,
            on_loss: None,
            misuse: None,
        }
    }

    /// The options that hold on after a repartition, for the step `name` that it begins.
    pub(crate) fn for_next_step(&self, name: String, role: Role, event_type: &'static str) -> Self {
        let mut fresh = Self::new(Arc::clone(&self.stream), self.group.clone(), event_type);
        fresh.links.role = Some(role);
        let time = TimeOptions { is_stage: false, ..self.time };
        let Self { start, stops, limit, concurrency, buffer_bytes, retry, time_limit, .. } = *self;
        let Self { dead_letters, stuck_after, commit_interval, drain_time_limit, .. } = *self;
        Self {
            step: Some(name),
            start,
            stops,
            limit,
            concurrency,
            buffer_bytes,
            retry,
            retry_later: self.retry_later.inherited(),
            time_limit,
            dead_letters,
            stuck_after,
            time,
            commit_interval,
            drain_time_limit,
            ..fresh
        }
    }

    /// For a step on the right of a join: takes from the `left` what it has not been given.
    pub(crate) fn inherit_from(&mut self, left: &Self) {
        self.buffer_bytes = self.buffer_bytes.or(left.buffer_bytes);
        self.retry = self.retry.or(left.retry);
        self.stuck_after = self.stuck_after.or(left.stuck_after);
        self.commit_interval = self.commit_interval.or(left.commit_interval);
        self.drain_time_limit = self.drain_time_limit.or(left.drain_time_limit);
        if self.retry_later.delays.is_empty() {
            self.retry_later = left.retry_later.inherited();
        }
        self.time_limit = self.time_limit.or(left.time_limit);
        self.dead_letters = self.dead_letters.or(left.dead_letters);
    }

    pub(crate) fn check(&self) -> Result<()> {
        NameKind::Group.check(&self.group)?;
        let is_zero = [
            ("commit_interval", self.commit_interval.get().is_zero()),
            ("drain_time_limit", self.drain_time_limit.get().is_zero()),
            ("attempt_time_limit", self.time_limit == Some(Duration::ZERO)),
            ("buffer_bytes", self.buffer_bytes.get() == 0),
            ("concurrency", self.concurrency.at_once() == Some(0)),
        ];
        if let Some((option, _)) = is_zero.into_iter().find(|(_, is_zero)| *is_zero) {
            return Err(Error::invalid(format!("{option} must be above zero")));
        }
        if let Some(obstacle) =
            self.obstacle_to_exactly_once().filter(|_| self.outputs.is_exactly_once)
        {
            let promise = match self.outputs.next_step {
                Some(_) => "repartition cannot relay each event exactly once",
                None => "exactly_once cannot be kept",
            };
            return Err(Error::invalid(format!("{promise}: {obstacle}")));
        }
        if self.is_later_step() && self.resume_from.is_some() {
            return Err(Error::invalid("resume_from cannot follow a repartition"));
        }
        self.check_retry_later()?;
        self.state.iter().try_for_each(|state| self.check_state(state))?;
        self.misuse.clone().map_or(Ok(()), Err)
    }

    fn check_retry_later(&self) -> Result<()> {
        let RetrySchedule { delays, is_inherited } = &self.retry_later;
        if !delays.is_empty() && !is_inherited && self.has_keyed_state() {
            return Err(Error::invalid(
                "retry_later cannot be in a step with state, whose events must come in the same order \
                 each time; put a repartition between the stage that fails and the state, or for \
                 windows and joins use retry",
            ));
        }
        if !self.retry_delays().is_empty() && self.retry.get() == self.retry.get().forever() {
            return Err(Error::invalid(
                "with Retry::forever, retry_later would never come into play",
            ));
        }
        self.retry_later.check()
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
        let (partitions, mut streams) = (self.stream.partitions(), self.outputs.streams.iter());
        let rounds = self.retry_delays().len() as u32;
        if let Some(NextStep { senders, producer_names: names, .. }) = self.outputs.next_step
            && let Some(most) = streams.next()?.backend.remembered_producers()
            && names > most
        {
            return Some(format!(
                "{senders} partitions need {names} producer names, and the broker remembers {most}"
            ));
        }
        // The other half is left to other groups, redrives and producers.
        streams.find_map(|stream| {
            let most = stream.backend.remembered_producers()?.div_ceil(2) / (1 + rounds);
            let name = stream.name();
            let because = if rounds > 0 { ", with these rounds of retry_later" } else { "" };
            (partitions > most).then(|| {
                format!(
                    "{name:?} remembers the sequences of {most} source partitions, not {partitions}{because}"
                )
            })
        })
    }

    /// A partition sends its events to the next step under one name, and under one more each its clock, its
    /// redrives and each round of retries.
    pub(crate) fn producer_names(&self, sends_clocks: bool) -> u32 {
        let has_redrives = self.dead_letters.is_some() && !self.has_exactly_once_state();
        let more =
            u32::from(sends_clocks) + u32::from(has_redrives) + self.retry_delays().len() as u32;
        self.stream.partitions() * (1 + more)
    }

    /// Whether it reads what earlier steps have sent, and not a stream of the user's.
    #[inline]
    pub(crate) fn is_later_step(&self) -> bool {
        matches!(self.links.role, Some(Role::Repartition | Role::Join))
    }

    /// The delays of `retry_later`. A step with state does without those that it has inherited.
    pub(crate) fn retry_delays(&self) -> &[Duration] {
        if self.has_keyed_state() { &[] } else { &self.retry_later.delays }
    }

    /// How an event is retried in place. With `retry_later`, it is by default not.
    pub(crate) fn retry_policy(&self) -> Retry {
        let is_put_off = !self.retry_delays().is_empty() && !self.retry.is_given();
        if is_put_off { Retry::none() } else { self.retry_without_rounds() }
    }

    pub(crate) fn retry_without_rounds(&self) -> Retry {
        let retry = self.retry.get();
        if self.dead_letters.is_some() { retry.with_dead_letters() } else { retry }
    }

    /// Whether it has a stateful stage. A step with none may still checkpoint its clock.
    pub(crate) fn has_keyed_state(&self) -> bool {
        self.state.as_ref().is_some_and(|state| state.schema.kind != Kind::ClockOnly)
    }

    pub(crate) fn has_exactly_once_state(&self) -> bool {
        self.has_keyed_state() && self.outputs.is_exactly_once
    }

    pub(crate) fn sends_clocks(&self) -> bool {
        self.outputs.next_step.is_some_and(|next| next.needs_clocks)
    }

    /// Whether its watermark has any effect, in this step or a later one.
    pub(crate) fn uses_time(&self) -> bool {
        self.sends_clocks() || self.state.as_ref().is_some_and(|state| state.uses_time)
    }

    pub(crate) fn has_end(&self) -> bool {
        self.stops.at_end || self.stops.at_time.is_some()
    }

    pub(crate) fn has_end_or_limit(&self) -> bool {
        self.has_end() || self.limit.is_some()
    }

    pub(crate) fn is_one_of_several_steps(&self) -> bool {
        self.step.is_some() || self.outputs.next_step.is_some()
    }

    /// Whether its tasks go on after their last event, until the whole group has reached its end.
    /// They may still have a clock to move or windows to close, and a later step's end is not even
    /// known until the step before has finished.
    pub(crate) fn outlasts_input(&self) -> bool {
        self.has_end()
            && (self.is_one_of_several_steps()
                || self.time.follows_others
                || self.time.closes_at_end)
    }

    /// The stream that the pipeline began with.
    pub(crate) fn source(&self) -> &Arc<SharedStream> {
        &self.links.sources[0]
    }

    /// The source event that a later step's `record` came from, and the name of its stream.
    pub(crate) fn source_of(&self, record: &[u8]) -> Option<(&str, SourceEvent)> {
        let event = self.is_later_step().then(|| Head::decode(record))??.0.source?;
        Some((self.links.sources.get(usize::from(event.stream))?.name(), event))
    }

    /// How a command names this step.
    pub(crate) fn command_arguments(&self) -> String {
        let step = self.step.as_ref().map_or_else(String::new, |step| format!(" --step {step}"));
        format!("{} {}{step}", self.source().name(), self.links.group)
    }

    /// The end of the drain time limit that handlers may not use.
    pub(crate) fn commit_reserve(&self) -> Duration {
        (self.drain_time_limit.get() / 4).min(Duration::from_secs(2))
    }

    pub(crate) fn labels(&self) -> Labels {
        self.source().labels().with("group", &self.links.group).of_step(self.step.as_deref())
    }

    pub(crate) fn name_group(&self, error: Error) -> Error {
        let error = self.step.iter().fold(error, |error, step| error.in_step(step));
        error.in_group(self.source().name(), &self.links.group)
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
