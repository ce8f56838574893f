//! Finds out whether a database's file is damaged, and sets such a file aside.
//!
//! SQLite has no checksums, and reads the missing end of a file as zeros. A file that lacks its last 100 bytes thus opens
//! well, and has lost some rows. So before the first read, [`check`] makes sure that every page is there, which takes a
//! `stat`. It also walks the pages of a small file. In a large one, SQLite finds a broken page when it is read.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use parking_lot::Mutex;
use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags};

use super::file::{FileLock, lock_files, with_suffix};
use super::{SqliteDatabase, SqliteError, SqliteResult, SqliteStore, catalog};
use crate::state::{Result, StateError};

/// Walking this much takes some milliseconds.
const MAX_WALKED_BYTES: u64 = 4 << 20;
/// SQLite never writes the page at this offset, whose bytes it uses as locks.
const LOCK_BYTE_OFFSET: u64 = 1 << 30;
const WAL_HEADER_BYTES: u64 = 32;
const FRAME_HEADER_BYTES: u64 = 24;

/// When each file had last been modified as it was walked. A command opens its database several times, and walks it once.
static WALKED: Mutex<BTreeMap<PathBuf, SystemTime>> = Mutex::new(BTreeMap::new());

/// The connection must be in a read transaction, so that the pages which it sees stay where they are.
pub fn check(connection: &Connection, database: &SqliteDatabase) -> SqliteResult<()> {
    let bytes = check_length(connection, database)?;
    let modified = fs::metadata(&database.path).and_then(|file| file.modified()).ok();
    let was_walked = WALKED.lock().get(&database.path) == modified.as_ref();
    if bytes <= MAX_WALKED_BYTES && !was_walked {
        walk_pages(connection)?;
        WALKED.lock().extend(modified.map(|modified| (database.path.clone(), modified)));
    }
    Ok(())
}

/// Refuses a database that has a page neither wholly in its file nor in its log. Gives the size of all its pages.
fn check_length(connection: &Connection, database: &SqliteDatabase) -> SqliteResult<u64> {
    let pragma = |name: &str| connection.pragma_query_value(None, name, |row| row.get::<_, u32>(0)).map(u64::from);
    let (page_count, page_bytes) = (pragma("page_count")?, pragma("page_size")?);
    let unreadable = |error: io::Error| StateError::new(format!("cannot read {}: {error}", database.label));
    // The file is not opened, since closing it again would release the locks that SQLite holds on it.
    let file_bytes = fs::metadata(&database.path).map_err(unreadable)?.len();
    // Pages are numbered from 1.
    let mut beyond_file = file_bytes / page_bytes + 1..page_count + 1;
    if !beyond_file.is_empty() {
        let logged = logged_pages(&with_suffix(&database.path, "-wal"), page_bytes).map_err(unreadable)?;
        let lock_page = LOCK_BYTE_OFFSET / page_bytes + 1;
        if beyond_file.any(|page| page != lock_page && !logged.contains(&page)) {
            let expected = page_count * page_bytes;
            return Err(SqliteError::Corrupt(format!("it was cut short, to {file_bytes} of {expected} bytes")));
        }
    }
    Ok(page_count * page_bytes)
}

/// The numbers of the pages in a write-ahead log, whose layout is part of SQLite's file format.
fn logged_pages(wal: &Path, page_bytes: u64) -> io::Result<BTreeSet<u64>> {
    let mut pages = BTreeSet::new();
    let mut file = match File::open(wal) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(pages),
        file => file?,
    };
    let mut header = [0; WAL_HEADER_BYTES as usize];
    let mut frame = [0; FRAME_HEADER_BYTES as usize];
    if !read_unless_ended(&mut file, &mut header)? {
        return Ok(pages);
    }
    // A frame with another salt than the header's is left over from before the log was restarted.
    while read_unless_ended(&mut file, &mut frame)? && frame[8..16] == header[16..24] {
        pages.insert(u32::from_be_bytes([frame[0], frame[1], frame[2], frame[3]]).into());
        file.seek(SeekFrom::Current(page_bytes as i64))?;
    }
    Ok(pages)
}

