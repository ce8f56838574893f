//! Catches a panic in code that is not ours, without the report that Rust would print.

use std::cell::{Cell, RefCell};
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

thread_local! {
    static IS_CATCHING: Cell<bool> = const { Cell::new(false) };
    static LOCATION: RefCell<Option<String>> = const { RefCell::new(None) };
}

/// The error reads "panicked at FILE:LINE:COLUMN: MESSAGE".
pub fn catch<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    silence_caught_panics();
    let was_catching = IS_CATCHING.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    IS_CATCHING.set(was_catching);
    outcome.map_err(|payload| {
        let place = LOCATION.take().map_or_else(String::new, |location| format!(" at {location}"));
        let message = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref().copied());
        format!("panicked{place}: {}", message.unwrap_or("no message"))
    })
}

/// Every other panic still goes to the hook that was set before.
fn silence_caught_panics() {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| match IS_CATCHING.get() {
            true => LOCATION.set(panic.location().map(ToString::to_string)),
            false => report(panic),
        }));
    });
}
