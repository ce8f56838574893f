//! The tables that hold the heads, the metadata and the list of states. They are a stored format.

use rusqlite::types::ValueRef;
use rusqlite::{Connection, OptionalExtension, Row, params};

use super::{SqliteError, SqliteResult};
use crate::state::errors;
use crate::state::store::{MetadataEntry, RandomId, StateDescriptor, StoreHead, StoreTransaction, schema};

const FORMAT_VERSION: i64 = 1;

const TABLES: &str = "
    CREATE TABLE _trq_format (version INTEGER NOT NULL);
    CREATE TABLE _trq_heads (
        owner TEXT PRIMARY KEY, checkpoint_id TEXT NOT NULL, txid INTEGER NOT NULL, stamp TEXT NOT NULL
    ) WITHOUT ROWID;
    CREATE TABLE _trq_notes (
        owner TEXT NOT NULL, topic TEXT NOT NULL, name TEXT NOT NULL, value NOT NULL, PRIMARY KEY (owner, topic, name)
    );
    CREATE TABLE _trq_states (
        id TEXT PRIMARY KEY, name TEXT NOT NULL, owner TEXT NOT NULL, table_name TEXT, size INTEGER NOT NULL,
        schema TEXT NOT NULL
    );
    CREATE UNIQUE INDEX _trq_public_names ON _trq_states (name) WHERE table_name IS NOT NULL;";

/// No text sorts after the bytes FF FF, so this is every namespace (stored as `topic`) that starts with `?2`.
const OF_OWNER_AND_PREFIX: &str = "owner = ?1 AND topic >= ?2 AND topic < ?2 || CAST(x'ffff' AS TEXT)";

/// Whether the tables exist. A newer format is refused.
pub fn exists(connection: &Connection, label: &str) -> SqliteResult<bool> {
    let statement = connection.prepare_cached("SELECT version FROM _trq_format");
    match statement.and_then(|mut statement| statement.query_row([], |row| row.get::<_, i64>(0))) {
        Ok(FORMAT_VERSION) => Ok(true),
        Ok(version) if version > FORMAT_VERSION => Err(errors::newer_format(label, version, FORMAT_VERSION).into()),
        Ok(_) | Err(rusqlite::Error::QueryReturnedNoRows) => Err(damaged("_trq_format")),
        // A missing table has no error code of its own, so it shows as `Unknown`.
        Err(error) if error.sqlite_error_code().is_some_and(|code| code != rusqlite::ErrorCode::Unknown) => {
            Err(error.into())
        }
        Err(_) if !has_object(connection, "_trq_format")? => Ok(false),
        Err(error) => Err(error.into()),
    }
}

pub fn create(connection: &Connection) -> SqliteResult<()> {
    connection.execute_batch(TABLES)?;
    connection.execute("INSERT INTO _trq_format VALUES (?1)", [FORMAT_VERSION])?;
    Ok(())
}

/// Reads all that deleting a checkpoint would.
pub fn check(connection: &Connection) -> SqliteResult<()> {
    for table in ["_trq_heads", "_trq_notes", "_trq_states"] {
        if !has_object(connection, table)? {
            return Err(damaged(table));
        }
    }
    let mut owners = connection.prepare("SELECT owner FROM _trq_heads")?;
    for owner in owners.query_map([], |row| row.get::<_, String>(0))? {
        head(connection, &owner?)?;
    }
    states(connection)?;
    Ok(())
}

/// Whether a table, view or index has this name. SQLite ignores the case of ASCII letters in names.
pub fn has_object(connection: &Connection, name: &str) -> SqliteResult<bool> {
    let sql = "SELECT 1 FROM sqlite_schema WHERE name = ?1 COLLATE NOCASE AND type != 'trigger'";
    Ok(connection.prepare_cached(sql)?.exists([name])?)
}

pub fn is_state_table(connection: &Connection, name: &str) -> SqliteResult<bool> {
    Ok(connection.prepare_cached("SELECT 1 FROM _trq_states WHERE table_name = ?1 COLLATE NOCASE")?.exists([name])?)
}

fn damaged(table: &str) -> SqliteError {
    SqliteError::Damaged(format!("the table {table}"))
}

fn id_at(row: &Row, column: usize) -> Option<RandomId> {
    RandomId::parse(row.get_ref(column).ok()?.as_str().ok()?)
}

pub fn head(connection: &Connection, owner: &str) -> SqliteResult<Option<StoreHead>> {
    let mut statement =
        connection.prepare_cached("SELECT checkpoint_id, txid, stamp FROM _trq_heads WHERE owner = ?1")?;
    let parse = |row: &Row| {
        let txid = row.get::<_, i64>(1).ok()?.try_into().ok()?;
        Some(StoreHead { checkpoint_id: id_at(row, 0)?, txid, commit_id: id_at(row, 2)? })
    };
    let mut rows = statement.query([owner])?;
    let Some(row) = rows.next()? else { return Ok(None) };
    parse(row).map(Some).ok_or_else(|| damaged("_trq_heads"))
}

