//! Examining a file that is new or has changed: opening it, and comparing its content with the entries.
//!
//! Only the entries that share its path, inode or first row are compared. A file that has merely grown is checked at the
//! two ends of what was read, and any other in every byte. The result is evidence, from which the `matcher` decides.

use std::collections::HashMap;
use std::io::{self, Read};

use super::fingerprint::{END_BYTES, Fingerprint, FirstRow, Relation};
use super::listing::ListedFile;
use super::offsets::{FileEntry, FileId, FileOffsets, IgnoreReason, ReadState, StoredPath};
use super::open_file::{OpenFile, Snapshot};
use super::probe::{DataStart, Probe, Prober};
use crate::formats::Body;
use crate::support::IoError;

/// What was learnt of a file. It is no longer open.
pub struct ExaminedFile {
    /// With its stat as of the opening.
    pub listed: ListedFile,
    pub snapshot: Snapshot,
    pub start: Result<DataStart, IgnoreReason>,
    /// The entries that it shares content with. None is [`Relation::Differs`].
    pub matches: Vec<ContentMatch>,
}

#[derive(Clone, Copy)]
pub struct ContentMatch {
    pub id: FileId,
    pub relation: Relation,
    /// Where the entry's data starts in the examined file.
    pub start: u64,
}

impl ContentMatch {
    pub fn continues(&self) -> bool {
        matches!(self.relation, Relation::Continues { .. })
    }
}

/// What a file and an entry must share to be worth comparing.
#[derive(PartialEq, Eq, Hash)]
enum Key<'a> {
    Path(&'a StoredPath),
    Inode(u64),
    FirstRow(FirstRow),
    /// An entry with only part of a row is compared with every file.
    Any,
}

pub struct Examiner<'a> {
    pub prober: &'a Prober,
    offsets: &'a FileOffsets,
    by_path: bool,
    /// Empty until it is needed, since most polls find no file to examine.
    index: HashMap<Key<'a>, Vec<FileId>>,
}

impl<'a> Examiner<'a> {
    pub fn new(prober: &'a Prober, offsets: &'a FileOffsets, by_path: bool) -> Examiner<'a> {
        Examiner { prober, offsets, by_path, index: HashMap::new() }
    }

    /// `None` if the file was taken away or truncated meanwhile.
    pub fn examine(&mut self, listed: &ListedFile) -> Result<Option<ExaminedFile>, IoError> {
        let opened = match OpenFile::open(&listed.path, self.prober)? {
            Some(opened) if opened.stat().inode == listed.stat.inode => opened,
            _ => return Ok(None),
        };
        let listed = ListedFile { stat: opened.stat(), ..listed.clone() };
        let compared = self.prober.probe_new(&opened).and_then(|probe| match probe {
            Ok(probe) => Ok((Ok(probe.start), self.find_matches(&listed, &probe)?)),
            Err(reason) => Ok((Err(reason), Vec::new())),
        });
        let compared = match compared {
            Err(IoError::BadFile { .. }) if opened.ends_early() => Ok((Err(IgnoreReason::CutShort), Vec::new())),
            compared => compared,
        };
        if !opened.is_intact() {
            return Ok(None);
        }
        let (start, matches) = compared?;
        Ok(Some(ExaminedFile { listed, snapshot: opened.snapshot, start, matches }))
    }

    fn find_matches(&mut self, listed: &ListedFile, probe: &Probe) -> Result<Vec<ContentMatch>, IoError> {
        let mut matches = Vec::new();
        for id in self.candidates(listed, probe.start.first_row) {
            let (entry, mut start) = (&self.offsets[id], probe.start.offset);
            let mut relation = relate(entry, listed, probe, start)?;
            // As a file grows, more of it may show that its data starts elsewhere. The entry's position still holds.
            if relation == Relation::Differs && entry.start != start && !entry.is_unread() {
                start = entry.start;
                relation = relate(entry, listed, probe, start)?;
            }
            let found = ContentMatch { id, relation, start };
            let is_in_place = !entry.is_gone() && entry.stat.inode == listed.stat.inode && entry.path == listed.path;
            if found.continues() && is_in_place && !entry.has_only_partial_row() {
                return Ok(vec![found]);
            } else if relation != Relation::Differs {
                matches.push(found);
            }
        }
        Ok(matches)
    }

    /// The entries with the file's inode come first, and newer entries before older ones.
    fn candidates(&mut self, listed: &ListedFile, first_row: FirstRow) -> Vec<FileId> {
        if self.index.is_empty() {
            for (id, entry) in self.offsets.entries() {
                let mut add = |key| self.index.entry(key).or_default().push(id);
                add(Key::Path(&entry.path));
                add(if entry.has_only_partial_row() { Key::Any } else { Key::FirstRow(entry.first_row) });
                if !entry.is_gone() {
                    add(Key::Inode(entry.stat.inode));
                }
            }
        }
        let keys = [Key::Path(&listed.path), Key::Inode(listed.stat.inode), Key::FirstRow(first_row), Key::Any];
        let keys = if self.by_path { &keys[..1] } else { &keys };
        let mut ids: Vec<FileId> = keys.iter().filter_map(|key| self.index.get(key)).flatten().copied().collect();
        ids.sort_unstable_by_key(|&id| (self.offsets[id].stat.inode != listed.stat.inode, !id));
        ids.dedup();
        ids
    }
}

