//! Writes to the database, one synced transaction at a time.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use rusqlite::config::DbConfig;
use rusqlite::functions::FunctionFlags;
use rusqlite::{Connection, ErrorCode, OpenFlags, Statement, TransactionBehavior};

use super::cells::CellBinder;
use super::file::{FileLock, InodeId};
use super::tables::{COUNT_REPLACED, StateTables, TableSql, has_long_rows, table_name};
use super::{SqliteDatabase, SqliteResult, catalog, pause_before_retry};
use crate::plan::state::StateSchema;
use crate::state::packed::PackedRow;
use crate::state::store::{Lease, StateDescriptor, StoreTransaction, names};
use crate::state::{Result, StateError, errors};

/// `fullfsync` makes a sync reach the disk on macOS. A negative cache size is in KiB.
pub const SETTINGS: &str = "
    PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA foreign_keys = OFF; PRAGMA temp_store = MEMORY;
    PRAGMA cache_size = -65536; PRAGMA journal_size_limit = 67108864;";

pub struct SqliteLease {
    database: Arc<SqliteDatabase>,
    owner: String,
    /// Opened by the first commit, so that a run that is refused makes no database.
    pub writer: Option<WriteConnection>,
    lock: FileLock,
}

pub struct WriteConnection {
    pub connection: Connection,
    /// The database's file when it was opened.
    file: Option<InodeId>,
    /// How often SQLite has called [`COUNT_REPLACED`].
    replaced: Arc<AtomicI64>,
}

impl SqliteLease {
    pub fn take(database: Arc<SqliteDatabase>, owner: &str) -> Result<SqliteLease> {
        match FileLock::take(&database.path, owner) {
            Ok(Some(lock)) => Ok(SqliteLease { database, owner: owner.into(), writer: None, lock }),
            Ok(None) => Err(errors::already_running(&database.label, owner)),
            Err(error) => Err(StateError::new(format!("cannot make a lock file beside {}: {error}", database.label))),
        }
    }

    fn write(&mut self, transaction: &StoreTransaction) -> SqliteResult<()> {
        let SqliteLease { database, owner, writer, lock } = self;
        let is_replaced = writer.as_ref().is_some_and(|writer| writer.file != InodeId::of(&database.path));
        if !lock.is_held() || is_replaced {
            let message = format!("{} or its lock file was removed or replaced during the run", database.label);
            return Err(StateError::new(message).into());
        }
        let writer = match writer {
            Some(writer) => writer,
            None => writer.insert(WriteConnection::open(database, &transaction.created)?),
        };
        let sql = writer.connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        if !catalog::exists(&sql, &database.label)? {
            catalog::create(&sql)?;
        }
        if catalog::head(&sql, owner)? != transaction.expected_head {
            return Err(errors::write_conflict(&database.label).into());
        }
        catalog::set_head(&sql, owner, transaction.new_head)?;
        let mut indexes = Vec::new();
        for state in &transaction.dropped {
            if transaction.replaces(state) {
                indexes.extend(catalog::indexes_of(&sql, state.id)?);
            }
            for table in database.tables_of(&sql, state)?.iter() {
                sql.execute_batch(&table.drop)?;
            }
            catalog::remove_state(&sql, state.id)?;
        }
        for state in &transaction.created {
            create_state(&sql, state)?;
        }
        write_changes(database, &sql, &writer.replaced, transaction)?;
        for index in indexes {
            // An index goes with a column that it has, whose name must then not be read as a string.
            sql.set_db_config(DbConfig::SQLITE_DBCONFIG_DQS_DDL, false)?;
            match sql.execute_batch(&index) {
                Err(error) if !error.to_string().contains("no such column") => return Err(error.into()),
                _ => {}
            }
        }
        catalog::write_metadata(&sql, owner, transaction)?;
        for fetch in &transaction.parts {
            let part = fetch()?;
            write_changes(database, &sql, &writer.replaced, &part)?;
            catalog::write_metadata(&sql, owner, &part)?;
        }
        sql.commit()?;
        database.measure_wal();
        Ok(())
    }
}

fn write_changes(
    database: &SqliteDatabase,
    sql: &Connection,
    replaced: &AtomicI64,
    transaction: &StoreTransaction,
) -> SqliteResult<()> {
    for (state, changes) in &transaction.changes {
        let tables = database.tables_of(sql, state)?;
        replaced.store(0, Relaxed);
        let upserted_less_deleted = write_rows(sql, &tables, &state.schema, &changes.borrow_in_key_order())?;
        let added_in_all_tables = upserted_less_deleted - replaced.load(Relaxed);
        // A state's tables all have the same keys.
        catalog::add_to_row_count(sql, state.id, added_in_all_tables / tables.iter().count() as i64)?;
    }
    Ok(())
}

impl Lease for SqliteLease {
    fn commit(&mut self, transaction: &StoreTransaction) -> Result<()> {
        self.write(transaction).map_err(|error| self.database.user_error("write", error))
    }
}

