//! Binds expressions.

pub mod aggregate_call;
pub mod coerce;
pub mod constants;
pub mod definitions;
#[cfg(test)]
pub mod documented;
pub mod expr;
pub mod functions;
pub mod operators;
pub mod registered;
pub mod row;
pub mod user_aggregates;
