//! `--processes`: starts the other processes on this machine, with the same command line.
//!
//! Each child listens on a free port and prints it, and is then told all the ports, a new secret and the program on its
//! standard input. It ends when that is closed, so none outlives its parent, however that dies.

use std::io::{self, BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::cluster::Place;
use super::program::Text;
use crate::cluster::{Hosts, random_secret};
use crate::support::IoError;

/// Is set in a child.
const MARK: &str = "TRQ_LAUNCHED";

#[derive(Serialize, Deserialize)]
struct Briefing {
    index: usize,
    ports: Vec<u16>,
    secret: String,
    program: String,
}

#[derive(Default)]
pub struct Children(Mutex<Vec<Child>>);

fn listen() -> io::Result<(TcpListener, u16)> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    listener.local_addr().map(|address| (listener, address.port()))
}

impl Children {
    /// Gives the place of process 0.
    pub fn launch(&self, count: usize, text: &Text) -> Result<Place, IoError> {
        let failed = |source| IoError::System { action: "start", path: format!("{count} processes"), source };
        self.try_to_launch(count, text).inspect_err(|_| self.end()).map_err(failed)
    }

    fn try_to_launch(&self, count: usize, text: &Text) -> io::Result<Place> {
        let ((listener, port), children) = (listen()?, &mut *self.0.lock());
        let mut command = Command::new(std::env::current_exe()?);
        // In a group of their own, they do not get a terminal's Ctrl-C. It is for process 0 to decide what that does.
        command
            .args(std::env::args_os().skip(1))
            .env(MARK, "1")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .process_group(0);
        (1..count).try_for_each(|_| command.spawn().map(|child| children.push(child)))?;
        let mut briefing =
            Briefing { index: 0, ports: vec![port], secret: random_secret(), program: text.content.clone() };
        for child in children.iter_mut() {
            let mut line = String::new();
            BufReader::new(child.stdout.take().expect("it is piped")).read_line(&mut line)?;
            let silent = |_| io::Error::other(format!("process {} has ended at once", briefing.ports.len()));
            briefing.ports.push(line.trim().parse().map_err(silent)?);
        }
        for child in children {
            briefing.index += 1;
            writeln!(child.stdin.as_mut().expect("it is piped"), "{}", serde_json::to_string(&briefing)?)?;
        }
        Ok(Place { hosts: Hosts::on_loopback(&briefing.ports), index: 0, listener, secret: briefing.secret })
    }

    /// They hold nothing that would be lost.
    pub fn end(&self) {
        let mut children = std::mem::take(&mut *self.0.lock());
        children.iter_mut().for_each(|child| _ = child.kill());
        children.iter_mut().for_each(|child| _ = child.wait());
    }
}

/// `None` unless this process is a child.
pub fn take_place() -> Option<(Place, Text)> {
    std::env::var_os(MARK)?;
    let brief = || -> io::Result<_> {
        let ((listener, port), mut line) = (listen()?, String::new());
        writeln!(io::stdout(), "{port}")?;
        io::stdin().read_line(&mut line)?;
        let Briefing { index, ports, secret, program } = serde_json::from_str(&line)?;
        std::thread::Builder::new().spawn(|| {
            let _ = io::copy(&mut io::stdin(), &mut io::sink());
            std::process::exit(1);
        })?;
        Ok((
            Place { hosts: Hosts::on_loopback(&ports), index, listener, secret },
            Text { name: String::new(), content: program },
        ))
    };
    Some(brief().unwrap_or_else(|_| std::process::exit(1)))
}
