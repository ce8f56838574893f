//! `count`, `min` and `max` of a whole Parquet source are taken from the footer, for each row group that states them.
//!
//! ```text
//! scan parquet | batch_global | aggregate count(), max(x)
//! scan parquet · aggregates from footers | partial aggregate count(), max(x) | batch_global | final aggregate
//! ```
//!
//! Such a row group gives one partial result, which goes round the partial aggregate. Any other is read as usual.

use super::split_combiner::split;
use crate::optimize::{Rule, Walk};
use crate::plan::aggregate::{Aggregate, AggregateCall, AggregateFunction, Phase};
use crate::plan::source::{Scan, Statistic};
use crate::plan::{NodeId, Op, Plan, positions};

pub const RULE: Rule = Rule { name: "aggregate_from_footers", walk: Walk::FromSources, apply };

fn apply(plan: &mut Plan, id: NodeId) -> bool {
    let Op::Scan(scan) = &plan[id].op else { return false };
    if !scan.source.takes_predicates() || scan.source.is_tracked() || scan.source.extras.has_rejects {
        return false;
    }
    let Some(reader) = plan.chain_after(id).take(2).find(|&reader| !plan[reader].op.is_repartition()) else {
        return false;
    };
    let Op::Aggregate(aggregate) = &plan[reader].op else { return false };
    let Some(statistics) = statistics_of(scan, aggregate) else { return false };
    if aggregate.phase == Phase::Whole {
        // The next round finds the partial aggregate.
        return split(plan, reader);
    }
    if aggregate.phase != Phase::Partial || plan.input(reader) != id {
        return false;
    }
    let given = positions(&aggregate.outputs(), &plan[reader].fields);
    let summary: Vec<Statistic> = given.into_iter().map(|call| statistics[call]).collect();
    let Op::Scan(scan) = &mut plan[id].op else { return false };
    let fires = scan.summary != summary;
    scan.summary = summary;
    fires
}

/// One for each call, whose partial result is just that value.
fn statistics_of(scan: &Scan, aggregate: &Aggregate) -> Option<Vec<Statistic>> {
    let statistic = |call: &AggregateCall| {
        let AggregateFunction::Builtin(builtin) = &call.function else { return None };
        match (builtin.definition.name, &call.arguments[..]) {
            ("count", []) => Some(Statistic::Rows),
            ("count", &[field]) => scan.flat_column(field).map(Statistic::Count),
            ("min", &[field]) => scan.flat_column(field).map(Statistic::Min),
            ("max", &[field]) => scan.flat_column(field).map(Statistic::Max),
            _ => None,
        }
    };
    if !aggregate.keys.is_empty() || aggregate.calls.is_empty() {
        return None;
    }
    aggregate.calls.iter().map(statistic).collect()
}
