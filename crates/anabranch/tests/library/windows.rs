//! Event-time windows. An event's value is its time, in seconds.

use std::time::Duration;

use anabranch::testing::Harness;
use anabranch::{Consumer, ErrorKind, Relay, Stream, Window, Windowed};
use anabranch_testkit::*;
use tokio::time::sleep;

use crate::{SECOND, at, events_of, seconds_of};

struct Streams {
    process: Process,
    source: Stream<i64>,
    closed: Stream<Windowed<Vec<i64>>>,
    late: Stream<i64>,
}

impl Streams {
    async fn new() -> Self {
        Self::on(&Rig::in_memory()).await
    }

    async fn on(rig: &Rig) -> Self {
        let process = rig.process();
        let named = |name| process.client.stream(name).partitions(1);
        let (source, late) = (named("source").json().create(), named("late").json().create());
        let (source, late) = (source.await.unwrap(), late.await.unwrap());
        Self { closed: named("closed").json().create().await.unwrap(), process, source, late }
    }

    /// Such as `a1 b-7`: each event's key, and its time.
    async fn send(&self, events: &str) {
        let producer = self.source.producer().await.unwrap();
        for (key, time) in events.split(' ').map(|event| event.split_at(1)) {
            producer.send(key, &time.parse::<i64>().unwrap()).await.unwrap();
        }
        producer.close().await.unwrap();
    }

    fn collector(&self, window: Window, silence: Option<Duration>) -> Relay {
        let timed = self.source.group("g").dead_letters().event_time(|second| at(**second));
        let windows = timed.window(window).late_to(&self.late);
        let windows = silence.into_iter().fold(windows, anabranch::Windowing::close_when_idle);
        let folded =
            windows.fold_with_merge(Vec::new(), |all, second| all.push(**second), Vec::extend);
        folded.publish(&self.closed).exactly_once()
    }

    async fn run(&self, window: Window, events: &str) -> Vec<String> {
        self.send(events).await;
        self.collector(window, None).run_to_end().await.unwrap();
        self.outputs().await
    }

    async fn outputs(&self) -> Vec<String> {
        let describe = |window: anabranch::Event<Windowed<_>>| {
            let (key, [start, end]) =
                (window.key().unwrap()[0], [window.start, window.end].map(seconds_of));
            format!("{} {start}..{end} {:?}", char::from(key), window.value)
        };
        events_of(&self.closed).await.into_iter().map(describe).collect()
    }

    async fn late(&self) -> Vec<i64> {
        events_of(&self.late).await.into_iter().map(anabranch::Event::into_inner).collect()
    }

    fn count(&self, outcome: &str) -> Option<f64> {
        self.process
            .metric("anabranch_processed_events_total", &[&format!("outcome=\"{outcome}\"")])
    }
}

#[tokio::test(start_paused = true)]
async fn a_window_closes_once_event_time_has_passed_its_grace() {
    let (streams, window) = (Streams::new().await, Window::tumbling(10 * SECOND).grace(2 * SECOND));
    assert_eq!(streams.run(window, "b-1 b3 a9 a11 b0").await, ["b -10..0 [-1]"]);
    let outputs = streams.run(window, "c12 a8 a10 c40").await;
    assert_eq!(
        outputs[1..],
        ["a 0..10 [9]", "b 0..10 [3, 0]", "a 10..20 [11, 10]", "c 10..20 [12]"]
    );
    assert_eq!(streams.late().await, [8]);
    assert_eq!([streams.count("ok"), streams.count("late")], [Some(8.0), Some(1.0)]);
}

#[tokio::test(start_paused = true)]
async fn an_event_joins_those_of_its_hopping_windows_that_are_open() {
    let (streams, window) = (Streams::new().await, Window::hopping(10 * SECOND, 5 * SECOND));
    let outputs = streams.run(window.shifted_by(SECOND), "a7 a12 a8 a5 a99").await;
    assert_eq!(outputs, ["a 1..11 [7]", "a 6..16 [7, 12, 8]", "a 11..21 [12]"]);
    assert_eq!(streams.late().await, [5]);
}

