//! The first time in a file that is yet to be read, which is where that file holds the watermark.
//!
//! The file's first rows go through a copy of the operators between the scan and `event_time`. The copy has only the steps
//! that decide which rows arrive and with what time, so it shows and writes nothing. A failure only leaves the time
//! unknown, and is reported when the file's turn comes. A file whose time is unknown keeps the watermark where it is.

use arrow::array::{ArrayRef, UInt32Array};
use foldhash::{HashMap, HashSet};

use super::lateness::Lateness;
use crate::compute::select;
use crate::data::Rows;
use crate::eval::{EvalContext, Evaluator};
use crate::exec::operator_state::timestamps;
use crate::exec::operators::local::unpack;
use crate::exec::watermark::NO_WATERMARK;
use crate::plan::event_time::EventTime;
use crate::plan::{ContextParts, Expr, FieldId, NodeId, Op, Plan, Unpack};
use crate::support::IoError;

pub struct Preview {
    plan: EventTime,
    /// The fields that the scan gives.
    scanned: Vec<FieldId>,
    steps: Vec<Step>,
}

enum Step {
    Assign(FieldId, Evaluator),
    Filter(Evaluator),
    Expand { list: Evaluator, into: Vec<FieldId>, unpacks_records: bool },
}

/// `None` if the value may be another in the batch that reads the row. Adds the fields that it reads to `needed`.
fn compile(expr: &Expr, needed: &mut HashSet<FieldId>) -> Option<Evaluator> {
    if expr.reads_context() != ContextParts::default() {
        return None;
    }
    let evaluator = Evaluator::new(expr);
    needed.extend(evaluator.inputs());
    Some(evaluator)
}

impl Preview {
    /// `None` unless a row alone decides whether it arrives and with what time, which a state or `now()` may also do.
    pub fn of(whole_plan: &Plan, event_time: NodeId) -> Option<Preview> {
        let Op::EventTime(plan) = &whole_plan[event_time].op else { unreachable!("it is an `event_time`") };
        let mut needed = HashSet::from_iter([plan.time]);
        let mut steps = Vec::new();
        let mut id = whole_plan.input(event_time);
        while !matches!(whole_plan[id].op, Op::Scan(_)) {
            for node in whole_plan[id].steps().iter().rev() {
                match &node.op {
                    Op::Each(assignments) => {
                        for (field, value) in assignments.iter().rev() {
                            if needed.contains(field) {
                                steps.push(Step::Assign(*field, compile(value, &mut needed)?));
                            }
                        }
                    }
                    Op::Filter(condition) => steps.push(Step::Filter(compile(condition, &mut needed)?)),
                    Op::Expand { list, into, .. } => steps.push(Step::Expand {
                        list: compile(list, &mut needed)?,
                        into: into.fields().to_vec(),
                        unpacks_records: matches!(into, Unpack::Parts(_)),
                    }),
                    Op::Lookup(lookup) if !lookup.values.iter().any(|field| needed.contains(field)) => {}
                    Op::Project | Op::Peek { .. } => {}
                    _ => return None,
                }
            }
            id = whole_plan.input(id);
        }
        steps.reverse();
        Some(Preview { plan: plan.clone(), scanned: whole_plan[id].fields.clone(), steps })
    }

    /// The time of the first of a file's rows to reach `event_time` with a time that is neither null nor too far ahead.
    pub fn first_time(
        &self,
        morsels: impl Iterator<Item = Result<Rows, IoError>>,
        context: EvalContext,
    ) -> Option<i64> {
        let mut lateness = Lateness { plan: &self.plan, watermark: NO_WATERMARK, now: context.now, latest: i64::MIN };
        // Lists may be long, so they are made one at a time.
        let expands = self.steps.iter().any(|step| matches!(step, Step::Expand { .. }));
        for rows in morsels {
            let rows = match rows {
                Ok(rows) => rows,
                Err(IoError::Rejected(_)) => continue,
                Err(_) => return None,
            };
            let rows_at_once = if expands { 1 } else { rows.len.max(1) };
            for start in (0..rows.len).step_by(rows_at_once) {
                let Some(times) = self.times_of(rows.slice(start, rows_at_once), context).ok()? else { continue };
                if let Some(row) = lateness.judge(&times).set_indices().next() {
                    return Some(timestamps(&times)[row]);
                }
            }
        }
        None
    }

    /// The times of the rows that these become, or `None` if they become none.
    fn times_of(&self, rows: Rows, context: EvalContext) -> crate::exec::Result<Option<ArrayRef>> {
        let mut table =
            FieldColumns { len: rows.len, columns: self.scanned.iter().copied().zip(rows.columns).collect() };
        for step in &self.steps {
            match step {
                Step::Assign(field, value) => {
                    let array = value.array(&table.inputs_of(value), table.len, context)?;
                    table.columns.insert(*field, array);
                }
                Step::Filter(condition) => {
                    let passed = condition.mask(&table.inputs_of(condition), table.len, context, None)?;
                    table.take(&select::indices_of(&passed));
                }
                Step::Expand { list, into, unpacks_records } => {
                    let lists = list.array(&table.inputs_of(list), table.len, context)?;
                    let (elements, source_rows) = select::flatten(&lists);
                    table.take(&source_rows);
                    table.columns.extend(into.iter().copied().zip(unpack(&elements, *unpacks_records, into.len())));
                }
            }
            if table.len == 0 {
                return Ok(None);
            }
        }
        Ok(table.columns.remove(&self.plan.time))
    }
}

/// Rows whose columns are found by field.
struct FieldColumns {
    len: usize,
    columns: HashMap<FieldId, ArrayRef>,
}

impl FieldColumns {
    fn inputs_of(&self, evaluator: &Evaluator) -> Vec<ArrayRef> {
        evaluator.inputs().iter().map(|field| self.columns[field].clone()).collect()
    }

    fn take(&mut self, rows: &UInt32Array) {
        self.len = rows.len();
        for column in self.columns.values_mut() {
            *column = select::take(column, rows);
        }
    }
}
