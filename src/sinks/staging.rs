//! New files, hidden beside their targets until they are published, and the directories that were made for them.
//!
//! Whatever is dropped unpublished is removed. A signal ends the process with nothing dropped, so all of it is also
//! listed in one place, for [`remove_staged_files`].

use std::collections::BTreeSet;
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

static UNPUBLISHED: Mutex<Unpublished> = Mutex::new(Unpublished::new());

/// Removes all that this process has staged, and lets it stage and publish no more. Call it just before exiting.
pub fn remove_staged_files() {
    UNPUBLISHED.lock().close();
}

/// Removal ignores its errors: it follows some other failure, which is the one to report.
struct Unpublished {
    files: BTreeSet<PathBuf>,
    directories: BTreeSet<PathBuf>,
    closed: bool,
}

impl Unpublished {
    const fn new() -> Self {
        Unpublished { files: BTreeSet::new(), directories: BTreeSet::new(), closed: false }
    }

    fn check_open(&self) -> io::Result<()> {
        if self.closed { Err(io::Error::other("the run was interrupted")) } else { Ok(()) }
    }

    fn create_directories(&mut self, path: &Path) -> io::Result<()> {
        self.check_open()?;
        self.directories.extend(path.ancestors().take_while(|ancestor| !ancestor.exists()).map(Path::to_owned));
        fs::create_dir_all(path).inspect_err(|_| self.remove_directories(path)).map_err(|error| match error.kind() {
            ErrorKind::AlreadyExists => ErrorKind::NotADirectory.into(),
            _ => error,
        })
    }

    /// Removes those on the way to `path` that were made here, unless another sink still has files in them.
    fn remove_directories(&mut self, path: &Path) {
        for ancestor in path.ancestors() {
            if self.directories.contains(ancestor) && fs::remove_dir(ancestor).is_ok() {
                self.directories.remove(ancestor);
            }
        }
    }

    fn create_file(&mut self, directory: &Path) -> io::Result<(File, PathBuf)> {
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

    fn close(&mut self) {
        self.closed = true;
        while let Some(file) = self.files.pop_last() {
            let _ = fs::remove_file(file);
        }
        // A directory sorts before those in it.
        while let Some(directory) = self.directories.pop_last() {
            let _ = fs::remove_dir(directory);
        }
    }
}

/// A directory that exists. If it had to be made, it is removed again unless it is kept.
pub struct StagedDirectory(PathBuf);

impl StagedDirectory {
    pub fn create(path: &Path) -> io::Result<Self> {
        let path = std::path::absolute(path)?;
        UNPUBLISHED.lock().create_directories(&path)?;
        Ok(StagedDirectory(path))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn keep(&self) {
        UNPUBLISHED.lock().directories.retain(|made| !self.0.starts_with(made));
    }
}

impl Drop for StagedDirectory {
    fn drop(&mut self) {
        UNPUBLISHED.lock().remove_directories(&self.0);
    }
}

pub struct StagedFile {
    /// Given away to be written, so that a finished file holds no descriptor.
    file: Option<File>,
    hidden: PathBuf,
    target: PathBuf,
    directory: StagedDirectory,
}

impl StagedFile {
    /// `target` is an absolute path.
    pub fn create(target: &Path) -> io::Result<Self> {
        let directory = StagedDirectory::create(target.parent().ok_or(ErrorKind::IsADirectory)?)?;
        let (file, hidden) = UNPUBLISHED.lock().create_file(directory.path())?;
        let mut staged = StagedFile { file: None, hidden, target: target.to_owned(), directory };
        if let Ok(old) = fs::metadata(target) {
            if old.permissions().readonly() || old.is_dir() {
                // A rename asks only the directory, so ask the system whether the file itself may be written.
                File::options().write(true).open(target)?;
            }
            inherit_access(&file, &old);
        }
        staged.file = Some(file);
        Ok(staged)
    }

    pub fn take_file(&mut self) -> io::Result<File> {
        self.file.take().ok_or_else(|| io::Error::other("an earlier write failed"))
    }

    pub fn publish(&self) -> io::Result<()> {
        let mut unpublished = UNPUBLISHED.lock();
        unpublished.check_open()?;
        fs::rename(&self.hidden, &self.target)?;
        unpublished.files.remove(&self.hidden);
        drop(unpublished);
        self.directory.keep();
        Ok(())
    }
}

impl Drop for StagedFile {
    fn drop(&mut self) {
        let mut unpublished = UNPUBLISHED.lock();
        if unpublished.files.remove(&self.hidden) {
            let _ = fs::remove_file(&self.hidden);
        }
    }
}

/// As far as is allowed: only root may give a file away, and some file systems have no permissions.
pub fn inherit_access(file: &File, old: &Metadata) {
    #[cfg(unix)]
    {
        use std::os::unix::fs::{MetadataExt, fchown};
        let _ = fchown(file, Some(old.uid()), Some(old.gid())).or_else(|_| fchown(file, None, Some(old.gid())));
    }
    let _ = file.set_permissions(old.permissions());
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
