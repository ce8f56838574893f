//! Bytes to rows, and back.

pub mod write;
