//! Binds sinks, and keeps them apart from each other, from the sources and from the stores.

use std::time::Duration;

use super::options::{checked, option, option_error, unknown};
use crate::bind::Binder;
use crate::bind::expressions::row::Row;
use crate::bind::operators::definition_format;
use crate::bind::vocabulary::{sink_options, sinks};
use crate::data::{Type, Value};
use crate::eval;
use crate::plan::Destination;
use crate::plan::endpoint::{FileFormat, FileSink, Roll, STANDARD_STREAM, Sink};
use crate::plan::state::StoreAddress;
use crate::support::diagnostic::{Diagnostic, Span};
use crate::support::parse_size;
use crate::syntax::ast::{self, Endpoint, ExprKind};

pub fn sink_is_input(path: &str, span: Span) -> Diagnostic {
    Diagnostic::at(span, format!("\"{path}\" is both an input and an output of this program"))
        .help("write somewhere else")
}

impl Binder<'_> {
    pub fn bind_sink(&mut self, endpoint: &Endpoint, row: &Row) -> Result<Sink, Diagnostic> {
        let name = endpoint.name.text.as_str();
        let format = match (name, FileFormat::named(name)) {
            (_, Some(format)) => format,
            ("kafka", _) => return self.bind_topic_sink(endpoint, row),
            ("stdout", _) => return checked(endpoint, 0..=0, &[]).map(|_| Sink::Stdout),
            ("discard", _) => return checked(endpoint, 0..=0, &[]).map(|_| Sink::Discard),
            _ => return Err(unknown(&endpoint.name, format!("there is no sink `{name}`"), &sinks())),
        };
        let written = &checked(endpoint, 1..=1, &sink_options(name))?.positional[0];
        let file = FileSink {
            format,
            path: self.bind_address(written, "a path")?,
            path_expression: definition_format::computed(&self.definitions, written),
            spreadsheet: self.flag_option(endpoint, "spreadsheet")?.unwrap_or(false),
            partition_by: self.bind_partition_by(endpoint, row)?,
            roll: self.bind_roll(endpoint)?,
        };
        for name in ["partition_by", "roll"] {
            if option(endpoint, name).is_some() && !file.is_directory() && !self.is_unknown(written) {
                return Err(
                    option_error(endpoint, name, &format!("`{name}:` needs a directory")).help("end the path with `/`")
                );
            }
        }
        let stored = row.ids().iter().enumerate().filter(|(position, _)| !file.partition_by.contains(position));
        let stored_types = self.plan.fields.types(&Vec::from_iter(stored.map(|(_, &id)| id)));
        if stored_types.is_empty() && !file.partition_by.is_empty() {
            return Err(option_error(endpoint, "partition_by", "`partition_by:` leaves no field for the files"));
        }
        if format == FileFormat::Lines && stored_types != [Type::String] {
            return Err(Diagnostic::at(endpoint.span, "`lines` writes rows that have exactly one field, a string")
                .help("put `map line = string(…)` before it"));
        }
        let is_one_file = !file.is_directory() && file.path != STANDARD_STREAM && !self.is_unknown(written);
        if self.checkpoint.is_some() && !format.is_text() && is_one_file {
            let message =
                format!("with a checkpoint, `{name}` must write to a directory, since its files cannot be appended to");
            return Err(Diagnostic::at(endpoint.span, message).help("end the path with `/`"));
        }
        Ok(Sink::File(file))
    }

    /// The position of the field that an option names, bare or as a string.
    pub fn bind_field_option(&mut self, written: &ast::Expr, option: &str, row: &Row) -> Result<usize, Diagnostic> {
        let name = match &written.kind {
            ExprKind::Name(name) => name.clone(),
            _ => self.bind_text(written, &format!("`{option}:`, which names a field,"))?,
        };
        let field = row.find(&name, written.span, &self.plan.fields)?;
        Ok(row.ids().iter().position(|&other| other == field).expect("the row has the field that it found"))
    }

    fn bind_partition_by(&mut self, endpoint: &Endpoint, row: &Row) -> Result<Vec<usize>, Diagnostic> {
        let Some(written) = option(endpoint, "partition_by") else { return Ok(Vec::new()) };
        let names = if let ExprKind::List(names) = &written.kind { &names[..] } else { std::slice::from_ref(written) };
        let mut keys = Vec::new();
        for name in names {
            if matches!(&name.kind, ExprKind::Call(..) | ExprKind::Field(..)) {
                let error = Diagnostic::at(name.span, "`partition_by:` names fields");
                return Err(error.help("compute one first, as in `each day = date(time)`"));
            }
            let key = self.bind_field_option(name, "partition_by", row)?;
            if keys.contains(&key) {
                return Err(Diagnostic::at(name.span, "`partition_by:` has this field already"));
            }
            if let [ty @ (Type::List(_) | Type::Record(_))] = &self.plan.fields.types(&[row.ids()[key]])[..] {
                return Err(Diagnostic::at(name.span, format!("a folder cannot be named after a value of {ty}")));
            }
            keys.push(key);
        }
        Ok(keys)
    }

    fn bind_roll(&mut self, endpoint: &Endpoint) -> Result<Option<Roll>, Diagnostic> {
        let Some(written) = option(endpoint, "roll") else { return Ok(None) };
        let roll = match eval::constant(&self.bind_constant(written)?)? {
            Value::Duration(micros @ 1..) => Some(Roll::After(Duration::from_micros(micros as u64))),
            Value::Int(bytes @ 1..) => Some(Roll::AtBytes(bytes as usize)),
            // As a size, "10m" would be too like ten minutes.
            Value::String(size) if size.ends_with(['b', 'B']) => parse_size(&size).ok().map(Roll::AtBytes),
            _ => None,
        };
        match roll {
            Some(roll) => Ok(Some(roll)),
            None => Err(Diagnostic::at(written.span, r#"`roll:` is a time such as 10m, or a size such as "64MB""#)),
        }
    }

    /// Where the sink that writes this path is, if there is one.
    pub fn sink_at(&self, path: &str) -> Option<Span> {
        for Destination { node, sink, .. } in self.plan.destinations() {
            if let Sink::File(file) = sink
                && file.path != STANDARD_STREAM
                && self.catalog.is_same_file(&file.path, path)
            {
                return Some(self.plan[node].span);
            }
        }
        None
    }

    pub fn check_sink_is_free(&self, sink: &Sink, span: Span) -> Result<(), Diagnostic> {
        if sink.prints()
            && let Some(first) = self.plan.destinations().find(|other| other.sink.prints())
        {
            return Err(Diagnostic::at(span, "only one pipeline may print to standard output")
                .related(self.plan[first.node].span, "this one prints too")
                .help("end one of them with `| into csv(\"file.csv\")`"));
        }
        if let Sink::File(file) = sink
            && let Some(first) = self.sink_at(&file.path)
        {
            return Err(Diagnostic::at(span, "two pipelines write to this path").related(first, "the other one"));
        }
        Ok(())
    }

    pub fn check_sinks_are_not_inputs(&self) -> Result<(), Diagnostic> {
        self.plan.destinations().try_for_each(|Destination { node, sink, .. }| match sink {
            Sink::File(file) if self.catalog.is_input(&file.path) => {
                Err(sink_is_input(&file.path, self.plan[node].span))
            }
            Sink::Kafka(sink) if self.reads_topic(&sink.topic) => {
                Err(sink_is_input(&sink.topic.name, self.plan[node].span))
            }
            _ => Ok(()),
        })
    }

    /// A database that is also opened as a plain file is garbage to a source, and loses its locks or its contents.
    pub fn check_stores_are_apart(&self) -> Result<(), Diagnostic> {
        let declared = self.declarations.values().map(|state| (&state.store, Some(state.span)));
        for (store, span) in declared.chain(self.checkpoint.iter().map(|checkpoint| (&checkpoint.store, None))) {
            let StoreAddress::Sqlite(path) = store else { continue };
            if let Some(sink) = self.sink_at(path) {
                let message = format!("\"{path}\" is both a store and an output of this program");
                return Err(Diagnostic::at(sink, message).help("write to another path"));
            }
            if self.catalog.is_input(path) {
                let message = format!("the store \"{path}\" is among the files that this program reads");
                let error = span.map_or_else(|| Diagnostic::new(&message), |span| Diagnostic::at(span, &message));
                return Err(error.help("keep it in another directory, or narrow the source's path, as in \"*.csv\""));
            }
        }
        Ok(())
    }
}
