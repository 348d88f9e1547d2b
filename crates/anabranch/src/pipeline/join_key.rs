//! What the key functions of a join may return.

use std::sync::Arc;

use bytes::Bytes;

/// A key of a [join](crate::Pipeline::join_as_of) or a merge: text, bytes or a whole number, which counts
/// as its decimal digits. With `None` an event has no key, and is rejected.
///
/// ```
/// struct AccountId(u64);
///
/// impl anabranch::JoinKey for AccountId {
///     fn write_to(&self, key: &mut Vec<u8>) -> bool {
///         self.0.write_to(key)
///     }
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be the key of a join",
    note = "return text, bytes, a whole number, or an `Option` of one of these"
)]
pub trait JoinKey {
    /// Appends its bytes to `key`, and says whether there is a key.
    fn write_to(&self, key: &mut Vec<u8>) -> bool;
}

macro_rules! keys_of_bytes {
    ($($key:ty),*) => {$(
        impl JoinKey for $key {
            fn write_to(&self, key: &mut Vec<u8>) -> bool {
                key.extend_from_slice(self.as_ref());
                true
            }
        }
    )*};
}

macro_rules! keys_of_digits {
    ($($key:ty),*) => {$(
        impl JoinKey for $key {
            fn write_to(&self, key: &mut Vec<u8>) -> bool {
                itoa::Buffer::new().format(*self).write_to(key)
            }
        }
    )*};
}

keys_of_bytes!(&str, String, &[u8], Vec<u8>, Bytes);
keys_of_digits!(u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize);

impl JoinKey for Arc<str> {
    fn write_to(&self, key: &mut Vec<u8>) -> bool {
        self.as_bytes().write_to(key)
    }
}

impl<const N: usize> JoinKey for [u8; N] {
    fn write_to(&self, key: &mut Vec<u8>) -> bool {
        self.as_slice().write_to(key)
    }
}

impl<K: JoinKey> JoinKey for Option<K> {
    fn write_to(&self, key: &mut Vec<u8>) -> bool {
        self.as_ref().is_some_and(|some| some.write_to(key))
    }
}
