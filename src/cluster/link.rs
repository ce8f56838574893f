//! A process's handle on the cluster. With it any thread sends rows, waits at barriers, and takes the rows that have come.
//!
//! Timely has no backpressure, so this adds flow control as TCP does. A sender blocks while a window of its bytes is
//! unacknowledged, and a receiver acknowledges rows only once they are within its memory limit or on its disk.

use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, OnceLock};
use std::thread::Thread;
use std::time::Duration;

use arrow::buffer::Buffer;
use parking_lot::{Condvar, Mutex};

use super::failure_detector::FailureDetector;
use super::mesh::PeerStreams;
use super::message::{Message, MessageKind, MorselHeader};
use super::requests::Peers;
use super::worker::{self, MessageHandler, WorkerCommand};
use super::{LEADER, WakeHandler};
use crate::compute::ipc;
use crate::data::{Rows, Share};
use crate::spill::{MemoryPool, SpillableRows};
use crate::support::diagnostic::Diagnostic;

/// The windows towards all other processes together, and the least that one of them may be.
const TOTAL_WINDOW_BYTES: u64 = 16 << 20;
const MIN_WINDOW_BYTES: u64 = 256 << 10;
/// How long the other processes get to close their connections, at the end.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Link {
    /// This process's index, and the number of processes.
    pub share: Share,
    /// Whether every process writes to the directories of the sinks.
    pub shares_sinks: bool,
    pub peers: Arc<Peers>,
    outbox: Arc<Outbox>,
    /// Nothing is sent on it. It disconnects when the worker has ended.
    worker_exit: Mutex<Receiver<()>>,
    inbox: Arc<Inbox>,
    /// The number of the barrier that this process will come to next.
    next_barrier: AtomicU64,
    detector: FailureDetector,
}

#[derive(Clone, Copy)]
pub enum Recipients {
    All,
    Leader,
}

/// Hands commands to the worker.
pub struct Outbox {
    index: usize,
    /// `None` once the link is dropped.
    commands: Mutex<Option<Sender<WorkerCommand>>>,
    worker: OnceLock<Thread>,
}

impl Outbox {
    fn command(&self, command: WorkerCommand) {
        if let Some(commands) = &*self.commands.lock() {
            // If the worker is gone, the failure detector is about to end the process.
            let _ = commands.send(command);
        }
        self.wake_worker();
    }

    pub fn send(&self, to: usize, kind: &MessageKind, body: Vec<u8>) {
        self.command(WorkerCommand::Send(Message::new(self.index, to, kind, body)));
    }

    fn wake_worker(&self) {
        self.worker.wait().unpark();
    }
}

/// What the worker has received, for the other threads to take.
struct Inbox {
    share: Share,
    state: Mutex<InboxState>,
    /// Is notified when a barrier is passed or bytes are acknowledged.
    changed: Condvar,
    on_wake: WakeHandler,
    peers: Arc<Peers>,
}

struct InboxState {
    passed_barriers: u64,
    /// By barrier and sender.
    payloads: BTreeMap<(u64, usize), Vec<u8>>,
    /// By barrier: the earliest vertex at which a process has failed on its way there, and that process.
    failures: BTreeMap<u64, (u64, usize)>,
    /// By the vertex that they are for.
    rows: BTreeMap<u32, Vec<(MorselHeader, SpillableRows)>>,
    /// Why some rows that came could not be held.
    error: Option<Diagnostic>,
    memory: MemoryPool,
    /// By process: the bytes sent to it that it has yet to acknowledge.
    unacked_sent: Vec<u64>,
    /// By process: the bytes received from it that this process has yet to acknowledge.
    unacked_received: Vec<u64>,
}

impl Inbox {
    fn new(share: Share, on_wake: WakeHandler, peers: Arc<Peers>) -> Inbox {
        let state = InboxState {
            passed_barriers: 0,
            payloads: BTreeMap::new(),
            failures: BTreeMap::new(),
            rows: BTreeMap::new(),
            error: None,
            memory: MemoryPool::new(usize::MAX, 1),
            unacked_sent: vec![0; share.count],
            unacked_received: vec![0; share.count],
        };
        Inbox { share, state: Mutex::new(state), changed: Condvar::new(), on_wake, peers }
    }

