//! One look at a source's files: finding those that have changed, and those that have been rotated out of its paths.
//!
//! The look takes many system calls, and a rotation may fall between two. So it ends by checking that the files are as
//! it found them, and is taken again if they are not.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::PathBuf;

use super::compare::{Examined, Examiner};
use super::fingerprint::Relation;
use super::listing::{ListedFile, TrackedPaths, list_directory};
use super::offsets::{FileId, FileOffsets, IgnoredFile, Reason, StoredPath, TrackedFile};
use super::probe::Prober;
use crate::storage;
use crate::support::IoError;

/// Where files never keep still, the last look stands, without the files that changed during it.
const ATTEMPTS: usize = 8;

#[derive(Default)]
pub struct FileDiscovery {
    /// The known files that are as they were.
    pub unchanged: HashSet<FileId>,
    /// The files that still give no rows, for the same reason.
    pub passed: BTreeMap<StoredPath, IgnoredFile>,
    pub examined: Vec<Examined>,
    /// For known files that have only grown or been renamed: the position in `examined`.
    pub in_place: HashMap<FileId, usize>,
    /// The paths from which a file has been rotated, each with the last time that a known file there was written.
    pub rotated: HashMap<StoredPath, i64>,
    /// The files that are links, whose targets may be written without any news from their directory.
    pub links: Vec<StoredPath>,
    /// Whether a file was left out because it changed during the look.
    pub is_partial: bool,
}

pub fn discover(paths: &TrackedPaths, prober: &Prober, offsets: &FileOffsets) -> Result<FileDiscovery, IoError> {
    let mut attempts = 0;
    loop {
        let mut look = Look { paths, prober, offsets, examiner: None, survey: FileDiscovery::default() };
        let is_steady = look.take()?;
        attempts += 1;
        if is_steady && !look.survey.is_partial || attempts == ATTEMPTS {
            return Ok(look.survey);
        }
    }
}

struct Look<'a> {
    paths: &'a TrackedPaths,
    prober: &'a Prober,
    offsets: &'a FileOffsets,
    /// Made only if some file has changed.
    examiner: Option<Examiner<'a>>,
    survey: FileDiscovery,
}