#[tokio::test(start_paused = true)]
async fn an_event_between_two_sessions_joins_them() {
    let (streams, window) = (Streams::new().await, Window::session(5 * SECOND).grace(20 * SECOND));
    let outputs = streams.run(window, "a0 a8 a13 a4 b99 a70").await;
    assert_eq!(outputs, ["a 0..13 [0, 8, 4]", "a 13..18 [13]"]);
    assert_eq!(streams.late().await, [70]);
}

#[tokio::test(start_paused = true)]
async fn an_absurd_time_is_rejected_and_makes_nothing_late() {
    let (streams, window) = (Streams::new().await, Window::tumbling(10 * SECOND));
    let soon = seconds_of(streams.process.now()) + 400;
    let events = format!("a1 a{soon} a{} a-99999999999 a2 a10", i64::MAX / 2);
    assert_eq!(streams.run(window, &events).await, ["a 0..10 [1, 2]"]);
    let letters = dead_letters(&streams.source, "g").await;
    let causes = ["after it was stored, and max_ahead is 5m", "max_ahead", "outside the years"];
    assert_eq!(letters.len(), causes.len());
    for (letter, cause) in letters.iter().zip(causes) {
        assert!(letter.error().contains(cause), "{}", letter.error());
    }
}

#[tokio::test(start_paused = true)]
async fn with_no_event_time_windows_follow_the_time_of_storing() {
    let (streams, seen) = (Streams::new().await, Seen::default());
    let windows = streams.source.group("g").window(Window::session(60 * SECOND));
    let counts = windows.fold(0, |count, _| *count += 1).map(|session| session.value);
    let _member = counts.for_each(seen.handler()).spawn();
    for (events, pause) in [("a0 a0", 59), ("a0", 61), ("a0", 5)] {
        streams.send(events).await;
        sleep(pause * SECOND).await;
    }
    assert_eq!(seen.values(), [3]);
}

#[tokio::test(start_paused = true)]
async fn in_silence_event_time_runs_on_with_the_clock() {
    let (streams, window) = (Streams::new().await, Window::tumbling(60 * SECOND));
    let mut harness = Harness::start(|| streams.collector(window, Some(5 * SECOND))).await.unwrap();
    streams.send("a10 a20").await;
    sleep(44 * SECOND).await;
    assert_eq!(streams.outputs().await, [""; 0]);
    sleep(2 * SECOND).await;
    assert_eq!(streams.outputs().await, ["a 0..60 [10, 20]"]);

    // The next owner knows of the advance, though the closing itself was in no checkpoint.
    harness.crash().await;
    streams.send("a59 a70").await;
    harness.restart().await.unwrap();
    sleep(60 * SECOND).await;
    assert_eq!(streams.outputs().await[1..], ["a 60..120 [70]"]);
    assert_eq!(streams.late().await, [59]);
    assert_fails(harness.check_replay().await, ErrorKind::InvalidInput, &["close_when_idle"]);
}

#[tokio::test(start_paused = true)]
async fn a_backlog_is_no_silence() {
    let (streams, window) = (Streams::new().await, Window::tumbling(60 * SECOND));
    streams.run(window, "a10").await;
    streams.send("a20").await;
    sleep(600 * SECOND).await;
    let member = streams.collector(window, Some(SECOND)).spawn();
    member.pause();
    sleep(10 * SECOND).await;
    streams.process.faults.stall(Call::Fetch);
    member.resume();
    sleep(10 * SECOND).await;
    streams.process.faults.heal(Call::Fetch);
    sleep(10 * SECOND).await;
    assert_eq!(streams.outputs().await, ["a 0..60 [10, 20]"]);
}

#[tokio::test(start_paused = true)]
async fn a_run_to_the_end_closes_what_silence_has_passed() {
    let (streams, window) = (Streams::new().await, Window::tumbling(60 * SECOND));
    streams.send("a10").await;
    sleep(600 * SECOND).await;
    streams.collector(window, Some(SECOND)).run_to_end().await.unwrap();
    assert_eq!(streams.outputs().await, ["a 0..60 [10]"]);
}

