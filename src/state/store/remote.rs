//! What the stores on servers share: connections that are kept for the next view, and waiting for a lock.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::state::{Result, StateError};
use crate::support::outage::CONNECT_TIME;

/// How often a run that holds a lock shows that it is alive.
pub const HEARTBEAT: Duration = Duration::from_millis(500);
/// After how long with no sign of life a server drops a lock.
pub const LOCK_LIFE: Duration = Duration::from_secs(12);

const MOST_IDLE: usize = 16;

pub struct Pool<C>(Mutex<Vec<C>>);

impl<C> Default for Pool<C> {
    fn default() -> Self {
        Pool(Mutex::default())
    }
}

impl<C> Pool<C> {
    /// A connection on which `begin` has succeeded. One that was idle may have been closed long ago, which is no error.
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
        if idle.len() < MOST_IDLE {
            idle.push(connection);
        }
    }
}

pub fn silent(label: &str) -> StateError {
    StateError::Unreachable(format!("cannot reach {label}: no answer within {} s", CONNECT_TIME.as_secs()))
}

/// Says whether the lock was got. `attempt` gives `None` once it is, and otherwise something that changes with each of
/// the holder's heartbeats. A live holder is refused soon, and a dead one is waited out.
pub fn wait_for_lock(mut attempt: impl FnMut() -> Result<Option<String>>) -> Result<bool> {
    const SIGNS_OF_LIFE: usize = 3;
    let (start, mut seen) = (Instant::now(), Vec::new());
    while let Some(sign) = attempt()? {
        seen.push(sign);
        seen.dedup();
        if seen.len() > SIGNS_OF_LIFE || start.elapsed() > LOCK_LIFE + LOCK_LIFE / 2 {
            return Ok(false);
        }
        std::thread::sleep(HEARTBEAT / 10);
    }
    Ok(true)
}
