//! The rules, one to a file, and the order in which they run.

mod fuse_local;
pub mod push_projection;
mod split_combiner;

use super::Rule;

/// Fusion is last, since the other rules look at single operators.
pub const PHASES: &[&[&Rule]] = &[&[&push_projection::RULE, &split_combiner::RULE], &[&fuse_local::RULE]];
