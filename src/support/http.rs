//! Requests to HTTP servers from threads that wait for the answer, and trying again when a server is busy or has gone.

use std::error::Error;
use std::io::{self, ErrorKind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{LazyLock, mpsc};
use std::time::{Duration, Instant};

use reqwest::StatusCode;
use tokio::runtime::{Builder, Runtime};

use super::causes;
use super::outage::{CONNECT_TIMEOUT, Outage};

/// How long a server may be silent within an answer.
pub const READ_TIMEOUT: Duration = Duration::from_secs(30);
const RETRY_FOR: Duration = Duration::from_secs(120);
/// A server that has never answered is more likely a wrong address than an outage.
const RETRY_STRANGER_FOR: Duration = Duration::from_millis(300);
const MAX_WAITING_THREADS: usize = 32;

/// Process-wide, as a pool of threads. It is started by the first request.
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let mut builder = Builder::new_multi_thread();
    builder.thread_name("http").max_blocking_threads(MAX_WAITING_THREADS).enable_all();
    builder.build().expect("the system has threads to spare")
});

/// Why a request failed. It holds nothing of the request, which may have secrets.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct ServerError {
    pub message: String,
    /// `None` if there was no answer.
    pub status: Option<StatusCode>,
}

impl ServerError {
    pub fn refusal(message: impl Into<String>) -> ServerError {
        ServerError { message: message.into(), status: Some(StatusCode::BAD_REQUEST) }
    }

    pub fn of_status(status: StatusCode) -> ServerError {
        ServerError { message: format!("the server answered {status}"), status: Some(status) }
    }

    pub fn unanswered(error: &(dyn Error + 'static)) -> ServerError {
        let cause = causes(error).last().unwrap_or(error);
        ServerError { message: format!("the server cannot be reached ({cause})"), status: None }
    }

    pub fn in_causes<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a ServerError> {
        causes(error).find_map(|cause| cause.downcast_ref())
    }

    pub fn is_not_found(&self) -> bool {
        self.status == Some(StatusCode::NOT_FOUND)
    }

    fn is_transient(&self) -> bool {
        self.status.is_none_or(|status| matches!(status.as_u16(), 408 | 429 | 500 | 502..=504))
    }
}

impl From<reqwest::Error> for ServerError {
    fn from(error: reqwest::Error) -> ServerError {
        match error.status() {
            Some(status) => ServerError::of_status(status),
            None if error.is_builder() => ServerError::refusal("it is no valid URL"),
            None => ServerError::unanswered(&error.without_url()),
        }
    }
}

impl From<ServerError> for io::Error {
    fn from(error: ServerError) -> io::Error {
        io::Error::new(if error.is_not_found() { ErrorKind::NotFound } else { ErrorKind::Other }, error)
    }
}

/// Must be called before any client of TLS is made.
#[expect(deprecated, reason = "the provider with post-quantum algorithms takes long to build")]
pub fn choose_cryptography() {
    // An embedding program may have chosen already.
    let _ = rustls::crypto::ring::default_provider().install_default();
}

pub fn client() -> Result<reqwest::Client, ServerError> {
    static CLIENT: LazyLock<Result<reqwest::Client, ServerError>> = LazyLock::new(|| {
        choose_cryptography();
        let builder = reqwest::Client::builder().user_agent(concat!("trq/", env!("CARGO_PKG_VERSION")));
        let built = builder.connect_timeout(CONNECT_TIMEOUT).read_timeout(READ_TIMEOUT).build();
        built.map_err(|error| ServerError::refusal(super::with_causes(&error)))
    });
    CLIENT.clone()
}

/// Unlike the runtime's own `block_on`, this may be called on a thread that another runtime drives.
pub fn wait_for<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> T {
    let (sender, receiver) = mpsc::sync_channel(1);
    RUNTIME.spawn(async move { sender.send(work.await).ok() });
    receiver.recv().expect("a request does not panic")
}

pub fn in_background(work: impl FnOnce() + Send + 'static) {
    RUNTIME.spawn_blocking(work);
}

/// The retries of the requests to one server.
pub struct Retries {
    /// What notes call the server.
    server: String,
    has_answered: AtomicBool,
}

impl Retries {
    pub fn new(server: String) -> Retries {
        Retries { server, has_answered: AtomicBool::new(false) }
    }

    /// The request must be one that may be repeated.
    pub fn run<T, F>(&self, request: impl Fn() -> F) -> Result<T, ServerError>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, ServerError>> + Send + 'static,
    {
        let (start, mut outage) = (Instant::now(), Outage::default());
        loop {
            let error = match wait_for(request()) {
                Err(error) if error.is_transient() => error,
                outcome => {
                    self.has_answered.store(true, Relaxed);
                    outage.end(&self.server);
                    return outcome;
                }
            };
            let is_known = error.status.is_some() || self.has_answered.load(Relaxed);
            if start.elapsed() > if is_known { RETRY_FOR } else { RETRY_STRANGER_FOR } {
                self.has_answered.store(false, Relaxed);
                return Err(error);
            } else if is_known {
                outage.wait(&format_args!("{}: {error}", self.server)).map_err(|_| error)?;
            } else {
                std::thread::sleep(RETRY_STRANGER_FOR / 2);
            }
        }
    }
}
