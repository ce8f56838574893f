//! Binds the joins: their other stream, their keys, and the fields that they give.

use foldhash::HashSet;

use super::options;
use super::pipeline::Stream;
use super::timing::Timing;
use crate::bind::expressions::constants::constant_text;
use crate::bind::expressions::expr::Scope;
use crate::bind::expressions::row::Row;
use crate::bind::expressions::times::is_time_text;
use crate::bind::{BindError, Binder};
use crate::data::{Type, quote_name};
use crate::plan::join::{JoinOutput, LEFT, RIGHT};
use crate::plan::{FieldId, Join, Node, Op, Verb};
use crate::support::diagnostic::{Diagnostic, Span};
use crate::syntax::ast::{self, ExprKind, JoinInput, JoinKind, Name};

/// A join that is being bound, and its two inputs.
pub(super) struct PendingJoin {
    pub sides: [Stream; 2],
    pub join: Join,
    pub span: Span,
}

/// The fields of a join, before it is known that their names differ.
struct JoinFields {
    /// The keys and the left side's others, in the order that the join gives them.
    left: Vec<FieldId>,
    right: Vec<FieldId>,
}

fn meaning(kind: JoinKind) -> (Verb, JoinOutput, [bool; 2]) {
    match kind {
        JoinKind::Inner => (Verb::Join, JoinOutput::Pairs, [false, false]),
        JoinKind::Left => (Verb::LeftJoin, JoinOutput::Pairs, [true, false]),
        JoinKind::Right => (Verb::RightJoin, JoinOutput::Pairs, [false, true]),
        JoinKind::Full => (Verb::FullJoin, JoinOutput::Pairs, [true, true]),
        JoinKind::Cross => (Verb::CrossJoin, JoinOutput::Pairs, [false, false]),
        JoinKind::Semi => (Verb::SemiJoin, JoinOutput::LeftRow, [false, false]),
        JoinKind::Anti => (Verb::AntiJoin, JoinOutput::Nothing, [true, false]),
        JoinKind::Asof => (Verb::AsofJoin, JoinOutput::Nearest, [true, false]),
    }
}

