//! Opening one JSON file of a source whose fields are already known.

use std::sync::Arc;

use super::decode::{JsonFormat, Scan, Types};
use super::layout::Layout;
use super::without_mark;
use crate::plan::endpoint::ReadOptions;
use crate::sources::file::SourceFile;
use crate::sources::text::{TextFile, TextFormat, with_rejects};
use crate::sources::{KnownField, ReadRequest};
use crate::support::IoError;

/// With `reads_all`, a key that is not among `known` is an error.
pub(in crate::sources) fn text_file(
    file: Arc<SourceFile>,
    known: &[KnownField],
    options: &ReadOptions,
    request: &ReadRequest,
    reads_all: bool,
) -> Result<TextFile, IoError> {
    const START_BYTES: usize = 4096;
    let start = file.sample(START_BYTES, |bytes| !without_mark(bytes).trim_ascii().is_empty())?;
    let format = format_of(Layout::of(without_mark(&start.bytes)), known, options, request, reads_all);
    Ok(TextFile { file, start: 0, format })
}

/// For objects that come one to a line, from no file.
pub(in crate::sources) fn lines_format(
    known: &[KnownField],
    options: &ReadOptions,
    request: &ReadRequest,
    reads_all: bool,
) -> Arc<dyn TextFormat> {
    format_of(Layout::Lines, known, options, request, reads_all)
}

fn format_of(
    layout: Layout,
    known: &[KnownField],
    options: &ReadOptions,
    request: &ReadRequest,
    reads_all: bool,
) -> Arc<dyn TextFormat> {
    let field = |known: &KnownField| known.source.field.clone();
    let schema = known.iter().filter(|known| known.is_declared).map(field).collect();
    let types = Types { fields: known.iter().map(field).collect(), schema, sample: None };
    let scan = Arc::new(Scan::new(&types, request, reads_all, options.has_rejects));
    with_rejects(JsonFormat { layout, scan }, options)
}
