//! One stream put back from a copy, while those around it have gone on.

use std::path::{Path, PathBuf};

use anabranch::{Client, ErrorKind, Event, Relay, Start, Stream};
use anabranch_log::fs::FileSystem;
use anabranch_testkit::*;
use tokio::time::sleep;

use crate::{SECOND, both};

struct Site {
    fs: FaultyFs,
    rig: Rig,
}

/// The files of one stream.
struct Copy(PathBuf, Vec<(PathBuf, Vec<u8>)>);

impl Site {
    fn new() -> Self {
        let fs = FaultyFs::default();
        Self { rig: Rig::on(fs.clone()).named("source"), fs }
    }

    /// In a process of its own, a second after whatever came before.
    async fn stream(&self, name: &str) -> Stream<u64> {
        sleep(SECOND).await;
        self.rig.process().client.stream(name).partitions(1).json().create().await.unwrap()
    }

    async fn publish(&self, values: std::ops::Range<u64>) {
        publish(&self.stream("source").await, values).await;
    }

    async fn relay(&self) -> Relay {
        let (source, output) = (self.stream("source").await, self.stream("output").await);
        source.group("g").map(|event| *event).publish(&output).exactly_once()
    }

    async fn outputs(&self) -> Vec<u64> {
        stored(&self.stream("output").await).await.values()
    }

    fn copy(&self, root: &str, stream: &str) -> Copy {
        let (from, to) = (Path::new(root).join("streams").join(stream), Path::new("/data/streams"));
        let file =
            |path: PathBuf| Some((path.strip_prefix(&from).ok()?.into(), self.fs.read(&path)));
        Copy(to.join(stream), self.fs.find("").into_iter().filter_map(file).collect())
    }

    fn put_back(&self, Copy(dir, files): &Copy) {
        self.fs.remove_dir_all(dir).unwrap();
        for (path, contents) in files.iter().map(|(path, contents)| (dir.join(path), contents)) {
            let dirs = Vec::from_iter(path.ancestors().skip(1));
            dirs.iter().rev().for_each(|dir| drop(self.fs.create_dir(dir)));
            self.fs.edit(&path, |empty| empty.clone_from(contents));
        }
    }

    /// The outputs have the numbers below 30, and the source only those below 20, with 10 committed.
    async fn with_source_put_back() -> Self {
        let site = Self::new();
        site.publish(0..10).await;
        site.relay().await.run_to_end().await.unwrap();
        site.publish(10..20).await;
        let copy = site.copy("/data", "source");
        site.publish(20..30).await;
        site.relay().await.run_to_end().await.unwrap();
        site.put_back(&copy);
        site
    }

    /// The member stops at offset 20, as often as it is started, and its advice loses no new event.
    async fn assert_parks_until_reset(&self, new: std::ops::Range<u64>) {
        for _ in 0..2 {
            let advice = "anabranch group reset source g --partition 0 --to 20";
            let outcome = self.relay().await.run_to_end().await;
            assert_fails(outcome, ErrorKind::Mismatch, &["older copy", advice]);
        }
        self.stream("source").await.reset_group("g", Start::Offset(20)).apply().await.unwrap();
        self.relay().await.run_to_end().await.unwrap();
        assert_eq!(self.outputs().await, [numbers(0..30), numbers(new)].concat());
    }
}

#[tokio::test(start_paused = true)]
async fn new_events_that_came_before_the_member_are_not_taken_for_duplicates() {
    // Fewer than the copy lacks, and more.
    for new in [100..103, 100..150] {
        let site = Site::with_source_put_back().await;
        site.publish(new.clone()).await;
        site.assert_parks_until_reset(new).await;
    }
}

#[tokio::test(start_paused = true)]
async fn new_events_that_come_after_the_member_are_not_taken_for_duplicates() {
    let site = Site::with_source_put_back().await;
    let (outcome, warnings) = with_warnings(site.relay().await.run_to_end()).await;
    outcome.unwrap();
    assert!(matches!(&warnings[..], [only] if only.contains("will be parked")), "{warnings:?}");
    site.publish(100..150).await;
    site.assert_parks_until_reset(100..150).await;
}

#[tokio::test(start_paused = true)]
async fn new_events_are_told_apart_after_retention_has_removed_the_last_output() {
    let site = Site::with_source_put_back().await;
    let output = site.stream("output").await;
    output.change_retention().max_age(Some(SECOND.into())).apply().await.unwrap();
    eventually("the outputs to expire", async || site.outputs().await.is_empty()).await;
    site.publish(100..150).await;
    assert_fails(site.relay().await.run_to_end().await, ErrorKind::Mismatch, &["--to 20"]);
}

#[tokio::test(start_paused = true)]
async fn the_advice_keeps_new_events_that_only_the_state_has_taken_in() {
    let site = Site::new();
    let run = async || {
        let (source, output) = (site.stream("source").await, site.stream("output").await);
        let fifths = source.group("g").stateful(|_: &mut Option<u64>, event: Event<u64>| {
            Vec::from_iter((*event % 5 == 4).then_some(*event))
        });
        fifths.publish(&output).exactly_once().run_to_end().await
    };
    site.publish(0..10).await;
    run().await.unwrap();
    site.rig.process().client.backup("/backup").await.unwrap();
    site.publish(10..20).await;
    run().await.unwrap();

    ["source", "source~state-0~g"]
        .iter()
        .for_each(|name| site.put_back(&site.copy("/backup", name)));
    site.publish(100..110).await;
    assert_fails(run().await, ErrorKind::Mismatch, &["at offset 14", "--to 10"]);
}

