//! Writes to the database. The lock is an advisory lock of the writing session, and ends with it.

use std::sync::Arc;

use parking_lot::Mutex;
use postgres::Client;
use postgres::error::SqlState;
use postgres::types::Type as Sql;
use xxhash_rust::xxh3::xxh3_64;

use super::tables::StateTables;
use super::{PostgresDatabase, PostgresError, PostgresResult, PostgresSession, catalog, staging};
use crate::state::packed::{PackedRow, PackedRows};
use crate::state::store::remote::{self, HEARTBEAT_PERIOD, LockAttempt};
use crate::state::store::{Lease, StoreTransaction};
use crate::state::{Result, StateError, errors};
use crate::support::Ticker;

/// Finds the session that holds the advisory lock `$1`. Its `backend` is unique among all that the server ever had, unlike
/// its `pid`. Its `query_start` changes with each heartbeat.
const HOLDER: &str = "SELECT pid, concat(pid, ' ', extract(epoch FROM backend_start)) AS backend, query_start
    FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'advisory' AND granted AND objsubid = 1 AND classid::bigint << 32 | objid::bigint = $1
        AND datname = current_database()";

pub struct PostgresLease {
    database: Arc<PostgresDatabase>,
    owner: String,
    /// `None` once the connection is lost, and the lock with it.
    session: Arc<Mutex<Option<PostgresSession>>>,
    /// The `backend` of the session with which this run last held the lock.
    backend: String,
    /// Until its first commit, the store may hold what the processes of an earlier run have staged.
    has_committed: bool,
    _heartbeat: Ticker,
}

impl PostgresLease {
    pub fn take(database: Arc<PostgresDatabase>, owner: &str) -> Result<PostgresLease> {
        let session = Arc::new(Mutex::new(None::<PostgresSession>));
        let shared = session.clone();
        let beat = move || {
            // During a commit the session is busy, which is a sign of life too.
            if let Some(mut session) = shared.try_lock() {
                session.take_if(|session| session.client.batch_execute("SELECT").is_err());
            }
        };
        let heartbeat = Ticker::start(HEARTBEAT_PERIOD, beat).map_err(|error| StateError::new(error.to_string()))?;
        let mut lease = PostgresLease {
            database,
            owner: owner.into(),
            session,
            backend: String::new(),
            has_committed: false,
            _heartbeat: heartbeat,
        };
        let locked = lease.connect_and_lock()?;
        *lease.session.lock() = Some(locked);
        Ok(lease)
    }

    fn connect_and_lock(&mut self) -> Result<PostgresSession> {
        let mut session = self.database.connect()?;
        let sql = "SELECT current_setting('transaction_read_only')::bool";
        let row =
            session.client.query_typed_one(sql, &[]).map_err(|error| self.database.user_error("lock", error.into()))?;
        let is_read_only: bool = row.get(0);
        if is_read_only {
            return Err(StateError::Unreachable(format!("cannot write {}: it is read-only", self.database.label)));
        }
        let key = (xxh3_64(format!("trq {} {}", session.schema, self.owner).as_bytes()) >> 1) as i64;
        let attempt =
            || self.try_lock(&mut session.client, key).map_err(|error| self.database.user_error("lock", error));
        if !remote::wait_for_lock(attempt)? {
            return Err(errors::already_running(&self.database.label, &self.owner));
        }
        Ok(session)
    }

