//! `trq run`.

use std::io::IsTerminal;
use std::sync::Arc;
use std::time::Duration;

use clap::Args;

use super::cluster::{ClusterArguments, Work};
use super::format::FormatArgument;
use super::program::{ProgramArguments, Text};
use super::progress::Progress;
use super::report;
use super::signals::{Interrupts, Response};
use crate::bind::Parsed;
use crate::cluster::Link;
use crate::runtime::{self, Control, Error, Program, Request, RunOptions, Stores};
use crate::serve::{self, Listener};
use crate::support::IoError;
use crate::support::diagnostic::Diagnostic;

/// How often a followed source with no rows to learn its fields from is looked at again.
const DATA_POLL: Duration = Duration::from_millis(100);

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    pub program: ProgramArguments,
    #[command(flatten)]
    format: FormatArgument,
    #[command(flatten)]
    pub cluster: ClusterArguments,
    /// The input is complete: read unfinished last lines, and emit the open windows
    #[arg(long, overrides_with = "drain")]
    drain: bool,
    /// After the run, answer this query instead of printing a pipeline
    #[arg(long, value_names = ["NAME", "ARG"], num_args = 1.., allow_negative_numbers = true, action = clap::ArgAction::Set)]
    query: Vec<String>,
    /// Go on although the program or a file has changed in a way that is refused
    #[arg(long, overrides_with = "accept_change")]
    accept_change: bool,
    /// Answer queries over HTTP while running, and after the input ends
    #[arg(long, value_name = "[HOST:]PORT", value_parser = |text: &str| serve::check_address(text).map(|()| text.to_owned()))]
    serve: Option<String>,
}

pub fn run(arguments: &Arguments, text: &Text) -> Result<(), Error> {
    let control = Arc::new(Control::default());
    let interrupts = Interrupts::handle(control.clone());
    let parsed = arguments.program.parse(text)?;
    let is_live = arguments.serve.is_some() || Stores::of(&parsed).is_ok_and(|stores| stores.checkpoint.is_some());
    if is_live {
        interrupts.respond(Response::Succeed);
    }
    if is_live && arguments.cluster.is_follower() {
        interrupts.respond(Response::FinishTheBatch);
    }
    let work = Work { name: "run", program: &arguments.program, parsed: &parsed, control: &control };
    arguments.cluster.share(&work, text, |link| lead(arguments, text, &parsed, &interrupts, control.clone(), link))
}

fn lead(
    arguments: &Arguments,
    text: &Text,
    parsed: &Arc<Parsed>,
    interrupts: &Interrupts,
    control: Arc<Control>,
    link: Option<&Link>,
) -> Result<(), Error> {
    let program = compile_when_there_is_data(parsed, arguments.drain, interrupts)?;
    program.warnings.iter().for_each(|warning| report::warning(warning, text));
    if program.is_live() || arguments.serve.is_some() {
        interrupts.respond(Response::FinishTheBatch);
    }
    if program.logical.sinks.is_empty() && arguments.query.is_empty() && arguments.serve.is_none() {
        let help = "ask one of its queries with `trq query PROGRAM NAME`, or answer them with `--serve PORT`";
        return Err(Error::Program(vec![Diagnostic::new("the program has no pipeline to run").help(help)]));
    }
    let bind = |address: &String| {
        Listener::bind(address).map_err(|source| IoError::System { action: "listen on", path: address.clone(), source })
    };
    let request =
        |(query, arguments): (&String, &[String])| Request { query: query.clone(), arguments: arguments.to_vec() };
    let is_typed_in = program.reads_standard_input && std::io::stdin().is_terminal();
    let _progress = (!is_typed_in).then(|| Progress::start(control.clone(), program.expected_rows()));
    let options = RunOptions {
        rules: arguments.program.rules(),
        console: &arguments.format.chosen(),
        settings: arguments.cluster.settings(&arguments.program),
        link,
        drains: arguments.drain,
        accepts_change: arguments.accept_change,
        query: arguments.query.split_first().map(request),
        listener: arguments.serve.as_ref().map(bind).transpose()?,
        control,
        notify: &report::note,
    };
    runtime::run(&program, options)
}

fn compile_when_there_is_data(parsed: &Arc<Parsed>, drains: bool, interrupts: &Interrupts) -> Result<Program, Error> {
    let mut has_told = false;
    loop {
        match Program::compile(parsed) {
            Err(Error::Io(error @ IoError::NoDataYet(_))) if !drains => {
                interrupts.respond(Response::Succeed);
                if !std::mem::replace(&mut has_told, true) {
                    report::note(&format!("waiting: {error}"));
                }
                std::thread::sleep(DATA_POLL);
            }
            compiled => return compiled,
        }
    }
}
