//! Every kind of join beside a nested loop, over inputs that are out of order, skewed and partly empty,
//! through random speeds, hand-overs, crashes and deposed owners.

use std::collections::BTreeMap;
use std::time::Duration;

use anabranch::{Event, Handle, Relay, Window};
use anabranch_testkit::*;
use fastrand::Rng;
use tokio::runtime::Builder;
use tokio::time::sleep;

use crate::seconds_of;
use crate::trips::{Row, Trip};
use crate::two_inputs::{NONE, TwoInputs, destination, interval, row_of, time_of};
use crate::unlucky_members::UnluckyMembers;

const ROUNDS: i64 = 10;
const TRIPS_PER_ROUND: i64 = 14;
const PARTITIONS: [u32; 2] = [3, 4];
const EXPIRY: i64 = 9;

/// Each trip with its partition.
type Input = Vec<(u32, Trip)>;

fn seconds(count: i64) -> Duration {
    Duration::from_secs(count as u64)
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    AsOf,
    LeftAsOf,
    ExpiringAsOf,
    Within,
    LeftWithin,
    OuterWithin,
    All,
    ExpiringAll,
    /// A left join within the interval, whose left trips are then joined as of with the right input again.
    Twice,
    /// The right trips go through time order and two steps of their own first.
    LongRightSide,
    /// It counts the trips of both inputs in windows.
    Merge,
}

const KINDS: [Kind; 11] = {
    use Kind::*;
    [
        AsOf,
        LeftAsOf,
        ExpiringAsOf,
        Within,
        LeftWithin,
        OuterWithin,
        All,
        ExpiringAll,
        Twice,
        LongRightSide,
        Merge,
    ]
};

#[derive(Clone, Copy, Debug)]
struct Join {
    kind: Kind,
    /// These are in seconds.
    from: i64,
    to: i64,
    grace: i64,
    idle_after: Duration,
}

impl Join {
    fn build(self, both: &TwoInputs, speed: u64) -> Relay {
        let dawdle = move |trip: Event<Trip>| async move {
            sleep(Duration::from_millis((speed >> (2 * trip.partition())) % 4 * 25)).await;
            Ok(trip.into_inner())
        };
        let lefts =
            both.left.trips.group("g").idle_after(self.idle_after).event_time(time_of).then(dawdle);
        let (rights, rows, key) = (both.rights(), &both.left.rows, destination);
        let (within, grace, expiry) =
            (interval(self.from, self.to), seconds(self.grace), seconds(EXPIRY));
        let relay = match self.kind {
            Kind::AsOf => {
                lefts.join_as_of("j", rights, key, key).grace(grace).map(row_of).publish(rows)
            }
            Kind::LeftAsOf => {
                lefts.left_join_as_of("j", rights, key, key).grace(grace).map(row_of).publish(rows)
            }
            Kind::ExpiringAsOf => lefts
                .left_join_as_of("j", rights, key, key)
                .grace(grace)
                .expire_state_after(expiry)
                .map(row_of)
                .publish(rows),
            Kind::Within => lefts
                .join_within("j", rights, key, key, within)
                .grace(grace)
                .map(row_of)
                .publish(rows),
            Kind::LeftWithin => lefts
                .left_join_within("j", rights, key, key, within)
                .grace(grace)
                .map(row_of)
                .publish(rows),
            Kind::OuterWithin => lefts
                .outer_join_within("j", rights, key, key, within)
                .grace(grace)
                .map(row_of)
                .publish(rows),
            Kind::All => lefts.join("j", rights, key, key).grace(grace).map(row_of).publish(rows),
            Kind::ExpiringAll => lefts
                .join("j", rights, key, key)
                .grace(grace)
                .expire_state_after(expiry)
                .map(row_of)
                .publish(rows),
            Kind::Twice => lefts
                .left_join_within("j", rights, key, key, within)
                .grace(grace)
                .left_join_as_of("k", both.rights(), |pair| pair.left.to, key)
                .grace(grace)
                .map(|all| [Some(all.left.left), all.left.right, all.right].map(id_of).into())
                .publish(rows),
            Kind::LongRightSide => {
                let mixed = rights.then(dawdle).repartition("mixed", |trip| [trip.id as u8 % 5]);
                let ordered =
                    mixed.in_time_order(grace).map(Event::into_inner).repartition("back", |_| "");
                lefts
                    .outer_join_within("j", ordered, key, key, within)
                    .grace(grace)
                    .map(row_of)
                    .publish(rows)
            }
            Kind::Merge => lefts
                .merge("m", rights, key)
                .window(Window::tumbling(seconds(1)).grace(grace))
                .fold(0, |count, _| *count += 1)
                .map(|second| {
                    vec![
                        seconds_of(second.start),
                        str::from_utf8(second.key().unwrap()).unwrap().parse().unwrap(),
                        second.value,
                    ]
                })
                .publish(rows),
        };
        relay.exactly_once()
    }

