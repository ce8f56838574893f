//! Opening one JSON file of a source whose fields are already known.

use std::sync::Arc;

use super::layout::Layout;
use super::{JsonFormat, Scan, without_mark};
use crate::compute::json::Shape;
use crate::data::Type;
use crate::io::IoError;
use crate::io::read::file::SourceFile;
use crate::io::read::text::TextFile;
use crate::io::read::{KnownField, ReadRequest};

/// With `reads_all`, a key that is not among `known` is an error.
pub(in crate::io::read) fn text_file(
    file: Arc<SourceFile>,
    known: &[KnownField],
    request: &ReadRequest,
    reads_all: bool,
) -> Result<TextFile, IoError> {
    const START_BYTES: usize = 4096;
    let start = file.sample(START_BYTES, |bytes| !without_mark(bytes).trim_ascii().is_empty())?;
    let field = |known: &KnownField| known.source.field.clone();
    let scan = Scan {
        fields: request.columns.iter().map(|&column| field(&known[column])).collect(),
        reads_all,
        schema: known.iter().filter(|known| known.is_declared).map(field).collect(),
        shape: Arc::new(Shape::of_type(&Type::record(known.iter().map(field)))),
        is_sampled: false,
        morsel_rows: request.morsel_rows.max(1),
    };
    let format = JsonFormat { layout: Layout::of(without_mark(&start.bytes)), scan: Arc::new(scan) };
    Ok(TextFile { file, start: 0, format: Arc::new(format) })
}
