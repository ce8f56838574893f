//! Finds where every cell starts, 64 bytes at a time and without looking at any cell.
//!
//! Each block becomes bit masks of its delimiters, line ends and quotes. The running parity of the quotes masks out
//! what is between them, and the bits that are left end cells. One scan covers a *strip*: about 16 KiB of records.

use std::ops::Range;

use super::dialect::Dialect;
#[cfg(target_arch = "x86_64")]
use super::kernels::{Avx2, Avx512};
use super::kernels::{BLOCK, Kernel, Portable};
use super::records::{CellEnd, cell_end};
use crate::formats::text::{MAX_FIELDS, count_lines};

/// About how much is scanned at once, so that the text and its index are still in the nearest cache when decoded.
const STRIP_BYTES: usize = 16 << 10;

/// The cells of a strip: the first few records of some text. Cells are numbered on from one record to the next.
#[derive(Default)]
pub struct CellIndex {
    /// Where each cell starts. It ends one byte before the next. This and `first_cells` have spare room at the end.
    starts: Vec<u32>,
    /// The number of each record's first cell, and of the cell after the last record.
    first_cells: Vec<u32>,
    pub records: usize,
    /// Whether any quote does something other than open or close a cell.
    pub has_inner_quotes: bool,
    /// Set if the record after these has a quote that never closes: where it opens.
    pub open_quote: Option<usize>,
    /// The numbers of the cells that have a stray quote, ascending. Each is the last of its record.
    stray_cells: Vec<usize>,
}

impl CellIndex {
    /// Indexes at most `limit` records, and at least one unless `text` is empty or starts with an `open_quote`.
    /// Gives their number.
    pub fn scan(&mut self, text: &[u8], dialect: &Dialect, limit: usize) -> usize {
        self.stray_cells.clear();
        if !dialect.is_standard() {
            return self.scan_by_cell(text, dialect, limit);
        }
        self.scan_by_block(text, dialect, limit);
        if dialect.has_rejects && self.may_have_stray_quote(text, dialect) {
            return self.scan_by_cell(text, dialect, limit);
        }
        self.records
    }

    /// Whether some quotes in the strip hold a line end.
    fn may_have_stray_quote(&self, text: &[u8], dialect: &Dialect) -> bool {
        let strip = &text[..self.len(text)];
        let record_ends = self.records - usize::from(!matches!(strip.last(), None | Some(b'\n' | b'\r')));
        self.open_quote.is_some()
            || (memchr::memchr(dialect.quote, strip).is_some() && count_lines(strip) != record_ends as u64)
    }

    /// Whether a record was ended by a stray quote.
    pub fn has_stray_quote(&self, cells: &Range<usize>) -> bool {
        self.stray_cells.binary_search(&(cells.end - 1)).is_ok()
    }

    fn scan_by_cell(&mut self, text: &[u8], dialect: &Dialect, limit: usize) -> usize {
        (self.records, self.open_quote, self.has_inner_quotes) = (0, None, true);
        let (mut cells, mut start) = (0, 0);
        let mut record_start = 0;
        while record_start < text.len() && record_start < STRIP_BYTES && self.records < limit {
            // A record that is too wide for any table reuses its last entry, as in the scan by block.
            cells = cells.min(STRIP_BYTES + MAX_FIELDS + 1);
            let end = cell_end(dialect, text, start, true);
            start = match end {
                CellEnd::Delimiter(next) | CellEnd::LineEnd(next) | CellEnd::Stray(next) => next,
                CellEnd::EndOfText => text.len() + 1,
                CellEnd::Open => {
                    self.open_quote = Some(start);
                    break;
                }
            };
            if let CellEnd::Stray(_) = end {
                self.stray_cells.push(cells);
            }
            cells += 1;
            room(&mut self.starts, cells)[0] = start as u32;
            if !matches!(end, CellEnd::Delimiter(_)) {
                self.records += 1;
                room(&mut self.first_cells, self.records)[0] = cells as u32;
                record_start = start;
            }
        }
        self.records
    }

