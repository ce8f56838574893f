//! The table of a deleted state, where a client's view keeps it from being dropped.
//!
//! Dropping the view would destroy the client's work. So the table is emptied and marked as vacant, and the next state of
//! that name takes it over. The mark is a constraint that no row satisfies. Its name is a stored format.
//!
//! Every `table` here is quoted, and has its schema.

use postgres::Client;
use postgres::error::SqlState;
use postgres::types::Type as Sql;

use super::PostgresResult;
use super::cells::TableColumn;
use super::tables::quote;

const MARK: &str = "_trq_vacant";

/// Drops the table if it exists. If other objects depend on it, it stays, and the answer says which they are.
pub fn try_drop(client: &mut Client, table: &str) -> PostgresResult<Option<String>> {
    let Err(error) =
        client.batch_execute(&format!("SAVEPOINT try_drop; DROP TABLE IF EXISTS {table}; RELEASE try_drop"))
    else {
        return Ok(None);
    };
    match error.as_db_error() {
        Some(refusal) if *refusal.code() == SqlState::DEPENDENT_OBJECTS_STILL_EXIST => {
            client.batch_execute("ROLLBACK TO try_drop; RELEASE try_drop")?;
            Ok(Some(refusal.detail().unwrap_or(refusal.message()).replace('\n', "; ")))
        }
        _ => Err(error.into()),
    }
}

pub fn vacate(client: &mut Client, table: &str) -> PostgresResult<()> {
    Ok(client.batch_execute(&format!("TRUNCATE {table}; ALTER TABLE {table} ADD CONSTRAINT {MARK} CHECK (false)"))?)
}

pub fn occupy(client: &mut Client, table: &str) -> PostgresResult<()> {
    Ok(client.batch_execute(&format!("ALTER TABLE {table} DROP CONSTRAINT {MARK}"))?)
}

pub fn is_vacant(client: &mut Client, table: &str) -> PostgresResult<bool> {
    let sql = format!("SELECT FROM pg_constraint WHERE conrelid = to_regclass($1) AND conname = '{MARK}'");
    Ok(!client.query_typed(&sql, &[(&table, Sql::TEXT)])?.is_empty())
}

/// Whether the table has just these columns. `json` will do for `jsonb`.
pub fn has_columns(client: &mut Client, table: &str, columns: &[TableColumn]) -> PostgresResult<bool> {
    let sql = "SELECT attname::text, format_type(atttypid, atttypmod) FROM pg_attribute
        WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped ORDER BY attnum";
    let stored = client.query_typed(sql, &[(&table, Sql::TEXT)])?;
    let is_same = |(row, column): (&postgres::Row, &TableColumn)| {
        let stored_type = match row.get::<_, &str>(1) {
            "json" => "jsonb",
            other => other,
        };
        quote(row.get(0)) == column.name && stored_type == column.sql_type()
    };
    Ok(stored.len() == columns.len() && stored.iter().zip(columns).all(is_same))
}
