//! Many packed rows in one buffer.

use std::sync::OnceLock;

/// A key and its value. With no value, the key is absent, or is to be deleted.
pub type PackedRow<'a> = (&'a [u8], Option<&'a [u8]>);

/// Rows that are only keys, as in a lookup, have no values. Rows that answer a lookup have empty keys.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PackedRows {
    bytes: Vec<u8>,
    spans: Vec<RowSpan>,
}

/// Where a row is in the buffer. Its value follows its key.
#[derive(Clone, Copy, Debug, PartialEq)]
struct RowSpan {
    start: usize,
    key_end: usize,
    /// [`ABSENT`] if there is no value.
    end: usize,
}

const ABSENT: usize = usize::MAX;

impl PackedRows {
    pub fn with_capacity(rows: usize) -> PackedRows {
        PackedRows::with_room(rows, 16 * rows)
    }

    pub fn with_room(rows: usize, bytes: usize) -> PackedRows {
        PackedRows { bytes: Vec::with_capacity(bytes), spans: Vec::with_capacity(rows) }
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

    /// Adds a row with no value, whose key is what `write` appends.
    #[inline]
    pub fn push_key<T>(&mut self, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        let start = self.bytes.len();
        let result = write(&mut self.bytes);
        self.spans.push(RowSpan { start, key_end: self.bytes.len(), end: ABSENT });
        result
    }

    /// Gives the last row a value, or appends to the one it has.
    #[inline]
    pub fn add_value<T>(&mut self, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        let result = write(&mut self.bytes);
        self.spans.last_mut().expect("a value follows its key").end = self.bytes.len();
        result
    }

    #[inline]
    pub fn at(&self, row: usize) -> PackedRow<'_> {
        self.row_in(self.spans[row])
    }

    #[inline]
    pub fn key(&self, row: usize) -> &[u8] {
        self.at(row).0
    }

    #[inline]
    pub fn value(&self, row: usize) -> Option<&[u8]> {
        self.at(row).1
    }

    #[inline]
    fn row_in(&self, RowSpan { start, key_end, end }: RowSpan) -> PackedRow<'_> {
        let value = if end == ABSENT { None } else { Some(&self.bytes[key_end..end]) };
        (&self.bytes[start..key_end], value)
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = PackedRow<'_>> + ExactSizeIterator + Clone {
        self.spans.iter().map(|&span| self.row_in(span))
    }

    /// `None` if no row has the key, and otherwise that row's value. The rows must be in key order.
    pub fn search(&self, key: &[u8]) -> Option<Option<&[u8]>> {
        let row = self.spans.binary_search_by(|&span| self.row_in(span).0.cmp(key)).ok()?;
        Some(self.value(row))
    }

    /// Each row is its key's length, its value's length plus one (or 0 if it has none), the key and the value. Lengths are
    /// LEB128. This is a stored format.
    pub fn encode_row((key, value): PackedRow, out: &mut Vec<u8>) {
        write_leb128(key.len(), out);
        write_leb128(value.map_or(0, |value| value.len() + 1), out);
        out.extend_from_slice(key);
        out.extend_from_slice(value.unwrap_or_default());
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.bytes.len() + 2 * self.len());
        self.iter().for_each(|row| PackedRows::encode_row(row, &mut bytes));
        bytes
    }

    /// `None` if the bytes are damaged.
    pub fn decode(mut bytes: &[u8]) -> Option<PackedRows> {
        let mut rows = PackedRows::default();
        while !bytes.is_empty() {
            let key_len = read_leb128(&mut bytes)?;
            let value_len_plus_one = read_leb128(&mut bytes)?;
            let key = bytes.split_off(..key_len)?;
            let value = match value_len_plus_one.checked_sub(1) {
                Some(value_len) => Some(bytes.split_off(..value_len)?),
                None => None,
            };
            rows.push(key, value);
        }
        Some(rows)
    }

    /// The last row of each key, in key order.
    pub fn last_of_each_key(chunks: &[PackedRows]) -> PackedRows {
        let rows = PackedRows::borrow_last_of_each_key(chunks);
        let bytes = rows.iter().map(|(key, value)| key.len() + value.map_or(0, <[u8]>::len)).sum();
        let mut sorted = PackedRows::with_room(rows.len(), bytes);
        rows.into_iter().for_each(|(key, value)| sorted.push(key, value));
        sorted
    }

    fn borrow_last_of_each_key(chunks: &[PackedRows]) -> Vec<PackedRow<'_>> {
        let mut order = Vec::with_capacity(chunks.iter().map(PackedRows::len).sum());
        for (chunk, rows) in (0..).zip(chunks) {
            order.extend((0..).zip(rows.iter()).map(|(row, (key, _))| SortItem {
                prefix: key_prefix(key),
                chunk,
                row,
            }));
        }
        let row_of = |item: &SortItem| chunks[item.chunk as usize].at(item.row as usize);
        let by_key = |a: &SortItem, b: &SortItem| a.prefix.cmp(&b.prefix).then_with(|| row_of(a).0.cmp(row_of(b).0));
        // Of the rows with one key the last sorts first, and so is the one that `dedup_by` keeps.
        order.sort_unstable_by(|a, b| by_key(a, b).then_with(|| (b.chunk, b.row).cmp(&(a.chunk, a.row))));
        order.dedup_by(|a, b| by_key(a, b).is_eq());
        order.iter().map(row_of).collect()
    }
}

