//! What an owner has its partition's task do: hooks, then the pipeline, with redrives in between.

use std::sync::Arc;

use anabranch_core::backend::Reader;
use anabranch_core::{Commit, Result};
use tokio::sync::oneshot;

use super::{Redrive, Supervisor};
use crate::context::{Hook, PoisonEvent, Progress};
use crate::dead_letters::{RedriveReader, pending_redrive};
use crate::failure::until_available;
use crate::group::member::Status;
use crate::runtime::{TaskContext, TaskInput};
use crate::state::Restored;
use crate::stream::{Fetcher, StopConditions};
use crate::time::deadline;

impl Supervisor {
    /// A first owner commits its start before any delivery. Otherwise the next, after a crash,
    /// would fix a later one and skip what came in between.
    pub(super) async fn start(&mut self) -> Result<()> {
        let commit = match self.lease.committed().await? {
            Some(commit) => commit,
            None => {
                let resolving = until_available(|| self.member.start_of(self.partition));
                let Some(resume_at) = self.controls.unless_stopped(resolving).await? else {
                    return Ok(());
                };
                let commit = Commit { resume_at };
                self.lease
                    .commit(commit)
                    .await
                    .map_err(|error| error.context("cannot commit the start"))?;
                commit
            }
        };
        self.member.lost_commits.lock().remove(&self.partition);
        self.progress.begin_at(commit.resume_at);
        self.note_commit(commit);
        Ok(())
    }

    pub(super) async fn work(&mut self) -> Result<()> {
        self.set_status(Status::Busy);
        self.prepare().await?;
        let mut end = self.member.goal.as_ref().and_then(|goal| goal.end_of(self.partition));
        let (controls, mut condemned) = (Arc::clone(&self.controls), None);
        while !controls.must_stop.is_on() {
            controls.must_end.set(false);
            if controls.must_redrive.is_on() {
                controls.must_redrive.set(false);
                self.redrive().await?;
                continue;
            }
            let Some(feed) = self.open_feed(end, condemned.take()).await? else { break };
            if let Err(halt) = self.run_task((self.member.work)(feed)).await {
                condemned = self.go_back(halt).await?;
                continue;
            }
            if controls.must_end.is_on() {
                continue;
            }
            self.commit_by(deadline::after(self.options.drain_time_limit)).await?;
            self.is_done = true;
            self.set_status(Status::Done);
            if end.take().is_none() {
                break;
            }
            let go_on = self.member.go_on.clone();
            self.tend_until(go_on.run_until_cancelled(controls.must_stop.wait_until(true))).await;
        }
        Ok(())
    }

    async fn prepare(&mut self) -> Result<()> {
        let (options, partition) = (Arc::clone(&self.options), self.partition);
        if let Some(hook) = &options.on_gain {
            self.run_hook(hook).await?;
        }
        self.is_gained = true;
        if options.state.is_none() && options.dead_letters.is_some() {
            self.controls.unless_stopped(self.allow_redrives()).await?;
        }
        if let Some(hook) = &options.resume_from {
            let start = self.run_hook(hook).await?;
            let resolving = until_available(|| options.stream.backend.resolve(partition, start));
            self.controls
                .unless_stopped(resolving)
                .await?
                .inspect(|&offset| self.progress.begin_at(offset));
        }
        Ok(())
    }

    /// `None` if a stop came first.
    async fn open_feed(
        &mut self,
        end: Option<u64>,
        condemned: Option<PoisonEvent>,
    ) -> Result<Option<TaskInput>> {
        let restored = self.restore(condemned).await?;
        let opening = async {
            let track = match &self.track {
                Some(track) if restored.is_none() => Arc::clone(track),
                _ => {
                    TaskContext::open(self.context(), &self.progress, &self.options.stream).await?
                }
            };
            self.track.iter().for_each(|earlier| track.go_on_from(earlier));
            let reader = self.lease.reader(self.progress.resume_at()).await?;
            Ok(self.feed(track, restored, reader, end, self.options.stops))
        };
        let feed = self.controls.unless_stopped(opening).await?;
        feed.iter().for_each(|feed| self.track = Some(Arc::clone(&feed.track)));
        Ok(feed)
    }

    /// `None` if a stop came first.
    async fn open_redrive(&mut self, condemned: Option<PoisonEvent>) -> Result<Option<TaskInput>> {
        let restored = self.restore(condemned).await?;
        let (options, partition) = (&self.options, self.partition);
        let opening = async {
            let letters = options.dead_letter_stream().await?;
            let mut offsets =
                until_available(|| pending_redrive(letters, &options.group, partition)).await?;
            // Waiting for dead letters that are not there would hold the partition up for good.
            offsets.end = offsets.end.min(until_available(|| letters.bounds(partition)).await?.end);
            // The state may have more of them than the note says.
            let applied = restored.as_ref().map_or(0, |restored| restored.position.redriven);
            let progress = Arc::new(Progress::new(options, partition));
            progress.begin_at(offsets.start.max(applied.min(offsets.end)));
            let track = TaskContext::open(self.context(), &progress, letters).await?;
            let reader =
                RedriveReader(letters.backend.reader(partition, progress.resume_at()).await?);
            let redrive = Redrive { track: Arc::clone(&track), committed: offsets.start };
            Ok((
                self.feed(
                    track,
                    restored,
                    Box::new(reader),
                    Some(offsets.end),
                    StopConditions::default(),
                ),
                redrive,
            ))
        };
        let feed;
        (feed, self.redrive) = self.controls.unless_stopped(opening).await?.unzip();
        Ok(feed)
    }

    async fn redrive(&mut self) -> Result<()> {
        let (options, mut condemned) = (Arc::clone(&self.options), None);
        let progress = loop {
            let Some(feed) = self.open_redrive(condemned).await? else { return Ok(()) };
            let progress = Arc::clone(&feed.track.progress);
            let Err(halt) = self.run_task((self.member.work)(feed)).await else { break progress };
            progress.report_counts();
            condemned = self.go_back(halt).await?;
        };
        // At a stop, the hand-over commits it.
        while self.redrive.is_some() && !self.controls.must_stop.is_on() {
            match self.commit_by(deadline::after(options.drain_time_limit)).await {
                Ok(()) => self.redrive = None,
                Err(error) if self.is_lost() => return Err(error),
                Err(error) => {
                    tracing::warn!("{}; trying again", self.locate(error));
                    tokio::time::sleep(super::commit::COMMIT_RETRY_INTERVAL).await;
                }
            }
        }
        progress.report_counts();
        Ok(())
    }

    fn feed(
        &self,
        track: Arc<TaskContext>,
        restored: Option<Restored>,
        reader: Box<dyn Reader>,
        end: Option<u64>,
        stops: StopConditions,
    ) -> TaskInput {
        let fetcher =
            Fetcher::new(&track.source, self.partition, reader, track.progress.resume_at())
                .ending_at(end, stops)
                .counting_under(self.labels.clone());
        TaskInput { fetcher, track, restored }
    }

    async fn run_hook<T: Send + 'static>(&mut self, hook: &Hook<T>) -> Result<T> {
        let (hook, handover, context) = (hook.clone(), self.handover(), self.context());
        self.run_for_answer(async move { hook.call_with_retries(handover, &context).await }).await
    }

    pub(super) async fn run_for_answer<T: Send + 'static>(
        &mut self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let (answer, answered) = oneshot::channel();
        self.run_task(async move {
            let _ = answer.send(work.await?);
            Ok(())
        })
        .await?;
        answered.await.map_err(super::ended_early)
    }
}
