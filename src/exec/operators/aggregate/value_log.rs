//! How a state keeps the values of a `count_distinct`, `median` or `quantile`, so that a commit writes only new ones.
//!
//! A group's latest values are its **tail**: a list in a hidden field of its own row. A small group has nothing else.
//! A tail that has grown long is moved, as **chunks** that never change, into a hidden state: the call's **value log**.
//! From then on the tail starts with a null, which no value is. This is a stored format.
//!
//! ```text
//! the state                           its value log
//! key   median   tail                 key   chunk   chunks   values
//! "a"   2.0      [1, 2, 7]            "b"   0       2        null
//! "b"   40.5     [null, 80, 81]       "b"   1       null     [0, 1, … 39]
//!                                     "b"   2       null     [40, 41, … 79]
//! ```
//!
//! A state that was stored before there were value logs has only tails, of any length. Each is moved when its group next
//! gets a row. The log is in the state's store, so one transaction changes both.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Int64Array, LargeListArray, NullBufferBuilder, UInt32Array, new_null_array,
};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::Int64Type;
use parking_lot::Mutex;

use super::value_index::{IndexCache, IndexKeys, IndexResults, Indexer, LoggedGroup};
use crate::compute::aggregates::BuiltinAggregate;
use crate::compute::select;
use crate::data::{Rows, Type};
use crate::exec::Result;
use crate::plan::state::State;
use crate::state::packed::{PackedRows, RowCodec};
use crate::state::{StateAccess, errors};

/// A tail is written whole whenever its group changes. So a longer one than this is moved to the log.
const MAX_TAIL_VALUES: usize = 32;
const MAX_CHUNK_VALUES: usize = 1024;
const CHUNKS_PER_READ: usize = 256;
/// The row with this number says how many chunks its group has. Theirs count from 1.
const HEADER_CHUNK: i64 = 0;

pub struct ValueLog {
    name: String,
    state: Arc<dyn StateAccess>,
    indexer: Indexer,
    value_type: Type,
    /// Packs a group's key for the cache.
    key_codec: RowCodec,
    cache: Mutex<IndexCache>,
}

/// What [`ValueLog::append`] gives, for each group.
pub struct Appended {
    pub results: ArrayRef,
    pub tails: ArrayRef,
}

/// The stored tails of some groups and then their new values, in one array.
struct GroupValues {
    values: ArrayRef,
    index_keys: IndexKeys,
    /// For each group, its positions among the values. A tail's are without its null.
    tails: Vec<Range<usize>>,
    new: Vec<Range<usize>>,
    /// The groups whose tails start with a null.
    with_chunks: Vec<usize>,
}

/// Lists that are being made, as positions among some values.
#[derive(Default)]
struct ListPositions {
    positions: Vec<u32>,
    /// Which of the positions stand for a null.
    nulls: Vec<usize>,
    lengths: Vec<usize>,
}

/// Keys of the log: for each, the position of a group and the number of a chunk.
#[derive(Default)]
struct ChunkKeys {
    groups: Vec<u32>,
    numbers: Vec<i64>,
}

/// The rows that a batch adds to the log.
#[derive(Default)]
struct LogWrites {
    keys: ChunkKeys,
    chunks: ListPositions,
    header_keys: ChunkKeys,
    chunk_counts: Vec<i64>,
}

impl ValueLog {
    pub fn new(log: &State, state: Arc<dyn StateAccess>, builtin: BuiltinAggregate, index_bytes: usize) -> ValueLog {
        let (_, keys) = log.schema.keys.split_last().expect("the last key is the chunk's number");
        let Type::List(value_type) = &log.schema.values[1].ty else { unreachable!("a chunk is a list") };
        let value_type = Type::clone(value_type);
        ValueLog {
            name: log.name.clone(),
            state,
            indexer: Indexer::new(builtin, &value_type),
            key_codec: RowCodec::for_keys(keys.iter().map(|key| key.ty.clone()).collect()),
            value_type,
            cache: Mutex::new(IndexCache::new(index_bytes)),
        }
    }

