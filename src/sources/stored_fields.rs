//! A source's fields as the checkpoint stores them.
//!
//! Types are inferred once. If `price` was a decimal in the first run it stays one, whatever later files look like, until
//! `schema:` says otherwise. A field that has had only nulls is stored with the type `null`, which a later sample replaces.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::progress::{Progress, damaged, parse, to_text};
use crate::data::{Field, TimeField, Type};
use crate::formats::columnar::is_lack_of_type;
use crate::formats::nested::{merged_type, with_new_fields};
use crate::formats::{Findings, InferredFiles, KnownField};
use crate::plan::endpoint::{FieldOrigin, FileFormat, Inference, ReadOptions, SourceField};
use crate::support::IoError;

const FIELDS_KEY: &str = "fields";

#[derive(Clone, Default)]
pub struct StoredFields {
    pub known: Vec<KnownField>,
    /// Whether `schema:` gave them before there was any data. Then a file's other fields are not wanted.
    pub is_only_schema: bool,
    /// Whether some file's encoding showed only after its sample. Then all of each file is looked at to tell it.
    pub has_late_encoding: bool,
    pub time_fields: Vec<TimeField>,
    /// The keys of the folders, if the source is partitioned.
    pub keys: Option<Vec<Field>>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    fields: Vec<StoredField>,
    is_only_schema: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    has_late_encoding: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    time_fields: Vec<TimeField>,
    /// Each as [`Field::to_words`] gives it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    keys: Option<Vec<Vec<String>>>,
}

#[derive(Serialize, Deserialize)]
struct StoredField {
    name: String,
    #[serde(rename = "type")]
    ty: Vec<String>,
    is_declared: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    unreadable: Option<String>,
    #[serde(default, skip_serializing_if = "serde_json::Value::is_null")]
    details: serde_json::Value,
}

impl StoredFields {
    pub fn load(progress: &Progress) -> Result<Option<StoredFields>, IoError> {
        let Some(text) = progress.get(FIELDS_KEY) else { return Ok(None) };
        let Stored { fields, is_only_schema, has_late_encoding, time_fields, keys } = parse(FIELDS_KEY, text)?;
        let known = |StoredField { name, ty, is_declared, unreadable, details }| {
            let ty = Type::from_words(&mut ty.into_iter()).ok_or_else(|| damaged(FIELDS_KEY, "a type is unknown"))?;
            Ok(KnownField { source: SourceField { field: Field::new(name, ty), unreadable }, is_declared, details })
        };
        let known = fields.into_iter().map(known).collect::<Result<_, IoError>>()?;
        let key = |words: Vec<String>| {
            Field::from_words(&mut words.into_iter()).ok_or_else(|| damaged(FIELDS_KEY, "a type is unknown"))
        };
        let keys = keys.map(|keys| keys.into_iter().map(key).collect()).transpose()?;
        Ok(Some(StoredFields { known, is_only_schema, has_late_encoding, time_fields, keys }))
    }

    /// The entry of a source's progress that stores them.
    pub fn to_entry(&self) -> (String, String) {
        let stored = |KnownField { source: SourceField { field, unreadable }, is_declared, details }| StoredField {
            ty: field.ty.to_words(),
            name: field.name,
            is_declared,
            unreadable,
            details,
        };
        let StoredFields { known, is_only_schema, has_late_encoding, time_fields, keys } = self.clone();
        let fields = known.into_iter().map(stored).collect();
        let keys = keys.map(|keys| keys.iter().map(Field::to_words).collect());
        (FIELDS_KEY.into(), to_text(&Stored { fields, is_only_schema, has_late_encoding, time_fields, keys }))
    }

    /// That entry, unless the progress has it already.
    pub fn entry_unless_in(&self, progress: &Progress) -> Option<(String, String)> {
        let (key, text) = self.to_entry();
        if progress.get(&key) == Some(&text) { None } else { Some((key, text)) }
    }

    pub fn source_fields(&self) -> Vec<SourceField> {
        self.known.iter().map(|known| known.source.clone()).collect()
    }

    /// Takes in the fields of a sample, and widens those that an earlier sample of the same run has too.
    pub fn widen_from(&mut self, sample: &dyn InferredFiles) {
        for time in sample.findings().time_fields {
            match self.time_fields.iter_mut().find(|known| known.path == time.path) {
                Some(known) => known.offsets.merge(time.offsets),
                None => self.time_fields.push(time),
            }
        }
        let positions = self.positions();
        for (column, source) in sample.fields().iter().enumerate() {
            let seen = KnownField { source: source.clone(), is_declared: false, details: sample.details(column) };
            match positions.get(&source.field.name).map(|&position| &mut self.known[position]) {
                None => self.known.push(seen),
                Some(known) if known.source.field.ty == Type::Null => *known = seen,
                Some(known) => {
                    let ty = &mut known.source.field.ty;
                    *ty = merged_type(ty, &source.field.ty).unwrap_or(Type::String);
                }
            }
        }
    }

