//! What a scanner keeps from chunk to chunk. `src/generated_tests` compares its results with a model.

use arrow::array::{AsArray, StringViewArray};

use super::*;
use crate::plan::Op;
use crate::runtime::{Program, parse};

/// Gives a scanner twenty chunks, each with the same hundred long strings, and then has it checked.
fn after_many_chunks(call: &str, check: impl Fn(&Scanner)) {
    let text = format!("from rows([{{s: ''}}]) | running x = {call}");
    let plan = parse(&text, &[]).and_then(|parsed| Program::compile(&parsed)).unwrap().logical;
    let running = |id| if let Op::Running(running) = &plan[id].op { Some(running) } else { None };
    let spec = ScanSpec::new(plan.upstream_first().into_iter().find_map(running).unwrap(), &plan.fields);
    let mut scanner = Scanner::new(&spec, EvalContext { txid: 1, now: 0, partition: 0, partitions: 1 });
    for _ in 0..20 {
        let strings = StringViewArray::from_iter_values((0..100).map(|n| format!("{n:40}")));
        scanner.push(Rows::new(vec![Arc::new(strings)], 100), false).unwrap();
    }
    check(&scanner);
}

#[test]
fn lead_lets_go_of_earlier_chunks() {
    after_many_chunks("lead(s)", |scanner| {
        assert_eq!(scanner.waiting[0].columns[0].as_string_view().data_buffers().len(), 1);
    });
}

#[test]
fn a_count_of_distinct_values_keeps_each_once() {
    after_many_chunks("count_distinct(s)", |scanner| assert_eq!(scanner.calls[0].history_len(), 100));
}
