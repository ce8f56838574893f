//! Decides when to **resample**: to infer a source's types from all of its files, and compile again.
//!
//! Types come from the start of each file, which can mislead in two ways. Take `from csv("a.csv") | aggregate sum(n)`.
//!
//! - If `n` is empty in the sample, it is a string, and the program does not compile.
//! - If `n` has only ints in the sample, and `0.5` further on, the first batch fails with a sample mismatch.
//!
//! Resampling cures both. It settles every field of the source at once, so no source is resampled twice, and the source
//! then has the types that it would have had in a small file. It also reads everything, so it is done only for an error
//! that it might cure.

use foldhash::HashSet;

use super::{Error, LiveCatalog, Program};
use crate::bind::Parsed;
use crate::formats::Findings;
use crate::plan::endpoint::{FieldOrigin, FileSource, SourceField};
use crate::plan::{NodeId, Op, Plan};
use crate::storage::is_pipe;
use crate::support::IoError;
use crate::support::diagnostic::Diagnostic;
use crate::syntax::names::FieldUses;

/// Which sources to sample in full, and what the samples of one compilation showed.
#[derive(Clone, Default)]
pub struct Samples {
    fully_sampled: Vec<FileSource>,
    /// One for each of the program's inputs, in the same order.
    inputs: Vec<SampledInput>,
}

#[derive(Clone)]
struct SampledInput {
    source: FileSource,
    findings: Findings,
    has_unreadable_field: bool,
}

impl Samples {
    /// The source, with the option that says how much of it to sample.
    pub fn as_sampled(&self, source: &FileSource) -> FileSource {
        let mut sampled = source.clone();
        sampled.options.samples_all = self.fully_sampled.contains(source);
        sampled
    }

    /// Has the source sampled in full from now on. Returns false if it already was.
    pub fn sample_fully(&mut self, source: &FileSource) -> bool {
        if self.fully_sampled.contains(source) {
            return false;
        }
        self.fully_sampled.push(source.clone());
        true
    }

    /// Records what the sample of the next input showed.
    pub fn record(&mut self, source: &FileSource, fields: &[SourceField], findings: &Findings) {
        let has_unreadable_field = fields.iter().any(|field| field.unreadable.is_some());
        self.inputs.push(SampledInput { source: source.clone(), findings: findings.clone(), has_unreadable_field });
    }

    /// The samples for another compilation, in which the chosen inputs are sampled in full. `None` if they all were.
    fn enlarged(&self, is_chosen: impl Fn(usize, &SampledInput) -> bool) -> Option<Samples> {
        let mut next = Samples { fully_sampled: self.fully_sampled.clone(), inputs: Vec::new() };
        let mut has_grown = false;
        for (position, input) in self.inputs.iter().enumerate() {
            if is_chosen(position, input) {
                has_grown |= next.sample_fully(&input.source);
            }
        }
        if has_grown { Some(next) } else { None }
    }

    fn enlarged_for_compile_error(&self, error: &Error, parsed: &Parsed) -> Option<Samples> {
        match error {
            Error::Program(errors) => {
                let uses = FieldUses::of(&parsed.statements);
                self.enlarged(|_, input| input.findings.is_partial && input.may_have_caused(errors, &uses))
            }
            // A needed field is unreadable, maybe only because the sample leaves it ambiguous.
            Error::Data(_) => self.enlarged(|_, input| input.findings.is_partial && input.has_unreadable_field),
            Error::Io(_) | Error::TimedOut => None,
        }
    }

    /// A field may be missing because its file's header was taken for data.
    fn add_header_help(&self, error: Error) -> Error {
        const HELP: &str = "a file's first row was taken for data; if it has the names, give the source `header: true`";
        let lacks_header = self.inputs.iter().any(|input| input.findings.lacks_header);
        let add_help = |error: Diagnostic| if error.details().is_missing_field { error.help(HELP) } else { error };
        match error {
            Error::Program(errors) if lacks_header => Error::Program(errors.into_iter().map(add_help).collect()),
            error => error,
        }
    }
}

impl SampledInput {
    /// Whether the errors may be due to a JSON key that the sample lacks, or to a field that it has only nulls of.
    fn may_have_caused(&self, errors: &[Diagnostic], uses: &FieldUses) -> bool {
        let is_missing_field = |error: &Diagnostic| error.details().is_missing_field;
        if self.source.format.fields() == FieldOrigin::EachRow && errors.iter().any(is_missing_field) {
            return true;
        }
        let may_be_type_of_any_field = uses.constrains_whole_rows && !errors.iter().all(is_missing_field);
        self.findings.blank_fields.iter().any(|field| may_be_type_of_any_field || uses.has_name(field))
    }
}

