//! Binds sources and sinks, with their options.

use std::sync::Arc;

use super::coerce::{expect, mistyped};
use super::constants::type_of;
use super::definitions::check_distinct;
use super::expr::{Scope, check_count};
use super::functions::{constant, constant_text};
use super::pipeline::Stream;
use super::row::Row;
use super::{BindError, Binder, OpenedFiles};
use crate::compute::select;
use crate::data::{Field, Rows, Type, Value};
use crate::diagnostic::{Diagnostic, Span, counted, name_list};
use crate::eval;
use crate::plan::endpoint::{FileFormat, FileSink, FileSource, STANDARD_STREAM, Sink, SourceField};
use crate::plan::source::{Scan, Source, SourceKind};
use crate::plan::{Expr, FieldId, Node, Op, describe};
use crate::syntax::ast::{self, Arguments, Endpoint, Name};

/// Options that later releases will give a meaning.
#[rustfmt::skip]
const NOT_BUILT: &[&str] = &[
    "kafka", "follow", "every", "filename", "rejects", "name", "identity", "delimiter", "quote", "header", "skip", "nulls",
    "decimal_comma", "date_format", "encoding",
];

fn file_format(name: &str) -> Option<FileFormat> {
    FileFormat::ALL.into_iter().find(|format| format.name() == name)
}

fn unknown(name: &Name, message: String, known: &[&str]) -> Diagnostic {
    if NOT_BUILT.contains(&name.text.as_str()) {
        return Diagnostic::at(name.span, format!("`{}` is not supported by this release", name.text));
    }
    let choices = (!known.is_empty()).then(|| format!("the choices are {}", name_list(known.iter().copied())));
    Diagnostic::at(name.span, message).suggest(&name.text, known.iter().copied()).maybe_help(choices)
}

/// Checks how many arguments a source or sink is given, and the names of its options.
fn checked<'a>(
    endpoint: &'a Endpoint,
    counts: std::ops::RangeInclusive<usize>,
    options: &[&str],
) -> Result<&'a Arguments, Diagnostic> {
    let name = &endpoint.name.text;
    let needs_brackets = || Diagnostic::at(endpoint.span, format!("`{name}` needs brackets: `{name}(…)`"));
    let arguments = endpoint.arguments.as_ref().ok_or_else(needs_brackets)?;
    check_count(name, arguments.positional.len(), counts, endpoint.span)?;
    check_distinct(arguments.named.iter().map(|(option, _)| option))?;
    match arguments.named.iter().find(|(option, _)| !options.contains(&option.text.as_str())) {
        Some((option, _)) => Err(unknown(option, format!("`{name}` has no option `{}`", option.text), options)),
        None => Ok(arguments),
    }
}

fn option<'a>(endpoint: &'a Endpoint, name: &str) -> Option<&'a ast::Expr> {
    endpoint.arguments.as_ref()?.named.iter().find(|(option, _)| option.text == name).map(|(_, value)| value)
}

pub fn sink_is_input(path: &str, span: Span) -> Diagnostic {
    Diagnostic::at(span, format!("\"{path}\" is both an input and an output of this program"))
        .help("write to another path")
}

/// A source before its common options are read.
struct Opened {
    kind: SourceKind,
    label: String,
    fields: Vec<SourceField>,
    estimated_rows: Option<u64>,
}

fn readable(field: Field) -> SourceField {
    SourceField { field, unreadable: None }
}

