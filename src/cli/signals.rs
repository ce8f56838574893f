//! What signals do to a run.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use signal_hook::consts::{SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;

use crate::runtime::RunControl;
use crate::storage::output::remove_staged_files;
use crate::support::screen;

/// `timeout` signals a process and then its group. The same signal again within this time is not a second one.
const DUPLICATE_TIME: Duration = Duration::from_millis(25);

/// A write past `ulimit -f` then fails as on a full disk, with a message, where it would kill the process.
pub fn ignore_file_size_signal() {
    ignore(SIGXFSZ);
}

/// For a child process, whose parent gets the same signals and decides how the run ends.
pub fn ignore_interrupts() {
    ignore(SIGINT);
    ignore(SIGTERM);
}

/// Has the signal set a flag that nothing reads.
fn ignore(signal: i32) {
    let _ = signal_hook::flag::register(signal, Arc::default());
}

/// Does what dropping the run would have done, since `process::exit` drops nothing.
pub fn clean_up_before_exit() {
    remove_staged_files();
    screen::end_progress();
}

/// What the first SIGINT or SIGTERM does. A second always aborts.
#[derive(Clone, Copy, Default)]
pub enum OnInterrupt {
    /// For a run that has no whole answer until it ends. It leaves the old output files, and nothing beside them.
    #[default]
    Abort,
    /// For a run that would commit batch by batch, but has not begun, and may be waiting for its first input.
    ExitWithSuccess,
    /// For a run that commits batch by batch.
    FinishBatch,
}

pub struct InterruptHandler {
    action: Arc<Mutex<OnInterrupt>>,
}

impl InterruptHandler {
    /// Handles SIGINT and SIGTERM on a thread of its own, until the process ends.
    pub fn install(control: Arc<RunControl>) -> InterruptHandler {
        let handler = InterruptHandler { action: Arc::default() };
        if let Ok(signals) = Signals::new([SIGINT, SIGTERM]) {
            let action = handler.action.clone();
            std::thread::spawn(move || handle_interrupts(signals, &action, &control));
        }
        handler
    }

    pub fn set(&self, action: OnInterrupt) {
        *self.action.lock() = action;
    }
}

fn handle_interrupts(mut signals: Signals, action: &Mutex<OnInterrupt>, control: &RunControl) {
    let mut first: Option<(i32, Instant)> = None;
    for signal in signals.forever() {
        match first {
            None => first = Some((signal, Instant::now())),
            Some((first_signal, at)) if first_signal == signal && at.elapsed() < DUPLICATE_TIME => continue,
            Some(_) => {}
        }
        match *action.lock() {
            OnInterrupt::FinishBatch if !control.is_stopping() => control.stop(),
            OnInterrupt::ExitWithSuccess => std::process::exit(0),
            OnInterrupt::FinishBatch | OnInterrupt::Abort => {
                clean_up_before_exit();
                std::process::exit(128 + signal);
            }
        }
    }
}