pub fn set_head(connection: &Connection, owner: &str, head: Option<StoreHead>) -> SqliteResult<()> {
    match head {
        Some(StoreHead { checkpoint_id, txid, commit_id }) => connection
            .prepare_cached("REPLACE INTO _trq_heads VALUES (?1, ?2, ?3, ?4)")?
            .execute(params![owner, checkpoint_id.to_string(), txid as i64, commit_id.to_string()])?,
        None => connection.execute("DELETE FROM _trq_heads WHERE owner = ?1", [owner])?,
    };
    Ok(())
}

pub fn metadata(connection: &Connection, owner: &str, prefix: &str) -> SqliteResult<Vec<MetadataEntry>> {
    let sql = format!("SELECT topic, name, value FROM _trq_notes WHERE {OF_OWNER_AND_PREFIX}");
    let entry = |row: &Row| {
        Ok(MetadataEntry { namespace: row.get(0)?, name: row.get(1)?, value: row.get_ref(2)?.as_bytes()?.into() })
    };
    Ok(connection.prepare_cached(&sql)?.query_map([owner, prefix], entry)?.collect::<rusqlite::Result<_>>()?)
}

pub fn write_metadata(connection: &Connection, owner: &str, transaction: &StoreTransaction) -> SqliteResult<()> {
    let mut clear = connection.prepare_cached(&format!("DELETE FROM _trq_notes WHERE {OF_OWNER_AND_PREFIX}"))?;
    for prefix in &transaction.cleared_namespaces {
        clear.execute([owner, prefix])?;
    }
    let mut remove =
        connection.prepare_cached("DELETE FROM _trq_notes WHERE owner = ?1 AND topic = ?2 AND name = ?3")?;
    for (namespace, name) in &transaction.removed_metadata {
        remove.execute([owner, namespace, name])?;
    }
    let mut write = connection.prepare_cached("REPLACE INTO _trq_notes VALUES (?1, ?2, ?3, ?4)")?;
    for MetadataEntry { namespace, name, value } in &transaction.metadata {
        // Text is stored as text, so that a person with an SQL client can read it.
        let is_text = std::str::from_utf8(value).is_ok_and(|text| !text.contains('\0'));
        let value = if is_text { ValueRef::Text(value) } else { ValueRef::Blob(value) };
        write.execute(params![owner, namespace, name, value])?;
    }
    Ok(())
}

pub fn states(connection: &Connection) -> SqliteResult<Vec<StateDescriptor>> {
    let parse = |row: &Row| {
        let schema = schema::from_json(row.get_ref(4).ok()?.as_str().ok()?)?;
        let (name, owner, is_public) = (row.get(1).ok()?, row.get(2).ok()?, row.get(3).ok()?);
        Some(StateDescriptor { id: id_at(row, 0)?, name, owner, is_public, schema })
    };
    let sql = "SELECT id, name, owner, table_name IS NOT NULL, schema FROM _trq_states";
    let mut statement = connection.prepare_cached(sql)?;
    statement.query_and_then([], |row| parse(row).ok_or_else(|| damaged("_trq_states")))?.collect()
}

pub fn add_state(connection: &Connection, state: &StateDescriptor, table: Option<&str>) -> SqliteResult<()> {
    let row = params![state.id.to_string(), state.name, state.owner, table, schema::to_json(&state.schema)];
    connection.execute("INSERT INTO _trq_states VALUES (?1, ?2, ?3, ?4, 0, ?5)", row)?;
    Ok(())
}

pub fn remove_state(connection: &Connection, id: RandomId) -> SqliteResult<()> {
    connection.execute("DELETE FROM _trq_states WHERE id = ?1", [id.to_string()])?;
    Ok(())
}

/// `None` for a state that is not public. A state that is not stored is an error.
pub fn public_table_name(
    connection: &Connection,
    label: &str,
    state: &StateDescriptor,
) -> SqliteResult<Option<String>> {
    let sql = "SELECT table_name FROM _trq_states WHERE id = ?1";
    let found = connection.query_row(sql, [state.id.to_string()], |row| row.get(0)).optional()?;
    found.ok_or_else(|| errors::state_missing(label, &state.name).into())
}

/// The statements that have made the indexes which clients have added to a state's table.
pub fn indexes_of(connection: &Connection, id: RandomId) -> SqliteResult<Vec<String>> {
    let mut statement = connection.prepare(
        "SELECT sql FROM sqlite_master JOIN _trq_states ON tbl_name = table_name
         WHERE id = ?1 AND type = 'index' AND sql IS NOT NULL",
    )?;
    Ok(statement.query_map([id.to_string()], |row| row.get(0))?.collect::<rusqlite::Result<_>>()?)
}

pub fn row_count(connection: &Connection, id: RandomId) -> SqliteResult<u64> {
    let mut statement = connection.prepare_cached("SELECT size FROM _trq_states WHERE id = ?1")?;
    Ok(statement.query_row([id.to_string()], |row| row.get::<_, i64>(0))?.max(0) as u64)
}

pub fn add_to_row_count(connection: &Connection, id: RandomId, rows: i64) -> SqliteResult<()> {
    let mut statement = connection.prepare_cached("UPDATE _trq_states SET size = size + ?2 WHERE id = ?1")?;
    statement.execute(params![id.to_string(), rows])?;
    Ok(())
}
