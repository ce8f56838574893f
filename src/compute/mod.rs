//! Kernels on Arrow arrays. Nothing here knows of plans, files or threads.

pub mod calendar;
pub mod functions;
pub mod json;
pub mod parse;
pub mod spell;
pub mod views;
pub mod aggregates;
pub mod groups;
pub mod hash;
pub mod order;
pub mod select;
