//! Binds the steps of a pipeline.
//!
//! A [`Stream`](pipeline::Stream) is the pipeline so far: its last node in the plan, and the fields that the next step
//! can name. Binding a step checks it against those fields, adds nodes after that one, and updates both.
//!
//! One step may need several nodes, because a plan's operators are simpler than the language's. They group only by
//! plain fields, and never move rows by themselves:
//!
//! ```text
//! group_by k = n % 2 | aggregate half = sum(n) / 2
//!
//! each k = n % 2  →  partition_by k  →  aggregate by k: sum(n)  →  each half = sum(n) / 2
//! ```
//!
//! A node may thus output more fields than the stream's row has, for the use of the next node only.

mod aggregate;
mod analytic;
mod combine;
pub mod definition_format;
mod event_time;
mod expiry;
mod hidden_states;
mod join;
mod join_condition;
pub mod local;
pub mod options;
mod persistent;
pub mod pipeline;
mod state_reads;
mod timed_join;
pub mod timing;
pub mod window;
mod windowing;
