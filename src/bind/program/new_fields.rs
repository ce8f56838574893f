//! Finds the scans whose rows are used whole, where a field that turns up late may not be ignored.

use foldhash::HashSet;

use crate::plan::endpoint::Sink;
use crate::plan::{NodeId, Op, Plan};

/// The plan is as it was written, so each operator's verb still tells whether it lists its fields.
pub fn mark_scans(plan: &mut Plan) {
    let mut uses_whole_rows: HashSet<NodeId> = HashSet::default();
    for id in plan.upstream_first().into_iter().rev() {
        let is_read_whole = plan.readers(id).iter().any(|(reader, _)| uses_whole_rows.contains(reader));
        let node = &mut plan[id];
        let uses_them = match &mut node.op {
            Op::Scan(scan) => {
                scan.minds_new_fields = is_read_whole;
                false
            }
            Op::Sink(sink) => *sink != Sink::Discard,
            Op::Peek { .. } => true,
            _ if node.verb == "distinct" => true,
            _ if matches!(node.verb, "project" | "map" | "flat_map" | "rejects") => false,
            Op::Aggregate(_) | Op::Emit(_) | Op::Window(_) => false,
            Op::Stamp(stamp) => stamp.kept_late().is_some(),
            Op::Persist(_) => true,
            _ => is_read_whole,
        };
        uses_whole_rows.extend(uses_them.then_some(id));
    }
}
