//! The table of a deleted state, where a client's view keeps it from being dropped.
//!
//! Dropping the view would destroy the client's work. So the table is emptied and marked as vacant, and the next state of
//! that name takes it over. The mark is a constraint that no row satisfies. Its name is a stored format.
//! A migration hands a table on in the same way, so that it keeps its indexes, grants and views.
//!
//! Every `table` here is quoted, and has its schema.

use postgres::Client;
use postgres::error::{DbError, SqlState};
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
            Ok(Some(detail(refusal)))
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

/// Leaves the table vacant for the state that replaces its own. Unlike `TRUNCATE`, this hides no row from an older
/// snapshot, though changing a column's type then does.
pub fn vacate_for_successor(client: &mut Client, table: &str) -> PostgresResult<()> {
    Ok(client
        .batch_execute(&format!("DELETE FROM {table}; ALTER TABLE {table} ADD CONSTRAINT {MARK} CHECK (false)"))?)
}

/// Each column's quoted name and its type. There are none if there is no such table.
fn stored_columns(client: &mut Client, table: &str) -> PostgresResult<Vec<(String, String)>> {
    let sql = "SELECT attname::text, format_type(atttypid, atttypmod) FROM pg_attribute
        WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped ORDER BY attnum";
    Ok(client.query_typed(sql, &[(&table, Sql::TEXT)])?.iter().map(|row| (quote(row.get(0)), row.get(1))).collect())
}

/// The table's columns that are not among these, or have another type. `json` will do for `jsonb`.
pub fn outdated_columns(client: &mut Client, table: &str, columns: &[TableColumn]) -> PostgresResult<Vec<String>> {
    let mut stored = stored_columns(client, table)?;
    for column in columns {
        let wanted = column.sql_type();
        stored.retain(|(name, ty)| *name != column.name || !(*ty == wanted || (ty == "json" && wanted == "jsonb")));
    }
    Ok(stored.into_iter().map(|(name, _)| name).collect())
}

/// A view that uses this column, whose name is quoted.
pub fn view_of(client: &mut Client, table: &str, column: &str) -> PostgresResult<Option<String>> {
    let sql = "SELECT ev_class::regclass::text, attname::text FROM pg_depend
        JOIN pg_rewrite ON classid = 'pg_rewrite'::regclass AND pg_rewrite.oid = objid
        JOIN pg_attribute ON attrelid = refobjid AND attnum = refobjsubid
        WHERE refclassid = 'pg_class'::regclass AND refobjid = to_regclass($1)";
    let uses = client.query_typed(sql, &[(&table, Sql::TEXT)])?;
    Ok(uses.iter().find(|row| quote(row.get(1)) == column).map(|row| row.get(0)))
}

/// Gives a vacant table just these columns. If a client's object is in the way, the answer says so.
pub fn reshape(client: &mut Client, table: &str, columns: &[TableColumn]) -> PostgresResult<Option<String>> {
    let (stored, mut changes) = (stored_columns(client, table)?, Vec::new());
    for name in outdated_columns(client, table, columns)? {
        changes.push(match columns.iter().find(|column| column.name == name) {
            Some(column) => format!("ALTER {name} TYPE {} USING NULL", column.declared_type()),
            None => format!("DROP {name}"),
        });
    }
    let added = columns.iter().filter(|column| stored.iter().all(|(name, _)| *name != column.name));
    changes.extend(added.map(|column| format!("ADD {} {}", column.name, column.declared_type())));
    if changes.is_empty() {
        return Ok(None);
    }
    let Err(error) = client.batch_execute(&format!("ALTER TABLE {table} {}", changes.join(", "))) else {
        return Ok(None);
    };
    let is_in_the_way = [SqlState::DEPENDENT_OBJECTS_STILL_EXIST, SqlState::FEATURE_NOT_SUPPORTED];
    match error.as_db_error() {
        Some(refusal) if is_in_the_way.contains(refusal.code()) => Ok(Some(detail(refusal))),
        _ => Err(error.into()),
    }
}

fn detail(refusal: &DbError) -> String {
    refusal.detail().unwrap_or(refusal.message()).replace('\n', "; ")
}
