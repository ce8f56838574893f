//! Rows as messages, many to a **part**: each message's key and value, each after its length. Parts are a stored format.

use std::io::{self, Read, Seek, SeekFrom, Write};

use tempfile::SpooledTempFile;

use super::admin::TopicLimits;
use crate::compute::format::ValueFormatter;
use crate::data::{Field, Rows};
use crate::formats;
use crate::kafka::failure_with_help;
use crate::plan::kafka::TopicSink;
use crate::support::IoError;

/// In place of a length.
const NULL: u32 = u32::MAX;
/// The most that the client adds to a message.
const OVERHEAD_BYTES: usize = 128;
/// A batch's messages beyond this go to a temporary file.
const MAX_BYTES_IN_MEMORY: usize = 32 << 20;

/// Gives one part. A message that the topic would not take is refused here, before its batch is committed.
pub fn encode(sink: &TopicSink, limits: TopicLimits, fields: &[Field], rows: &Rows) -> Result<Vec<u8>, IoError> {
    let TopicSink { topic, key, .. } = sink;
    let keys = key.map(|key| ValueFormatter::new(&rows.columns[key]));
    let codec = formats::of(topic.format).message_codec().expect("the binder allows only the formats of messages");
    let write_value = codec.value_writer(fields, rows, *key);
    let mut part = Vec::new();
    for row in 0..rows.len {
        let start = part.len();
        let keys = keys.as_ref().filter(|keys| !keys.is_null(row));
        if limits.needs_keys && keys.is_none() {
            let message = format!("{topic:?} is compacted, and takes no message without a key");
            return Err(failure_with_help(message, "name a field that is never null with `key:`"));
        }
        append_with_length(&mut part, |out| {
            if let Some(keys) = keys {
                keys.text(row, out);
            }
            keys.is_some()
        });
        append_with_length(&mut part, |out| write_value(row, out));
        if part.len() - start + OVERHEAD_BYTES > limits.max_bytes {
            let bytes = part.len() - start - 2 * size_of::<u32>();
            let help = "raise `message.max.bytes` in `options:`, and `max.message.bytes` of the topic";
            return Err(failure_with_help(format!("a message of {bytes} bytes is too large for {topic:?}"), help));
        }
    }
    Ok(part)
}

/// `write` says whether there is a value, and not a null.
fn append_with_length(part: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>) -> bool) {
    let start = part.len() + 4;
    part.extend([0; 4]);
    let len = if write(part) { (part.len() - start) as u32 } else { NULL };
    part[start - 4..start].copy_from_slice(&len.to_le_bytes());
}

/// The key and the value of each message, or `None` if the part is damaged.
pub fn parse(mut part: &[u8]) -> Option<Vec<[Option<&[u8]>; 2]>> {
    fn take_bytes<'a>(part: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
        let len = u32::from_le_bytes(part.split_off(..4)?.try_into().ok()?);
        if len == NULL { Some(None) } else { part.split_off(..len as usize).map(Some) }
    }
    let mut messages = Vec::new();
    while !part.is_empty() {
        messages.push([take_bytes(&mut part)?, take_bytes(&mut part)?]);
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
