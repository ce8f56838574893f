//! Responses, and errors with their `{"error": "…"}`.

use hyper::header::{self, HeaderName, HeaderValue};
use hyper::{Response, StatusCode};

use super::body::ReplyBody;
use crate::support::secrets::Secrets;

pub type Reply = Response<ReplyBody>;

pub fn with_content_type(content_type: &'static str, body: impl Into<ReplyBody>) -> Reply {
    let mut reply = Response::new(body.into());
    reply.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    reply
}

pub fn json(body: impl Into<ReplyBody>) -> Reply {
    with_content_type("application/json", body)
}

pub struct HttpError {
    status: StatusCode,
    message: String,
    header: Option<(HeaderName, &'static str)>,
}

impl HttpError {
    pub fn new(status: StatusCode, message: impl Into<String>) -> HttpError {
        HttpError { status, message: message.into(), header: None }
    }

    pub fn bad_request(message: impl Into<String>) -> HttpError {
        HttpError::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn busy(what: &str) -> HttpError {
        HttpError::new(StatusCode::SERVICE_UNAVAILABLE, format!("too many {what} at once; try again"))
            .with_header(header::RETRY_AFTER, "1")
    }

    pub fn with_header(self, name: HeaderName, value: &'static str) -> HttpError {
        HttpError { header: Some((name, value)), ..self }
    }

    pub fn into_reply(self, secrets: &Secrets) -> Reply {
        let mut reply = json(serde_json::json!({ "error": secrets.hide(&self.message) }).to_string());
        *reply.status_mut() = self.status;
        if let Some((name, value)) = self.header {
            reply.headers_mut().insert(name, HeaderValue::from_static(value));
        }
        reply
    }
}
