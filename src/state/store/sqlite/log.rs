//! Keeps the write-ahead log from growing for ever.
//!
//! SQLite starts the log again only at a moment when nobody is reading it, and queries that overlap leave no such
//! moment. The commit must not wait for them, so it is new queries that wait, until those under way have ended.

use std::fs;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rusqlite::OpenFlags;

use super::lease::SETTINGS;
use super::{Database, Outcome};

/// Well above `journal_size_limit`, to which SQLite cuts a log that it has started again.
pub const LONG_BYTES: u64 = if cfg!(test) { 256 << 10 } else { 128 << 20 };
/// How long queries wait, for each [`LONG_BYTES`] of the log up to [`MOST_WAITS`].
const WAIT: Duration = Duration::from_millis(if cfg!(test) { 10 } else { 2000 });
const MOST_WAITS: u64 = 8;
const PAUSE: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct Log {
    /// As the last commit left it.
    bytes: AtomicU64,
    /// The same, if that commit added to a log that was long already, and else 0. One large commit is no reason to wait.
    starved_bytes: AtomicU64,
    /// The size at which waiting last failed, as when another process is the reader. Held while queries wait.
    gave_up_at: Mutex<u64>,
}

impl Database {
    pub fn log_bytes(&self) -> u64 {
        let mut path = self.path.clone();
        path.as_mut_os_string().push("-wal");
        fs::metadata(path).map_or(0, |file| file.len())
    }

    pub fn measure_log(&self) {
        let now = self.log_bytes();
        let before = self.log.bytes.swap(now, Relaxed);
        self.log.starved_bytes.store(if LONG_BYTES < before && before < now { now } else { 0 }, Relaxed);
    }

    pub fn wait_for_short_log(&self) {
        let mut gave_up_at = self.log.gave_up_at.lock();
        let bytes = self.log.starved_bytes.load(Relaxed);
        if bytes == 0 {
            *gave_up_at = 0;
        } else if bytes > 2 * *gave_up_at {
            // A query can do without it, and a database that is at fault will fail the next commit.
            match self.shorten_log(WAIT * (bytes / LONG_BYTES).min(MOST_WAITS) as u32) {
                Ok(true) => self.log.starved_bytes.store(0, Relaxed),
                _ => *gave_up_at = bytes,
            }
        }
    }

    /// A busy writer does it by itself once the readers have gone. This is for one that has fallen idle.
    fn shorten_log(&self, patience: Duration) -> Outcome<bool> {
        let (connection, start) = (self.connect(OpenFlags::empty())?, Instant::now());
        connection.execute_batch(SETTINGS)?;
        // Otherwise it would wait for the readers while it holds the writer's lock.
        connection.busy_timeout(Duration::ZERO)?;
        loop {
            connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()))?;
            let is_short = self.log_bytes() <= LONG_BYTES;
            if is_short || start.elapsed() > patience {
                return Ok(is_short);
            }
            std::thread::sleep(PAUSE);
        }
    }
}
