//! A reader of a shared Parquet scan gets a scan of its own, if a join's keys could then be pushed into it.
//!
//! ```text
//! scan parquet · as all;  from all | join few on k;  from all | aggregate count()
//! scan parquet | join few on k;  scan parquet | aggregate count()
//! ```
//!
//! The fields that both readers use are then decoded twice, but most rows of the first are never made. Nor does its join
//! hold them while it waits for a side that is made from the same scan.

use super::push_join_keys::joins_after;
use crate::optimize::{Rule, Walk};
use crate::plan::{NodeId, Op, Plan};

pub const RULE: Rule = Rule { name: "split_scan", walk: Walk::FromSources, apply };

/// With more readers, reading the file once saves more than the keys can.
const MAX_READERS: usize = 4;

fn apply(plan: &mut Plan, id: NodeId) -> bool {
    let Op::Scan(scan) = &plan[id].op else { return false };
    let (source, readers) = (&scan.source, plan.readers(id));
    let can_read_again = source.is_shareable && !source.has_several_batches() && !source.extras.has_rejects;
    if !source.takes_predicates() || !can_read_again || !(2..=MAX_READERS).contains(&readers.len()) {
        return false;
    }
    let mut joined: Vec<_> = readers.iter().filter(|&&reader| !joins_after(plan, scan, reader).is_empty()).collect();
    // One reader keeps the scan.
    joined.truncate(readers.len() - 1);
    for &&(reader, port) in &joined {
        let copy = plan.add(plan[id].clone(), &[]);
        if let Some(name) = plan.let_name(id).map(str::to_owned) {
            plan.set_let_name(copy, &name);
        }
        plan.set_input(reader, port, copy);
    }
    !joined.is_empty()
}