impl Look<'_> {
    /// Says whether no file was added, removed or renamed meanwhile, as far as that matters.
    fn take(&mut self) -> Result<bool, IoError> {
        let files = self.list()?;
        self.survey.links = files.iter().filter(|file| file.is_link).map(|file| file.path.clone()).collect();
        let passed = self.examine_changed(&files)?;
        self.match_in_place();
        for (file, passed) in passed {
            if self.is_still_passed(passed) {
                self.survey.passed.insert(file.path.clone(), passed.clone());
            } else {
                self.examine(file)?;
            }
        }
        let directories = if self.paths.tracking.by_path { BTreeSet::new() } else { self.find_rotated(&files) };
        let beside = self.list_beside(&directories, &files);
        self.examine_beside(&beside, &files);

        let count = self.survey.examined.len();
        self.survey.examined.retain(|file| file.witness.is_at(&file.seen.path));
        self.survey.is_partial |= self.survey.examined.len() < count;
        self.match_in_place();
        if self.missing().next().is_none() && beside.iter().all(|file| !file.is_matched) {
            return Ok(true);
        }
        let beside_now = self.list_beside(&directories, &files);
        Ok(have_same_files(&files, &self.list()?) && have_same_files(&beside, &beside_now))
    }

    /// The files that the source names, and those that were rotated out of its paths and may still be written to.
    fn list(&self) -> Result<Vec<ListedFile>, IoError> {
        let mut files = self.paths.list()?;
        let matched = files.len();
        for known in self.offsets.files().values().filter(|known| known.is_present() && known.was.is_some()) {
            let is_listed = files[..matched].binary_search_by(|file| file.path.cmp(&known.path)).is_ok();
            if !is_listed && self.paths.matches(known.home()) {
                files.extend(
                    ListedFile::at(known.path.path(), false)?.filter(|file| file.stat.inode == known.stat.inode),
                );
            }
        }
        Ok(files)
    }

    /// Gives back the unchanged files that gave no rows before.
    fn examine_changed<'f, 'l>(
        &mut self,
        files: &'f [ListedFile],
    ) -> Result<Vec<(&'f ListedFile, &'l IgnoredFile)>, IoError>
    where
        Self: 'l,
    {
        let offsets = self.offsets;
        let present = offsets.files().iter().filter(|(_, known)| known.is_present());
        let at: HashMap<&StoredPath, (FileId, &TrackedFile)> =
            present.map(|(&id, known)| (&known.path, (id, known))).collect();
        let mut passed = Vec::new();
        for file in files {
            match (at.get(&file.path), offsets.passed().get(&file.path)) {
                (Some((id, known)), _) if known.stat == file.stat && known.was.is_none() == file.is_matched => {
                    self.survey.unchanged.insert(*id);
                }
                (_, Some(before)) if before.stat == file.stat => passed.push((file, before)),
                _ => self.examine(file)?,
            }
        }
        Ok(passed)
    }

    fn examine(&mut self, file: &ListedFile) -> Result<(), IoError> {
        let by_path = self.paths.tracking.by_path;
        match self.examiner.get_or_insert_with(|| Examiner::new(self.prober, self.offsets, by_path)).examine(file)? {
            Some(examined) => self.survey.examined.push(examined),
            None => self.survey.is_partial = true,
        }
        Ok(())
    }

    /// A file that has a known file's inode and content is that file, whatever else has its content.
    fn match_in_place(&mut self) {
        let FileDiscovery { unchanged, examined, in_place, .. } = &mut self.survey;
        in_place.clear();
        for (position, file) in examined.iter().enumerate() {
            let is_itself = |id: &FileId| {
                let known = &self.offsets.files()[id];
                let is_free = !known.is_gone() && !unchanged.contains(id) && !in_place.contains_key(id);
                is_free && known.stat.inode == file.seen.stat.inode && !known.is_unread_stub()
            };
            let continued = file.likenesses.iter().filter(|it| matches!(it.relation, Relation::Continues { .. }));
            if let Some(id) = continued.map(|likeness| likeness.id).find(is_itself) {
                in_place.insert(id, position);
            }
        }
    }

    fn is_found(&self, id: FileId) -> bool {
        self.survey.unchanged.contains(&id) || self.survey.in_place.contains_key(&id)
    }

    fn missing(&self) -> impl Iterator<Item = &TrackedFile> {
        self.offsets.files().iter().filter(|(id, known)| !known.is_gone() && !self.is_found(**id)).map(|(_, it)| it)
    }

    fn is_still_passed(&self, passed: &IgnoredFile) -> bool {
        let Reason::Copy { of, len } = passed.reason else { return true };
        self.is_found(of) && self.offsets.files()[&of].read.len == len
    }

    /// Notes the paths that no longer hold the file that they did, and gives the directories to search.
    fn find_rotated(&mut self, files: &[ListedFile]) -> BTreeSet<PathBuf> {
        let stays = |id: &FileId, known: &TrackedFile| {
            let now = self.survey.in_place.get(id).map(|&position| &self.survey.examined[position].seen.path);
            known.was.is_none() && (self.survey.unchanged.contains(id) || now == Some(&known.path))
        };
        let (stayed, left): (Vec<_>, Vec<_>) = self.offsets.files().iter().partition(|(id, known)| stays(id, known));
        if left.is_empty() {
            return BTreeSet::new();
        }
        let occupied: HashSet<&StoredPath> = stayed.iter().map(|(_, known)| &known.path).collect();
        let listed: HashSet<&StoredPath> = files.iter().map(|file| &file.path).collect();
        let mut rotated: HashMap<StoredPath, i64> = HashMap::new();
        for (_, known) in left.iter().filter(|(_, known)| !occupied.contains(known.home())) {
            if listed.contains(known.home()) || !known.is_gone() && self.paths.matches(known.home()) {
                let latest = rotated.entry(known.home().clone()).or_insert(i64::MIN);
                *latest = known.stat.mtime.max(*latest);
            }
        }
        let sought = self.missing().filter(|known| self.paths.matches(known.home())).map(|known| &known.path);
        let directories = sought.chain(rotated.keys()).map(StoredPath::directory).collect();
        self.survey.rotated = rotated;
        directories
    }

    /// Opens those that could be a missing file under a new name, or a rotation that was missed.
    fn examine_beside(&mut self, beside: &[ListedFile], files: &[ListedFile]) {
        let missing: Vec<&TrackedFile> = self.missing().filter(|known| self.paths.matches(known.home())).collect();
        let inodes: HashSet<u64> = missing.iter().map(|known| known.stat.inode).collect();
        let earliest = missing.iter().map(|known| known.stat.mtime.min(known.stat.ctime)).min();
        let is_candidate = |file: &&ListedFile| {
            let is_newer =
                |(home, latest): (&StoredPath, &i64)| file.path.is_named_after(home) && file.stat.mtime > *latest;
            earliest.is_some_and(|earliest| file.stat.ctime >= earliest)
                || missing.iter().any(|known| file.path.is_named_after(known.home()))
                || self.survey.rotated.iter().any(is_newer)
        };
        let (renamed, others): (Vec<&ListedFile>, Vec<&ListedFile>) =
            beside.iter().partition(|it| inodes.contains(&it.stat.inode));
        let others: Vec<&ListedFile> = others.into_iter().filter(is_candidate).collect();
        if renamed.is_empty() && others.is_empty() {
            return;
        }
        let own = self.own_files(&beside[0]);
        let mut taken: HashSet<(u64, u64)> = files.iter().map(ListedFile::identity).collect();
        let others = others.into_iter().filter(|file| !own.contains(&file.identity()));
        for file in renamed.into_iter().chain(others).filter(|file| !file.is_link && taken.insert(file.identity())) {
            // A file that cannot be read in this format is none of ours.
            let _ = self.examine(file);
        }
    }

    /// What this program writes may look just like its input. And closing a database would drop SQLite's locks on it.
    fn own_files(&self, neighbour: &ListedFile) -> HashSet<(u64, u64)> {
        let open = storage::for_path(neighbour.path.path()).open_files();
        let paths = open.into_iter().chain(self.paths.never_read.lock().clone());
        paths.filter_map(|path| Some(ListedFile::at(&path, false).ok()??.identity())).collect()
    }

    /// The files of these directories that are not among `files`. The source may match one that has only just come.
    fn list_beside(&self, directories: &BTreeSet<PathBuf>, files: &[ListedFile]) -> Vec<ListedFile> {
        if directories.is_empty() {
            return Vec::new();
        }
        let listed: HashSet<&StoredPath> = files.iter().map(|file| &file.path).collect();
        let beside = directories.iter().flat_map(|directory| list_directory(directory, |path| !listed.contains(path)));
        beside.map(|file| ListedFile { is_matched: self.paths.matches(&file.path), ..file }).collect()
    }
}

fn have_same_files(before: &[ListedFile], now: &[ListedFile]) -> bool {
    let is_same = |(a, b): (&ListedFile, &ListedFile)| a.path == b.path && a.identity() == b.identity();
    before.len() == now.len() && before.iter().zip(now).all(is_same)
}
