//! Refusing NaN and infinity, which `serde_json` would write as `null` with no error.
//!
//! Each float is checked on its way to the real serializer, so a value is traversed once, and the
//! wrapper compiles to little more than those checks.

use std::fmt::Display;

use anabranch_core::Result;
use serde::ser;
use serde::ser::{Error, Serialize, Serializer};

/// In a tagged or untagged enum or a flattened field, serde reads an `f32` as an `f64` and then rounds
/// that. This is the one `f32` whose shortest digits then give its neighbour, so it is written with
/// the digits of an `f64`.
const MISREAD_THROUGH_F64: f32 = 7.038531e-26;

/// Around a value, it serializes as that value does, but fails at a float that is not finite. It
/// does so by wrapping the serializer, and each value nested within, in itself.
pub(crate) struct FiniteFloats<T>(pub(crate) T);

impl<T: Serialize + ?Sized> Serialize for FiniteFloats<&T> {
    #[inline]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(FiniteFloats(serializer))
    }
}

#[cold]
fn not_finite<E: Error>(float: f64) -> E {
    E::custom(format_args!(
        "JSON has no number for {float}; send None or text in its place, or use bincode"
    ))
}

#[cold]
fn in_field<E: Error>(name: &str, cause: &E) -> E {
    E::custom(format_args!("field `{name}`: {cause}"))
}

/// Methods that are given no float and no nested value.
macro_rules! forward {
    ($($method:ident($($argument:ident: $type:ty),*);)*) => {$(
        #[inline]
        fn $method(self, $($argument: $type),*) -> Result<S::Ok, S::Error> {
            self.0.$method($($argument),*)
        }
    )*};
}

/// Methods whose last argument is a nested value.
macro_rules! forward_nested {
    ($($method:ident($($argument:ident: $type:ty),*);)*) => {$(
        #[inline]
        fn $method<T>(self, $($argument: $type,)* value: &T) -> Result<S::Ok, S::Error>
        where
            T: Serialize + ?Sized,
        {
            self.0.$method($($argument,)* &FiniteFloats(value))
        }
    )*};
}

/// Methods that begin a sequence, a map or a struct.
macro_rules! forward_compound {
    ($($method:ident($($argument:ident: $type:ty),*) -> $compound:ident;)*) => {$(
        type $compound = FiniteFloats<S::$compound>;

        #[inline]
        fn $method(self, $($argument: $type),*) -> Result<Self::$compound, S::Error> {
            self.0.$method($($argument),*).map(FiniteFloats)
        }
    )*};
}

type Name = &'static str;

impl<S: Serializer> Serializer for FiniteFloats<S> {
    type Ok = S::Ok;
    type Error = S::Error;

    #[inline]
    fn serialize_f32(self, float: f32) -> Result<S::Ok, S::Error> {
        if float.is_finite() && float.abs() != MISREAD_THROUGH_F64 {
            self.0.serialize_f32(float)
        } else {
            self.serialize_f64(float.into())
        }
    }

    #[inline]
    fn serialize_f64(self, float: f64) -> Result<S::Ok, S::Error> {
        if float.is_finite() { self.0.serialize_f64(float) } else { Err(not_finite(float)) }
    }

    forward! {
        serialize_bool(value: bool);
        serialize_i8(value: i8);
        serialize_i16(value: i16);
        serialize_i32(value: i32);
        serialize_i64(value: i64);
        serialize_i128(value: i128);
        serialize_u8(value: u8);
        serialize_u16(value: u16);
        serialize_u32(value: u32);
        serialize_u64(value: u64);
        serialize_u128(value: u128);
        serialize_char(value: char);
        serialize_str(value: &str);
        serialize_bytes(value: &[u8]);
        serialize_none();
        serialize_unit();
        serialize_unit_struct(name: Name);
        serialize_unit_variant(name: Name, index: u32, variant: Name);
    }

    forward_nested! {
        serialize_some();
        serialize_newtype_struct(name: Name);
        serialize_newtype_variant(name: Name, index: u32, variant: Name);
    }

    forward_compound! {
        serialize_seq(length: Option<usize>) -> SerializeSeq;
        serialize_tuple(length: usize) -> SerializeTuple;
        serialize_tuple_struct(name: Name, length: usize) -> SerializeTupleStruct;
        serialize_tuple_variant(name: Name, index: u32, variant: Name, length: usize)
            -> SerializeTupleVariant;
        serialize_map(length: Option<usize>) -> SerializeMap;
        serialize_struct(name: Name, length: usize) -> SerializeStruct;
        serialize_struct_variant(name: Name, index: u32, variant: Name, length: usize)
            -> SerializeStructVariant;
    }

    #[inline]
    fn collect_str<T: Display + ?Sized>(self, value: &T) -> Result<S::Ok, S::Error> {
        self.0.collect_str(value)
    }

    #[inline]
    fn is_human_readable(&self) -> bool {
        self.0.is_human_readable()
    }
}

/// Implements one of serde's traits for a sequence, a map or a struct, given its own methods.
macro_rules! compound {
    ($compound:ident { $($methods:tt)* }) => {
        impl<S: ser::$compound> ser::$compound for FiniteFloats<S> {
            type Ok = S::Ok;
            type Error = S::Error;

            $($methods)*

            #[inline]
            fn end(self) -> Result<S::Ok, S::Error> {
                self.0.end()
            }
        }
    };
}

macro_rules! unnamed_value {
    ($method:ident) => {
        #[inline]
        fn $method<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), S::Error> {
            self.0.$method(&FiniteFloats(value))
        }
    };
}

macro_rules! named_field {
    () => {
        #[inline]
        fn serialize_field<T>(&mut self, name: Name, value: &T) -> Result<(), S::Error>
        where
            T: Serialize + ?Sized,
        {
            let written = self.0.serialize_field(name, &FiniteFloats(value));
            written.map_err(|cause| in_field(name, &cause))
        }
    };
}

compound!(SerializeSeq { unnamed_value!(serialize_element); });
compound!(SerializeTuple { unnamed_value!(serialize_element); });
compound!(SerializeTupleStruct { unnamed_value!(serialize_field); });
compound!(SerializeTupleVariant { unnamed_value!(serialize_field); });
compound!(SerializeMap { unnamed_value!(serialize_key); unnamed_value!(serialize_value); });
compound!(SerializeStruct { named_field!(); });
compound!(SerializeStructVariant { named_field!(); });
