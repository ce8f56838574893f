//! From a chunk to morsels.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::AsArray;

use super::explain;
use super::layout::{Layout, Walk};
use crate::compute::json::{DecodeOptions, JsonDecoder, JsonError, JsonErrorKind, ObservedType};
use crate::data::{Field, Rows, Type};
use crate::formats::text::{Chunk, TextFormat};
use crate::formats::{Morsels, ReadRequest};
use crate::support::IoError;

/// What to decode, of any file.
#[derive(Default)]
pub struct Scan {
    /// Those that are wanted, and then those that are only checked.
    pub fields: Vec<Field>,
    wanted: usize,
    /// Whether the program would have wanted a key that turns up later too.
    reads_all: bool,
    pub schema: Vec<Field>,
    pub declared: HashSet<String>,
    pub shape: Arc<ObservedType>,
    /// If not, `shape` is made from remembered types, and cannot tell which keys a declared type was meant to leave out.
    is_sampled: bool,
    has_rejects: bool,
    morsel_rows: usize,
}

/// What is known of a source.
pub struct Types {
    pub fields: Vec<Field>,
    pub schema: Vec<Field>,
    /// What the samples held, unless the fields are remembered.
    pub sample: Option<Arc<ObservedType>>,
}

impl Scan {
    pub fn new(types: &Types, request: &ReadRequest, has_rejects: bool) -> Scan {
        let remembered = || Arc::new(ObservedType::of_type(&Type::record(types.fields.iter().cloned())));
        let mut scan = Scan {
            fields: request.columns.iter().map(|&column| types.fields[column].clone()).collect(),
            wanted: request.columns.len(),
            reads_all: request.minds_new_fields,
            schema: types.schema.clone(),
            declared: types.schema.iter().map(|field| field.name.clone()).collect(),
            shape: types.sample.clone().unwrap_or_else(remembered),
            is_sampled: types.sample.is_some(),
            has_rejects,
            morsel_rows: request.morsel_rows.max(1),
        };
        for (column, field) in types.fields.iter().enumerate() {
            if scan.checks(&field.name) && request.columns.binary_search(&column).is_err() {
                scan.fields.push(field.clone());
            }
        }
        scan
    }

    /// Whether a row is rejected if this field does not fit.
    fn checks(&self, name: &str) -> bool {
        self.has_rejects && (!self.is_sampled || self.declared.contains(name))
    }

    /// A decoder of only the fields that are checked, and which minds no other key.
    fn checker(&self) -> JsonDecoder {
        let checked: Vec<Field> = self.fields.iter().filter(|field| self.checks(&field.name)).cloned().collect();
        JsonDecoder::record(
            &checked,
            |field| DecodeOptions { may_round: self.declared.contains(&field.name), sample: None },
            None,
        )
    }

    /// Why the row that has this fault is rejected, if it is. That must not depend on which fields are wanted.
    fn reason_to_reject(&self, walk: &Walk, fault: &JsonError, checker: &mut JsonDecoder) -> Option<String> {
        if let JsonErrorKind::Malformed(_) = fault.problem {
            return Some(walk.malformed(fault).message);
        }
        let checked = walk.check_row().and_then(|_| checker.read(&walk.text, walk.row_start, 0));
        checker.truncate(0);
        checked.err().map(|fault| explain::message(walk, &fault, self))
    }

    fn decoder(&self) -> JsonDecoder {
        let only_checked: HashSet<&String> = self.fields[self.wanted..].iter().map(|field| &field.name).collect();
        let rules_of = |field: &Field| {
            let is_declared = self.declared.contains(&field.name);
            let minds_new_keys = (self.is_sampled || !is_declared) && !only_checked.contains(&field.name);
            DecodeOptions { may_round: is_declared, sample: minds_new_keys.then(|| self.shape.member(&field.name)) }
        };
        JsonDecoder::record(&self.fields, rules_of, self.reads_all.then_some(&self.shape))
    }

    /// Decodes the whole chunk at once, while it is in the cache. The rows before a bad one come before its error.
    fn decode(&self, layout: Layout, chunk: &Chunk) -> Vec<Result<Rows, IoError>> {
        let mut walk = Walk::new(layout, chunk);
        let mut decoder = self.decoder();
        let (mut morsels, mut rejects, mut checker) = (Vec::new(), Vec::new(), None);
        // No row with a field to decode is shorter than `{"":0}`.
        let room = self.morsel_rows.min(chunk.bytes.len() / (6 * self.fields.len().max(1)));
        let mut more = Ok(true);
        while let Ok(true) = more {
            decoder.reserve(room);
            decoder.share(&chunk.bytes);
            let mut len = 0;
            while len < self.morsel_rows {
                more = walk.row(|text, at| decoder.read(text, at, len));
                if let Ok(true) = more {
                    len += 1;
                    continue;
                }
                decoder.truncate(len);
                let Some(fault) = more.as_ref().err().filter(|_| self.has_rejects) else { break };
                let checker = checker.get_or_insert_with(|| self.checker());
                let Some(reason) = self.reason_to_reject(&walk, fault, checker) else { break };
                rejects.push((walk.pass_over(), reason));
            }
            if len > 0 {
                morsels.push(Ok(Rows::new(decoder.finish(len).as_struct().columns()[..self.wanted].to_vec(), len)));
            }
        }
        morsels.extend((!rejects.is_empty()).then(|| Err(chunk.reject(rejects))));
        morsels.extend(more.err().map(|fault| Err(chunk.error(explain::bad_row(&walk, &fault, self)))));
        morsels
    }
}

pub struct JsonFormat {
    pub layout: Layout,
    pub scan: Arc<Scan>,
}

impl TextFormat for JsonFormat {
    fn whole_records(&self, text: &[u8]) -> usize {
        self.layout.whole_records(text)
    }

    fn sure_record_end(&self, text: &[u8]) -> Option<usize> {
        (self.layout == Layout::Lines).then(|| self.layout.whole_records(text)).filter(|&len| len > 0)
    }

    fn first_rows(&self, text: &[u8], limit: u64) -> (usize, u64) {
        self.layout.first_rows(text, limit)
    }

    fn is_finished(&self, last_record: &[u8]) -> bool {
        self.layout.is_closed(last_record)
    }

    fn is_padding(&self, rest: &[u8]) -> bool {
        rest.trim_ascii().is_empty()
    }

    fn decode(self: Arc<Self>, chunk: Chunk) -> Morsels {
        Box::new(self.scan.decode(self.layout, &chunk).into_iter())
    }
}