impl WriteConnection {
    /// `created` are the states of its first commit.
    fn open(database: &SqliteDatabase, created: &[Arc<StateDescriptor>]) -> SqliteResult<WriteConnection> {
        let mut connection = database.connect(OpenFlags::SQLITE_OPEN_CREATE)?;
        // Large pages take a third off the time to write long rows, and add to that of a public state's scattered keys.
        // A database that exists keeps the size that it has.
        if created.iter().any(|state| has_long_rows(&state.schema)) && !created.iter().any(|state| state.is_public) {
            connection.execute_batch("PRAGMA page_size = 32768")?;
        }
        connection.execute_batch(SETTINGS)?;
        let mode = switch_to_wal(&mut connection)?;
        if mode != "wal" {
            let message =
                format!("cannot write {}: SQLite's WAL mode does not work on its file system", database.label);
            return Err(StateError::new(message).into());
        }
        let replaced = Arc::new(AtomicI64::new(0));
        let counter = replaced.clone();
        connection.create_scalar_function(COUNT_REPLACED, 0, FunctionFlags::SQLITE_UTF8, move |_| {
            counter.store(counter.load(Relaxed) + 1, Relaxed);
            Ok(true)
        })?;
        Ok(WriteConnection { connection, file: InodeId::of(&database.path), replaced })
    }
}

/// Gives the new journal mode. SQLite does not always call the busy handler for this pragma, so it is retried here.
fn switch_to_wal(connection: &mut Connection) -> rusqlite::Result<String> {
    connection.busy_timeout(std::time::Duration::ZERO)?;
    let is_busy = |error: &rusqlite::Error| error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy);
    let mut tries = 0;
    loop {
        match connection.query_row("PRAGMA journal_mode = WAL", [], |row| row.get(0)) {
            Err(error) if is_busy(&error) && pause_before_retry(tries) => tries += 1,
            mode => {
                connection.busy_handler(Some(pause_before_retry))?;
                return mode;
            }
        }
    }
}

fn create_state(connection: &Connection, state: &StateDescriptor) -> SqliteResult<()> {
    let public_name = if state.is_public { Some(free_table_name(connection, &state.name)?) } else { None };
    catalog::add_state(connection, state, public_name.as_deref())?;
    for table in StateTables::new(state, public_name.as_deref()).iter() {
        connection.execute_batch(&table.create)?;
    }
    Ok(())
}

/// Two states whose names differ only in case need different tables.
fn free_table_name(connection: &Connection, state_name: &str) -> SqliteResult<String> {
    for name in names::candidates(&table_name(state_name), usize::MAX) {
        if !catalog::is_state_table(connection, &name)? {
            return Ok(name);
        }
    }
    unreachable!("there is no end of candidates")
}

/// Gives the rows inserted or replaced, less those deleted, summed over the state's tables.
fn write_rows(
    connection: &Connection,
    tables: &StateTables,
    schema: &StateSchema,
    rows: &[PackedRow],
) -> SqliteResult<i64> {
    let Some(public) = &tables.public else {
        let packed = tables.packed.as_ref().expect("a state has a table");
        return write_table(connection, packed, rows.iter().copied(), bind_packed);
    };
    let mut binder = CellBinder::default();
    // What is left of each value after the public table's columns.
    let mut hidden_rows = Vec::new();
    let mut written = write_table(connection, public, rows.iter().copied(), |statement, first, (key, value)| {
        binder.bind_key(statement, first, &schema.keys, key)?;
        let hidden = match value {
            Some(value) => Some(binder.bind_values(statement, first + schema.keys.len(), &schema.values, value)?),
            None => None,
        };
        if tables.packed.is_some() {
            hidden_rows.push((key, hidden));
        }
        Ok(())
    })?;
    if let Some(packed) = &tables.packed {
        written += write_table(connection, packed, hidden_rows.iter().copied(), bind_packed)?;
    }
    Ok(written)
}

fn bind_packed(statement: &mut Statement, first: usize, (key, value): PackedRow) -> SqliteResult<()> {
    statement.raw_bind_parameter(first, key)?;
    if let Some(value) = value {
        statement.raw_bind_parameter(first + 1, value)?;
    }
    Ok(())
}

/// Does the deletions and then the upserts. `bind` binds one row to a statement, from the given parameter on.
fn write_table<'a>(
    connection: &Connection,
    table: &TableSql,
    rows: impl Iterator<Item = PackedRow<'a>> + Clone,
    mut bind: impl FnMut(&mut Statement, usize, PackedRow<'a>) -> SqliteResult<()>,
) -> SqliteResult<i64> {
    let mut written = 0;
    let mut delete = connection.prepare_cached(&table.delete)?;
    // In a table with no keys an upsert cannot replace the one row, so that is deleted first.
    for (key, _) in rows.clone().filter(|(_, value)| value.is_none() || !table.has_keys) {
        bind(&mut delete, 1, (key, None))?;
        written -= delete.raw_execute()? as i64;
    }
    let mut puts = rows.filter(|(_, value)| value.is_some());
    let mut puts_left = puts.clone().count();
    for (sql, rows_per_statement) in [(&table.upsert_many, table.rows_per_upsert), (&table.upsert, 1)] {
        let mut upsert = connection.prepare_cached(sql)?;
        while puts_left >= rows_per_statement {
            for (position, row) in puts.by_ref().take(rows_per_statement).enumerate() {
                bind(&mut upsert, 1 + position * table.column_count, row)?;
            }
            written += upsert.raw_execute()? as i64;
            puts_left -= rows_per_statement;
        }
    }
    Ok(written)
}
