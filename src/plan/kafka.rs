//! Kafka topics, as a program reads and writes them.

use std::fmt;

use super::endpoint::FileFormat;
use crate::data::{Field, Type};

#[derive(Clone, PartialEq)]
pub struct Topic {
    /// `HOST:PORT`, with commas between.
    pub brokers: String,
    pub name: String,
    pub format: FileFormat,
    /// The URL of Avro's schemas, which may hold a password.
    pub registry: Option<String>,
    /// Settings of librdkafka, some of them secret.
    pub options: Vec<(String, String)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TopicSource {
    pub topic: Topic,
    pub schema: Vec<Field>,
    pub starts_at_latest: bool,
    pub follows: bool,
    pub has_metadata: bool,
    pub has_headers: bool,
    pub has_rejects: bool,
    /// As in [`ReadOptions`](super::endpoint::ReadOptions).
    pub ignores_unknown: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TopicSink {
    pub topic: Topic,
    /// The topic's name as the program writes it, if it is computed.
    pub name_expression: Option<String>,
    /// The position of the field that is each message's key.
    pub key: Option<usize>,
    /// The position of the field that gives each message's headers, and is no part of its value.
    pub headers: Option<usize>,
}

/// A list, since a name may be there more than once.
pub fn headers_type() -> Type {
    Type::list(Type::record([Field::new("key", Type::String), Field::new("value", Type::String)]))
}

impl Topic {
    pub fn option(&self, name: &str) -> Option<&str> {
        self.options.iter().find(|(own, _)| own == name).map(|(_, value)| value.as_str())
    }
}

/// As `explain` shows it.
impl fmt::Debug for Topic {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "kafka {:?} at {}", self.name, self.brokers)
    }
}
