//! Deciding which entry, if any, each examined file belongs to, and bringing the offsets up to date.
//!
//! An entry has at most one file. Discovery has matched those that kept their inode, and the rest go by content:
//!
//! | The file | It is |
//! | --- | --- |
//! | starts with all that was read of a missing file | that file, moved or compressed |
//! | is equal to a file that is still there, or is a prefix of that or of what was read | a copy, and is ignored |
//! | has a missing file's path and first row, and then differs | an edit, which needs `--accept-change` |
//! | is none of these | new |

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use super::compare::{ContentMatch, ExaminedFile};
use super::discovery::Discovery;
use super::fingerprint::{END_BYTES, Relation, crc_of};
use super::listing::{ListedFile, TrackedPaths};
use super::offsets::{FileEntry, FileId, FileOffsets, IgnoreReason, IgnoredFile, ReadState, StoredPath};
use super::open_file::OpenFile;
use super::probe::{DataStart, Prober};
use crate::storage::Compression;
use crate::support::IoError;

pub struct Refreshed {
    /// Whether some file needs another discovery, as one does that may be a copy of a file with rows waiting.
    pub has_undecided: bool,
    /// The files that went before all of them had been read.
    pub gone_unread: Vec<(FileId, StoredPath)>,
    pub links: Vec<StoredPath>,
    pub notices: Vec<String>,
}

enum Identity {
    Known(ContentMatch),
    Ignored(IgnoreReason),
    New(DataStart),
    /// New, in place of a file that the user has edited.
    Replaces(FileId, DataStart),
    Undecided,
    /// It is a neighbour of the source's files, and none of them.
    Unrelated,
}

/// Discovers the files, and writes what they are in the offsets. After an error the offsets are as they were.
pub fn refresh(
    paths: &TrackedPaths,
    prober: &Prober,
    offsets: &mut FileOffsets,
    accepts_change: bool,
) -> Result<Refreshed, IoError> {
    let mut discovery = Discovery::run(paths, prober, offsets)?;
    discovery.match_moved();
    let mut identities = discovery.identify();
    discovery.match_partial_rows(&mut identities);
    if !accepts_change {
        discovery.refuse_changes(&identities)?;
    }
    let missed = discovery.missed_rotations(&identities);
    let notice = |path| format!("{path} is skipped: it is a rotation that was missed");
    let notices = missed.iter().map(|(file, _)| notice(&file.listed.path)).collect();
    let skipped_until = missed.iter().map(|(file, _)| file.listed.stat.mtime).max();

    let missing: Vec<FileId> = offsets.entries().map(|(id, _)| id).filter(|&id| !discovery.is_found(id)).collect();
    let Discovery { examined, mut ignored, links, is_partial, .. } = discovery;
    let mut refreshed = Refreshed { has_undecided: is_partial, gone_unread: Vec::new(), links, notices };
    if let Some(mtime) = skipped_until {
        offsets.skip_until(mtime);
    }
    let mut added = 0;
    for (file, identity) in examined.iter().zip(identities) {
        let (path, stat) = (&file.listed.path, file.listed.stat);
        match identity {
            Identity::Known(found) => {
                refreshed.notices.extend(successor_notice(&offsets[found.id], &file.listed, found));
                offsets.update(found.id, |entry| move_entry(entry, file, found));
            }
            Identity::Ignored(reason) => _ = ignored.insert(path.clone(), IgnoredFile { stat, reason }),
            Identity::New(start) | Identity::Replaces(_, start) => {
                if let Identity::Replaces(id, _) = identity {
                    offsets.remove(id);
                    refreshed.notices.push(format!("{path} was edited, and is read as a new file"));
                }
                offsets.add(path.clone(), stat, start);
                added += 1;
            }
            Identity::Undecided => refreshed.has_undecided = true,
            Identity::Unrelated => {}
        }
    }
    // A file that is still being compressed may turn out to be a missing one.
    let cut_short = examined.iter().filter(|file| matches!(file.start, Err(IgnoreReason::CutShort)));
    let still_cut_short = ignored.iter().filter(|(_, ignored)| ignored.reason == IgnoreReason::CutShort);
    let unfinished: Vec<_> =
        cut_short.map(|file| &file.listed.path).chain(still_cut_short.map(|(path, _)| path)).collect();
    refreshed.gone_unread = mark_missing(&missing, offsets, |entry| {
        is_partial || unfinished.iter().any(|path| **path == entry.path || path.is_named_after(entry.source_path()))
    });
    // Only new files push old ones out, so that a file system that is away for a while is still known afterwards.
    if added > 0 {
        offsets.prune(2 * added);
    }
    offsets.set_ignored(ignored);
    Ok(refreshed)
}

