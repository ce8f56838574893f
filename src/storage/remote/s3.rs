//! Reading `s3://BUCKET/KEY`. A prefix that ends at a `/` and has objects below it is a directory.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use glob::Pattern;

use super::bucket::Bucket;
use super::object::RemoteObject;
use super::{other_metadata, s3_output};
use crate::plan::endpoint::S3_SCHEME;
use crate::storage::output::OutputLocation;
use crate::storage::{DirectoryEntry, Kind, Metadata, Object, Storage, Stream};
use crate::support::IoError;

pub struct S3Storage;

impl S3Storage {
    fn open_object(&self, path: &Path) -> io::Result<RemoteObject> {
        let (bucket, key) = Bucket::of(path)?;
        let object = match bucket.recently_seen(&key) {
            Some(object) => object,
            None => bucket.head(&key)?.ok_or(ErrorKind::NotFound)?,
        };
        Ok(bucket.open(object))
    }

    /// Adds what the rest of a glob matches in a directory. Only the directories that it can match in are listed.
    fn add_matches(&self, directory: &Path, parts: &[&str], found: &mut Vec<PathBuf>) -> io::Result<()> {
        let Some((&first, rest)) = parts.split_first() else { return Ok(()) };
        if Pattern::escape(first) == first && !rest.is_empty() {
            return self.add_matches(&directory.join(first), rest, found);
        }
        // Any number of directories, and then the next part.
        let (is_recursive, part, rest) = match rest.split_first() {
            Some((&next, after)) if first == "**" => (true, next, after),
            _ => (false, first, rest),
        };
        let Ok(pattern) = Pattern::new(part) else { return Ok(()) };
        for DirectoryEntry { path, is_known_file, .. } in self.list(directory)? {
            if is_recursive && !is_known_file {
                self.add_matches(&path, parts, found)?;
            }
            if !pattern.matches(&path.file_name().unwrap_or_default().to_string_lossy()) {
                continue;
            }
            if rest.is_empty() {
                found.push(path);
            } else if !is_known_file {
                self.add_matches(&path, rest, found)?;
            }
        }
        Ok(())
    }
}

impl Storage for S3Storage {
    fn metadata(&self, path: &Path) -> io::Result<Metadata> {
        let (bucket, key) = Bucket::of(path)?;
        let may_be_object = !key.as_ref().is_empty() && !path.to_string_lossy().ends_with('/');
        if may_be_object && let Some(object) = bucket.head(&key)? {
            return Ok(bucket.metadata_of(&object));
        }
        if bucket.has_objects_below(&key)? || key.as_ref().is_empty() {
            return Ok(other_metadata(Kind::Directory));
        }
        Err(ErrorKind::NotFound.into())
    }

    fn listed_metadata(&self, path: &Path) -> io::Result<Metadata> {
        let (bucket, key) = Bucket::of(path)?;
        bucket.recently_seen(&key).map_or_else(|| self.metadata(path), |object| Ok(bucket.metadata_of(&object)))
    }

    fn has_immutable_objects(&self) -> bool {
        true
    }

    fn list(&self, directory: &Path) -> io::Result<Vec<DirectoryEntry>> {
        let (bucket, prefix) = Bucket::of(directory)?;
        let listed = bucket.list(&prefix)?;
        let entry = |key, is_known_file| DirectoryEntry {
            path: bucket.path_of(key).into(),
            is_known_file,
            is_known_directory: !is_known_file,
        };
        let files = listed.objects.iter().map(|object| entry(&object.location, true));
        Ok(files.chain(listed.common_prefixes.iter().map(|prefix| entry(prefix, false))).collect())
    }

    fn glob(&self, pattern: &str) -> Result<Vec<PathBuf>, IoError> {
        let parts: Vec<&str> = pattern[S3_SCHEME.len()..].split('/').collect();
        let (bucket, mut found) = (format!("{S3_SCHEME}{}", parts[0]), Vec::new());
        self.add_matches(Path::new(&bucket), &parts[1..], &mut found)
            .map_err(|error| IoError::reading(pattern, error))?;
        Ok(found)
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn Object>> {
        Ok(Arc::new(self.open_object(path)?))
    }

    fn open_stream(&self, path: &Path) -> io::Result<Stream> {
        Ok(self.open_object(path)?.into_stream(0))
    }

    fn locate_output(&self, path: &Path) -> io::Result<OutputLocation> {
        s3_output::locate(path)
    }

    fn resolve(&self, path: &Path) -> PathBuf {
        path.into()
    }
}
