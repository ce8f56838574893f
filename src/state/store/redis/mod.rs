//! A store in a Redis database, where each state is a hash.
//!
//! ```text
//! > HGETALL counts
//! cow    {"count":2}
//! ```
//!
//! Redis lacks four things that a store needs, and each is made up for:
//!
//! - **Rollback.** A commit checks under WATCH all that could fail, and only then writes, in one MULTI (`lease`).
//! - **Snapshots.** While a view is open, each commit leaves an undo record of what it replaced. The view reads the
//!   present, and applies the records since it was opened (`view`, `undo`).
//! - **Locks that end with their process.** The lock is a key that counts only while its run has a heartbeat (`lock`).
//! - **Keys that stay.** Any one may be evicted, so they are checked against each other (`integrity`).

mod integrity;
mod layout;
mod lease;
mod lock;
mod requests;
mod staging;
mod undo;
mod view;

use std::sync::Arc;
use std::time::Duration;

use redis::{Client, ClientTlsConfig, Connection, ErrorKind, RedisError, RedisResult, ServerError, TlsCertificates};

use self::integrity::Inventory;
use self::lock::RedisLock;
use self::requests::{DroppedRequests, TOO_LARGE_HELP};
use self::view::{Isolation, RedisView};
use super::remote::{self, ConnectionPool};
use super::{Lease, OwnedNames, Receipt, Store, StoreTransaction, StoreView};
use crate::plan::server_url::ServerUrl;
use crate::state::{Result, StateError, errors};
use crate::support::outage::{self, CONNECT_TIMEOUT};

/// A server that takes longer is given up for lost, and is connected to anew.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(60);

const OPTIONS: [&str; 3] = ["cacert", "cert", "key"];

pub struct RedisStore(Arc<RedisDatabase>);

struct RedisDatabase {
    label: String,
    identity: String,
    client: Client,
    /// For `redis://WORD@HOST`, where `client` takes the word for a password. This one sends none, for a server that has none.
    anonymous_client: Option<Client>,
    readers: ConnectionPool<Connection>,
    dropped_requests: DroppedRequests,
}

impl RedisStore {
    pub fn new(url: &ServerUrl) -> Result<RedisStore> {
        let client_of = |url: &ServerUrl| {
            client(url).map_err(|reason| StateError::new(format!("the URL of {url} is wrong: {reason}")))
        };
        let (client, anonymous_client) = match url.with_user_as_password() {
            Some(with_password) => (client_of(&with_password)?, Some(client_of(url)?)),
            None => (client_of(url)?, None),
        };
        Ok(RedisStore(Arc::new(RedisDatabase {
            label: url.to_string(),
            identity: url.identity(),
            client,
            anonymous_client,
            readers: ConnectionPool::default(),
            dropped_requests: DroppedRequests::default(),
        })))
    }
}

fn client(url: &ServerUrl) -> std::result::Result<Client, String> {
    let uses_tls = url.scheme == "rediss";
    if url.option_names().any(|name| !uses_tls || !OPTIONS.contains(&name)) {
        return Err("its only options are `cacert`, `cert` and `key`, and those need rediss://".into());
    }
    let read = |path| std::fs::read(path).map_err(|error| format!("cannot read {path}: {error}"));
    let [root_cert, cert, key] = OPTIONS.map(|name| url.option(name).map(read).transpose());
    let client_tls = match (cert?, key?) {
        (Some(client_cert), Some(client_key)) => Some(ClientTlsConfig { client_cert, client_key }),
        (None, None) => None,
        _ => return Err("`cert` and `key` go together".into()),
    };
    let (address, certificates) = (url.without_options(), TlsCertificates { client_tls, root_cert: root_cert? });
    let client = if uses_tls { Client::build_with_tls(address, certificates) } else { Client::open(address) };
    client.map_err(|error| error.to_string())
}

impl Store for RedisStore {
    fn label(&self) -> &str {
        &self.0.label
    }

    fn identity(&self) -> &str {
        &self.0.identity
    }

    fn view(&self) -> Result<Arc<dyn StoreView>> {
        Ok(Arc::new(RedisView::open(&self.0, Isolation::Snapshot)?))
    }

    fn read_committed_view(&self) -> Result<Arc<dyn StoreView>> {
        Ok(Arc::new(RedisView::open(&self.0, Isolation::ReadCommitted)?))
    }

    fn can_lose_lock(&self) -> bool {
        true
    }

    fn lock(&self, owner: &str) -> Result<Box<dyn Lease>> {
        Ok(Box::new(lease::RedisLease::take(self.0.clone(), owner)?))
    }

