//! Reads the database within one transaction.

use std::sync::Arc;

use parking_lot::Mutex;
use rusqlite::{Connection, OpenFlags, Row};

use super::cells::{self, Binder};
use super::layout::{Table, table_name};
use super::{Database, Fault, Outcome, catalog};
use crate::data::Field;
use crate::state::Result;
use crate::state::packed::Entries;
use crate::state::store::{Head, Note, Page, StoredState, View};

const MOST_IDLE_READERS: usize = 32;

pub struct SqliteView {
    database: Arc<Database>,
    /// `None` only while it is dropped.
    connection: Mutex<Option<Connection>>,
    has_catalog: bool,
}

/// `None` if there is no file.
pub fn open(database: &Arc<Database>) -> Outcome<Option<SqliteView>> {
    let idle = database.idle_readers.lock().pop();
    let connection = match idle {
        Some(connection) => connection,
        None if matches!(database.path.try_exists(), Ok(false)) => return Ok(None),
        None => {
            let connection = database.connect(OpenFlags::empty())?;
            connection.pragma_update(None, "query_only", true)?;
            connection
        }
    };
    connection.prepare_cached("BEGIN")?.execute([])?;
    // The transaction's moment is that of its first read.
    let has_catalog = catalog::exists(&connection, &database.label)?;
    Ok(Some(SqliteView { database: database.clone(), connection: Mutex::new(Some(connection)), has_catalog }))
}

impl Drop for SqliteView {
    fn drop(&mut self) {
        let Some(connection) = self.connection.get_mut().take() else { return };
        if connection.prepare_cached("COMMIT").and_then(|mut end| end.execute([])).is_ok() {
            let mut idle = self.database.idle_readers.lock();
            if idle.len() < MOST_IDLE_READERS {
                idle.push(connection);
            }
        }
    }
}

impl SqliteView {
    fn read<T>(&self, read: impl FnOnce(&Connection) -> Outcome<T>) -> Result<T> {
        let connection = self.connection.lock();
        read(connection.as_ref().expect("the view is not dropped"))
            .map_err(|fault| self.database.explain("read", fault))
    }

    fn read_catalog<T: Default>(&self, read: impl FnOnce(&Connection) -> Outcome<T>) -> Result<T> {
        if self.has_catalog { self.read(read) } else { Ok(T::default()) }
    }
}

impl View for SqliteView {
    fn head(&self, owner: &str) -> Result<Option<Head>> {
        self.read_catalog(|connection| catalog::head(connection, owner))
    }

    fn notes(&self, owner: &str, prefix: &str) -> Result<Vec<Note>> {
        self.read_catalog(|connection| catalog::notes(connection, owner, prefix))
    }

    fn states(&self) -> Result<Vec<StoredState>> {
        self.read_catalog(catalog::states)
    }

    fn is_foreign(&self, name: &str) -> Result<bool> {
        let name = table_name(name);
        Ok(self.read(|connection| catalog::has_object(connection, &name))?
            && !self.read_catalog(|connection| catalog::is_state_table(connection, &name))?)
    }

    fn size(&self, state: &StoredState) -> Result<u64> {
        self.read(|connection| catalog::size(connection, state.id))
    }

    fn get(&self, state: &StoredState, keys: &Entries) -> Result<Entries> {
        self.read(|connection| {
            let (layout, mut binder) = (self.database.layout(connection, state)?, Binder::default());
            let prepare =
                |table: &Option<Table>| table.as_ref().map(|it| connection.prepare_cached(&it.get)).transpose();
            let (mut public, mut packed) = (prepare(&layout.public)?, prepare(&layout.packed)?);
            let mut values = Entries::with_capacity(keys.len());
            for (key, _) in keys.iter() {
                values.push(&[], None);
                if let Some(statement) = &mut public {
                    binder.bind_key(statement, 1, &state.schema.keys, key)?;
                    let mut rows = statement.raw_query();
                    let Some(row) = rows.next()? else { continue };
                    values.add_value(|out| pack_cells(state, row, 0, &state.schema.values, out))?;
                }
                if let Some(statement) = &mut packed {
                    add_packed(state, statement, key, &mut values)?;
                }
            }
            Ok(values)
        })
    }

