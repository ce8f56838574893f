//! Compiles a program until its sources have types that suit it.
//!
//! A **blank** field has had only nulls, and has the type `null`, which fits any use. But no value can be read into it,
//! so if the program needs one, its source is resampled before the run. A field that is blank even then becomes a string
//!
//! - if a state or a typed sink would store it, since that fixes its type, or
//! - if the run could not restart at its first value, as with a pipe, and the program compiles with a string.
//!
//! A program that does not compile is tried with the **former types**, which the first release inferred. To that, `units`
//! with `5` and `n/a` was a string, so `filter units != "n/a"` must go on working although `units` is now an int.

use super::resample::{SampledInput, Samples};
use super::{Error, LiveCatalog};
use crate::bind::{Bound, Parsed, is_zone_on_timestamp};
use crate::data::{Field, Type, quote_name};
use crate::optimize;
use crate::plan::endpoint::Sink;
use crate::plan::source::{Source, SourceKind};
use crate::plan::state::Role;
use crate::plan::{NodeId, Op, Plan, positions};
use crate::support::diagnostic::{Diagnostic, Span};
use crate::syntax::names::FieldUses;

/// What binding gives.
pub trait HasPlans {
    /// The plans that will be run.
    fn plans(&self) -> Vec<&Plan>;
}

impl HasPlans for Plan {
    fn plans(&self) -> Vec<&Plan> {
        vec![self]
    }
}

impl HasPlans for Bound {
    fn plans(&self) -> Vec<&Plan> {
        self.tables.iter().map(|table| &table.plan).chain([&self.plan]).collect()
    }
}

/// Calls `bind` with a new catalog, and again for as long as other samples or types might suit the program better.
pub fn bind_with_inference<T: HasPlans>(
    parsed: &Parsed,
    samples: Samples,
    bind: impl Fn(&mut LiveCatalog) -> Result<T, Error>,
) -> Result<(T, LiveCatalog), Error> {
    let compiler = Compiler { bind: &bind, uses: FieldUses::of(&parsed.statements) };
    let compiled = match compiler.compile_with_needed_samples(samples.with_inferred_types()) {
        Ok(compiled) => compiled,
        Err(failure) => match compiler.compile_with_former_types(&samples, &failure) {
            Some(compiled) => compiled,
            None => return Err(failure.samples.add_header_help(failure.error)),
        },
    };
    Ok(compiler.make_blanks_strings(compiled))
}

struct Compiler<'a, T> {
    bind: &'a dyn Fn(&mut LiveCatalog) -> Result<T, Error>,
    uses: FieldUses,
}

type Compiled<T> = (T, LiveCatalog);

struct CompileFailure {
    error: Error,
    samples: Samples,
}

impl CompileFailure {
    /// Whether the program might compile with the former types, or with a first row that was formerly the header.
    fn may_be_due_to_inference(&self) -> bool {
        match &self.error {
            Error::Program(errors) => {
                let is_of_types = errors.iter().any(|error| !error.details().is_missing_field);
                self.samples.inputs.iter().any(|input| is_of_types || input.findings.lacks_header)
            }
            Error::Data(_) => self.samples.inputs.iter().any(SampledInput::has_unreadable_field),
            Error::Io(_) | Error::TimedOut => false,
        }
    }

    /// Whether this compilation has come further: it has fewer errors, or its first is later in the program.
    fn is_better_than(&self, other: &CompileFailure) -> bool {
        let (own, others) = (self.error.diagnostics(), other.error.diagnostics());
        let start =
            |errors: &[Diagnostic]| errors.first().and_then(|error| error.details().span).map(|span| span.start);
        own.len() < others.len() || (own.len() == others.len() && start(&own) > start(&others))
    }

