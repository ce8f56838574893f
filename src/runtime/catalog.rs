//! Answers the binder's questions from the file system.

use std::path::{Component, Path, PathBuf};

use crate::bind::{Catalog, OpenedFiles};
use crate::io::IoError;
use crate::io::read::{self, Input};
use crate::plan::endpoint::{FileSource, STANDARD_STREAM};

#[derive(Default)]
pub struct Files {
    pub inputs: Vec<Box<dyn Input>>,
}

impl Catalog for Files {
    fn open(&mut self, source: &FileSource) -> Result<OpenedFiles, IoError> {
        let input = read::inspect(source)?;
        let opened = OpenedFiles {
            input: self.inputs.len(),
            fields: input.fields().to_vec(),
            estimated_rows: input.estimated_rows(),
        };
        self.inputs.push(input);
        Ok(opened)
    }

    fn is_input(&self, path: &str) -> bool {
        let Some(target) = Path::new(path).canonicalize().ok().filter(|_| path != STANDARD_STREAM) else {
            return false;
        };
        let mut files = self.inputs.iter().flat_map(|input| input.files()).filter_map(|file| file.canonicalize().ok());
        files.any(|file| (file == target && file.is_file()) || file.parent() == Some(&target))
    }

    fn is_same_file(&self, a: &str, b: &str) -> bool {
        let is_device = Path::new(a).metadata().is_ok_and(|file| !file.is_file() && !file.is_dir());
        !is_device && resolve(Path::new(a)) == resolve(Path::new(b))
    }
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
