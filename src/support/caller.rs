//! The embedding program that a thread is working for.
//!
//! A caller of the Rust API may cancel its call, and wants to hear when a service is away. Both happen deep in code that knows
//! of no run, such as a store's retries. So each thread that a call starts has the caller as a thread-local. The command
//! has none: a signal ends its process, and its notes go to standard error.

use std::cell::OnceCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::IoError;

pub struct Caller {
    pub is_cancelled: Arc<AtomicBool>,
    pub on_outage: Box<dyn Fn(&str) + Send + Sync>,
}

thread_local! {
    static CALLER: OnceCell<Arc<Caller>> = const { OnceCell::new() };
}

pub fn current() -> Option<Arc<Caller>> {
    CALLER.with(|caller| caller.get().cloned())
}

/// For a thread that has just started.
pub fn set(caller: Option<Arc<Caller>>) {
    if let Some(caller) = caller {
        CALLER.with(|current| _ = current.set(caller));
    }
}

pub fn check_cancelled() -> Result<(), IoError> {
    let is_cancelled = CALLER.with(|caller| caller.get().is_some_and(|caller| caller.is_cancelled.load(SeqCst)));
    if is_cancelled { Err(IoError::Cancelled) } else { Ok(()) }
}
