//! A query's answer: its rows in any order, as a count and a sum of checksums.

use std::fmt::Arguments;
use std::future::{Ready, ready};
use std::hint::black_box;
use std::sync::{Arc, Mutex};

use anabranch::Failure;

/// `flink/Answer.java` works out the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Digest {
    pub(crate) rows: i64,
    /// Of each row's CRC-32, with its fields as text and a comma between them.
    pub(crate) checksums: i64,
}

/// Where a query puts its rows.
#[derive(Clone)]
pub(crate) struct Rows(Option<Arc<Mutex<Digest>>>);

impl Rows {
    pub(crate) fn discarded() -> Self {
        Self(None)
    }

    pub(crate) fn digested() -> Self {
        Self(Some(Arc::default()))
    }

    pub(crate) fn digest(&self) -> Digest {
        self.0.as_ref().map(|digest| *digest.lock().expect("nothing panics")).unwrap_or_default()
    }

    pub(crate) fn add(&self, row: Arguments<'_>) -> Ready<Result<(), Failure>> {
        self.change(row, 1);
        ready(Ok(()))
    }

    /// Takes back a row that a later one replaces.
    pub(crate) fn retract(&self, row: Arguments<'_>) {
        self.change(row, -1);
    }

    fn change(&self, row: Arguments<'_>, sign: i64) {
        let row = black_box(row);
        if let Some(digest) = &self.0 {
            let checksum = crc32fast::hash(row.to_string().as_bytes());
            let mut digest = digest.lock().expect("nothing panics");
            digest.rows += sign;
            digest.checksums += sign * i64::from(checksum);
        }
    }
}
