//! Faults: memory.
