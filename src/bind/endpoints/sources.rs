//! Binds what a pipeline starts from: a source, a named stream or a state.

use std::sync::Arc;

use arrow::array::new_null_array;

use super::options::{checked, fields_option, unknown};
use crate::bind::expressions::coerce::mistyped;
use crate::bind::expressions::constants::{constant, constant_of_type};
use crate::bind::expressions::row::Row;
use crate::bind::operators::pipeline::Stream;
use crate::bind::operators::timing::Timing;
use crate::bind::vocabulary::{STATE_OPTIONS, source_options, sources};
use crate::bind::{BindError, Binder, OpenedFiles};
use crate::compute::select;
use crate::data::{Field, Rows, TimeField, Type, Value};
use crate::plan::endpoint::{FileFormat, SourceField};
use crate::plan::source::{Extras, Scan, Source, SourceKind};
use crate::plan::{Expr, FieldId, Node, Op, Verb};
use crate::support::diagnostic::{Diagnostic, Span, counted};
use crate::syntax::ast::{Endpoint, Name, Statement};

/// The most rows in a batch of a followed source that has no `batch:`.
const FOLLOWED_BATCH_ROWS: u64 = 100_000;

/// A source of one batch, before its common options are read.
pub fn plain_source(kind: SourceKind, label: String, fields: Vec<Field>, estimated_rows: Option<u64>) -> Source {
    Source {
        is_shareable: matches!(kind, SourceKind::Literal(_) | SourceKind::Range { .. } | SourceKind::Kafka(..)),
        kind,
        label,
        name: None,
        progress_key: None,
        is_followed: false,
        is_database: false,
        fields: fields.into_iter().map(|field| SourceField { field, unreadable: None }).collect(),
        time_fields: Vec::new(),
        extras: Extras::default(),
        detected: Vec::new(),
        batch_rows: None,
        is_written_in_batches: false,
        max_parallelism: None,
        estimated_rows,
    }
}

/// It is no error of the program, so it does not count for a stream that nothing reads.
pub fn needs_stand_in(source: &Endpoint, what: &str) -> BindError {
    let error = Diagnostic::at(source.span, format!("a test does not read {what}, so this source needs a stand-in"));
    BindError::Store(error.help("name it with `let orders = from …` or `name:`, and write `test t(orders: rows([…]))`"))
}

