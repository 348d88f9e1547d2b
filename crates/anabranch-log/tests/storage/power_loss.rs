//! A crash or a failing call at every step of a workload, and damage to every file of it.

use std::collections::BTreeSet;
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, UNIX_EPOCH};

use anabranch::Durability::{self, Buffered, Synced};
use anabranch::{Event, Window};
use anabranch_log::fs::FileSystem;
use anabranch_testkit::{FaultyFs, FileCall, Rig, Seen, bounded, is_long_run, publish, stored};

use crate::workload::{ROUNDS, Workload};

/// A quick run takes the first steps, which create the directory, and a sample of the others.
fn steps(count: usize, sample: usize) -> impl Iterator<Item = usize> {
    let stride = if is_long_run() { 1 } else { count.div_ceil(sample) };
    (0..=count).filter(move |step| *step < 3 || step % stride == 0)
}

/// On a runtime of its own, so that nothing of it lives on, and named if it fails.
fn trial<T>(name: std::fmt::Arguments<'_>, work: impl Future<Output = T>) -> T {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_all().start_paused(true).build().unwrap();
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| runtime.block_on(work)));
    outcome.unwrap_or_else(|_| panic!("failed: {name}"))
}

/// Also gives the steps at which outputs are synced and not yet committed. Only a crash at about those steps
/// makes the log drop duplicates, and they are too few for a sample to be sure of one.
fn whole_run(durability: Durability) -> (Workload, Vec<usize>) {
    let (whole, before_commits) = (Workload::new(durability), Arc::new(Mutex::new(Vec::new())));
    let (fs, found) = (whole.fs.clone(), Arc::clone(&before_commits));
    whole.fs.before_each(move |call, path| {
        let is_output = path.iter().any(|name| name == "sums");
        if call == FileCall::Sync && is_output && path.extension() == Some("segment".as_ref()) {
            found.lock().unwrap().push(fs.changes() + 1);
        }
        Ok(())
    });
    trial(format_args!("with no fault"), whole.recover_whole());
    whole.fs.heal();
    let before_commits = before_commits.lock().unwrap().clone();
    assert!(!before_commits.is_empty(), "no output was synced");
    (whole, before_commits)
}

/// Loses power after each change, and again while recovering from that or from a kill.
fn crash_everywhere(durability: Durability) {
    let ((whole, before_commits), mut states) = (whole_run(durability), 0);
    for at in BTreeSet::from_iter(steps(whole.fs.changes(), 30).chain(before_commits)) {
        for seed in (0..if is_long_run() { 5 } else { 2 }).map(|n| 5 * at as u64 + n) {
            let mut rng = fastrand::Rng::with_seed(seed);
            let first = match seed % 5 {
                1 => whole.killed_after(at),
                _ => whole.killed_after(at).after_power_loss(seed),
            };
            let start = first.fs.changes();
            trial(format_args!("change {at}, seed {seed}"), first.recover_whole());

            // Recovery comes first, so early moments are the likelier ones.
            let later = start + (rng.f64().powi(3) * (first.fs.changes() - start) as f64) as usize;
            let second = first.killed_after(later).after_power_loss(rng.u64(..));
            trial(
                format_args!("change {at}, seed {seed}, and then {later}"),
                second.recover_whole(),
            );
            states += 2;
        }
    }
    println!("{durability:?}: {states} crash states over {} changes", whole.fs.changes());
}

#[test]
fn nothing_confirmed_is_lost_when_synced() {
    crash_everywhere(Synced);
}

#[test]
fn a_clean_prefix_is_left_when_buffered() {
    crash_everywhere(Buffered);
}

/// Its events are confirmed again as duplicates, with no append that would sync them.
#[tokio::test(start_paused = true)]
async fn what_a_killed_producer_left_unsynced_is_synced_for_its_successor() {
    let disk = FaultyFs::recording();
    let send_once = async |disk: &FaultyFs| {
        let builder = Rig::on(disk.clone()).named("s").builder().partitions(1);
        let stream = builder.durability(Buffered).create().await.unwrap();
        let producer = stream.producer().name("p").await.unwrap();
        producer.event(&7).key("k").sequence(1).send().await.unwrap().confirmed().await.unwrap();
        producer
    };
    let _killed = send_once(&disk).await;
    let disk = disk.rewound(disk.changes());
    send_once(&disk).await.close().await.unwrap();
    for seed in 0..20 {
        let stream = Rig::on(disk.after_power_loss(seed)).named("s").open().await;
        assert_eq!(stored(&stream).await.values(), [7]);
    }
}

