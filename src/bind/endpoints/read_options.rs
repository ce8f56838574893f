//! Binds the options that say how a source's files are read.

use std::sync::Arc;

use encoding_rs::Encoding;

use super::options::option;
use crate::bind::Binder;
use crate::bind::expressions::constants::{constant, constant_text};
use crate::compute::functions::check_time_format;
use crate::data::{Type, Value};
use crate::plan::endpoint::{ReadOptions, RecordStart};
use crate::support::diagnostic::Diagnostic;
use crate::syntax::ast::{Endpoint, Expr};

/// The last rows are held in memory until others follow them.
const MAX_SKIP_LAST: i64 = 10_000;

impl Binder<'_> {
    pub fn bind_read_options(&mut self, endpoint: &Endpoint) -> Result<ReadOptions, Diagnostic> {
        let skip = option(endpoint, "skip").map(|lines| self.bind_count(lines, "`skip:`", 0..=i64::MAX));
        let skip_last =
            option(endpoint, "skip_last").map(|rows| self.bind_count(rows, "`skip_last:`", 0..=MAX_SKIP_LAST));
        let options = ReadOptions {
            encoding: self.parsed_option(endpoint, "encoding", encoding)?,
            delimiter: self.parsed_option(endpoint, "delimiter", character)?,
            quote: self.parsed_option(endpoint, "quote", quote)?,
            header: self.flag_option(endpoint, "header")?,
            skip: skip.transpose()?.map(|lines| lines as usize),
            skip_last: skip_last.transpose()?.map(|rows| rows as u64),
            has_escapes: self.parsed_option(endpoint, "escape", escape)?,
            nulls: option(endpoint, "nulls").map(|nulls| self.bind_nulls(nulls)).transpose()?,
            decimal_comma: self.flag_option(endpoint, "decimal_comma")?,
            date_format: self
                .parsed_option(endpoint, "date_format", |text| check_time_format(text).map(|()| text.into()))?,
            starts: self.parsed_option(endpoint, "starts", record_start)?,
            hive: self.flag_option(endpoint, "hive")?,
            samples_all_folders: false,
            has_rejects: option(endpoint, "rejects").is_some(),
            ignores_unknown: self.bind_unknown(endpoint)?,
            samples_all: false,
            is_drained: false,
            inference: Default::default(),
            known_fields: Vec::new(),
        };
        match option(endpoint, "delimiter") {
            Some(written) if options.delimiter == options.quote.unwrap_or(Some(b'"')) => {
                Err(Diagnostic::at(written.span, "the delimiter cannot also be the quote"))
            }
            _ => Ok(options),
        }
    }

    /// Whether new keys are ignored.
    pub fn bind_unknown(&mut self, endpoint: &Endpoint) -> Result<bool, Diagnostic> {
        let parse = |text: &str| match text {
            "ignore" => Ok(true),
            "error" => Ok(false),
            _ => Err(r#"it must be "ignore" or "error""#.to_owned()),
        };
        Ok(self.parsed_option(endpoint, "unknown", parse)?.unwrap_or(false))
    }

    fn parsed_option<T>(
        &mut self,
        endpoint: &Endpoint,
        name: &str,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Result<Option<T>, Diagnostic> {
        let Some(written) = option(endpoint, name) else { return Ok(None) };
        let text = self.bind_text(written, &format!("`{name}:`"))?;
        parse(&text).map(Some).map_err(|reason| Diagnostic::at(written.span, format!("`{name}:` is wrong: {reason}")))
    }

    fn bind_nulls(&mut self, written: &Expr) -> Result<Arc<[String]>, Diagnostic> {
        let written = self.bind_constant(written)?;
        if !matches!(written.ty, Type::List(_)) {
            return Ok([constant_text(&written, "`nulls:`")?].into());
        }
        let list = constant(&written, &Type::list(Type::String), "`nulls:`")?;
        Ok(list.parts().iter().filter_map(Value::as_str).map(String::from).collect())
    }
}

fn record_start(pattern: &str) -> Result<RecordStart, String> {
    // The library's message draws the pattern, and ends with the reason.
    let reason = |error: regex::Error| error.to_string().rsplit("error: ").next().unwrap_or_default().to_owned();
    regex::bytes::Regex::new(pattern).map(RecordStart).map_err(reason)
}

fn character(text: &str) -> Result<u8, String> {
    match text.as_bytes() {
        [byte] if !matches!(byte, b'\n' | b'\r' | 0) => Ok(*byte),
        _ => Err(r#"it must be one ASCII character other than a line end, such as ";" or "\t""#.into()),
    }
}

/// The empty string turns quoting off.
fn quote(text: &str) -> Result<Option<u8>, String> {
    if text.is_empty() { Ok(None) } else { character(text).map(Some) }
}

fn escape(text: &str) -> Result<bool, String> {
    match text {
        "\\" => Ok(true),
        "" | "\"" => Ok(false),
        _ => Err(r#"it must be "\\", or "" if quotes are only doubled"#.into()),
    }
}

/// Takes the names of the Encoding Standard, and their spellings in Python, such as `latin-1` and `utf-8-sig`.
fn encoding(name: &str) -> Result<&'static Encoding, String> {
    let dashed = name.to_lowercase().replace('_', "-").replace("-sig", "");
    let spellings =
        [name.into(), dashed.replace('-', ""), dashed.replace("utf16", "utf-16").replace("16-", "16"), dashed];
    let found = spellings.iter().find_map(|label: &String| Encoding::for_label_no_replacement(label.as_bytes()));
    found.ok_or_else(|| format!(r#"{name:?} is unknown; usual ones are "utf-8", "utf-16" and "windows-1252""#))
}
