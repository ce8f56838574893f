//! The socket, the threads, and the life of a connection.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, net, thread};

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use super::Service;
use super::access::{Token, allowed_address};
use super::body::SendProgress;
use super::limits::{LIMITS, Limits};
use super::routes::Routes;
use crate::plan::STACK_BYTES;
use crate::support::secrets::Secrets;

/// Connections over the limit that are still accepted, for one request: to be told so, or to ask for `/healthz`.
/// Any more wait in the system's queue.
const SPARE_CONNECTIONS: usize = 64;

const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

/// How often a connection is checked for a client that does not take its answer.
const CHECK_INTERVAL: Duration = Duration::from_millis(500);

/// A socket that is bound, and not yet answered on.
pub struct Listener {
    socket: net::TcpListener,
    address: SocketAddr,
    token: Option<Token>,
    limits: Limits,
    tls: Option<TlsAcceptor>,
}

impl Listener {
    pub fn bind(address: &str) -> io::Result<Listener> {
        Listener::bind_with(address, Token::from_environment().map_err(io::Error::other)?, LIMITS)
    }

    pub(super) fn bind_with(address: &str, token: Option<Token>, limits: Limits) -> io::Result<Listener> {
        let address = allowed_address(address, token.as_ref()).map_err(io::Error::other)?;
        let socket = net::TcpListener::bind(address)?;
        socket.set_nonblocking(true)?;
        Ok(Listener { address: socket.local_addr()?, socket, token, limits, tls: None })
    }

    pub fn with_tls(self, config: Arc<rustls::ServerConfig>) -> Listener {
        Listener { tls: Some(config.into()), ..self }
    }

    pub fn scheme(&self) -> &'static str {
        if self.tls.is_some() { "https" } else { "http" }
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Answers on threads of its own, until the process ends. The secrets are hidden in errors and in metrics.
    pub fn serve(self, service: Arc<dyn Service>, secrets: Secrets) -> io::Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_io()
            .enable_time()
            .thread_name("trq-query")
            .thread_stack_size(STACK_BYTES)
            .build()?;
        let socket = runtime.block_on(async { TcpListener::from_std(self.socket) })?;
        let routes = Arc::new(Routes::new(service, secrets, self.token, self.limits));
        let thread = thread::Builder::new().name("trq-serve".to_owned());
        thread.spawn(move || runtime.block_on(accept(socket, self.tls, routes, self.limits)))?;
        Ok(())
    }
}

async fn accept(socket: TcpListener, tls: Option<TlsAcceptor>, routes: Arc<Routes>, limits: Limits) {
    let regular = Arc::new(Semaphore::new(limits.connections));
    let spare = Arc::new(Semaphore::new(SPARE_CONNECTIONS));
    loop {
        let has_permit = regular.available_permits() + spare.available_permits() > 0;
        let accepted = if has_permit { socket.accept().await.ok() } else { None };
        let Some((stream, _)) = accepted else {
            // With no permit or no file descriptor left, only a connection that closes will help.
            sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let is_spare = regular.available_permits() == 0;
        let permits = if is_spare { &spare } else { &regular };
        let permit = permits.clone().try_acquire_owned();
        let (routes, tls) = (routes.clone(), tls.clone());
        tokio::spawn(async move {
            serve_socket(stream, tls, &routes, limits, is_spare).await;
            drop(permit);
        });
    }
}

/// A connection's errors are its client's business, and are not reported here.
async fn serve_socket(socket: TcpStream, tls: Option<TlsAcceptor>, routes: &Routes, limits: Limits, is_spare: bool) {
    let _ = socket.set_nodelay(true);
    let Some(tls) = tls else { return serve_connection(socket, routes, limits, is_spare).await };
    if let Ok(Ok(stream)) = timeout(limits.read_time, tls.accept(socket)).await {
        serve_connection(stream, routes, limits, is_spare).await;
    }
}

async fn serve_connection(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    routes: &Routes,
    limits: Limits,
    is_spare: bool,
) {
    let last_request = Mutex::new(Instant::now());
    let progress = &Mutex::new(SendProgress::default());
    let answer = service_fn(|request| {
        *last_request.lock() = Instant::now();
        async move {
            let mut reply = routes.respond(request, is_spare).await;
            *progress.lock() = reply.body_mut().start_sending();
            Ok::<_, Infallible>(reply)
        }
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(limits.read_time)
        .max_buf_size(limits.head_bytes)
        .keep_alive(!is_spare)
        .half_close(true)
        .serve_connection(TokioIo::new(stream), answer);
    let mut connection = pin!(connection);
    // hyper would wait for ever on a client that does not take its answer.
    while timeout(CHECK_INTERVAL, &mut connection).await.is_err() {
        let stall_time = if routes.answer_budget.is_crowded() { limits.crowded_stall_time } else { limits.stall_time };
        if progress.lock().stalled_for() > stall_time || last_request.lock().elapsed() > limits.request_time() {
            return;
        }
    }
}
