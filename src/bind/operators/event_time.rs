//! Binds `event_time` and `dedupe`.

use super::pipeline::Stream;
use super::timing::Timing;
use super::{definition_format, options};
use crate::bind::Binder;
use crate::plan::event_time::{Dedupe, EventTime, Within};
use crate::plan::source::SourceKind;
use crate::plan::{Op, Verb};
use crate::support::diagnostic::{Diagnostic, Span};
use crate::syntax::ast::{self, Options};

const DEFAULT_MAX_AHEAD: i64 = 10 * 60 * 1_000_000;

impl Binder<'_> {
    pub(super) fn bind_event_time(
        &mut self,
        stream: &mut Stream,
        time: &ast::Expr,
        options: &Options,
        span: Span,
    ) -> Result<(), Diagnostic> {
        options::check_names(Verb::EventTime, options)?;
        self.check_follows_source(stream, span)?;
        let time = self.bind_timestamp(stream, time, "`event_time`")?;
        let lateness = self.bind_duration_option(options::find(options, "lateness"), "`lateness:`")?.unwrap_or(0);
        let max_ahead = self.bind_duration_option(options::find(options, "max_ahead"), "`max_ahead:`")?;
        let idle = self.bind_duration_option(options::find(options, "idle"), "`idle:`")?;
        let late = self.bind_late(stream, options::find(options, "late"), "`event_time`", span)?;
        let time = self.field_with_value(stream, &time, span);
        let state = self.add_event_time_state(stream.node);
        let max_ahead = max_ahead.unwrap_or(DEFAULT_MAX_AHEAD);
        let event_time = EventTime { time, lateness, max_ahead, idle, late, state };
        self.push(stream, Op::EventTime(event_time), Verb::EventTime, span);
        stream.timing = Timing::by(time);
        Ok(())
    }

    /// Lateness goes by the order of each file or partition, which only row-by-row operators keep.
    fn check_follows_source(&self, stream: &Stream, span: Span) -> Result<(), Diagnostic> {
        let mut id = stream.node;
        while self.plan[id].op.properties().is_row_by_row {
            id = self.plan.input(id);
        }
        let node = &self.plan[id];
        match &node.op {
            Op::Scan(scan) if matches!(scan.source.kind, SourceKind::State(_)) => {
                Err(Diagnostic::at(span, "a state's rows come in no order, so it cannot have an `event_time`"))
            }
            Op::Scan(_) => Ok(()),
            Op::EventTime(_) => {
                Err(Diagnostic::at(span, "this stream is timed already").related(node.span, "it gets its time here"))
            }
            _ => Err(Diagnostic::at(span, "only row-by-row operators may stand between a source and its `event_time`")
                .related(node.span, "this is not one")
                .help(
                    "move `event_time` up, next to the source; streams that are merged or joined each have their own",
                )),
        }
    }

    pub(super) fn bind_dedupe(
        &mut self,
        stream: &mut Stream,
        written: &[ast::Expr],
        options: &Options,
        span: Span,
    ) -> Result<(), Diagnostic> {
        options::check_names(Verb::Dedupe, options)?;
        let distance = self.bind_duration_option(options::find(options, "within"), "`within:`")?;
        let mut within = None;
        if let Some(distance) = distance {
            let Some(time) = self.stream_time(stream) else {
                let error =
                    Diagnostic::at(span, "`within:` goes by the time of a timed stream, and this one is not timed");
                return Err(stream.timing.explain(error.help("put `event_time` after the source")));
            };
            within = Some(Within { time, distance });
        }
        let mut keys = Vec::new();
        for key in written {
            let value = self.bind_on(stream, key)?;
            if value.as_literal().is_some() {
                let help = "a key is a field's name, bare or between backticks, and not its position or a string";
                self.warnings.push(Diagnostic::at(key.span, "this key is the same for every row").help(help));
            }
            let field = self.field_with_value(stream, &value, span);
            if !keys.contains(&field) {
                keys.push(field);
            }
        }
        self.push_partition_by(stream, &keys, Verb::Dedupe, span);
        let mut dedupe = Dedupe { keys, within, state: None };
        let definition = definition_format::dedupe(&self.definitions, written, distance);
        let types = self.plan.fields.types(&dedupe.reads());
        dedupe.state = self.add_log_states("dedupe", &[stream.node], vec![types], &definition).pop();
        self.push(stream, Op::Dedupe(dedupe), Verb::Dedupe, span);
        Ok(())
    }
}
