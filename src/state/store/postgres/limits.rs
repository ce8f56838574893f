//! Refuses a state whose table PostgreSQL could not hold, as far as its columns tell. The numbers are those of a server
//! that was built with the defaults.

use super::cells::TableColumn;
use crate::data::Type;
use crate::state::{Result, StateError};

const MAX_INDEX_COLUMNS: usize = 32;
const MAX_TABLE_COLUMNS: usize = 1600;
/// A row must fit in one page. Only a long value of variable length is moved out of it.
const MAX_ROW_BYTES: usize = 8160;
const ROW_HEADER_BYTES: usize = 24;

pub const HELP: &str = "a row in PostgreSQL has up to 8,160 bytes, besides its long texts; \
    put several fields into one record, which is one column, or keep the state in another store";

pub fn check(state: &str, columns: &[TableColumn]) -> Result<()> {
    let key_count = columns.iter().filter(|column| column.is_key).count();
    let row_bytes = least_row_bytes(columns);
    let excess = if key_count > MAX_INDEX_COLUMNS {
        format!("{key_count} keys, and an index in PostgreSQL has at most {MAX_INDEX_COLUMNS} columns")
    } else if columns.len() > MAX_TABLE_COLUMNS {
        format!("{} columns, and a table in PostgreSQL has at most {MAX_TABLE_COLUMNS}", columns.len())
    } else if row_bytes > MAX_ROW_BYTES {
        format!("rows of {row_bytes} bytes or more, and a row in PostgreSQL has at most {MAX_ROW_BYTES}")
    } else {
        return Ok(());
    };
    Err(StateError::new(format!("the state `{state}` has {excess}"))
        .help("put several fields into one record, which is one column, or keep the state in another store"))
}

/// The size of a row that has no null, and the shortest value in each column.
fn least_row_bytes(columns: &[TableColumn]) -> usize {
    let mut bytes = ROW_HEADER_BYTES;
    for column in columns {
        let (size, alignment) = match column.ty {
            Some(Type::Null) => (0, 1),
            Some(Type::Int | Type::Float | Type::Timestamp) => (8, 8),
            Some(Type::Duration) => (16, 8),
            Some(Type::Date) => (4, 4),
            Some(Type::Decimal { .. } | Type::List(_) | Type::Record(_)) => (3, 1),
            Some(Type::Bool | Type::String) | None => (1, 1),
        };
        bytes = bytes.next_multiple_of(alignment) + size;
    }
    bytes
}
