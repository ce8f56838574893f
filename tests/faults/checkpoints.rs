//! Faults: checkpoints.