    /// The samples in which times with and without offsets are text, if the program puts such times in a zone.
    fn with_mixed_offsets_as_text(&self) -> Option<Samples> {
        let Error::Program(errors) = &self.error else { return None };
        if !errors.iter().any(|error| error.details().is_mixed_offsets) {
            return None;
        }
        let mut next = None;
        for input in &self.samples.inputs {
            let inferred = input.fields.iter().map(|source| &source.field);
            for field in inferred.filter(|field| input.source.schema.iter().all(|given| given.name != field.name)) {
                let mut ty = field.ty.clone();
                for time in &input.findings.time_fields {
                    if time.offsets.is_mixed() && time.path[0] == field.name {
                        ty = ty.with_string_at(&time.path[1..]);
                    }
                }
                let overrides = self.samples.as_sampled(&input.source).options.inference.overrides;
                let text = Field::new(&field.name, ty);
                if text != *field && !overrides.contains(&text) {
                    next.get_or_insert_with(|| self.samples.again()).set_type(&input.source, text);
                }
            }
        }
        next
    }
}

impl<T: HasPlans> Compiler<'_, T> {
    /// Binds, and again for as long as a larger sample might cure the error.
    fn compile(&self, mut samples: Samples) -> Result<Compiled<T>, Box<CompileFailure>> {
        loop {
            let mut catalog = LiveCatalog { samples, ..LiveCatalog::default() };
            let failure = match (self.bind)(&mut catalog) {
                Ok(bound) => match catalog.samples.enlarged_for_folders(bound.plans(), &catalog.inputs) {
                    Some(larger) => {
                        samples = larger;
                        continue;
                    }
                    None => return Ok((bound, catalog)),
                },
                Err(error) => CompileFailure { error, samples: catalog.samples },
            };
            let larger = failure.samples.enlarged_for_compile_error(&failure.error, &self.uses);
            match larger.or_else(|| failure.with_mixed_offsets_as_text()) {
                Some(next) => samples = next,
                None => return Err(Box::new(failure)),
            }
        }
    }

    /// Also resamples the sources with a blank field that is needed, or with times that the program puts in a zone.
    fn compile_with_needed_samples(&self, samples: Samples) -> Result<Compiled<T>, Box<CompileFailure>> {
        let (bound, catalog) = self.compile(samples)?;
        let plans = bound.plans();
        let mut blanks: Vec<Blank> = plans.iter().flat_map(|plan| needed_blanks(plan)).collect();
        blanks.retain(|blank| !self.is_only_previewed(blank));
        let applies_zone = plans.into_iter().any(applies_zone_to_timestamp);
        let larger = catalog.samples.enlarged(|position, input| {
            let has_blank = blanks.iter().any(|blank| blank.input == position);
            input.findings.is_partial && (has_blank || (applies_zone && !input.findings.time_fields.is_empty()))
        });
        match larger {
            Some(larger) => self.compile(larger),
            None => Ok((bound, catalog)),
        }
    }

    /// A look at the first rows of a large file must not read all of it for a field that is just copied.
    fn is_only_previewed(&self, blank: &Blank) -> bool {
        blank.may_stop_early && !self.uses.has_name(&blank.field.name)
    }

    /// First with all the former types. Failing that, the program is a new one, and gets only those that it needs.
    fn compile_with_former_types(&self, first: &Samples, failure: &CompileFailure) -> Option<Compiled<T>> {
        if !failure.may_be_due_to_inference() {
            return None;
        }
        let former = match self.compile(first.with_former_types()) {
            Ok(compiled) => return Some(compiled),
            Err(former) => former.samples,
        };
        let mut best: Option<Box<CompileFailure>> = None;
        for (source, field) in self.changed_fields(&failure.samples, &former) {
            let so_far = best.as_deref().unwrap_or(failure);
            let mut samples = so_far.samples.again();
            samples.set_type(&source.source, field.clone());
            match self.compile_with_needed_samples(samples) {
                Ok(compiled) => return Some(compiled),
                Err(next) if next.is_better_than(so_far) => best = Some(next),
                Err(_) => {}
            }
        }
        None
    }

    /// The fields that the program names and whose former types are others, with those types.
    fn changed_fields<'s>(&self, now: &Samples, former: &'s Samples) -> Vec<(&'s SampledInput, &'s Field)> {
        let mut changed = Vec::new();
        for input in &former.inputs {
            let Some(current) = now.inputs.iter().find(|current| current.source == input.source) else { continue };
            for field in input.fields.iter().map(|source| &source.field) {
                if self.uses.has_name(&field.name) && current.fields.iter().all(|source| source.field != *field) {
                    changed.push((input, field));
                }
            }
        }
        changed
    }

    /// Makes strings of the needed blank fields that cannot stay without a type.
    fn make_blanks_strings(&self, mut compiled: Compiled<T>) -> Compiled<T> {
        let blanks: Vec<Blank> = compiled.0.plans().into_iter().flat_map(needed_blanks).collect();
        let samples = compiled.1.samples.clone();
        let cannot_wait = |blank: &Blank| {
            let input = &samples.inputs[blank.input];
            let has_unsampled_pipe = blank.is_of_files && input.has_pipe() && !blank.is_counted;
            let cannot_resume = blank.is_followed && (!blank.is_checkpointed || samples.is_served);
            has_unsampled_pipe || cannot_resume || (input.findings.is_partial && self.is_only_previewed(blank))
        };
        // The fields that the program does not name are only copied, so they share a fate, and a compilation.
        let (named, copied): (Vec<&Blank>, Vec<&Blank>) =
            blanks.iter().partition(|blank| self.uses.has_name(&blank.field.name));
        let (urgent, patient): (Vec<&Blank>, Vec<&Blank>) = copied.into_iter().partition(|blank| cannot_wait(blank));
        let mut warnings = Vec::new();
        for group in [&urgent[..], &patient[..]].into_iter().chain(named.chunks(1)) {
            let Some(first) = group.first() else { continue };
            let stored_before = stored_null_parts(&compiled.0);
            if stored_before == 0 && !cannot_wait(first) {
                continue;
            }
            let mut next = compiled.1.samples.again();
            for Blank { input, field, .. } in group {
                next.set_type(&samples.inputs[*input].source, Field::new(&field.name, field.ty.nulls_as_strings()));
            }
            let Ok(with_strings) = self.compile(next) else { continue };
            let is_stored = stored_null_parts(&with_strings.0) < stored_before;
            if is_stored || cannot_wait(first) {
                compiled = with_strings;
                if self.uses.has_name(&first.field.name) {
                    warnings.push(first.string_warning());
                }
            }
        }
        warnings.dedup();
        compiled.1.warnings = warnings;
        compiled
    }
}

