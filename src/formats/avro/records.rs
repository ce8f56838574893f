//! Avro's records as arrays, and back, with no framing around them.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions, make_array};
use arrow::datatypes::{Decimal128Type, Schema, SchemaRef};
use arrow_avro::reader::{Decoder, DecoderMode, ReaderBuilder};
use arrow_avro::schema::{AvroSchema, Fingerprint, FingerprintAlgorithm, SCHEMA_METADATA_KEY, SchemaStore};
use arrow_avro::writer::format::AvroBinaryFormat;
use arrow_avro::writer::{EncodedRows, WriterBuilder};
use serde_json::{Value as Json, json};

use crate::data::{Field, Rows, Type, quote_name};
use crate::formats::columnar::convert;
use crate::formats::write::columnar;

/// The schema that some records were written with.
pub struct WriterSchema {
    store: SchemaStore,
    pub fields: SchemaRef,
}

impl WriterSchema {
    pub fn parse(text: &str) -> Result<WriterSchema, String> {
        let mut json: Json = serde_json::from_str(text).map_err(|error| format!("its schema is no JSON: {error}"))?;
        keep_uuids_as_text(&mut json);
        // A record is just its fields one after another, so any other value reads as a record of one field.
        if json["type"] != "record" {
            json = json!({"type": "record", "name": "trq_value", "fields": [{"name": "value", "type": json}]});
        }
        let mut store = SchemaStore::new_with_type(FingerprintAlgorithm::Id);
        store.set(Fingerprint::Id(0), AvroSchema::new(json.to_string())).map_err(|error| error.to_string())?;
        let whole = builder(&store).build_decoder().map_err(|error| format!("its schema cannot be read: {error}"))?;
        Ok(WriterSchema { fields: whole.schema(), store })
    }

    /// `columns` are ascending positions among the fields.
    pub fn decoder(&self, columns: &[usize]) -> Result<RecordDecoder, String> {
        let mut builder = builder(&self.store);
        if columns.len() < self.fields.fields().len() {
            // With no column, records are still checked and counted.
            builder = builder.with_projection(if columns.is_empty() { vec![0] } else { columns.to_vec() });
        }
        // The library cannot leave out a field that defines a type which a later one uses.
        let (decoder, wanted) = match builder.build_decoder() {
            Ok(decoder) => (decoder, (0..columns.len()).collect()),
            Err(_) => {
                (self::builder(&self.store).build_decoder().map_err(|error| error.to_string())?, columns.to_vec())
            }
        };
        Ok(RecordDecoder { decoder, wanted })
    }
}

fn builder(store: &SchemaStore) -> ReaderBuilder {
    let builder = ReaderBuilder::new().with_writer_schema_store(store.clone());
    builder.with_decoder_mode(DecoderMode::UnframedDatum).with_batch_size(usize::MAX)
}

/// The library would parse such a string, and refuse one that is no UUID.
fn keep_uuids_as_text(json: &mut Json) {
    match json {
        Json::Object(object) => {
            if object.get("type").is_some_and(|ty| ty == "string") {
                object.shift_remove("logicalType");
            }
            object.values_mut().for_each(keep_uuids_as_text);
        }
        Json::Array(elements) => elements.iter_mut().for_each(keep_uuids_as_text),
        _ => {}
    }
}

/// After an error it is of no more use.
pub struct RecordDecoder {
    decoder: Decoder,
    /// Among the decoded columns.
    wanted: Vec<usize>,
}

impl RecordDecoder {
    /// The bytes must be just so many records.
    pub fn push(&mut self, mut bytes: &[u8], count: usize) -> Result<(), String> {
        for _ in 0..count {
            let len =
                self.decoder.decode(bytes).map_err(|error| format!("a record does not fit its schema: {error}"))?;
            bytes = &bytes[len..];
        }
        if bytes.is_empty() { Ok(()) } else { Err("there are bytes after the last record".into()) }
    }

    pub fn finish(mut self) -> Result<RecordBatch, String> {
        let flushed = self.decoder.flush().map_err(|error| format!("a record does not fit its schema: {error}"))?;
        let batch = flushed.unwrap_or_else(|| RecordBatch::new_empty(self.decoder.schema()));
        batch.columns().iter().try_for_each(check_decimals)?;
        batch.project(&self.wanted).map_err(|error| error.to_string())
    }
}

