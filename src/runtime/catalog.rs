//! Answers the binder's questions from the file system and the stores.
//!
//! The compiler does no I/O. To bind `from csv("a.csv")` it asks a [`Catalog`] for the fields, and this one opens the
//! source and holds it for the run. It also records each answer, for other processes to `replay`.

use std::path::Path;
use std::sync::Arc;

use super::replay::{CatalogRecording, RecordedSchema, RecordedSource};
use super::resample::Samples;
use super::source_keys::SourceKeys;
use crate::bind::{BindError, Catalog, NamedSource, OpenedFiles};
use crate::checkpoint::committed;
use crate::data::{Field, TimeField, Type, quote_name};
use crate::kafka;
use crate::plan::database::DatabaseSource;
use crate::plan::endpoint::{FieldOrigin, FileFormat, FileSource, STANDARD_STREAM, SourceField, Tracking, is_remote};
use crate::plan::feed::Feed;
use crate::plan::kafka::TopicSource;
use crate::plan::state::{Checkpoint, State, StateSchema};
use crate::sources::files::{FolderSample, ListedFiles, PartitionedFiles, is_partitioned, open_tracked};
use crate::sources::{self, Progress, Source, SourceHandle};
use crate::storage::{self, Kind};
use crate::support::IoError;
use crate::support::diagnostic::{Diagnostic, name_list};

#[derive(Default)]
pub struct LiveCatalog {
    pub inputs: Vec<SourceHandle>,
    pub source_keys: SourceKeys,
    pub samples: Samples,
    pub recording: CatalogRecording,
    /// Of the types that were chosen for the program's sake.
    pub warnings: Vec<Diagnostic>,
}

impl LiveCatalog {
    /// Records whether a question got an answer.
    fn answer<T>(&mut self, find: impl FnOnce(&mut LiveCatalog) -> Result<T, BindError>) -> Result<T, BindError> {
        let answer = find(self);
        self.recording.is_answered.push_back(answer.is_ok());
        answer
    }

    /// Opens a source, with all of it as its sample if its start is not enough, and gives it the next number.
    pub(super) fn add_source(
        &mut self,
        declared: &FileSource,
        open: impl Fn(&FileSource) -> Result<Box<dyn Source>, IoError>,
    ) -> Result<OpenedFiles, BindError> {
        let source = match open(&self.samples.as_sampled(declared)) {
            Err(IoError::BadRow { is_sample_mismatch: true, .. }) if self.samples.sample_fully(declared) => {
                open(&self.samples.as_sampled(declared))?
            }
            source => source?,
        };
        let (fields, mut findings) = (source.fields().to_vec(), source.findings());
        findings.time_fields.retain(|time| !is_declared_string(time, &declared.schema));
        self.samples.record(declared, &fields, &findings);
        let is_one_file = source.listed_files().is_some_and(|files| files.len() < 2);
        if !is_one_file || declared.format.fields() == FieldOrigin::EachRow {
            findings.warnings.extend(warn_of_names_differing_in_case(&fields));
        }
        let opened = OpenedFiles {
            input: self.inputs.len(),
            fields,
            key_count: findings.key_count,
            time_fields: findings.time_fields,
            detected: findings.detected,
            warnings: findings.warnings,
            estimated_rows: source.estimated_rows(),
            is_shareable: source.is_shareable(),
            is_sampled: true,
        };
        self.inputs.push(SourceHandle::Open(source));
        self.recording
            .sources
            .push_back(RecordedSource::new(&opened, &self.samples.as_sampled(declared).options.inference));
        Ok(opened)
    }
}

/// A field that `schema:` makes a string is just text, whatever it holds.
fn is_declared_string(time: &TimeField, schema: &[Field]) -> bool {
    let Some((name, rest)) = time.path.split_first() else { return false };
    let declared = schema.iter().find(|field| field.name.to_lowercase() == name.to_lowercase());
    declared.is_some_and(|field| field.ty.part(rest) == Some(&Type::String))
}

/// Files are lined up by exact names, so a total of `Cost` would leave out the files that have `cost`.
fn warn_of_names_differing_in_case(fields: &[SourceField]) -> Option<Diagnostic> {
    let mut firsts = std::collections::HashMap::new();
    let mut pairs = Vec::new();
    for name in fields.iter().map(|source| source.field.name.as_str()) {
        let first = *firsts.entry(name.to_lowercase()).or_insert(name);
        if first != name {
            pairs.push([first, name]);
        }
    }
    let [first, second] = pairs.first()?.map(quote_name);
    let message = format!("these fields differ only in letter case, and are read apart: {}", name_list(pairs.concat()));
    let help = format!("a row that has one is null in the other; to join them: each {first} = {first} ?? {second}");
    Some(Diagnostic::new(message).help(help))
}

