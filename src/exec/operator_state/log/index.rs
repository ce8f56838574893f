//! Finds the positions of a log's rows by the hash of their keys.
//!
//! It is an LSM tree: a few **runs** of entries that are sorted by hash, of which the newest are the smallest. A run is
//! in pages that can go to disk. Only its Bloom filter and each page's first hash must stay in memory, about two bytes
//! for each row. Hashes are looked up in order, so that all memory is read from front to back.

use arrow::array::ArrayRef;
use rayon::prelude::*;

use crate::compute::hash::{hash_rows, mix};
use crate::compute::select::counting_sort;
use crate::data::Rows;
use crate::exec::Result;
use crate::exec::operator_state::{int_array, ints};
use crate::spill::{MemoryPool, Reservation, SpillableRows};

const PAGE_ENTRIES: usize = if cfg!(test) { 4 } else { 512 };
const ENTRIES_PER_FILTER_WORD: usize = 4;
/// A merge needs room for a second filter, so a run stays within this many entries or an eighth of all.
const MAX_RUN_ENTRIES: usize = 1 << 22;
/// A look-up tries every run, and a merge rewrites two. Runs of rows that soon expire are best never merged.
const MAX_LARGE_RUNS: usize = 6;
/// Fewer hashes than this are looked up sooner than another thread can be woken.
pub const MIN_PARALLEL_HASHES: usize = if cfg!(test) { 8 } else { 1 << 13 };
/// Runs up to this size are small. Their merges drop the entries of removed rows, so that a key which changes in every batch gathers none.
const SMALL_RUN_ENTRIES: usize = if cfg!(test) { 16 } else { 1 << 14 };

/// The hash of a row's keys, and its position.
type Entry = (i64, u64);

/// No hash is negative.
pub fn key_hashes(keys: &[ArrayRef], rows: usize) -> Vec<i64> {
    hash_rows(keys, rows).into_iter().map(|hash| (mix(hash, 2) >> 1) as i64).collect()
}

/// Which of `count` equal ranges a hash is in.
#[inline]
fn range_of(hash: i64, count: usize) -> usize {
    ((hash as u128 * count as u128) >> 63) as usize
}

/// Hashes are spread evenly, so one counting sort leaves only a few items in each bucket to sort.
fn sorted_by_hash<T: Copy + Default>(items: &[T], hash: impl Fn(&T) -> i64) -> Vec<T> {
    let count = (items.len() / 4).max(1);
    let buckets: Vec<u32> = items.iter().map(|item| range_of(hash(item), count) as u32).collect();
    let (mut sorted, starts) = counting_sort(&buckets, count, |row| items[row as usize]);
    for bucket in starts.windows(2) {
        sorted[bucket[0]..bucket[1]].sort_unstable_by_key(&hash);
    }
    sorted
}

#[derive(Default)]
pub struct KeyIndex {
    runs: Vec<Run>,
}

impl KeyIndex {
    pub fn len(&self) -> usize {
        self.runs.iter().map(|run| run.len).sum()
    }

    /// Drops the runs that have only rows before this position.
    pub fn drop_before(&mut self, position: u64) {
        self.runs.retain(|run| run.last_position >= position);
    }

    pub fn add(&mut self, entries: Vec<Entry>, is_live: &dyn Fn(u64) -> bool, memory: &MemoryPool) -> Result {
        if entries.is_empty() {
            return Ok(());
        }
        let mut writer = RunWriter::new(entries.len(), memory);
        for entry in sorted_by_hash(&entries, |(hash, _)| *hash) {
            writer.push(entry)?;
        }
        self.runs.push(writer.finish()?);
        while let Some(older) = self.next_to_merge() {
            let runs = [self.runs.remove(older), self.runs.remove(older)];
            let is_small = runs[0].len + runs[1].len <= SMALL_RUN_ENTRIES;
            self.runs.insert(older, merge(runs, if is_small { Some(is_live) } else { None }, memory)?);
        }
        Ok(())
    }

    /// The first of two neighbouring runs. Only runs of about one size are merged, so an entry is rewritten few times.
    fn next_to_merge(&self) -> Option<usize> {
        let has_many = self.runs.iter().filter(|run| run.len > SMALL_RUN_ENTRIES).count() > MAX_LARGE_RUNS;
        let max_len = if has_many { MAX_RUN_ENTRIES.max(self.len() / 8) } else { 2 * SMALL_RUN_ENTRIES };
        let can_merge = |pair: &[Run]| pair[0].len < 2 * pair[1].len && pair[0].len + pair[1].len <= max_len;
        self.runs.windows(2).position(can_merge)
    }

