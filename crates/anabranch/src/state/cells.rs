//! A key's cells, and how they become an entry of a checkpoint and come back from one.

use std::sync::Arc;

use anabranch_core::{BoxError, Error, ErrorKind, Result};
use smallvec::SmallVec;

use super::entries::{put_cell, put_entry};
use super::values::StateCodec;
use crate::event::describe_key;
use crate::failure::guard;

/// A window and its fold, or a key's one value and the watermark when it was last used.
pub(crate) struct Cell<A> {
    pub(crate) start: i64,
    pub(crate) end: i64,
    pub(crate) value: A,
}

/// Sorted by their ends.
pub(crate) type Cells<A> = SmallVec<[Cell<A>; 1]>;

/// Gathers the keys' entries for the checkpoint that is under way.
pub(super) struct EntryEncoder<A> {
    values: Arc<StateCodec<A>>,
    pub(super) out: Vec<u8>,
    pub(super) has_human_readable_values: bool,
    /// The first one. It waits here for the checkpoint, since a key is also saved as an event meets it.
    pub(super) failure: Option<Error>,
}

impl<A: 'static> EntryEncoder<A> {
    pub(super) fn new(values: &Arc<StateCodec<A>>) -> Self {
        Self {
            values: Arc::clone(values),
            out: Vec::new(),
            has_human_readable_values: false,
            failure: None,
        }
    }

    /// Returns how many bytes the entry takes.
    pub(super) fn add(&mut self, key: &[u8], cells: &[Cell<A>]) -> usize {
        let before = self.out.len();
        put_entry(&mut self.out, key, cells.len());
        if let Err(error) = cells.iter().try_for_each(|cell| self.add_cell(key, cell)) {
            self.failure.get_or_insert(error);
        }
        self.out.len() - before
    }

    fn add_cell(&mut self, key: &[u8], Cell { start, end, value }: &Cell<A>) -> Result<()> {
        let values = &self.values;
        put_cell(&mut self.out, (*start, *end), |out| {
            let value_at = out.len();
            guard(|| Ok(values.encode(value, out)?)).map_err(|failure| {
                failure.into_error(ErrorKind::Encode, "encoding", state_of(key))
            })?;
            self.has_human_readable_values |= values.is_human_readable(&out[value_at..]);
            // Some values encode and never decode. That must show before the bytes are all there is.
            decode_value(key, &out[value_at..], &values.decoder(values.schema)).map(drop)
        })
    }
}

#[inline]
pub(crate) fn decode_value<A>(
    key: &[u8],
    bytes: &[u8],
    decode: &impl Fn(&[u8]) -> Result<A, BoxError>,
) -> Result<A> {
    guard(|| Ok(decode(bytes)?))
        .map_err(|failure| failure.into_error(ErrorKind::Decode, "decoding", state_of(key)))
}

fn state_of(key: &[u8]) -> String {
    format!("the state of {}", describe_key(key))
}
