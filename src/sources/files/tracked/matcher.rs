//! Deciding what each file of a survey is, and writing that in the offsets.

use std::cmp::Reverse;
use std::collections::HashMap;

use super::compare::{Examined, Likeness, Start, starts_with};
use super::discovery::FileDiscovery;
use super::fingerprint::{Fingerprint, Relation};
use super::offsets::{FileId, FileOffsets, IgnoredFile, ReadState, Reason, StoredPath, TrackedFile};
use super::probe::Prober;
use crate::support::IoError;

#[derive(Default)]
pub struct Outcome {
    /// Whether some file needs another survey, as one does that may be a copy of a file with rows waiting.
    pub has_undecided: bool,
    /// The files that went before all of them had been read.
    pub gone_unread: Vec<(FileId, TrackedFile)>,
    pub notices: Vec<String>,
}

enum Verdict {
    Is(Likeness),
    Passed(Reason),
    New(Start),
    /// New, in place of a file that the user has edited.
    Replaces(FileId, Start),
    Undecided,
    /// It is beside the source's files, and none of them.
    Stranger,
}

/// After an error the offsets is as it was.
pub fn identify(
    mut survey: FileDiscovery,
    prober: &Prober,
    offsets: &mut FileOffsets,
    accepts_change: bool,
) -> Result<Outcome, IoError> {
    let mut judge = FileMatcher { survey: &survey, prober, offsets, found: survey.in_place.clone() };
    judge.find_moved();
    let mut verdicts = judge.verdicts();
    judge.find_stubs(&mut verdicts);
    let missed = judge.missed_rotations(&verdicts);
    if !accepts_change {
        refuse_changes(&survey.examined, &verdicts, &missed)?;
    }

    let mut outcome = Outcome::default();
    let skipped =
        |(file, _): &(&Examined, _)| format!("{} is skipped: it is a rotation that was missed", file.seen.path);
    outcome.notices.extend(missed.iter().map(skipped));
    let skipped_until = missed.iter().map(|(file, _)| file.seen.stat.mtime).max();
    let missing: Vec<FileId> = offsets.files().keys().copied().filter(|&id| !judge.is_found(id)).collect();
    skipped_until.into_iter().for_each(|mtime| offsets.skip_until(mtime));

    let mut added = 0;
    for (file, verdict) in survey.examined.iter().zip(verdicts) {
        match verdict {
            Verdict::Is(likeness) => offsets.update(likeness.id, |known| move_to(known, file, likeness)),
            Verdict::Passed(reason) => {
                survey.passed.insert(file.seen.path.clone(), IgnoredFile { stat: file.seen.stat, reason });
            }
            Verdict::New(start) | Verdict::Replaces(_, start) => {
                if let Verdict::Replaces(id, _) = verdict {
                    offsets.forget(id);
                    outcome.notices.push(format!("{} was edited, and is read as a new file", file.seen.path));
                }
                offsets.add(new_file(file, start));
                added += 1;
            }
            Verdict::Undecided => outcome.has_undecided = true,
            Verdict::Stranger => {}
        }
    }
    give_up(&missing, &survey, offsets, &mut outcome);
    // Only new files push old ones out, so that a file system that is away for a while is still known afterwards.
    if added > 0 {
        offsets.prune(2 * added);
    }
    offsets.set_passed(survey.passed);
    Ok(outcome)
}

struct FileMatcher<'a> {
    survey: &'a FileDiscovery,
    prober: &'a Prober,
    offsets: &'a FileOffsets,
    /// For each known file that has changed, its position among the examined ones.
    found: HashMap<FileId, usize>,
}

