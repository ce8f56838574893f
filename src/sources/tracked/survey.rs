//! One look at a source's files: finding those that have changed, and those that have been rotated out of its paths.
//!
//! The look takes many system calls, and a rotation may fall between two. So it ends by checking that the files are as
//! it found them, and is taken again if they are not.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use super::Source;
use super::examine::{Examined, Examiner};
use super::fingerprint::Relation;
use super::format::Format;
use super::ledger::{FileId, FileOffsets, Known, Passed, Place, Reason};
use super::listing::{Seen, list_directory};
use crate::support::IoError;

/// Where files never keep still, the last look stands, without the files that changed during it.
const ATTEMPTS: usize = 8;

#[derive(Default)]
pub struct Survey {
    /// The known files that are as they were.
    pub unchanged: HashSet<FileId>,
    /// The files that still give no rows, for the same reason.
    pub passed: BTreeMap<Place, Passed>,
    pub examined: Vec<Examined>,
    /// For known files that have only grown or been renamed: the position in `examined`.
    pub in_place: HashMap<FileId, usize>,
    /// The paths from which a file has been rotated, each with the last time that a known file there was written.
    pub rotated: HashMap<Place, i64>,
    /// The files that are links, whose targets may be written without any news from their directory.
    pub links: Vec<Place>,
    /// Whether a file was left out because it changed during the look.
    pub is_partial: bool,
}

pub fn survey(source: &Source, format: &Format, ledger: &FileOffsets) -> Result<Survey, IoError> {
    let mut attempts = 0;
    loop {
        let mut look = Look { source, format, ledger, examiner: None, survey: Survey::default() };
        let is_steady = look.take()?;
        attempts += 1;
        if is_steady && !look.survey.is_partial || attempts == ATTEMPTS {
            return Ok(look.survey);
        }
    }
}

