//! An object in each message. They go through the reader of JSON Lines, so each means just what it does in a file.

use std::sync::Arc;

use super::framing::{Framing, is_null};
use super::{Json, known_format};
use crate::compute::format::ObjectFormatter;
use crate::compute::json::{JsonText, ObservedType};
use crate::compute::select;
use crate::data::{Field, Rows, TimeField};
use crate::formats::KnownSchema;
use crate::formats::messages::{BadMessage, DecodedMessages, MessageCodec, MessageDecoder, Messages, ValueWriter};
use crate::formats::text::{Chunk, TextFormat, without_byte_order_mark};
use crate::storage::InputFile;
use crate::support::IoError;

impl MessageCodec for Json {
    fn infer(&self, messages: &[Vec<u8>]) -> Option<Vec<Field>> {
        let mut observed = ObservedType::default();
        let objects = messages.iter().filter(|message| observe(message, &mut observed)).count();
        if objects > 0 { Some(observed.fields()) } else { None }
    }

    fn time_fields(&self, messages: &[Vec<u8>]) -> Vec<TimeField> {
        let mut observed = ObservedType::default();
        for message in messages {
            observe(message, &mut observed);
        }
        observed.time_fields()
    }

    fn decoder(&self, reading: KnownSchema) -> Box<dyn MessageDecoder> {
        Box::new(ObjectDecoder(known_format(Framing::Lines, reading)))
    }

    fn value_writer<'a>(&self, fields: &[Field], rows: &'a Rows, _: Option<usize>) -> Result<ValueWriter<'a>, String> {
        let objects = ObjectFormatter::new(fields.iter().map(|field| field.name.as_str()), &rows.columns);
        Ok(Box::new(move |row, out| {
            objects.json(row, out);
            true
        }))
    }
}

/// Adds a message to the observed types, and says whether it is an object.
fn observe(message: &[u8], observed: &mut ObservedType) -> bool {
    let Ok(json) = std::str::from_utf8(message) else { return false };
    let json = json.trim_start_matches('\u{feff}').trim();
    let text = JsonText::multiline(json);
    let is_object = json.starts_with('{') && text.value(0, 0).is_ok_and(|value| value.len() == json.len());
    is_object && observed.observe(&text, 0).is_ok()
}

struct ObjectDecoder(Arc<dyn TextFormat>);

impl MessageDecoder for ObjectDecoder {
    fn decode(&self, messages: &Messages) -> DecodedMessages {
        let chunk = Chunk::new(Arc::new(InputFile::named(String::new())), 0, as_json_lines(messages), false);
        let (mut morsels, mut bad) = (Vec::new(), Vec::new());
        for morsel in self.0.clone().decode(chunk) {
            match morsel {
                Ok(rows) => morsels.push(rows),
                Err(IoError::Rejected(rows)) => {
                    bad.extend(rows.into_iter().map(|row| BadMessage::rejected(row.line as usize - 1, row.error)));
                }
                Err(IoError::BadRow { line, message, help, .. }) => {
                    // Any other help is about files.
                    let help = help.filter(|help| help.contains("schema:"));
                    bad.push(BadMessage { row: line as usize - 1, error: message, help, is_fatal: true });
                    break;
                }
                Err(error) => unreachable!("text in memory can have only bad rows: {error}"),
            }
        }
        bad.sort_by_key(|message| message.row);
        let rows = if morsels.len() == 1 { morsels.remove(0) } else { select::concat_rows(&morsels) };
        DecodedMessages { rows, bad }
    }

    fn is_null(&self, value: &[u8]) -> bool {
        is_null(without_byte_order_mark(value))
    }
}

/// Puts each message on one line. A line break becomes a tab: both are white space, and both are errors in a string.
fn as_json_lines(messages: &Messages) -> Vec<u8> {
    let is_break = |byte: &u8| matches!(byte, b'\n' | b'\r');
    let breaks: usize = messages.text.iter().map(|byte| usize::from(is_break(byte))).sum();
    if breaks == messages.len() && messages.values().all(|value| value.is_some_and(|value| value.starts_with(b"{"))) {
        return messages.text.clone();
    }
    let mut text = Vec::with_capacity(messages.text.len());
    for value in messages.values() {
        let value = match value.map(without_byte_order_mark) {
            None => b"{}",
            Some(null) if is_null(null) => b"{}",
            // A blank line would be skipped.
            Some(blank) if blank.trim_ascii().is_empty() => &b"(an empty message)"[..],
            Some(value) => value,
        };
        text.extend(value.iter().map(|byte| if is_break(byte) { b'\t' } else { *byte }));
        text.push(b'\n');
    }
    text
}
