//! A store in an SQLite database, in WAL mode, so that readers and the writer never wait for each other.
//!
//! `file` finds the database and locks it, `view` reads and `lease` writes. `catalog` has the bookkeeping tables,
//! `layout` the tables of one state, and `cells` the form of each type in a column. `log` bounds the `-wal` file.

mod catalog;
mod cells;
mod file;
mod layout;
mod lease;
mod log;
#[cfg(test)]
mod tests;
mod view;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};
use rusqlite::{Connection, ErrorCode, OpenFlags};

use self::layout::Layout;
use self::log::Log;
use super::{Id, Lease, MemoryStore, Store, StoredState, View};
use crate::state::{Result, StateError, refusals};

/// How long another client may keep the database locked.
const PATIENCE: Duration = Duration::from_millis(if cfg!(test) { 300 } else { 10_000 });
const RETRY_PAUSE: Duration = Duration::from_millis(2);

pub struct SqliteStore(Arc<Database>);

struct Database {
    label: String,
    path: PathBuf,
    identity: String,
    idle_readers: Mutex<Vec<Connection>>,
    layouts: RwLock<HashMap<Id, Arc<Layout>>>,
    log: Log,
}

/// What goes wrong in here, before [`Database::explain`] puts it in the user's terms.
enum Fault {
    Sqlite(rusqlite::Error),
    Explained(StateError),
    /// Says what holds something that trq did not write.
    Damaged(String),
}

type Outcome<T> = std::result::Result<T, Fault>;

impl From<rusqlite::Error> for Fault {
    fn from(error: rusqlite::Error) -> Fault {
        Fault::Sqlite(error)
    }
}

impl From<StateError> for Fault {
    fn from(error: StateError) -> Fault {
        Fault::Explained(error)
    }
}

impl SqliteStore {
    pub fn new(written: &str) -> Result<SqliteStore> {
        let path =
            file::resolve(written).map_err(|error| StateError::new(format!("cannot open {written}: {error}")))?;
        if path.is_dir() || written.ends_with(std::path::is_separator) {
            return Err(StateError::new(format!("{written} is a directory, and `sqlite` needs the path of a file")));
        }
        let (label, identity) = (written.into(), format!("sqlite:{}", path.display()));
        Ok(SqliteStore(Arc::new(Database {
            label,
            path,
            identity,
            idle_readers: Mutex::default(),
            layouts: RwLock::default(),
            log: Log::default(),
        })))
    }
}

impl Store for SqliteStore {
    fn label(&self) -> &str {
        &self.0.label
    }

    fn identity(&self) -> &str {
        &self.0.identity
    }

    fn view(&self) -> Result<Arc<dyn View>> {
        match view::open(&self.0).map_err(|fault| self.0.explain("read", fault))? {
            Some(view) => Ok(Arc::new(view)),
            None => MemoryStore::default().view(),
        }
    }

    fn admit_query(&self) {
        self.0.wait_for_short_log();
    }

    fn lock(&self, owner: &str) -> Result<Box<dyn Lease>> {
        Ok(Box::new(lease::SqliteLease::take(self.0.clone(), owner)?))
    }
}

impl Database {
    /// Readers too open it for writing, as only then does SQLite remove its `-wal` and `-shm` files afterwards.
    fn connect(&self, more: OpenFlags) -> Outcome<Connection> {
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX | more;
        let mut connection = Connection::open_with_flags(&self.path, flags)?;
        connection.busy_handler(Some(pause_before_retry))?;
        connection.set_prepared_statement_cache_capacity(256);
        Ok(connection)
    }

    fn layout(&self, connection: &Connection, state: &StoredState) -> Outcome<Arc<Layout>> {
        if let Some(layout) = self.layouts.read().get(&state.id) {
            return Ok(layout.clone());
        }
        let table = catalog::table_of(connection, state.id)?;
        let table = table.ok_or_else(|| refusals::state_gone(&self.label, &state.name))?;
        let layout = Arc::new(Layout::new(state, table.as_deref()));
        self.layouts.write().insert(state.id, layout.clone());
        Ok(layout)
    }

    /// `action` completes "cannot …".
    fn explain(&self, action: &str, fault: Fault) -> StateError {
        let cannot =
            |reason: &dyn std::fmt::Display| StateError::new(format!("cannot {action} {}: {reason}", self.label));
        let error = match fault {
            Fault::Explained(error) => return error,
            Fault::Damaged(what) => return refusals::damaged(&self.label, &what),
            Fault::Sqlite(error) => error,
        };
        match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => {
                cannot(&"the database is locked by another process")
                    .help("end that process's transaction and run again; nothing is lost")
            }
            Some(ErrorCode::DiskFull) => cannot(&"the disk is full").help("make room and run again; nothing is lost"),
            Some(ErrorCode::SystemIoFailure) => {
                cannot(&error).help("the disk may be full, or a quota or a limit on file size reached")
            }
            Some(ErrorCode::NotADatabase) => cannot(&"it is not an SQLite database"),
            Some(ErrorCode::CannotOpen | ErrorCode::ReadOnly) => {
                cannot(&error).help("SQLite needs to write to the database's directory, even to read it")
            }
            _ => match error {
                rusqlite::Error::SqlInputError { msg, .. } => cannot(&msg),
                error => cannot(&error),
            },
        }
    }
}

/// Short pauses, unlike SQLite's own, find the gaps between the commits of a busy program that shares the database.
fn pause_before_retry(tries: i32) -> bool {
    std::thread::sleep(RETRY_PAUSE);
    RETRY_PAUSE * tries.unsigned_abs() < PATIENCE
}
