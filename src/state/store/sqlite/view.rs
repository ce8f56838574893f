//! Reads the database within one transaction.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use rusqlite::{CachedStatement, Connection, OpenFlags, Row, Statement};

use super::cells::{self, CellBinder};
use super::tables::{TableSql, table_name};
use super::{SqliteDatabase, SqliteError, SqliteResult, catalog, damage};
use crate::data::Field;
use crate::state::Result;
use crate::state::packed::PackedRows;
use crate::state::store::{MetadataEntry, ScanPage, StateDescriptor, StoreHead, StoreView};

const MAX_IDLE_READERS: usize = 32;

pub struct SqliteView {
    database: Arc<SqliteDatabase>,
    /// `None` only once `drop` has taken it.
    connection: Mutex<Option<Connection>>,
    has_catalog: bool,
}

impl Drop for SqliteView {
    fn drop(&mut self) {
        let Some(connection) = self.connection.get_mut().take() else { return };
        if connection.prepare_cached("COMMIT").and_then(|mut end| end.execute([])).is_ok() {
            let mut idle = self.database.idle_readers.lock();
            if idle.len() < MAX_IDLE_READERS {
                idle.push(connection);
            }
        }
    }
}

impl SqliteView {
    /// `None` if there is no file.
    pub fn open(database: &Arc<SqliteDatabase>) -> SqliteResult<Option<SqliteView>> {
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
        let has_catalog =
            begin(&connection, database).inspect_err(|_| damage::keep_log_on_close(&connection, database))?;
        Ok(Some(SqliteView { database: database.clone(), connection: Mutex::new(Some(connection)), has_catalog }))
    }

    fn read<T>(&self, read: impl FnOnce(&Connection) -> SqliteResult<T>) -> Result<T> {
        let connection = self.connection.lock();
        read(connection.as_ref().expect("the view is not dropped"))
            .map_err(|error| self.database.user_error("read", error))
    }

    /// A database that trq has never written has no catalog, and gives an empty answer.
    fn read_catalog<T: Default>(&self, read: impl FnOnce(&Connection) -> SqliteResult<T>) -> Result<T> {
        if self.has_catalog { self.read(read) } else { Ok(T::default()) }
    }
}

impl StoreView for SqliteView {
    fn head(&self, owner: &str) -> Result<Option<StoreHead>> {
        self.read_catalog(|connection| catalog::head(connection, owner))
    }

    fn metadata(&self, owner: &str, prefix: &str) -> Result<Vec<MetadataEntry>> {
        self.read_catalog(|connection| catalog::metadata(connection, owner, prefix))
    }

    fn states(&self) -> Result<Vec<StateDescriptor>> {
        self.read_catalog(catalog::states)
    }

    fn has_foreign_object(&self, name: &str) -> Result<bool> {
        let name = table_name(name);
        let exists = self.read(|connection| catalog::has_object(connection, &name))?;
        Ok(exists && !self.read_catalog(|connection| catalog::is_state_table(connection, &name))?)
    }

    fn row_count(&self, state: &StateDescriptor) -> Result<u64> {
        self.read(|connection| catalog::row_count(connection, state.id))
    }

