//! Opens a checkpoint that format version 1 wrote. The files in `format-1` are never written again.
//!
//! They hold a state of every type in the checkpoint's store, one in memory and one in a second store. The run died
//! when its only batch had reached the checkpoint, so the second store and a sink are behind it.

use super::faults::{FaultInjector, TestProgram};
use super::*;
use crate::state::test_support::samples::{every_type, in_any_order};

/// Each row has one sample of each type as a key, as a value and as a hidden field.
fn schema_and_rows() -> (StateSchema, Vec<Vec<Value>>) {
    let types = every_type();
    let fields =
        |prefix| (0..).zip(&types).map(|(n, (ty, ..))| Field::new(format!("{prefix}{n}"), ty.clone())).collect();
    let schema =
        StateSchema { keys: fields("k"), values: fields("v"), hidden: fields("_trq_"), definition: "é".into() };
    let row = |row: usize| {
        let keys = types.iter().map(|(_, keys, _)| keys[row % keys.len()].clone());
        let values = types.iter().map(|(_, _, values)| values[row % values.len()].clone());
        keys.chain(values.clone()).chain(values).collect()
    };
    (schema, (0..15).map(row).collect())
}

fn saved_program() -> TestProgram {
    let mut program = TestProgram::new(&["c.db", "memory", "s.db"], 1);
    program.states.iter_mut().for_each(|state| state.schema = schema_and_rows().0);
    program
}

#[test]
fn a_checkpoint_of_format_1_is_recovered_and_read() {
    let (program, rows) = (saved_program(), in_any_order(schema_and_rows().1));
    for (name, bytes) in
        [("c.db", &include_bytes!("format-1/c.db.gz")[..]), ("s.db", include_bytes!("format-1/s.db.gz"))]
    {
        let mut file = std::fs::File::create(program.folder.path(name)).unwrap();
        std::io::copy(&mut flate2::read::GzDecoder::new(bytes), &mut file).unwrap();
    }
    program.sinks(&FaultInjector::never())[0].stage(1).unwrap();
    let check = |states: Vec<Arc<dyn StateAccess>>| {
        for state in states {
            let read = state.scan(100).unwrap().flat_map(|morsel| values_of(&morsel.unwrap()));
            assert_eq!(in_any_order(read.collect()), rows);
            assert_eq!(
                state.get(&rows_of(&program.states[0].schema.keys, &rows)).unwrap().is_found.count_set_bits(),
                rows.len()
            );
        }
    };
    check(program.committed().unwrap().states);
    let coordinator = program.open(&FaultInjector::never()).unwrap();
    assert_eq!((coordinator.committed_txid(), &coordinator.progress("input")["at"][..]), (1, "1"));
    assert_eq!(program.outputs[0].lock().published, ["1"]);
    check(coordinator.states());
}
