//! Members that come and go at random, also in the middle of hand-overs.

use std::collections::{BTreeMap, BTreeSet};
use std::future::ready;
use std::sync::Arc;

use anabranch::Handle;
use futures_util::future::try_join_all;
use parking_lot::Mutex;

use super::resuming::OFTEN;
use crate::{Process, Rig, Seen, caught_up, eventually, key_of, numbers};

const PARTITIONS: u32 = 10;
const MOST_MEMBERS: usize = 5;
const STEPS: u64 = 200;
const EVENTS_PER_STEP: u64 = 20;
const EVENTS: u64 = STEPS * EVENTS_PER_STEP;

/// Who holds what, by the members' own account. The dead are not listened to.
#[derive(Default)]
struct Register {
    owners: BTreeMap<u32, u64>,
    dead: BTreeSet<u64>,
    breaches: Vec<String>,
}

impl Register {
    fn expect_owner(&mut self, member: u64, partition: u32, expected: Option<u64>) -> bool {
        let (is_alive, owner) =
            (!self.dead.contains(&member), self.owners.get(&partition).copied());
        if is_alive && owner != expected {
            self.breaches.push(format!("{member} found {owner:?} on partition {partition}"));
        }
        is_alive
    }
}

struct Member {
    id: u64,
    process: Process,
    handle: Handle,
}

async fn join(rig: &Rig, id: u64, register: &Arc<Mutex<Register>>, seen: &Seen) -> Member {
    let process = rig.process();
    let [gains, losses, events] = std::array::from_fn(|_| Arc::clone(register));
    let pipeline = process.open().await.group("g").commit_interval(OFTEN);
    let pipeline = pipeline.on_gain(move |gain| {
        let mut register = gains.lock();
        if register.expect_owner(id, gain.partition(), None) {
            register.owners.insert(gain.partition(), id);
        }
        ready(Ok(()))
    });
    let pipeline = pipeline.on_loss(move |loss| {
        let mut register = losses.lock();
        if register.expect_owner(id, loss.partition(), Some(id)) {
            register.owners.remove(&loss.partition());
        }
        ready(Ok(()))
    });
    let living =
        pipeline.filter(move |event| events.lock().expect_owner(id, event.partition(), Some(id)));
    Member { id, process, handle: living.for_each(seen.handler()).spawn() }
}

async fn churn(rig: &Rig, seed: u64, has_kills: bool) -> Seen {
    let stream = rig.create(PARTITIONS).await;
    let (producer, seen) = (stream.producer().await.unwrap(), Seen::default());
    let (register, mut dice) = (Arc::<Mutex<Register>>::default(), fastrand::Rng::with_seed(seed));
    let (mut members, mut stopping) = (Vec::new(), Vec::new());
    for step in 0..STEPS {
        if members.len() <= 1 || (members.len() < MOST_MEMBERS && dice.bool()) {
            members.push(join(rig, step, &register, &seen).await);
        } else {
            let Member { id, process, handle } = members.swap_remove(dice.usize(..members.len()));
            if has_kills && dice.bool() {
                let mut register = register.lock();
                register.dead.insert(id);
                process.faults.kill();
                register.owners.retain(|_, owner| *owner != id);
            } else {
                stopping.push(tokio::spawn(handle.shutdown()));
            }
        }
        for value in step * EVENTS_PER_STEP..(step + 1) * EVENTS_PER_STEP {
            producer.send(key_of(value), &value).await.unwrap();
        }
        producer.flush().await.unwrap();
        // Most steps fall into the hand-overs that earlier ones began.
        if dice.u8(..8) == 0 {
            let before = register.lock().owners.clone();
            eventually("a partition to move, or all to be held", async || {
                let owners = &register.lock().owners;
                *owners != before || owners.len() == PARTITIONS as usize
            })
            .await;
        }
    }
    try_join_all(stopping).await.unwrap().into_iter().for_each(Result::unwrap);
    eventually("every partition to have an owner", async || {
        register.lock().owners.len() == PARTITIONS as usize
    })
    .await;
    caught_up(&stream, "g").await;
    try_join_all(members.into_iter().map(|member| member.handle.shutdown())).await.unwrap();
    assert_eq!(register.lock().breaches, [""; 0]);
    seen
}

pub async fn joins_and_stops_repeat_nothing(rig: &Rig) {
    churn(rig, 1, false).await.assert_once_in_key_order(EVENTS);
}

pub async fn joins_stops_and_kills_lose_nothing(rig: &Rig) {
    let mut handled = churn(rig, 2, true).await.sorted();
    handled.dedup();
    assert!(handled == numbers(0..EVENTS), "{} of {EVENTS} were handled", handled.len());
}
