//! A record in each message, after a zero byte and the id of its schema in a registry.
//!
//! Each message is decoded by its own schema, and lined up with the source's fields by name, as files are. So a field that an
//! older schema lacks is null in its messages, and an `int` that has become a `double` is converted.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use arrow::array::{UInt32Array, new_null_array};

use super::records::{RecordEncoder, WriterSchema};
use super::registry::{Registry, SchemaError};
use crate::compute::select;
use crate::data::{Field, Rows, Type, quote_name};
use crate::formats::KnownSchema;
use crate::formats::columnar::{Mode, convert_field, language_type};
use crate::formats::messages::{BadMessage, DecodedMessages, MessageCodec, MessageDecoder, Messages, ValueWriter};
use crate::formats::nested::{merged_type, with_new_fields};
use crate::support::panics;

const NOT_FRAMED: &str =
    "the message is not Avro in Confluent's framing, which starts with a zero byte and a schema id";

pub struct AvroMessages {
    registry: Arc<Registry>,
    subject: String,
    /// A sink's encoder and its schema's id, once it has had a row.
    registered: OnceLock<Result<(RecordEncoder, u32), String>>,
}

impl AvroMessages {
    pub fn new(registry: &str, topic: &str) -> AvroMessages {
        let registry = Arc::new(Registry::new(registry));
        AvroMessages { registry, subject: format!("{topic}-value"), registered: OnceLock::new() }
    }

    /// The schemas of these messages, oldest first.
    fn schemas(&self, messages: &[Vec<u8>]) -> Vec<Result<Arc<WriterSchema>, SchemaError>> {
        let ids: BTreeSet<u32> = messages.iter().filter_map(|message| Some(unframe(message)?.0)).collect();
        ids.into_iter().map(|id| self.registry.schema(id)).collect()
    }
}

fn unframe(message: &[u8]) -> Option<(u32, &[u8])> {
    let (id, record) = message.strip_prefix(&[0])?.split_first_chunk()?;
    Some((u32::from_be_bytes(*id), record))
}

/// A field of a type that the language lacks is a string, and so an error only for a program that reads it.
fn fields_of(schema: &WriterSchema) -> impl Iterator<Item = Field> {
    let fields = schema.fields.fields().iter();
    fields.map(|field| Field::new(field.name(), language_type(field.data_type()).unwrap_or(Type::String)))
}

impl MessageCodec for AvroMessages {
    fn check_sample(&self, messages: &[Vec<u8>]) -> Result<(), String> {
        let schemas = self.schemas(messages);
        if schemas.is_empty() && !messages.is_empty() {
            return Err(NOT_FRAMED.into());
        }
        let has_any = schemas.iter().any(Result::is_ok);
        match schemas.into_iter().filter_map(Result::err).find(|error| !error.is_of_message || !has_any) {
            Some(error) => Err(error.message),
            None => Ok(()),
        }
    }

    fn infer(&self, messages: &[Vec<u8>]) -> Option<Vec<Field>> {
        let mut fields: Vec<Field> = Vec::new();
        for schema in self.schemas(messages).iter().flatten() {
            for seen in fields_of(schema) {
                match fields.iter_mut().find(|field| field.name == seen.name) {
                    Some(field) => field.ty = merged_type(&field.ty, &seen.ty).unwrap_or(Type::String),
                    None => fields.push(seen),
                }
            }
        }
        if fields.is_empty() { None } else { Some(fields) }
    }

    fn decoder(&self, reading: KnownSchema) -> Box<dyn MessageDecoder> {
        let mut decoded = [&reading.request.columns[..], &reading.checked()].concat();
        decoded.sort_unstable();
        decoded.dedup();
        let may_refuse = !reading.options.ignores_unknown;
        let known = reading.fields.iter().enumerate().map(|(position, known)| KnownColumn {
            field: known.source.field.clone(),
            is_declared: known.is_declared,
            refuses_new_parts: may_refuse && !known.is_declared && reading.request.uses_whole(position),
        });
        Box::new(AvroDecoder {
            registry: self.registry.clone(),
            known: known.collect(),
            given: reading.request.columns.iter().filter_map(|column| decoded.binary_search(column).ok()).collect(),
            decoded,
            refuses_new_fields: may_refuse && reading.request.uses_new_fields,
        })
    }

    fn check_fields(&self, fields: &[Field]) -> Result<(), String> {
        RecordEncoder::new(fields).map(drop)
    }

    fn value_writer<'a>(&self, fields: &[Field], rows: &'a Rows, _: Option<usize>) -> Result<ValueWriter<'a>, String> {
        let register = || {
            let encoder = RecordEncoder::new(fields)?;
            let id = self.registry.register(&self.subject, &encoder.json)?;
            Ok((encoder, id))
        };
        let (encoder, id) = self.registered.get_or_init(register).as_ref().map_err(String::clone)?;
        let (records, id) = (encoder.encode(rows)?, id.to_be_bytes());
        Ok(Box::new(move |row, out| {
            out.push(0);
            out.extend(id);
            out.extend_from_slice(&records.bytes()[records.offsets()[row]..records.offsets()[row + 1]]);
            true
        }))
    }
}

struct KnownColumn {
    field: Field,
    is_declared: bool,
    refuses_new_parts: bool,
}

