//! The temporary files that are not yet published, and the directories that were made for them.
//!
//! Their owners remove them when they are dropped. A signal ends the process with nothing dropped, so they are also
//! listed here, for [`remove_staged_files`].

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

/// Process-wide, because a signal is. Nothing passes between two engines through it: each file has a random name that
/// only its owner knows, no directory is removed while anyone uses it, and only a command that is exiting closes it.
pub static UNPUBLISHED: Mutex<Unpublished> = Mutex::new(Unpublished::new());

/// Removes all temporary files of this process, and lets it make no more. Call it just before exiting.
pub fn remove_staged_files() {
    UNPUBLISHED.lock().close();
}

/// Removal ignores its errors: it follows some other failure, which is the one to report.
pub struct Unpublished {
    pub files: BTreeSet<PathBuf>,
    /// With the number of each one's users.
    directories: BTreeMap<PathBuf, usize>,
    is_closed: bool,
}

impl Unpublished {
    const fn new() -> Self {
        Unpublished { files: BTreeSet::new(), directories: BTreeMap::new(), is_closed: false }
    }

    pub fn check_open(&self) -> io::Result<()> {
        if self.is_closed { Err(io::Error::other("the run was interrupted")) } else { Ok(()) }
    }

    fn create_directories(&mut self, path: &Path) -> io::Result<()> {
        self.check_open()?;
        for ancestor in path.ancestors() {
            if self.directories.contains_key(ancestor) || !ancestor.exists() {
                *self.directories.entry(ancestor.to_owned()).or_default() += 1;
            }
        }
        create_dir_all(path).inspect_err(|_| self.release_directories(path))
    }

    fn release_directories(&mut self, path: &Path) {
        for ancestor in path.ancestors() {
            let Some(users) = self.directories.get_mut(ancestor) else { continue };
            *users -= 1;
            if *users == 0 {
                self.directories.remove(ancestor);
                let _ = fs::remove_dir(ancestor);
            }
        }
    }

    pub fn create_file(&mut self, directory: &Path) -> io::Result<(File, PathBuf)> {
        self.check_open()?;
        // `create_new` gives the permissions of any new file, where `tempfile` would make it private.
        let (file, path) = tempfile::Builder::new()
            .prefix(".trq-")
            .suffix(".tmp")
            .make_in(directory, |path| File::create_new(path))?
            .keep()?;
        self.files.insert(path.clone());
        Ok((file, path))
    }

    /// Takes a file or a directory off the list, with the directories above it.
    pub fn keep(&mut self, path: &Path) {
        self.files.remove(path);
        self.directories.retain(|directory, _| !path.starts_with(directory));
    }

    fn close(&mut self) {
        self.is_closed = true;
        while let Some(file) = self.files.pop_last() {
            let _ = fs::remove_file(file);
        }
        // A directory sorts before those in it.
        while let Some((directory, _)) = self.directories.pop_last() {
            let _ = fs::remove_dir(directory);
        }
    }
}

/// A directory that exists. If it had to be made and is not kept, its last user removes it.
pub struct TemporaryDirectory(PathBuf);

impl TemporaryDirectory {
    pub fn create(path: &Path) -> io::Result<Self> {
        UNPUBLISHED.lock().create_directories(path)?;
        Ok(TemporaryDirectory(path.to_owned()))
    }
}

impl Drop for TemporaryDirectory {
    fn drop(&mut self) {
        UNPUBLISHED.lock().release_directories(&self.0);
    }
}

/// As the library's, with a clearer error for a file that is in the way.
pub fn create_dir_all(path: &Path) -> io::Result<()> {
    match fs::create_dir_all(path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Err(ErrorKind::NotADirectory.into()),
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn closing_removes_everything_and_allows_no_more() {
        let root = tempfile::tempdir().unwrap();
        let directory = root.path().join("a/b");
        let mut unpublished = Unpublished::new();
        unpublished.create_directories(&directory).unwrap();
        assert!(unpublished.create_file(&directory).unwrap().1.exists());
        unpublished.close();
        assert!(unpublished.create_file(root.path()).is_err());
        assert_eq!(fs::read_dir(root.path()).unwrap().count(), 0);
    }
}
