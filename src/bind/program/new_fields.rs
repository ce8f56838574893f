//! Finds the scans whose rows are used whole, where a field that turns up late may not be ignored.

use foldhash::HashSet;

use crate::plan::properties::FieldUse;
use crate::plan::{NodeId, Op, Plan};

/// The plan must be as it was written, before any rule has narrowed its rows.
pub fn mark_scans(plan: &mut Plan) {
    let mut uses_whole_rows: HashSet<NodeId> = HashSet::default();
    for id in plan.upstream_first().into_iter().rev() {
        let is_read_whole = plan.readers(id).iter().any(|(reader, _)| uses_whole_rows.contains(reader));
        let needs_whole_input = match plan[id].field_use() {
            FieldUse::NamedFields => false,
            FieldUse::WholeRow => true,
            FieldUse::AsReaders => is_read_whole,
        };
        if needs_whole_input {
            uses_whole_rows.insert(id);
        }
        if let Op::Scan(scan) = &mut plan[id].op {
            scan.uses_new_fields = is_read_whole;
        }
    }
}
