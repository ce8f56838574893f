//! From the paths that a program gives to the files that they name.
//!
//! A path is a file, a directory (`logs`, for the files directly in it) or a glob (`logs/**/*.csv`). As in a shell, hidden
//! files are left out unless the path asks for them. So are the markers that Spark, Hadoop and Dask leave beside their rows.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use crate::formats::hive;
use crate::plan::endpoint::{STANDARD_STREAM, is_web_url};
use crate::storage::{self, Kind};
use crate::support::IoError;

pub const WILDCARDS: [char; 3] = ['*', '?', '['];

/// The files that these paths name, in name order and each once. There is at least one, as every path must match.
pub fn find_files(paths: &[String]) -> Result<Vec<PathBuf>, IoError> {
    let mut found = Vec::new();
    for path in paths {
        let matches = expand(path, is_data)?;
        if matches.is_empty() {
            return Err(IoError::NoMatch(path.clone()));
        }
        found.extend(matches);
    }
    sort(&mut found);
    Ok(found)
}

/// Leaves each file once.
pub fn sort(files: &mut Vec<PathBuf>) {
    files.sort_by(|a, b| sort_key(a).cmp(sort_key(b)));
    files.dedup_by(|a, b| sort_key(a) == sort_key(b));
}

pub fn sort_key(path: &Path) -> &[u8] {
    without_dot(path).as_os_str().as_encoded_bytes()
}

pub fn without_dot(path: &Path) -> &Path {
    path.strip_prefix(".").unwrap_or(path)
}

/// Whether a folder is the root, or only `key=value` folders lead from the root to it.
pub fn is_partition_of(folder: &Path, root: &Path) -> bool {
    folder.strip_prefix(root).is_ok_and(|below| below.iter().all(|name| hive::parse(name).is_some()))
}

/// A name that exists is taken literally, whatever characters it has.
///
/// `is_file` is asked of each entry of a directory or match of a glob that may be something else.
pub fn expand(path: &str, is_file: impl Fn(&Path) -> bool) -> Result<Vec<PathBuf>, IoError> {
    if path == STANDARD_STREAM {
        return Ok(vec![path.into()]);
    }
    match storage::for_path(path).metadata(Path::new(path)) {
        Ok(metadata) if metadata.kind == Kind::Directory => files_in(Path::new(path), is_file),
        Ok(_) => Ok(vec![path.into()]),
        Err(error) if is_web_url(path) => Err(IoError::reading(path, error)),
        Err(_) if path.contains(WILDCARDS) => files_matching(path, is_file),
        Err(error) if storage::is_absent(&error) => Ok(Vec::new()),
        Err(error) => Err(IoError::reading(path, error)),
    }
}

/// The files directly in a directory, but for hidden ones and markers.
fn files_in(directory: &Path, is_file: impl Fn(&Path) -> bool) -> Result<Vec<PathBuf>, IoError> {
    let entries = storage::for_path(directory).list(directory);
    let mut files = Vec::new();
    for entry in entries.map_err(|error| IoError::reading(directory.display(), error))? {
        let may_be_data = !entry.is_known_directory && entry.path.file_name().is_some_and(is_data_name);
        if may_be_data && (entry.is_known_file || is_file(&entry.path)) {
            files.push(entry.path);
        }
    }
    Ok(files)
}

pub fn is_data_name(name: &OsStr) -> bool {
    let name = name.to_string_lossy();
    !name.starts_with('.') && !is_marker(&name)
}

/// Whether a file or a directory is a job's record of its own work. Other names that start with `_` may well be data.
fn is_marker(name: &str) -> bool {
    const NAMES: [&str; 5] = ["_SUCCESS", "_metadata", "_common_metadata", "_temporary", "_spark_metadata"];
    // These end in the id of a transaction, and have no extension.
    let is_of_transaction = (name.starts_with("_committed_") || name.starts_with("_started_")) && !name.contains('.');
    NAMES.contains(&name) || is_of_transaction || name.ends_with("_$folder$")
}

/// A broken link passes, so that it is reported and not silently left out.
pub fn is_data(path: &Path) -> bool {
    storage::for_path(path).listed_metadata(path).ok().is_none_or(|metadata| metadata.kind == Kind::File)
}

/// A glob that names directories stands for the files in them.
pub fn file_pattern(pattern: &str) -> String {
    let wants_directories = pattern.ends_with('/') || pattern.ends_with("**");
    if wants_directories { format!("{}/*", pattern.trim_end_matches('/')) } else { pattern.into() }
}

fn files_matching(pattern: &str, is_file: impl Fn(&Path) -> bool) -> Result<Vec<PathBuf>, IoError> {
    let mut files = storage::for_path(pattern).glob(&file_pattern(pattern))?;
    files.retain(|path| is_visible(path, pattern) && is_file(path));
    Ok(files)
}

/// As in a shell, only a part of the pattern that starts with a dot matches a name that does. Likewise, only a part that
/// spells out a marker matches one.
pub fn is_visible(path: &Path, pattern: &str) -> bool {
    let is_asked_for = |name: &str| {
        let mut parts = pattern.split('/').filter(|part| !is_data_name(part.as_ref()));
        parts.any(|part| glob::Pattern::new(part).is_ok_and(|part| part.matches(name)))
    };
    path.iter().all(|name| is_data_name(name) || is_asked_for(&name.to_string_lossy()))
}

pub fn resolve(path: &Path) -> PathBuf {
    storage::for_path(path).resolve(path)
}

pub fn is_directory(path: &Path) -> bool {
    storage::for_path(path).kind(path) == Some(Kind::Directory)
}
