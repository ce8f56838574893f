//! Which files a tracked source's paths name, now or later.
//!
//! `paths` lists what a path names now. A [`PathPattern`] also answers for names that do not exist yet: whether
//! `logs/*.log` would match a new file, and which directories to watch for one.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use glob::{MatchOptions, Pattern};
use parking_lot::Mutex;

use super::offsets::StoredPath;
use crate::formats::hive;
use crate::plan::endpoint::{FileFormat, Tracking};
use crate::sources::files::partitioned::Contents;
use crate::sources::files::paths::{self, WILDCARDS, is_directory, is_visible, resolve};
use crate::storage::{self, FileStat, InputFile, Kind};
use crate::support::IoError;

const BY_COMPONENT: MatchOptions =
    MatchOptions { case_sensitive: true, require_literal_separator: true, require_literal_leading_dot: false };

/// A regular file, as a listing showed it.
#[derive(Clone, Debug)]
pub struct ListedFile {
    pub path: StoredPath,
    pub stat: FileStat,
    /// With the inode, this tells one file from another for as long as both exist.
    pub device: u64,
    pub is_link: bool,
    pub created: Option<i64>,
    /// Whether the source's paths name it.
    pub is_in_source: bool,
}

impl ListedFile {
    /// `None` if no regular file is there.
    pub fn at(path: &Path, is_in_source: bool) -> Result<Option<ListedFile>, IoError> {
        Ok(match storage::unless_absent(storage::for_path(path).listed_metadata(path), path)? {
            Some(storage::Metadata { kind: Kind::File, stat, device, is_link, created }) => {
                Some(ListedFile { path: StoredPath::new(path), stat, device, is_link, created, is_in_source })
            }
            _ => None,
        })
    }

    pub fn identity(&self) -> (u64, u64) {
        (self.device, self.stat.inode)
    }
}

/// The keys of a file's folders, with their values.
pub type Partition = Vec<(String, Option<String>)>;

/// All of a source's paths.
pub struct TrackedPaths {
    pub patterns: Vec<PathPattern>,
    pub pipes: Vec<Arc<InputFile>>,
    pub tracking: Tracking,
    /// Whether the `key=value` folders in its folders are read too.
    is_partitioned: bool,
    /// The paths that [`TrackedPaths::would_read`] has denied.
    pub never_read: Mutex<Vec<PathBuf>>,
}

impl TrackedPaths {
    pub fn new(paths: &[String], tracking: &Tracking, is_partitioned: bool) -> Result<TrackedPaths, IoError> {
        let (mut patterns, mut pipes) = (Vec::new(), Vec::new());
        for path in paths {
            if storage::is_pipe(path) {
                pipes.push(Arc::new(InputFile::new(path.into())?));
            } else {
                patterns.push(PathPattern::new(path, is_partitioned));
            }
        }
        Ok(TrackedPaths { patterns, pipes, tracking: tracking.clone(), is_partitioned, never_read: Mutex::default() })
    }

    /// The files that the paths name, in order of name. Unless files are known by path, one of several names is listed once.
    pub fn list(&self) -> Result<Vec<ListedFile>, IoError> {
        let mut files = Vec::new();
        for pattern in &self.patterns {
            files.extend(pattern.list()?);
        }
        files.sort_unstable_by(|a, b| a.path.cmp(&b.path));
        files.dedup_by(|a, b| a.path == b.path);
        if !self.tracking.by_path {
            let identity = |file: &ListedFile| (file.identity(), self.partition_of(&file.path));
            let targets: HashSet<_> = files.iter().filter(|file| !file.is_link).map(identity).collect();
            let mut listed = HashSet::new();
            files.retain(|file| !(file.is_link && targets.contains(&identity(file))));
            files.retain(|file| listed.insert(identity(file)));
        }
        Ok(files)
    }

    /// Files in two partitions are never one file, or copies of one.
    pub fn partition_of(&self, path: &StoredPath) -> Partition {
        if !self.is_partitioned {
            return Partition::new();
        }
        let pairs = hive::pairs(hive::folder_of(path.path()));
        pairs.map(|(key, value)| (key.into(), value.map(String::from))).collect()
    }

    pub fn matches(&self, path: &StoredPath) -> bool {
        self.patterns.iter().any(|pattern| pattern.matches(path.path()))
    }

    pub fn would_read(&self, path: &str) -> bool {
        let would_read = self.patterns.iter().any(|pattern| pattern.would_read(path));
        if !would_read {
            self.never_read.lock().push(path.into());
        }
        would_read
    }
}

/// One of a source's paths. Whether it is a file, a directory or a glob may not be known until it exists.
#[derive(Clone)]
pub struct PathPattern {
    pub text: String,
    literal: PathBuf,
    glob: Option<Pattern>,
    is_partitioned: bool,
}

