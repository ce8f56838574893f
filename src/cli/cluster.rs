//! The flags that spread a command over several processes, and taking a place among those.

use std::path::PathBuf;
use std::sync::Arc;

use clap::Args;

use super::launch::{self, Children};
use super::program::{ProgramArguments, Text};
use super::report;
use crate::bind::Parsed;
use crate::cluster::{self, Hosts, Link, Membership};
use crate::exec::Settings;
use crate::runtime::{self, Control, Error};
use crate::sinks as write;
use crate::support::diagnostic::Diagnostic;
use crate::support::{IoError, screen};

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

/// Where a process listens, and what it knows of the others.
pub struct Place {
    pub hosts: Hosts,
    pub index: usize,
    pub listener: std::net::TcpListener,
    pub secret: String,
}

/// What a command is to do on all the processes.
pub struct Work<'a> {
    /// Which command it is, since a process of one cannot work with those of another.
    pub name: &'a str,
    pub program: &'a ProgramArguments,
    pub parsed: &'a Parsed,
    pub control: &'a Arc<Control>,
}

fn wrong(error: Diagnostic) -> Error {
    Error::Program(vec![error])
}

impl ClusterArguments {
    fn hosts(&self) -> Result<Option<Hosts>, Error> {
        let Some(path) = &self.hosts else { return Ok(None) };
        let bytes = std::fs::read(path).map_err(|error| IoError::reading(path.display(), error))?;
        Hosts::parse(&encoding_rs::UTF_8.decode(&bytes).0, &path.display().to_string()).map(Some).map_err(wrong)
    }

    pub fn count(&self) -> Result<usize, Error> {
        Ok(self.hosts()?.map_or(self.processes.map_or(1, usize::from), |hosts| hosts.len()))
    }

    pub fn is_follower(&self) -> bool {
        self.process.is_some_and(|index| index > 0)
    }

    /// The processes of one machine share its memory.
    pub fn settings(&self, program: &ProgramArguments) -> Settings {
        program.settings_among(self.processes.map_or(1, usize::from))
    }

    fn listed_place(&self) -> Result<Option<Place>, Error> {
        let Some((hosts, index)) = self.hosts()?.zip(self.process) else { return Ok(None) };
        if index >= hosts.len() {
            return Err(wrong(Diagnostic::new(format!(
                "there is no process {index}: those listed are 0 to {}",
                hosts.len() - 1
            ))));
        } else if hosts.len() == 1 {
            return Ok(None);
        }
        let secret = std::env::var("TRQ_TOKEN").unwrap_or_default();
        if secret.is_empty() && !hosts.are_all_on_loopback() {
            let error = Diagnostic::new("processes that are not all on loopback need the same secret in TRQ_TOKEN");
            return Err(wrong(error.help("make one with `openssl rand -hex 32`")));
        }
        Ok(Some(Place { listener: hosts.listen(index).map_err(Error::Data)?, hosts, index, secret }))
    }

    /// Process 0 does `lead`, with a link to the others if there are any. Those do as it tells them.
    pub fn share(
        &self,
        work: &Work,
        text: &Text,
        lead: impl FnOnce(Option<&Link>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let children = Arc::new(Children::default());
        let place = match self.processes.filter(|&count| count > 1) {
            Some(count) => Some(children.launch(count.into(), text)?),
            None => self.listed_place()?,
        };
        let Some(place) = place else { return lead(None) };
        let to_end = children.clone();
        let on_loss = move |loss: &str| {
            to_end.end();
            write::remove_staged_files();
            screen::end_progress();
            std::process::exit(report::failure(&Error::Data(Diagnostic::new(loss)), &Text::default()).into());
        };
        let outcome = work.join(place, Box::new(on_loss)).and_then(|link| {
            if link.share.index > 0 {
                let has_succeeded = work.follow(&link, self);
                let failed = || Error::Data(Diagnostic::new("the run has failed, and process 0 says why"));
                return has_succeeded.then_some(()).ok_or_else(failed);
            }
            let outcome = lead(Some(&link));
            runtime::dismiss_others(&link, matches!(outcome, Ok(()) | Err(Error::Io(IoError::ClosedPipe))));
            outcome
        });
        children.end();
        outcome
    }
}

impl Work<'_> {
    fn join(
        &self,
        Place { hosts, index, listener, secret }: Place,
        on_loss: Box<dyn Fn(&str) + Send + Sync>,
    ) -> Result<Link, Error> {
        let (control, params) =
            (self.control.clone(), self.parsed.params.iter().cloned().collect::<std::collections::BTreeMap<_, _>>());
        let plan = format!("{} {:?} {params:?} {}", self.name, self.program.rules(), self.parsed.text);
        let on_nudge = Box::new(move |stops| if stops { control.stop() } else { control.wake() });
        cluster::join(Membership { hosts, index, listener, secret, plan, on_loss, on_nudge }).map_err(Error::Data)
    }

    fn follow(&self, link: &Link, cluster: &ClusterArguments) -> bool {
        runtime::follow(link, self.parsed, &self.program.rules(), cluster.settings(self.program), self.control)
    }
}

/// All that a process does if `--processes` has started it. It prints nothing, since the one that did so reports for it.
pub fn as_child(name: &str, program: &ProgramArguments, cluster: &ClusterArguments) -> Option<u8> {
    let (place, text) = launch::take_place()?;
    super::signals::ignore_interrupts();
    let take_part = || {
        let work = Work { name, program, parsed: &*program.parse(&text).ok()?, control: &Arc::default() };
        // It stays until it is ended, so that it is not taken for the one that was lost.
        let link = work.join(place, Box::new(|_| {})).ok()?;
        work.follow(&link, cluster).then_some(())
    };
    Some(runtime::on_threads(program.threads.map(usize::from), take_part).ok().flatten().map_or(1, |()| 0))
}
