//! What the threads of a process hold of the cluster: they send rows, meet the others at barriers, and take what has come.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::Thread;
use std::time::Duration;

use arrow::buffer::Buffer;
use parking_lot::{Condvar, Mutex};

use super::mesh::Streams;
use super::message::{Kind, Label, Message};
use super::watch::Watch;
use super::worker::{self, Command, Recipient};
use crate::compute::ipc;
use crate::data::{Rows, Share};
use crate::spill::{Kept, Memory};
use crate::support::diagnostic::Diagnostic;

/// Timely has no backpressure. So a sender waits while this much is on its way, to all others together, and a receiver
/// signs for rows only once they are within its memory limit or on its disk.
const WINDOW_BYTES: u64 = 16 << 20;
const LEAST_WINDOW_BYTES: u64 = 256 << 10;
/// How long the others get to close their connections, at the end.
const PARTING_TIME: Duration = Duration::from_secs(2);

pub struct Link {
    pub share: Share,
    /// `None` only while it is dropped.
    commands: Option<Sender<Command>>,
    worker: Thread,
    has_ended: Mutex<Receiver<()>>,
    inbox: Arc<Inbox>,
    barriers: AtomicU64,
    watch: Watch,
}

#[derive(Clone, Copy)]
pub enum Audience {
    All,
    ProcessZero,
}

struct Inbox {
    share: Share,
    state: Mutex<State>,
    changed: Condvar,
    on_nudge: Box<dyn Fn(bool) + Send + Sync>,
}

struct State {
    barriers: u64,
    /// By barrier and sender.
    notes: BTreeMap<(u64, usize), Vec<u8>>,
    /// By barrier: the earliest step in which a process has failed on its way there, and that process.
    alarms: BTreeMap<u64, (u64, usize)>,
    /// By slot.
    rows: BTreeMap<u32, Vec<(Label, Kept)>>,
    /// Why some could not be kept.
    failure: Option<Diagnostic>,
    memory: Memory,
    /// By process: the bytes that it has yet to sign for, and those that this one has.
    unsigned: Vec<u64>,
    owed: Vec<u64>,
}

impl Inbox {
    fn window(&self) -> u64 {
        (WINDOW_BYTES / self.share.count as u64).max(LEAST_WINDOW_BYTES)
    }

    fn keep(&self, from: usize, label: Label, bytes: Vec<u8>) -> Option<Message> {
        let (len, memory) = (bytes.len() as u64, self.state.lock().memory.clone());
        let damaged = |error| Diagnostic::new(format!("the rows from process {from} are damaged: {error}"));
        let kept = ipc::decode(Buffer::from_vec(bytes)).map_err(damaged).and_then(|rows| memory.keep(&rows));
        let state = &mut *self.state.lock();
        match kept {
            Ok(kept) => state.rows.entry(label.slot).or_default().push((label, kept)),
            Err(error) => state.failure = Some(error),
        }
        state.owed[from] += len;
        let receipt =
            (state.owed[from] > self.window() / 4).then(|| Kind::Receipt(std::mem::take(&mut state.owed[from])))?;
        Some(Message::new(self.share.index, from, &receipt, Vec::new()))
    }
}

impl Recipient for Arc<Inbox> {
    fn receive(&self, parcel: Message) -> Option<Message> {
        match parcel.open() {
            (from, Kind::Rows(label), bytes) => return self.keep(from, label, bytes),
            (from, Kind::Note(barrier), bytes) => _ = self.state.lock().notes.insert((barrier, from), bytes),
            (from, Kind::Receipt(bytes), _) => {
                self.state.lock().unsigned[from] -= bytes;
                self.changed.notify_all();
            }
            (from, Kind::Alarm { barrier, step }, _) => {
                let mut state = self.state.lock();
                let earliest = state.alarms.entry(barrier).or_insert((step, from));
                *earliest = (step, from).min(*earliest);
            }
            (_, Kind::Nudge(stops), _) => (self.on_nudge)(stops),
        }
        None
    }

    fn passed(&self, barriers: u64) {
        if std::mem::replace(&mut self.state.lock().barriers, barriers) != barriers {
            self.changed.notify_all();
        }
    }
}

