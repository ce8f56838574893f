//! A source whose files lie in `key=value` folders, and which is read once.
//!
//! A folder that a filter rules out should not even be listed, but a filter has a meaning only once the fields are known. So
//! the fields are first chosen from a sample: the first and the last folder at each level. The compiler then asks whether they
//! also fit the folders that the filters leave, and if not, it has every folder sampled.

mod listing;

use std::cell::RefCell;
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use rayon::prelude::*;

pub use self::listing::{Contents, infer_keys, is_partitioned, key_fields, note_of_unused_keys, without_declared_keys};
use super::listed::{self, open_all};
use super::paths;
use crate::data::{Field, Value};
use crate::eval::{EvalContext, Evaluator};
use crate::formats::statistics::{self, WantedField};
use crate::formats::{self, Body, Findings, InferredFiles, KnownField, KnownSchema, ReadRequest, hive, text};
use crate::plan::endpoint::{FileSource, SourceField};
use crate::plan::source::FolderFilter;
use crate::plan::statistics::FieldStatistics;
use crate::sources::{Resume, Source, SourceDescription, SplitReader};
use crate::storage::InputFile;
use crate::support::IoError;
use crate::support::diagnostic::Diagnostic;

pub struct PartitionedFiles {
    source: FileSource,
    folder_sample: FolderSample,
    sample: Arc<SampledFiles>,
    /// What each list of filters has left. A scan that reads twice must find the same files.
    selections: Mutex<Vec<(Vec<FolderFilter>, Arc<Selection>)>>,
}

/// The files of a few folders.
pub struct FolderSample {
    pub files: Vec<PathBuf>,
    /// All that were seen on the way to them.
    folders: Vec<PathBuf>,
    /// About how many files the source has.
    estimated_files: f64,
    is_complete: bool,
    /// A folder among them that is not named `key=value`, and so is not read.
    other_folder: Option<PathBuf>,
}

/// Some files, and the fields that they and their folders show.
struct SampledFiles {
    files: Vec<Arc<InputFile>>,
    inferred: Box<dyn InferredFiles>,
    /// Those of the files, and then the keys.
    fields: Vec<SourceField>,
}

struct Selection {
    wanted: HashSet<PathBuf>,
    /// Whether the names of the folders that were ruled out fit the keys too.
    has_same_keys: bool,
    /// The wanted files together with those of the sample.
    sampled: Arc<SampledFiles>,
}

/// All the files of a source, whether or not it is partitioned.
pub fn all_files(source: &FileSource) -> Result<Vec<PathBuf>, IoError> {
    if !is_partitioned(source)? {
        return paths::find_files(&source.paths);
    }
    let mut whole = source.clone();
    whole.options.samples_all_folders = true;
    Ok(FolderSample::take(&whole)?.files)
}

impl FolderSample {
    pub fn take(source: &FileSource) -> Result<FolderSample, IoError> {
        let mut sample = FolderSample {
            files: Vec::new(),
            folders: Vec::new(),
            estimated_files: 0.0,
            is_complete: true,
            other_folder: None,
        };
        for path in &source.paths {
            let mut contents = Contents::at_path(path)?;
            if source.options.samples_all_folders {
                contents = contents.with_all_below(&|_| true)?;
                sample.folders.append(&mut contents.folders);
            }
            let files = sample.add(contents)?;
            if files == 0.0 {
                return Err(IoError::NoMatch(path.clone()));
            }
            sample.estimated_files += files;
        }
        paths::sort(&mut sample.files);
        Ok(sample)
    }

    fn seen_folders(&self) -> impl Iterator<Item = &Path> {
        self.files.iter().map(|file| hive::folder_of(file)).chain(self.folders.iter().map(PathBuf::as_path))
    }

    /// Adds the files, and goes on in the first and the last folder that have any. Gives about how many files there are in all.
    fn add(&mut self, Contents { files, folders, other_folder }: Contents) -> Result<f64, IoError> {
        let (own, count) = (files.len() as f64, folders.len() as f64);
        self.files.extend(files);
        self.other_folder = self.other_folder.take().or(other_folder);
        let (mut unlisted, mut listed, mut below, mut found) = (folders.iter(), 0.0, 0.0, 0);
        while found < 2 {
            let Some(folder) = (if found == 0 { unlisted.next() } else { unlisted.next_back() }) else { break };
            let files = self.add(Contents::of(folder)?)?;
            (listed, below) = (listed + 1.0, below + files);
            if files > 0.0 {
                found += 1;
            }
        }
        self.is_complete &= unlisted.len() == 0;
        self.folders.extend(folders);
        Ok(if found == 0 { own } else { own + below * count / listed })
    }
}