impl<'a> FileMatcher<'a> {
    fn known(&self, id: FileId) -> &'a TrackedFile {
        &self.offsets.files()[&id]
    }

    fn is_found(&self, id: FileId) -> bool {
        self.found.contains_key(&id) || self.survey.unchanged.contains(&id)
    }

    /// Gives each known file that is missing to the best of the files that continue it.
    fn find_moved(&mut self) {
        let mut claims = Vec::new();
        for (position, file) in self.survey.examined.iter().enumerate() {
            let longest = file.likenesses.iter().map(|likeness| self.known(likeness.id).read.len).max();
            for likeness in &file.likenesses {
                let (known, Relation::Continues { more }) = (self.known(likeness.id), likeness.relation) else {
                    continue;
                };
                let may_return = file.seen.is_matched && Some(known.read.len) == longest;
                if !known.is_unread_stub() && (!known.is_gone() || may_return) {
                    let rank =
                        (!known.is_gone(), known.read.len, more, known.path == file.seen.path, file.seen.is_matched);
                    claims.push((Reverse(rank), position, likeness.id));
                }
            }
        }
        claims.sort_unstable();
        let mut is_taken = vec![false; self.survey.examined.len()];
        self.found.values().for_each(|&position| is_taken[position] = true);
        for (_, position, id) in claims {
            if !is_taken[position] && !self.is_found(id) {
                is_taken[position] = true;
                self.found.insert(id, position);
            }
        }
    }

    fn verdicts(&self) -> Vec<Verdict> {
        let missing = self.offsets.files().iter().filter(|(id, known)| !known.is_unread() && !self.is_found(**id));
        let missing: HashMap<_, FileId> = missing.map(|(&id, known)| ((&known.path, known.first_row), id)).collect();
        let as_new = |file: &Examined, start: Start| match missing.get(&(&file.seen.path, start.first_row)) {
            Some(_) if self.survey.is_partial => Verdict::Undecided,
            Some(&id) => Verdict::Replaces(id, start),
            None => Verdict::New(start),
        };
        let verdict = |(position, file): (usize, &Examined)| {
            let itself = file.likenesses.iter().find(|likeness| self.found.get(&likeness.id) == Some(&position));
            match (itself, file.rows) {
                (Some(likeness), _) => Verdict::Is(*likeness),
                (None, _) if !file.seen.is_matched => Verdict::Stranger,
                (None, Err(reason)) => Verdict::Passed(reason),
                (None, Ok(start)) => self.as_copy(file).unwrap_or_else(|| as_new(file, start)),
            }
        };
        self.survey.examined.iter().enumerate().map(verdict).collect()
    }

    fn as_copy(&self, file: &Examined) -> Option<Verdict> {
        let mut verdict = None;
        for &Likeness { id, relation, .. } in &file.likenesses {
            let known = self.known(id);
            match relation {
                Relation::Continues { more } if self.is_found(id) && !known.is_unread_stub() => {
                    let has_rows_waiting = known.state == ReadState::Waiting || self.has_more(id);
                    if more == 0 || !has_rows_waiting {
                        return Some(Verdict::Passed(Reason::Copy { of: id, len: known.read.len }));
                    }
                    verdict = Some(Verdict::Undecided);
                }
                Relation::Beginning { len, crc, has_same_end } => {
                    // Marks are sparse, so the file itself is asked if it is there. If it is not, the same end in
                    // the same place means that something was cut out of the middle.
                    let is_cut = has_same_end && known.path == file.seen.path;
                    match if self.is_found(id) { self.starts_with(id, len, crc) } else { Some(!is_cut) } {
                        Some(true) => return Some(Verdict::Passed(Reason::Beginning(id))),
                        Some(false) => {}
                        None => verdict = Some(Verdict::Undecided),
                    }
                }
                _ => {}
            }
        }
        verdict
    }

    fn likeness(&self, id: FileId) -> Option<(&'a Examined, Likeness)> {
        let file = &self.survey.examined[*self.found.get(&id)?];
        Some((file, *file.likenesses.iter().find(|likeness| likeness.id == id)?))
    }

    fn has_more(&self, id: FileId) -> bool {
        self.likeness(id).is_some_and(|(_, likeness)| likeness.relation != Relation::Continues { more: 0 })
    }

    fn starts_with(&self, id: FileId, len: u64, crc: u32) -> Option<bool> {
        let known = self.known(id);
        let moved = self.likeness(id).map(|(file, likeness)| (&file.seen.path, likeness.start));
        starts_with(self.prober, known, moved.unwrap_or((&known.path, known.start)), len, crc)
    }

    /// Half a first row is too little to know a file by. It only says which new file to count as rotated.
    fn find_stubs(&mut self, verdicts: &mut [Verdict]) {
        let mut claims = Vec::new();
        for (position, file) in self.survey.examined.iter().enumerate() {
            for likeness in file.likenesses.iter().filter(|likeness| self.known(likeness.id).is_unread_stub()) {
                let (known, seen) = (self.known(likeness.id), &file.seen);
                let is_rotation = seen.path.is_named_after(known.home()) && seen.stat.mtime >= known.stat.mtime;
                let is_free =
                    matches!(verdicts[position], Verdict::New(_)) || self.is_unknown(file, &verdicts[position]);
                let has_inode = seen.stat.inode == known.stat.inode;
                if is_free && (has_inode || is_rotation || seen.path == known.path) {
                    claims.push(((!is_rotation, !has_inode, seen.stat.mtime), position, *likeness));
                }
            }
        }
        claims.sort_unstable_by_key(|(rank, position, _)| (*rank, *position));
        for (_, position, likeness) in claims {
            if !matches!(verdicts[position], Verdict::Is(_)) && !self.is_found(likeness.id) {
                verdicts[position] = Verdict::Is(likeness);
                self.found.insert(likeness.id, position);
            }
        }
    }

    fn is_unknown(&self, file: &Examined, verdict: &Verdict) -> bool {
        let is_weak = |likeness: &Likeness| self.known(likeness.id).is_unread_stub();
        matches!(verdict, Verdict::Stranger) && file.rows.is_ok() && file.likenesses.iter().all(is_weak)
    }

    /// The unknown files that are named after one of the source's, and newer than what was read there.
    fn missed_rotations(&self, verdicts: &[Verdict]) -> Vec<(&'a Examined, String)> {
        let missed = |(file, verdict): (&'a Examined, &Verdict)| {
            let mtime = file.seen.stat.mtime;
            // Half a row may be the start of a copy.
            let has_row = file.rows.is_ok_and(|start| !start.is_stub);
            let is_news = has_row && !self.survey.is_partial && Some(mtime) > self.offsets.skipped_until();
            let mut homes = self.survey.rotated.iter().filter(|_| is_news && self.is_unknown(file, verdict));
            let (home, _) = homes.find(|(home, latest)| mtime > **latest && file.seen.path.is_named_after(home))?;
            Some((file, home.to_string()))
        };
        self.survey.examined.iter().zip(verdicts).filter(|(file, _)| !file.seen.is_matched).filter_map(missed).collect()
    }
}

