//! What `trq.run` and its neighbours ask for, as calls of the Rust API. Each function starts a job.

use std::path::PathBuf;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use pyo3::prelude::*;
use trq::{Engine, ExplainFormat, ExplainOptions, PlanKind, Program};

use crate::functions::Function;
use crate::inputs::{Batches, Input};
use crate::job::{Event, Events, Failure, Job};
use crate::rows::Rows;

/// How often a followed source with no rows to learn its fields from is looked at again.
const DATA_POLL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(FromPyObject)]
enum Source {
    Text(String),
    File(PathBuf),
}

/// The arguments that all calls share, which the package has checked.
#[derive(FromPyObject)]
pub struct Request {
    program: Source,
    inputs: Vec<Input>,
    params: Vec<(String, String)>,
    functions: Vec<Function>,
    threads: Option<usize>,
    memory_limit: Option<usize>,
}

/// A request whose engine is set up.
struct Prepared {
    engine: Engine,
    program: Source,
    inputs: Vec<(String, Batches)>,
}

impl Request {
    fn start(self, work: impl FnOnce(Prepared, &Events) -> Result<Event, Failure> + Send + 'static) -> PyResult<Job> {
        Job::start(|events| work(self.prepare(events)?, events))
    }

    fn prepare(self, events: &Events) -> Result<Prepared, Failure> {
        let (warnings, logs) = (events.clone(), events.clone());
        let mut engine = Engine::new()
            .cancel_flag(events.is_cancelled.clone())
            .on_warning(move |text| _ = warnings.send(Event::Warning(text.into())))
            .on_message(move |text| _ = logs.send(Event::Log(text.into())));
        if let Some(count) = self.threads {
            engine = engine.threads(count);
        }
        if let Some(bytes) = self.memory_limit {
            engine = engine.memory_limit(bytes);
        }
        for (name, value) in self.params {
            engine = engine.param(&name, value);
        }
        for function in self.functions {
            engine = function.register(engine, events)?;
        }
        let mut inputs = Vec::new();
        for input in self.inputs {
            let (schema, batches) = input.open(events)?;
            engine = engine.input(&input.name, schema);
            inputs.push((input.name, batches));
        }
        Ok(Prepared { engine, program: self.program, inputs })
    }
}

impl Prepared {
    fn compile(&self) -> Result<Program, trq::Error> {
        match &self.program {
            Source::Text(text) => self.engine.compile(text),
            Source::File(path) => self.engine.compile_file(path),
        }
    }

    fn feed(self, mut program: Program) -> Result<Program, trq::Error> {
        for (name, batches) in self.inputs {
            program = program.feed(&name, batches)?;
        }
        Ok(program)
    }

    /// Unless the input is complete, it waits for a followed source to have rows, as the command does.
    fn compile_to_run(self, events: &Events, drain: bool, accept_change: bool) -> Result<Program, trq::Error> {
        let mut compiled = self.compile();
        let must_wait = |compiled: &Result<Program, trq::Error>| {
            !drain && compiled.as_ref().is_err_and(trq::Error::is_waiting_for_data)
        };
        if compiled.is_ok() || must_wait(&compiled) {
            let _ = events.send(Event::Started);
        }
        while must_wait(&compiled) && !events.is_cancelled.load(SeqCst) {
            std::thread::sleep(DATA_POLL_INTERVAL);
            compiled = self.compile();
        }
        let mut program = self.feed(compiled?)?;
        if drain {
            program = program.drain();
        }
        if accept_change {
            program = program.accept_change();
        }
        Ok(program)
    }
}

#[pyfunction]
pub fn run(request: Request, drain: bool, accept_change: bool) -> PyResult<Job> {
    request.start(move |prepared, events| {
        let program = prepared.compile_to_run(events, drain, accept_change)?;
        Ok(Event::Rows(Rows::new(program.schema(), program.run()?, 0)))
    })
}

#[pyfunction]
pub fn stream(request: Request, drain: bool, accept_change: bool) -> PyResult<Job> {
    request.start(move |prepared, events| {
        let program = prepared.compile_to_run(events, drain, accept_change)?;
        program.run_in_batches(|txid, rows| Ok(events.send(Event::Batch(Rows::new(None, rows, txid)))?))?;
        Ok(Event::Rows(Rows::new(None, Vec::new(), 0)))
    })
}

#[pyfunction]
pub fn explain(request: Request, plan: String, format: String, trace: bool, analyze: bool) -> PyResult<Job> {
    request.start(move |prepared, _| {
        let mut options = ExplainOptions::default();
        (options.plan, options.format) = (plan_named(&plan)?, format_named(&format)?);
        (options.trace, options.analyze) = (trace, analyze);
        let program = prepared.compile()?;
        Ok(Event::Text(prepared.feed(program)?.explain_with(options)?))
    })
}

#[pyfunction]
pub fn check(request: Request) -> PyResult<Job> {
    request.start(|prepared, _| Ok(Event::Text(prepared.compile()?.check()?)))
}

#[pyfunction]
pub fn query(request: Request, name: String, arguments: Vec<String>) -> PyResult<Job> {
    request.start(move |prepared, _| {
        let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
        let (schema, batches) = match &prepared.program {
            Source::Text(text) => prepared.engine.answer(text, &name, &arguments)?,
            Source::File(path) => prepared.engine.answer_file(path, &name, &arguments)?,
        };
        Ok(Event::Rows(Rows::new(Some(schema), batches, 0)))
    })
}

fn plan_named(name: &str) -> Result<PlanKind, Failure> {
    match name {
        "logical" => Ok(PlanKind::Logical),
        "optimized" => Ok(PlanKind::Optimized),
        "physical" => Ok(PlanKind::Physical),
        _ => Err(Failure::of_program(&format!("there is no plan {name:?}, but logical, optimized and physical"))),
    }
}

fn format_named(name: &str) -> Result<ExplainFormat, Failure> {
    match name {
        "text" => Ok(ExplainFormat::Text),
        "json" => Ok(ExplainFormat::Json),
        "dot" => Ok(ExplainFormat::Dot),
        "mermaid" => Ok(ExplainFormat::Mermaid),
        _ => Err(Failure::of_program(&format!("there is no format {name:?}, but text, json, dot and mermaid"))),
    }
}
