//! Backups that are taken under load, and the history that goes with each.

use std::collections::{HashMap, HashSet};

use anabranch::Client;
use anabranch_chaos::{Fact, HANDLING, History, ORDERS};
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
    let group = copy.stream(ORDERS).open().await.unwrap().describe_group(HANDLING).await.unwrap();
    let commits = HashMap::from_iter(group.iter().map(|one| (one.partition(), one.committed())));
    let facts =
        before.into_iter().chain(during.into_iter().filter_map(|fact| certain(fact, &commits)));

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

/// What a fact from during the backup says, whether it came before the instant or after it.
fn certain(fact: Fact, commits: &HashMap<u32, Option<u64>>) -> Option<Fact> {
    match fact {
        Fact::ConfirmedBelow(_) | Fact::Committed { .. } => None,
        Fact::Handled { partition, offset, .. } if commits[&partition] < Some(offset) => None,
        Fact::Drained { member, .. } => Some(Fact::Killed { process: member }),
        other => Some(other),
    }
}
