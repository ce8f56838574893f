//! Answers the binder's questions from the file system and the stores.

use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use super::resample::Samples;
use super::script::{Access, CatalogRecording, Opening, Schema};
use super::source_keys::SourceKeys;
use crate::bind::{BindError, Catalog, NamedSource, OpenedFiles};
use crate::data::Field;
use crate::data::quote_name;
use crate::kafka;
use crate::plan::endpoint::{FileFormat, FileSource, STANDARD_STREAM, SourceField, Tracking};
use crate::plan::feed::Feed;
use crate::plan::kafka::TopicSource;
use crate::plan::state::{Checkpoint, State, StateSchema};
use crate::sources as read;
use crate::sources::{Files, Opened, Progress};
use crate::state::committed;
use crate::support::IoError;
use crate::support::diagnostic::{Diagnostic, name_list};

#[derive(Default)]
pub struct World {
    pub inputs: Vec<Opened>,
    pub source_keys: SourceKeys,
    pub samples: Samples,
    pub script: CatalogRecording,
}

impl World {
    fn answer<T>(&mut self, find: impl FnOnce(&mut World) -> Result<T, BindError>) -> Result<T, BindError> {
        let answer = find(self);
        self.script.is_answered.push(answer.is_ok());
        answer
    }

    fn keep(
        &mut self,
        source: &FileSource,
        listing: Option<Vec<read::ListedFile>>,
        inspect: impl Fn(&FileSource) -> Result<Opened, IoError>,
    ) -> Result<OpenedFiles, BindError> {
        let opened = match inspect(&self.samples.as_sampled(source)) {
            Err(IoError::BadRow { is_unforeseen: true, .. }) if self.samples.extend(source) => {
                inspect(&self.samples.as_sampled(source))?
            }
            opened => opened?,
        };
        let (fields, findings, estimated_rows) = match &opened {
            Opened::Whole(input) => (input.fields().to_vec(), input.findings(), input.estimated_rows()),
            Opened::Tracked(input) => (input.fields().to_vec(), input.findings(), None),
            Opened::Dealt(_) | Opened::Elsewhere => unreachable!("only a script gives those"),
        };
        let has_one_header =
            source.format != FileFormat::Jsonl && matches!(&opened, Opened::Whole(input) if input.files().len() < 2);
        let split = split_by_case(&fields).filter(|_| !has_one_header);
        let access = match (&opened, listing) {
            (Opened::Tracked(input), _) => Access::Remembered(input.remembered()),
            (_, Some(files)) => {
                Access::Listed { files, samples_all: self.samples.as_sampled(source).options.samples_all }
            }
            (_, None) => Access::None,
        };
        self.inputs.push(opened);
        self.samples.note(source, &fields, &findings);
        let warnings = findings.warnings.into_iter().chain(split).collect();
        let (input, is_shareable) = (self.inputs.len() - 1, !matches!(access, Access::None));
        let opened = OpenedFiles { input, fields, detected: findings.detected, warnings, estimated_rows, is_shareable };
        self.script.openings.push(Opening::new(&opened, access));
        Ok(opened)
    }
}

/// Files are lined up by exact names, so a total of `Cost` would leave out the files that have `cost`.
fn split_by_case(fields: &[SourceField]) -> Option<Diagnostic> {
    let mut firsts = std::collections::HashMap::new();
    let mut pairs = Vec::new();
    for name in fields.iter().map(|source| source.field.name.as_str()) {
        let first = *firsts.entry(name.to_lowercase()).or_insert(name);
        pairs.extend((first != name).then_some([first, name]));
    }
    let [first, second] = pairs.first()?.map(quote_name);
    let message = format!("these fields differ only in letter case, and are read apart: {}", name_list(pairs.concat()));
    let help = format!("a row that has one is null in the other; to join them: each {first} = {first} ?? {second}");
    Some(Diagnostic::new(message).help(help))
}

