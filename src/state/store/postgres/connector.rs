//! Connects as libpq would for the same URL.
//!
//! The client library knows only some of libpq's options, and gives a few another meaning. So each option is passed on,
//! translated, known to have no effect, or refused with the reason.

use std::time::Duration;

use postgres::config::{SslMode, TargetSessionAttrs};
use postgres::error::SqlState;
use postgres::{Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::tls::{self, TlsMode};
use super::{is_transient, passfile, with_causes};
use crate::plan::server_url::ServerUrl;
use crate::state::store::remote::LOCK_TIMEOUT;
use crate::support::outage::CONNECT_TIMEOUT;

const DEFAULT_PORT: &str = "5432";

/// Each option that is passed on, and the client library's name for it. Of two with the same name there, the later counts.
const PASSED_ON: [(&str, &str); 13] = [
    ("fallback_application_name", "application_name"),
    ("application_name", "application_name"),
    ("channel_binding", "channel_binding"),
    ("hostaddr", "hostaddr"),
    ("keepalives", "keepalives"),
    ("keepalives_count", "keepalives_retries"),
    ("keepalives_idle", "keepalives_idle"),
    ("keepalives_interval", "keepalives_interval"),
    ("keepalives_retries", "keepalives_retries"),
    ("load_balance_hosts", "load_balance_hosts"),
    ("options", "options"),
    ("sslnegotiation", "sslnegotiation"),
    ("tcp_user_timeout", "tcp_user_timeout"),
];
const TRANSLATED: [&str; 8] =
    ["host", "port", "dbname", "user", "password", "passfile", "connect_timeout", "target_session_attrs"];
/// They tune GSSAPI, which is never used, or a compression that no server offers any more.
const WITHOUT_EFFECT: [&str; 4] = ["gsslib", "gssdelegation", "krbsrvname", "sslcompression"];

pub struct Connector {
    config: Config,
    tls: MakeRustlsConnect,
    tls_mode: TlsMode,
    /// The kinds of server to look for, in order of preference.
    targets: Vec<TargetSessionAttrs>,
    /// For all the hosts together.
    pub timeout: Duration,
}

impl Connector {
    pub fn new(url: &ServerUrl) -> Result<Connector, String> {
        for name in url.option_names() {
            if let Some(value) = option(url, name) {
                check_option(name, value)?;
            }
        }
        let hosts = hosts(url)?;
        let mut config = client_config(url, &hosts)?;
        if let Some(password) = password(url, &hosts)? {
            config.password(password);
        }
        let host_count = hosts.len() as u32;
        let timeout = match option(url, "connect_timeout").map(str::parse::<i32>) {
            Some(Err(_)) => return Err("`connect_timeout` is a whole number of seconds".into()),
            Some(Ok(seconds @ 1..)) => Duration::from_secs(seconds as u64) * host_count,
            _ => CONNECT_TIMEOUT,
        };
        config.connect_timeout(timeout / host_count);
        let (mut tls_mode, tls) = tls::configure(url)?;
        if option(url, "hostaddr").is_none() && hosts.iter().all(|(name, _)| is_socket(name)) {
            tls_mode = TlsMode::Disable;
        }
        Ok(Connector { config, tls, tls_mode, targets: targets(url, hosts.len())?, timeout })
    }

    pub fn connect(&self) -> Result<Client, postgres::Error> {
        let mut connected = self.connect_to(self.targets[0]);
        for &target in &self.targets[1..] {
            connected = connected.or_else(|_| self.connect_to(target));
        }
        connected
    }

    fn connect_to(&self, target: TargetSessionAttrs) -> Result<Client, postgres::Error> {
        let attempt = |mode| self.config.clone().target_session_attrs(target).ssl_mode(mode).connect(self.tls.clone());
        match self.tls_mode {
            TlsMode::Disable => attempt(SslMode::Disable),
            TlsMode::Require => attempt(SslMode::Require),
            TlsMode::Allow => match attempt(SslMode::Disable) {
                Err(error) if !is_transient(&error) => attempt(SslMode::Prefer),
                connected => connected,
            },
            // pg_hba.conf may let this user in only without TLS. A failed handshake is never a reason to do without.
            TlsMode::Prefer => match attempt(SslMode::Prefer) {
                Err(error) if error.code() == Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION) => {
                    attempt(SslMode::Disable).map_err(|_| error)
                }
                connected => connected,
            },
        }
    }
}

/// What messages call the database: its URL, with any options that override the hosts or the name in their places.
pub fn label(url: &ServerUrl) -> String {
    let is_overridden = ["host", "port", "dbname"].iter().any(|name| option(url, name).is_some());
    match hosts(url) {
        Ok(hosts) if is_overridden => {
            let hosts: Vec<String> = hosts.iter().map(|(name, port)| format!("{name}:{port}")).collect();
            format!("{}://{}/{}", url.scheme, hosts.join(","), url.database())
        }
        _ => url.to_string(),
    }
}

/// An option that is empty counts as absent.
pub fn option<'a>(url: &'a ServerUrl, name: &str) -> Option<&'a str> {
    url.option(name).filter(|value| !value.is_empty())
}

