//! Runs the built binary as a user would. `support` has the helpers; most tests are tables of programs and their rows.

mod aggregates;
mod analysis;
mod api;
mod background;
mod checkpoints;
mod commands;
// Only a debug build can be told where to die.
#[cfg(debug_assertions)]
mod crashes;
mod describe;
mod diagnostics;
mod errors;
mod explain;
mod expressions;
mod failures;
mod faults;
mod files;
mod following;
mod forgetting;
mod format_versions;
mod imports;
mod joins;
mod laws;
mod lsp;
mod manual;
mod messy_files;
mod migrations;
mod operating;
mod operators;
mod optimizer;
mod order;
mod outside;
mod partitions;
mod processes;
mod scans;
mod serving;
mod snapshots;
mod spilling;
mod state;
mod streams;
mod support;
mod terminal;
mod timed_sources;
mod tools;
mod watermarks;
mod windows;