impl Discovery<'_> {
    /// Gives each entry whose file is missing to the best of the files that continue it.
    fn match_moved(&mut self) {
        let mut claims = Vec::new();
        for (position, ExaminedFile { listed, matches, .. }) in self.examined.iter().enumerate() {
            let longest = matches.iter().map(|found| self.offsets[found.id].read.len).max();
            for found in matches {
                let (entry, Relation::Continues { more }) = (&self.offsets[found.id], found.relation) else { continue };
                let may_return = listed.is_in_source && Some(entry.read.len) == longest;
                if !entry.has_only_partial_row() && (!entry.is_gone() || may_return) {
                    let rank = (!entry.is_gone(), entry.read.len, more, entry.path == listed.path, listed.is_in_source);
                    claims.push((Reverse(rank), position, found.id));
                }
            }
        }
        claims.sort_unstable();
        let mut taken: HashSet<usize> = self.found.values().copied().collect();
        for (_, position, id) in claims {
            if !self.is_found(id) && taken.insert(position) {
                self.found.insert(id, position);
            }
        }
    }

    fn identify(&self) -> Vec<Identity> {
        let missing = self.offsets.entries().filter(|(id, entry)| !entry.is_unread() && !self.is_found(*id));
        let missing: HashMap<_, FileId> = missing.map(|(id, entry)| ((&entry.path, entry.first_row), id)).collect();
        let as_new = |file: &ExaminedFile, start: DataStart| match missing.get(&(&file.listed.path, start.first_row)) {
            Some(_) if self.is_partial => Identity::Undecided,
            Some(&id) => Identity::Replaces(id, start),
            None => Identity::New(start),
        };
        let identify = |(position, file): (usize, &ExaminedFile)| {
            let own = file.matches.iter().find(|found| self.found.get(&found.id) == Some(&position));
            match (own, file.start) {
                (Some(found), _) => Identity::Known(*found),
                (None, _) if !file.listed.is_in_source => Identity::Unrelated,
                (None, Err(reason)) => Identity::Ignored(reason),
                (None, Ok(start)) => self.as_copy(file).unwrap_or_else(|| as_new(file, start)),
            }
        };
        self.examined.iter().enumerate().map(identify).collect()
    }

    /// `None` if the file is no copy of a known file.
    fn as_copy(&self, file: &ExaminedFile) -> Option<Identity> {
        let mut identity = None;
        for found in &file.matches {
            let ContentMatch { id, relation, .. } = *found;
            let (entry, is_found) = (&self.offsets[id], self.is_found(id));
            match relation {
                Relation::Continues { more } if is_found && !entry.has_only_partial_row() => {
                    let has_grown =
                        self.found_file(id).is_some_and(|(_, found)| found.relation != Relation::Continues { more: 0 });
                    let is_copy = if more == 0 {
                        Some(true)
                    } else if has_grown || entry.state == ReadState::Waiting {
                        None
                    } else if entry.state == ReadState::CutShort {
                        Some(true)
                    } else {
                        self.has_same_rest(file, found, more)
                    };
                    match is_copy {
                        Some(true) => {
                            return Some(Identity::Ignored(IgnoreReason::Copy { of: id, len: entry.read.len }));
                        }
                        Some(false) => {}
                        None => identity = Some(Identity::Undecided),
                    }
                }
                Relation::Prefix { len, crc, has_same_end } => {
                    // Marks are sparse, so the original is read if it is there. If it is not, the same end at the same
                    // path means that something was cut out of the middle.
                    let is_cut = has_same_end && entry.path == file.listed.path;
                    let is_prefix = if is_found { self.starts_with(id, len, crc) } else { Some(!is_cut) };
                    match is_prefix {
                        Some(true) => return Some(Identity::Ignored(IgnoreReason::Prefix(id))),
                        Some(false) => {}
                        None => identity = Some(Identity::Undecided),
                    }
                }
                _ => {}
            }
        }
        identity
    }

    /// Where an entry's file is now, if it has changed.
    fn found_file(&self, id: FileId) -> Option<(&ListedFile, &ContentMatch)> {
        let file = &self.examined[*self.found.get(&id)?];
        Some((&file.listed, file.matches.iter().find(|found| found.id == id)?))
    }

    /// Opens the file of an entry that was found, and gives the start of its data.
    fn open_original(&self, id: FileId) -> Option<(OpenFile, u64)> {
        let entry = &self.offsets[id];
        let (path, start, decoding) = match self.found_file(id) {
            Some((listed, found)) => (&listed.path, found.start, found.decoding),
            None => (&entry.path, entry.start, entry.decoding),
        };
        Some((OpenFile::open_as(path, self.examiner.prober, decoding).ok()??, start))
    }

    /// Whether an entry's data starts with `len` bytes of this CRC. `None` if its file has changed again.
    fn starts_with(&self, id: FileId, len: u64, crc: u32) -> Option<bool> {
        let (opened, start) = self.open_original(id)?;
        let is_same_file = self.offsets[id].read.has_head(&opened.read_at(start, END_BYTES).ok()?);
        let actual = crc_of(&mut opened.file.open_at(start).ok()?, len).ok()?;
        if is_same_file && opened.is_intact() { Some(actual? == crc) } else { None }
    }

    /// Whether the `more` bytes that a file has after all that was read of an entry's file are in that too, as an
    /// unfinished row may be. `None` if either has changed again: a copy may have been taken after the original grew.
    fn has_same_rest(&self, file: &ExaminedFile, found: &ContentMatch, more: u64) -> Option<bool> {
        let entry = &self.offsets[found.id];
        let crc_of_rest =
            |opened: &OpenFile, start: u64| crc_of(&mut opened.file.open_at(start + entry.read.len).ok()?, more).ok();
        let (original, start) = self.open_original(found.id)?;
        let original_rest = crc_of_rest(&original, start)?;
        let stat = self.found_file(found.id).map_or(entry.stat, |(listed, _)| listed.stat);
        if original.stat() != stat || !original.is_intact() {
            return None;
        } else if original_rest.is_none() {
            return Some(false);
        }
        let copy = OpenFile::open_as(&file.listed.path, self.examiner.prober, found.decoding).ok()??;
        let rest = crc_of_rest(&copy, found.start)?;
        if copy.stat() == file.listed.stat && copy.is_intact() { Some(rest == original_rest) } else { None }
    }

    /// Part of a first row is too little to know a file by. It only says which new file to count as rotated.
    fn match_partial_rows(&mut self, identities: &mut [Identity]) {
        let mut claims = Vec::new();
        for (position, (file, identity)) in self.examined.iter().zip(&*identities).enumerate() {
            for found in file.matches.iter().filter(|found| self.offsets[found.id].has_only_partial_row()) {
                let (entry, listed) = (&self.offsets[found.id], &file.listed);
                let is_rotation =
                    listed.path.is_named_after(entry.source_path()) && listed.stat.mtime >= entry.stat.mtime;
                let is_free = matches!(identity, Identity::New(_)) || self.is_unknown_neighbour(file, identity);
                let has_inode = listed.stat.inode == entry.stat.inode;
                if is_free && (has_inode || is_rotation || listed.path == entry.path) {
                    claims.push(((!is_rotation, !has_inode, listed.stat.mtime), position, *found));
                }
            }
        }
        claims.sort_unstable_by_key(|(rank, position, _)| (*rank, *position));
        for (_, position, found) in claims {
            if !matches!(identities[position], Identity::Known(_)) && !self.is_found(found.id) {
                identities[position] = Identity::Known(found);
                self.found.insert(found.id, position);
            }
        }
    }

    fn is_unknown_neighbour(&self, file: &ExaminedFile, identity: &Identity) -> bool {
        let is_weak = |found: &ContentMatch| self.offsets[found.id].has_only_partial_row();
        matches!(identity, Identity::Unrelated) && file.start.is_ok() && file.matches.iter().all(is_weak)
    }

    /// The unknown neighbours that seem to be rotations, each with the path that it was rotated from.
    fn missed_rotations(&self, identities: &[Identity]) -> Vec<(&ExaminedFile, &StoredPath)> {
        let mut missed = Vec::new();
        for (file, identity) in self.examined.iter().zip(identities) {
            // Part of a row may be the start of a copy.
            let has_row = file.start.is_ok_and(|start| !start.is_row_partial);
            let is_accepted = Some(file.listed.stat.mtime) <= self.offsets.skipped_until();
            if has_row && !is_accepted && !self.is_partial && self.is_unknown_neighbour(file, identity) {
                missed.extend(self.newer_rotation_of(&file.listed).map(|path| (file, path)));
            }
        }
        missed
    }

    fn refuse_changes(&self, identities: &[Identity]) -> Result<(), IoError> {
        let refuse =
            |file: &ExaminedFile, message| Err(IoError::BadFile { path: file.listed.path.to_string(), message });
        if let Some(edited) = identities.iter().position(|identity| matches!(identity, Identity::Replaces(..))) {
            let advice = "put it back as it was, or give --accept-change to read it again from its start";
            let message = format!("the file was edited in the part that has already been read; {advice}");
            return refuse(&self.examined[edited], message);
        }
        let Some(&(file, path)) = self.missed_rotations(identities).first() else { return Ok(()) };
        let advice = format!("read the rotated files too with a glob, \"{path}*\", or give --accept-change to skip it");
        refuse(file, format!("a whole rotation of {path} was missed, and this file was never read; {advice}"))
    }
}

