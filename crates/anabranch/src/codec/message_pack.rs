//! State, and values on their way between steps, as MessagePack. This is a stored format.
//!
//! Some types, such as `IpAddr` and `Uuid`, have a compact serde form and a human-readable one.
//! Inside a tagged or untagged enum or a flattened field, serde writes the form that the format asks
//! for, but always reads the human-readable one. The compact form then fails to decode, or worse,
//! decodes to `None` or to another variant.
//!
//! So a value is stored in the compact form if it comes back from that, and otherwise in the
//! human-readable form behind a marker. A reader never has to guess which.

use anabranch_core::{BoxError, Result};
use rmp_serde::{Deserializer, Serializer};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::failure::guard;

/// MessagePack reserves this byte, so no value starts with it.
const HUMAN_READABLE_MARKER: u8 = 0xc1;

#[derive(Clone, Copy)]
enum Form {
    Compact,
    HumanReadable,
}

pub(crate) fn encode<A>(value: &A, out: &mut Vec<u8>) -> Result<(), BoxError>
where
    A: Serialize + DeserializeOwned,
{
    let start = out.len();
    Form::Compact.write(value, out)?;
    let compact_end = out.len();
    // A type that was written for binary formats alone may fail or panic in the other form.
    let needs_human_readable = guard(|| {
        Form::HumanReadable.write(value, out)?;
        let (compact, human_readable) = out[start..].split_at(compact_end - start);
        Ok(compact != human_readable
            && !Form::Compact.restores::<A>(compact, human_readable)
            && Form::HumanReadable.restores::<A>(human_readable, compact))
    });
    match needs_human_readable {
        Ok(true) => drop(out.splice(start..compact_end, [HUMAN_READABLE_MARKER])),
        Ok(false) | Err(_) => out.truncate(compact_end),
    }
    Ok(())
}

pub(crate) fn decode<A: DeserializeOwned>(bytes: &[u8]) -> Result<A, BoxError> {
    match bytes {
        [HUMAN_READABLE_MARKER, rest @ ..] => Form::HumanReadable.read(rest),
        _ => Form::Compact.read(bytes),
    }
}

pub(crate) fn is_human_readable(bytes: &[u8]) -> bool {
    bytes.first() == Some(&HUMAN_READABLE_MARKER)
}

impl Form {
    fn write<A: Serialize>(self, value: &A, out: &mut Vec<u8>) -> Result<(), BoxError> {
        // With the fields' names, so that a release can add and remove some.
        let mut serializer = Serializer::new(out).with_struct_map();
        match self {
            Self::Compact => Ok(value.serialize(&mut serializer)?),
            Self::HumanReadable => Ok(value.serialize(&mut serializer.with_human_readable())?),
        }
    }

    fn read<A: DeserializeOwned>(self, bytes: &[u8]) -> Result<A, BoxError> {
        let mut deserializer = Deserializer::from_read_ref(bytes);
        match self {
            Self::Compact => Ok(A::deserialize(&mut deserializer)?),
            Self::HumanReadable => Ok(A::deserialize(&mut deserializer.with_human_readable())?),
        }
    }

    fn other(self) -> Self {
        match self {
            Self::Compact => Self::HumanReadable,
            Self::HumanReadable => Self::Compact,
        }
    }

    /// Whether `own`, a value in this form, decodes to that value. State need not be `PartialEq`, so
    /// what is decoded is compared in the other form, which also tells apart two variants that look
    /// alike in this one.
    fn restores<A: Serialize + DeserializeOwned>(self, own: &[u8], other: &[u8]) -> bool {
        let mut again = Vec::with_capacity(other.len());
        self.read::<A>(own).and_then(|decoded| self.other().write(&decoded, &mut again)).is_ok()
            // A decoded hash map or set has its entries in a new order.
            && (again == other || byte_counts(&again) == byte_counts(other))
    }
}

fn byte_counts(bytes: &[u8]) -> [usize; 256] {
    let mut counts = [0; 256];
    bytes.iter().for_each(|&byte| counts[usize::from(byte)] += 1);
    counts
}
