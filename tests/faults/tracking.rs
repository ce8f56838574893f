//! Faults: tracking.