    fn get(&self, state: &StateDescriptor, keys: &PackedRows) -> Result<PackedRows> {
        self.read(|connection| {
            let tables = self.database.tables_of(connection, state)?;
            let mut public = prepare_get(connection, tables.public.as_ref())?;
            let mut packed = prepare_get(connection, tables.packed.as_ref())?;
            let mut binder = CellBinder::default();
            let mut values = PackedRows::with_capacity(keys.len());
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
    fn scan(&self, state: &StateDescriptor, cursor: Option<&[u8]>, page_rows: usize) -> Result<ScanPage> {
        self.read(|connection| {
            let tables = self.database.tables_of(connection, state)?;
            let rows = match (&tables.public, &tables.packed) {
                (Some(table), hidden) => scan_public(connection, state, table, hidden.as_ref(), cursor, page_rows)?,
                (None, Some(table)) => scan_packed(connection, table, cursor, page_rows)?,
                (None, None) => unreachable!("a state has a table"),
            };
            let may_have_more = rows.len() >= page_rows && !state.schema.keys.is_empty();
            let next_cursor = match rows.iter().next_back() {
                Some((last_key, _)) if may_have_more => Some(last_key.to_vec()),
                _ => None,
            };
            Ok(ScanPage { rows, next_cursor })
        })
    }
}

/// Starts a read transaction, and says whether the database has trq's tables.
fn begin(connection: &Connection, database: &SqliteDatabase) -> SqliteResult<bool> {
    connection.prepare_cached("BEGIN")?.execute([])?;
    // A transaction takes its snapshot at its first read, which is this one.
    let has_catalog = catalog::exists(connection, &database.label)?;
    if !database.is_checked.load(Relaxed) {
        damage::check(connection, database)?;
        database.is_checked.store(true, Relaxed);
    }
    Ok(has_catalog)
}

fn prepare_get<'c>(connection: &'c Connection, table: Option<&TableSql>) -> SqliteResult<Option<CachedStatement<'c>>> {
    match table {
        Some(table) => Ok(Some(connection.prepare_cached(&table.get)?)),
        None => Ok(None),
    }
}

fn scan_public(
    connection: &Connection,
    state: &StateDescriptor,
    table: &TableSql,
    hidden: Option<&TableSql>,
    cursor: Option<&[u8]>,
    limit: usize,
) -> SqliteResult<PackedRows> {
    let (keys, values) = (&state.schema.keys, &state.schema.values);
    let mut hidden = prepare_get(connection, hidden)?;
    let mut statement = connection.prepare_cached(if cursor.is_some() { &table.scan_after } else { &table.scan })?;
    if let Some(cursor) = cursor {
        CellBinder::default().bind_key(&mut statement, 1, keys, cursor)?;
    }
    let mut rows = statement.raw_query();
    let mut packed_rows = PackedRows::default();
    let mut key = Vec::new();
    while packed_rows.len() < limit
        && let Some(row) = rows.next()?
    {
        key.clear();
        pack_cells(state, row, 0, keys, &mut key)?;
        // A key that another client wrote in a form of its own can sort after its own cursor. The scan would never end.
        if cursor == Some(&key) {
            return Err(SqliteError::Damaged(format!("a key of the state `{}`", state.name)));
        }
        packed_rows.push(&key, None);
        packed_rows.add_value(|out| pack_cells(state, row, keys.len(), values, out))?;
        if let Some(statement) = &mut hidden {
            add_packed(state, statement, &key, &mut packed_rows)?;
        }
    }
    Ok(packed_rows)
}

fn scan_packed(
    connection: &Connection,
    table: &TableSql,
    cursor: Option<&[u8]>,
    limit: usize,
) -> SqliteResult<PackedRows> {
    let mut statement = connection.prepare_cached(if cursor.is_some() { &table.scan_after } else { &table.scan })?;
    let mut rows = statement.query(rusqlite::params_from_iter(cursor))?;
    let mut packed_rows = PackedRows::default();
    while packed_rows.len() < limit
        && let Some(row) = rows.next()?
    {
        packed_rows.push(blob(row, 0)?, Some(blob(row, 1)?));
    }
    Ok(packed_rows)
}

/// Appends what the packed table has for a key to the last row's value.
fn add_packed(
    state: &StateDescriptor,
    get: &mut Statement,
    key: &[u8],
    packed_rows: &mut PackedRows,
) -> SqliteResult<()> {
    match get.query([key])?.next()? {
        Some(row) => {
            let bytes = blob(row, 0)?;
            packed_rows.add_value(|out| out.extend_from_slice(bytes));
            Ok(())
        }
        None if state.is_public => Err(SqliteError::Damaged(format!("a row of the state `{}`", state.name))),
        None => Ok(()),
    }
}

fn blob<'a>(row: &'a Row, column: usize) -> SqliteResult<&'a [u8]> {
    row.get_ref(column)?.as_blob().map_err(|_| SqliteError::Damaged("a packed table".into()))
}

/// Appends a row's cells, from the column `first` on, as packed values of these fields.
fn pack_cells(
    state: &StateDescriptor,
    row: &Row,
    first: usize,
    fields: &[Field],
    out: &mut Vec<u8>,
) -> SqliteResult<()> {
    (first..).zip(fields).try_for_each(|(column, field)| {
        cells::pack(&field.ty, row.get_ref(column)?, out)
            .ok_or_else(|| SqliteError::Damaged(format!("the field `{field}` of the state `{}`", state.name)))
    })
}