impl Binder<'_> {
    pub(super) fn bind_join(&mut self, stream: &mut Stream, written: &ast::Join, span: Span) -> Result<(), BindError> {
        let (verb, output, keeps_unmatched) = meaning(written.kind);
        check_clauses(written, verb, span)?;
        let other = match &written.other {
            JoinInput::Named(name) => self.read_stream(name)?,
            JoinInput::Inline(pipeline) => self.bind_stream(&pipeline.source, &pipeline.steps)?,
        };
        let sides = [stream.clone(), other];
        let mut timed = None;
        if let Some(times) = self.times_of_inputs(&[&sides[LEFT], &sides[RIGHT]], span)? {
            let timing = self.bind_join_timing(written, verb, times, span)?;
            stream.timing = Timing::by(timing.time.field);
            timed = Some(timing);
        } else {
            check_untimed_clauses(written, verb, span)?;
            self.warnings.extend(check_batches_match(&sides, span)?);
        }
        stream.take_sources_of(&sides[RIGHT]);
        let (keys, others, inequalities) = (Vec::new(), Vec::new(), Vec::new());
        let join = Join {
            keys,
            others,
            inequalities,
            condition: None,
            output,
            keeps_unmatched,
            first: 0,
            second_rows: u64::MAX,
            timed,
        };
        let mut pending = PendingJoin { sides, join, span };

        let named_keys = self.bind_join_keys(&mut pending, written)?;
        let fields = self.join_fields(&mut pending, written, &named_keys)?;
        self.check_clashes(&fields, written, output, span)?;
        let given =
            if output.tests_existence() { fields.left.clone() } else { [&fields.left[..], &fields.right].concat() };
        stream.row = Row::new(given.clone(), &self.plan.fields, span)?;
        if let Some(condition) = &written.condition {
            let visible = self.visible_in_where(&mut pending, &fields, &named_keys[RIGHT])?;
            self.bind_join_condition(&mut pending, condition, &visible, &written.options)
                .map_err(|error| error.maybe_help(qualified_name_help(&written.other, condition, &visible)))?;
        }

        self.add_join_states(&mut pending, written, verb);
        let PendingJoin { mut sides, join, .. } = pending;
        for (port, side) in sides.iter_mut().enumerate() {
            let keys: Vec<FieldId> = join.keys.iter().filter_map(|key| key.sources[port]).collect();
            self.push_gathering(side, &keys, verb, span);
        }
        let node = Node { op: Op::Join(join), verb, fields: given, partitions: 1, span };
        stream.node = self.plan.add(node, &sides.map(|side| side.node));
        Ok(())
    }

    /// Gives the fields that `on` names on each side, as they are before any is widened.
    fn bind_join_keys(
        &mut self,
        pending: &mut PendingJoin,
        written: &ast::Join,
    ) -> Result<[Vec<FieldId>; 2], Diagnostic> {
        let (mut named, mut types) = ([Vec::new(), Vec::new()], Vec::new());
        let looked_in = match &written.other {
            JoinInput::Named(name) => format!("looked for in `{}`", name.text),
            JoinInput::Inline(_) => "looked for in the other stream".into(),
        };
        for (own, theirs) in &written.keys {
            let find =
                |side: usize, name: &Name| pending.sides[side].row.find(&name.text, name.span, &self.plan.fields);
            let hint = |error: Diagnostic| {
                let is_reversed = find(LEFT, theirs).is_ok() && find(RIGHT, own).is_ok();
                if !is_reversed {
                    return error;
                }
                let (first, second) = (quote_name(&theirs.text), quote_name(&own.text));
                error.help(format!("this stream's key comes first: write `{first} == {second}`"))
            };
            let own_key = find(LEFT, own).map_err(hint)?;
            let their_key = find(RIGHT, theirs).map_err(|error| hint(error).label(&looked_in))?;
            types.push(self.key_type(own_key, their_key, own.span.to(theirs.span))?);
            named[LEFT].push(own_key);
            named[RIGHT].push(their_key);
        }
        let mut widened = named.clone();
        for (side, keys) in pending.sides.iter_mut().zip(&mut widened) {
            self.widen_fields(side, keys, &types, pending.span);
        }
        for (&own, &theirs) in widened[LEFT].iter().zip(&widened[RIGHT]) {
            pending.join.keys.push(self.combined(own, vec![Some(own), Some(theirs)]));
        }
        Ok(named)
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

    fn join_fields(
        &mut self,
        pending: &mut PendingJoin,
        written: &ast::Join,
        named_keys: &[Vec<FieldId>; 2],
    ) -> Result<JoinFields, Diagnostic> {
        let prefix = match options::find(&written.options, "prefix") {
            Some(prefix) => constant_text(&self.exprs().bind(prefix, Scope::Constant)?, "a prefix")?,
            None => String::new(),
        };
        let [left_row, right_row] = [LEFT, RIGHT].map(|port| pending.sides[port].row.ids().to_vec());
        let join = &mut pending.join;
        let mut left = Vec::new();
        if join.output.tests_existence() {
            // Its fields are unchanged, so a key that was widened is given as it came.
            for field in left_row {
                let key = join.keys.iter().find(|key| key.sources[LEFT] == Some(field)).map(|key| key.field);
                left.push(key.unwrap_or_else(|| self.add_other(join, LEFT, field)));
            }
        } else {
            left.extend(join.keys.iter().map(|key| key.field));
            for field in left_row.into_iter().filter(|field| !named_keys[LEFT].contains(field)) {
                left.push(self.add_other(join, LEFT, field));
            }
        }
        let mut right = Vec::new();
        for field in right_row.into_iter().filter(|field| !named_keys[RIGHT].contains(field)) {
            let output = self.add_other(join, RIGHT, field);
            let name = format!("{prefix}{}", self.plan.fields[output].name);
            self.plan.fields.rename(output, name);
            right.push(output);
        }
        Ok(JoinFields { left, right })
    }

    /// Gives the join's field for a field of one side.
    fn add_other(&mut self, join: &mut Join, port: usize, source: FieldId) -> FieldId {
        let mut sources = vec![None, None];
        sources[port] = Some(source);
        let column = self.combined(source, sources);
        let field = column.field;
        join.others.push(column);
        field
    }

    /// A semi or an anti join gives no field of the other stream, so there only the names that `where` uses can clash.
    fn check_clashes(
        &self,
        fields: &JoinFields,
        written: &ast::Join,
        output: JoinOutput,
        span: Span,
    ) -> Result<(), Diagnostic> {
        let left: HashSet<&str> = self.plan.fields.names(&fields.left).collect();
        let is_used = |name: &str| {
            let mut used = written.condition.iter().flat_map(ast::Expr::free_names);
            used.any(|(used, _)| used.to_lowercase() == name.to_lowercase())
        };
        let clashes = |name: &&str| left.contains(name) && (!output.tests_existence() || is_used(name));
        let clashing: Vec<String> =
            self.plan.fields.names(&fields.right).filter(clashes).map(|name| format!("`{name}`")).collect();
        let message = match &clashing[..] {
            [] => return Ok(()),
            [only] if !output.tests_existence() => format!("this would make two fields called {only}"),
            all => format!("both streams have {}", all.join(", ")),
        };
        let help = r#"add `, prefix: "b_"` to tell the other stream's apart, or `rename` or `drop` on one side, before the join"#;
        Err(Diagnostic::at(span, message).help(help))
    }

    /// The fields of both sides. After `on x == y`, the key is called `x`, but `where` may call it `y` too.
    fn visible_in_where(
        &mut self,
        pending: &mut PendingJoin,
        fields: &JoinFields,
        right_keys: &[FieldId],
    ) -> Result<Row, Diagnostic> {
        let mut visible = Row::new(fields.left.clone(), &self.plan.fields, pending.span)?;
        for &field in &fields.right {
            if !visible.has(&self.plan.fields[field].name) {
                visible.set(field, &self.plan.fields);
            }
        }
        for &key in right_keys {
            if !visible.has(&self.plan.fields[key].name) {
                let field = self.add_other(&mut pending.join, RIGHT, key);
                visible.set(field, &self.plan.fields);
            }
        }
        Ok(visible)
    }
}

