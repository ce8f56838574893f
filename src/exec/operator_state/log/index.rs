//! Finds the positions of a log's rows by the hash of their keys.
//!
//! It is an LSM tree: a few **runs** of entries that are sorted by hash, of which the newest are the smallest. A run is
//! in pages that can go to disk. Only its Bloom filter and each page's first hash must stay in memory, about two bytes
//! for each row. Hashes are looked up in order, so that all memory is read from front to back.

use arrow::array::ArrayRef;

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
/// Merges up to this size drop the entries of removed rows, so that a key which changes in every batch gathers none.
const MAX_PURGED_ENTRIES: usize = 1 << 14;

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

    pub fn add(&mut self, entries: Vec<Entry>, is_live: &dyn Fn(u64) -> bool, memory: &MemoryPool) -> Result {
        if entries.is_empty() {
            return Ok(());
        }
        let max_len = MAX_RUN_ENTRIES.max(self.len() / 8);
        let mut writer = RunWriter::new(entries.len(), memory);
        for entry in sorted_by_hash(&entries, |(hash, _)| *hash) {
            writer.push(entry)?;
        }
        let mut run = writer.finish()?;
        while let Some(older) = self.runs.pop_if(|older| older.len < 2 * run.len && older.len + run.len <= max_len) {
            let purges = older.len + run.len <= MAX_PURGED_ENTRIES;
            run = merge([older, run], if purges { Some(is_live) } else { None }, memory)?;
        }
        self.runs.push(run);
        Ok(())
    }

    /// The positions of the entries that have any of these hashes, in ascending order.
    pub fn find(&self, hashes: Vec<i64>) -> Result<Vec<u64>> {
        let mut hashes = sorted_by_hash(&hashes, |hash| *hash);
        hashes.dedup();
        let mut positions = Vec::new();
        for run in &self.runs {
            run.find(&hashes, &mut positions)?;
        }
        positions.sort_unstable();
        Ok(positions)
    }
}

struct Run {
    len: usize,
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
    #[inline]
    fn may_have(&self, hash: i64) -> bool {
        let bits = filter_bits(hash);
        self.filter[range_of(hash, self.filter.len())] & bits == bits
    }

    fn find(&self, sorted_hashes: &[i64], positions: &mut Vec<u64>) -> Result {
        let candidates: Vec<i64> = sorted_hashes.iter().copied().filter(|&hash| self.may_have(hash)).collect();
        let (mut wanted, mut number) = (&candidates[..], 0);
        while let Some(&first) = wanted.first()
            && number < self.pages.len()
        {
            // The entries of one hash may start in the page before the first that starts with it.
            number += self.first_hashes[number + 1..].partition_point(|&hash| hash < first);
            let next_first_hash = self.first_hashes.get(number + 1).copied().unwrap_or(i64::MAX);
            let page = self.pages[number].load()?;
            let (hashes, of_page) = (ints(&page.columns[0]), ints(&page.columns[1]));
            for &hash in wanted.iter().take_while(|&&hash| hash <= next_first_hash) {
                let start = hashes.partition_point(|&other| other < hash);
                let equal = (start..hashes.len()).take_while(|&entry| hashes[entry] == hash);
                positions.extend(equal.map(|entry| of_page[entry] as u64));
            }
            wanted = &wanted[wanted.partition_point(|&hash| hash < next_first_hash)..];
            number += 1;
        }
        Ok(())
    }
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
        let run = Run { len: 0, pages: Vec::new(), first_hashes: Vec::new(), filter, _filter_reservation: reservation };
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
