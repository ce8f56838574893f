//! Connects the processes of one run, and carries their rows. It knows nothing of plans.
//!
//! `hosts` lists the processes. `mesh` opens two connections between each two, each after a `handshake`. One is for `watch`,
//! which names a process that is lost. The other is timely's: a `worker` in each process moves `parcel`s and tracks how far
//! all have got, and a `link` is what the other threads hold of that.

mod handshake;
mod hosts;
mod link;
mod mesh;
mod message;
#[cfg(test)]
pub mod tests;
mod watch;
mod worker;

use std::net::TcpListener;
use std::sync::Arc;

pub use self::handshake::random_secret;
pub use self::hosts::Hosts;
pub use self::link::{Audience, Link};
pub use self::message::Label;
use crate::support::diagnostic::Diagnostic;

/// What a process needs in order to take its place.
pub struct Membership {
    pub hosts: Hosts,
    pub index: usize,
    pub listener: TcpListener,
    pub secret: String,
    /// All that decides the plan. Processes that differ in it are turned away.
    pub plan: String,
    /// Is told, once and from any thread, which process was lost. Whatever waits for that one never returns, so this must
    /// end the process.
    pub on_loss: Box<dyn Fn(&str) + Send + Sync>,
    /// Is told when another process calls [`Link::nudge`].
    pub on_nudge: Box<dyn Fn(bool) + Send + Sync>,
}

/// Waits until every process is connected to every other.
pub fn join(
    Membership { hosts, index, listener, secret, plan, on_loss, on_nudge }: Membership,
) -> Result<Link, Diagnostic> {
    let credentials = Arc::new(handshake::Credentials::new(&secret, &plan, index, hosts.len()));
    let (watched, carrying) = mesh::connect(&hosts, listener, credentials)?;
    let failed = |error: std::io::Error| Diagnostic::new(format!("cannot start the cluster: {error}"));
    let watch = watch::Watch::start(hosts, index, watched, on_loss).map_err(failed)?;
    Link::start(index, carrying, watch, on_nudge).map_err(failed)
}
