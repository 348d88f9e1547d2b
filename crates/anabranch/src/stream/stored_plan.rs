//! Which steps a group has. This is a stored format.
//!
//! The first record of the group's plan stream lists the names of its later steps, one on each line.
//! Members that race each append theirs, and so agree on one. [`Note::Plan`] says whether to look.

use std::sync::Arc;
use std::time::Duration;

use anabranch_core::backend::Note;
use anabranch_core::{BatchBuilder, BufferPool, Error, ErrorKind, Result};

use super::companion::{self, Companion};
use super::fetcher::{Fetch, Fetcher};
use super::shared::SharedStream;
use crate::time::deadline;

const HEADING: &str = "steps, version 1";
const APPEND_TIME_LIMIT: Duration = Duration::from_secs(60);

// The values of the note.
const ONE_STEP: u64 = 0;
/// The streams of all steps exist.
const HAS_STEPS: u64 = 1;
/// A reset or a deletion is under way, or was cut off.
const BEING_REMOVED: u64 = 2;
/// The group was reset, so it may take any steps although it has commits.
const WAS_RESET: u64 = 3;

/// The stream that one step of a group reads.
#[derive(Clone)]
pub(crate) struct StepStream {
    /// `None` for the first step, which reads the user's stream.
    pub(crate) name: Option<String>,
    pub(crate) stream: Arc<SharedStream>,
}

#[derive(Clone, Copy)]
pub(crate) struct StoredPlan<'a> {
    pub(crate) source: &'a Arc<SharedStream>,
    pub(crate) group: &'a str,
}

