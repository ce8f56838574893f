//! Binds sources, sinks and stores. The syntax tree has each as an **endpoint**: a name, arguments and options.
//!
//! ```text
//! csv("sales.csv", delimiter: ";")     kafka("one:9092", "clicks", follow: false)     sqlite("progress.db")
//! ```
//!
//! Binding checks the arguments, computes them as constants, and gives the plan's plain data for the endpoint. It opens
//! nothing itself: a source's fields, and whether two paths are one file, come from the catalog.

mod confine;
mod database;
pub mod files;
pub mod kafka;
pub mod options;
pub mod read_options;
pub mod rejects;
pub mod sinks;
pub mod sources;
pub mod stores;
