//! The parts of URLs, as they are written in logs. Nothing is resolved or normalized, so `/a/../b` stays as it is.

use std::borrow::Cow;

use arrow::array::ArrayRef;
use percent_encoding::percent_decode_str;

use super::call::{Call, body};
use super::definition::{FunctionDef, FunctionProperties, never};
use crate::compute::views::ViewBuilder;
use crate::data::Type;

pub const FUNCTIONS: &[FunctionDef] = &[
    FunctionDef {
        name: "url_decode",
        usage: &["url_decode(s)"],
        help: "The string with each escape such as `%20` decoded, or null if that is not UTF-8.",
        arity: 1..=1,
        signature: |call| call.fixed(&[Type::String], Type::String),
        can_fail: never,
        kernel: |_| body(|call| map_texts(call, |text, _| decode(text))),
        properties: FunctionProperties::DEFAULT,
    },
    FunctionDef {
        name: "url_host",
        usage: &["url_host(url)"],
        help: "The host in lower case, without a user or a port.",
        arity: 1..=1,
        signature: |call| call.fixed(&[Type::String], Type::String),
        can_fail: never,
        kernel: |_| body(|call| map_texts(call, |text, _| host(text))),
        properties: FunctionProperties::DEFAULT,
    },
    FunctionDef {
        name: "url_path",
        usage: &["url_path(url)"],
        help: "The path as it is written, without the query or the fragment.",
        arity: 1..=1,
        signature: |call| call.fixed(&[Type::String], Type::String),
        can_fail: never,
        kernel: |_| body(|call| map_texts(call, |text, _| Some(Url::parse(text)?.path.into()))),
        properties: FunctionProperties::DEFAULT,
    },
    FunctionDef {
        name: "url_param",
        usage: &["url_param(url, name)"],
        help: "The decoded value of the first parameter of this name in the query.",
        arity: 2..=2,
        signature: |call| call.fixed(&[Type::String, Type::String], Type::String),
        can_fail: never,
        kernel: |_| body(url_param),
        properties: FunctionProperties::DEFAULT,
    },
];

/// A string or a null for each string of the first argument. A part of that string is not copied.
fn map_texts(call: &Call, compute: impl Fn(&str, usize) -> Option<Cow<'_, str>>) -> ArrayRef {
    let texts = call.texts(0);
    let mut views = ViewBuilder::sharing(texts.array, call.rows);
    for row in 0..call.rows {
        let text = views.enter(texts.array, texts.index(row));
        views.push_option(compute(text, row).as_deref());
    }
    views.finish_ref()
}

/// Parts that are missing are empty.
struct Url<'a> {
    host: &'a str,
    path: &'a str,
    query: &'a str,
}

impl Url<'_> {
    /// Takes `scheme://host/path`, `//host/path` and `/path`, each with any query and fragment.
    fn parse(text: &str) -> Option<Url<'_>> {
        let text = text.split_once('#').map_or(text, |(before, _)| before);
        let (text, query) = text.split_once('?').unwrap_or((text, ""));
        let after_slashes = match text.strip_prefix("//") {
            Some(rest) => rest,
            None if text.starts_with('/') => return Some(Url { host: "", path: text, query }),
            None => without_scheme(text)?.strip_prefix("//")?,
        };
        let (authority, path) = after_slashes.split_at(after_slashes.find('/').unwrap_or(after_slashes.len()));
        Some(Url { host: host_of_authority(authority)?, path, query })
    }
}

fn without_scheme(text: &str) -> Option<&str> {
    let (scheme, rest) = text.split_once(':')?;
    let is_scheme = scheme.starts_with(|first: char| first.is_ascii_alphabetic())
        && scheme.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'-' | b'.'));
    if is_scheme { Some(rest) } else { None }
}

/// The host of `user:password@host:port`. An IPv6 address loses its brackets, so that `ip_in` can read it.
fn host_of_authority(authority: &str) -> Option<&str> {
    let address = authority.rsplit_once('@').map_or(authority, |(_, address)| address);
    let (host, rest) = match address.strip_prefix('[') {
        Some(bracketed) => bracketed.split_once(']')?,
        None => address.split_at(address.find(':').unwrap_or(address.len())),
    };
    let port = if rest.is_empty() { rest } else { rest.strip_prefix(':')? };
    let is_valid = port.bytes().all(|byte| byte.is_ascii_digit()) && host.bytes().all(|byte| byte > b' ');
    if is_valid { Some(host) } else { None }
}

fn host(text: &str) -> Option<Cow<'_, str>> {
    match Url::parse(text)?.host {
        "" => None,
        host if host.bytes().any(|byte| byte.is_ascii_uppercase()) => Some(host.to_ascii_lowercase().into()),
        host => Some(host.into()),
    }
}

/// A `%` that starts no escape stays as it is.
fn decode(text: &str) -> Option<Cow<'_, str>> {
    percent_decode_str(text).decode_utf8().ok()
}

/// In a query, `+` is a space.
fn decode_query_part(text: &str) -> Option<Cow<'_, str>> {
    if text.contains('+') { Some(decode(&text.replace('+', " "))?.into_owned().into()) } else { decode(text) }
}

fn url_param(call: &mut Call) -> ArrayRef {
    let names = call.texts(1);
    map_texts(call, |text, row| {
        for parameter in Url::parse(text)?.query.split('&') {
            let (name, value) = parameter.split_once('=').unwrap_or((parameter, ""));
            if !parameter.is_empty() && decode_query_part(name).as_deref() == Some(names.get(row)) {
                return decode_query_part(value);
            }
        }
        None
    })
}
