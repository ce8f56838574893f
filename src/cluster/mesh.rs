//! Opens the connections between all processes. Each dials those before it in the list, and accepts those after it.

use std::collections::VecDeque;
use std::io;
use std::net::{Shutdown, TcpListener, TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::sync::mpsc::{Sender, channel};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Hosts;
use super::handshake::{Credentials, HandshakeRefusal};
use crate::support::diagnostic::Diagnostic;

/// How long the processes may take to start.
pub const START_TIMEOUT: Duration = Duration::from_secs(30);
const DIAL_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_BACKOFF: Duration = Duration::from_millis(100);
/// Past this many handshakes under way the oldest is dropped, so that silent strangers cannot keep a process out.
const MAX_PENDING_HANDSHAKES: usize = 128;
/// One for heartbeats, and one for data.
const CONNECTIONS_PER_PEER: usize = 2;

/// A stream to each process, by its index. There is none to this process itself.
pub type PeerStreams = Vec<Option<TcpStream>>;

/// What the threads that dial and accept tell [`connect`].
enum ConnectEvent {
    Connected { process: usize, connection: usize, stream: TcpStream },
    DialFailed { process: usize, error: io::Error },
    RefusedBy { process: usize, refusal: HandshakeRefusal },
    RefusedCaller(HandshakeRefusal),
}

pub fn connect(
    hosts: &Hosts,
    listener: TcpListener,
    credentials: Arc<Credentials>,
) -> Result<[PeerStreams; CONNECTIONS_PER_PEER], Diagnostic> {
    let connect_error = |error: io::Error| Diagnostic::new(format!("cannot connect the processes: {error}"));
    let own_index = credentials.index;
    let deadline = Instant::now() + START_TIMEOUT;
    let (events, event_receiver) = channel();
    for process in 0..own_index {
        let (address, credentials, events) = (hosts.address(process).to_owned(), credentials.clone(), events.clone());
        std::thread::Builder::new()
            .spawn(move || dial_until_connected(&address, process, &credentials, &events))
            .map_err(connect_error)?;
    }
    let mut acceptor = Acceptor::new(listener, credentials, hosts.len(), events).map_err(connect_error)?;

    let mut streams: [PeerStreams; CONNECTIONS_PER_PEER] =
        std::array::from_fn(|_| (0..hosts.len()).map(|_| None).collect());
    // These two explain a timeout.
    let mut last_dial_errors: Vec<Option<io::Error>> = (0..hosts.len()).map(|_| None).collect();
    let mut last_refusal = None;
    while let Some(missing) = first_missing(&streams, own_index) {
        acceptor.accept_callers();
        match event_receiver.recv_timeout(Duration::from_millis(1)) {
            Ok(ConnectEvent::Connected { process, connection, stream }) => {
                stream.set_nodelay(true).map_err(connect_error)?;
                streams[connection][process] = Some(stream);
            }
            Ok(ConnectEvent::RefusedBy { process, refusal }) => {
                let message = format!("{} has turned this one away: {}", hosts.name(process), refusal.reason());
                return Err(Diagnostic::new(message));
            }
            Ok(ConnectEvent::DialFailed { process, error }) => last_dial_errors[process] = Some(error),
            Ok(ConnectEvent::RefusedCaller(refusal)) => last_refusal = Some(refusal),
            Err(_timeout) => {}
        }
        if Instant::now() > deadline {
            return Err(timeout_error(&hosts.name(missing), last_dial_errors[missing].as_ref(), last_refusal));
        }
    }
    Ok(streams)
}

/// The first process that still lacks a connection to this one.
fn first_missing(streams: &[PeerStreams], own_index: usize) -> Option<usize> {
    (0..streams[0].len()).find(|&process| process != own_index && streams.iter().any(|kind| kind[process].is_none()))
}

fn timeout_error(missing: &str, dial_error: Option<&io::Error>, refusal: Option<HandshakeRefusal>) -> Diagnostic {
    let mut message = format!("{missing} did not join within {} s", START_TIMEOUT.as_secs());
    if let Some(error) = dial_error {
        message += &format!(": {error}");
    }
    let help = refusal.map(|refusal| format!("a caller was turned away by this process: {}", refusal.reason()));
    Diagnostic::new(message).maybe_help(help)
}

/// Goes on until both connections are open, or until [`connect`] has returned.
fn dial_until_connected(address: &str, process: usize, credentials: &Credentials, events: &Sender<ConnectEvent>) {
    let mut backoff = Duration::from_millis(1);
    let mut connection = 0;
    while connection < CONNECTIONS_PER_PEER {
        let event = dial(address, process, connection, credentials)
            .unwrap_or_else(|error| ConnectEvent::DialFailed { process, error });
        let is_connected = matches!(event, ConnectEvent::Connected { .. });
        if events.send(event).is_err() {
            return;
        }
        if is_connected {
            connection += 1;
        } else {
            std::thread::sleep(backoff);
            backoff = MAX_BACKOFF.min(2 * backoff);
        }
    }
}

fn dial(address: &str, process: usize, connection: usize, credentials: &Credentials) -> io::Result<ConnectEvent> {
    let mut stream = open_stream(address)?;
    stream.set_nodelay(true)?;
    Ok(match credentials.initiate(&mut stream, process, connection)? {
        Ok(()) => ConnectEvent::Connected { process, connection, stream },
        Err(refusal) => ConnectEvent::RefusedBy { process, refusal },
    })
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
    /// For each process and connection, whether it is yet to call.
    awaited: Mutex<Vec<[bool; CONNECTIONS_PER_PEER]>>,
    events: Sender<ConnectEvent>,
}

impl Acceptor {
    fn new(
        listener: TcpListener,
        credentials: Arc<Credentials>,
        process_count: usize,
        events: Sender<ConnectEvent>,
    ) -> io::Result<Acceptor> {
        listener.set_nonblocking(true)?;
        let awaited = (0..process_count).map(|process| [process > credentials.index; CONNECTIONS_PER_PEER]).collect();
        let responder = Arc::new(Responder { credentials, awaited: Mutex::new(awaited), events });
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
    fn respond(&self, mut stream: TcpStream, pending: &PendingHandshake) {
        let claim_connection = |process, connection| {
            pending.lock().take();
            self.claim_connection(process, connection)
        };
        let outcome =
            stream.set_nonblocking(false).and_then(|()| self.credentials.respond(&mut stream, claim_connection));
        pending.lock().take();
        let event = match outcome {
            Ok(Ok((process, connection))) => ConnectEvent::Connected { process, connection, stream },
            Ok(Err(refusal)) => ConnectEvent::RefusedCaller(refusal),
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
