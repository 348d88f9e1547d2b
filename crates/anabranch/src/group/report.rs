//! The health and the metrics of a partition that a member holds.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anabranch_core::{Age, Error, ErrorKind};
use metrics::Gauge;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::member::Member;
use super::status::{Phase, Status};
use crate::Health;
use crate::context::{PartitionContext, Progress};
use crate::observe::log;
use crate::observe::member_status::{Remedy, Trouble, TroubleKind};
use crate::observe::metrics::catalog;
use crate::time::describe_time;

pub(super) const REPORT_INTERVAL: Duration = Duration::from_secs(1);

/// For this long after a retry has begun, or after its time limit, its event still counts as failing.
const USUAL_ATTEMPT_TIME: Duration = Duration::from_secs(5);

pub(super) struct Report {
    member: Arc<Member>,
    partition: Arc<PartitionContext>,
    in_flight: Gauge,
    active: Gauge,
    parked: Gauge,
    watermark: Gauge,
    /// One for each step that feeds this one.
    slowest_inputs: Vec<Gauge>,
    seen: Mutex<Seen>,
}

struct Seen {
    phase: Phase,
    /// Of the latest task. `None` until the hooks have run and the state is read.
    progress: Option<Arc<Progress>>,
    /// Where the partition stood at the last look, and since when work has been waiting there.
    position: u64,
    waiting_since: Instant,
    had_work: bool,
    /// Up, idle or stuck, as of the last look.
    activity: Health,
    /// As of the last look too. Unlike the health, it does not change as time goes by.
    trouble: Option<Trouble>,
    /// Whether the task reads dead letters or stored retries. Orders to skip do not apply to those.
    reads_set_aside: bool,
    is_parked: bool,
    is_ahead: bool,
}

impl Report {
    pub(super) fn open(member: &Arc<Member>, partition: &Arc<PartitionContext>) -> Self {
        let labels = &partition.labels;
        let options = &partition.options;
        let sides = match options.links.senders.len() {
            _ if !options.uses_time() => vec![],
            0 => vec![],
            1 => vec![labels.clone()],
            _ => vec![labels.with("side", "left"), labels.with("side", "right")],
        };
        let report = Self {
            watermark: if options.uses_time() {
                labels.gauge(catalog::WATERMARK_SECONDS)
            } else {
                Gauge::noop()
            },
            slowest_inputs: sides
                .iter()
                .map(|side| side.gauge(catalog::SLOWEST_INPUT_PARTITION))
                .collect(),
            member: Arc::clone(member),
            partition: Arc::clone(partition),
            in_flight: labels.gauge(catalog::IN_FLIGHT_EVENTS),
            active: labels.gauge(catalog::PARTITION_ACTIVE),
            parked: labels.gauge(catalog::PARTITION_PARKED),
            seen: Mutex::new(Seen {
                phase: Phase::Starting,
                progress: None,
                position: 0,
                waiting_since: Instant::now(),
                had_work: true,
                activity: Health::Up,
                trouble: None,
                reads_set_aside: false,
                is_parked: false,
                is_ahead: false,
            }),
        };
        // Present from the start, so that a rate over it sees the first gap.
        labels.counter(catalog::RETENTION_SKIPPED).increment(0);
        labels.counter(catalog::HANDOVERS).increment(1);
        report.active.set(1);
        report.publish();
        report
    }

    pub(super) fn set_phase(&self, phase: Phase) {
        let activity = if phase == Phase::Done { Health::Idle } else { Health::Up };
        let mut seen = self.seen.lock();
        (seen.phase, seen.activity) = (phase, activity);
        drop(seen);
        self.partition.idleness.note_work();
        self.publish();
    }

    /// Of the latest task.
    pub(super) fn progress(&self) -> Option<Arc<Progress>> {
        self.seen.lock().progress.clone()
    }

    pub(super) fn follow(&self, progress: &Arc<Progress>) {
        self.partition.idleness.note_work();
        let earlier = self.seen.lock().progress.replace(Arc::clone(progress));
        earlier.inspect(|earlier| earlier.report_counts());
    }

