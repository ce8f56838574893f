//! Keeps the write-ahead log from growing for ever.
//!
//! SQLite restarts the log only at a moment when nobody is reading it, and queries that overlap leave no such moment.
//! SQLite's manual calls this checkpoint starvation. Commits must not wait for queries, so it is new queries that wait,
//! until those under way have ended.

use std::fs;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rusqlite::OpenFlags;

use super::file::with_suffix;
use super::lease::SETTINGS;
use super::{SqliteDatabase, SqliteResult};

/// Well above `journal_size_limit`, to which SQLite cuts a log that it has restarted.
pub const WAL_LIMIT_BYTES: u64 = if cfg!(test) { 256 << 10 } else { 128 << 20 };
/// How long queries wait, for each [`WAL_LIMIT_BYTES`] of the log up to [`MAX_WAITS`].
const WAIT: Duration = Duration::from_millis(if cfg!(test) { 10 } else { 2000 });
const MAX_WAITS: u64 = 8;
const PAUSE: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct WalMonitor {
    /// The log's size after the last commit.
    bytes: AtomicU64,
    /// The same, if that commit added to a log that was already over the limit, and otherwise 0. One large commit is no
    /// reason to wait.
    starved_bytes: AtomicU64,
    /// The size at which waiting last failed, as when another process is the reader. Queries queue on this mutex.
    gave_up_at_bytes: Mutex<u64>,
}

impl SqliteDatabase {
    pub fn wal_bytes(&self) -> u64 {
        fs::metadata(with_suffix(&self.path, "-wal")).map_or(0, |file| file.len())
    }

    /// It is called after each commit.
    pub fn measure_wal(&self) {
        let now = self.wal_bytes();
        let before = self.wal.bytes.swap(now, Relaxed);
        let is_starved = WAL_LIMIT_BYTES < before && before < now;
        self.wal.starved_bytes.store(if is_starved { now } else { 0 }, Relaxed);
    }

    /// After a wait that was in vain, queries do not wait again until the log has doubled.
    pub fn wait_if_wal_is_starved(&self) {
        let mut gave_up_at_bytes = self.wal.gave_up_at_bytes.lock();
        let bytes = self.wal.starved_bytes.load(Relaxed);
        if bytes == 0 {
            *gave_up_at_bytes = 0;
        } else if bytes > 2 * *gave_up_at_bytes {
            // An error is ignored: the query does not need a short log, and a broken database will fail the next commit.
            match self.truncate_wal(WAIT * (bytes / WAL_LIMIT_BYTES).min(MAX_WAITS) as u32) {
                Ok(true) => self.wal.starved_bytes.store(0, Relaxed),
                _ => *gave_up_at_bytes = bytes,
            }
        }
    }

    /// Says whether the log came under the limit in time. A busy writer restarts the log by itself once the readers have
    /// gone, but an idle one does not.
    fn truncate_wal(&self, timeout: Duration) -> SqliteResult<bool> {
        let connection = self.connect(OpenFlags::empty())?;
        let start = Instant::now();
        connection.execute_batch(SETTINGS)?;
        // Otherwise SQLite would wait for the readers while it holds the writer's lock.
        connection.busy_timeout(Duration::ZERO)?;
        loop {
            connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()))?;
            let is_short = self.wal_bytes() <= WAL_LIMIT_BYTES;
            if is_short || start.elapsed() > timeout {
                return Ok(is_short);
            }
            std::thread::sleep(PAUSE);
        }
    }
}
