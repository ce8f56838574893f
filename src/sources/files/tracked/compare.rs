//! Opening one file that is new or has changed, and comparing it with the known files that it could be.

use std::collections::HashMap;
use std::io::{self, Read};

use super::fingerprint::{END_BYTES, Fingerprint, FirstRow, Relation, crc_of};
use super::listing::ListedFile;
use super::offsets::{FileId, FileOffsets, ReadState, Reason, StoredPath, TrackedFile};
use super::open_file::{OpenFile, Witness};
use super::probe::{Content, Probe, Prober};
use crate::formats::Body;
use crate::support::IoError;

/// What was learnt of a file. It is no longer open.
pub struct Examined {
    /// With its stat as of the opening.
    pub seen: ListedFile,
    pub witness: Witness,
    pub rows: Result<Start, Reason>,
    /// The known files that it has something of. None is [`Relation::Differs`].
    pub likenesses: Vec<Likeness>,
}

#[derive(Clone, Copy)]
pub struct Start {
    pub offset: u64,
    pub first_row: FirstRow,
    pub is_stub: bool,
}

#[derive(Clone, Copy)]
pub struct Likeness {
    pub id: FileId,
    pub relation: Relation,
    /// Where that file's data starts in this one.
    pub start: u64,
}

pub struct Examiner<'a> {
    prober: &'a Prober,
    offsets: &'a FileOffsets,
    by_path: bool,
    first_rows: HashMap<FirstRow, Vec<FileId>>,
    paths: HashMap<&'a StoredPath, Vec<FileId>>,
    inodes: HashMap<u64, Vec<FileId>>,
    stubs: Vec<FileId>,
}

impl<'a> Examiner<'a> {
    pub fn new(prober: &'a Prober, offsets: &'a FileOffsets, by_path: bool) -> Examiner<'a> {
        let (first_rows, paths, inodes) = Default::default();
        let mut examiner = Examiner { prober, offsets, by_path, first_rows, paths, inodes, stubs: Vec::new() };
        for (&id, known) in offsets.files() {
            examiner.paths.entry(&known.path).or_default().push(id);
            if known.is_unread_stub() {
                examiner.stubs.push(id);
                continue;
            }
            examiner.first_rows.entry(known.first_row).or_default().push(id);
            if !known.is_gone() {
                examiner.inodes.entry(known.stat.inode).or_default().push(id);
            }
        }
        examiner
    }

    /// `None` if the file was taken away or truncated meanwhile.
    pub fn examine(&self, seen: &ListedFile) -> Result<Option<Examined>, IoError> {
        let Some(opened) =
            OpenFile::open(&seen.path, self.prober)?.filter(|opened| opened.stat().inode == seen.stat.inode)
        else {
            return Ok(None);
        };
        let seen = ListedFile { stat: opened.stat(), ..seen.clone() };
        let found = match self.read(&seen, &opened) {
            Err(IoError::BadFile { .. }) if opened.ends_early() => Ok((Err(Reason::CutShort), Vec::new())),
            found => found,
        };
        if !opened.is_intact() {
            return Ok(None);
        }
        found.map(|(rows, likenesses)| Some(Examined { seen, witness: opened.witness, rows, likenesses }))
    }

    fn read(&self, seen: &ListedFile, opened: &OpenFile) -> Result<(Result<Start, Reason>, Vec<Likeness>), IoError> {
        let probe = match self.prober.probe_unknown(opened)? {
            Content::NoRows => return Ok((Err(Reason::NoRows), Vec::new())),
            Content::CutShort => return Ok((Err(Reason::CutShort), Vec::new())),
            Content::Rows(probe) => probe,
        };
        let mut likenesses = Vec::new();
        for id in self.candidates(seen, &probe) {
            let known = &self.offsets.files()[&id];
            let mut likeness =
                Likeness { id, relation: relate(known, seen, opened, &probe, None)?, start: probe.start };
            // As a file grows, more of it may show that its data starts elsewhere. Its position still holds.
            if likeness.relation == Relation::Differs && known.start != probe.start && !known.is_unread() {
                let relation = relate(known, seen, opened, &probe, Some(known.start))?;
                likeness = Likeness { id, relation, start: known.start };
            }
            if likeness.relation == Relation::Differs {
                continue;
            }
            let is_itself = matches!(likeness.relation, Relation::Continues { .. }) && !known.is_unread_stub();
            if is_itself && known.stat.inode == seen.stat.inode && known.path == seen.path && !known.is_gone() {
                likenesses = vec![likeness];
                break;
            }
            likenesses.push(likeness);
        }
        Ok((Ok(Start { offset: probe.start, first_row: probe.first_row, is_stub: probe.is_stub }), likenesses))
    }

    /// The likeliest come first.
    fn candidates(&self, seen: &ListedFile, probe: &Probe) -> Vec<FileId> {
        let mut lists = vec![self.paths.get(&seen.path)];
        if !self.by_path {
            lists.extend([self.inodes.get(&seen.stat.inode), self.first_rows.get(&probe.first_row), Some(&self.stubs)]);
        }
        let mut ids: Vec<FileId> = lists.into_iter().flatten().flatten().copied().collect();
        ids.sort_unstable_by_key(|id| (self.offsets.files()[id].stat.inode != seen.stat.inode, !id));
        ids.dedup();
        ids
    }
}