/// Tells of a new file that is taken for a deleted one, unless it is named as a rotation. It may be another delivery that
/// happens to start with the same rows.
fn successor_notice(entry: &FileEntry, listed: &ListedFile, found: ContentMatch) -> Option<String> {
    let (old, new) = (&entry.path, &listed.path);
    let has_same_stat = (entry.stat.size, entry.stat.mtime) == (listed.stat.size, listed.stat.mtime);
    let is_as_old = listed.created.map_or(has_same_stat, |created| created <= entry.stat.ctime);
    let is_renamed = entry.stat.inode == listed.stat.inode && is_as_old;
    let is_compressed = |path: &StoredPath| Compression::split_extension(&path.to_string()).1 != Compression::None;
    let is_packed = is_compressed(new) && !is_compressed(old) && found.relation == Relation::Continues { more: 0 };
    let is_rotation = !listed.is_in_source || new.is_named_after(entry.source_path()) || is_packed;
    if entry.is_unread() || old == new || is_renamed || is_rotation {
        return None;
    }
    Some(format!(
        "{new} starts with all that was read of {old}, which is gone, so only the rest of it is read; \
         if they are different files, give the source `identity: \"path\"`"
    ))
}

fn move_entry(entry: &mut FileEntry, file: &ExaminedFile, found: ContentMatch) {
    let listed = &file.listed;
    // Another path with the same name and inode is no rotation: the program may only name the directory another way.
    let is_replaced = entry.path != listed.path && entry.stat.inode != listed.stat.inode;
    entry.is_rotated |= is_replaced || entry.path.name() != listed.path.name();
    entry.rotated_from = if listed.is_in_source { None } else { Some(entry.source_path().clone()) };
    // The fingerprint of a columnar file does not say how much of it was read.
    let has_rows_left = entry.rows.is_some() && entry.state != ReadState::Read;
    let is_read = found.relation == Relation::Continues { more: 0 } && !has_rows_left;
    entry.state = if is_read { ReadState::Read } else { ReadState::Waiting };
    entry.is_rotated &= !is_read;
    (entry.path, entry.stat, entry.start) = (listed.path.clone(), listed.stat, found.start);
    (entry.decoding, entry.hole) = (found.decoding, found.probed.hole);
    if found.probed.offset == found.start {
        (entry.first_row, entry.is_row_partial) = (found.probed.first_row, found.probed.is_row_partial);
    }
}

/// Marks the entries whose files were found nowhere, and gives those that had rows left.
fn mark_missing(
    missing: &[FileId],
    offsets: &mut FileOffsets,
    may_be_found: impl Fn(&FileEntry) -> bool,
) -> Vec<(FileId, StoredPath)> {
    let next_order = offsets.gone().map(|(order, _)| order + 1).max().unwrap_or(0);
    let mut gone_unread = Vec::new();
    for &id in missing {
        let Some(entry) = offsets.get(id).filter(|entry| !entry.is_gone()) else { continue };
        if may_be_found(entry) {
            offsets.update(id, |entry| entry.state = ReadState::Lost);
            continue;
        }
        if matches!(entry.state, ReadState::Waiting | ReadState::Held(_)) {
            gone_unread.push((id, entry.path.clone()));
        }
        if entry.is_unread() {
            offsets.remove(id);
        } else {
            offsets.update(id, |entry| entry.state = ReadState::Gone(next_order));
        }
    }
    gone_unread
}
