//! A scan of `key=value` folders is told what the filters just after it ask of the keys, and lists no folder that fails.
//!
//! ```text
//! scan csv "sales" | filter month(day) == 3 and n > 0
//! scan csv "sales" · skips folders unless month(day) == 3 | filter month(day) == 3 and n > 0
//! ```
//!
//! The rows of a folder that is not listed cannot be counted. So the rule stays out where they would take places in batches
//! or partitions, and where the source must report its bad rows or remember what it has read.

use super::prune_row_groups::conjuncts_of;
use crate::optimize::{REACH, Rule, Walk};
use crate::plan::source::{FolderFilter, Scan};
use crate::plan::{ContextParts, Expr, ExprOp, NodeId, Op, Plan, positions};

pub const RULE: Rule = Rule { name: "prune_folders", walk: Walk::FromSources, apply };

fn apply(plan: &mut Plan, id: NodeId) -> bool {
    let Op::Scan(scan) = &plan[id].op else { return false };
    let source = &scan.source;
    let must_read_all = source.has_several_batches() || source.extras.has_rejects || plan[id].partitions > 1;
    if scan.keys().is_empty() || must_read_all || !scan.folder_filters.is_empty() {
        return false;
    }
    let filter = |condition: Expr| FolderFilter { keys: positions(scan.keys(), &condition.fields()), condition };
    let filters: Vec<FolderFilter> = wanted_after(plan, id, scan, REACH).into_iter().map(filter).collect();
    let fires = !filters.is_empty();
    if let Op::Scan(scan) = &mut plan[id].op {
        scan.folder_filters = filters;
    }
    fires
}

/// Conditions on keys that all hold for each row of this node that some reader wants.
fn wanted_after(plan: &Plan, id: NodeId, scan: &Scan, reach: usize) -> Vec<Expr> {
    let mut by_reader = Vec::new();
    for (reader, _) in plan.readers(id) {
        let Some(conjuncts) = conjuncts_of(&plan[reader].op) else { return Vec::new() };
        let mut own: Vec<Expr> = conjuncts.into_iter().filter(|part| is_of_keys(scan, part)).cloned().collect();
        if reach > 0 {
            own.extend(wanted_after(plan, reader, scan, reach - 1));
        }
        if own.is_empty() {
            return Vec::new();
        }
        by_reader.push(own);
    }
    if by_reader.len() < 2 {
        return by_reader.pop().unwrap_or_default();
    }
    let either = |a: Expr, b: Expr| Expr::new(ExprOp::Or, vec![a.clone(), b], a.ty, a.span);
    Vec::from_iter(by_reader.into_iter().filter_map(Expr::all_of).reduce(either))
}

fn is_of_keys(scan: &Scan, expr: &Expr) -> bool {
    let fields = expr.fields();
    let reads_only_keys = !fields.is_empty() && fields.iter().all(|field| scan.keys().contains(field));
    reads_only_keys && expr.reads_context() == ContextParts::default()
}
