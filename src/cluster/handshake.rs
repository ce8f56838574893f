//! Both ends of a connection prove that they know the secret, without sending it, and compare release and plan.
//!
//! The listener first says whether it uses TLS, and all that follows is then inside that. A caller that differs gives up.
//!
//! The listener sends a challenge. The caller answers with its own, with who it is, and with an HMAC of all that. Only then
//! does the listener prove anything, so a stranger gets nothing to guess the secret against. Every message has a fixed size.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use hmac::{Hmac, KeyInit, Mac};
use sha2::{Digest, Sha256};

use super::Hosts;
use super::connection::Connection;
use crate::support::tls::MutualTls;

/// For the whole handshake, however slowly its bytes come.
const TIMEOUT: Duration = Duration::from_secs(5);
const MAGIC: &[u8; 8] = b"trq mesh";
const TLS_MAGIC: &[u8; 8] = b"trq tls ";
const ACCEPTED: u8 = 0;

type Hash = [u8; 32];

pub fn random_secret() -> String {
    random_bytes().iter().map(|byte| format!("{byte:02x}")).collect()
}

fn random_bytes() -> Hash {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).expect("the system has a source of randomness");
    bytes
}

pub struct Credentials {
    secret: Vec<u8>,
    release: Hash,
    plan: Hash,
    /// This process's index, and the number of processes.
    pub index: usize,
    count: usize,
    tls: Option<MutualTls>,
}

/// What a caller differs in. The number is the code that the listener sends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HandshakeRefusal {
    Secret = 1,
    Release,
    Plan,
    Hosts,
    /// It may only be that the death of that process has not shown yet.
    Taken,
    Tls,
    Certificate,
}

impl HandshakeRefusal {
    fn from_code(code: u8) -> HandshakeRefusal {
        let known = [
            HandshakeRefusal::Release,
            HandshakeRefusal::Plan,
            HandshakeRefusal::Hosts,
            HandshakeRefusal::Taken,
            HandshakeRefusal::Certificate,
        ];
        known.into_iter().find(|refusal| *refusal as u8 == code).unwrap_or(HandshakeRefusal::Secret)
    }

    pub fn reason(self) -> &'static str {
        match self {
            HandshakeRefusal::Secret => "they have different secrets in TRQ_TOKEN",
            HandshakeRefusal::Release => "they are different releases of trq",
            HandshakeRefusal::Plan => {
                "they have different plans: the command, the program, its params, the rules and `--shared-sinks` must be the same"
            }
            HandshakeRefusal::Hosts => "their hosts files or their `--process` do not agree",
            HandshakeRefusal::Taken => "a process with the same `--process` has joined already",
            HandshakeRefusal::Tls => "only one of them has `--tls-cert`",
            HandshakeRefusal::Certificate => "its TLS certificate does not name its host as the hosts file does",
        }
    }
}

/// What a caller says of itself. It is sent as 128 bytes, in the order of the fields.
struct Claim {
    /// The caller's own challenge.
    nonce: Hash,
    release: Hash,
    plan_mac: Hash,
    caller: usize,
    listener: usize,
    process_count: usize,
    /// Which of the caller's two connections this is.
    connection: usize,
}

const CLAIM_BYTES: usize = 128;

impl Claim {
    fn encode(&self) -> Vec<u8> {
        let numbers = [self.caller, self.listener, self.process_count, self.connection];
        let numbers = numbers.map(|number| (number as u64).to_le_bytes());
        [&self.nonce[..], &self.release, &self.plan_mac, numbers.as_flattened()].concat()
    }

    fn decode(bytes: &[u8; CLAIM_BYTES]) -> Claim {
        let (hashes, _) = bytes.as_chunks::<32>();
        let (numbers, _) = hashes[3].as_chunks::<8>();
        let number = |position: usize| u64::from_le_bytes(numbers[position]) as usize;
        Claim {
            nonce: hashes[0],
            release: hashes[1],
            plan_mac: hashes[2],
            caller: number(0),
            listener: number(1),
            process_count: number(2),
            connection: number(3),
        }
    }
}

/// Raise this when the messages between processes change, since two builds may have the same version number.
const PROTOCOL: u32 = 3;

impl Credentials {
    pub fn new(secret: &str, plan: &str, index: usize, count: usize, tls: Option<MutualTls>) -> Credentials {
        let release = Sha256::digest(format!("{} {PROTOCOL}", env!("CARGO_PKG_VERSION"))).into();
        let plan = Sha256::digest(plan).into();
        Credentials { secret: secret.into(), release, plan, index, count, tls }
    }

    fn mac(&self, parts: &[&[u8]]) -> Hmac<Sha256> {
        let mut mac = Hmac::<Sha256>::new_from_slice(&self.secret).expect("HMAC takes a key of any length");
        for part in parts {
            mac.update(part);
        }
        mac
    }

    fn sign(&self, parts: &[&[u8]]) -> Hash {
        self.mac(parts).finalize().into_bytes().into()
    }

    /// The comparison takes constant time.
    fn verify(&self, parts: &[&[u8]], signature: &Hash) -> bool {
        self.mac(parts).verify_slice(signature).is_ok()
    }

