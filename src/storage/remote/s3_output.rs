//! Writing below a prefix of S3.
//!
//! A staged object is first a **spool**, which is a local temporary file, so that an upload can be repeated. To publish it is
//! to upload it. Only one that must outlast the process is uploaded under its hidden name, when it is synced. Publishing then
//! copies it and deletes the original, as S3 cannot rename.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, ErrorKind, Seek, SeekFrom};
use std::path::Path;
use std::sync::{Arc, OnceLock};

use object_store::ObjectMeta;
use object_store::path::Path as Key;
use parking_lot::Mutex;
use reqwest::StatusCode;
use sha2::{Digest, Sha256};

use super::bucket::Bucket;
use crate::storage::Stream;
use crate::storage::output::{self, ObjectWriter, OutputLocation, OutputStore, StagedObject};
use crate::support::crash;

/// S3 copies no more in one request.
const MAX_COPIED_BYTES: u64 = 5 << 30;

pub fn locate(path: &Path) -> io::Result<OutputLocation> {
    let (bucket, key) = Bucket::of(path)?;
    if path.to_string_lossy().ends_with('/') {
        return Ok(OutputLocation::Directory(S3Store::open(bucket, key)));
    }
    let Some(name) = key.filename() else {
        return Err(io::Error::other("it is a bucket; end the path with `/` to write files into it"));
    };
    let prefix =
        Key::parse(key.as_ref().rsplit_once('/').map_or("", |(prefix, _)| prefix)).map_err(io::Error::other)?;
    Ok(OutputLocation::Object(S3Store::open(bucket, prefix), name.into()))
}

#[derive(Clone)]
struct S3Store {
    bucket: Arc<Bucket>,
    prefix: Key,
    /// By their staged names.
    spools: Arc<Mutex<HashMap<String, Spool>>>,
    is_checked: Arc<OnceLock<()>>,
}

/// A temporary file of the local store, which removes it when it is dropped and on a signal.
struct Spool(Box<dyn StagedObject>);

impl Spool {
    fn create() -> io::Result<(Spool, ObjectWriter)> {
        let OutputLocation::Directory(local) = output::locate(std::env::temp_dir().join(""))? else {
            unreachable!("the path ends in a slash")
        };
        let failed = |error| io::Error::other(format!("{}: {error}; set TMPDIR", std::env::temp_dir().display()));
        let (staged, out) = local.stage(".trq-spool", None).map_err(failed)?;
        let spool = Spool(staged);
        // The directory is shared with other users.
        spool.open()?.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o600))?;
        Ok((spool, out))
    }

    fn open(&self) -> io::Result<File> {
        File::open(std::env::temp_dir().join(self.0.name()))
    }
}

impl S3Store {
    fn open(bucket: Arc<Bucket>, prefix: Key) -> Arc<dyn OutputStore> {
        Arc::new(S3Store { bucket, prefix, spools: Arc::default(), is_checked: Arc::default() })
    }

    fn key(&self, name: &str) -> Key {
        Key::parse(format!("{}/{name}", self.prefix)).expect("a sink's names are valid keys")
    }

    fn open_spool(&self, name: &str) -> io::Result<Option<File>> {
        self.spools.lock().get(name).map(Spool::open).transpose()
    }

    fn head(&self, name: &str) -> io::Result<ObjectMeta> {
        Ok(self.bucket.head(&self.key(name))?.ok_or(ErrorKind::NotFound)?)
    }

    /// Says whether there was such a spool.
    fn upload_spool(&self, staged_name: &str, name: &str) -> io::Result<bool> {
        let Some(file) = self.open_spool(staged_name)? else { return Ok(false) };
        self.bucket.upload(&self.key(name), &file, file.metadata()?.len())?;
        self.spools.lock().remove(staged_name);
        Ok(true)
    }

    fn digest(&self, name: &str) -> io::Result<Vec<u8>> {
        let (mut input, mut digest, mut block) = (self.read_from(name, 0)?, Sha256::new(), vec![0; 1 << 20]);
        loop {
            match input.read(&mut block)? {
                0 => return Ok(digest.finalize().to_vec()),
                count => digest.update(&block[..count]),
            }
        }
    }
}

