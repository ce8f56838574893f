//! Writes to the database, one synced transaction at a time.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use rusqlite::functions::FunctionFlags;
use rusqlite::{Connection, ErrorCode, OpenFlags, Statement, TransactionBehavior};

use super::cells::Binder;
use super::file::{FileId, Lock};
use super::layout::{COUNT_REPLACED, Layout, Table, table_name};
use super::{Database, Outcome, catalog, pause_before_retry};
use crate::plan::state::StateSchema;
use crate::state::packed::{Entries, Entry};
use crate::state::store::{Lease, StoredState, Transaction, names};
use crate::state::{Result, StateError, refusals};

/// `fullfsync` makes a sync reach the disk on macOS. A negative cache size is in KiB.
pub const SETTINGS: &str = "
    PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA foreign_keys = OFF; PRAGMA temp_store = MEMORY;
    PRAGMA cache_size = -65536; PRAGMA journal_size_limit = 67108864;";

pub struct SqliteLease {
    database: Arc<Database>,
    owner: String,
    /// Opened by the first commit, so that a run that is refused makes no database.
    pub writer: Option<Writer>,
    lock: Lock,
}

pub struct Writer {
    pub connection: Connection,
    file: Option<FileId>,
    replaced: Arc<AtomicI64>,
}

impl SqliteLease {
    pub fn take(database: Arc<Database>, owner: &str) -> Result<SqliteLease> {
        match Lock::take(&database.path, owner) {
            Ok(Some(lock)) => Ok(SqliteLease { database, owner: owner.into(), writer: None, lock }),
            Ok(None) => Err(refusals::already_running(&database.label, owner)),
            Err(error) => Err(StateError::new(format!("cannot make a lock file beside {}: {error}", database.label))),
        }
    }

    fn write(&mut self, transaction: &Transaction) -> Outcome<()> {
        let SqliteLease { database, owner, writer, lock } = self;
        if !lock.is_held() || writer.as_ref().is_some_and(|writer| writer.file != FileId::of(&database.path)) {
            let message = format!("{} or its lock file was removed or replaced during the run", database.label);
            return Err(StateError::new(message).into());
        }
        let writer = match writer {
            Some(writer) => writer,
            None => writer.insert(Writer::open(database)?),
        };
        let open = writer.connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        if !catalog::exists(&open, &database.label)? {
            catalog::create(&open)?;
        }
        if catalog::head(&open, owner)? != transaction.from {
            return Err(refusals::overtaken(&database.label).into());
        }
        catalog::set_head(&open, owner, transaction.to)?;
        for state in &transaction.dropped {
            database.layout(&open, state)?.tables().try_for_each(|table| open.execute_batch(&table.drop))?;
            catalog::remove_state(&open, state.id)?;
        }
        transaction.created.iter().try_for_each(|state| create_state(&open, state))?;
        for (state, changes) in &transaction.changes {
            writer.replaced.store(0, Relaxed);
            let written = write_rows(&open, &*database.layout(&open, state)?, &state.schema, changes.in_key_order())?;
            // The packed table beside a public one replaces the same rows.
            let tables = 1 + i64::from(state.is_public && !state.schema.hidden.is_empty());
            catalog::add_to_size(&open, state.id, (written - writer.replaced.load(Relaxed)) / tables)?;
        }
        catalog::write_notes(&open, owner, transaction)?;
        open.commit()?;
        database.measure_log();
        Ok(())
    }
}

impl Lease for SqliteLease {
    fn commit(&mut self, transaction: &Transaction) -> Result<()> {
        self.write(transaction).map_err(|fault| self.database.explain("write", fault))
    }
}

impl Writer {
    fn open(database: &Database) -> Outcome<Writer> {
        let mut connection = database.connect(OpenFlags::SQLITE_OPEN_CREATE)?;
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
        Ok(Writer { connection, file: FileId::of(&database.path), replaced })
    }
}

/// SQLite does not always wait for a lock here by itself.
fn switch_to_wal(connection: &mut Connection) -> rusqlite::Result<String> {
    connection.busy_timeout(std::time::Duration::ZERO)?;
    let is_busy = |error: &rusqlite::Error| error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy);
    let mut tries = 0;
    loop {
        match connection.query_row("PRAGMA journal_mode = WAL", [], |row| row.get(0)) {
            Err(error) if is_busy(&error) && pause_before_retry(tries) => tries += 1,
            outcome => return connection.busy_handler(Some(pause_before_retry)).and(outcome),
        }
    }
}

fn create_state(connection: &Connection, state: &StoredState) -> Outcome<()> {
    let mut table = None;
    for name in names::candidates(&table_name(&state.name), usize::MAX).take_while(|_| state.is_public) {
        if !catalog::is_state_table(connection, &name)? {
            table = Some(name);
            break;
        }
    }
    catalog::add_state(connection, state, table.as_deref())?;
    Ok(Layout::new(state, table.as_deref()).tables().try_for_each(|table| connection.execute_batch(&table.create))?)
}

/// Gives the rows inserted or replaced, less those deleted, in all of the tables.
fn write_rows(connection: &Connection, layout: &Layout, schema: &StateSchema, entries: &Entries) -> Outcome<i64> {
    let (mut binder, mut hidden) = (Binder::default(), Vec::new());
    let bind_packed = |statement: &mut Statement, first: usize, (key, value): Entry| {
        (first..)
            .zip([key].into_iter().chain(value))
            .try_for_each(|(at, bytes)| statement.raw_bind_parameter(at, bytes))?;
        Ok(())
    };
    let Some(public) = &layout.public else {
        return layout.tables().map(|table| write_table(connection, table, entries.iter(), bind_packed)).sum();
    };
    let mut written = write_table(connection, public, entries.iter(), |statement, first, (key, value)| {
        binder.bind_key(statement, first, &schema.keys, key)?;
        let rest = value.map(|value| binder.bind_values(statement, first + schema.keys.len(), &schema.values, value));
        hidden.extend(Some((key, rest.transpose()?)).filter(|_| layout.packed.is_some()));
        Ok(())
    })?;
    if let Some(packed) = &layout.packed {
        written += write_table(connection, packed, hidden.iter().copied(), bind_packed)?;
    }
    Ok(written)
}

/// Does the deletions first. `bind` gives an entry to the parameters from some number on.
fn write_table<'a>(
    connection: &Connection,
    table: &Table,
    entries: impl Iterator<Item = Entry<'a>> + Clone,
    mut bind: impl FnMut(&mut Statement, usize, Entry<'a>) -> Outcome<()>,
) -> Outcome<i64> {
    let (mut delete, mut written) = (connection.prepare_cached(&table.delete)?, 0);
    for (key, _) in entries.clone().filter(|(_, value)| value.is_none() || !table.has_keys) {
        bind(&mut delete, 1, (key, None))?;
        written -= delete.raw_execute()? as i64;
    }
    let mut puts = entries.filter(|(_, value)| value.is_some());
    let (count, many) = (puts.clone().count(), table.rows_at_once);
    for (sql, rows, times) in [(&table.upsert_many, many, count / many), (&table.upsert, 1, count % many)] {
        let mut upsert = connection.prepare_cached(sql)?;
        for _ in 0..times {
            (0..rows).zip(&mut puts).try_for_each(|(row, entry)| bind(&mut upsert, 1 + row * table.columns, entry))?;
            written += upsert.raw_execute()? as i64;
        }
    }
    Ok(written)
}
