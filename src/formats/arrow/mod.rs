//! Arrow IPC, in its two forms. A part is a record batch.
//!
//! The file form ends with an index of its record batches, so they decode in parallel. The stream form has no index, and
//! is read in order. Its first bytes tell which form a file has.

mod write;

use std::io::BufReader;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use arrow::array::RecordBatch;
use arrow::buffer::Buffer;
use arrow::ipc::convert::try_fb_to_schema;
use arrow::ipc::reader::{FileDecoder, StreamReader, read_footer_length};
use arrow::ipc::{Block, root_as_footer, root_as_message};
use parquet::file::reader::Length;

use crate::formats::columnar::bytes::{FileBytes, FileLocation};
use crate::formats::columnar::{ColumnarFormat, Failure, Part, Parts, RawMorsels, SliceFilter, Table};
use crate::storage::InputFile;

pub static ARROW: ColumnarFormat = ColumnarFormat {
    name: "Arrow IPC",
    magic: FILE_MAGIC,
    stream_magic: Some(CONTINUATION),
    open_table,
    new_encoder: write::encoder,
};

const FILE_MAGIC: &[u8] = b"ARROW1";
/// Comes before the length of each message, except from writers older than Arrow 0.15.
const CONTINUATION: &[u8] = b"\xff\xff\xff\xff";
const MAX_SCHEMA_BYTES: usize = 64 << 20;

fn open_table(file: &Arc<InputFile>) -> Result<Table, Failure> {
    let start = file.sample(8, |_| false)?.bytes;
    if start.starts_with(FILE_MAGIC) {
        return open_file_form(file);
    }
    let (prefix, len) = message_length(&start).filter(|(_, len)| *len <= MAX_SCHEMA_BYTES).ok_or("it has no schema")?;
    let message = file.sample(prefix + len, |_| false)?.bytes;
    let schema = StreamReader::try_new(&message[..], None)?.schema();
    let (stream, has_columns) = (file.clone(), !schema.fields().is_empty());
    let parts = move |columns: &[usize]| -> Result<Parts, Failure> {
        // With no column decoded, nothing would check a batch's count of rows.
        let columns = if columns.is_empty() && has_columns { vec![0] } else { columns.to_vec() };
        let batches = StreamReader::try_new(BufReader::new(stream.open()?), Some(columns))?;
        Ok(Box::new(batches.map(|batch| Ok(Arc::new(batch?) as Arc<dyn Part>))))
    };
    Ok(Table::new(file, ARROW.name, schema, Box::new(parts)))
}

/// How many bytes state the length of the message that starts here, and that length.
fn message_length(bytes: &[u8]) -> Option<(usize, usize)> {
    let at = if bytes.starts_with(CONTINUATION) { 4 } else { 0 };
    Some((at + 4, u32::from_le_bytes(*bytes[at..].first_chunk()?) as usize))
}

fn open_file_form(input: &Arc<InputFile>) -> Result<Table, Failure> {
    let location = FileLocation::of(input)?;
    let file = location.open()?;
    let footer_end = file.len().saturating_sub(10);
    let footer_len = read_footer_length(file.read(footer_end, 10)?[..].try_into()?)?;
    let footer = file.read(footer_end.saturating_sub(footer_len as u64), footer_len)?;
    let footer = root_as_footer(&footer).map_err(|_| "its index cannot be read")?;
    let schema = footer.schema().ok_or("it has no schema")?;
    if !schema.endianness().equals_to_target_endianness() {
        return Err("its bytes are in the other order".into());
    }
    let (schema, version) = (Arc::new(try_fb_to_schema(schema)?), footer.version());
    let dictionaries: Vec<Block> = footer.dictionaries().into_iter().flatten().copied().collect();
    let batches = footer.recordBatches().into_iter().flatten().map(|block| Ok((*block, count_rows(&file, block)?)));
    let batches: Vec<(Block, usize)> = batches.collect::<Result<_, Failure>>()?;
    let rows = batches.iter().try_fold(0u64, |sum, (_, rows)| sum.checked_add(*rows as u64));

    let decoder_schema = schema.clone();
    let parts = move |columns: &[usize]| -> Result<Parts, Failure> {
        let file = location.open()?;
        let mut decoder = FileDecoder::new(decoder_schema.clone(), version).with_projection(columns.to_vec());
        for block in &dictionaries {
            decoder.read_dictionary(block, &read_block(&file, block)?)?;
        }
        let decoder = Arc::new(decoder);
        Ok(Box::new(batches.clone().into_iter().map(move |(block, rows)| {
            let (file, decoder) = (file.clone(), decoder.clone());
            Ok(Arc::new(StoredBatch { file, decoder, block, rows, decoded: OnceLock::new() }) as Arc<dyn Part>)
        })))
    };
    Ok(Table { rows, ..Table::new(input, ARROW.name, schema, Box::new(parts)) })
}

fn count_rows(file: &FileBytes, block: &Block) -> Result<usize, Failure> {
    let bytes = file.read(block.offset().try_into()?, block.metaDataLength().try_into()?)?;
    let message = message_length(&bytes).and_then(|(prefix, _)| root_as_message(&bytes[prefix..]).ok());
    let batch = message.and_then(|message| message.header_as_record_batch()).ok_or("a batch has no header")?;
    if batch.nodes().into_iter().flatten().next().is_some_and(|column| column.length() != batch.length()) {
        return Err("a batch has a wrong count of rows".into());
    }
    Ok(batch.length().try_into()?)
}

fn read_block(file: &FileBytes, block: &Block) -> Result<Buffer, Failure> {
    let len = block.bodyLength().saturating_add(block.metaDataLength().into());
    Ok(file.read(block.offset().try_into()?, len.try_into()?)?.into())
}

struct StoredBatch {
    file: FileBytes,
    decoder: Arc<FileDecoder>,
    block: Block,
    rows: usize,
    /// The first task that needs some of the rows decodes them all.
    decoded: OnceLock<Result<RecordBatch, String>>,
}

impl Part for StoredBatch {
    fn rows(&self) -> usize {
        self.rows
    }

    fn decode(&self, rows: Range<usize>, morsel_rows: usize, predicate: &SliceFilter) -> Result<RawMorsels, Failure> {
        let read = || -> Result<RecordBatch, Failure> {
            let bytes = read_block(&self.file, &self.block)?;
            Ok(self.decoder.read_record_batch(&self.block, &bytes)?.ok_or("a batch is missing")?)
        };
        let batch = self.decoded.get_or_init(|| read().map_err(|failure| failure.to_string()));
        batch.clone()?.decode(rows, morsel_rows, predicate)
    }
}
