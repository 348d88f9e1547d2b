//! How a step is connected to the others of its pipeline.

use std::sync::Arc;

use crate::stream::{Role, SharedStream, StepStream};

/// The builders give it its role, and the plan fills in the rest.
pub(crate) struct Links {
    /// `None` in the first step.
    pub(crate) role: Option<Role>,
    /// The pipeline's group, as users know it.
    pub(crate) group: String,
    /// The users' streams that the pipeline reads. The first is the one that it began with.
    pub(crate) sources: Vec<Arc<SharedStream>>,
    /// Which of those the step reads, if it reads one.
    pub(crate) source_number: u8,
    /// The steps that feed it, by their places in the plan: none, one, or a left and a right one.
    pub(crate) feeders: Vec<usize>,
    /// How many partitions each of those has.
    pub(crate) senders: Vec<u32>,
    /// All steps whose values can reach it, each after those that feed it.
    pub(crate) upstream: Vec<StepStream>,
}

impl Links {
    pub(super) fn new(source: &Arc<SharedStream>, group: &str) -> Self {
        Self {
            role: None,
            group: group.into(),
            sources: vec![Arc::clone(source)],
            source_number: 0,
            feeders: Vec::new(),
            senders: Vec::new(),
            upstream: Vec::new(),
        }
    }
}

/// What a step knows of the one that it feeds.
#[derive(Clone, Copy, Default)]
pub(crate) struct NextStep {
    pub(crate) has_keyed_state: bool,
    /// It, or a step after it, waits for the watermark.
    pub(crate) needs_clocks: bool,
    /// This step is the second of two that feed it.
    pub(crate) is_fed_from_right: bool,
    /// How many partitions feed it, of both steps, and how many producer names they need.
    pub(crate) senders: u32,
    pub(crate) producer_names: u32,
}
