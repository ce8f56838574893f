//! Ways to leave trq running, act on it, and wait for what must follow. No test sleeps for a set time.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, ExitStatus};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::support::{Folder, trq};

/// Only a test that fails waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

/// Asks again and again until there is an answer. An `Err` says what was found instead.
#[track_caller]
pub fn eventually<T>(mut look: impl FnMut() -> Result<T, String>) -> T {
    let start = Instant::now();
    loop {
        match look() {
            Ok(answer) => return answer,
            Err(found) => assert!(start.elapsed() < PATIENCE, "gave up waiting: {found}"),
        }
        thread::sleep(Duration::from_millis(2));
    }
}

/// A run that is killed when this is dropped.
pub struct Running {
    pub child: Child,
    stderr: Arc<Mutex<String>>,
    listener: Option<JoinHandle<()>>,
}

impl Running {
    pub fn start(folder: &Folder, program: &str, flags: &[&str]) -> Running {
        let mut child = trq(folder.path(), &[&["run", "-e", program], flags].concat()).spawn().unwrap();
        let (lines, stderr) = (BufReader::new(child.stderr.take().unwrap()).lines(), Arc::<Mutex<String>>::default());
        let heard = stderr.clone();
        let listen = move || lines.for_each(|line| heard.lock().unwrap().push_str(&(line.unwrap() + "\n")));
        Running { child, stderr, listener: Some(thread::spawn(listen)) }
    }

    pub fn stderr(&self) -> String {
        self.stderr.lock().unwrap().clone()
    }

    /// Waits for this text on standard error, and gives the rest of its line.
    #[track_caller]
    pub fn says(&self, text: &str) -> String {
        eventually(|| {
            let said = self.stderr();
            let rest = said.split_once(text).ok_or_else(|| format!("no {text:?} in:\n{said}"))?.1;
            Ok(rest.lines().next().unwrap_or("").to_owned())
        })
    }

    /// Waits until the look gives these rows, with ` / ` between them.
    #[track_caller]
    pub fn reaches(&self, rows: &str, look: impl Fn() -> String) {
        eventually(|| match look().lines().collect::<Vec<_>>().join(" / ") {
            found if found == rows => Ok(()),
            found => Err(format!("{found:?} is not {rows:?}, and the run said:\n{}", self.stderr())),
        });
    }

    pub fn signal(&self, name: &str) {
        let kill = format!("kill -s {name} {}", self.child.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    #[track_caller]
    pub fn end(&mut self) -> ExitStatus {
        let status = eventually(|| self.child.try_wait().unwrap().ok_or_else(|| "the run goes on".into()));
        self.listener.take().into_iter().for_each(|listener| listener.join().unwrap());
        status
    }

    /// It must exit with 0.
    #[track_caller]
    pub fn stop(&mut self) {
        self.signal("TERM");
        assert_eq!(self.end().code(), Some(0), "it said:\n{}", self.stderr());
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

/// A run that serves on a free port of loopback.
pub struct Server {
    pub run: Running,
    address: String,
}

impl Server {
    pub fn start(folder: &Folder, program: &str) -> Server {
        let run = Running::start(folder, program, &["--serve", "0"]);
        Server { address: run.says("serving on http://"), run }
    }

    pub fn send(&self, method: &str, path: &str, body: &str) -> TcpStream {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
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
