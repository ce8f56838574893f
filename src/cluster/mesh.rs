//! Opens the connections. Each process calls those before it in the list, and answers those after it.

use std::collections::VecDeque;
use std::io;
use std::net::{Shutdown, TcpListener, TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::sync::mpsc::{Sender, channel};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Hosts;
use super::handshake::{Credentials, Refusal};
use crate::support::diagnostic::Diagnostic;

/// How long the processes may take to start.
pub const START_TIME: Duration = Duration::from_secs(30);
const CALL_TIME: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);
/// Past this many handshakes under way the oldest is dropped, so that silent strangers cannot keep a process out.
const MOST_UNPROVEN: usize = 128;

/// By process. There is none to this one itself.
pub type Streams = Vec<Option<TcpStream>>;

enum News {
    Connected {
        process: usize,
        connection: usize,
        stream: TcpStream,
    },
    /// Why the latest call to it failed.
    Unreachable(usize, io::Error),
    TurnedAwayBy(usize, Refusal),
    TurnedAway(Refusal),
}

pub fn connect(
    hosts: &Hosts,
    listener: TcpListener,
    credentials: Arc<Credentials>,
) -> Result<(Streams, Streams), Diagnostic> {
    let failed = |error: io::Error| Diagnostic::new(format!("cannot connect the processes: {error}"));
    let ((tell, news), index, deadline) = (channel(), credentials.index, Instant::now() + START_TIME);
    for process in 0..index {
        let (address, credentials, tell) = (hosts.address(process).to_owned(), credentials.clone(), tell.clone());
        std::thread::Builder::new().spawn(move || call(&address, process, &credentials, &tell)).map_err(failed)?;
    }
    listener.set_nonblocking(true).map_err(failed)?;
    let awaited = Arc::new(Mutex::new((0..hosts.len()).map(|process| [process > index; 2]).collect()));
    let mut door = Door { listener, credentials, awaited, unproven: VecDeque::new(), tell };
    let mut streams: [Streams; 2] = [(); 2].map(|()| (0..hosts.len()).map(|_| None).collect());
    let (mut errors, mut refused): (Vec<Option<io::Error>>, _) = ((0..hosts.len()).map(|_| None).collect(), None);
    while let Some(missing) =
        (0..hosts.len()).find(|&it| it != index && streams.iter().any(|streams| streams[it].is_none()))
    {
        door.admit();
        match news.recv_timeout(Duration::from_millis(1)) {
            Ok(News::Connected { process, connection, stream }) => {
                stream.set_nodelay(true).map_err(failed)?;
                streams[connection][process] = Some(stream);
            }
            Ok(News::TurnedAwayBy(process, refusal)) => {
                return Err(Diagnostic::new(format!(
                    "{} has turned this one away: {}",
                    hosts.name(process),
                    refusal.reason()
                )));
            }
            Ok(News::Unreachable(process, error)) => errors[process] = Some(error),
            Ok(News::TurnedAway(refusal)) => refused = Some(refusal),
            Err(_) => {}
        }
        if Instant::now() > deadline {
            let cause = errors[missing].as_ref().map(|error| format!(": {error}")).unwrap_or_default();
            let message = format!("{} did not join within {} s{cause}", hosts.name(missing), START_TIME.as_secs());
            return Err(Diagnostic::new(message)
                .maybe_help(refused.map(|it| format!("a caller was turned away by this process: {}", it.reason()))));
        }
    }
    let [watched, carrying] = streams;
    Ok((watched, carrying))
}

/// Goes on until it is connected or turned away, or until nobody listens to its news.
fn call(address: &str, process: usize, credentials: &Credentials, tell: &Sender<News>) {
    let (mut connection, mut pause) = (0, Duration::from_millis(1));
    while connection < 2 {
        let attempt = || {
            let mut attempts =
                address.to_socket_addrs()?.map(|address| TcpStream::connect_timeout(&address, CALL_TIME));
            let first = attempts.next().unwrap_or_else(|| Err(io::Error::other("its name has no address")));
            let mut stream = first.or_else(|error| attempts.find(Result::is_ok).unwrap_or(Err(error)))?;
            stream.set_nodelay(true)?;
            Ok(credentials.call(&mut stream, process, connection)?.map(|()| stream))
        };
        let news = match attempt() {
            Ok(Ok(stream)) => News::Connected { process, connection, stream },
            Ok(Err(refusal)) => News::TurnedAwayBy(process, refusal),
            Err(error) => News::Unreachable(process, error),
        };
        let has_failed = !matches!(news, News::Connected { .. });
        if tell.send(news).is_err() {
            return;
        } else if has_failed {
            std::thread::sleep(pause);
            pause = LONGEST_PAUSE.min(2 * pause);
        } else {
            connection += 1;
        }
    }
}

struct Door {
    listener: TcpListener,
    credentials: Arc<Credentials>,
    /// For each process and connection, whether it is yet to call.
    awaited: Arc<Mutex<Vec<[bool; 2]>>>,
    /// Each is taken out when its handshake ends.
    unproven: VecDeque<Arc<Mutex<Option<TcpStream>>>>,
    tell: Sender<News>,
}

impl Door {
    /// Each caller gets a thread, so that none holds up another.
    fn admit(&mut self) {
        for _ in 0..MOST_UNPROVEN / 4 {
            let Ok((mut stream, _)) = self.listener.accept() else { return };
            self.unproven.retain(|stream| stream.lock().is_some());
            if self.unproven.len() == MOST_UNPROVEN {
                self.unproven.pop_front().and_then(|oldest| oldest.lock().take()?.shutdown(Shutdown::Both).ok());
            }
            let unproven = Arc::new(Mutex::new(stream.try_clone().ok()));
            self.unproven.push_back(unproven.clone());
            let (credentials, awaited, tell) = (self.credentials.clone(), self.awaited.clone(), self.tell.clone());
            let answer = move || {
                let claims_place = |process: usize, connection: usize| {
                    unproven.lock().take();
                    awaited.lock().get_mut(process).and_then(|it| it.get_mut(connection)).is_some_and(std::mem::take)
                };
                let verdict =
                    stream.set_nonblocking(false).and_then(|()| credentials.answer(&mut stream, claims_place));
                unproven.lock().take();
                let connected = |(process, connection)| News::Connected { process, connection, stream };
                verdict.ok().and_then(|verdict| tell.send(verdict.map_or_else(News::TurnedAway, connected)).ok())
            };
            // With no thread to be had, the caller tries again.
            let _ = std::thread::Builder::new().spawn(answer);
        }
    }
}
