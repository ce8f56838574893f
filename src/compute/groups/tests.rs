use std::collections::HashMap;

use super::GroupTable;
use crate::data::{Type, Value};

fn random_key(random: &mut fastrand::Rng, allow_nulls: bool) -> Vec<Value> {
    let text = "long enough to need a buffer ".repeat(random.usize(0..2)) + &random.u8(0..9).to_string();
    let list = Value::List((0..random.i64(0..3)).map(Value::Int).collect());
    let key = [Value::Int(random.i64(-20..20)), Value::String(text.into()), list];
    key.into_iter().map(|value| if allow_nulls && random.u8(0..9) == 0 { Value::Null } else { value }).collect()
}

#[test]
fn ids_follow_first_sight_also_when_nulls_come_late() {
    let types = [Type::Int, Type::String, Type::list(Type::Int)];
    let (mut table, mut random) = (GroupTable::new(&types), fastrand::Rng::with_seed(1));
    let (mut expected, mut ids) = (HashMap::new(), Vec::new());
    for round in 0..10 {
        let keys: Vec<_> = (0..500).map(|_| random_key(&mut random, round > 4)).collect();
        let columns: Vec<_> =
            (0..3).map(|part| Value::array(keys.iter().map(|key| &key[part]), &types[part])).collect();
        table.assign(&columns, keys.len(), &mut ids);
        for (key, &id) in keys.into_iter().zip(&ids) {
            let next = expected.len() as u32;
            assert_eq!(*expected.entry(key).or_insert(next), id);
        }
    }
    assert_eq!(table.len(), expected.len());
    let columns = table.into_keys();
    for (key, id) in expected {
        assert_eq!(columns.iter().map(|column| Value::at(column, id as usize)).collect::<Vec<_>>(), key);
    }
}

#[test]
fn both_zeros_are_one_key_and_so_is_every_nan() {
    let floats = [0.0, -0.0, f64::NAN, -f64::NAN].map(Value::Float);
    let (mut table, mut ids) = (GroupTable::new(&[Type::Float]), Vec::new());
    table.assign(&[Value::array(&floats, &Type::Float)], 4, &mut ids);
    assert_eq!(ids, [0, 0, 1, 1]);
}

#[test]
fn ints_keep_their_ids_as_their_range_moves_and_widens() {
    let mut random = fastrand::Rng::with_seed(3);
    for start in [0, -700, i64::MIN, i64::MAX - 2_000_000] {
        let (mut table, mut expected, mut ids) = (GroupTable::new(&[Type::Int]), HashMap::new(), Vec::new());
        for (offset, spread) in [(0, 1), (900, 50), (0, 1000), (5000, 300), (0, 9000), (1_000_000, 10), (0, 1000)] {
            let keys: Vec<i64> = (0..3000).map(|_| start + offset + random.i64(0..spread)).collect();
            let column: arrow::array::ArrayRef = std::sync::Arc::new(arrow::array::Int64Array::from(keys.clone()));
            table.assign(&[column], keys.len(), &mut ids);
            for (key, &id) in keys.into_iter().zip(&ids) {
                let next = expected.len() as u32;
                assert_eq!(*expected.entry(key).or_insert(next), id);
            }
        }
    }
}

#[test]
fn rows_in_runs_get_the_ids_that_they_would_get_alone() {
    let mut random = fastrand::Rng::with_seed(4);
    for width in 1..=5 {
        let (mut table, mut expected, mut ids) = (GroupTable::new(&vec![Type::Int; width]), HashMap::new(), Vec::new());
        for longest_run in [1, 2, 9, 400, 3] {
            let mut keys: Vec<Vec<Value>> = Vec::new();
            while keys.len() < 1500 {
                // Neighbouring runs often differ in just one part.
                let mut key = keys.last().cloned().unwrap_or(vec![Value::Int(0); width]);
                key[random.usize(..width)] = Value::Int(random.i64(0..2000) << 40);
                keys.extend(std::iter::repeat_n(key, random.usize(1..=longest_run)));
            }
            let column = |part: usize| Value::array(keys.iter().map(|key| &key[part]), &Type::Int);
            table.assign(&(0..width).map(column).collect::<Vec<_>>(), keys.len(), &mut ids);
            for (key, &id) in keys.into_iter().zip(&ids) {
                let next = expected.len() as u32;
                assert_eq!(*expected.entry(key).or_insert(next), id);
            }
        }
    }
}
