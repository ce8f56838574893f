//! Runs the built binary as a user would. `support` has the helpers; most tests are tables of programs and their rows.

mod aggregates;
mod api;
mod checkpoints;
mod commands;
mod diagnostics;
mod errors;
mod explain;
mod expressions;
mod files;
mod joins;
mod laws;
mod manual;
mod messy_files;
mod operators;
mod optimizer;
mod order;
mod partitions;
mod spilling;
mod state;
mod support;
mod terminal;
mod tools;
mod windows;
