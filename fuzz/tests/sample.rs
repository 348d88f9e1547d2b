//! Every target, on seeded changes to its samples and on the inputs that once broke it.

#![allow(clippy::unwrap_used, reason = "all of this is test code")]

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, fs, panic};

use anabranch_fuzz::TARGETS;

const INPUTS_PER_TARGET: usize = 150;

static HAS_PANICKED: AtomicBool = AtomicBool::new(false);

fn mutate(sample: &[u8], rng: &mut fastrand::Rng) -> Vec<u8> {
    let mut input = sample.to_vec();
    for _ in 0..rng.usize(1..=3) {
        let start = rng.usize(..input.len());
        let end = input.len().min(start + (1 << rng.u8(..4)));
        match rng.u8(..8) {
            0 => input.truncate(start + 1),
            1..4 => input[start..end].fill(0xff),
            4 => input[start..end].fill(0),
            _ => input[start] = rng.u8(..),
        }
    }
    input
}

#[test]
fn no_input_makes_a_target_panic_hang_or_take_much_memory() {
    if !anabranch_testkit::enter_memory_cap() {
        return;
    }
    // A runtime would swallow a task's panic.
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |cause| {
        HAS_PANICKED.store(true, Ordering::Relaxed);
        report(cause);
    }));
    for target in &TARGETS {
        let (samples, mut rng) = ((target.samples)(), fastrand::Rng::with_seed(1));
        let changed = samples.iter().cycle().map(|sample| mutate(sample, &mut rng));
        let findings = Path::new(env!("CARGO_MANIFEST_DIR")).join("findings").join(target.name);
        let findings = fs::read_dir(findings).into_iter().flatten();
        let findings = findings.map(|entry| fs::read(entry.unwrap().path()).unwrap());
        for input in changed.take(INPUTS_PER_TARGET).chain(findings) {
            let _ = panic::catch_unwind(|| (target.run)(&input));
            assert!(!HAS_PANICKED.load(Ordering::Relaxed), "{}: {input:?}", target.name);
        }
    }
}

/// `scripts/fuzz` starts from these.
#[test]
fn every_target_has_samples() {
    for target in &TARGETS {
        let samples = (target.samples)();
        assert!(samples.len() >= 2, "{}", target.name);
        let Some(corpus) = env::var_os("ANABRANCH_FUZZ_CORPUS") else { continue };
        let dir = Path::new(&corpus).join(target.name);
        fs::create_dir_all(&dir).unwrap();
        for (number, sample) in samples.iter().enumerate() {
            fs::write(dir.join(format!("sample-{number}")), sample).unwrap();
        }
    }
}
