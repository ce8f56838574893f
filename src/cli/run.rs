//! `trq run`.

use std::io::IsTerminal;
use std::sync::Arc;
use std::time::Duration;

use clap::Args;

use super::cluster::{ClusterArguments, DistributedCommand};
use super::program::ProgramArguments;
use super::progress::ProgressLine;
use super::report;
use super::restart::Restarts;
use super::signals::{InterruptHandler, OnInterrupt};
use super::stdout_format::StdoutFormatArgument;
use crate::bind::Parsed;
use crate::cluster::Link;
use crate::runtime::{self, Error, Program, ProgramText, QueryRequest, RunControl, RunOptions, Stores};
use crate::serve::{self, Listener};
use crate::support::IoError;
use crate::support::diagnostic::Diagnostic;

/// How often a followed source with no rows to learn its fields from is looked at again.
const DATA_POLL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    pub program: ProgramArguments,
    #[command(flatten)]
    format: StdoutFormatArgument,
    #[command(flatten)]
    pub cluster: ClusterArguments,
    /// The input is complete: read unfinished last lines, and emit the open windows
    #[arg(long, overrides_with = "drain")]
    drain: bool,
    /// After the run, answer this query instead of printing a pipeline
    #[arg(long, value_names = ["NAME", "ARG"], num_args = 1.., allow_negative_numbers = true, action = clap::ArgAction::Set)]
    query: Vec<String>,
    /// Go on although the program or a file has changed in a way that is refused, and convert the states
    #[arg(long, overrides_with = "accept_change")]
    accept_change: bool,
    /// Show only errors, warnings and lost rows: no progress, and no routine note
    #[arg(short, long, overrides_with = "quiet")]
    quiet: bool,
    /// Answer queries over HTTP while running, and after the input ends
    #[arg(long, value_name = "[HOST:]PORT", value_parser = parse_address)]
    serve: Option<String>,
}

fn parse_address(address: &str) -> Result<String, String> {
    serve::check_address(address)?;
    Ok(address.to_owned())
}

pub fn run(arguments: &Arguments, text: &ProgramText) -> Result<(), Error> {
    let control = Arc::new(RunControl::default());
    let interrupts = InterruptHandler::install(control.clone());
    let parsed = arguments.program.parse(text)?;
    // Compiling may wait long for a source or a store, and an interrupt meanwhile must already end a live run cleanly.
    let has_checkpoint = Stores::of(&parsed).is_ok_and(|stores| stores.checkpoint.is_some());
    let is_live = arguments.serve.is_some() || has_checkpoint;
    let restarts = Restarts::so_far(text)?;
    let finish_batch_in_follower = || {
        if is_live && arguments.cluster.is_follower() {
            interrupts.set(OnInterrupt::FinishBatch);
        }
    };
    if is_live {
        interrupts.set(OnInterrupt::ExitWithSuccess);
    }
    // At the first start a follower goes on to join, so that it can ask the others to stop too. After a loss that may take long.
    if !restarts.is_restarted() {
        finish_batch_in_follower();
    }
    let command = DistributedCommand {
        name: "run",
        program: &arguments.program,
        cluster: &arguments.cluster,
        parsed: &parsed,
        control: &control,
        restarts: if has_checkpoint { Some(Arc::new(restarts)) } else { None },
        on_join: &finish_batch_in_follower,
    };
    command.run(text, |link| run_as_leader(arguments, text, &parsed, &interrupts, control.clone(), link))
}

fn run_as_leader(
    arguments: &Arguments,
    text: &ProgramText,
    parsed: &Arc<Parsed>,
    interrupts: &InterruptHandler,
    control: Arc<RunControl>,
    link: Option<&Link>,
) -> Result<(), Error> {
    let program = compile_when_there_is_data(parsed, text, arguments, interrupts)?;
    report::warnings(&program.warnings, text);
    if program.is_live() || arguments.serve.is_some() {
        interrupts.set(OnInterrupt::FinishBatch);
    }
    if program.logical.sinks.is_empty() && arguments.query.is_empty() && arguments.serve.is_none() {
        let help = "ask one of its queries with `trq query PROGRAM NAME`, or answer them with `--serve PORT`";
        return Err(Error::wrong_program(Diagnostic::new("the program has no pipeline to run").help(help)));
    }
    let is_typed_in = program.reads_standard_input && std::io::stdin().is_terminal();
    let _progress = if is_typed_in || arguments.quiet {
        None
    } else {
        ProgressLine::start(control.clone(), program.expected_rows())
    };
    let options = RunOptions {
        rules: arguments.program.rules(),
        console: &arguments.format.chosen(),
        settings: arguments.cluster.settings(&arguments.program),
        link,
        drains: arguments.drain,
        accepts_change: arguments.accept_change,
        is_quiet: arguments.quiet,
        query: QueryRequest::from_words(&arguments.query),
        listener: arguments.serve.as_deref().map(|address| listen(address, arguments, text)).transpose()?,
        control,
        notify: &|message| report::note(message, text),
        notify_routine: &|message| report::note(message, text),
    };
    runtime::run(&program, options)
}

fn listen(address: &str, arguments: &Arguments, text: &ProgramText) -> Result<Listener, Error> {
    let identity = arguments.cluster.tls.identity()?;
    let listener = Listener::bind(address).map_err(|source| IoError::System {
        action: "listen on",
        path: address.into(),
        source,
    })?;
    if let Some(identity) = identity {
        return Ok(listener.with_tls(identity.server().map_err(Error::Data)?));
    }
    if !listener.address().ip().is_loopback() {
        let warning = Diagnostic::new(format!("the token and the answers on {address} are not encrypted"));
        report::warning(&warning.help("give `--tls-cert` and `--tls-key`"), text);
    }
    Ok(listener)
}

fn compile_when_there_is_data(
    parsed: &Arc<Parsed>,
    text: &ProgramText,
    arguments: &Arguments,
    interrupts: &InterruptHandler,
) -> Result<Program, Error> {
    let mut is_waiting = false;
    loop {
        match Program::compile(parsed) {
            Err(Error::Io(error @ IoError::NoDataYet(_))) if !arguments.drain => {
                if !is_waiting {
                    is_waiting = true;
                    interrupts.set(OnInterrupt::ExitWithSuccess);
                    if !arguments.quiet {
                        report::note(&format!("waiting: {error}"), text);
                    }
                }
                std::thread::sleep(DATA_POLL_INTERVAL);
            }
            compiled => return compiled,
        }
    }
}
