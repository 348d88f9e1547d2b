//! Which records count. Fed a state stream from any point, this keeps the last whole snapshot and
//! the whole checkpoints that build on it.

use super::format::{CheckpointSummary, FencingToken, Record, RecordAddress};

/// A record's address, and how much of its stream had been read before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct RecordStart {
    pub(super) address: RecordAddress,
    pub(super) bytes_before: u64,
}

/// It keeps a `P` for each part that has entries.
pub(super) struct CheckpointChain<P> {
    /// The offset of the latest claim that is known of.
    claim: u64,
    /// `None` if that claim lies before what has been read.
    next_serial: Option<u64>,
    parts: Vec<P>,
    /// How many of those are of whole checkpoints.
    whole: usize,
    /// The first record of the checkpoint that is under way.
    open: Option<RecordStart>,
    /// The snapshot's first record, and the last checkpoint.
    last: Option<(RecordStart, CheckpointSummary)>,
}

impl<P> CheckpointChain<P> {
    pub(super) fn new() -> Self {
        Self { claim: 0, next_serial: None, parts: Vec::new(), whole: 0, open: None, last: None }
    }

    pub(super) fn last(&self) -> Option<(RecordStart, CheckpointSummary)> {
        self.last
    }

    /// The parts of the whole checkpoints since the last call, or since a later snapshot. Later entries
    /// replace earlier ones of their keys.
    pub(super) fn take_whole(&mut self) -> Vec<P> {
        self.parts.drain(..std::mem::take(&mut self.whole)).collect()
    }

    /// Says where to read on, if not here. `keep` gets the entries of a part that may count.
    pub(super) fn take(
        &mut self,
        start: RecordStart,
        record: &Record<'_>,
        keep: impl FnOnce(&[u8]) -> P,
    ) -> Option<RecordAddress> {
        match *record {
            Record::Claim(_) => self.change_owner(start.address.offset, Some(0)),
            Record::Part { token, index, summary, entries } if self.admit(token) => {
                if index == 0 {
                    self.begin(Some(start));
                }
                let first = self.open?;
                self.parts.extend((!entries.is_empty()).then(|| keep(entries)));
                summary.into_iter().for_each(|summary| self.end(first, summary));
            }
            Record::Move { token, to }
                if self.admit(token) && self.last.is_some() && to.tier > start.address.tier =>
            {
                self.change_owner(to.offset, None);
                return Some(to);
            }
            Record::Probe { token } => _ = self.admit(token),
            _ => {}
        }
        None
    }

    /// It turns away an older owner's records, and the copies that a second try has left.
    fn admit(&mut self, FencingToken { claim, serial }: FencingToken) -> bool {
        if claim > self.claim {
            self.change_owner(claim, None);
        }
        if claim < self.claim || self.next_serial.is_some_and(|next| serial < next) {
            return false;
        }
        if self.next_serial.is_some_and(|next| serial > next) {
            self.forget();
        }
        self.next_serial = Some(serial.saturating_add(1));
        true
    }

    fn change_owner(&mut self, claim: u64, next_serial: Option<u64>) {
        (self.claim, self.next_serial) = (claim, next_serial);
        self.begin(None);
    }

    fn begin(&mut self, first: Option<RecordStart>) {
        self.parts.truncate(self.whole);
        self.open = first;
    }

    fn end(&mut self, first: RecordStart, summary: CheckpointSummary) {
        let snapshot = match (summary.base, self.last) {
            (None, _) => {
                self.parts.drain(..self.whole);
                first
            }
            (Some(base), Some((snapshot, _))) if base == snapshot.address => snapshot,
            _ => return self.forget(),
        };
        (self.whole, self.open, self.last) = (self.parts.len(), None, Some((snapshot, summary)));
    }

    /// Something is missing, so only a later snapshot can help.
    fn forget(&mut self) {
        (self.whole, self.last) = (0, None);
        self.begin(None);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::CheckpointPosition;
    use crate::state::schema::{Encoding, Kind, Schema};

    const CLAIM: Record<'_> = Record::Claim(0);

    fn part(claim: u64, serial: u64, index: u32, text: &str) -> Record<'_> {
        Record::Part {
            token: FencingToken { claim, serial },
            index,
            summary: None,
            entries: text.as_bytes(),
        }
    }

    /// The last part of a snapshot, or of a checkpoint on the snapshot at `base`.
    fn end(claim: u64, serial: u64, index: u32, base: Option<u64>, text: &str) -> Record<'_> {
        let summary = Some(CheckpointSummary {
            base: base.map(|offset| RecordAddress { tier: 0, offset }),
            schema: Schema {
                version: 1,
                encoding: Encoding::MessagePack,
                kind: Kind::Keyed,
                shape: None,
                order_grace: None,
            },
            has_human_readable_values: false,
            may_have_extras: false,
            keys: 0,
            position: CheckpointPosition::at(0),
        });
        Record::Part {
            token: FencingToken { claim, serial },
            index,
            summary,
            entries: text.as_bytes(),
        }
    }

    /// A record's offset is its index.
    fn read(records: &[Record<'_>], from: usize) -> Option<String> {
        let mut chain = CheckpointChain::new();
        for (offset, record) in (0..).zip(records).skip(from) {
            chain.take(
                RecordStart { address: RecordAddress { tier: 0, offset }, bytes_before: 0 },
                record,
                <[u8]>::to_vec,
            );
        }
        chain.last().map(|_| String::from_utf8(chain.take_whole().concat()).unwrap())
    }

    #[test]
    fn only_whole_checkpoints_of_the_latest_claim_count() {
        let records = [
            CLAIM,
            end(0, 0, 0, None, "a"),
            part(0, 1, 0, "cut off"),
            CLAIM,
            end(0, 2, 1, Some(1), "too late"),
            end(3, 0, 0, Some(1), "b"),
            end(0, 3, 0, None, "too late"),
            part(3, 1, 0, "unfinished"),
        ];
        assert_eq!([0, 1].map(|from| read(&records, from).unwrap()), ["ab", "ab"]);
        assert_eq!(read(&records, 4), None);
    }

    #[test]
    fn a_snapshot_replaces_all_before_it_and_copies_change_nothing() {
        let (first, second) = (part(0, 1, 0, "b"), end(0, 2, 1, None, "c"));
        let records = [
            CLAIM,
            end(0, 0, 0, None, "a"),
            first,
            first,
            second,
            first,
            end(0, 3, 0, Some(2), "d"),
        ];
        assert_eq!([0, 2].map(|from| read(&records, from).unwrap()), ["bcd", "bcd"]);
    }

    #[test]
    fn a_missing_record_or_base_leaves_no_state() {
        let snapshot = end(0, 0, 0, None, "a");
        assert_eq!(read(&[CLAIM, snapshot, end(0, 2, 0, Some(1), "b")], 0), None);
        assert_eq!(read(&[CLAIM, snapshot, end(0, 1, 0, Some(0), "b")], 0), None);
        assert_eq!(read(&[CLAIM, part(0, 0, 0, "a"), end(0, 1, 1, None, "b")], 2), None);
    }
}
