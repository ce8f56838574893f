//! Requests from one process to another, outside the barriers. Any thread may ask at any time, and threads of their own answer.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, Sender, channel};

use parking_lot::Mutex;

use super::link::Outbox;
use super::message::MessageKind;
use crate::data::Share;

/// One request may wait long for a store that is away, and must not hold up the others.
const ANSWERING_THREADS: usize = 4;

/// Turns the body of a request into that of its reply.
pub type RequestHandler = Arc<dyn Fn(Vec<u8>) -> Vec<u8> + Send + Sync>;
type Work = Box<dyn FnOnce() + Send>;

pub struct Peers {
    pub share: Share,
    outbox: Arc<Outbox>,
    next_id: AtomicU64,
    /// By id. `None` once the link is closed.
    waiting: Mutex<Option<HashMap<u64, Sender<Vec<u8>>>>>,
    /// With the queue of the threads that answer.
    handler: Mutex<Option<(RequestHandler, Sender<Work>)>>,
}

/// A reply that is on its way. It may be dropped.
pub struct Reply(Receiver<Vec<u8>>);

impl Reply {
    /// `None` if the run has ended. It is empty if the other process answers no requests.
    pub fn wait(self) -> Option<Vec<u8>> {
        self.0.recv().ok()
    }
}

impl Peers {
    pub(super) fn new(share: Share, outbox: Arc<Outbox>) -> Peers {
        let waiting = Mutex::new(Some(HashMap::new()));
        Peers { share, outbox, next_id: AtomicU64::new(0), waiting, handler: Mutex::default() }
    }

    pub fn request(&self, to: usize, body: Vec<u8>) -> Reply {
        let (id, (sender, receiver)) = (self.next_id.fetch_add(1, Relaxed), channel());
        if let Some(waiting) = &mut *self.waiting.lock() {
            waiting.insert(id, sender);
        }
        self.outbox.send(to, &MessageKind::Request { id }, body);
        Reply(receiver)
    }

    /// The handler gets the requests that come from now on, in place of any earlier one.
    pub fn answer_with(&self, handler: RequestHandler) -> io::Result<()> {
        let (queue, work) = channel::<Work>();
        let work = Arc::new(Mutex::new(work));
        for _ in 0..ANSWERING_THREADS {
            let work = work.clone();
            let next = move || work.lock().recv().ok();
            std::thread::Builder::new()
                .name("timely:answer".into())
                .spawn(move || std::iter::from_fn(next).for_each(|work| work()))?;
        }
        *self.handler.lock() = Some((handler, queue));
        Ok(())
    }

    pub(super) fn receive_request(&self, sender: usize, id: u64, body: Vec<u8>) {
        let Some((handler, queue)) = self.handler.lock().clone() else {
            return self.outbox.send(sender, &MessageKind::Reply { id }, Vec::new());
        };
        let outbox = self.outbox.clone();
        let _ = queue.send(Box::new(move || outbox.send(sender, &MessageKind::Reply { id }, handler(body))));
    }

    pub(super) fn receive_reply(&self, id: u64, body: Vec<u8>) {
        if let Some(sender) = self.waiting.lock().as_mut().and_then(|waiting| waiting.remove(&id)) {
            let _ = sender.send(body);
        }
    }

    pub(super) fn close(&self) {
        *self.waiting.lock() = None;
        let handler = self.handler.lock().take();
        drop(handler);
    }
}
