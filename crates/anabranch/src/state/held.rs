//! The events that `in_time_order` holds, in the order in which they will be released.

use std::collections::BTreeMap;

use anabranch_core::{BoxError, ErrorKind, Result};
use bytes::{Buf, BufMut};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::format::{Unreadable, put_extra};
use super::saved_event::{load_event, save_event};
use crate::Event;
use crate::codec::message_pack;
use crate::codec::step_record::{HEAD_BYTES, Head};
use crate::failure::guard;

pub(super) const HELD_TAG: u8 = b'h';

/// Events are released in the order of these fields. The first three are the same on every run. The
/// others order the values that one source event has become, and those of windows and timers.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ReleaseOrder {
    time: i64,
    source_partition: u16,
    source_offset: u64,
    sender: u16,
    offset: u64,
    /// Counts the values that the stages of this step have made of one event.
    value: u32,
}

impl ReleaseOrder {
    /// The name of its extra.
    pub(crate) fn encode(self) -> Vec<u8> {
        let mut name = vec![HELD_TAG];
        name.put_i64_le(self.time);
        name.put_u16_le(self.source_partition);
        name.put_u64_le(self.source_offset);
        name.put_u16_le(self.sender);
        name.put_u64_le(self.offset);
        name.put_u32_le(self.value);
        name
    }

    fn decode(mut name: &[u8]) -> Result<Self, Unreadable> {
        Ok(Self {
            time: name.try_get_i64_le()?,
            source_partition: name.try_get_u16_le()?,
            source_offset: name.try_get_u64_le()?,
            sender: name.try_get_u16_le()?,
            offset: name.try_get_u64_le()?,
            value: name.try_get_u32_le()?,
        })
    }
}

/// Writes and reads held values, for code that does not know that their type allows it.
pub(crate) struct HeldCodec<T> {
    encode: fn(&T, &mut Vec<u8>) -> Result<(), BoxError>,
    decode: fn(&[u8]) -> Result<T, BoxError>,
}

impl<T: Serialize + DeserializeOwned> HeldCodec<T> {
    pub(crate) fn new() -> Self {
        Self { encode: message_pack::encode, decode: message_pack::decode }
    }
}

impl<T> Clone for HeldCodec<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for HeldCodec<T> {}

pub(crate) struct HeldEvents<T> {
    /// `None` if the pipeline holds no events.
    codec: Option<HeldCodec<T>>,
    /// Whether the events' bodies are a later step's records.
    has_heads: bool,
    /// Each with what its extra took in a checkpoint, or 0. Most are released before they meet one.
    events: BTreeMap<ReleaseOrder, (Event<T>, u32)>,
    /// Those that a checkpoint has, and that have been released since.
    released: Vec<ReleaseOrder>,
    /// The offset of the last event, and its last value's number.
    last: Option<(u64, u32)>,
    pub(super) stored_bytes: u64,
}

impl<T> HeldEvents<T> {
    pub(super) fn new(codec: Option<HeldCodec<T>>, has_heads: bool) -> Self {
        let (events, released) = Default::default();
        Self { codec, has_heads, events, released, last: None, stored_bytes: 0 }
    }

    pub(super) fn len(&self) -> usize {
        self.events.len()
    }

    pub(crate) fn insert(&mut self, event: Event<T>) {
        let (time, offset) = (event.origin.time, event.offset());
        let head = self.has_heads.then(|| Head::decode(event.origin.body())).flatten();
        let (source, sender) = head.map_or((None, 0), |(head, _)| (head.source, head.sender));
        let (source_partition, source_offset) = source.unwrap_or((u16::MAX, 0));
        let value = self.last.filter(|last| last.0 == offset).map_or(0, |last| last.1 + 1);
        self.last = Some((offset, value));
        let order = ReleaseOrder { time, source_partition, source_offset, sender, offset, value };
        self.events.insert(order, (event, 0));
    }

    #[inline]
    pub(crate) fn first_time(&self) -> Option<i64> {
        self.events.first_key_value().map(|(order, _)| order.time)
    }

    pub(crate) fn last_time(&self) -> Option<i64> {
        self.events.last_key_value().map(|(order, _)| order.time)
    }

    pub(crate) fn pop_first(&mut self) -> Option<(ReleaseOrder, Event<T>)> {
        let (order, (event, stored_bytes)) = self.events.pop_first()?;
        self.released.extend((stored_bytes > 0).then_some(order));
        self.stored_bytes -= u64::from(stored_bytes);
        Some((order, event))
    }

    /// An event is held only as the position moves, which makes a checkpoint due by itself.
    pub(super) fn has_changes(&self) -> bool {
        !self.released.is_empty()
    }

    /// Writes what has changed since the last call, or with `is_snapshot` everything.
    pub(super) fn encode(&mut self, out: &mut Vec<u8>, is_snapshot: bool) -> Result<()> {
        self.released.drain(..).for_each(|order| put_extra(out, &order.encode(), &[]));
        let (Some(codec), mut saved) = (self.codec, Vec::new()) else { return Ok(()) };
        for (order, (event, bytes)) in &mut self.events {
            if *bytes > 0 && !is_snapshot {
                continue;
            }
            saved.clear();
            let head = event.origin.body().get(..HEAD_BYTES).filter(|_| self.has_heads);
            save_event(&mut saved, &event.origin, head.unwrap_or_default());
            let value_at = saved.len();
            // Some values encode and never decode. That must show before the bytes are all there is.
            let encoding = guard(|| {
                (codec.encode)(event, &mut saved)?;
                Ok((codec.decode)(&saved[value_at..]).map(drop)?)
            });
            encoding.map_err(|failure| {
                failure.on_event(ErrorKind::Encode, "storing for in_time_order", event.offset())
            })?;
            let before = out.len();
            put_extra(out, &order.encode(), &saved);
            self.stored_bytes -= u64::from(*bytes);
            *bytes = (out.len() - before) as u32;
            self.stored_bytes += u64::from(*bytes);
        }
        Ok(())
    }

    /// `name` is without its tag, and `bytes` is what the whole extra took.
    pub(super) fn restore(
        &mut self,
        partition: u32,
        (name, mut saved): (&[u8], &[u8]),
        bytes: u32,
    ) -> Result<()> {
        let order = ReleaseOrder::decode(name)?;
        self.stored_bytes -= self.events.remove(&order).map_or(0, |(_, bytes)| bytes.into());
        if saved.is_empty() {
            return Ok(());
        }
        let origin = load_event(&mut saved, partition)?.at(order.time);
        let codec = self.codec.ok_or(Unreadable::Broken)?;
        let value = guard(|| Ok((codec.decode)(saved)?)).map_err(|failure| {
            let advice = "if the type of the held events has changed, let the new type read the old \
                          one, as with #[serde(default)], or reset the group";
            failure.on_event(ErrorKind::Decode, "decoding", order.offset).context(advice)
        })?;
        self.events.insert(order, (origin.with(value), bytes));
        self.stored_bytes += u64::from(bytes);
        Ok(())
    }
}
