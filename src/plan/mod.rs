//! Plans, as plain data. The binder makes a logical plan, the optimizer rewrites it, and `lower` makes it physical.
//!
//! A [`Plan`] is a graph whose edges follow the rows. Each [`Node`] has an operator, the fields that it outputs, and
//! its number of partitions. `from range(9) | parallelism_hint 4 | group_by k = n % 2 | aggregate count()` is bound to:
//!
//! ```text
//! partitions  operator                    fields
//! 4           scan range                  n
//! 4           each k = n % 2              n, k
//! 1           partition_by k              n, k       (implied by the aggregate)
//! 1           aggregate by k: count()     k, count
//! 1           sink stdout                 k, count
//! ```
//!
//! The operators between two repartitions are a *stage*, and have the same number of partitions. Fields are known by a
//! [`FieldId`] and not by name or position, so a rule can move an expression without rewriting it.
//!
//! Code that reasons about plans does not list operators. It asks [`Op::properties`], where each one declares how it
//! treats rows, order and partitions.

pub mod aggregate;
pub mod database;
pub mod describe;
pub mod distribution;
pub mod endpoint;
pub mod event_time;
pub mod expiry;
mod expr;
pub mod feed;
mod graph;
pub mod invariants;
pub mod join;
pub mod kafka;
mod node;
pub mod physical;
pub mod profile;
pub mod properties;
pub mod running;
pub mod server_url;
pub mod source;
pub mod state;
pub mod statistics;
pub mod status;
pub mod window;

pub use expr::{Context, ContextParts, Expr, ExprOp, Variable};
pub use graph::{Destination, FieldId, Fields, NodeId, Plan, positions};
pub use join::Join;
pub use node::{Combined, Node, Op, Repartition, SortKey, Top, TopRole, Unpack, Verb};

/// Expressions and chains of operators are walked by recursion, up to the limits of the language. Only the part of a
/// stack that is used takes memory.
pub const STACK_BYTES: usize = 256 << 20;
