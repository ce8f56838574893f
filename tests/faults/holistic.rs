//! Faults: holistic.
