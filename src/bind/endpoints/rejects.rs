//! Binds `rejects:`. The scan gives rejected rows among the others, and two filters separate them. So they reach their sink
//! as any rows do, in order and exactly once.

use super::options::option;
use crate::bind::Binder;
use crate::bind::expressions::row::Row;
use crate::bind::operators::pipeline::Stream;
use crate::compute::functions::Function;
use crate::data::Type;
use crate::plan::endpoint::Sink;
use crate::plan::{Expr, Op, Verb};
use crate::support::diagnostic::Diagnostic;
use crate::syntax::ast::Endpoint;

impl Binder<'_> {
    /// The stream ends in its scan, and its row lacks the fields of a rejection.
    pub fn bind_rejects(&mut self, stream: &mut Stream, source: &Endpoint) -> Result<(), Diagnostic> {
        let Some(written) = option(source, "rejects") else { return Ok(()) };
        let span = written.span;
        let Some(endpoint) = written.as_endpoint() else {
            return Err(Diagnostic::at(span, "`rejects:` takes a sink").help(r#"write `rejects: jsonl("bad.jsonl")`"#));
        };
        let fields = self.plan[stream.node].fields[stream.row.ids().len()..].to_vec();
        let is_valid = Expr::call(Function::IsNull, vec![self.plan.fields.read(fields[0], span)], Type::Bool, span);
        let mut rejected = Stream { row: Row::new(fields, &self.plan.fields, span)?, ..stream.clone() };
        let sink = self.bind_sink(&endpoint, &rejected.row)?;
        self.push(stream, Op::Filter(is_valid.clone()), Verb::Filter, span);
        if self.is_side_plan && self.request.is_none() && sink != Sink::Discard {
            self.unwritten_rejects.get_or_insert(span);
        }
        if !self.is_side_plan {
            self.check_sink_is_free(&sink, span)?;
            let is_rejected = Expr::call(Function::Not, vec![is_valid], Type::Bool, span);
            self.push(&mut rejected, Op::Filter(is_rejected), Verb::Rejects, span);
            self.push(&mut rejected, Op::Sink(sink), Verb::Sink, span);
            self.plan.sinks.push(rejected.node);
        }
        Ok(())
    }
}
