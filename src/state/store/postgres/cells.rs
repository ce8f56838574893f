//! The form that each type takes in a column, which is a stored format, and on the wire.
//!
//! Rows are sent as one binary array for each column.

use std::borrow::Cow;
use std::error::Error;

use bytes::BytesMut;
use postgres::types::{FromSql, IsNull, ToSql, Type as Sql, to_sql_checked};

use super::jsonb;
use crate::data::{MAX_DECIMAL_DIGITS, MICROS_PER_DAY, Type};
use crate::state::packed::{NULL, Unpacker, pack_bool, pack_float, pack_int};
use crate::state::store::text;

/// PostgreSQL counts from the year 2000.
const EPOCH_DAYS: i64 = 10_957;
const EPOCH_MICROS: i64 = EPOCH_DAYS * MICROS_PER_DAY;

/// PostgreSQL's text cannot hold NUL, so that is stored as this noncharacter and `0`. The noncharacter itself is doubled.
pub const ESCAPE: char = '\u{ffff}';

pub fn escape(text: &str) -> Cow<'_, str> {
    const FIRST_BYTE_OF_ESCAPE: u8 = 0xef;
    match memchr::memchr2(0, FIRST_BYTE_OF_ESCAPE, text.as_bytes()) {
        Some(_) => text.replace(ESCAPE, "\u{ffff}\u{ffff}").replace('\0', "\u{ffff}0").into(),
        None => text.into(),
    }
}

pub fn unescape(text: &str) -> Cow<'_, str> {
    if !text.contains(ESCAPE) {
        return text.into();
    }
    let mut chars = text.chars();
    let unescaped = std::iter::from_fn(|| match chars.next()? {
        ESCAPE => chars.next().map(|escaped| if escaped == '0' { '\0' } else { escaped }),
        other => Some(other),
    });
    unescaped.collect::<String>().into()
}

pub struct TableColumn {
    /// Quoted.
    pub name: String,
    /// Without a type, it holds packed bytes as they are.
    pub ty: Option<Type>,
    pub is_key: bool,
    /// A list or a record is in a column of the type `json`, as in the tables of the first release, and not `jsonb`.
    pub is_plain_json: bool,
}

impl TableColumn {
    /// Written as the server's `format_type` writes it.
    pub fn sql_type(&self) -> String {
        let Some(ty) = &self.ty else { return "bytea".into() };
        match ty {
            Type::Null | Type::Bool => "boolean",
            Type::Int => "bigint",
            Type::Float => "double precision",
            Type::Decimal { scale, .. } => return format!("numeric({MAX_DECIMAL_DIGITS},{scale})"),
            Type::Date => "date",
            Type::Timestamp => "timestamp with time zone",
            Type::Duration => "interval",
            // A key is not `jsonb`, whose equality is not that of trq.
            Type::List(_) | Type::Record(_) if self.is_jsonb() => "jsonb",
            Type::List(_) | Type::Record(_) if !self.is_key => "json",
            Type::String | Type::List(_) | Type::Record(_) => "text",
        }
        .into()
    }

