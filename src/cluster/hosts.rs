//! The processes of a cluster, by their addresses.

use std::net::{IpAddr, TcpListener};

use crate::support::diagnostic::Diagnostic;

#[derive(Clone)]
pub struct Hosts(Vec<String>);

/// The host and the port of `HOST:PORT`. An IPv6 host loses its brackets.
fn split_address(address: &str) -> Option<(&str, u16)> {
    let (host, port) = address.rsplit_once(':')?;
    let port: u16 = port.parse().ok()?;
    if host.is_empty() || host.contains(char::is_whitespace) || port == 0 {
        return None;
    }
    Some((host.trim_matches(['[', ']']), port))
}

/// Of names, only `localhost` counts, since any other could be made to mean another machine.
fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

impl Hosts {
    /// One `HOST:PORT` to a line. Blank lines, and comments after `#`, are passed over.
    pub fn parse(text: &str, file_name: &str) -> Result<Hosts, Diagnostic> {
        let mut hosts: Vec<String> = Vec::new();
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        for (number, line) in (1..).zip(text.split(['\n', '\r'])) {
            let error_here = |problem: &str| Diagnostic::new(format!("{file_name}:{number}: {problem}"));
            let address = line.split('#').next().unwrap_or_default().trim();
            if address.is_empty() {
                continue;
            }
            if split_address(address).is_none() {
                return Err(error_here("write each process as HOST:PORT, on a line of its own"));
            }
            if hosts.iter().any(|earlier| earlier == address) {
                return Err(error_here("two processes have this address"));
            }
            hosts.push(address.into());
        }
        if hosts.is_empty() {
            return Err(Diagnostic::new(format!("{file_name} lists no process")));
        }
        Ok(Hosts(hosts))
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

    /// Without its port.
    pub fn host(&self, index: usize) -> &str {
        split_address(&self.0[index]).expect("the address was checked").0
    }

    /// How an error message names a process.
    pub fn name(&self, index: usize) -> String {
        format!("process {index} ({})", self.0[index])
    }

    pub fn are_all_on_loopback(&self) -> bool {
        self.0.iter().all(|address| split_address(address).is_some_and(|(host, _)| is_loopback(host)))
    }

    /// A process that is listed by name listens on every interface, since on its own machine the name often means loopback.
    pub fn listen(&self, index: usize) -> Result<TcpListener, Diagnostic> {
        let (host, port) = split_address(&self.0[index]).expect("the address was checked");
        let is_named = !is_loopback(host) && host.parse::<IpAddr>().is_err();
        let listener = TcpListener::bind((if is_named { "0.0.0.0" } else { host }, port));
        listener.map_err(|error| Diagnostic::new(format!("{} cannot listen: {error}", self.name(index))))
    }
}