    /// `group_progress` is that of the group's own stream, which is not the task's in a redrive.
    pub(super) async fn keep_reporting(&self, group_progress: &Progress) -> Infallible {
        let mut parked = self.partition.parked.subscribe();
        let mut last_retry = self.partition.last_retry.subscribe();
        let looking = async {
            loop {
                self.look(group_progress);
                self.publish();
                self.partition.idleness.sleep(REPORT_INTERVAL).await;
            }
        };
        let following = async {
            loop {
                tokio::select! {
                    _ = parked.changed() => {}
                    _ = last_retry.changed() => {}
                }
                self.partition.idleness.note_work();
                self.publish();
            }
        };
        tokio::select! {
            never = looking => never,
            never = following => never,
        }
    }

    fn look(&self, group_progress: &Progress) {
        let (partition, seen) = (&*self.partition, &mut *self.seen.lock());
        let progress = seen.progress.as_deref().unwrap_or(group_progress);
        progress.report_counts();
        self.in_flight.set(progress.in_flight() as f64);
        self.watermark.set(partition.figures().watermark.unwrap_or(0) as f64 / 1000.0);
        let slowest = *partition.slowest_input.lock();
        for (gauge, is_right) in self.slowest_inputs.iter().zip([false, true]) {
            let of_side = slowest.filter(|sender| sender.is_right == is_right);
            gauge.set(of_side.map_or(-1, |sender| i32::from(sender.partition)));
        }

        let position = progress.resume_at();
        let has_moved = std::mem::replace(&mut seen.position, position) != position;
        let has_moved = partition.has_restore_moved.swap(false, Ordering::Relaxed) || has_moved;
        let has_work = seen.progress.is_none() || progress.in_flight() > 0;
        let had_work = std::mem::replace(&mut seen.had_work, has_work);
        if has_moved || !has_work || partition.member.plan.paused.is_on() {
            seen.waiting_since = Instant::now();
        } else if !had_work {
            // The last look at an idle partition may be long ago.
            let since = Instant::now().checked_sub(REPORT_INTERVAL);
            seen.waiting_since =
                since.map_or(seen.waiting_since, |since| since.max(seen.waiting_since));
        }
        let patience =
            partition.options.stuck_after.get().saturating_add(partition.options.longest_hold);
        let ahead = self.describe_watermark_ahead();
        if !std::mem::replace(&mut seen.is_ahead, ahead.is_some()) {
            ahead.iter().for_each(|error| log!(warn, error, "{error}"));
        }
        seen.reads_set_aside = !std::ptr::eq(progress, group_progress);
        seen.trouble = self.find_trouble(ahead.is_some(), seen, progress, patience);
        seen.activity = if let Some(error) = ahead {
            Health::Stuck(error)
        } else if seen.waiting_since.elapsed() > patience {
            Health::Stuck(self.describe_wait(position, seen.waiting_since))
        } else if seen.phase != Phase::Done
            && (has_work || has_moved || progress.oldest_unfinished().is_some())
        {
            Health::Up
        } else {
            Health::Idle
        };
        // Timers and other partitions' clocks make work with no event, and a task that waits for a
        // later step does not see its events come.
        let may_have_work = partition.options.uses_time() || partition.member.plan.is_any_waiting();
        match matches!(seen.activity, Health::Idle)
            && !(has_work || seen.is_parked || may_have_work)
        {
            true => partition.idleness.note_idle_look(),
            false => partition.idleness.note_work(),
        }
    }

    /// No event can take the watermark further ahead than `max_ahead`, so a clock has been wrong.
    fn describe_watermark_ahead(&self) -> Option<Error> {
        let (options, watermark) = (&self.partition.options, &self.partition.watermark);
        let watermark = watermark.load(Ordering::Relaxed);
        let ahead = watermark.saturating_sub_unsigned(options.stream.now().0);
        (options.uses_time() && ahead > options.time.max_ahead).then(|| {
            let message = format!(
                "its event time is {}, which is {} ahead of the clock, so new events count as late. \
                 A clock is wrong, or has been; wait until then, or reset the group",
                describe_time(watermark),
                Age::from(Duration::from_secs(ahead.unsigned_abs() / 1000))
            );
            self.partition.locate(Error::new(ErrorKind::Mismatch, message))
        })
    }

