//! Faults: csv.
