//! The directory that holds a sink and its staged files, and the steps that make changes to it last.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use crate::support::crash;

#[derive(Clone)]
pub struct Folder {
    /// Absolute.
    path: PathBuf,
    /// Without a checkpoint the next run starts over, so nothing needs syncing.
    is_durable: bool,
}

impl Folder {
    pub fn new(path: PathBuf, is_durable: bool) -> Folder {
        Folder { path, is_durable }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn join(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    /// A link counts, even one that leads nowhere.
    pub fn has(&self, name: &str) -> io::Result<bool> {
        match fs::symlink_metadata(self.join(name)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            other => other.map(|_| true),
        }
    }

    pub fn create(&self) -> io::Result<()> {
        let missing = self.path.ancestors().take_while(|ancestor| !ancestor.exists()).count();
        fs::create_dir_all(&self.path).map_err(|error| match error.kind() {
            ErrorKind::AlreadyExists => ErrorKind::NotADirectory.into(),
            _ => error,
        })?;
        self.path.ancestors().skip(1).take(missing).try_for_each(|parent| self.sync_directory(parent))
    }

    pub fn sync(&self) -> io::Result<()> {
        self.sync_directory(&self.path)
    }

    pub fn sync_file(&self, file: &File) -> io::Result<()> {
        if self.is_durable { file.sync_data() } else { Ok(()) }
    }

    fn sync_directory(&self, path: &Path) -> io::Result<()> {
        if !self.is_durable || cfg!(not(unix)) {
            return Ok(());
        }
        match File::open(path)?.sync_all() {
            // Some network file systems cannot sync a directory.
            Err(error) if matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::Unsupported) => Ok(()),
            other => other,
        }
    }

    /// Refuses a staged file that is not as it was committed.
    pub fn check_length(&self, staged: &str, committed: u64) -> io::Result<()> {
        let length = fs::metadata(self.join(staged))?.len();
        if length == committed {
            return Ok(());
        }
        Err(io::Error::other(format!(
            "the staged batch {} has {length} bytes, but {committed} were committed; restore that file",
            self.join(staged).display()
        )))
    }
}

/// A moment between two durable steps. Unit tests stop here with an error, as they cannot kill their process.
pub fn step(name: &str) -> io::Result<()> {
    crash::point(name);
    #[cfg(test)]
    super::tests::stop_if_due()?;
    Ok(())
}