impl OutputStore for S3Store {
    fn display(&self, name: &str) -> String {
        self.bucket.path_of(&self.key(name))
    }

    fn folder(&self, name: &str) -> Arc<dyn OutputStore> {
        S3Store::open(self.bucket.clone(), self.key(name))
    }

    fn create_directory(&self, _: bool) -> io::Result<()> {
        Ok(())
    }

    /// Finds a wrong bucket or key before any work is done. Credentials may allow writing and not listing.
    fn stage_directory(&self) -> io::Result<()> {
        if self.is_checked.set(()).is_err() {
            return Ok(());
        }
        match self.bucket.has_objects_below(&self.prefix) {
            Err(error) if error.status == Some(StatusCode::FORBIDDEN) && error.message.contains("AccessDenied") => {
                Ok(())
            }
            listed => Ok(listed.map(drop)?),
        }
    }

    fn stage(&self, _: &str, staged_name: Option<&str>) -> io::Result<(Box<dyn StagedObject>, ObjectWriter)> {
        match staged_name {
            Some(name) if self.exists(name)? => return Err(ErrorKind::AlreadyExists.into()),
            Some(_) => {}
            None => self.stage_directory()?,
        }
        let (spool, out) = Spool::create()?;
        let name = staged_name.unwrap_or(spool.0.name()).to_owned();
        self.spools.lock().insert(name.clone(), spool);
        let staged = StagedUpload { store: self.clone(), name, is_named: staged_name.is_some(), is_kept: false };
        Ok((Box::new(staged), out))
    }

    fn publish(&self, staged_name: &str, name: &str) -> io::Result<()> {
        if self.upload_spool(staged_name, name)? {
            return Ok(());
        }
        let size = self.size(staged_name)?;
        if size <= MAX_COPIED_BYTES {
            self.bucket.copy(&self.key(staged_name), &self.key(name))?;
        } else {
            self.bucket.upload(&self.key(name), self.read_from(staged_name, 0)?, size)?;
        }
        crash::point("sink: copied a staged object");
        self.delete(staged_name)
    }

    fn is_half_published(&self, staged_name: &str, name: &str) -> io::Result<bool> {
        Ok(self.size(staged_name)? == self.size(name)? && self.digest(staged_name)? == self.digest(name)?)
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }

    fn list(&self) -> io::Result<Vec<String>> {
        let listed = self.bucket.list(&self.prefix)?;
        let keys = listed.objects.iter().map(|object| &object.location).chain(&listed.common_prefixes);
        Ok(keys.filter_map(Key::filename).map(String::from).chain(self.spools.lock().keys().cloned()).collect())
    }

    fn exists(&self, name: &str) -> io::Result<bool> {
        let is_spooled = self.spools.lock().contains_key(name);
        Ok(is_spooled || self.bucket.head(&self.key(name))?.is_some())
    }

    fn size(&self, name: &str) -> io::Result<u64> {
        match self.open_spool(name)? {
            Some(file) => Ok(file.metadata()?.len()),
            None => Ok(self.head(name)?.size),
        }
    }

    fn read_from(&self, name: &str, offset: u64) -> io::Result<Stream> {
        let Some(mut file) = self.open_spool(name)? else {
            return Ok(self.bucket.open(self.head(name)?).into_stream(offset));
        };
        file.seek(SeekFrom::Start(offset))?;
        Ok(Box::new(file))
    }

    fn delete(&self, name: &str) -> io::Result<()> {
        if self.spools.lock().remove(name).is_none() {
            self.bucket.delete(&self.key(name))?;
        }
        Ok(())
    }
}

struct StagedUpload {
    store: S3Store,
    name: String,
    is_named: bool,
    is_kept: bool,
}

impl StagedObject for StagedUpload {
    fn name(&self) -> &str {
        &self.name
    }

    fn sync(&self) -> io::Result<()> {
        if self.is_named {
            self.store.upload_spool(&self.name, &self.name)?;
        }
        Ok(())
    }

    fn keep(mut self: Box<Self>) {
        self.is_kept = true;
    }
}

/// One that was uploaded is left for recovery to remove, since the failure that drops it may be the server's.
impl Drop for StagedUpload {
    fn drop(&mut self) {
        if !self.is_kept {
            self.store.spools.lock().remove(&self.name);
        }
    }
}
