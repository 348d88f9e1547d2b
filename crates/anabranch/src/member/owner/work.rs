//! What an owner has its partition's task do: hooks, then the pipeline, with redrives in between.

use std::sync::Arc;

use anabranch_core::backend::Reader;
use anabranch_core::{Commit, Result};
use tokio::sync::oneshot;

use super::{Owner, Redrive};
use crate::dead_letters::{RedriveReader, pending_redrive};
use crate::deadline;
use crate::fetcher::{Fetcher, Stops};
use crate::member::Hook;
use crate::member::run::Status;
use crate::outage::outlast;
use crate::pipeline::Feed;
use crate::track::{Progress, Track};

impl Owner {
    /// A first owner commits its start before any delivery. Otherwise the next, after a crash,
    /// would fix a later one and skip what came in between.
    pub(super) async fn start(&mut self) -> Result<()> {
        let commit = match self.lease.committed().await? {
            Some(commit) => commit,
            None => {
                let resolving = outlast(|| self.member.start_of(self.partition));
                let Some(resume_at) = self.unless_stopped(resolving).await? else { return Ok(()) };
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
        let Some(track) = self.prepare().await? else { return Ok(()) };
        let mut end = self.member.goal.as_ref().and_then(|goal| goal.end_of(self.partition));
        let controls = Arc::clone(&self.controls);
        while !controls.must_stop.is_on() {
            controls.must_end.set(false);
            if controls.must_redrive.is_on() {
                controls.must_redrive.set(false);
                self.redrive().await?;
                continue;
            }
            let reader = self.lease.reader(self.progress.resume_at()).await?;
            self.run_pipeline(&track, reader, end, self.settings.stops).await?;
            if controls.must_end.is_on() {
                continue;
            }
            self.commit_by(deadline::after(self.settings.drain_time_limit)).await?;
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

    /// `None` if a stop came first.
    async fn prepare(&mut self) -> Result<Option<Arc<Track>>> {
        let (settings, partition) = (Arc::clone(&self.settings), self.partition);
        if let Some(hook) = &settings.on_gain {
            self.run_hook(hook).await?;
        }
        self.is_gained = true;
        if let Some(hook) = &settings.resume_from {
            let start = self.run_hook(hook).await?;
            let resolving = outlast(|| settings.stream.backend.resolve(partition, start));
            let Some(offset) = self.unless_stopped(resolving).await? else { return Ok(None) };
            self.progress.begin_at(offset);
        }
        let opening =
            Track::open(&settings, &self.controls, &self.progress, &settings.stream, partition);
        self.track = self.unless_stopped(opening).await?;
        Ok(self.track.clone())
    }

    async fn redrive(&mut self) -> Result<()> {
        let (settings, partition) = (Arc::clone(&self.settings), self.partition);
        let opening = async {
            let letters = settings.letter_box().await?;
            let offsets = outlast(|| pending_redrive(letters, &settings.group, partition)).await?;
            let progress = Arc::new(Progress::new(&settings, partition));
            progress.begin_at(offsets.start);
            let track =
                Track::open(&settings, &self.controls, &progress, letters, partition).await?;
            Ok((letters.backend.reader(partition, offsets.start).await?, track, offsets))
        };
        let Some((reader, track, offsets)) = self.unless_stopped(opening).await? else {
            return Ok(());
        };
        self.redrive = Some(Redrive { track: Arc::clone(&track), committed: offsets.start });
        self.run_pipeline(
            &track,
            Box::new(RedriveReader(reader)),
            Some(offsets.end),
            Stops::default(),
        )
        .await?;
        // At a stop, the hand-over commits it.
        while self.redrive.is_some() && !self.controls.must_stop.is_on() {
            match self.commit_by(deadline::after(settings.drain_time_limit)).await {
                Ok(()) => self.redrive = None,
                Err(error) if self.is_lost() => return Err(error),
                Err(error) => {
                    tracing::warn!("{}; trying again", self.locate(error));
                    tokio::time::sleep(super::COMMIT_RETRY_INTERVAL).await;
                }
            }
        }
        track.progress.report_counts();
        Ok(())
    }

    async fn run_pipeline(
        &mut self,
        track: &Arc<Track>,
        reader: Box<dyn Reader>,
        end: Option<u64>,
        stops: Stops,
    ) -> Result<()> {
        let fetcher = Fetcher {
            stream: Arc::clone(&track.source),
            partition: self.partition,
            reader,
            position: track.progress.resume_at(),
            end,
            stops,
            labels: self.labels.clone(),
        };
        self.run_task((self.member.work)(Feed { fetcher, track: Arc::clone(track) })).await
    }

    async fn run_hook<T: Send + 'static>(&mut self, hook: &Hook<T>) -> Result<T> {
        let (settings, controls) = (Arc::clone(&self.settings), Arc::clone(&self.controls));
        let (hook, handover, (answer, answered)) =
            (hook.clone(), self.handover(), oneshot::channel());
        self.run_task(async move {
            let _ = answer.send(hook.call_with_retries(handover, &settings, &controls).await?);
            Ok(())
        })
        .await?;
        answered.await.map_err(super::ended_early)
    }

    pub(super) async fn unless_stopped<T>(
        &self,
        work: impl Future<Output = Result<T>>,
    ) -> Result<Option<T>> {
        tokio::select! {
            biased;
            outcome = work => outcome.map(Some),
            () = self.controls.must_stop.wait_until(true) => Ok(None),
        }
    }
}
