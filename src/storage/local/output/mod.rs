//! The local file system as a store. A staged object is a dot file beside its target, and publishing renames it.

mod paths;
mod unpublished;

use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Seek, SeekFrom};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

pub use self::paths::{OutputStream, is_object_name, locate, normalize};
pub use self::unpublished::remove_staged_files;
use self::unpublished::{TemporaryDirectory, UNPUBLISHED, create_dir_all};
use crate::storage::Stream;
use crate::storage::output::{ObjectWriter, OutputStore, StagedObject};

struct LocalStore {
    /// Absolute.
    directory: PathBuf,
    /// The file that the path named. Callers know its name as text, which is not exact unless it is UTF-8.
    file_name: Option<OsString>,
    staged_directory: Mutex<Option<TemporaryDirectory>>,
}

impl LocalStore {
    fn open(directory: &Path, file_name: Option<&OsStr>) -> Arc<dyn OutputStore> {
        let (directory, file_name) = (directory.to_owned(), file_name.map(OsStr::to_owned));
        Arc::new(LocalStore { directory, file_name, staged_directory: Mutex::default() })
    }

    fn path(&self, name: &str) -> PathBuf {
        match &self.file_name {
            Some(exact) if exact.to_string_lossy() == name => self.directory.join(exact),
            _ => self.directory.join(name),
        }
    }
}

impl OutputStore for LocalStore {
    fn display(&self, name: &str) -> String {
        self.path(name).display().to_string()
    }

    fn folder(&self, name: &str) -> Arc<dyn OutputStore> {
        LocalStore::open(&self.path(name), None)
    }

    fn remove_if_empty(&self) {
        let _ = fs::remove_dir(&self.directory);
    }

    fn create_directory(&self, is_durable: bool) -> io::Result<()> {
        let missing = self.directory.ancestors().take_while(|ancestor| !ancestor.exists()).count();
        create_dir_all(&self.directory)?;
        UNPUBLISHED.lock().keep(&self.directory);
        if is_durable {
            // A new directory is an entry of its parent.
            self.directory.ancestors().skip(1).take(missing).try_for_each(sync_directory)?;
        }
        Ok(())
    }

    fn stage_directory(&self) -> io::Result<()> {
        *self.staged_directory.lock() = Some(TemporaryDirectory::create(&self.directory)?);
        Ok(())
    }

    fn stage(&self, target: &str, staged_name: Option<&str>) -> io::Result<(Box<dyn StagedObject>, ObjectWriter)> {
        let target = self.path(target);
        let (staged, file) = match staged_name {
            Some(name) => {
                let file = File::create_new(self.path(name))?;
                (StagedFile { path: self.path(name), named: Some(file.try_clone()?), _directory: None }, file)
            }
            None => {
                let _directory = Some(TemporaryDirectory::create(&self.directory)?);
                let (file, path) = UNPUBLISHED.lock().create_file(&self.directory)?;
                (StagedFile { path, named: None, _directory }, file)
            }
        };
        if let Ok(old) = fs::metadata(&target) {
            if staged_name.is_none() && (old.permissions().readonly() || old.is_dir()) {
                // A rename asks only the directory, so ask the system whether the target itself may be written.
                File::options().write(true).open(&target)?;
            }
            inherit_access(&file, &old);
        }
        Ok((Box::new(staged), Box::new(file)))
    }

    fn publish(&self, staged_name: &str, name: &str) -> io::Result<()> {
        let (staged, mut unpublished) = (self.path(staged_name), UNPUBLISHED.lock());
        if let Err(error) = fs::rename(&staged, self.path(name)) {
            // A signal may have removed the file.
            unpublished.check_open()?;
            return Err(error);
        }
        unpublished.keep(&staged);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        sync_directory(&self.directory)
    }

    fn list(&self) -> io::Result<Vec<String>> {
        fs::read_dir(&self.directory)?.map(|entry| Ok(entry?.file_name().display().to_string())).collect()
    }

    /// A link counts, even one that leads nowhere.
    fn exists(&self, name: &str) -> io::Result<bool> {
        match fs::symlink_metadata(self.path(name)) {
            Ok(_) => Ok(true),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            Err(error) => Err(error),
        }
    }

    fn size(&self, name: &str) -> io::Result<u64> {
        Ok(fs::metadata(self.path(name))?.len())
    }

    fn read_from(&self, name: &str, offset: u64) -> io::Result<Stream> {
        let mut file = File::open(self.path(name))?;
        file.seek(SeekFrom::Start(offset))?;
        Ok(Box::new(file))
    }

    fn delete(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path(name))
    }

    fn open_to_append(&self, name: &str, may_create: bool) -> io::Result<File> {
        File::options().read(true).append(true).create(may_create).open(self.path(name))
    }
}

/// A temporary one is listed in [`UNPUBLISHED`]. A named one is not, so a signal leaves it for the next run to remove.
struct StagedFile {
    path: PathBuf,
    /// Set for a named file until it is kept. A temporary one holds no descriptor, since a run may stage thousands.
    named: Option<File>,
    _directory: Option<TemporaryDirectory>,
}

impl StagedObject for StagedFile {
    fn name(&self) -> &str {
        self.path.file_name().and_then(OsStr::to_str).expect("a staged name is text")
    }

    fn sync(&self) -> io::Result<()> {
        match &self.named {
            Some(file) => file.sync_data(),
            None => File::open(&self.path)?.sync_all(),
        }
    }

    fn keep(mut self: Box<Self>) {
        self.named = None;
        UNPUBLISHED.lock().keep(&self.path);
    }
}

impl Drop for StagedFile {
    fn drop(&mut self) {
        let mut unpublished = UNPUBLISHED.lock();
        if unpublished.files.remove(&self.path) || self.named.is_some() {
            let _ = fs::remove_file(&self.path);
        }
    }
}

fn sync_directory(path: &Path) -> io::Result<()> {
    match File::open(path)?.sync_all() {
        // Some network file systems cannot sync a directory.
        Err(error) if matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::Unsupported) => Ok(()),
        other => other,
    }
}

/// As far as is allowed: only root may give a file away, and some file systems have no permissions.
fn inherit_access(file: &File, old: &Metadata) {
    let _ = fchown(file, Some(old.uid()), Some(old.gid())).or_else(|_| fchown(file, None, Some(old.gid())));
    let _ = file.set_permissions(old.permissions());
}
