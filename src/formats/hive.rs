//! Values in the names of folders, as Hive writes them: `day=2024-03-01/city=S%C3%A3o%20Paulo/`.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::path::Path;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};

use super::columnar::convert;
use super::csv::{NULL_WORDS, type_of_cells};
use crate::data::{Field, Type, Value, quote_name};
use crate::support::IoError;

const NULL: &str = "__HIVE_DEFAULT_PARTITION__";

/// A key's dots are escaped too, so that its folder is never hidden.
const ESCAPED_IN_KEY: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-');
const ESCAPED_IN_VALUE: &AsciiSet = &ESCAPED_IN_KEY.remove(b'.').remove(b'~');

/// A key and its value, decoded. `None` is null.
pub type Pair<'a> = (Cow<'a, str>, Option<Cow<'a, str>>);

pub fn folder_name(key: &str, value: Option<&[u8]>) -> String {
    let key = percent_encode(key.as_bytes(), ESCAPED_IN_KEY);
    match value {
        None => format!("{key}={NULL}"),
        Some(text) if text == NULL.as_bytes() => format!("{key}={}", percent_encode(text, NON_ALPHANUMERIC)),
        Some(text) => format!("{key}={}", percent_encode(text, ESCAPED_IN_VALUE)),
    }
}

/// `None` unless the name is `key=value`, and not hidden.
pub fn parse(name: &OsStr) -> Option<Pair<'_>> {
    let (key, value) = name.to_str()?.split_once('=')?;
    if key.is_empty() || key.starts_with('.') {
        return None;
    }
    // Escapes that are not UTF-8 stay as they are written, so that no two values become one.
    let decode = |text| percent_decode_str(text).decode_utf8().unwrap_or(Cow::Borrowed(text));
    Some((decode(key), if value == NULL { None } else { Some(decode(value)) }))
}

/// Those of a folder and of the folders above it, outermost first.
pub fn pairs(folder: &Path) -> impl DoubleEndedIterator<Item = Pair<'_>> {
    folder.iter().filter_map(parse)
}

pub fn folder_of(file: &Path) -> &Path {
    file.parent().unwrap_or(Path::new(""))
}

/// The keys of these folders, in the order that they turn up, each with the type of all its values.
pub fn infer_keys<'a>(folders: impl Iterator<Item = &'a Path>) -> Vec<Field> {
    let mut keys: Vec<(Cow<str>, Vec<Cow<str>>)> = Vec::new();
    for (key, value) in folders.flat_map(pairs) {
        match keys.iter_mut().find(|(known, _)| *known == key) {
            Some((_, values)) if values.last() != value.as_ref() => values.extend(value),
            Some(_) => {}
            None => keys.push((key, Vec::from_iter(value))),
        }
    }
    keys.into_iter().map(|(key, values)| Field::new(key, type_of_cells(values.iter().map(Cow::as_ref)))).collect()
}

/// The value that a folder gives a key, or `None` if its path lacks the key.
pub fn value_of(folder: &Path, key: &Field) -> Result<Option<Value>, IoError> {
    let Some((_, text)) = pairs(folder).rfind(|(name, _)| *name == key.name) else { return Ok(None) };
    let Some(text) = text else { return Ok(Some(Value::Null)) };
    if key.ty == Type::String {
        return Ok(Some(Value::String(text.as_ref().into())));
    }
    if text.is_empty() || NULL_WORDS.contains(&text.as_ref()) {
        return Ok(Some(Value::Null));
    }
    match convert(&Value::String(text.as_ref().into()).to_array(&Type::String), &key.ty, false) {
        Ok(array) => Ok(Some(Value::at(&array, 0))),
        Err(_) => {
            let name = quote_name(&key.name);
            let message = format!(
                "{text:?} does not fit the key {name}, which is {}; give the source `schema: {{{name}: string}}`",
                key.ty
            );
            Err(IoError::BadFile { path: folder.display().to_string(), message })
        }
    }
}
