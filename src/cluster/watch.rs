//! Notices a process that has died, is paused or is cut off, and makes sure that all the others name the same one.
//!
//! To timely, the first is a panic and the others are a hang. So each two processes have a connection of their own for
//! heartbeats, on which one that gives up also passes on whom it blames.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Once, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use super::Hosts;
use super::mesh::Streams;
use crate::support::outage::Ticker;

const HEARTBEAT: Duration = Duration::from_millis(500);
const SILENCE: Duration = Duration::from_secs(8);
/// Before it ends, a process gives the others this long to hear whom it blames. They would otherwise blame it.
const GRACE: Duration = Duration::from_millis(250);
/// In place of the number of a process to blame.
const ALIVE: u32 = u32::MAX;

/// For the hook that hears of timely's panics.
static LATEST: Mutex<Weak<Watched>> = Mutex::new(Weak::new());

pub struct Watch {
    watched: Arc<Watched>,
    _heartbeat: Ticker,
}

struct Watched {
    hosts: Hosts,
    index: usize,
    streams: Streams,
    /// Once it is set, no loss is told of.
    is_over: AtomicBool,
    on_loss: Box<dyn Fn(&str) + Send + Sync>,
}

impl Watch {
    pub fn start(
        hosts: Hosts,
        index: usize,
        streams: Streams,
        on_loss: Box<dyn Fn(&str) + Send + Sync>,
    ) -> io::Result<Watch> {
        let watched = Arc::new(Watched { hosts, index, streams, is_over: AtomicBool::new(false), on_loss });
        for (process, stream) in watched.streams.iter().enumerate() {
            let (Some(stream), watched) = (stream, watched.clone()) else { continue };
            stream.set_write_timeout(Some(HEARTBEAT))?;
            std::thread::Builder::new().name("watch".into()).spawn(move || watched.listen_to(process))?;
        }
        *LATEST.lock() = Arc::downgrade(&watched);
        take_timely_panics();
        watched.tell_all(ALIVE);
        let beating = watched.clone();
        Ok(Watch { watched, _heartbeat: Ticker::start(HEARTBEAT, move || beating.tell_all(ALIVE))? })
    }

    /// The processes have agreed to end.
    pub fn end(&self) {
        self.watched.is_over.store(true, SeqCst);
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.end();
        self.watched.streams.iter().flatten().for_each(|stream| _ = stream.shutdown(Shutdown::Both));
    }
}

impl Watched {
    fn tell_all(&self, word: u32) {
        self.streams.iter().flatten().for_each(|mut stream| _ = stream.write_all(&word.to_le_bytes()));
    }

    fn listen_to(&self, process: usize) {
        let Some(mut stream) = self.streams[process].as_ref() else { return };
        // It may still be connecting to others, and does not beat until it has.
        let mut patience = super::mesh::START_TIME + SILENCE;
        loop {
            let mut word = [0; 4];
            let read = stream.set_read_timeout(Some(patience)).and_then(|()| stream.read_exact(&mut word));
            match read.map(|()| u32::from_le_bytes(word)).map_err(|error| error.kind()) {
                Ok(ALIVE) => patience = SILENCE,
                Ok(blamed) if blamed as usize == self.index => {
                    return self.lose(self.index, "is this one: it was paused or cut off, and the others gave it up");
                }
                Ok(blamed) => {
                    return self.lose(
                        (blamed as usize).min(self.hosts.len() - 1),
                        &format!("was lost, as process {process} found"),
                    );
                }
                Err(io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut) => {
                    return self.lose(process, &format!("has not been heard from for {} s", patience.as_secs()));
                }
                Err(_) => return self.lose(process, "has died, or its connection was closed"),
            }
        }
    }

    fn lose(&self, process: usize, how: &str) {
        if !self.is_over.swap(true, SeqCst) {
            self.tell_all(process as u32);
            std::thread::sleep(GRACE);
            (self.on_loss)(&format!("{} {how}", self.hosts.name(process)));
        }
    }
}

/// Timely's threads panic when a connection breaks. The watch has nearly always seen why, and knows best whom to blame.
fn take_timely_panics() {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            let thread = std::thread::current();
            let Some(role) = thread.name().and_then(|name| name.strip_prefix("timely:")) else { return report(panic) };
            let Some(watched) = LATEST.lock().upgrade() else { return };
            std::thread::sleep(4 * GRACE);
            match role.split_once('-').and_then(|(_, process)| process.parse().ok()) {
                Some(process) => watched.lose(process, "has lost its connection"),
                None => watched.lose(watched.index, &format!("has failed: {panic}")),
            }
        }));
    });
}
