//! What SIGINT and SIGTERM do to a run.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::io::{screen, write};
use crate::runtime::Control;

/// Until [`Interrupts::finish_the_batch`] is called, a run has no whole answer. A signal then ends it at once, which
/// leaves the old output files and nothing beside them.
pub struct Interrupts {
    finishes_batch: Arc<AtomicBool>,
}

impl Interrupts {
    pub fn handle(control: Arc<Control>) -> Interrupts {
        let interrupts = Interrupts { finishes_batch: Arc::default() };
        let Ok(mut signals) = Signals::new([SIGINT, SIGTERM]) else { return interrupts };
        let finishes_batch = interrupts.finishes_batch.clone();
        std::thread::spawn(move || {
            for signal in signals.forever() {
                if !finishes_batch.load(SeqCst) || control.is_stopping() {
                    write::remove_staged_files();
                    screen::end_progress();
                    std::process::exit(128 + signal);
                }
                control.stop();
            }
        });
        interrupts
    }

    /// From now on, only a second signal ends the run at once.
    pub fn finish_the_batch(&self) {
        self.finishes_batch.store(true, SeqCst);
    }
}
