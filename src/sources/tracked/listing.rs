//! Which files a source's paths name, now or later.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{self, Path, PathBuf};

use glob::{MatchOptions, Pattern};

use super::ledger::{Place, Stamp};
use crate::plan::endpoint::STANDARD_STREAM;
use crate::sources::file::before_system_call;
use crate::sources::paths;
use crate::sources::paths::is_visible;
use crate::support::IoError;

const BY_COMPONENT: MatchOptions =
    MatchOptions { case_sensitive: true, require_literal_separator: true, require_literal_leading_dot: false };

/// A regular file, as a listing showed it.
#[derive(Clone, Debug)]
pub struct Seen {
    pub path: Place,
    pub stamp: Stamp,
    /// With the inode, this tells one file from another for as long as both exist.
    pub device: u64,
    pub is_link: bool,
    /// Whether the source's paths name it.
    pub is_matched: bool,
}

impl Seen {
    /// `None` if no regular file is there.
    pub fn at(path: &Path, is_matched: bool) -> Result<Option<Seen>, IoError> {
        before_system_call();
        let Some(own) = if_there(fs::symlink_metadata(path), path)? else { return Ok(None) };
        let is_link = own.is_symlink();
        let file = if is_link { if_there(fs::metadata(path), path)? } else { Some(own) };
        Ok(file.filter(fs::Metadata::is_file).map(|file| Seen {
            path: Place::new(path),
            stamp: Stamp::of(&file),
            device: file.dev(),
            is_link,
            is_matched,
        }))
    }

    pub fn identity(&self) -> (u64, u64) {
        (self.device, self.stamp.inode)
    }
}

pub fn if_there<T>(result: io::Result<T>, path: &Path) -> Result<Option<T>, IoError> {
    match result {
        Err(error) if is_absent(&error) => Ok(None),
        result => result.map(Some).map_err(|error| IoError::reading(path.display(), error)),
    }
}

fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::StaleNetworkFileHandle)
}

/// Standard input, a named pipe or a device: what can be read only once.
pub fn is_pipe(path: &str) -> bool {
    path == STANDARD_STREAM || fs::metadata(path).is_ok_and(|file| !file.is_file() && !file.is_dir())
}

/// One of a source's paths. Whether it is a file, a directory or a glob may not be known until it exists.
#[derive(Clone)]
pub struct Wanted {
    pub text: String,
    literal: PathBuf,
    glob: Option<Pattern>,
}

impl Wanted {
    pub fn new(text: &str) -> Wanted {
        let is_glob = text.contains(['*', '?', '[']) && !Path::new(text).exists();
        let glob = is_glob.then(|| Pattern::new(&paths::file_pattern(text.trim_start_matches("./"))).ok()).flatten();
        Wanted { text: text.into(), literal: Place::new(Path::new(text)).path().into(), glob }
    }

    /// Whether it names a file at this path, spelled as a listing spells it.
    pub fn matches(&self, path: &Path) -> bool {
        let is_inside = path.parent() == Some(&self.literal) && path.file_name().is_some_and(paths::is_data_name);
        let fits = |glob: &Pattern| glob.matches_path_with(path, BY_COMPONENT) && is_visible(path, &self.text);
        path == self.literal || is_inside || self.glob.as_ref().is_some_and(fits)
    }

    /// Whether a file of this name could be one of them, whichever directory it is in.
    pub fn may_match_name(&self, path: &Path) -> bool {
        let Some(name) = path.file_name() else { return true };
        match &self.glob {
            Some(glob) => {
                let last = glob.as_str().rsplit('/').next().and_then(|last| Pattern::new(last).ok());
                last.is_none_or(|last| last.matches_path(Path::new(name))) && is_visible(Path::new(name), &self.text)
            }
            None => self.literal.file_name() == Some(name) || paths::is_data_name(name) && self.is_directory(),
        }
    }

    fn is_directory(&self) -> bool {
        Path::new(&self.text).is_dir()
    }