#[tokio::test(start_paused = true)]
async fn a_window_that_silence_has_closed_does_not_come_again_after_a_stop() {
    let (streams, seen) = (Streams::new().await, Seen::default());
    streams.send("a0").await;
    sleep(600 * SECOND).await;
    for _ in 0..2 {
        let windows = streams.source.group("g").window(Window::tumbling(SECOND));
        let counts = windows.close_when_idle(SECOND).fold(0, |count, _| *count += 1);
        counts.map(|window| window.value).for_each(seen.handler()).run_to_end().await.unwrap();
    }
    assert_eq!(seen.values(), [1]);
}

#[tokio::test(start_paused = true)]
async fn a_deposed_owner_cannot_contradict_what_silence_has_closed() {
    let (rig, window) = (Rig::in_memory(), Window::tumbling(10 * SECOND));
    let (old, new) = (Streams::on(&rig).await, Streams::on(&rig).await);
    let _deposed = old.collector(window, Some(Duration::MAX)).spawn();
    new.send("a1").await;
    sleep(5 * SECOND).await;
    old.process.faults.depose();
    let member = new.collector(window, Some(SECOND)).spawn();
    sleep(10 * SECOND).await;
    member.pause();
    new.send("b11 c21").await;
    sleep(5 * SECOND).await;
    member.resume();
    sleep(2 * SECOND).await;
    assert_eq!(new.outputs().await, ["a 0..10 [1]", "b 10..20 [11]"]);
}

#[tokio::test(start_paused = true)]
async fn one_event_may_have_more_outputs_than_a_sequence_has_bits_for() {
    const MANY: u64 = 70_000;
    let streams = Streams::new().await;
    let dest = streams.process.builder().partitions(2).create().await.unwrap();
    let spreader = || {
        let pipeline = streams.source.group("g").commit_interval(Duration::MAX);
        let windows = pipeline.event_time(|second| at(**second)).window(Window::tumbling(SECOND));
        let spread =
            windows.fold((), |(), _| {}).flat_map(|window| match seconds_of(window.start) {
                0 => 0..MANY,
                start => MANY + start as u64 - 1..MANY + start as u64,
            });
        spread.publish(&dest).exactly_once()
    };
    let mut harness = Harness::start(spreader).await.unwrap();
    streams.send("a0 a1").await;
    harness.stop().await.unwrap();
    spreader().run_to_end().await.unwrap();
    harness.restart().await.unwrap();
    streams.send("a2").await;
    sleep(SECOND).await;
    harness.crash().await;
    streams.send("a3").await;
    spreader().run_to_end().await.unwrap();
    stored(&dest).await.assert_once_in_key_order(MANY + 2);
}

#[tokio::test(start_paused = true)]
async fn a_window_is_readable_json_and_comes_back_from_bincode() {
    let streams = Streams::new().await;
    streams.run(Window::tumbling(Duration::from_millis(1500)), "a-1 a9").await;
    let window = events_of(&streams.closed).await.remove(0).into_inner();
    let text = r#"{"start":"1969-12-31T23:59:58.5Z","end":"1970-01-01T00:00:00Z","value":[-1]}"#;
    assert_eq!(serde_json::to_string(&window).unwrap(), text);
    let binary = streams.process.client.stream("binary").bincode().create().await.unwrap();
    binary.producer().await.unwrap().send("a", &window).await.unwrap().confirmed().await.unwrap();
    assert_eq!(*events_of::<Windowed<Vec<i64>>>(&binary).await[0], window);
}

#[tokio::test(start_paused = true)]
async fn windows_that_make_no_sense_are_refused_at_the_start() {
    let source = Streams::new().await.source;
    let folded = |window| source.group("g").window(window).fold((), |(), _| {});
    let check = async |consumer: Consumer, cause| {
        assert_fails(consumer.run_to_end().await, ErrorKind::InvalidInput, &[cause]);
    };
    for (window, cause) in [
        (Window::tumbling(Duration::ZERO), "above zero"),
        (Window::hopping(SECOND, Duration::ZERO), "above zero"),
        (Window::session(Duration::from_micros(1500)), "whole milliseconds"),
        (Window::hopping(SECOND, 2 * SECOND), "longer than its size"),
        (Window::hopping(10_001 * SECOND, SECOND), "10,000 hops"),
        (Window::session(SECOND).shifted_by(SECOND), "shifted"),
        (Window::session(SECOND).grace(SECOND), "fold_with_merge"),
    ] {
        check(folded(window).for_each(async |_| Ok(())), cause).await;
    }
    let expiring = folded(Window::tumbling(SECOND)).expire_state_after(SECOND);
    check(expiring.for_each(async |_| Ok(())), "does not apply to windows").await;
}

