use std::collections::HashMap;
use std::fs;

use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::datatypes::Int64Type;

use super::*;
use crate::data::Rows;

fn ints(values: impl Iterator<Item = i64>) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(values))
}

#[test]
fn reservations_share_half_of_the_limit() {
    let memory = MemoryPool::new(1000, 1);
    let (mut first, mut second) = (memory.new_reservation(), memory.new_reservation());
    assert!(first.try_resize(400) && !second.try_resize(101) && second.try_resize(100));
    drop(first);
    assert!(second.try_resize(500));
}

#[test]
fn a_split_keeps_each_key_together_and_in_order_and_makes_parts_fit() {
    let memory = MemoryPool::new(400_000, 1);
    let key = |row: i64| if row % 3 == 0 { -1 } else { row * row % 5003 };
    let piece = |start: i64| Rows::new(vec![ints((start..start + 500).map(key)), ints(start..start + 500)], 500);
    let buffer: SpillBuffer = (0..40_000).step_by(500).map(|start| memory.hold(&piece(start)).unwrap()).collect();
    let (mut part_of, mut count) = (HashMap::new(), 0);
    for (number, [part]) in
        split_by_key([buffer], 0..1, |[buffer]| buffer.bytes, &memory).unwrap().into_iter().enumerate()
    {
        let (bytes, rows) = (part.bytes, part.into_rows().unwrap());
        let [keys, order] = [0, 1].map(|column| rows.columns[column].as_primitive::<Int64Type>().values().clone());
        assert!(order.is_sorted() && (bytes <= memory.part_bytes() || keys.contains(&-1)));
        assert!(keys.iter().all(|&key| *part_of.entry(key).or_insert(number) == number));
        count += rows.len;
    }
    assert_eq!(count, 40_000);
}

#[test]
fn the_lowest_limit_of_a_control_group_or_its_parents_counts() {
    let root = tempfile::tempdir().unwrap();
    for (file, limit) in
        [("a/b/memory.max", "max\n"), ("a/memory.max", "700\n"), ("memory/memory.limit_in_bytes", "900\n")]
    {
        fs::create_dir_all(root.path().join(file).parent().unwrap()).unwrap();
        fs::write(root.path().join(file), limit).unwrap();
    }
    assert_eq!(system::group_limit("0::/a/b\n", root.path()), Some(700));
    assert_eq!(system::group_limit("3:cpu:/a\n4:memory:/outside/container\n", root.path()), Some(900));
    assert_eq!(system::group_limit("0::/other\n", root.path()), None);
}