impl Binder<'_> {
    pub fn note_sampling(&self, endpoint: &Endpoint, opened: &OpenedFiles) {
        if !opened.is_sampled {
            self.note(|notes| notes.unsampled.push(endpoint.span));
        }
    }

    pub fn bind_source(&mut self, endpoint: &Endpoint) -> Result<Stream, BindError> {
        let name = endpoint.name.text.as_str();
        let is_bare = endpoint.arguments.is_none();
        let mut source = match (name, FileFormat::named(name)) {
            _ if is_bare && self.outline.defined_before(&endpoint.name).is_some() => {
                return self.read_named(&endpoint.name);
            }
            (_, Some(format)) => self.open_files(endpoint, format)?,
            ("rows" | "batches", _) => self.open_literal(endpoint)?,
            ("kafka", _) => self.open_topic(endpoint)?,
            ("postgres", _) if !is_bare => self.open_database(endpoint)?,
            ("range", _) => self.open_range(endpoint)?,
            ("input", _) if !is_bare && !self.definitions.registry.feeds.is_empty() => self.open_feed(endpoint)?,
            ("input", _) if !is_bare => {
                let error = Diagnostic::at(endpoint.span, "the program is given no inputs");
                return Err(error.help("they come from `inputs=` in Python, or from `Engine::input` in Rust").into());
            }
            ("request", _) if is_bare => self.open_request(endpoint.span)?,
            _ if is_bare => return self.read_stream(&endpoint.name),
            _ => return Err(unknown(&endpoint.name, format!("there is no source `{name}`"), &sources()).into()),
        };
        if let Some((replaced, name)) =
            self.program.stand_ins.sources.iter().find(|(other, _)| other.span == endpoint.span)
        {
            checked(replaced, 0..=2, &[&source_options(&replaced.name.text)[..], &STATE_OPTIONS].concat())?;
            source.label = name.clone();
        }
        let batch_rows = self.count_option(endpoint, "batch")?;
        source.max_parallelism =
            self.count_option(endpoint, "max_parallelism")?.map(|most| u32::try_from(most).unwrap_or(u32::MAX));
        if !self.is_side_plan {
            source.batch_rows = if source.is_followed { batch_rows.or(Some(FOLLOWED_BATCH_ROWS)) } else { batch_rows };
            source.is_written_in_batches = name == "batches";
            source.name = self.source_name(endpoint).map(str::to_owned);
            if source.progress_key.is_none() {
                source.progress_key = self.progress_key(endpoint, &source.label)?;
            }
        }
        let mut stream = self.push_scan(source, endpoint.span)?;
        self.bind_rejects(&mut stream, endpoint)?;
        Ok(stream)
    }

    fn push_scan(&mut self, source: Source, span: Span) -> Result<Stream, Diagnostic> {
        let ids: Vec<FieldId> = source
            .fields
            .iter()
            .map(|offered| self.plan.fields.add(&offered.field.name, offered.field.ty.clone()))
            .collect();
        for (&id, offered) in ids.iter().zip(&source.fields) {
            self.plan.fields.set_times(id, TimeField::under(&source.time_fields, &offered.field.name));
        }
        let is_kafka = matches!(source.kind, SourceKind::Kafka(..)) && !self.is_side_plan;
        let batched_by = if source.has_several_batches() || is_kafka { Some(span) } else { None };
        let tracked_by = if source.is_tracked() || is_kafka { Some(span) } else { None };
        let is_followed = source.is_followed;
        // The fields of a rejection come last, and the program cannot name them.
        let named = ids.len() - source.extras.rejection_count();
        let scan = Scan {
            source: Arc::new(source),
            offered: ids[..].into(),
            conditions: Vec::new(),
            tests: Vec::new(),
            folder_filters: Vec::new(),
            joined: Vec::new(),
            top: None,
            summary: Vec::new(),
            uses_new_fields: false,
            usage: Default::default(),
            statistics: Default::default(),
        };
        let node =
            self.plan.add(Node { op: Op::Scan(scan), verb: Verb::Scan, fields: ids.clone(), partitions: 1, span }, &[]);
        let row = Row::new(ids[..named].to_vec(), &self.plan.fields, span)?;
        Ok(Stream { node, row, batched_by, tracked_by, is_followed, sole_source: Some(node), timing: Timing::Untimed })
    }

    fn read_named(&mut self, name: &Name) -> Result<Stream, BindError> {
        if let Some((_, Statement::Let(..))) = self.outline.defined_before(name) {
            return self.read_stream(name);
        }
        let source = self.open_state(name)?;
        Ok(self.push_scan(source, name.span)?)
    }

    pub fn read_stream(&mut self, name: &Name) -> Result<Stream, BindError> {
        let (position, pipeline) = match self.outline.defined_before(name) {
            Some((position, Statement::Let(_, pipeline))) => (position, pipeline),
            Some(_) => {
                let error = Diagnostic::at(name.span, format!("`{}` is a state, and not a stream", name.text));
                return Err(error.help(format!("look rows up in it with `state_query {} by KEY`", name.text)).into());
            }
            None => {
                let help = format!("define it first: let {} = from csv(\"file.csv\");", name.text);
                return Err(self.outline.unknown(name, "stream").help(help).into());
            }
        };
        // A table or a query reads the stream's sources anew, and whole.
        if self.is_side_plan && !self.streams.contains_key(&position) {
            let stream = self.bind_stream(&pipeline.source, &pipeline.steps)?;
            self.plan.set_let_name(stream.node, &name.text);
            self.streams.insert(position, stream);
        }
        self.streams.get(&position).cloned().ok_or(BindError::REPORTED)
    }

    fn open_range(&mut self, endpoint: &Endpoint) -> Result<Source, Diagnostic> {
        let bounds = &checked(endpoint, 1..=2, &source_options("range"))?.positional;
        let mut bound = |bound| self.bind_count(bound, "a bound of `range`", i64::MIN..=i64::MAX);
        let (start, end) =
            if let [start, end] = &bounds[..] { (bound(start)?, bound(end)?) } else { (0, bound(&bounds[0])?) };
        let (label, rows) = (format!("range({start}, {end})"), end.max(start).abs_diff(start));
        Ok(plain_source(SourceKind::Range { start, end }, label, vec![Field::new("n", Type::Int)], Some(rows)))
    }

    /// `rows` and `batches`.
    fn open_literal(&mut self, endpoint: &Endpoint) -> Result<Source, Diagnostic> {
        let is_rows = endpoint.name.text == "rows";
        let mut written =
            self.bind_constant(&checked(endpoint, 1..=1, &source_options(&endpoint.name.text))?.positional[0])?;
        let element_of = |ty: &Type| if let Type::List(element) = ty { Some((**element).clone()) } else { None };
        let record = element_of(&written.ty)
            .and_then(|inner| if is_rows || inner == Type::Null { Some(inner) } else { element_of(&inner) });
        let mut fields = match &record {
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
        let mut absent = fields_option(endpoint, "schema")?.unwrap_or_default();
        for declared in
            absent.extract_if(.., |declared| fields.iter().any(|field| field.name == declared.name)).collect::<Vec<_>>()
        {
            written = with_field_type(written, &mut fields, declared, is_rows)?;
        }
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
        let mut batches: Vec<Rows> = batches.iter().map(to_rows).collect();
        if self.is_side_plan && batches.len() > 1 {
            batches = vec![select::concat_rows(&batches)];
        }
        for batch in &mut batches {
            batch.columns.extend(absent.iter().map(|field| new_null_array(&field.ty.to_arrow(), batch.len)));
        }
        fields.append(&mut absent);
        let rows = batches.iter().map(|batch| batch.len as u64).sum();
        Ok(plain_source(SourceKind::Literal(batches), label, fields, Some(rows)))
    }
}

/// The list of `rows` or `batches`, with one of its fields in the type that `schema:` gives it.
fn with_field_type(list: Expr, fields: &mut [Field], declared: Field, is_rows: bool) -> Result<Expr, Diagnostic> {
    let error = Diagnostic::at(list.span, format!("these rows do not fit `schema: {{{declared}}}`"));
    if let Some(field) = fields.iter_mut().find(|field| field.name == declared.name) {
        *field = declared;
    }
    let rows = Type::list(Type::record(fields.to_vec()));
    constant_of_type(list, &if is_rows { rows } else { Type::list(rows) })?.ok_or(error)
}
