//! Joins the parts: compiles a program against real files, and runs its batches.

mod catalog;

use std::collections::HashMap;
use std::io::Write;

use crate::bind::{self, BindError};
use crate::diagnostic::Diagnostic;
use crate::exec::{Endpoints, Executor, Peeks, RunError, Settings};
use crate::io::IoError;
use crate::io::read::Input;
use crate::io::write::{self, StdoutFormat, Writer};
use crate::plan::endpoint::Sink;
use crate::plan::physical::PhysicalPlan;
use crate::plan::profile::Profile;
use crate::plan::{NodeId, Op, Plan, positions};
use crate::{lower, optimize, syntax};

/// Expressions and chains of operators are walked by recursion, up to the limits of the language. Only the part of a
/// stack that is used takes memory.
pub const STACK_BYTES: usize = 256 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Found before any row is read.
    #[error("the program is wrong")]
    Program(Vec<Diagnostic>),
    /// The program cannot be run on this data.
    #[error(transparent)]
    Data(Diagnostic),
    #[error(transparent)]
    Io(#[from] IoError),
}

impl From<BindError> for Error {
    fn from(error: BindError) -> Error {
        match error {
            BindError::Program(errors) => Error::Program(errors),
            BindError::Input(error) => Error::Io(error),
        }
    }
}

impl From<RunError> for Error {
    fn from(error: RunError) -> Error {
        match error {
            RunError::Value(error) => Error::Data(error),
            RunError::Io(error) => Error::Io(error),
            RunError::Cancelled | RunError::Satisfied => Error::Data(Diagnostic::new(error.to_string())),
        }
    }
}

/// Does the work on a pool of this many threads, or of one for each core. All else here must be called within it.
pub fn on_threads<T: Send>(threads: Option<usize>, work: impl FnOnce() -> T + Send) -> Result<T, Error> {
    let threads = threads.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from));
    let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).stack_size(STACK_BYTES).build();
    Ok(pool
        .map_err(|error| Error::Data(Diagnostic::new(format!("cannot start {threads} threads: {error}"))))?
        .install(work))
}

/// A program whose names and types are checked, with the sources that it has opened.
pub struct Program {
    pub logical: Plan,
    pub warnings: Vec<Diagnostic>,
    inputs: Vec<Box<dyn Input>>,
}

impl Program {
    pub fn compile(text: &str, params: &[(String, String)]) -> Result<Program, Error> {
        let statements = syntax::parse(text).map_err(Error::Program)?;
        let mut files = catalog::Files::default();
        let bound = bind::bind(&statements, params, &mut files)?;
        check_needed_fields_are_readable(&bound.plan)?;
        Ok(Program { logical: bound.plan, warnings: bound.warnings, inputs: files.inputs })
    }

    pub fn physical(&self, is_enabled: &dyn Fn(&str) -> bool) -> PhysicalPlan {
        self.physical_traced(is_enabled, &mut |_, _| {})
    }

    pub fn physical_traced(
        &self,
        is_enabled: &dyn Fn(&str) -> bool,
        fired: &mut dyn FnMut(&'static str, &Plan),
    ) -> PhysicalPlan {
        let mut plan = self.logical.clone();
        optimize::optimize(&mut plan, is_enabled, fired);
        lower::lower(plan)
    }

    /// Runs the plan with its output discarded, and gives what was measured.
    pub fn analyze(&self, physical: &PhysicalPlan) -> Result<Profile, Error> {
        let discard = |&sink| Ok((sink, write::open(&Sink::Discard, &[], StdoutFormat::Csv)?));
        let writers = physical.plan.sinks.iter().map(discard).collect::<Result<_, IoError>>()?;
        self.execute(physical, &writers, &peek_on_stderr, Settings { measures: true, ..Settings::default() })
    }

    pub fn execute(
        &self,
        physical: &PhysicalPlan,
        writers: &HashMap<NodeId, Box<dyn Writer>>,
        peeks: Peeks,
        settings: Settings,
    ) -> Result<Profile, Error> {
        let executor = Executor::new(physical, &Endpoints { inputs: &self.inputs, writers, peeks }, settings)?;
        for txid in 1.. {
            executor.run_batch(txid)?;
            if !executor.next_batch()? {
                break;
            }
        }
        Ok(executor.profile())
    }

    /// Output files are replaced only when every batch has run.
    pub fn run(&self, physical: &PhysicalPlan, format: StdoutFormat, settings: Settings) -> Result<(), Error> {
        let plan = &physical.plan;
        let mut writers = HashMap::new();
        for &id in &plan.sinks {
            if let Op::Sink(sink) = &plan[id].op {
                let writer = write::open(sink, &plan.fields.list(&plan[id].fields), format)?;
                writers.insert(
                    id,
                    if sink.prints() && plan.sinks.len() > 1 { write::until_closed(writer) } else { writer },
                );
            }
        }
        self.execute(physical, &writers, &peek_on_stderr, settings)?;
        plan.sinks.iter().try_for_each(|sink| writers[sink].finish())?;
        Ok(plan.sinks.iter().try_for_each(|sink| writers[sink].publish())?)
    }
}

fn peek_on_stderr(lines: &[u8]) {
    // Nobody may be listening, and that is no reason to stop the run.
    let _ = std::io::stderr().write_all(lines);
}

/// Whether a field is needed is judged as the optimizer would, so that turning it off adds no error.
fn check_needed_fields_are_readable(plan: &Plan) -> Result<(), Error> {
    let has_unreadable = |&id: &_| matches!(&plan[id].op, Op::Scan(scan) if scan.source.fields.iter().any(|field| field.unreadable.is_some()));
    let scans: Vec<_> = plan.upstream_first().into_iter().filter(has_unreadable).collect();
    if scans.is_empty() {
        return Ok(());
    }
    let pruned = optimize::needed_fields_only(plan);
    for node in scans.into_iter().map(|id| &pruned[id]) {
        let Op::Scan(scan) = &node.op else { continue };
        for needed in positions(&scan.offered, &node.fields).into_iter().map(|position| &scan.source.fields[position]) {
            if let Some(reason) = &needed.unreadable {
                let message = format!("the field `{}` cannot be read: {reason}", needed.field.name);
                return Err(Error::Data(Diagnostic::at(node.span, message)));
            }
        }
    }
    Ok(())
}
