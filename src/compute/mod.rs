//! Kernels on Arrow arrays. Nothing here knows of plans, files or threads.

pub mod aggregates;
pub mod calendar;
pub mod format;
pub mod functions;
pub mod groups;
pub mod hash;
pub mod int_set;
pub mod ipc;
pub mod join;
pub mod json;
pub mod narrow;
pub mod order;
pub mod parse;
pub mod select;
pub mod signature;
pub mod vector;
pub mod views;
