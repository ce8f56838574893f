//! Ordinary inputs that are easy to get silently wrong, by the part of trq that meets them.

mod checkpoints;
mod csv;
mod holistic;
mod json_and_parquet;
mod memory;
mod messages;
mod tracking;
mod types;