/// Calls `bind` with a new catalog, and again with larger samples for as long as those might cure its error.
pub fn bind_with_resampling<T>(
    parsed: &Parsed,
    mut samples: Samples,
    bind: impl Fn(&mut LiveCatalog) -> Result<T, Error>,
) -> Result<(T, LiveCatalog), Error> {
    loop {
        let mut catalog = LiveCatalog { samples, ..LiveCatalog::default() };
        let error = match bind(&mut catalog) {
            Ok(bound) => return Ok((bound, catalog)),
            Err(error) => error,
        };
        match catalog.samples.enlarged_for_compile_error(&error, parsed) {
            Some(larger) => samples = larger,
            None => return Err(catalog.samples.add_header_help(error)),
        }
    }
}

impl Program {
    /// The samples to restart with, if `error` is a sample mismatch and the program can be run a second time.
    pub(super) fn samples_for_restart(&self, error: &Error) -> Option<Samples> {
        let Error::Io(IoError::BadRow { path, is_sample_mismatch: true, .. }) = error else { return None };
        if !self.is_restartable() {
            return None;
        }
        self.samples.enlarged(|position, sampled| {
            match self.inputs[position].source().and_then(|source| source.listed_files()) {
                Some(files) => files.contains(&path.as_str()),
                None => sampled.findings.is_partial,
            }
        })
    }

    /// The program compiled with the narrower types, so if it does not with the wider ones, the data is at fault.
    pub(super) fn recompile_after_mismatch(&self, samples: Samples, mismatch: &Error) -> Result<Program, Error> {
        let errors = match Program::compile_with_samples(&self.parsed, samples) {
            Err(Error::Program(errors)) if !errors.is_empty() => errors,
            outcome => return outcome,
        };
        let mut error = errors[0].clone().help(format!("a type was widened because of {mismatch}"));
        if let Error::Io(IoError::BadRow { help: Some(help), .. }) = mismatch {
            error = error.help(format!("{help}, and convert the field in the program"));
        }
        let narrow = "or give the field its narrower type in `schema:`, with `rejects:` for the rows that do not fit";
        Err(Error::Data(error.help(narrow)))
    }

    /// A server cannot restart. So where any other run could, at any row, it samples its sources in full beforehand.
    pub(super) fn recompile_for_serving(&self) -> Result<Option<Program>, Error> {
        let is_one_batch = self.logical.sources().all(|source| source.batch_rows.is_none());
        if !is_one_batch || !self.is_restartable() {
            return Ok(None);
        }
        let Some(samples) = self.samples.enlarged(|_, input| input.findings.is_partial) else { return Ok(None) };
        Ok(Some(Program::compile_with_samples(&self.parsed, samples)?))
    }

    /// Whether every source can be read again, and no row is shown before all of them have been read.
    fn is_restartable(&self) -> bool {
        let mut paths = self.samples.inputs.iter().flat_map(|input| &input.source.paths);
        let mut plans = self.tables.iter().map(|table| &table.plan).chain([&self.logical]);
        !paths.any(|path| is_pipe(path)) && !plans.any(prints_while_reading)
    }
}

/// Decided from the plan, so that whether a run restarts does not depend on how far it happened to get.
fn prints_while_reading(plan: &Plan) -> bool {
    // The operators that give out rows before their sources have ended.
    let mut pipelined: HashSet<NodeId> = HashSet::default();
    for id in plan.upstream_first() {
        let has_pipelined_input = plan.inputs(id).iter().any(|input| pipelined.contains(input));
        let op = &plan[id].op;
        let properties = op.properties();
        let prints = matches!(op, Op::Sink(sink) if sink.prints());
        if properties.logs_rows || (prints && has_pipelined_input) {
            return true;
        }
        let is_pipelined = matches!(op, Op::Scan(_)) || (has_pipelined_input && !properties.is_blocking);
        if is_pipelined {
            pipelined.insert(id);
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::fs;

    use super::*;
    use crate::bind;
    use crate::runtime::parse;

    /// Whether the program compiles, and after how many tries. `IN` is a file in which `late` is blank in the sample.
    fn compile(text: &str) -> (bool, usize) {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("in.csv");
        let row = format!("1,,{}\n", "x".repeat(4000));
        fs::write(&path, format!("id,late,pad\n{}2,5,x\n", row.repeat(300))).unwrap();
        let parsed = parse(&text.replace("IN", &format!("csv({path:?})")), &[]).unwrap();
        let tries = Cell::new(0);
        let outcome = bind_with_resampling(&parsed, Samples::default(), |catalog| {
            tries.set(tries.get() + 1);
            Ok(bind::bind(&parsed, catalog)?)
        });
        (outcome.is_ok(), tries.get())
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
            assert_eq!(compile(text), (true, 2), "{text}");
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
            assert_eq!(compile(text), (false, 1), "{text}");
        }
    }
}
