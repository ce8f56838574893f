//! When the start of a source's files has misled, all of them become its sample, and the program is compiled again.
//!
//! That settles every field at once, so a source is the cause of one new start at most, and it then has the types that
//! it would have had in a small file.

use std::fs;

use foldhash::HashSet;

use super::catalog::World;
use super::{Error, Program};
use crate::bind::Parsed;
use crate::plan::endpoint::{FileFormat, FileSource, STANDARD_STREAM, SourceField};
use crate::plan::{NodeId, Op, Plan};
use crate::sinks as write;
use crate::sources::{Findings, Opened};
use crate::support::IoError;
use crate::support::diagnostic::Diagnostic;

#[derive(Clone, Default)]
pub struct Samples {
    /// The sources of which all is sampled.
    whole: Vec<FileSource>,
    /// One for each of the program's inputs.
    taken: Vec<Taken>,
}

#[derive(Clone)]
struct Taken {
    source: FileSource,
    findings: Findings,
    has_unreadable_field: bool,
}

impl Samples {
    pub fn as_sampled(&self, source: &FileSource) -> FileSource {
        let mut sampled = source.clone();
        sampled.options.samples_all = self.whole.contains(source);
        sampled
    }

    /// Says whether that is a change.
    pub fn extend(&mut self, source: &FileSource) -> bool {
        let is_new = !self.whole.contains(source);
        self.whole.extend(is_new.then(|| source.clone()));
        is_new
    }

    pub fn note(&mut self, source: &FileSource, fields: &[SourceField], findings: &Findings) {
        let has_unreadable_field = fields.iter().any(|field| field.unreadable.is_some());
        self.taken.push(Taken { source: source.clone(), findings: findings.clone(), has_unreadable_field });
    }

    /// The samples for another try, if some input is to blame and has more to show.
    fn extended(&self, is_to_blame: impl Fn(usize, &Taken) -> bool) -> Option<Samples> {
        let mut next = Samples { whole: self.whole.clone(), taken: Vec::new() };
        for (_, taken) in self.taken.iter().enumerate().filter(|(input, taken)| is_to_blame(*input, taken)) {
            next.extend(&taken.source);
        }
        (next.whole.len() > self.whole.len()).then_some(next)
    }

    /// A field may be missing because its file's header was taken for data.
    fn explain(&self, error: Error) -> Error {
        let Error::Program(errors) = error else { return error };
        let lacks_header = self.taken.iter().any(|taken| taken.findings.lacks_header);
        let help = "a file's first row was taken for data; if it has the names, give the source `header: true`";
        let explain = |error: Diagnostic| {
            let help = (lacks_header && error.details().is_missing_field).then_some(help);
            error.maybe_help(help)
        };
        Error::Program(errors.into_iter().map(explain).collect())
    }

    /// Reading all of a source takes long, so it is done only for an error that it might cure.
    fn after_compile_error(&self, error: &Error, program_text: &str) -> Option<Samples> {
        let text = program_text.to_lowercase();
        let might_cure = |Taken { source, findings, has_unreadable_field }: &Taken| match error {
            Error::Program(errors) => {
                let lacks_field = errors.iter().any(|error| error.details().is_missing_field);
                (lacks_field && source.format == FileFormat::Jsonl)
                    || findings.blank_fields.iter().any(|name| text.contains(&name.to_lowercase()))
            }
            Error::Data(_) => *has_unreadable_field,
            _ => false,
        };
        self.extended(|_, taken| taken.findings.is_partial && might_cure(taken))
    }
}

/// Compiles, and does so again with larger samples for as long as those might help.
pub fn patiently<T>(
    parsed: &Parsed,
    mut samples: Samples,
    compile: impl Fn(&mut World) -> Result<T, Error>,
) -> Result<(T, World), Error> {
    loop {
        let mut world = World { samples, ..World::default() };
        match compile(&mut world) {
            Ok(compiled) => return Ok((compiled, world)),
            Err(error) => match world.samples.after_compile_error(&error, &parsed.text) {
                Some(larger) => samples = larger,
                None => return Err(world.samples.explain(error)),
            },
        }
    }
}

impl Program {
    /// The program for a new start, if a row that failed the first batch was only unlike the sample.
    pub(super) fn after_surprise(&self, error: &Error) -> Option<Result<Program, Error>> {
        let Error::Io(IoError::BadRow { path, is_unforeseen: true, .. }) = error else { return None };
        let has_file = |input: usize, taken: &Taken| match &self.inputs[input] {
            Opened::Whole(input) => input.files().iter().any(|file| file.display().to_string() == *path),
            _ => taken.findings.is_partial,
        };
        let samples = self.samples.extended(has_file).filter(|_| self.can_start_again())?;
        Some(Program::compile_with(&self.parsed, samples).map_err(|failure| blame_the_data(failure, error)))
    }

    /// A server cannot start again. So a source that is one batch, of any size, is sampled whole beforehand.
    pub(super) fn before_serving(&self) -> Option<Result<Program, Error>> {
        let is_one_batch = self.logical.sources().all(|source| source.batch_rows.is_none());
        let samples = self.samples.extended(|_, taken| taken.findings.is_partial);
        Some(Program::compile_with(&self.parsed, samples.filter(|_| is_one_batch && self.can_start_again())?))
    }

    fn can_start_again(&self) -> bool {
        let is_pipe = |path: &String| {
            path == STANDARD_STREAM || fs::metadata(path).is_ok_and(|file| !file.is_file() && !file.is_dir())
        };
        let mut plans = self.tables.iter().map(|table| &table.plan).chain([&self.logical]);
        !self.samples.taken.iter().flat_map(|taken| &taken.source.paths).any(is_pipe)
            && !plans.any(shows_rows_as_they_come)
            && !write::has_streamed()
    }
}

/// The program compiled with the first rows' types, so it is the `surprise` that makes it fail with the wider ones.
fn blame_the_data(failure: Error, surprise: &Error) -> Error {
    let (Error::Program(errors), Error::Io(IoError::BadRow { help, .. })) = (&failure, surprise) else {
        return failure;
    };
    let Some(first) = errors.first() else { return failure };
    Error::Data(
        first
            .clone()
            .help(format!("a type was widened because of {surprise}"))
            .maybe_help(help.as_ref().map(|help| format!("{help}, and convert the field in the program")))
            .help("or give the field its narrower type in `schema:`, with `rejects:` for the rows that do not fit"),
    )
}

/// Judged by the plan, so that whether a run starts again does not depend on how far it happened to get.
fn shows_rows_as_they_come(plan: &Plan) -> bool {
    let mut streaming: HashSet<NodeId> = HashSet::default();
    for id in plan.upstream_first() {
        let is_fed = plan.inputs(id).iter().any(|input| streaming.contains(input));
        let streams = match &plan[id].op {
            Op::Peek { .. } => return true,
            Op::Sink(sink) if is_fed && sink.prints() => return true,
            Op::Scan(_) => true,
            Op::Aggregate(_) | Op::Window(_) | Op::Sort(_) => false,
            Op::Top(top) => is_fed && top.is_prefix(),
            _ => is_fed,
        };
        streaming.extend(streams.then_some(id));
    }
    false
}
