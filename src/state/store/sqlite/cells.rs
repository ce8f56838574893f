//! The form that each type takes in a column. This is a stored format.

use rusqlite::Statement;
use rusqlite::types::ValueRef;

use super::{SqliteError, SqliteResult};
use crate::data::{Field, Type};
use crate::state::packed::{NULL, Unpacker, pack_bool, pack_float, pack_int};
use crate::state::store::text;

/// A primary key cannot hold NULL, and no other value is stored as a blob.
const NULL_KEY: ValueRef = ValueRef::Blob(&[]);

/// SQLite would turn the number into NULL.
const NAN: ValueRef = ValueRef::Text(b"NaN");

pub fn column_type(ty: &Type) -> &'static str {
    match ty {
        Type::Bool | Type::Int | Type::Duration => "INTEGER",
        // A REAL column would turn -0.0 into 0.0.
        Type::Float => "",
        _ => "TEXT",
    }
}

/// Binds the fields of a packed key or value to a statement's parameters, from the parameter `first` on.
#[derive(Default)]
pub struct CellBinder {
    /// Holds the text of one cell at a time.
    text: Vec<u8>,
}

impl CellBinder {
    pub fn bind_key(
        &mut self,
        statement: &mut Statement,
        first: usize,
        fields: &[Field],
        key: &[u8],
    ) -> SqliteResult<()> {
        self.bind(statement, first, fields, NULL_KEY, key)?;
        Ok(())
    }

    /// Gives what is left of the value: its hidden fields.
    pub fn bind_values<'a>(
        &mut self,
        statement: &mut Statement,
        first: usize,
        fields: &[Field],
        value: &'a [u8],
    ) -> SqliteResult<&'a [u8]> {
        self.bind(statement, first, fields, ValueRef::Null, value)
    }

    fn bind<'a>(
        &mut self,
        statement: &mut Statement,
        first: usize,
        fields: &[Field],
        null: ValueRef<'static>,
        bytes: &'a [u8],
    ) -> SqliteResult<&'a [u8]> {
        let mut bytes = Unpacker(bytes);
        for (parameter, field) in (first..).zip(fields) {
            let cell = self.cell(&field.ty, null, &mut bytes);
            let cell = cell.ok_or_else(|| SqliteError::Damaged(format!("the batch's field `{}`", field.name)))?;
            statement.raw_bind_parameter(parameter, cell)?;
        }
        Ok(bytes.0)
    }

    fn cell(&mut self, ty: &Type, null: ValueRef<'static>, bytes: &mut Unpacker) -> Option<ValueRef<'_>> {
        if !bytes.take_presence()? {
            return Some(null);
        }
        Some(match ty {
            Type::Bool => ValueRef::Integer(bytes.bool()?.into()),
            Type::Int | Type::Duration => ValueRef::Integer(bytes.int()?),
            Type::Float => {
                let float = bytes.float()?;
                if float.is_nan() { NAN } else { ValueRef::Real(float) }
            }
            _ => {
                self.text.clear();
                text::format_value(ty, bytes, &mut self.text)?;
                ValueRef::Text(&self.text)
            }
        })
    }
}

/// Appends a cell as a packed value. `None` if the cell is not of the type.
pub fn pack(ty: &Type, cell: ValueRef, out: &mut Vec<u8>) -> Option<()> {
    match (ty, cell) {
        (_, ValueRef::Null | ValueRef::Blob([])) => out.push(NULL),
        (Type::Bool, ValueRef::Integer(value @ 0..=1)) => pack_bool(value == 1, out),
        (Type::Int | Type::Duration, ValueRef::Integer(value)) => pack_int(value, out),
        (Type::Float, ValueRef::Real(value)) => pack_float(value, out),
        (_, ValueRef::Text(bytes)) => text::parse_value(ty, std::str::from_utf8(bytes).ok()?, out)?,
        _ => return None,
    }
    Some(())
}
