//! Retrying a service that has gone away, with backoff, and notifying the user from whichever thread finds it gone.

use std::fmt::Display;
use std::sync::{OnceLock, mpsc};
use std::time::{Duration, Instant};

use super::{IoError, caller};

/// How long a service may take to answer at all.
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(7);

const FIRST_BACKOFF: Duration = Duration::from_millis(50);
const MAX_BACKOFF: Duration = Duration::from_secs(2);
const NOTIFY_EVERY: Duration = Duration::from_secs(15);

type Listener = Box<dyn Fn(&str) + Send + Sync>;

/// Process-wide, because it stands for the process's one standard error. Only the command line sets it, for its one
/// program. The Rust API is told through [`caller`], so nothing passes from one engine to another.
static LISTENER: OnceLock<Listener> = OnceLock::new();

/// Has notes about outages shown. Only the first call counts.
pub fn set_listener(listener: impl Fn(&str) + Send + Sync + 'static) {
    LISTENER.get_or_init(|| Box::new(listener));
}

/// Tells the user something about a service, where there is a user to tell.
pub fn notify(message: &str) {
    if let Some(caller) = caller::current() {
        (caller.on_outage)(message);
    } else if let Some(listener) = LISTENER.get() {
        listener(message);
    }
}

/// The state of one client's retries. The default is that the service is up.
#[derive(Default)]
pub struct Outage {
    backoff: Duration,
    notified_at: Option<Instant>,
}

impl Outage {
    /// Notifies the user, unless that was done lately. It does not wait, and so suits a client that retries by itself.
    pub fn note(&mut self, cause: &dyn Display) {
        if self.notified_at.is_none_or(|at| at.elapsed() > NOTIFY_EVERY) {
            self.notified_at = Some(Instant::now());
            notify(&format!("{cause}; retrying"));
        }
    }

    /// Notes the cause, and sleeps before the next try, for twice as long each time. It fails only if the run is cancelled.
    pub fn wait(&mut self, cause: &dyn Display) -> Result<(), IoError> {
        caller::check_cancelled()?;
        self.note(cause);
        self.backoff = (2 * self.backoff).clamp(FIRST_BACKOFF, MAX_BACKOFF);
        std::thread::sleep(self.backoff);
        caller::check_cancelled()
    }

    pub fn is_ongoing(&self) -> bool {
        self.notified_at.is_some()
    }

    /// Notifies the user that the service is back, if it had gone.
    pub fn end(&mut self, service: &dyn Display) {
        if self.is_ongoing() {
            notify(&format!("{service} answers again"));
        }
        *self = Outage::default();
    }
}

/// Connects on another thread, and gives up with `None` after the timeout.
///
/// The clients' own timeouts cover neither looking up a name nor a server that accepts and then stays silent.
pub fn connect_with_timeout<T: Send + 'static>(
    timeout: Duration,
    connect: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    let (sender, receiver) = mpsc::channel();
    std::thread::Builder::new().name("connect".into()).spawn(move || sender.send(connect()).ok()).ok()?;
    receiver.recv_timeout(timeout).ok()
}
