//! From a checkpoint's entries to a view's values, if they are of its type.

use anabranch_core::{Error, ErrorKind, Result};
use hashbrown::HashMap;

use crate::codec::message_pack_tree::share_no_field;
use crate::event::describe_key;
use crate::failure::guard;
use crate::state::{Cell, Cells, Encoding, Schema, StateCodec, StoredCells, Update, decode_value};

/// A partition's keys.
pub(super) type Values<V> = HashMap<Box<[u8]>, V>;

pub(super) enum Changes<V> {
    Replace(Values<V>),
    /// In order. `None` removes a key.
    Apply(Vec<(Box<[u8]>, Option<V>)>),
}

/// The state keeps an `A` in each cell, and the view a `V` for each key.
pub(super) struct Decoder<A, V> {
    pub(super) values: StateCodec<A>,
    pub(super) has_windows: bool,
    /// `None` for a key with no cell.
    pub(super) convert: fn(Cells<A>) -> Option<V>,
}

impl<A: 'static, V> Decoder<A, V> {
    pub(super) async fn decode(&self, update: Update) -> Result<Changes<V>> {
        let schema = update.schema;
        self.check(schema)?;
        let mut changes = if update.is_snapshot {
            Changes::Replace(Values::new())
        } else {
            Changes::Apply(Vec::new())
        };
        // The values of a checkpoint are of one type, so one of them tells.
        let mut must_compare = schema.encoding == Encoding::MessagePack
            && schema.version == self.values.schema.version;
        let visit = |key: &[u8], stored: StoredCells<'_>| {
            let mut cells = Cells::new();
            for (start, end, bytes) in stored {
                let value = decode_value(key, bytes, &self.values.decoder(schema))
                    .map_err(wrong_type::<A>)?;
                if std::mem::take(&mut must_compare) {
                    self.compare_fields(key, bytes, &value)?;
                }
                cells.push(Cell { start, end, value });
            }
            match (&mut changes, (self.convert)(cells)) {
                (Changes::Apply(list), value) => list.push((key.into(), value)),
                (Changes::Replace(values), value) => set(values, key.into(), value),
            }
            Ok(())
        };
        update.for_each_key(visit).await.map(|()| changes)
    }

    fn check(&self, stored: Schema) -> Result<()> {
        let own = self.values.schema;
        stored
            .check_version(own.version, &self.values.older_versions())
            .map_err(|error| error.context("give the view the pipeline's state_version"))?;
        let fault = match (stored.kind.has_windows(), self.has_windows) {
            (true, false) => {
                format!("it holds {}; open the view with windows()", stored.describe())
            }
            (false, true) => {
                format!("it holds {}; open the view without windows()", stored.describe())
            }
            _ if stored.encoding == Encoding::Bincode && own.encoding != Encoding::Bincode => {
                "it is bincode, in which a wrong type can give wrong values; if the view has the \
                 pipeline's very type, say so with bincode_state()"
                    .into()
            }
            _ => return Ok(()),
        };
        Err(Error::new(ErrorKind::Mismatch, fault))
    }

    /// A struct whose fields all have defaults decodes from any other.
    fn compare_fields(&self, key: &[u8], stored: &[u8], value: &A) -> Result<()> {
        let mut own = Vec::new();
        let encoded =
            guard(|| Ok(self.values.encode_as(Encoding::MessagePack, value, &mut own)?));
        if encoded.is_ok() && share_no_field(stored, &own) {
            let message = format!("the state of {} has none of its fields", describe_key(key));
            return Err(wrong_type::<A>(Error::new(ErrorKind::Decode, message)));
        }
        Ok(())
    }
}

pub(super) fn set<V>(values: &mut Values<V>, key: Box<[u8]>, value: Option<V>) {
    match value {
        Some(value) => drop(values.insert(key, value)),
        None => drop(values.remove(&key)),
    }
}

fn wrong_type<A>(error: Error) -> Error {
    error.context(format_args!("it is not of the view's type, {}", std::any::type_name::<A>()))
}