    fn can_stage(&self) -> bool {
        true
    }

    fn stage(&self, owner: &str, transaction: &StoreTransaction) -> Result<Receipt> {
        let stage = |connection: &mut Connection| staging::stage(&self.0, connection, owner, transaction);
        let (connection, receipt) = self.0.readers.take(|| self.0.connect(), stage)?;
        self.0.readers.give_back(connection);
        Ok(receipt)
    }

    fn clear_remnants(&self, owner: &str, names: &OwnedNames) -> Result<()> {
        // Opening a view refuses a newer format.
        self.read_committed_view()?;
        let connection = &mut self.0.connect()?;
        if !Inventory::read(&self.0, connection, owner)?.has_remnants(connection, names)? {
            return Ok(());
        }
        let lock = RedisLock::new(self.0.clone(), owner)?;
        lock.take(connection)?;
        Inventory::read(&self.0, connection, owner)?.clear_remnants(connection, names)
    }
}

fn open_connection(client: &Client) -> RedisResult<Connection> {
    let mut connection = client.get_connection_with_timeout(CONNECT_TIMEOUT)?;
    connection.set_read_timeout(Some(RESPONSE_TIMEOUT))?;
    connection.set_write_timeout(Some(RESPONSE_TIMEOUT))?;
    redis::cmd("PING").exec(&mut connection)?;
    Ok(connection)
}

impl RedisDatabase {
    fn connect(&self) -> Result<Connection> {
        let (client, anonymous_client) = (self.client.clone(), self.anonymous_client.clone());
        let connect = move || match (open_connection(&client), anonymous_client) {
            (Err(error), Some(anonymous_client)) if error.kind() == ErrorKind::AuthenticationFailed => {
                open_connection(&anonymous_client).map_err(|_| error)
            }
            (connected, _) => connected,
        };
        outage::connect_with_timeout(CONNECT_TIMEOUT, connect)
            .ok_or_else(|| remote::no_answer(&self.label, CONNECT_TIMEOUT))?
            .map_err(self.user_error("connect to"))
    }

    /// Gives a function for `map_err`, which puts an error in the user's terms. `action` completes "cannot …".
    fn user_error(&self, action: &'static str) -> impl Fn(RedisError) -> StateError {
        // A server that is loading its data, is busy with a script, or is in a failover.
        const TRANSIENT_CODES: [&str; 6] = ["LOADING", "BUSY", "MASTERDOWN", "READONLY", "NOREPLICAS", "TRYAGAIN"];
        move |error| {
            // Of a transaction's errors, the first is the cause.
            let server_errors = error.clone().into_server_errors();
            let (code, reason) = match server_errors.as_ref().and_then(|errors| errors.first()) {
                Some((_, first)) => (first.code(), server_message(first)),
                None => ("", error.to_string()),
            };
            let message = format!("cannot {action} {}: {reason}", self.label);
            if error.is_io_error() || TRANSIENT_CODES.contains(&code) {
                return StateError::Unreachable(message);
            }
            match code {
                "MOVED" | "CROSSSLOT" => StateError::new(message).help("a Redis Cluster cannot be a store"),
                "NOPERM" => {
                    StateError::new(message).help("allow that in the user's ACL and run again; nothing is lost")
                }
                _ if reason.contains("OOM command not allowed") => StateError::new(message)
                    .help("raise `maxmemory` and run again; nothing is lost, unless it was evicted"),
                _ if reason.contains("Protocol error") => StateError::new(message).help(TOO_LARGE_HELP),
                _ => StateError::new(message),
            }
        }
    }

    /// The connection in the slot, or a new one if an error has emptied it.
    fn take_or_connect(&self, slot: &mut Option<Connection>) -> Result<Connection> {
        match slot.take() {
            Some(connection) => Ok(connection),
            None => self.connect(),
        }
    }

    fn damaged(&self, key: &str) -> StateError {
        errors::damaged(&self.label, &format!("the key `{key}`"))
    }
}

/// A server's error, without the place in a script that it may name. That has an `@`, and so would be masked along with all
/// that stands between it and the URL, as if it were a password.
fn server_message(error: &ServerError) -> String {
    let details = error.details().unwrap_or_default();
    let details = details.split_once(" script: ").map_or(details, |(cause, _place)| cause);
    format!("{} {}", error.code(), details.replace('@', ""))
}

/// A command that runs a Lua script. The caller adds the script's `ARGV`.
fn script(text: &str) -> redis::Cmd {
    let mut command = redis::cmd("EVAL");
    command.arg(text).arg(0);
    command
}
