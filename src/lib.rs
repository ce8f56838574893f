//! Storm Trident's model as a small text language, an optimizing compiler and a columnar engine.
//!
//! ```text
//! text ─syntax→ tree ─bind→ logical plan ─optimize→ logical plan ─lower→ physical plan ─exec→ rows
//! ```
//!
//! | Module | Job |
//! | --- | --- |
//! | `data`, `diagnostic` | Types, values and rows; messages that point at the program |
//! | `compute` | Kernels on Arrow arrays: functions, aggregates, grouping, ordering |
//! | `plan` | Expressions and operators, as plain data |
//! | `eval` | Computes a plan's expressions with those kernels |
//! | `syntax`, `bind`, `optimize`, `lower` | The stages of the compiler |
//! | `laws` | Tries the laws of a program's combiners on sample values |
//! | `explain` | Shows a plan |
//! | `io` | Readers and writers, one module to a format |
//! | `state` | States, their stores, and the commit protocol |
//! | `exec` | Runs one batch of a physical plan |
//! | `serve` | Answers queries over HTTP |
//! | `runtime` | Compiles against real files and stores, and runs the batches and the queries |
//! | `cli` | The commands |
//!
//! A module imports only from those above it in this table, save that `bind` names the errors of `io` and `state`.

mod bind;
mod cli;
mod compute;
mod crash;
mod data;
mod diagnostic;
mod eval;
mod exec;
mod explain;
#[cfg(test)]
mod generated_tests;
mod io;
mod laws;
mod lower;
mod optimize;
mod plan;
#[cfg(test)]
#[path = "../planner-tests/runner.rs"]
mod planner_tests;
mod runtime;
mod secrets;
mod serve;
mod state;
mod syntax;

#[doc(hidden)]
pub use cli::main;
