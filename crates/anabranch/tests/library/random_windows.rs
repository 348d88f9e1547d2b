//! Each kind of window beside a plain model, through crashes, hand-overs and deposed owners.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anabranch::{Concurrency, ErrorKind, Event, Handle, Retry, Start, Stream, Window};
use anabranch_testkit::*;
use fastrand::Rng;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::runtime::Builder;
use tokio::time::sleep;

use crate::{at, events_of, seconds_of};

const SEEDS: u64 = 18;
const STEPS: u64 = 25;
const EVENTS_PER_STEP: u64 = 24;
const PARTITIONS: u32 = 2;
const KEYS: u8 = 16;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Reading {
    id: u64,
    second: i64,
}

impl Reading {
    const FAR_FUTURE: i64 = 100_000_000_000;

    fn causes_panic(self) -> bool {
        self.id % 150 == 77
    }

    fn is_dead(self) -> bool {
        self.second == Self::FAR_FUTURE || self.causes_panic()
    }
}

/// With enough ballast that a checkpoint takes several appends.
#[derive(Clone, Serialize, Deserialize)]
struct Ids(Vec<u64>, String);

impl Ids {
    fn new() -> Self {
        Self(Vec::new(), "x".repeat(400))
    }

    fn add(&mut self, reading: &Event<Reading>) {
        self.0.push(reading.id);
    }
}

/// Start, end, and the events' ids.
type Closed = (i64, i64, Vec<u64>);

/// In seconds.
#[derive(Clone, Copy, Debug)]
enum Kind {
    Fixed {
        size: i64,
        hop: i64,
        grace: i64,
    },
    Sessions {
        gap: i64,
        grace: i64,
    },
    /// Tumbling windows that also close in silence, so that no model can tell where events go.
    Idle {
        size: i64,
    },
    /// Each event puts out the ids since its key was last empty. The third empties it.
    Keyed {
        expiry: i64,
    },
}

const KINDS: [Kind; 6] = [
    Kind::Fixed { size: 20, hop: 20, grace: 3 },
    Kind::Fixed { size: 25, hop: 10, grace: 0 },
    Kind::Sessions { gap: 6, grace: 9 },
    Kind::Sessions { gap: 8, grace: 0 },
    Kind::Idle { size: 3 },
    Kind::Keyed { expiry: 15 },
];

/// One partition, with no regard for speed.
#[derive(Default)]
struct Model {
    now: Option<i64>,
    open: Vec<(u8, Closed)>,
    outputs: Vec<(u8, Closed)>,
    late: Vec<u64>,
}

impl Model {
    fn take(&mut self, kind: Kind, key: u8, Reading { id, second }: Reading) {
        let now = *self.now.insert(self.now.map_or(second, |now| now.max(second)));
        let (Kind::Fixed { grace: linger, .. }
        | Kind::Sessions { grace: linger, .. }
        | Kind::Keyed { expiry: linger }
        | Kind::Idle { size: linger }) = kind;
        let mut ended: Vec<_> =
            self.open.extract_if(.., |(_, open)| open.1 + linger <= now).collect();
        ended.sort_by_key(|(key, (_, end, _))| (*end, *key));
        if !matches!(kind, Kind::Keyed { .. }) {
            self.outputs.extend(ended);
        }
        let mut take_out = |is_wanted: &dyn Fn(&Closed) -> bool| {
            let taken = self.open.extract_if(.., |(owner, open)| *owner == key && is_wanted(open));
            taken.map(|(_, open)| open).collect::<BTreeSet<_>>()
        };
        let with_id = |taken: BTreeSet<Closed>| -> Vec<_> {
            taken.into_iter().flat_map(|(_, _, ids)| ids).chain([id]).collect()
        };
        let mut joined: Vec<Closed> = match kind {
            Kind::Fixed { size, hop, .. } => (second - size + 1..=second)
                .filter(|start| start % hop == 0)
                .map(|start| (start, start + size, with_id(take_out(&|open| open.0 == start))))
                .collect(),
            Kind::Sessions { gap, .. } => {
                let near = take_out(&|open| open.0 < second + gap && second < open.1);
                let start = near.iter().map(|open| open.0).fold(second, i64::min);
                let end = near.iter().map(|open| open.1).fold(second + gap, i64::max);
                vec![(start, end, with_id(near))]
            }
            Kind::Keyed { .. } | Kind::Idle { .. } => {
                let ids = with_id(take_out(&|_| true));
                self.outputs.push((key, (0, 0, ids.clone())));
                return self.open.extend((ids.len() < 3).then_some((key, (now, now, ids))));
            }
        };
        joined.retain(|(_, end, _)| end + linger > now);
        self.late.extend(joined.is_empty().then_some(id));
        self.open.extend(joined.into_iter().map(|open| (key, open)));
    }
}

struct Run {
    rig: Rig,
    kind: Kind,
    concurrency: Concurrency,
}