/// Stands for a source that is no file. Like standard input, it cannot be read again for a new start.
pub(super) fn non_file_source(name: &str, schema: &[Field]) -> FileSource {
    let paths = vec![STANDARD_STREAM.into(), name.into()];
    FileSource { format: FileFormat::Arrow, paths, schema: schema.to_vec(), options: Default::default() }
}

fn progress_of(stored_at: Option<(&Checkpoint, &str)>) -> Result<Progress, BindError> {
    match stored_at {
        Some((checkpoint, key)) => Ok(committed::progress(checkpoint, key)?),
        None => Ok(Progress::new()),
    }
}

impl Catalog for LiveCatalog {
    fn open(&mut self, source: &FileSource) -> Result<OpenedFiles, BindError> {
        self.answer(|catalog| {
            if is_partitioned(source)? {
                let open = |source: &FileSource| PartitionedFiles::open(source, FolderSample::take(source)?);
                return catalog.add_source(source, |source| Ok(Box::new(open(source)?)));
            }
            let mut files = ListedFiles::find(source)?;
            catalog.samples.pipes_of(source).reuse(&mut files);
            catalog.add_source(source, |source| Ok(Box::new(ListedFiles::open(source, files.clone())?)))
        })
    }

    fn open_feed(&mut self, feed: &Arc<Feed>, schema: &[Field]) -> Result<OpenedFiles, BindError> {
        self.answer(|catalog| {
            catalog.add_source(&non_file_source("", schema), |_| Ok(Box::new(sources::open_feed(feed, schema))))
        })
    }

    fn open_database(&mut self, source: &DatabaseSource) -> Result<OpenedFiles, BindError> {
        self.answer(|catalog| {
            let declared = non_file_source(&source.label(), &source.schema);
            catalog.add_source(&declared, |_| Ok(Box::new(sources::postgres::open(source)?)))
        })
    }

    fn open_tracked(
        &mut self,
        source: &FileSource,
        tracking: &Tracking,
        stored_at: Option<(&Checkpoint, &str)>,
    ) -> Result<OpenedFiles, BindError> {
        self.answer(|catalog| {
            let progress = progress_of(stored_at)?;
            let pipes = catalog.samples.pipes_of(source);
            catalog.add_source(source, |source| open_tracked(source, tracking, &progress, |found| pipes.reuse(found)))
        })
    }

    fn open_topic(
        &mut self,
        source: &TopicSource,
        stored_at: Option<(&Checkpoint, &str)>,
    ) -> Result<OpenedFiles, BindError> {
        self.answer(|catalog| {
            let progress = progress_of(stored_at)?;
            catalog.add_source(&non_file_source(&source.topic.name, &source.schema), |sampled| {
                sources::kafka::open_topic(source, &progress, Some(&sampled.options))
            })
        })
    }

    fn check_kafka_setting(&self, name: &str, value: &str) -> Result<(), String> {
        kafka::check_setting(name, value)
    }

    fn progress_key(
        &mut self,
        checkpoint: &Checkpoint,
        source: NamedSource,
        all: &[&str],
    ) -> Result<String, BindError> {
        let key = self.answer(|catalog| Ok(catalog.source_keys.key_of(checkpoint, source, all)?))?;
        self.recording.progress_keys.push_back(key.clone());
        Ok(key)
    }

    fn stored_schema(
        &mut self,
        checkpoint: Option<&Checkpoint>,
        state: &State,
    ) -> Result<Option<StateSchema>, BindError> {
        let schema = self.answer(|_| Ok(committed::schema(checkpoint, state)?))?;
        self.recording.schemas.push_back(schema.as_ref().map(RecordedSchema::new));
        Ok(schema)
    }

    fn is_input(&self, path: &str) -> bool {
        let mut sources = self.inputs.iter().filter_map(SourceHandle::source);
        path != STANDARD_STREAM && sources.any(|source| source.would_read(path))
    }

    fn is_same_file(&self, a: &str, b: &str) -> bool {
        is_same_file(a, b)
    }
}

pub fn is_same_file(a: &str, b: &str) -> bool {
    let resolve = |path| storage::for_path(path).resolve(Path::new(path));
    // Nothing on a server is asked, since an editor calls this too.
    resolve(a) == resolve(b) && (is_remote(a) || storage::for_path(a).kind(Path::new(a)) != Some(Kind::Pipe))
}
