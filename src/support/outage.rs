//! Waiting for a service that has gone away, and telling the user so, from whichever thread finds it gone.

use std::sync::{OnceLock, mpsc};
use std::time::{Duration, Instant};

/// How long a service may take to answer at all.
pub const CONNECT_TIME: Duration = Duration::from_secs(7);

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
const TOLD_EVERY: Duration = Duration::from_secs(15);

static LISTENER: OnceLock<fn(&str)> = OnceLock::new();

/// Without this nothing is told, as befits a library.
pub fn tell_through(listener: fn(&str)) {
    LISTENER.get_or_init(|| listener);
}

fn tell(message: &str) {
    LISTENER.get().inspect(|listener| listener(message));
}

#[derive(Default)]
pub struct Outage {
    pause: Duration,
    told_at: Option<Instant>,
}

impl Outage {
    /// For a client that retries by itself.
    pub fn note(&mut self, trouble: &dyn std::fmt::Display) {
        if self.told_at.is_none_or(|at| at.elapsed() > TOLD_EVERY) {
            self.told_at = Some(Instant::now());
            tell(&format!("{trouble}; retrying"));
        }
    }

    /// Pauses before the next try, for twice as long each time.
    pub fn wait(&mut self, trouble: &dyn std::fmt::Display) {
        self.note(trouble);
        self.pause = (2 * self.pause).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        std::thread::sleep(self.pause);
    }

    pub fn is_going_on(&self) -> bool {
        self.told_at.is_some()
    }

    /// Does nothing unless there was trouble.
    pub fn end(&mut self, service: &dyn std::fmt::Display) {
        if std::mem::take(self).told_at.is_some() {
            tell(&format!("{service} answers again"));
        }
    }
}

/// `None` after [`CONNECT_TIME`]. The clients' own limits leave out looking up a name, or a server that stays silent.
pub fn in_time<T: Send + 'static>(connect: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    let (sender, answer) = mpsc::channel();
    std::thread::Builder::new().name("connect".into()).spawn(move || sender.send(connect()).ok()).ok()?;
    answer.recv_timeout(CONNECT_TIME).ok()
}

/// Calls a function now and then on a thread of its own, until it is dropped.
pub struct Ticker {
    _alive: mpsc::Sender<()>,
}

impl Ticker {
    pub fn start(period: Duration, mut tick: impl FnMut() + Send + 'static) -> std::io::Result<Ticker> {
        let (alive, dropped) = mpsc::channel();
        std::thread::Builder::new().name("ticker".into()).spawn(move || {
            while dropped.recv_timeout(period) == Err(mpsc::RecvTimeoutError::Timeout) {
                tick();
            }
        })?;
        Ok(Ticker { _alive: alive })
    }
}
