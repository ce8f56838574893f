//! The lock of a checkpoint: a key that holds its run's token.
//!
//! The key never expires, since a commit watches it. It counts only while its run shows two signs of life. One is a
//! subscription, which ends the moment that the process dies. The other is a key that the run keeps renewing, which
//! expires if the process is paused or its machine has vanished.

use std::sync::Arc;

use parking_lot::Mutex;
use redis::Connection;

use super::{Database, script};
use crate::state::store::Id;
use crate::state::store::remote::{self, HEARTBEAT, LOCK_LIFE};
use crate::state::{Result, StateError, refusals};
use crate::support::outage::Ticker;

/// Gives nothing if it has taken the lock, and otherwise the holder's latest heartbeat.
const TAKE: &str = "
    local key, token = ARGV[1], ARGV[2]
    local holder = redis.call('GET', key)
    if holder and holder ~= token then
        local beat = redis.call('GET', '_trq_alive:' .. holder)
        if beat and redis.call('PUBSUB', 'NUMSUB', '_trq_alive:' .. holder)[2] > 0 then return beat end
    end
    redis.call('SET', key, token)";

const RELEASE: &str = "
    if redis.call('GET', ARGV[1]) == ARGV[2] then redis.call('DEL', ARGV[1]) end
    redis.call('DEL', '_trq_alive:' .. ARGV[2])";

pub struct Lock {
    pub key: String,
    pub token: String,
    owner: String,
    database: Arc<Database>,
    /// `None` while the server is away.
    signs: Arc<Mutex<Option<Signs>>>,
    _heartbeat: Ticker,
}

struct Signs {
    renewing: Connection,
    _subscribed: Connection,
}

impl Signs {
    fn start(database: &Database, name: &str) -> Result<Signs> {
        let mut subscribed = database.connect()?;
        redis::cmd("SUBSCRIBE").arg(name).exec(&mut subscribed).map_err(database.explain("lock"))?;
        let mut signs = Signs { renewing: database.connect()?, _subscribed: subscribed };
        signs.renew(name).map_err(database.explain("lock"))?;
        Ok(signs)
    }

    /// Says whether the subscription still stands.
    fn renew(&mut self, name: &str) -> redis::RedisResult<bool> {
        let mut pipe = redis::pipe();
        pipe.cmd("SET").arg(name).arg(Id::random().to_string()).arg("EX").arg(LOCK_LIFE.as_secs()).ignore();
        let ((_, count),): ((String, u64),) = pipe.cmd("PUBSUB").arg("NUMSUB").arg(name).query(&mut self.renewing)?;
        Ok(count > 0)
    }
}

impl Lock {
    /// It is not yet taken.
    pub fn new(database: Arc<Database>, owner: &str) -> Result<Lock> {
        let token = Id::random().to_string();
        let name = format!("_trq_alive:{token}");
        let signs = Arc::new(Mutex::new(Some(Signs::start(&database, &name)?)));
        let (shared, server) = (Arc::downgrade(&signs), database.clone());
        let beat = move || {
            let Some(signs) = shared.upgrade() else { return };
            let mut signs = signs.lock();
            if !signs.as_mut().is_some_and(|signs| signs.renew(&name).unwrap_or(false)) {
                *signs = Signs::start(&server, &name).ok();
            }
        };
        let heartbeat = Ticker::start(HEARTBEAT, beat).map_err(|error| StateError::new(error.to_string()))?;
        Ok(Lock {
            key: format!("_trq_lock:{owner}"),
            token,
            owner: owner.into(),
            database,
            signs,
            _heartbeat: heartbeat,
        })
    }

    pub fn take(&self, connection: &mut Connection) -> Result<()> {
        let attempt =
            || script(TAKE).arg(&self.key).arg(&self.token).query(connection).map_err(self.database.explain("lock"));
        match remote::wait_for_lock(attempt)? {
            true => Ok(()),
            false => Err(refusals::already_running(&self.database.label, &self.owner)),
        }
    }
}

/// If this fails, the lock ends with the subscription.
impl Drop for Lock {
    fn drop(&mut self) {
        if let Some(Signs { renewing, .. }) = self.signs.try_lock_for(HEARTBEAT).as_deref_mut().and_then(Option::as_mut)
        {
            let _ = renewing.set_read_timeout(Some(HEARTBEAT));
            let _ = script(RELEASE).arg(&self.key).arg(&self.token).exec(renewing);
        }
    }
}
