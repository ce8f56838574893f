//! A store in a PostgreSQL database, in the first schema of its search path.
//!
//! `view` reads within one snapshot, and `lease` writes on the connection that holds the lock, so that it cannot commit
//! without it. `catalog` has the bookkeeping tables, `table` the statements for those of a state, `cells` the form of
//! each type in a column, and `tls` the meaning of `sslmode`.

mod catalog;
mod cells;
mod lease;
mod table;
mod tls;
mod view;

use std::error::Error;
use std::sync::Arc;

use postgres::config::TargetSessionAttrs;
use postgres::{Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::remote::{self, LOCK_LIFE, Pool};
use super::{Lease, Store, View};
use crate::plan::server_url::ServerUrl;
use crate::state::{Result, StateError, refusals};
use crate::support::outage;
use crate::support::outage::CONNECT_TIME;

pub struct PostgresStore(Arc<Database>);

struct Database {
    label: String,
    identity: String,
    config: Config,
    tls: MakeRustlsConnect,
    readers: Pool<Session>,
}

struct Session {
    client: Client,
    /// Quoted.
    schema: String,
}

/// What goes wrong in here, before [`Database::explain`] puts it in the user's terms.
enum Fault {
    Postgres(postgres::Error),
    Explained(StateError),
    /// Says what holds something that trq did not write.
    Damaged(String),
}

type Outcome<T> = std::result::Result<T, Fault>;

impl From<postgres::Error> for Fault {
    fn from(error: postgres::Error) -> Fault {
        Fault::Postgres(error)
    }
}

impl From<StateError> for Fault {
    fn from(error: StateError) -> Fault {
        Fault::Explained(error)
    }
}

impl PostgresStore {
    pub fn new(url: &ServerUrl) -> Result<PostgresStore> {
        let wrong = |reason: String| StateError::new(format!("the URL of {url} is wrong: {reason}"));
        let mut config: Config =
            url.for_client(|name| !tls::OPTIONS.contains(&name)).parse().map_err(|error| wrong(with_causes(&error)))?;
        let (mode, tls) = tls::of(url).map_err(wrong)?;
        let hosts = config.get_hosts().len().max(1) as u32;
        if hosts > 1 {
            // What a standby has may be behind the commits.
            config.target_session_attrs(TargetSessionAttrs::ReadWrite);
        }
        config
            .ssl_mode(mode)
            .connect_timeout(CONNECT_TIME / hosts)
            .tcp_user_timeout(LOCK_LIFE)
            .keepalives_idle(LOCK_LIFE / 2);
        config.keepalives_interval(LOCK_LIFE / 6).keepalives_retries(3);
        if config.get_application_name().is_none() {
            config.application_name("trq");
        }
        let (label, identity) = (url.to_string(), url.identity());
        Ok(PostgresStore(Arc::new(Database { label, identity, config, tls, readers: Pool::default() })))
    }
}

impl Store for PostgresStore {
    fn label(&self) -> &str {
        &self.0.label
    }

    fn identity(&self) -> &str {
        &self.0.identity
    }

    fn view(&self) -> Result<Arc<dyn View>> {
        Ok(Arc::new(view::PostgresView::open(&self.0)?))
    }

    fn can_lose_lock(&self) -> bool {
        true
    }

    fn lock(&self, owner: &str) -> Result<Box<dyn Lease>> {
        Ok(Box::new(lease::PostgresLease::take(self.0.clone(), owner)?))
    }
}

impl Database {
    fn connect(&self) -> Result<Session> {
        let (config, tls) = (self.config.clone(), self.tls.clone());
        let connect = move || {
            let mut client = config.connect(tls)?;
            // With keepalives, the server drops the lock and the snapshot of a machine that has vanished.
            let life = LOCK_LIFE.as_secs();
            client.batch_execute(&format!(
                "SET jit = off; SET tcp_keepalives_idle = {}; SET tcp_keepalives_interval = {};
                 SET tcp_keepalives_count = 3; SET tcp_user_timeout = '{life}s';
                 SELECT set_config('search_path', quote_ident(current_schema()), false) WHERE current_schema() IS NOT NULL",
                life / 2,
                life / 6,
            ))?;
            // So does a server that can, when a run was killed in the middle of a statement.
            drop(client.batch_execute("SET client_connection_check_interval = '1s'"));
            let schema: Option<String> = client.query_typed_one("SELECT quote_ident(current_schema())", &[])?.get(0);
            Ok(schema.map(|schema| Session { client, schema }))
        };
        let session = outage::in_time(connect).ok_or_else(|| remote::silent(&self.label))?;
        session.map_err(|error| self.explain("connect to", Fault::Postgres(error)))?.ok_or_else(|| {
            StateError::new(format!("no schema of the search path exists in {}, or its user may use none", self.label))
        })
    }

    /// `action` completes "cannot …".
    fn explain(&self, action: &str, fault: Fault) -> StateError {
        let error = match fault {
            Fault::Explained(error) => return error,
            Fault::Damaged(what) => return refusals::damaged(&self.label, &what),
            Fault::Postgres(error) => error,
        };
        let reason = error.as_db_error().map_or_else(|| with_causes(&error), |error| error.message().into());
        let message = format!("cannot {action} {}: {reason}", self.label);
        if passes_by_itself(&error) { StateError::Unreachable(message) } else { StateError::new(message) }
    }
}

/// The codes are those of a lost connection, a deadlock or a conflict, a server that is full, starting or stopping, a
/// primary that has become a standby, a lock that was not got in time, and a transaction that was idle too long.
fn passes_by_itself(error: &postgres::Error) -> bool {
    match error.code().map(|code| code.code()) {
        Some("08P01") => false,
        Some(code) => ["08", "40", "53300", "57P", "25006", "55P03", "25P03"].iter().any(|it| code.starts_with(it)),
        None => error.is_closed() || error.source().is_some_and(|cause| cause.is::<std::io::Error>()),
    }
}

fn with_causes(error: &dyn Error) -> String {
    let causes = std::iter::successors(Some(error), |&error| error.source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
