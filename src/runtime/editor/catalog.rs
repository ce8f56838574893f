//! Answers the binder for an editor: from samples that are kept until their files change, and never from a service or a pipe.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use parking_lot::Mutex;

use crate::bind::{BindError, Catalog, NamedSource, OpenedFiles};
use crate::data::{Field, Type};
use crate::formats::{self, Findings, ReadRequest};
use crate::kafka;
use crate::plan::database::DatabaseSource;
use crate::plan::endpoint::{FieldOrigin, FileSource, STANDARD_STREAM, SourceField, Tracking, is_remote};
use crate::plan::feed::Feed;
use crate::plan::kafka::TopicSource;
use crate::plan::state::{Checkpoint, State, StateSchema};
use crate::runtime::catalog::{LiveCatalog, is_same_file, non_file_source};
use crate::sources::files::{FolderSample, ListedFiles, PartitionedFiles, find_files, is_partitioned};
use crate::sources::kafka::added_fields;
use crate::sources::{Resume, Source, SourceDescription, SplitReader};
use crate::storage::{InputFile, is_pipe};
use crate::support::IoError;
use crate::support::diagnostic::Diagnostic;

/// A run may sample all of a source. An editor does so only up to this size.
const MAX_FULL_SAMPLE_BYTES: u64 = 2 << 20;
const MAX_SAMPLED_FILES: usize = 16;
const MAX_CACHED_SAMPLES: usize = 1024;

/// What a source's files showed.
#[derive(Clone, Default)]
struct Sample {
    fields: Vec<SourceField>,
    findings: Findings,
    /// False if there was nothing to look at.
    is_sampled: bool,
}

impl Sample {
    /// Just the fields that the program declares.
    fn declared(source: &FileSource) -> Sample {
        let fields = match source.format.fields() {
            FieldOrigin::Fixed => vec![Field::new("line", Type::String)],
            _ => source.schema.clone(),
        };
        let fields = fields.into_iter().map(|field| SourceField { field, unreadable: None }).collect();
        Sample { fields, findings: Findings::default(), is_sampled: source.format.fields() == FieldOrigin::Fixed }
    }

    fn failed(source: &FileSource, error: &IoError) -> Sample {
        let mut sample = Sample::declared(source);
        sample.findings.warnings.push(Diagnostic::from(error));
        sample
    }
}

impl Source for Sample {
    fn fields(&self) -> &[SourceField] {
        &self.fields
    }

    fn findings(&self) -> Findings {
        self.findings.clone()
    }

    fn reader(&self, _: &ReadRequest, _: Resume) -> Result<Box<dyn SplitReader>, IoError> {
        unreachable!("an editor runs nothing")
    }

    fn description(&self) -> SourceDescription {
        unreachable!("an editor runs nothing")
    }
}

/// Each file's path, size and time of change.
type FileVersions = Vec<(String, u64, Option<SystemTime>)>;

struct CachedSample {
    source: FileSource,
    versions: FileVersions,
    sample: Sample,
    /// The last analysis for which the files were looked at.
    checked_in: u64,
}

#[derive(Default)]
pub struct SampleCache {
    samples: Mutex<Vec<CachedSample>>,
    analysis: u64,
}

impl SampleCache {
    /// Within one analysis, a source's files are listed only once.
    pub fn start_analysis(&mut self) {
        self.analysis += 1;
        let samples = self.samples.get_mut();
        if samples.len() > MAX_CACHED_SAMPLES {
            samples.retain(|cached| cached.checked_in + 1 == self.analysis);
        }
    }

    fn sample(&self, source: &FileSource) -> Sample {
        if source.paths.iter().any(|path| is_remote(path) || is_pipe(path)) {
            return Sample::declared(source);
        }
        let mut samples = self.samples.lock();
        let position = samples.iter().position(|cached| cached.source == *source);
        if let Some(cached) = position.map(|position| &samples[position]).filter(|it| it.checked_in == self.analysis) {
            return cached.sample.clone();
        }
        let (mut files, folders) = match find(source) {
            Ok(found) => found,
            Err(error) => return Sample::failed(source, &error),
        };
        files.retain(|file| !file.is_pipe());
        files.truncate(MAX_SAMPLED_FILES);
        let changed_at = |name: &str| std::fs::metadata(name).and_then(|file| file.modified()).ok();
        let versions: FileVersions =
            files.iter().map(|file| (file.name.clone(), file.size, changed_at(&file.name))).collect();
        let cached =
            position.map(|position| samples.swap_remove(position)).filter(|cached| cached.versions == versions);
        let sample = cached.map(|cached| cached.sample).unwrap_or_else(|| {
            let mut source = source.clone();
            source.options.samples_all &= files.iter().map(|file| file.size).sum::<u64>() <= MAX_FULL_SAMPLE_BYTES;
            if let Some(folders) = folders {
                return match PartitionedFiles::open(&source, folders) {
                    Ok(it) => Sample { fields: it.fields().to_vec(), findings: it.findings(), is_sampled: true },
                    Err(error) => Sample::failed(&source, &error),
                };
            }
            match formats::infer(&source, files) {
                Ok(it) => Sample {
                    fields: it.fields().to_vec(),
                    findings: it.findings(),
                    is_sampled: !it.fields().is_empty(),
                },
                Err(error) => Sample::failed(&source, &error),
            }
        });
        samples.push(CachedSample {
            source: source.clone(),
            versions,
            sample: sample.clone(),
            checked_in: self.analysis,
        });
        sample
    }
}

