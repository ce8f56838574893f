//! From a block of messages to rows: their values by the topic's format, and then their metadata.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, TimestampMicrosecondArray};
use rdkafka::Message;
use rdkafka::message::{BorrowedHeaders, BorrowedMessage, Headers};

use crate::compute::calendar::TIMESTAMPS;
use crate::compute::format::bytes_as_text;
use crate::compute::views::ViewBuilder;
use crate::data::{Field, Rows, Type, Value};
use crate::formats::messages::{BadMessage, DecodedMessages, MessageCodec, MessageDecoder, Messages};
use crate::formats::{KnownSchema, ReadRequest};
use crate::plan::endpoint::ReadOptions;
use crate::plan::kafka::{TopicSource, headers_type};
use crate::sources::stored_fields::StoredFields;
use crate::support::{IoError, Rejection, panics};

/// The fields that `metadata: true` adds after those of the messages.
const METADATA_FIELDS: [(&str, Type); 4] = [
    ("kafka_key", Type::String),
    ("kafka_partition", Type::Int),
    ("kafka_offset", Type::Int),
    ("kafka_time", Type::Timestamp),
];

pub const HEADERS_NAME: &str = "kafka_headers";

/// The fields after those of the messages.
pub fn added_fields(source: &TopicSource) -> Vec<Field> {
    let mut fields = Vec::new();
    if source.has_metadata {
        fields.extend(METADATA_FIELDS.map(|(name, ty)| Field::new(name, ty)));
    }
    if source.has_headers {
        fields.push(Field::new(HEADERS_NAME, headers_type()));
    }
    fields
}

/// Messages of one partition, copied out of the client so that any thread can decode them.
#[derive(Default)]
pub struct Block {
    pub partition: usize,
    pub values: Messages,
    offsets: Vec<i64>,
    /// Only where the metadata is wanted.
    metadata: Vec<MessageMetadata>,
    keys: Vec<u8>,
    /// Only where they are wanted.
    headers: Vec<Value>,
}

struct MessageMetadata {
    /// Where the message's key is in `keys`.
    key: Option<Range<usize>>,
    millis: Option<i64>,
}

impl Block {
    #[inline]
    pub fn push(&mut self, message: &BorrowedMessage, decoder: &BlockDecoder) {
        self.values.push(message.payload());
        self.offsets.push(message.offset());
        if decoder.wants_headers {
            self.headers.push(headers_of(message));
        }
        if !decoder.metadata.is_empty() {
            let start = self.keys.len();
            self.keys.extend_from_slice(message.key().unwrap_or_default());
            let key = message.key().map(|_| start..self.keys.len());
            self.metadata.push(MessageMetadata { key, millis: message.timestamp().to_millis() });
        }
    }
}

fn headers_of(message: &BorrowedMessage) -> Value {
    let text = |bytes: &[u8]| Value::String(bytes_as_text(bytes).as_ref().into());
    // The library panics on a name that is not UTF-8, which Kafka's own clients cannot write.
    let header = |all: &BorrowedHeaders, position| {
        let header = panics::catch(|| all.get(position)).ok();
        let (key, value) = header.map_or((None, None), |header| (Some(header.key.as_bytes()), header.value));
        Value::Record([key, value].map(|bytes| bytes.map_or(Value::Null, text)).into())
    };
    let headers =
        message.headers().into_iter().flat_map(|all| (0..all.count()).map(move |position| header(all, position)));
    Value::List(headers.collect())
}

pub struct BlockDecoder {
    topic: String,
    values: Box<dyn MessageDecoder>,
    /// The wanted ones of [`METADATA_FIELDS`], by position.
    metadata: Vec<usize>,
    wants_headers: bool,
    /// A message with no value gives a row only with `metadata: true`.
    pub keeps_tombstones: bool,
    has_rejects: bool,
}

