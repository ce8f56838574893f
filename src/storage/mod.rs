//! Where bytes are kept.

pub mod output;
