//! A Parquet scan is told of the joins that its rows go to, and drops those whose key a join's table lacks, before it
//! makes their other fields.
//!
//! ```text
//! scan parquet | filter x > 0 | join b on k
//! scan parquet · drops rows with no match for k | filter x > 0 | join b on k
//! ```
//!
//! It needs a join on one int, which does not keep this side's unmatched rows. On the way there, nothing may see the rows
//! that are dropped: no `take`, aggregate or `peek`, and no second reader. `lower` keeps only the joins that run their
//! other side first.

use crate::data::Type;
use crate::optimize::{Rule, Walk};
use crate::plan::endpoint::FileFormat;
use crate::plan::source::{JoinedKey, Scan, SourceKind};
use crate::plan::{FieldId, NodeId, Op, Plan, Repartition};

pub const RULE: Rule = Rule { name: "push_join_keys", walk: Walk::FromSources, apply };

/// Keeps planning linear in a long chain of joins.
const MOST_STEPS: usize = 64;

fn apply(plan: &mut Plan, id: NodeId) -> bool {
    let Op::Scan(scan) = &plan[id].op else { return false };
    if !matches!(scan.source.kind, SourceKind::Files(_, FileFormat::Parquet)) || !scan.joined.is_empty() {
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
    for _ in 0..MOST_STEPS {
        let [(reader, port)] = plan.readers(id)[..] else { break };
        id = reader;
        match &plan[id].op {
            Op::Filter(_) | Op::Each(_) | Op::Project | Op::Repartition(Repartition::By(_)) => {}
            // Where the other side's rows are kept, one that lost its partner would come out with nulls.
            Op::Join(join) if !join.keeps_unmatched[1 - port] => {
                let from = |source| traced.iter().find(|(_, field)| Some(*field) == source).map(|(column, _)| *column);
                if let ([key], false) = (&join.keys[..], join.keeps_unmatched[port]) {
                    joined.extend(from(key.sources[port]).map(|column| JoinedKey { column, key: key.field, port }));
                }
                traced = plan[id].op.combined().filter_map(|it| Some((from(it.sources[port])?, it.field))).collect();
            }
            _ => break,
        }
    }
    joined
}
