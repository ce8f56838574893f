//! From the paths that a program gives to the files that they name.

use std::ffi::OsStr;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::file::SourceFile;
use crate::plan::endpoint::STANDARD_STREAM;
use crate::support::IoError;

/// The files that these paths name, in name order and each once. There is at least one, as every path must match.
pub fn find_files(paths: &[String]) -> Result<Vec<Arc<SourceFile>>, IoError> {
    let mut found = Vec::new();
    for path in paths {
        let matches = expand(path)?;
        if matches.is_empty() {
            return Err(IoError::NoMatch(path.clone()));
        }
        found.extend(matches);
    }
    if found.is_empty() {
        return Err(IoError::NoMatch(String::new()));
    }
    found.sort_by(|a, b| sort_key(a).cmp(sort_key(b)));
    found.dedup_by(|a, b| sort_key(a) == sort_key(b));
    let open = |path: PathBuf| {
        if path.as_os_str() == STANDARD_STREAM { Ok(SourceFile::standard_input()) } else { SourceFile::new(path) }
    };
    found.into_iter().map(|path| open(path).map(Arc::new)).collect()
}

pub fn sort_key(path: &Path) -> &[u8] {
    path.strip_prefix(".").unwrap_or(path).as_os_str().as_encoded_bytes()
}

/// A name that exists is taken literally, whatever characters it has.
pub fn expand(path: &str) -> Result<Vec<PathBuf>, IoError> {
    if path == STANDARD_STREAM {
        return Ok(vec![path.into()]);
    }
    match fs::metadata(path) {
        Ok(metadata) if metadata.is_dir() => files_in(Path::new(path)),
        Ok(_) => Ok(vec![path.into()]),
        Err(_) if path.contains(['*', '?', '[']) => files_matching(path),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(Vec::new()),
        Err(error) => Err(IoError::reading(path, error)),
    }
}

/// The files directly in a directory, but for hidden ones and the marker that Hadoop and Spark leave.
fn files_in(directory: &Path) -> Result<Vec<PathBuf>, IoError> {
    let failed = |error| IoError::reading(directory.display(), error);
    let mut files = Vec::new();
    for entry in fs::read_dir(directory).map_err(failed)? {
        let entry = entry.map_err(failed)?;
        let is_file = entry.file_type().is_ok_and(|kind| kind.is_file());
        if is_data_name(&entry.file_name()) && (is_file || is_data(&entry.path())) {
            files.push(entry.path());
        }
    }
    Ok(files)
}

pub fn is_data_name(name: &OsStr) -> bool {
    !name.as_encoded_bytes().starts_with(b".") && name != "_SUCCESS"
}

/// A broken link passes, so that it is reported and not silently left out.
fn is_data(path: &Path) -> bool {
    fs::metadata(path).map_or(true, |metadata| metadata.is_file())
}

/// A glob that names directories stands for the files in them.
pub fn file_pattern(pattern: &str) -> String {
    let wants_directories = pattern.ends_with('/') || pattern.ends_with("**");
    if wants_directories { format!("{}/*", pattern.trim_end_matches('/')) } else { pattern.into() }
}

fn files_matching(pattern: &str) -> Result<Vec<PathBuf>, IoError> {
    let Ok(matches) = glob::glob(&file_pattern(pattern)) else {
        return Ok(Vec::new());
    };
    let mut files = Vec::new();
    for path in matches {
        let path = path.map_err(|error| IoError::reading(error.path().to_owned().display(), error.into()))?;
        if is_visible(&path, pattern) && is_data(&path) {
            files.push(path);
        }
    }
    Ok(files)
}

/// As in a shell, only a part of the pattern that starts with a dot matches a name that does.
pub fn is_visible(path: &Path, pattern: &str) -> bool {
    let is_asked_for = |name: &str| {
        let mut dotted_parts = pattern.split('/').filter(|part| part.starts_with('.'));
        dotted_parts.any(|part| glob::Pattern::new(part).is_ok_and(|part| part.matches(name)))
    };
    path.iter().map(|name| name.to_string_lossy()).all(|name| !name.starts_with('.') || is_asked_for(&name))
}
