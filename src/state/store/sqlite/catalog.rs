//! The bookkeeping tables.

use rusqlite::types::ValueRef;
use rusqlite::{Connection, OptionalExtension, Row, params};

use super::{Fault, Outcome};
use crate::state::refusals;
use crate::state::store::{Head, Id, Note, StoredState, Transaction, schema};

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

/// No text sorts after the bytes FF FF, so this is every topic that starts with `?2`.
const OF_OWNER_AND_PREFIX: &str = "owner = ?1 AND topic >= ?2 AND topic < ?2 || CAST(x'ffff' AS TEXT)";

/// Whether the tables exist. A newer format is refused.
pub fn exists(connection: &Connection, label: &str) -> Outcome<bool> {
    let read = connection.prepare_cached("SELECT version FROM _trq_format");
    match read.and_then(|mut statement| statement.query_row([], |row| row.get::<_, i64>(0))) {
        Ok(FORMAT_VERSION) => Ok(true),
        Ok(version) if version > FORMAT_VERSION => Err(refusals::newer_format(label, version, FORMAT_VERSION).into()),
        Ok(_) | Err(rusqlite::Error::QueryReturnedNoRows) => Err(damaged("_trq_format")),
        Err(error) if error.sqlite_error_code().is_some_and(|code| code != rusqlite::ErrorCode::Unknown) => {
            Err(error.into())
        }
        Err(_) if !has_object(connection, "_trq_format")? => Ok(false),
        Err(error) => Err(error.into()),
    }
}

pub fn create(connection: &Connection) -> Outcome<()> {
    connection.execute_batch(TABLES)?;
    connection.execute("INSERT INTO _trq_format VALUES (?1)", [FORMAT_VERSION])?;
    Ok(())
}

/// Tables, views and indexes share their names, in which SQLite ignores the case of ASCII letters.
pub fn has_object(connection: &Connection, name: &str) -> Outcome<bool> {
    let sql = "SELECT 1 FROM sqlite_schema WHERE name = ?1 COLLATE NOCASE AND type != 'trigger'";
    Ok(connection.prepare_cached(sql)?.exists([name])?)
}

pub fn is_state_table(connection: &Connection, name: &str) -> Outcome<bool> {
    Ok(connection.prepare_cached("SELECT 1 FROM _trq_states WHERE table_name = ?1 COLLATE NOCASE")?.exists([name])?)
}

fn damaged(table: &str) -> Fault {
    Fault::Damaged(format!("the table {table}"))
}

fn id_at(row: &Row, column: usize) -> Option<Id> {
    Id::parse(row.get_ref(column).ok()?.as_str().ok()?)
}

pub fn head(connection: &Connection, owner: &str) -> Outcome<Option<Head>> {
    let mut statement =
        connection.prepare_cached("SELECT checkpoint_id, txid, stamp FROM _trq_heads WHERE owner = ?1")?;
    let parse = |row: &Row| {
        let txid = row.get::<_, i64>(1).ok()?.try_into().ok()?;
        Some(Head { checkpoint_id: id_at(row, 0)?, txid, stamp: id_at(row, 2)? })
    };
    statement.query([owner])?.next()?.map(|row| parse(row).ok_or_else(|| damaged("_trq_heads"))).transpose()
}

pub fn set_head(connection: &Connection, owner: &str, head: Option<Head>) -> Outcome<()> {
    match head {
        Some(Head { checkpoint_id, txid, stamp }) => connection
            .prepare_cached("REPLACE INTO _trq_heads VALUES (?1, ?2, ?3, ?4)")?
            .execute(params![owner, checkpoint_id.to_string(), txid as i64, stamp.to_string()])?,
        None => connection.execute("DELETE FROM _trq_heads WHERE owner = ?1", [owner])?,
    };
    Ok(())
}

pub fn notes(connection: &Connection, owner: &str, prefix: &str) -> Outcome<Vec<Note>> {
    let sql = format!("SELECT topic, name, value FROM _trq_notes WHERE {OF_OWNER_AND_PREFIX}");
    let note =
        |row: &Row| Ok(Note { topic: row.get(0)?, name: row.get(1)?, value: row.get_ref(2)?.as_bytes()?.into() });
    Ok(connection.prepare_cached(&sql)?.query_map([owner, prefix], note)?.collect::<rusqlite::Result<_>>()?)
}

pub fn write_notes(connection: &Connection, owner: &str, transaction: &Transaction) -> Outcome<()> {
    let mut clear = connection.prepare_cached(&format!("DELETE FROM _trq_notes WHERE {OF_OWNER_AND_PREFIX}"))?;
    for prefix in &transaction.cleared_topics {
        clear.execute([owner, prefix])?;
    }
    let mut remove =
        connection.prepare_cached("DELETE FROM _trq_notes WHERE owner = ?1 AND topic = ?2 AND name = ?3")?;
    for (topic, name) in &transaction.removed_notes {
        remove.execute([owner, topic, name])?;
    }
    let mut write = connection.prepare_cached("REPLACE INTO _trq_notes VALUES (?1, ?2, ?3, ?4)")?;
    for Note { topic, name, value } in &transaction.notes {
        let is_text = std::str::from_utf8(value).is_ok_and(|text| !text.contains('\0'));
        let value = if is_text { ValueRef::Text(value) } else { ValueRef::Blob(value) };
        write.execute(params![owner, topic, name, value])?;
    }
    Ok(())
}

pub fn states(connection: &Connection) -> Outcome<Vec<StoredState>> {
    let parse = |row: &Row| {
        let schema = schema::from_json(row.get_ref(4).ok()?.as_str().ok()?)?;
        let (name, owner, is_public) = (row.get(1).ok()?, row.get(2).ok()?, row.get(3).ok()?);
        Some(StoredState { id: id_at(row, 0)?, name, owner, is_public, schema })
    };
    let sql = "SELECT id, name, owner, table_name IS NOT NULL, schema FROM _trq_states";
    let mut statement = connection.prepare_cached(sql)?;
    statement.query_and_then([], |row| parse(row).ok_or_else(|| damaged("_trq_states")))?.collect()
}

pub fn add_state(connection: &Connection, state: &StoredState, table: Option<&str>) -> Outcome<()> {
    let row = params![state.id.to_string(), state.name, state.owner, table, schema::to_json(&state.schema)];
    connection.execute("INSERT INTO _trq_states VALUES (?1, ?2, ?3, ?4, 0, ?5)", row)?;
    Ok(())
}

pub fn remove_state(connection: &Connection, id: Id) -> Outcome<()> {
    connection.execute("DELETE FROM _trq_states WHERE id = ?1", [id.to_string()])?;
    Ok(())
}

/// The outer `None` means that there is no such state, and the inner that it is not public.
pub fn table_of(connection: &Connection, id: Id) -> Outcome<Option<Option<String>>> {
    let sql = "SELECT table_name FROM _trq_states WHERE id = ?1";
    Ok(connection.query_row(sql, [id.to_string()], |row| row.get(0)).optional()?)
}

pub fn size(connection: &Connection, id: Id) -> Outcome<u64> {
    let mut statement = connection.prepare_cached("SELECT size FROM _trq_states WHERE id = ?1")?;
    Ok(statement.query_row([id.to_string()], |row| row.get::<_, i64>(0))?.max(0) as u64)
}

pub fn add_to_size(connection: &Connection, id: Id, rows: i64) -> Outcome<()> {
    let mut statement = connection.prepare_cached("UPDATE _trq_states SET size = size + ?2 WHERE id = ?1")?;
    statement.execute(params![id.to_string(), rows])?;
    Ok(())
}
