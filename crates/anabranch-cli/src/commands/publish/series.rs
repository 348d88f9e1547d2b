//! Records that are numbered together, and their comparison with what earlier runs stored.

use std::cmp::Reverse;
use std::fmt;

use anyhow::{Result, ensure};
use indicatif::HumanCount;

use super::sequence::Sequence;
use crate::input::Record;
use crate::terminal::counted;

/// The whole input, or the part of it that comes from one source partition.
pub(super) struct Series {
    name: String,
    source: Option<u32>,
    last: Sequence,
    /// The partitions' last stored sequences that the input has yet to reach, highest first.
    expected: Vec<Sequence>,
    /// The highest number that is stored, with or without a checksum.
    stored_to: u64,
    /// The highest number whose checksum has matched.
    matched_to: u64,
}

impl Series {
    /// Records up to the number `legacy_to` were stored with no checksum.
    pub(super) fn new(
        name: &str,
        source: Option<u32>,
        stored: impl Iterator<Item = u64>,
        legacy_to: u64,
    ) -> Self {
        let mut expected: Vec<_> = stored.map(Sequence).collect();
        expected.sort_unstable_by_key(|&sequence| Reverse(sequence));
        let stored_to = expected.first().map_or(0, |highest| highest.number()).max(legacy_to);
        let (name, last) = (name.into(), Sequence::default());
        Self { name, source, last, expected, stored_to, matched_to: 0 }
    }

    /// Whether an earlier run has stored a record that the input has yet to reach.
    pub(super) fn is_comparing(&self) -> bool {
        self.last.number() < self.stored_to
    }

    /// Numbers the next record, and fails if that shows the input to have changed.
    pub(super) fn advance(&mut self, record: &Record<'_>) -> Result<Sequence> {
        let sequence = self.last.next(record)?;
        while let Some(stored) = self.expected.pop_if(|next| next.number() <= sequence.number()) {
            ensure!(stored == sequence, self.differs_by(sequence.number()));
            self.matched_to = sequence.number();
        }
        self.last = sequence;
        Ok(sequence)
    }

    /// Fails if the input has ended too early to be compared.
    pub(super) fn finish(&self) -> Result<()> {
        ensure!(
            !self.is_comparing(),
            self.changed(format!(
                "the input has changed, or was cut off: it has {}{}, and --producer {} has stored \
                 up to record {}",
                counted(self.last.number(), "record"),
                self.scope(),
                self.name,
                HumanCount(self.stored_to)
            ))
        );
        Ok(())
    }

    fn differs_by(&self, number: u64) -> InputChanged {
        let records = match (self.matched_to + 1, HumanCount(number)) {
            (first, last) if first >= number => format!("record {last}"),
            (first, last) => format!("at least one of records {} to {last}", HumanCount(first)),
        };
        self.changed(format!(
            "the input has changed: {records}{} differs from what --producer {} was given before",
            self.scope(),
            self.name
        ))
    }

    fn changed(&self, finding: String) -> InputChanged {
        InputChanged { finding, is_copy_of_stream: self.source.is_some() }
    }

    fn scope(&self) -> String {
        self.source.map(|source| format!(" from partition {source}")).unwrap_or_default()
    }
}

/// The input is not the one that was published under this name, nor that one with more at its end.
#[derive(Debug)]
pub(super) struct InputChanged {
    finding: String,
    is_copy_of_stream: bool,
}

impl fmt::Display for InputChanged {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}. Give it the same input to go on, or use a new --producer name to store all of \
             this input",
            self.finding
        )?;
        if self.is_copy_of_stream {
            f.write_str(
                ". `consume` must start at the same events each time, which --group and retention \
                 prevent; `mirror` goes on from where it stopped",
            )?;
        }
        Ok(())
    }
}
