//! `trq describe`: runs a program that is just one source, and sums up each field in place of printing its rows.

mod summary;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use parking_lot::Mutex;

use self::summary::Summary;
use super::outputs::Outputs;
use super::resample::Samples;
use super::session::dry_run;
use super::{Console, Error, LiveCatalog, Program, ProgramText, Rules, parse_with};
use crate::bind::{self, Registry, vocabulary};
use crate::data::{Field, Rows, Type, Value, quote_name};
use crate::exec::Settings;
use crate::formats::write::EncodedRows;
use crate::plan::endpoint::{FileFormat, FileSource, Sink};
use crate::sinks::SinkWriter;
use crate::sources::files::{FolderSample, find_files, is_partitioned};
use crate::support::IoError;
use crate::support::diagnostic::Diagnostic;
use crate::syntax::{self, ast::ExprKind};

/// The program that reads a path in the format that its name tells. A source, as a program writes it, is taken as it is.
pub fn describing_program(path: &str) -> Result<ProgramText, Error> {
    let called = syntax::parse_expression(path)
        .and_then(|it| if let ExprKind::Call(name, _) = it.kind { Some(name) } else { None });
    if called.is_some_and(|name| vocabulary::sources().contains(&name.text.as_str())) && !Path::new(path).exists() {
        return Ok(ProgramText::new("source", format!("from {path}")));
    }
    let quoted = format!("\"{}\"", path.replace('\\', r"\\").replace('"', r#"\""#));
    let Some(format) = first_files(path)?.first().and_then(|file| format_of(file)) else {
        let help = format!("write it as a source, with any of its options: trq describe 'csv({quoted})'");
        return Err(Error::wrong_program(
            Diagnostic::new(format!("the name {path} does not tell its format")).help(help),
        ));
    };
    Ok(ProgramText::new("source", format!("from {}({quoted})", format.name())))
}

fn first_files(path: &str) -> Result<Vec<PathBuf>, IoError> {
    let paths = vec![path.to_owned()];
    let source = FileSource { format: FileFormat::Lines, paths, schema: Vec::new(), options: Default::default() };
    if is_partitioned(&source)? { Ok(FolderSample::take(&source)?.files) } else { find_files(&source.paths) }
}

/// By the last extension that is a format's, as in `a.csv.gz` or `app.log.1`.
fn format_of(file: &Path) -> Option<FileFormat> {
    let name = file.file_name()?.to_string_lossy().to_lowercase();
    name.split_once('.')?.1.rsplit('.').find_map(|extension| match extension {
        "csv" | "tsv" | "psv" => Some(FileFormat::Csv),
        "jsonl" | "ndjson" | "json" => Some(FileFormat::Jsonl),
        "parquet" | "pq" => Some(FileFormat::Parquet),
        "arrow" | "arrows" | "feather" | "ipc" => Some(FileFormat::Arrow),
        "avro" => Some(FileFormat::Avro),
        "txt" | "log" => Some(FileFormat::Lines),
        _ => None,
    })
}

/// Prints a row for each field, and for each part of a record. Gives the warnings.
pub fn describe(text: &ProgramText, console: &dyn Console) -> Result<Vec<Diagnostic>, Error> {
    let (mut program, mut warnings) = compile_readable_fields(text)?;
    let summaries = loop {
        match summarize(&program) {
            Ok(summaries) => break summaries,
            Err(error) => match program.samples_after_mismatch(&error) {
                Some(samples) => program = program.recompile_after_mismatch(samples, &error)?,
                None => return Err(error),
            },
        }
    };
    let (fields, rows) = summaries.into_table().map_err(Error::Data)?;
    let writer = console.open(&Sink::Stdout, &fields)?;
    writer.write(1, writer.encode(rows)?)?;
    writer.end_batch(1)?;
    writer.finish()?;
    writer.publish()?;
    warnings.append(&mut program.warnings);
    Ok(warnings)
}

/// Leaves out the fields that cannot be read, with a warning for each.
fn compile_readable_fields(text: &ProgramText) -> Result<(Program, Vec<Diagnostic>), Error> {
    let (parsed, samples) = (parse_with(text, &[], Registry::default())?, Samples::default());
    let error = match Program::compile_with_samples(&parsed, samples.again()) {
        Err(error @ Error::Data(_)) => error,
        compiled => return Ok((compiled?, Vec::new())),
    };
    let mut catalog = LiveCatalog { samples: samples.again(), ..LiveCatalog::default() };
    bind::bind(&parsed, &mut catalog)?;
    let (mut dropped, mut warnings) = (Vec::new(), Vec::new());
    for source in catalog.samples.inputs.iter().flat_map(|input| &input.fields) {
        if let Some(reason) = &source.unreadable {
            dropped.push(quote_name(&source.field.name));
            warnings.push(Diagnostic::new(format!("the field `{}` is left out: {reason}", source.field.name)));
        }
    }
    let without = ProgramText::new(text.name(), format!("{} | drop {}", text.content, dropped.join(", ")));
    let compiled =
        parse_with(&without, &[], Registry::default()).and_then(|it| Program::compile_with_samples(&it, samples));
    Ok((compiled.map_err(|_| error)?, warnings))
}

fn summarize(program: &Program) -> Result<Summaries, Error> {
    let rules = Rules::matching(|_| true);
    let physical = rules.physical(program.logical.clone());
    let mut writers = Outputs::discarding(&physical.plan)?.writers;
    let printed = physical.plan.destinations().find(|it| *it.sink == Sink::Stdout).expect("the source is printed");
    let summaries = Summaries { fields: leaf_fields("", &printed.fields), idle: Arc::default() };
    writers.insert(printed.node, Box::new(summaries.clone()));
    dry_run(program, &physical, &rules, &writers, &|_| {}, Settings::default(), None)?;
    Ok(summaries)
}

/// The fields, with each record's parts in its place.
fn leaf_fields(prefix: &str, fields: &[Field]) -> Vec<Field> {
    let leaves = |field: &Field| match &field.ty {
        Type::Record(parts) if !parts.is_empty() => leaf_fields(&format!("{prefix}{}.", field.name), parts),
        ty => vec![Field::new(format!("{prefix}{}", field.name), ty.clone())],
    };
    fields.iter().flat_map(leaves).collect()
}

/// The columns of [`leaf_fields`]. A part is null where its record is.
fn leaf_columns(column: &ArrayRef) -> Vec<ArrayRef> {
    let Some(records) = column.as_struct_opt().filter(|records| records.num_columns() > 0) else {
        return vec![column.clone()];
    };
    let is_null = arrow::compute::is_null(records).expect("any array has nulls or none");
    let masked = |part: &ArrayRef| arrow::compute::nullif(part, &is_null).expect("a part is as long as its record");
    records.columns().iter().flat_map(|part| leaf_columns(&masked(part))).collect()
}

/// A count of rows, and a summary of each field in them.
type SummarySet = (u64, Vec<Summary>);

#[derive(Clone)]
struct Summaries {
    fields: Vec<Field>,
    /// Those that no thread is adding to.
    idle: Arc<Mutex<Vec<SummarySet>>>,
}

impl Summaries {
    fn take_set(&self) -> SummarySet {
        let idle = self.idle.lock().pop();
        idle.unwrap_or_else(|| (0, self.fields.iter().map(|field| Summary::new(&field.ty)).collect()))
    }

    fn into_table(self) -> Result<(Vec<Field>, Rows), Diagnostic> {
        let (mut rows, mut summaries) = self.take_set();
        for (other_rows, others) in self.idle.lock().drain(..) {
            rows += other_rows;
            summaries.iter_mut().zip(others).try_for_each(|(summary, other)| summary.merge(other))?;
        }
        let text = |text: Option<String>| text.map_or(Value::Null, |text| Value::String(text.into()));
        let mut table = Vec::new();
        for (field, summary) in self.fields.iter().zip(summaries) {
            let (nulls, described) = (summary.nulls, summary.finish()?);
            let names = [field.name.clone(), field.ty.to_string()].map(Some).map(text);
            let counts = [rows as i64, nulls as i64, described.distinct].map(Value::Int);
            table.push(
                [&names[..], &counts, &[described.least, described.greatest, described.commonest].map(text)].concat(),
            );
        }
        let field = |name| {
            Field::new(name, if ["rows", "nulls", "distinct"].contains(&name) { Type::Int } else { Type::String })
        };
        let fields = ["field", "type", "rows", "nulls", "distinct", "least", "greatest", "commonest"].map(field);
        let column = |(at, field): (usize, &Field)| Value::array(table.iter().map(|row| &row[at]), &field.ty);
        let rows = Rows::new(fields.iter().enumerate().map(column).collect(), table.len());
        Ok((fields.into(), rows))
    }
}

impl SinkWriter for Summaries {
    fn encode(&self, rows: Rows) -> Result<EncodedRows, IoError> {
        let (count, mut summaries) = self.take_set();
        for (summary, column) in summaries.iter_mut().zip(rows.columns.iter().flat_map(leaf_columns)) {
            summary
                .add(&column)
                .map_err(|error| IoError::BadFile { path: "the source".into(), message: error.to_string() })?;
        }
        self.idle.lock().push((count + rows.len as u64, summaries));
        Ok(EncodedRows::EMPTY)
    }

    fn write(&self, _: u64, _: EncodedRows) -> Result<(), IoError> {
        Ok(())
    }
}
