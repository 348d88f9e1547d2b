//! Random plans of several steps beside a plain model, over inputs that are out of order, skewed and
//! partly empty, through random speeds, hand-overs, crashes and deposed owners.

use std::collections::BTreeMap;
use std::time::Duration;

use anabranch::{Concurrency, Event, Handle, Pipeline, Relay, Repartitioned, Window, Windowed};
use anabranch_testkit::*;
use fastrand::Rng;
use tokio::runtime::Builder;
use tokio::time::sleep;

use crate::trips::{Row, Streams, Trip};
use crate::unlucky_members::UnluckyMembers;
use crate::{at, seconds_of};

const SEEDS: u64 = 30;
const ROUNDS: i64 = 12;
const TRIPS_PER_ROUND: i64 = 25;
const PARTITIONS: u32 = 4;
const SILENCE: i64 = 9;

fn seconds(count: i64) -> Duration {
    Duration::from_secs(count as u64)
}

/// What follows the last of a plan's stateless steps. Lengths are in seconds.
#[derive(Clone, Copy, Debug)]
enum Ending {
    Hopping {
        size: i64,
        hop: i64,
    },
    /// Tumbling windows, whose counts are summed up under another key in longer ones.
    TwoWindows,
    /// In time order: each trip with its destination's last one, and a timer for a silence.
    Timers,
    Sessions,
    /// In time order, then another key, and in time order again.
    TwoOrders,
}

#[derive(Clone, Copy, Debug)]
struct Plan {
    /// How many steps only pass the trips on, under keys that mix them up.
    hops: u8,
    grace: i64,
    ending: Ending,
    concurrency: Concurrency,
    idle_after: Duration,
}

impl Plan {
    /// It drops some trips and doubles others, after their times have been read.
    fn copies_of(trip: Trip) -> Vec<Trip> {
        let second = Trip { id: -trip.id, to: trip.to / 2, ..trip };
        [vec![], vec![trip, second], vec![trip]][(trip.id % 11).min(2) as usize].clone()
    }

    fn build(self, streams: &Streams, speed: u64) -> Relay {
        let dawdle = move |trip: Event<Trip>| async move {
            let pause = (speed >> (2 * trip.partition())) % 4 * 15;
            sleep(Duration::from_millis(pause)).await;
            Ok(trip.into_inner())
        };
        let source =
            streams.trips.group("g").concurrency(self.concurrency).idle_after(self.idle_after);
        let copied = source
            .event_time(|trip| at(trip.second))
            .then(dawdle)
            .flat_map(|trip| Self::copies_of(*trip));
        let key_of = move |hop: u8| {
            move |trip: &Event<Trip>| match hop == self.hops {
                true => [trip.to],
                false => [(trip.id.unsigned_abs() % 7) as u8 + hop],
            }
        };
        let mut pipeline = copied.repartition("hop-0", key_of(0));
        for hop in 1..=self.hops {
            pipeline = pipeline.then(dawdle).repartition(format!("hop-{hop}"), key_of(hop));
        }
        self.end(pipeline, streams).exactly_once()
    }

