//! Backups that are taken under load, and the history that goes with each.

use std::collections::{HashMap, HashSet};

use anabranch::Client;
use anabranch_chaos::{Fact, HANDLING, History, ORDERS, Order};
use anabranch_testkit::dead_letters;
use tempfile::TempDir;

use crate::stage::HISTORY_FILE;

pub(crate) const DATA_DIR: &str = "data";

/// Gives a folder with a backup, and with the history of a run whose processes were all killed at the
/// backup's instant. So a run that goes on from it has to pass the checks of any other.
pub(crate) async fn take(url: String, history: History) -> TempDir {
    let (scratch, began) = (tempfile::tempdir().unwrap(), history.latest().count());
    let dir = scratch.path().join(DATA_DIR);
    let backup = Client::connect(url).await.unwrap().backup(&dir).await.unwrap();
    assert!(backup.damage().is_empty(), "{backup:?}");
    let mut before = Vec::from_iter(history.latest());
    before.reverse();
    let during = before.split_off(began);

    let copy = Client::connect(format!("file:{}?read_only=true", dir.display())).await.unwrap();
    let finished = Finished::in_backup(&copy).await;
    let facts =
        before.into_iter().chain(during.into_iter().filter_map(|fact| certain(fact, &finished)));

    let (history, mut members) =
        (History::open(&scratch.path().join(HISTORY_FILE)), HashSet::new());
    for fact in facts {
        if let Fact::Gained { member, .. } = fact {
            members.insert(member);
        }
        history.record(&fact);
    }
    members.into_iter().for_each(|process| history.record(&Fact::Killed { process }));
    scratch
}

/// The orders that a run which goes on from a backup need not handle again.
struct Finished {
    commits: HashMap<u32, Option<u64>>,
    /// By routing key. A dead letter can be ahead of the commit, and its key's earlier orders with it.
    last_dead_letters: HashMap<String, u64>,
}

impl Finished {
    async fn in_backup(backup: &Client) -> Self {
        let orders = backup.stream(ORDERS).open().await.unwrap();
        let group = orders.describe_group(HANDLING).await.unwrap();
        let letters = dead_letters(&orders, HANDLING).await;
        let key = |body| serde_json::from_slice::<Order>(body).unwrap().routing_key();
        Self {
            commits: group.iter().map(|one| (one.partition(), one.committed())).collect(),
            last_dead_letters: letters
                .iter()
                .map(|dead| (key(dead.event()), dead.event().offset()))
                .collect(),
        }
    }

    fn contains(&self, partition: u32, offset: u64, order: Order) -> bool {
        let last_dead_letter = self.last_dead_letters.get(&order.routing_key()).copied();
        Some(offset) <= self.commits[&partition].max(last_dead_letter)
    }
}

/// What a fact from during the backup says, whether it came before the instant or after it.
fn certain(fact: Fact, finished: &Finished) -> Option<Fact> {
    match fact {
        Fact::ConfirmedBelow(_) | Fact::Committed { .. } => None,
        Fact::Handled { partition, offset, order, .. } => {
            finished.contains(partition, offset, order).then_some(fact)
        }
        Fact::Drained { member, .. } => Some(Fact::Killed { process: member }),
        other => Some(other),
    }
}
