//! A store in a PostgreSQL database, in the first schema of its search path.
//!
//! A view is a `REPEATABLE READ` transaction on a pooled connection. A lease is an advisory lock. It commits on the very
//! connection that holds the lock, so a run that has lost its lock cannot commit. A public state is an ordinary table,
//! which any client can query. Everything else is in tables whose names start with `_trq_`.

mod catalog;
mod cells;
mod certificates;
mod connector;
mod jsonb;
mod lease;
mod limits;
mod passfile;
mod rows;
mod staging;
mod tables;
mod tls;
mod vacant;
mod view;

use std::error::Error;
use std::sync::Arc;

use postgres::Client;
use postgres::error::SqlState;

use self::connector::Connector;
use super::remote::{self, ConnectionPool, LOCK_TIMEOUT};
use super::{Lease, Receipt, Store, StoreTransaction, StoreView};
use crate::plan::server_url::ServerUrl;
use crate::state::{Result, StateError, errors};
use crate::support::{outage, with_causes};

pub struct PostgresStore(Arc<PostgresDatabase>);

struct PostgresDatabase {
    label: String,
    identity: String,
    connector: Arc<Connector>,
    readers: ConnectionPool<PostgresSession>,
}

/// A connection, and the schema that it works in.
struct PostgresSession {
    client: Client,
    /// Quoted.
    schema: String,
}

/// An error of this store, before [`PostgresDatabase::user_error`] puts it in the user's terms.
enum PostgresError {
    Driver(postgres::Error),
    State(StateError),
    /// Names a table, row or column that holds something that trq did not write.
    Damaged(String),
}

type PostgresResult<T> = std::result::Result<T, PostgresError>;

impl From<postgres::Error> for PostgresError {
    fn from(error: postgres::Error) -> PostgresError {
        PostgresError::Driver(error)
    }
}

impl From<StateError> for PostgresError {
    fn from(error: StateError) -> PostgresError {
        PostgresError::State(error)
    }
}

impl PostgresStore {
    pub fn new(url: &ServerUrl) -> Result<PostgresStore> {
        let label = connector::label(url);
        let connector =
            Connector::new(url).map_err(|reason| StateError::new(format!("the URL of {label} is wrong: {reason}")))?;
        Ok(PostgresStore(Arc::new(PostgresDatabase {
            label,
            identity: url.identity(),
            connector: Arc::new(connector),
            readers: ConnectionPool::default(),
        })))
    }
}

impl Store for PostgresStore {
    fn label(&self) -> &str {
        &self.0.label
    }

    fn identity(&self) -> &str {
        &self.0.identity
    }

    fn view(&self) -> Result<Arc<dyn StoreView>> {
        Ok(Arc::new(view::PostgresView::open(&self.0)?))
    }

    fn can_lose_lock(&self) -> bool {
        true
    }

    fn lock(&self, owner: &str) -> Result<Box<dyn Lease>> {
        Ok(Box::new(lease::PostgresLease::take(self.0.clone(), owner)?))
    }

    fn can_stage(&self) -> bool {
        true
    }

    fn stage(&self, owner: &str, transaction: &StoreTransaction) -> Result<Receipt> {
        let database = &self.0;
        let stage = |session: &mut PostgresSession| {
            staging::stage(session, &database.label, owner, transaction)
                .map_err(|error| database.user_error("write", error))
        };
        let (session, receipt) = database.readers.take(|| database.connect(), stage)?;
        database.readers.give_back(session);
        Ok(receipt)
    }
}

/// A connection for other uses than a store's. The error says why there is none.
pub fn connect_to_postgres(url: &ServerUrl) -> std::result::Result<Client, String> {
    let connector = Connector::new(url)?;
    let timeout = connector.timeout;
    match outage::connect_with_timeout(timeout, move || connector.connect()) {
        Some(connected) => connected.map_err(|error| postgres_reason(&error)),
        None => Err(format!("the server gave no answer in {} s", timeout.as_secs())),
    }
}

pub fn postgres_reason(error: &postgres::Error) -> String {
    match error.as_db_error() {
        Some(from_server) => from_server.message().into(),
        None => tls::explain(with_causes(error)),
    }
}

impl PostgresDatabase {
    fn connect(&self) -> Result<PostgresSession> {
        let (connector, timeout) = (self.connector.clone(), self.connector.timeout);
        match outage::connect_with_timeout(timeout, move || open_session(&connector)) {
            Some(Ok(Some(session))) => Ok(session),
            Some(Ok(None)) => Err(StateError::new(format!(
                "no schema of the search path exists in {}, or its user may use none",
                self.label
            ))),
            Some(Err(error)) => Err(self.user_error("connect to", error.into())),
            None => Err(remote::no_answer(&self.label, timeout)),
        }
    }

    /// `action` completes "cannot …".
    fn user_error(&self, action: &str, error: PostgresError) -> StateError {
        let error = match error {
            PostgresError::State(error) => return error,
            PostgresError::Damaged(what) => return errors::damaged(&self.label, &what),
            PostgresError::Driver(error) => error,
        };
        let message = format!("cannot {action} {}: {}", self.label, postgres_reason(&error));
        if is_transient(&error) {
            return StateError::Unreachable(message);
        }
        match error.code() {
            Some(&SqlState::PROGRAM_LIMIT_EXCEEDED) => StateError::new(message).help(limits::HELP),
            _ => StateError::new(message),
        }
    }
}

/// `None` if the search path has no schema to work in.
fn open_session(connector: &Connector) -> std::result::Result<Option<PostgresSession>, postgres::Error> {
    let mut client = connector.connect()?;
    // With keepalives, the server drops the lock and the snapshot of a machine that has vanished.
    let timeout = LOCK_TIMEOUT.as_secs();
    client.batch_execute(&format!(
        "SET jit = off; SET tcp_keepalives_idle = {}; SET tcp_keepalives_interval = {};
         SET tcp_keepalives_count = 3; SET tcp_user_timeout = '{timeout}s';
         SELECT set_config('search_path', quote_ident(current_schema()), false) WHERE current_schema() IS NOT NULL",
        timeout / 2,
        timeout / 6,
    ))?;
    // With this, it also notices a run that was killed in the middle of a statement. Older servers lack the setting.
    let _ = client.batch_execute("SET client_connection_check_interval = '1s'");
    let schema: Option<String> = client.query_typed_one("SELECT quote_ident(current_schema())", &[])?.get(0);
    Ok(schema.map(|schema| PostgresSession { client, schema }))
}

/// Whether the same request may succeed later, with no one's help.
fn is_transient(error: &postgres::Error) -> bool {
    const PROTOCOL_VIOLATION: &str = "08P01";
    const TRANSIENT_CODE_PREFIXES: [&str; 7] = [
        "08",    // A lost connection.
        "40",    // A deadlock or a conflict.
        "53300", // Too many connections.
        "57P",   // A server that is starting or stopping.
        "25006", // A primary that has become a standby.
        "55P03", // A lock that was not granted in time.
        "25P03", // A transaction that was idle too long.
    ];
    match error.code().map(|code| code.code()) {
        Some(PROTOCOL_VIOLATION) => false,
        Some(code) => TRANSIENT_CODE_PREFIXES.iter().any(|prefix| code.starts_with(prefix)),
        None => error.is_closed() || error.source().is_some_and(|cause| cause.is::<std::io::Error>()),
    }
}
