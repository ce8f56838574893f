//! Binds `postgres(…)` as a source.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use super::confine;
use super::options::{checked, fields_option, option};
use super::sources::{needs_stand_in, plain_source};
use crate::bind::vocabulary::source_options;
use crate::bind::{BindError, Binder};
use crate::compute::format;
use crate::data::{Type, Value};
use crate::eval;
use crate::plan::database::{DatabaseSource, Relation, setting_name};
use crate::plan::endpoint::FileFormat;
use crate::plan::server_url::ServerUrl;
use crate::plan::source::{Source, SourceKind};
use crate::support::diagnostic::Diagnostic;
use crate::syntax::ast::{Endpoint, Expr, ExprKind};

impl Binder<'_> {
    pub fn open_database(&mut self, endpoint: &Endpoint) -> Result<Source, BindError> {
        let written = &checked(endpoint, 1..=2, &source_options("postgres"))?.positional;
        if self.is_test() {
            return Err(needs_stand_in(endpoint, "PostgreSQL"));
        }
        if self.checkpoint.is_some() && !self.is_side_plan {
            let message =
                "a snapshot of PostgreSQL has no position for a checkpoint, so each run would take its rows again";
            let help = "read it into a table and look rows up: table users by id = from postgres(…);";
            return Err(Diagnostic::at(endpoint.span, message).help(help).into());
        }
        let relation = match (written.get(1), option(endpoint, "query")) {
            (Some(table), None) => Relation::Table(self.bind_address(table, "the name of a table")?),
            (None, Some(query)) => self.bind_query_text(query)?,
            _ => {
                return Err(
                    Diagnostic::at(endpoint.span, "`postgres` takes a URL, and then a table or `query:`").into()
                );
            }
        };
        let (url, schema) = (self.bind_database_url(&written[0])?, fields_option(endpoint, "schema")?);
        let database = DatabaseSource { url, relation, schema: schema.unwrap_or_default() };
        let opened = self.catalog.open_database(&database)?;
        self.note_sampling(endpoint, &opened);
        self.add_source_warnings(opened.warnings, endpoint.span);
        let source =
            plain_source(SourceKind::Files(opened.input, FileFormat::Arrow), database.label(), Vec::new(), None);
        Ok(Source { fields: opened.fields, is_database: true, ..source })
    }

    fn bind_database_url(&mut self, written: &Expr) -> Result<ServerUrl, Diagnostic> {
        let is_unknown = self.is_editor() && self.is_unknown(written);
        let text = if is_unknown { "postgres://unknown".into() } else { self.bind_text(written, "a URL")? };
        if self.is_remote_request {
            let url = self.bind_constant(written)?;
            if self.request.as_ref().is_some_and(|it| confine::with_other_arguments(&url, it).as_str() != Some(&text)) {
                return Err(Diagnostic::at(written.span, "over HTTP, an argument may not choose the server"));
            }
        }
        super::stores::parse_url(&text, written.span, "postgres", &["postgres", "postgresql"], 5432)
    }

    fn bind_query_text(&mut self, written: &Expr) -> Result<Relation, Diagnostic> {
        if !matches!(written.kind, ExprKind::Literal(_)) {
            let error = Diagnostic::at(written.span, "`query:` must be written out, so that no value becomes SQL");
            return Err(error.help(r#"name a param inside it, as in "select * from t where n > $least""#));
        }
        let text = self.bind_text(written, "`query:`")?;
        let (mut sql, mut settings, mut copied) = (String::new(), Vec::new(), 0);
        let text = without_last_semicolon(&text);
        for place in param_places(text) {
            let name = text[place.start + 1..place.end].to_owned();
            let param = self.definitions.param(&name, written.span)?.clone();
            let Some(ty) = sql_type(&param.ty) else {
                return Err(Diagnostic::at(
                    written.span,
                    format!("`${name}` is {}, which SQL cannot be given", param.ty),
                ));
            };
            sql += &text[copied..place.start];
            copied = place.end;
            let Some(setting) = setting_text(&eval::constant(&param)?, &param.ty) else {
                sql += &format!("(NULL::{ty})");
                continue;
            };
            sql += &format!("(current_setting('{}')::{ty})", setting_name(settings.len()));
            settings.push(setting);
        }
        sql += &text[copied..];
        Ok(Relation::Query { sql, settings })
    }
}

fn sql_type(ty: &Type) -> Option<&'static str> {
    Some(match ty {
        Type::Bool => "boolean",
        Type::Int => "bigint",
        Type::Float => "double precision",
        Type::Decimal { .. } => "numeric",
        Type::String | Type::Null => "text",
        Type::Date => "date",
        Type::Timestamp => "timestamptz",
        Type::Duration => "interval",
        Type::List(_) | Type::Record(_) => return None,
    })
}

/// `None` for null, which a setting cannot hold.
fn setting_text(value: &Value, ty: &Type) -> Option<String> {
    match value {
        Value::Duration(micros) => Some(format!("{micros} microseconds")),
        _ => Value::at(&format::to_text(&value.to_array(ty)), 0).as_str().map(String::from),
    }
}

/// Where the SQL has a `$name`.
fn param_places(sql: &str) -> Vec<Range<usize>> {
    tokens(sql).into_iter().filter(|place| sql[place.clone()].starts_with('$')).collect()
}

fn without_last_semicolon(sql: &str) -> &str {
    match tokens(sql).pop() {
        Some(last) if &sql[last.clone()] == ";" => &sql[..last.start],
        _ => sql,
    }
}

/// The words, params, strings and semicolons of some SQL, but for the strings in dollar quotes.
fn tokens(sql: &str) -> Vec<Range<usize>> {
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?s)[eE]'(?:[^'\\]|\\.|'')*'|'[^']*'|"[^"]*"|--[^\n]*|/\*.*?\*/|\$\w*\$|\$[^\W\d]\w*|\w[\w$]*|;"#)
            .expect("the pattern is valid")
    });
    let (mut places, mut position) = (Vec::new(), 0);
    while let Some(token) = TOKEN.find_at(sql, position) {
        let text = token.as_str();
        position = token.end();
        if text.starts_with('$') && text.ends_with('$') {
            // A string in dollar quotes ends with the tag that it starts with.
            position = sql[position..].find(text).map_or(sql.len(), |end| position + end + text.len());
        } else if !text.starts_with("--") && !text.starts_with("/*") {
            places.push(token.range());
        }
    }
    places
}

#[cfg(test)]
mod tests {
    use super::param_places;

    #[test]
    fn only_a_name_outside_quotes_and_comments_is_a_param() {
        let sql = r#"select $a, '$b', "$c", E'\'$d', $$ $e $$, $x$ $f $x$, g$h, $1 /* $i */ -- $j
                     where n > $least_2"#;
        assert_eq!(Vec::from_iter(param_places(sql).into_iter().map(|place| &sql[place])), ["$a", "$least_2"]);
    }
}
