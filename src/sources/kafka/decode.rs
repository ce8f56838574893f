//! From a block of messages to rows: their values by the topic's format, and then their metadata.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, TimestampMicrosecondArray};

use super::block::Block;
use crate::compute::calendar::TIMESTAMPS;
use crate::compute::views::ViewBuilder;
use crate::data::{Field, Rows, Type};
use crate::formats::messages::{BadMessage, DecodedMessages, MessageDecoder};
use crate::formats::{KnownSchema, ReadRequest};
use crate::plan::endpoint::ReadOptions;
use crate::plan::kafka::TopicSource;
use crate::sources::stored_fields::StoredFields;
use crate::support::{IoError, Rejection};

pub fn metadata_fields() -> [Field; 4] {
    [
        ("kafka_key", Type::String),
        ("kafka_partition", Type::Int),
        ("kafka_offset", Type::Int),
        ("kafka_time", Type::Timestamp),
    ]
    .map(|(name, ty)| Field::new(name, ty))
}

pub struct Decoder {
    topic: String,
    values: Box<dyn MessageDecoder>,
    /// Positions among [`metadata_fields`].
    metadata: Vec<usize>,
    pub keeps_tombstones: bool,
    has_rejects: bool,
}

impl Decoder {
    pub fn new(source: &TopicSource, own: &StoredFields, request: &ReadRequest) -> Decoder {
        let (columns, metadata) = request.columns.split_at(request.columns.partition_point(|&at| at < own.known.len()));
        let options = ReadOptions { has_rejects: source.has_rejects, ..ReadOptions::default() };
        let minds_new_fields = request.minds_new_fields && !own.is_only_schema;
        let request = &ReadRequest { columns: columns.to_vec(), minds_new_fields, ..request.clone() };
        Decoder {
            topic: source.topic.name.clone(),
            values: super::codec(source).decoder(KnownSchema { fields: &own.known, options: &options, request }),
            metadata: metadata.iter().map(|at| at - own.known.len()).collect(),
            keeps_tombstones: source.has_metadata,
            has_rejects: source.has_rejects,
        }
    }

    pub fn wants_metadata(&self) -> bool {
        !self.metadata.is_empty()
    }

    /// What a rejected row gives as its `file`. Its `line` is its offset.
    pub fn path(&self, partition: usize) -> String {
        format!("{}/{partition}", self.topic)
    }

    pub fn decode(&self, block: &Block) -> Vec<Result<Rows, IoError>> {
        let DecodedMessages { mut rows, bad } = self.values.decode(&block.values);
        if let Some(message) = bad.iter().find(|message| message.is_fatal || !self.has_rejects) {
            return vec![Err(self.error(block, message))];
        }
        let mut morsels = Vec::new();
        if rows.len > 0 {
            let is_sound = |row: &usize| bad.binary_search_by_key(row, |message| message.row).is_err();
            let sound = || (0..block.offsets.len()).filter(is_sound);
            rows.columns.extend(self.metadata.iter().map(|&field| metadata_column(block, field, sound())));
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

    fn error(&self, block: &Block, bad: &BadMessage) -> IoError {
        let place =
            format!("topic \"{}\", partition {}, offset {}", self.topic, block.partition, block.offsets[bad.row]);
        let help = bad.help.as_deref().unwrap_or("`rejects: SINK` sets such messages aside, and goes on");
        IoError::Kafka { message: format!("{place}: {}", bad.error), help: Some(help.into()) }
    }
}

fn metadata_column(block: &Block, field: usize, rows: impl Iterator<Item = usize>) -> ArrayRef {
    match field {
        0 => {
            let mut keys = ViewBuilder::default();
            rows.for_each(|row| {
                keys.push_option(block.metadata[row].key.clone().map(|at| key_text(&block.keys[at])).as_deref())
            });
            keys.finish_ref()
        }
        1 => Arc::new(Int64Array::from_iter_values(rows.map(|_| block.partition as i64))),
        2 => Arc::new(Int64Array::from_iter_values(rows.map(|row| block.offsets[row]))),
        _ => {
            let micros =
                |row: usize| block.metadata[row].millis?.checked_mul(1000).filter(|it| TIMESTAMPS.contains(it));
            Arc::new(TimestampMicrosecondArray::from_iter(rows.map(micros)).with_data_type(Type::Timestamp.to_arrow()))
        }
    }
}

/// A key that is not UTF-8, such as a number in binary, is `0x` and its bytes in hexadecimal, so that keys stay distinct.
fn key_text(key: &[u8]) -> std::borrow::Cow<'_, str> {
    let hexadecimal = |_| key.iter().fold("0x".to_owned(), |text, byte| text + &format!("{byte:02x}")).into();
    std::str::from_utf8(key).map_or_else(hexadecimal, Into::into)
}