    fn scan_by_block(&mut self, text: &[u8], dialect: &Dialect, limit: usize) -> usize {
        #[cfg(target_arch = "x86_64")]
        if let Some(kernel) = Avx512::detect() {
            // SAFETY: the kernel was made only after finding the features that this function is compiled for.
            return unsafe { self.scan_avx512(kernel, text, dialect, limit) };
        } else if let Some(kernel) = Avx2::detect() {
            // SAFETY: as above.
            return unsafe { self.scan_avx2(kernel, text, dialect, limit) };
        }
        self.scan_with(Portable, text, dialect, limit)
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx512bw,avx512vbmi2,avx2,bmi1,popcnt,pclmulqdq")]
    fn scan_avx512(&mut self, kernel: Avx512, text: &[u8], dialect: &Dialect, limit: usize) -> usize {
        self.scan_with(kernel, text, dialect, limit)
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2,bmi1,popcnt,pclmulqdq")]
    fn scan_avx2(&mut self, kernel: Avx2, text: &[u8], dialect: &Dialect, limit: usize) -> usize {
        self.scan_with(kernel, text, dialect, limit)
    }

    #[inline(always)]
    fn scan_with(&mut self, kernel: impl Kernel, text: &[u8], dialect: &Dialect, limit: usize) -> usize {
        let (delimiter, quote) = (dialect.delimiter, dialect.quote);
        let (blocks, tail) = text.as_chunks::<BLOCK>();
        let mut last_block = [0; BLOCK];
        last_block[..tail.len()].copy_from_slice(tail);
        let mut quoting = QuoteState::default();
        let (mut cells, mut records, mut offset) = (0, 0, 0);
        while offset < text.len() && records < limit && (offset < STRIP_BYTES || records == 0) {
            let block = blocks.get(offset / BLOCK).unwrap_or(&last_block);
            // A record that is too wide for any table reuses its last entries, and so takes no more room.
            cells = cells.min(MAX_FIELDS + 1);
            let mut line_ends = kernel.find(block, b'\n');
            let returns = kernel.find(block, b'\r');
            if returns != 0 {
                let next_is_newline = text.get(offset + BLOCK) == Some(&b'\n');
                line_ends |= returns & !(line_ends >> 1 | u64::from(next_is_newline) << 63);
            }
            let separators = kernel.find(block, delimiter) | line_ends;
            let outside = !quoting.inside(kernel, kernel.find(block, quote), separators);
            let (separators, mut line_ends) = (separators & outside, line_ends & outside);

            kernel.positions(separators, offset as u32 + 1, room(&mut self.starts, cells + 1));
            let first_cells = room(&mut self.first_cells, records + 1);
            records += line_ends.count_ones() as usize;
            // Two at a time whether they are there or not, which is quicker than asking.
            for pair in first_cells.as_chunks_mut::<2>().0 {
                for first_cell in pair {
                    let through_line_end = line_ends ^ line_ends.wrapping_sub(1);
                    *first_cell = cells as u32 + (separators & through_line_end).count_ones();
                    line_ends &= line_ends.wrapping_sub(1);
                }
                if line_ends == 0 {
                    break;
                }
            }
            cells += separators.count_ones() as usize;
            offset += BLOCK;
        }
        (self.records, self.open_quote) = (records.min(limit), None);
        self.has_inner_quotes = quoting.inner_quotes != 0;
        if offset >= text.len() && records < limit {
            self.end_last_record(text, cells, quoting.is_inside != 0);
        }
        self.records
    }

    fn end_last_record(&mut self, text: &[u8], cells: usize, is_in_quotes: bool) {
        if is_in_quotes {
            self.open_quote = Some(self.starts[cells] as usize);
        } else if text.last().is_some_and(|last| !matches!(last, b'\n' | b'\r')) {
            self.records += 1;
            room(&mut self.starts, cells + 1)[0] = text.len() as u32 + 1;
            room(&mut self.first_cells, self.records)[0] = cells as u32 + 1;
        }
    }

    /// The numbers of each record's cells.
    pub fn record_cells(&self) -> impl Iterator<Item = Range<usize>> {
        let bounds = self.first_cells.get(..=self.records).unwrap_or_default();
        bounds.windows(2).map(|pair| pair[0] as usize..pair[1] as usize)
    }

    /// Where a cell starts. After a last record with no line end, this is one past the end of the text.
    #[inline(always)]
    pub fn start(&self, cell: usize) -> usize {
        self.starts[cell] as usize
    }

    /// Where a cell is, with its quotes. The last of a record leaves out the CR of its line end.
    #[inline(always)]
    pub fn span(&self, text: &[u8], cell: usize, is_last: bool) -> Range<usize> {
        let (end, start) = (self.start(cell + 1) - 1, self.start(cell));
        start..end - usize::from(is_last && end > start && text[end - 1] == b'\r')
    }

    /// As [`CellIndex::span`], for the cell at one position in each of the records that start with these cells.
    #[inline(always)]
    pub fn column_spans<'a>(
        &'a self,
        text: &'a [u8],
        first_cells: &'a [u32],
        position: usize,
        is_last: bool,
    ) -> impl Iterator<Item = Range<usize>> {
        let starts = self.starts.get(position..).unwrap_or_default();
        first_cells.iter().map(move |&first| {
            let (end, start) = (starts[first as usize + 1] as usize - 1, starts[first as usize] as usize);
            start..end - usize::from(is_last && end > start && text[end - 1] == b'\r')
        })
    }

    /// Where each of a record's cells is.
    #[inline(always)]
    pub fn cell_spans(&self, text: &[u8], cells: &Range<usize>) -> impl Iterator<Item = Range<usize>> {
        cells.clone().map(move |cell| self.span(text, cell, cell + 1 == cells.end))
    }

    /// Where a record is, with its line end.
    #[inline(always)]
    pub fn record_span(&self, text: &[u8], cells: &Range<usize>) -> Range<usize> {
        self.start(cells.start)..self.start(cells.end).min(text.len())
    }

    /// Whether a record is nothing but delimiters and white space.
    #[inline(always)]
    pub fn is_blank(&self, text: &[u8], cells: &Range<usize>, dialect: &Dialect) -> bool {
        text[self.record_span(text, cells)].iter().all(|&byte| byte == dialect.delimiter || byte.is_ascii_whitespace())
    }

    /// How much of `text` the records take up.
    pub fn len(&self, text: &[u8]) -> usize {
        if self.records == 0 { 0 } else { self.start(self.first_cells[self.records] as usize).min(text.len()) }
    }
}

/// Space for one block's entries, from `start` on.
#[inline(always)]
fn room(entries: &mut Vec<u32>, start: usize) -> &mut [u32; BLOCK] {
    #[cold]
    fn grow(entries: &mut Vec<u32>, len: usize) {
        entries.resize(len + len / 2, 0);
    }
    if entries.len() < start + BLOCK {
        grow(entries, start + BLOCK);
    }
    entries[start..].first_chunk_mut().expect("there is room")
}

/// What one block's quotes pass on to the next.
#[derive(Default)]
struct QuoteState {
    /// All ones or all zeros.
    is_inside: u64,
    /// 1 if the last byte was not a separator.
    is_mid_cell: u64,
    /// 1 if the last byte was a quote that is not text.
    follows_quote: u64,
    inner_quotes: u64,
    has_seen_quote: bool,
}

impl QuoteState {
    /// Which bytes of the next block are within quotes.
    #[inline(always)]
    fn inside(&mut self, kernel: impl Kernel, mut quotes: u64, separators: u64) -> u64 {
        // Once there has been a quote, this is not taken again, so that it is seldom mispredicted.
        self.has_seen_quote |= quotes != 0;
        if !self.has_seen_quote {
            self.is_mid_cell = !separators >> 63;
            return 0;
        }
        let mid_cell = !separators << 1 | self.is_mid_cell;
        // Suppose that every quote opens or closes. The first that would open where none can is text: try without it.
        loop {
            let inside = kernel.running_parity(quotes) ^ self.is_inside;
            let opening_mid_cell = quotes & inside & mid_cell;
            self.inner_quotes |= opening_mid_cell;
            let strays = opening_mid_cell & !(quotes << 1 | self.follows_quote);
            if strays == 0 {
                self.is_inside = (inside as i64 >> 63) as u64;
                (self.is_mid_cell, self.follows_quote) = (!separators >> 63, quotes >> 63);
                return inside;
            }
            quotes ^= strays & strays.wrapping_neg();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Where each cell of each whole record ends, by the rules as they are stated, and whether a quote is left open.
    fn by_the_rules(text: &[u8]) -> (Vec<Vec<usize>>, bool) {
        let (mut records, mut record) = (Vec::new(), Vec::new());
        let (mut is_inside, mut can_open) = (false, true);
        for (position, &byte) in text.iter().enumerate() {
            match byte {
                b'"' if is_inside || can_open => (is_inside, can_open) = (!is_inside, true),
                b'\r' if text.get(position + 1) == Some(&b'\n') => can_open = false,
                b',' | b'\n' | b'\r' if !is_inside => {
                    can_open = true;
                    record.push(position);
                    if byte != b',' {
                        records.push(std::mem::take(&mut record));
                    }
                }
                _ => can_open = false,
            }
        }
        (records, is_inside)
    }

    fn check(kernel: impl Kernel) {
        let mut random = fastrand::Rng::with_seed(1);
        let (dialect, mut index) = (Dialect::new(b',', b'"', &Default::default()), CellIndex::default());
        for _ in 0..3000 {
            let alphabet = random
                .choice([&b"\",\na"[..], b"\"\"\",\n", b",,,,\n", b"\n", b"\r\r\n\",a", b"aaaaa\xa2\xac,,\n\""])
                .unwrap();
            let mut text: Vec<u8> = (0..random.usize(..300)).map(|_| *random.choice(alphabet).unwrap()).collect();
            let whole = by_the_rules(text.strip_suffix(b"\r").unwrap_or(&text))
                .0
                .last()
                .map_or(0, |record| record[record.len() - 1] + 1);
            assert_eq!(dialect.whole_records(&text), whole, "{}", text.escape_ascii());

            index.scan_with(kernel, &text, &dialect, usize::MAX);
            if text.last().is_some_and(|last| !matches!(last, b'\n' | b'\r')) {
                text.push(b'\n');
            }
            let ends = index.record_cells().map(|cells| cells.map(|cell| index.start(cell + 1) - 1).collect());
            assert_eq!((ends.collect(), index.open_quote.is_some()), by_the_rules(&text), "{}", text.escape_ascii());

            index.scan_by_cell(&text, &dialect, usize::MAX);
            let ends = index.record_cells().map(|cells| cells.map(|cell| index.start(cell + 1) - 1).collect());
            assert_eq!((ends.collect(), index.open_quote.is_some()), by_the_rules(&text), "{}", text.escape_ascii());
        }
    }

    #[test]
    fn every_kernel_and_the_backward_search_follow_the_rules() {
        check(Portable);
        #[cfg(target_arch = "x86_64")]
        {
            Avx2::detect().into_iter().for_each(check);
            Avx512::detect().into_iter().for_each(check);
        }
    }
}