/// A field of a source that a plan needs, and that has no type yet, wholly or in part.
pub struct Blank {
    /// The source's position among the program's inputs.
    pub input: usize,
    pub field: Field,
    span: Span,
    is_of_files: bool,
    /// Whether the number of the source's rows is known, which that of a pipe is only if its sample was all of it.
    is_counted: bool,
    is_followed: bool,
    is_checkpointed: bool,
    /// Whether the plan has a `take` that may end the reading.
    may_stop_early: bool,
}

impl Blank {
    fn string_warning(&self) -> Diagnostic {
        let name = quote_name(&self.field.name);
        let part = if self.field.ty == Type::Null { "" } else { "a part of " };
        Diagnostic::at(self.span, format!("{part}field {name} has had only nulls so far, and is read as a string"))
            .help("if it will have numbers or times, give its type in `schema:`")
    }
}

pub fn needed_blanks(plan: &Plan) -> Vec<Blank> {
    let has_blank = |source: &Source| source.fields.iter().any(|offered| offered.field.ty.has_null_part());
    if !plan.sources().any(has_blank) {
        return Vec::new();
    }
    let is_plain_take =
        |id: NodeId| matches!(&plan[id].op, Op::Top(top) if top.order.is_empty() && top.groups.is_empty());
    let has_plain_take = plan.upstream_first().into_iter().any(is_plain_take);
    let pruned = optimize::needed_fields_only(plan);
    let mut blanks = Vec::new();
    for node in pruned.upstream_first().into_iter().map(|id| &pruned[id]) {
        let Op::Scan(scan) = &node.op else { continue };
        let source = &scan.source;
        let (SourceKind::Files(input, _) | SourceKind::Kafka(input, _)) = source.kind else { continue };
        for position in positions(&scan.offered, &node.fields) {
            let offered = &source.fields[position];
            if offered.field.ty.has_null_part() && offered.unreadable.is_none() {
                blanks.push(Blank {
                    input,
                    field: offered.field.clone(),
                    span: node.span,
                    is_of_files: matches!(source.kind, SourceKind::Files(..)),
                    is_counted: source.estimated_rows.is_some(),
                    is_followed: source.is_followed,
                    is_checkpointed: source.progress_key.is_some(),
                    may_stop_early: has_plain_take && !source.is_tracked(),
                });
            }
        }
    }
    blanks
}

