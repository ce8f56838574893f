//! Where a database really is, and the lock that its one writer holds.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, Instant};

use super::RETRY_PAUSE;

/// How long to wait for a lock that is held. A process that was killed keeps its lock until the system has cleared it away.
const LOCK_WAIT: Duration = Duration::from_millis(if cfg!(test) { 50 } else { 3000 });

const MAX_LINKS: usize = 40;

/// The same absolute path however a file is named, whether or not the file or its directory exists yet.
pub fn resolve(path: &str) -> io::Result<PathBuf> {
    resolve_following(&std::path::absolute(path)?, MAX_LINKS)
}

/// Canonicalizes as much of the path as exists, and follows up to `links_left` links whose targets do not.
fn resolve_following(path: &Path, links_left: usize) -> io::Result<PathBuf> {
    match fs::canonicalize(path) {
        Err(error) if error.kind() == ErrorKind::NotFound && links_left > 0 => {
            let (Some(parent), Some(last)) = (path.parent(), path.components().next_back()) else { return Err(error) };
            let parent = resolve_following(parent, links_left)?;
            if last == Component::ParentDir {
                return Ok(parent.parent().unwrap_or(&parent).to_owned());
            }
            match fs::read_link(parent.join(last)) {
                Ok(target) => resolve_following(&parent.join(target), links_left - 1),
                Err(_) => Ok(parent.join(last)),
            }
        }
        other => other,
    }
}

/// Which file a path names now, so that a later look can tell whether it has been removed or replaced.
#[derive(PartialEq)]
pub struct InodeId {
    device: u64,
    inode: u64,
}

impl InodeId {
    #[cfg(unix)]
    pub fn of(path: &Path) -> Option<InodeId> {
        use std::os::unix::fs::MetadataExt;

        let metadata = fs::metadata(path).ok()?;
        Some(InodeId { device: metadata.dev(), inode: metadata.ino() })
    }

    /// Elsewhere only a removal is noticed.
    #[cfg(not(unix))]
    pub fn of(path: &Path) -> Option<InodeId> {
        fs::metadata(path).ok()?;
        Some(InodeId { device: 0, inode: 0 })
    }
}

/// The system's lock on an empty file beside the database. It ends with the process, however that dies.
pub struct FileLock {
    file: File,
    path: PathBuf,
    inode: Option<InodeId>,
}

impl FileLock {
    /// `None` if a live process has the lock.
    pub fn take(database: &Path, owner: &str) -> io::Result<Option<FileLock>> {
        make_directory(database.parent().unwrap_or(database))?;
        let hash = xxhash_rust::xxh3::xxh3_64(owner.as_bytes());
        FileLock::take_file(with_suffix(database, &format!("-trq-{hash:016x}.lock")))
    }

    pub fn take_file(path: PathBuf) -> io::Result<Option<FileLock>> {
        let file = File::options().write(true).create(true).truncate(false).open(&path)?;
        let start = Instant::now();
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(Some(FileLock { file, inode: InodeId::of(&path), path })),
                Err(TryLockError::WouldBlock) if start.elapsed() < LOCK_WAIT => std::thread::sleep(RETRY_PAUSE),
                Err(TryLockError::WouldBlock) => return Ok(None),
                Err(TryLockError::Error(error)) => return Err(error),
            }
        }
    }

    /// The lock is lost once its file is removed, since another run can then lock a new file.
    pub fn is_held(&self) -> bool {
        InodeId::of(&self.path) == self.inode
    }
}

/// Closing the file is not enough if the process has forked, as one that embeds trq may: the child has the file open too.
impl Drop for FileLock {
    fn drop(&mut self) {
        let _ = self.file.unlock();
    }
}

/// The lock files beside a database, of all owners.
pub fn lock_files(database: &Path) -> io::Result<Vec<PathBuf>> {
    let prefix = with_suffix(database, "-trq-");
    let mut locks = Vec::new();
    for entry in fs::read_dir(database.parent().unwrap_or(database))? {
        let path = entry?.path();
        let bytes = path.as_os_str().as_encoded_bytes();
        if bytes.starts_with(prefix.as_os_str().as_encoded_bytes()) && bytes.ends_with(b".lock") {
            locks.push(path);
        }
    }
    Ok(locks)
}

pub fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut path = path.to_owned();
    path.as_mut_os_string().push(suffix);
    path
}

/// Creates the directory durably. SQLite syncs the directory that holds the database, but not the ones above it.
fn make_directory(directory: &Path) -> io::Result<()> {
    let missing = directory.ancestors().take_while(|ancestor| !ancestor.exists()).count();
    fs::create_dir_all(directory)?;
    if !cfg!(unix) {
        return Ok(());
    }
    for parent in directory.ancestors().skip(1).take(missing) {
        match File::open(parent)?.sync_all() {
            Err(error) if matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::Unsupported) => {}
            other => other?,
        }
    }
    Ok(())
}