impl BlockDecoder {
    pub fn new(
        source: &TopicSource,
        codec: &dyn MessageCodec,
        fields: &StoredFields,
        request: &ReadRequest,
    ) -> BlockDecoder {
        let (columns, metadata) =
            request.columns.split_at(request.columns.partition_point(|&column| column < fields.known.len()));
        let options = ReadOptions {
            has_rejects: source.has_rejects,
            ignores_unknown: source.ignores_unknown,
            ..ReadOptions::default()
        };
        let uses_new_fields = request.uses_new_fields && !fields.is_only_schema;
        let request = &ReadRequest { columns: columns.to_vec(), uses_new_fields, ..request.clone() };
        let headers = fields.known.len() + if source.has_metadata { METADATA_FIELDS.len() } else { 0 };
        BlockDecoder {
            wants_headers: metadata.contains(&headers),
            topic: source.topic.name.clone(),
            values: codec.decoder(KnownSchema { fields: &fields.known, options: &options, request }),
            metadata: metadata
                .iter()
                .filter(|&&column| column < headers)
                .map(|column| column - fields.known.len())
                .collect(),
            keeps_tombstones: source.has_metadata,
            has_rejects: source.has_rejects,
        }
    }

    /// Whether a message has no value, or one that stands for none.
    #[inline]
    pub fn is_tombstone(&self, message: &BorrowedMessage) -> bool {
        message.payload().is_none_or(|value| self.values.is_null(value))
    }

    /// What a rejected row gives as its `file`. Its `line` is its offset.
    pub fn split_name(&self, partition: usize) -> String {
        format!("{}/{partition}", self.topic)
    }

    pub fn decode(&self, block: &Block) -> Vec<Result<Rows, IoError>> {
        let DecodedMessages { mut rows, bad } = self.values.decode(&block.values);
        if let Some(message) = bad.iter().find(|message| message.is_fatal || !self.has_rejects) {
            return vec![Err(self.error(block, message))];
        }
        let mut morsels = Vec::new();
        if rows.len > 0 {
            let is_valid = |row: &usize| bad.binary_search_by_key(row, |message| message.row).is_err();
            let valid_rows = || (0..block.offsets.len()).filter(is_valid);
            rows.columns.extend(self.metadata.iter().map(|&field| metadata_column(block, field, valid_rows())));
            if self.wants_headers {
                rows.columns.push(Value::array(valid_rows().map(|row| &block.headers[row]), &headers_type()));
            }
            morsels.push(Ok(rows));
        }
        if !bad.is_empty() {
            let rejection = |BadMessage { row, error, .. }| Rejection {
                line: block.offsets[row] as u64,
                text: String::from_utf8_lossy(block.values.value(row).unwrap_or_default()).into(),
                error,
            };
            morsels.push(Err(IoError::Rejected(bad.into_iter().map(rejection).collect())));
        }
        morsels
    }

    /// Which message gave this one of the block's rows. It decodes the block again, to see which messages gave none.
    pub fn locate(&self, block: &Block, row: usize) -> Option<String> {
        let bad = self.values.decode(&block.values).bad;
        let is_valid = |message: &usize| bad.binary_search_by_key(message, |bad| bad.row).is_err();
        let message = (0..block.offsets.len()).filter(is_valid).nth(row)?;
        Some(self.location(block, message))
    }

    fn location(&self, block: &Block, message: usize) -> String {
        format!("topic \"{}\", partition {}, offset {}", self.topic, block.partition, block.offsets[message])
    }

    fn error(&self, block: &Block, bad: &BadMessage) -> IoError {
        let location = self.location(block, bad.row);
        let help = bad.help.as_deref().unwrap_or("`rejects: SINK` sets such messages aside, and goes on");
        IoError::Kafka { message: format!("{location}: {}", bad.error), help: Some(help.into()) }
    }
}

fn metadata_column(block: &Block, field: usize, rows: impl Iterator<Item = usize>) -> ArrayRef {
    match field {
        0 => {
            let mut keys = ViewBuilder::default();
            for row in rows {
                keys.push_option(block.metadata[row].key.clone().map(|key| bytes_as_text(&block.keys[key])).as_deref());
            }
            keys.finish_ref()
        }
        1 => Arc::new(Int64Array::from_iter_values(rows.map(|_| block.partition as i64))),
        2 => Arc::new(Int64Array::from_iter_values(rows.map(|row| block.offsets[row]))),
        _ => {
            let micros =
                |row: usize| block.metadata[row].millis?.checked_mul(1000).filter(|time| TIMESTAMPS.contains(time));
            Arc::new(TimestampMicrosecondArray::from_iter(rows.map(micros)).with_data_type(Type::Timestamp.to_arrow()))
        }
    }
}
