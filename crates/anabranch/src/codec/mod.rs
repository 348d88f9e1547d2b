//! Between values and bodies.

mod bincode_reader;
mod finite_floats;
pub(crate) mod message_pack;
pub(crate) mod message_pack_tree;
pub(crate) mod step_record;

use std::any::Any;
use std::ops::Deref;
use std::sync::Arc;

use anabranch_core::{BodyWriter, BoxError, Error, ErrorKind, Flaw, Result};
use bincode::config::{Config, standard};
use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use self::finite_floats::FiniteFloats;
use crate::event::Origin;
use crate::failure::guard;
use crate::{Event, EventRef};

/// Turns values into event bodies and back.
///
/// ```
/// use anabranch::{Body, BodyWriter, BoxError, Codec};
///
/// struct BigEndian;
///
/// impl Codec<u64> for BigEndian {
///     fn encode(&self, value: &u64, body: &mut BodyWriter<'_>) -> Result<(), BoxError> {
///         body.extend_from_slice(&value.to_be_bytes());
///         Ok(())
///     }
///
///     fn decode(&self, body: Body<'_>) -> Result<u64, BoxError> {
///         Ok(u64::from_be_bytes(body[..].try_into()?))
///     }
/// }
/// ```
pub trait Codec<T>: Send + Sync + 'static {
    /// Writes `value`. Other sends to the same partition wait meanwhile, so it must not block.
    ///
    /// # Errors
    ///
    /// An error fails this one send.
    fn encode(&self, value: &T, body: &mut BodyWriter<'_>) -> Result<(), BoxError>;

    /// Reads a value.
    ///
    /// # Errors
    ///
    /// A reader returns the error in place of the event; a pipeline takes it for a rejection.
    fn decode(&self, body: Body<'_>) -> Result<T, BoxError>;
}

/// A stored event's body. It dereferences to `[u8]`.
///
/// ```
/// fn decode(body: anabranch::Body<'_>) -> Result<String, anabranch::BoxError> {
///     Ok(str::from_utf8(&body)?.to_owned())
/// }
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Body<'a> {
    bytes: &'a [u8],
    buffer: &'a Bytes,
}

impl Body<'_> {
    /// The body without a copy. It keeps the whole fetched buffer alive.
    ///
    /// ```
    /// # use anabranch::*;
    /// # async fn example(body: Body<'_>) -> Result<()> {
    /// let after_the_tag: Bytes = body.to_bytes().slice(body.len().min(4)..);
    /// # Ok(())
    /// # }
    /// ```
    #[inline]
    pub fn to_bytes(&self) -> Bytes {
        self.buffer.slice_ref(self.bytes)
    }
}

impl Deref for Body<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        self.bytes
    }
}

pub(crate) struct Json;

impl<T: Serialize + DeserializeOwned> Codec<T> for Json {
    fn encode(&self, value: &T, body: &mut BodyWriter<'_>) -> Result<(), BoxError> {
        Ok(serde_json::to_writer(body, &FiniteFloats(value))?)
    }

    fn decode(&self, body: Body<'_>) -> Result<T, BoxError> {
        Ok(serde_json::from_slice(&body)?)
    }
}

pub(crate) struct Bincode;

impl Bincode {
    /// Bincode counts decoded sizes, in which one byte can become 16, and a forged length would
    /// otherwise size an allocation.
    const DECODE_LIMIT: usize = 16 << 20;

    fn config() -> impl Config {
        standard().with_limit::<{ Self::DECODE_LIMIT }>()
    }
}

impl<T: Serialize + DeserializeOwned> Codec<T> for Bincode {
    fn encode(&self, value: &T, body: &mut BodyWriter<'_>) -> Result<(), BoxError> {
        bincode::serde::encode_into_std_write(value, body, Self::config())?;
        Ok(())
    }

    fn decode(&self, body: Body<'_>) -> Result<T, BoxError> {
        decode_all_as_bincode(&body, Self::config())
    }
}

#[inline]
pub(crate) fn decode_all_as_bincode<T: DeserializeOwned>(
    bytes: &[u8],
    config: impl Config,
) -> Result<T, BoxError> {
    match bincode_reader::decode(bytes, config)? {
        (value, used) if used == bytes.len() => Ok(value),
        // Bincode has no field names, so this is the only sign that the type has changed.
        (_, used) => Err(format!("the type takes only {used} of the {} bytes", bytes.len()).into()),
    }
}

struct Raw;

impl Codec<Bytes> for Raw {
    fn encode(&self, value: &Bytes, body: &mut BodyWriter<'_>) -> Result<(), BoxError> {
        body.extend_from_slice(value);
        Ok(())
    }

    fn decode(&self, body: Body<'_>) -> Result<Bytes, BoxError> {
        Ok(body.to_bytes())
    }
}

/// A stream's codec, with its type erased.
pub struct StreamCodec<T> {
    codec: Arc<dyn Codec<T>>,
    is_raw: bool,
}

impl StreamCodec<Bytes> {
    pub(crate) fn raw() -> Self {
        Self { codec: Arc::new(Raw), is_raw: true }
    }
}

