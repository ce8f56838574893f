//! The documents that the editor has open, and how each is analyzed.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use url::Url;

use crate::runtime::editor::{self, Analysis, SampleCache};
use crate::runtime::{ProgramText, read_import};

#[derive(Default)]
pub struct Workspace {
    pub root: Option<PathBuf>,
    /// By URI.
    documents: BTreeMap<String, Document>,
    samples: SampleCache,
}

struct Document {
    text: String,
    /// `None` for one that is not saved yet.
    path: Option<PathBuf>,
    /// Whether the diagnostics that the editor shows are of an earlier text.
    is_outdated: bool,
}

pub fn path_of(uri: &str) -> Option<PathBuf> {
    Url::parse(uri).ok().filter(|url| url.scheme() == "file")?.to_file_path().ok()
}

pub fn uri_of(path: &Path) -> Option<String> {
    Some(Url::from_file_path(path.canonicalize().ok()?).ok()?.into())
}

impl Workspace {
    pub fn text(&self, uri: &str) -> Option<&str> {
        Some(&self.documents.get(uri)?.text)
    }

    pub fn set_text(&mut self, uri: &str, text: String) {
        self.documents.insert(uri.to_owned(), Document { text, path: path_of(uri), is_outdated: true });
        self.outdate(|document| document.text.contains("import"));
    }

    pub fn close(&mut self, uri: &str) {
        self.documents.remove(uri);
        self.outdate(|document| document.text.contains("import"));
    }

    /// For when some file has changed on disk.
    pub fn outdate_all(&mut self) {
        self.outdate(|_| true);
    }

    fn outdate(&mut self, is_affected: impl Fn(&Document) -> bool) {
        self.documents
            .values_mut()
            .filter(|document| is_affected(document))
            .for_each(|document| document.is_outdated = true);
    }

    /// The URI of a document whose diagnostics are due. From now on they count as sent.
    pub fn take_outdated(&mut self) -> Option<String> {
        let (uri, document) = self.documents.iter_mut().find(|(_, document)| document.is_outdated)?;
        document.is_outdated = false;
        Some(uri.clone())
    }

    pub fn analyze_current(&mut self, uri: &str) -> Option<Analysis> {
        self.analyze(uri, self.text(uri)?.to_owned())
    }

    /// Analyzes this text in place of the document's. An import that is open is read as the editor has it.
    pub fn analyze(&mut self, uri: &str, text: String) -> Option<Analysis> {
        let root = self.root.clone().unwrap_or_else(|| std::env::current_dir().unwrap_or_default());
        let path = self.documents.get(uri)?.path.clone().unwrap_or_else(|| root.join("untitled.trq"));
        let read = |import: &Path| {
            let identity = import.canonicalize().unwrap_or_else(|_| import.to_owned());
            let is_it = |own: &PathBuf| *own == identity || own.canonicalize().is_ok_and(|own| own == identity);
            match self.documents.values().find(|document| document.path.as_ref().is_some_and(is_it)) {
                Some(document) => Ok(document.text.clone()),
                None => read_import(import),
            }
        };
        let text = ProgramText::new(path.display().to_string(), text).with_imports_from(Some(&path), &read);
        let folder = path.parent().unwrap_or(&root);
        let above = folder.ancestors().skip(1).take_while(|above| above.starts_with(&root));
        let folders: Vec<PathBuf> = [folder].into_iter().chain(above).chain([&*root]).map(Path::to_owned).collect();
        Some(editor::analyze(text, folder, &folders, &mut self.samples))
    }
}