    /// The rows, sorted.
    fn model(self, lefts: &Input, rights: &Input) -> Vec<Row> {
        let (lefts, rights) = (self.on_time(lefts), self.on_time(rights));
        let mut rows = Vec::new();
        let is_within = |left: &Trip, right: &Trip| {
            left.to == right.to && (self.from..=self.to).contains(&(right.second - left.second))
        };
        for left in &lefts {
            let of_key = || rights.iter().filter(|right| right.to == left.to).copied();
            let latest = of_key().rfind(|right| right.second <= left.second);
            let near = Vec::from_iter(of_key().filter(|right| is_within(left, right)).map(Some));
            let near_or_none = if near.is_empty() { vec![None] } else { near.clone() };
            let met = match self.kind {
                Kind::AsOf => Vec::from_iter(latest.map(Some)),
                Kind::LeftAsOf => vec![latest],
                Kind::ExpiringAsOf => {
                    vec![latest.filter(|right| right.second > left.second - EXPIRY)]
                }
                Kind::Within => near,
                Kind::LeftWithin | Kind::OuterWithin | Kind::LongRightSide | Kind::Twice => {
                    near_or_none
                }
                Kind::All => of_key().map(Some).collect(),
                Kind::ExpiringAll => of_key()
                    .filter(|right| is_kept_between(left, right, &lefts, &rights))
                    .map(Some)
                    .collect(),
                Kind::Merge => vec![],
            };
            let again = (self.kind == Kind::Twice).then(|| id_of(latest));
            rows.extend(
                met.into_iter()
                    .map(|right| Vec::from_iter([left.id, id_of(right)].into_iter().chain(again))),
            );
        }
        if matches!(self.kind, Kind::OuterWithin | Kind::LongRightSide) {
            let alone =
                rights.iter().filter(|right| !lefts.iter().any(|left| is_within(left, right)));
            rows.extend(alone.map(|right| vec![NONE, right.id]));
        }
        if self.kind == Kind::Merge {
            let mut counts = BTreeMap::new();
            lefts
                .iter()
                .chain(&rights)
                .for_each(|trip| *counts.entry((trip.second, trip.to)).or_insert(0) += 1);
            rows.extend(
                counts.into_iter().map(|((second, to), count)| vec![second, to.into(), count]),
            );
        }
        rows.sort_unstable();
        rows
    }

    /// Those that are within the grace of their own partition, by time, partition and offset.
    fn on_time(self, input: &Input) -> Vec<Trip> {
        let mut clocks = BTreeMap::new();
        let mut trips = input.clone();
        trips.retain(|&(partition, trip)| {
            let clock = clocks.entry(partition).or_insert(trip.second);
            *clock = trip.second.max(*clock);
            trip.second >= *clock - self.grace
        });
        trips.sort_by_key(|&(partition, trip)| (trip.second, partition));
        trips.into_iter().map(|(_, trip)| trip).collect()
    }
}

