//! Examining a file that is new or has changed: opening it, and comparing its content with the entries.
//!
//! Only the entries that the `index` offers are compared. A file that has merely grown is checked at the two ends of what
//! was read, and any other in every byte. Text is compared as it was decoded when it was read, which need not be what its
//! sample suggests now. The result is evidence, from which the `matcher` decides.

use std::collections::HashSet;
use std::io::{self, Read};

use encoding_rs::{UTF_8, WINDOWS_1252};

use super::decoding::Decoding;
use super::fingerprint::{END_BYTES, Fingerprint, Relation};
use super::index::EntryIndex;
use super::listing::{ListedFile, TrackedPaths};
use super::offsets::{FileEntry, FileId, FileOffsets, IgnoreReason, ReadState};
use super::open_file::OpenFile;
use super::probe::{DataStart, Probe, Prober};
use crate::formats::Body;
use crate::storage::Snapshot;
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
    /// How the file was decoded, if that is settled, and what probing it then showed.
    pub decoding: Option<Decoding>,
    pub probed: DataStart,
}

impl ContentMatch {
    pub fn continues(&self) -> bool {
        matches!(self.relation, Relation::Continues { .. })
    }
}

pub struct Examiner<'a> {
    pub prober: &'a Prober,
    offsets: &'a FileOffsets,
    paths: &'a TrackedPaths,
    /// The entries whose files are as they were. It is complete before any file is examined.
    pub unchanged: HashSet<FileId>,
    /// These are `None` until they are needed, since most polls find no file to examine.
    index: Option<EntryIndex<'a>>,
    decodings: Option<KnownDecodings>,
}

/// The ways in which the files of the entries may have been decoded.
struct KnownDecodings {
    all: Vec<Decoding>,
    /// No entry without a decoding has read a longer hole as text, since that would be in its header or first row.
    longest_kept_hole: u64,
}

impl KnownDecodings {
    fn of(offsets: &FileOffsets) -> KnownDecodings {
        let mut known = KnownDecodings { all: Vec::new(), longest_kept_hole: 0 };
        for (_, entry) in offsets.entries().filter(|(_, entry)| !entry.is_unread()) {
            if let Some(decoding) = entry.decoding {
                known.add(decoding);
            } else {
                // A release that stored no decoding guessed anew each time, and only these two guesses can change.
                known.add(Decoding::detected(UTF_8));
                known.add(Decoding::detected(WINDOWS_1252));
                known.longest_kept_hole = known.longest_kept_hole.max(entry.start + entry.first_row.len);
            }
        }
        known
    }

    fn add(&mut self, decoding: Decoding) {
        if !self.all.contains(&decoding) {
            self.all.push(decoding);
        }
    }

    /// Those that could give other text than the file gives now.
    fn others_for(&self, opened: &OpenFile) -> Vec<Decoding> {
        let (charset, hole) = (opened.file.charset(), opened.file.hole());
        let current = Decoding::of(charset);
        let differs = |other: &Decoding| {
            let may_differ = charset.decided_at.is_some() || other.is_given;
            if other.keeps_hole { hole > 0 } else { may_differ && *other != current }
        };
        let mut others: Vec<Decoding> = self.all.iter().copied().filter(differs).collect();
        if (1..=self.longest_kept_hole).contains(&hole) {
            let mut with_hole = if current.is_given { current } else { Decoding::detected(UTF_8) };
            with_hole.keeps_hole = true;
            others.push(with_hole);
        }
        others
    }
}

type Compared = (Result<DataStart, IgnoreReason>, Vec<ContentMatch>);

