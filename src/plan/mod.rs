//! Plans, as plain data. The binder makes a logical plan, the optimizer rewrites it, and `lower` groups it into stages.

pub mod aggregate;
pub mod describe;
pub mod distribution;
pub mod endpoint;
mod expr;
pub mod feed;
mod graph;
pub mod invariants;
pub mod kafka;
mod node;
pub mod physical;
pub mod profile;
pub mod server_url;
pub mod source;
pub mod state;
pub mod window;

pub use expr::{Context, Expr, ExprOp};
pub use graph::{Destination, FieldId, Fields, NodeId, Plan, positions};
pub use node::{Combined, Join, Node, Op, Repartition, SortKey, Top, TopRole, Unpack};

/// Expressions and chains of operators are walked by recursion, up to the limits of the language. Only the part of a
/// stack that is used takes memory.
pub const STACK_BYTES: usize = 256 << 20;
