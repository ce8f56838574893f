//! Whether a stream is timed, and what each step does to that.
//!
//! A row's time is a field that the program need not keep. So it is carried on demand: an operator that needs it has
//! each operator before it pass it on.
//!
//! ```text
//! event_time at | project id | window tumbling(1m) …       `project` is made to give `id` and `at`
//! ```

use super::pipeline::Stream;
use crate::bind::Binder;
use crate::plan::{FieldId, Op};
use crate::support::diagnostic::{Diagnostic, Span};
use crate::syntax::ast::{Item, Operator, Step};

#[derive(Clone, Copy)]
pub enum Timing {
    Untimed,
    Timed {
        time: FieldId,
        /// `window_start` and `window_end`, while all rows with one value of them are in one batch.
        window_bounds: Option<[FieldId; 2]>,
    },
    /// It was timed until this step.
    EndedBy(Span),
}

impl Timing {
    pub fn by(time: FieldId) -> Timing {
        Timing::Timed { time, window_bounds: None }
    }

    pub fn is_timed(self) -> bool {
        matches!(self, Timing::Timed { .. })
    }

    /// Points at the step that ended the timing, if one did.
    pub fn explain(self, error: Diagnostic) -> Diagnostic {
        match self {
            Timing::EndedBy(step) => error.related(step, "the stream is no longer timed after this"),
            Timing::Untimed | Timing::Timed { .. } => error,
        }
    }
}

/// The word for an operator that starts afresh in each batch, even on a timed stream.
fn name_if_per_batch(operator: &Operator) -> Option<&'static str> {
    Some(match operator {
        Operator::Aggregate(_) => "aggregate",
        Operator::PartitionAggregate(_) => "partition_aggregate",
        Operator::MinBy(_) => "min_by",
        Operator::MaxBy(_) => "max_by",
        Operator::Take(..) => "take",
        Operator::Skip(_) => "skip",
        Operator::Sort(_) => "sort",
        Operator::Distinct => "distinct",
        Operator::Annotate { .. } => "annotate",
        Operator::Running { order, .. } if !order.is_empty() => "running",
        _ => return None,
    })
}

fn help_across_batches(name: &str, timing: Timing) -> &'static str {
    match name {
        "running" if timing.is_timed() => "to go on from batch to batch in order of time, leave out `by`",
        "distinct" => "to drop a row that came in any earlier batch, write `dedupe KEYS`",
        "running" => {
            "to go on from batch to batch in order of time, put `event_time` after the source and leave out `by`"
        }
        "sort" | "skip" | "take" => {
            "to rank rows by periods, follow a `window` with `group_by window_start | take N by …`"
        }
        _ => "for results that span batches, use a `window` or `persistent_aggregate`",
    }
}

impl Binder<'_> {
    /// Ends the timing if this step, grouped by these keys, does so. Also warns if batches can change what it gives.
    pub(super) fn note_timing(&mut self, stream: &mut Stream, keys: &[Item], step: &Step) {
        let Some(name) = name_if_per_batch(&step.operator) else {
            let goes_by_arrival = matches!(step.operator, Operator::Running { .. }) && !stream.timing.is_timed();
            if goes_by_arrival {
                self.warn_if_batched(stream, "running", step.span);
            }
            return;
        };
        if !stream.timing.is_timed() {
            if matches!(name, "distinct" | "annotate" | "running") {
                self.warn_if_batched(stream, name, step.span);
            }
            return;
        }
        if name != "partition_aggregate" && self.groups_by_window(stream, keys) {
            return;
        }
        // A query or a table reads its sources as one batch, unless they ask for several.
        if !self.is_side_plan || stream.batched_by.is_some() {
            let message =
                format!("`{name}` starts afresh in each batch, so its result depends on where batches are cut");
            self.warnings.push(Diagnostic::at(step.span, message).help(help_across_batches(name, stream.timing)));
        }
        stream.timing = Timing::EndedBy(step.span);
    }

    fn warn_if_batched(&mut self, stream: &Stream, name: &str, span: Span) {
        let Some(source) = stream.tracked_by.or(stream.batched_by) else { return };
        let consequence =
            if name == "distinct" { "so a row may come again in a later one" } else { "and starts anew in the next" };
        let warning = Diagnostic::at(span, format!("`{name}` works within each batch, {consequence}"));
        let help = help_across_batches(name, stream.timing);
        self.warnings.push(warning.related(source, "this goes on from batch to batch").help(help));
    }

    fn groups_by_window(&self, stream: &Stream, keys: &[Item]) -> bool {
        let Timing::Timed { window_bounds: Some(bounds), .. } = stream.timing else { return false };
        let field = |key: &Item| {
            let name = key.value.as_name()?;
            stream.row.find(&name.text, name.span, &self.plan.fields).ok()
        };
        keys.iter().filter_map(field).any(|key| bounds.contains(&self.field_before_renaming(stream, key)))
    }

    /// The field of the stream's last window that this one is a copy of, or else the last that it can be traced to.
    fn field_before_renaming(&self, stream: &Stream, mut field: FieldId) -> FieldId {
        let mut id = stream.node;
        while !matches!(self.plan[id].op, Op::Window(_)) {
            if let Op::Each(assignments) = &self.plan[id].op {
                for (assigned, value) in assignments.iter().rev() {
                    if *assigned == field {
                        field = value.as_field().unwrap_or(field);
                    }
                }
            }
            id = self.plan.input(id);
        }
        field
    }

    /// The field with each row's time, if the stream is timed. The stream's last operator then gives that field.
    pub(super) fn stream_time(&mut self, stream: &Stream) -> Option<FieldId> {
        let Timing::Timed { time, .. } = stream.timing else { return None };
        let mut id = stream.node;
        while !self.plan[id].fields.contains(&time) {
            let node = &mut self.plan[id];
            node.fields.push(time);
            if node.op.defines().contains(&time) {
                break;
            }
            // These group by a window, whose rows all have one time. So it changes no group to make that a key.
            match &mut node.op {
                Op::Aggregate(aggregate) => aggregate.keys.push(time),
                Op::Emit(emit) => emit.keys.push(time),
                _ => {}
            }
            id = self.plan.input(id);
        }
        Some(time)
    }

    /// The times of streams that are merged or joined, if they are timed. Either all are, or none is.
    pub(super) fn times_of_inputs(
        &mut self,
        inputs: &[&Stream],
        span: Span,
    ) -> Result<Option<Vec<FieldId>>, Diagnostic> {
        let Some(untimed) = inputs.iter().find(|input| !input.timing.is_timed()) else {
            return Ok(inputs.iter().map(|input| self.stream_time(input)).collect());
        };
        if inputs.iter().all(|input| !input.timing.is_timed()) {
            return Ok(None);
        }
        let error = Diagnostic::at(span, "one of these streams is timed, and another is not")
            .help("give each source an `event_time`")
            .help("to look rows up in a table, write `table t by key = from …;` and `| state_query t by key`");
        Err(untimed.timing.explain(error))
    }
}
