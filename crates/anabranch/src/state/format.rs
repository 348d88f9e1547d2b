//! The bytes of the state stream, with no I/O. This is a stored format; numbers are little-endian.
//!
//! ```text
//! claim  | 1 | 0 | random: u64 |
//! part   | 1 | 1 | claim: u64 | serial: u64 | index: u32 | entries...
//! end    | 1 | 2 | claim: u64 | serial: u64 | index: u32 | summary | entries...
//! move   | 1 | 3 | claim: u64 | serial: u64 | tier: u8 | offset: u64 |
//! probe  | 1 | 4 | claim: u64 | serial: u64 |
//!
//! summary | base's tier: u8, 255 in a snapshot | base's offset: u64 | version: u32 | encoding: u8 |
//!         | kind: u8 | interval, with kind 7 | keys: u64 | resume at: u64 | redriven: u64 | sequence: u64 | time: i64 |
//!         | heard at: u64 | windows, from version 3 | order, from version 4 |
//! interval | from: i64 | to: i64 | unmatched: u8, 0 for none, 1 for the left and 2 for both |
//! windows | size or gap: i64 | hop: i64, 0 for sessions | shift: i64 | grace: i64 | closed through: i64 |
//!           a calendar has its unit, -1 and its zone's hash for the first three; no windows has 0, -2, 0
//! order   | grace: i64, -1 with no time order | released through: i64 | fired through: i64 |
//! ```
//!
//! The [entries](super::entries) have a file of their own.
//!
//! The first byte is the format's version. Only the end of a checkpoint states one above 1, and it states
//! the lowest that will do, so that older releases can read as much as possible. Version 2 adds MessagePack
//! values in the [human-readable form](crate::codec::message_pack), and version 3 adds the settings of windows.
//! Version 4 adds calendars, time order, and [extras](super::extras) among the entries. Version 5 adds joins.

use anabranch_core::{Error, ErrorKind, Result, Timestamp};
use bytes::{Buf, BufMut, TryGetError};

use super::schema::{Encoding, Kind, Schema, Unmatched};
use crate::stream::LAST_TIER;
use crate::time::{CalendarUnit, Interval, MovedBy, Shape, Watermark};

const FIRST_VERSION: u8 = 1;
const HUMAN_READABLE_VERSION: u8 = 2;
const WINDOWS_VERSION: u8 = 3;
const EXTRAS_VERSION: u8 = 4;
const JOINS_VERSION: u8 = 5;
const NO_BASE: u8 = u8::MAX;
const CALENDAR_HOP: i64 = -1;
const NO_WINDOWS_HOP: i64 = -2;

/// Where a record lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct RecordAddress {
    pub(super) tier: u8,
    pub(super) offset: u64,
}

/// How far the partition had got when its state was as stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct CheckpointPosition {
    pub(crate) resume_at: u64,
    /// The same among the dead letters during a redrive, and otherwise 0.
    pub(crate) redriven: u64,
    /// No later output has a lower sequence.
    pub(crate) sequence: u64,
    /// This and the next are those of the [`Watermark`].
    pub(crate) time: i64,
    pub(crate) heard_at: Timestamp,
    /// The grace that the windows have from here on. `None` with no windows, and before version 3.
    pub(crate) grace: Option<i64>,
    /// Windows that end by this time are closed, whatever grace a later release has.
    pub(crate) closed_through: i64,
    /// `close_at_end` has released the held events before this time.
    pub(crate) released_through: i64,
    /// The timers by the clock that are due by this time fire before the next event.
    pub(crate) fired_through: i64,
}

impl CheckpointPosition {
    pub(super) fn at(resume_at: u64) -> Self {
        Self {
            resume_at,
            redriven: 0,
            sequence: 0,
            time: i64::MIN,
            heard_at: Timestamp(0),
            grace: None,
            closed_through: i64::MIN,
            released_through: i64::MIN,
            fired_through: i64::MIN,
        }
    }

    /// From here on, cells that end by the returned time are gone at `watermark`. They are kept for
    /// the grace past their end, or if they are no windows for `keep_for`.
    #[inline]
    pub(crate) fn ended_by(&self, watermark: i64, keep_for: Option<i64>) -> i64 {
        let ended_by = |kept| watermark.saturating_sub(kept).max(self.closed_through);
        self.grace.or(keep_for).map_or(i64::MIN, ended_by)
    }

