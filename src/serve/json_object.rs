//! Reads arguments from a JSON object. A parsed `Value` will not do: it rounds long numbers, and drops repeated names.

use serde::de::IgnoredAny;
use serde_json::Deserializer;

/// Each member's name and text: a string's contents, or a number or bool as it is written.
pub fn members(body: &str) -> Result<Vec<(String, String)>, String> {
    let not_object = |why: String| format!(r#"the body must be a JSON object, such as {{"name": "value"}}{why}"#);
    let invalid = |error: serde_json::Error| not_object(format!(" ({error})"));
    let body = body.trim_start_matches('\u{feff}');
    // With the whole known to be valid, the walk below need not check the punctuation.
    serde_json::from_str::<IgnoredAny>(body).map_err(invalid)?;
    let mut rest = body.trim_start().strip_prefix('{').ok_or_else(|| not_object(String::new()))?;
    let mut members = Vec::new();
    while !rest.trim_start().starts_with('}') {
        let name: String = serde_json::from_str(next_value(&mut rest)).map_err(invalid)?;
        let value = next_value(&mut rest);
        let text = match value.bytes().next() {
            Some(b'"') => serde_json::from_str(value).map_err(invalid)?,
            Some(b'n' | b'[' | b'{') => return Err(format!("the argument `{name}` must be a string, number or bool")),
            _ => value.to_owned(),
        };
        members.push((name, text));
    }
    Ok(members)
}

/// Takes the next name or value off the front of valid JSON, with the punctuation before it.
fn next_value<'a>(rest: &mut &'a str) -> &'a str {
    let text = rest.trim_start_matches([',', ':', ' ', '\t', '\r', '\n']);
    let mut values = Deserializer::from_str(text).into_iter::<IgnoredAny>();
    values.next();
    let (value, after) = text.split_at(values.byte_offset());
    *rest = after;
    value
}
