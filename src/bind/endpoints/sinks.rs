//! Binds sinks, and keeps them apart from each other, from the sources and from the stores.

use super::options::{checked, unknown};
use crate::bind::Binder;
use crate::bind::expressions::row::Row;
use crate::bind::operators::definition_format;
use crate::bind::vocabulary::{sink_options, sinks};
use crate::data::Type;
use crate::plan::Destination;
use crate::plan::endpoint::{FileFormat, FileSink, STANDARD_STREAM, Sink};
use crate::plan::state::StoreAddress;
use crate::support::diagnostic::{Diagnostic, Span};
use crate::syntax::ast::Endpoint;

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
        let written = &checked(endpoint, 1..=1, sink_options(name))?.positional[0];
        let file = FileSink {
            format,
            path: self.bind_address(written, "a path")?,
            path_expression: definition_format::computed(&self.definitions, written),
            spreadsheet: self.flag_option(endpoint, "spreadsheet")?.unwrap_or(false),
        };
        if format == FileFormat::Lines && self.plan.fields.types(row.ids()) != [Type::String] {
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
