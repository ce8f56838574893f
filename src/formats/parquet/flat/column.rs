//! Reads the pages of one column chunk, giving each row's index among the stored values, and not yet the value.
//!
//! A page stores no value for a null. So the levels `1 0 1` and the codes `7 4` become the indices `7 null 4`.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{NullBufferBuilder, UInt32Array};
use arrow::buffer::BooleanBuffer;
use bytes::Bytes;
use parquet::basic::Encoding;
use parquet::column::page::{Page, PageReader};

use super::hybrid::{EXCESS, HybridDecoder};
use super::values::{PlainValues, Selection, ValueLayout};

/// A page's count of rows, which may be huge or damaged, must not decide how much is allocated.
const MAX_ROWS_AT_ONCE: usize = 1 << 16;

/// Consecutive rows whose values are all in one dictionary, or in one plain page.
pub struct Segment {
    /// The position of its first row in the morsel.
    pub start: usize,
    pub values: Arc<PlainValues>,
    pub selection: Selection,
    pub uses_dictionary: bool,
}

impl Segment {
    pub fn rows(&self) -> Range<usize> {
        self.start..self.start + self.selection.len()
    }
}

/// Each method gives `None` for a page that is damaged, or in an encoding that only the library knows.
pub struct ColumnReader {
    pages: Box<dyn PageReader>,
    layout: ValueLayout,
    is_nullable: bool,
    dictionary: Option<Arc<PlainValues>>,
    page: Option<OpenPage>,
    /// The row of the chunk that comes next.
    position: usize,
}

struct OpenPage {
    rows_left: usize,
    /// 1 for a row that has a value.
    levels: Option<HybridDecoder>,
    values: Arc<PlainValues>,
    /// Without codes, values come in their order, from `next` on.
    codes: Option<HybridDecoder>,
    next: usize,
}

impl ColumnReader {
    pub fn new(pages: Box<dyn PageReader>, layout: ValueLayout, is_nullable: bool) -> ColumnReader {
        ColumnReader { pages, layout, is_nullable, dictionary: None, page: None, position: 0 }
    }

    /// Reads some ascending runs of the morsel that starts at row `first` of the chunk, and skips all rows before them.
    pub fn read(&mut self, first: usize, runs: &[Range<usize>]) -> Option<Vec<Segment>> {
        let mut segments = Vec::new();
        for run in runs {
            self.skip(first + run.start - self.position)?;
            let mut start = run.start;
            while start < run.end {
                let page = self.page_with_rows()?;
                let (values, uses_dictionary) = (page.values.clone(), page.codes.is_some());
                let selection = if uses_dictionary {
                    self.read_dictionary_codes(run.end - start)?
                } else {
                    page.read_plain(page.rows_left.min(run.end - start))?
                };
                let segment = Segment { start, values, selection, uses_dictionary };
                start = segment.rows().end;
                segments.push(segment);
            }
            self.position = first + run.end;
        }
        Some(segments)
    }

    /// Whole pages are not decompressed, and nor is the dictionary until a page that is read needs it.
    fn skip(&mut self, mut rows: usize) -> Option<()> {
        while rows > 0 {
            if let Some(page) = &mut self.page {
                if rows < page.rows_left {
                    return page.skip(rows);
                }
                rows -= page.rows_left;
                self.page = None;
                continue;
            }
            let next = self.pages.peek_next_page().ok()??;
            match next.num_levels.or(next.num_rows) {
                _ if next.is_dict && self.dictionary.is_none() => self.pages.skip_next_page().ok()?,
                Some(len) if len <= rows && !next.is_dict => {
                    self.pages.skip_next_page().ok()?;
                    rows -= len;
                }
                _ => self.open_page()?,
            }
        }
        Some(())
    }

    /// Goes on from page to page, for as long as they use the dictionary.
    fn read_dictionary_codes(&mut self, most: usize) -> Option<Selection> {
        let (mut codes, mut nulls) = (Vec::with_capacity(most + EXCESS), NullBufferBuilder::new(most));
        while codes.len() < most {
            let page = self.page_with_rows()?;
            let (rows, start) = (page.rows_left.min(most - codes.len()), codes.len());
            if page.codes.is_none() {
                break;
            }
            let present = page.read_levels(rows)?;
            page.codes.as_mut()?.read(present.as_ref().map_or(rows, BooleanBuffer::count_set_bits), &mut codes)?;
            if exceeds(&codes[start..], page.values.len) {
                return None;
            }
            match present {
                None => nulls.append_n_non_nulls(rows),
                Some(present) => {
                    let by_row = scatter(codes.drain(start..), &present);
                    codes.extend(by_row);
                    nulls.append_buffer(&present.into());
                }
            }
        }
        Some(Selection::Listed(UInt32Array::new(codes.into(), nulls.finish())))
    }

    fn page_with_rows(&mut self) -> Option<&mut OpenPage> {
        while self.page.as_ref().is_none_or(|page| page.rows_left == 0) {
            self.open_page()?;
        }
        self.page.as_mut()
    }

    fn set_dictionary(&mut self, page: Page) -> Option<()> {
        let Page::DictionaryPage { buf, num_values, encoding: Encoding::PLAIN | Encoding::PLAIN_DICTIONARY, .. } = page
        else {
            return None;
        };
        let earlier = self.dictionary.replace(Arc::new(self.layout.values(buf, num_values as usize)?));
        if earlier.is_none() { Some(()) } else { None }
    }

