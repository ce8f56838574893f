#![allow(dead_code, unused_variables)]
mod compute;
mod data;
mod io;
mod plan;
