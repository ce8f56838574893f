//! Turns a request into a call of a query, and the answer into JSON, in trq's own way or in Storm's.

use std::borrow::Cow;
use std::time::Instant;

use hyper::{StatusCode, Uri};
use percent_encoding::percent_decode_str;

use super::reply::{self, Refusal, Reply};
use super::{Answer, QueryFailure, Service, json_object};
use crate::compute::format::{ObjectFormatter, ValueFormatter};
use crate::data::Field;

#[derive(Clone, Copy)]
pub enum Protocol {
    /// Arguments by name, and rows as objects.
    Query,
    /// One argument, and rows as arrays.
    Drpc,
}

impl Protocol {
    pub fn of(path: &str) -> Option<Protocol> {
        [Protocol::Query, Protocol::Drpc].into_iter().find(|protocol| path.starts_with(protocol.prefix()))
    }

    fn prefix(self) -> &'static str {
        match self {
            Protocol::Query => "/query/",
            Protocol::Drpc => "/drpc/",
        }
    }
}

pub struct Call {
    pub protocol: Protocol,
    pub uri: Uri,
    pub body: Vec<u8>,
}

impl Call {
    pub fn answer(&self, service: &dyn Service, deadline: Instant) -> Result<Reply, Refusal> {
        let rest = &self.uri.path()[self.protocol.prefix().len()..];
        let (name, in_path) = match self.protocol {
            Protocol::Query => (rest, ""),
            Protocol::Drpc => rest.split_once('/').unwrap_or((rest, "")),
        };
        let name = decode(name)?;
        let unknown = || Refusal::new(StatusCode::NOT_FOUND, format!("there is no query `{name}`"));
        let wanted = service.arguments(&name).ok_or_else(unknown)?;
        let body = str::from_utf8(&self.body).map_err(|_| Refusal::bad_request("the body is not UTF-8"))?;
        let arguments = match self.protocol {
            Protocol::Query => in_order(&name, &wanted, named_arguments(self.uri.query().unwrap_or(""), body)?)?,
            Protocol::Drpc => vec![drpc_argument(&name, &wanted, in_path, body)?],
        };
        let answer = service.answer(&name, &arguments, deadline).map_err(refusal)?;
        Ok(reply::json(match self.protocol {
            Protocol::Query => as_objects(&answer),
            Protocol::Drpc => as_arrays(&answer),
        }))
    }
}

fn refusal(failure: QueryFailure) -> Refusal {
    match failure {
        QueryFailure::BadArgument(message) => Refusal::bad_request(message),
        QueryFailure::OverLimit(message) => Refusal::new(StatusCode::SERVICE_UNAVAILABLE, message),
        QueryFailure::Failed(message) => Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, message),
    }
}

fn decode(text: &str) -> Result<Cow<'_, str>, Refusal> {
    percent_decode_str(text).decode_utf8().map_err(|_| Refusal::bad_request(format!("`{text}` is not encoded UTF-8")))
}

fn named_arguments(query_string: &str, body: &str) -> Result<Vec<(String, String)>, Refusal> {
    let form_decode = |text: &str| decode(&text.replace('+', " ")).map(Cow::into_owned);
    let mut given = Vec::new();
    for pair in query_string.split('&').filter(|pair| !pair.is_empty()) {
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        given.push((form_decode(name)?, form_decode(value)?));
    }
    if !body.trim().is_empty() {
        given.extend(json_object::members(body).map_err(Refusal::bad_request)?);
    }
    Ok(given)
}

fn in_order(query: &str, wanted: &[Field], given: Vec<(String, String)>) -> Result<Vec<String>, Refusal> {
    let refuse = |fault: String| {
        let names: Vec<&str> = wanted.iter().map(|field| field.name.as_str()).collect();
        Refusal::bad_request(format!("{fault}; the query is `{query}({})`", names.join(", ")))
    };
    let mut values = vec![None; wanted.len()];
    for (name, value) in given {
        let position = wanted.iter().position(|field| field.name == name);
        let position = position.ok_or_else(|| refuse(format!("there is no argument `{name}`")))?;
        if values[position].replace(value).is_some() {
            return Err(refuse(format!("the argument `{name}` is given twice")));
        }
    }
    let missing = |field: &Field| refuse(format!("the argument `{}` is missing", field.name));
    values.into_iter().zip(wanted).map(|(value, field)| value.ok_or_else(|| missing(field))).collect()
}

fn drpc_argument(query: &str, wanted: &[Field], in_path: &str, body: &str) -> Result<String, Refusal> {
    if wanted.len() != 1 {
        return Err(Refusal::bad_request(format!(
            "/drpc is for queries of one argument, and `{query}` has {}; use /query/{query}",
            wanted.len()
        )));
    }
    match (in_path, body) {
        ("", _) => Ok(body.to_owned()),
        (_, "") => decode(in_path).map(Cow::into_owned),
        _ => Err(Refusal::bad_request("the argument is given twice, in the path and as the body")),
    }
}

fn as_objects(answer: &Answer) -> Vec<u8> {
    let mut out = format!(r#"{{"txid":{},"rows":["#, answer.txid).into_bytes();
    for rows in &answer.rows {
        let speller = ObjectFormatter::new(answer.fields.iter().map(|field| field.name.as_str()), &rows.columns);
        for row in 0..rows.len {
            speller.json(row, &mut out);
            out.push(b',');
        }
    }
    close_array(&mut out);
    out.push(b'}');
    out
}

fn as_arrays(answer: &Answer) -> Vec<u8> {
    let mut out = vec![b'['];
    for rows in &answer.rows {
        let spellers: Vec<ValueFormatter> = rows.columns.iter().map(|column| ValueFormatter::new(column)).collect();
        for row in 0..rows.len {
            out.push(b'[');
            for speller in &spellers {
                speller.json(row, &mut out);
                out.push(b',');
            }
            close_array(&mut out);
            out.push(b',');
        }
    }
    close_array(&mut out);
    out
}

/// Drops the comma after the last element, if there is one.
fn close_array(out: &mut Vec<u8>) {
    out.pop_if(|last| *last == b',');
    out.push(b']');
}
