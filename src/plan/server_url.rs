//! The URL of a database server. It is shown and stored only without its user, password and options.

use std::fmt;

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct ServerUrl {
    pub scheme: String,
    user: String,
    password: Option<String>,
    /// `HOST:PORT`, or for PostgreSQL several with commas between. It is empty if an option names a socket.
    hosts: String,
    database: String,
    options: Vec<(String, String)>,
}

impl ServerUrl {
    /// An error never quotes the text, any part of which may be a misplaced password.
    pub fn parse(text: &str, schemes: &[&str], default_port: u16) -> Result<ServerUrl, String> {
        let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let (scheme, rest) = text.trim().split_once("://").unwrap_or_default();
        if !schemes.contains(&scheme) {
            return Err(format!("it must start with {}://", schemes.join(":// or ")));
        }
        let (rest, options) = rest.split_once('?').unwrap_or((rest, ""));
        let (credentials, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
        let (user, password) = match credentials.split_once(':') {
            Some((user, password)) => (user, Some(password)),
            None => (credentials, None),
        };
        let (hosts, database) = rest.split_once('/').unwrap_or((rest, ""));
        let hosts = hosts.split(',').filter(|host| !host.is_empty()).map(|host| with_port(host, default_port));
        let option = |option: &str| option.split_once('=').map(|(name, value)| (decode(name), decode(value)));
        let options = options.split('&').filter(|option| !option.is_empty()).map(option);
        let (Some(hosts), Some(options)) = (hosts.collect::<Option<Vec<_>>>(), options.collect()) else {
            return Err("its host, port or options are malformed; in a password, write `?` as %3F".into());
        };
        Ok(ServerUrl {
            scheme: scheme.into(),
            user: decode(user),
            password: password.map(decode),
            hosts: hosts.join(","),
            database: decode(database),
            options,
        })
    }

    pub fn option(&self, name: &str) -> Option<&str> {
        self.options.iter().rev().find(|(own, _)| own == name).map(|(_, value)| value.as_str())
    }

    pub fn option_names(&self) -> impl Iterator<Item = &str> {
        self.options.iter().map(|(name, _)| name.as_str())
    }

    /// As in libpq, an option overrides the part of the URL that has its name. It is empty if neither gives one.
    pub fn user(&self) -> &str {
        self.option("user").unwrap_or(&self.user)
    }

    pub fn password(&self) -> Option<&str> {
        self.option("password").or(self.password.as_deref())
    }

    pub fn database(&self) -> &str {
        self.option("dbname").unwrap_or(&self.database)
    }

    /// The name and the port of each host before the `/`. A name may be an IPv6 address, or the folder of a socket.
    pub fn hosts(&self) -> impl Iterator<Item = (String, &str)> {
        self.hosts.split(',').filter_map(|host| {
            let (name, port) = host.rsplit_once(':')?;
            Some((percent_decode_str(name.trim_matches(['[', ']'])).decode_utf8_lossy().into_owned(), port))
        })
    }

    /// For `SCHEME://WORD@HOST`, the URL in which that word is the password, as `redis-cli` reads it.
    pub fn with_user_as_password(&self) -> Option<ServerUrl> {
        if self.user.is_empty() || self.password.is_some() {
            return None;
        }
        Some(ServerUrl { user: String::new(), password: Some(self.user.clone()), ..self.clone() })
    }

    /// The URL for a client library. It has the password.
    pub fn without_options(&self) -> String {
        let encode = |text: &str| utf8_percent_encode(text, NON_ALPHANUMERIC).to_string();
        let credentials = match &self.password {
            Some(password) => format!("{}:{}@", encode(&self.user), encode(password)),
            None if self.user.is_empty() => String::new(),
            None => format!("{}@", encode(&self.user)),
        };
        format!("{}://{credentials}{}/{}", self.scheme, self.hosts, encode(&self.database))
    }

    /// Names the database in the same way for the usual ways to write its URL. This text is stored.
    pub fn identity(&self) -> String {
        let is_redis = self.scheme.starts_with("redis");
        let (scheme, default_database) = if is_redis { ("redis", "0") } else { ("postgres", self.user.as_str()) };
        let database = if self.database.is_empty() { default_database } else { &self.database };
        let hosts = self.hosts.replace("127.0.0.1:", "localhost:").replace("[::1]:", "localhost:");
        let mut identity = format!("{scheme}://{hosts}/{database}");
        for name in ["host", "port", "dbname", "options"] {
            if let Some(value) = self.option(name) {
                identity += &format!(" {name}={value}");
            }
        }
        identity
    }
}

/// `HOST:PORT` in its normal form, or `None` if it is malformed.
fn with_port(host: &str, default_port: u16) -> Option<String> {
    let (name, port) = match host.rsplit_once(':') {
        Some((name, port)) if !host.ends_with(']') => (name, port.parse().ok()?),
        _ => (host, default_port),
    };
    // Elsewhere than in an IPv6 address, a colon is that of a password whose `@` is missing.
    let punctuation = if name.starts_with('[') { ".%[]:" } else { "._-%" };
    if !name.chars().all(|letter| letter.is_alphanumeric() || punctuation.contains(letter)) {
        return None;
    }
    // A socket's path is written as a host, and its letter case matters.
    let name = if name.starts_with('%') { name.into() } else { name.to_lowercase() };
    Some(format!("{name}:{port}"))
}

impl fmt::Display for ServerUrl {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let slash = if self.database.is_empty() { "" } else { "/" };
        write!(f, "{}://{}{slash}{}", self.scheme, self.hosts, self.database)
    }
}

impl fmt::Debug for ServerUrl {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:?}", self.to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::ServerUrl;

    #[test]
    fn only_the_client_sees_the_password() {
        let parse = |text| ServerUrl::parse(text, &["postgres"], 5432);
        let url = parse("postgres://me:p@s/s%3F@127.0.0.1/db?sslmode=require&password=x").unwrap();
        assert_eq!(format!("{url} {url:?}"), r#"postgres://127.0.0.1:5432/db "postgres://127.0.0.1:5432/db""#);
        assert_eq!(url.without_options(), "postgres://me:p%40s%2Fs%3F@127.0.0.1:5432/db");
        assert_eq!((url.password(), url.option("sslmode")), (Some("x"), Some("require")));
        assert_eq!(url.identity(), parse("postgres://db@LocalHost:5432").unwrap().identity());
        for wrong in [
            "postgres://me:hunter?2@host/db",
            "mysql://me:hunter@host",
            "host=x password=hunter",
            "postgres://me:hunterhost:1/db",
        ] {
            assert!(!parse(wrong).unwrap_err().contains("hunter"));
        }
    }
}
