//! MessagePack whose type is not known.

use anabranch_core::BoxError;
use rmpv::Value;
use serde::{Serialize, Serializer};

use super::message_pack;

/// It keeps a forged value from overflowing the stack.
const MOST_DEPTH: usize = 256;

/// Bytes become an array of numbers. What JSON cannot say becomes text: a map's keys, and NaN and infinity.
pub(crate) fn to_json(bytes: &[u8]) -> Result<String, BoxError> {
    Ok(serde_json::to_string(&AsJson(&read(bytes)?))?)
}

/// Whether both are structs or maps, and have no field in common.
pub(crate) fn share_no_field(one: &[u8], other: &[u8]) -> bool {
    let (Ok(Value::Map(one)), Ok(Value::Map(other))) = (read(one), read(other)) else {
        return false;
    };
    let Some((first, _)) = one.first().filter(|_| !other.is_empty()) else { return false };
    first.is_str() && !one.iter().any(|(name, _)| other.iter().any(|(other, _)| name == other))
}

fn read(bytes: &[u8]) -> Result<Value, BoxError> {
    let mut value = &bytes[message_pack::is_human_readable(bytes).into()..];
    Ok(rmpv::decode::read_value_with_max_depth(&mut value, MOST_DEPTH)?)
}

struct AsJson<'a>(&'a Value);

impl Serialize for AsJson<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Nil => out.serialize_none(),
            &Value::Boolean(flag) => out.serialize_bool(flag),
            Value::Integer(number) => {
                number.as_i64().map(i128::from).or(number.as_u64().map(i128::from)).serialize(out)
            }
            &Value::F32(number) if number.is_finite() => out.serialize_f32(number),
            &Value::F64(number) if number.is_finite() => out.serialize_f64(number),
            Value::F32(_) | Value::F64(_) => out.collect_str(self.0),
            Value::String(text) => out.serialize_str(&String::from_utf8_lossy(text.as_bytes())),
            Value::Binary(bytes) | Value::Ext(_, bytes) => out.collect_seq(bytes),
            Value::Array(items) => out.collect_seq(items.iter().map(AsJson)),
            Value::Map(fields) => {
                let name = |key: &Value| key.as_str().map_or_else(|| key.to_string(), String::from);
                out.collect_map(fields.iter().map(|(key, value)| (name(key), AsJson(value))))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn what_json_cannot_say_becomes_text() {
        let value = (
            BTreeMap::from([((1, "a".to_owned()), f64::NAN)]),
            u64::MAX,
            -3,
            bytes::Bytes::from("hi"),
            0.1_f32,
            (),
        );
        let mut bytes = Vec::new();
        message_pack::encode(&value, &mut bytes).unwrap();
        assert_eq!(
            to_json(&bytes).unwrap(),
            r#"[{"[1, \"a\"]":"NaN"},18446744073709551615,-3,[104,105],0.1,null]"#
        );
        assert!(to_json(&[&[0x81; 40][..], &[0xc0; 41]].concat()).unwrap().len() < 1000);
        assert!(to_json(&[0x91; 10_000]).is_err());
    }
}
