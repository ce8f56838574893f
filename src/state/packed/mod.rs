//! Keys and values as strings of bytes: the form in which rows are cached, handed to a store and recorded in a checkpoint.
//!
//! A packed key or value is its fields one after another, and each field starts with a tag:
//!
//! ```text
//! ("ab", null, 1)    02 61 62 00    01    02 80 00 00 00 00 00 00 01
//! ```
//!
//! Equal keys have equal bytes, so maps and stores need not know any types. Numbers are big-endian with the sign bit
//! flipped, so keys sort by their bytes much as they do by their values, and a B-tree is written in order.
//!
//! The bytes are stored, so they never change; docs/stored-formats.md lists them.

mod arrays;
mod rows;

use std::borrow::Cow;

pub use arrays::RowCodec;
pub use rows::{ChangeSet, PackedRow, PackedRows};

use crate::data::Type;

/// Every value starts with one of these. A record's fields follow its tag, and a list's elements, up to an `END`.
pub const END: u8 = 0;
pub const NULL: u8 = 1;
pub const PRESENT: u8 = 2;

/// Stands for a zero byte within a string. UTF-8 never has it.
const ESCAPED_ZERO: u8 = 0xff;

/// Dates, timestamps and durations are packed as ints too.
#[inline]
pub fn pack_int(value: i64, out: &mut Vec<u8>) {
    out.extend_from_slice(&packed_int(value));
}

#[inline]
fn packed_int(value: i64) -> [u8; 9] {
    let mut packed = [PRESENT; 9];
    packed[1..].copy_from_slice(&(value ^ i64::MIN).to_be_bytes());
    packed
}

#[inline]
pub fn pack_bool(value: bool, out: &mut Vec<u8>) {
    out.extend_from_slice(&[PRESENT, value.into()]);
}

#[inline]
pub fn pack_float(value: f64, out: &mut Vec<u8>) {
    pack_int(flip_if_negative(value.to_bits() as i64), out);
}

#[inline]
pub fn pack_decimal(value: i128, out: &mut Vec<u8>) {
    out.push(PRESENT);
    out.extend_from_slice(&(value ^ i128::MIN).to_be_bytes());
}

#[inline]
pub fn pack_string(text: &str, out: &mut Vec<u8>) {
    out.push(PRESENT);
    if memchr::memchr(0, text.as_bytes()).is_none() {
        out.extend_from_slice(text.as_bytes());
    } else {
        out.extend(text.bytes().map(|byte| if byte == 0 { ESCAPED_ZERO } else { byte }));
    }
    out.push(END);
}

/// Makes a float's bits, read as an int, sort as the float does. Doing it again undoes it.
fn flip_if_negative(bits: i64) -> i64 {
    bits ^ (((bits >> 63) as u64) >> 1) as i64
}

/// Reads values off the front of some bytes. Each method gives `None` if they are damaged.
pub struct Unpacker<'a>(pub &'a [u8]);

impl<'a> Unpacker<'a> {
    #[inline]
    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (taken, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*taken)
    }

    /// Takes a tag, and says whether the value is present. If so, the method for its type takes the rest.
    #[inline]
    pub fn take_presence(&mut self) -> Option<bool> {
        match self.take()? {
            [NULL] => Some(false),
            [PRESENT] => Some(true),
            _ => None,
        }
    }

    /// Takes the end of a list if that is next, and says whether it was.
    #[inline]
    pub fn take_list_end(&mut self) -> bool {
        self.0.first() == Some(&END) && self.take::<1>().is_some()
    }

    #[inline]
    pub fn bool(&mut self) -> Option<bool> {
        self.take().map(|[byte]| byte != 0)
    }

    #[inline]
    pub fn int(&mut self) -> Option<i64> {
        self.take().map(|bytes| i64::from_be_bytes(bytes) ^ i64::MIN)
    }

    /// Takes ints, with their tags, for as long as one that is present comes next.
    #[inline]
    pub fn ints_into(&mut self, out: &mut Vec<i64>) {
        while let Some((&[PRESENT, ref bytes @ ..], rest)) = self.0.split_first_chunk::<9>() {
            out.push(i64::from_be_bytes(*bytes) ^ i64::MIN);
            self.0 = rest;
        }
    }

    #[inline]
    pub fn float(&mut self) -> Option<f64> {
        self.int().map(|bits| f64::from_bits(flip_if_negative(bits) as u64))
    }

    #[inline]
    pub fn decimal(&mut self) -> Option<i128> {
        self.take().map(|bytes| i128::from_be_bytes(bytes) ^ i128::MIN)
    }

    #[inline]
    pub fn string(&mut self) -> Option<Cow<'a, str>> {
        let (bytes, rest) = self.0.split_at(memchr::memchr(END, self.0)?);
        self.0 = &rest[1..];
        if let Ok(text) = simdutf8::basic::from_utf8(bytes) {
            return Some(text.into());
        }
        let unescaped = bytes.iter().map(|&byte| if byte == ESCAPED_ZERO { 0 } else { byte });
        String::from_utf8(unescaped.collect()).ok().map(Cow::Owned)
    }
}

pub fn is_packed_as_int(ty: &Type) -> bool {
    matches!(ty, Type::Int | Type::Date | Type::Timestamp | Type::Duration)
}