impl Link {
    pub(super) fn start(
        index: usize,
        streams: Streams,
        watch: Watch,
        on_nudge: Box<dyn Fn(bool) + Send + Sync>,
    ) -> io::Result<Link> {
        let (share, none) = (Share { index, count: streams.len() }, vec![0; streams.len()]);
        let (notes, rows, memory) = (BTreeMap::new(), BTreeMap::new(), Memory::new(usize::MAX, 1));
        let state = State {
            barriers: 0,
            notes,
            alarms: BTreeMap::new(),
            rows,
            failure: None,
            memory,
            unsigned: none.clone(),
            owed: none,
        };
        let inbox = Arc::new(Inbox { share, state: Mutex::new(state), changed: Condvar::new(), on_nudge });
        let ((commands, given), (is_running, has_ended), recipient) = (channel(), channel::<()>(), inbox.clone());
        let work = move || {
            let _is_running = is_running;
            worker::run(index, streams, &given, recipient).expect("timely can start its threads");
        };
        let worker = std::thread::Builder::new().name("timely:worker".into()).spawn(work)?.thread().clone();
        Ok(Link {
            share,
            commands: Some(commands),
            worker,
            has_ended: Mutex::new(has_ended),
            inbox,
            barriers: AtomicU64::new(0),
            watch,
        })
    }

    /// If the worker is gone, the watch is about to end the process.
    fn command(&self, command: Command) {
        self.commands.as_ref().and_then(|commands| commands.send(command).ok());
        self.worker.unpark();
    }

    fn post(&self, to: usize, kind: &Kind, bytes: Vec<u8>) {
        self.command(Command::Send(Message::new(self.share.index, to, kind, bytes)));
    }

    /// From now on, the rows that come count against this memory. Any that a failed batch has left are dropped.
    pub fn keep_rows_in(&self, memory: &Memory) {
        let state = &mut *self.inbox.state.lock();
        (state.memory, state.rows, state.failure) = (memory.clone(), BTreeMap::new(), None);
    }

    /// Gives their size on the wire.
    pub fn send(&self, to: usize, label: Label, rows: &Rows) -> Result<u64, Diagnostic> {
        let bytes =
            ipc::encode(rows).map_err(|error| Diagnostic::new(format!("cannot send rows to process {to}: {error}")))?;
        let (len, mut state) = (bytes.len() as u64, self.inbox.state.lock());
        self.inbox.changed.wait_while(&mut state, |state| state.unsigned[to] > self.inbox.window());
        state.unsigned[to] += len;
        drop(state);
        self.post(to, &Kind::Rows(label), bytes);
        Ok(len)
    }

    /// Waits until every process has come to its barrier of the same number. Gives the others' notes, by process.
    pub fn barrier(&self, note: Option<(Audience, Vec<u8>)>) -> Vec<(usize, Vec<u8>)> {
        let number = self.barriers.fetch_add(1, Relaxed);
        if let Some((audience, note)) = note {
            let hearers = if let Audience::All = audience { self.share.count } else { 1 };
            (0..hearers)
                .filter(|&to| to != self.share.index)
                .for_each(|to| self.post(to, &Kind::Note(number), note.clone()));
        }
        self.command(Command::Advance);
        let mut state = self.inbox.state.lock();
        self.inbox.changed.wait_while(&mut state, |state| state.barriers <= number);
        state.alarms.remove(&number);
        let later = state.notes.split_off(&(number + 1, 0));
        std::mem::replace(&mut state.notes, later).into_iter().map(|((_, from), note)| (from, note)).collect()
    }

    /// Tells the others that this process has failed, before they come to the next barrier.
    pub fn raise_alarm(&self, step: usize) {
        let alarm = Kind::Alarm { barrier: self.barriers.load(Relaxed), step: step as u64 };
        (0..self.share.count).filter(|&to| to != self.share.index).for_each(|to| self.post(to, &alarm, Vec::new()));
    }

    /// Whether another has failed in an earlier step, or in this one with earlier rows.
    pub fn has_alarm_before(&self, step: usize) -> bool {
        let state = self.inbox.state.lock();
        state.alarms.get(&self.barriers.load(Relaxed)).is_some_and(|&alarm| alarm < (step as u64, self.share.index))
    }

    /// All that was sent to this slot before the last barrier.
    pub fn take(&self, slot: u32) -> Result<Vec<(Label, Kept)>, Diagnostic> {
        let state = &mut *self.inbox.state.lock();
        state.failure.take().map_or_else(|| Ok(state.rows.remove(&slot).unwrap_or_default()), Err)
    }

    /// Wakes process 0, or asks it to stop, at any time.
    pub fn nudge(&self, stops: bool) {
        self.post(0, &Kind::Nudge(stops), Vec::new());
    }
}

/// The processes must have agreed to end. After a panic they have not, and find this one lost.
impl Drop for Link {
    fn drop(&mut self) {
        if std::thread::panicking() {
            return std::mem::forget(self.commands.take());
        }
        self.watch.end();
        self.commands = None;
        self.worker.unpark();
        let _ = self.has_ended.get_mut().recv_timeout(PARTING_TIME);
    }
}
