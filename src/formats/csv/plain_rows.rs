//! Counts rows without finding their cells, where every line is one.
//!
//! Batches of so many rows are cut by one thread at a time, so that thread should do little more than count line ends.

use super::dialect::Dialect;
use crate::compute::simd::with_simd;

const LANES: usize = 32;
/// Each lane counts in one byte, so a block must have fewer than 256 bytes for each lane.
const BLOCK: usize = if cfg!(test) { LANES } else { 32 * LANES };

/// The length and the number of some rows at the start of `text`: fewer than `limit`, and perhaps none. It stops before
/// any quote, any CR that ends a line alone, and any line that may be blank.
pub fn plain_rows(text: &[u8], dialect: &Dialect, limit: u64) -> (usize, u64) {
    if !dialect.is_standard() || text.first().is_none_or(|&first| may_start_blank_line(first, dialect.delimiter)) {
        return (0, 0);
    }
    let (mut len, mut rows) = (0, 0);
    with_simd!(
        #[inline(always)]
        || {
            while let Some(block) = text[len..].first_chunk()
                && let Some(line_ends) = count_plain_line_ends(block, dialect.delimiter, dialect.quote)
                && rows + line_ends < limit
            {
                (len, rows) = (len + BLOCK, rows + line_ends);
            }
        },
    );
    (memchr::memrchr(b'\n', &text[..len]).map_or(0, |last| last + 1), rows)
}

#[inline(always)]
fn may_start_blank_line(byte: u8, delimiter: u8) -> bool {
    (byte <= b' ') | (byte == delimiter)
}

/// Takes a block and the byte after it. The loop has no branch, so that it is vectorised.
#[inline(always)]
fn count_plain_line_ends(block: &[u8; BLOCK + 1], delimiter: u8, quote: u8) -> Option<u64> {
    let (mut line_ends, mut doubts) = ([0u8; LANES], [0u8; LANES]);
    for (bytes, following) in block.as_chunks::<LANES>().0.iter().zip(block[1..].as_chunks::<LANES>().0) {
        for lane in 0..LANES {
            let (byte, next) = (bytes[lane], following[lane]);
            let is_lone_return = (byte == b'\r') & (next != b'\n');
            let precedes_blank = (byte == b'\n') & may_start_blank_line(next, delimiter);
            line_ends[lane] += u8::from(byte == b'\n');
            doubts[lane] |= u8::from((byte == quote) | is_lone_return | precedes_blank);
        }
    }
    if doubts == [0; LANES] { Some(line_ends.iter().map(|&count| u64::from(count)).sum()) } else { None }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::formats::csv::scan::CellIndex;

    #[test]
    fn plain_rows_are_records_that_are_not_blank() {
        let mut random = fastrand::Rng::with_seed(3);
        let (dialect, mut index) = (Dialect::new(b',', b'"', &Default::default()), CellIndex::default());
        let mut counted = 0;
        for _ in 0..3000 {
            let mut text = String::new();
            for _ in 0..random.usize(..60) {
                let odd = ["\n", ",\n", " \r\n", "a\rb\n", "a,\"\n\"\n", ",b\n"];
                let lines = if random.usize(..25) == 0 { &odd[..] } else { &["a,b\n", "abc,\r\n", "é\n"] };
                text += random.choice(lines).unwrap();
            }
            let (text, limit) = (text.as_bytes(), random.u64(1..60));
            let (len, rows) = plain_rows(text, &dialect, limit);
            assert!(rows < limit);
            assert_eq!(index.scan(text, &dialect, rows as usize) as u64, rows);
            assert_eq!(index.len(text), len, "{}", text.escape_ascii());
            assert!(!index.record_cells().any(|cells| index.is_blank(text, &cells, &dialect)));
            counted += rows;
        }
        assert!(counted > 10_000, "{counted}");
    }
}
