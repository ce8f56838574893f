//! Avro: container files, and messages in Confluent's framing.
//!
//! The `arrow-avro` library turns single records into arrays and back. The blocks of a file are found here, since that lets
//! any thread decode or encode them, and shows a file that ends within one. A part is some blocks.

mod messages;
mod records;
mod registry;
mod write;

use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use arrow::array::RecordBatch;

pub use self::messages::AvroMessages;
use self::records::WriterSchema;
use super::columnar::{ColumnarFormat, Failure, Part, Parts, RawMorsels, SliceFilter, Table};
use crate::storage::{Compression, InputFile};

const MAGIC: &[u8] = b"Obj\x01";
const PART_BYTES: usize = 512 << 10;
const MAX_HEADER_BYTES: usize = 64 << 20;

pub static AVRO: ColumnarFormat =
    ColumnarFormat { name: "Avro", magic: MAGIC, stream_magic: Some(MAGIC), open_table, new_encoder: write::encoder };

struct Header {
    schema: WriterSchema,
    codec: String,
    sync: [u8; 16],
    len: u64,
}

impl Header {
    fn read(file: &InputFile) -> Result<Header, Failure> {
        let mut limit = 4 << 10;
        loop {
            let sample = file.sample(limit, |start| Header::parse(start).is_ok())?;
            match Header::parse(&sample.bytes) {
                Err(error) if error.is::<io::Error>() && !sample.is_whole && limit < MAX_HEADER_BYTES => limit *= 4,
                header => return header,
            }
        }
    }

    /// A map of settings follows the magic bytes, and then the marker that also ends each block.
    fn parse(bytes: &[u8]) -> Result<Header, Failure> {
        let mut rest = bytes.strip_prefix(MAGIC).ok_or("it does not start with `Obj`")?;
        let (mut schema, mut codec, mut sync) = (None, "null".to_owned(), [0; 16]);
        while let count @ (..=-1 | 1..) = read_long(&mut rest)? {
            if count < 0 {
                read_long(&mut rest)?;
            }
            for _ in 0..count.unsigned_abs() {
                match (&read_bytes(&mut rest)?[..], read_bytes(&mut rest)?) {
                    (b"avro.schema", json) => schema = Some(String::from_utf8(json)?),
                    (b"avro.codec", name) => codec = String::from_utf8(name)?,
                    _ => {}
                }
            }
        }
        rest.read_exact(&mut sync)?;
        let schema = WriterSchema::parse(&schema.ok_or("it has no schema")?)?;
        Ok(Header { schema, codec, sync, len: (bytes.len() - rest.len()) as u64 })
    }

    fn decompress(&self, block: &[u8]) -> Result<Vec<u8>, Failure> {
        let mut bytes = Vec::new();
        match self.codec.as_str() {
            "null" => bytes.extend_from_slice(block),
            "deflate" => _ = flate2::bufread::DeflateDecoder::new(block).read_to_end(&mut bytes)?,
            "zstandard" => _ = Compression::Zstd.decompress(block)?.read_to_end(&mut bytes)?,
            "bzip2" => _ = Compression::Bzip2.decompress(block)?.read_to_end(&mut bytes)?,
            "xz" => _ = Compression::Xz.decompress(block)?.read_to_end(&mut bytes)?,
            "snappy" => {
                let (compressed, checksum) = block.split_last_chunk().ok_or("a block has no checksum")?;
                bytes = snap::raw::Decoder::new().decompress_vec(compressed)?;
                if crc32fast::hash(&bytes) != u32::from_be_bytes(*checksum) {
                    return Err("a block's checksum is wrong".into());
                }
            }
            other => return Err(format!("trq lacks its codec, {other:?}").into()),
        }
        Ok(bytes)
    }
}

fn read_long(input: &mut impl Read) -> io::Result<i64> {
    let (mut zigzag, mut byte) = (0u64, [0]);
    for shift in (0..64).step_by(7) {
        input.read_exact(&mut byte)?;
        zigzag |= u64::from(byte[0] & 0x7f) << shift;
        if byte[0] < 0x80 {
            return Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
        }
    }
    Err(io::Error::other("a number is too long"))
}

/// A damaged length allocates no more than the file has.
fn read_bytes(input: &mut impl Read) -> io::Result<Vec<u8>> {
    let (len, mut bytes) = (read_long(input)? as u64, Vec::new());
    input.take(len).read_to_end(&mut bytes)?;
    if bytes.len() as u64 == len { Ok(bytes) } else { Err(io::Error::new(ErrorKind::UnexpectedEof, "it ends early")) }
}

fn open_table(file: &Arc<InputFile>) -> Result<Table, Failure> {
    let (header, input) = (Arc::new(Header::read(file)?), file.clone());
    let schema = header.schema.fields.clone();
    let parts = move |columns: &[usize]| -> Result<Parts, Failure> {
        let (mut input, header, columns) =
            (BufReader::new(input.open_at(header.len)?), header.clone(), Arc::from(columns));
        Ok(Box::new(std::iter::from_fn(move || Blocks::read(&mut input, &header, &columns).transpose())))
    };
    Ok(Table::new(file, AVRO.name, schema, Box::new(parts)))
}

struct Blocks {
    header: Arc<Header>,
    columns: Arc<[usize]>,
    /// The number of records in each, and their compressed bytes.
    blocks: Vec<(usize, Vec<u8>)>,
    rows: usize,
    /// The first task that needs some of the rows decodes them all.
    decoded: OnceLock<Result<RecordBatch, String>>,
}

impl Blocks {
    fn read(
        input: &mut impl BufRead,
        header: &Arc<Header>,
        columns: &Arc<[usize]>,
    ) -> Result<Option<Arc<dyn Part>>, Failure> {
        let (mut blocks, mut bytes, mut rows, mut sync) = (Vec::new(), 0, 0usize, Vec::new());
        while bytes < PART_BYTES && !input.fill_buf()?.is_empty() {
            let count = u32::try_from(read_long(input)?).map_err(|_| "a block has a wrong count of records")? as usize;
            let block = read_bytes(input)?;
            sync.clear();
            input.take(header.sync.len() as u64).read_to_end(&mut sync)?;
            if sync.len() < header.sync.len() {
                return Err("it ends early".into());
            } else if sync != header.sync {
                return Err("a block does not end with the file's marker".into());
            }
            (bytes, rows) = (bytes + block.len() + sync.len(), rows + count);
            blocks.push((count, block));
        }
        if blocks.is_empty() {
            return Ok(None);
        }
        Ok(Some(Arc::new(Blocks {
            header: header.clone(),
            columns: columns.clone(),
            blocks,
            rows,
            decoded: OnceLock::new(),
        })))
    }

    fn decode_all(&self) -> Result<RecordBatch, Failure> {
        let mut decoder = self.header.schema.decoder(&self.columns)?;
        for (count, block) in &self.blocks {
            decoder.push(&self.header.decompress(block)?, *count)?;
        }
        Ok(decoder.finish()?)
    }
}

impl Part for Blocks {
    fn rows(&self) -> usize {
        self.rows
    }

    fn is_cheap_to_split(&self) -> bool {
        false
    }

    fn decode(&self, rows: Range<usize>, morsel_rows: usize, filter: &SliceFilter) -> Result<RawMorsels, Failure> {
        let batch = self.decoded.get_or_init(|| self.decode_all().map_err(|failure| failure.to_string()));
        batch.clone()?.decode(rows, morsel_rows, filter)
    }
}