/// Stands for a source that is no file. Like standard input, it cannot be read again for a new start.
fn unsampled() -> FileSource {
    let paths = vec![STANDARD_STREAM.into()];
    FileSource { format: FileFormat::Arrow, paths, schema: Vec::new(), options: Default::default() }
}

fn progress_of(kept: Option<(&Checkpoint, &str)>) -> Result<Progress, BindError> {
    Ok(kept.map_or(Ok(Progress::new()), |(checkpoint, key)| committed::progress(checkpoint, key))?)
}

impl Catalog for World {
    fn open(&mut self, source: &FileSource) -> Result<OpenedFiles, BindError> {
        self.answer(|world| {
            let files = Files::find(source)?;
            world.keep(source, files.listing(), |source| files.inspect(source).map(Opened::Whole))
        })
    }

    fn open_feed(&mut self, feed: &Arc<Feed>, schema: &[Field]) -> Result<OpenedFiles, BindError> {
        self.answer(|world| world.keep(&unsampled(), None, |_| Ok(Opened::Whole(read::inspect_feed(feed, schema)))))
    }

    fn open_tracked(
        &mut self,
        source: &FileSource,
        tracking: &Tracking,
        kept: Option<(&Checkpoint, &str)>,
    ) -> Result<OpenedFiles, BindError> {
        self.answer(|world| {
            let progress = progress_of(kept)?;
            world.keep(source, None, |source| read::inspect_tracked(source, tracking, &progress).map(Opened::Tracked))
        })
    }

    fn open_topic(
        &mut self,
        source: &TopicSource,
        kept: Option<(&Checkpoint, &str)>,
    ) -> Result<OpenedFiles, BindError> {
        self.answer(|world| {
            let progress = progress_of(kept)?;
            world.keep(&unsampled(), None, |_| read::inspect_topic(source, &progress, false).map(Opened::Tracked))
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
        let key = self.answer(|world| Ok(world.source_keys.key_of(checkpoint, source, all)?))?;
        self.script.progress_keys.push(key.clone());
        Ok(key)
    }

    fn stored_schema(
        &mut self,
        checkpoint: Option<&Checkpoint>,
        state: &State,
    ) -> Result<Option<StateSchema>, BindError> {
        let schema = self.answer(|_| Ok(committed::schema(checkpoint, state)?))?;
        self.script.schemas.push(schema.as_ref().map(Schema::new));
        Ok(schema)
    }

    fn is_input(&self, path: &str) -> bool {
        let target = Path::new(path).canonicalize().ok();
        let is_target = |file: PathBuf| {
            (Some(&file) == target.as_ref() && file.is_file())
                || (target.is_some() && file.parent() == target.as_deref())
        };
        let reads_it = |opened: &Opened| match opened {
            Opened::Whole(input) => input.files().iter().filter_map(|file| file.canonicalize().ok()).any(is_target),
            Opened::Tracked(input) => input.would_read(path),
            Opened::Dealt(_) | Opened::Elsewhere => false,
        };
        path != STANDARD_STREAM && self.inputs.iter().any(reads_it)
    }

    fn is_same_file(&self, a: &str, b: &str) -> bool {
        is_same_file(a, b)
    }
}

pub fn is_same_file(a: &str, b: &str) -> bool {
    let is_device = Path::new(a).metadata().is_ok_and(|file| !file.is_file() && !file.is_dir());
    !is_device && resolve(Path::new(a)) == resolve(Path::new(b))
}

/// Follows links in as much of the path as exists.
fn resolve(path: &Path) -> PathBuf {
    let mut resolved = PathBuf::new();
    for component in std::path::absolute(path).unwrap_or_else(|_| path.into()).components() {
        match component {
            Component::ParentDir => _ = resolved.pop(),
            _ => resolved.push(component),
        }
        resolved = resolved.canonicalize().unwrap_or(resolved);
    }
    resolved
}