    fn describe_wait(&self, position: u64, since: Instant) -> Error {
        let waited = Age::from(Duration::from_secs(since.elapsed().as_secs()));
        let message = format!("it has not got past offset {position} for {waited}");
        let stuck = Error::new(ErrorKind::TimedOut, message).with_offset(position);
        // The failure that began the wait may have come just before the last look.
        let retry = self.partition.last_retry.borrow().clone();
        let cause = retry.filter(|retry| retry.failed_at + REPORT_INTERVAL >= since);
        self.partition
            .locate(cause.map(|retry| retry.cause).into_iter().fold(stuck, Error::caused_by))
    }

    fn find_trouble(
        &self,
        is_ahead: bool,
        seen: &Seen,
        progress: &Progress,
        patience: Duration,
    ) -> Option<Trouble> {
        let (partition, waited) = (self.partition.index, seen.waiting_since.elapsed());
        let is_stuck = is_ahead || waited > patience;
        let kind = if is_stuck { TroubleKind::Stuck } else { TroubleKind::Retrying };
        // Nothing says that a retry has succeeded, but then no other follows it.
        let attempt_time = self
            .partition
            .options
            .time_limit
            .unwrap_or_default()
            .saturating_add(USUAL_ATTEMPT_TIME);
        let retry = self.partition.last_retry.borrow().clone().filter(|retry| {
            let is_passed = !seen.reads_set_aside
                && retry.cause.offset().is_some_and(|offset| offset < seen.position);
            waited >= REPORT_INTERVAL && retry.retry_at.elapsed() <= attempt_time && !is_passed
        });
        let (error, offset) = match retry {
            _ if is_ahead => {
                ("its event time is ahead of the clock, so new events count as late", None)
            }
            Some(retry) => return Some(Trouble::new(partition, kind, &retry.cause)),
            None if !is_stuck => return None,
            None if seen.progress.is_none() => {
                ("it is still running its hooks or restoring its state", None)
            }
            None => {
                ("its work has not finished", Some(seen.position).filter(|_| !seen.reads_set_aside))
            }
        };
        // With several events under way, any of them may be the one that hangs.
        let remedy = offset.filter(|_| progress.in_flight() == 1).map(|_| Remedy::SkipAndRestart);
        Some(Trouble { partition, kind, offset, error: error.into(), remedy })
    }

    fn publish(&self) {
        let (partition, seen) = (&*self.partition, &mut *self.seen.lock());
        let parked = partition.parked.borrow().clone().map(|error| partition.locate(error));
        if !std::mem::replace(&mut seen.is_parked, parked.is_some())
            && let Some(error) = parked.as_ref().filter(|_| !partition.controls.must_stop.is_on())
        {
            log!(error, error, "{error}; the partition is parked");
        }
        self.parked.set(u8::from(seen.is_parked));
        let retry = partition.last_retry.borrow().clone();
        let outage =
            retry.filter(|retry| retry.is_of_storage() && Instant::now() <= retry.retry_at);
        let mut trouble = match (&*partition.parked.borrow(), &outage) {
            (Some(error), _) => Some(Trouble::new(partition.index, TroubleKind::Parked, error)),
            (_, Some(retry)) => {
                Some(Trouble::new(partition.index, TroubleKind::Stuck, &retry.cause))
            }
            _ => seen.trouble.clone().filter(|_| seen.phase != Phase::Done),
        };
        if let Some(trouble) = trouble.as_mut().filter(|_| seen.reads_set_aside) {
            trouble.remedy.take_if(|remedy| *remedy == Remedy::Skip);
        }
        let health = match (parked, outage, &seen.activity) {
            (Some(error), ..) => Health::Parked(error),
            (_, Some(retry), Health::Up | Health::Idle) => {
                Health::Stuck(partition.locate(retry.cause))
            }
            (.., activity) => activity.clone(),
        };
        let status = Status { phase: seen.phase, health, trouble, figures: partition.figures() };
        self.member.statuses.send_modify(|all| drop(all.insert(partition.index, status)));
    }
}

impl Drop for Report {
    /// The next owner reports from here on, perhaps from another process.
    fn drop(&mut self) {
        self.seen.get_mut().progress.iter().for_each(|progress| progress.report_counts());
        for gauge in [&self.in_flight, &self.parked, &self.active, &self.watermark] {
            gauge.set(0);
        }
        self.slowest_inputs.iter().for_each(|gauge| gauge.set(-1));
        self.member.statuses.send_modify(|all| drop(all.remove(&self.partition.index)));
    }
}
