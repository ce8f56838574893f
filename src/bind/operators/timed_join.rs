//! Binds what a join of two timed streams has beyond one within a batch: its `within:`, and its hidden states.

use super::join::PendingJoin;
use super::{definition_format, options};
use crate::bind::Binder;
use crate::bind::expressions::coerce::mistyped;
use crate::bind::expressions::constants::constant;
use crate::bind::expressions::expr::Scope;
use crate::data::{MICROS_PER_DAY, Type, Value};
use crate::plan::event_time::MAX_SPAN_DAYS;
use crate::plan::join::{JoinTiming, LEFT, RIGHT};
use crate::plan::{Combined, FieldId, Verb};
use crate::support::diagnostic::{Diagnostic, Span};
use crate::syntax::ast::{self, JoinKind};

impl Binder<'_> {
    /// `times` has the time of each side.
    pub(super) fn bind_join_timing(
        &mut self,
        written: &ast::Join,
        verb: Verb,
        times: Vec<FieldId>,
        span: Span,
    ) -> Result<JoinTiming, Diagnostic> {
        let within = options::find(&written.options, "within");
        let (least, greatest) = match (written.kind, within) {
            (JoinKind::Cross, _) => {
                return Err(Diagnostic::at(span, "a `cross_join` of timed streams would hold every row for ever")
                    .help("for all pairs that are near in time, write `join other where true, within: 1m`"));
            }
            (JoinKind::Asof, _) => {
                if let Some(condition) = &written.condition {
                    let message = "on timed streams `asof_join` goes by their times, and takes no `where`";
                    return Err(Diagnostic::at(condition.span, message));
                }
                (self.bind_duration_option(within, "`within:`")?.map(|distance| -distance), 0)
            }
            (_, Some(within)) => {
                let [least, greatest] = self.bind_time_bounds(within)?;
                (Some(least), greatest)
            }
            (_, None) => {
                return Err(Diagnostic::at(span, format!("a `{verb}` of timed streams needs `within:`, or it would hold every row for ever"))
                    .help("`within: [0s, 30m]` matches the other stream's rows up to 30 minutes later, and `within: 5m` those 5 minutes either way"));
            }
        };
        let field = self.plan.fields.add_unnamed("event time".into(), Type::Timestamp);
        let time = Combined { field, sources: times.into_iter().map(Some).collect() };
        Ok(JoinTiming { time, least, greatest, states: Vec::new() })
    }

    fn bind_time_bounds(&mut self, written: &ast::Expr) -> Result<[i64; 2], Diagnostic> {
        let bounds = self.exprs().bind(written, Scope::Constant)?;
        let help = "write `within: [0s, 30m]`, for the least and the greatest that the other row may be later, or `within: 5m`";
        if bounds.ty != Type::Duration && bounds.ty != Type::list(Type::Duration) {
            return Err(mistyped(&bounds, "`within:`", "duration, or a list of two").help(help));
        }
        let wrong = |problem: &str| Err(Diagnostic::at(written.span, format!("`within:` {problem}")).help(help));
        let value = constant(&bounds, &bounds.ty, "`within:`")?;
        let bounds = match &value {
            Value::Duration(..0) => return wrong("cannot be a negative distance"),
            Value::Duration(distance) => [-distance, *distance],
            list => match list.parts() {
                [Value::Duration(least), Value::Duration(greatest)] => [*least, *greatest],
                _ => return wrong("must have two durations"),
            },
        };
        if bounds[0] > bounds[1] {
            return wrong("must have its lesser bound first");
        }
        if bounds.iter().any(|bound| bound.unsigned_abs() > (MAX_SPAN_DAYS * MICROS_PER_DAY) as u64) {
            return wrong(&format!("must be at most {MAX_SPAN_DAYS}d"));
        }
        Ok(bounds)
    }

    /// Gives a timed join its hidden states. All else about it must be bound.
    pub(super) fn add_join_states(&mut self, pending: &mut PendingJoin, written: &ast::Join, verb: Verb) {
        let join = &pending.join;
        let Some(timed) = &join.timed else { return };
        let held = [LEFT, RIGHT].map(|port| {
            // Whether the time is a named field depends on its source's type, so it is left out.
            let sources: Vec<FieldId> =
                join.keys.iter().chain(&join.others).filter_map(|column| column.sources[port]).collect();
            definition_format::named_fields(&self.plan.fields, &sources)
        });
        let definition = definition_format::join(&self.definitions, written, verb, timed, held);
        let inputs = [LEFT, RIGHT].map(|port| pending.sides[port].node);
        let states = self.add_log_states("join", &inputs, join.held_types(&self.plan.fields), &definition);
        if let Some(timed) = &mut pending.join.timed {
            timed.states = states;
        }
    }
}
