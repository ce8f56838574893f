//! Finding the few entries that a file is worth comparing with, among thousands.
//!
//! Those are the entries with its path, its inode or its first row, in its own partition. Many logs open with the same line, so the entries of
//! a common first row are also indexed by the marks of their fingerprints. Marks depend only on content. So a file can
//! continue an entry only if it has that entry's last mark, and be a prefix of one only if that has the file's last mark.

use std::collections::{HashMap, HashSet};

use super::fingerprint::{Digest, END_BYTES, FirstRow, Mark, hash_head};
use super::listing::{ListedFile, Partition, TrackedPaths};
use super::offsets::{FileId, FileOffsets, StoredPath};

/// Up to this many entries with one first row are all compared.
const FEW: usize = 8;

#[derive(PartialEq, Eq, Hash)]
enum Key<'a> {
    Path(&'a StoredPath),
    Inode(u64),
    FirstRow(FirstRow),
    /// An entry with only part of a row is compared with every file.
    Any,
}

/// `None` is the start of the data, which comes before every mark.
#[derive(PartialEq, Eq, Hash)]
enum ContentKey {
    HasMark(Option<Mark>),
    LastMark(Option<Mark>),
    /// For a fingerprint of only the ends of a file, which has no marks.
    Head(u64),
}

type ContentIndex = HashMap<ContentKey, Vec<FileId>>;

pub struct EntryIndex<'a> {
    offsets: &'a FileOffsets,
    paths: &'a TrackedPaths,
    entries: HashMap<(Partition, Key<'a>), Vec<FileId>>,
    /// Filled as first rows are asked for.
    by_content: HashMap<(Partition, FirstRow), ContentIndex>,
}

impl<'a> EntryIndex<'a> {
    pub fn new(offsets: &'a FileOffsets, paths: &'a TrackedPaths) -> EntryIndex<'a> {
        let mut entries: HashMap<(Partition, Key), Vec<FileId>> = HashMap::new();
        for (id, entry) in offsets.entries() {
            let mut add = |key| entries.entry((paths.partition_of(&entry.path), key)).or_default().push(id);
            add(Key::Path(&entry.path));
            if !paths.tracking.by_path {
                add(if entry.has_only_partial_row() { Key::Any } else { Key::FirstRow(entry.first_row) });
                if !entry.is_gone() {
                    add(Key::Inode(entry.stat.inode));
                }
            }
        }
        EntryIndex { offsets, paths, entries, by_content: HashMap::new() }
    }

    /// The entries with the file's inode, and then those with its path. Newer entries come before older ones.
    pub fn by_name(&self, listed: &ListedFile) -> Vec<FileId> {
        let keys = [Key::Path(&listed.path), Key::Inode(listed.stat.inode)];
        let keys = keys.map(|key| (self.paths.partition_of(&listed.path), key));
        let mut ids: Vec<FileId> = keys.iter().filter_map(|key| self.entries.get(key)).flatten().copied().collect();
        ids.sort_unstable_by_key(|&id| (self.offsets[id].stat.inode != listed.stat.inode, !id));
        ids.dedup();
        ids
    }

    /// The entries that may share content with a file whose data starts with `head`, newest first.
    pub fn by_content(
        &mut self,
        partition: Partition,
        first_row: FirstRow,
        head: &[u8],
        unchanged: &HashSet<FileId>,
    ) -> Vec<FileId> {
        if self.paths.tracking.by_path {
            return Vec::new();
        }
        let mut ids = self.entries.get(&(partition.clone(), Key::Any)).cloned().unwrap_or_default();
        let alike = self.entries.get(&(partition.clone(), Key::FirstRow(first_row))).map_or(&[][..], Vec::as_slice);
        if alike.len() <= FEW {
            ids.extend(alike);
        } else {
            let index = self
                .by_content
                .entry((partition, first_row))
                .or_insert_with(|| index_content(self.offsets, alike, unchanged));
            ids.extend(look_up(index, head));
        }
        ids.sort_unstable_by_key(|&id| !id);
        ids.dedup();
        ids
    }
}

fn index_content(offsets: &FileOffsets, ids: &[FileId], unchanged: &HashSet<FileId>) -> ContentIndex {
    let (mut index, mut contents) = (ContentIndex::new(), HashSet::new());
    for &id in ids.iter().rev() {
        let entry = &offsets[id];
        // No other file can be one that is still in its place, so of several equal ones any will do to find a copy.
        let size = if entry.is_unread() { 0 } else { entry.stat.size };
        if unchanged.contains(&id) && !contents.insert((&entry.read, size)) {
            continue;
        }
        let mut add = |key| index.entry(key).or_default().push(id);
        if entry.is_unread() || entry.read.covers_every_byte() {
            add(ContentKey::HasMark(None));
            entry.read.marks().for_each(|mark| add(ContentKey::HasMark(Some(mark))));
            add(ContentKey::LastMark(entry.read.marks().last()));
        } else {
            add(ContentKey::Head(entry.read.head));
        }
    }
    index
}

fn look_up(index: &ContentIndex, head: &[u8]) -> Vec<FileId> {
    let get = |key: ContentKey| index.get(&key).map_or(&[][..], Vec::as_slice);
    let marks = Digest::marks_of(head);
    let mut ids = [get(ContentKey::Head(hash_head(head))), get(ContentKey::LastMark(None))].concat();
    for &mark in &marks {
        ids.extend(get(ContentKey::LastMark(Some(mark))));
    }
    let last = marks.last().copied();
    // A file that ends at a mark is a prefix of every entry with that mark, and a few are enough to show it.
    let ends_at_mark = head.len() < END_BYTES && last.is_some_and(|(len, _)| len == head.len() as u64);
    ids.extend(get(ContentKey::HasMark(last)).iter().take(if ends_at_mark { FEW } else { usize::MAX }));
    ids
}
