//! Binds `kafka(…)`, as a source and as a sink.

use super::options::{checked, fields_option, option, option_error};
use super::sources::{needs_stand_in, plain_source};
use crate::bind::expressions::row::Row;
use crate::bind::operators::definition_format;
use crate::bind::vocabulary::{sink_options, source_options};
use crate::bind::{BindError, Binder, OpenedFiles};
use crate::data::{Type, Value};
use crate::eval;
use crate::plan::Destination;
use crate::plan::endpoint::{FileFormat, Sink, SourceField, is_web_url};
use crate::plan::kafka::{Topic, TopicSink, TopicSource, headers_type};
use crate::plan::source::{Extras, Source, SourceKind, rejection_fields};
use crate::support::diagnostic::Diagnostic;
use crate::syntax::ast::{Endpoint, Expr, ExprKind, Name};

fn is_topic_name(name: &str) -> bool {
    let is_allowed = |letter: char| letter.is_ascii_alphanumeric() || "._-".contains(letter);
    (1..250).contains(&name.len()) && name.chars().all(is_allowed) && !name.starts_with("_trq_")
}

impl Binder<'_> {
    fn bind_message_format(&mut self, endpoint: &Endpoint) -> Result<FileFormat, Diagnostic> {
        let Some(written) = self.text_option(endpoint, "format")? else {
            return Ok(if option(endpoint, "registry").is_some() { FileFormat::Avro } else { FileFormat::Jsonl });
        };
        let mut names = Vec::new();
        for format in FileFormat::ALL {
            match format.properties().message_name {
                Some(name) if name == written => return Ok(format),
                Some(name) => names.push(format!("{name:?}")),
                None => {}
            }
        }
        Err(option_error(endpoint, "format", &format!("`format:` is {}", names.join(" or "))))
    }

    fn bind_topic(&mut self, endpoint: &Endpoint, options: &[&str]) -> Result<Topic, Diagnostic> {
        let written = &checked(endpoint, 2..=2, options)?.positional;
        let (brokers, name) =
            (self.bind_address(&written[0], "the brokers")?, self.bind_address(&written[1], "a topic")?);
        if brokers.trim().is_empty() || brokers.contains(['@', '\0']) {
            return Err(Diagnostic::at(written[0].span, r#"the brokers are written as in "one:9092,two:9092""#)
                .help("a user and a password go in `options:`"));
        }
        if !is_topic_name(&name) && !self.is_unknown(&written[1]) {
            let message =
                "a topic's name has up to 249 ASCII letters, digits, `.`, `_` and `-`, and `_trq_` is trq's own";
            return Err(Diagnostic::at(written[1].span, message));
        }
        let format = self.bind_message_format(endpoint)?;
        let settings = match option(endpoint, "options").map(|options| &options.kind) {
            None => &[][..],
            Some(ExprKind::Record(settings)) => settings,
            Some(_) => {
                return Err(option_error(
                    endpoint,
                    "options",
                    r#"`options:` is a record: {`security.protocol`: "ssl"}"#,
                ));
            }
        };
        let settings: Vec<_> = settings.iter().filter(|(_, value)| !self.is_unknown(value)).collect();
        let options = settings.iter().map(|(name, value)| self.bind_setting(name, value)).collect::<Result<_, _>>()?;
        Ok(Topic { brokers, name, format, registry: self.bind_registry(endpoint, format)?, options })
    }

    fn bind_registry(&mut self, endpoint: &Endpoint, format: FileFormat) -> Result<Option<String>, Diagnostic> {
        let written = match (option(endpoint, "registry"), format) {
            (Some(written), FileFormat::Avro) => written,
            (None, FileFormat::Avro) => {
                return Err(option_error(endpoint, "format", "Avro needs `registry:`, the URL of its schemas"));
            }
            (Some(written), _) => return Err(Diagnostic::at(written.span, "`registry:` is for messages of Avro")),
            (None, _) => return Ok(None),
        };
        let url = self.bind_address(written, "`registry:`")?;
        if !is_web_url(&url) && !self.is_unknown(written) {
            return Err(Diagnostic::at(written.span, "`registry:` is a URL that starts with https:// or http://"));
        }
        Ok(Some(url))
    }

    fn bind_headers(&mut self, endpoint: &Endpoint, row: &Row) -> Result<Option<usize>, Diagnostic> {
        let Some(written) = option(endpoint, "headers") else { return Ok(None) };
        let position = self.bind_field_option(written, "headers", row)?;
        match &self.plan.fields.types(row.ids())[position] {
            ty if matches!(ty, Type::Record(_)) || *ty == headers_type() => Ok(Some(position)),
            ty => Err(Diagnostic::at(
                written.span,
                format!("headers are a record, or a {}, and not {ty}", headers_type()),
            )),
        }
    }

    fn bind_setting(&mut self, name: &Name, value: &Expr) -> Result<(String, String), Diagnostic> {
        let text = match eval::constant(&self.bind_constant(value)?)? {
            Value::String(text) => text.to_string(),
            Value::Int(number) => number.to_string(),
            Value::Bool(flag) => flag.to_string(),
            _ => return Err(Diagnostic::at(value.span, "a setting is a string, an int or a bool")),
        };
        let dotted = if name.text.contains('.') { name.text.clone() } else { name.text.replace('_', ".") };
        self.catalog.check_kafka_setting(&dotted, &text).map_err(|reason| Diagnostic::at(name.span, reason))?;
        Ok((dotted, text))
    }

    pub fn open_topic(&mut self, endpoint: &Endpoint) -> Result<Source, BindError> {
        let topic = self.bind_topic(endpoint, &source_options("kafka"))?;
        if self.is_test() {
            return Err(needs_stand_in(endpoint, "Kafka"));
        }
        let schema = fields_option(endpoint, "schema")?;
        if schema.is_some() && topic.format == FileFormat::Lines {
            return Err(option_error(endpoint, "schema", "lines have one field, `line`, and take no `schema:`").into());
        }
        if option(endpoint, "unknown").is_some() && topic.format == FileFormat::Lines {
            return Err(option_error(endpoint, "unknown", "`unknown:` is for messages of JSON or Avro").into());
        }
        let source = TopicSource {
            starts_at_latest: match self.text_option(endpoint, "start")?.as_deref() {
                None | Some("earliest") => false,
                Some("latest") => true,
                Some(_) => return Err(option_error(endpoint, "start", r#"`start:` is "earliest" or "latest""#).into()),
            },
            follows: self.flag_option(endpoint, "follow")?.unwrap_or(true) && !self.is_side_plan,
            has_metadata: self.flag_option(endpoint, "metadata")?.unwrap_or(false),
            has_headers: self.flag_option(endpoint, "headers")?.unwrap_or(false),
            has_rejects: option(endpoint, "rejects").is_some(),
            ignores_unknown: self.bind_unknown(endpoint)?,
            schema: schema.unwrap_or_default(),
            topic,
        };
        // The brokers are left out of what the checkpoint knows it by, since their addresses come and go.
        let progress_key = self.progress_key(endpoint, &format!("kafka {:?}", source.topic.name))?;
        let opened = self.catalog.open_topic(&source, self.checkpoint.as_ref().zip(progress_key.as_deref()))?;
        self.note_sampling(endpoint, &opened);
        let OpenedFiles { input, mut fields, time_fields, .. } = opened;
        let extras = Extras { has_rejects: source.has_rejects, ..Extras::default() };
        let added = rejection_fields().into_iter().take(extras.count());
        fields.extend(added.map(|field| SourceField { field, unreadable: None }));
        let label = format!("{:?}", source.topic);
        let plain = plain_source(SourceKind::Kafka(input, source.topic), label, Vec::new(), None);
        Ok(Source { fields, time_fields, extras, progress_key, is_followed: source.follows, ..plain })
    }

    pub fn bind_topic_sink(&mut self, endpoint: &Endpoint, row: &Row) -> Result<Sink, Diagnostic> {
        let topic = self.bind_topic(endpoint, &sink_options("kafka"))?;
        let written_name = &checked(endpoint, 2..=2, &sink_options("kafka"))?.positional[1];
        let name_expression = definition_format::computed(&self.definitions, written_name);
        let key = option(endpoint, "key").map(|written| self.bind_field_option(written, "key", row)).transpose()?;
        let headers = self.bind_headers(endpoint, row)?;
        let mut values: Vec<usize> = (0..row.ids().len()).filter(|&position| Some(position) != headers).collect();
        if values.len() == 2 {
            values.retain(|&position| Some(position) != key);
        }
        let types = self.plan.fields.types(&Vec::from_iter(values.iter().map(|&position| row.ids()[position])));
        if topic.format == FileFormat::Lines && types != [Type::String] {
            let message = "lines are rows that have one field, a string, beside their key";
            return Err(Diagnostic::at(endpoint.span, message).help("put `map line = string(…)` before it"));
        }
        let is_same = |other: &Destination| matches!(other.sink, Sink::Kafka(other) if other.topic.name == topic.name);
        if let Some(first) = self.plan.destinations().find(is_same) {
            return Err(Diagnostic::at(endpoint.span, "two sinks write to a topic of this name")
                .related(self.plan[first.node].span, "the other one")
                .help("`merge` their rows into one"));
        }
        Ok(Sink::Kafka(TopicSink { topic, name_expression, key, headers }))
    }

    pub fn reads_topic(&self, topic: &Topic) -> bool {
        let is_same = |read: &Topic| (&read.brokers, &read.name) == (&topic.brokers, &topic.name);
        self.plan.sources().any(|source| matches!(&source.kind, SourceKind::Kafka(_, read) if is_same(read)))
    }
}
