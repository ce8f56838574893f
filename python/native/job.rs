//! A call's thread, and the events that it hands to Python.
//!
//! The sender of an event waits until Python asks for the next one, and so has dealt with this one. That is why a batch
//! commits only after the body of the caller's loop, and why a warning that is made an error stops a run before it starts.

use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Once};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use trq::ErrorKind;

use crate::rows::Rows;

/// How often a waiting Python thread looks for signals.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);

/// Python gets a pair of a name and a value.
pub enum Event {
    Warning(String),
    Log(String),
    /// The program is compiled, or waits for its first data.
    Started,
    Batch(Rows),
    /// The job's result, which is its last event.
    Rows(Rows),
    Text(String),
    Failed(Failure),
}

pub struct Failure {
    pub is_program: bool,
    pub message: String,
    /// The exception of a registered function.
    pub cause: Option<PyErr>,
}

impl Failure {
    pub fn of_program(message: &str) -> Failure {
        Failure { is_program: true, message: format!("error: {message}"), cause: None }
    }

    pub fn of_run(message: &str) -> Failure {
        Failure { is_program: false, ..Failure::of_program(message) }
    }
}

impl From<trq::Error> for Failure {
    fn from(error: trq::Error) -> Failure {
        Failure { is_program: error.kind() == ErrorKind::Program, message: error.to_string(), cause: None }
    }
}

/// An event, and a channel whose closing lets its sender go on.
type Envelope = (Event, Sender<()>);

/// The job's side.
#[derive(Clone)]
pub struct Events {
    sender: Sender<Envelope>,
    pub is_cancelled: Arc<AtomicBool>,
    aborted_by: Arc<Mutex<Option<Failure>>>,
}

impl Events {
    /// Returns once Python has dealt with the event, or has cancelled the job.
    pub fn send(&self, event: Event) -> Result<(), &'static str> {
        let (release, released) = channel();
        if !self.is_cancelled.load(SeqCst) && self.sender.send((event, release)).is_ok() {
            let _ = released.recv();
        }
        if self.is_cancelled.load(SeqCst) { Err("the call was cancelled") } else { Ok(()) }
    }

    /// Ends the job with this failure, whatever the program would make of it.
    pub fn abort(&self, failure: Failure) {
        self.aborted_by.lock().get_or_insert(failure);
        self.is_cancelled.store(true, SeqCst);
    }
}

/// Python's side.
#[pyclass(frozen, weakref, module = "trq._native")]
pub struct Job {
    receiver: Mutex<Receiver<Envelope>>,
    /// That of the event that Python has now.
    release: Mutex<Option<Sender<()>>>,
    is_cancelled: Arc<AtomicBool>,
    /// A forked child has a copy of the job, but not its thread.
    process_id: u32,
}

impl Job {
    pub fn start(work: impl FnOnce(&Events) -> Result<Event, Failure> + Send + 'static) -> PyResult<Job> {
        silence_panics();
        let (sender, receiver) = channel();
        let events = Events { sender, is_cancelled: Arc::default(), aborted_by: Arc::default() };
        let is_cancelled = events.is_cancelled.clone();
        std::thread::Builder::new().name("trq".into()).spawn(move || {
            let outcome = catch_panic(|| work(&events));
            let last = match (events.aborted_by.lock().take(), outcome) {
                (Some(failure), _) | (None, Err(failure)) => Event::Failed(failure),
                (None, Ok(result)) => result,
            };
            let _ = events.sender.send((last, channel().0));
        })?;
        Ok(Job {
            receiver: Mutex::new(receiver),
            release: Mutex::default(),
            is_cancelled,
            process_id: std::process::id(),
        })
    }

    fn receive(&self, timeout: Duration) -> Result<Envelope, RecvTimeoutError> {
        if self.process_id != std::process::id() {
            return Err(RecvTimeoutError::Disconnected);
        }
        self.receiver.lock().recv_timeout(timeout)
    }
}

#[pymethods]
impl Job {
    /// Lets the job go on, and waits for its next event. A signal's handler may raise an exception meanwhile.
    fn next(&self, py: Python) -> PyResult<(&'static str, Py<PyAny>)> {
        self.release.lock().take();
        let event = loop {
            match py.detach(|| self.receive(SIGNAL_INTERVAL)) {
                Ok((event, release)) => {
                    *self.release.lock() = Some(release);
                    break event;
                }
                Err(RecvTimeoutError::Timeout) => py.check_signals()?,
                Err(RecvTimeoutError::Disconnected) => break Event::Failed(Failure::of_run("the run was cancelled")),
            }
        };
        Ok(match event {
            Event::Warning(text) => ("warning", text.into_py_any(py)?),
            Event::Log(text) => ("log", text.into_py_any(py)?),
            Event::Started => ("started", py.None()),
            Event::Batch(rows) => ("batch", rows.into_py_any(py)?),
            Event::Rows(rows) => ("result", rows.into_py_any(py)?),
            Event::Text(text) => ("result", text.into_py_any(py)?),
            Event::Failed(Failure { is_program, message, cause }) => {
                ("failure", (is_program, message, cause.map(|cause| cause.into_value(py))).into_py_any(py)?)
            }
        })
    }

    /// Cancels the job, and waits up to this long for it to let go of its files and locks. Says whether it has.
    fn cancel(&self, py: Python, seconds: f64) -> bool {
        self.is_cancelled.store(true, SeqCst);
        self.release.lock().take();
        let deadline = Instant::now() + Duration::from_secs_f64(seconds);
        py.detach(|| {
            loop {
                match self.receive(deadline.saturating_duration_since(Instant::now())) {
                    Ok((Event::Rows(_) | Event::Text(_) | Event::Failed(_), _)) => return true,
                    Ok(_) => {}
                    Err(error) => return error == RecvTimeoutError::Disconnected,
                }
            }
        })
    }
}

/// The flag is set before the fields are dropped, so a batch that Python holds is not committed.
impl Drop for Job {
    fn drop(&mut self) {
        self.is_cancelled.store(true, SeqCst);
    }
}

/// This library has a copy of Rust's standard library to itself, so the hook concerns no other module.
fn silence_panics() {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| panic::set_hook(Box::new(|_| {})));
}

fn catch_panic<T>(work: impl FnOnce() -> Result<T, Failure>) -> Result<T, Failure> {
    panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| {
        let message = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref().copied());
        Err(Failure::of_run(&format!("trq has met a fault of its own: {}", message.unwrap_or("no message"))))
    })
}
