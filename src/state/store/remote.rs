//! What the stores on servers share: a pool of connections, retries during an outage, and waiting for a lock.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Store;
use crate::state::{Result, StateError};
use crate::support::outage::Outage;

/// How often a run that holds a lock shows that it is alive.
pub const HEARTBEAT_PERIOD: Duration = Duration::from_millis(500);
/// A server drops a lock after this long with no heartbeat.
pub const LOCK_TIMEOUT: Duration = Duration::from_secs(12);

const MAX_IDLE_CONNECTIONS: usize = 16;

/// The connections of views that have ended, kept for the next views.
pub struct ConnectionPool<C>(Mutex<Vec<C>>);

impl<C> Default for ConnectionPool<C> {
    fn default() -> Self {
        ConnectionPool(Mutex::default())
    }
}

impl<C> ConnectionPool<C> {
    /// A connection on which `begin` has succeeded, and what that gave. The server may have closed the idle connections
    /// long ago. That is no error: they are discarded, and a new one is made.
    pub fn take<T>(&self, connect: impl Fn() -> Result<C>, begin: impl Fn(&mut C) -> Result<T>) -> Result<(C, T)> {
        let idle = self.0.lock().pop();
        if let Some(mut connection) = idle {
            match begin(&mut connection) {
                Err(StateError::Unreachable(_)) => self.0.lock().clear(),
                begun => return Ok((connection, begun?)),
            }
        }
        let mut connection = connect()?;
        begin(&mut connection).map(|begun| (connection, begun))
    }

    pub fn give_back(&self, connection: C) {
        let mut idle = self.0.lock();
        if idle.len() < MAX_IDLE_CONNECTIONS {
            idle.push(connection);
        }
    }
}

pub fn no_answer(label: &str, timeout: Duration) -> StateError {
    StateError::Unreachable(format!("cannot reach {label}: no answer within {} s", timeout.as_secs()))
}

/// Repeats an attempt, with growing pauses, for as long as it finds the store's server unreachable. The user is told.
pub fn retry_while_unreachable<T>(store: &dyn Store, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let mut outage = Outage::default();
    loop {
        match attempt() {
            Ok(answer) => {
                outage.end(&store.label());
                return Ok(answer);
            }
            Err(StateError::Unreachable(reason)) => outage.wait(&reason)?,
            Err(error) => return Err(error),
        }
    }
}

pub enum LockAttempt {
    Acquired,
    /// Another run has the lock. The text changes with each of that run's heartbeats.
    Held {
        heartbeat: String,
    },
}

/// Says whether the lock was acquired. It soon gives up on a holder whose heartbeat goes on, and waits for a silent one to
/// time out.
pub fn wait_for_lock(mut attempt: impl FnMut() -> Result<LockAttempt>) -> Result<bool> {
    const HEARTBEATS_OF_A_LIVE_HOLDER: usize = 3;
    let start = Instant::now();
    let mut heartbeats = Vec::new();
    while let LockAttempt::Held { heartbeat } = attempt()? {
        heartbeats.push(heartbeat);
        heartbeats.dedup();
        if heartbeats.len() > HEARTBEATS_OF_A_LIVE_HOLDER || start.elapsed() > LOCK_TIMEOUT + LOCK_TIMEOUT / 2 {
            return Ok(false);
        }
        std::thread::sleep(HEARTBEAT_PERIOD / 10);
    }
    Ok(true)
}
