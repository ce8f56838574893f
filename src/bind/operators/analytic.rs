//! Binds `annotate` and `running` as up to four operators: one that computes keys and arguments, the repartition, the
//! one that gives each row the results of the calls, and one that computes the items from those.

use super::local::{Assignments, needs_name};
use super::pipeline::Stream;
use super::timing::Timing;
use super::{definition_format, options};
use crate::bind::Binder;
use crate::bind::expressions::aggregate_call::Collected;
use crate::bind::expressions::coerce::{mistyped, widen};
use crate::bind::expressions::constants::constant;
use crate::bind::expressions::expr::Scope;
use crate::bind::expressions::row::Row;
use crate::bind::expressions::times::text_as_time;
use crate::data::{Type, Value};
use crate::plan::aggregate::{Aggregate, AggregateScope, Phase};
use crate::plan::running::{Frame, Positional, Running, RunningTiming};
use crate::plan::{FieldId, Op, SortKey, Verb};
use crate::support::diagnostic::{Diagnostic, Span};
use crate::syntax::ast::{self, Item, Options};

/// What is left of the items once their calls are taken out.
struct BoundItems {
    /// The input's row, with the items in it.
    row: Row,
    /// The items that are more than a call.
    results: Assignments,
}

impl Binder<'_> {
    pub(super) fn bind_annotate(
        &mut self,
        stream: &mut Stream,
        keys: &[Item],
        items: &[Item],
        options: &Options,
        span: Span,
    ) -> Result<(), Diagnostic> {
        options::check_names(Verb::Annotate, options)?;
        let keys = self.append_keys(stream, keys, span)?;
        let (items, collected) = self.bind_analytic_items(stream, &keys, items, Verb::Annotate, span)?;
        let aggregate = Aggregate {
            keys,
            calls: collected.calls,
            phase: Phase::Whole,
            scope: AggregateScope::Global,
            resumes: None,
            commonest: None,
        };
        self.push_analytic(stream, Op::Annotate(aggregate), items, Verb::Annotate, span);
        Ok(())
    }

    pub(super) fn bind_running(
        &mut self,
        stream: &mut Stream,
        keys: &[Item],
        items: &[Item],
        order: &[ast::SortKey],
        options: &Options,
        span: Span,
    ) -> Result<(), Diagnostic> {
        options::check_names(Verb::Running, options)?;
        let groups = self.append_keys(stream, keys, span)?;
        let last = options::find(options, "last").map(|last| self.bind_frame(last)).transpose()?;
        let keep = self.bind_duration_option(options::find(options, "keep"), "`keep:`")?;
        let time = if order.is_empty() { self.stream_time(stream) } else { None };
        if keep.is_some() && time.is_none() {
            let error = Diagnostic::at(span, "`keep:` is for a `running` that goes by the time of a timed stream");
            return Err(stream.timing.explain(error.help("put `event_time` after the source, and leave out `by`")));
        }
        let order = match (time, last) {
            (Some(time), _) => vec![SortKey { value: self.plan.fields.read(time, span), descending: false }],
            (None, Some(Frame::Time(_))) => vec![self.bind_time_key(stream, order, span)?],
            _ => self.bind_order(stream, order, false)?,
        };
        let (bound, collected) = self.bind_analytic_items(stream, &groups, items, Verb::Running, span)?;
        let is_rank =
            |(_, function): &(FieldId, Positional)| matches!(function, Positional::Rank | Positional::DenseRank);
        if order.is_empty() && collected.positional.iter().any(is_rank) {
            let warning = Diagnostic::at(span, "with no `by`, all rows tie, and so have the rank 1");
            self.warnings.push(warning.help("say what to rank by: `running r = rank() by score desc`"));
        }
        let frame = last.unwrap_or(Frame::Unbounded);
        let (aggregates, positional) = (collected.calls, collected.positional);
        let mut running = Running { groups, order, frame, aggregates, positional, timed: None };
        if let Some(time) = time {
            if running.has_lead() && keep.is_none() {
                return Err(Diagnostic::at(
                    span,
                    "on a timed stream `lead` needs `keep:`, or a key's last row would wait for ever",
                )
                .help("add `, keep: 1h` to give that row, with nulls, once its key has been quiet for an hour"));
            }
            let mut timed = RunningTiming { time, keep, carried: stream.row.ids().to_vec(), states: Vec::new() };
            let held = definition_format::named_fields(&self.plan.fields, &timed.carried);
            let definition = definition_format::running(&self.definitions, keys, items, &held, frame, keep);
            let tables = running.held_types(&timed, &self.plan.fields);
            timed.states = self.add_log_states("running", &[stream.node], tables, &definition);
            running.timed = Some(timed);
            if running.has_lead() {
                stream.timing = Timing::by(time);
            }
        }
        self.push_analytic(stream, Op::Running(running), bound, Verb::Running, span);
        Ok(())
    }

    fn bind_frame(&mut self, last: &ast::Expr) -> Result<Frame, Diagnostic> {
        let size = self.exprs().bind(last, Scope::Constant)?;
        if !matches!(size.ty, Type::Int | Type::Duration) {
            return Err(
                mistyped(&size, "`last:`", "number of rows or a duration").help("write `last: 5` or `last: 1h`")
            );
        }
        match constant(&size, &size.ty, "`last:`")? {
            Value::Int(rows) if rows >= 1 => Ok(Frame::Rows(rows as u64)),
            Value::Duration(micros) if micros >= 0 => Ok(Frame::Time(micros)),
            _ => Err(Diagnostic::at(last.span, "`last:` must cover at least the row itself")
                .help("`last: 5` is this row and the four before it")),
        }
    }

    /// The key of a `running` whose frame is a duration, as a timestamp.
    fn bind_time_key(&mut self, stream: &Stream, order: &[ast::SortKey], span: Span) -> Result<SortKey, Diagnostic> {
        let help = "write `running total = sum(x) by at, last: 1h`, or count rows with `last: 5`";
        let [ast::SortKey { value, descending: false }] = order else {
            return Err(Diagnostic::at(span, "a `last:` that is a duration needs one ascending key, a time").help(help));
        };
        let time = text_as_time(self.bind_on(stream, value)?, &self.plan.fields);
        let value = match time.ty {
            Type::Duration => time,
            Type::Null | Type::Date | Type::Timestamp => widen(time, &Type::Timestamp),
            Type::Int | Type::Float => {
                let help = "for seconds since 1970, write `by from_unix(t)`; to count rows, write `last: 5`";
                return Err(mistyped(&time, "a `last:` that is a duration", "time").help(help));
            }
            _ => return Err(mistyped(&time, "a `last:` that is a duration", "time").help(help)),
        };
        Ok(SortKey { value, descending: false })
    }

    /// Binds the items, and adds the operators that come before the one that runs their calls.
    fn bind_analytic_items(
        &mut self,
        stream: &mut Stream,
        groups: &[FieldId],
        items: &[Item],
        verb: Verb,
        span: Span,
    ) -> Result<(BoundItems, Collected), Diagnostic> {
        let (mut row, mut results, mut collected) = (stream.row.clone(), Vec::new(), Collected::default());
        let mut item_names = Vec::new();
        for item in items {
            let lone_name = self.name_of_lone_call(&item.value);
            let scope = Scope::Analytic { row: &row, input: &stream.row, is_ordered: verb == Verb::Running };
            let mut exprs = self.exprs();
            exprs.collected = collected;
            let value = exprs.bind(&item.value, scope)?;
            collected = exprs.collected;
            let written_name = item.name.as_ref().map(|name| name.text.clone());
            let name = written_name.or(lone_name.clone()).ok_or_else(|| needs_name(item, verb.name()))?;
            // An item may replace a field on purpose, but `lag(x), lag(x, 2)` would lose the first by accident.
            if item.name.is_none() && item_names.contains(&name) {
                let error = Diagnostic::at(item.value.span, format!("this would make two fields called `{name}`"));
                return Err(error.help("give one of them another name"));
            }
            item_names.push(name.clone());
            let field = match value.as_field() {
                Some(call) if lone_name.is_some() && collected.claim(call) => {
                    self.plan.fields.rename(call, name);
                    call
                }
                _ => self.assign(&name, value, &mut results),
            };
            row.set(field, &self.plan.fields);
        }
        self.push_computed(stream, std::mem::take(&mut collected.arguments), Verb::Each, span);
        self.push_gathering(stream, groups, verb, span);
        Ok((BoundItems { row, results }, collected))
    }

    fn push_analytic(&mut self, stream: &mut Stream, op: Op, items: BoundItems, verb: Verb, span: Span) {
        if items.results.is_empty() {
            stream.row = items.row;
            return self.push(stream, op, verb, span);
        }
        let fields = [stream.row.ids(), &op.defines()].concat();
        self.push_giving(stream, op, fields, verb, span);
        stream.row = items.row;
        self.push(stream, Op::Each(items.results), Verb::Each, span);
    }
}
