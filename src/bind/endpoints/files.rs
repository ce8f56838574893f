//! Binds a source that reads files, with its options.

use std::time::Duration;

use super::confine;
use super::options::{checked, fields_option, option, option_error};
use super::sinks::sink_is_input;
use super::sources::{needs_stand_in, plain_source};
use crate::bind::expressions::constants::{constant, constant_text};
use crate::bind::vocabulary::source_options;
use crate::bind::{BindError, Binder, OpenedFiles};
use crate::data::{Field, Type, Value};
use crate::eval;
use crate::plan::endpoint::{FileFormat, FileSource, STANDARD_STREAM, SourceField, Tracking, is_remote};
use crate::plan::source::{Extras, Source, SourceKind, rejection_fields};
use crate::plan::{Expr, describe};
use crate::support::diagnostic::{Diagnostic, Span};
use crate::syntax::ast::Endpoint;

impl Binder<'_> {
    pub fn open_files(&mut self, endpoint: &Endpoint, format: FileFormat) -> Result<Source, BindError> {
        let path = &checked(endpoint, 1..=1, &source_options(format.name()))?.positional[0];
        let (written, is_unknown) = (self.bind_constant(path)?, self.is_editor() && self.is_unknown(path));
        // An editor does not read standard input either.
        let paths = if is_unknown { vec![STANDARD_STREAM.to_owned()] } else { paths_of(&written)? };
        let span = written.span;
        if self.is_test() && paths.iter().any(|path| path == STANDARD_STREAM) {
            return Err(needs_stand_in(endpoint, "standard input"));
        }
        if self.is_test() && paths.iter().any(|path| is_remote(path)) {
            return Err(needs_stand_in(endpoint, "from a server"));
        }
        if let Some(request) = &self.request
            && self.is_remote_request
        {
            confine::check_paths(&written, &paths, request)?;
        }
        if !is_unknown {
            paths.iter().try_for_each(|path| self.check_path_is_free(path, span))?;
        }
        let schema = fields_option(endpoint, "schema")?.unwrap_or_default();
        let files = FileSource { format, paths, schema, options: self.bind_read_options(endpoint)? };

        let shown =
            if written.has_secret() { written } else { Expr::literal(eval::constant(&written)?, written.ty, span) };
        let label = format!("{} {}", format.name(), describe::expression(&shown, &self.plan.fields));
        let tracking = self.bind_tracking(endpoint, &files.paths)?;
        let progress_key = self.progress_key(endpoint, &label)?;
        let is_followed = tracking.follows && !self.is_side_plan;
        let opened = if is_followed || progress_key.is_some() {
            self.catalog.open_tracked(&files, &tracking, self.checkpoint.as_ref().zip(progress_key.as_deref()))?
        } else {
            self.catalog.open(&files)?
        };
        self.note_sampling(endpoint, &opened);
        let OpenedFiles {
            input,
            mut fields,
            key_count,
            time_fields,
            detected,
            warnings,
            estimated_rows,
            is_shareable,
            ..
        } = opened;
        self.add_source_warnings(warnings, span);
        let source = plain_source(SourceKind::Files(input, format), label, Vec::new(), estimated_rows);
        let filename = self.filename_field(endpoint, &fields)?;
        let extras = Extras { key_count, has_filename: filename.is_some(), has_rejects: files.options.has_rejects };
        let added = filename.into_iter().chain(rejection_fields().into_iter().take(extras.rejection_count()));
        fields.extend(added.map(|field| SourceField { field, unreadable: None }));
        Ok(Source { fields, time_fields, extras, detected, progress_key, is_followed, is_shareable, ..source })
    }

    pub fn add_source_warnings(&mut self, warnings: Vec<Diagnostic>, span: Span) {
        for warning in warnings.into_iter().map(|warning| warning.or_at(span)) {
            // A table or a query opens a `let`'s source again.
            if !self.warnings.contains(&warning) {
                self.warnings.push(warning);
            }
        }
    }

    fn filename_field(&mut self, endpoint: &Endpoint, fields: &[SourceField]) -> Result<Option<Field>, Diagnostic> {
        let Some(written) = option(endpoint, "filename") else { return Ok(None) };
        let name = self.bind_text(written, "`filename:`")?;
        if fields.iter().any(|source| source.field.name == name) {
            let error = Diagnostic::at(written.span, format!("the source already has a field `{name}`"));
            return Err(error.help("give `filename:` another name"));
        }
        Ok(Some(Field::new(name, Type::String)))
    }

    fn bind_tracking(&mut self, endpoint: &Endpoint, paths: &[String]) -> Result<Tracking, Diagnostic> {
        let follows = self.flag_option(endpoint, "follow")?;
        let every = match self.value_option(endpoint, "every", &Type::Duration)? {
            None => None,
            Some(_) if follows.is_none() => {
                return Err(option_error(endpoint, "every", "`every:` needs `follow: true`"));
            }
            Some(Value::Duration(micros @ 0..)) => Some(Duration::from_micros(micros as u64)),
            Some(_) => return Err(option_error(endpoint, "every", "`every:` cannot be negative")),
        };
        let by_path = match self.text_option(endpoint, "identity")?.as_deref() {
            // An object is never renamed or rotated, and two with the same bytes are two deliveries.
            None => paths.iter().all(|path| is_remote(path)),
            Some("content") => false,
            Some("path") => true,
            Some(_) => return Err(option_error(endpoint, "identity", r#"`identity:` is "content" or "path""#)),
        };
        Ok(Tracking { follows: follows.unwrap_or(false) && !self.is_test(), every, by_path })
    }

    fn check_path_is_free(&mut self, path: &str, span: Span) -> Result<(), Diagnostic> {
        if path == STANDARD_STREAM && self.request.is_some() {
            return Err(Diagnostic::at(span, "a query cannot read standard input"));
        }
        if path == STANDARD_STREAM && std::mem::replace(&mut self.reads_standard_input, true) {
            return Err(Diagnostic::at(span, "standard input can be read only once")
                .help("name it with `let`, and read that twice"));
        }
        match self.sink_at(path) {
            Some(sink) => Err(sink_is_input(path, sink).related(span, "read here")),
            None => Ok(()),
        }
    }
}

fn paths_of(written: &Expr) -> Result<Vec<String>, Diagnostic> {
    if !matches!(written.ty, Type::List(_)) {
        return Ok(vec![constant_text(written, "a path")?]);
    }
    let list = constant(written, &Type::list(Type::String), "a list of paths")?;
    let paths: Option<Vec<String>> = list.parts().iter().map(|path| path.as_str().map(str::to_owned)).collect();
    match paths {
        Some(paths) if !paths.is_empty() => Ok(paths),
        _ => Err(Diagnostic::at(written.span, "a list of paths cannot be empty or hold a null")),
    }
}
