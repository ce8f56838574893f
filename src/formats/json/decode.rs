//! Decodes a chunk of JSON rows into morsels.
//!
//! Only the requested fields are built, and the other keys are just checked for syntax. With `rejects:`, a row that fails
//! is read again by a decoder of only the checked fields. So whether it is rejected never depends on the optimizer.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::AsArray;

use super::errors;
use super::framing::{Framing, RowScanner, is_null};
use crate::compute::json::{DecodeOptions, JsonDecoder, JsonError, JsonErrorKind, ObservedType};
use crate::data::{Field, Rows, Type};
use crate::formats::nested::leaf_count;
use crate::formats::text::{Chunk, RecordEndFinder, TextFormat};
use crate::formats::{Morsels, ReadRequest};
use crate::plan::endpoint::{ReadOptions, SourceField};
use crate::support::IoError;

/// What to decode, of any file of a source.
#[derive(Default)]
pub struct JsonScan {
    /// The requested fields, and then those that are only checked.
    pub fields: Vec<Field>,
    requested: usize,
    /// Whether the program would have used a top-level key that turns up after the sample.
    fails_on_new_keys: bool,
    /// The requested fields in which the program would have used such a key.
    used_whole: HashSet<String>,
    /// The fields of whose records the program uses only the parts with `part_names`.
    used_in_part: HashSet<String>,
    part_names: Vec<String>,
    /// As in [`DecodeOptions`].
    inexact_names: Vec<String>,
    /// With `rejects:`, the fields that a row must fit.
    checked: HashSet<String>,
    /// The fields of `schema:`.
    pub declared: Vec<Field>,
    pub declared_names: HashSet<String>,
    pub observed: Arc<ObservedType>,
    /// If not, `observed` is made from a checkpoint's types, and cannot tell which keys a declared type leaves out.
    is_sampled: bool,
    has_rejects: bool,
    morsel_rows: usize,
}

impl JsonScan {
    /// A scan that only finds rows.
    pub fn for_sample(has_rejects: bool) -> JsonScan {
        JsonScan { has_rejects, ..JsonScan::default() }
    }

    /// `sample` is what the files' samples held, if the fields were chosen from those. `checked` is positions in `fields`.
    pub fn new(
        fields: &[SourceField],
        declared: Vec<Field>,
        checked: &[usize],
        sample: Option<Arc<ObservedType>>,
        options: &ReadOptions,
        request: &ReadRequest,
    ) -> JsonScan {
        let all = fields.iter().map(|source| &source.field);
        let name = |&column: &usize| fields[column].field.name.clone();
        let mut scan = JsonScan {
            used_whole: request.columns.iter().filter(|&&column| request.uses_whole(column)).map(name).collect(),
            used_in_part: request
                .usage
                .used_in_part
                .iter()
                .filter(|&&column| column < fields.len())
                .map(name)
                .collect(),
            part_names: request.usage.part_names.clone(),
            inexact_names: request.usage.inexact_names.clone(),
            checked: checked.iter().map(name).collect(),
            fields: request.columns.iter().map(|&column| fields[column].field.clone()).collect(),
            requested: request.columns.len(),
            fails_on_new_keys: request.uses_new_fields,
            declared_names: declared.iter().map(|field| field.name.clone()).collect(),
            declared,
            is_sampled: sample.is_some(),
            observed: sample.unwrap_or_else(|| Arc::new(ObservedType::of_type(&Type::record(all.clone().cloned())))),
            has_rejects: options.has_rejects,
            morsel_rows: request.morsel_rows.max(1),
        };
        if options.ignores_unknown {
            (scan.fails_on_new_keys, scan.used_whole) = (false, HashSet::new());
        }
        for (column, field) in all.enumerate() {
            if scan.is_checked(field) && request.columns.binary_search(&column).is_err() {
                scan.fields.push(as_checked(field));
            }
        }
        scan
    }

    /// Whether a row is rejected if this field does not fit.
    fn is_checked(&self, field: &Field) -> bool {
        self.checked.contains(&field.name)
    }

    /// As in [`DecodeOptions`].
    fn used_keys(&self, field: &Field) -> Option<&[String]> {
        let is_used_in_part = self.used_in_part.contains(&field.name) && !self.declared_names.contains(&field.name);
        if is_used_in_part { Some(&self.part_names) } else { None }
    }

    /// A decoder of only the checked fields, which ignores every other key.
    fn checker(&self) -> JsonDecoder {
        let checked: Vec<Field> = self.fields.iter().filter(|field| self.is_checked(field)).map(as_checked).collect();
        let options = |field: &Field| DecodeOptions {
            may_round: self.declared_names.contains(&field.name),
            used_keys: self.used_keys(field),
            ..DecodeOptions::LENIENT
        };
        JsonDecoder::record(&checked, options, DecodeOptions::LENIENT)
    }