    pub(crate) fn watermark(self) -> Watermark {
        let Self { time, heard_at, resume_at, .. } = self;
        Watermark {
            time,
            heard_at,
            position: resume_at.saturating_sub(1),
            moved_by: MovedBy::Input,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct CheckpointSummary {
    /// The first record of the snapshot that this builds on; `None` if it is one.
    pub(super) base: Option<RecordAddress>,
    pub(super) schema: Schema,
    /// Of this checkpoint alone, and only in MessagePack.
    pub(super) has_human_readable_values: bool,
    /// Whether it takes format version 4.
    pub(super) may_have_extras: bool,
    pub(super) keys: u64,
    pub(super) position: CheckpointPosition,
}

/// Who wrote a record: the offset of its claim, and how many records it had written under that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct FencingToken {
    pub(super) claim: u64,
    pub(super) serial: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(
    clippy::large_enum_variant,
    reason = "nearly all records are parts, and few are held at once"
)]
pub(super) enum Record<'a> {
    /// What earlier owners write after this does not count.
    Claim(u64),
    /// A checkpoint's entries are cut into parts at any byte. The last has the summary.
    Part { token: FencingToken, index: u32, summary: Option<CheckpointSummary>, entries: &'a [u8] },
    /// The records go on in a larger stream.
    Move { token: FencingToken, to: RecordAddress },
    /// Its writer wanted to know whether its claim still holds.
    Probe { token: FencingToken },
}

impl<'a> Record<'a> {
    pub(super) fn token(&self) -> Option<FencingToken> {
        match *self {
            Self::Claim(_) => None,
            Self::Part { token, .. } | Self::Move { token, .. } | Self::Probe { token } => {
                Some(token)
            }
        }
    }

    /// Its first bytes, and the rest.
    pub(super) fn encode(&self) -> (Vec<u8>, &'a [u8]) {
        let kind = match self {
            Self::Claim(_) => 0,
            Self::Part { summary: None, .. } => 1,
            Self::Part { .. } => 2,
            Self::Move { .. } => 3,
            Self::Probe { .. } => 4,
        };
        let version = match self {
            Self::Part { summary: Some(summary), .. } if summary.schema.kind.is_join() => {
                JOINS_VERSION
            }
            Self::Part { summary: Some(summary), .. } if summary.may_have_extras => EXTRAS_VERSION,
            Self::Part { summary: Some(summary), .. } if summary.schema.shape.is_some() => {
                WINDOWS_VERSION
            }
            Self::Part { summary: Some(summary), .. } if summary.has_human_readable_values => {
                HUMAN_READABLE_VERSION
            }
            _ => FIRST_VERSION,
        };
        let mut lead = vec![version, kind];
        if let Some(FencingToken { claim, serial }) = self.token() {
            lead.put_u64_le(claim);
            lead.put_u64_le(serial);
        }
        match *self {
            Self::Claim(random) => lead.put_u64_le(random),
            Self::Move { to, .. } => put_address(&mut lead, Some(to)),
            Self::Probe { .. } => {}
            Self::Part { index, summary, entries, .. } => {
                lead.put_u32_le(index);
                summary.inspect(|summary| summary.encode(&mut lead));
                return (lead, entries);
            }
        }
        (lead, &[])
    }

    pub(super) fn decode(mut body: &'a [u8]) -> Result<Self, Unreadable> {
        let version = match body.try_get_u8()? {
            version @ FIRST_VERSION..=JOINS_VERSION => version,
            version => return Err(Unreadable::Newer("format version", version)),
        };
        let kind = match body.try_get_u8()? {
            0 => return Ok(Self::Claim(body.try_get_u64_le()?)),
            kind @ 1..=4 => kind,
            kind => return Err(Unreadable::Newer("record type", kind)),
        };
        let token = FencingToken { claim: body.try_get_u64_le()?, serial: body.try_get_u64_le()? };
        if kind == 3 {
            return Ok(Self::Move {
                token,
                to: get_address(&mut body)?.ok_or(Unreadable::Broken)?,
            });
        }
        if kind == 4 {
            return Ok(Self::Probe { token });
        }
        let index = body.try_get_u32_le()?;
        let summary =
            (kind == 2).then(|| CheckpointSummary::decode(&mut body, version)).transpose()?;
        Ok(Self::Part { token, index, summary, entries: body })
    }
}

impl CheckpointSummary {
    fn encode(&self, out: &mut Vec<u8>) {
        let (Schema { version, encoding, kind, shape, order_grace }, position) =
            (self.schema, self.position);
        put_address(out, self.base);
        out.put_u32_le(version);
        out.put_u8(encoding as u8);
        put_kind(out, kind);
        for number in [self.keys, position.resume_at, position.redriven, position.sequence] {
            out.put_u64_le(number);
        }
        out.put_i64_le(position.time);
        out.put_u64_le(position.heard_at.0);
        let lengths = match shape {
            None if self.may_have_extras => [0, NO_WINDOWS_HOP, 0],
            None => return,
            Some(Shape::Calendar { unit, zone_hash }) => [unit as i64, CALENDAR_HOP, zone_hash],
            Some(Shape::Fixed { size, hop, shift }) => [size, hop, shift],
            Some(Shape::Session { gap }) => [gap, 0, 0],
        };
        let closing = [position.grace.unwrap_or(0), position.closed_through];
        lengths.into_iter().chain(closing).for_each(|time| out.put_i64_le(time));
        if self.may_have_extras {
            let order =
                [order_grace.unwrap_or(-1), position.released_through, position.fired_through];
            order.into_iter().for_each(|time| out.put_i64_le(time));
        }
    }

    fn decode(body: &mut &[u8], format_version: u8) -> Result<Self, Unreadable> {
        let base = get_address(body)?;
        let mut schema = Schema {
            shape: None,
            order_grace: None,
            version: body.try_get_u32_le()?,
            encoding: match body.try_get_u8()? {
                0 => Encoding::MessagePack,
                1 => Encoding::Bincode,
                code => return Err(Unreadable::Newer("encoding", code)),
            },
            kind: get_kind(body)?,
        };
        let keys = body.try_get_u64_le()?;
        let mut position = CheckpointPosition {
            resume_at: body.try_get_u64_le()?,
            redriven: body.try_get_u64_le()?,
            sequence: body.try_get_u64_le()?,
            time: body.try_get_i64_le()?,
            heard_at: Timestamp(body.try_get_u64_le()?),
            ..CheckpointPosition::at(0)
        };
        if format_version >= WINDOWS_VERSION {
            schema.shape = get_shape(body)?;
            position.grace = schema.shape.and(Some(body.try_get_i64_le()?));
            position.closed_through = body.try_get_i64_le()?;
        }
        let may_have_extras = format_version >= EXTRAS_VERSION;
        if may_have_extras {
            schema.order_grace = Some(body.try_get_i64_le()?).filter(|&grace| grace >= 0);
            position.released_through = body.try_get_i64_le()?;
            position.fired_through = body.try_get_i64_le()?;
        }
        let has_human_readable_values = format_version == HUMAN_READABLE_VERSION;
        Ok(Self { base, schema, has_human_readable_values, may_have_extras, keys, position })
    }
}

fn put_kind(out: &mut Vec<u8>, kind: Kind) {
    out.put_u8(match kind {
        Kind::Keyed => 0,
        Kind::FixedWindows => 1,
        Kind::Sessions => 2,
        Kind::Process => 3,
        Kind::ClockOnly => 4,
        Kind::JoinAsOf => 5,
        Kind::JoinAll => 6,
        Kind::JoinWithin(..) => 7,
    });
    if let Kind::JoinWithin(Interval { from, to }, unmatched) = kind {
        out.put_i64_le(from);
        out.put_i64_le(to);
        out.put_u8(unmatched as u8);
    }
}

fn get_kind(body: &mut &[u8]) -> Result<Kind, Unreadable> {
    Ok(match body.try_get_u8()? {
        0 => Kind::Keyed,
        1 => Kind::FixedWindows,
        2 => Kind::Sessions,
        3 => Kind::Process,
        4 => Kind::ClockOnly,
        5 => Kind::JoinAsOf,
        6 => Kind::JoinAll,
        7 => {
            let interval = Interval { from: body.try_get_i64_le()?, to: body.try_get_i64_le()? };
            let (all, code) =
                ([Unmatched::Neither, Unmatched::Left, Unmatched::Both], body.try_get_u8()?);
            Kind::JoinWithin(
                interval,
                *all.get(usize::from(code)).ok_or(Unreadable::Newer("kind of join", code))?,
            )
        }
        code => return Err(Unreadable::Newer("kind of state", code)),
    })
}

fn get_shape(body: &mut &[u8]) -> Result<Option<Shape>, Unreadable> {
    Ok(match (body.try_get_i64_le()?, body.try_get_i64_le()?, body.try_get_i64_le()?) {
        (_, NO_WINDOWS_HOP, _) => None,
        (code, CALENDAR_HOP, zone_hash) => {
            let units = [CalendarUnit::Day, CalendarUnit::Week, CalendarUnit::Month];
            let unit = units.into_iter().find(|&unit| unit as i64 == code);
            let unit = unit.ok_or(Unreadable::Newer("calendar unit", code as u8))?;
            Some(Shape::Calendar { unit, zone_hash })
        }
        (gap, 0, _) => Some(Shape::Session { gap }),
        (size, hop, shift) => Some(Shape::Fixed { size, hop, shift }),
    })
}

fn put_address(out: &mut Vec<u8>, address: Option<RecordAddress>) {
    out.put_u8(address.map_or(NO_BASE, |address| address.tier));
    out.put_u64_le(address.map_or(0, |address| address.offset));
}

fn get_address(body: &mut &[u8]) -> Result<Option<RecordAddress>, Unreadable> {
    match (body.try_get_u8()?, body.try_get_u64_le()?) {
        (NO_BASE, _) => Ok(None),
        (tier @ ..=LAST_TIER, offset) => Ok(Some(RecordAddress { tier, offset })),
        (tier, _) => Err(Unreadable::Newer("tier", tier)),
    }
}

pub(super) fn put_sized(out: &mut Vec<u8>, bytes: &[u8]) {
    out.put_u32_le(bytes.len() as u32);
    out.put_slice(bytes);
}

pub(super) fn get_sized<'a>(bytes: &mut &'a [u8]) -> Result<&'a [u8], Unreadable> {
    let length = bytes.try_get_u32_le()? as usize;
    bytes.split_off(..length).ok_or(Unreadable::Broken)
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Unreadable {
    Broken,
    /// What is unknown to this release, and its code.
    Newer(&'static str, u8),
}

impl From<TryGetError> for Unreadable {
    fn from(_: TryGetError) -> Self {
        Self::Broken
    }
}

impl From<Unreadable> for Error {
    fn from(unreadable: Unreadable) -> Self {
        match unreadable {
            Unreadable::Broken => Self::new(ErrorKind::Damaged, "a checkpoint is malformed"),
            Unreadable::Newer(what, code) => Self::new(
                ErrorKind::NewerFormat,
                format!("a checkpoint has the {what} {code}, which needs a newer anabranch"),
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bytes_of(record: &Record<'_>) -> Vec<u8> {
        let (lead, rest) = record.encode();
        [&lead, rest].concat()
    }

    #[test]
    fn records_come_back_whole_and_are_refused_when_cut() {
        let (token, to) =
            (FencingToken { claim: 7, serial: 9 }, RecordAddress { tier: 2, offset: 11 });
        let summary = Some(CheckpointSummary {
            base: Some(to),
            schema: Schema {
                version: 3,
                encoding: Encoding::Bincode,
                kind: Kind::Sessions,
                shape: None,
                order_grace: None,
            },
            has_human_readable_values: false,
            may_have_extras: false,
            keys: 4,
            position: CheckpointPosition {
                resume_at: 5,
                redriven: 6,
                sequence: 8,
                time: -1,
                heard_at: Timestamp(10),
                ..CheckpointPosition::at(0)
            },
        });
        let human_readable =
            summary.map(|all| CheckpointSummary { has_human_readable_values: true, ..all });
        let of_windows = |shape| {
            summary.map(|all| CheckpointSummary {
                schema: Schema { shape: Some(shape), ..all.schema },
                position: CheckpointPosition {
                    grace: Some(12),
                    closed_through: -2,
                    ..all.position
                },
                ..all
            })
        };
        let [fixed, sessions] =
            [Shape::Fixed { size: 6, hop: 3, shift: 1 }, Shape::Session { gap: 4 }].map(of_windows);
        let with_extras = |summary: Option<CheckpointSummary>| {
            summary.map(|all| CheckpointSummary {
                may_have_extras: true,
                schema: Schema { order_grace: Some(0), ..all.schema },
                position: CheckpointPosition {
                    released_through: 3,
                    fired_through: 4,
                    ..all.position
                },
                ..all
            })
        };
        let months = of_windows(Shape::Calendar { unit: CalendarUnit::Month, zone_hash: -7 });
        let kind = Kind::JoinWithin(Interval { from: -5, to: 2 }, Unmatched::Left);
        let join = with_extras(summary)
            .map(|all| CheckpointSummary { schema: Schema { kind, ..all.schema }, ..all });
        for record in [
            Record::Part { token, index: 0, summary: join, entries: b"join" },
            Record::Part { token, index: 0, summary: with_extras(months), entries: b"months" },
            Record::Part { token, index: 0, summary: with_extras(summary), entries: b"ordered" },
            Record::Part { token, index: 0, summary: fixed, entries: b"fixed" },
            Record::Part { token, index: 0, summary: sessions, entries: b"sessions" },
            Record::Claim(5),
            Record::Move { token, to },
            Record::Probe { token },
            Record::Part { token, index: 1, summary: None, entries: b"some" },
            Record::Part { token, index: 2, summary, entries: b"more" },
            Record::Part { token, index: 2, summary: human_readable, entries: b"more" },
        ] {
            let bytes = bytes_of(&record);
            assert_eq!(Record::decode(&bytes), Ok(record));
            for length in 0..record.encode().0.len() {
                assert_eq!(Record::decode(&bytes[..length]), Err(Unreadable::Broken));
            }
        }
    }

    #[test]
    fn what_a_newer_release_may_write_is_refused_by_name() {
        assert_eq!(Record::decode(&[6, 0]), Err(Unreadable::Newer("format version", 6)));
        assert_eq!(Record::decode(&[1, 5]), Err(Unreadable::Newer("record type", 5)));
    }
}