    pub fn declared_type(&self) -> String {
        // Comparing bytes is much quicker than a language's rules, and is trq's own order.
        let collation = if self.is_key && self.sql_type() == "text" { r#" COLLATE "C""# } else { "" };
        self.sql_type() + collation
    }

    fn is_jsonb(&self) -> bool {
        matches!(self.ty, Some(Type::List(_) | Type::Record(_))) && !self.is_key && !self.is_plain_json
    }

    /// The type in which a value travels. Where it differs from the column's own, the server converts from and to text.
    pub fn wire_type(&self) -> Sql {
        self.wire_types().0
    }

    pub fn wire_array_type(&self) -> Sql {
        self.wire_types().1
    }

    fn wire_types(&self) -> (Sql, Sql) {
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

    /// Takes a packed value, and says whether it is present. If so, its binary form on the wire has been appended.
    pub fn encode(&self, packed: &mut Unpacker, out: &mut Vec<u8>) -> Option<bool> {
        let Some(ty) = &self.ty else {
            out.extend_from_slice(std::mem::take(&mut packed.0));
            return Some(true);
        };
        if !packed.take_presence()? {
            return Some(false);
        }
        // To PostgreSQL the least and the greatest number are infinities, which a remote time must not silently become.
        // Their neighbours are refused as out of range.
        let finite = |value: i64, least: i64, greatest: i64| value.clamp(least + 1, greatest - 1);
        match ty {
            Type::Bool => out.push(packed.bool()?.into()),
            Type::Int => out.extend(packed.int()?.to_be_bytes()),
            Type::Float => out.extend(packed.float()?.to_be_bytes()),
            Type::Date => {
                out.extend((finite(packed.int()? - EPOCH_DAYS, i32::MIN.into(), i32::MAX.into()) as i32).to_be_bytes())
            }
            Type::Timestamp => {
                out.extend(finite(packed.int()?.saturating_sub(EPOCH_MICROS), i64::MIN, i64::MAX).to_be_bytes())
            }
            // An interval is 8 bytes of microseconds, and 8 of days and months, which stay zero.
            Type::Duration => out.extend((i128::from(packed.int()?) << 64).to_be_bytes()),
            Type::String => out.extend_from_slice(escape(&packed.string()?).as_bytes()),
            _ if self.is_jsonb() => {
                let start = out.len();
                text::format_value(ty, packed, out)?;
                jsonb::escape(out, start);
            }
            _ => text::format_value(ty, packed, out)?,
        }
        Some(true)
    }

    /// Appends a cell as a packed value. `None` if the cell is not of the column's type.
    pub fn pack(&self, RawCell(cell): RawCell, out: &mut Vec<u8>) -> Option<()> {
        let Some(ty) = &self.ty else {
            out.extend_from_slice(cell?);
            return Some(());
        };
        let Some(bytes) = cell else {
            out.push(NULL);
            return Some(());
        };
        let read_i64 = |bytes: &[u8]| bytes.try_into().ok().map(i64::from_be_bytes);
        match ty {
            Type::Bool => pack_bool(bytes == [1], out),
            Type::Int => pack_int(read_i64(bytes)?, out),
            Type::Float => pack_float(f64::from_bits(read_i64(bytes)? as u64), out),
            Type::Date => {
                let days = i32::from_be_bytes(bytes.try_into().ok()?);
                pack_int(days.checked_add(EPOCH_DAYS as i32)?.into(), out);
            }
            Type::Timestamp => pack_int(read_i64(bytes)?.checked_add(EPOCH_MICROS)?, out),
            Type::Duration => pack_int(read_i64(bytes.strip_suffix(&[0; 8])?)?, out),
            Type::String => text::parse_value(ty, &unescape(std::str::from_utf8(bytes).ok()?), out)?,
            _ if self.is_jsonb() => text::parse_value(ty, &jsonb::unescape(std::str::from_utf8(bytes).ok()?), out)?,
            _ => text::parse_value(ty, std::str::from_utf8(bytes).ok()?, out)?,
        }
        Some(())
    }
}

/// A value as the server sent it.
pub struct RawCell<'a>(Option<&'a [u8]>);

impl<'a> FromSql<'a> for RawCell<'a> {
    fn from_sql(_: &Sql, bytes: &'a [u8]) -> Result<Self, Box<dyn Error + Sync + Send>> {
        Ok(RawCell(Some(bytes)))
    }

    fn from_sql_null(_: &Sql) -> Result<Self, Box<dyn Error + Sync + Send>> {
        Ok(RawCell(None))
    }

    fn accepts(_: &Sql) -> bool {
        true
    }
}

/// An array in PostgreSQL's binary form: each element after its length, which is -1 for a null.
#[derive(Debug, Default)]
pub struct WireArray {
    len: i32,
    elements: Vec<u8>,
}

impl WireArray {
    pub fn push(&mut self, value: Option<&[u8]>) {
        self.len += 1;
        self.elements.extend(value.map_or(-1, |value| value.len() as i32).to_be_bytes());
        self.elements.extend_from_slice(value.unwrap_or_default());
    }

    pub fn size_in_bytes(&self) -> usize {
        self.elements.len()
    }
}

impl ToSql for WireArray {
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
