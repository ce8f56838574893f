//! The tables that hold the heads, the metadata and the list of states. They are a stored format.

use postgres::Client;
use postgres::types::Type as Sql;

use super::cells::{escape, unescape};
use super::tables::{MAX_NAME_BYTES, StateTables};
use super::{PostgresError, PostgresResult, PostgresSession};
use crate::state::errors;
use crate::state::store::{MetadataEntry, RandomId, StateDescriptor, StoreHead, StoreTransaction, names, schema};

const FORMAT_VERSION: i64 = 1;

const TABLES: &str = r#"
    CREATE TABLE _trq_format (version bigint PRIMARY KEY);
    CREATE TABLE _trq_heads (
        owner text PRIMARY KEY, txid bigint NOT NULL, checkpoint_id text NOT NULL, stamp text NOT NULL
    );
    CREATE TABLE _trq_notes (
        owner text, topic text COLLATE "C", name text, value bytea NOT NULL, PRIMARY KEY (owner, topic, name)
    );
    ALTER TABLE _trq_notes ALTER value SET STORAGE EXTERNAL;
    CREATE TABLE _trq_states (
        id text PRIMARY KEY, name text NOT NULL, owner text NOT NULL, table_name text, size bigint NOT NULL,
        schema text NOT NULL
    );
    CREATE UNIQUE INDEX _trq_public_names ON _trq_states (name) WHERE table_name IS NOT NULL;"#;

fn damaged(table: &str) -> PostgresError {
    PostgresError::Damaged(format!("the table {table}"))
}

/// Whether a table, view, index or type has this name, as of the transaction's snapshot.
pub fn has_object(client: &mut Client, name: &str) -> PostgresResult<bool> {
    let sql = "SELECT FROM pg_namespace s WHERE nspname = current_schema() AND (
        EXISTS (SELECT FROM pg_class WHERE relname = $1::name AND relnamespace = s.oid)
        OR EXISTS (SELECT FROM pg_type WHERE typname = $1::name AND typnamespace = s.oid AND typelem = 0))";
    Ok(!client.query_typed(sql, &[(&name, Sql::TEXT)])?.is_empty())
}

/// Whether the tables exist. A newer format is refused.
pub fn exists(client: &mut Client, label: &str) -> PostgresResult<bool> {
    if !has_object(client, "_trq_format")? {
        return Ok(false);
    }
    match client.query_typed_one("SELECT max(version)::bigint FROM _trq_format", &[])?.get(0) {
        Some(FORMAT_VERSION) => Ok(true),
        Some(version) if version > FORMAT_VERSION => Err(errors::newer_format(label, version, FORMAT_VERSION).into()),
        _ => Err(damaged("_trq_format")),
    }
}

/// Two programs may start on a new database at once, so this takes a lock and then looks again.
pub fn create(client: &mut Client, label: &str) -> PostgresResult<()> {
    client.batch_execute("SELECT pg_advisory_xact_lock(hashtext('_trq_format'), hashtext(current_schema()))")?;
    if !exists(client, label)? {
        client.batch_execute(&format!("{TABLES} INSERT INTO _trq_format VALUES ({FORMAT_VERSION})"))?;
    }
    Ok(())
}

pub fn head(client: &mut Client, owner: &str) -> PostgresResult<Option<StoreHead>> {
    let sql = "SELECT concat_ws(' ', txid, checkpoint_id, stamp) FROM _trq_heads WHERE owner = $1";
    let Some(row) = client.query_typed_opt(sql, &[(&escape(owner), Sql::TEXT)])? else { return Ok(None) };
    StoreHead::parse(row.get(0)).map(Some).ok_or_else(|| damaged("_trq_heads"))
}

pub fn set_head(client: &mut Client, owner: &str, head: Option<StoreHead>) -> PostgresResult<()> {
    let sql = match head {
        None => "DELETE FROM _trq_heads WHERE owner = $1".into(),
        Some(StoreHead { checkpoint_id, txid, commit_id }) => format!(
            "INSERT INTO _trq_heads VALUES ($1, {txid}, '{checkpoint_id}', '{commit_id}') ON CONFLICT (owner)
             DO UPDATE SET txid = excluded.txid, checkpoint_id = excluded.checkpoint_id, stamp = excluded.stamp"
        ),
    };
    client.execute_typed(&sql, &[(&escape(owner), Sql::TEXT)])?;
    Ok(())
}

pub fn metadata(client: &mut Client, owner: &str, prefix: &str) -> PostgresResult<Vec<MetadataEntry>> {
    let sql = "SELECT topic, name, value FROM _trq_notes WHERE owner = $1 AND starts_with(topic, $2)";
    let entry = |row: &postgres::Row| {
        Ok(MetadataEntry::new(unescape(row.try_get(0)?), unescape(row.try_get(1)?), row.try_get::<_, Vec<u8>>(2)?))
    };
    client.query_typed(sql, &[(&escape(owner), Sql::TEXT), (&escape(prefix), Sql::TEXT)])?.iter().map(entry).collect()
}