fn check_option(name: &str, value: &str) -> Result<(), String> {
    let is_utf8 = || ["utf8", "utf-8", "unicode", "auto"].contains(&value.to_lowercase().as_str());
    let reason = match name {
        _ if PASSED_ON.iter().any(|(own, _)| *own == name) => return Ok(()),
        _ if TRANSLATED.contains(&name) || WITHOUT_EFFECT.contains(&name) || tls::OPTIONS.contains(&name) => {
            return Ok(());
        }
        "client_encoding" if is_utf8() => return Ok(()),
        "client_encoding" => "trq's text is UTF8, which the server converts to the database's encoding",
        "gssencmode" if ["disable", "prefer"].contains(&value) => return Ok(()),
        "gssencmode" => "trq has no GSSAPI, so only `disable` and `prefer` will do; encrypt with `sslmode`",
        "replication" if ["0", "false", "off", "no"].contains(&value) => return Ok(()),
        "replication" => "trq needs an ordinary connection",
        "service" => "trq reads no service file; put the service's settings in the URL",
        "sslpassword" => "trq reads no encrypted key; decrypt it with `openssl pkey`",
        "sslcrl" | "sslcrldir" => "trq checks no list of revoked certificates",
        "require_auth" => "trq cannot restrict the method; `channel_binding=require` insists on SCRAM over TLS",
        "requirepeer" => "trq does not check who owns a socket",
        _ => {
            return Err(format!(
                "unknown option `{name}`; a setting of the server goes in `options=-c%20NAME%3DVALUE`"
            ));
        }
    };
    Err(format!("`{name}` cannot be honoured: {reason}"))
}

fn is_socket(host: &str) -> bool {
    host.starts_with('/')
}

/// Each host's name and port. The options `host` and `port` override those before the `/`.
fn hosts(url: &ServerUrl) -> Result<Vec<(String, String)>, String> {
    let split = |list: &str| list.split(',').map(str::to_owned).collect::<Vec<_>>();
    let (mut names, mut ports): (Vec<String>, Vec<String>) =
        url.hosts().map(|(name, port)| (name, port.to_owned())).unzip();
    match (option(url, "host"), option(url, "hostaddr")) {
        (Some(list), _) => names = split(list),
        (None, Some(list)) if names.is_empty() => names = split(list),
        _ => {}
    }
    if names.is_empty() || names.iter().any(String::is_empty) {
        return Err("it names no host; for a socket, give its folder as in `?host=/var/run/postgresql`".into());
    }
    if let Some(list) = option(url, "port") {
        ports = split(list);
    }
    if ports.len() <= 1 {
        ports = vec![ports.pop().unwrap_or_else(|| DEFAULT_PORT.into()); names.len()];
    }
    if ports.len() != names.len() {
        return Err("it needs one port, or one for each host".into());
    }
    Ok(names.into_iter().zip(ports).collect())
}

fn client_config(url: &ServerUrl, hosts: &[(String, String)]) -> Result<Config, String> {
    // These notice a vanished server in about the time that the server takes to drop the lock.
    let mut settings = format!(
        "application_name=trq tcp_user_timeout={} keepalives_idle={} keepalives_interval={} keepalives_retries=3",
        LOCK_TIMEOUT.as_millis(),
        LOCK_TIMEOUT.as_secs() / 2,
        LOCK_TIMEOUT.as_secs() / 6,
    );
    let mut set = |name: &str, value: &str| {
        if !value.is_empty() {
            settings += &format!(" {name}='{}'", value.replace('\\', r"\\").replace('\'', r"\'"));
        }
    };
    set("user", url.user());
    set("dbname", url.database());
    for (name, port) in hosts {
        set("host", name);
        set("port", if port.is_empty() { DEFAULT_PORT } else { port });
    }
    for (name, library_name) in PASSED_ON {
        set(library_name, url.option(name).unwrap_or_default());
    }
    settings.parse().map_err(|error: postgres::Error| with_causes(&error))
}

fn password(url: &ServerUrl, hosts: &[(String, String)]) -> Result<Option<String>, String> {
    let written = url.password().filter(|password| !password.is_empty());
    let (None, Some(path)) = (written, option(url, "passfile")) else { return Ok(url.password().map(str::to_owned)) };
    if url.user().is_empty() {
        return Err("with `passfile`, it must name its user".into());
    }
    let file = passfile::read(path)?;
    let database = if url.database().is_empty() { url.user() } else { url.database() };
    let mut passwords = Vec::new();
    for (name, port) in hosts {
        let find = |host: &str| passfile::find_password(&file, [host, port, database, url.user()]);
        passwords.push(if is_socket(name) { find(name).or_else(|| find("localhost")) } else { find(name) });
    }
    passwords.dedup();
    if passwords.len() > 1 {
        return Err(format!("{path} must have the same password for all the hosts"));
    }
    Ok(passwords.pop().flatten())
}

fn targets(url: &ServerUrl, host_count: usize) -> Result<Vec<TargetSessionAttrs>, String> {
    Ok(match option(url, "target_session_attrs").unwrap_or("any") {
        "any" if host_count == 1 => vec![TargetSessionAttrs::Any],
        // What a standby has may be behind the commits, so it is used only on request.
        "any" | "read-write" | "primary" => vec![TargetSessionAttrs::ReadWrite],
        "read-only" | "standby" => vec![TargetSessionAttrs::ReadOnly],
        "prefer-standby" => vec![TargetSessionAttrs::ReadOnly, TargetSessionAttrs::Any],
        _ => {
            return Err(
                "`target_session_attrs` is any, read-write, read-only, primary, standby or prefer-standby".into()
            );
        }
    })
}