    /// The directories in which a change could add a file: those of the files, or the nearest above them that exist.
    pub fn directories(&self) -> BTreeSet<PathBuf> {
        let mut found = BTreeSet::new();
        let pattern = self.glob.as_ref().map_or(self.literal.as_path(), |glob| Path::new(glob.as_str()));
        let is_plain_directory = self.glob.is_none() && self.is_directory();
        for above in pattern.ancestors().skip(usize::from(!is_plain_directory)) {
            let text = above.to_string_lossy();
            if above.as_os_str().is_empty() || above.is_dir() {
                found.insert(if text.is_empty() { ".".into() } else { above.into() });
                break;
            } else if self.glob.is_some() {
                found.extend(glob::glob(&text).into_iter().flatten().flatten().filter(|path| path.is_dir()));
            }
        }
        found
    }

    /// As [`Wanted::matches`], however the two are spelled. A `target` that ends in `/` stands for the files in it.
    pub fn would_read(&self, target: &str) -> bool {
        let (fixed, rest) = match self.glob.as_ref().map(Pattern::as_str) {
            Some(glob) => {
                let wild = glob.find(['*', '?', '[']).unwrap_or(0);
                glob.split_at(glob[..wild].rfind('/').map_or(0, |slash| slash + 1))
            }
            None => (self.text.as_str(), ""),
        };
        let Ok(below) = resolve(Path::new(target)).strip_prefix(resolve(Path::new(fixed))).map(Path::to_owned) else {
            return false;
        };
        let spelled = Place::new(&Path::new(fixed).join(&below));
        if !target.ends_with('/') {
            return rest.is_empty() && below.as_os_str().is_empty() || self.matches(spelled.path());
        }
        let names = ["csv", "jsonl", "parquet", "arrow"].map(|extension| format!("0000000001.{extension}"));
        names.iter().any(|name| self.matches(&spelled.path().join(name)))
    }

    pub fn list(&self) -> Result<Vec<Seen>, IoError> {
        before_system_call();
        let paths = match paths::expand(&self.text) {
            Err(IoError::System { source, .. }) if is_absent(&source) => Vec::new(),
            paths => paths?,
        };
        paths.iter().filter_map(|path| Seen::at(path, true).transpose()).collect()
    }
}

/// The files that the paths name, in order of name. With `merges_links`, a file of several names is listed once.
pub fn list(wanted: &[Wanted], merges_links: bool) -> Result<Vec<Seen>, IoError> {
    let mut files = Vec::new();
    for wanted in wanted {
        files.extend(wanted.list()?);
    }
    files.sort_unstable_by(|a, b| a.path.cmp(&b.path));
    files.dedup_by(|a, b| a.path == b.path);
    if merges_links {
        let targets: HashSet<(u64, u64)> = files.iter().filter(|file| !file.is_link).map(Seen::identity).collect();
        let mut listed = HashSet::new();
        files.retain(|file| !(file.is_link && targets.contains(&file.identity())) && listed.insert(file.identity()));
    }
    Ok(files)
}

/// The regular files of a directory that `is_wanted` accepts. Those that cannot be looked at are left out.
pub fn list_directory(directory: &Path, is_wanted: impl Fn(&Place) -> bool) -> Vec<Seen> {
    before_system_call();
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let mut paths: Vec<Place> = entries.map(|entry| Place::new(&entry.path())).filter(is_wanted).collect();
    paths.sort_unstable();
    paths.iter().filter_map(|path| Seen::at(path.path(), false).ok()?).collect()
}

/// An absolute path, with links followed in as much of it as exists.
pub fn resolve(path: &Path) -> PathBuf {
    let path = path::absolute(Path::new(".").join(path)).unwrap_or_else(|_| path.into());
    let resolved = |known: &Path| Some(known.canonicalize().ok()?.join(path.strip_prefix(known).ok()?));
    path.ancestors().find_map(resolved).unwrap_or(path.clone()).components().collect()
}
