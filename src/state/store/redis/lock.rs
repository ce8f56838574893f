//! The lock of a checkpoint: a key that holds its run's token.
//!
//! The key never expires, since a commit watches it. It counts only while its run shows two signs of life. One is a
//! subscription, which ends the moment that the process dies. The other is a key that the run keeps renewing, which
//! expires if the process is paused or its machine has vanished.

use std::sync::Arc;

use parking_lot::Mutex;
use redis::Connection;

use super::{RedisDatabase, script};
use crate::state::store::RandomId;
use crate::state::store::remote::{self, HEARTBEAT_PERIOD, LOCK_TIMEOUT, LockAttempt};
use crate::state::{Result, StateError, errors};
use crate::support::Ticker;

/// Takes the lock's key and a token. Gives nothing if it has taken the lock, and otherwise the holder's latest heartbeat.
const TAKE: &str = "
    local key, token = ARGV[1], ARGV[2]
    local holder = redis.call('GET', key)
    if holder and holder ~= token then
        local beat = redis.call('GET', '_trq_alive:' .. holder)
        if beat and redis.call('PUBSUB', 'NUMSUB', '_trq_alive:' .. holder)[2] > 0 then return beat end
    end
    redis.call('SET', key, token)";

/// Takes the same arguments.
const RELEASE: &str = "
    if redis.call('GET', ARGV[1]) == ARGV[2] then redis.call('DEL', ARGV[1]) end
    redis.call('DEL', '_trq_alive:' .. ARGV[2])";

pub struct RedisLock {
    pub key: String,
    pub token: String,
    owner: String,
    database: Arc<RedisDatabase>,
    /// `None` while the server is away.
    liveness: Arc<Mutex<Option<Liveness>>>,
    _heartbeat: Ticker,
}

/// A run's two signs of life. Its key and its channel have the same name.
struct Liveness {
    renewing: Connection,
    _subscribed: Connection,
}

impl Liveness {
    fn start(database: &RedisDatabase, name: &str) -> Result<Liveness> {
        let mut subscribed = database.connect()?;
        redis::cmd("SUBSCRIBE").arg(name).exec(&mut subscribed).map_err(database.user_error("lock"))?;
        let mut liveness = Liveness { renewing: database.connect()?, _subscribed: subscribed };
        liveness.renew(name).map_err(database.user_error("lock"))?;
        Ok(liveness)
    }

    /// Renews the key with a new value, and says whether the subscription still stands.
    fn renew(&mut self, name: &str) -> redis::RedisResult<bool> {
        let mut pipe = redis::pipe();
        pipe.cmd("SET").arg(name).arg(RandomId::generate().to_string()).arg("EX").arg(LOCK_TIMEOUT.as_secs()).ignore();
        let ((_, subscribers),): ((String, u64),) =
            pipe.cmd("PUBSUB").arg("NUMSUB").arg(name).query(&mut self.renewing)?;
        Ok(subscribers > 0)
    }
}

impl RedisLock {
    /// Starts the heartbeat. The lock is not yet taken.
    pub fn new(database: Arc<RedisDatabase>, owner: &str) -> Result<RedisLock> {
        let token = RandomId::generate().to_string();
        let name = format!("_trq_alive:{token}");
        let liveness = Arc::new(Mutex::new(Some(Liveness::start(&database, &name)?)));
        let (shared, server) = (Arc::downgrade(&liveness), database.clone());
        let beat = move || {
            let Some(liveness) = shared.upgrade() else { return };
            let mut liveness = liveness.lock();
            let is_renewed = liveness.as_mut().is_some_and(|liveness| liveness.renew(&name).unwrap_or(false));
            if !is_renewed {
                *liveness = Liveness::start(&server, &name).ok();
            }
        };
        let heartbeat = Ticker::start(HEARTBEAT_PERIOD, beat).map_err(|error| StateError::new(error.to_string()))?;
        Ok(RedisLock {
            key: format!("_trq_lock:{owner}"),
            token,
            owner: owner.into(),
            database,
            liveness,
            _heartbeat: heartbeat,
        })
    }

    pub fn take(&self, connection: &mut Connection) -> Result<()> {
        let attempt = || {
            let answer = script(TAKE).arg(&self.key).arg(&self.token).query(connection);
            Ok(match answer.map_err(self.database.user_error("lock"))? {
                Some(heartbeat) => LockAttempt::Held { heartbeat },
                None => LockAttempt::Acquired,
            })
        };
        if !remote::wait_for_lock(attempt)? {
            return Err(errors::already_running(&self.database.label, &self.owner));
        }
        Ok(())
    }
}

/// If the release fails, the lock still ends with the subscription.
impl Drop for RedisLock {
    fn drop(&mut self) {
        let Some(mut liveness) = self.liveness.try_lock_for(HEARTBEAT_PERIOD) else { return };
        if let Some(Liveness { renewing, .. }) = &mut *liveness {
            let _ = renewing.set_read_timeout(Some(HEARTBEAT_PERIOD));
            let _ = script(RELEASE).arg(&self.key).arg(&self.token).exec(renewing);
        }
    }
}
