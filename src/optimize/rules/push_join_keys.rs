//! A Parquet scan is told of the joins that its rows go to, and drops those whose key a join's table lacks, before it
//! makes their other fields.
//!
//! ```text
//! scan parquet | filter x > 0 | join b on k
//! scan parquet · drops rows with no match for k | filter x > 0 | join b on k
//! ```
//!
//! It needs a join on one int, which does not keep this side's unmatched rows. On the way there, nothing may see the
//! rows that are dropped: no `take`, aggregate or `peek`, and no second reader. `lower` keeps only the joins that run
//! their other side first.

use crate::data::Type;
use crate::optimize::{Rule, Walk};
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
    let joined = joins_after(plan, id, scan);
    let Op::Scan(scan) = &mut plan[id].op else { return false };
    scan.joined = joined;
    !scan.joined.is_empty()
}

fn joins_after(plan: &Plan, mut id: NodeId, scan: &Scan) -> Vec<JoinedKey> {
    let is_int = |(_, field): &(usize, FieldId)| plan.fields[*field].ty == Type::Int;
    // Each column of the scan, with the field that it has become.
    let mut traced: Vec<(usize, FieldId)> = scan.stored().iter().copied().enumerate().filter(is_int).collect();
    let mut joined = Vec::new();
    for _ in 0..MAX_STEPS {
        let [(reader, port)] = plan.readers(id)[..] else { break };
        id = reader;
        let op = &plan[id].op;
        if cannot_miss_dropped_rows(op) {
            continue;
        }
        // A timed join may find a row's match in another batch.
        let Op::Join(join @ Join { timed: None, .. }) = op else { break };
        // Where the other side's rows are kept, one that lost its partner would come out with nulls.
        if join.keeps_unmatched[1 - port] {
            break;
        }
        let column_of = |source| traced.iter().find(|(_, field)| Some(*field) == source).map(|(column, _)| *column);
        if let [key] = &join.keys[..]
            && !join.keeps_unmatched[port]
            && let Some(column) = column_of(key.sources[port])
        {
            joined.push(JoinedKey { column, key: key.field, port });
        }
        traced = op.combined().filter_map(|output| Some((column_of(output.sources[port])?, output.field))).collect();
    }
    joined
}

fn cannot_miss_dropped_rows(op: &Op) -> bool {
    let properties = op.properties();
    let maps_or_filters = matches!(properties.cardinality, Cardinality::OnePerRow | Cardinality::Filtered);
    (properties.is_pure() && maps_or_filters) || matches!(op, Op::Repartition(Repartition::By(_)))
}
