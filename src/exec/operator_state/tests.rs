//! The tables here have one int key and one int value, so a row is `[time, key, value]`.

use std::collections::BTreeMap;

use arrow::array::{AsArray, Int64Array};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::Int64Type;
use parking_lot::Mutex;

use super::*;
use crate::data::{Field, Rows};
use crate::state::{FoundRows, StateError};

/// `time`, `c1` and `c2`.
type StoredValues = [Option<i64>; 3];

/// A state that applies each change at once, and counts the rows that are put.
#[derive(Default)]
struct FakeState {
    rows: Mutex<BTreeMap<i64, StoredValues>>,
    puts: Mutex<usize>,
}

fn columns_of(values: &[StoredValues]) -> Vec<arrow::array::ArrayRef> {
    (0..3).map(|column| Arc::new(values.iter().map(|row| row[column]).collect::<Int64Array>()) as _).collect()
}

impl StateAccess for FakeState {
    fn get(&self, keys: &Rows) -> std::result::Result<FoundRows, StateError> {
        let found: Vec<_> = ints(&keys.columns[0]).iter().map(|id| self.rows.lock().get(id).copied()).collect();
        let values: Vec<StoredValues> = found.iter().map(|values| values.unwrap_or_default()).collect();
        let is_found: BooleanBuffer = found.iter().map(Option::is_some).collect();
        Ok(FoundRows { rows: Rows::new(columns_of(&values), keys.len), is_found })
    }

    /// Gives the newest row first, since a state promises no order.
    fn scan(
        &self,
        _: usize,
    ) -> std::result::Result<Box<dyn Iterator<Item = std::result::Result<Rows, StateError>> + Send>, StateError> {
        let row = |(&id, &values)| Ok(Rows::new([vec![int_array(vec![id])], columns_of(&[values])].concat(), 1));
        let rows: Vec<_> = self.rows.lock().iter().rev().map(row).collect();
        Ok(Box::new(rows.into_iter()))
    }

    fn put(&self, rows: Rows) {
        *self.puts.lock() += rows.len;
        for (row, &id) in ints(&rows.columns[0]).iter().enumerate() {
            let cell = |column: usize| rows.columns[column].as_primitive::<Int64Type>().iter().nth(row).unwrap();
            self.rows.lock().insert(id, [cell(1), cell(2), cell(3)]);
        }
    }

    fn delete(&self, keys: Rows) {
        for id in ints(&keys.columns[0]) {
            self.rows.lock().remove(id).expect("only a stored row is deleted");
        }
    }
}

impl FakeState {
    /// As a new run would see it.
    fn open(self: &Arc<Self>) -> OperatorState {
        let values = ["time", "c1", "c2"].map(|name| Field::new(name, Type::Int)).to_vec();
        OperatorState::saved_in(self.clone(), &StateSchema { values, ..StateSchema::default() })
    }

    fn table(self: &Arc<Self>) -> StateTable {
        self.open().declare_table(1, 1).unwrap().0
    }

    /// The rows that a new run with one partition would load.
    fn saved(self: &Arc<Self>) -> Vec<[i64; 3]> {
        let (_, loaded) = self.open().declare_table(1, 1).unwrap();
        loaded.iter().flat_map(|(_, rows)| listed(&rows.rows())).collect()
    }
}

fn rows_of(rows: &[[i64; 3]]) -> Rows {
    Rows::new((0..3).map(|column| int_array(rows.iter().map(|row| row[column]).collect())).collect(), rows.len())
}

fn new_rows(rows: &[[i64; 3]]) -> StateRows {
    StateRows::new(rows_of(rows))
}

fn listed(rows: &Rows) -> Vec<[i64; 3]> {
    (0..rows.len).map(|row| [0, 1, 2].map(|column| ints(&rows.columns[column])[row])).collect()
}

/// Adds up the values.
struct Summing;

impl RowMerger for Summing {
    fn merge(&self, rows: &Rows) -> Result<Option<MergedRows>> {
        let (mut sums, mut groups) = (Vec::<[i64; 3]>::new(), Vec::new());
        for [time, key, value] in listed(rows) {
            let group = sums.iter().position(|sum| sum[..2] == [time, key]).unwrap_or(sums.len());
            if group == sums.len() {
                sums.push([time, key, 0]);
            }
            sums[group][2] += value;
            groups.push(group as u32);
        }
        Ok(if sums.len() == rows.len { None } else { Some(MergedRows { rows: rows_of(&sums), groups }) })
    }
}

/// Stages one row, in an interval of ten from its time that absorbs those it overlaps.
fn stage_one(index: &mut RowsByKey, row: [i64; 3]) -> Interval {
    let keys = index.stage(new_rows(&[row]));
    let mut interval = keys.new_interval(keys.numbers[0], row[0], row[0] + 10);
    interval.add_staged_row(0);
    while let Some(other) = index.take_overlapping(&interval) {
        interval.absorb(other);
    }
    interval
}

#[test]
fn the_stored_rows_are_those_of_format_1() {
    let state = Arc::new(FakeState::default());
    state.open().declare_scalar(ScalarName::Watermark).unwrap().set(5);
    state.open().declare_scalar(ScalarName::LatestTime).unwrap().set(7);
    let mut index = state.table().by_time();
    index.insert(new_rows(&[[6, 20, 3], [7, 21, 1]]));
    index.save(None).unwrap();
    let expected = [
        (-2, [Some(7), None, None]),
        (-1, [Some(5), None, None]),
        (1, [Some(6), Some(20), Some(3)]),
        (2, [Some(7), Some(21), Some(1)]),
    ];
    assert_eq!(*state.rows.lock(), BTreeMap::from(expected));
    assert_eq!(state.saved(), [[6, 20, 3], [7, 21, 1]]);
}

