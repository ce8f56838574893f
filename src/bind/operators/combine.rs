//! Binds the operators that have several inputs: `merge` and the joins.

use foldhash::{HashMap, HashSet};

use super::pipeline::Stream;
use crate::bind::expressions::coerce::{conversion_help, widen};
use crate::bind::expressions::row::Row;
use crate::bind::expressions::times::{is_time_text, text_as_time, times_of_fields};
use crate::bind::{BindError, Binder};
use crate::data::{Type, quote_name};
use crate::plan::{Combined, FieldId, Join, Node, NodeId, Op, Verb};
use crate::support::diagnostic::{Diagnostic, Span, counted, name_list};
use crate::syntax::ast::{JoinKind, Name};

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
        for (input, fields) in &mut inputs {
            self.widen_fields(input, fields, &types, span);
        }
        let column = |position: usize| {
            self.combined(inputs[0].1[position], inputs.iter().map(|(_, fields)| Some(fields[position])).collect())
        };
        let op = Op::Merge((0..own.len()).map(column).collect());
        let inputs: Vec<NodeId> = inputs.iter().map(|(input, _)| input.node).collect();
        Ok(self.push_combining(stream, op, &inputs, Verb::Merge, span)?)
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

    fn common_type_of(&self, ty: &Type, own: FieldId, theirs: FieldId, span: Span) -> Result<Type, Diagnostic> {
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

    fn push_combining(
        &mut self,
        stream: &mut Stream,
        op: Op,
        inputs: &[NodeId],
        verb: Verb,
        span: Span,
    ) -> Result<(), Diagnostic> {
        let fields = op.defines();
        stream.row = Row::new(fields.clone(), &self.plan.fields, span)?;
        stream.node = self.plan.add(Node { op, verb, fields, partitions: 1, span }, inputs);
        Ok(())
    }

    pub(super) fn bind_join(
        &mut self,
        stream: &mut Stream,
        kind: JoinKind,
        other: &Name,
        names: &[(Name, Name)],
        span: Span,
    ) -> Result<(), BindError> {
        let (verb, keeps_unmatched) = match kind {
            JoinKind::Inner => (Verb::Join, [false, false]),
            JoinKind::Left => (Verb::LeftJoin, [true, false]),
            JoinKind::Right => (Verb::RightJoin, [false, true]),
            JoinKind::Full => (Verb::FullJoin, [true, true]),
        };
        let mut sides = [stream.clone(), self.read_stream(other)?];
        check_batches_match(&sides, span)?;
        stream.take_sources_of(&sides[1]);
        let (mut keys, mut types) = ([Vec::new(), Vec::new()], Vec::new());
        for (own, theirs) in names {
            let find = |side: usize, name: &Name| sides[side].row.find(&name.text, name.span, &self.plan.fields);
            let hint = |error: Diagnostic| {
                let is_reversed = find(0, theirs).is_ok() && find(1, own).is_ok();
                if !is_reversed {
                    return error;
                }
                let (first, second) = (quote_name(&theirs.text), quote_name(&own.text));
                error.help(format!("this stream's key comes first: write `{first} == {second}`"))
            };
            let own_key = find(0, own).map_err(hint)?;
            let their_key = find(1, theirs).map_err(hint);
            let their_key = their_key.map_err(|error| error.label(format!("looked for in `{}`", other.text)))?;
            types.push(self.key_type(own_key, their_key, own.span.to(theirs.span))?);
            keys[0].push(own_key);
            keys[1].push(their_key);
        }
        let others = [0, 1].map(|port| self.other_fields(&sides[port], &keys[port], port)).concat();
        for (side, keys) in sides.iter_mut().zip(&mut keys) {
            self.widen_fields(side, keys, &types, span);
            self.push_partition_by(side, keys, verb, span);
        }
        let key = |(&own, &theirs): (&FieldId, &FieldId)| self.combined(own, vec![Some(own), Some(theirs)]);
        let keys = keys[0].iter().zip(&keys[1]).map(key).collect();
        let join = Join { keys, others, keeps_unmatched, first: 0, second_rows: u64::MAX };
        let result = self.push_combining(stream, Op::Join(join), &sides.map(|side| side.node), verb, span);
        Ok(result.map_err(|error| error.help("`rename` or `drop` it on one side, before the join"))?)
    }

    /// The type in which two join keys are compared.
    fn key_type(&self, own: FieldId, theirs: FieldId, span: Span) -> Result<Type, Diagnostic> {
        let fields = &self.plan.fields;
        let is_text_beside_timestamp = |text: FieldId, other: FieldId| {
            fields[other].ty == Type::Timestamp && is_time_text(&fields.read(text, span), fields)
        };
        if is_text_beside_timestamp(own, theirs) || is_text_beside_timestamp(theirs, own) {
            return Ok(Type::Timestamp);
        }
        self.common_type_of(&fields[own].ty, own, theirs, span)
    }

    fn other_fields(&mut self, side: &Stream, keys: &[FieldId], port: usize) -> Vec<Combined> {
        let keys: HashSet<&FieldId> = keys.iter().collect();
        let others = side.row.ids().iter().filter(|field| !keys.contains(field));
        let output = |&field: &FieldId| {
            let mut sources = vec![None, None];
            sources[port] = Some(field);
            self.combined(field, sources)
        };
        others.map(output).collect()
    }

    /// A new output field, with the name and type of `like`.
    fn combined(&mut self, like: FieldId, sources: Vec<Option<FieldId>>) -> Combined {
        let like = self.plan.fields[like].clone();
        let field = self.plan.fields.add(like.name, like.ty);
        let times = times_of_fields(sources.iter().flatten().copied(), &self.plan.fields);
        self.plan.fields.set_times(field, times);
        Combined { field, sources }
    }
}

/// A join works within a batch, so both sides must be cut into batches in a way that the program can count on.
fn check_batches_match([left, right]: &[Stream; 2], span: Span) -> Result<(), Diagnostic> {
    let is_one_source = left.sole_source.is_some() && left.sole_source == right.sole_source;
    let error = match (left.tracked_by.or(right.tracked_by), left.batched_by, right.batched_by) {
        (Some(tracked), ..) if !is_one_source => Diagnostic::at(
            span,
            "a join works within each batch, so rows would match only if they happened to arrive together",
        )
        .related(tracked, "this is followed or checkpointed"),
        (_, Some(batched), None) | (_, None, Some(batched)) => Diagnostic::at(
            span,
            "one side of this join has several batches and the other has one, so only the first batch could match",
        )
        .related(batched, "this has several batches"),
        _ => return Ok(()),
    };
    Err(error.help("to look rows up in every batch, write `table t by key = from …;` and `| state_query t by key`"))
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
