//! A whole pipeline as its steps: settling what they need of each other, and opening their streams.

use std::sync::Arc;

use anabranch_core::{Error, NameKind, Result, Start};

use crate::context::{MemberContext, NextStep, Options, PlanContext, StateOptions};
use crate::runtime::Step;
use crate::state::Kind;
use crate::stream::{Companion, StopConditions, StoredPlan};

/// Leaves room for a partition's number in a file's or a broker's name.
const LONGEST_STREAM_NAME: usize = 250;

pub(crate) struct PlanStep {
    pub(crate) options: Options,
    pub(crate) step: Arc<dyn Step>,
}

impl PlanStep {
    pub(crate) fn new(options: Options, step: impl Step + 'static) -> Self {
        let options = Options { step_type: std::any::type_name_of_val(&step), ..options };
        Self { options, step: Arc::new(step) }
    }
}

/// A step that is about to run.
pub(crate) type OpenStep = (Arc<MemberContext>, Arc<dyn Step>);

/// It has at least one step.
pub(crate) struct Plan(pub(crate) Vec<PlanStep>);

impl Plan {
    pub(crate) fn new(mut steps: Vec<PlanStep>, last: PlanStep) -> Self {
        // These hold for the whole pipeline, and each repartition has carried them on to the last step.
        let Options { start, stops, limit, time, .. } = last.options;
        let has_end = last.options.has_end() || limit.is_some();
        steps.push(last);
        let mut next = NextStep::default();
        for PlanStep { options, .. } in steps.iter_mut().rev() {
            options.outputs.next_step = options.outputs.next_step.and(Some(next));
            (options.time.idle_after, options.time.closes_at_end) =
                (time.idle_after, time.closes_at_end);
            let state = options.state.as_ref();
            next.has_keyed_state = options.has_keyed_state();
            next.needs_clocks |= state.is_some_and(|state| state.uses_time);
            if options.step.is_some() {
                // Backpressure keeps retention from a step's unread events, so a gap is a loss.
                options.stops =
                    StopConditions { at_end: has_end, at_time: None, if_overtaken: true };
                (options.start, options.limit) = (Start::First, None);
                continue;
            }
            (options.start, options.stops, options.limit) = (start, stops, limit);
            // Windows and expiry in a pipeline of one step go by their own partition's clock alone.
            options.time.follows_others =
                options.sends_clocks() || state.is_some_and(waits_for_time);
        }
        Self(steps)
    }

    pub(crate) fn first(&self) -> &Options {
        &self.0[0].options
    }

    /// Checks the steps, and gives each the streams that it reads and writes.
    pub(crate) async fn connect(mut self) -> Result<Vec<PlanStep>> {
        let names = self.check()?;
        let first = self.first();
        let stored = StoredPlan { source: &first.stream, group: &first.group };
        let streams = stored.establish(&names).await.map_err(|error| first.name_group(error))?;
        let streams = Vec::from_iter(streams.into_iter().map(|step| step.stream));
        for (index, PlanStep { options, .. }) in self.0.iter_mut().enumerate() {
            options.stream = Arc::clone(&streams[index]);
            options.upstream = streams[..index].to_vec();
            if let Some(next) = streams.get(index + 1) {
                options.outputs.streams[0] = Arc::clone(next);
            }
        }
        Ok(self.0)
    }

    pub(crate) async fn open(self, context: Arc<PlanContext>) -> Result<Vec<OpenStep>> {
        let open = |PlanStep { options, step }| (MemberContext::new(options, &context, None), step);
        Ok(self.connect().await?.into_iter().map(open).collect())
    }

    /// Returns the names of the later steps.
    fn check(&self) -> Result<Vec<String>> {
        let (first, mut names) = (self.first(), Vec::new());
        if first.time.closes_at_end && !first.has_end() {
            return Err(Error::invalid(
                "close_at_end needs an end: use run_to_end, until_end or until",
            ));
        }
        let mut is_any_held_in_silence = false;
        for PlanStep { options, .. } in &self.0 {
            if let Some(state) = &options.state {
                if state.closes_when_idle && is_any_held_in_silence {
                    return Err(Error::invalid(
                        "close_when_idle would make late what an earlier step holds back while no \
                         events come; it can only follow windows that close when idle too",
                    ));
                }
                let waits = state.schema.shape.is_some() || waits_for_time(state);
                is_any_held_in_silence |= waits && !state.closes_when_idle;
            }
            let Some(name) = &options.step else {
                options.check()?;
                continue;
            };
            NameKind::Step.check(name)?;
            options.check().map_err(|error| error.in_step(name))?;
            if names.contains(name) {
                return Err(Error::invalid(format!("two steps are named {name:?}")));
            }
            let stream = Companion::Step(name).name(first.stream.name(), &first.group);
            let longest = Companion::DeadLetters.name(&stream, &first.group);
            if longest.len() > LONGEST_STREAM_NAME {
                return Err(Error::invalid(format!(
                    "step {name:?} needs the stream {longest:?}, whose name is over \
                     {LONGEST_STREAM_NAME} characters; shorten the step's or the group's name"
                )));
            }
            names.push(name.clone());
        }
        Ok(names)
    }
}

/// Whether the stage has timers or time order.
fn waits_for_time(state: &StateOptions) -> bool {
    state.schema.kind == Kind::Process || state.schema.order_grace.is_some()
}