fn id_of(trip: Option<Trip>) -> i64 {
    trip.map_or(NONE, |trip| trip.id)
}

/// Whether their key has no silence between the two that is as long as the expiry.
fn is_kept_between(one: &Trip, other: &Trip, lefts: &[Trip], rights: &[Trip]) -> bool {
    let span = one.second.min(other.second)..=one.second.max(other.second);
    let between =
        lefts.iter().chain(rights).filter(|trip| trip.to == one.to && span.contains(&trip.second));
    let mut seconds = Vec::from_iter(between.map(|trip| trip.second));
    seconds.sort_unstable();
    seconds.windows(2).all(|pair| pair[1] - pair[0] < EXPIRY)
}

/// Partition 0 gets most trips, partition 1's are far behind, and the last partition gets none.
fn random_trips(dice: &mut Rng, round: i64, partitions: u32) -> Input {
    let trip = |id| {
        let partition = dice.u32(..partitions - 1).min(dice.u32(..partitions));
        let second = id - 40 - dice.i64(0..8).min(dice.i64(0..8)) - 30 * i64::from(partition == 1);
        (partition, Trip { id, second, to: dice.u8(..6).min(dice.u8(..6)) })
    };
    (round * TRIPS_PER_ROUND..(round + 1) * TRIPS_PER_ROUND).map(trip).collect()
}

async fn run(seed: u64) {
    let mut dice = Rng::with_seed(seed);
    // With live input, an idle partition's advance would make events late that no model can foresee.
    let (is_live, from) = (dice.bool(), dice.i64(-9..4));
    let join = Join {
        kind: KINDS[seed as usize % KINDS.len()],
        from,
        to: from + dice.i64(2..9),
        grace: dice.i64(0..4),
        idle_after: seconds(if is_live { 3600 } else { 1 }),
    };
    println!("seed {seed}: {join:?}");
    let rig = if dice.bool() { Rig::in_memory() } else { Rig::in_memory().with_gaps() };
    let both = TwoInputs::on(&rig.process().client, PARTITIONS).await;
    let [lefts, rights] = PARTITIONS.map(|partitions| {
        Vec::from_iter((0..ROUNDS).map(|round| random_trips(&mut dice, round, partitions)))
    });
    if !is_live {
        both.left.send_all(lefts.concat()).await;
        both.right.send_all(rights.concat()).await;
    }
    let start = async |seed: u64, closes: bool| -> (Process, Handle) {
        let process = rig.process();
        let relay = join
            .build(&TwoInputs::on(&process.client, PARTITIONS).await, Rng::with_seed(seed).u64(..));
        process.faults.delay_at_random(seed);
        (process, if closes { relay.close_at_end().until_end() } else { relay }.spawn())
    };

    let closes = !is_live && dice.bool();
    let mut members = UnluckyMembers::with(start(seed, closes).await);
    for (lefts, rights) in lefts.iter().zip(&rights) {
        if is_live {
            both.left.send_all(lefts.clone()).await;
            both.right.send_all(rights.clone()).await;
        }
        if members.harm_one(&mut dice).await {
            members.add(start(dice.u64(..), closes).await);
        }
    }
    members.kill_all();
    for (_, member) in [start(dice.u64(..), true).await, start(dice.u64(..), true).await] {
        bounded(member.wait()).await.unwrap();
    }

    let rows = join.model(&lefts.concat(), &rights.concat());
    assert_eq!(both.rows().await, rows);
    assert!(rows.len() > 10, "{rows:?}");
}

#[test]
fn joins_match_a_nested_loop_through_anything() {
    for seed in 0..KINDS.len() as u64 * if is_long_run() { 40 } else { 3 } {
        // A runtime of its own, since killed members leave tasks behind.
        let runtime = Builder::new_current_thread().enable_time().start_paused(true).build();
        runtime.unwrap().block_on(run(seed));
    }
}