/// No other note is written here, whose sync would take the state's along.
#[test]
fn state_that_a_killed_owner_began_outlasts_a_loss_of_power_under_its_successor() {
    let count_one = async |disk: &FaultyFs| {
        let (stream, seen) = (Rig::on(disk.clone()).named("s").open().await, Seen::default());
        let count = |count: &mut Option<u64>, event: Event<u64>| {
            [*count.insert(count.unwrap_or(0) + 1) - event.offset()]
        };
        let counting = stream.group("g").limit(1).key_by(|_| "all").stateful(count);
        counting.for_each(seen.handler()).run_to_end().await.unwrap();
        assert_eq!(seen.values(), [1]);
    };
    let whole = FaultyFs::recording();
    let start = trial(format_args!("with no fault"), async {
        publish(&Rig::on(whole.clone()).named("s").create(1).await, 0..3).await;
        let start = whole.changes();
        count_one(&whole).await;
        start
    });
    for at in start..whole.changes() {
        let disk = whole.rewound(at);
        trial(format_args!("a kill after change {at}"), count_one(&disk));
        for seed in 0..4 {
            trial(
                format_args!("change {at}, seed {seed}"),
                count_one(&disk.after_power_loss(seed)),
            );
        }
    }
}

/// Numbers are seconds, on two partitions. Each ten is counted by parity, in time order, and a third step
/// sums those counts up.
async fn run_three_steps(disk: &FaultyFs) -> Vec<u64> {
    let rig = Rig::on(disk.clone()).named("s");
    let (source, sums) = (rig.open().await, rig.sibling().open().await);
    let tens = Window::tumbling(Duration::from_secs(10));
    let slow = source.group("g").rate_limit(20, Duration::from_secs(1));
    let timed = slow.event_time(|second| UNIX_EPOCH + Duration::from_secs(**second));
    let ordered = timed
        .repartition("by-parity", |second| [(**second % 2) as u8])
        .in_time_order(Duration::ZERO);
    let halves = ordered.window(tens).fold(0, |sum: &mut u64, second| *sum += **second);
    let whole =
        halves.repartition("all", |_| "").window(tens).fold(0, |sum, half| *sum += half.value);
    let relay = whole.map(|window| window.value).publish(&sums).exactly_once();
    bounded(relay.close_at_end().run_to_end()).await.unwrap();
    assert!(source.verify().await.unwrap().damage().is_empty());
    stored(&sums).await.values()
}

#[test]
fn several_steps_give_the_same_windows_after_any_loss_of_power() {
    let (whole, wanted) = (FaultyFs::recording(), [45, 145, 245, 345, 445]);
    let start = trial(format_args!("with no fault"), async {
        let rig = Rig::on(whole.clone()).named("s");
        publish(&rig.create(2).await, 0..50).await;
        rig.sibling().create(1).await;
        let start = whole.changes();
        assert_eq!(run_three_steps(&whole).await, wanted);
        start
    });
    let mut states = 0;
    for at in steps(whole.changes() - start, 40).map(|step| start + step) {
        let (mut rng, killed) = (fastrand::Rng::with_seed(at as u64), whole.rewound(at));
        for first in [killed.after_power_loss(rng.u64(..)), killed] {
            let before = first.changes();
            assert_eq!(
                trial(format_args!("change {at}"), run_three_steps(&first)),
                wanted,
                "change {at}"
            );
            let later = rng.usize(before..=first.changes());
            let second = first.rewound(later).after_power_loss(rng.u64(..));
            let outcome =
                trial(format_args!("change {at}, and then {later}"), run_three_steps(&second));
            assert_eq!(outcome, wanted, "change {at}, and then {later}");
            states += 2;
        }
    }
    println!("Three steps: {states} crash states over {} changes", whole.changes() - start);
}

