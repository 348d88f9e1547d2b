//! The bodies in the stream between two steps, with no I/O. This is a stored format; numbers are
//! little-endian.
//!
//! ```text
//! event | 1 | form: u8 | input: u8 | sender: u16 | source partition: u16 | source offset: u64 |
//!       | time: i64 | clock: i64 | value |
//! clock | 1 | 255      | input: u8 | sender: u16 | clock: i64 |
//! ```
//!
//! The first byte is the format's version. The sender is a partition of the step before. The input is
//! 0, since a pipeline has one.

use bytes::Buf;

const VERSION: u8 = 1;
const CLOCK_FORM: u8 = 255;
const INPUT: u8 = 0;

/// The source offset of a window or of a timer's output in a later step.
const NO_OFFSET: u64 = u64::MAX;

pub(crate) const HEAD_BYTES: usize = 31;

/// How a value is encoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    MessagePack = 0,
    /// It is the source event's body, for the source stream's codec.
    SourceBody = 1,
}

/// What an event's record says beside its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Head {
    pub(crate) form: Form,
    pub(crate) sender: u16,
    /// The partition and the offset of the source event that it came from.
    pub(crate) source: Option<(u16, u64)>,
    pub(crate) time: i64,
    /// The clock by which it is late or not.
    pub(crate) clock: i64,
}

impl Head {
    #[inline]
    pub(crate) fn encode(&self) -> [u8; HEAD_BYTES] {
        let (partition, offset) = self.source.unwrap_or((0, NO_OFFSET));
        let mut head = [0; HEAD_BYTES];
        head[..3].copy_from_slice(&[VERSION, self.form as u8, INPUT]);
        head[3..5].copy_from_slice(&self.sender.to_le_bytes());
        head[5..7].copy_from_slice(&partition.to_le_bytes());
        head[7..15].copy_from_slice(&offset.to_le_bytes());
        head[15..23].copy_from_slice(&self.time.to_le_bytes());
        head[23..].copy_from_slice(&self.clock.to_le_bytes());
        head
    }

    /// The value in a body that [`decode`](Self::decode) has accepted.
    #[inline]
    pub(crate) fn value_of(body: &[u8]) -> &[u8] {
        body.get(HEAD_BYTES..).unwrap_or_default()
    }

    /// The head and the value. `None` if `body` is no event's record of this version.
    #[inline]
    pub(crate) fn decode(body: &[u8]) -> Option<(Self, &[u8])> {
        let (head, value) = body.split_first_chunk::<HEAD_BYTES>()?;
        let (form, mut rest) = match head {
            [VERSION, 0, INPUT, rest @ ..] => (Form::MessagePack, &rest[..]),
            [VERSION, 1, INPUT, rest @ ..] => (Form::SourceBody, &rest[..]),
            _ => return None,
        };
        let (sender, source) = (rest.get_u16_le(), (rest.get_u16_le(), rest.get_u64_le()));
        let source = (source.1 != NO_OFFSET).then_some(source);
        Some((
            Self { form, sender, source, time: rest.get_i64_le(), clock: rest.get_i64_le() },
            value,
        ))
    }
}

/// Says that no later event from `sender` is on time unless it would be by `clock`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ClockRecord {
    pub(crate) sender: u16,
    pub(crate) clock: i64,
}

impl ClockRecord {
    pub(crate) fn encode(self) -> Vec<u8> {
        [&[VERSION, CLOCK_FORM, INPUT][..], &self.sender.to_le_bytes(), &self.clock.to_le_bytes()]
            .concat()
    }

    #[inline]
    pub(crate) fn decode(body: &[u8]) -> Option<Self> {
        let mut rest = body.strip_prefix(&[VERSION, CLOCK_FORM, INPUT])?;
        Some(Self { sender: rest.try_get_u16_le().ok()?, clock: rest.try_get_i64_le().ok()? })
    }

    /// It rises with the clock, so a stream drops a record that says nothing new. `None` for the clock
    /// of a partition that has had no event.
    pub(crate) fn sequence(self) -> Option<u64> {
        self.clock.checked_add(1 << 60)?.try_into().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_come_back_whole_and_neither_sort_passes_for_the_other() {
        let clock = ClockRecord { sender: 999, clock: -5 };
        for (form, source) in [(Form::MessagePack, None), (Form::SourceBody, Some((3, 7)))] {
            let head = Head { form, sender: 999, source, time: -9, clock: 12 };
            let body = [&head.encode()[..], b"value"].concat();
            assert_eq!(Head::decode(&body), Some((head, &b"value"[..])));
            assert_eq!((ClockRecord::decode(&body), Head::decode(&body[..30])), (None, None));
        }
        assert_eq!(ClockRecord::decode(&clock.encode()), Some(clock));
        assert_eq!(Head::decode(&[clock.encode(), vec![0; 30]].concat()), None);
    }
}