/// How a file's content from `start` on compares with what was read of an entry's file.
fn relate(entry: &FileEntry, listed: &ListedFile, probe: &Probe, start: u64) -> Result<Relation, IoError> {
    let has_first_row = entry.first_row == probe.start.first_row;
    if entry.is_unread() {
        let is_alike = has_first_row || entry.is_row_partial && entry.first_row.begins(&probe.head);
        return Ok(if is_alike { Relation::Continues { more: listed.stat.size } } else { Relation::Differs });
    }
    let (opened, read, head) = (probe.file, &entry.read, probe.head_at(start)?);
    let (before, now) = (entry.stat, listed.stat);
    let is_renamed =
        entry.path != listed.path && (now.inode, now.size, now.mtime) == (before.inode, before.size, before.mtime);
    // A compressed file that was only renamed is not worth decompressing.
    if is_renamed && entry.is_present() && !opened.file.is_seekable() && read.has_head(&head) {
        return Ok(Relation::Continues { more: u64::from(entry.state != ReadState::Read) });
    }
    let trusts_ends = is_renamed || now.has_grown_from(before) || !read.covers_every_byte();
    if trusts_ends && let Some((rest, _)) = opened.open_after(read, start, &head)? {
        return continues(opened, start + read.len, rest);
    }
    let relation = if read.covers_every_byte() { compare_all(read, opened, start, &head)? } else { Relation::Differs };
    // A columnar file with an index at its end is never a prefix of another.
    let has_index = matches!(&probe.opened.body, Body::Columnar(file) if file.table.rows.is_some());
    let is_false_prefix = matches!(relation, Relation::Prefix { .. }) && (has_index || !has_first_row);
    Ok(if is_false_prefix { Relation::Differs } else { relation })
}

fn compare_all(read: &Fingerprint, opened: &OpenFile, start: u64, head: &[u8]) -> Result<Relation, IoError> {
    // Most files that merely share a first row differ within the head, which is in memory.
    let in_head = read.compare(&mut &*head).map_err(|error| opened.file.failed(error))?;
    match in_head {
        Relation::Prefix { .. } if head.len() < END_BYTES => return Ok(in_head),
        _ if in_head == Relation::Differs || !read.has_head(head) => return Ok(Relation::Differs),
        _ => {}
    }
    let mut stream = opened.file.open_at(start)?;
    match read.compare(&mut stream).map_err(|error| opened.file.failed(error))? {
        Relation::Continues { .. } => continues(opened, start + read.len, stream),
        relation => Ok(relation),
    }
}

/// Measures the `rest` of a file, which starts at `offset`.
fn continues(opened: &OpenFile, offset: u64, mut rest: impl Read) -> Result<Relation, IoError> {
    if opened.file.is_seekable() {
        return Ok(Relation::Continues { more: opened.stat().size.saturating_sub(offset) });
    }
    Ok(Relation::Continues { more: io::copy(&mut rest, &mut io::sink()).map_err(|error| opened.file.failed(error))? })
}
