//! Decides when to **resample**: to infer a source's types from all of its files, and compile again.
//!
//! Types come from the start of each file, which can mislead in two ways. Take `from csv("a.csv") | aggregate sum(n)`.
//!
//! - If `n` is empty in the sample, it has no type, and its first value could not be read.
//! - If `n` has only ints in the sample, and `0.5` further on, the first batch fails with a sample mismatch.
//!
//! Resampling cures both. It settles every field of the source at once, so no source is resampled twice, and the source
//! then has the types that it would have had in a small file. It also reads everything, so it is done only where it might
//! change a type that the program uses. `retype` compiles with these samples.

use std::sync::Arc;

use foldhash::HashSet;
use parking_lot::Mutex;

use super::retype::needed_blanks;
use super::{Error, Program};
use crate::data::Field;
use crate::formats::Findings;
use crate::optimize;
use crate::plan::endpoint::{FieldOrigin, FileSource, Inference, SourceField};
use crate::plan::source::SourceKind;
use crate::plan::{NodeId, Op, Plan};
use crate::sources::SourceHandle;
use crate::storage::{InputFile, is_pipe};
use crate::support::IoError;
use crate::support::diagnostic::Diagnostic;
use crate::syntax::names::FieldUses;

/// How to sample each source, and what the samples of one compilation showed.
#[derive(Clone, Default)]
pub struct Samples {
    fully_sampled: Vec<FileSource>,
    /// The partitioned sources of which every folder is sampled.
    fully_listed: Vec<FileSource>,
    /// Whether every source has the types that the first release inferred.
    is_former: bool,
    /// The fields that have other types than their samples show.
    overrides: Vec<(FileSource, Field)>,
    /// Whether the run will answer requests, and so cannot restart.
    pub is_served: bool,
    is_drained: bool,
    /// By the source, and by how often the program has named that source before. All compilations share them.
    pipes: Arc<Mutex<Vec<(FileSource, usize, OpenPipes)>>>,
    /// One for each of the program's inputs, in the same order.
    pub inputs: Vec<SampledInput>,
}

#[derive(Clone)]
pub struct SampledInput {
    pub source: FileSource,
    pub fields: Vec<SourceField>,
    pub findings: Findings,
}

/// The pipes of one source. Each is opened only once, since it holds the bytes that were sampled from it.
#[derive(Clone, Default)]
pub struct OpenPipes(Arc<Mutex<Vec<Arc<InputFile>>>>);

impl OpenPipes {
    /// Replaces the pipes among these files with those that were found first.
    pub fn reuse(&self, files: &mut [Arc<InputFile>]) {
        let mut open = self.0.lock();
        for (position, pipe) in files.iter_mut().filter(|file| file.is_pipe()).enumerate() {
            match open.get(position) {
                Some(first) => *pipe = first.clone(),
                None => open.push(pipe.clone()),
            }
        }
    }
}

impl Samples {
    /// The source, with the options that say how to sample it.
    pub fn as_sampled(&self, source: &FileSource) -> FileSource {
        let mut sampled = source.clone();
        sampled.options.samples_all = self.fully_sampled.contains(source);
        sampled.options.samples_all_folders = sampled.options.samples_all || self.fully_listed.contains(source);
        sampled.options.is_drained = self.is_drained;
        let overrides = self.overrides.iter().filter(|(other, _)| other == source).map(|(_, field)| field.clone());
        sampled.options.inference = Inference { is_former: self.is_former, overrides: overrides.collect() };
        sampled
    }

    /// The pipes of the next input.
    pub fn pipes_of(&self, source: &FileSource) -> OpenPipes {
        let earlier = self.inputs.iter().filter(|input| input.source == *source).count();
        let mut all = self.pipes.lock();
        if let Some((.., pipes)) = all.iter().find(|(other, count, _)| other == source && *count == earlier) {
            return pipes.clone();
        }
        let pipes = OpenPipes::default();
        all.push((source.clone(), earlier, pipes.clone()));
        pipes
    }

