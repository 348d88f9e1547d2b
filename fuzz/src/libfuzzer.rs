//! The target that `ANABRANCH_FUZZ_TARGET` names, for `cargo fuzz`.

#![no_main]

use std::sync::LazyLock;

use anabranch_fuzz::{TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = std::env::var("ANABRANCH_FUZZ_TARGET").unwrap_or_default();
    TARGETS.iter().find(|target| target.name == name).expect("set ANABRANCH_FUZZ_TARGET")
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| (TARGET.run)(input));