impl<'a> Examiner<'a> {
    pub fn new(prober: &'a Prober, offsets: &'a FileOffsets, paths: &'a TrackedPaths) -> Examiner<'a> {
        Examiner { prober, offsets, paths, unchanged: HashSet::new(), index: None, decodings: None }
    }

    /// `None` if the file was taken away or truncated meanwhile.
    pub fn examine(&mut self, listed: &ListedFile) -> Result<Option<ExaminedFile>, IoError> {
        let opened = match OpenFile::open(&listed.path, self.prober)? {
            Some(opened) if opened.stat().inode == listed.stat.inode => opened,
            _ => return Ok(None),
        };
        let listed = ListedFile { stat: opened.stat(), ..listed.clone() };
        let compared = match self.compare(&listed, &opened) {
            Err(IoError::BadFile { .. }) if opened.ends_early() => Ok((Err(IgnoreReason::CutShort), Vec::new())),
            compared => compared,
        };
        if !opened.is_intact() {
            return Ok(None);
        }
        let (start, matches) = compared?;
        Ok(Some(ExaminedFile { listed, snapshot: opened.snapshot, start, matches }))
    }

    /// Compares the file as its sample says to decode it, and then in the other ways that entries were read.
    fn compare(&mut self, listed: &ListedFile, opened: &OpenFile) -> Result<Compared, IoError> {
        let (start, mut matches) = match self.prober.probe_new(opened) {
            Ok(Ok(probe)) => (Ok(Ok(probe.start)), self.find_matches(listed, &probe, None)?),
            Ok(Err(IgnoreReason::CutShort)) => return Ok((Err(IgnoreReason::CutShort), Vec::new())),
            Ok(Err(reason)) => (Ok(Err(reason)), Vec::new()),
            Err(error) => (Err(error), Vec::new()),
        };
        let (offsets, current) = (self.offsets, Decoding::of(opened.file.charset()));
        let is_settled = |found: &ContentMatch| {
            found.continues() && (current.is_given || offsets[found.id].decoding.is_none_or(|own| own == current))
        };
        let is_known = matches.iter().any(|found| is_settled(found) && is_in_place(&offsets[found.id], listed));
        if self.prober.is_text() && !is_known {
            for decoding in self.decodings.get_or_insert_with(|| KnownDecodings::of(offsets)).others_for(opened) {
                for found in self.find_matches_as(listed, opened, decoding) {
                    let is_own = offsets[found.id].decoding == Some(decoding);
                    match matches.iter_mut().find(|earlier| earlier.id == found.id) {
                        None => matches.push(found),
                        Some(earlier) if found.continues() && (!earlier.continues() || is_own && !current.is_given) => {
                            *earlier = found;
                        }
                        Some(_) => {}
                    }
                }
            }
        }
        let start = match (start, matches.iter().find(|found| found.continues())) {
            (Ok(Ok(start)), _) => Ok(start),
            (_, Some(found)) => Ok(found.probed),
            (start, None) => start?,
        };
        Ok((start, matches))
    }

    /// A file that cannot be read with this decoding is no file that was.
    fn find_matches_as(&mut self, listed: &ListedFile, opened: &OpenFile, decoding: Decoding) -> Vec<ContentMatch> {
        let decoded = opened.decoded_as(decoding);
        let Ok(Ok(probe)) = self.prober.probe(&decoded) else { return Vec::new() };
        self.find_matches(listed, &probe, Some(decoding)).unwrap_or_default()
    }

    /// With `decoding`, the file was decoded that way, and is compared only with the entries that may have been too.
    fn find_matches(
        &mut self,
        listed: &ListedFile,
        probe: &Probe,
        decoding: Option<Decoding>,
    ) -> Result<Vec<ContentMatch>, IoError> {
        let offsets = self.offsets;
        let index = self.index.get_or_insert_with(|| EntryIndex::new(offsets, self.paths));
        let (by_name, mut matches) = (index.by_name(listed), Vec::new());
        for &id in &by_name {
            match find_match(id, &offsets[id], listed, probe, decoding)? {
                Some(found) if found.continues() && is_in_place(&offsets[id], listed) => return Ok(vec![found]),
                found => matches.extend(found),
            }
        }
        for id in
            index.by_content(self.paths.partition_of(&listed.path), probe.start.first_row, &probe.head, &self.unchanged)
        {
            if !by_name.contains(&id) {
                matches.extend(find_match(id, &offsets[id], listed, probe, decoding)?);
            }
        }
        Ok(matches)
    }
}

fn is_in_place(entry: &FileEntry, listed: &ListedFile) -> bool {
    let has_name = entry.stat.inode == listed.stat.inode && entry.path == listed.path;
    has_name && !entry.is_gone() && !entry.has_only_partial_row()
}

fn find_match(
    id: FileId,
    entry: &FileEntry,
    listed: &ListedFile,
    probe: &Probe,
    decoding: Option<Decoding>,
) -> Result<Option<ContentMatch>, IoError> {
    if decoding.is_some() && (entry.is_unread() || entry.decoding.is_some() && entry.decoding != decoding) {
        return Ok(None);
    }
    let mut start = probe.start.offset;
    let mut relation = relate(entry, listed, probe, start)?;
    // As a file grows, more of it may show that its data starts elsewhere. The entry's position still holds.
    if relation == Relation::Differs && entry.start != start && !entry.is_unread() {
        start = entry.start;
        relation = relate(entry, listed, probe, start)?;
    }
    if relation == Relation::Differs {
        return Ok(None);
    }
    let decoding = if entry.is_unread() { None } else { probe.file.decoding_before(start + entry.read.len) };
    Ok(Some(ContentMatch { id, relation, start, decoding, probed: probe.start }))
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
        return Ok(Relation::Continues { more: opened.file.size.saturating_sub(offset) });
    }
    Ok(Relation::Continues { more: io::copy(&mut rest, &mut io::sink()).map_err(|error| opened.file.failed(error))? })
}
