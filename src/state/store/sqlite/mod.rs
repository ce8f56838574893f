//! A store in an SQLite database, in WAL mode, so that readers and the writer never wait for each other.
//!
//! A view is a read transaction on a connection of its own. A lease is a lock on a file beside the database, and one
//! connection that writes. A public state is an ordinary table, which any SQLite client can query during a run:
//!
//! ```text
//! sqlite> SELECT * FROM counts;
//! cow|2
//! ```
//!
//! Everything else is in tables whose names start with `_trq_`.

mod catalog;
mod cells;
mod damage;
mod file;
mod lease;
mod tables;
#[cfg(test)]
mod tests;
mod view;
mod wal;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};
use rusqlite::{Connection, ErrorCode, OpenFlags};

pub use self::damage::DamagedDatabase;
use self::tables::StateTables;
use self::wal::WalMonitor;
use super::{Lease, MemoryStore, RandomId, StateDescriptor, Store, StoreView};
use crate::state::{Result, StateError, errors};

/// How long another client may keep the database locked.
const BUSY_TIMEOUT: Duration = Duration::from_millis(if cfg!(test) { 300 } else { 10_000 });
const RETRY_PAUSE: Duration = Duration::from_millis(2);

pub struct SqliteStore(Arc<SqliteDatabase>);

struct SqliteDatabase {
    label: String,
    path: PathBuf,
    identity: String,
    /// Whether the file has passed [`damage::check`].
    is_checked: AtomicBool,
    idle_readers: Mutex<Vec<Connection>>,
    /// By the state's id. A state's tables never change.
    state_tables: RwLock<HashMap<RandomId, Arc<StateTables>>>,
    wal: WalMonitor,
}

/// An error of this store, before [`SqliteDatabase::user_error`] puts it in the user's terms.
enum SqliteError {
    Driver(rusqlite::Error),
    State(StateError),
    /// Names a table, row or field that holds something that trq did not write.
    Damaged(String),
    /// Says what is wrong with the file as a whole.
    Corrupt(String),
}

type SqliteResult<T> = std::result::Result<T, SqliteError>;

impl From<rusqlite::Error> for SqliteError {
    fn from(error: rusqlite::Error) -> SqliteError {
        SqliteError::Driver(error)
    }
}

impl From<StateError> for SqliteError {
    fn from(error: StateError) -> SqliteError {
        SqliteError::State(error)
    }
}

impl SqliteStore {
    pub fn new(address: &str) -> Result<SqliteStore> {
        let path =
            file::resolve(address).map_err(|error| StateError::new(format!("cannot open {address}: {error}")))?;
        if path.is_dir() || address.ends_with(std::path::is_separator) {
            return Err(StateError::new(format!("{address} is a directory, and `sqlite` needs the path of a file")));
        }
        Ok(SqliteStore(Arc::new(SqliteDatabase {
            label: address.into(),
            identity: format!("sqlite:{}", path.display()),
            path,
            is_checked: AtomicBool::new(false),
            idle_readers: Mutex::default(),
            state_tables: RwLock::default(),
            wal: WalMonitor::default(),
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

    fn view(&self) -> Result<Arc<dyn StoreView>> {
        match view::SqliteView::open(&self.0).map_err(|error| self.0.user_error("read", error))? {
            Some(view) => Ok(Arc::new(view)),
            // A database that does not exist yet is an empty store.
            None => MemoryStore::default().view(),
        }
    }

    fn throttle_query(&self) {
        self.0.wait_if_wal_is_starved();
    }

    fn lock(&self, owner: &str) -> Result<Box<dyn Lease>> {
        Ok(Box::new(lease::SqliteLease::take(self.0.clone(), owner)?))
    }
}

impl SqliteDatabase {
    /// Readers too open it for writing, as only then does SQLite remove its `-wal` and `-shm` files afterwards.
    fn connect(&self, extra_flags: OpenFlags) -> SqliteResult<Connection> {
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX | extra_flags;
        let mut connection = Connection::open_with_flags(&self.path, flags)?;
        connection.busy_handler(Some(pause_before_retry))?;
        connection.set_prepared_statement_cache_capacity(256);
        Ok(connection)
    }

    fn tables_of(&self, connection: &Connection, state: &StateDescriptor) -> SqliteResult<Arc<StateTables>> {
        if let Some(tables) = self.state_tables.read().get(&state.id) {
            return Ok(tables.clone());
        }
        let public_name = catalog::public_table_name(connection, &self.label, state)?;
        let tables = Arc::new(StateTables::new(state, public_name.as_deref()));
        self.state_tables.write().insert(state.id, tables.clone());
        Ok(tables)
    }

    fn corrupt(&self, reason: &str) -> StateError {
        StateError::new(format!("{} is damaged: {reason}", self.label))
            .help("restore it from a backup, with the program's other stores")
            .help("`trq reset`, for a program that writes it, sets the file aside so that the next run starts again")
    }

    /// `action` completes "cannot …".
    fn user_error(&self, action: &str, error: SqliteError) -> StateError {
        let cannot =
            |reason: &dyn std::fmt::Display| StateError::new(format!("cannot {action} {}: {reason}", self.label));
        let error = match error {
            SqliteError::State(error) => return error,
            SqliteError::Damaged(what) => return errors::damaged(&self.label, &what),
            SqliteError::Corrupt(reason) => return self.corrupt(&reason),
            SqliteError::Driver(error) => error,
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
            Some(ErrorCode::DatabaseCorrupt) => self.corrupt(damage::BROKEN_PAGE),
            Some(ErrorCode::NotADatabase) if self.has_been_written() => self.corrupt("it is not an SQLite database"),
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

/// Pauses, and says whether to try a locked database again. The pauses are shorter than SQLite's own, so that they find
/// the gaps between the commits of a busy program that shares the database.
fn pause_before_retry(tries: i32) -> bool {
    std::thread::sleep(RETRY_PAUSE);
    RETRY_PAUSE * tries.unsigned_abs() < BUSY_TIMEOUT
}
