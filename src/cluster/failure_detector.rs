//! Notices a process that has died, is paused or is cut off, and makes sure that all the others name the same one.
//!
//! To timely, the first is a panic and the others are a hang. So each two processes have a connection of their own for
//! heartbeats. A heartbeat is one word: [`ALIVE`], or else the index of the process that its sender has found lost.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use super::mesh::{PeerStreams, START_TIMEOUT};
use super::{Hosts, LossHandler};
use crate::support::Ticker;

const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(500);
const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(8);
/// Before it exits, a process gives the others this long to read which one was lost. They would otherwise blame it.
const GRACE_PERIOD: Duration = Duration::from_millis(250);
const ALIVE: u32 = u32::MAX;

pub struct FailureDetector {
    peers: Arc<Peers>,
    _heartbeat: Ticker,
}

struct Peers {
    hosts: Hosts,
    own_index: usize,
    streams: PeerStreams,
    data_streams: PeerStreams,
    /// Once this is set, no loss is reported: one has been already, or the processes have agreed to end.
    is_stopped: AtomicBool,
    on_loss: LossHandler,
}

impl FailureDetector {
    pub fn start(
        hosts: Hosts,
        own_index: usize,
        streams: PeerStreams,
        data_streams: PeerStreams,
        on_loss: LossHandler,
    ) -> io::Result<FailureDetector> {
        let peers =
            Arc::new(Peers { hosts, own_index, streams, data_streams, is_stopped: AtomicBool::new(false), on_loss });
        for (process, stream) in peers.streams.iter().enumerate() {
            let Some(stream) = stream else { continue };
            stream.socket.set_write_timeout(Some(HEARTBEAT_INTERVAL))?;
            let peers = peers.clone();
            std::thread::Builder::new().name("watch".into()).spawn(move || peers.monitor(process))?;
        }
        peers.broadcast(ALIVE);
        let sender = peers.clone();
        let heartbeat = Ticker::start(HEARTBEAT_INTERVAL, move || sender.broadcast(ALIVE))?;
        Ok(FailureDetector { peers, _heartbeat: heartbeat })
    }

    /// Timely's threads panic when a connection breaks. This turns such a panic into the loss of a process, and leaves
    /// any other panic to the hook that was set before.
    ///
    /// A hook is process-wide and stays for good, so only the command line, which has one cluster, may install it.
    pub fn install_panic_hook(&self) {
        let peers = Arc::downgrade(&self.peers);
        let previous_hook = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            let thread = std::thread::current();
            let Some(role) = thread.name().and_then(|name| name.strip_prefix("timely:")) else {
                return previous_hook(panic);
            };
            let Some(peers) = peers.upgrade() else { return };
            // The heartbeats have nearly always shown the cause too, and know best whom to blame. So they get to go first.
            std::thread::sleep(4 * GRACE_PERIOD);
            // A thread that serves a connection is named after the process at its other end, as in `timely:recv-2`.
            match role.split_once('-').and_then(|(_, process)| process.parse().ok()) {
                Some(process) => peers.report_loss(process, "has lost its connection"),
                None => peers.report_loss(peers.own_index, &format!("has failed: {panic}")),
            }
        }));
    }

    /// The processes have agreed to end, so a connection that closes is no longer a loss.
    pub fn stop(&self) {
        self.peers.is_stopped.store(true, SeqCst);
    }
}

impl Drop for FailureDetector {
    fn drop(&mut self) {
        self.stop();
        for stream in self.peers.streams.iter().flatten() {
            let _ = stream.socket.shutdown(Shutdown::Both);
        }
    }
}

impl Peers {
    /// A write that fails is ignored, since the thread that reads from that connection notices too.
    fn broadcast(&self, word: u32) {
        for stream in self.streams.iter().flatten() {
            let _ = stream.clone().write_all(&word.to_le_bytes());
        }
    }

    /// Reads a process's heartbeats until they stop, or until they name a lost process.
    fn monitor(&self, process: usize) {
        let Some(mut stream) = self.streams[process].clone() else { return };
        // The process may still be connecting to others, and sends no heartbeat until it has.
        let mut timeout = START_TIMEOUT + HEARTBEAT_TIMEOUT;
        let (lost, how) = loop {
            let mut word = [0; 4];
            if let Err(error) =
                stream.socket.set_read_timeout(Some(timeout)).and_then(|()| stream.read_exact(&mut word))
            {
                if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut) {
                    break (process, format!("has not been heard from for {} s", timeout.as_secs()));
                }
                break (process, "has died, or its connection was closed".into());
            }
            match u32::from_le_bytes(word) {
                ALIVE => timeout = HEARTBEAT_TIMEOUT,
                lost if lost as usize == self.own_index => {
                    break (self.own_index, "was paused or cut off, and the others have taken it for dead".into());
                }
                lost => {
                    break ((lost as usize).min(self.hosts.len() - 1), format!("was lost, as process {process} found"));
                }
            }
        };
        self.report_loss(lost, &how);
    }

    fn report_loss(&self, process: usize, how: &str) {
        if self.is_stopped.swap(true, SeqCst) {
            return;
        }
        self.broadcast(process as u32);
        // A process that is still connecting must not count on this one. It would start, read of this loss, start again, and
        // pass the loss on to this one's successor in the same way, for ever.
        for stream in self.streams.iter().chain(&self.data_streams).flatten() {
            let _ = stream.socket.shutdown(Shutdown::Write);
        }
        std::thread::sleep(GRACE_PERIOD);
        (self.on_loss)(&format!("{} {how}", self.hosts.name(process)));
    }
}