impl Run {
    /// The source, the outputs and the late events.
    async fn streams(process: &Process) -> (Stream<Reading>, Stream<Closed>, Stream<Reading>) {
        let named = |name| process.client.stream(name).partitions(3);
        (
            process.builder().partitions(PARTITIONS).json().create().await.unwrap(),
            named("closed").json().create().await.unwrap(),
            named("late").json().create().await.unwrap(),
        )
    }

    async fn join(&self, seed: u64) -> (Process, Handle) {
        let (process, dice) = (self.rig.process(), Mutex::new(Rng::with_seed(seed)));
        process.faults.delay_at_random(seed);
        let (source, closed, late) = Self::streams(&process).await;
        let pipeline = source.group("g").concurrency(self.concurrency).dead_letters();
        let pipeline = pipeline.retry(Retry::fixed(Duration::from_millis(7)).forever());
        let flaky = pipeline.commit_interval(Duration::from_millis(200)).then(move |event| {
            let roll = dice.lock().u64(..30);
            async move {
                sleep(Duration::from_millis(roll / 4)).await;
                if roll == 0 { Err("busy".into()) } else { Ok(*event) }
            }
        });
        let timed = flaky.event_time(|reading| at(reading.second));
        let add = |ids: &mut Ids, reading: &Event<Reading>| {
            ids.add(reading);
            if reading.causes_panic() {
                // With no message, and after the damage is done.
                std::panic::resume_unwind(Box::new(()));
            }
        };
        let span = |seconds| Duration::from_secs(seconds as u64);
        let folded = match self.kind {
            Kind::Fixed { size, hop, grace } => {
                let window = Window::hopping(span(size), span(hop)).grace(span(grace));
                timed.window(window).late_to(&late).fold(Ids::new(), add)
            }
            Kind::Idle { size } => {
                let windows = timed.window(Window::tumbling(span(size))).late_to(&late);
                windows.close_when_idle(Duration::from_millis(100)).fold(Ids::new(), add)
            }
            Kind::Sessions { gap, grace: 0 } => {
                timed.window(Window::session(span(gap))).late_to(&late).fold(Ids::new(), add)
            }
            Kind::Sessions { gap, grace } => timed
                .window(Window::session(span(gap)).grace(span(grace)))
                .late_to(&late)
                .fold_with_merge(Ids::new(), add, |earlier, later| earlier.0.extend(later.0)),
            Kind::Keyed { expiry } => {
                let keyed = timed.stateful(move |state: &mut Option<Ids>, reading| {
                    add(state.get_or_insert_with(Ids::new), &reading);
                    let ids = state.as_ref().unwrap().0.clone();
                    state.take_if(|state| state.0.len() == 3);
                    [(0, 0, ids)]
                });
                let relay = keyed.expire_state_after(span(expiry)).publish(&closed);
                return (process, relay.exactly_once().spawn());
            }
        };
        let plain = folded.map(|window| {
            (seconds_of(window.start), seconds_of(window.end), window.value.0.clone())
        });
        (process, plain.publish(&closed).exactly_once().spawn())
    }
}

/// What the runs have been through, as the state streams show it.
#[derive(Default)]
struct Scars {
    torn_checkpoints: AtomicU64,
    records_of_deposed_owners: AtomicU64,
    moves: AtomicU64,
}

async fn watch(state: Stream<anabranch::Bytes>, scars: Arc<Scars>) {
    let mut reader = state.reader(Start::First).await.unwrap();
    // The last claim's offset, and whether a checkpoint is under way.
    let mut partitions = [(0, false); PARTITIONS as usize];
    while let Some(Ok(record)) = reader.next().await {
        let (claim, is_open) = &mut partitions[record.partition() as usize];
        let count =
            |scar: &AtomicU64, is_one: bool| scar.fetch_add(is_one.into(), Ordering::Relaxed);
        if record[1] == 0 {
            count(&scars.torn_checkpoints, *is_open);
            (*claim, *is_open) = (record.offset(), false);
        } else if record[2..10] == claim.to_le_bytes() {
            count(&scars.moves, record[1] == 3);
            *is_open = record[1] == 1;
        } else {
            count(&scars.records_of_deposed_owners, true);
        }
    }
}

