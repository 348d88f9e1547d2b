//! Everything that anabranch parses, as targets for a fuzzer. A target may refuse its input, but
//! must not panic, hang, or allocate what the input merely claims to need.

#![allow(clippy::unwrap_used, reason = "all of this is test code")]

mod forgery;
mod image;
mod text;
mod usage;

use anabranch_rabbitmq::fuzzing;

/// One kind of input.
pub struct Target {
    /// What `scripts/fuzz` calls it.
    pub name: &'static str,
    /// Valid inputs to start from.
    pub samples: fn() -> Vec<Vec<u8>>,
    /// Parses an input, and uses what it holds.
    pub run: fn(&[u8]),
}

macro_rules! stored {
    ($name:literal, $files:expr) => {
        Target { name: $name, samples: || $files.samples(), run: |input| $files.forge(input) }
    };
}

/// All targets.
pub static TARGETS: [Target; 8] = [
    stored!("chunks", forgery::SEGMENTS),
    stored!("indexes", forgery::INDEXES),
    stored!("heads", forgery::HEADS_AND_MANIFESTS),
    stored!("offsets", forgery::COMMITS_AND_NOTES),
    stored!("checkpoints", forgery::STATE_AND_DEAD_LETTERS),
    Target { name: "frames", samples: fuzzing::sample_frames, run: fuzzing::read_frame },
    Target { name: "messages", samples: fuzzing::sample_messages, run: fuzzing::read_message },
    Target { name: "urls", samples: text::samples, run: text::parse },
];
