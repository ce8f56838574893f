//! Finding the files of a source that lie in `key=value` folders, and the fields that those folders give.

use std::path::{Path, PathBuf};

use crate::data::Field;
use crate::formats::hive;
use crate::plan::endpoint::{FileSource, SourceField};
use crate::sources::files::paths::{self, is_data, is_data_name, is_directory};
use crate::storage;
use crate::support::IoError;
use crate::support::diagnostic::Diagnostic;

/// What is directly in a folder, in order of name.
#[derive(Default)]
pub struct Contents {
    pub files: Vec<PathBuf>,
    /// Only those that are named `key=value`.
    pub folders: Vec<PathBuf>,
    pub other_folder: Option<PathBuf>,
}

impl Contents {
    pub fn of(folder: &Path) -> Result<Contents, IoError> {
        let (storage, mut contents) = (storage::for_path(folder), Contents::default());
        for entry in storage::unless_absent(storage.list(folder), folder)?.unwrap_or_default() {
            let Some(name) = entry.path.file_name().filter(|name| is_data_name(name)) else { continue };
            let is_folder = || entry.is_known_directory || is_directory(&entry.path);
            if entry.is_known_file || !entry.is_known_directory && is_data(&entry.path) {
                contents.files.push(entry.path);
            } else if hive::parse(name).is_some() && is_folder() {
                contents.folders.push(entry.path);
            } else if entry.is_known_directory && !name.as_encoded_bytes().starts_with(b"_") {
                contents.other_folder = Some(entry.path);
            }
        }
        contents.files.sort_unstable();
        contents.folders.sort_unstable();
        Ok(contents)
    }

    /// What one of a source's paths names. A file or a glob names no folder.
    pub fn at_path(path: &str) -> Result<Contents, IoError> {
        if is_directory(Path::new(path)) {
            return Contents::of(Path::new(path));
        }
        Ok(Contents { files: paths::expand(path, is_data)?, ..Contents::default() })
    }

    /// The same, with all that is in the wanted folders at any depth. No other folder is listed.
    pub fn with_all_below(mut self, is_wanted: &dyn Fn(&Path) -> bool) -> Result<Contents, IoError> {
        let mut unlisted = std::mem::take(&mut self.folders);
        while let Some(folder) = unlisted.pop() {
            if is_wanted(&folder) {
                let below = Contents::of(&folder)?;
                self.files.extend(below.files);
                unlisted.extend(below.folders);
                self.other_folder = self.other_folder.or(below.other_folder);
                self.folders.push(folder);
            }
        }
        Ok(self)
    }
}

/// Without `hive:`, that is so only of a folder that has no files of its own, and so cannot be meant in another way.
pub fn is_partitioned(source: &FileSource) -> Result<bool, IoError> {
    if let Some(given) = source.options.hive {
        return Ok(given);
    }
    for folder in source.paths.iter().map(Path::new).filter(|path| is_directory(path)) {
        let contents = Contents::of(folder)?;
        if contents.files.is_empty() && !contents.folders.is_empty() {
            return Ok(true);
        }
    }
    Ok(false)
}

/// For a source that is not partitioned, but might have been meant to be.
pub fn note_of_unused_keys<'a>(source: &FileSource, mut files: impl Iterator<Item = &'a Path>) -> Option<Diagnostic> {
    if source.options.hive.is_some() {
        return None;
    }
    let unread_folder = |path: &String| {
        if is_directory(Path::new(path)) {
            Contents::of(Path::new(path)).ok()?.folders.into_iter().next()
        } else {
            None
        }
    };
    let message = if let Some(folder) = source.paths.iter().find_map(unread_folder) {
        format!("only the files directly in the folder are read, and not those in {}", folder.display())
    } else {
        let (key, _) = files.find_map(|file| hive::pairs(hive::folder_of(file)).next_back())?;
        format!("the files lie in folders such as `{key}=…`, which give no fields here")
    };
    Some(
        Diagnostic::new(message)
            .help("`hive: true` reads such folders with their keys, and `hive: false` hides this note"),
    )
}

/// The keys of these folders. Those in the source's own path count only with `hive: true`.
pub fn infer_keys<'a>(source: &FileSource, folders: impl Iterator<Item = &'a Path>) -> Vec<Field> {
    let below_path = |folder: &'a Path| {
        let roots = source.paths.iter().map(|path| paths::without_dot(Path::new(path)));
        let mut below = roots.filter_map(|root| paths::without_dot(folder).strip_prefix(root).ok());
        if source.options.hive == Some(true) { folder } else { below.next().unwrap_or(folder) }
    };
    hive::infer_keys(folders.map(below_path))
}

/// The source as its files see it. `schema:` may name keys, which must not become fields of files that lack them.
pub fn without_declared_keys(source: &FileSource, keys: &[Field], of_files: &[SourceField]) -> FileSource {
    let mut source = source.clone();
    let is_only_key = |name: &str| keys.iter().any(|key| key.name == name) && !has_field(of_files, name);
    source.schema.retain(|declared| !is_only_key(&declared.name));
    source
}

/// The fields that the keys add, with the types that the program gives them. A field of the files hides a key of its name.
pub fn key_fields(source: &FileSource, keys: &[Field], of_files: &[SourceField]) -> Vec<SourceField> {
    let field = |key: &Field| {
        let mut inferred = key.clone();
        source.options.inference.apply(&mut inferred);
        let declared = source.schema.iter().find(|declared| declared.name == key.name);
        SourceField { field: declared.cloned().unwrap_or(inferred), unreadable: None }
    };
    keys.iter().filter(|key| !has_field(of_files, &key.name)).map(field).collect()
}

fn has_field(fields: &[SourceField], name: &str) -> bool {
    fields.iter().any(|source| source.field.name == name)
}