impl SampledFiles {
    fn new(source: &FileSource, files: Vec<Arc<InputFile>>, seen: &FolderSample) -> Result<SampledFiles, IoError> {
        let folders = files.iter().filter_map(|file| file.path.as_deref()).map(hive::folder_of);
        let keys = infer_keys(source, folders.chain(seen.seen_folders()));
        let without_keys = without_declared_keys(source, &keys, &[]);
        let mut inferred = formats::infer(&without_keys, files.clone())?;
        let with_own_keys = without_declared_keys(source, &keys, inferred.fields());
        if with_own_keys != without_keys {
            inferred = formats::infer(&with_own_keys, files.clone())?;
        }
        let fields = [inferred.fields(), &key_fields(source, &keys, inferred.fields())].concat();
        Ok(SampledFiles { files, inferred, fields })
    }

    fn keys(&self) -> &[SourceField] {
        &self.fields[self.inferred.fields().len()..]
    }
}

impl PartitionedFiles {
    pub fn open(source: &FileSource, mut folder_sample: FolderSample) -> Result<PartitionedFiles, IoError> {
        let sample_of = |paths: Vec<PathBuf>| SampledFiles::new(source, open_all(paths)?, &folder_sample);
        let sample = match sample_of(folder_sample.files.clone()) {
            // A damaged file may be in a folder that is not wanted. If it is wanted, reading it says what is wrong.
            Err(error) if !source.options.samples_all_folders => {
                let is_sound = |path: &PathBuf| sample_of(vec![path.clone()]).is_ok();
                let sound: Vec<PathBuf> = folder_sample.files.iter().filter(|path| is_sound(path)).cloned().collect();
                if sound.is_empty() {
                    return Err(error);
                }
                let sample = sample_of(sound)?;
                folder_sample.is_complete = false;
                sample
            }
            sample => sample?,
        };
        let (source, sample) = (source.clone(), Arc::new(sample));
        Ok(PartitionedFiles { source, folder_sample, sample, selections: Mutex::default() })
    }

    fn select(&self, filters: &[FolderFilter]) -> Result<Arc<Selection>, IoError> {
        let earlier = self.selections.lock().iter().find(|(other, _)| other == filters).cloned();
        if let Some((_, selection)) = earlier {
            return Ok(selection);
        }
        let (wanted, ruled_out) = self.wanted_files(filters)?;
        let seen = || self.folder_sample.seen_folders();
        let has_same_keys = infer_keys(&self.source, seen())
            == infer_keys(&self.source, seen().chain(ruled_out.iter().map(PathBuf::as_path)));
        let known: HashSet<&Path> = self.sample.files.iter().filter_map(|file| file.path.as_deref()).collect();
        let mut files = open_all(wanted.iter().filter(|path| !known.contains(path.as_path())).cloned().collect())?;
        let sampled = if files.is_empty() {
            self.sample.clone()
        } else {
            files.extend(self.sample.files.iter().cloned());
            files.sort_by(|a, b| paths::sort_key(Path::new(&a.name)).cmp(paths::sort_key(Path::new(&b.name))));
            Arc::new(SampledFiles::new(&self.source, files, &self.folder_sample)?)
        };
        let selection = Arc::new(Selection { wanted, has_same_keys, sampled });
        self.selections.lock().push((filters.to_vec(), selection.clone()));
        Ok(selection)
    }

    /// Also gives the folders that were ruled out.
    fn wanted_files(&self, filters: &[FolderFilter]) -> Result<(HashSet<PathBuf>, Vec<PathBuf>), IoError> {
        let evaluators: Vec<Evaluator> = filters.iter().map(|filter| Evaluator::new(&filter.condition)).collect();
        // A filter that needs a key of a deeper folder, or that fails, rules nothing out.
        let passes = |folder: &Path, filter: &FolderFilter, evaluator: &Evaluator| -> Option<bool> {
            let value = |&key: &usize| hive::value_of(folder, &self.sample.keys()[key].field).ok()?;
            let values: Vec<Value> = filter.keys.iter().map(value).collect::<Option<_>>()?;
            Some(evaluator.value(&values, EvalContext::default()).ok()? == Value::Bool(true))
        };
        let ruled_out = RefCell::new(Vec::new());
        let is_wanted = |folder: &Path| {
            let is_ruled_out = filters
                .iter()
                .zip(&evaluators)
                .any(|(filter, evaluator)| passes(folder, filter, evaluator) == Some(false));
            if is_ruled_out {
                ruled_out.borrow_mut().push(folder.to_owned());
            }
            !is_ruled_out
        };
        let mut files = Vec::new();
        if self.folder_sample.is_complete {
            files.clone_from(&self.folder_sample.files);
        } else {
            for path in &self.source.paths {
                files.extend(Contents::at_path(path)?.with_all_below(&is_wanted)?.files);
            }
        }
        paths::sort(&mut files);
        let wanted = files.into_iter().filter(|file| is_wanted(hive::folder_of(file))).collect();
        Ok((wanted, ruled_out.into_inner()))
    }

