//! Many packed rows in one buffer.

use std::sync::OnceLock;

/// A key and its value. With no value, the key is absent, or is to be deleted.
pub type Entry<'a> = (&'a [u8], Option<&'a [u8]>);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Entries {
    bytes: Vec<u8>,
    spans: Vec<Span>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Span {
    start: usize,
    key_end: usize,
    /// [`ABSENT`] if there is no value.
    end: usize,
}

const ABSENT: usize = usize::MAX;

impl Entries {
    pub fn with_capacity(rows: usize) -> Entries {
        Entries { bytes: Vec::with_capacity(16 * rows), spans: Vec::with_capacity(rows) }
    }

    pub fn len(&self) -> usize {
        self.spans.len()
    }

    pub fn is_empty(&self) -> bool {
        self.spans.is_empty()
    }

    pub fn size_in_bytes(&self) -> usize {
        self.bytes.len() + size_of_val(&self.spans[..])
    }

    #[inline]
    pub fn push(&mut self, key: &[u8], value: Option<&[u8]>) {
        self.push_key(|out| out.extend_from_slice(key));
        if let Some(value) = value {
            self.add_value(|out| out.extend_from_slice(value));
        }
    }

    /// Adds an entry with no value, whose key is what `write` appends.
    #[inline]
    pub fn push_key<T>(&mut self, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        let start = self.bytes.len();
        let outcome = write(&mut self.bytes);
        self.spans.push(Span { start, key_end: self.bytes.len(), end: ABSENT });
        outcome
    }

    /// Gives the last entry a value, or adds to the one it has.
    #[inline]
    pub fn add_value<T>(&mut self, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        let outcome = write(&mut self.bytes);
        self.spans.last_mut().expect("a value follows its key").end = self.bytes.len();
        outcome
    }

    #[inline]
    pub fn at(&self, row: usize) -> Entry<'_> {
        self.entry(self.spans[row])
    }

    #[inline]
    fn entry(&self, Span { start, key_end, end }: Span) -> Entry<'_> {
        (&self.bytes[start..key_end], (end != ABSENT).then(|| &self.bytes[key_end..end]))
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Entry<'_>> + ExactSizeIterator + Clone {
        self.spans.iter().map(|&span| self.entry(span))
    }

    /// The value that these entries have for a key, if they mention it. They must be in key order.
    pub fn search(&self, key: &[u8]) -> Option<Option<&[u8]>> {
        let row = self.spans.binary_search_by(|&span| self.entry(span).0.cmp(key)).ok()?;
        Some(self.at(row).1)
    }

    /// The last entry of each key, in key order.
    pub fn latest(pieces: &[Entries]) -> Entries {
        // Most comparisons are settled by the first bytes, with no look at the buffers.
        let mut places: Vec<(u64, u64, u32, u32)> = Vec::with_capacity(pieces.iter().map(Entries::len).sum());
        for (piece, entries) in (0..).zip(pieces) {
            places.extend((0..).zip(entries.iter()).map(|(row, (key, _))| {
                let mut first = [0; 16];
                first.iter_mut().zip(key).for_each(|(place, &byte)| *place = byte);
                let first = u128::from_be_bytes(first);
                ((first >> 64) as u64, first as u64, piece, row)
            }));
        }
        let entry = |place: &(u64, u64, u32, u32)| pieces[place.2 as usize].at(place.3 as usize);
        let by_key = |a: &(u64, u64, u32, u32), b: &(u64, u64, u32, u32)| {
            (a.0, a.1).cmp(&(b.0, b.1)).then_with(|| entry(a).0.cmp(entry(b).0))
        };
        places.sort_unstable_by(|a, b| by_key(a, b).then_with(|| (b.2, b.3).cmp(&(a.2, a.3))));
        places.dedup_by(|a, b| by_key(a, b).is_eq());
        places.iter().map(entry).collect()
    }
}

impl<'a> FromIterator<Entry<'a>> for Entries {
    fn from_iter<I: IntoIterator<Item = Entry<'a>>>(source: I) -> Entries {
        let source = source.into_iter();
        let mut entries = Entries::with_capacity(source.size_hint().0);
        source.for_each(|(key, value)| entries.push(key, value));
        entries
    }
}

/// What one batch puts into one state, and deletes from it.
#[derive(Default)]
pub struct Changes {
    pieces: Vec<Entries>,
    latest: OnceLock<Entries>,
}

impl Changes {
    pub fn new(pieces: Vec<Entries>) -> Changes {
        Changes { pieces, latest: OnceLock::new() }
    }

    pub fn len(&self) -> usize {
        self.pieces.iter().map(Entries::len).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// A key may come more than once, and its last entry counts.
    pub fn in_order_made(&self) -> impl Iterator<Item = Entry<'_>> {
        self.pieces.iter().flat_map(Entries::iter)
    }

    /// Each key comes once. The sorting is left to whoever needs it first, which is the committing thread.
    pub fn in_key_order(&self) -> &Entries {
        self.latest.get_or_init(|| Entries::latest(&self.pieces))
    }
}