    /// Adds a list of new values to each group, whose stored tail is null if it has none. A batch may do so only once
    /// for a group, and must store the tails that it is given.
    pub fn append(&self, keys: &Rows, stored_tails: &ArrayRef, new_values: &ArrayRef) -> Result<Appended> {
        let values = self.group_values(stored_tails, new_values);
        let packed_keys = self.key_codec.pack_keys(keys);
        let mut logged_before = self.take_indexes(keys, &packed_keys, &values)?.into_iter().peekable();

        let (mut results, mut tails, mut writes) =
            (IndexResults::default(), ListPositions::default(), LogWrites::default());
        let mut logged_after = Vec::new();
        let mut small_index = self.indexer.new_index();
        let mut tail = Vec::new();
        for group in 0..keys.len {
            let mut logged = logged_before.next_if(|(other, _)| *other == group).map(|(_, logged)| logged);
            let index = match &mut logged {
                Some(logged) => &mut logged.index,
                None => {
                    small_index.clear();
                    small_index.insert_stored(&values.index_keys, values.tails[group].clone());
                    &mut small_index
                }
            };
            tail.clear();
            tail.extend(values.tails[group].clone());
            tail.extend(values.new[group].clone().filter(|&position| index.insert(&values.index_keys, position)));
            results.push(index);

            if tail.len() > MAX_TAIL_VALUES {
                let logged = logged.get_or_insert_with(|| LoggedGroup {
                    index: std::mem::replace(&mut small_index, self.indexer.new_index()),
                    chunks: 0,
                });
                logged.chunks = writes.add_chunks(group, logged.chunks, &tail);
                tail.clear();
            }
            tails.push(logged.is_some(), &tail);
            if let Some(logged) = logged {
                logged_after.push((packed_keys.key(group), logged));
            }
        }
        self.write(keys, &values.values, writes);
        self.cache.lock().put_back(logged_after.into_iter());
        Ok(Appended {
            results: results.into_array(&small_index),
            tails: tails.into_lists(&values.values, &self.value_type),
        })
    }

    fn group_values(&self, stored_tails: &ArrayRef, new_values: &ArrayRef) -> GroupValues {
        let (stored, new) = (stored_tails.as_list::<i64>(), new_values.as_list::<i64>());
        let values = select::concat_some([stored.values(), new.values()].into_iter());
        let (mut tails, mut with_chunks) = (element_ranges(stored, 0), Vec::new());
        if let Some(nulls) = stored.values().logical_nulls() {
            for (group, tail) in tails.iter_mut().enumerate() {
                if tail.start < tail.end && nulls.is_null(tail.start) {
                    tail.start += 1;
                    with_chunks.push(group);
                }
            }
        }
        let new = element_ranges(new, stored.values().len());
        GroupValues { index_keys: self.indexer.keys(&values), values, tails, new, with_chunks }
    }

    /// The groups that have chunks, in order, each with an index of its chunks and its stored tail.
    fn take_indexes(
        &self,
        keys: &Rows,
        packed_keys: &PackedRows,
        values: &GroupValues,
    ) -> Result<Vec<(usize, LoggedGroup)>> {
        let (mut logged, mut missed) = (Vec::new(), Vec::new());
        let mut cache = self.cache.lock();
        for &group in &values.with_chunks {
            match cache.take(packed_keys.key(group)) {
                Some(cached) => logged.push((group, cached)),
                None => missed.push(group),
            }
        }
        drop(cache);
        if !missed.is_empty() {
            for (&group, mut loaded) in missed.iter().zip(self.load(keys, &missed)?) {
                loaded.index.insert_stored(&values.index_keys, values.tails[group].clone());
                logged.push((group, loaded));
            }
            logged.sort_by_key(|(group, _)| *group);
        }
        Ok(logged)
    }

    /// Reads all the chunks of the groups at these positions among the keys.
    fn load(&self, keys: &Rows, groups: &[usize]) -> Result<Vec<LoggedGroup>> {
        let headers = self.read(keys, groups.iter().map(|&group| (group, HEADER_CHUNK)))?;
        let chunk_counts = headers.columns[0].as_primitive::<Int64Type>().values();
        let mut loaded: Vec<LoggedGroup> =
            chunk_counts.iter().map(|&chunks| LoggedGroup { index: self.indexer.new_index(), chunks }).collect();
        let mut unread = (0..groups.len()).flat_map(|owner| (1..=chunk_counts[owner]).map(move |chunk| (owner, chunk)));
        loop {
            let wanted: Vec<(usize, i64)> = unread.by_ref().take(CHUNKS_PER_READ).collect();
            if wanted.is_empty() {
                return Ok(loaded);
            }
            let rows = self.read(keys, wanted.iter().map(|&(owner, chunk)| (groups[owner], chunk)))?;
            let chunks = rows.columns[1].as_list::<i64>();
            let index_keys = self.indexer.keys(chunks.values());
            for (&(owner, _), positions) in wanted.iter().zip(element_ranges(chunks, 0)) {
                loaded[owner].index.insert_stored(&index_keys, positions);
            }
        }
    }