/// How many parts with no type the written states and the typed sinks have.
fn stored_null_parts(bound: &impl HasPlans) -> usize {
    let count = |fields: &[Field]| fields.iter().map(|field| field.ty.null_parts()).sum::<usize>();
    let Some(plan) = bound.plans().pop() else { return 0 };
    let mut parts = 0;
    for state in plan.states.iter().filter(|state| !matches!(state.role, Role::Read | Role::Table)) {
        parts += count(&state.schema.keys) + count(&state.schema.values) + count(&state.schema.hidden);
    }
    for destination in plan.destinations() {
        if matches!(destination.sink, Sink::File(file) if !file.format.is_text()) {
            parts += count(&destination.fields);
        }
    }
    parts
}

fn applies_zone_to_timestamp(plan: &Plan) -> bool {
    let has_call = |id: NodeId| plan[id].op.expressions().iter().any(|expr| expr.any(&is_zone_on_timestamp));
    plan.upstream_first().into_iter().any(has_call)
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::fs;

    use super::*;
    use crate::bind;
    use crate::runtime::parse;

    /// Whether the program compiles, and whether it read all of `IN` a file in which `late` is blank in the sample.
    fn compile(text: &str) -> (bool, bool) {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("in.csv");
        let row = format!("1,,{}\n", "x".repeat(4000));
        fs::write(&path, format!("id,late,pad\n{}2,5,x\n", row.repeat(300))).unwrap();
        let parsed = parse(&text.replace("IN", &format!("csv({path:?})")), &[]).unwrap();
        let is_resampled = Cell::new(false);
        let outcome = bind_with_inference(&parsed, Samples::default(), |catalog| {
            let bound = bind::bind(&parsed, catalog);
            if catalog.samples.inputs.iter().any(|input| !input.findings.is_partial) {
                is_resampled.set(true);
            }
            Ok(bound?)
        });
        (outcome.is_ok(), is_resampled.get())
    }

    #[test]
    fn a_blank_field_that_is_used_is_resampled() {
        for text in [
            "from IN | aggregate sum(late)",
            "from IN | filter `LATE` > 1",
            "from IN | rename n = late | map m = -n",
            "fn double(x) = 2 * x; from IN | map n = double(late)",
            "let other = from rows([{k: 5}]); from IN | join other on late == k",
            "table t by late = from IN; from range(9) | state_query t by n",
            "table t by id = from IN; query q() = from t | aggregate sum(late)",
            "let other = from rows([{a: 1, b: 2, c: 'x'}]); from IN | merge other",
            "state s = memory(key: {id: int}, value: {late: int, pad: string}); from IN | partition_persist s by id",
        ] {
            assert_eq!(compile(text), (true, true), "{text}");
        }
    }

    #[test]
    fn a_blank_field_that_is_only_mentioned_is_not() {
        for text in [
            "from IN | aggregate sum(pad) # late",
            "from IN | filter id == 'late'",
            "from IN | map later = -pad",
            "fn double(late) = 2 * late; from IN | map n = double(pad)",
            "let other = from IN; from IN | merge other | project typo",
        ] {
            assert_eq!(compile(text), (false, false), "{text}");
        }
    }
}