#[test]
fn a_scalar_is_written_when_it_changes_and_loaded_by_the_next_run() {
    let state = Arc::new(FakeState::default());
    let mut watermark = state.open().declare_scalar(ScalarName::Watermark).unwrap();
    assert_eq!(watermark.get(), None);
    for value in [3, 3, 4] {
        watermark.set(value);
    }
    assert_eq!(*state.puts.lock(), 2);
    assert_eq!(state.open().declare_scalar(ScalarName::Watermark).unwrap().get(), Some(4));
    assert_eq!(state.open().declare_scalar(ScalarName::LatestTime).unwrap().get(), None);
    assert!(state.saved().is_empty());
}

#[test]
fn expiry_deletes_saved_rows_and_a_row_that_expires_at_once_is_never_written() {
    let state = Arc::new(FakeState::default());
    let mut index = state.table().by_time();
    index.insert(new_rows(&[[30, 0, 1], [10, 0, 2], [20, 0, 3]]));
    assert_eq!(index.index().first_time_from(i128::MIN), Some(10));
    index.expire_before(20);
    index.save(None).unwrap();
    assert_eq!((state.saved(), *state.puts.lock()), (vec![[20, 0, 3], [30, 0, 1]], 2));

    index.insert(new_rows(&[[40, 0, 4]]));
    index.expire_before(31);
    index.save(None).unwrap();
    assert_eq!(state.saved(), [[40, 0, 4]]);
    index.expire_before(i128::MAX);
    assert!(state.saved().is_empty() && index.index().first_time_from(i128::MIN).is_none());
}

#[test]
fn merging_rewrites_only_the_rows_that_it_changes() {
    let state = Arc::new(FakeState::default());
    let mut index = state.table().by_time();
    for batch in [[[1, 0, 5], [1, 1, 6]], [[1, 1, 10], [2, 0, 7]]] {
        index.insert(new_rows(&batch));
        index.save(Some(&Summing)).unwrap();
    }
    assert_eq!((state.saved(), *state.puts.lock()), (vec![[1, 0, 5], [1, 1, 16], [2, 0, 7]], 4));
}

#[test]
fn many_batches_leave_few_runs() {
    let mut index = StateTable::unsaved().by_time();
    for time in 0..1000 {
        index.insert(new_rows(&[[time, 0, 0]]));
        index.save(None).unwrap();
    }
    assert!(index.index().runs().count() <= 10);
    assert_eq!(index.index().runs().map(|run| run.len).sum::<usize>(), 1000);
}

#[test]
fn a_restart_repartitions_by_key_and_writes_no_loaded_row_again() {
    let state = Arc::new(FakeState::default());
    let mut index = state.table().by_time();
    index.insert(new_rows(&(0..40).map(|value| [0, value % 8, value]).collect::<Vec<_>>()));
    index.save(None).unwrap();

    let (table, loaded) = state.open().declare_table(1, 3).unwrap();
    assert!(loaded.len() > 1);
    let mut partition_of_key = BTreeMap::new();
    for (partition, rows) in loaded {
        let own = listed(&rows.rows());
        assert!(own.is_sorted_by_key(|row| row[2]), "rows are loaded in order of arrival");
        assert!(own.iter().all(|row| *partition_of_key.entry(row[1]).or_insert(partition) == partition));
        let mut index = table.by_time();
        index.insert(rows);
        index.save(None).unwrap();
    }
    assert_eq!(*state.puts.lock(), 40);

    let mut index = table.by_time();
    index.insert(new_rows(&[[0, 0, 40]]));
    index.save(None).unwrap();
    assert_eq!(state.saved().iter().map(|row| row[2]).collect::<Vec<_>>(), (0..=40).collect::<Vec<_>>());
}

#[test]
fn an_interval_expires_with_all_its_rows_in_order_of_time() {
    let state = Arc::new(FakeState::default());
    let mut index = state.table().by_key(vec![Type::Int]);
    // The last row bridges the two earlier intervals of its key.
    for row in [[15, 0, 1], [0, 0, 2], [20, 1, 3], [15, 0, 4], [8, 0, 5]] {
        let interval = stage_one(&mut index, row);
        index.save(vec![interval], None).unwrap();
    }
    assert_eq!((index.next_expiry(), index.take_expired(24).len()), (Some(25), 0));

    let expired = index.take_expired(25);
    assert_eq!(listed(&index.delete(&expired, RowOrder::ByTime)), [[0, 0, 2], [8, 0, 5], [15, 0, 1], [15, 0, 4]]);
    index.save(Vec::new(), None).unwrap();
    assert_eq!(state.saved(), [[20, 1, 3]]);

    // Most rows were dead, so the one that is left has been copied.
    let expired = index.take_expired(30);
    assert_eq!(listed(&index.delete(&expired, RowOrder::Any)), [[20, 1, 3]]);
    assert!(state.saved().is_empty());
}

#[test]
fn with_a_merger_an_interval_is_saved_as_one_row() {
    let state = Arc::new(FakeState::default());
    let mut index = state.table().by_key(vec![Type::Int]);
    for row in [[5, 0, 1], [50, 0, 2], [0, 0, 4]] {
        let interval = stage_one(&mut index, row);
        index.save(vec![interval], Some(&Summing)).unwrap();
    }
    assert_eq!(state.saved(), [[50, 0, 2], [0, 0, 5]]);
}
