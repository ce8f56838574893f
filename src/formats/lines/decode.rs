//! From lines or messages to a column of strings.

use std::sync::Arc;
use std::{iter, mem};

use super::records;
use crate::compute::views::ViewBuilder;
use crate::data::Rows;
use crate::formats::messages::{BadMessage, DecodedMessages, MessageDecoder, Messages};
use crate::formats::text::{Chunk, RecordEndFinder, TextFormat, line_end_finder, line_ends, valid_utf8, whole_lines};
use crate::formats::{Morsels, ReadRequest};
use crate::plan::endpoint::{ReadOptions, RecordStart};
use crate::support::IoError;

pub struct LineDecoder {
    /// If the one field is not wanted, lines are only checked and counted.
    is_wanted: bool,
    has_rejects: bool,
    morsel_rows: usize,
    starts: Option<RecordStart>,
}

impl TextFormat for LineDecoder {
    fn whole_records(&self, text: &[u8]) -> usize {
        match &self.starts {
            Some(starts) => records::last_record_start(starts, text),
            None => whole_lines(text),
        }
    }

    fn sure_record_end(&self, text: &[u8]) -> Option<usize> {
        Some(self.whole_records(text)).filter(|&len| len > 0)
    }

    fn first_rows(&self, text: &[u8], limit: u64) -> (usize, u64) {
        let count = |(_, rows), end| (end, rows + 1);
        match &self.starts {
            Some(starts) => records::record_ends(starts, text).take(limit as usize).fold((0, 0), count),
            None => line_ends(text).take(limit as usize).fold((0, 0), count),
        }
    }

    fn record_end_finder(&self, _: &[u8]) -> RecordEndFinder {
        self.starts.clone().map_or_else(line_end_finder, records::end_finder)
    }

    fn long_row_help(&self) -> Option<String> {
        self.starts.as_ref().map(|_| "no line in that much text matches `starts:`".into())
    }

    fn has_rejects(&self) -> bool {
        self.has_rejects
    }

    fn decode_rows(self: Arc<Self>, chunk: Chunk) -> Morsels {
        let mut start = 0;
        Box::new(iter::from_fn(
            move || if start < chunk.bytes.len() { Some(self.morsel(&chunk, &mut start)) } else { None },
        ))
    }
}

impl MessageDecoder for LineDecoder {
    fn decode(&self, messages: &Messages) -> DecodedMessages {
        let (mut lines, mut bad) = (ViewBuilder::with_capacity(messages.len()), Vec::new());
        for (row, value) in messages.values().enumerate() {
            match value.map(simdutf8::basic::from_utf8).transpose() {
                Ok(line) => lines.push_option(line),
                Err(_) => bad.push(BadMessage::rejected(row, "the message is not UTF-8".into())),
            }
        }
        let len = lines.len();
        let columns = if self.is_wanted { vec![lines.finish_ref()] } else { Vec::new() };
        DecodedMessages { rows: Rows::new(columns, len), bad }
    }
}

impl LineDecoder {
    pub fn new(request: &ReadRequest, options: &ReadOptions) -> LineDecoder {
        LineDecoder {
            is_wanted: !request.columns.is_empty(),
            has_rejects: options.has_rejects,
            morsel_rows: request.morsel_rows,
            starts: options.starts.clone(),
        }
    }

    /// Decodes the lines from `start` and moves it past them. A bad line ends the chunk, once those before it are out.
    fn morsel(&self, chunk: &Chunk, start: &mut usize) -> Result<Rows, IoError> {
        let bytes = &chunk.bytes[*start..];
        let mut ends: Vec<usize> = match &self.starts {
            Some(starts) => records::record_ends(starts, bytes).take(self.morsel_rows.max(1)).collect(),
            None => line_ends(bytes).take(self.morsel_rows.max(1)).collect(),
        };
        let text = valid_utf8(&bytes[..ends[ends.len() - 1]]);
        ends.truncate(ends.partition_point(|&end| end <= text.len()));
        let Some(&len) = ends.last() else {
            let position = mem::replace(start, chunk.bytes.len()) + text.len();
            return Err(chunk.error(chunk.bad_encoding(position)));
        };
        *start += len;
        if !self.is_wanted {
            return Ok(Rows::new(Vec::new(), ends.len()));
        }
        let mut lines = ViewBuilder::with_capacity(ends.len());
        lines.share(chunk.bytes.clone());
        let mut line_start = 0;
        for &end in &ends {
            let line = &text[line_start..end];
            let line = line.strip_suffix('\n').unwrap_or(line);
            let line = line.strip_suffix('\r').unwrap_or(line);
            if self.starts.is_some() {
                lines.push(&records::with_plain_line_ends(line));
            } else {
                lines.push(line);
            }
            line_start = end;
        }
        Ok(Rows::new(vec![lines.finish_ref()], ends.len()))
    }
}
