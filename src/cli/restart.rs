//! After a process is lost, each of the others starts its own command again, in place of itself.
//!
//! That is the recovery that a crash gets, so there is only one to test: nothing of the failed run is left, be it a thread, a
//! lock or a half-done batch. The process keeps its id, so a supervisor sees no exit. What the next run must know of the
//! earlier ones is in an environment variable.

use std::os::unix::process::CommandExt;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::{launch, report, signals};
use crate::runtime::{Error, ProgramText, RunControl};
use crate::sinks::{HAS_HEADER, PRINTED, Printed};
use crate::storage::HAS_OPENED_PIPE;
use crate::support::crash;
use crate::support::diagnostic::Diagnostic;

const VARIABLE: &str = "TRQ_RESTARTED";
/// So many losses in a row end the run, unless it got a batch further or went on for `STABLE_TIME` in between.
const MAX_LOSSES: u32 = 10;
const STABLE_TIME: Duration = Duration::from_secs(60);
/// Each loss in a row adds this to the pause before the next start.
const BACKOFF: Duration = Duration::from_millis(100);

#[derive(Serialize, Deserialize)]
struct History {
    /// Tells a variable that is meant for this process from one that it has only inherited.
    process_id: u32,
    program_hash: u64,
    losses: u32,
    /// The furthest that any of the runs has got.
    txid: u64,
    printed: Printed,
}

pub struct Restarts {
    /// `None` in the first run.
    history: Option<History>,
    started: Instant,
}

impl Restarts {
    /// Refuses a program that has been edited since the first run, as nobody has asked for that change to take effect.
    pub fn so_far(text: &ProgramText) -> Result<Restarts, Error> {
        let history = std::env::var(VARIABLE).ok().and_then(|json| serde_json::from_str::<History>(&json).ok());
        let history = history.filter(|history| history.process_id == std::process::id());
        if let Some(history) = &history {
            if history.program_hash != xxh3_64(text.content.as_bytes()) {
                let error = Diagnostic::new(format!("{} has changed since this run began", text.name()));
                return Err(Error::Data(error.help("start the run again, and it goes on from the last commit")));
            }
            *PRINTED.lock() = history.printed;
            HAS_HEADER.store(history.printed == Printed::Lines, Relaxed);
        }
        Ok(Restarts { history, started: Instant::now() })
    }

    pub fn is_restarted(&self) -> bool {
        self.history.is_some()
    }

    /// It returns only if the run cannot go on, with the error that says why.
    pub fn start_again(&self, reason: &str, text: &ProgramText, control: &RunControl) -> Diagnostic {
        let earlier_txid = self.history.as_ref().map_or(0, |history| history.txid);
        let txid = control.latest_txid().max(earlier_txid);
        let has_progressed = txid > earlier_txid || self.started.elapsed() > STABLE_TIME;
        let losses = match &self.history {
            Some(history) if !has_progressed => history.losses + 1,
            _ => 1,
        };
        if losses >= MAX_LOSSES {
            let help = "find out why it dies, as for lack of memory; the next run goes on from the last commit";
            return Diagnostic::new(format!("{reason}; that makes {losses} losses with no commit between them"))
                .help(help);
        }
        std::thread::sleep(BACKOFF * (losses - 1));
        // These stay locked, so nothing more is printed and no pipe is opened.
        let (printed, has_opened_pipe) = (PRINTED.lock(), HAS_OPENED_PIPE.lock());
        if control.is_stopping() || *printed == Printed::Unfinished || *has_opened_pipe {
            return Diagnostic::new(reason);
        }
        report::note(&format!("{reason}; going on from the last commit once every process is there"), text);
        signals::clean_up_before_exit();
        let history = History {
            process_id: std::process::id(),
            program_hash: xxh3_64(text.content.as_bytes()),
            losses,
            txid,
            printed: *printed,
        };
        let history = serde_json::to_string(&history).expect("it is plain data");
        let error = match launch::own_command() {
            Ok(mut command) => crash::disarm(&mut command).env(VARIABLE, history).exec(),
            Err(error) => error,
        };
        Diagnostic::new(format!("{reason}, and this process cannot start itself again: {error}"))
    }
}
