//! A store in a Redis database, where each state is a hash.
//!
//! Redis has no rollback and no snapshots. So `lease` checks under WATCH all that could fail, and only then writes, in one
//! MULTI. And while a `view` is open, each commit leaves what it replaced for the view to `undo`. `layout` names the keys
//! and spells the rows, and `lock` keeps other runs out.

mod layout;
mod lease;
mod lock;
mod undo;
mod view;

use std::sync::Arc;
use std::time::Duration;

use redis::{Client, ClientTlsConfig, Connection, RedisError, TlsCertificates};

use super::remote::{self, Pool};
use super::{Lease, Store, View};
use crate::plan::server_url::ServerUrl;
use crate::state::{Result, StateError};
use crate::support::outage;
use crate::support::outage::CONNECT_TIME;

/// A server that takes longer is given up for lost, and is connected to anew.
const ANSWER_TIME: Duration = Duration::from_secs(60);

const OPTIONS: [&str; 3] = ["cacert", "cert", "key"];

pub struct RedisStore(Arc<Database>);

struct Database {
    label: String,
    identity: String,
    client: Client,
    readers: Pool<Connection>,
}

impl RedisStore {
    pub fn new(url: &ServerUrl) -> Result<RedisStore> {
        let client = client(url).map_err(|reason| StateError::new(format!("the URL of {url} is wrong: {reason}")))?;
        let (label, identity) = (url.to_string(), url.identity());
        Ok(RedisStore(Arc::new(Database { label, identity, client, readers: Pool::default() })))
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
    let (address, certificates) = (url.for_client(|_| false), TlsCertificates { client_tls, root_cert: root_cert? });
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

    fn view(&self) -> Result<Arc<dyn View>> {
        Ok(Arc::new(view::RedisView::open(&self.0, true)?))
    }

    fn glimpse(&self) -> Result<Arc<dyn View>> {
        Ok(Arc::new(view::RedisView::open(&self.0, false)?))
    }

    fn can_lose_lock(&self) -> bool {
        true
    }

    fn lock(&self, owner: &str) -> Result<Box<dyn Lease>> {
        Ok(Box::new(lease::RedisLease::take(self.0.clone(), owner)?))
    }
}

impl Database {
    fn connect(&self) -> Result<Connection> {
        let client = self.client.clone();
        let connect = move || {
            let mut connection = client.get_connection_with_timeout(CONNECT_TIME)?;
            connection.set_read_timeout(Some(ANSWER_TIME))?;
            connection.set_write_timeout(Some(ANSWER_TIME))?;
            redis::cmd("PING").exec(&mut connection).map(|()| connection)
        };
        outage::in_time(connect).ok_or_else(|| remote::silent(&self.label))?.map_err(self.explain("connect to"))
    }

    /// `action` completes "cannot …".
    fn explain(&self, action: &'static str) -> impl Fn(RedisError) -> StateError {
        // A server that is loading its data, is busy with a script, or is in a failover.
        const PASSING: [&str; 6] = ["LOADING", "BUSY", "MASTERDOWN", "READONLY", "NOREPLICAS", "TRYAGAIN"];
        move |error| {
            // Of a transaction's errors, the first is the cause.
            let first = error.clone().into_server_errors().and_then(|errors| errors.first().cloned()).map(|it| it.1);
            let reason = first.as_ref().map(|it| format!("{} {}", it.code(), it.details().unwrap_or_default()));
            let message = format!("cannot {action} {}: {}", self.label, reason.unwrap_or_else(|| error.to_string()));
            match first.as_ref().map(|it| it.code()) {
                code if error.is_io_error() || code.is_some_and(|it| PASSING.contains(&it)) => {
                    StateError::Unreachable(message)
                }
                Some("MOVED" | "CROSSSLOT") => StateError::new(message).help("a Redis Cluster cannot be a store"),
                Some("OOM") => StateError::new(message).help("raise `maxmemory` and run again; nothing is lost"),
                _ => StateError::new(message),
            }
        }
    }
}

fn script(text: &str) -> redis::Cmd {
    let mut command = redis::cmd("EVAL");
    command.arg(text).arg(0);
    command
}