    /// The cursor is the last key that was given.
    fn scan(&self, state: &StoredState, cursor: Option<&[u8]>, rows: usize) -> Result<Page> {
        self.read(|connection| {
            let layout = self.database.layout(connection, state)?;
            let entries = match (&layout.public, &layout.packed) {
                (Some(table), hidden) => scan_public(connection, state, table, hidden.as_ref(), cursor, rows)?,
                (None, Some(table)) => scan_packed(connection, table, cursor, rows)?,
                (None, None) => unreachable!("a state has a table"),
            };
            let has_more = entries.len() >= rows && !state.schema.keys.is_empty();
            let next = entries.iter().next_back().filter(|_| has_more).map(|(key, _)| key.to_vec());
            Ok(Page { entries, next })
        })
    }
}

fn scan_public(
    connection: &Connection,
    state: &StoredState,
    table: &Table,
    hidden: Option<&Table>,
    cursor: Option<&[u8]>,
    limit: usize,
) -> Outcome<Entries> {
    let (keys, values) = (&state.schema.keys, &state.schema.values);
    let mut hidden = hidden.map(|table| connection.prepare_cached(&table.get)).transpose()?;
    let mut statement = connection.prepare_cached(if cursor.is_some() { &table.scan_after } else { &table.scan })?;
    if let Some(cursor) = cursor {
        Binder::default().bind_key(&mut statement, 1, keys, cursor)?;
    }
    let (mut rows, mut entries, mut key) = (statement.raw_query(), Entries::default(), Vec::new());
    while entries.len() < limit
        && let Some(row) = rows.next()?
    {
        key.clear();
        pack_cells(state, row, 0, keys, &mut key)?;
        // Only a key that was spelled by hand can be after itself, and it would be given for ever.
        if cursor == Some(&key) {
            return Err(Fault::Damaged(format!("a key of the state `{}`", state.name)));
        }
        entries.push(&key, None);
        entries.add_value(|out| pack_cells(state, row, keys.len(), values, out))?;
        if let Some(statement) = &mut hidden {
            add_packed(state, statement, &key, &mut entries)?;
        }
    }
    Ok(entries)
}

fn scan_packed(connection: &Connection, table: &Table, cursor: Option<&[u8]>, limit: usize) -> Outcome<Entries> {
    let mut statement = connection.prepare_cached(if cursor.is_some() { &table.scan_after } else { &table.scan })?;
    let (mut rows, mut entries) = (statement.query(rusqlite::params_from_iter(cursor))?, Entries::default());
    while entries.len() < limit
        && let Some(row) = rows.next()?
    {
        entries.push(blob(row, 0)?, Some(blob(row, 1)?));
    }
    Ok(entries)
}

/// Adds what the packed table has for a key to the last entry's value.
fn add_packed(state: &StoredState, get: &mut rusqlite::Statement, key: &[u8], entries: &mut Entries) -> Outcome<()> {
    match get.query([key])?.next()? {
        Some(row) => blob(row, 0).map(|bytes| entries.add_value(|out| out.extend_from_slice(bytes))),
        None if state.is_public => Err(Fault::Damaged(format!("a row of the state `{}`", state.name))),
        None => Ok(()),
    }
}

fn blob<'a>(row: &'a Row, column: usize) -> Outcome<&'a [u8]> {
    row.get_ref(column)?.as_blob().map_err(|_| Fault::Damaged("a packed table".into()))
}

fn pack_cells(state: &StoredState, row: &Row, first: usize, fields: &[Field], out: &mut Vec<u8>) -> Outcome<()> {
    (first..).zip(fields).try_for_each(|(column, field)| {
        cells::pack(&field.ty, row.get_ref(column)?, out)
            .ok_or_else(|| Fault::Damaged(format!("the field `{field}` of the state `{}`", state.name)))
    })
}