struct AvroDecoder {
    registry: Arc<Registry>,
    known: Vec<KnownColumn>,
    /// The positions in `known` that are wanted or must be checked, and the positions in this of those that are wanted.
    decoded: Vec<usize>,
    given: Vec<usize>,
    refuses_new_fields: bool,
}

/// A message's position, and its record.
type Record<'a> = (usize, &'a [u8]);

impl MessageDecoder for AvroDecoder {
    fn decode(&self, messages: &Messages) -> DecodedMessages {
        let (mut by_schema, mut tombstones, mut bad) = (BTreeMap::<u32, Vec<Record>>::new(), Vec::new(), Vec::new());
        for (row, value) in messages.values().enumerate() {
            match value.map(unframe) {
                Some(Some((id, record))) => by_schema.entry(id).or_default().push((row, record)),
                Some(None) => bad.push(BadMessage::rejected(row, NOT_FRAMED.into())),
                None => tombstones.push(row),
            }
        }
        let nulls =
            self.decoded.iter().map(|&at| new_null_array(&self.known[at].field.ty.to_arrow(), tombstones.len()));
        let (mut pieces, mut positions) = (vec![Rows::new(nulls.collect(), tombstones.len())], tombstones);
        for (id, records) in by_schema {
            match self.schema(id) {
                Ok(schema) => self.decode_or_bisect(&schema, &records, &mut pieces, &mut positions, &mut bad),
                Err(refusal) => bad.extend(records.iter().map(|&(row, _)| BadMessage { row, ..refusal.clone() })),
            }
        }
        if pieces.len() > 1 && pieces[0].len == 0 {
            pieces.remove(0);
        }
        let mut rows = select::concat_rows(&pieces).select(&self.given);
        if !positions.is_sorted() {
            let mut order: Vec<u32> = (0..positions.len() as u32).collect();
            order.sort_unstable_by_key(|&at| positions[at as usize]);
            rows = select::take_rows(&rows, &UInt32Array::from(order));
        }
        bad.sort_unstable_by_key(|message| message.row);
        DecodedMessages { rows, bad }
    }
}

impl AvroDecoder {
    /// The error stands for each message that has this schema. Rows are not passed on with a field silently missing.
    fn schema(&self, id: u32) -> Result<Arc<WriterSchema>, BadMessage> {
        let schema = self.registry.schema(id).map_err(|error| {
            let help = if error.is_of_message { None } else { Some("check `registry:`".into()) };
            BadMessage { row: 0, error: error.message, help, is_fatal: !error.is_of_message }
        })?;
        let is_new = |seen: &Field| match self.known.iter().find(|known| known.field.name == seen.name) {
            Some(known) => known.refuses_new_parts && with_new_fields(&known.field.ty, &seen.ty) != known.field.ty,
            None => self.refuses_new_fields,
        };
        let Some(field) = fields_of(&schema).find(is_new) else { return Ok(schema) };
        Err(BadMessage {
            row: 0,
            error: format!("schema id {id} has {field}, which the source did not have when the run started"),
            help: Some(r#"run again to take it in, or give the source `unknown: "ignore"`"#.into()),
            is_fatal: true,
        })
    }

    /// A bad record spoils all that are decoded with it, so it is found by halving.
    fn decode_or_bisect(
        &self,
        schema: &WriterSchema,
        records: &[Record],
        pieces: &mut Vec<Rows>,
        positions: &mut Vec<usize>,
        bad: &mut Vec<BadMessage>,
    ) {
        let decoded = panics::catch(|| self.decode_all(schema, records));
        match (decoded.unwrap_or_else(|_| Err("the record does not fit its schema".into())), records) {
            (Ok(rows), _) => {
                pieces.push(rows);
                positions.extend(records.iter().map(|(row, _)| row));
            }
            (Err(error), [(row, _)]) => bad.push(BadMessage::rejected(*row, error)),
            (Err(_), _) => {
                for half in records.chunks(records.len().div_ceil(2)) {
                    self.decode_or_bisect(schema, half, pieces, positions, bad);
                }
            }
        }
    }

    fn decode_all(&self, schema: &WriterSchema, records: &[Record]) -> Result<Rows, String> {
        let in_schema = |&at: &usize| schema.fields.index_of(&self.known[at].field.name).ok();
        let mut columns: Vec<usize> = self.decoded.iter().filter_map(in_schema).collect();
        columns.sort_unstable();
        let mut decoder = schema.decoder(&columns)?;
        records.iter().try_for_each(|(_, record)| decoder.push(record, 1))?;
        let batch = decoder.finish()?;
        let column = |&at: &usize| {
            let KnownColumn { field, is_declared, .. } = &self.known[at];
            let mode = if *is_declared { Mode::Declared } else { Mode::Inferred };
            match batch.schema_ref().column_with_name(&field.name) {
                Some((position, stated)) => convert_field(stated, batch.column(position), &field.ty, mode)
                    .map_err(|reason| format!("the field {} is {}, and {reason}", quote_name(&field.name), field.ty)),
                None => Ok(new_null_array(&field.ty.to_arrow(), records.len())),
            }
        };
        Ok(Rows::new(self.decoded.iter().map(column).collect::<Result<_, _>>()?, records.len()))
    }
}