fn relate(
    known: &TrackedFile,
    seen: &ListedFile,
    opened: &OpenFile,
    probe: &Probe,
    start: Option<u64>,
) -> Result<Relation, IoError> {
    let has_first_row = known.first_row == probe.first_row;
    if known.is_unread() {
        let is_alike = has_first_row || known.is_stub && known.first_row.begins(&probe.head);
        return Ok(if is_alike { Relation::Continues { more: seen.stat.size } } else { Relation::Differs });
    }
    let other_head = start.map(|start| opened.read_at(start, END_BYTES)).transpose()?;
    let (start, head) = (start.unwrap_or(probe.start), other_head.as_ref().unwrap_or(&probe.head));
    let (before, now) = (known.stat, seen.stat);
    let is_renamed =
        known.path != seen.path && (now.inode, now.size, now.mtime) == (before.inode, before.size, before.mtime);
    if is_renamed && known.is_present() && !opened.file.is_seekable() && known.read.has_head(head) {
        return Ok(Relation::Continues { more: u64::from(known.state != ReadState::Read) });
    }
    let trusts_ends = is_renamed || now.has_grown_from(before) || !known.read.covers_every_byte();
    let relation = match trusts_ends.then(|| compare_ends(&known.read, opened, start, head)).transpose()? {
        Some(Relation::Differs) if known.read.covers_every_byte() => compare_all(&known.read, opened, start, head)?,
        Some(relation) => relation,
        None => compare_all(&known.read, opened, start, head)?,
    };
    // A columnar file with an index at its end is never the beginning of another.
    let has_index = matches!(&probe.opened.body, Body::Columnar(file) if file.table.rows.is_some());
    let is_false_beginning = matches!(relation, Relation::Beginning { .. }) && (has_index || !has_first_row);
    Ok(if is_false_beginning { Relation::Differs } else { relation })
}

fn compare_ends(read: &Fingerprint, opened: &OpenFile, start: u64, head: &[u8]) -> Result<Relation, IoError> {
    if !read.has_head(head) {
        return Ok(Relation::Differs);
    }
    let mut stream = opened.file.open_at(start + read.len - read.end_len() as u64)?;
    if !read.has_tail(&opened.read_next(&mut stream, read.end_len())?) {
        return Ok(Relation::Differs);
    }
    continues(opened, start + read.len, stream)
}

fn compare_all(read: &Fingerprint, opened: &OpenFile, start: u64, head: &[u8]) -> Result<Relation, IoError> {
    // Most files that merely share a first row part within the head, which is in memory.
    let in_head = read.compare(&mut &*head).map_err(|error| opened.file.failed(error))?;
    match in_head {
        Relation::Beginning { .. } if head.len() < END_BYTES => return Ok(in_head),
        _ if in_head == Relation::Differs || !read.has_head(head) => return Ok(Relation::Differs),
        _ => {}
    }
    let mut stream = opened.file.open_at(start)?;
    match read.compare(&mut stream).map_err(|error| opened.file.failed(error))? {
        Relation::Continues { .. } => continues(opened, start + read.len, stream),
        relation => Ok(relation),
    }
}

fn continues(opened: &OpenFile, offset: u64, mut rest: impl Read) -> Result<Relation, IoError> {
    let more = match opened.file.is_seekable() {
        true => opened.stat().size.saturating_sub(offset),
        false => io::copy(&mut rest, &mut io::sink()).map_err(|error| opened.file.failed(error))?,
    };
    Ok(Relation::Continues { more })
}

/// Whether the data of a known file, now at `place`, starts with `len` bytes that have this CRC. `None` if it has
/// been moved or truncated since it was found there.
pub fn starts_with(
    prober: &Prober,
    known: &TrackedFile,
    (place, start): (&StoredPath, u64),
    len: u64,
    crc: u32,
) -> Option<bool> {
    let opened = OpenFile::open(place, prober).ok()??;
    let is_itself = known.read.has_head(&opened.read_at(start, END_BYTES).ok()?);
    let own = crc_of(&mut opened.file.open_at(start).ok()?, len).ok()??;
    (is_itself && opened.is_intact()).then_some(own == crc)
}
