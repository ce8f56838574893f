//! The form that each type takes in a column, and on the wire. Rows are sent as one binary array for each column.

use std::borrow::Cow;
use std::error::Error;

use bytes::BytesMut;
use postgres::types::{FromSql, IsNull, ToSql, Type as Sql, to_sql_checked};

use crate::data::{MAX_DECIMAL_DIGITS, MICROS_PER_DAY, Type};
use crate::state::packed::{NULL, Unpacker, pack_bool, pack_float, pack_int};
use crate::state::store::text;

/// PostgreSQL counts from the year 2000.
const EPOCH_DAYS: i64 = 10_957;
const EPOCH_MICROS: i64 = EPOCH_DAYS * MICROS_PER_DAY;

/// Text cannot hold a zero byte, so that is this noncharacter and `0`. The noncharacter itself is doubled.
const ESCAPE: char = '\u{ffff}';

pub fn escape(text: &str) -> Cow<'_, str> {
    match memchr::memchr2(0, 0xef, text.as_bytes()) {
        Some(_) => text.replace(ESCAPE, "\u{ffff}\u{ffff}").replace('\0', "\u{ffff}0").into(),
        None => text.into(),
    }
}

pub fn unescape(text: &str) -> Cow<'_, str> {
    if !text.contains(ESCAPE) {
        return text.into();
    }
    let mut letters = text.chars();
    let unescaped = std::iter::from_fn(|| match letters.next()? {
        ESCAPE => letters.next().map(|escaped| if escaped == '0' { '\0' } else { escaped }),
        letter => Some(letter),
    });
    unescaped.collect::<String>().into()
}

pub struct Column {
    /// Quoted.
    pub name: String,
    /// Without a type, it holds packed bytes as they are.
    pub ty: Option<Type>,
    pub is_key: bool,
}

impl Column {
    pub fn sql_type(&self) -> String {
        let Some(ty) = &self.ty else { return "bytea".into() };
        match ty {
            Type::Null | Type::Bool => "boolean",
            Type::Int => "bigint",
            Type::Float => "double precision",
            Type::Decimal { scale, .. } => return format!("numeric({MAX_DECIMAL_DIGITS}, {scale})"),
            Type::Date => "date",
            Type::Timestamp => "timestamptz",
            Type::Duration => "interval",
            // `json` has no equality, and `jsonb` would refuse or change some values.
            Type::List(_) | Type::Record(_) if !self.is_key => "json",
            Type::String | Type::List(_) | Type::Record(_) => "text",
        }
        .into()
    }

    /// The type in which a value travels, and that of an array of them.
    pub fn wire_types(&self) -> (Sql, Sql) {
        match &self.ty {
            None => (Sql::BYTEA, Sql::BYTEA_ARRAY),
            Some(Type::Null | Type::Bool) => (Sql::BOOL, Sql::BOOL_ARRAY),
            Some(Type::Int) => (Sql::INT8, Sql::INT8_ARRAY),
            Some(Type::Float) => (Sql::FLOAT8, Sql::FLOAT8_ARRAY),
            Some(Type::Date) => (Sql::DATE, Sql::DATE_ARRAY),
            Some(Type::Timestamp) => (Sql::TIMESTAMPTZ, Sql::TIMESTAMPTZ_ARRAY),
            Some(Type::Duration) => (Sql::INTERVAL, Sql::INTERVAL_ARRAY),
            Some(_) => (Sql::TEXT, Sql::TEXT_ARRAY),
        }
    }

