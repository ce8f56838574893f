//! Packed values as text that other clients can read, and that reads back exactly. Lists and records are JSON.
//!
//! Every function gives `None` for input that is not of the type.

use std::borrow::Cow;

use crate::compute::calendar::DATES;
use crate::compute::format::scalar;
use crate::compute::parse::{parse_date, parse_decimal, parse_int, parse_timestamp};
use crate::data::{Field, MAX_DECIMAL_DIGITS, MICROS_PER_DAY, Type};
use crate::state::packed::{END, NULL, PRESENT, Unpacker, pack_bool, pack_decimal, pack_float, pack_int, pack_string};

/// Spells a value whose tag has been taken, and is not null.
pub fn spell(ty: &Type, bytes: &mut Unpacker, out: &mut Vec<u8>) -> Option<()> {
    // Only a Parquet or Arrow file can bring a time with no four-digit year. It stays a number.
    let has_calendar = |days: i64| i32::try_from(days).is_ok_and(|days| DATES.contains(&days));
    match ty {
        Type::Null => return None,
        Type::Bool => out.extend_from_slice(if bytes.bool()? { b"true" } else { b"false" }),
        Type::Float => scalar::float(bytes.float()?, out),
        Type::Decimal { scale, .. } => scalar::decimal(bytes.decimal()?, usize::from(*scale), out),
        Type::String => out.extend_from_slice(bytes.string()?.as_bytes()),
        Type::Int | Type::Duration | Type::Date | Type::Timestamp => match (ty, bytes.int()?) {
            (Type::Date, days) if has_calendar(days) => scalar::date(days, out),
            (Type::Timestamp, time) if has_calendar(time.div_euclid(MICROS_PER_DAY)) => scalar::timestamp(time, out),
            (_, number) => scalar::int(number, out),
        },
        Type::List(element) => {
            out.push(b'[');
            while !bytes.is_at_end() {
                spell_json(element, bytes, out)?;
                out.push(b',');
            }
            close(b']', out);
        }
        Type::Record(fields) => {
            out.push(b'{');
            for field in fields.iter() {
                scalar::json_string(&field.name, out);
                out.push(b':');
                spell_json(&field.ty, bytes, out)?;
                out.push(b',');
            }
            close(b'}', out);
        }
    }
    Some(())
}

/// Values of these fields, one after another, as a JSON array.
pub fn spell_tuple(fields: &[Field], bytes: &mut Unpacker, out: &mut Vec<u8>) -> Option<()> {
    out.push(b'[');
    for field in fields {
        spell_json(&field.ty, bytes, out)?;
        out.push(b',');
    }
    close(b']', out);
    Some(())
}

pub fn pack_tuple(fields: &[Field], text: &str, out: &mut Vec<u8>) -> Option<()> {
    let mut json = Json(text);
    json.skip("[")?;
    for field in fields {
        json.pack(&field.ty, out)?;
        json.skip(",");
    }
    (json.0 == "]").then_some(())
}

fn close(bracket: u8, out: &mut Vec<u8>) {
    out.pop_if(|last| *last == b',');
    out.push(bracket);
}

fn spell_json(ty: &Type, bytes: &mut Unpacker, out: &mut Vec<u8>) -> Option<()> {
    if !bytes.is_present()? {
        out.extend_from_slice(b"null");
        return Some(());
    }
    let is_quoted = match ty {
        Type::String => return bytes.string().map(|text| scalar::json_string(&text, out)),
        Type::Float => !Unpacker(bytes.0).float()?.is_finite(),
        _ => matches!(ty, Type::Date | Type::Timestamp),
    };
    out.extend(is_quoted.then_some(b'"'));
    spell(ty, bytes, out)?;
    out.extend(is_quoted.then_some(b'"'));
    Some(())
}

/// Packs what [`spell`] gave.
pub fn pack(ty: &Type, text: &str, out: &mut Vec<u8>) -> Option<()> {
    let bytes = text.as_bytes();
    match ty {
        Type::Null => return None,
        Type::Bool => pack_bool(text.parse().ok()?, out),
        Type::Int | Type::Duration => pack_int(parse_int(bytes)?, out),
        Type::Float => pack_float(text.parse().ok()?, out),
        Type::Decimal { scale, .. } => pack_decimal(parse_decimal(bytes, MAX_DECIMAL_DIGITS, *scale)?, out),
        Type::String => pack_string(text, out),
        Type::Date => pack_int(parse_date(bytes).or_else(|| text.parse().ok())?.into(), out),
        Type::Timestamp => pack_int(parse_timestamp(bytes).or_else(|| parse_int(bytes))?, out),
        Type::List(_) | Type::Record(_) => {
            let mut json = Json(text);
            json.pack(ty, out)?;
            return json.0.trim_start().is_empty().then_some(());
        }
    }
    Some(())
}

/// What is left of some JSON. A general reader would round its numbers.
struct Json<'a>(&'a str);

impl<'a> Json<'a> {
    fn skip(&mut self, token: &str) -> Option<()> {
        self.0.trim_start().strip_prefix(token).map(|rest| self.0 = rest)
    }

    fn pack(&mut self, ty: &Type, out: &mut Vec<u8>) -> Option<()> {
        match ty {
            _ if self.skip("null").is_some() => out.push(NULL),
            Type::List(element) => {
                self.skip("[")?;
                out.push(PRESENT);
                while self.skip("]").is_none() {
                    self.pack(element, out)?;
                    self.skip(",");
                }
                out.push(END);
            }
            Type::Record(fields) => {
                self.skip("{")?;
                out.push(PRESENT);
                for field in fields.iter() {
                    self.scalar().filter(|name| *name == field.name)?;
                    self.skip(":")?;
                    self.pack(&field.ty, out)?;
                    self.skip(",");
                }
                self.skip("}")?;
            }
            _ => pack(ty, &self.scalar()?, out)?,
        }
        Some(())
    }

    /// A string's contents, or a bare word.
    fn scalar(&mut self) -> Option<Cow<'a, str>> {
        let text = self.0.trim_start();
        let (scalar, length) = if text.starts_with('"') {
            let mut strings = serde_json::Deserializer::from_str(text).into_iter::<String>();
            (strings.next()?.ok()?.into(), strings.byte_offset())
        } else {
            let length = text.find([',', ']', '}']).filter(|&length| length > 0)?;
            (text[..length].trim_end().into(), length)
        };
        self.0 = &text[length..];
        Some(scalar)
    }
}
