//! Where a database really is, and the lock that its one writer holds.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, Instant};

use super::RETRY_PAUSE;

/// A process that has been killed keeps its lock until the system has cleared it away.
const TIME_TO_DIE: Duration = Duration::from_millis(if cfg!(test) { 50 } else { 3000 });

const MOST_LINKS: usize = 40;

/// The same absolute path for every spelling, whether or not the file or its directory exists yet.
pub fn resolve(path: &str) -> io::Result<PathBuf> {
    resolve_within(&std::path::absolute(path)?, MOST_LINKS)
}

fn resolve_within(path: &Path, links: usize) -> io::Result<PathBuf> {
    match fs::canonicalize(path) {
        Err(error) if error.kind() == ErrorKind::NotFound && links > 0 => {
            let (Some(parent), Some(last)) = (path.parent(), path.components().next_back()) else { return Err(error) };
            let parent = resolve_within(parent, links)?;
            if last == Component::ParentDir {
                return Ok(parent.parent().unwrap_or(&parent).to_owned());
            }
            match fs::read_link(parent.join(last)) {
                Ok(target) => resolve_within(&parent.join(target), links - 1),
                Err(_) => Ok(parent.join(last)),
            }
        }
        other => other,
    }
}

/// Which file a path names now, so that a later look can tell whether it has been removed or replaced.
#[derive(PartialEq)]
pub struct FileId(u64, u64);

impl FileId {
    pub fn of(path: &Path) -> Option<FileId> {
        let _metadata = fs::metadata(path).ok()?;
        #[cfg(unix)]
        return Some(FileId(
            std::os::unix::fs::MetadataExt::dev(&_metadata),
            std::os::unix::fs::MetadataExt::ino(&_metadata),
        ));
        #[cfg(not(unix))]
        Some(FileId(0, 0))
    }
}

/// The system's lock on an empty file beside the database. It ends with the process, however that dies.
pub struct Lock {
    _file: File,
    path: PathBuf,
    id: Option<FileId>,
}

impl Lock {
    /// `None` if a live process has it.
    pub fn take(database: &Path, owner: &str) -> io::Result<Option<Lock>> {
        make_directory(database.parent().unwrap_or(database))?;
        let mut path = database.to_owned();
        path.as_mut_os_string().push(format!("-trq-{:016x}.lock", xxhash_rust::xxh3::xxh3_64(owner.as_bytes())));
        let file = File::options().write(true).create(true).truncate(false).open(&path)?;
        let start = Instant::now();
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(Some(Lock { _file: file, id: FileId::of(&path), path })),
                Err(TryLockError::WouldBlock) if start.elapsed() < TIME_TO_DIE => std::thread::sleep(RETRY_PAUSE),
                Err(TryLockError::WouldBlock) => return Ok(None),
                Err(TryLockError::Error(error)) => return Err(error),
            }
        }
    }

    /// Once the file is removed, another run can lock a new one.
    pub fn is_held(&self) -> bool {
        FileId::of(&self.path) == self.id
    }
}

/// SQLite syncs the directory that holds the database, but not the ones above it.
fn make_directory(directory: &Path) -> io::Result<()> {
    let missing = directory.ancestors().take_while(|ancestor| !ancestor.exists()).count();
    fs::create_dir_all(directory)?;
    for parent in directory.ancestors().skip(1).take(missing).filter(|_| cfg!(unix)) {
        match File::open(parent)?.sync_all() {
            Err(error) if matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::Unsupported) => {}
            other => other?,
        }
    }
    Ok(())
}