impl StoredPlan<'_> {
    /// The names of the later steps.
    pub(crate) async fn names(self) -> Result<Vec<String>> {
        match self.note().await? {
            HAS_STEPS => self.read().await?.ok_or_else(|| self.missing(Companion::Plan)),
            _ => Ok(Vec::new()),
        }
    }

    /// All steps, in order.
    pub(crate) async fn steps(self) -> Result<Vec<StepStream>> {
        let mut steps = vec![StepStream { name: None, stream: Arc::clone(self.source) }];
        for name in self.names().await? {
            let opened = Companion::Step(&name).open(self.source, self.group).await?;
            let stream = opened.ok_or_else(|| self.missing(Companion::Step(&name)))?;
            steps.push(StepStream { name: Some(name), stream });
        }
        Ok(steps)
    }

    /// The stream of the later step `name`.
    pub(crate) async fn step(self, name: &str) -> Result<Arc<SharedStream>> {
        self.source.check_group(self.group).await?;
        let steps = self.steps().await?;
        if let Some(step) = steps.iter().find(|step| step.name.as_deref() == Some(name)) {
            return Ok(Arc::clone(&step.stream));
        }
        let names = Vec::from_iter(steps.into_iter().filter_map(|step| step.name));
        let message =
            format!("group {:?} has no step {name:?}; it has {}", self.group, describe(&names));
        Err(Error::new(ErrorKind::NotFound, message))
    }

    /// All steps of a member whose later ones are `names`. It stores those if the group is new, and
    /// fails if the group has others.
    pub(crate) async fn establish(self, names: &[String]) -> Result<Vec<StepStream>> {
        let mut note = self.note().await?;
        if note == ONE_STEP && !names.is_empty() && self.has_commits().await? {
            // They may be those of a member that has just stored these steps.
            note = self.note().await?;
            if note == ONE_STEP {
                return Err(self.refusal(&[], names));
            }
        }
        match note {
            ONE_STEP | WAS_RESET if !names.is_empty() => self.create(names).await?,
            WAS_RESET => self.set_note(ONE_STEP).await?,
            BEING_REMOVED => {
                let message = "a reset or a deletion of it is under way, or was cut off and must be run again";
                return Err(Error::new(ErrorKind::InUse, message));
            }
            _ => {}
        }
        let steps = self.steps().await?;
        let stored = Vec::from_iter(steps.iter().filter_map(|step| step.name.clone()));
        if stored == names { Ok(steps) } else { Err(self.refusal(&stored, names)) }
    }

    /// Whether there are later steps, or what a removal has left of them.
    pub(crate) async fn has_steps(self) -> Result<bool> {
        Ok(matches!(self.note().await?, HAS_STEPS | BEING_REMOVED))
    }

    /// Fails with `NotFound` unless there is a group, or a plan that no member has got past.
    pub(crate) async fn check_exists(self) -> Result<()> {
        match self.source.check_group(self.group).await {
            Err(missing) if missing.kind() == ErrorKind::NotFound => {
                self.streams_to_remove().await?.map(drop).ok_or(missing)
            }
            checked => checked,
        }
    }

    /// Deletes the later steps with all that they have stored. No member starts from here on, until
    /// [`finish_reset`](Self::finish_reset) or the group's deletion.
    pub(crate) async fn remove_steps(self) -> Result<()> {
        let Some(steps) = self.streams_to_remove().await? else { return Ok(()) };
        self.set_note(BEING_REMOVED).await?;
        let mut streams = Vec::new();
        for step in steps {
            streams.extend(companion::names_of(&step, self.group));
            streams.push(step);
        }
        streams.push(Companion::Plan.name(self.source.name(), self.group));
        companion::delete(&*self.source.client.backend, streams).await
    }

    pub(crate) async fn finish_reset(self) -> Result<()> {
        self.set_note(WAS_RESET).await
    }

    /// Whether a later step has a member. One that is stopping leaves the first step first.
    pub(crate) async fn has_members(self) -> Result<bool> {
        for name in self.streams_to_remove().await?.unwrap_or_default() {
            let asking = async {
                self.source.client.backend.open(&name).await?.has_members(self.group).await
            };
            match asking.await {
                Ok(false) => {}
                Err(gone) if matches!(gone.kind(), ErrorKind::NotFound | ErrorKind::Damaged) => {}
                answer => return answer,
            }
        }
        Ok(false)
    }

    /// The streams that the later steps read, or `None` if there is no trace of any. It bears with
    /// damage, since a removal is what mends that.
    async fn streams_to_remove(self) -> Result<Option<Vec<String>>> {
        let source = self.source.name();
        let has_steps = match self.has_steps().await {
            Err(damage) if damage.kind() == ErrorKind::Damaged => false,
            noted => noted?,
        };
        match self.read().await {
            Ok(Some(names)) => {
                let stream = |name: &String| Companion::Step(name).name(source, self.group);
                return Ok(Some(names.iter().map(stream).collect()));
            }
            Ok(None) if !has_steps => return Ok(None),
            // The user of a group with one step needs no permission for the plan's stream.
            Err(denied) if denied.kind() == ErrorKind::AccessDenied && !has_steps => {
                return Ok(None);
            }
            Err(error) if error.kind() != ErrorKind::Damaged => return Err(error),
            _ => {}
        }
        let mut listed = companion::list(&*self.source.client.backend, source).await?;
        listed.retain(|name| companion::reader_of(name) == Some(self.group));
        Ok(Some(listed))
    }

    async fn create(self, names: &[String]) -> Result<()> {
        let stream = Companion::Plan.create(self.source, self.group).await?;
        let mut batch = BatchBuilder::new(Vec::new());
        let pushed = batch.push(None, &[], None, |body| {
            body.extend_from_slice(format!("{HEADING}\n{}", names.join("\n")).as_bytes());
            Ok(())
        });
        pushed.map_err(|_| Error::invalid("it has too many steps"))?;
        let batches = vec![batch.finish(&BufferPool::new(0))];
        let mut writer = stream.backend.writer(0, None).await?;
        writer.append(batches, deadline::after(APPEND_TIME_LIMIT)).await?;
        writer.close().await?;
        let stored = self.read().await?.ok_or_else(|| self.missing(Companion::Plan))?;
        if stored != names {
            return Err(self.refusal(&stored, names));
        }
        for name in names {
            let step = Companion::Step(name).create(self.source, self.group).await?;
            // No member sends before the note is set, so such events are from another life of the group.
            if step.ends_of_reading().await?.iter().any(|&end| end > 0)
                && self.note().await? != HAS_STEPS
            {
                let (step, source, group) = (step.name(), self.source.name(), self.group);
                let message = format!(
                    "{step:?} is left from an earlier stream or group of this name; remove it with \
                     `anabranch group delete {source} {group}`"
                );
                return Err(Error::new(ErrorKind::Mismatch, message));
            }
        }
        self.set_note(HAS_STEPS).await
    }

    async fn read(self) -> Result<Option<Vec<String>>> {
        let Some(stream) = Companion::Plan.open(self.source, self.group).await? else {
            return Ok(None);
        };
        let bounds = stream.bounds(0).await?;
        let fetched = Fetcher::between(&stream, 0, bounds.first..bounds.end).await?.next().await;
        let Fetch::Events { batch, .. } = fetched.map_err(stream.locate(0))? else {
            return Ok(None);
        };
        let text = String::from_utf8_lossy(batch.body(0));
        let mut lines = text.lines();
        if lines.next() != Some(HEADING) {
            let message = format!("stream {:?} needs a newer anabranch", stream.name());
            return Err(Error::new(ErrorKind::NewerFormat, message));
        }
        Ok(Some(lines.map(String::from).collect()))
    }

    async fn has_commits(self) -> Result<bool> {
        let backend = &self.source.backend;
        let commits =
            self.source.on_each_partition(|partition| backend.committed(self.group, partition));
        Ok(commits.await?.into_iter().flatten().any(|commit| commit.resume_at > 0))
    }

    async fn note(self) -> Result<u64> {
        Ok(self.source.backend.note(self.group, 0, Note::Plan).await?.unwrap_or(ONE_STEP))
    }

    async fn set_note(self, value: u64) -> Result<()> {
        self.source.backend.set_note(self.group, 0, Note::Plan, value).await
    }

    fn refusal(self, stored: &[String], wanted: &[String]) -> Error {
        let message = format!(
            "it has {}, and this program has {}; use another group, or start this one over with \
             `anabranch group reset {} {}`, which discards its state and all that is between its steps",
            describe(stored),
            describe(wanted),
            self.source.name(),
            self.group
        );
        Error::new(ErrorKind::Mismatch, message)
    }

    fn missing(self, companion: Companion<'_>) -> Error {
        let name = companion.name(self.source.name(), self.group);
        let message = format!("stream {name:?} is gone or empty; reset the group to build it anew");
        Error::new(ErrorKind::Damaged, message)
    }
}

fn describe(names: &[String]) -> String {
    match names {
        [] => "no repartition".into(),
        _ => format!("the steps {names:?}"),
    }
}
