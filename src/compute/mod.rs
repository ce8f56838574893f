//! Kernels on Arrow arrays. Nothing here knows of plans, files or threads.
//!
//! A kernel looks at an array's type once, and then runs one tight loop over thousands of rows. Operators are put
//! together from such steps. `group_by city | aggregate sum(units)` is two of them:
//!
//! ```text
//! city  ["Oslo", "Lyon", "Oslo"]  ─ groups ──────→  group ids  [0, 1, 0]
//! units [2, 1, 6], with the ids   ─ aggregates ──→  sums       [8, 1]
//! ```
//!
//! Two rules hold throughout. Each type of the language is held as exactly one Arrow type
//! ([`Type::to_arrow`](crate::data::Type::to_arrow)), so a kernel may assume it. And comparing, sorting, hashing and
//! grouping all agree on which values are equal: see [`order`].

pub mod aggregates;
pub mod calendar;
pub mod footprint;
pub mod format;
pub mod frames;
pub mod functions;
pub mod groups;
pub mod hash;
pub mod int_set;
pub mod ipc;
pub mod join;
pub mod json;
pub mod key_filter;
pub mod narrow;
pub mod order;
pub mod ordinals;
pub mod parse;
pub mod range_table;
pub mod ranking;
pub mod select;
pub mod signature;
pub mod simd;
pub mod stored_text;
pub mod views;
