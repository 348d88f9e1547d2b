//! The members of a group in a random test, which are killed, stopped and deposed.

use std::time::Duration;

use anabranch::{ErrorKind, Handle};
use anabranch_testkit::Process;
use fastrand::Rng;

pub(crate) struct UnluckyMembers {
    running: Vec<(Process, Handle)>,
    deposed: Vec<(Process, Handle)>,
}

impl UnluckyMembers {
    pub(crate) fn with(first: (Process, Handle)) -> Self {
        Self { running: vec![first], deposed: Vec::new() }
    }

    pub(crate) fn add(&mut self, member: (Process, Handle)) {
        self.running.push(member);
    }

    /// Lets them run for a while, and perhaps harms one. Says whether another should join.
    pub(crate) async fn harm_one(&mut self, dice: &mut Rng) -> bool {
        let Self { running, deposed } = self;
        tokio::time::sleep(Duration::from_millis(dice.u64(..2500))).await;
        let chosen = dice.usize(..running.len());
        match dice.u8(..8) {
            0..3 => running.swap_remove(chosen).0.faults.kill(),
            3 => {
                // It may meet a rival's claim with no time left to go back.
                let stopped = running.swap_remove(chosen).1.shutdown().await;
                let kind = stopped.as_ref().err().map(anabranch::Error::kind);
                assert!(matches!(kind, None | Some(ErrorKind::Unavailable)), "{stopped:?}");
            }
            4 => deposed.push_mut(running.swap_remove(chosen)).0.faults.depose(),
            _ => {}
        }
        running.is_empty() || (running.len() < 3 && dice.bool())
    }

    pub(crate) fn kill_all(&self) {
        self.running.iter().chain(&self.deposed).for_each(|(process, _)| process.faults.kill());
    }
}
