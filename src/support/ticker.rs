//! A periodic task on a thread of its own.

use std::io;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

/// Calls a function once a period, until it is dropped. Dropping it does not wait for a call that has begun.
pub struct Ticker {
    /// Nothing is sent. The thread ends when it finds the channel closed.
    _alive: mpsc::Sender<()>,
}

impl Ticker {
    pub fn start(period: Duration, mut tick: impl FnMut() + Send + 'static) -> io::Result<Ticker> {
        let (alive, dropped) = mpsc::channel();
        std::thread::Builder::new().name("ticker".into()).spawn(move || {
            while dropped.recv_timeout(period) == Err(RecvTimeoutError::Timeout) {
                tick();
            }
        })?;
        Ok(Ticker { _alive: alive })
    }
}