fn write_leb128(mut number: usize, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

fn read_leb128(bytes: &mut &[u8]) -> Option<usize> {
    let mut number = 0;
    for shift in (0..usize::BITS).step_by(7) {
        let byte = *bytes.split_off_first()?;
        number |= usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}

/// Stands for a row in a sort. Its prefix settles most comparisons, with no look at the rows' buffers.
struct SortItem {
    prefix: [u64; 3],
    chunk: u32,
    row: u32,
}

/// The first 24 bytes of a key, padded with zeros. That is enough for two ints.
#[inline]
fn key_prefix(key: &[u8]) -> [u64; 3] {
    let (mut bytes, len) = ([[0; 8]; 3], key.len().min(24));
    bytes.as_flattened_mut()[..len].copy_from_slice(&key[..len]);
    bytes.map(u64::from_be_bytes)
}

impl<'a> FromIterator<PackedRow<'a>> for PackedRows {
    fn from_iter<I: IntoIterator<Item = PackedRow<'a>>>(source: I) -> PackedRows {
        let source = source.into_iter();
        let mut rows = PackedRows::with_capacity(source.size_hint().0);
        source.for_each(|(key, value)| rows.push(key, value));
        rows
    }
}

/// What one batch puts into one state, and deletes from it.
#[derive(Default)]
pub struct ChangeSet {
    chunks: Vec<PackedRows>,
    sorted: OnceLock<PackedRows>,
}

impl ChangeSet {
    pub fn new(chunks: Vec<PackedRows>) -> ChangeSet {
        ChangeSet { chunks, sorted: OnceLock::new() }
    }

    pub fn len(&self) -> usize {
        self.chunks.iter().map(PackedRows::len).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// A key may come more than once, and its last row counts.
    pub fn in_write_order(&self) -> impl Iterator<Item = PackedRow<'_>> {
        self.chunks.iter().flat_map(PackedRows::iter)
    }

    /// Each key comes once. The sorting is left to whoever needs it first, which is the committing thread.
    pub fn in_key_order(&self) -> &PackedRows {
        self.sorted.get_or_init(|| PackedRows::last_of_each_key(&self.chunks))
    }

    /// The same rows, for a caller that need not search them. They are not copied.
    pub fn borrow_in_key_order(&self) -> Vec<PackedRow<'_>> {
        PackedRows::borrow_last_of_each_key(&self.chunks)
    }
}
