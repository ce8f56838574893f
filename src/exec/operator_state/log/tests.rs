//! The logs here have an int key, a time and a serial number.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use super::*;
use crate::exec::operator_state::{int_array, ints, timestamp_array, timestamps};
use crate::state::{FoundRows, StateError, StateScan};

type Row = [i64; 3];

/// A state that applies each change at once, and counts the values that are put.
#[derive(Default)]
struct FakeState {
    rows: Mutex<BTreeMap<i64, Rows>>,
    rows_put: Mutex<usize>,
}

impl StateAccess for FakeState {
    fn get(&self, _: &Rows) -> std::result::Result<FoundRows, StateError> {
        unreachable!("a log looks nothing up")
    }

    fn scan(&self, _: usize) -> std::result::Result<StateScan, StateError> {
        Ok(Box::new(self.rows.lock().values().rev().cloned().map(Ok).collect::<Vec<_>>().into_iter()))
    }

    fn put(&self, rows: Rows) {
        *self.rows_put.lock() += select::flatten(&rows.columns[2]).0.len();
        self.rows.lock().insert(ints(&rows.columns[0])[0], rows);
    }

    fn delete(&self, keys: Rows) {
        for id in ints(&keys.columns[0]) {
            assert!(self.rows.lock().remove(id).is_some(), "only what was saved is deleted");
        }
    }
}

fn open(state: &Arc<FakeState>, segment_rows: usize, memory_limit: usize) -> RowLog {
    let shape = LogShape::timed(vec![Type::Int, Type::Timestamp, Type::Int], 1);
    RowLog::open(shape, segment_rows, &MemoryPool::new(memory_limit, 1), Some(state.clone()), crate::data::Share::ALL)
        .unwrap()
}

fn to_rows(rows: &[Row]) -> Rows {
    let column = |column: usize| rows.iter().map(|row| row[column]).collect();
    Rows::new(vec![int_array(column(0)), timestamp_array(column(1)), int_array(column(2))], rows.len())
}

fn from_rows(rows: &Rows) -> Vec<Row> {
    let row =
        |row: usize| [ints(&rows.columns[0])[row], timestamps(&rows.columns[1])[row], ints(&rows.columns[2])[row]];
    (0..rows.len).map(row).collect()
}

#[test]
fn a_log_agrees_with_a_list_of_its_rows() {
    for seed in 0..24 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (segment_rows, memory_limit) =
            ([3, 70][seed as usize % 2], [usize::MAX, usize::MAX, 40_000][seed as usize % 3]);
        let (state, keys) = (Arc::default(), random.i64(1..60));
        let (mut log, mut model, mut serial) = (open(&state, segment_rows, memory_limit), Vec::<Row>::new(), 0);
        for now in 0..120 {
            let mut new = Vec::new();
            for _ in 0..random.usize(0..12) {
                serial += 1;
                new.push([random.i64(0..keys), now + random.i64(0..25), serial]);
            }
            log.append(&to_rows(&new)).unwrap();
            model.extend(new);

            let wanted = [random.i64(0..keys), random.i64(0..keys)];
            let Recalled { rows, positions } = log.recall(&to_rows(&wanted.map(|key| [key, 0, 0]))).unwrap();
            let recalled = from_rows(&rows);
            assert_eq!(recalled, model.iter().copied().filter(|row| wanted.contains(&row[0])).collect::<Vec<_>>());
            let removed: Vec<usize> = (0..recalled.len()).filter(|_| random.u8(0..4) == 0).collect();
            log.remove(&removed.iter().map(|&row| positions[row]).collect::<Vec<_>>());
            model.retain(|row| removed.iter().all(|&removed| recalled[removed] != *row));

            if random.bool() {
                let taken = log.take_before(now).unwrap().into_rows().unwrap();
                assert_eq!(from_rows(&taken), model.extract_if(.., |row| row[1] < now).collect::<Vec<_>>());
            }
            assert_eq!(log.earliest_time().unwrap(), model.iter().map(|row| row[1]).min());
            log.save().unwrap();
            if random.u8(0..10) == 0 {
                log = open(&state, segment_rows, memory_limit);
            }
            assert_eq!(log.len(), model.len());
        }
        log.expire_before(i64::MAX).unwrap();
        log.save().unwrap();
        assert!(state.rows.lock().is_empty(), "nothing stays saved");
    }
}

#[test]
fn a_row_for_each_batch_makes_few_segments_and_is_rewritten_few_times() {
    const ROWS: i64 = 2000;
    let state = Arc::default();
    let mut log = open(&state, 256, usize::MAX);
    for row in 0..ROWS {
        log.append(&to_rows(&[[row; 3]])).unwrap();
        log.save().unwrap();
    }
    assert!(state.rows.lock().len() < 25, "{} segments", state.rows.lock().len());
    assert!(*state.rows_put.lock() < 10 * ROWS as usize, "{} rows were put", state.rows_put.lock());
}
