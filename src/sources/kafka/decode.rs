//! From a block of messages to rows. JSON goes through the reader of JSON Lines, so it means just what it does in a file.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, TimestampMicrosecondArray};
use arrow::buffer::Buffer;

use super::block::Block;
use crate::compute::calendar::TIMESTAMPS;
use crate::compute::select;
use crate::compute::views::ViewBuilder;
use crate::data::{Field, Rows, Type};
use crate::plan::endpoint::ReadOptions;
use crate::plan::kafka::{MessageFormat, TopicSource};
use crate::sources::file::SourceFile;
use crate::sources::text::{BYTE_ORDER_MARK, Chunk, TextFormat};
use crate::sources::tracked::fields::Fields;
use crate::sources::{ReadRequest, jsonl};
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
    /// `None` for lines.
    json: Option<Arc<dyn TextFormat>>,
    wants_line: bool,
    /// Positions among [`metadata_fields`].
    metadata: Vec<usize>,
    pub keeps_tombstones: bool,
    has_rejects: bool,
}

/// The rows of the messages that could be read, and for each of the others its place in the block and what is wrong.
type Decoded = (Rows, Vec<(usize, String)>);

impl Decoder {
    pub fn new(source: &TopicSource, own: &Fields, request: &ReadRequest) -> Decoder {
        let (columns, metadata) = request.columns.split_at(request.columns.partition_point(|&at| at < own.known.len()));
        let options = ReadOptions { has_rejects: source.has_rejects, ..ReadOptions::default() };
        let of_values = ReadRequest { columns: columns.to_vec(), ..request.clone() };
        let reads_all = request.minds_new_fields && !own.is_only_schema;
        let json = || jsonl::known::lines_format(&own.known, &options, &of_values, reads_all);
        Decoder {
            topic: source.topic.name.clone(),
            json: (source.topic.format == MessageFormat::Json).then(json),
            wants_line: !columns.is_empty(),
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
        let decoded = self.json.as_ref().map_or_else(|| Ok(self.lines(block)), |format| self.objects(block, format));
        let (mut rows, bad) = match decoded {
            Ok(decoded) => decoded,
            Err(error) => return vec![Err(error)],
        };
        if let Some((row, message)) = bad.first().filter(|_| !self.has_rejects) {
            return vec![Err(self.bad_message(block, *row, message, None))];
        }
        let is_sound = |row: &usize| bad.binary_search_by_key(row, |(row, _)| *row).is_err();
        let sound = || (0..block.messages.len()).filter(is_sound);
        rows.columns.extend(self.metadata.iter().map(|&field| metadata_column(block, field, sound())));
        let rejection = |(row, error): (usize, String)| Rejection {
            line: block.messages[row].offset as u64,
            text: String::from_utf8_lossy(block.value(row)).into(),
            error,
        };
        let rejected = (!bad.is_empty()).then(|| Err(IoError::Rejected(bad.into_iter().map(rejection).collect())));
        (rows.len > 0).then_some(Ok(rows)).into_iter().chain(rejected).collect()
    }

    fn bad_message(&self, block: &Block, row: usize, message: &str, help: Option<String>) -> IoError {
        let place =
            format!("topic \"{}\", partition {}, offset {}", self.topic, block.partition, block.messages[row].offset);
        let help = help.unwrap_or_else(|| "`rejects: SINK` sets such messages aside, and goes on".into());
        IoError::Kafka { message: format!("{place}: {message}"), help: Some(help) }
    }

    fn lines(&self, block: &Block) -> Decoded {
        let (mut lines, mut bad) = (ViewBuilder::with_capacity(block.messages.len()), Vec::new());
        for (row, message) in block.messages.iter().enumerate() {
            match simdutf8::basic::from_utf8(block.value(row)) {
                Ok(line) => lines.push_option((!message.is_tombstone).then_some(line)),
                Err(_) => bad.push((row, "the message is not UTF-8".into())),
            }
        }
        let len = lines.len();
        (Rows::new(self.wants_line.then(|| lines.finish_ref()).into_iter().collect(), len), bad)
    }

    fn objects(&self, block: &Block, format: &Arc<dyn TextFormat>) -> Result<Decoded, IoError> {
        let file = Arc::new(SourceFile::named(self.path(block.partition)));
        let bytes = Buffer::from_vec(one_to_a_line(block));
        let chunk = Chunk { bytes, file, offset: 0, lines_before: Some(0), uncounted: None, ends_file: false };
        let (mut pieces, mut bad) = (Vec::new(), Vec::new());
        for morsel in format.clone().decode(chunk) {
            match morsel {
                Ok(rows) => pieces.push(rows),
                Err(IoError::Rejected(rows)) => {
                    bad.extend(rows.into_iter().map(|row| (row.line as usize - 1, row.error)))
                }
                Err(IoError::BadRow { line, message, help, .. }) => {
                    let help = help.filter(|help| help.contains("schema:"));
                    return Err(self.bad_message(block, line as usize - 1, &message, help));
                }
                Err(error) => return Err(error),
            }
        }
        bad.sort_unstable();
        Ok((if pieces.len() == 1 { pieces.remove(0) } else { select::concat_rows(&pieces) }, bad))
    }
}

/// A line break becomes a tab, which is white space where that is, and as wrong within a string.
fn one_to_a_line(block: &Block) -> Vec<u8> {
    let breaks = block.text.iter().map(|byte| usize::from(matches!(byte, b'\n' | b'\r'))).sum::<usize>();
    let values = || (0..block.messages.len()).map(|row| block.value(row));
    if breaks == block.messages.len() && values().all(|value| value.starts_with(b"{")) {
        return block.text.clone();
    }
    let mut text = Vec::with_capacity(block.text.len());
    for (value, message) in values().zip(&block.messages) {
        let value = match value.strip_prefix(BYTE_ORDER_MARK).unwrap_or(value) {
            _ if message.is_tombstone => b"{}",
            // A blank line would be passed over.
            blank if blank.trim_ascii().is_empty() => &b"(an empty message)"[..],
            value => value,
        };
        text.extend(value.iter().map(|&byte| if matches!(byte, b'\n' | b'\r') { b'\t' } else { byte }).chain([b'\n']));
    }
    text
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
        2 => Arc::new(Int64Array::from_iter_values(rows.map(|row| block.messages[row].offset))),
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
