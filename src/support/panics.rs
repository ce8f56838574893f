//! Catches a panic in code that is not ours, without the report that Rust would print.

use std::cell::{Cell, RefCell};
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

thread_local! {
    static IS_CATCHING: Cell<bool> = const { Cell::new(false) };
    /// Where the caught panic happened, which only the hook is told.
    static LOCATION: RefCell<Option<String>> = const { RefCell::new(None) };
}

/// Runs `work`. If it panics, the error reads "panicked at FILE:LINE:COLUMN: MESSAGE".
pub fn catch<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    silence_caught_panics();
    let was_catching = IS_CATCHING.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    IS_CATCHING.set(was_catching);
    outcome.map_err(|payload| {
        let at_location = LOCATION.take().map_or_else(String::new, |location| format!(" at {location}"));
        let message = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref().copied());
        format!("panicked{at_location}: {}", message.unwrap_or("no message"))
    })
}

/// Every other panic still goes to the hook that was set before.
fn silence_caught_panics() {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let previous_hook = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if IS_CATCHING.get() {
                LOCATION.set(panic.location().map(ToString::to_string));
            } else {
                previous_hook(panic);
            }
        }));
    });
}
