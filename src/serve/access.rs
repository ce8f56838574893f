//! Where the server listens, and whom it answers.

use std::env::{self, VarError};
use std::hint::black_box;
use std::net::IpAddr;

const TOKEN_VARIABLE: &str = "TRQ_TOKEN";
const DEFAULT_HOST: &str = "127.0.0.1";

/// Checks `[HOST:]PORT`. The error says what is wrong with it, or that such a host needs `TRQ_TOKEN`.
pub fn check_address(address: &str) -> Result<(), String> {
    allowed_address(address, Token::from_environment()?.as_ref()).map(drop)
}

/// The host and the port. Without a token, only a loopback host is allowed.
pub fn allowed_address<'a>(address: &'a str, token: Option<&Token>) -> Result<(&'a str, u16), String> {
    let (host, port) = split_address(address).ok_or_else(|| {
        format!("{address:?} is not an address; write a port from 0 to 65535, as in 8080, 0.0.0.0:8080 or [::1]:8080")
    })?;
    if token.is_none() && !is_loopback(host) {
        return Err(format!(
            "serving on {host} lets other machines run queries; set {TOKEN_VARIABLE} to a secret that clients will \
             send as a bearer token, or leave the host out"
        ));
    }
    Ok((host, port))
}

fn split_address(address: &str) -> Option<(&str, u16)> {
    let (host, port) = address.rsplit_once(':').unwrap_or(("", address));
    let is_name = |host: &str| host.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '.' | '-' | '_'));
    let host = match host.strip_prefix('[') {
        Some(bracketed) => bracketed.strip_suffix(']').filter(|host| host.parse::<IpAddr>().is_ok())?,
        None if host.is_empty() => DEFAULT_HOST,
        None if is_name(host) => host,
        None => return None,
    };
    Some((host, port.parse().ok()?))
}

fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

/// The bearer token that clients must send.
pub struct Token(String);

impl Token {
    pub fn from_environment() -> Result<Option<Token>, String> {
        match env::var(TOKEN_VARIABLE) {
            Ok(text) => Token::new(&text),
            Err(VarError::NotPresent) => Ok(None),
            Err(VarError::NotUnicode(_)) => Err(unsendable_token_message()),
        }
    }

    /// Space around the token is dropped, as it is in a header. An empty token is none.
    pub fn new(text: &str) -> Result<Option<Token>, String> {
        match text.trim() {
            "" => Ok(None),
            text if text.chars().any(char::is_control) => Err(unsendable_token_message()),
            text => Ok(Some(Token(text.to_owned()))),
        }
    }

    /// Whether an `Authorization` header has this token. The time taken does not tell how much of a guess was right.
    pub fn matches_header(&self, authorization: &[u8]) -> bool {
        const SCHEME: &[u8] = b"Bearer ";
        let Some((scheme, given)) = authorization.split_at_checked(SCHEME.len()) else { return false };
        let (given, token) = (given.trim_ascii(), self.0.as_bytes());
        let difference = given.iter().zip(token.iter().cycle()).fold(0, |seen, (a, b)| black_box(seen | (a ^ b)));
        scheme.eq_ignore_ascii_case(SCHEME) & (difference == 0) & (given.len() == token.len())
    }
}

fn unsendable_token_message() -> String {
    format!("{TOKEN_VARIABLE} cannot be sent in a header; use printable text on one line")
}