    fn end(
        self,
        pipeline: Pipeline<Repartitioned<Trip>>,
        Streams { rows, late, .. }: &Streams,
    ) -> Relay {
        let row_of = |window: Event<Windowed<Row>>| {
            let bounds =
                [window.key().unwrap()[0].into(), seconds_of(window.start), seconds_of(window.end)];
            [&bounds[..], &window.value].concat()
        };
        let (grace, add_id) =
            (seconds(self.grace), |ids: &mut Row, trip: &Event<Trip>| ids.push(trip.id));
        let link =
            |last: &mut Option<i64>, trip: &Trip| vec![last.replace(trip.id).unwrap_or(0), trip.id];
        match self.ending {
            Ending::Hopping { size, hop } => pipeline
                .window(Window::hopping(seconds(size), seconds(hop)).grace(grace))
                .late_to(late)
                .fold(Row::new(), |ids, trip| {
                    ids.insert(ids.partition_point(|id| *id < trip.id), trip.id);
                })
                .map(row_of)
                .publish(rows),
            Ending::TwoWindows => pipeline
                .window(Window::tumbling(seconds(5)).grace(grace))
                .late_to(late)
                .fold(0, |count: &mut i64, _| *count += 1)
                .repartition("by-parity", |window| [window.key().unwrap()[0] % 2])
                .window(Window::tumbling(seconds(20)))
                .fold(vec![0], |sum, window| sum[0] += window.value)
                .map(row_of)
                .publish(rows),
            Ending::Timers => pipeline
                .in_time_order(grace)
                .late_to(late)
                .process(move |last, trip, context| {
                    context.emit(link(last, &trip));
                    context.set_timer(at(trip.second + SILENCE));
                })
                .on_timer(|last, _, context| context.emit(vec![last.take().unwrap()]))
                .publish(rows),
            Ending::Sessions => pipeline
                .in_time_order(grace)
                .late_to(late)
                .window(Window::session(seconds(SILENCE)))
                .fold(Row::new(), add_id)
                .map(row_of)
                .publish(rows),
            Ending::TwoOrders => pipeline
                .in_time_order(grace)
                .late_to(late)
                .stateful(move |last, trip| [link(last, &trip)])
                .filter(|pair| pair[1] > 0)
                .repartition("all", |_| "")
                .in_time_order(Duration::ZERO)
                .stateful(|last: &mut Option<i64>, pair| {
                    [vec![last.replace(pair[1]).unwrap_or(0), pair[0], pair[1]]]
                })
                .publish(rows),
        }
    }

    /// The rows and the late ids, sorted.
    fn model(self, input: &[(u32, Trip)]) -> (Vec<Row>, Vec<i64>) {
        let (mut clocks, mut trips) = (BTreeMap::new(), Vec::new());
        for (order, &(partition, trip)) in input.iter().enumerate() {
            let clock = clocks.entry(partition).or_insert(trip.second);
            *clock = trip.second.max(*clock);
            let (place, closed) = ((trip.second, partition, order), *clock - self.grace);
            trips.extend(Self::copies_of(trip).into_iter().map(|copy| (place, closed, copy)));
        }
        trips.sort_by_key(|&(place, ..)| place);
        let (size, hop) = match self.ending {
            Ending::Hopping { size, hop } => (size, hop),
            Ending::TwoWindows => (5, 5),
            _ => return self.model_in_order(&trips, clocks.into_values().max().unwrap()),
        };
        let (mut windows, mut late) = (BTreeMap::<_, Row>::new(), Vec::new());
        for (_, closed, Trip { id, second, to }) in trips {
            let starts = (second - size + 1..=second).filter(|start| start % hop == 0);
            let open = Vec::from_iter(starts.filter(|start| start + size > closed));
            late.extend(open.is_empty().then_some(id));
            for start in open {
                match self.ending {
                    Ending::TwoWindows => {
                        let start = start.div_euclid(20) * 20;
                        windows.entry([i64::from(to % 2), start, start + 20]).or_insert(vec![0])
                            [0] += 1;
                    }
                    _ => windows.entry([to.into(), start, start + size]).or_default().push(id),
                }
            }
        }
        windows.values_mut().for_each(|ids| ids.sort_unstable());
        late.sort_unstable();
        (windows.into_iter().map(|(bounds, ids)| [&bounds[..], &ids].concat()).collect(), late)
    }

    fn model_in_order<P>(self, trips: &[(P, i64, Trip)], end: i64) -> (Vec<Row>, Vec<i64>) {
        let (mut rows, mut late, mut last_of_all) = (Vec::new(), Vec::new(), 0);
        let mut runs = BTreeMap::<u8, Vec<Trip>>::new();
        let close = |run: &[Trip], is_silent: bool| match (self.ending, run) {
            (Ending::Sessions, [first, ..]) => {
                let bounds = [first.to.into(), first.second, run[run.len() - 1].second + SILENCE];
                Some(bounds.into_iter().chain(run.iter().map(|trip| trip.id)).collect())
            }
            (Ending::Timers, [.., last]) if is_silent => Some(vec![last.id]),
            _ => None,
        };
        for &(_, closed, trip) in trips {
            if trip.second < closed {
                late.push(trip.id);
                continue;
            }
            let run = runs.entry(trip.to).or_default();
            let gap = run.last().map_or(0, |last| trip.second - last.second);
            if matches!(
                (self.ending, gap - SILENCE),
                (Ending::Timers, 1..) | (Ending::Sessions, 0..)
            ) {
                rows.extend(close(&std::mem::take(run), true));
            }
            let last = run.last().map_or(0, |last| last.id);
            match self.ending {
                Ending::Timers => rows.push(vec![last, trip.id]),
                Ending::TwoOrders if trip.id > 0 => {
                    rows.push(vec![std::mem::replace(&mut last_of_all, trip.id), last, trip.id]);
                }
                _ => {}
            }
            run.push(trip);
        }
        rows.extend(
            runs.values().filter_map(|run| close(run, run[run.len() - 1].second + SILENCE < end)),
        );
        rows.sort_unstable();
        late.sort_unstable();
        (rows, late)
    }
}

