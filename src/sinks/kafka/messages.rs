//! Rows as messages, many to a **part**: each message's key and value, each after its length. Parts are a stored format.

use std::io::{self, Read, Seek, SeekFrom, Write};

use tempfile::SpooledTempFile;

use super::limits::Limits;
use crate::compute::format::{ObjectFormatter, ValueFormatter};
use crate::data::{Field, Rows};
use crate::kafka::refusal;
use crate::plan::kafka::{MessageFormat, TopicSink};
use crate::support::IoError;

/// In place of a length.
const NULL: u32 = u32::MAX;
/// The most that the client adds to a message.
const OVERHEAD_BYTES: usize = 128;
/// More than this goes to a temporary file.
const MOST_HELD_BYTES: usize = 32 << 20;

pub struct Encoder {
    sink: TopicSink,
    names: Vec<String>,
    limits: Limits,
}

impl Encoder {
    pub fn new(sink: &TopicSink, fields: &[Field], limits: Limits) -> Encoder {
        Encoder { sink: sink.clone(), names: fields.iter().map(|field| field.name.clone()).collect(), limits }
    }

    /// A message that the topic would not take is refused here, before its batch is committed.
    pub fn encode(&self, rows: &Rows) -> Result<Vec<u8>, IoError> {
        let TopicSink { topic, key } = &self.sink;
        let objects = ObjectFormatter::new(self.names.iter().map(String::as_str), &rows.columns);
        let line = usize::from(rows.columns.len() == 2 && *key == Some(0));
        let line = (topic.format == MessageFormat::Lines).then(|| ValueFormatter::new(&rows.columns[line]));
        let (key, mut part) = (key.map(|key| ValueFormatter::new(&rows.columns[key])), Vec::new());
        let text =
            |speller: Option<&ValueFormatter>, row, part: &mut Vec<u8>| match speller.filter(|it| !it.is_null(row)) {
                Some(speller) => with_length(part, |out| speller.text(row, out)),
                None => part.extend(NULL.to_le_bytes()),
            };
        for row in 0..rows.len {
            let start = part.len();
            if self.limits.needs_keys && key.as_ref().is_none_or(|key| key.is_null(row)) {
                let message = format!("{topic:?} is compacted, and takes no message without a key");
                return Err(refusal(message, "name a field that is never null with `key:`"));
            }
            text(key.as_ref(), row, &mut part);
            match &line {
                Some(line) => text(Some(line), row, &mut part),
                None => with_length(&mut part, |out| objects.json(row, out)),
            }
            if part.len() - start + OVERHEAD_BYTES > self.limits.most_bytes {
                let message = format!("a message of {} bytes is too large for {topic:?}", part.len() - start - 8);
                return Err(refusal(
                    message,
                    "raise `message.max.bytes` in `options:`, and `max.message.bytes` of the topic",
                ));
            }
        }
        Ok(part)
    }
}

fn with_length(part: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    let start = part.len() + 4;
    part.extend([0; 4]);
    write(part);
    let len = (part.len() - start) as u32;
    part[start - 4..start].copy_from_slice(&len.to_le_bytes());
}

/// The key and the value of each message, or `None` if the part is damaged.
pub fn parse(mut part: &[u8]) -> Option<Vec<[Option<&[u8]>; 2]>> {
    fn piece<'a>(part: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
        let len = u32::from_le_bytes(part.split_off(..4)?.try_into().ok()?);
        if len == NULL { Some(None) } else { part.split_off(..len as usize).map(Some) }
    }
    let mut messages = Vec::new();
    while !part.is_empty() {
        messages.push([piece(&mut part)?, piece(&mut part)?]);
    }
    Some(messages)
}

/// The parts of a batch.
pub struct Spool {
    file: SpooledTempFile,
    lengths: Vec<usize>,
}

impl Default for Spool {
    fn default() -> Spool {
        Spool { file: SpooledTempFile::new(MOST_HELD_BYTES), lengths: Vec::new() }
    }
}

fn failed(source: io::Error) -> IoError {
    IoError::System { action: "keep messages in", path: std::env::temp_dir().display().to_string(), source }
}

impl Spool {
    pub fn push(&mut self, part: &[u8]) -> Result<(), IoError> {
        const JOINED_UP_TO_BYTES: usize = 1 << 20;
        match self.lengths.last_mut().filter(|len| **len < JOINED_UP_TO_BYTES) {
            Some(len) => *len += part.len(),
            None => self.lengths.push(part.len()),
        }
        self.file.write_all(part).map_err(failed)
    }

    /// From the first, each time.
    pub fn parts(&mut self) -> impl Iterator<Item = Result<Vec<u8>, IoError>> {
        let (Spool { file, lengths }, mut start) = (self, 0);
        lengths.iter().map(move |&len| {
            let mut part = vec![0; len];
            file.seek(SeekFrom::Start(start)).and_then(|_| file.read_exact(&mut part)).map_err(failed)?;
            start += len as u64;
            Ok(part)
        })
    }
}
