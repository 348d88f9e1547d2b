//! What the log warns of.

use std::time::UNIX_EPOCH;

use anabranch::{Consumer, Members, Window};
use anabranch_testkit::{rejecting, with_warnings};
use tokio::time::sleep;

use crate::{SECOND, filled};

async fn warnings_of(consumer: Consumer) -> Vec<String> {
    with_warnings(async { consumer.run_to_end().await.unwrap() }).await.1
}

#[tokio::test(start_paused = true)]
async fn a_run_of_dead_letters_gives_one_warning_with_the_cause() {
    let (stream, _) = filled(1, 10).await;
    let refusing = stream.group("g").dead_letters().try_map(rejecting(&[2, 3, 4]));
    let [warning] = &warnings_of(refusing.for_each(async |_| Ok(()))).await[..] else { panic!() };
    let command = format!("dead-letters list {} g", stream.name());
    assert!(warning.contains("offset 2: bad number") && warning.contains(&command), "{warning}");
}

#[tokio::test(start_paused = true)]
async fn late_events_give_a_warning_unless_they_are_kept() {
    let (stream, process) = filled(1, 10).await;
    let backwards = |group| {
        let timed =
            stream.group(group).event_time(|at| UNIX_EPOCH + (100 - 5 * **at as u32) * SECOND);
        timed.window(Window::tumbling(SECOND))
    };
    let dropping = backwards("a").fold((), |(), _| ()).for_each(async |_| Ok(()));
    let [warning] = &warnings_of(dropping).await[..] else { panic!() };
    assert!(warning.contains("offset 1 is late"), "{warning}");

    let late = process.client.stream("late").json().create().await.unwrap();
    let keeping = backwards("b").late_to(&late).fold((), |(), _| ()).for_each(async |_| Ok(()));
    assert_eq!(warnings_of(keeping).await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn members_with_different_pipelines_say_how_they_differ() {
    let (stream, process) = filled(2, 10).await;
    let dest = process.client.stream("dest").json().create().await.unwrap();
    let printer = || stream.group("g").for_each(async |_| Ok(()));
    let relay = || Consumer::from(stream.group("g").publish(&dest));
    let run = async |consumers: Vec<Consumer>| {
        let members = consumers.into_iter().fold(Members::new(), Members::spawn);
        with_warnings(members.run_until(sleep(60 * SECOND))).await.1
    };
    assert_eq!(run(vec![printer(), printer()]).await, [""; 0]);
    assert_eq!(run(vec![relay()]).await, [""; 0]);
    let warnings = run(vec![printer(), relay()]).await;
    let says_how =
        |line: &String| line.contains("in its patterns, stages or handlers, its output streams.");
    assert!(warnings.len() == 2 && warnings.iter().all(says_how), "{warnings:?}");

    let only = |topic| {
        stream.group("g").matching(anabranch::Pattern::topic(topic)).for_each(async |_| Ok(()))
    };
    assert_eq!(run(vec![only("eu.*"), only("us.*")]).await.len(), 2);
}
