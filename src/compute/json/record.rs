//! Reads the members of JSON objects into the columns of a record, and skips those that have none.

use std::ops::Range;

use super::decoder::{DecodeOptions, JsonDecoder};
use super::error::{JsonError, JsonErrorKind, JsonResult};
use super::inference::ObservedType;
use super::keys::KeyPredictor;
use super::syntax::{JsonText, Next};
use crate::data::Field;

pub struct RecordDecoder {
    pub fields: Vec<Field>,
    keys: KeyPredictor,
    /// A key's number is its position here.
    pub columns: Vec<JsonDecoder>,
    /// The numbers of the keys that have no column, and may not be ignored.
    refused_keys: Range<usize>,
    /// For each column, whether a value that does not fit it is an error.
    is_used: Vec<bool>,
}

impl RecordDecoder {
    pub fn new(fields: &[Field], columns: Vec<JsonDecoder>, options: DecodeOptions) -> RecordDecoder {
        let names = fields.iter().map(|field| field.name.as_str());
        let (keys, refused_keys);
        if let Some(sample) = options.sample {
            keys = KeyPredictor::new(names.chain(ObservedType::keys(sample)));
            refused_keys = keys.opening()..usize::MAX;
        } else {
            let is_alike = |inexact: &&str| names.clone().any(|name| name.to_lowercase() == inexact.to_lowercase());
            let alike = options.inexact_names.iter().map(String::as_str).filter(is_alike);
            keys = KeyPredictor::new(names.clone().chain(alike));
            refused_keys = fields.len()..keys.opening();
        }
        let is_used = fields.iter().map(|field| options.used_keys.is_none_or(|used| used.contains(&field.name)));
        RecordDecoder { fields: fields.to_vec(), keys, columns, refused_keys, is_used: is_used.collect() }
    }

    /// Reads the object that starts at `at` into this row of each column that it has a key for, and gives its end.
    #[inline(never)]
    pub fn read(&mut self, text: &JsonText, mut at: usize, row: usize, depth: usize) -> JsonResult<usize> {
        let mut previous = self.keys.opening();
        loop {
            let (key, value) = match self.keys.next(text, at, previous)? {
                Next::More(member) => member,
                Next::End(end) => return Ok(end),
            };
            at = match self.columns.get_mut(key) {
                Some(column) => match column.read_nested(text, value, row, depth) {
                    Ok(end) => end,
                    Err(error) => {
                        column.truncate(row);
                        if self.is_used[key] {
                            ignore_if_repeated(error, text, value, depth, &self.fields[key].name)?
                        } else {
                            text.skip_value(value, depth)?
                        }
                    }
                },
                None if !self.refused_keys.contains(&key) => text.skip_value(value, depth)?,
                None => return Err(new_key(text, at, previous == self.keys.opening())),
            };
            previous = key;
        }
    }
}

/// A value that does not fit is no error if its key comes again, since the last one wins. Then this gives its end.
#[cold]
fn ignore_if_repeated(
    mut error: Box<JsonError>,
    text: &JsonText,
    value: usize,
    depth: usize,
    name: &str,
) -> JsonResult<usize> {
    if let JsonErrorKind::Malformed(_) = error.problem {
        return Err(error);
    }
    let end = text.skip_value(value, depth)?;
    let mut at = end;
    while let Next::More((key, value)) = text.member(at, false)? {
        if text.unquote_key(key)? == name {
            return Ok(end);
        }
        at = text.skip_value(value, depth)?;
    }
    error.path.insert(0, name.to_owned());
    Err(error)
}

#[cold]
fn new_key(text: &JsonText, at: usize, first: bool) -> Box<JsonError> {
    let Ok(Next::More((key, value))) = text.member(at, first) else { unreachable!("this key was just read") };
    let name = text.unquote_key(key).unwrap_or_default().into_owned();
    Box::new(JsonError { problem: JsonErrorKind::NewKey, at: value, path: vec![name] })
}
