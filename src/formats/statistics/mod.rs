//! What a source's fields hold, for the planner: from the footers of Parquet files, and from a sample of the first rows.
//!
//! Little is read, whatever the size of the source. What cannot be read is left unknown, and is an error only if the run
//! meets it.

mod footers;
mod sample;

use self::footers::Footers;
pub use self::sample::Sample;
use super::{Body, FileCursor, Found, InferredFiles, Limit, ReadRequest};
use crate::plan::statistics::FieldStatistics;

pub const SAMPLE_ROWS: usize = 2048;
const SAMPLE_FILES: usize = 8;
/// The text of a sample is read in chunks of this size, and there are at most so many.
const CHUNK_BYTES: usize = 64 << 10;
const SAMPLE_CHUNKS: usize = 4;

/// A field that the planner asks about.
#[derive(Clone, Copy)]
pub struct WantedField {
    /// Among the source's fields.
    pub position: usize,
    /// Whether it is a key of a join or of groups. Only then is a Parquet column decoded to count its values.
    pub is_key: bool,
}

/// `wanted` is ascending.
pub fn gather(files: &dyn InferredFiles, wanted: &[WantedField]) -> Vec<(usize, FieldStatistics)> {
    let Some(rows) = files.estimated_rows().map(|rows| rows as f64) else { return Vec::new() };
    let footers = Footers::open(&files.bodies(&ReadRequest::default()));
    let field_at = |position: usize| &files.fields()[position].field;
    let (mut gathered, mut sampled) = (Vec::new(), Vec::new());
    for &WantedField { position, is_key } in wanted {
        if files.fields()[position].unreadable.is_some() {
            continue;
        }
        match footers.field(field_at(position), rows) {
            Some(stated) if stated.is_counted || !is_key => gathered.push((position, stated)),
            stated => sampled.push((position, stated)),
        }
    }
    if sampled.is_empty() {
        return gathered;
    }
    let sample = read_sample(files, sampled.iter().map(|(position, _)| *position).collect());
    for (column, (position, stated)) in sampled.into_iter().enumerate() {
        gathered.push((position, sample.field(column, &field_at(position).ty, rows, stated)));
    }
    gathered
}

fn read_sample(files: &dyn InferredFiles, columns: Vec<usize>) -> Sample {
    let request = ReadRequest { columns, morsel_rows: SAMPLE_ROWS, chunk_bytes: CHUNK_BYTES, ..ReadRequest::default() };
    let (mut sample, bodies) = (Sample::default(), files.bodies(&request));
    let mut has_all_files = bodies.len() <= SAMPLE_FILES;
    for body in bodies.into_iter().take(SAMPLE_FILES) {
        if add_file(&mut sample, body, &request) != Some(Found::End) {
            has_all_files = false;
            break;
        }
    }
    sample.is_whole = has_all_files;
    sample
}

/// Gives `Found::End` if the sample now has all of the file's rows.
fn add_file(sample: &mut Sample, body: Body, request: &ReadRequest) -> Option<Found> {
    // The run needs the rows of a pipe or a feed, which can be read only once.
    if body.file().is_pipe() || body.file().path.is_none() {
        return None;
    }
    // An Arrow file is read a record batch at a time, and one may be all of it.
    if matches!(&body, Body::Columnar(file) if !file.table.is_described_by_footer) {
        return None;
    }
    let mut cursor = FileCursor::new(body, request);
    for _ in 0..SAMPLE_CHUNKS {
        if cursor.find_row().ok()? != Found::Row {
            break;
        }
        for rows in cursor.take(Limit::NONE).ok()?.morsels {
            sample.add(rows.ok()?);
            if sample.is_full() {
                return None;
            }
        }
    }
    cursor.find_row().ok()
}
