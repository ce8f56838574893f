//! Messages, such as Kafka's, each of which is one row.
//!
//! A [`MessageCodec`] is to messages what a `Format` is to files. Messages are decoded many at a time, from one buffer.

use super::KnownSchema;
use super::avro::AvroMessages;
use super::json::Json;
use super::lines::Lines;
use crate::data::{Field, Rows, TimeField};
use crate::plan::endpoint::FileFormat;
use crate::plan::kafka::Topic;

pub fn codec_for(topic: &Topic) -> Box<dyn MessageCodec> {
    match (topic.format, &topic.registry) {
        (FileFormat::Jsonl, _) => Box::new(Json),
        (FileFormat::Lines, _) => Box::new(Lines),
        (FileFormat::Avro, Some(registry)) => Box::new(AvroMessages::new(registry, &topic.name)),
        _ => unreachable!("the binder allows only the formats of messages"),
    }
}

pub trait MessageCodec: Send + Sync {
    /// Refuses a sample whose fields cannot be learnt, for a reason that reading it later would not cure.
    fn check_sample(&self, _messages: &[Vec<u8>]) -> Result<(), String> {
        Ok(())
    }

    /// The fields that these messages show. `None` if none of them can be read, which is reported when they are.
    fn infer(&self, messages: &[Vec<u8>]) -> Option<Vec<Field>>;

    /// Which of those fields hold times.
    fn time_fields(&self, _messages: &[Vec<u8>]) -> Vec<TimeField> {
        Vec::new()
    }

    fn decoder(&self, reading: KnownSchema) -> Box<dyn MessageDecoder>;

    /// Refuses fields that its messages cannot hold.
    fn check_fields(&self, _fields: &[Field]) -> Result<(), String> {
        Ok(())
    }

    /// `key` is the position of the field that is also each message's key.
    fn value_writer<'a>(&self, fields: &[Field], rows: &'a Rows, key: Option<usize>)
    -> Result<ValueWriter<'a>, String>;
}

/// Appends the value of one row's message. It gives false, and appends nothing, if that value is null.
pub type ValueWriter<'a> = Box<dyn Fn(usize, &mut Vec<u8>) -> bool + 'a>;

pub trait MessageDecoder: Send + Sync {
    /// Without `rejects:`, the caller stops at the first bad message, so the rest need not be decoded.
    fn decode(&self, messages: &Messages) -> DecodedMessages;

    /// Whether this value means the same as none, as JSON's `null` does.
    fn is_null(&self, _value: &[u8]) -> bool {
        false
    }
}

/// The values of some messages, in one buffer.
#[derive(Default)]
pub struct Messages {
    /// Each value is followed by a line end, so that JSON values are mostly JSON Lines as they stand.
    pub(super) text: Vec<u8>,
    /// Where each value ends in the text, and whether it is null.
    ends: Vec<(usize, bool)>,
}

impl Messages {
    /// `None` is a null value, which Kafka calls a tombstone.
    #[inline]
    pub fn push(&mut self, value: Option<&[u8]>) {
        self.text.extend_from_slice(value.unwrap_or_default());
        self.ends.push((self.text.len(), value.is_none()));
        self.text.push(b'\n');
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    /// The size of the values.
    pub fn bytes(&self) -> usize {
        self.text.len() - self.len()
    }

    pub fn value(&self, row: usize) -> Option<&[u8]> {
        let start = if row == 0 { 0 } else { self.ends[row - 1].0 + 1 };
        let (end, is_null) = self.ends[row];
        if is_null { None } else { Some(&self.text[start..end]) }
    }

    pub fn values(&self) -> impl Iterator<Item = Option<&[u8]>> {
        (0..self.len()).map(|row| self.value(row))
    }
}

pub struct DecodedMessages {
    /// The rows of the messages that could be read.
    pub rows: Rows,
    /// The other messages, in order.
    pub bad: Vec<BadMessage>,
}

#[derive(Clone)]
pub struct BadMessage {
    /// Its position among the messages.
    pub row: usize,
    pub error: String,
    pub help: Option<String>,
    /// Whether it stops the run even with `rejects:`, as a field that the source lacks does.
    pub is_fatal: bool,
}

impl BadMessage {
    pub fn rejected(row: usize, error: String) -> BadMessage {
        BadMessage { row, error, help: None, is_fatal: false }
    }
}
