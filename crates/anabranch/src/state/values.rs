//! Between users' state and its bytes, across versions.

use std::collections::BTreeMap;

use anabranch_core::{BoxError, Result};
use bincode::config::{Config, standard};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::schema::{Encoding, Schema};
use crate::codec::{decode_all_as_bincode, message_pack};

const MAX_VALUE_BYTES: usize = 64 << 20;
const SMALL_VALUE_BYTES: usize = 4 << 20;

type Encode<A> = fn(&A, Encoding, &mut Vec<u8>) -> Result<(), BoxError>;
type Decode<A> = Box<dyn Fn(&[u8], Encoding) -> Result<A, BoxError> + Send + Sync>;

pub(crate) struct StateCodec<A> {
    pub(crate) schema: Schema,
    encode: Encode<A>,
    decode: Decode<A>,
    migrations: BTreeMap<u32, Decode<A>>,
}

impl<A: 'static> StateCodec<A> {
    pub(crate) fn new(schema: Schema) -> Self
    where
        A: Serialize + DeserializeOwned,
    {
        Self { schema, encode, decode: Box::new(decode), migrations: BTreeMap::new() }
    }

    pub(crate) fn add_migration<Old: DeserializeOwned>(
        &mut self,
        version: u32,
        migrate: impl Fn(Old) -> A + Send + Sync + 'static,
    ) {
        let migration = move |bytes: &[u8], encoding| decode(bytes, encoding).map(&migrate);
        self.migrations.insert(version, Box::new(migration));
    }

    pub(crate) fn older_versions(&self) -> Vec<u32> {
        self.migrations.keys().copied().collect()
    }

    pub(super) fn encode(&self, value: &A, out: &mut Vec<u8>) -> Result<(), BoxError> {
        self.encode_as(self.schema.encoding, value, out)
    }

    pub(crate) fn encode_as(
        &self,
        encoding: Encoding,
        value: &A,
        out: &mut Vec<u8>,
    ) -> Result<(), BoxError> {
        let before = out.len();
        (self.encode)(value, encoding, out)?;
        match out.len() - before {
            ..=MAX_VALUE_BYTES => Ok(()),
            size => {
                Err(format!("it takes {size} bytes, and the limit is {MAX_VALUE_BYTES}").into())
            }
        }
    }

    /// Whether a value that [`encode`](Self::encode) has written is in the human-readable form.
    pub(super) fn is_human_readable(&self, encoded: &[u8]) -> bool {
        self.schema.encoding == Encoding::MessagePack && message_pack::is_human_readable(encoded)
    }

    /// Reads values of `stored`, which is this version or one that it migrates.
    pub(crate) fn decoder(&self, stored: Schema) -> impl Fn(&[u8]) -> Result<A, BoxError> {
        let decode = self.migrations.get(&stored.version).unwrap_or(&self.decode);
        move |bytes| decode(bytes, stored.encoding)
    }
}

/// Bincode counts decoded sizes, in which one byte can become 16.
fn bincode_config() -> impl Config {
    standard().with_limit::<{ 16 * MAX_VALUE_BYTES }>()
}

fn encode<A: Serialize + DeserializeOwned>(
    value: &A,
    encoding: Encoding,
    out: &mut Vec<u8>,
) -> Result<(), BoxError> {
    match encoding {
        Encoding::MessagePack => message_pack::encode(value, out)?,
        Encoding::Bincode => {
            bincode::serde::encode_into_std_write(value, out, bincode_config())?;
        }
    }
    Ok(())
}

fn decode<A: DeserializeOwned>(bytes: &[u8], encoding: Encoding) -> Result<A, BoxError> {
    match encoding {
        Encoding::MessagePack => message_pack::decode(bytes),
        // Bincode allocates what a length claims, up to its limit.
        Encoding::Bincode if bytes.len() <= SMALL_VALUE_BYTES => {
            decode_all_as_bincode(bytes, standard().with_limit::<{ 16 * SMALL_VALUE_BYTES }>())
        }
        Encoding::Bincode => decode_all_as_bincode(bytes, bincode_config()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_forged_length_in_a_small_value_sizes_no_large_allocation() {
        if anabranch_testkit::enter_memory_cap() {
            let mut forged = Vec::new();
            encode(&900_000_000_u64, Encoding::Bincode, &mut forged).unwrap();
            assert!(decode::<String>(&forged, Encoding::Bincode).is_err());
        }
    }
}
