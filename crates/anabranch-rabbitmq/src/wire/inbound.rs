//! What a broker sends.

use bytes::Buf;

use super::{Answer, Code, Malformed, RESPONSE, get_string, key, take};

/// Key, version and subscription id.
pub(super) const DELIVER_PREFIX_BYTES: usize = 5;

#[derive(Debug)]
pub(crate) enum Inbound {
    Answer {
        correlation: u32,
        answer: Answer,
    },
    /// Ids rise, and the broker stores them in order, so the highest stands for all.
    Confirm {
        publisher: u8,
        highest: u64,
    },
    PublishError {
        publisher: u8,
        code: Code,
    },
    /// The whole frame, for [`Chunk::check`](super::Chunk::check).
    Deliver {
        subscription: u8,
        frame: Vec<u8>,
    },
    /// The stream's publishers and subscriptions on this connection may be gone.
    MetadataUpdate {
        stream: String,
    },
    ConsumerUpdate {
        correlation: u32,
        subscription: u8,
        is_active: bool,
    },
    Tune {
        frame_max: u32,
    },
    Close {
        code: Code,
        reason: String,
    },
    /// A heartbeat, or the refusal of credit for a subscription that has ended anyway.
    Ignored,
}

impl Inbound {
    /// `frame` is all that follows the size.
    pub(crate) fn parse(frame: Vec<u8>) -> Result<Self, Malformed> {
        let fields = &mut &frame[..];
        let (key, version) = (fields.try_get_u16()?, fields.try_get_u16()?);
        if version != 1 {
            return Err(Malformed("it has a version that was not agreed on"));
        }
        Ok(match key {
            key::DELIVER => Self::Deliver { subscription: fields.try_get_u8()?, frame },
            key::PUBLISH_CONFIRM => {
                let (publisher, count) = (fields.try_get_u8()?, fields.try_get_u32()? as usize);
                let (ids, _) = take(fields, count.saturating_mul(8))?.as_chunks();
                let highest = ids.iter().map(|&id| u64::from_be_bytes(id)).max().unwrap_or(0);
                Self::Confirm { publisher, highest }
            }
            key::PUBLISH_ERROR => {
                let publisher = fields.try_get_u8()?;
                match fields.try_get_u32()? {
                    0 => Self::Ignored,
                    _ => {
                        let _first_id = fields.try_get_u64()?;
                        Self::PublishError { publisher, code: Code(fields.try_get_u16()?) }
                    }
                }
            }
            key::METADATA_UPDATE => {
                let _code = fields.try_get_u16()?;
                Self::MetadataUpdate { stream: get_string(fields)? }
            }
            key::CONSUMER_UPDATE => Self::ConsumerUpdate {
                correlation: fields.try_get_u32()?,
                subscription: fields.try_get_u8()?,
                is_active: fields.try_get_u8()? != 0,
            },
            key::TUNE => Self::Tune { frame_max: fields.try_get_u32()? },
            key::CLOSE => {
                let _correlation = fields.try_get_u32()?;
                Self::Close { code: Code(fields.try_get_u16()?), reason: get_string(fields)? }
            }
            key::HEARTBEAT => Self::Ignored,
            _ if key == key::CREDIT | RESPONSE => Self::Ignored,
            _ if key & RESPONSE != 0 => {
                let correlation = fields.try_get_u32()?;
                let has_code = key != key::METADATA | RESPONSE;
                let code = if has_code { Code(fields.try_get_u16()?) } else { Code::OK };
                Self::Answer { correlation, answer: Answer { code, fields: fields.to_vec() } }
            }
            _ => return Err(Malformed("its command is unknown")),
        })
    }
}