/// A program that knows only version 1 of the format does not clear the note.
#[tokio::test(start_paused = true)]
async fn the_end_of_a_backup_is_void_once_new_events_have_outputs() {
    let site = Site::new();
    site.publish(0..10).await;
    site.relay().await.run_to_end().await.unwrap();
    site.rig.process().client.backup("/backup").await.unwrap();
    site.publish(10..20).await;
    let mut uncommitted = site.copy("/data", "source");
    let is_note = |(path, _): &(PathBuf, _)| path.to_string_lossy().ends_with("copy-end");
    uncommitted.1.extend(site.copy("/backup", "source").1.into_iter().filter(is_note));
    site.relay().await.run_to_end().await.unwrap();

    site.put_back(&uncommitted);
    site.publish(20..30).await;
    site.relay().await.run_to_end().await.unwrap();
    assert_eq!(site.outputs().await, numbers(0..30));
}

#[tokio::test(start_paused = true)]
async fn a_backup_knows_its_end_even_if_the_outputs_are_in_a_log_with_another_clock() {
    let (site, elsewhere) = (Site::new(), Client::connect("memory:").await.unwrap());
    let output = elsewhere.stream("output").json::<u64>().create().await.unwrap();
    let run = async || {
        let copying = site.stream("source").await.group("g").map(|event| *event);
        copying.publish(&output).exactly_once().run_to_end().await
    };
    site.publish(0..20).await;
    run().await.unwrap();
    site.rig.process().client.backup("/backup").await.unwrap();
    site.publish(20..30).await;
    run().await.unwrap();

    site.put_back(&site.copy("/backup", "source"));
    site.publish(100..150).await;
    assert_fails(run().await, ErrorKind::Mismatch, &["--to 20"]);
}

#[tokio::test(start_paused = true)]
async fn a_whole_backup_goes_on_with_no_warning_also_after_a_crash() {
    for concurrency in both() {
        let site = Site::new();
        let relay = async |process: &Process| {
            let output = process.client.stream("output").partitions(1).json().create().await;
            let group = process.open().await.group("g").commit_interval(1000 * SECOND);
            group
                .concurrency(concurrency)
                .map(|event| *event)
                .publish(&output.unwrap())
                .exactly_once()
        };
        let crash_after = async |values| {
            site.publish(values).await;
            let doomed = site.rig.process();
            let _member = relay(&doomed).await.spawn();
            sleep(5 * SECOND).await;
            doomed.faults.kill();
        };
        crash_after(0..20).await;
        site.rig.process().client.backup("/backup").await.unwrap();
        crash_after(20..30).await;
        ["source", "output"].iter().for_each(|name| site.put_back(&site.copy("/backup", name)));

        let going_on = async {
            crash_after(100..110).await;
            site.publish(110..120).await;
            relay(&site.rig.process()).await.run_to_end().await.unwrap();
        };
        let (_, mut warnings) = with_warnings(going_on).await;
        // A member that is only killed in pretence still logs.
        warnings.retain(|warning| !warning.contains("cannot commit: no answer came in time"));
        assert_eq!(warnings, [""; 0]);
        assert_eq!(site.outputs().await, [numbers(0..20), numbers(100..120)].concat());
    }
}

#[tokio::test(start_paused = true)]
async fn an_output_that_is_older_than_its_source_is_named_in_a_warning() {
    let site = Site::new();
    let run = async || with_warnings(site.relay().await.run_to_end()).await;
    site.publish(0..10).await;
    run().await.0.unwrap();
    let copy = site.copy("/data", "output");
    site.publish(10..20).await;
    assert_eq!(run().await.1, [""; 0]);

    site.put_back(&copy);
    site.publish(20..30).await;
    let (outcome, warnings) = run().await;
    outcome.unwrap();
    let names_both =
        |text: &str| text.contains("\"output\" lacks") && text.contains("anabranch backup");
    assert!(matches!(&warnings[..], [only] if names_both(only)), "{warnings:?}");
    assert_eq!(site.outputs().await, [numbers(0..10), numbers(20..30)].concat());
}

#[tokio::test(start_paused = true)]
async fn state_that_is_newer_than_its_source_does_not_pass_over_new_events() {
    for new in [100..100, 100..150] {
        let (site, seen) = (Site::new(), Seen::default());
        let run = async || {
            let counting = site.stream("source").await.group("g");
            let counting = counting.stateful(|_: &mut Option<u64>, event: Event<u64>| [*event]);
            counting.for_each(seen.handler()).run_to_end().await
        };
        site.publish(0..10).await;
        run().await.unwrap();
        site.publish(10..20).await;
        let copy = site.copy("/data", "source");
        site.publish(20..30).await;
        run().await.unwrap();

        site.put_back(&copy);
        site.publish(new).await;
        assert_fails(run().await, ErrorKind::Mismatch, &["up to offset 29", "--to 20"]);
        assert_eq!(seen.values(), numbers(0..30));
    }
}

#[tokio::test(start_paused = true)]
async fn a_dead_letter_does_not_stand_for_a_new_event_at_its_offset() {
    let (site, seen) = (Site::new(), Seen::default());
    let run = async || {
        let group = site.stream("source").await.group("g").dead_letters();
        let judging = group.try_map(rejecting(&[0, 5, 6, 101]));
        judging.for_each(seen.handler()).run_to_end().await.unwrap();
    };
    site.publish(0..5).await;
    run().await;
    let copy = site.copy("/data", "source");
    site.publish(5..7).await;
    run().await;

    site.put_back(&copy);
    site.publish(100..103).await;
    run().await;
    assert_eq!(seen.values(), [1, 2, 3, 4, 100, 102]);
    let source = site.stream("source").await;
    assert_eq!(dead_numbers(&source, "g").await, [0, 5, 6, 101]);
    assert_eq!(source.redrive("g").await.unwrap(), 4);
}
