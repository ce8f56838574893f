//! Opens the connections between all processes. Each dials those before it in the list, and accepts those after it.
//!
//! A process may die and come back while the others still wait for a third. So a connection that closes is made again.

use std::collections::VecDeque;
use std::io;
use std::net::{Shutdown, TcpListener, TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::sync::mpsc::{Sender, channel};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Hosts;
use super::connection::Connection;
use super::handshake::{Credentials, HandshakeRefusal};
use crate::support::diagnostic::Diagnostic;

/// How long the processes may take to start.
pub const START_TIMEOUT: Duration = Duration::from_secs(30);
const DIAL_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_BACKOFF: Duration = Duration::from_millis(100);
/// How long a process tries to join while the connections of the one that it replaces may still seem open.
const TAKEN_TIMEOUT: Duration = Duration::from_secs(10);
/// Past this many handshakes under way the oldest is dropped, so that silent strangers cannot keep a process out.
const MAX_PENDING_HANDSHAKES: usize = 128;
/// One for heartbeats, and one for data.
const CONNECTIONS_PER_PEER: usize = 2;

/// A stream to each process, by its index. There is none to this process itself.
pub type PeerStreams = Vec<Option<Connection>>;

/// What the threads that dial and accept tell [`connect`].
enum ConnectEvent {
    Connected { process: usize, connection: usize, stream: Connection },
    DialFailed { process: usize, error: io::Error },
    RefusedBy { process: usize, refusal: HandshakeRefusal },
    RefusedCaller(String),
}

pub fn connect(
    hosts: &Hosts,
    listener: TcpListener,
    credentials: Arc<Credentials>,
    timeout: Duration,
) -> Result<[PeerStreams; CONNECTIONS_PER_PEER], Diagnostic> {
    let connect_error = |error: io::Error| Diagnostic::new(format!("cannot connect the processes: {error}"));
    let (own_index, start) = (credentials.index, Instant::now());
    let (events, event_receiver) = channel();
    let start_dialing = |process: usize, connection: usize| {
        let (hosts, credentials, events) = (hosts.clone(), credentials.clone(), events.clone());
        let dial = move || dial_until_connected(&hosts, process, connection, &credentials, &events);
        std::thread::Builder::new().spawn(dial).map(drop).map_err(connect_error)
    };
    for process in 0..own_index {
        (0..CONNECTIONS_PER_PEER).try_for_each(|connection| start_dialing(process, connection))?;
    }
    let mut acceptor = Acceptor::new(listener, credentials.clone(), hosts, events.clone()).map_err(connect_error)?;

    let mut streams: [PeerStreams; CONNECTIONS_PER_PEER] = std::array::from_fn(|_| vec![None; hosts.len()]);
    // These three explain a timeout.
    let mut has_joined = vec![false; hosts.len()];
    let mut last_dial_errors: Vec<Option<io::Error>> = (0..hosts.len()).map(|_| None).collect();
    let mut last_refusal = None;
    while let Some(missing) = likeliest_absent(&streams, own_index, &has_joined) {
        acceptor.accept_callers();
        match event_receiver.recv_timeout(Duration::from_millis(1).max(start.elapsed().min(MAX_BACKOFF) / 10)) {
            Ok(ConnectEvent::Connected { process, connection, stream }) => {
                streams[connection][process] = Some(stream);
                has_joined[process] = true;
            }
            Ok(ConnectEvent::RefusedBy { process, refusal }) => {
                let message = format!("{} has turned this one away: {}", hosts.name(process), refusal.reason());
                return Err(Diagnostic::new(message));
            }
            Ok(ConnectEvent::DialFailed { process, error }) if is_tls_error(&error) => {
                let error = Diagnostic::new(format!("TLS with {} has failed: {error}", hosts.name(process)));
                return Err(error.help(TLS_HELP));
            }
            Ok(ConnectEvent::DialFailed { process, error }) => last_dial_errors[process] = Some(error),
            Ok(ConnectEvent::RefusedCaller(reason)) => last_refusal = Some(reason),
            Err(_timeout) => {}
        }
        for (connection, process) in take_closed(&mut streams) {
            if process < own_index {
                start_dialing(process, connection)?;
            } else {
                acceptor.responder.awaited.lock()[process][connection] = true;
            }
        }
        if start.elapsed() > timeout {
            return Err(timeout_error(&hosts.name(missing), timeout, last_dial_errors[missing].as_ref(), last_refusal));
        }
    }
    Ok(streams)
}

const TLS_HELP: &str = "each certificate must be signed by `--tls-ca`, name its host as the hosts file does, be for \
    both servers and clients, and not be an authority's own";

fn is_tls_error(error: &io::Error) -> bool {
    error.get_ref().is_some_and(|cause| cause.is::<rustls::Error>())
}

/// Removes the connections that the other end has closed, and gives the kind and the process of each.
fn take_closed(streams: &mut [PeerStreams]) -> Vec<(usize, usize)> {
    let mut closed = Vec::new();
    for (connection, of_kind) in streams.iter_mut().enumerate() {
        for (process, stream) in of_kind.iter_mut().enumerate() {
            if stream.take_if(|stream| stream.is_closed()).is_some() {
                closed.push((connection, process));
            }
        }
    }
    closed
}

/// A process that still lacks a connection to this one. One that has joined and left comes last, since it may only have
/// given up on another a moment before this one does.
fn likeliest_absent(streams: &[PeerStreams], own_index: usize, has_joined: &[bool]) -> Option<usize> {
    let is_missing = |&process: &usize| process != own_index && streams.iter().any(|kind| kind[process].is_none());
    (0..has_joined.len()).filter(is_missing).min_by_key(|&process| has_joined[process])
}

fn timeout_error(
    missing: &str,
    timeout: Duration,
    dial_error: Option<&io::Error>,
    refusal: Option<String>,
) -> Diagnostic {
    let mut message = format!("{missing} did not join within {} s", timeout.as_secs());
    if let Some(error) = dial_error {
        message += &format!(": {error}");
    }
    Diagnostic::new(message)
        .maybe_help(refusal.map(|reason| format!("a caller was turned away by this process: {reason}")))
}

/// Goes on until the connection is open, or until [`connect`] has returned.
fn dial_until_connected(
    hosts: &Hosts,
    process: usize,
    connection: usize,
    credentials: &Credentials,
    events: &Sender<ConnectEvent>,
) {
    let (mut backoff, mut first_taken) = (Duration::from_millis(1), None);
    loop {
        let event = match dial(hosts, process, connection, credentials) {
            Ok(Ok(stream)) => {
                let _ = events.send(ConnectEvent::Connected { process, connection, stream });
                return;
            }
            Ok(Err(taken @ HandshakeRefusal::Taken))
                if first_taken.get_or_insert_with(Instant::now).elapsed() < TAKEN_TIMEOUT =>
            {
                ConnectEvent::DialFailed { process, error: io::Error::other(taken.reason()) }
            }
            Ok(Err(refusal)) => ConnectEvent::RefusedBy { process, refusal },
            Err(error) => ConnectEvent::DialFailed { process, error },
        };
        if events.send(event).is_err() {
            return;
        }
        std::thread::sleep(backoff);
        backoff = MAX_BACKOFF.min(2 * backoff);
    }
}

fn dial(
    hosts: &Hosts,
    process: usize,
    connection: usize,
    credentials: &Credentials,
) -> io::Result<Result<Connection, HandshakeRefusal>> {
    let socket = open_stream(hosts.address(process))?;
    socket.set_nodelay(true)?;
    credentials.initiate(socket, hosts.host(process), process, connection)
}

/// Tries each address that the name resolves to. If all fail, the error is the first one's.
fn open_stream(address: &str) -> io::Result<TcpStream> {
    let mut first_error = None;
    for address in address.to_socket_addrs()? {
        match TcpStream::connect_timeout(&address, DIAL_TIMEOUT) {
            Ok(stream) => return Ok(stream),
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }
    Err(first_error.unwrap_or_else(|| io::Error::other("its name has no address")))
}

/// A second handle on a stream, by which its handshake can be cut off. It is taken out once the caller is authenticated,
/// or the handshake has ended.
type PendingHandshake = Arc<Mutex<Option<TcpStream>>>;

struct Acceptor {
    listener: TcpListener,
    /// The oldest first.
    pending: VecDeque<PendingHandshake>,
    responder: Arc<Responder>,
}

/// What the threads that answer handshakes share.
struct Responder {
    credentials: Arc<Credentials>,
    hosts: Hosts,
    /// For each process and connection, whether it is yet to call.
    awaited: Mutex<Vec<[bool; CONNECTIONS_PER_PEER]>>,
    events: Sender<ConnectEvent>,
}

impl Acceptor {
    fn new(
        listener: TcpListener,
        credentials: Arc<Credentials>,
        hosts: &Hosts,
        events: Sender<ConnectEvent>,
    ) -> io::Result<Acceptor> {
        listener.set_nonblocking(true)?;
        let awaited = (0..hosts.len()).map(|process| [process > credentials.index; CONNECTIONS_PER_PEER]).collect();
        let responder = Arc::new(Responder { credentials, hosts: hosts.clone(), awaited: Mutex::new(awaited), events });
        Ok(Acceptor { listener, pending: VecDeque::new(), responder })
    }

    /// Accepts some of the callers that are waiting. Each gets a thread, so that none holds up another.
    fn accept_callers(&mut self) {
        for _ in 0..MAX_PENDING_HANDSHAKES / 4 {
            let Ok((stream, _)) = self.listener.accept() else { return };
            self.make_room();
            let pending = Arc::new(Mutex::new(stream.try_clone().ok()));
            self.pending.push_back(pending.clone());
            let responder = self.responder.clone();
            // If no thread is to be had, the caller tries again.
            let _ = std::thread::Builder::new().spawn(move || responder.respond(stream, &pending));
        }
    }

    fn make_room(&mut self) {
        self.pending.retain(|stream| stream.lock().is_some());
        if self.pending.len() == MAX_PENDING_HANDSHAKES
            && let Some(oldest) = self.pending.pop_front()
            && let Some(stream) = oldest.lock().take()
        {
            let _ = stream.shutdown(Shutdown::Both);
        }
    }
}

impl Responder {
    fn respond(&self, socket: TcpStream, pending: &PendingHandshake) {
        let claim_connection = |process, connection| {
            pending.lock().take();
            self.claim_connection(process, connection)
        };
        let shake_hands = || {
            socket.set_nonblocking(false)?;
            socket.set_nodelay(true)?;
            let mut stream = self.credentials.accept(socket)?;
            Ok((self.credentials.respond(&mut stream, &self.hosts, claim_connection)?, stream))
        };
        let outcome: io::Result<_> = shake_hands();
        pending.lock().take();
        let event = match outcome {
            Ok((Ok((process, connection)), stream)) => ConnectEvent::Connected { process, connection, stream },
            Ok((Err(refusal), _)) => ConnectEvent::RefusedCaller(refusal.reason().into()),
            Err(error) if is_tls_error(&error) => ConnectEvent::RefusedCaller(format!("TLS has failed: {error}")),
            Err(_) => return,
        };
        let _ = self.events.send(event);
    }

    /// Says whether this connection was awaited. From now on it is not. The numbers come from the caller.
    fn claim_connection(&self, process: usize, connection: usize) -> bool {
        let mut awaited = self.awaited.lock();
        match awaited.get_mut(process).and_then(|connections| connections.get_mut(connection)) {
            Some(is_awaited) => std::mem::replace(is_awaited, false),
            None => false,
        }
    }
}