/// Fails the call with this number among those that write or sync, and counts them.
fn fail_call(workload: &Workload, failing: usize, kind: io::ErrorKind) -> Arc<AtomicUsize> {
    let calls = Arc::new(AtomicUsize::new(0));
    let counted = Arc::clone(&calls);
    workload.fs.before_each(move |call, _| {
        let is_counted = !matches!(call, FileCall::Open | FileCall::Read | FileCall::ReadCached);
        let is_hit = is_counted && counted.fetch_add(1, Ordering::Relaxed) == failing;
        if is_hit { Err(kind.into()) } else { Ok(()) }
    });
    calls
}

/// What the failure has left must hold up to a loss of power, before and after the work goes on.
fn fail_everywhere(durability: Durability) {
    let (counted, mut trials, mut reported) = (Workload::new(durability), 0, 0);
    let calls = fail_call(&counted, usize::MAX, io::ErrorKind::Other);
    trial(format_args!("with no fault"), counted.run(ROUNDS)).unwrap();
    for failing in steps(calls.load(Ordering::Relaxed) - 1, 12) {
        for kind in [io::ErrorKind::Other, io::ErrorKind::StorageFull, io::ErrorKind::WriteZero] {
            let (workload, name) = (Workload::new(durability), format!("call {failing}, {kind}"));
            fail_call(&workload, failing, kind);
            let outcome = trial(format_args!("{name}"), bounded(workload.run(ROUNDS)));
            workload.fs.heal();
            let at_once = workload.after_power_loss(trials);
            trial(format_args!("{name}, then a loss of power"), at_once.recover_whole());
            trial(format_args!("{name}, then another run"), workload.recover_whole());
            let at_last = workload.after_power_loss(trials);
            trial(format_args!("{name}, another run and a loss of power"), at_last.recover_whole());
            (trials, reported) = (trials + 1, reported + u64::from(outcome.is_err()));
        }
    }
    assert!(reported > 0, "no failure has reached the workload");
    println!("{durability:?}: {trials} failed calls, of which {reported} ended the run");
}

#[test]
fn no_failing_call_breaks_a_promise_when_synced() {
    fail_everywhere(Synced);
}

#[test]
fn no_failing_call_breaks_a_promise_when_buffered() {
    fail_everywhere(Buffered);
}

/// The work then gives the right results, or an error that names the file.
#[test]
fn no_damage_to_any_file_gives_a_wrong_result() {
    let (whole, mut trials, mut refused) = (Workload::new(Synced), 0, 0);
    trial(format_args!("with no fault"), whole.run(ROUNDS - 1)).unwrap();
    for path in whole.fs.find("") {
        let bytes = whole.fs.read(&path);
        // Heads and commits are mostly padding.
        let used = Vec::from_iter((0..bytes.len()).filter(|&at| bytes[at] != 0));
        let places = if is_long_run() { 64 } else { 1 };
        let places = fastrand::Rng::with_seed(bytes.len() as u64).choose_multiple(used, places);
        let corruptions =
            places.into_iter().flat_map(|at| [Corruption::Flip(at), Corruption::Cut(at)]);
        for corruption in corruptions.chain([Corruption::Cut(0), Corruption::Remove]) {
            let damaged = whole.killed_after(whole.fs.changes());
            match corruption {
                Corruption::Flip(at) => damaged.fs.edit(&path, |bytes| bytes[at] ^= 1 << (at % 8)),
                Corruption::Cut(at) => damaged.fs.edit(&path, |bytes| bytes.truncate(at)),
                Corruption::Remove => damaged.fs.remove_file(&path).unwrap(),
            }
            damaged.allow_repeats();
            if let Err(error) = trial(format_args!("{corruption:?} of {path:?}"), damaged.recover())
            {
                let is_named = error.to_string().contains(path.to_str().unwrap());
                assert!(is_named, "{corruption:?} of {path:?}: {error:?}");
                refused += 1;
            }
            trials += 1;
        }
    }
    assert!(refused > 0, "no damage was noticed");
    println!("{trials} damaged files, of which {refused} gave an error");
}

#[derive(Debug)]
enum Corruption {
    Flip(usize),
    Cut(usize),
    Remove,
}