impl PathPattern {
    pub fn new(text: &str, is_partitioned: bool) -> PathPattern {
        let is_glob = text.contains(WILDCARDS) && storage::for_path(text).kind(Path::new(text)).is_none();
        let glob = if is_glob { Pattern::new(&paths::file_pattern(text.trim_start_matches("./"))).ok() } else { None };
        PathPattern { text: text.into(), literal: StoredPath::new(Path::new(text)).path().into(), glob, is_partitioned }
    }

    /// Whether it names a file at this path, written as a listing gives it.
    pub fn matches(&self, path: &Path) -> bool {
        let is_in_partition = self.is_partitioned && paths::is_partition_of(hive::folder_of(path), &self.literal);
        let is_in_folder = path.parent() == Some(&self.literal) || is_in_partition;
        let is_inside = is_in_folder && path.file_name().is_some_and(paths::is_data_name);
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
            None => {
                self.literal.file_name() == Some(name)
                    || paths::is_data_name(name) && is_directory(Path::new(&self.text))
            }
        }
    }

    /// The directories in which a change could add a file: those of the files, or the nearest above them that exist.
    pub fn directories(&self) -> BTreeSet<PathBuf> {
        let mut found = BTreeSet::new();
        let pattern = self.glob.as_ref().map_or(self.literal.as_path(), |glob| Path::new(glob.as_str()));
        let is_plain_directory = self.glob.is_none() && is_directory(Path::new(&self.text));
        if is_plain_directory && self.is_partitioned {
            found.extend(self.contents().unwrap_or_default().folders);
        }
        for above in pattern.ancestors().skip(usize::from(!is_plain_directory)) {
            let text = above.to_string_lossy();
            if above.as_os_str().is_empty() || is_directory(above) {
                found.insert(if text.is_empty() { ".".into() } else { above.into() });
                break;
            } else if self.glob.is_some() {
                let matches = storage::for_path(above).glob(&text).unwrap_or_default();
                found.extend(matches.into_iter().filter(|path| is_directory(path)));
            }
        }
        found
    }

    /// Whether the directory that its files would be in is not there, as when a file system is away. `has_held_files` says
    /// whether a path is known to have been a directory.
    pub fn lacks_directory(&self, has_held_files: impl Fn(&Path) -> bool) -> bool {
        let is_there = |path: &Path| path.as_os_str().is_empty() || is_directory(path);
        if self.glob.is_some() {
            let fixed = self.literal.ancestors().find(|above| !above.to_string_lossy().contains(WILDCARDS));
            return !fixed.is_none_or(is_there);
        }
        if storage::for_path(&self.text).kind(Path::new(&self.text)).is_some() {
            return false;
        }
        self.text.ends_with('/') || !self.literal.parent().is_none_or(is_there) || has_held_files(&self.literal)
    }

    /// As [`PathPattern::matches`], however the two paths are written. A `target` that ends in `/` stands for the files in it.
    pub fn would_read(&self, target: &str) -> bool {
        let (fixed, rest) = match self.glob.as_ref().map(Pattern::as_str) {
            Some(glob) => {
                let wild = glob.find(WILDCARDS).unwrap_or(0);
                glob.split_at(glob[..wild].rfind('/').map_or(0, |slash| slash + 1))
            }
            None => (self.text.as_str(), ""),
        };
        let Ok(below) = resolve(Path::new(target)).strip_prefix(resolve(Path::new(fixed))).map(Path::to_owned) else {
            return false;
        };
        let as_listed = StoredPath::new(&Path::new(fixed).join(&below));
        if !target.ends_with('/') {
            return rest.is_empty() && below.as_os_str().is_empty() || self.matches(as_listed.path());
        }
        let names = FileFormat::ALL.map(|format| format!("0000000001.{}", format.properties().extension));
        names.iter().any(|name| self.matches(&as_listed.path().join(name)))
    }

    fn contents(&self) -> Result<Contents, IoError> {
        Contents::at_path(&self.text)?.with_all_below(&|_| true)
    }

    pub fn list(&self) -> Result<Vec<ListedFile>, IoError> {
        // `ListedFile::at` leaves out what is no file, so one look at each is enough.
        let paths = if self.is_partitioned {
            self.contents().map(|all| all.files)
        } else {
            paths::expand(&self.text, |_| true)
        };
        let paths = match paths {
            Err(IoError::System { source, .. }) if storage::is_absent(&source) => Vec::new(),
            paths => paths?,
        };
        paths.iter().filter_map(|path| ListedFile::at(path, true).transpose()).collect()
    }
}

/// The regular files of a directory that `is_wanted` accepts. Those that cannot be looked at are left out.
pub fn list_directory(directory: &Path, is_wanted: impl Fn(&StoredPath) -> bool) -> Vec<ListedFile> {
    let entries = storage::for_path(directory).list(directory).unwrap_or_default().into_iter();
    let mut paths: Vec<StoredPath> = entries.map(|entry| StoredPath::new(&entry.path)).filter(is_wanted).collect();
    paths.sort_unstable();
    paths.iter().filter_map(|path| ListedFile::at(path.path(), false).ok()?).collect()
}
