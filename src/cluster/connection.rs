//! A TCP connection to another process, with or without TLS. One thread may read from it while another writes, as timely's do.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustls::client::verify_server_name;
use rustls::pki_types::ServerName;
use rustls::server::ParsedCertificate;
use rustls::{ClientConnection, ServerConnection};
use timely::communication::allocator::zero_copy::stream::Stream;

use crate::support::tls::MutualTls;

const READ_BYTES: usize = 64 << 10;
#[cfg(target_os = "linux")]
const CLOSED: PollFlags = PollFlags::RDHUP;
#[cfg(not(target_os = "linux"))]
const CLOSED: PollFlags = PollFlags::HUP;

/// Its clones are the same connection.
#[derive(Clone)]
pub struct Connection {
    pub socket: Arc<TcpStream>,
    tls: Option<Arc<TlsState>>,
}

/// The session is never locked while the socket blocks, so a writer that waits for room keeps no reader waiting.
struct TlsState {
    session: Mutex<rustls::Connection>,
    /// What has been read from the socket, and how much of that the session has taken.
    received: Mutex<(Vec<u8>, usize)>,
    /// Its lock keeps the records in order.
    to_send: Mutex<Vec<u8>>,
}

impl Connection {
    pub fn plain(socket: TcpStream) -> Connection {
        Connection { socket: Arc::new(socket), tls: None }
    }

    /// The other end's certificate must be for this host.
    pub fn tls_client(socket: TcpStream, tls: &MutualTls, host: &str) -> io::Result<Connection> {
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        Connection::shake_hands(
            socket,
            ClientConnection::new(tls.client.clone(), name).map_err(io::Error::other)?.into(),
        )
    }

    pub fn tls_server(socket: TcpStream, tls: &MutualTls) -> io::Result<Connection> {
        Connection::shake_hands(socket, ServerConnection::new(tls.server.clone()).map_err(io::Error::other)?.into())
    }

    fn shake_hands(mut socket: TcpStream, mut session: rustls::Connection) -> io::Result<Connection> {
        while session.is_handshaking() || session.wants_write() {
            session.complete_io(&mut socket)?;
        }
        let tls = TlsState { session: Mutex::new(session), received: Mutex::default(), to_send: Mutex::default() };
        Ok(Connection { socket: Arc::new(socket), tls: Some(Arc::new(tls)) })
    }

    /// Whether it has TLS, and the other end's certificate is not for this host.
    pub fn has_certificate_of_other_than(&self, host: &str) -> bool {
        let Some(tls) = &self.tls else { return false };
        let session = tls.session.lock();
        let own = session.peer_certificates().and_then(|chain| ParsedCertificate::try_from(chain.first()?).ok());
        match (own, ServerName::try_from(host)) {
            (Some(certificate), Ok(name)) => verify_server_name(&certificate, &name).is_err(),
            _ => true,
        }
    }

    /// Whether the other end has closed it, even if some of what it sent before is still to be read.
    pub fn is_closed(&self) -> bool {
        let mut polled = [PollFd::new(&*self.socket, CLOSED)];
        poll(&mut polled, Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
    }
}

impl TlsState {
    /// An end without TLS's notice of it counts as an end, since the protocols above say themselves when they are done.
    fn read(&self, mut socket: &TcpStream, buffer: &mut [u8]) -> io::Result<usize> {
        let (received, taken) = &mut *self.received.lock();
        loop {
            let mut session = self.session.lock();
            match session.reader().read(buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                outcome => return outcome,
            }
            if *taken < received.len() {
                *taken += session.read_tls(&mut &received[*taken..])?;
                session.process_new_packets().map_err(|error| io::Error::new(ErrorKind::InvalidData, error))?;
                continue;
            }
            drop(session);
            received.resize(READ_BYTES, 0);
            let count = socket.read(received);
            received.truncate(*count.as_ref().unwrap_or(&0));
            *taken = 0;
            if count? == 0 {
                return Ok(0);
            }
        }
    }

    fn write(&self, mut socket: &TcpStream, bytes: &[u8]) -> io::Result<usize> {
        let mut records = self.to_send.lock();
        records.clear();
        let mut session = self.session.lock();
        let count = session.writer().write(bytes)?;
        while session.wants_write() {
            session.write_tls(&mut *records)?;
        }
        drop(session);
        socket.write_all(&records)?;
        Ok(count)
    }
}

impl Read for Connection {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match &self.tls {
            Some(tls) => tls.read(&self.socket, buffer),
            None => (&*self.socket).read(buffer),
        }
    }
}

impl Write for Connection {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &self.tls {
            Some(tls) => tls.write(&self.socket, bytes),
            None => (&*self.socket).write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Stream for Connection {
    fn try_clone(&self) -> io::Result<Connection> {
        Ok(self.clone())
    }

    fn set_nonblocking(&self, is_nonblocking: bool) -> io::Result<()> {
        self.socket.set_nonblocking(is_nonblocking)
    }

    fn shutdown(&self, how: Shutdown) -> io::Result<()> {
        self.socket.shutdown(how)
    }
}
