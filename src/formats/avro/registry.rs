//! A schema registry, by Confluent's REST API.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use reqwest::Method;
use reqwest::header::CONTENT_TYPE;
use serde_json::{Value as Json, json};

use super::records::WriterSchema;
use crate::support::http::{self, Retries, ServerError};

/// Why a message's schema is not at hand.
#[derive(Clone)]
pub struct SchemaError {
    pub message: String,
    /// Whether the registry has answered, and so the fault is the message's.
    pub is_of_message: bool,
}

pub struct Registry {
    /// With any user and password.
    url: String,
    label: String,
    retries: Retries,
    /// An id never comes to mean another schema.
    schemas: Mutex<HashMap<u32, Result<Arc<WriterSchema>, SchemaError>>>,
}

impl Registry {
    pub fn new(url: &str) -> Registry {
        let origin = url::Url::parse(url).map(|url| url.origin().ascii_serialization());
        let label = format!("the registry at {}", origin.unwrap_or_default());
        let (url, retries) = (url.trim_end_matches('/').into(), Retries::new(label.clone()));
        Registry { url, label, retries, schemas: Mutex::default() }
    }

    pub fn schema(&self, id: u32) -> Result<Arc<WriterSchema>, SchemaError> {
        self.schemas.lock().entry(id).or_insert_with(|| self.fetch(id)).clone()
    }

    fn fetch(&self, id: u32) -> Result<Arc<WriterSchema>, SchemaError> {
        let refuse = |reason: &str, is_of_message| {
            Err(SchemaError {
                message: format!("cannot get schema id {id} from {}: {reason}", self.label),
                is_of_message,
            })
        };
        let answer = match self.request(Method::GET, &format!("schemas/ids/{id}"), None) {
            Err(error) if error.is_not_found() => return refuse("it knows no such id", true),
            Err(error) => return refuse(&error.message, false),
            Ok(answer) => answer,
        };
        if let Some(kind) = answer["schemaType"].as_str().filter(|&kind| kind != "AVRO") {
            return refuse(&format!("it is a schema of {kind}"), true);
        }
        if answer["references"].as_array().is_some_and(|references| !references.is_empty()) {
            return refuse("it refers to other schemas, which trq does not fetch", false);
        }
        match answer["schema"].as_str().map(WriterSchema::parse) {
            Some(Ok(schema)) => Ok(Arc::new(schema)),
            Some(Err(reason)) => refuse(&reason, false),
            None => refuse("the answer has no schema", false),
        }
    }

    /// Gives the schema's id. The registry refuses one that the subject's readers could not read.
    pub fn register(&self, subject: &str, schema: &str) -> Result<u32, String> {
        let answer =
            self.request(Method::POST, &format!("subjects/{subject}/versions"), Some(json!({"schema": schema})));
        let id = answer.map_err(|error| error.message).and_then(|answer| {
            answer["id"].as_u64().and_then(|id| u32::try_from(id).ok()).ok_or_else(|| "the answer has no id".to_owned())
        });
        id.map_err(|reason| format!("cannot register the schema of `{subject}` with {}: {reason}", self.label))
    }

    fn request(&self, method: Method, path: &str, body: Option<Json>) -> Result<Json, ServerError> {
        let client = http::client()?;
        self.retries.run(|| {
            let mut request = client.request(method.clone(), format!("{}/{path}", self.url));
            if let Some(body) = &body {
                request = request.header(CONTENT_TYPE, "application/vnd.schemaregistry.v1+json").body(body.to_string());
            }
            async move {
                let response = request.send().await?;
                let status = response.status();
                let answer: Json = serde_json::from_slice(&response.bytes().await?).unwrap_or_default();
                if status.is_success() {
                    return Ok(answer);
                }
                let mut error = ServerError::of_status(status);
                if let Some(reason) = answer["message"].as_str() {
                    error.message += &format!(" ({reason})");
                }
                Err(error)
            }
        })
    }
}
