//! Rows as messages, many to a **part**: each message's key and value, each after its length. Before those, each
//! header is a mark, its name and its value. Parts are a stored format.

use std::io::{self, Read, Seek, SeekFrom, Write};

use arrow::array::{Array, ArrayRef, AsArray};
use tempfile::SpooledTempFile;

use super::admin::TopicLimits;
use crate::compute::format::ValueFormatter;
use crate::data::{Field, Rows};
use crate::formats::messages::MessageCodec;
use crate::kafka::{failure, failure_with_help};
use crate::plan::kafka::TopicSink;
use crate::support::IoError;

/// In place of a length.
const NULL: u32 = u32::MAX;
const HEADER_MARK: u32 = u32::MAX - 1;
/// The most that the client adds to a message.
const OVERHEAD_BYTES: usize = 128;
/// A batch's messages beyond this go to a temporary file.
const MAX_BYTES_IN_MEMORY: usize = 32 << 20;

/// Gives one part. A message that the topic would not take is refused here, before its batch is committed.
pub fn encode(
    sink: &TopicSink,
    codec: &dyn MessageCodec,
    limits: TopicLimits,
    fields: &[Field],
    rows: &Rows,
) -> Result<Vec<u8>, IoError> {
    let TopicSink { topic, key, .. } = sink;
    let keys = key.map(|key| ValueFormatter::new(&rows.columns[key]));
    let headers = sink.headers.map(|field| HeaderWriter::new(&rows.columns[field]));
    let in_value = value_positions(sink, fields);
    let value_fields = Vec::from_iter(in_value.iter().map(|&position| fields[position].clone()));
    let (values, key_in_value) = (rows.select(&in_value), in_value.iter().position(|&position| Some(position) == *key));
    let write_value = codec.value_writer(&value_fields, &values, key_in_value).map_err(failure)?;
    let mut part = Vec::new();
    for row in 0..rows.len {
        let start = part.len();
        let keys = keys.as_ref().filter(|keys| !keys.is_null(row));
        if limits.needs_keys && keys.is_none() {
            let message = format!("{topic:?} is compacted, and takes no message without a key");
            return Err(failure_with_help(message, "name a field that is never null with `key:`"));
        }
        if let Some(headers) = &headers {
            headers.append(row, &mut part);
        }
        append_with_length(&mut part, |out| keys.is_some_and(|keys| append_text(keys, row, out)));
        append_with_length(&mut part, |out| write_value(row, out));
        if part.len() - start + OVERHEAD_BYTES > limits.max_bytes {
            let bytes = part.len() - start - 2 * size_of::<u32>();
            let help = "raise `message.max.bytes` in `options:`, and `max.message.bytes` of the topic";
            return Err(failure_with_help(format!("a message of {bytes} bytes is too large for {topic:?}"), help));
        }
    }
    Ok(part)
}

pub fn value_positions(sink: &TopicSink, fields: &[Field]) -> Vec<usize> {
    (0..fields.len()).filter(|&position| Some(position) != sink.headers).collect()
}

/// Says whether there is a value, and not a null.
fn append_text(values: &ValueFormatter, row: usize, out: &mut Vec<u8>) -> bool {
    if !values.is_null(row) {
        values.text(row, out);
    }
    !values.is_null(row)
}

/// The headers of each row: the fields of a record, or a list of records with a key and a value.
struct HeaderWriter<'a> {
    column: &'a ArrayRef,
    parts: Vec<ValueFormatter<'a>>,
}

impl<'a> HeaderWriter<'a> {
    fn new(column: &'a ArrayRef) -> HeaderWriter<'a> {
        let records = column.as_list_opt::<i64>().map_or(column, |lists| lists.values()).as_struct();
        HeaderWriter { column, parts: records.columns().iter().map(|part| ValueFormatter::new(part)).collect() }
    }

    fn append(&self, row: usize, part: &mut Vec<u8>) {
        if self.column.is_null(row) {
            return;
        }
        let Some(lists) = self.column.as_list_opt::<i64>() else {
            for (field, values) in self.column.as_struct().fields().iter().zip(&self.parts) {
                append_header(part, |out| out.extend(field.name().bytes()), |out| append_text(values, row, out));
            }
            return;
        };
        let (keys, values) = (&self.parts[0], &self.parts[1]);
        for at in lists.offsets()[row] as usize..lists.offsets()[row + 1] as usize {
            if lists.values().is_valid(at) {
                append_header(part, |out| _ = append_text(keys, at, out), |out| append_text(values, at, out));
            }
        }
    }
}

fn append_header(part: &mut Vec<u8>, name: impl FnOnce(&mut Vec<u8>), value: impl FnOnce(&mut Vec<u8>) -> bool) {
    part.extend(HEADER_MARK.to_le_bytes());
    append_with_length(part, |out| {
        name(out);
        true
    });
    append_with_length(part, value);
}

/// `write` says whether there is a value, and not a null.
fn append_with_length(part: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>) -> bool) {
    let start = part.len() + 4;
    part.extend([0; 4]);
    let len = if write(part) { (part.len() - start) as u32 } else { NULL };
    part[start - 4..start].copy_from_slice(&len.to_le_bytes());
}

pub struct Message<'a> {
    pub headers: Vec<(&'a str, Option<&'a [u8]>)>,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
}

/// `None` if the part is damaged.
pub fn parse(mut part: &[u8]) -> Option<Vec<Message<'_>>> {
    fn take_bytes<'a>(part: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
        let len = u32::from_le_bytes(part.split_off(..4)?.try_into().ok()?);
        if len == NULL { Some(None) } else { part.split_off(..len as usize).map(Some) }
    }
    let mut messages = Vec::new();
    while !part.is_empty() {
        let mut headers = Vec::new();
        while let Some(rest) = part.strip_prefix(&HEADER_MARK.to_le_bytes()) {
            part = rest;
            headers.push((str::from_utf8(take_bytes(&mut part)??).ok()?, take_bytes(&mut part)?));
        }
        messages.push(Message { headers, key: take_bytes(&mut part)?, value: take_bytes(&mut part)? });
    }
    Some(messages)
}

/// The parts of a batch, in memory or in a temporary file.
pub struct MessageSpool {
    file: SpooledTempFile,
    lengths: Vec<usize>,
}

impl Default for MessageSpool {
    fn default() -> MessageSpool {
        MessageSpool { file: SpooledTempFile::new(MAX_BYTES_IN_MEMORY), lengths: Vec::new() }
    }
}

fn spool_error(source: io::Error) -> IoError {
    IoError::System { action: "keep messages in", path: std::env::temp_dir().display().to_string(), source }
}

impl MessageSpool {
    /// Small parts are joined, since each is stored and read on its own.
    pub fn push(&mut self, part: &[u8]) -> Result<(), IoError> {
        const JOINED_UP_TO_BYTES: usize = 1 << 20;
        match self.lengths.last_mut() {
            Some(len) if *len < JOINED_UP_TO_BYTES => *len += part.len(),
            _ => self.lengths.push(part.len()),
        }
        self.file.write_all(part).map_err(spool_error)
    }

    /// Starts at the first part each time, so that a batch can be sent again.
    pub fn parts(&mut self) -> impl Iterator<Item = Result<Vec<u8>, IoError>> {
        let (MessageSpool { file, lengths }, mut start) = (self, 0);
        lengths.iter().map(move |&len| {
            let mut part = vec![0; len];
            file.seek(SeekFrom::Start(start)).and_then(|_| file.read_exact(&mut part)).map_err(spool_error)?;
            start += len as u64;
            Ok(part)
        })
    }
}
