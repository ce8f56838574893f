//! Both ends of a connection prove that they know the secret, without sending it, and compare release and plan.
//!
//! The listener sends a challenge. The caller answers with its own, with who it is, and with an HMAC of all that. Only then
//! does the listener prove anything, so a stranger gets nothing to guess the secret against. Every message has a fixed size.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use hmac::{Hmac, KeyInit, Mac};
use sha2::{Digest, Sha256};

/// For the whole handshake, however slowly its bytes come.
const TIME: Duration = Duration::from_secs(5);
const MAGIC: &[u8; 8] = b"trq mesh";
const ACCEPTED: u8 = 0;

type Hash = [u8; 32];

pub fn random_secret() -> String {
    random().iter().map(|byte| format!("{byte:02x}")).collect()
}

fn random() -> Hash {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).expect("the system has a source of randomness");
    bytes
}

pub struct Credentials {
    secret: Vec<u8>,
    release: Hash,
    plan: Hash,
    pub index: usize,
    count: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    Secret = 1,
    Release,
    Plan,
    Hosts,
}

impl Refusal {
    pub fn reason(self) -> &'static str {
        match self {
            Refusal::Secret => "they have different secrets in TRQ_TOKEN",
            Refusal::Release => "they are different releases of trq",
            Refusal::Plan => {
                "they have different plans: the command, the program, its params and the rules must be the same"
            }
            Refusal::Hosts => "their hosts files or their `--process` do not agree",
        }
    }
}

/// The caller's index and which of its two connections this is, or else why it was turned away.
pub type Verdict = Result<(usize, usize), Refusal>;

impl Credentials {
    pub fn new(secret: &str, plan: &str, index: usize, count: usize) -> Credentials {
        let (release, plan) = (Sha256::digest(env!("CARGO_PKG_VERSION")).into(), Sha256::digest(plan).into());
        Credentials { secret: secret.into(), release, plan, index, count }
    }

    fn mac(&self, parts: &[&[u8]]) -> Hmac<Sha256> {
        let mut mac = Hmac::<Sha256>::new_from_slice(&self.secret).expect("HMAC takes a key of any length");
        parts.iter().for_each(|part| mac.update(part));
        mac
    }

    pub fn call(&self, stream: &mut TcpStream, listener: usize, connection: usize) -> io::Result<Result<(), Refusal>> {
        let deadline = Instant::now() + TIME;
        if read::<8>(stream, deadline)? != *MAGIC {
            return Err(io::Error::other("what listens there is no process of trq"));
        }
        let challenge: Hash = read(stream, deadline)?;
        let numbers = [self.index, listener, self.count, connection].map(|number| (number as u64).to_le_bytes());
        // The plan is hashed with the secret, since a program may hold a password.
        let plan = self.mac(&[b"plan", &challenge, &self.plan]).finalize().into_bytes();
        let claim = [&random()[..], &self.release, &plan, numbers.as_flattened()].concat();
        stream
            .write_all(&[&claim[..], &self.mac(&[b"caller", &challenge, &claim]).finalize().into_bytes()].concat())?;
        let ([verdict], proof): ([u8; 1], Hash) = (read(stream, deadline)?, read(stream, deadline)?);
        let is_proven = self.mac(&[b"listener", &challenge, &claim, &[verdict]]).verify_slice(&proof).is_ok();
        let refusal =
            [Refusal::Release, Refusal::Plan, Refusal::Hosts].into_iter().find(|it| is_proven && *it as u8 == verdict);
        Ok(if is_proven && verdict == ACCEPTED { Ok(()) } else { Err(refusal.unwrap_or(Refusal::Secret)) })
    }

    /// `claims_place` says whether that caller's connection is still awaited, and if so takes it to have come.
    pub fn answer(
        &self,
        stream: &mut TcpStream,
        claims_place: impl FnOnce(usize, usize) -> bool,
    ) -> io::Result<Verdict> {
        let (deadline, challenge) = (Instant::now() + TIME, random());
        stream.write_all(&[&MAGIC[..], &challenge].concat())?;
        let (claim, proof): ([u8; 128], Hash) = (read(stream, deadline)?, read(stream, deadline)?);
        if self.mac(&[b"caller", &challenge, &claim]).verify_slice(&proof).is_err() {
            stream.write_all(&[Refusal::Secret as u8; 33])?;
            return Ok(Err(Refusal::Secret));
        }
        let numbers = claim[96..].as_chunks::<8>().0;
        let [caller, listener, count, connection] = [0, 1, 2, 3].map(|at| u64::from_le_bytes(numbers[at]) as usize);
        let verdict = match () {
            _ if claim[32..64] != self.release => Err(Refusal::Release),
            _ if self.mac(&[b"plan", &challenge, &self.plan]).verify_slice(&claim[64..96]).is_err() => {
                Err(Refusal::Plan)
            }
            _ if (listener, count) != (self.index, self.count) || !claims_place(caller, connection) => {
                Err(Refusal::Hosts)
            }
            _ => Ok((caller, connection)),
        };
        let code = [verdict.map_or_else(|refusal| refusal as u8, |_| ACCEPTED)];
        // If the caller has gone meanwhile, it is found lost like any other.
        let _ = stream.write_all(
            &[&code[..], &self.mac(&[b"listener", &challenge, &claim, &code]).finalize().into_bytes()].concat(),
        );
        Ok(verdict)
    }
}

fn read<const N: usize>(stream: &mut TcpStream, deadline: Instant) -> io::Result<[u8; N]> {
    let (mut bytes, mut filled) = ([0; N], 0);
    while filled < N {
        let left = deadline.checked_duration_since(Instant::now()).filter(|left| !left.is_zero());
        stream.set_read_timeout(Some(left.ok_or(io::ErrorKind::TimedOut)?))?;
        match stream.read(&mut bytes[filled..]) {
            Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
            Ok(count) => filled += count,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    stream.set_read_timeout(None).map(|()| bytes)
}
