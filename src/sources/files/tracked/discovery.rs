//! Discovery: one pass over a source's files, to find those that have changed or been rotated out of its paths.
//!
//! A file whose stat is as its entry has it is not opened. Any other is examined. If an entry's file is then still
//! missing, say `app.log` has a new inode, the *neighbours* in its directory are searched for it, such as `app.log.1`.
//!
//! A pass takes many system calls, and a rotation may fall between two. So it ends by checking that the files are as it
//! found them, and is repeated if they are not.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::PathBuf;

use super::compare::{ExaminedFile, Examiner};
use super::listing::{ListedFile, TrackedPaths, list_directory};
use super::offsets::{FileEntry, FileId, FileOffsets, IgnoreReason, IgnoredFile, StoredPath};
use super::probe::Prober;
use crate::storage;
use crate::support::IoError;

/// Where files never stop changing, the last pass is used, without the files that changed during it.
const ATTEMPTS: usize = 8;

pub struct Discovery<'a> {
    paths: &'a TrackedPaths,
    pub offsets: &'a FileOffsets,
    pub examiner: Examiner<'a>,
    /// The files that still give no rows, for the same reason.
    pub ignored: BTreeMap<StoredPath, IgnoredFile>,
    pub examined: Vec<ExaminedFile>,
    /// For each entry whose file has changed and been identified: the file's position in `examined`.
    pub found: HashMap<FileId, usize>,
    /// The paths from which a file has been rotated, each with the last time that a known file there was written.
    pub rotated: HashMap<StoredPath, i64>,
    /// The files that are links, whose targets may be written without any event in their directory.
    pub links: Vec<StoredPath>,
    /// Whether a file was left out because it changed during the pass.
    pub is_partial: bool,
}

impl<'a> Discovery<'a> {
    pub fn run(paths: &'a TrackedPaths, prober: &'a Prober, offsets: &'a FileOffsets) -> Result<Self, IoError> {
        let mut attempts = 0;
        loop {
            let mut discovery = Discovery {
                paths,
                offsets,
                examiner: Examiner::new(prober, offsets, paths),
                ignored: BTreeMap::new(),
                examined: Vec::new(),
                found: HashMap::new(),
                rotated: HashMap::new(),
                links: Vec::new(),
                is_partial: false,
            };
            let is_stable = discovery.pass()?;
            attempts += 1;
            if is_stable && !discovery.is_partial || attempts == ATTEMPTS {
                return Ok(discovery);
            }
        }
    }

    pub fn is_found(&self, id: FileId) -> bool {
        self.examiner.unchanged.contains(&id) || self.found.contains_key(&id)
    }

    /// Says whether no file was added, removed or renamed meanwhile, as far as that matters.
    fn pass(&mut self) -> Result<bool, IoError> {
        let files = self.list_files()?;
        self.links = files.iter().filter(|file| file.is_link).map(|file| file.path.clone()).collect();
        self.examine_changed(&files)?;
        let directories = if self.paths.tracking.by_path { BTreeSet::new() } else { self.find_rotated(&files) };
        let neighbours = self.list_neighbours(&directories, &files);
        for file in self.likely_rotations(&neighbours, &files) {
            // A file that cannot be read in this format is not one of the source's.
            let _ = self.examine(file);
        }

        let count = self.examined.len();
        self.examined.retain(|file| file.snapshot.is_still_at(file.listed.path.path()));
        self.is_partial |= self.examined.len() < count;
        self.match_by_inode();
        if self.missing().next().is_none() && neighbours.iter().all(|file| !file.is_in_source) {
            return Ok(true);
        }
        let neighbours_now = self.list_neighbours(&directories, &files);
        Ok(have_same_files(&files, &self.list_files()?) && have_same_files(&neighbours, &neighbours_now))
    }

    fn examine_changed(&mut self, files: &[ListedFile]) -> Result<(), IoError> {
        let offsets = self.offsets;
        let by_path: HashMap<_, _> = offsets.present().map(|(id, entry)| (&entry.path, (id, entry))).collect();
        let (mut changed, mut ignored_before) = (Vec::new(), Vec::new());
        for file in files {
            match (by_path.get(&file.path), offsets.ignored().get(&file.path)) {
                (Some((id, entry)), _)
                    if entry.stat == file.stat && entry.rotated_from.is_none() == file.is_in_source =>
                {
                    self.examiner.unchanged.insert(*id);
                }
                (_, Some(ignored)) if ignored.stat == file.stat => ignored_before.push((file, ignored)),
                _ => changed.push(file),
            }
        }
        for file in changed {
            self.examine(file)?;
        }
        self.match_by_inode();
        for (file, ignored) in ignored_before {
            // A copy is examined again once its original has gone or been read further.
            match ignored.reason {
                IgnoreReason::Copy { of, len } if !self.is_found(of) || offsets[of].read.len != len => {
                    self.examine(file)?
                }
                // An earlier release took a longer file for a copy.
                IgnoreReason::Copy { of, .. } if is_longer(file, &offsets[of]) => self.examine(file)?,
                _ => _ = self.ignored.insert(file.path.clone(), ignored.clone()),
            }
        }
        Ok(())
    }

    fn examine(&mut self, file: &ListedFile) -> Result<(), IoError> {
        match self.examiner.examine(file)? {
            Some(examined) => self.examined.push(examined),
            None => self.is_partial = true,
        }
        Ok(())
    }

