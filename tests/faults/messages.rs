//! Faults: messages.
