//! Compiles a program that is being written, as far as it goes, and keeps what an editor asks about.
//!
//! The steps that do not parse are left out, and the binder notes the fields after each of the others. A source that cannot be
//! sampled, such as a topic, has the fields of its `schema:` or of its stand-in in the program's first test. No other field is
//! then called missing.

mod catalog;
mod open_rows;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use self::catalog::EditorCatalog;
pub use self::catalog::SampleCache;
use super::program::{parse_statements, unbound};
use super::resample::Samples;
use super::{Error, Program, ProgramText};
use crate::bind::{self, EditorNotes, Parsed, Purpose, StandIns};
use crate::data::Field;
use crate::support::diagnostic::{Diagnostic, Span, in_order};
use crate::syntax::ast::{Statement, TestDefinition};
use crate::syntax::{self, Spanned};

/// Every offset in it is one in `text.content`, which has the imports too.
pub struct Analysis {
    pub text: ProgramText,
    pub tokens: Vec<Spanned>,
    /// As much of them as parses.
    pub statements: Vec<Statement>,
    pub errors: Vec<Diagnostic>,
    pub warnings: Vec<Diagnostic>,
    /// The fields of the rows, by the end of the source or step that gives them.
    pub rows: BTreeMap<u32, Vec<Field>>,
    pub params: Vec<Field>,
}

/// `folders` are where the program might be run, the likeliest first. `own_folder` is that of its file.
pub fn analyze(text: ProgramText, own_folder: &Path, folders: &[PathBuf], cache: &mut SampleCache) -> Analysis {
    cache.start_analysis();
    let mut statements = syntax::parse_leniently(&text.content);
    let tests: Vec<TestDefinition> = statements
        .iter()
        .filter_map(|it| if let Statement::Test(test) = it { Some(test.clone()) } else { None })
        .collect();
    let test_errors =
        tests.iter().filter_map(|test| StandIns::apply(&mut statements, test, own_folder, &|_| false).err());
    let test_errors: Vec<Diagnostic> = test_errors.collect();

    let mut bound = bind_for_editor(&text, None, folders, cache);
    if let Some(test) = tests.first().filter(|_| !bound.notes.unsampled.is_empty() && test_errors.is_empty()) {
        let unsampled = bound.notes.unsampled;
        let stand_in = |statements: &mut [Statement]| {
            StandIns::apply(statements, test, own_folder, &|source| unsampled.contains(&source.span))
                .unwrap_or_default()
        };
        bound = bind_for_editor(&text, Some(&stand_in), folders, cache);
        bound.notes.unsampled.extend(&unsampled);
    }
    let BoundText { mut errors, warnings, notes } = bound;
    let open_steps = open_rows::steps_on_open_rows(&statements, &notes.unsampled);
    errors.retain(|error| is_certain(error, &text, &statements, &notes, &open_steps));
    // Other errors may only follow from a step that is left out, or from a definition that is wrong.
    let errors = match parse_statements(&text) {
        Err(error) => error.diagnostics(),
        Ok(_) if !notes.declaration_errors.is_empty() => notes.declaration_errors,
        Ok(_) => in_order([errors, test_errors].concat()),
    };
    Analysis {
        tokens: syntax::tokens(&text.content),
        text,
        statements,
        errors,
        warnings,
        rows: notes.rows,
        params: notes.params,
    }
}

struct BoundText {
    errors: Vec<Diagnostic>,
    warnings: Vec<Diagnostic>,
    notes: EditorNotes,
}

type ReplaceSources<'a> = &'a dyn Fn(&mut [Statement]) -> StandIns;

fn bind_for_editor(
    text: &ProgramText,
    replace: Option<ReplaceSources>,
    folders: &[PathBuf],
    cache: &SampleCache,
) -> BoundText {
    let mut statements = syntax::parse_leniently(&text.content);
    let stand_ins = replace.map(|replace| replace(&mut statements)).unwrap_or_default();
    let parsed = Arc::new(Parsed { purpose: Purpose::Edit(Mutex::default()), stand_ins, ..unbound(text, statements) });
    let compiled = Program::bind(&parsed, Samples::default(), |live| {
        bind::bind(&parsed, &mut EditorCatalog { live, cache, folders })
    });
    let Purpose::Edit(notes) = &parsed.purpose else { unreachable!("it was made for an editor") };
    let notes = std::mem::take(&mut *notes.lock());
    match compiled {
        Ok(program) => BoundText { errors: Vec::new(), warnings: program.warnings, notes },
        Err(Error::Program(errors)) => BoundText { errors, warnings: Vec::new(), notes },
        Err(of_data) => BoundText { errors: Vec::new(), warnings: of_data.diagnostics(), notes },
    }
}

/// Whether a run would have this error too, whatever its sources, params and environment are.
fn is_certain(
    error: &Diagnostic,
    text: &ProgramText,
    statements: &[Statement],
    notes: &EditorNotes,
    open_steps: &[Span],
) -> bool {
    // A file of definitions has no pipeline, which is the one error that has no place.
    let Some(span) = error.details().span else { return false };
    let written = text.content.get(span.range()).unwrap_or_default();
    let is_unset = |name: &str| notes.unset_params.iter().any(|unset| unset == name);
    let is_of_unset_param = written.strip_prefix('$').is_some_and(is_unset)
        || (is_unset(written)
            && statements.iter().any(|it| matches!(it, Statement::Param { name, .. } if name.span == span)));
    let is_on_open_rows = open_steps.iter().any(|step| step.touches(span.start));
    let is_of_fields = error.details().is_missing_field || open_steps.contains(&span);
    !(is_of_unset_param || written.starts_with("env(") || (is_on_open_rows && is_of_fields))
}
