//! A view of the group that counts, which follows it through a whole run.

use std::collections::BTreeMap;
use std::time::Duration;

use anabranch::{Stream, View};
use anabranch_chaos::{COUNTS, Fact, History, Order};
use anabranch_testkit::{bounded, eventually};
use tokio::task::JoinHandle;

pub(crate) struct Viewer {
    view: View<u64>,
    watching: JoinHandle<()>,
}

impl Viewer {
    pub(crate) async fn start(orders: &Stream<Order>, history: &History) -> Self {
        eventually("the counts", async || orders.describe_group(COUNTS).await.is_ok()).await;
        let view = bounded(orders.view(COUNTS).into_future()).await.unwrap();
        Self { watching: tokio::spawn(watch(view.clone(), history.clone())), view }
    }

    /// The counts once the group has stopped.
    pub(crate) async fn finish(self) -> BTreeMap<Vec<u8>, u64> {
        eventually("the view to catch up", async || self.view.caught_up().await.is_ok()).await;
        self.watching.abort();
        assert!(self.watching.await.unwrap_err().is_cancelled(), "a count has gone back");
        self.view.entries().unwrap().into_iter().collect()
    }
}

/// A count that went back would have come from a checkpoint that did not count.
async fn watch(view: View<u64>, history: History) {
    let mut seen = BTreeMap::new();
    loop {
        match view.entries() {
            Ok(entries) => {
                let counts = BTreeMap::from_iter(entries);
                assert!(
                    seen.iter().all(|(key, count)| counts.get(key) >= Some(count)),
                    "{seen:?}, and then {counts:?}"
                );
                seen = counts;
            }
            Err(error) => history.record(&Fact::failed("view", &error)),
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}
