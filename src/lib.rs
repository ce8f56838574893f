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

// text ─syntax→ tree ─bind→ logical plan ─optimize→ logical plan ─lower→ physical plan ─exec→ rows
//
// docs/internals.md has a table of the modules. Each imports only from those above it there, which a test checks.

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
mod lsp;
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
/// For the `trq` command, as a binary and in the Python package. They are no part of the API.
#[doc(hidden)]
pub use cli::{main, main_in_script};
pub use runtime::{ExplainFormat, ExplainOptions, PlanKind};

#[cfg(doctest)]
#[doc = include_str!("../docs/embedding.md")]
struct EmbeddingPage;
