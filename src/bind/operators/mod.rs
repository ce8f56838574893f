//! Binds operators.

pub mod aggregate;
pub mod combine;
pub mod local;
pub mod persistent;
pub mod pipeline;
pub mod spelling;
pub mod state_reads;
pub mod window;
pub mod windowing;