    fn open_page(&mut self) -> Option<()> {
        self.page = None;
        let (levels, data, rows, encoding) = match self.pages.get_next_page().ok()?? {
            page @ Page::DictionaryPage { .. } => return self.set_dictionary(page),
            Page::DataPage { buf, num_values, encoding, .. } if !self.is_nullable => (None, buf, num_values, encoding),
            Page::DataPage { buf, num_values, encoding, def_level_encoding: Encoding::RLE, .. } => {
                let (levels, data) = split(&buf, 4, u32::from_le_bytes(*buf.first_chunk()?))?;
                (Some(levels), data, num_values, encoding)
            }
            Page::DataPageV2 { buf, num_values, encoding, def_levels_byte_len, rep_levels_byte_len, .. } => {
                let (levels, data) = split(&buf, rep_levels_byte_len, def_levels_byte_len)?;
                (if self.is_nullable { Some(levels) } else { None }, data, num_values, encoding)
            }
            _ => return None,
        };
        let rows = rows as usize;
        let (values, codes) = match encoding {
            Encoding::PLAIN => (Arc::new(self.layout.values(data, count_present(levels.clone(), rows)?)?), None),
            Encoding::RLE_DICTIONARY | Encoding::PLAIN_DICTIONARY => {
                if self.dictionary.is_none() {
                    let skipped = self.pages.take_deferred_dictionary().ok()??;
                    self.set_dictionary(skipped)?;
                }
                let width = *data.first()?;
                (self.dictionary.clone()?, Some(HybridDecoder::new(data.slice(1..), width)?))
            }
            _ => return None,
        };
        let levels = levels.and_then(|levels| HybridDecoder::new(levels, 1));
        self.page = Some(OpenPage { rows_left: rows, levels, values, codes, next: 0 });
        Some(())
    }
}

impl OpenPage {
    /// Which of the next rows have a value, unless all do.
    fn read_levels(&mut self, rows: usize) -> Option<Option<BooleanBuffer>> {
        self.rows_left -= rows;
        self.levels.as_mut().map_or(Some(None), |levels| read_present(levels, rows))
    }

    fn skip(&mut self, rows: usize) -> Option<()> {
        for start in (0..rows).step_by(MAX_ROWS_AT_ONCE) {
            let rows = MAX_ROWS_AT_ONCE.min(rows - start);
            let values = self.read_levels(rows)?.map_or(rows, |present| present.count_set_bits());
            match &mut self.codes {
                Some(codes) => codes.skip(values)?,
                None => self.next += values,
            }
        }
        Some(())
    }

    fn read_plain(&mut self, rows: usize) -> Option<Selection> {
        let (present, start) = (self.read_levels(rows)?, self.next);
        self.next += present.as_ref().map_or(rows, BooleanBuffer::count_set_bits);
        Some(match present {
            None => Selection::Consecutive(start..self.next),
            Some(present) => {
                let places = scatter(start as u32..self.next as u32, &present);
                Selection::Listed(UInt32Array::new(places.into(), Some(present.into())))
            }
        })
    }
}

fn read_present(levels: &mut HybridDecoder, rows: usize) -> Option<Option<BooleanBuffer>> {
    if levels.skip_repeats(1, rows)? {
        return Some(None);
    }
    let mut read = Vec::with_capacity(rows + EXCESS);
    levels.read(rows, &mut read)?;
    let present = BooleanBuffer::collect_bool(rows, |row| read[row] == 1);
    if exceeds(&read, 2) {
        return None;
    }
    Some(if present.count_set_bits() < rows { Some(present) } else { None })
}

fn count_present(levels: Option<Bytes>, rows: usize) -> Option<usize> {
    let Some(levels) = levels else { return Some(rows) };
    let mut levels = HybridDecoder::new(levels, 1)?;
    let count = |start: usize| {
        let rows = MAX_ROWS_AT_ONCE.min(rows - start);
        Some(read_present(&mut levels, rows)?.map_or(rows, |present| present.count_set_bits()))
    };
    (0..rows).step_by(MAX_ROWS_AT_ONCE).map(count).sum()
}

fn exceeds(numbers: &[u32], limit: usize) -> bool {
    let greatest = crate::compute::simd::with_simd!(
        #[inline(always)]
        || numbers.iter().fold(0, |greatest, &number| number.max(greatest)),
    );
    !numbers.is_empty() && greatest as usize >= limit
}

/// A number for each row: these for the rows that are present, and 0 for the others.
fn scatter(numbers: impl Iterator<Item = u32>, present: &BooleanBuffer) -> Vec<u32> {
    let mut by_row = vec![0; present.len()];
    present.set_indices().zip(numbers).for_each(|(row, number)| by_row[row] = number);
    by_row
}

/// `len` bytes from `start` on, and all after those.
fn split(bytes: &Bytes, start: u32, len: u32) -> Option<(Bytes, Bytes)> {
    let (start, end) = (start as usize, start as usize + len as usize);
    if end <= bytes.len() { Some((bytes.slice(start..end), bytes.slice(end..))) } else { None }
}
