//! Container files. Each morsel becomes a block, compressed with Snappy.

use std::io;

use super::MAGIC;
use super::records::RecordEncoder;
use crate::data::{Field, Rows};
use crate::formats::write::{EncodedRows, Encoder, WriteOptions};

pub fn encoder(fields: &[Field], _: &WriteOptions) -> io::Result<Box<dyn Encoder>> {
    let records = RecordEncoder::new(fields).map_err(io::Error::other)?;
    // A marker need only be unlikely in the data. With this one, the same rows make the same file.
    let sync = xxhash_rust::xxh3::xxh3_128(records.json.as_bytes()).to_le_bytes();
    Ok(Box::new(AvroEncoder { records, sync }))
}

struct AvroEncoder {
    records: RecordEncoder,
    sync: [u8; 16],
}

impl Encoder for AvroEncoder {
    fn header(&self) -> Vec<u8> {
        let mut out = MAGIC.to_vec();
        push_count(2, &mut out);
        for text in ["avro.schema", &self.records.json, "avro.codec", "snappy"] {
            push_bytes(text.as_bytes(), &mut out);
        }
        push_count(0, &mut out);
        out.extend(self.sync);
        out
    }

    fn encode(&self, rows: Rows) -> io::Result<EncodedRows> {
        let records = self.records.encode(&rows).map_err(io::Error::other)?;
        let mut block = snap::raw::Encoder::new().compress_vec(records.bytes())?;
        block.extend(crc32fast::hash(records.bytes()).to_be_bytes());
        let mut out = Vec::with_capacity(block.len() + 32);
        push_count(rows.len, &mut out);
        push_bytes(&block, &mut out);
        out.extend(self.sync);
        Ok(EncodedRows::Text(out))
    }
}

fn push_count(count: usize, out: &mut Vec<u8>) {
    let mut zigzag = (count as u64) << 1;
    while zigzag >= 0x80 {
        out.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    out.push(zigzag as u8);
}

fn push_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    push_count(bytes.len(), out);
    out.extend_from_slice(bytes);
}