struct Look<'a> {
    source: &'a Source,
    format: &'a Format,
    ledger: &'a FileOffsets,
    /// Made only if some file has changed.
    examiner: Option<Examiner<'a>>,
    survey: Survey,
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
        let directories = if self.source.tracking.by_path { BTreeSet::new() } else { self.find_rotated(&files) };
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
    fn list(&self) -> Result<Vec<Seen>, IoError> {
        let mut files = self.source.list()?;
        let matched = files.len();
        for known in self.ledger.files().values().filter(|known| known.is_present() && known.was.is_some()) {
            let is_listed = files[..matched].binary_search_by(|file| file.path.cmp(&known.path)).is_ok();
            if !is_listed && self.source.matches(known.home()) {
                files.extend(Seen::at(known.path.path(), false)?.filter(|file| file.stamp.inode == known.stamp.inode));
            }
        }
        Ok(files)
    }

    /// Gives back the unchanged files that gave no rows before.
    fn examine_changed<'f, 'l>(&mut self, files: &'f [Seen]) -> Result<Vec<(&'f Seen, &'l Passed)>, IoError>
    where
        Self: 'l,
    {
        let ledger = self.ledger;
        let present = ledger.files().iter().filter(|(_, known)| known.is_present());
        let at: HashMap<&Place, (FileId, &Known)> = present.map(|(&id, known)| (&known.path, (id, known))).collect();
        let mut passed = Vec::new();
        for file in files {
            match (at.get(&file.path), ledger.passed().get(&file.path)) {
                (Some((id, known)), _) if known.stamp == file.stamp && known.was.is_none() == file.is_matched => {
                    self.survey.unchanged.insert(*id);
                }
                (_, Some(before)) if before.stamp == file.stamp => passed.push((file, before)),
                _ => self.examine(file)?,
            }
        }
        Ok(passed)
    }

    fn examine(&mut self, file: &Seen) -> Result<(), IoError> {
        let by_path = self.source.tracking.by_path;
        match self.examiner.get_or_insert_with(|| Examiner::new(self.format, self.ledger, by_path)).examine(file)? {
            Some(examined) => self.survey.examined.push(examined),
            None => self.survey.is_partial = true,
        }
        Ok(())
    }

    /// A file that has a known file's inode and content is that file, whatever else has its content.
    fn match_in_place(&mut self) {
        let Survey { unchanged, examined, in_place, .. } = &mut self.survey;
        in_place.clear();
        for (position, file) in examined.iter().enumerate() {
            let is_itself = |id: &FileId| {
                let known = &self.ledger.files()[id];
                let is_free = !known.is_gone() && !unchanged.contains(id) && !in_place.contains_key(id);
                is_free && known.stamp.inode == file.seen.stamp.inode && !known.is_unread_stub()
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

    fn missing(&self) -> impl Iterator<Item = &Known> {
        self.ledger.files().iter().filter(|(id, known)| !known.is_gone() && !self.is_found(**id)).map(|(_, it)| it)
    }

    fn is_still_passed(&self, passed: &Passed) -> bool {
        let Reason::Copy { of, len } = passed.reason else { return true };
        self.is_found(of) && self.ledger.files()[&of].read.len == len
    }

    /// Notes the paths that no longer hold the file that they did, and gives the directories to search.
    fn find_rotated(&mut self, files: &[Seen]) -> BTreeSet<PathBuf> {
        let stays = |id: &FileId, known: &Known| {
            let now = self.survey.in_place.get(id).map(|&position| &self.survey.examined[position].seen.path);
            known.was.is_none() && (self.survey.unchanged.contains(id) || now == Some(&known.path))
        };
        let (stayed, left): (Vec<_>, Vec<_>) = self.ledger.files().iter().partition(|(id, known)| stays(id, known));
        if left.is_empty() {
            return BTreeSet::new();
        }
        let occupied: HashSet<&Place> = stayed.iter().map(|(_, known)| &known.path).collect();
        let listed: HashSet<&Place> = files.iter().map(|file| &file.path).collect();
        let mut rotated: HashMap<Place, i64> = HashMap::new();
        for (_, known) in left.iter().filter(|(_, known)| !occupied.contains(known.home())) {
            if listed.contains(known.home()) || !known.is_gone() && self.source.matches(known.home()) {
                let latest = rotated.entry(known.home().clone()).or_insert(i64::MIN);
                *latest = known.stamp.mtime.max(*latest);
            }
        }
        let sought = self.missing().filter(|known| self.source.matches(known.home())).map(|known| &known.path);
        let directories = sought.chain(rotated.keys()).map(Place::directory).collect();
        self.survey.rotated = rotated;
        directories
    }

    /// Opens those that could be a missing file under a new name, or a rotation that was missed.
    fn examine_beside(&mut self, beside: &[Seen], files: &[Seen]) {
        let missing: Vec<&Known> = self.missing().filter(|known| self.source.matches(known.home())).collect();
        let inodes: HashSet<u64> = missing.iter().map(|known| known.stamp.inode).collect();
        let earliest = missing.iter().map(|known| known.stamp.mtime.min(known.stamp.ctime)).min();
        let is_candidate = |file: &&Seen| {
            let is_newer =
                |(home, latest): (&Place, &i64)| file.path.is_named_after(home) && file.stamp.mtime > *latest;
            earliest.is_some_and(|earliest| file.stamp.ctime >= earliest)
                || missing.iter().any(|known| file.path.is_named_after(known.home()))
                || self.survey.rotated.iter().any(is_newer)
        };
        let (renamed, others): (Vec<&Seen>, Vec<&Seen>) =
            beside.iter().partition(|it| inodes.contains(&it.stamp.inode));
        let others: Vec<&Seen> = others.into_iter().filter(is_candidate).collect();
        if renamed.is_empty() && others.is_empty() {
            return;
        }
        let own = self.own_files();
        let mut taken: HashSet<(u64, u64)> = files.iter().map(Seen::identity).collect();
        let others = others.into_iter().filter(|file| !own.contains(&file.identity()));
        for file in renamed.into_iter().chain(others).filter(|file| !file.is_link && taken.insert(file.identity())) {
            // A file that cannot be read in this format is none of ours.
            let _ = self.examine(file);
        }
    }

    /// What this program writes may look just like its input. And closing a database would drop SQLite's locks on it.
    fn own_files(&self) -> HashSet<(u64, u64)> {
        let open = fs::read_dir("/dev/fd").into_iter().flatten().flatten().map(|entry| entry.path());
        let paths = open.chain(self.source.never_read.lock().clone());
        paths.filter_map(|path| fs::metadata(path).ok()).map(|file| (file.dev(), file.ino())).collect()
    }

    /// The files of these directories that are not among `files`. The source may match one that has only just come.
    fn list_beside(&self, directories: &BTreeSet<PathBuf>, files: &[Seen]) -> Vec<Seen> {
        if directories.is_empty() {
            return Vec::new();
        }
        let listed: HashSet<&Place> = files.iter().map(|file| &file.path).collect();
        let beside = directories.iter().flat_map(|directory| list_directory(directory, |path| !listed.contains(path)));
        beside.map(|file| Seen { is_matched: self.source.matches(&file.path), ..file }).collect()
    }
}

fn have_same_files(before: &[Seen], now: &[Seen]) -> bool {
    let is_same = |(a, b): (&Seen, &Seen)| a.path == b.path && a.identity() == b.identity();
    before.len() == now.len() && before.iter().zip(now).all(is_same)
}