impl Binder<'_> {
    pub fn bind_source(&mut self, endpoint: &Endpoint) -> Result<Stream, BindError> {
        let (name, span) = (endpoint.name.text.as_str(), endpoint.span);
        let Opened { kind, label, fields, estimated_rows } = match (name, file_format(name)) {
            _ if self.streams.contains_key(name) && endpoint.arguments.is_none() => {
                return self.read_stream(&endpoint.name);
            }
            (_, Some(format)) => self.open_files(endpoint, format)?,
            ("rows" | "batches", _) => self.open_literal(endpoint)?,
            ("range", _) => self.open_range(endpoint)?,
            _ if endpoint.arguments.is_none() => return self.read_stream(&endpoint.name),
            _ => {
                let known = [&FileFormat::ALL.map(FileFormat::name)[..], &["rows", "batches", "range"]].concat();
                return Err(unknown(&endpoint.name, format!("there is no source `{name}`"), &known).into());
            }
        };
        let mut count = |name| {
            option(endpoint, name).map(|count| self.bind_count(count, &format!("`{name}:`"), 1..=i64::MAX)).transpose()
        };
        let batch_rows = count("batch")?.map(|rows| rows as u64);
        let max_parallelism = count("max_parallelism")?.map(|most| u32::try_from(most).unwrap_or(u32::MAX));

        let ids: Vec<FieldId> =
            fields.iter().map(|offered| self.plan.fields.add(&offered.field.name, offered.field.ty.clone())).collect();
        let is_written_in_batches = name == "batches";
        let source = Source { kind, label, fields, batch_rows, is_written_in_batches, max_parallelism, estimated_rows };
        let batched_by = source.has_several_batches().then_some(span);
        let scan = Scan { source: Arc::new(source), offered: ids[..].into(), conditions: Vec::new() };
        let node =
            self.plan.add(Node { op: Op::Scan(scan), verb: "scan", fields: ids.clone(), partitions: 1, span }, &[]);
        Ok(Stream { node, batched_by, row: Row::new(ids, &self.plan.fields, span)? })
    }

    pub fn read_stream(&mut self, name: &Name) -> Result<Stream, BindError> {
        let Some(named) = self.streams.get(name.text.as_str()) else {
            return Err(Diagnostic::at(name.span, format!("there is no stream `{}`", name.text))
                .suggest(&name.text, self.streams.keys().copied())
                .help(format!("define it first: let {} = from csv(\"file.csv\");", name.text))
                .into());
        };
        self.reads.push((self.statement, named.statement));
        // If it is wrong, that has been said.
        named.stream.clone().ok_or(BindError::Program(Vec::new()))
    }

    fn bind_constant(&mut self, expr: &ast::Expr) -> Result<Expr, Diagnostic> {
        self.exprs().bind(expr, Scope::Constant)
    }

    fn open_range(&mut self, endpoint: &Endpoint) -> Result<Opened, Diagnostic> {
        let bounds = &checked(endpoint, 1..=2, &["batch", "max_parallelism"])?.positional;
        let mut bound = |bound| self.bind_count(bound, "a bound of `range`", i64::MIN..=i64::MAX);
        let (start, end) =
            if let [start, end] = &bounds[..] { (bound(start)?, bound(end)?) } else { (0, bound(&bounds[0])?) };
        let fields = vec![readable(Field::new("n", Type::Int))];
        Ok(Opened {
            kind: SourceKind::Range { start, end },
            label: format!("range({start}, {end})"),
            fields,
            estimated_rows: Some(end.max(start).abs_diff(start)),
        })
    }

    /// `rows` and `batches`.
    fn open_literal(&mut self, endpoint: &Endpoint) -> Result<Opened, Diagnostic> {
        let is_rows = endpoint.name.text == "rows";
        let options: &[&str] = if is_rows { &["batch", "max_parallelism"] } else { &["max_parallelism"] };
        let written = self.bind_constant(&checked(endpoint, 1..=1, options)?.positional[0])?;
        let element_of = |ty: &Type| if let Type::List(element) = ty { Some((**element).clone()) } else { None };
        let record = element_of(&written.ty)
            .and_then(|inner| if is_rows || inner == Type::Null { Some(inner) } else { element_of(&inner) });
        let fields = match &record {
            Some(Type::Record(fields)) => fields.to_vec(),
            Some(Type::Null) => Vec::new(),
            _ if is_rows => {
                return Err(mistyped(&written, "`rows`", "list of records").help("write `rows([{a: 1}, {a: 2}])`"));
            }
            _ => {
                return Err(
                    mistyped(&written, "`batches`", "list of lists of records").help("write `batches([[{a: 1}], []])`")
                );
            }
        };
        let value = constant(&written, &written.ty, "the list")?;
        let batches = if is_rows { std::slice::from_ref(&value) } else { value.parts() };
        if batches.iter().flat_map(Value::parts).any(Value::is_null) {
            return Err(Diagnostic::at(written.span, "a row must be a record, and cannot be null"));
        }
        let record = Type::record(fields.clone());
        let to_rows =
            |batch: &Value| Rows::new(select::record_parts(&Value::array(batch.parts(), &record)), batch.parts().len());
        let label =
            if is_rows { counted(value.parts().len(), "row") } else { format!("batches, {} of them", batches.len()) };
        Ok(Opened {
            kind: SourceKind::Literal(batches.iter().map(to_rows).collect()),
            label,
            fields: fields.into_iter().map(readable).collect(),
            estimated_rows: Some(batches.iter().map(|batch| batch.parts().len() as u64).sum()),
        })
    }

    fn open_files(&mut self, endpoint: &Endpoint, format: FileFormat) -> Result<Opened, BindError> {
        let written = &checked(endpoint, 1..=1, &["schema", "batch", "max_parallelism"])?.positional[0];
        let written = self.bind_constant(written)?;
        let paths = self.paths(&written)?;
        let schema = match option(endpoint, "schema")
            .map(|schema| Ok::<_, Diagnostic>((type_of(schema)?, schema.span)))
            .transpose()?
        {
            None => Vec::new(),
            Some((Type::Record(fields), _)) => fields.to_vec(),
            Some((_, span)) => {
                return Err(Diagnostic::at(span, "a schema names fields and their types, as in `{zip: string}`").into());
            }
        };
        for path in &paths {
            if path == STANDARD_STREAM && std::mem::replace(&mut self.reads_standard_input, true) {
                return Err(Diagnostic::at(written.span, "standard input can be read only once")
                    .help("name it with `let`, and read that twice")
                    .into());
            }
            if let Some(sink) = self.sink_at(path) {
                return Err(sink_is_input(path, sink).related(written.span, "read here").into());
            }
        }
        let shown = if written.has_secret() {
            written.clone()
        } else {
            Expr::literal(eval::constant(&written)?, written.ty.clone(), written.span)
        };
        let label = format!("{} {}", format.name(), describe::expression(&shown, &self.plan.fields));
        let OpenedFiles { input, fields, estimated_rows } = self.catalog.open(&FileSource { format, paths, schema })?;
        Ok(Opened { kind: SourceKind::Files(input, format), label, fields, estimated_rows })
    }

    fn paths(&self, written: &Expr) -> Result<Vec<String>, Diagnostic> {
        if !matches!(written.ty, Type::List(_)) {
            return Ok(vec![constant_text(written, "a path")?]);
        }
        let list = constant(written, &Type::list(Type::String), "a list of paths")?;
        let paths: Option<Vec<String>> = list.parts().iter().map(|path| path.as_str().map(str::to_owned)).collect();
        paths
            .filter(|paths| !paths.is_empty())
            .ok_or_else(|| Diagnostic::at(written.span, "a list of paths cannot be empty or hold a null"))
    }

    pub fn bind_sink(&mut self, endpoint: &Endpoint, row: &Row) -> Result<Sink, Diagnostic> {
        let name = endpoint.name.text.as_str();
        let format = match (name, file_format(name)) {
            (_, Some(format)) => format,
            ("stdout", _) => return checked(endpoint, 0..=0, &[]).map(|_| Sink::Stdout),
            ("discard", _) => return checked(endpoint, 0..=0, &[]).map(|_| Sink::Discard),
            _ => {
                let known = [&FileFormat::ALL.map(FileFormat::name)[..], &["stdout", "discard"]].concat();
                return Err(unknown(&endpoint.name, format!("there is no sink `{name}`"), &known));
            }
        };
        let options: &[&str] = if format == FileFormat::Csv { &["spreadsheet"] } else { &[] };
        let path = constant_text(&self.bind_constant(&checked(endpoint, 1..=1, options)?.positional[0])?, "a path")?;
        let spreadsheet = match option(endpoint, "spreadsheet") {
            Some(flag) => {
                eval::constant(&expect(self.bind_constant(flag)?, &Type::Bool, "`spreadsheet:`")?)? == Value::Bool(true)
            }
            None => false,
        };
        if format == FileFormat::Lines && self.plan.fields.types(row.ids()) != [Type::String] {
            return Err(Diagnostic::at(endpoint.span, "`lines` writes rows that have exactly one field, a string")
                .help("put `map line = string(…)` before it"));
        }
        Ok(Sink::File(FileSink { format, path, spreadsheet }))
    }

    /// Where the sink that writes this path is, if there is one.
    fn sink_at(&self, path: &str) -> Option<Span> {
        let writes_it = |node: &&Node| matches!(&node.op, Op::Sink(Sink::File(file)) if file.path != STANDARD_STREAM && self.catalog.is_same_file(&file.path, path));
        self.plan.sinks.iter().map(|&sink| &self.plan[sink]).find(writes_it).map(|node| node.span)
    }

    pub fn check_sink_is_free(&self, sink: &Sink, span: Span) -> Result<(), Diagnostic> {
        let mut others = self.plan.sinks.iter().map(|&other| &self.plan[other]);
        if sink.prints()
            && let Some(first) = others.find(|other| matches!(&other.op, Op::Sink(sink) if sink.prints()))
        {
            return Err(Diagnostic::at(span, "only one pipeline may print to standard output")
                .related(first.span, "this one prints too")
                .help("end one of them with `| into csv(\"file.csv\")`"));
        }
        match if let Sink::File(file) = sink { self.sink_at(&file.path) } else { None } {
            Some(first) => {
                Err(Diagnostic::at(span, "two pipelines write to this path").related(first, "the other one"))
            }
            None => Ok(()),
        }
    }
}