async fn run(seed: u64, scars: &Arc<Scars>) {
    let (mut dice, kind) = (Rng::with_seed(seed), KINDS[seed as usize % KINDS.len()]);
    let concurrency = [Concurrency::per_partition(), Concurrency::per_key(6)][dice.usize(..2)];
    let rig = if dice.bool() { Rig::in_memory() } else { Rig::in_memory().with_gaps() };
    let run = Run { rig, kind, concurrency };
    let (source, closed, late) = Run::streams(&run.rig.process()).await;
    for (tier, capacity) in [(0, 24 << 10), (1, 96 << 10)] {
        let state = run.rig.create_state_stream("g", tier, capacity).await;
        tokio::spawn(watch(state, Arc::clone(scars)));
    }
    let (producer, mut members, mut deposed) =
        (source.producer().await.unwrap(), vec![run.join(seed).await], Vec::new());
    members[0].1.ready().await.unwrap();
    let is_idle = matches!(kind, Kind::Idle { .. });

    for step in 0..STEPS {
        for id in step * EVENTS_PER_STEP..(step + 1) * EVENTS_PER_STEP {
            // From before 1970, and out of order.
            let (pace, disorder) = if is_idle { (16, 2) } else { (2, 16) };
            let delay = dice.i64(0..disorder).min(dice.i64(0..2 * disorder));
            let second = match dice.u8(..200) {
                0 => Reading::FAR_FUTURE,
                _ => id as i64 / pace - 100 - delay,
            };
            let key = dice.u8(..KEYS).min(dice.u8(..KEYS));
            producer.send([key], &Reading { id, second }).await.unwrap();
        }
        sleep(Duration::from_millis(dice.u64(..if is_idle { 3000 } else { 900 }))).await;
        let chosen = dice.usize(..members.len());
        match dice.u8(..8) {
            0..3 => members.swap_remove(chosen).0.faults.kill(),
            3 => {
                // It may meet a panic or a rival's claim with no time left to go back.
                let stopped = members.swap_remove(chosen).1.shutdown().await;
                let kind = stopped.as_ref().err().map(anabranch::Error::kind);
                assert!(
                    matches!(kind, None | Some(ErrorKind::Handler | ErrorKind::Unavailable)),
                    "{stopped:?}"
                );
            }
            4 | 5 => deposed.push_mut(members.swap_remove(chosen)).0.faults.depose(),
            _ => {}
        }
        if members.is_empty() || (members.len() < 3 && dice.bool()) {
            members.push(run.join(dice.u64(..)).await);
        }
    }
    producer.close().await.unwrap();
    caught_up(&source, "g").await;
    sleep(Duration::from_secs(30)).await;

    let (mut models, mut dead) = ([(); PARTITIONS as usize].map(|()| Model::default()), Vec::new());
    let mut late_ids: Vec<_> = events_of(&late).await.iter().map(|reading| reading.id).collect();
    late_ids.sort_unstable();
    for event in events_of(&source).await {
        // A late event never gets to the code that panics.
        match event.is_dead() && !late_ids.contains(&event.id) {
            true => dead.push(event.id),
            false => models[event.partition() as usize].take(kind, event.key().unwrap()[0], *event),
        }
    }
    let letters = dead_letters(&source, "g").await;
    let letters = letters.iter().map(|letter| serde_json::from_slice::<Reading>(letter.event()));
    assert_eq!(letters.map(|letter| letter.unwrap().id).collect::<Vec<_>>(), dead);

    let outputs = events_of(&closed).await.into_iter();
    let outputs = by_key(outputs.map(|event| (event.key().unwrap()[0], event.into_inner())));
    if is_idle {
        assert!(outputs.values().all(|windows| windows.is_sorted_by(|one, next| one.0 < next.0)));
        let folded = outputs.into_values().flatten().flat_map(|(_, _, ids)| ids);
        let mut all: Vec<_> = folded.chain(late_ids).chain(dead).collect();
        all.sort_unstable();
        return assert_eq!(all, numbers(0..STEPS * EVENTS_PER_STEP));
    }
    let wanted_late: BTreeSet<_> = models.iter().flat_map(|model| model.late.clone()).collect();
    assert_eq!(late_ids, Vec::from_iter(wanted_late));
    assert!(
        outputs.len() > 8
            && (!late_ids.is_empty() || !matches!(kind, Kind::Fixed { grace: 3, .. }))
    );
    assert_eq!(outputs, by_key(models.into_iter().flat_map(|model| model.outputs)));
}

fn by_key(outputs: impl Iterator<Item = (u8, Closed)>) -> BTreeMap<u8, Vec<Closed>> {
    let mut all = BTreeMap::<_, Vec<_>>::new();
    outputs.for_each(|(key, output)| all.entry(key).or_default().push(output));
    all
}

#[test]
fn windows_and_state_match_a_model_through_anything() {
    let scars = Arc::<Scars>::default();
    for seed in 0..SEEDS {
        println!("seed {seed}");
        // A runtime of its own, since killed members leave tasks behind.
        let runtime = Builder::new_current_thread().enable_time().start_paused(true).build();
        runtime.unwrap().block_on(run(seed, &scars));
    }
    let Scars { torn_checkpoints, records_of_deposed_owners, moves } = &*scars;
    let counts = [torn_checkpoints, records_of_deposed_owners, moves]
        .map(|scar| scar.load(Ordering::Relaxed));
    assert!(!counts.contains(&0), "{counts:?}");
}