    /// The same choices, for another compilation.
    pub fn again(&self) -> Samples {
        Samples { inputs: Vec::new(), ..self.clone() }
    }

    /// Only the choice of how much to sample.
    pub fn with_inferred_types(&self) -> Samples {
        Samples { is_former: false, overrides: Vec::new(), ..self.again() }
    }

    pub fn with_former_types(&self) -> Samples {
        Samples { is_former: true, ..self.with_inferred_types() }
    }

    /// Gives a field this type from now on.
    pub fn set_type(&mut self, source: &FileSource, field: Field) {
        self.overrides.retain(|(other, old)| other != source || old.name != field.name);
        self.overrides.push((source.clone(), field));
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
        self.inputs.push(SampledInput { source: source.clone(), fields: fields.to_vec(), findings: findings.clone() });
    }

    /// The samples for another compilation, in which the chosen inputs are sampled in full. `None` if they all were.
    pub fn enlarged(&self, is_chosen: impl Fn(usize, &SampledInput) -> bool) -> Option<Samples> {
        let mut next = self.again();
        let mut has_grown = false;
        for (position, input) in self.inputs.iter().enumerate() {
            if is_chosen(position, input) {
                has_grown |= next.sample_fully(&input.source);
            }
        }
        if has_grown { Some(next) } else { None }
    }

    /// The same, with every folder of the chosen inputs sampled. `None` if they all were.
    fn with_all_folders(&self, is_chosen: impl Fn(usize) -> bool) -> Option<Samples> {
        let mut next = self.again();
        for (position, input) in self.inputs.iter().enumerate() {
            let is_listed = self.as_sampled(&input.source).options.samples_all_folders;
            if input.findings.has_unsampled_folders && !is_listed && is_chosen(position) {
                next.fully_listed.push(input.source.clone());
            }
        }
        if next.fully_listed.len() > self.fully_listed.len() { Some(next) } else { None }
    }

    /// The samples for another compilation, if some source's fields do not suit the folders that these plans read of it.
    /// Those folders are found with every rule on, so that the fields do not depend on which are.
    pub fn enlarged_for_folders(&self, plans: Vec<&Plan>, inputs: &[SourceHandle]) -> Option<Samples> {
        if self.inputs.iter().all(|input| !input.findings.has_unsampled_folders) {
            return None;
        }
        let mut unfit = Vec::new();
        for mut plan in plans.into_iter().cloned() {
            optimize::optimize(&mut plan, &|_| true, &mut |_, _| {});
            for id in plan.upstream_first() {
                if let Op::Scan(scan) = &plan[id].op
                    && let SourceKind::Files(input, _) = scan.source.kind
                    && inputs[input].source().is_some_and(|source| !source.fits_folders(&scan.folder_filters))
                {
                    unfit.push(input);
                }
            }
        }
        self.with_all_folders(|position| unfit.contains(&position))
    }

    pub fn enlarged_for_compile_error(&self, error: &Error, uses: &FieldUses) -> Option<Samples> {
        match error {
            Error::Program(errors) => {
                let with_folders = self.with_all_folders(|_| true);
                with_folders.or_else(|| {
                    self.enlarged(|_, input| input.findings.is_partial && input.may_have_caused(errors, uses))
                })
            }
            // A needed field is unreadable, maybe only because the sample leaves it ambiguous.
            Error::Data(_) => self.enlarged(|_, input| input.findings.is_partial && input.has_unreadable_field()),
            Error::Io(_) | Error::TimedOut => None,
        }
    }