    /// For files that the compiler has not seen, as when the rule that skips folders is off.
    fn open_with_known_fields(&self, files: Vec<Arc<InputFile>>, request: &ReadRequest) -> Result<Vec<Body>, IoError> {
        let (inferred, options) = (&self.sample.inferred, &self.source.options);
        let known = |(column, source): (usize, &SourceField)| KnownField {
            source: source.clone(),
            is_declared: self.source.schema.iter().any(|given: &Field| given.name == source.field.name),
            details: inferred.details(column),
        };
        let fields: Vec<KnownField> = inferred.fields().iter().enumerate().map(known).collect();
        let open = |mut file: Arc<InputFile>| {
            if self.source.format.is_text() {
                file = file.as_text(options, text::sample_bytes(1));
            }
            Ok(formats::of(self.source.format).open(file, KnownSchema { fields: &fields, options, request })?.body)
        };
        files.into_par_iter().map(open).collect()
    }
}

impl Source for PartitionedFiles {
    fn fields(&self) -> &[SourceField] {
        &self.sample.fields
    }

    fn findings(&self) -> Findings {
        let (mut own, has_unsampled_folders) = (self.sample.inferred.findings(), !self.folder_sample.is_complete);
        if let Some(folder) = &self.folder_sample.other_folder {
            let message = format!("{} is not read, since it is not named `key=value`", folder.display());
            own.warnings.push(
                Diagnostic::new(message)
                    .help("a glob such as \"t/**\" reads every folder, with `hive: true` for the keys"),
            );
        }
        let is_partial = own.is_partial || has_unsampled_folders;
        Findings { key_count: self.sample.keys().len(), has_unsampled_folders, is_partial, ..own }
    }

    /// A file that cannot be read is left for the run to report.
    fn fits_folders(&self, filters: &[FolderFilter]) -> bool {
        let Ok(selection) = self.select(filters) else { return true };
        let (own, wider) = (self.sample.inferred.findings(), selection.sampled.inferred.findings());
        selection.has_same_keys
            && selection.sampled.fields == self.sample.fields
            && own.warnings == wider.warnings
            && own.time_fields == wider.time_fields
    }

    fn reader(&self, request: &ReadRequest, _: Resume) -> Result<Box<dyn SplitReader>, IoError> {
        let selection = self.select(&request.folder_filters)?;
        let is_wanted = |file: &InputFile| file.path.as_ref().is_some_and(|path| selection.wanted.contains(path));
        let mut bodies = if selection.sampled.inferred.fields() == self.sample.inferred.fields() {
            selection.sampled.inferred.bodies(request)
        } else {
            let files = selection.sampled.files.iter().filter(|file| is_wanted(file));
            self.open_with_known_fields(files.cloned().collect(), request)?
        };
        bodies.retain(|body| is_wanted(body.file()));
        formats::number_rows(&mut bodies);
        Ok(listed::reader(bodies, request))
    }

    fn estimated_rows(&self) -> Option<u64> {
        let scale = self.folder_sample.estimated_files / self.sample.files.len() as f64;
        Some((self.sample.inferred.estimated_rows()? as f64 * scale) as u64)
    }

    fn statistics(&self, wanted: &[WantedField]) -> Vec<(usize, FieldStatistics)> {
        if self.folder_sample.is_complete { statistics::gather(&*self.sample.inferred, wanted) } else { Vec::new() }
    }

    fn would_read(&self, path: &str) -> bool {
        let target = paths::resolve(Path::new(path));
        let folder = if path.ends_with('/') { &target } else { hive::folder_of(&target) };
        self.source.paths.iter().any(|own| {
            let own = paths::resolve(Path::new(own));
            own == target || paths::is_partition_of(folder, &own)
        })
    }

    /// Each process would list the folders for itself, and might find other files.
    fn is_shareable(&self) -> bool {
        false
    }

    fn description(&self) -> SourceDescription {
        unreachable!("it is not shareable")
    }
}
