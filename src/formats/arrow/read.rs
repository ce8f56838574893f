//! Reading the two forms of Arrow IPC.

use std::io::BufReader;
use std::sync::{Arc, OnceLock};

use arrow::array::RecordBatch;
use arrow::buffer::Buffer;
use arrow::datatypes::SchemaRef;
use arrow::ipc::convert::try_fb_to_schema;
use arrow::ipc::reader::{FileDecoder, StreamReader, read_footer_length};
use arrow::ipc::{Block, MetadataVersion, root_as_footer, root_as_message};
use parquet::file::reader::Length;

use crate::formats::columnar::bytes::{FileBytes, Location};
use crate::formats::columnar::{Batches, Failure, Part, Parts, ScanPredicate, Table};
use crate::storage::InputFile;

pub const FILE_MAGIC: &[u8] = b"ARROW1";
/// Comes before the length of each message, except from writers older than Arrow 0.15.
pub const CONTINUATION: &[u8] = b"\xff\xff\xff\xff";
const MAX_SCHEMA_BYTES: usize = 64 << 20;

pub fn open(file: &Arc<InputFile>) -> Result<Box<dyn Table>, Failure> {
    let start = file.sample(8, |_| false)?.bytes;
    if start.starts_with(FILE_MAGIC) {
        return Ok(Box::new(IpcFile::open(Location::of(file)?)?));
    }
    let (prefix, len) = message_length(&start).filter(|(_, len)| *len <= MAX_SCHEMA_BYTES).ok_or("it has no schema")?;
    let message = file.sample(prefix + len, |_| false)?.bytes;
    let schema = StreamReader::try_new(&message[..], None)?.schema();
    Ok(Box::new(IpcStream { file: file.clone(), schema }))
}

/// How many bytes state the length of the message that starts here, and that length.
fn message_length(bytes: &[u8]) -> Option<(usize, usize)> {
    let at = if bytes.starts_with(CONTINUATION) { 4 } else { 0 };
    Some((at + 4, u32::from_le_bytes(*bytes[at..].first_chunk()?) as usize))
}

struct IpcFile {
    location: Location,
    schema: SchemaRef,
    version: MetadataVersion,
    dictionaries: Vec<Block>,
    /// Each with its count of rows.
    batches: Vec<(Block, usize)>,
}

impl IpcFile {
    fn open(location: Location) -> Result<IpcFile, Failure> {
        let storage = location.open()?;
        let footer_end = storage.len().saturating_sub(10);
        let footer_len = read_footer_length(storage.read(footer_end, 10)?[..].try_into()?)?;
        let footer = storage.read(footer_end.saturating_sub(footer_len as u64), footer_len)?;
        let footer = root_as_footer(&footer).map_err(|_| "its index cannot be read")?;
        let schema = footer.schema().ok_or("it has no schema")?;
        if !schema.endianness().equals_to_target_endianness() {
            return Err("its bytes are in the other order".into());
        }
        let counted = |block: &Block| Ok((*block, count_rows(&storage, block)?));
        Ok(IpcFile {
            location,
            schema: Arc::new(try_fb_to_schema(schema)?),
            version: footer.version(),
            dictionaries: footer.dictionaries().into_iter().flatten().copied().collect(),
            batches: footer.recordBatches().into_iter().flatten().map(counted).collect::<Result<_, Failure>>()?,
        })
    }
}

fn count_rows(storage: &FileBytes, block: &Block) -> Result<usize, Failure> {
    let bytes = storage.read(block.offset().try_into()?, block.metaDataLength().try_into()?)?;
    let message = message_length(&bytes).and_then(|(prefix, _)| root_as_message(&bytes[prefix..]).ok());
    let batch = message.and_then(|message| message.header_as_record_batch()).ok_or("a batch has no header")?;
    if batch.nodes().into_iter().flatten().next().is_some_and(|column| column.length() != batch.length()) {
        return Err("a batch has a wrong count of rows".into());
    }
    Ok(batch.length().try_into()?)
}

fn read_block(storage: &FileBytes, block: &Block) -> Result<Buffer, Failure> {
    let len = block.bodyLength().saturating_add(block.metaDataLength().into());
    Ok(storage.read(block.offset().try_into()?, len.try_into()?)?.into())
}

impl Table for IpcFile {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn rows(&self) -> Option<u64> {
        self.batches.iter().try_fold(0u64, |sum, (_, rows)| sum.checked_add(*rows as u64))
    }

    fn parts(&self, columns: &[usize]) -> Result<Parts, Failure> {
        let storage = self.location.open()?;
        let mut decoder = FileDecoder::new(self.schema.clone(), self.version).with_projection(columns.to_vec());
        for block in &self.dictionaries {
            decoder.read_dictionary(block, &read_block(&storage, block)?)?;
        }
        let decoder = Arc::new(decoder);
        let part = move |(block, rows)| -> Result<Arc<dyn Part>, Failure> {
            let (storage, decoder) = (storage.clone(), decoder.clone());
            Ok(Arc::new(StoredBatch { storage, decoder, block, rows, decoded: OnceLock::new() }))
        };
        Ok(Box::new(self.batches.clone().into_iter().map(part)))
    }
}

struct StoredBatch {
    storage: FileBytes,
    decoder: Arc<FileDecoder>,
    block: Block,
    rows: usize,
    /// The first task that needs some of the rows decodes them all.
    decoded: OnceLock<Result<RecordBatch, String>>,
}

impl StoredBatch {
    fn read(&self) -> Result<RecordBatch, Failure> {
        let bytes = read_block(&self.storage, &self.block)?;
        Ok(self.decoder.read_record_batch(&self.block, &bytes)?.ok_or("a batch is missing")?)
    }
}

impl Part for StoredBatch {
    fn rows(&self) -> usize {
        self.rows
    }

    fn is_cheap_to_split(&self) -> bool {
        true
    }

    fn decode(
        &self,
        start: usize,
        len: usize,
        morsel_rows: usize,
        sieve: &Arc<ScanPredicate>,
    ) -> Result<Batches, Failure> {
        let batch = self.decoded.get_or_init(|| self.read().map_err(|failure| failure.to_string()));
        batch.clone()?.decode(start, len, morsel_rows, sieve)
    }
}

struct IpcStream {
    file: Arc<InputFile>,
    schema: SchemaRef,
}

impl Table for IpcStream {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn rows(&self) -> Option<u64> {
        None
    }

    fn parts(&self, columns: &[usize]) -> Result<Parts, Failure> {
        // With no column decoded, nothing would check a batch's count of rows.
        let first = (0..self.schema.fields().len()).take(1);
        let columns = if columns.is_empty() { first.collect() } else { columns.to_vec() };
        let batches = StreamReader::try_new(BufReader::new(self.file.open()?), Some(columns))?;
        Ok(Box::new(batches.map(|batch| Ok(Arc::new(batch?) as Arc<dyn Part>))))
    }
}
