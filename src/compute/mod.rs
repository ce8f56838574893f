//! Kernels on Arrow arrays. Nothing here knows of plans, files or threads.

pub mod functions;
