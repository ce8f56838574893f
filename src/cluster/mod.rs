//! Connects the processes of one run, and carries rows between them. It knows nothing of plans.
//!
//! The processes work in steps that end in a **barrier**. Each sends rows to any other, and then waits at the barrier.
//! Once that is passed, everything that any process sent before it has arrived.
//!
//! ```text
//! process 0:  send_rows(1, a) ── barrier ─────────── take_rows() gives b
//! process 1:  send_rows(0, b) ─────────── barrier ── take_rows() gives a
//! ```
//!
//! Each two processes have two TCP connections, which `mesh` opens with a `handshake`. One is for timely dataflow, whose
//! `worker` moves the messages and whose progress tracking makes the barrier. The other is for the heartbeats of the
//! `failure_detector`. A process that is lost ends the work of all, and the command line may then start them again.
//!
//! Beside the barriers, `requests` lets one process ask another for something.

mod connection;
mod failure_detector;
mod handshake;
mod hosts;
mod link;
mod mesh;
mod message;
mod requests;
#[cfg(test)]
pub mod tests;
mod worker;

use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use self::failure_detector::FailureDetector;
use self::handshake::Credentials;
pub use self::handshake::random_secret;
pub use self::hosts::Hosts;
pub use self::link::{Link, Recipients};
pub use self::mesh::START_TIMEOUT;
pub use self::message::MorselHeader;
pub use self::requests::{Peers, Reply};
use crate::support::diagnostic::Diagnostic;
use crate::support::tls::MutualTls;

/// The index of the process that tells the others what to do.
pub const LEADER: usize = 0;

/// Takes a message that says which process was lost, and how.
type LossHandler = Box<dyn Fn(&str) + Send + Sync>;
/// Takes whether the run is asked to stop, and not only to wake.
type WakeHandler = Box<dyn Fn(bool) + Send + Sync>;

/// What a process needs in order to join the others.
pub struct ClusterConfig {
    pub hosts: Hosts,
    /// This process's position in `hosts`.
    pub index: usize,
    pub listener: TcpListener,
    pub secret: String,
    pub tls: Option<MutualTls>,
    /// How long it waits for the others.
    pub timeout: Duration,
    pub shares_sinks: bool,
    /// All that decides the plan. A process that differs in it is refused.
    pub plan: String,
    /// Is called at most once, from any thread. Whatever waits for the lost process never returns, so this must end the process.
    pub on_loss: LossHandler,
    /// Is called in the leader when a follower calls [`Link::wake_leader`].
    pub on_wake: WakeHandler,
}

/// Waits until every process is connected to every other.
///
/// This is only for the command line, and only once in a process: it installs a panic hook, which is process-wide.
pub fn join(config: ClusterConfig) -> Result<Link, Diagnostic> {
    connect(config, FailureDetector::install_panic_hook)
}

/// `before_timely` is called once heartbeats have started, and before any of timely's threads has.
fn connect(config: ClusterConfig, before_timely: impl FnOnce(&FailureDetector)) -> Result<Link, Diagnostic> {
    let ClusterConfig { hosts, index, listener, secret, tls, timeout, shares_sinks, plan, on_loss, on_wake } = config;
    let credentials = Arc::new(Credentials::new(&secret, &plan, index, hosts.len(), tls));
    let [heartbeat_streams, data_streams] = mesh::connect(&hosts, listener, credentials, timeout)?;
    let start_error = |error: std::io::Error| Diagnostic::new(format!("cannot start the cluster: {error}"));
    let detector =
        FailureDetector::start(hosts, index, heartbeat_streams, data_streams.clone(), on_loss).map_err(start_error)?;
    before_timely(&detector);
    Link::start(index, data_streams, detector, on_wake, shares_sinks).map_err(start_error)
}