    fn positions(&self) -> HashMap<String, usize> {
        self.known.iter().map(|known| known.source.field.name.clone()).zip(0..).collect()
    }

    /// Appends the sampled fields that these lack, at the top and within records.
    pub fn add(&mut self, sampled: impl Iterator<Item = KnownField>) {
        let positions = self.positions();
        for seen in sampled {
            match positions.get(&seen.source.field.name).map(|&position| &mut self.known[position]) {
                None => self.known.push(seen),
                Some(known) if known.is_declared => {}
                // No program has read such a field, so nothing holds values of its stored type.
                Some(known) if known.source.unreadable.as_deref().is_some_and(is_lack_of_type) => *known = seen,
                Some(known) => known.source.field.ty = with_new_fields(&known.source.field.ty, &seen.source.field.ty),
            }
        }
    }

    /// Takes in what a sample shows of times: for the fields that these lack, and for those known to hold times. Any other
    /// field keeps its meaning.
    pub fn add_time_fields(&mut self, sampled: Vec<TimeField>) {
        for time in sampled {
            if let Some(known) = self.time_fields.iter_mut().find(|known| known.path == time.path) {
                known.offsets.merge(time.offsets);
            } else if self.type_at(&time.path).is_none() {
                self.time_fields.push(time);
            }
        }
    }

    fn type_at(&self, path: &[String]) -> Option<&Type> {
        let (name, rest) = path.split_first()?;
        self.known[self.position(name, false)?].source.field.ty.part(rest)
    }

    /// The fields that have no type yet, wholly or in part.
    pub fn blank_fields(&self) -> Vec<String> {
        let fields = self.known.iter().map(|known| &known.source.field);
        fields.filter(|field| field.ty.has_null_part()).map(|field| field.name.clone()).collect()
    }

    /// Gives the parts that have no type yet the types of a later sample.
    pub fn fill_blanks(&mut self, sampled: Vec<KnownField>, time_fields: Vec<TimeField>) {
        for time in time_fields {
            let is_blank = |len: usize| self.type_at(&time.path[..len]) == Some(&Type::Null);
            if (1..=time.path.len()).any(is_blank) {
                self.time_fields.push(time);
            }
        }
        for known in self.known.iter_mut().filter(|known| known.source.field.ty.has_null_part()) {
            let field = &mut known.source.field;
            let Some(later) = sampled.iter().find(|later| later.source.field.name == field.name) else { continue };
            if field.ty == Type::Null {
                *known = later.clone();
            } else {
                field.ty = field.ty.nulls_filled_from(&later.source.field.ty);
            }
        }
    }

    /// Gives the inferred fields the types that the program needs.
    pub fn apply(&mut self, inference: &Inference) {
        for known in self.known.iter_mut().filter(|known| !known.is_declared) {
            inference.apply(&mut known.source.field);
        }
    }

    /// Adds what these fields tell the compiler.
    pub fn report(&self, findings: &mut Findings) {
        findings.blank_fields = [std::mem::take(&mut findings.blank_fields), self.blank_fields()].concat();
        findings.time_fields = self.time_fields.clone();
    }

    /// Gives the fields that `schema:` names their types, and appends those that are not yet there.
    pub fn declare(&mut self, schema: &[Field], format: FileFormat) {
        let has_header = format.fields() == FieldOrigin::Header;
        for given in schema {
            let position = self.position(&given.name, has_header);
            let name = position.map_or(&given.name, |position| &self.known[position].source.field.name);
            let source = SourceField { field: Field::new(name, given.ty.clone()), unreadable: None };
            match position.map(|position| &mut self.known[position]) {
                // The type is the same, so a format that was ambiguous, as of a date, still is.
                Some(known) if has_header && known.source.field == source.field => known.is_declared = true,
                Some(known) => (known.source, known.is_declared) = (source, true),
                None => self.known.push(KnownField { source, is_declared: true, details: serde_json::Value::Null }),
            }
        }
    }

    /// Makes readable the numbers and dates whose format was ambiguous at first, if an option now gives the format.
    pub fn resolve_ambiguous(&mut self, options: &ReadOptions) {
        for SourceField { field, unreadable } in self.known.iter_mut().map(|known| &mut known.source) {
            let is_given =
                if field.ty.is_number() { options.decimal_comma.is_some() } else { options.date_format.is_some() };
            if is_given {
                *unreadable = None;
            }
        }
    }

    /// The field with just this name, or else with `ignores_case` the only one that differs from it in case.
    fn position(&self, name: &str, ignores_case: bool) -> Option<usize> {
        let names = || self.known.iter().map(|known| &known.source.field.name);
        let exact = names().position(|other| other == name);
        if exact.is_some() || !ignores_case {
            return exact;
        }
        let mut alike = names().enumerate().filter(|(_, other)| other.to_lowercase() == name.to_lowercase());
        let (position, _) = alike.next()?;
        if alike.next().is_none() { Some(position) } else { None }
    }
}