    fn try_lock(&mut self, client: &mut Client, key: i64) -> PostgresResult<LockAttempt> {
        let is_acquired: bool = client.query_typed_one("SELECT pg_try_advisory_lock($1)", &[(&key, Sql::INT8)])?.get(0);
        // The holder may be this run's own last session, which the server does not yet know to be dead. That one is ended.
        let sql = format!(
            "SELECT backend, concat(query_start), CASE WHEN backend = $2 THEN pg_terminate_backend(pid) END
             FROM ({HOLDER}) holder"
        );
        let holder = client.query_typed_opt(&sql, &[(&key, Sql::INT8), (&self.backend, Sql::TEXT)])?;
        if !is_acquired {
            return Ok(LockAttempt::Held { heartbeat: holder.map(|row| row.get(1)).unwrap_or_default() });
        }
        self.backend = holder.map(|row| row.get(0)).unwrap_or_default();
        // A lost commit could be doubled in another store or in a sink, whatever the server's default is.
        client.batch_execute(
            "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'",
        )?;
        Ok(LockAttempt::Acquired)
    }

    fn write(&self, session: &mut PostgresSession, transaction: &StoreTransaction) -> PostgresResult<()> {
        let (label, owner) = (&self.database.label, &self.owner);
        session.client.batch_execute("BEGIN ISOLATION LEVEL READ COMMITTED")?;
        if !catalog::exists(&mut session.client, label)? {
            catalog::create(&mut session.client, label)?;
        }
        if catalog::head(&mut session.client, owner)? != transaction.expected_head {
            return Err(errors::write_conflict(label).into());
        }
        catalog::set_head(&mut session.client, owner, transaction.new_head)?;
        for state in &transaction.dropped {
            catalog::remove_state(session, label, state, transaction.replaces(state))?;
        }
        for state in &transaction.created {
            catalog::add_state(session, state, transaction.replaces(state))?;
        }
        for (state, changes) in &transaction.changes {
            let tables = catalog::tables_of(session, label, state)?;
            let growth = write_rows(&mut session.client, &tables, changes.in_key_order())?;
            if growth != 0 {
                catalog::add_to_row_count(&mut session.client, state.id, growth)?;
            }
        }
        catalog::write_metadata(&mut session.client, owner, transaction)?;
        for receipt in &transaction.staged {
            staging::apply(session, label, owner, receipt)?;
        }
        if !self.has_committed || !transaction.staged.is_empty() {
            staging::clear(&mut session.client, owner)?;
        }
        Ok(session.client.batch_execute("COMMIT")?)
    }
}

impl Lease for PostgresLease {
    fn commit(&mut self, transaction: &StoreTransaction) -> Result<()> {
        let shared = self.session.clone();
        let mut slot = shared.lock();
        let mut session = match slot.take() {
            Some(session) => session,
            None => self.connect_and_lock()?,
        };
        let written = self.write(&mut session, transaction);
        self.has_committed |= written.is_ok();
        let is_reusable = match &written {
            Ok(()) => true,
            // The server has become a standby. A new connection may find the new primary.
            Err(PostgresError::Driver(error)) if error.code() == Some(&SqlState::READ_ONLY_SQL_TRANSACTION) => false,
            Err(_) => session.client.batch_execute("ROLLBACK").is_ok(),
        };
        if is_reusable {
            *slot = Some(session);
        }
        written.map_err(|error| self.database.user_error("write", error))
    }
}

/// Closes the session at once. The heartbeat's thread would keep it, and the lock, for a moment longer.
impl Drop for PostgresLease {
    fn drop(&mut self) {
        self.session.lock().take();
    }
}

/// Gives how many rows the state has gained.
fn write_rows(client: &mut Client, tables: &StateTables, rows: &PackedRows) -> PostgresResult<i64> {
    let (mut puts, deletions): (Vec<PackedRow>, Vec<PackedRow>) = rows.iter().partition(|(_, value)| value.is_some());
    let mut growth = 0;
    // The tables have the same keys, so each grows by as much.
    for table in tables.iter() {
        let deleted = table.delete(client, &deletions)?;
        let (inserted, remainders) = table.upsert(client, &puts)?;
        growth = inserted - deleted;
        // What the public table's columns leave of a value is its hidden fields, for the packed table.
        for ((_, value), remainder) in puts.iter_mut().zip(remainders) {
            *value = Some(remainder);
        }
    }
    Ok(growth)
}
