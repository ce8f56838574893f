//! The module `trq._native`, which fits trq's Rust API to Python. The package beside it has all that users see.
//!
//! Every call is a **job**: a thread that works without the GIL, and hands **events** to the Python thread that made the call.
//! So that thread stays free for signals and warnings, and a generator can suspend a run between two batches.

mod calls;
mod capsules;
mod functions;
mod inputs;
mod job;
mod rows;
mod shutdown;

use pyo3::prelude::*;

/// Morsels are allocated and freed at a rate that the system's allocator serves with page faults.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[pymodule]
mod _native {
    use std::ffi::OsString;

    use super::*;
    #[pymodule_export]
    use crate::calls::{check, explain, query, run, stream};
    #[pymodule_export]
    use crate::{capsules::Array, job::Job, rows::Rows};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    /// Runs the `trq` command, and gives its exit status.
    #[pyfunction]
    fn main(py: Python, interpreter: OsString, script: Vec<OsString>) -> u8 {
        py.detach(|| trq::main_in_script(interpreter, script))
    }
}
