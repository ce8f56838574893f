//! Plain text, a row for each line.

use std::iter;
use std::path::PathBuf;
use std::sync::Arc;

use super::detected::summarize;
use super::file::SourceFile;
use super::text::{
    Chunk, TextFile, TextFormat, count_lines, line_ends, text_reader, valid_utf8, whole_lines, with_rejects,
};
use super::{Findings, Input, Morsels, ReadRequest, Reader};
use crate::compute::views::ViewBuilder;
use crate::data::{Field, Rows, Type};
use crate::plan::endpoint::{FileSource, ReadOptions, SourceField};
use crate::support::IoError;

const SAMPLE_BYTES: usize = 16 << 10;

pub fn inspect(files: Vec<Arc<SourceFile>>, source: &FileSource) -> Result<Box<dyn Input>, IoError> {
    let field = Field::new("line", Type::String);
    if let Some(other) = source.schema.iter().find(|&given| *given != field) {
        let message = format!("`schema:` has {other}, but the only field of `lines` is {field}");
        return Err(IoError::BadFile { path: source.paths.join(", "), message });
    }
    Ok(Box::new(LinesInput {
        files,
        options: source.options.clone(),
        fields: [SourceField { field, unreadable: None }],
    }))
}

pub fn text_file(file: Arc<SourceFile>, options: &ReadOptions, request: &ReadRequest) -> TextFile {
    let format = Lines { is_wanted: !request.columns.is_empty(), morsel_rows: request.morsel_rows };
    TextFile { file, start: 0, format: with_rejects(format, options) }
}

struct LinesInput {
    files: Vec<Arc<SourceFile>>,
    options: ReadOptions,
    fields: [SourceField; 1],
}

impl Input for LinesInput {
    fn fields(&self) -> &[SourceField] {
        &self.fields
    }

    fn files(&self) -> Vec<PathBuf> {
        self.files.iter().filter_map(|file| file.path.clone()).collect()
    }

    fn estimated_rows(&self) -> Option<u64> {
        let bytes: u64 = self.files.iter().map(|file| file.estimated_bytes()).sum::<Option<_>>()?;
        let sample = self.files.iter().max_by_key(|file| file.size)?.sample(SAMPLE_BYTES, |_| true).ok()?.bytes;
        Some(bytes / (sample.len() as u64 / count_lines(&sample).max(1)).max(1))
    }

    fn findings(&self) -> Findings {
        Findings { detected: summarize(self.files.iter().map(|file| (&**file, &[][..]))), ..Findings::default() }
    }

    fn reader(&self, request: ReadRequest) -> Result<Box<dyn Reader>, IoError> {
        Ok(text_reader(
            self.files.iter().map(|file| text_file(file.clone(), &self.options, &request)).collect(),
            &request,
        ))
    }
}

struct Lines {
    is_wanted: bool,
    morsel_rows: usize,
}

impl TextFormat for Lines {
    fn whole_records(&self, text: &[u8]) -> usize {
        whole_lines(text)
    }

    fn sure_record_end(&self, text: &[u8]) -> Option<usize> {
        Some(whole_lines(text)).filter(|&len| len > 0)
    }

    fn first_rows(&self, text: &[u8], limit: u64) -> (usize, u64) {
        line_ends(text).take(limit as usize).fold((0, 0), |(_, rows), end| (end, rows + 1))
    }

    fn decode(self: Arc<Self>, chunk: Chunk) -> Morsels {
        let mut start = 0;
        let mut has_failed = false;
        Box::new(iter::from_fn(move || {
            if has_failed || start == chunk.bytes.len() {
                return None;
            }
            let morsel = self.morsel(&chunk, &mut start);
            has_failed = morsel.is_err();
            Some(morsel)
        }))
    }
}

impl Lines {
    /// Decodes the lines from `start` and moves it past them. A bad line is an error once those before it are out.
    fn morsel(&self, chunk: &Chunk, start: &mut usize) -> Result<Rows, IoError> {
        let bytes = &chunk.bytes[*start..];
        let mut ends: Vec<usize> = line_ends(bytes).take(self.morsel_rows.max(1)).collect();
        let text = valid_utf8(&bytes[..ends[ends.len() - 1]]);
        ends.truncate(ends.partition_point(|&end| end <= text.len()));
        let Some(&len) = ends.last() else { return Err(chunk.error(chunk.bad_encoding(*start + text.len()))) };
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
            lines.push(line.strip_suffix('\r').unwrap_or(line));
            line_start = end;
        }
        Ok(Rows::new(vec![lines.finish_ref()], ends.len()))
    }
}