#[tokio::test(start_paused = true)]
async fn a_longer_grace_does_not_open_a_closed_window_again() {
    let (streams, minutes) = (Streams::new().await, Window::tumbling(60 * SECOND));
    assert_eq!(streams.run(minutes, "a10 a20 a70").await, ["a 0..60 [10, 20]"]);
    let patient = minutes.grace(30 * SECOND);
    assert_eq!(streams.run(patient, "a30 a130 a110").await, ["a 0..60 [10, 20]"]);
    assert_eq!(streams.run(patient, "a40 a150").await, ["a 0..60 [10, 20]", "a 60..120 [70, 110]"]);
    assert_eq!(streams.late().await, [30, 40]);
}

#[tokio::test(start_paused = true)]
async fn windows_of_another_shape_are_refused_and_the_state_is_kept() {
    let (streams, minutes) = (Streams::new().await, Window::tumbling(60 * SECOND));
    streams.run(minutes, "a10 a70").await;
    for (other, named) in [
        (Window::tumbling(300 * SECOND), "tumbling windows of 5m"),
        (Window::hopping(60 * SECOND, 30 * SECOND), "hopping windows of 1m every 30s"),
        (minutes.shifted_by(SECOND), "shifted by 1s"),
    ] {
        let changed = streams.collector(other, None).run_to_end().await;
        assert_fails(
            changed,
            ErrorKind::Mismatch,
            &["holds tumbling windows of 1m", named, "reset"],
        );
    }
    let same = minutes.shifted_by(120 * SECOND);
    assert_eq!(streams.run(same, "a130").await, ["a 0..60 [10]", "a 60..120 [70]"]);

    let streams = Streams::new().await;
    streams.run(Window::session(10 * SECOND), "a1").await;
    let changed = streams.collector(Window::session(20 * SECOND), None).run_to_end().await;
    assert_fails(changed, ErrorKind::Mismatch, &["a gap of 10s", "a gap of 20s"]);
}

#[tokio::test(start_paused = true)]
async fn sessions_overlap_only_for_an_event_that_is_further_behind_than_the_grace() {
    let (sessions, events) = (Window::session(10 * SECOND), "a100 a108 b118 a109 c200");
    let outputs = Streams::new().await.run(sessions, events).await;
    assert_eq!(outputs[..2], ["a 100..118 [100, 108]", "a 109..119 [109]"]);
    let outputs = Streams::new().await.run(sessions.grace(9 * SECOND), events).await;
    assert_eq!(outputs, ["a 100..119 [100, 108, 109]", "b 118..128 [118]"]);
}

#[tokio::test(start_paused = true)]
async fn a_change_of_grace_after_a_crash_puts_each_window_out_once() {
    let [strict, patient] =
        [0, 30].map(|grace| Window::tumbling(60 * SECOND).grace(grace * SECOND));
    for (before, stored, lost, after, later, expected) in [
        (strict, "a10 a20", "a70", patient, "a95 a150", ["a 0..60 [10, 20]", "a 60..120 [70, 95]"]),
        (patient, "a10 a65", "a125", strict, "a126", ["a 0..60 [10]", "a 60..120 [65]"]),
    ] {
        let rig = Rig::in_memory();
        let doomed = Streams::on(&rig).await;
        doomed.run(before, stored).await;
        doomed.send(lost).await;
        let _member = doomed.collector(before, None).spawn();
        eventually("a window to close", async || doomed.outputs().await.len() == 1).await;
        doomed.process.faults.kill();

        let streams = Streams::on(&rig).await;
        let numbers = streams.process.client.stream("source").json().open().await.unwrap();
        assert_eq!(committed(&numbers, "g").await, Some(1), "the crash came too late");
        assert_eq!(streams.run(after, later).await, expected);
    }
}
