#![allow(dead_code, unused_variables)]
mod compute;
mod data;
mod diagnostic;
mod io;
mod plan;
mod syntax;
