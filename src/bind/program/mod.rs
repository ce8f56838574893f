//! Binds a program's statements, and finishes each plan.
//!
//! Statements cannot always be bound from top to bottom, because a state gets its fields from the operator that writes
//! it:
//!
//! ```text
//! state seen = memory();
//! from a | state_query seen by id;          bound second: it needs the fields of `seen`
//! from b | partition_persist seen by id     bound first
//! ```
//!
//! So an [`Outline`] first finds, from names alone, which statement reads and writes what. The pipelines that run go
//! into one main plan, and each table and query gets a *side plan* of its own. A wrong statement does not end the work:
//! one pass reports every error that does not just follow from another.
//!
//! Two things can be told only from a whole plan, and come last: each stage's number of partitions, and whether a scan
//! may ignore a field that turns up after its sample.

mod new_fields;
mod outline;
mod recovery;
mod side_plans;
mod stages;
mod statements;

pub use outline::Outline;
pub use side_plans::{BoundQuery, BoundTable};
pub use stages::{Hint, MAX_PARTITIONS};
