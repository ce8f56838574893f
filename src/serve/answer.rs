//! Formats the rows of an answer as JSON, as the query gives them.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use super::body::{AnswerBudget, BLOCK_BYTES, ReplyBody};
use super::query::Protocol;
use crate::compute::format::{ObjectFormatter, ValueFormatter};
use crate::data::{Field, Rows};

/// Where a query writes its rows. Its clones write to the same answer.
#[derive(Clone)]
pub struct Answer(Arc<Mutex<AnswerState>>);

struct AnswerState {
    protocol: Protocol,
    budget: Arc<AnswerBudget>,
    fields: Vec<Field>,
    has_rows: bool,
    body: ReplyBody,
    /// The text that is not yet in the body.
    text: Vec<u8>,
}

impl Answer {
    pub(super) fn new(protocol: Protocol, budget: Arc<AnswerBudget>) -> Answer {
        let body = ReplyBody::default();
        let state = AnswerState { protocol, budget, fields: Vec::new(), has_rows: false, body, text: Vec::new() };
        Answer(Arc::new(Mutex::new(state)))
    }

    /// It must be called once, before any rows are written. `txid` is the last batch that the answer reflects.
    pub fn begin(&self, txid: u64, fields: Vec<Field>) {
        let mut state = self.0.lock();
        state.fields = fields;
        state.text = match state.protocol {
            Protocol::Query => format!(r#"{{"txid":{txid},"rows":["#).into_bytes(),
            Protocol::Drpc => vec![b'['],
        };
    }

    /// The error is [`io::ErrorKind::ResourceBusy`] if other answers have taken the room, and otherwise that of the disk.
    pub fn write(&self, rows: &Rows) -> io::Result<()> {
        let mut state = self.0.lock();
        match state.protocol {
            Protocol::Query => {
                let names = state.fields.iter().map(|field| field.name.as_str());
                let formatter = ObjectFormatter::new(names, &rows.columns);
                state.write_rows(rows.len, |row, out| formatter.json(row, out))
            }
            Protocol::Drpc => {
                let formatters: Vec<_> = rows.columns.iter().map(|column| ValueFormatter::new(column)).collect();
                state.write_rows(rows.len, |row, out| format_as_array(&formatters, row, out))
            }
        }
    }

    pub(super) fn finish(&self) -> ReplyBody {
        let mut state = self.0.lock();
        let mut text = std::mem::take(&mut state.text);
        text.extend_from_slice(match state.protocol {
            Protocol::Query => b"]}",
            Protocol::Drpc => b"]",
        });
        std::mem::take(&mut state.body).ending_with(Bytes::copy_from_slice(&text))
    }
}

impl AnswerState {
    fn write_rows(&mut self, count: usize, format_row: impl Fn(usize, &mut Vec<u8>)) -> io::Result<()> {
        for row in 0..count {
            if self.has_rows {
                self.text.push(b',');
            }
            self.has_rows = true;
            format_row(row, &mut self.text);
            if self.text.len() >= BLOCK_BYTES {
                self.body.append(&self.text, &self.budget)?;
                self.text.clear();
            }
        }
        Ok(())
    }
}

fn format_as_array(formatters: &[ValueFormatter], row: usize, out: &mut Vec<u8>) {
    out.push(b'[');
    for (column, formatter) in formatters.iter().enumerate() {
        if column > 0 {
            out.push(b',');
        }
        formatter.json(row, out);
    }
    out.push(b']');
}
