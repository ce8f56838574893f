//! The processes of a cluster, by their addresses.

use std::net::{IpAddr, TcpListener};

use crate::support::diagnostic::Diagnostic;

#[derive(Clone)]
pub struct Hosts(Vec<String>);

fn split(address: &str) -> Option<(&str, u16)> {
    let (host, port) =
        address.rsplit_once(':').filter(|(host, _)| !host.is_empty() && !host.contains(char::is_whitespace))?;
    Some((host.trim_matches(['[', ']']), port.parse().ok().filter(|&port| port != 0)?))
}

/// A name could be made to mean another machine, so only `localhost` counts.
fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

impl Hosts {
    /// One `HOST:PORT` to a line. Blank lines, and comments after `#`, are passed over. `name` is that of the file.
    pub fn parse(text: &str, name: &str) -> Result<Hosts, Diagnostic> {
        let mut hosts: Vec<String> = Vec::new();
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        for (number, line) in (1..).zip(text.split(['\n', '\r'])) {
            let wrong = |problem: &str| Diagnostic::new(format!("{name}:{number}: {problem}"));
            match line.split('#').next().unwrap_or_default().trim() {
                "" => {}
                address if split(address).is_none() => {
                    return Err(wrong("write each process as HOST:PORT, on a line of its own"));
                }
                address if hosts.iter().any(|earlier| earlier == address) => {
                    return Err(wrong("two processes have this address"));
                }
                address => hosts.push(address.into()),
            }
        }
        if hosts.is_empty() { Err(Diagnostic::new(format!("{name} lists no process"))) } else { Ok(Hosts(hosts)) }
    }

    pub fn on_loopback(ports: &[u16]) -> Hosts {
        Hosts(ports.iter().map(|port| format!("127.0.0.1:{port}")).collect())
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn address(&self, index: usize) -> &str {
        &self.0[index]
    }

    /// What messages call a process.
    pub fn name(&self, index: usize) -> String {
        format!("process {index} ({})", self.0[index])
    }

    pub fn are_all_on_loopback(&self) -> bool {
        self.0.iter().all(|address| split(address).is_some_and(|(host, _)| is_loopback(host)))
    }

    /// A process that is listed by name listens on every interface, since on its own machine the name often means loopback.
    pub fn listen(&self, index: usize) -> Result<TcpListener, Diagnostic> {
        let (host, port) = split(&self.0[index]).expect("the address was checked");
        let is_named = !is_loopback(host) && host.parse::<IpAddr>().is_err();
        let listener = TcpListener::bind((if is_named { "0.0.0.0" } else { host }, port));
        listener.map_err(|error| Diagnostic::new(format!("{} cannot listen: {error}", self.name(index))))
    }
}