    fn window_bytes(&self) -> u64 {
        (TOTAL_WINDOW_BYTES / self.share.count as u64).max(MIN_WINDOW_BYTES)
    }

    /// Holds rows until their vertex takes them. Returns an acknowledgement, if enough has come to be worth one.
    fn receive_rows(&self, sender: usize, header: MorselHeader, bytes: Vec<u8>) -> Option<Message> {
        let len = bytes.len() as u64;
        let memory = self.state.lock().memory.clone();
        let held = match ipc::decode(Buffer::from_vec(bytes)) {
            Ok(rows) => memory.hold(&rows),
            Err(error) => Err(Diagnostic::new(format!("the rows from process {sender} are damaged: {error}"))),
        };
        let mut state = self.state.lock();
        match held {
            Ok(rows) => state.rows.entry(header.vertex).or_default().push((header, rows)),
            Err(error) => state.error = Some(error),
        }
        state.unacked_received[sender] += len;
        if state.unacked_received[sender] <= self.window_bytes() / 4 {
            return None;
        }
        let ack = MessageKind::Ack { bytes: std::mem::take(&mut state.unacked_received[sender]) };
        Some(Message::new(self.share.index, sender, &ack, Vec::new()))
    }
}

impl MessageHandler for Arc<Inbox> {
    fn receive(&self, message: Message) -> Option<Message> {
        let (sender, kind, body) = message.decode();
        match kind {
            MessageKind::Rows(header) => return self.receive_rows(sender, header, body),
            MessageKind::BarrierPayload { barrier } => {
                self.state.lock().payloads.insert((barrier, sender), body);
            }
            MessageKind::Ack { bytes } => {
                self.state.lock().unacked_sent[sender] -= bytes;
                self.changed.notify_all();
            }
            MessageKind::Failed { barrier, vertex } => {
                let mut state = self.state.lock();
                let earliest = state.failures.entry(barrier).or_insert((vertex, sender));
                *earliest = (vertex, sender).min(*earliest);
            }
            MessageKind::Wake { stops } => (self.on_wake)(stops),
            MessageKind::Request { id } => self.peers.receive_request(sender, id, body),
            MessageKind::Reply { id } => self.peers.receive_reply(id, body),
        }
        None
    }

    fn set_passed_barriers(&self, count: u64) {
        let previous = std::mem::replace(&mut self.state.lock().passed_barriers, count);
        if count != previous {
            self.changed.notify_all();
        }
    }
}

impl Link {
    pub(super) fn start(
        index: usize,
        streams: PeerStreams,
        detector: FailureDetector,
        on_wake: WakeHandler,
        shares_sinks: bool,
    ) -> io::Result<Link> {
        let share = Share { index, count: streams.len() };
        let (commands, command_receiver) = channel();
        let outbox = Arc::new(Outbox { index, commands: Mutex::new(Some(commands)), worker: OnceLock::new() });
        let peers = Arc::new(Peers::new(share, outbox.clone()));
        let inbox = Arc::new(Inbox::new(share, on_wake, peers.clone()));
        let (exit_guard, worker_exit) = channel::<()>();
        let handler = inbox.clone();
        let worker = std::thread::Builder::new().name("timely:worker".into()).spawn(move || {
            let _exit_guard = exit_guard;
            worker::run(index, streams, &command_receiver, handler).expect("timely can start its threads");
        })?;
        outbox.worker.get_or_init(|| worker.thread().clone());
        Ok(Link {
            share,
            shares_sinks,
            peers,
            outbox,
            worker_exit: Mutex::new(worker_exit),
            inbox,
            next_barrier: AtomicU64::new(0),
            detector,
        })
    }

    pub fn is_leader(&self) -> bool {
        self.share.index == LEADER
    }

    /// Sends a message to each of the recipients but this process.
    fn send_to_each(&self, recipients: Recipients, kind: &MessageKind, body: &[u8]) {
        let processes = match recipients {
            Recipients::All => 0..self.share.count,
            Recipients::Leader => LEADER..LEADER + 1,
        };
        for process in processes.filter(|&process| process != self.share.index) {
            self.outbox.send(process, kind, body.to_vec());
        }
    }

