//! Rows as bytes, in Arrow's IPC stream format, for a file or a socket that trq itself will read.

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::buffer::Buffer;
use arrow::datatypes::{Field, Schema};
use arrow::error::ArrowError;
use arrow::ipc::MetadataVersion;
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::{IpcWriteOptions, StreamWriter};

use super::footprint;
use crate::data::Rows;

/// The alignment of the widest value, so that reading copies nothing.
const ALIGNMENT: usize = 16;

pub fn encode(rows: &Rows) -> Result<Vec<u8>, ArrowError> {
    let columns: Vec<_> = rows.columns.iter().map(footprint::compact_fully).collect();
    let fields: Vec<Field> = columns.iter().map(|column| Field::new("", column.data_type().clone(), true)).collect();
    let options = RecordBatchOptions::new().with_row_count(Some(rows.len));
    let batch = RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), columns, &options)?;
    let bytes = Vec::with_capacity(footprint::bytes_of_rows(rows) + rows.len * rows.columns.len() / 8 + 512);
    let options = IpcWriteOptions::try_new(ALIGNMENT, false, MetadataVersion::V5)?;
    let mut writer = StreamWriter::try_new_with_options(bytes, batch.schema_ref(), options)?;
    writer.write(&batch)?;
    writer.into_inner()
}

pub fn decode(bytes: Buffer) -> Result<Rows, ArrowError> {
    decode_with(StreamDecoder::new(), bytes)
}

/// Checks neither offsets nor views nor text. Those checks were 8% of a run that writes partitioned Parquet.
///
/// # Safety
///
/// The bytes must be those that [`encode`] gave.
pub unsafe fn decode_unchecked(bytes: Buffer) -> Result<Rows, ArrowError> {
    // SAFETY: they were written from valid arrays.
    decode_with(unsafe { StreamDecoder::new().with_skip_validation(true) }, bytes)
}

fn decode_with(mut decoder: StreamDecoder, mut bytes: Buffer) -> Result<Rows, ArrowError> {
    let batch = decoder.decode(&mut bytes)?.ok_or_else(|| ArrowError::IpcError("no rows".into()))?;
    Ok(Rows::new(batch.columns().to_vec(), batch.num_rows()))
}
