//! The flags that distribute a command over several processes, and how each process joins the others.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clap::Args;

use super::launch::{self, Children, ProcessConfig};
use super::program::ProgramArguments;
use super::restart::Restarts;
use super::tls::TlsArguments;
use super::{report, signals};
use crate::bind::Parsed;
use crate::cluster::{self, ClusterConfig, Hosts, Link, START_TIMEOUT};
use crate::compute::parse::parse_duration;
use crate::exec::Settings;
use crate::plan::distribution::Topology;
use crate::runtime::{self, Error, ProgramText, RunControl};
use crate::support::diagnostic::Diagnostic;
use crate::support::{IoError, Ticker};

/// How often the children are looked at while they have yet to join, and so send no heartbeats.
const CHILD_CHECK_INTERVAL: Duration = Duration::from_millis(50);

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
    /// With a checkpoint, how long to wait for a lost process to come back. With 0s, a loss ends the run
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = parse_timeout, overrides_with = "rejoin_timeout")]
    rejoin_timeout: Duration,
    /// Every process sees the same directory sinks, and writes files of its own to them
    #[arg(long, overrides_with = "shared_sinks")]
    shared_sinks: bool,
    #[command(flatten)]
    pub tls: TlsArguments,
}

fn parse_timeout(text: &str) -> Result<Duration, &'static str> {
    let micros = parse_duration(text.as_bytes()).and_then(|micros| u64::try_from(micros).ok());
    micros.map(Duration::from_micros).ok_or("write a duration, such as 90s or 10m")
}

impl ClusterArguments {
    pub fn topology(&self) -> Result<Topology, Error> {
        let processes = self.read_hosts()?.map_or(self.local_processes(), |hosts| hosts.len());
        Ok(Topology { processes, shares_sinks: self.shared_sinks })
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
    /// `None` if the run could not go on from a checkpoint after a loss.
    pub restarts: Option<Arc<Restarts>>,
    /// Is called once this process has joined the others.
    pub on_join: &'a dyn Fn(),
}

/// Is called, with the reason, when another process is lost.
type OnLoss = Arc<dyn Fn(&str) + Send + Sync>;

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
        let on_loss = self.on_loss(children.clone(), text.clone());
        let (watched, on_early_loss) = (children.clone(), on_loss.clone());
        let check_children = move || {
            if let Some(index) = watched.killed_child() {
                on_early_loss(&format!("process {index} has died"));
            }
        };
        let watch = Ticker::start(CHILD_CHECK_INTERVAL, check_children);
        let link = self.join(config, on_loss, text);
        drop(watch);
        let outcome = link.and_then(|link| self.lead_or_follow(&link, leader));
        children.kill();
        outcome
    }

    /// The run may be blocked on the process that was lost, so it cannot be left to return an error.
    fn on_loss(&self, children: Arc<Children>, text: ProgramText) -> OnLoss {
        let restarts = if self.cluster.rejoin_timeout.is_zero() { None } else { self.restarts.clone() };
        let (control, is_handled) = (self.control.clone(), parking_lot::Mutex::new(()));
        Arc::new(move |reason| {
            let _only_the_first = is_handled.lock();
            children.kill();
            let error = match &restarts {
                Some(restarts) if control.may_restart() => restarts.start_again(reason, &text, &control),
                _ => Diagnostic::new(reason),
            };
            signals::clean_up_before_exit();
            std::process::exit(report::failure(&Error::Data(error), &text).into());
        })
    }

    fn join(&self, config: ProcessConfig, on_loss: OnLoss, text: &ProgramText) -> Result<Link, Error> {
        let ProcessConfig { hosts, index, listener, secret } = config;
        let ClusterArguments { shared_sinks: shares_sinks, rejoin_timeout, .. } = *self.cluster;
        // The processes that `--processes` starts are on loopback, which their certificate need not name.
        let tls = if self.cluster.hosts.is_some() { self.cluster.tls.between_hosts()? } else { None };
        let is_restarted = self.restarts.as_ref().is_some_and(|restarts| restarts.is_restarted());
        if tls.is_none() && !hosts.are_all_on_loopback() && !is_restarted {
            let warning =
                Diagnostic::new("the rows that go between the processes are neither encrypted nor authenticated");
            report::warning(&warning.help("give `--tls-cert`, `--tls-key` and `--tls-ca`"), text);
        }
        let timeout = if is_restarted && self.cluster.hosts.is_some() { rejoin_timeout } else { START_TIMEOUT };
        // Processes work together only if they agree on all that decides the plan.
        let params: BTreeMap<_, _> = self.parsed.params.iter().cloned().collect();
        let plan = format!("{} {shares_sinks} {:?} {params:?} {}", self.name, self.program.rules(), self.parsed.text);
        let (control, own_text) = (self.control.clone(), text.clone());
        let on_wake = Box::new(move |stops: bool| {
            if stops && !control.is_stopping() {
                report::note("another process has been told to stop, so all do", &own_text);
            }
            if stops { control.stop() } else { control.wake() }
        });
        let on_loss = Box::new(move |reason: &str| on_loss(reason));
        let config =
            ClusterConfig { hosts, index, listener, secret, tls, timeout, shares_sinks, plan, on_loss, on_wake };
        let link = cluster::join(config).map_err(Error::Data)?;
        (self.on_join)();
        Ok(link)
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

/// The whole life of a process that `--processes` has started. It prints no error, since its parent reports for it.
pub fn run_as_child(name: &str, program: &ProgramArguments, cluster: &ClusterArguments) -> u8 {
    let Ok((config, text)) = launch::connect_to_parent() else { return report::FAILURE };
    signals::ignore_interrupts();
    report::note_outages(&text);
    let outcome = runtime::on_threads(program.threads(), || {
        let parsed = program.parse(&text)?;
        let command = DistributedCommand {
            name,
            program,
            cluster,
            parsed: &parsed,
            control: &Arc::default(),
            restarts: None,
            on_join: &|| {},
        };
        // After a loss it stays until its parent kills it, so that it is not taken for the process that was lost.
        let link = command.join(config, Arc::new(|_| {}), &text)?;
        command.run_follower(&link)
    });
    if outcome.flatten().is_ok() { report::SUCCESS } else { report::FAILURE }
}