    /// The positions of the entries that have any of these hashes, in ascending order.
    pub fn find(&self, WantedHashes(hashes): &WantedHashes) -> Result<Vec<u64>> {
        let find = |hashes: &[i64]| -> Result<Vec<u64>> {
            let (bits, mut positions): (Vec<u64>, _) =
                (hashes.iter().map(|&hash| filter_bits(hash)).collect(), Vec::new());
            for run in &self.runs {
                run.find(&run.candidates(hashes, &bits), &mut positions)?;
            }
            Ok(positions)
        };
        if hashes.len() <= MIN_PARALLEL_HASHES {
            return Ok(sorted_positions(find(hashes)?));
        }
        let found: Result<Vec<Vec<u64>>> = hashes.par_chunks(MIN_PARALLEL_HASHES).map(find).collect();
        Ok(sorted_positions(found?.concat()))
    }
}

/// Hashes in ascending order, each once.
pub struct WantedHashes(Vec<i64>);

impl WantedHashes {
    pub fn of(keys: &[ArrayRef], rows: usize) -> WantedHashes {
        let mut hashes = key_hashes(keys, rows);
        // Events of one key often come together.
        hashes.dedup();
        hashes = sorted_by_hash(&hashes, |hash| *hash);
        hashes.dedup();
        WantedHashes(hashes)
    }
}

/// Positions that lie close together are sorted through a bitmap. No two may be equal.
fn sorted_positions(mut positions: Vec<u64>) -> Vec<u64> {
    let (Some(&first), Some(&last)) = (positions.iter().min(), positions.iter().max()) else { return positions };
    let words = ((last - first) / 64 + 1) as usize;
    if words > 4 * positions.len() {
        positions.sort_unstable();
        return positions;
    }
    let mut bitmap = vec![0u64; words];
    for offset in positions.drain(..).map(|position| position - first) {
        bitmap[offset as usize / 64] |= 1 << (offset % 64);
    }
    for (start, mut word) in (first..).step_by(64).zip(bitmap) {
        while word != 0 {
            positions.push(start + u64::from(word.trailing_zeros()));
            word &= word - 1;
        }
    }
    positions
}

struct Run {
    len: usize,
    last_position: u64,
    /// Each has a column of hashes and one of positions.
    pages: Vec<SpillableRows>,
    first_hashes: Vec<i64>,
    filter: Vec<u64>,
    _filter_reservation: Reservation,
}

/// The bits that a hash sets in its word of a filter.
#[inline]
fn filter_bits(hash: i64) -> u64 {
    (0..6).fold(0, |bits, part| bits | 1 << (hash >> (6 * part) & 63))
}

impl Run {
    /// The hashes that pass its filter, given the bits of each.
    fn candidates(&self, hashes: &[i64], bits: &[u64]) -> Vec<i64> {
        let (mut passed, mut count) = (vec![0; hashes.len()], 0);
        for (&hash, &bits) in hashes.iter().zip(bits) {
            passed[count] = hash;
            count += usize::from(self.filter[range_of(hash, self.filter.len())] & bits == bits);
        }
        passed.truncate(count);
        passed
    }

    fn find(&self, mut wanted: &[i64], positions: &mut Vec<u64>) -> Result {
        let mut number = 0;
        while let Some(&first) = wanted.first()
            && number < self.pages.len()
        {
            // The entries of one hash may start in the page before the first that starts with it.
            number += self.first_hashes[number + 1..].partition_point(|&hash| hash < first);
            let next_first_hash = self.first_hashes.get(number + 1).copied().unwrap_or(i64::MAX);
            let page = self.pages[number].load()?;
            let (hashes, of_page) = (ints(&page.columns[0]), ints(&page.columns[1]));
            let in_page = &wanted[..wanted.partition_point(|&hash| hash <= next_first_hash)];
            find_in_page(in_page, hashes, of_page, positions);
            wanted = &wanted[wanted.partition_point(|&hash| hash < next_first_hash)..];
            number += 1;
        }
        Ok(())
    }
}