    /// Takes a value off the packed bytes, and says whether it is present. If so, it has been appended in its binary form.
    pub fn encode(&self, packed: &mut Unpacker, out: &mut Vec<u8>) -> Option<bool> {
        let Some(ty) = &self.ty else {
            out.extend_from_slice(std::mem::take(&mut packed.0));
            return Some(true);
        };
        // The ends of each range stand for infinities. Their neighbours are refused by the server, as these should be.
        let finite = |value: i64, least: i64, most: i64| value.clamp(least + 1, most - 1);
        match ty {
            _ if !packed.is_present()? => return Some(false),
            Type::Bool => out.push(packed.bool()?.into()),
            Type::Int => out.extend(packed.int()?.to_be_bytes()),
            Type::Float => out.extend(packed.float()?.to_be_bytes()),
            Type::Date => {
                out.extend((finite(packed.int()? - EPOCH_DAYS, i32::MIN.into(), i32::MAX.into()) as i32).to_be_bytes())
            }
            Type::Timestamp => {
                out.extend(finite(packed.int()?.saturating_sub(EPOCH_MICROS), i64::MIN, i64::MAX).to_be_bytes())
            }
            Type::Duration => out.extend((i128::from(packed.int()?) << 64).to_be_bytes()),
            Type::String => out.extend_from_slice(escape(&packed.string()?).as_bytes()),
            _ => text::spell(ty, packed, out)?,
        }
        Some(true)
    }

    /// `None` if the cell is not of the type.
    pub fn pack(&self, Cell(cell): Cell, out: &mut Vec<u8>) -> Option<()> {
        let long = |bytes: &[u8]| bytes.try_into().ok().map(i64::from_be_bytes);
        match (&self.ty, cell) {
            (None, cell) => out.extend_from_slice(cell?),
            (_, None) => out.push(NULL),
            (Some(Type::Bool), Some(bytes)) => pack_bool(bytes == [1], out),
            (Some(Type::Int), Some(bytes)) => pack_int(long(bytes)?, out),
            (Some(Type::Float), Some(bytes)) => pack_float(f64::from_bits(long(bytes)? as u64), out),
            (Some(Type::Date), Some(bytes)) => {
                pack_int(i32::from_be_bytes(bytes.try_into().ok()?).checked_add(EPOCH_DAYS as i32)?.into(), out)
            }
            (Some(Type::Timestamp), Some(bytes)) => pack_int(long(bytes)?.checked_add(EPOCH_MICROS)?, out),
            (Some(Type::Duration), Some(bytes)) => pack_int(long(bytes.strip_suffix(&[0; 8])?)?, out),
            (Some(ty @ Type::String), Some(bytes)) => text::pack(ty, &unescape(std::str::from_utf8(bytes).ok()?), out)?,
            (Some(ty), Some(bytes)) => text::pack(ty, std::str::from_utf8(bytes).ok()?, out)?,
        }
        Some(())
    }
}

/// A value as the server sent it.
pub struct Cell<'a>(Option<&'a [u8]>);

impl<'a> FromSql<'a> for Cell<'a> {
    fn from_sql(_: &Sql, bytes: &'a [u8]) -> Result<Self, Box<dyn Error + Sync + Send>> {
        Ok(Cell(Some(bytes)))
    }

    fn from_sql_null(_: &Sql) -> Result<Self, Box<dyn Error + Sync + Send>> {
        Ok(Cell(None))
    }

    fn accepts(_: &Sql) -> bool {
        true
    }
}

/// The elements of an array, each after its length.
#[derive(Debug, Default)]
pub struct Array {
    len: i32,
    elements: Vec<u8>,
}

impl Array {
    pub fn push(&mut self, value: Option<&[u8]>) {
        self.len += 1;
        self.elements.extend(value.map_or(-1, |value| value.len() as i32).to_be_bytes());
        self.elements.extend_from_slice(value.unwrap_or_default());
    }

    pub fn bytes(&self) -> usize {
        self.elements.len()
    }
}

impl ToSql for Array {
    fn to_sql(&self, ty: &Sql, out: &mut BytesMut) -> Result<IsNull, Box<dyn Error + Sync + Send>> {
        let postgres::types::Kind::Array(element) = ty.kind() else { return Err("the type is no array".into()) };
        let (dimensions, may_have_nulls, first_index) = (1, 1, 1);
        let header = [dimensions, may_have_nulls, element.oid() as i32, self.len, first_index];
        out.extend_from_slice(header.map(i32::to_be_bytes).as_flattened());
        out.extend_from_slice(&self.elements);
        Ok(IsNull::No)
    }

    fn accepts(_: &Sql) -> bool {
        true
    }

    to_sql_checked!();
}
