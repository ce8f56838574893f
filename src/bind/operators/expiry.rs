//! Gives the operator that writes a state what that state's `keep:` needs.

use super::pipeline::Stream;
use crate::bind::Binder;
use crate::bind::endpoints::stores::Declaration;
use crate::compute::aggregates::{BuiltinAggregate, MAX};
use crate::data::Type;
use crate::plan::FieldId;
use crate::plan::aggregate::{Aggregate, AggregateCall, AggregateFunction, Resume, StoredAs};
use crate::plan::expiry::{Expiry, ExpiryPart};
use crate::plan::state::StateId;
use crate::support::diagnostic::{Diagnostic, Span};
use crate::syntax::ast::Statement;

impl Binder<'_> {
    /// `None` for a table.
    fn declaration_of(&self, state: StateId) -> Option<&Declaration> {
        let name = &self.plan.states[state].name;
        let declares_it =
            |_: usize, statement: &Statement| matches!(statement, Statement::State(own, _) if own.text == *name);
        self.declarations.get(self.outline.positions(declares_it).first()?)
    }

    /// If the state's keys expire by event time, has its aggregate give the time of each group's latest row.
    pub(super) fn add_latest_time(
        &mut self,
        stream: &Stream,
        state: StateId,
        aggregate: &mut Aggregate,
        resume: &mut Resume,
        span: Span,
    ) -> Option<FieldId> {
        self.declaration_of(state)?.keep?;
        let time = self.stream_time(stream)?;
        let output = self.plan.fields.add_unnamed("latest_time".into(), Type::Timestamp);
        let function = AggregateFunction::Builtin(BuiltinAggregate::new(&MAX));
        aggregate.calls.push(AggregateCall { function, arguments: vec![time], partial: Vec::new(), output, span });
        resume.kept.push(StoredAs::Nothing);
        Some(output)
    }

    /// `None` if the state has no `keep:`. The state must have its fields.
    pub(super) fn bind_expiry(
        &mut self,
        stream: &Stream,
        state: StateId,
        value_logs: Vec<StateId>,
        span: Span,
    ) -> Result<Option<Expiry>, Diagnostic> {
        let Some(&Declaration { keep: Some(keep), span: declared, .. }) = self.declaration_of(state) else {
            return Ok(None);
        };
        let kept = self.plan.states[state].clone();
        if kept.schema.keys.is_empty() {
            let error = Diagnostic::at(declared, format!("`keep:` deletes keys, and `{}` has none", kept.name));
            return Err(error.related(span, "this writes it without keys"));
        }
        let time = self.stream_time(stream);
        let parts = ExpiryPart::ALL.map(|part| {
            self.plan.states.push(part.state_for(&kept, time.is_some()));
            self.plan.states.len() - 1
        });
        Ok(Some(Expiry { keep, time, parts, value_logs }))
    }
}
