//! Faults: types.