/// For a `where` that has SQL's `other.field`.
fn qualified_name_help(other: &JoinInput, condition: &ast::Expr, visible: &Row) -> Option<&'static str> {
    let JoinInput::Named(stream) = other else { return None };
    let is_stream = |part: &ast::Expr| matches!(&part.kind, ExprKind::Name(name) if *name == stream.text);
    if visible.has(&stream.text) || !condition.contains(is_stream) {
        return None;
    }
    Some(r#"`where` names the fields of both streams bare; where they clash, add `, prefix: "b_"` and write `b_name`"#)
}

fn check_clauses(written: &ast::Join, verb: Verb, span: Span) -> Result<(), Diagnostic> {
    options::check_names(verb, &written.options)?;
    let says_what_matches = !written.keys.is_empty() || written.condition.is_some();
    match written.kind {
        JoinKind::Cross if says_what_matches => {
            Err(Diagnostic::at(span, "`cross_join` gives every pair, and takes no `on` or `where`")
                .help("for only the pairs that match, write `join`"))
        }
        JoinKind::Cross | JoinKind::Asof => Ok(()),
        _ if says_what_matches => Ok(()),
        _ => Err(Diagnostic::at(span, format!("`{verb}` needs `on` or `where`"))
            .help(format!("write `{verb} other on id, x == y`; for every pair, write `cross_join`"))),
    }
}

fn check_untimed_clauses(written: &ast::Join, verb: Verb, span: Span) -> Result<(), Diagnostic> {
    if written.kind == JoinKind::Asof && written.condition.is_none() {
        return Err(Diagnostic::at(span, "`asof_join` needs a `where` that says which row is nearest")
            .help("write `asof_join quotes on symbol where at >= quoted_at`, or give each source an `event_time`"));
    }
    match options::find(&written.options, "within") {
        Some(within) if written.kind != JoinKind::Asof => {
            Err(Diagnostic::at(within.span, format!("the `within:` of `{verb}` goes by the times of timed streams"))
                .help("give each source an `event_time`, or test a distance in `where`"))
        }
        _ => Ok(()),
    }
}

/// A join of streams that are not timed works within a batch. So both sides must be cut into batches in a way that the
/// program can count on, and if there are several, this gives a warning.
fn check_batches_match([left, right]: &[Stream; 2], span: Span) -> Result<Option<Diagnostic>, Diagnostic> {
    const ACROSS_BATCHES: &str =
        "to match rows across batches, give each source an `event_time`, and the join a `within:`";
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
        (Some(source), ..) | (_, Some(source), _) => {
            let warning =
                Diagnostic::at(span, "this join works within each batch, and misses the matches in any other");
            return Ok(Some(warning.related(source, "this goes on from batch to batch").help(ACROSS_BATCHES)));
        }
        _ => return Ok(None),
    };
    Err(error
        .help(ACROSS_BATCHES)
        .help("to look rows up in every batch, write `table t by key = from …;` and `| state_query t by key`"))
}
