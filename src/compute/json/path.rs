//! Finds one value in JSON text by a path such as `a.b[0]`, for text whose shape is not known in advance.

use std::borrow::Cow;

use super::error::JsonResult;
use super::syntax::{JsonText, Next};

pub struct JsonPath<'a>(Vec<Step<'a>>);

enum Step<'a> {
    Key(&'a str),
    /// A negative one counts from the end.
    Index(i64),
}

impl<'a> JsonPath<'a> {
    /// A key that has a `.` or a `[` stands in double quotes. The path may start with `$`, as in SQL.
    pub fn parse(text: &'a str) -> Option<JsonPath<'a>> {
        // This would be a JSON pointer to most who write it, and no key.
        if text.starts_with('/') {
            return None;
        }
        let mut steps = Vec::new();
        let mut rest = match text.strip_prefix('$') {
            Some(rest) if rest.is_empty() || rest.starts_with(['.', '[']) => rest,
            _ => text,
        };
        while !rest.is_empty() {
            let (step, after) = if let Some(index) = rest.strip_prefix('[') {
                let (index, after) = index.split_once(']')?;
                (Step::Index(index.parse().ok()?), after)
            } else if rest.len() == text.len() {
                split_key(rest)?
            } else {
                split_key(rest.strip_prefix('.')?)?
            };
            steps.push(step);
            rest = after;
        }
        Some(JsonPath(steps))
    }

    /// A string's own text, or the compact JSON of any other value. `None` for a null or a missing value.
    pub fn get<'j>(&self, json: &'j str) -> JsonResult<Option<Cow<'j, str>>> {
        let text = JsonText::multiline(json);
        let mut at = text.skip_space(0);
        // All the text is checked, so that whether a row fails does not depend on the path.
        text.expect_end(text.skip_value(at, 0)?)?;
        for step in &self.0 {
            let found = match (step, text.byte(at)) {
                (Step::Key(key), b'{') => find_member(&text, at, key)?,
                (&Step::Index(index), b'[') => find_element(&text, at, index)?,
                _ => None,
            };
            let Some(start) = found else { return Ok(None) };
            at = start;
        }
        match text.byte(at) {
            b'n' => Ok(None),
            b'"' => text.unquote(text.string(at)?).map(Some),
            b'{' | b'[' => Ok(Some(compact(&text, at)?.into())),
            _ => Ok(Some(shortest(text.value(at, 0)?))),
        }
    }
}

/// The key at the start of a path, and the rest of the path.
fn split_key(path: &str) -> Option<(Step<'_>, &str)> {
    if let Some(quoted) = path.strip_prefix('"') {
        let (key, rest) = quoted.split_once('"')?;
        return Some((Step::Key(key), rest));
    }
    let (key, rest) = path.split_at(path.find(['.', '[']).unwrap_or(path.len()));
    if key.is_empty() { None } else { Some((Step::Key(key), rest)) }
}

/// Where the value of this key starts, in the object that starts at `start`.
fn find_member(text: &JsonText, start: usize, wanted: &str) -> JsonResult<Option<usize>> {
    let mut at = start;
    while let Next::More((key, value)) = text.member(at, at == start)? {
        if text.unquote_key(key)? == wanted {
            return Ok(Some(value));
        }
        at = text.skip_value(value, 0)?;
    }
    Ok(None)
}

/// Where an element starts, in the array that starts at `start`.
fn find_element(text: &JsonText, start: usize, index: i64) -> JsonResult<Option<usize>> {
    let (mut at, mut count) = (start, 0);
    while let Next::More(element) = text.item(at, at == start, b']')? {
        if count == index {
            return Ok(Some(element));
        }
        at = text.skip_value(element, 0)?;
        count += 1;
    }
    if (-count..0).contains(&index) { find_element(text, start, count + index) } else { Ok(None) }
}

/// The object or array that starts here, without white space or needless escapes.
fn compact(text: &JsonText, start: usize) -> JsonResult<String> {
    let (mut at, end) = (start, text.skip_value(start, 0)?);
    let mut json = String::with_capacity(end - start);
    while at < end {
        if let punctuation @ (b'{' | b'}' | b'[' | b']' | b',' | b':') = text.byte(at) {
            json.push(punctuation.into());
            at = text.skip_space(at + 1);
            continue;
        }
        let scalar = text.value(at, 0)?;
        if !scalar.starts_with('"') {
            json.push_str(&shortest(scalar));
        } else if scalar.contains('\\') {
            json.push_str(&serde_json::Value::from(text.unquote(text.string(at)?)?).to_string());
        } else {
            json.push_str(scalar);
        }
        at = text.skip_space(at + scalar.len());
    }
    Ok(json)
}

/// Spells `1.50` and `15e-1` as `1.5`. An int, a word, and a number with more digits than a float holds stay as they are.
fn shortest(scalar: &str) -> Cow<'_, str> {
    let digits = scalar.bytes().filter(u8::is_ascii_digit).count();
    if scalar.contains(['.', 'e', 'E'])
        && digits <= f64::DIGITS as usize
        && let Ok(value) = scalar.parse::<f64>()
        && (value.is_normal() || !scalar.contains(|digit| matches!(digit, '1'..='9')))
    {
        return ryu::Buffer::new().format(value).to_owned().into();
    }
    scalar.into()
}