    /// A field may be missing because its file's header was taken for data.
    pub fn add_header_help(&self, error: Error) -> Error {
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
    pub fn has_unreadable_field(&self) -> bool {
        self.fields.iter().any(|field| field.unreadable.is_some())
    }

    pub fn has_pipe(&self) -> bool {
        self.source.paths.iter().any(|path| is_pipe(path))
    }

    /// Whether the errors may be due to a JSON key that the sample lacks, or to a field that it has only nulls of.
    fn may_have_caused(&self, errors: &[Diagnostic], uses: &FieldUses) -> bool {
        let is_missing_field = |error: &Diagnostic| error.details().is_missing_field;
        if self.source.format.fields() == FieldOrigin::EachRow && errors.iter().any(is_missing_field) {
            return true;
        }
        if !self.findings.time_fields.is_empty() && errors.iter().any(|error| error.details().is_mixed_offsets) {
            return true;
        }
        let may_be_type_of_any_field = uses.constrains_whole_rows && !errors.iter().all(is_missing_field);
        self.findings.blank_fields.iter().any(|field| may_be_type_of_any_field || uses.has_name(field))
    }
}

impl Program {
    /// The samples to restart with, if `error` is a sample mismatch and the program can be run a second time.
    pub(super) fn samples_for_restart(&self, error: &Error) -> Option<Samples> {
        if self.is_restartable() { self.samples_after_mismatch(error) } else { None }
    }

    /// For a run that has shown no row, whatever its plan.
    pub(super) fn samples_after_mismatch(&self, error: &Error) -> Option<Samples> {
        let Error::Io(IoError::BadRow { path, is_sample_mismatch: true, .. }) = error else { return None };
        if self.samples.inputs.iter().any(SampledInput::has_pipe) {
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
    /// Nor can it wait for the first value of a followed field.
    pub(super) fn recompile_for_serving(&self) -> Result<Option<Program>, Error> {
        let is_one_batch = self.logical.sources().all(|source| source.batch_rows.is_none());
        let could_restart = is_one_batch && self.is_restartable();
        let mut samples = match self.samples.enlarged(|_, input| could_restart && input.findings.is_partial) {
            Some(larger) => larger,
            None if self.is_live() && !needed_blanks(&self.logical).is_empty() => self.samples.again(),
            None => return Ok(None),
        };
        samples.is_served = true;
        Ok(Some(Program::compile_with_samples(&self.parsed, samples)?))
    }

    /// A sample leaves out unfinished last rows, but with `--drain` one of them may have a field's first value.
    pub(super) fn recompile_for_draining(&self) -> Option<Program> {
        if !self.is_live() || needed_blanks(&self.logical).is_empty() {
            return None;
        }
        Program::compile_with_samples(&self.parsed, Samples { is_drained: true, ..self.samples.again() }).ok()
    }

    /// The program to go on with from the checkpoint, if the run has failed at the first value of a field.
    pub(super) fn recompile_after_first_value(&self, error: &Error) -> Option<Program> {
        let is_of_a_row =
            matches!(error, Error::Io(IoError::BadRow { .. } | IoError::BadFile { .. } | IoError::Kafka { .. }));
        let reads_pipe = self.logical.sources().any(|source| match source.kind {
            SourceKind::Files(input, _) => self.samples.inputs[input].has_pipe(),
            _ => false,
        });
        let blank_fields = |program: &Program| -> Vec<(usize, Field)> {
            needed_blanks(&program.logical).into_iter().map(|blank| (blank.input, blank.field)).collect()
        };
        if !is_of_a_row || self.checkpoint.is_none() || reads_pipe {
            return None;
        }
        let before = blank_fields(self);
        if before.is_empty() {
            return None;
        }
        let next = Program::compile(&self.parsed).ok()?;
        if blank_fields(&next) == before { None } else { Some(next) }
    }

    /// Unlike [`SampledInput::has_pipe`], it does not count topics and databases, which a later run can read again.
    pub(super) fn reads_pipe(&self) -> bool {
        let mut plans = self.tables.iter().map(|table| &table.plan).chain([&self.logical]);
        plans.any(|plan| {
            plan.sources().any(|source| match source.kind {
                SourceKind::Files(input, _) => !source.is_database && self.samples.inputs[input].has_pipe(),
                _ => false,
            })
        })
    }

    /// Whether every source can be read again, and no row is shown before all of them have been read.
    fn is_restartable(&self) -> bool {
        let mut plans = self.tables.iter().map(|table| &table.plan).chain([&self.logical]);
        !self.samples.inputs.iter().any(SampledInput::has_pipe) && !plans.any(prints_while_reading)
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
