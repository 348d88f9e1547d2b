//! One file to which all processes append. Each fact is one write, so their order is the real one.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anabranch::{Error, ErrorKind};
use serde::{Deserialize, Serialize};

use crate::Order;

/// Something that has happened. What names a partition is about [`HANDLING`](crate::HANDLING).
#[derive(Clone, Debug, Serialize, Deserialize)]
#[allow(missing_docs, reason = "a member is its process id, and the other fields are as in events")]
pub enum Fact {
    /// All of a producer's orders below this one are confirmed.
    ConfirmedBelow(Order),
    Gained {
        member: u32,
        partition: u32,
    },
    /// The handler is about to return, with success or a rejection.
    Handled {
        member: u32,
        partition: u32,
        offset: u64,
        order: Order,
    },
    /// The member has given the partition up, with no work cut off.
    Drained {
        member: u32,
        partition: u32,
    },
    /// An onlooker has seen this commit.
    Committed {
        partition: u32,
        offset: u64,
    },
    /// A process is about to get SIGKILL.
    Killed {
        process: u32,
    },
    /// An actor has given up. An outage is the only good reason.
    Failed {
        is_outage: bool,
        cause: String,
    },
}

impl Fact {
    /// That `who` has met this error.
    pub fn failed(who: &str, error: &Error) -> Self {
        let is_outage = matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::TimedOut);
        Self::Failed { is_outage, cause: format!("{who}: {error:?}") }
    }
}

/// Clones share the file.
#[derive(Clone)]
pub struct History {
    path: PathBuf,
    file: Arc<File>,
}

impl History {
    /// Creates it if need be.
    pub fn open(path: &Path) -> Self {
        let file = File::options().append(true).create(true).open(path).unwrap();
        Self { path: path.into(), file: file.into() }
    }

    /// Appends a fact.
    pub fn record(&self, fact: &Fact) {
        // A kill can cut a write short, and the next must start a line all the same.
        let line = format!("\n{}", serde_json::to_string(fact).unwrap());
        (&*self.file).write_all(line.as_bytes()).unwrap();
    }

    /// The facts so far, the latest first.
    pub fn latest(&self) -> impl Iterator<Item = Fact> + use<> {
        let mut text = fs::read_to_string(&self.path).unwrap();
        std::iter::from_fn(move || {
            let start = text.rfind('\n')?;
            Some(serde_json::from_str(&text.split_off(start)).ok())
        })
        .flatten()
    }
}