fn find_in_page(wanted: &[i64], hashes: &[i64], positions: &[i64], found: &mut Vec<u64>) {
    if 8 * wanted.len() < hashes.len() {
        for &hash in wanted {
            let start = hashes.partition_point(|&other| other < hash);
            let equal = (start..hashes.len()).take_while(|&entry| hashes[entry] == hash);
            found.extend(equal.map(|entry| positions[entry] as u64));
        }
        return;
    }
    // Both lists are gone through together, with no branch that depends on a hash.
    let (mut next_wanted, mut entry, mut count) = (0, 0, found.len());
    found.resize(count + hashes.len(), 0);
    while next_wanted < wanted.len() && entry < hashes.len() {
        let (hash, other) = (wanted[next_wanted], hashes[entry]);
        found[count] = positions[entry] as u64;
        count += usize::from(other == hash);
        entry += usize::from(other <= hash);
        next_wanted += usize::from(other > hash);
    }
    found.truncate(count);
}

/// Makes a run of entries that it is given in order.
struct RunWriter<'a> {
    run: Run,
    hashes: Vec<i64>,
    positions: Vec<i64>,
    memory: &'a MemoryPool,
}

impl<'a> RunWriter<'a> {
    fn new(max_len: usize, memory: &'a MemoryPool) -> RunWriter<'a> {
        let filter = vec![0; max_len / ENTRIES_PER_FILTER_WORD + 1];
        // The filter stays in memory whether or not there is room. Reserving it makes other rows spill sooner.
        let mut reservation = memory.new_reservation();
        reservation.resize(size_of_val(&filter[..]));
        let run = Run {
            len: 0,
            last_position: 0,
            pages: Vec::new(),
            first_hashes: Vec::new(),
            filter,
            _filter_reservation: reservation,
        };
        RunWriter { run, hashes: Vec::new(), positions: Vec::new(), memory }
    }

    #[inline]
    fn push(&mut self, (hash, position): Entry) -> Result {
        self.hashes.push(hash);
        self.positions.push(position as i64);
        if self.hashes.len() == PAGE_ENTRIES { self.end_page() } else { Ok(()) }
    }

    fn end_page(&mut self) -> Result {
        let (run, len) = (&mut self.run, self.hashes.len());
        for &hash in &self.hashes {
            let word = range_of(hash, run.filter.len());
            run.filter[word] |= filter_bits(hash);
        }
        run.first_hashes.push(self.hashes[0]);
        run.len += len;
        run.last_position = self.positions.iter().fold(run.last_position, |last, &position| last.max(position as u64));
        let columns = vec![int_array(self.hashes.to_vec()), int_array(self.positions.to_vec())];
        run.pages.push(self.memory.hold(&Rows::new(columns, len))?);
        self.hashes.clear();
        self.positions.clear();
        Ok(())
    }

    fn finish(mut self) -> Result<Run> {
        if !self.hashes.is_empty() {
            self.end_page()?;
        }
        Ok(self.run)
    }
}

/// Gives a run's entries in order, and frees each page as it goes.
struct RunReader {
    pages: std::vec::IntoIter<SpillableRows>,
    entries: Vec<Entry>,
    next: usize,
}

impl RunReader {
    /// The rest of the current page, or nothing at the end of the run.
    fn unread(&mut self) -> Result<&[Entry]> {
        if self.next == self.entries.len()
            && let Some(page) = self.pages.next()
        {
            let page = page.load()?;
            let positions = ints(&page.columns[1]).iter().map(|&position| position as u64);
            self.entries.clear();
            self.entries.extend(ints(&page.columns[0]).iter().copied().zip(positions));
            self.next = 0;
        }
        Ok(&self.entries[self.next..])
    }
}

fn merge(runs: [Run; 2], is_live: Option<&dyn Fn(u64) -> bool>, memory: &MemoryPool) -> Result<Run> {
    let max_len = runs[0].len + runs[1].len;
    let [mut older, mut newer] =
        runs.map(|run| RunReader { pages: run.pages.into_iter(), entries: Vec::new(), next: 0 });
    let mut writer = RunWriter::new(max_len, memory);
    let mut write =
        |entry: Entry| if is_live.is_none_or(|is_live| is_live(entry.1)) { writer.push(entry) } else { Ok(()) };
    loop {
        let (first, second) = (older.unread()?, newer.unread()?);
        let (mut in_first, mut in_second) = (0, 0);
        if first.is_empty() || second.is_empty() {
            (in_first, in_second) = (first.len(), second.len());
            first.iter().chain(second).try_for_each(|&entry| write(entry))?;
        }
        while in_first < first.len() && in_second < second.len() {
            let takes_first = first[in_first].0 <= second[in_second].0;
            write(std::hint::select_unpredictable(takes_first, first[in_first], second[in_second]))?;
            in_first += usize::from(takes_first);
            in_second += usize::from(!takes_first);
        }
        if in_first + in_second == 0 {
            return writer.finish();
        }
        older.next += in_first;
        newer.next += in_second;
    }
}