    /// The log's row for each group and number. All must be there.
    fn read(&self, keys: &Rows, wanted: impl Iterator<Item = (usize, i64)>) -> Result<Rows> {
        let mut chunk_keys = ChunkKeys::default();
        for (group, number) in wanted {
            chunk_keys.push(group, number);
        }
        let found = self.state.get(&chunk_keys.into_rows(keys, Vec::new()))?;
        if found.is_found.count_set_bits() < found.is_found.len() {
            return Err(errors::values_missing(&self.name).into());
        }
        Ok(found.rows)
    }

    fn write(&self, keys: &Rows, values: &ArrayRef, writes: LogWrites) {
        if writes.chunk_counts.is_empty() {
            return;
        }
        let chunks = writes.chunks.into_lists(values, &self.value_type);
        let counts: ArrayRef = Arc::new(Int64Array::from(writes.chunk_counts));
        let no_counts = new_null_array(counts.data_type(), chunks.len());
        let no_chunks = new_null_array(chunks.data_type(), counts.len());
        self.state.put(writes.keys.into_rows(keys, vec![no_counts, chunks]));
        self.state.put(writes.header_keys.into_rows(keys, vec![counts, no_chunks]));
    }
}

/// Deletes all that a log has for these groups, including what this batch has added.
pub fn delete_logged_groups(log: &dyn StateAccess, keys: &Rows) -> Result {
    let header_keys = ChunkKeys { groups: (0..keys.len as u32).collect(), numbers: vec![HEADER_CHUNK; keys.len] };
    let headers = log.get_with_writes(&header_keys.into_rows(keys, Vec::new()))?;
    let chunk_counts = headers.rows.columns[0].as_primitive::<Int64Type>().values();
    let mut chunk_keys = ChunkKeys::default();
    for group in headers.is_found.set_indices() {
        for number in HEADER_CHUNK..=chunk_counts[group] {
            chunk_keys.push(group, number);
        }
    }
    log.delete(chunk_keys.into_rows(keys, Vec::new()));
    Ok(())
}

/// The positions of each list's elements, if those of all the lists start at `first`.
fn element_ranges(lists: &LargeListArray, first: usize) -> Vec<Range<usize>> {
    lists.offsets().windows(2).map(|ends| first + ends[0] as usize..first + ends[1] as usize).collect()
}

impl ListPositions {
    fn push(&mut self, starts_with_null: bool, positions: &[usize]) {
        if starts_with_null {
            self.nulls.push(self.positions.len());
            self.positions.push(0);
        }
        self.positions.extend(positions.iter().map(|&position| position as u32));
        self.lengths.push(usize::from(starts_with_null) + positions.len());
    }

    fn into_lists(self, values: &ArrayRef, value_type: &Type) -> ArrayRef {
        let mut is_valid = NullBufferBuilder::new(self.positions.len());
        is_valid.append_n_non_nulls(self.positions.len());
        self.nulls.into_iter().for_each(|position| is_valid.set_bit(position, false));
        let elements = select::take(values, &UInt32Array::new(self.positions.into(), is_valid.finish()));
        Arc::new(LargeListArray::new(value_type.arrow_item(), OffsetBuffer::from_lengths(self.lengths), elements, None))
    }
}

impl ChunkKeys {
    fn push(&mut self, group: usize, number: i64) {
        self.groups.push(group as u32);
        self.numbers.push(number);
    }

    /// Rows of the log, with these columns after their keys. `keys` are those of the groups.
    fn into_rows(self, keys: &Rows, columns: Vec<ArrayRef>) -> Rows {
        let mut rows = select::take_rows(keys, &UInt32Array::from(self.groups));
        rows.columns.push(Arc::new(Int64Array::from(self.numbers)));
        rows.columns.extend(columns);
        rows
    }
}

impl LogWrites {
    /// Adds the values at these positions to a group that has `chunk_count` chunks. Returns how many it then has.
    fn add_chunks(&mut self, group: usize, mut chunk_count: i64, positions: &[usize]) -> i64 {
        for chunk in positions.chunks(MAX_CHUNK_VALUES) {
            chunk_count += 1;
            self.keys.push(group, chunk_count);
            self.chunks.push(false, chunk);
        }
        self.header_keys.push(group, HEADER_CHUNK);
        self.chunk_counts.push(chunk_count);
        chunk_count
    }
}
