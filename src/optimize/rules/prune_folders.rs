//! A scan of `key=value` folders is told what the filters just after it ask of the keys, and lists no folder that fails.
//!
//! ```text
//! scan csv "sales" | filter month(day) == 3 and n > 0
//! scan csv "sales" · skips folders unless month(day) == 3 | filter month(day) == 3 and n > 0
//! ```
//!
//! The rows of a folder that is not listed cannot be counted. So the rule stays out where they would take places in batches
//! or partitions, and where the source must report its bad rows or remember what it has read.

use super::prune_row_groups::wanted_after;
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
    let of_keys = |part: &Expr| if is_of_keys(scan, part) { Some(part.clone()) } else { None };
    let filters: Vec<FolderFilter> = wanted_after(plan, id, REACH, &of_keys, any_of).into_iter().map(filter).collect();
    let fires = !filters.is_empty();
    if let Op::Scan(scan) = &mut plan[id].op {
        scan.folder_filters = filters;
    }
    fires
}

fn any_of(by_reader: Vec<Vec<Expr>>) -> Expr {
    let either = |a: Expr, b: Expr| Expr::new(ExprOp::Or, vec![a.clone(), b], a.ty, a.span);
    by_reader.into_iter().filter_map(Expr::all_of).reduce(either).expect("each reader has a condition")
}

fn is_of_keys(scan: &Scan, expr: &Expr) -> bool {
    let fields = expr.fields();
    let reads_only_keys = !fields.is_empty() && fields.iter().all(|field| scan.keys().contains(field));
    reads_only_keys && expr.reads_context() == ContextParts::default()
}
