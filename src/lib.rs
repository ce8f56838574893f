//! Storm Trident's model as a small text language, an optimizing compiler and a columnar engine.
//!
//! An [`Engine`] compiles a program's text to a [`Program`], which can be explained, fed Arrow batches and run. The
//! engine also takes [functions](Engine::function), [combiners](Combiner) and [partitioners](Engine::partitioner)
//! written in Rust. The library prints nothing, handles no signal and never ends the process.
//!
//! ```
//! use std::sync::Arc;
//! use trq::arrow::array::{ArrayRef, AsArray, Int32Array, RecordBatch, StringArray};
//! use trq::arrow::datatypes::Int64Type;
//!
//! let sales = RecordBatch::try_from_iter([
//!     ("city", Arc::new(StringArray::from(vec!["Oslo", "Lyon", "Oslo"])) as ArrayRef),
//!     ("units", Arc::new(Int32Array::from(vec![2, 1, 6]))),
//! ])?;
//! let best = trq::Engine::new()
//!     .input("sales", sales.schema())
//!     .compile(r#"from input("sales") | group_by city | aggregate units = sum(units) | take 1 by units desc"#)?
//!     .feed("sales", [Ok(sales)])?
//!     .run()?;
//! assert_eq!(best[0]["city"].as_string::<i64>().value(0), "Oslo");
//! assert_eq!(best[0]["units"].as_primitive::<Int64Type>().value(0), 8);
//! # Ok::<(), trq::BoxError>(())
//! ```
//!
//! The language is described in the package's `docs` folder, and `docs/embedding.md` has more on this API.

#![warn(missing_docs)]

// A tour of the crate:
//
// text ─syntax→ tree ─bind→ logical plan ─optimize→ logical plan ─lower→ physical plan ─exec→ rows
//
// | Module | Job |
// | --- | --- |
// | `data`, `diagnostic`, `panics` | Types, values and rows; messages that point at the program; others' panics |
// | `secrets`, `outage` | What no message may show; waiting for a service that has gone away |
// | `compute` | Kernels on Arrow arrays: functions, aggregates, grouping, ordering |
// | `spill` | The memory limit, and rows that go to disk past it |
// | `plan` | Expressions and operators, as plain data |
// | `eval` | Computes a plan's expressions with those kernels |
// | `syntax`, `bind`, `optimize`, `lower` | The stages of the compiler |
// | `laws` | Tries the laws of a program's combiners on sample values |
// | `explain` | Shows a plan |
// | `io` | Readers and writers, one module to a format |
// | `state` | States, their stores, and the commit protocol |
// | `cluster` | Connects processes, and carries rows between them on timely dataflow |
// | `exec` | Runs one batch of a physical plan |
// | `serve` | Answers queries over HTTP |
// | `runtime` | Compiles against real files and stores, and runs the batches and the queries |
// | `cli` | The commands |
// | `api` | All that is public |
//
// A module imports only from those above it in this table, save that `bind` names the errors of `io` and `state`.

mod api;
mod bind;
mod checkpoint;
mod cli;
mod cluster;
mod compute;
mod data;
mod eval;
mod exec;
mod explain;
mod formats;
#[cfg(test)]
mod fuzz_tests;
#[cfg(test)]
mod generated_tests;
mod kafka;
mod laws;
mod lower;
mod optimize;
mod plan;
#[cfg(test)]
#[path = "../planner-tests/runner.rs"]
mod planner_tests;
mod runtime;
mod serve;
mod sinks;
mod sources;
mod spill;
mod state;
mod storage;
mod support;
mod syntax;

pub use api::{BoxError, Combiner, Engine, Error, ErrorKind, Program, Stopper};
/// The release of Arrow that this API speaks.
pub use arrow;
/// For the `trq` binary. It is no part of the API.
#[doc(hidden)]
pub use cli::main;

#[cfg(doctest)]
#[doc = include_str!("../docs/embedding.md")]
struct EmbeddingPage;
