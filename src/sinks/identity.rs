//! What a checkpoint knows a sink by, from one run to the next. The names are a stored format.

use std::fmt;

use crate::plan::endpoint::{STANDARD_STREAM, Sink};
use crate::storage::output::{STDOUT_NAME, normalize};

#[derive(Clone, PartialEq)]
pub struct SinkIdentity {
    /// The path or topic as the program writes it, as in `$day + ".csv"`. For a literal it is the same as `name`.
    pub written: String,
    /// The path or topic in this run, as in `monday.csv`. It is the name of the sink's [`super::Publisher`].
    pub name: String,
}

impl SinkIdentity {
    /// `None` for a sink that keeps no rows.
    pub fn of(sink: &Sink) -> Option<SinkIdentity> {
        let (expression, name) = match sink {
            Sink::Discard => return None,
            Sink::Stdout => (None, STANDARD_STREAM.to_owned()),
            Sink::File(file) => (file.path_expression.clone(), normalize(&file.path)),
            Sink::Kafka(sink) => (sink.name_expression.as_deref().map(topic_name), topic_name(&sink.topic.name)),
        };
        Some(SinkIdentity { written: expression.unwrap_or_else(|| name.clone()), name })
    }

    pub fn prints(&self) -> bool {
        self.name == STANDARD_STREAM
    }
}

/// As the subject of a message.
impl fmt::Display for SinkIdentity {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.prints() { write!(out, "the sink to {STDOUT_NAME}") } else { write!(out, "the sink {}", self.name) }
    }
}

/// The brokers are left out, since their addresses come and go.
pub fn topic_name(topic: &str) -> String {
    format!("kafka:{topic}")
}
