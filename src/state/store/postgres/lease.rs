//! Writes to the database. The lock is an advisory lock of the writing session, and ends with it.

use std::sync::Arc;

use parking_lot::Mutex;
use postgres::error::SqlState;
use postgres::types::Type as Sql;
use xxhash_rust::xxh3::xxh3_64;

use super::table::Layout;
use super::{Database, Fault, Outcome, Session, catalog};
use crate::state::packed::{Entries, Entry};
use crate::state::store::remote::{self, HEARTBEAT};
use crate::state::store::{Lease, Transaction};
use crate::state::{Result, StateError, refusals};
use crate::support::outage::Ticker;

/// The session that holds the advisory lock `$1`. Its `backend` names it among all that the server ever had.
const HOLDER: &str = "SELECT pid, concat(pid, ' ', extract(epoch FROM backend_start)) AS backend, query_start
    FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'advisory' AND granted AND objsubid = 1 AND classid::bigint << 32 | objid::bigint = $1
        AND datname = current_database()";

pub struct PostgresLease {
    database: Arc<Database>,
    owner: String,
    /// `None` once the connection is lost, and the lock with it.
    session: Arc<Mutex<Option<Session>>>,
    /// The session that this run held the lock with last.
    backend: String,
    _heartbeat: Ticker,
}

impl PostgresLease {
    pub fn take(database: Arc<Database>, owner: &str) -> Result<PostgresLease> {
        let session = Arc::new(Mutex::new(None::<Session>));
        let shared = session.clone();
        let beat = move || {
            if let Some(mut session) = shared.try_lock() {
                session.take_if(|session| session.client.batch_execute("SELECT").is_err());
            }
        };
        let heartbeat = Ticker::start(HEARTBEAT, beat).map_err(|error| StateError::new(error.to_string()))?;
        let mut lease =
            PostgresLease { database, owner: owner.into(), session, backend: String::new(), _heartbeat: heartbeat };
        let locked = lease.connect_and_lock()?;
        *lease.session.lock() = Some(locked);
        Ok(lease)
    }

    fn connect_and_lock(&mut self) -> Result<Session> {
        let mut session = self.database.connect()?;
        let is_read_only = session.client.query_typed_one("SELECT current_setting('transaction_read_only')::bool", &[]);
        if is_read_only.map_err(|error| self.database.explain("lock", error.into()))?.get(0) {
            return Err(StateError::Unreachable(format!("cannot write {}: it is read-only", self.database.label)));
        }
        let key = (xxh3_64(format!("trq {} {}", session.schema, self.owner).as_bytes()) >> 1) as i64;
        let mut attempt = || -> Outcome<Option<String>> {
            let is_taken: bool =
                session.client.query_typed_one("SELECT pg_try_advisory_lock($1)", &[(&key, Sql::INT8)])?.get(0);
            // The server may not yet know that this run's own last connection is dead.
            let sql = format!(
                "SELECT backend, concat(query_start), CASE WHEN backend = $2 THEN pg_terminate_backend(pid) END
                 FROM ({HOLDER}) holder"
            );
            let holder = session.client.query_typed_opt(&sql, &[(&key, Sql::INT8), (&self.backend, Sql::TEXT)])?;
            let told = holder.map(|row| row.get::<_, String>(usize::from(!is_taken))).unwrap_or_default();
            if is_taken {
                self.backend = told;
                // A lost commit could be doubled in another store or in a sink, whatever the server's default is.
                let sql = "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";
                return Ok(session.client.batch_execute(sql).map(|()| None)?);
            }
            Ok(Some(told))
        };
        match remote::wait_for_lock(|| attempt().map_err(|fault| self.database.explain("lock", fault)))? {
            true => Ok(session),
            false => Err(refusals::already_running(&self.database.label, &self.owner)),
        }
    }

    fn write(&self, session: &mut Session, transaction: &Transaction) -> Outcome<()> {
        let (label, owner) = (&self.database.label, &self.owner);
        session.client.batch_execute("BEGIN ISOLATION LEVEL READ COMMITTED")?;
        if !catalog::exists(&mut session.client, label)? {
            catalog::create(&mut session.client, label)?;
        }
        if catalog::head(&mut session.client, owner)? != transaction.from {
            return Err(refusals::overtaken(label).into());
        }
        catalog::set_head(&mut session.client, owner, transaction.to)?;
        transaction.dropped.iter().try_for_each(|state| catalog::remove_state(session, label, state))?;
        transaction.created.iter().try_for_each(|state| catalog::add_state(session, state))?;
        for (state, changes) in &transaction.changes {
            let layout = catalog::layout(session, label, state)?;
            let growth = write_rows(&mut session.client, &layout, changes.in_key_order())?;
            if growth != 0 {
                catalog::add_to_size(&mut session.client, state.id, growth)?;
            }
        }
        catalog::write_notes(&mut session.client, owner, transaction)?;
        Ok(session.client.batch_execute("COMMIT")?)
    }
}

impl Lease for PostgresLease {
    fn commit(&mut self, transaction: &Transaction) -> Result<()> {
        let shared = self.session.clone();
        let mut slot = shared.lock();
        let mut session = slot.take().map_or_else(|| self.connect_and_lock(), Ok)?;
        let written = self.write(&mut session, transaction);
        // A new connection may find the new primary.
        let is_demoted =
            matches!(&written, Err(Fault::Postgres(it)) if it.code() == Some(&SqlState::READ_ONLY_SQL_TRANSACTION));
        *slot =
            (written.is_ok() || (!is_demoted && session.client.batch_execute("ROLLBACK").is_ok())).then_some(session);
        written.map_err(|fault| self.database.explain("write", fault))
    }
}

/// The heartbeat's thread would keep the session for a moment longer.
impl Drop for PostgresLease {
    fn drop(&mut self) {
        self.session.lock().take();
    }
}

/// Gives how many rows the state has gained.
fn write_rows(client: &mut postgres::Client, layout: &Layout, entries: &Entries) -> Outcome<i64> {
    let (mut puts, deletions): (Vec<Entry>, Vec<Entry>) = entries.iter().partition(|(_, value)| value.is_some());
    let mut growth = 0;
    for table in layout.tables() {
        let (deleted, (added, rests)) = (table.delete(client, &deletions)?, table.put(client, &puts)?);
        growth = added - deleted;
        puts.iter_mut().zip(rests).for_each(|(entry, rest)| entry.1 = Some(rest));
    }
    Ok(growth)
}