    /// Why the row that has this error is rejected, if it is.
    fn reason_to_reject(&self, scanner: &RowScanner, error: &JsonError, checker: &mut JsonDecoder) -> Option<String> {
        if let JsonErrorKind::Malformed(_) = error.problem {
            return Some(errors::message(scanner, error, self));
        }
        let (text, start) = (&scanner.text, scanner.row_start);
        let checked = scanner.framing.check_syntax(text, start).and_then(|_| checker.read(text, start, 0));
        checker.truncate(0);
        checked.err().map(|error| errors::message(scanner, &error, self))
    }

    fn decoder(&self) -> JsonDecoder {
        let inexact_names = &self.inexact_names[..];
        let options = |field: &Field| {
            let is_declared = self.declared_names.contains(&field.name);
            let fails_on_new_keys = (self.is_sampled || !is_declared) && self.used_whole.contains(&field.name);
            let sample = if fails_on_new_keys { Some(self.observed.member(&field.name)) } else { None };
            DecodeOptions {
                may_round: is_declared,
                sample,
                inexact_names: if is_declared { &[] } else { inexact_names },
                used_keys: self.used_keys(field),
            }
        };
        let sample = if self.fails_on_new_keys { Some(&*self.observed) } else { None };
        JsonDecoder::record(
            &self.fields,
            options,
            DecodeOptions { may_round: false, sample, inexact_names, used_keys: None },
        )
    }

    /// Decodes the whole chunk at once, while it is in the cache. The rows before a bad one come before its error.
    fn decode(&self, framing: Framing, chunk: &Chunk) -> Vec<Result<Rows, IoError>> {
        let mut scanner = RowScanner::new(framing, chunk);
        let mut decoder = self.decoder();
        let (mut morsels, mut rejects, mut checker) = (Vec::new(), Vec::new(), None);
        // A value takes at least the six bytes of `{"":0}`. If many are missing, the columns grow as they must.
        let leaves: usize = self.fields.iter().map(|field| leaf_count(&field.ty)).sum();
        let room = self.morsel_rows.min(chunk.bytes.len() / (6 * leaves.max(1)));
        let mut more = Ok(true);
        while let Ok(true) = more {
            decoder.reserve(room);
            decoder.share(&chunk.bytes);
            let mut len = 0;
            while len < self.morsel_rows {
                more = scanner.row(|text, at| decoder.read(text, at, len));
                if let Ok(true) = more {
                    len += 1;
                    continue;
                }
                decoder.truncate(len);
                let (Err(error), true) = (&more, self.has_rejects) else { break };
                let checker = checker.get_or_insert_with(|| self.checker());
                let Some(reason) = self.reason_to_reject(&scanner, error, checker) else { break };
                rejects.push((scanner.skip_record(), reason));
            }
            if len > 0 {
                morsels.push(Ok(Rows::new(decoder.finish(len).as_struct().columns()[..self.requested].to_vec(), len)));
            }
        }
        if !rejects.is_empty() {
            morsels.push(Err(chunk.reject(rejects)));
        }
        if let Err(error) = more {
            morsels.push(Err(chunk.error(errors::bad_row(&scanner, &error, self))));
        }
        morsels
    }
}

/// A field as `rejects:` checks it. A part with no type yet takes any value, since its first value is no bad row.
fn as_checked(field: &Field) -> Field {
    Field::new(&field.name, field.ty.nulls_as_strings())
}

pub struct JsonFormat {
    pub framing: Framing,
    pub scan: Arc<JsonScan>,
}

impl TextFormat for JsonFormat {
    fn whole_records(&self, text: &[u8]) -> usize {
        self.framing.whole_records(text)
    }

    fn sure_record_end(&self, text: &[u8]) -> Option<usize> {
        if self.framing == Framing::Lines { Some(self.whole_records(text)).filter(|&len| len > 0) } else { None }
    }

    fn first_rows(&self, text: &[u8], limit: u64) -> (usize, u64) {
        self.framing.first_rows(text, limit)
    }

    fn is_finished(&self, last_record: &[u8]) -> bool {
        self.framing.is_closed(last_record)
    }

    fn record_end_finder(&self, _start: &[u8]) -> RecordEndFinder {
        self.framing.record_end_finder()
    }

    fn is_padding(&self, rest: &[u8]) -> bool {
        rest.trim_ascii().is_empty() || (self.framing == Framing::Lines && is_null(rest))
    }

    fn has_rejects(&self) -> bool {
        self.scan.has_rejects
    }

    fn decode_rows(self: Arc<Self>, chunk: Chunk) -> Morsels {
        Box::new(self.scan.decode(self.framing, &chunk).into_iter())
    }
}