fn read_unless_ended(file: &mut File, bytes: &mut [u8]) -> io::Result<bool> {
    match file.read_exact(bytes) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(false),
        result => result.map(|()| true),
    }
}

/// Only faults in the pages count. The pragma also objects to what is none of trq's business: a user's table that breaks
/// its own constraints, or needs a collation that only its own client has.
fn walk_pages(connection: &Connection) -> SqliteResult<()> {
    match connection.query_row("PRAGMA quick_check(1)", [], |row| row.get::<_, String>(0)) {
        Ok(report) if report.starts_with("*** in database") => Err(SqliteError::Corrupt(BROKEN_PAGE.into())),
        Err(error) if error.sqlite_error_code() == Some(ErrorCode::DatabaseCorrupt) => Err(error.into()),
        _ => Ok(()),
    }
}

pub const BROKEN_PAGE: &str = "some of its pages are missing or malformed";

/// The last connection to close copies the log into the file. That would fill a gap in a damaged file with zeros, after
/// which its length would look right.
pub fn keep_log_on_close(connection: &Connection, database: &SqliteDatabase) {
    if database.wal_bytes() > 0 {
        // The caller is reporting an error already.
        let _ = connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true);
    }
}

impl SqliteDatabase {
    /// Whether a run has ever locked the file. If so, it was a database then, whatever it looks like now.
    pub(super) fn has_been_written(&self) -> bool {
        lock_files(&self.path).is_ok_and(|locks| !locks.is_empty())
    }
}

/// A database from which nothing can safely be deleted, so that a reset must move all of it out of the way.
pub struct DamagedDatabase(Arc<SqliteDatabase>);

impl DamagedDatabase {
    /// Walks all pages, however many. `None` also if the file cannot be opened, which any use of it then reports.
    pub fn find(address: &str) -> Option<DamagedDatabase> {
        let database = SqliteStore::new(address).ok()?.0;
        let connection = database.connect(OpenFlags::empty()).ok()?;
        let error = check_everything(&connection, &database).err()?;
        keep_log_on_close(&connection, &database);
        let is_damaged = match error {
            SqliteError::Corrupt(_) | SqliteError::Damaged(_) => true,
            SqliteError::State(_) => false,
            SqliteError::Driver(error) => match error.sqlite_error_code() {
                Some(ErrorCode::DatabaseCorrupt) => true,
                Some(ErrorCode::NotADatabase) => database.has_been_written(),
                _ => false,
            },
        };
        if is_damaged { Some(DamagedDatabase(database)) } else { None }
    }

    pub fn label(&self) -> &str {
        &self.0.label
    }

    pub fn path(&self) -> &Path {
        &self.0.path
    }

    /// Renames the file and its log, and gives the file's new name. It is refused while any program is writing there.
    pub fn set_aside(&self) -> Result<String> {
        let SqliteDatabase { label, path, .. } = &*self.0;
        let failed = |error: io::Error| StateError::new(format!("cannot set {label} aside: {error}"));
        let mut locks = Vec::new();
        for lock_file in lock_files(path).map_err(failed)? {
            let Some(lock) = FileLock::take_file(lock_file).map_err(failed)? else {
                return Err(StateError::new(format!("another run is using {label}")).help("stop it first"));
            };
            locks.push(lock);
        }
        let mut target = with_suffix(path, ".damaged");
        let mut number = 1;
        while target.exists() {
            number += 1;
            target = with_suffix(path, &format!(".damaged-{number}"));
        }
        // The file goes first: SQLite ignores a log that has no database, but not a database that has lost its log.
        fs::rename(path, &target).map_err(failed)?;
        for suffix in ["-wal", "-shm", "-journal"] {
            let companion = with_suffix(path, suffix);
            if companion.exists() {
                fs::rename(companion, with_suffix(&target, suffix)).map_err(failed)?;
            }
        }
        Ok(target.file_name().unwrap_or_default().display().to_string())
    }
}

fn check_everything(connection: &Connection, database: &SqliteDatabase) -> SqliteResult<()> {
    connection.execute_batch("BEGIN")?;
    let has_catalog = catalog::exists(connection, &database.label)?;
    check_length(connection, database)?;
    walk_pages(connection)?;
    if has_catalog { catalog::check(connection) } else { Ok(()) }
}
