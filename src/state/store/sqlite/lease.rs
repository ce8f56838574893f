//! Writes to the database, one synced transaction at a time.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use rusqlite::functions::FunctionFlags;
use rusqlite::{CachedStatement, Connection, ErrorCode, OpenFlags, TransactionBehavior};

use super::cells::Binder;
use super::file::{FileId, Lock};
use super::layout::{COUNT_REPLACED, Layout, Table, candidates, table_name};
use super::{Database, Outcome, catalog, pause_before_retry};
use crate::plan::state::StateSchema;
use crate::state::packed::Entries;
use crate::state::store::{Lease, StoredState, Transaction};
use crate::state::{Result, StateError, refusals};

/// `fullfsync` makes a sync reach the disk on macOS. A negative cache size is in KiB.
const SETTINGS: &str = "
    PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA foreign_keys = OFF;
    PRAGMA cache_size = -65536; PRAGMA journal_size_limit = 67108864;";

pub struct SqliteLease {
    database: Arc<Database>,
    owner: String,
    /// Opened by the first commit, so that a run that is refused makes no database.
    writer: Option<Writer>,
    lock: Lock,
}

struct Writer {
    connection: Connection,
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
        Ok(open.commit()?)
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
    for name in candidates(&table_name(&state.name)).take_while(|_| state.is_public) {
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
    let prepare = |table: &Option<Table>| -> Outcome<Option<(CachedStatement, CachedStatement)>> {
        let Some(table) = table else { return Ok(None) };
        Ok(Some((connection.prepare_cached(&table.upsert)?, connection.prepare_cached(&table.delete)?)))
    };
    let (mut public, mut packed) = (prepare(&layout.public)?, prepare(&layout.packed)?);
    let (mut binder, mut written) = (Binder::default(), 0);
    for (key, mut value) in entries.iter() {
        if let Some((upsert, delete)) = &mut public {
            if value.is_none() || schema.keys.is_empty() {
                binder.bind_key(delete, &schema.keys, key)?;
                written -= delete.raw_execute()? as i64;
            }
            if let Some(value) = &mut value {
                binder.bind_key(upsert, &schema.keys, key)?;
                *value = binder.bind_values(upsert, schema.keys.len() + 1, &schema.values, value)?;
                written += upsert.raw_execute()? as i64;
            }
        }
        match (&mut packed, value) {
            (Some((upsert, _)), Some(value)) => written += upsert.execute([key, value])? as i64,
            (Some((_, delete)), None) => written -= delete.execute([key])? as i64,
            (None, _) => {}
        }
    }
    Ok(written)
}