pub fn write_metadata(client: &mut Client, owner: &str, transaction: &StoreTransaction) -> PostgresResult<()> {
    const BYTES_PER_STATEMENT: usize = 16 << 20;
    fn escape_all<'a>(texts: impl Iterator<Item = &'a String>) -> Vec<String> {
        texts.map(|text| escape(text).into_owned()).collect()
    }
    let owner = escape(owner);
    let removed = &transaction.removed_metadata;
    for prefix in &transaction.cleared_namespaces {
        let sql = "DELETE FROM _trq_notes WHERE owner = $1 AND topic >= $2 AND starts_with(topic, $2)";
        client.execute_typed(sql, &[(&owner, Sql::TEXT), (&escape(prefix), Sql::TEXT)])?;
    }
    if !removed.is_empty() {
        let sql = "DELETE FROM _trq_notes WHERE owner = $1 AND (topic, name) IN (SELECT * FROM unnest($2, $3))";
        let namespaces = escape_all(removed.iter().map(|(namespace, _)| namespace));
        let names = escape_all(removed.iter().map(|(_, name)| name));
        client.execute_typed(sql, &[(&owner, Sql::TEXT), (&namespaces, Sql::TEXT_ARRAY), (&names, Sql::TEXT_ARRAY)])?;
    }
    let longest = transaction.metadata.iter().map(|entry| entry.value.len()).max().unwrap_or(0);
    for entries in transaction.metadata.chunks(BYTES_PER_STATEMENT.div_ceil(longest.max(1))) {
        let sql = "INSERT INTO _trq_notes SELECT $1, * FROM unnest($2, $3, $4)
            ON CONFLICT (owner, topic, name) DO UPDATE SET value = excluded.value";
        let namespaces = escape_all(entries.iter().map(|entry| &entry.namespace));
        let names = escape_all(entries.iter().map(|entry| &entry.name));
        let values: Vec<&[u8]> = entries.iter().map(|entry| &entry.value[..]).collect();
        client.execute_typed(
            sql,
            &[
                (&owner, Sql::TEXT),
                (&namespaces, Sql::TEXT_ARRAY),
                (&names, Sql::TEXT_ARRAY),
                (&values, Sql::BYTEA_ARRAY),
            ],
        )?;
    }
    Ok(())
}

pub fn states(client: &mut Client) -> PostgresResult<Vec<StateDescriptor>> {
    let state = |row: &postgres::Row| {
        let text = |column| row.try_get(column).ok().map(unescape);
        Some(StateDescriptor {
            id: RandomId::parse(&text(0)?)?,
            name: text(1)?.into(),
            owner: text(2)?.into(),
            is_public: row.get(3),
            schema: schema::from_json(&text(4)?)?,
        })
    };
    let rows = client.query_typed("SELECT id, name, owner, table_name IS NOT NULL, schema FROM _trq_states", &[])?;
    rows.iter().map(state).collect::<Option<_>>().ok_or_else(|| damaged("_trq_states"))
}

/// A state that is not stored is an error.
pub fn tables_of(session: &mut PostgresSession, label: &str, state: &StateDescriptor) -> PostgresResult<StateTables> {
    let sql = format!(
        "SELECT table_name, EXISTS (SELECT FROM pg_attribute
             WHERE attrelid = to_regclass(quote_ident(current_schema()) || '.' || quote_ident(table_name))
                 AND atttypid = 'json'::regtype)
         FROM _trq_states WHERE id = '{}'",
        state.id
    );
    let row = session.client.query_typed_opt(&sql, &[])?.ok_or_else(|| errors::state_missing(label, &state.name))?;
    let mut tables = StateTables::new(&session.schema, state, row.try_get(0)?);
    if row.try_get(1)? {
        tables.use_plain_json();
    }
    Ok(tables)
}

pub fn row_count(client: &mut Client, id: RandomId) -> PostgresResult<u64> {
    let row = client.query_typed_opt(&format!("SELECT size FROM _trq_states WHERE id = '{id}'"), &[])?;
    match row {
        Some(row) => Ok(row.try_get::<_, i64>(0)? as u64),
        None => Ok(0),
    }
}

pub fn add_to_row_count(client: &mut Client, id: RandomId, rows: i64) -> PostgresResult<()> {
    Ok(client.batch_execute(&format!("UPDATE _trq_states SET size = size + {rows} WHERE id = '{id}'"))?)
}

/// The name that a new public state's table would get: its own, as near as may be, unless another state has that.
pub fn free_table_name(client: &mut Client, has_catalog: bool, state: &str) -> PostgresResult<String> {
    let taken = if has_catalog { client.query_typed("SELECT table_name FROM _trq_states", &[])? } else { Vec::new() };
    let is_free =
        |name: &String| !name.is_empty() && taken.iter().all(|row| row.get::<_, Option<&str>>(0) != Some(name));
    Ok(names::candidates(state, MAX_NAME_BYTES).find(is_free).expect("there is no end of candidates"))
}

pub fn add_state(session: &mut PostgresSession, state: &StateDescriptor, is_successor: bool) -> PostgresResult<()> {
    let client = &mut session.client;
    let table = if state.is_public { Some(free_table_name(client, true, &state.name)?) } else { None };
    let [name, owner, json] =
        [&state.name, &state.owner, &schema::to_json(&state.schema)].map(|text| escape(text).into_owned());
    client.execute_typed(
        &format!("INSERT INTO _trq_states VALUES ('{}', $1, $2, $3, 0, $4)", state.id),
        &[(&name, Sql::TEXT), (&owner, Sql::TEXT), (&table, Sql::TEXT), (&json, Sql::TEXT)],
    )?;
    let tables = StateTables::new(&session.schema, state, table.as_deref());
    tables.main.create(client, is_successor)?;
    tables.hidden.iter().try_for_each(|table| table.create(client, false))
}

pub fn remove_state(
    session: &mut PostgresSession,
    label: &str,
    state: &StateDescriptor,
    has_successor: bool,
) -> PostgresResult<()> {
    let tables = tables_of(session, label, state)?;
    tables.main.remove(&mut session.client, has_successor)?;
    tables.hidden.iter().try_for_each(|table| table.remove(&mut session.client, false))?;
    Ok(session.client.batch_execute(&format!("DELETE FROM _trq_states WHERE id = '{}'", state.id))?)
}
