//! The flags that distribute a command over several processes, and how each process joins the others.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use clap::Args;

use super::launch::{self, Children, ProcessConfig};
use super::program::ProgramArguments;
use super::{report, signals};
use crate::bind::Parsed;
use crate::cluster::{self, ClusterConfig, Hosts, Link};
use crate::exec::Settings;
use crate::runtime::{self, Error, ProgramText, RunControl};
use crate::support::IoError;
use crate::support::diagnostic::Diagnostic;

#[derive(Args)]
pub struct ClusterArguments {
    /// Be one of the processes that this file lists, one HOST:PORT to a line
    #[arg(long, value_name = "FILE", requires = "process", conflicts_with = "processes", value_hint = clap::ValueHint::FilePath)]
    hosts: Option<PathBuf>,
    /// Which of those this is, counting from 0
    #[arg(long, value_name = "I", requires = "hosts")]
    process: Option<usize>,
    /// Share the work among this many processes on this machine
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=64), overrides_with = "processes")]
    processes: Option<u16>,
}

impl ClusterArguments {
    pub fn process_count(&self) -> Result<usize, Error> {
        match self.read_hosts()? {
            Some(hosts) => Ok(hosts.len()),
            None => Ok(self.local_processes()),
        }
    }

    pub fn is_follower(&self) -> bool {
        self.process.is_some_and(|index| index > 0)
    }

    pub fn settings(&self, program: &ProgramArguments) -> Settings {
        program.settings(self.local_processes())
    }

    fn local_processes(&self) -> usize {
        self.processes.map_or(1, usize::from)
    }

    fn read_hosts(&self) -> Result<Option<Hosts>, Error> {
        let Some(path) = &self.hosts else { return Ok(None) };
        let bytes = std::fs::read(path).map_err(|error| IoError::reading(path.display(), error))?;
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        let hosts = Hosts::parse(&text, &path.display().to_string()).map_err(Error::wrong_program)?;
        Ok(Some(hosts))
    }

    /// `None` unless `--hosts` lists several processes.
    fn config_from_hosts(&self) -> Result<Option<ProcessConfig>, Error> {
        let (Some(hosts), Some(index)) = (self.read_hosts()?, self.process) else { return Ok(None) };
        if index >= hosts.len() {
            let message = format!("there is no process {index}: those listed are 0 to {}", hosts.len() - 1);
            return Err(Error::wrong_program(Diagnostic::new(message)));
        }
        if hosts.len() == 1 {
            return Ok(None);
        }
        let secret = std::env::var("TRQ_TOKEN").unwrap_or_default();
        if secret.is_empty() && !hosts.are_all_on_loopback() {
            let error = Diagnostic::new("processes that are not all on loopback need the same secret in TRQ_TOKEN");
            return Err(Error::wrong_program(error.help("make one with `openssl rand -hex 32`")));
        }
        let listener = hosts.listen(index).map_err(Error::Data)?;
        Ok(Some(ProcessConfig { hosts, index, listener, secret }))
    }
}

/// A command that may run on several processes.
pub struct DistributedCommand<'a> {
    /// The subcommand's name, since a process of one cannot work with those of another.
    pub name: &'a str,
    pub program: &'a ProgramArguments,
    pub cluster: &'a ClusterArguments,
    pub parsed: &'a Parsed,
    pub control: &'a Arc<RunControl>,
}

/// Is called, with the reason, when another process is lost.
type OnLoss = Box<dyn Fn(&str) + Send + Sync>;

impl DistributedCommand<'_> {
    /// Process 0 calls `leader`, with a link to the followers if there are any. Any other process is a follower.
    pub fn run(
        &self,
        text: &ProgramText,
        leader: impl FnOnce(Option<&Link>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let children = Arc::new(Children::default());
        let config = match self.cluster.local_processes() {
            1 => self.cluster.config_from_hosts()?,
            count => Some(children.launch(count, text)?),
        };
        let Some(config) = config else { return leader(None) };
        let on_loss = exit_on_loss(children.clone(), text.clone());
        let outcome = self.join(config, on_loss).and_then(|link| self.lead_or_follow(&link, leader));
        children.kill();
        outcome
    }

    fn join(&self, config: ProcessConfig, on_loss: OnLoss) -> Result<Link, Error> {
        let ProcessConfig { hosts, index, listener, secret } = config;
        // Processes work together only if they agree on all that decides the plan.
        let params: BTreeMap<_, _> = self.parsed.params.iter().cloned().collect();
        let plan = format!("{} {:?} {params:?} {}", self.name, self.program.rules(), self.parsed.text);
        let control = self.control.clone();
        let on_wake = Box::new(move |stops| if stops { control.stop() } else { control.wake() });
        cluster::join(ClusterConfig { hosts, index, listener, secret, plan, on_loss, on_wake }).map_err(Error::Data)
    }

    fn lead_or_follow(
        &self,
        link: &Link,
        leader: impl FnOnce(Option<&Link>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        if link.share.index > 0 {
            return self.run_follower(link);
        }
        let outcome = leader(Some(link));
        let has_succeeded = matches!(outcome, Ok(()) | Err(Error::Io(IoError::ClosedPipe)));
        runtime::stop_followers(link, has_succeeded);
        outcome
    }

    fn run_follower(&self, link: &Link) -> Result<(), Error> {
        let settings = self.cluster.settings(self.program);
        if runtime::run_follower(link, self.parsed, &self.program.rules(), settings, self.control) {
            Ok(())
        } else {
            Err(Error::Data(Diagnostic::new("the run has failed, and process 0 says why")))
        }
    }
}

/// The run may be blocked on the process that was lost, so it cannot be left to return an error.
fn exit_on_loss(children: Arc<Children>, text: ProgramText) -> OnLoss {
    Box::new(move |reason| {
        children.kill();
        signals::clean_up_before_exit();
        let status = report::failure(&Error::Data(Diagnostic::new(reason)), &text);
        std::process::exit(status.into());
    })
}

/// The whole life of a process that `--processes` has started. It prints no error, since its parent reports for it.
pub fn run_as_child(name: &str, program: &ProgramArguments, cluster: &ClusterArguments) -> u8 {
    let Ok((config, text)) = launch::connect_to_parent() else { return report::FAILURE };
    signals::ignore_interrupts();
    report::note_outages(&text);
    let outcome = runtime::on_threads(program.threads(), || {
        let parsed = program.parse(&text)?;
        let command = DistributedCommand { name, program, cluster, parsed: &parsed, control: &Arc::default() };
        // After a loss it stays until its parent kills it, so that it is not taken for the process that was lost.
        let link = command.join(config, Box::new(|_| {}))?;
        command.run_follower(&link)
    });
    if outcome.flatten().is_ok() { report::SUCCESS } else { report::FAILURE }
}
