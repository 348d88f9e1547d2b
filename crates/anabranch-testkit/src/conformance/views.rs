//! State that is read from another process.

use std::time::Duration;

use anabranch::{Consumer, ErrorKind, Start, Stream, View};

use crate::*;

fn summing(stream: &Stream<u64>) -> Consumer {
    let quick = stream.group("g").commit_interval(Duration::from_millis(20));
    let sums = quick.repartition("by-parity", |number| (**number % 2).to_string()).stateful(
        |sum: &mut Option<u64>, number| {
            *sum.get_or_insert(0) += *number;
            None::<()>
        },
    );
    sums.discard_outputs()
}

async fn has_sums(view: &View<u64>, wanted: [Option<u64>; 2]) {
    eventually("the view's sums", async || {
        ["0", "1"].map(|key| view.get(key).ok()) == wanted.map(Some)
    })
    .await;
}

pub async fn a_view_follows_a_step_through_hand_overs_resets_and_its_deletion(rig: &Rig) {
    let (stream, killed) = (rig.create(2).await, rig.process());
    publish(&stream, 0..4).await;
    let dead = summing(&killed.open().await).spawn();
    dead.caught_up().await.unwrap();
    let view = rig.process().open().await.view::<u64>("g").step("by-parity").await.unwrap();
    assert_eq!(view.entries().unwrap(), [(b"0".into(), 2), (b"1".into(), 4)]);

    killed.faults.kill();
    publish(&stream, 4..6).await;
    summing(&stream).run_to_end().await.unwrap();
    has_sums(&view, [Some(6), Some(9)]).await;

    stream.reset_group("g", Start::Next).apply().await.unwrap();
    has_sums(&view, [None, None]).await;
    // The second time, the view may never see the group between its lives.
    for number in [7, 9] {
        stream.reset_group("g", Start::Next).apply().await.unwrap();
        publish(&stream, number..number + 1).await;
        summing(&stream).run_to_end().await.unwrap();
        has_sums(&view, [None, Some(number)]).await;
    }

    stream.delete_group("g").await.unwrap();
    view.caught_up().await.unwrap_err();
    assert_fails(view.get("1"), ErrorKind::NotFound, &["no group \"g\""]);
}
