//! A Parquet scan whose rows go to a top-N finds the winners itself, and reads their other fields only for them.
//!
//! ```text
//! scan parquet | filter x > 0 | global | take 3 by t
//! scan parquet · picks 3 rows by reading x, t first | filter x > 0 | global | take 3 by t
//! ```
//!
//! The later operators stay, and see only the winners. The source must be one batch, and all its rows must meet in one
//! partition, since each batch and partition has its own winners. On the way there may be only `filter`, `each` and
//! projections, with no second reader. The scan computes the filters and the keys, so those may not fail.

use foldhash::HashMap;

use crate::optimize::{REACH, Rule, Walk};
use crate::plan::source::{Scan, ScanTop};
use crate::plan::{ContextParts, Expr, FieldId, NodeId, Op, Plan, SortKey};

pub const RULE: Rule = Rule { name: "push_top", walk: Walk::FromSources, apply };

/// More winners than this lie in nearly every page, so that finding them first saves nothing.
const MAX_ROWS: u64 = 10_000;
/// Writing out the fields that an expression reads can double its size at each step.
const MAX_EXPRESSION_PARTS: usize = 200;

fn apply(plan: &mut Plan, id: NodeId) -> bool {
    let Op::Scan(scan) = &plan[id].op else { return false };
    let source = &scan.source;
    if scan.top.is_some() || !source.takes_predicates() || source.has_several_batches() || source.extras.has_rejects {
        return false;
    }
    let Some(top) = top_after(plan, id, scan) else { return false };
    let deciding = top.reads();
    let has_statistics = top.order[0].value.as_field().is_some_and(|field| scan.flat_column(field).is_some());
    if deciding.is_empty() || !(has_statistics || deciding.len() < plan[id].fields.len()) {
        return false;
    }
    let Op::Scan(scan) = &mut plan[id].op else { return false };
    scan.top = Some(top);
    true
}

fn top_after(plan: &Plan, id: NodeId, scan: &Scan) -> Option<ScanTop> {
    // Each field that the scan could compute, as an expression of the stored ones.
    let mut known: HashMap<FieldId, Expr> =
        scan.stored().iter().map(|&field| (field, plan.fields.read(field, plan[id].span))).collect();
    let (mut filters, mut is_one_partition) = (Vec::new(), plan[id].partitions == 1);
    for reader in plan.chain_after(id).take(REACH) {
        match &plan[reader].op {
            Op::Project => {}
            Op::Filter(filter) => filters.push(over_stored(filter, &known)?),
            Op::Each(assignments) => {
                for (field, value) in assignments {
                    known.extend(over_stored(value, &known).map(|value| (*field, value)));
                }
            }
            Op::Repartition(repartition) if repartition.gathers() => is_one_partition = true,
            Op::Top(top) if is_one_partition && top.groups.is_empty() && !top.order.is_empty() => {
                let key = |key: &SortKey| Some(SortKey { value: over_stored(&key.value, &known)?, ..*key });
                let order = top.order.iter().map(key).collect::<Option<_>>()?;
                let pays = (1..=MAX_ROWS).contains(&top.limit);
                return if pays { Some(ScanTop { filters, order, limit: top.limit }) } else { None };
            }
            _ => return None,
        }
    }
    None
}

/// `None` if the scan cannot compute the expression.
fn over_stored(expr: &Expr, known: &HashMap<FieldId, Expr>) -> Option<Expr> {
    if expr.can_fail() || expr.reads_context() != ContextParts::default() {
        return None;
    }
    let (written_out, mut parts) = (substitute(expr, known)?, 0);
    written_out.walk(&mut |_| parts += 1);
    if parts <= MAX_EXPRESSION_PARTS { Some(written_out) } else { None }
}

fn substitute(expr: &Expr, known: &HashMap<FieldId, Expr>) -> Option<Expr> {
    if let Some(field) = expr.as_field() {
        return known.get(&field).cloned();
    }
    let args = expr.args.iter().map(|arg| substitute(arg, known)).collect::<Option<_>>()?;
    Some(Expr::new(expr.op.clone(), args, expr.ty.clone(), expr.span))
}
