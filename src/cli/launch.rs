//! `--processes`: starts the followers on this machine, as child processes with the same command line.
//!
//! Each child listens on a free port and prints it. It then reads all the ports, a new secret and the program from its
//! standard input. It ends when that is closed, so none outlives its parent, however the parent dies.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::report::FAILURE;
use crate::cluster::{Hosts, random_secret};
use crate::runtime::ProgramText;
use crate::support::IoError;

/// The environment variable that is set in a child.
const CHILD_VARIABLE: &str = "TRQ_LAUNCHED";

/// The interpreter that runs this process and its arguments, if the command is a script.
static INTERPRETED: OnceLock<(OsString, Vec<OsString>)> = OnceLock::new();

pub fn set_interpreted(interpreter: OsString, arguments: Vec<OsString>) {
    INTERPRETED.get_or_init(|| (interpreter, arguments));
}

/// Starts this process's command line once more.
pub fn own_command() -> io::Result<Command> {
    let (program, arguments) = match INTERPRETED.get() {
        Some(interpreted) => interpreted.clone(),
        None => (std::env::current_exe()?.into(), std::env::args_os().skip(1).collect()),
    };
    let mut command = Command::new(program);
    command.args(arguments);
    Ok(command)
}

/// What one process needs to join the others.
pub struct ProcessConfig {
    pub hosts: Hosts,
    /// Which of the hosts it is.
    pub index: usize,
    pub listener: TcpListener,
    pub secret: String,
}

/// The line of JSON that a child reads from its parent.
#[derive(Serialize, Deserialize)]
struct ChildMessage {
    index: usize,
    ports: Vec<u16>,
    secret: String,
    program: String,
}

#[derive(Default)]
pub struct Children(Mutex<Vec<Child>>);

impl Children {
    /// Starts all but one of `count` processes, and returns the configuration of this one, which is process 0.
    pub fn launch(&self, count: usize, text: &ProgramText) -> Result<ProcessConfig, IoError> {
        self.try_launch(count, text).map_err(|source| {
            self.kill();
            IoError::System { action: "start", path: format!("{count} processes"), source }
        })
    }

    fn try_launch(&self, count: usize, text: &ProgramText) -> io::Result<ProcessConfig> {
        let (listener, own_port) = listen_on_free_port()?;
        let mut command = own_command()?;
        command.env(CHILD_VARIABLE, "1").stdin(Stdio::piped()).stdout(Stdio::piped());
        // In a group of their own, they do not get a terminal's Ctrl-C. It is for process 0 to decide what that does.
        command.process_group(0);
        let mut children = self.0.lock();
        for _ in 1..count {
            children.push(command.spawn()?);
        }

        let mut ports = vec![own_port];
        for child in children.iter_mut() {
            let mut line = String::new();
            BufReader::new(child.stdout.take().expect("standard output is piped")).read_line(&mut line)?;
            match line.trim().parse() {
                Ok(port) => ports.push(port),
                // It stands in the list with a port that nobody has, until `killed_child` finds it.
                Err(_) if child.wait()?.signal().is_some() => ports.push(1),
                Err(_) => return Err(io::Error::other(format!("process {} has ended at once", ports.len()))),
            }
        }

        let mut message = ChildMessage { index: 0, ports, secret: random_secret(), program: text.content.clone() };
        for child in children.iter_mut() {
            message.index += 1;
            // This fails only for a child that has died, which is found soon.
            if let Some(stdin) = &mut child.stdin {
                let _ = writeln!(stdin, "{}", serde_json::to_string(&message)?);
            }
        }
        Ok(ProcessConfig { hosts: Hosts::on_loopback(&message.ports), index: 0, listener, secret: message.secret })
    }

    /// The index of a process that a signal has ended.
    pub fn killed_child(&self) -> Option<usize> {
        let is_killed =
            |child: &mut Child| child.try_wait().is_ok_and(|status| status.is_some_and(|it| it.signal().is_some()));
        self.0.lock().iter_mut().position(is_killed).map(|position| position + 1)
    }

    /// A follower commits nothing, so nothing is lost.
    pub fn kill(&self) {
        let mut children = std::mem::take(&mut *self.0.lock());
        for child in &mut children {
            let _ = child.kill();
        }
        for child in &mut children {
            let _ = child.wait();
        }
    }
}

pub fn is_child() -> bool {
    std::env::var_os(CHILD_VARIABLE).is_some()
}

/// A child's side of [`Children::launch`]. From then on the child exits as soon as its parent is gone.
pub fn connect_to_parent() -> io::Result<(ProcessConfig, ProgramText)> {
    let (listener, port) = listen_on_free_port()?;
    writeln!(io::stdout(), "{port}")?;
    let mut line = String::new();
    io::stdin().read_line(&mut line)?;
    let ChildMessage { index, ports, secret, program } = serde_json::from_str(&line)?;
    std::thread::Builder::new().spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        std::process::exit(FAILURE.into());
    })?;
    Ok((ProcessConfig { hosts: Hosts::on_loopback(&ports), index, listener, secret }, ProgramText::new("", program)))
}

fn listen_on_free_port() -> io::Result<(TcpListener, u16)> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let port = listener.local_addr()?.port();
    Ok((listener, port))
}
