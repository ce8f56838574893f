//! From stored text to packed values.

use std::borrow::Cow;
use std::collections::btree_map::{BTreeMap, Entry};

use crate::compute::parse::{parse_date, parse_decimal, parse_int, parse_timestamp};
use crate::data::{Field, MAX_DECIMAL_DIGITS, Type};
use crate::state::packed::{END, NULL, PRESENT, pack_bool, pack_decimal, pack_float, pack_int, pack_string};

/// Reads what [`super::format_value`] wrote, and appends it packed, with its tag.
pub fn parse_value(ty: &Type, text: &str, out: &mut Vec<u8>) -> Option<()> {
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
            let mut json = JsonCursor { rest: text };
            json.parse(ty, out)?;
            if !json.rest.trim_start().is_empty() {
                return None;
            }
        }
    }
    Some(())
}

/// Reads what [`super::format_tuple`] wrote, and appends it packed.
pub fn parse_tuple(fields: &[Field], text: &str, out: &mut Vec<u8>) -> Option<()> {
    let mut json = JsonCursor { rest: text };
    json.expect("[")?;
    for field in fields {
        json.parse(&field.ty, out)?;
        json.skip(",");
    }
    if json.rest == "]" { Some(()) } else { None }
}

/// Reads JSON of a known type. A general reader would round its decimals and its large ints.
struct JsonCursor<'a> {
    rest: &'a str,
}

impl<'a> JsonCursor<'a> {
    /// Takes the token, or gives `None` if something else is next.
    fn expect(&mut self, token: &str) -> Option<()> {
        self.rest = self.rest.trim_start().strip_prefix(token)?;
        Some(())
    }

    /// Takes the token if it is next, and says whether it was.
    fn skip(&mut self, token: &str) -> bool {
        self.expect(token).is_some()
    }

    fn parse(&mut self, ty: &Type, out: &mut Vec<u8>) -> Option<()> {
        if self.skip("null") {
            out.push(NULL);
            return Some(());
        }
        match ty {
            Type::List(element) => {
                self.expect("[")?;
                out.push(PRESENT);
                while !self.skip("]") {
                    self.parse(element, out)?;
                    self.skip(",");
                }
                out.push(END);
                Some(())
            }
            Type::Record(fields) => {
                self.expect("{")?;
                out.push(PRESENT);
                self.parse_members(fields, out)?;
                self.expect("}")
            }
            _ => parse_value(ty, &self.take_scalar()?, out),
        }
    }

    /// The members may come in any order, since PostgreSQL's `jsonb` sorts them.
    fn parse_members(&mut self, fields: &[Field], out: &mut Vec<u8>) -> Option<()> {
        // The packed values that came before their turn, by their field's position.
        let mut early = BTreeMap::<usize, Vec<u8>>::new();
        let mut next = 0;
        while next < fields.len() {
            let name = self.take_scalar()?;
            let position = next + fields[next..].iter().position(|field| field.name == name)?;
            self.expect(":")?;
            if position == next {
                self.parse(&fields[next].ty, out)?;
                next += 1;
                while let Some(value) = early.remove(&next) {
                    out.extend(value);
                    next += 1;
                }
            } else {
                let Entry::Vacant(entry) = early.entry(position) else { return None };
                self.parse(&fields[position].ty, entry.insert(Vec::new()))?;
            }
            self.skip(",");
        }
        Some(())
    }

    /// A string's contents, or the text of a number or a bool.
    fn take_scalar(&mut self) -> Option<Cow<'a, str>> {
        let text = self.rest.trim_start();
        let (scalar, length) = if text.starts_with('"') {
            let mut strings = serde_json::Deserializer::from_str(text).into_iter::<String>();
            (strings.next()?.ok()?.into(), strings.byte_offset())
        } else {
            let length = text.find([',', ']', '}']).filter(|&length| length > 0)?;
            (text[..length].trim_end().into(), length)
        };
        self.rest = &text[length..];
        Some(scalar)
    }
}