/// Partition 0 gets most trips, partition 2's are half a minute behind, and partition 3 gets none.
fn random_trips(dice: &mut Rng, round: i64) -> Vec<(u32, Trip)> {
    let trip = |id| {
        let partition = dice.u32(..3).min(dice.u32(..4));
        let second =
            id / 2 - 60 - dice.i64(0..8).min(dice.i64(0..8)) - 30 * i64::from(partition == 2);
        // A trip's two copies never share a destination, where their order would be a plan's own choice.
        (partition, Trip { id, second, to: 1 + dice.u8(..12).min(dice.u8(..12)) })
    };
    (1 + round * TRIPS_PER_ROUND..=(round + 1) * TRIPS_PER_ROUND).map(trip).collect()
}

async fn run(seed: u64) -> usize {
    let mut dice = Rng::with_seed(seed);
    let hopping = Ending::Hopping { size: dice.i64(6..14), hop: dice.i64(3..7) };
    let endings =
        [hopping, Ending::TwoWindows, Ending::Timers, Ending::Sessions, Ending::TwoOrders];
    // With live input, an idle partition's advance would make events late that no model can foresee.
    let is_live = dice.bool();
    let plan = Plan {
        hops: dice.u8(..3),
        grace: dice.i64(0..4),
        ending: endings[seed as usize % endings.len()],
        concurrency: [Concurrency::per_partition(), Concurrency::per_key(4)][dice.usize(..2)],
        idle_after: seconds(if is_live { 3600 } else { 1 }),
    };
    println!("seed {seed}: {plan:?}");
    let rig = if dice.bool() { Rig::in_memory() } else { Rig::in_memory().with_gaps() };
    let streams = Streams::of(&rig.process(), PARTITIONS).await;
    let rounds = Vec::from_iter((0..ROUNDS).map(|round| random_trips(&mut dice, round)));
    if !is_live {
        streams.send_all(rounds.concat()).await;
    }
    let join = async |seed: u64, closes: bool| -> (Process, Handle) {
        let process = rig.process();
        let relay =
            plan.build(&Streams::of(&process, PARTITIONS).await, Rng::with_seed(seed).u64(..));
        process.faults.delay_at_random(seed);
        (process, if closes { relay.close_at_end().until_end() } else { relay }.spawn())
    };

    let closes = !is_live && dice.bool();
    let mut members = UnluckyMembers::with(join(seed, closes).await);
    for round in &rounds {
        if is_live {
            streams.send_all(round.clone()).await;
        }
        if members.harm_one(&mut dice).await {
            members.add(join(dice.u64(..), closes).await);
        }
    }
    members.kill_all();
    for (_, member) in [join(dice.u64(..), true).await, join(dice.u64(..), true).await] {
        bounded(member.wait()).await.unwrap();
    }

    let (rows, late) = plan.model(&rounds.concat());
    assert_eq!(streams.late_ids().await, late);
    assert_eq!(streams.sorted_rows().await, rows);
    assert!(rows.len() > 10);
    late.len()
}

#[test]
fn plans_match_a_model_through_anything() {
    let mut late = 0;
    for seed in 0..if is_long_run() { 20 * SEEDS } else { SEEDS } {
        // A runtime of its own, since killed members leave tasks behind.
        let runtime = Builder::new_current_thread().enable_time().start_paused(true).build();
        late += runtime.unwrap().block_on(run(seed));
    }
    assert!(late > 100, "{late}");
}
