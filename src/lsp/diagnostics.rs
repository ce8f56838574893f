//! Errors and warnings as the protocol has them, and the quick fixes for their suggestions.

use std::ops::Range;
use std::path::Path;

use serde_json::{Value, json};

use super::positions::{TextRange, range_of};
use super::workspace::uri_of;
use crate::data::quote_name;
use crate::runtime::editor::Analysis;
use crate::support::diagnostic::{Diagnostic, MAX_ERRORS, Span, nearest};

const ERROR: u8 = 1;
const WARNING: u8 = 2;
const MAX_WARNINGS: usize = 100;

/// Each with its severity.
fn all(analysis: &Analysis) -> impl Iterator<Item = (&Diagnostic, u8)> {
    let errors = analysis.errors.iter().take(MAX_ERRORS).map(|error| (error, ERROR));
    errors.chain(analysis.warnings.iter().take(MAX_WARNINGS).map(|warning| (warning, WARNING)))
}

pub fn diagnostics(analysis: &Analysis, uri: &str) -> Vec<Value> {
    all(analysis).map(|(diagnostic, severity)| to_json(analysis, uri, diagnostic, severity)).collect()
}

/// `uri` is that of the program's own file.
pub fn location(analysis: &Analysis, uri: &str, (file, bytes): (usize, Range<usize>)) -> Option<Value> {
    let source = &analysis.text.map.files[file];
    let uri = if file == 0 { uri.to_owned() } else { uri_of(Path::new(&source.name))? };
    Some(json!({"uri": uri, "range": range_of(&source.content, bytes)}))
}

/// What is in an imported file is shown at the place that uses it, or else at the `import`.
fn shown_range(analysis: &Analysis, diagnostic: &Diagnostic) -> TextRange {
    let (map, details) = (&analysis.text.map, diagnostic.details());
    let mut spans = details.span.into_iter().chain(details.related.iter().map(|(span, _)| *span));
    let import = || map.files[map.locate(details.span?).0].imported_at;
    let shown = spans.find(|&span| !map.is_imported(span)).or_else(import);
    range_of(&map.files[0].content, shown.map_or(0..0, |span| map.locate(span).1))
}

fn to_json(analysis: &Analysis, uri: &str, diagnostic: &Diagnostic, severity: u8) -> Value {
    let (text, details) = (&analysis.text, diagnostic.details());
    let (mut message, mut related) = (details.message.clone(), details.related.clone());
    if let Some(span) = details.span.filter(|&span| text.map.is_imported(span)) {
        message = format!("in {}: {message}", text.map.files[text.map.locate(span).0].name);
        related.insert(0, (span, details.message.clone()));
    }
    for line in details.label.iter().chain(&details.help) {
        message += &format!("\n{line}");
    }
    let related = related.iter().filter_map(|(span, label)| {
        Some(json!({"location": location(analysis, uri, text.map.locate(*span))?, "message": text.secrets.hide(label)}))
    });
    json!({
        "range": shown_range(analysis, diagnostic),
        "severity": severity,
        "source": "trq",
        "message": text.secrets.hide(&message),
        "relatedInformation": related.collect::<Vec<_>>(),
    })
}

/// For the diagnostics on the lines of the range.
pub fn quick_fixes(analysis: &Analysis, uri: &str, asked: TextRange) -> Vec<Value> {
    let mut fixes = Vec::new();
    for (diagnostic, severity) in all(analysis) {
        let (shown, map) = (shown_range(analysis, diagnostic), &analysis.text.map);
        let Some((span, new_text)) = correction(analysis, diagnostic) else { continue };
        if map.is_imported(span) || shown.end.line < asked.start.line || asked.end.line < shown.start.line {
            continue;
        }
        fixes.push(json!({
            "title": format!("Change to `{new_text}`"),
            "kind": "quickfix",
            "isPreferred": true,
            "diagnostics": [to_json(analysis, uri, diagnostic, severity)],
            "edit": {"changes": {uri: [{"range": range_of(&map.files[0].content, map.locate(span).1), "newText": new_text}]}},
        }));
    }
    fixes
}

/// The token that a "did you mean" is about, and what it should be.
fn correction(analysis: &Analysis, diagnostic: &Diagnostic) -> Option<(Span, String)> {
    let (span, meant) = (diagnostic.details().span?, diagnostic.suggestion()?);
    let tokens: Vec<_> =
        analysis.tokens.iter().filter(|it| span.touches(it.span.start) && span.touches(it.span.end)).collect();
    let misspelt =
        tokens.iter().find(|it| it.token.name().is_some_and(|name| name != meant && nearest(name, [meant]).is_some()));
    match (misspelt, &tokens[..]) {
        (Some(misspelt), _) if diagnostic.details().is_unknown_name => Some((misspelt.span, quote_name(meant).into())),
        (Some(only), _) | (None, [only]) => Some((only.span, meant.to_owned())),
        _ => None,
    }
}
