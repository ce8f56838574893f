//! Ways to leave trq running, act on it, and wait for what must follow. No test sleeps for a set time.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, ExitStatus};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::support::{Folder, RUN_TIMEOUT, Watchdog, describe, send_signal, trq};

/// Only a test that fails waits this long.
const WAIT_TIMEOUT: Duration = Duration::from_secs(120);

/// Asks again and again until there is an answer. An `Err` says what was found instead.
#[track_caller]
pub fn eventually<T>(mut look: impl FnMut() -> Result<T, String>) -> T {
    let start = Instant::now();
    loop {
        match look() {
            Ok(answer) => return answer,
            Err(found) => assert!(start.elapsed() < WAIT_TIMEOUT, "gave up waiting: {found}"),
        }
        thread::sleep(Duration::from_millis(2));
    }
}

/// A run that is killed when this is dropped, or after [`RUN_TIMEOUT`].
pub struct Running {
    pub child: Child,
    command: String,
    stderr: Arc<Mutex<String>>,
    stderr_reader: Option<JoinHandle<()>>,
    /// `None` once the run has ended.
    watchdog: Option<Watchdog>,
}

impl Running {
    pub fn start(folder: &Folder, program: &str, flags: &[&str]) -> Running {
        let mut command = trq(folder.path(), &[&["run", "-e", program], flags].concat());
        let mut child = command.spawn().unwrap();
        let lines = BufReader::new(child.stderr.take().unwrap()).lines();
        let stderr = Arc::<Mutex<String>>::default();
        let collected = stderr.clone();
        let collect = move || lines.for_each(|line| collected.lock().unwrap().push_str(&(line.unwrap() + "\n")));
        Running {
            watchdog: Some(Watchdog::start(&child, RUN_TIMEOUT)),
            child,
            command: describe(&command),
            stderr,
            stderr_reader: Some(thread::spawn(collect)),
        }
    }

    /// The command and its standard error so far, for the message of a test that fails.
    fn transcript(&self) -> String {
        format!("{} said:\n{}", self.command, self.stderr())
    }

    /// Stops the watchdog, and fails the test if that had to kill the run.
    fn check_timeout(&mut self) {
        if self.watchdog.take().is_some_and(Watchdog::finish) {
            let message = format!("the run was killed after {RUN_TIMEOUT:?}; {}", self.transcript());
            // A second panic would abort all of the tests.
            assert!(thread::panicking(), "{message}");
            eprintln!("{message}");
        }
    }

    pub fn stderr(&self) -> String {
        self.stderr.lock().unwrap().clone()
    }

    /// Waits for this text on standard error, and gives the rest of its line.
    #[track_caller]
    pub fn says(&self, text: &str) -> String {
        eventually(|| {
            let said = self.stderr();
            let rest = said.split_once(text).ok_or_else(|| format!("no {text:?}; {}", self.transcript()))?.1;
            Ok(rest.lines().next().unwrap_or("").to_owned())
        })
    }

    /// Waits until the look gives these rows, with ` / ` between them.
    #[track_caller]
    pub fn reaches(&self, rows: &str, look: impl Fn() -> String) {
        eventually(|| match look().lines().collect::<Vec<_>>().join(" / ") {
            found if found == rows => Ok(()),
            found => Err(format!("{found:?} is not {rows:?}, and {}", self.transcript())),
        });
    }

    pub fn signal(&self, name: &str) {
        assert!(send_signal(self.child.id(), name));
    }

    #[track_caller]
    pub fn end(&mut self) -> ExitStatus {
        let status = eventually(|| {
            self.child.try_wait().unwrap().ok_or_else(|| format!("the run goes on; {}", self.transcript()))
        });
        self.check_timeout();
        if let Some(reader) = self.stderr_reader.take() {
            reader.join().unwrap();
        }
        status
    }

    /// It must exit with 0.
    #[track_caller]
    pub fn stop(&mut self) {
        self.signal("TERM");
        assert_eq!(self.end().code(), Some(0), "{}", self.transcript());
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
        self.check_timeout();
    }
}

/// A run that serves on a free port of loopback.
pub struct Server {
    pub run: Running,
    address: String,
}

impl Server {
    pub fn start(folder: &Folder, program: &str) -> Server {
        Server::start_with(folder, program, &[])
    }

    pub fn start_with(folder: &Folder, program: &str, flags: &[&str]) -> Server {
        let run = Running::start(folder, program, &[&["--serve", "0"], flags].concat());
        Server { address: run.says("serving on http://"), run }
    }

    pub fn send(&self, method: &str, path: &str, body: &str) -> TcpStream {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        stream.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
        let headers = format!("Host: localhost\r\nConnection: close\r\nContent-Length: {}", body.len());
        stream.write_all(format!("{method} {path} HTTP/1.1\r\n{headers}\r\n\r\n{body}").as_bytes()).unwrap();
        stream
    }

    /// Gives the status and the body.
    pub fn ask(&self, method: &str, path: &str, body: &str) -> (u16, String) {
        let mut reply = String::new();
        self.send(method, path, body).read_to_string(&mut reply).unwrap();
        let (head, body) = reply.split_once("\r\n\r\n").unwrap();
        (head.split(' ').nth(1).unwrap().parse().unwrap(), body.trim_end().to_owned())
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> String {
        let (status, body) = self.ask("GET", path, "");
        assert_eq!(status, 200, "{path} gave {body}");
        body
    }
}
