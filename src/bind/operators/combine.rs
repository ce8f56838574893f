//! Binds `merge`, and has what it shares with the joins.

use foldhash::HashMap;

use super::pipeline::Stream;
use super::timing::Timing;
use crate::bind::expressions::coerce::{conversion_help, widen};
use crate::bind::expressions::row::Row;
use crate::bind::expressions::times::{text_as_time, times_of_fields};
use crate::bind::{BindError, Binder};
use crate::data::Type;
use crate::plan::{Combined, FieldId, Node, NodeId, Op, Verb};
use crate::support::diagnostic::{Diagnostic, Span, counted, name_list};
use crate::syntax::ast::Name;

impl Binder<'_> {
    pub(super) fn bind_merge(&mut self, stream: &mut Stream, names: &[Name], span: Span) -> Result<(), BindError> {
        let own = stream.row.ids().to_vec();
        let mut types = self.plan.fields.types(&own);
        // Each input, with its field for each of the output's.
        let mut inputs = vec![(stream.clone(), own.clone())];
        for name in names {
            let other = self.read_stream(name)?;
            let matched = self.match_fields(&own, other.row.ids(), name)?;
            self.warnings.extend(self.mixed_names_warning(&own, &matched, name));
            for ((ty, &own), &theirs) in types.iter_mut().zip(&own).zip(&matched) {
                *ty = self.common_type_of(ty, own, theirs, name.span)?;
            }
            stream.take_sources_of(&other);
            inputs.push((other, matched));
        }
        let times = self.times_of_inputs(&inputs.iter().map(|(input, _)| input).collect::<Vec<_>>(), span)?;
        for (input, fields) in &mut inputs {
            self.widen_fields(input, fields, &types, span);
        }
        let column = |position: usize| {
            self.combined(inputs[0].1[position], inputs.iter().map(|(_, fields)| Some(fields[position])).collect())
        };
        let mut columns: Vec<Combined> = (0..own.len()).map(column).collect();
        let fields: Vec<FieldId> = columns.iter().map(|column| column.field).collect();
        if let Some(times) = times {
            let field = self.plan.fields.add_unnamed("event time".into(), Type::Timestamp);
            columns.push(Combined { field, sources: times.into_iter().map(Some).collect() });
            stream.timing = Timing::by(field);
        }
        let op = Op::Merge(columns);
        let inputs: Vec<NodeId> = inputs.iter().map(|(input, _)| input.node).collect();
        stream.row = Row::new(fields.clone(), &self.plan.fields, span)?;
        stream.node = self.plan.add(Node { op, verb: Verb::Merge, fields, partitions: 1, span }, &inputs);
        Ok(())
    }

    /// The other stream's field for each of this one's: by name if both have the same names, or else by position.
    fn match_fields(&self, own: &[FieldId], theirs: &[FieldId], other: &Name) -> Result<Vec<FieldId>, Diagnostic> {
        let fields = &self.plan.fields;
        let mismatch = |message: String| {
            Diagnostic::at(other.span, message)
                .help(format!("this stream has {}", name_list(fields.names(own))))
                .help(format!("`{}` has {}", other.text, name_list(fields.names(theirs))))
        };
        if own.len() != theirs.len() {
            return Err(mismatch(format!(
                "cannot merge {} with {}",
                counted(own.len(), "field"),
                counted(theirs.len(), "field")
            )));
        }
        let by_name = match_names(&fields.names(own).collect::<Vec<_>>(), fields.names(theirs));
        if by_name.iter().all(Option::is_some) {
            return Ok(by_name.into_iter().flatten().map(|position| theirs[position]).collect());
        }
        match (0..own.len()).find(|&position| by_name[position].is_some_and(|theirs| theirs != position)) {
            Some(moved) => {
                let name = &fields[own[moved]].name;
                Err(mismatch(format!(
                    "the names differ, so fields match by position, but `{name}` is at two different positions"
                )))
            }
            None => Ok(theirs.to_vec()),
        }
    }

    /// Streams that share some names and not others more likely hold different things than name one thing differently.
    fn mixed_names_warning(&self, own: &[FieldId], matched: &[FieldId], other: &Name) -> Option<Diagnostic> {
        let fields = &self.plan.fields;
        let (alike, unlike): (Vec<_>, Vec<_>) = fields
            .names(own)
            .zip(fields.names(matched))
            .partition(|(own, theirs)| own.to_lowercase() == theirs.to_lowercase());
        if alike.is_empty() || unlike.is_empty() {
            return None;
        }
        let (own, theirs): (Vec<&str>, Vec<&str>) = unlike.into_iter().unzip();
        let message = format!(
            "fields match by position, so {} of `{}` is merged into {}",
            name_list(theirs),
            other.text,
            name_list(own)
        );
        Some(
            Diagnostic::at(other.span, message)
                .help("if that is meant, `rename` one side; if not, give both sides all the fields"),
        )
    }

    pub(super) fn common_type_of(
        &self,
        ty: &Type,
        own: FieldId,
        theirs: FieldId,
        span: Span,
    ) -> Result<Type, Diagnostic> {
        let (own, theirs) = (&self.plan.fields[own].name, &self.plan.fields[theirs]);
        ty.common(&theirs.ty).ok_or_else(|| {
            let message = format!(
                "`{own}` is {ty} here, but `{}` is {} in the other stream, and they have no common type",
                theirs.name, theirs.ty
            );
            Diagnostic::at(span, message).maybe_help(conversion_help(ty, &theirs.ty))
        })
    }

    /// Converts each of `fields` that does not have its type in `types`, and puts the new field in its place.
    pub(super) fn widen_fields(&mut self, stream: &mut Stream, fields: &mut [FieldId], types: &[Type], span: Span) {
        let mut assignments = Vec::new();
        for (field, ty) in fields.iter_mut().zip(types) {
            if self.plan.fields[*field].ty != *ty {
                let name = self.plan.fields[*field].name.clone();
                let value = text_as_time(self.plan.fields.read(*field, span), &self.plan.fields);
                *field = self.assign(&name, widen(value, ty), &mut assignments);
            }
        }
        self.push_computed(stream, assignments, Verb::Widen, span);
    }

    /// A new output field, with the name and type of `like`.
    pub(super) fn combined(&mut self, like: FieldId, sources: Vec<Option<FieldId>>) -> Combined {
        let like = self.plan.fields[like].clone();
        let field = self.plan.fields.add(like.name, like.ty);
        let times = times_of_fields(sources.iter().flatten().copied(), &self.plan.fields);
        self.plan.fields.set_times(field, times);
        Combined { field, sources }
    }
}

/// Where each name is among `theirs`. Those with no exact match may take the one remaining name that differs only in
/// letter case.
fn match_names<'a>(own: &[&str], theirs: impl Iterator<Item = &'a str>) -> Vec<Option<usize>> {
    let mut unmatched: HashMap<&str, usize> = theirs.zip(0..).collect();
    let exact: Vec<Option<usize>> = own.iter().map(|name| unmatched.remove(*name)).collect();
    let mut alike: HashMap<String, Option<usize>> = HashMap::default();
    for (name, position) in unmatched {
        alike.entry(name.to_lowercase()).and_modify(|sole| *sole = None).or_insert(Some(position));
    }
    own.iter().zip(exact).map(|(name, exact)| exact.or_else(|| alike.remove(&name.to_lowercase())?)).collect()
}