impl<T: 'static> StreamCodec<T> {
    pub(crate) fn new(codec: impl Codec<T>) -> Self {
        Self { codec: Arc::new(codec), is_raw: false }
    }

    #[inline(always)]
    pub(crate) fn decode(&self, origin: Origin) -> Result<Event<T>> {
        let (batch, index) = (&origin.batch, origin.index());
        if batch.flaw(index) != Some(KEY_BY_CANNOT_DECODE) {
            check_readable(origin.borrow())?;
        }
        let body = Body { bytes: batch.body(index), buffer: batch.data() };
        if let Some(bytes) = self.as_raw(body) {
            return Ok(origin.with(bytes));
        }
        match guard(|| Ok(self.codec.decode(body)?)) {
            Ok(value) => Ok(origin.with(value)),
            Err(failure) => Err(failure.on_event(ErrorKind::Decode, "the codec", origin.offset())),
        }
    }

    /// Reads `bytes`, which are a part of `buffer`.
    #[inline]
    pub(crate) fn decode_part(&self, bytes: &[u8], buffer: &Bytes) -> Result<T, BoxError> {
        self.codec.decode(Body { bytes, buffer })
    }

    /// What [`Raw`] would give, with no call. For other types it compiles to nothing.
    #[inline(always)]
    fn as_raw(&self, body: Body<'_>) -> Option<T> {
        let mut value = None;
        let slot = (&mut value as &mut dyn Any).downcast_mut::<Option<Bytes>>();
        // Not in one assignment, whose right side would be worked out first, and for every type.
        let slot = slot.filter(|_| self.is_raw)?;
        *slot = Some(body.to_bytes());
        value
    }
}

/// The flaws of an event that `key_by` has left with no key. With the first, decoding it again gives
/// the codec's own error.
pub(crate) const KEY_BY_CANNOT_DECODE: &str = "key_by cannot decode it";
pub(crate) const KEY_BY_PANICKED: &str = "key_by panicked on it";

/// Fails if the stored message is no event, or `key_by` has left it with no key.
#[inline(always)]
pub(crate) fn check_readable(event: EventRef<'_>) -> Result<()> {
    match event.batch.flaw(event.index) {
        Some(reason) => Err(unreadable(event.offset(), reason)),
        None => Ok(()),
    }
}

#[cold]
fn unreadable(offset: u64, reason: &str) -> Error {
    let advice = match reason {
        Flaw::NOT_AMQP => {
            "; to take its bytes as the body, pass --allow-non-amqp to consume or mirror, or open the \
             stream with allow_non_amqp()"
        }
        _ => "",
    };
    let message = format!("the message at offset {offset} cannot be read: {reason}{advice}");
    Error::new(ErrorKind::Decode, message).with_offset(offset)
}

impl<T> Clone for StreamCodec<T> {
    fn clone(&self) -> Self {
        Self { codec: Arc::clone(&self.codec), is_raw: self.is_raw }
    }
}

/// What can be sent to a stream of `T`: a `T`, or any text or bytes if `T` is [`Bytes`].
///
/// Only this crate implements it. For a format of your own, implement [`Codec`].
///
/// ```
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> anabranch::Result<()> {
/// # let client = anabranch::Client::connect("memory:").await?;
/// let lines = client.stream("lines").create().await?.producer().await?;
/// lines.send("key", "text").await?;
/// lines.send("key", &[1, 2, 3]).await?;
/// # Ok(())
/// # }
/// ```
#[diagnostic::on_unimplemented(
    message = "a stream of `{T}` cannot take a `{Self}`",
    label = "expected a `&{T}`",
    note = "the stream's type comes from `.json::<T>()`, `.bincode::<T>()` or `.codec(..)`"
)]
pub trait Payload<T> {
    #[doc(hidden)]
    fn write(&self, codec: &StreamCodec<T>, body: &mut BodyWriter<'_>) -> Result<(), BoxError>;
}

impl<T: 'static> Payload<T> for T {
    #[inline]
    fn write(&self, codec: &StreamCodec<T>, body: &mut BodyWriter<'_>) -> Result<(), BoxError> {
        codec.codec.encode(self, body)
    }
}

impl StreamCodec<Bytes> {
    #[inline]
    fn encode_slice(&self, bytes: &[u8], body: &mut BodyWriter<'_>) -> Result<(), BoxError> {
        if !self.is_raw {
            return self.codec.encode(&Bytes::copy_from_slice(bytes), body);
        }
        body.extend_from_slice(bytes);
        Ok(())
    }
}

macro_rules! bytes_payloads {
    ($(<$(const $length:ident)?> $payload:ty),*) => {$(
        impl<$(const $length: usize)?> Payload<Bytes> for $payload {
            #[inline]
            fn write(
                &self,
                codec: &StreamCodec<Bytes>,
                body: &mut BodyWriter<'_>,
            ) -> Result<(), BoxError> {
                codec.encode_slice(self.as_ref(), body)
            }
        }
    )*};
}

bytes_payloads!(<> [u8], <const N> [u8; N], <> Vec<u8>, <> str, <> String);
