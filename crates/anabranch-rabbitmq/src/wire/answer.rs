//! The fields of responses. Whoever asked knows which to expect.

use std::collections::HashMap;

use bytes::Buf;

use super::{Code, Malformed, get_array, get_string};
use crate::address::Address;

#[derive(Debug)]
pub(crate) struct Answer {
    pub(crate) code: Code,
    pub(super) fields: Vec<u8>,
}

/// The nodes that hold a stream.
#[derive(Clone, Debug)]
pub(crate) struct Placement {
    code: Code,
    /// `None` during an election.
    pub(crate) leader: Option<Address>,
    pub(crate) replicas: Vec<Address>,
}

impl Placement {
    pub(crate) fn is_available(&self) -> bool {
        self.code == Code::OK
    }

    /// From 4.2.9 and 4.3.3, the broker tells a user nothing about a name that the user may neither
    /// read nor write, not even whether there is such a stream.
    pub(crate) fn is_forbidden(&self) -> bool {
        self.code == Code::ACCESS_REFUSED
    }

    pub(crate) fn is_known_to_exist(&self) -> bool {
        self.code != Code::NO_SUCH_STREAM && !self.is_forbidden()
    }
}

impl Answer {
    pub(crate) fn number(&self) -> Result<u64, Malformed> {
        Ok((&self.fields[..]).try_get_u64()?)
    }

    pub(crate) fn strings(&self) -> Result<Vec<String>, Malformed> {
        get_array(&mut &self.fields[..], get_string)
    }

    pub(crate) fn properties(&self) -> Result<HashMap<String, String>, Malformed> {
        get_map(&mut &self.fields[..], get_string)
    }

    pub(crate) fn statistics(&self) -> Result<HashMap<String, i64>, Malformed> {
        get_map(&mut &self.fields[..], |fields| Ok(fields.try_get_i64()?))
    }

    pub(crate) fn placements(&self) -> Result<HashMap<String, Placement>, Malformed> {
        let fields = &mut &self.fields[..];
        let nodes = get_array(fields, |fields| {
            let (reference, host) = (fields.try_get_u16()?, get_string(fields)?);
            let port = fields.try_get_u32()?.try_into();
            let port = port.map_err(|_| Malformed("a node's port is out of range"))?;
            Ok((reference, Address { host, port }))
        })?;
        let nodes: HashMap<_, _> = nodes.into_iter().collect();
        let get_node = |fields: &mut &[u8]| Ok(nodes.get(&fields.try_get_u16()?).cloned());
        get_map(fields, |fields| {
            Ok(Placement {
                code: Code(fields.try_get_u16()?),
                leader: get_node(fields)?,
                replicas: get_array(fields, get_node)?.into_iter().flatten().collect(),
            })
        })
    }
}

fn get_map<T>(
    fields: &mut &[u8],
    get_value: impl Fn(&mut &[u8]) -> Result<T, Malformed>,
) -> Result<HashMap<String, T>, Malformed> {
    let pairs = get_array(fields, |fields| Ok((get_string(fields)?, get_value(fields)?)))?;
    Ok(pairs.into_iter().collect())
}