fn refuse_changes(files: &[Examined], verdicts: &[Verdict], missed: &[(&Examined, String)]) -> Result<(), IoError> {
    let refuse = |file: &Examined, message| Err(IoError::BadFile { path: file.seen.path.to_string(), message });
    if let Some((file, _)) = files.iter().zip(verdicts).find(|(_, verdict)| matches!(verdict, Verdict::Replaces(..))) {
        let advice = "put it back as it was, or give --accept-change to read it again from its start";
        return refuse(file, format!("the file was edited in the part that has already been read; {advice}"));
    }
    let Some((file, home)) = missed.first() else { return Ok(()) };
    let advice = format!("read the rotated files too with a glob, \"{home}*\", or give --accept-change to skip it");
    refuse(file, format!("a whole rotation of {home} was missed, and this file was never read; {advice}"))
}

fn new_file(file: &Examined, Start { offset, first_row, is_stub }: Start) -> TrackedFile {
    TrackedFile {
        path: file.seen.path.clone(),
        was: None,
        stat: file.seen.stat,
        state: ReadState::Waiting,
        start: offset,
        first_row,
        is_stub,
        is_rotated: false,
        read: Fingerprint::default(),
        rows: None,
    }
}

fn move_to(known: &mut TrackedFile, file: &Examined, likeness: Likeness) {
    let seen = &file.seen;
    // The same file may only have been spelled another way.
    let is_replaced = known.path != seen.path && known.stat.inode != seen.stat.inode;
    known.is_rotated |= is_replaced || known.path.name() != seen.path.name();
    known.was = (!seen.is_matched).then(|| known.home().clone());
    // The fingerprint of a columnar file does not say how much of it was read.
    let has_rows_left = known.rows.is_some() && known.state != ReadState::Read;
    let is_read = likeness.relation == Relation::Continues { more: 0 } && !has_rows_left;
    known.state = if is_read { ReadState::Read } else { ReadState::Waiting };
    known.is_rotated &= !is_read;
    (known.path, known.stat, known.start) = (seen.path.clone(), seen.stat, likeness.start);
    if let Some(start) = file.rows.ok().filter(|start| start.offset == likeness.start) {
        (known.first_row, known.is_stub) = (start.first_row, start.is_stub);
    }
}

/// Marks the known files that were found nowhere.
fn give_up(missing: &[FileId], survey: &FileDiscovery, offsets: &mut FileOffsets, outcome: &mut Outcome) {
    let order = |known: &TrackedFile| if let ReadState::Gone(order) = known.state { order + 1 } else { 0 };
    let next_order = offsets.files().values().map(order).max().unwrap_or(0);
    let examined = survey.examined.iter().filter(|file| matches!(file.rows, Err(Reason::CutShort)));
    let passed = survey.passed.iter().filter(|(_, passed)| passed.reason == Reason::CutShort);
    let unfinished: Vec<_> = examined.map(|file| &file.seen.path).chain(passed.map(|(path, _)| path)).collect();
    for &id in missing {
        let Some(known) = offsets.files().get(&id).filter(|known| !known.is_gone()) else { continue };
        let may_be_it = |path: &&StoredPath| **path == known.path || path.is_named_after(known.home());
        if survey.is_partial || unfinished.iter().any(may_be_it) {
            offsets.update(id, |known| known.state = ReadState::Lost);
            continue;
        }
        if matches!(known.state, ReadState::Waiting | ReadState::Held(_)) {
            outcome.gone_unread.push((id, known.clone()));
        }
        if known.is_unread() {
            offsets.forget(id);
        } else {
            offsets.update(id, |known| known.state = ReadState::Gone(next_order));
        }
    }
}