    /// The caller's side of a handshake with the process `listener`, which is on `host`.
    pub fn initiate(
        &self,
        socket: TcpStream,
        host: &str,
        listener: usize,
        connection: usize,
    ) -> io::Result<Result<Connection, HandshakeRefusal>> {
        let deadline = Instant::now() + TIMEOUT;
        let magic = read_before(&mut Connection::plain(socket.try_clone()?), deadline)?;
        socket.set_read_timeout(Some(TIMEOUT))?;
        let mut stream = match (&magic, &self.tls) {
            (MAGIC, None) => Connection::plain(socket),
            (TLS_MAGIC, Some(tls)) => Connection::tls_client(socket, tls, host)?,
            (MAGIC | TLS_MAGIC, _) => return Ok(Err(HandshakeRefusal::Tls)),
            _ => return Err(io::Error::other("what listens there is no process of trq")),
        };
        Ok(self.prove(&mut stream, listener, connection, deadline)?.map(|()| stream))
    }

    fn prove(
        &self,
        stream: &mut Connection,
        listener: usize,
        connection: usize,
        deadline: Instant,
    ) -> io::Result<Result<(), HandshakeRefusal>> {
        let challenge: Hash = read_before(stream, deadline)?;
        let claim = Claim {
            nonce: random_bytes(),
            release: self.release,
            // The plan is hashed with the secret, since a program may hold a password.
            plan_mac: self.sign(&[b"plan", &challenge, &self.plan]),
            caller: self.index,
            listener,
            process_count: self.count,
            connection,
        }
        .encode();
        stream.write_all(&[&claim[..], &self.sign(&[b"caller", &challenge, &claim])].concat())?;

        let [code] = read_before(stream, deadline)?;
        let proof: Hash = read_before(stream, deadline)?;
        if !self.verify(&[b"listener", &challenge, &claim, &[code]], &proof) {
            return Ok(Err(HandshakeRefusal::Secret));
        }
        Ok(if code == ACCEPTED { Ok(()) } else { Err(HandshakeRefusal::from_code(code)) })
    }

    /// The start of the listener's side of a handshake.
    pub fn accept(&self, mut socket: TcpStream) -> io::Result<Connection> {
        let Some(tls) = &self.tls else {
            socket.write_all(MAGIC)?;
            return Ok(Connection::plain(socket));
        };
        socket.write_all(TLS_MAGIC)?;
        socket.set_read_timeout(Some(TIMEOUT))?;
        Connection::tls_server(socket, tls)
    }

    /// The rest of that side. Returns the caller's index, and which of its connections this is.
    ///
    /// `claim_connection` takes those two, and says whether that connection was still awaited.
    pub fn respond(
        &self,
        stream: &mut Connection,
        hosts: &Hosts,
        claim_connection: impl FnOnce(usize, usize) -> bool,
    ) -> io::Result<Result<(usize, usize), HandshakeRefusal>> {
        let deadline = Instant::now() + TIMEOUT;
        let challenge = random_bytes();
        stream.write_all(&challenge)?;
        let claim_bytes: [u8; CLAIM_BYTES] = read_before(stream, deadline)?;
        let proof: Hash = read_before(stream, deadline)?;
        if !self.verify(&[b"caller", &challenge, &claim_bytes], &proof) {
            // The code, and filler in place of a proof.
            stream.write_all(&[HandshakeRefusal::Secret as u8; 1 + size_of::<Hash>()])?;
            return Ok(Err(HandshakeRefusal::Secret));
        }

        let claim = Claim::decode(&claim_bytes);
        let has_same_hosts =
            claim.listener == self.index && claim.process_count == self.count && claim.caller < self.count;
        let verdict = if claim.release != self.release {
            Err(HandshakeRefusal::Release)
        } else if !self.verify(&[b"plan", &challenge, &self.plan], &claim.plan_mac) {
            Err(HandshakeRefusal::Plan)
        } else if !has_same_hosts {
            Err(HandshakeRefusal::Hosts)
        } else if stream.has_certificate_of_other_than(hosts.host(claim.caller)) {
            Err(HandshakeRefusal::Certificate)
        } else if !claim_connection(claim.caller, claim.connection) {
            Err(HandshakeRefusal::Taken)
        } else {
            Ok((claim.caller, claim.connection))
        };
        let code = match verdict {
            Ok(_) => [ACCEPTED],
            Err(refusal) => [refusal as u8],
        };
        // If the caller has gone meanwhile, the failure detector finds it lost.
        let _ = stream.write_all(&[&code[..], &self.sign(&[b"listener", &challenge, &claim_bytes, &code])].concat());
        Ok(verdict)
    }
}

/// Reads exactly `N` bytes, by the deadline however slowly they come.
fn read_before<const N: usize>(stream: &mut Connection, deadline: Instant) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    let mut filled = 0;
    while filled < N {
        let time_left = deadline.saturating_duration_since(Instant::now());
        if time_left.is_zero() {
            return Err(io::ErrorKind::TimedOut.into());
        }
        stream.socket.set_read_timeout(Some(time_left))?;
        match stream.read(&mut bytes[filled..]) {
            Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
            Ok(count) => filled += count,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    stream.socket.set_read_timeout(None)?;
    Ok(bytes)
}