    /// Drops any rows that a failed batch has left. From now on, the rows that come count against this memory.
    pub fn reset_inbox(&self, memory: &MemoryPool) {
        let mut state = self.inbox.state.lock();
        state.memory = memory.clone();
        state.rows.clear();
        state.error = None;
    }

    /// Blocks while the window towards that process is full. Returns the rows' size on the wire.
    pub fn send_rows(&self, to: usize, header: MorselHeader, rows: &Rows) -> Result<u64, Diagnostic> {
        let body =
            ipc::encode(rows).map_err(|error| Diagnostic::new(format!("cannot send rows to process {to}: {error}")))?;
        let len = body.len() as u64;
        let mut state = self.inbox.state.lock();
        self.inbox.changed.wait_while(&mut state, |state| state.unacked_sent[to] > self.inbox.window_bytes());
        state.unacked_sent[to] += len;
        drop(state);
        self.outbox.send(to, &MessageKind::Rows(header), body);
        Ok(len)
    }

    /// All the rows that were sent to this vertex before the last barrier.
    pub fn take_rows(&self, vertex: u32) -> Result<Vec<(MorselHeader, SpillableRows)>, Diagnostic> {
        let mut state = self.inbox.state.lock();
        match state.error.take() {
            Some(error) => Err(error),
            None => Ok(state.rows.remove(&vertex).unwrap_or_default()),
        }
    }

    /// Sends a payload, if one is given, and waits until every process has come to its barrier of the same number.
    /// Returns the payloads that were sent to this process, each with its sender and in that order.
    pub fn barrier(&self, payload: Option<(Recipients, Vec<u8>)>) -> Vec<(usize, Vec<u8>)> {
        let barrier = self.next_barrier.fetch_add(1, Relaxed);
        if let Some((recipients, payload)) = payload {
            self.send_to_each(recipients, &MessageKind::BarrierPayload { barrier }, &payload);
        }
        self.outbox.command(WorkerCommand::ReachBarrier);
        let mut state = self.inbox.state.lock();
        self.inbox.changed.wait_while(&mut state, |state| state.passed_barriers <= barrier);
        state.failures.remove(&barrier);
        // A quicker process may have sent its payload for the next barrier already.
        let for_later_barriers = state.payloads.split_off(&(barrier + 1, 0));
        let payloads = std::mem::replace(&mut state.payloads, for_later_barriers);
        payloads.into_iter().map(|((_, sender), payload)| (sender, payload)).collect()
    }

    /// Tells the others at once that this process has failed at this vertex, so that they need not work on to the barrier.
    pub fn announce_failure(&self, vertex: usize) {
        let failed = MessageKind::Failed { barrier: self.next_barrier.load(Relaxed), vertex: vertex as u64 };
        self.send_to_each(Recipients::All, &failed, &[]);
    }

    /// Whether another process has failed at an earlier vertex, or at this one with a lower index and so earlier rows.
    pub fn has_failure_before(&self, vertex: usize) -> bool {
        let state = self.inbox.state.lock();
        let earliest = state.failures.get(&self.next_barrier.load(Relaxed));
        earliest.is_some_and(|&failure| failure < (vertex as u64, self.share.index))
    }

    /// Wakes the leader, and with `stops` asks it to stop the run. A follower may call this at any time.
    pub fn wake_leader(&self, stops: bool) {
        self.outbox.send(LEADER, &MessageKind::Wake { stops }, Vec::new());
    }
}

/// The processes must have agreed to end. After a panic they have not, and the others find this one lost.
impl Drop for Link {
    fn drop(&mut self) {
        if std::thread::panicking() {
            // If the channel closed, the worker would tell the others that this process has passed every barrier.
            std::mem::forget(self.outbox.commands.lock().take());
            return;
        }
        self.detector.stop();
        self.peers.close();
        *self.outbox.commands.lock() = None;
        self.outbox.wake_worker();
        let _ = self.worker_exit.get_mut().recv_timeout(SHUTDOWN_TIMEOUT);
    }
}