/// The files to sample, and for a partitioned source the folders that they are from.
fn find(source: &FileSource) -> Result<(Vec<Arc<InputFile>>, Option<FolderSample>), IoError> {
    if !is_partitioned(source)? {
        return Ok((ListedFiles::find(source)?, None));
    }
    let mut folders = FolderSample::take(source)?;
    folders.files.truncate(MAX_SAMPLED_FILES);
    let files = folders.files.iter().map(|path| InputFile::new(path.clone()).map(Arc::new));
    Ok((files.collect::<Result<_, _>>()?, Some(folders)))
}

pub struct EditorCatalog<'a> {
    /// It keeps the choices of how to sample, as it does for a run.
    pub live: &'a mut LiveCatalog,
    pub cache: &'a SampleCache,
    /// Where the program might be run, the likeliest first.
    pub folders: &'a [PathBuf],
}

impl EditorCatalog<'_> {
    /// A relative path starts from the first of the folders that has its first part.
    fn resolve(&self, path: &str) -> String {
        if is_remote(path) {
            return path.to_owned();
        }
        let first = Path::new(path).iter().next().unwrap_or_default();
        let has_it = |folder: &&PathBuf| {
            folder.join(first).exists() || find_files(&[folder.join(first).display().to_string()]).is_ok()
        };
        match self.folders.iter().find(has_it) {
            Some(folder) if path != STANDARD_STREAM => folder.join(path).display().to_string(),
            _ => path.to_owned(),
        }
    }

    fn add(&mut self, source: &FileSource, sample: impl Fn(&FileSource) -> Sample) -> Result<OpenedFiles, BindError> {
        let is_sampled = std::cell::Cell::new(false);
        let opened = self.live.add_source(source, |source| {
            let sample = sample(source);
            is_sampled.set(sample.is_sampled);
            Ok(Box::new(sample))
        })?;
        Ok(OpenedFiles { is_sampled: is_sampled.get(), ..opened })
    }
}

impl Catalog for EditorCatalog<'_> {
    fn open(&mut self, source: &FileSource) -> Result<OpenedFiles, BindError> {
        let source =
            FileSource { paths: source.paths.iter().map(|path| self.resolve(path)).collect(), ..source.clone() };
        let cache = self.cache;
        self.add(&source, |source| cache.sample(source))
    }

    fn open_feed(&mut self, _: &Arc<Feed>, schema: &[Field]) -> Result<OpenedFiles, BindError> {
        self.add(&non_file_source("", schema), Sample::declared)
    }

    fn open_database(&mut self, source: &DatabaseSource) -> Result<OpenedFiles, BindError> {
        self.add(&non_file_source(&source.label(), &source.schema), Sample::declared)
    }

    fn open_tracked(
        &mut self,
        source: &FileSource,
        _: &Tracking,
        _: Option<(&Checkpoint, &str)>,
    ) -> Result<OpenedFiles, BindError> {
        self.open(source)
    }

    fn open_topic(&mut self, topic: &TopicSource, _: Option<(&Checkpoint, &str)>) -> Result<OpenedFiles, BindError> {
        let source = FileSource { format: topic.topic.format, ..non_file_source(&topic.topic.name, &topic.schema) };
        self.add(&source, |source| {
            let mut sample = Sample::declared(source);
            sample.fields.extend(added_fields(topic).into_iter().map(|field| SourceField { field, unreadable: None }));
            sample
        })
    }

    fn check_kafka_setting(&self, name: &str, value: &str) -> Result<(), String> {
        kafka::check_setting(name, value)
    }

    fn progress_key(&mut self, _: &Checkpoint, source: NamedSource, _: &[&str]) -> Result<String, BindError> {
        Ok(source.name)
    }

    fn stored_schema(&mut self, _: Option<&Checkpoint>, _: &State) -> Result<Option<StateSchema>, BindError> {
        Ok(None)
    }

    fn is_input(&self, _: &str) -> bool {
        false
    }

    fn is_same_file(&self, a: &str, b: &str) -> bool {
        is_same_file(a, b)
    }
}