/// The library takes a decimal's bytes as they are, however many digits they make.
fn check_decimals(array: &ArrayRef) -> Result<(), String> {
    match array.as_primitive_opt::<Decimal128Type>() {
        Some(decimals) => decimals.validate_decimal_precision(decimals.precision()).map_err(|error| error.to_string()),
        None => array.to_data().child_data().iter().try_for_each(|child| check_decimals(&make_array(child.clone()))),
    }
}

pub struct RecordEncoder {
    /// The Avro schema. Every field may be null and defaults to that, so adding or dropping one is a compatible change.
    pub json: String,
    schema: SchemaRef,
    types: Vec<Type>,
}

impl RecordEncoder {
    /// Refuses fields that Avro cannot hold.
    pub fn new(fields: &[Field]) -> Result<RecordEncoder, String> {
        if fields.is_empty() {
            return Err("Avro cannot hold rows that have no fields".into());
        }
        // The library cannot read back a nested field whose only type is null.
        let fields = &Vec::from_iter(fields.iter().map(|field| Field::new(&field.name, field.ty.nulls_as_strings())));
        let json = record_schema("row", fields)?.to_string();
        let metadata = HashMap::from([(SCHEMA_METADATA_KEY.to_owned(), json.clone())]);
        let schema = Arc::new(Schema::new_with_metadata(columnar::schema(fields).fields().clone(), metadata));
        let encoder = RecordEncoder { json, schema, types: fields.iter().map(|field| field.ty.clone()).collect() };
        encoder.encode_batch(&RecordBatch::new_empty(encoder.schema.clone()))?;
        Ok(encoder)
    }

    pub fn encode(&self, rows: &Rows) -> Result<EncodedRows, String> {
        let typed = rows.columns.iter().zip(&self.types).map(|(column, ty)| {
            if *column.data_type() == ty.to_arrow() { Ok(column.clone()) } else { convert(column, ty, false) }
        });
        let rows = &Rows::new(typed.collect::<Result<_, _>>()?, rows.len);
        let (columns, options) =
            (columnar::compact(rows).map_err(|error| error.to_string())?.columns, RecordBatchOptions::new());
        self.encode_batch(
            &RecordBatch::try_new_with_options(self.schema.clone(), columns, &options)
                .map_err(|error| error.to_string())?,
        )
    }

    fn encode_batch(&self, batch: &RecordBatch) -> Result<EncodedRows, String> {
        let encode = || {
            let mut encoder = WriterBuilder::new(Schema::clone(&self.schema)).build_encoder::<AvroBinaryFormat>()?;
            encoder.encode(batch).map(|()| encoder.flush())
        };
        encode().map_err(|error| format!("Avro cannot hold these rows: {error}"))
    }
}

/// `name` is unique in the schema, as that of each record must be.
fn record_schema(name: &str, fields: &[Field]) -> Result<Json, String> {
    let mut described = Vec::new();
    for field in fields {
        let is_allowed = |letter: char| letter.is_ascii_alphanumeric() || letter == '_';
        if !field.name.chars().all(is_allowed) || !field.name.starts_with(|first: char| !first.is_ascii_digit()) {
            let name = quote_name(&field.name);
            return Err(format!(
                "Avro's names have only ASCII letters, digits and `_`, and no digit first; rename {name}"
            ));
        }
        let ty = type_schema(&format!("{name}.{}", field.name), &field.ty)?;
        described.push(json!({"name": field.name, "type": ty, "default": null}));
    }
    Ok(json!({"type": "record", "name": format!("{name}_record"), "fields": described}))
}

fn type_schema(name: &str, ty: &Type) -> Result<Json, String> {
    let value = match ty {
        Type::Bool => json!("boolean"),
        Type::Int | Type::Duration => json!("long"),
        Type::Float => json!("double"),
        Type::String | Type::Null => json!("string"),
        Type::Decimal { precision, scale } => {
            json!({"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale})
        }
        Type::Date => json!({"type": "int", "logicalType": "date"}),
        Type::Timestamp => json!({"type": "long", "logicalType": "timestamp-micros"}),
        Type::List(element) => json!({"type": "array", "items": type_schema(name, element)?}),
        Type::Record(fields) => record_schema(name, fields)?,
    };
    Ok(json!(["null", value]))
}
