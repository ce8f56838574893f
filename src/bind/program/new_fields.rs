//! Finds the scans whose rows are used whole, where a field that turns up late may not be ignored.
//!
//! Nor may one that the program names. `Level` is bound to `level` while the source has only that, but means the key `Level`
//! if there turns out to be one.

use foldhash::HashSet;

use crate::data::{Field, Type};
use crate::plan::properties::FieldUse;
use crate::plan::source::{Source, SourceKind};
use crate::plan::{NodeId, Op, Plan};
use crate::syntax::ast::Statement;
use crate::syntax::names::FieldUses;

/// The plan must be as it was written, before any rule has narrowed its rows.
pub fn mark_scans(plan: &mut Plan, statements: &[Statement]) {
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
            if matches!(scan.source.kind, SourceKind::Files(..) | SourceKind::Kafka(..)) {
                scan.usage.inexact_names = inexact_names(&scan.source, &FieldUses::of(statements));
            }
        }
    }
}

/// The names in the program that the source has, at any depth, only in another letter case.
fn inexact_names(source: &Source, uses: &FieldUses) -> Vec<String> {
    let mut pending: Vec<&Field> = source.fields.iter().map(|source| &source.field).collect();
    let mut exact: HashSet<&String> = HashSet::default();
    while let Some(field) = pending.pop() {
        exact.insert(&field.name);
        let mut ty = &field.ty;
        while let Type::List(element) = ty {
            ty = element;
        }
        if let Type::Record(fields) = ty {
            pending.extend(fields.iter());
        }
    }
    let lower: HashSet<String> = exact.iter().map(|name| name.to_lowercase()).collect();
    let is_inexact = |name: &&String| !exact.contains(name) && lower.contains(&name.to_lowercase());
    uses.spellings.iter().filter(is_inexact).cloned().collect()
}