    /// A file that has an entry's inode and content is that entry's file, whatever else has the content.
    fn match_by_inode(&mut self) {
        self.found.clear();
        for (position, file) in self.examined.iter().enumerate() {
            for id in file.matches.iter().filter(|found| found.continues()).map(|found| found.id) {
                let entry = &self.offsets[id];
                let has_inode = !entry.is_gone() && entry.stat.inode == file.listed.stat.inode;
                if has_inode && !entry.has_only_partial_row() && !self.is_found(id) {
                    self.found.insert(id, position);
                    break;
                }
            }
        }
    }

    fn missing(&self) -> impl Iterator<Item = &FileEntry> {
        self.offsets.entries().filter(|(id, entry)| !entry.is_gone() && !self.is_found(*id)).map(|(_, entry)| entry)
    }

    /// Notes the paths that no longer hold the file that they did, and gives the directories to search.
    fn find_rotated(&mut self, files: &[ListedFile]) -> BTreeSet<PathBuf> {
        let (stayed, left): (Vec<_>, Vec<_>) = self.offsets.entries().partition(|(id, entry)| {
            let now = self.found.get(id).map(|&position| &self.examined[position].listed.path);
            entry.rotated_from.is_none() && (self.examiner.unchanged.contains(id) || now == Some(&entry.path))
        });
        if left.is_empty() {
            return BTreeSet::new();
        }
        let occupied: HashSet<&StoredPath> = stayed.iter().map(|(_, entry)| &entry.path).collect();
        let listed: HashSet<&StoredPath> = files.iter().map(|file| &file.path).collect();
        for (_, entry) in left {
            let path = entry.source_path();
            if !occupied.contains(path) && (listed.contains(path) || !entry.is_gone() && self.paths.matches(path)) {
                let latest = self.rotated.entry(path.clone()).or_insert(i64::MIN);
                *latest = entry.stat.mtime.max(*latest);
            }
        }
        let missing = self.missing().filter(|entry| self.paths.matches(entry.source_path()));
        missing.map(|entry| &entry.path).chain(self.rotated.keys()).map(StoredPath::directory).collect()
    }

    /// The source's path of which this file seems to be a rotation, newer than any that was read.
    pub fn newer_rotation_of(&self, file: &ListedFile) -> Option<&StoredPath> {
        let mut rotated = self.rotated.iter();
        Some(rotated.find(|(path, latest)| file.stat.mtime > **latest && file.path.is_named_after(path))?.0)
    }

    /// The neighbours that could be a missing file under a new name, or a rotation that was missed.
    fn likely_rotations<'n>(&self, neighbours: &'n [ListedFile], files: &[ListedFile]) -> Vec<&'n ListedFile> {
        let missing: Vec<_> = self.missing().filter(|entry| self.paths.matches(entry.source_path())).collect();
        let inodes: HashSet<u64> = missing.iter().map(|entry| entry.stat.inode).collect();
        let earliest = missing.iter().map(|entry| entry.stat.mtime.min(entry.stat.ctime)).min();
        let (mut likely, mut others): (Vec<_>, Vec<_>) =
            neighbours.iter().partition(|file| inodes.contains(&file.stat.inode));
        others.retain(|file| {
            earliest.is_some_and(|earliest| file.stat.ctime >= earliest)
                || missing.iter().any(|entry| file.path.is_named_after(entry.source_path()))
                || self.newer_rotation_of(file).is_some()
        });
        if likely.is_empty() && others.is_empty() {
            return likely;
        }
        // What this program writes may look just like its input. And closing a database would drop SQLite's locks on it.
        let open = storage::for_path(neighbours[0].path.path()).open_files();
        let own = open.into_iter().chain(self.paths.never_read.lock().clone());
        let own: HashSet<_> = own.filter_map(|path| Some(ListedFile::at(&path, false).ok()??.identity())).collect();
        likely.extend(others.into_iter().filter(|file| !own.contains(&file.identity())));
        let mut taken: HashSet<_> = files.iter().map(ListedFile::identity).collect();
        likely.retain(|file| !file.is_link && taken.insert(file.identity()));
        likely
    }

    /// The files that the source names, and those that were rotated out of its paths and may still be written to.
    fn list_files(&self) -> Result<Vec<ListedFile>, IoError> {
        let mut files = self.paths.list()?;
        let in_source = files.len();
        for (_, entry) in self.offsets.present().filter(|(_, entry)| entry.rotated_from.is_some()) {
            let is_listed = files[..in_source].binary_search_by(|file| file.path.cmp(&entry.path)).is_ok();
            if !is_listed && self.paths.matches(entry.source_path()) {
                files.extend(
                    ListedFile::at(entry.path.path(), false)?.filter(|file| file.stat.inode == entry.stat.inode),
                );
            }
        }
        Ok(files)
    }

    /// The files of these directories that are not among `files`. The source may match one that has only just come.
    fn list_neighbours(&self, directories: &BTreeSet<PathBuf>, files: &[ListedFile]) -> Vec<ListedFile> {
        if directories.is_empty() {
            return Vec::new();
        }
        let listed: HashSet<&StoredPath> = files.iter().map(|file| &file.path).collect();
        let neighbours =
            directories.iter().flat_map(|directory| list_directory(directory, |path| !listed.contains(path)));
        neighbours.map(|file| ListedFile { is_in_source: self.paths.matches(&file.path), ..file }).collect()
    }
}

/// Whether a file has more bytes than a file of plain text that has been read to its end.
fn is_longer(file: &ListedFile, entry: &FileEntry) -> bool {
    entry.stat.size == entry.offset() && file.stat.size > entry.stat.size
}

fn have_same_files(before: &[ListedFile], now: &[ListedFile]) -> bool {
    before.len() == now.len() && before.iter().zip(now).all(|(a, b)| a.path == b.path && a.identity() == b.identity())
}
