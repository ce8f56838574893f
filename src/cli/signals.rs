//! What signals do to a run.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use signal_hook::consts::{SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;

use crate::runtime::Control;
use crate::sinks as write;
use crate::support::screen;

/// `timeout` signals a process and then its group. The same signal again within this time is not a second one.
const ECHO: Duration = Duration::from_millis(25);

/// A write past `ulimit -f` then fails as on a full disk, with a message, where it would kill the process.
pub fn outlive_file_size_limit() {
    let _ = signal_hook::flag::register(SIGXFSZ, Arc::default());
}

/// What the first SIGINT or SIGTERM does. A second always aborts.
#[derive(Clone, Copy, Default)]
pub enum Response {
    /// The run has no whole answer yet. It ends at once, which leaves the old output files and nothing beside them.
    #[default]
    Abort,
    /// It would commit batch by batch, but has not begun, and may be waiting for its first input.
    Succeed,
    FinishTheBatch,
}

pub struct Interrupts(Arc<Mutex<Response>>);

impl Interrupts {
    pub fn handle(control: Arc<Control>) -> Interrupts {
        let interrupts = Interrupts(Arc::default());
        let Ok(mut signals) = Signals::new([SIGINT, SIGTERM]) else { return interrupts };
        let response = interrupts.0.clone();
        std::thread::spawn(move || {
            let mut first: Option<(i32, Instant)> = None;
            for signal in signals.forever() {
                if first.is_some_and(|(kind, at)| kind == signal && at.elapsed() < ECHO) {
                    continue;
                }
                first.get_or_insert((signal, Instant::now()));
                match *response.lock() {
                    Response::FinishTheBatch if !control.is_stopping() => control.stop(),
                    Response::Succeed => std::process::exit(0),
                    _ => {
                        write::remove_staged_files();
                        screen::end_progress();
                        std::process::exit(128 + signal);
                    }
                }
            }
        });
        interrupts
    }

    pub fn respond(&self, response: Response) {
        *self.0.lock() = response;
    }
}

/// For a process whose launcher gets the same signals, and decides how the run ends.
pub fn ignore_interrupts() {
    for signal in [SIGINT, SIGTERM] {
        let _ = signal_hook::flag::register(signal, Arc::default());
    }
}
