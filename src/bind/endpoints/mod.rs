//! Binds sources, sinks and stores.

pub mod files;
pub mod kafka;
pub mod options;
pub mod read_options;
pub mod rejects;
pub mod sinks;
pub mod sources;
pub mod stores;
