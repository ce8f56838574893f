//! JSON Lines: an object for each row.

use std::io;

use crate::compute::format::ObjectFormatter;
use crate::data::{Field, Rows};
use crate::formats::write::{EncodedRows, Encoder, WriteOptions, encode_lines};

pub fn encoder(fields: &[Field], _: &WriteOptions) -> io::Result<Box<dyn Encoder>> {
    Ok(Box::new(JsonlEncoder(fields.to_vec())))
}

/// Formats each row as an object. It is also the value of a Kafka message.
pub fn object_formatter<'a>(fields: &[Field], rows: &'a Rows) -> ObjectFormatter<'a> {
    ObjectFormatter::new(fields.iter().map(|field| field.name.as_str()), &rows.columns)
}

struct JsonlEncoder(Vec<Field>);

impl Encoder for JsonlEncoder {
    fn encode(&self, rows: Rows) -> io::Result<EncodedRows> {
        let objects = object_formatter(&self.0, &rows);
        Ok(encode_lines(rows.len, |row, out| objects.json(row, out)))
    }
}
