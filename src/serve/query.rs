//! Turns a request into a call of a query, in trq's own way or in Storm's.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Instant;

use hyper::{StatusCode, Uri};
use percent_encoding::percent_decode_str;

use super::body::AnswerBudget;
use super::reply::{self, HttpError, Reply};
use super::{Answer, QueryFailure, Service, json_object};
use crate::data::Field;

#[derive(Clone, Copy)]
pub enum Protocol {
    /// `/query/NAME`: arguments by name, and rows as objects.
    Query,
    /// `/drpc/NAME/ARG`, as in Storm: one argument, and rows as arrays.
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

pub struct QueryCall {
    pub protocol: Protocol,
    pub uri: Uri,
    pub body: Vec<u8>,
}

impl QueryCall {
    pub fn answer(
        &self,
        service: &dyn Service,
        budget: Arc<AnswerBudget>,
        deadline: Instant,
    ) -> Result<Reply, HttpError> {
        let rest = &self.uri.path()[self.protocol.prefix().len()..];
        let (name, in_path) = match self.protocol {
            Protocol::Query => (rest, ""),
            Protocol::Drpc => rest.split_once('/').unwrap_or((rest, "")),
        };
        let name = decode(name)?;
        let unknown = || HttpError::new(StatusCode::NOT_FOUND, format!("there is no query `{name}`"));
        let declared = service.arguments(&name).ok_or_else(unknown)?;
        let body = str::from_utf8(&self.body).map_err(|_| HttpError::bad_request("the body is not UTF-8"))?;
        let arguments = match self.protocol {
            Protocol::Query => {
                let given = named_arguments(self.uri.query().unwrap_or(""), body)?;
                order_arguments(&name, &declared, given)?
            }
            Protocol::Drpc => vec![drpc_argument(&name, &declared, in_path, body)?],
        };
        let answer = Answer::new(self.protocol, budget);
        service.answer(&name, &arguments, deadline, answer.clone()).map_err(http_error)?;
        Ok(reply::json(answer.finish()))
    }
}

fn http_error(failure: QueryFailure) -> HttpError {
    match failure {
        QueryFailure::BadArgument(message) => HttpError::bad_request(message),
        QueryFailure::OverLimit(message) => HttpError::new(StatusCode::SERVICE_UNAVAILABLE, message),
        QueryFailure::Busy => HttpError::busy("large answers"),
        QueryFailure::Failed(message) => HttpError::new(StatusCode::INTERNAL_SERVER_ERROR, message),
    }
}

fn decode(text: &str) -> Result<Cow<'_, str>, HttpError> {
    percent_decode_str(text).decode_utf8().map_err(|_| HttpError::bad_request(format!("`{text}` is not encoded UTF-8")))
}

/// The names and values from the URL's query string, and then those from a JSON body.
fn named_arguments(query_string: &str, body: &str) -> Result<Vec<(String, String)>, HttpError> {
    let form_decode = |text: &str| decode(&text.replace('+', " ")).map(Cow::into_owned);
    let mut given = Vec::new();
    for pair in query_string.split('&').filter(|pair| !pair.is_empty()) {
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        given.push((form_decode(name)?, form_decode(value)?));
    }
    if !body.trim().is_empty() {
        given.extend(json_object::members(body).map_err(HttpError::bad_request)?);
    }
    Ok(given)
}

/// The given values, in the order of the query's declaration.
fn order_arguments(query: &str, declared: &[Field], given: Vec<(String, String)>) -> Result<Vec<String>, HttpError> {
    let refuse = |problem: String| {
        let names: Vec<&str> = declared.iter().map(|field| field.name.as_str()).collect();
        HttpError::bad_request(format!("{problem}; the query is `{query}({})`", names.join(", ")))
    };
    let mut values = vec![None; declared.len()];
    for (name, value) in given {
        let position = declared.iter().position(|field| field.name == name);
        let position = position.ok_or_else(|| refuse(format!("there is no argument `{name}`")))?;
        if values[position].replace(value).is_some() {
            return Err(refuse(format!("the argument `{name}` is given twice")));
        }
    }
    let missing = |field: &Field| refuse(format!("the argument `{}` is missing", field.name));
    values.into_iter().zip(declared).map(|(value, field)| value.ok_or_else(|| missing(field))).collect()
}

fn drpc_argument(query: &str, declared: &[Field], in_path: &str, body: &str) -> Result<String, HttpError> {
    if declared.len() != 1 {
        return Err(HttpError::bad_request(format!(
            "/drpc is for queries of one argument, and `{query}` has {}; use /query/{query}",
            declared.len()
        )));
    }
    match (in_path, body) {
        ("", _) => Ok(body.to_owned()),
        (_, "") => decode(in_path).map(Cow::into_owned),
        _ => Err(HttpError::bad_request("the argument is given twice, in the path and as the body")),
    }
}
