//! A Parquet scan is told of the joins that its rows go to, and drops those whose key a join's table lacks, before it
//! makes their other fields.
//!
//! ```text
//! scan parquet | filter x > 0 | join b on k
//! scan parquet · drops rows with no match for k | filter x > 0 | join b on k
//! ```
//!
//! It needs a join that does not keep this side's unmatched rows. On the way there, nothing may see the rows that are
//! dropped: no `take` or `peek`, no second reader, and no aggregate unless it groups by the key, and the scan then drops only
//! whole groups. `lower` keeps only the joins that run their other side first.

use crate::data::Type;
use crate::optimize::{Rule, Walk};
use crate::plan::join::{JoinOutput, RIGHT};
use crate::plan::properties::Cardinality;
use crate::plan::source::{JoinedKey, Scan};
use crate::plan::{FieldId, Join, NodeId, Op, Plan, Repartition};

pub const RULE: Rule = Rule { name: "push_join_keys", walk: Walk::FromSources, apply };

/// Keeps planning linear in a long chain of joins.
const MAX_STEPS: usize = 64;

fn apply(plan: &mut Plan, id: NodeId) -> bool {
    let Op::Scan(scan) = &plan[id].op else { return false };
    if !scan.source.takes_predicates() || !scan.joined.is_empty() {
        return false;
    }
    let [reader] = plan.readers(id)[..] else { return false };
    let joined = joins_after(plan, scan, reader);
    let Op::Scan(scan) = &mut plan[id].op else { return false };
    scan.joined = joined;
    !scan.joined.is_empty()
}

/// `first` is a reader of the scan, with its port.
pub fn joins_after(plan: &Plan, scan: &Scan, first: (NodeId, usize)) -> Vec<JoinedKey> {
    // Each column of the scan, with a field that it has become.
    let mut traced: Vec<(usize, FieldId)> = scan.stored().iter().copied().enumerate().collect();
    traced.retain(|&(_, field)| !matches!(plan.fields[field].ty, Type::Null | Type::List(_) | Type::Record(_)));
    let (mut joined, mut is_grouped) = (Vec::new(), false);
    let next = |&(id, _): &(NodeId, usize)| if let [reader] = plan.readers(id)[..] { Some(reader) } else { None };
    for (id, port) in std::iter::successors(Some(first), next).take(MAX_STEPS) {
        let op = &plan[id].op;
        if let Op::Each(assignments) = op {
            for (field, value) in assignments {
                traced.extend(column_of(&traced, value.as_field()).map(|column| (column, *field)));
            }
        }
        if cannot_miss_dropped_rows(op) {
            continue;
        }
        if let Op::Aggregate(aggregate) = op
            && aggregate.resumes.is_none()
        {
            traced.retain(|(_, field)| aggregate.keys.contains(field));
            is_grouped |= !aggregate.calls.is_empty();
            continue;
        }
        // A timed join may find a row's match in another batch.
        let Op::Join(join @ Join { timed: None, .. }) = op else { break };
        for (position, key) in join.keys.iter().enumerate() {
            if !join.keeps_unmatched[port]
                && let Some(column) = column_of(&traced, key.sources[port])
            {
                joined.push(JoinedKey { column, key: join.keys[0].field, position, port, is_grouped });
            }
        }
        // A later join may not take away a partner of the other side's row, which would then come out with nulls, or
        // with the next nearest partner.
        if join.keeps_unmatched[1 - port] || (port == RIGHT && join.output != JoinOutput::Pairs) {
            break;
        }
        let outputs = op.combined();
        traced = outputs.filter_map(|output| Some((column_of(&traced, output.sources[port])?, output.field))).collect();
    }
    joined
}

fn column_of(traced: &[(usize, FieldId)], field: Option<FieldId>) -> Option<usize> {
    traced.iter().find(|(_, traced)| Some(*traced) == field).map(|(column, _)| *column)
}

fn cannot_miss_dropped_rows(op: &Op) -> bool {
    let properties = op.properties();
    let maps_or_filters = matches!(properties.cardinality, Cardinality::OnePerRow | Cardinality::Filtered);
    (properties.is_pure() && maps_or_filters) || matches!(op, Op::Repartition(Repartition::By(_)))
}
