//! State from one release of a user's program to another.

use anabranch::{Consumer, ErrorKind, Health, Stream, Window};
use anabranch_testkit::*;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use crate::SECOND;

#[derive(Default, Serialize, Deserialize)]
struct First {
    count: u32,
}

#[derive(Default, Serialize, Deserialize)]
struct WithAnotherField {
    #[serde(default)]
    last: u64,
    count: u32,
}

#[derive(Default, Serialize, Deserialize)]
struct Second {
    values: Vec<u64>,
}

/// Each release puts out how many events the key has had.
struct Releases {
    rig: Rig,
    source: Stream<u64>,
    dest: Stream<u64>,
}

impl Releases {
    async fn new(partitions: u32) -> Self {
        let rig = Rig::in_memory();
        Self { source: rig.create(partitions).await, dest: rig.sibling().create(1).await, rig }
    }

    fn first(&self, configure: impl FnOnce(FirstStage) -> FirstStage) -> Consumer {
        let counted = self.source.group("g").stateful(|state: &mut Option<First>, _| {
            let state = state.get_or_insert_default();
            state.count += 1;
            [u64::from(state.count)]
        });
        configure(counted).publish(&self.dest).exactly_once().into()
    }

    fn with_another_field(&self) -> Consumer {
        let counted =
            self.source.group("g").stateful(|state: &mut Option<WithAnotherField>, event| {
                let state = state.get_or_insert_default();
                (state.count, state.last) = (state.count + 1, *event);
                [u64::from(state.count)]
            });
        counted.publish(&self.dest).exactly_once().into()
    }

    fn second(&self) -> Consumer {
        let counted = self.source.group("g").stateful(|state: &mut Option<Second>, event| {
            let state = state.get_or_insert_default();
            state.values.push(*event);
            [state.values.len() as u64]
        });
        let migrate = |old: First| Second { values: vec![0; old.count as usize] };
        counted.state_version(2).migrate_state(1, migrate).publish(&self.dest).exactly_once().into()
    }

    /// One more event for each key.
    async fn send(&self) {
        publish(&self.source, 0..97).await;
    }

    async fn run(&self, release: Consumer) -> anabranch::Result<()> {
        self.send().await;
        release.run_to_end().await
    }

    async fn assert_counted_to(&self, rounds: u64) {
        let wanted: Vec<_> = (1..=rounds).flat_map(|count| [count; 97]).collect();
        assert_eq!(stored(&self.dest).await.sorted(), wanted);
    }

    async fn records(&self) -> u64 {
        let state = self.rig.state_stream("g", 0).await.unwrap().describe().await.unwrap();
        state.partitions().iter().map(anabranch::PartitionInfo::events).sum()
    }
}

type FirstStage = anabranch::Stateful<anabranch::Source<u64>, First, u64>;

#[tokio::test(start_paused = true)]
async fn a_field_can_be_added_and_taken_back_and_the_encoding_changed() {
    let app = Releases::new(2).await;
    let (plain, bincode) = (|| app.first(|stage| stage), || app.first(FirstStage::bincode_state));
    for release in [plain(), app.with_another_field(), plain(), bincode(), bincode(), plain()] {
        app.run(release).await.unwrap();
    }
    app.assert_counted_to(6).await;
}

#[tokio::test(start_paused = true)]
async fn in_a_mixed_rollout_an_old_member_parks_on_new_state_and_writes_nothing() {
    let app = Releases::new(2).await;
    let old = app.first(|stage| stage).spawn();
    old.ready().await.unwrap();
    app.send().await;
    caught_up(&app.source, "g").await;
    let new = app.second().spawn();
    sleep(5 * SECOND).await;
    app.send().await;
    caught_up(&app.source, "g").await;
    app.assert_counted_to(2).await;

    let before = app.records().await;
    new.shutdown().await.unwrap();
    let cause = Err::<(), _>(parked(&old).await);
    assert_fails(cause, ErrorKind::NewerFormat, &["version 2", "this program's is 1"]);
    assert_eq!(app.records().await, before);

    app.send().await;
    let new = app.second().spawn();
    let _ = old.shutdown().await;
    caught_up(&app.source, "g").await;
    assert!(matches!(new.health(), Health::Up | Health::Idle));
    app.assert_counted_to(3).await;
}

#[tokio::test(start_paused = true)]
async fn a_rollback_needs_a_higher_version_that_migrates_back() {
    let app = Releases::new(2).await;
    app.run(app.first(|stage| stage)).await.unwrap();
    app.run(app.second()).await.unwrap();
    let before = app.records().await;
    assert_fails(app.run(app.first(|stage| stage)).await, ErrorKind::NewerFormat, &["version 2"]);
    let unprepared = app.first(|stage| stage.state_version(3)).run_to_end();
    assert_fails(unprepared.await, ErrorKind::Mismatch, &["no migration from that to 3"]);
    assert_eq!(app.records().await, before);

    let back = |newer: Second| First { count: newer.values.len() as u32 };
    app.run(app.first(|stage| stage.state_version(3).migrate_state(2, back))).await.unwrap();
    app.assert_counted_to(4).await;
}

#[tokio::test(start_paused = true)]
async fn a_release_that_cannot_read_the_state_harms_none() {
    let app = Releases::new(1).await;
    app.run(app.first(|stage| stage)).await.unwrap();
    let group = || app.source.group("g");
    let retyped = group().stateful(|_: &mut Option<Second>, _| [0]).publish(&app.dest);
    assert_fails(retyped.run_to_end().await, ErrorKind::Decode, &["the key \"key-", "values"]);
    let panicking =
        app.first(|stage| stage.state_version(2).migrate_state(1, |_: First| panic!("oops")));
    assert_fails(panicking.run_to_end().await, ErrorKind::Decode, &["panicked", "oops"]);
    let windowed = group().window(Window::tumbling(SECOND)).fold(0, |_, _| {});
    let windowed = windowed.for_each(async |_| Ok(())).run_to_end();
    assert_fails(windowed.await, ErrorKind::Mismatch, &["a value per key", "tumbling"]);
    let confused = app.first(|stage| stage.migrate_state(1, |same: First| same));
    assert_fails(confused.run_to_end().await, ErrorKind::InvalidInput, &["state_version above 1"]);

    app.run(app.first(|stage| stage)).await.unwrap();
    app.assert_counted_to(2).await;
}

#[tokio::test(start_paused = true)]
async fn state_that_would_not_decode_is_never_stored() {
    let app = Releases::new(1).await;
    let untyped = app.source.group("g").stateful(|state: &mut Option<serde_json::Value>, event| {
        *state = Some((*event).into());
        [0]
    });
    let run = app.run(untyped.bincode_state().publish(&app.dest).into());
    assert_fails(run.await, ErrorKind::Decode, &["cannot store a checkpoint"]);
    assert_eq!(committed(&app.source, "g").await, None);
}

#[tokio::test(start_paused = true)]
async fn a_group_that_gains_state_loses_no_output() {
    let app = Releases::new(1).await;
    app.run(app.source.group("g").map(|_| 1).publish(&app.dest).exactly_once().into())
        .await
        .unwrap();
    app.run(app.first(|stage| stage.map(|count| *count + 1))).await.unwrap();
    app.assert_counted_to(2).await;
}
