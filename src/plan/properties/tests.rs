//! Each test asks about the operator that a step of the language becomes, so the declarations are checked as bound.

use super::*;
use crate::plan::Plan;
use crate::runtime::{Program, Rules, parse};

const PRELUDE: &str = "
    state known = memory(key: {k: int}, value: {v: int});
    state written = memory();
    aggregator running(x) { init = 0, aggregate(s) = s + x, emit(s) = [s] };
    let other = from range(3) | map k = n, m = n;";

/// One step for each operator, and for each case that its arm tells apart.
const STEPS: &[&str] = &[
    "each x = n + 1",
    "filter n > 0",
    "each x in range(n)",
    "project n",
    "peek",
    "state_query known by k",
    "partition_persist written by k",
    "group_by k | persistent_aggregate count() into written",
    "shuffle",
    "broadcast",
    "global",
    "partition range(k)",
    "aggregate count()",
    "group_by k | aggregate last(n)",
    "partition_aggregate count()",
    "aggregate total in running(n)",
    "window tumbling(2) | aggregate count()",
    "window tumbling(2s, on: from_unix(n), late: jsonl('late.jsonl')) | group_by k | aggregate count()",
    "event_time from_unix(n), late: jsonl('late.jsonl')",
    "event_time from_unix(n) | window tumbling(2s) | aggregate count()",
    "event_time from_unix(n) | group_by k | running count()",
    "event_time from_unix(n) | join (from range(3) | event_time from_unix(n)) on n, within: 1s",
    "dedupe k",
    "sort n",
    "take 2",
    "group_by k | min_by n",
    "distinct",
    "project k, n | rename m = n | merge other",
    "join other on k",
    "into discard()",
];

fn plan_of(steps: &str) -> Plan {
    let text = format!("{PRELUDE} from range(9) | each k = n % 2 | {steps}");
    let program = parse(&text, &[]).and_then(|parsed| Program::compile(&parsed));
    program.unwrap_or_else(|error| panic!("{steps}: {error:?}")).logical
}

/// The node just before the plan's sink.
fn last_node(plan: &Plan) -> &Node {
    &plan[plan.input(plan.sinks[0])]
}

fn has(steps: &str, test: impl Fn(Properties) -> bool) -> bool {
    test(last_node(&plan_of(steps)).op.properties())
}

/// What the users of the properties take for granted. A new operator's step belongs in [`STEPS`].
#[test]
fn each_operators_properties_agree_with_each_other() {
    for steps in STEPS {
        let logical = plan_of(steps);
        let optimized = Rules::matching(|_| true).physical(logical.clone()).plan;
        for plan in [logical, optimized] {
            for node in plan.upstream_first().into_iter().map(|id| &plan[id]) {
                check_consistency(node, &format!("`{}` in `{steps}`", node.verb));
            }
        }
    }
}

fn check_consistency(node: &Node, name: &str) {
    let properties = node.op.properties();
    if properties.is_row_by_row {
        assert_eq!((properties.arity, properties.depends_on), (Arity::One, Dependence::OwnRow), "{name}");
        assert_eq!(properties.output_order, OutputOrder::AsInput, "{name}");
        assert!(properties.passes_fields && properties.keeps_partitioning && !properties.is_blocking, "{name}");
    }
    if properties.has_side_effects || properties.spans_batches {
        use InputDistribution::{CommonOwner, Leader, Owner};
        assert!(matches!(properties.distribution, Leader | Owner(_) | CommonOwner(_)), "{name} needs a fixed process");
    }
    if properties.logs_rows || node.destination().is_some_and(|(sink, _)| *sink != Sink::Discard) {
        assert!(properties.has_side_effects, "{name}");
    }
    if properties.keeps_partitioning {
        assert_eq!(properties.arity, Arity::One, "{name}");
    }
    let has_several_inputs = matches!(properties.arity, Arity::Two | Arity::TwoOrMore);
    assert!(has_several_inputs || node.op.combined().next().is_none(), "{name}");
}

#[test]
fn only_a_function_of_the_row_is_pure() {
    for steps in ["each x = n + 1", "filter n > 0", "each x in range(n)", "project n"] {
        assert!(has(steps, |properties| properties.is_pure()), "{steps}");
    }
    for steps in ["peek", "state_query known by k", "shuffle", "take 2"] {
        assert!(!has(steps, |properties| properties.is_pure()), "{steps}");
    }
}

#[test]
fn a_reducer_needs_order_and_a_combiner_does_not() {
    assert!(has("aggregate last(n)", |properties| properties.input_order == InputOrder::Needed));
    assert!(has("aggregate sum(n)", |properties| properties.input_order == InputOrder::Ignored));
    assert!(has("filter n > 0", |properties| properties.input_order == InputOrder::AsReaders));
}

#[test]
fn a_plain_take_streams_and_one_with_an_order_blocks() {
    assert!(!has("take 2", |properties| properties.is_blocking));
    for steps in ["take 2 by n", "sort n", "aggregate count()", "window tumbling(2) | aggregate count()"] {
        assert!(has(steps, |properties| properties.is_blocking), "{steps}");
    }
}

#[test]
fn a_fused_operator_needs_what_its_steps_need() {
    let plan = Rules::matching(|rule| rule == "fuse_local").physical(plan_of("peek | filter n > 0")).plan;
    let fused = last_node(&plan);
    let properties = fused.op.properties();
    assert_eq!(fused.steps().len(), 3);
    assert!(properties.logs_rows && properties.may_drop_input && !properties.is_pure());
    assert_eq!(properties.input_order, InputOrder::Needed);
}

#[test]
fn a_step_that_lists_its_fields_has_no_use_for_others() {
    let field_use = |steps| last_node(&plan_of(steps)).field_use();
    assert_eq!(field_use("project n"), FieldUse::NamedFields);
    assert_eq!(field_use("drop k"), FieldUse::AsReaders);
    assert_eq!(field_use("group_by n, k | aggregate count()"), FieldUse::NamedFields);
    assert_eq!(field_use("distinct"), FieldUse::WholeRow);
}
