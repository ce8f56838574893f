//! A program's text, with that of the files that it imports.
//!
//! The compiler sees one text. In it, each `import` is followed by the definitions of its file, so they are visible from
//! there on, and another process needs only that text. A [`SourceMap`] leads from a place in it back to a file:
//!
//! ```text
//! report.trq   import "money.trq"; from …        text   import "money.trq";;fn gross(x) = x * 2;⏎; from …
//! money.trq    fn gross(x) = x * 2;              piece  report.trq ──────── money.trq ────────── report.trq
//! ```

use std::collections::HashSet;
use std::io::{self, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Error;
use crate::support::IoError;
use crate::support::diagnostic::{Diagnostic, MAX_ERRORS, Span};
use crate::support::secrets::Secrets;
use crate::syntax::ast::Literal;
use crate::syntax::{self, MAX_PROGRAM_BYTES, Spanned, Token};

const MAX_IMPORT_DEPTH: usize = 100;
/// A file that does not parse is left out of the text. Its messages point to places from here on.
const PAST_ANY_TEXT: u32 = 1 << 30;

/// A program as messages need it: to name it, to quote it, and to hide its secrets.
#[derive(Clone)]
pub struct ProgramText {
    pub content: String,
    pub map: Arc<SourceMap>,
    /// What is wrong with its imports.
    pub errors: Vec<Diagnostic>,
    /// Binding the program adds to them. They are here so that they outlive a compilation that fails.
    pub secrets: Secrets,
}

pub struct SourceMap {
    /// The program's own is the first.
    pub files: Vec<SourceFile>,
    /// In the order of the text.
    pieces: Vec<Piece>,
}

pub struct SourceFile {
    pub name: String,
    pub content: String,
    /// The `import` in the program's own file that has led to it.
    pub imported_at: Option<Span>,
}

/// A stretch of the text that is copied from a file.
struct Piece {
    start: u32,
    file: usize,
    in_file: Range<usize>,
}

/// It is empty, and serves messages that are about no program.
impl Default for ProgramText {
    fn default() -> ProgramText {
        ProgramText::new("", "")
    }
}

impl ProgramText {
    /// Nothing is imported yet.
    pub fn new(name: impl Into<String>, content: impl Into<String>) -> ProgramText {
        let content = content.into();
        let pieces = vec![Piece { start: 0, file: 0, in_file: 0..content.len() }];
        let files = vec![SourceFile { name: name.into(), content: content.clone(), imported_at: None }];
        ProgramText {
            content,
            map: Arc::new(SourceMap { files, pieces }),
            errors: Vec::new(),
            secrets: Secrets::default(),
        }
    }

    pub fn read_file(path: &Path) -> Result<ProgramText, Error> {
        let name = path.display().to_string();
        let file = std::fs::File::open(path).map_err(|source| IoError::reading(&name, source))?;
        ProgramText::read(file, &name)
    }

    pub fn read(input: impl Read, name: &str) -> Result<ProgramText, Error> {
        let mut bytes = Vec::new();
        // One byte past the limit is enough for the parser to refuse the program.
        let mut limited = input.take(MAX_PROGRAM_BYTES as u64 + 1);
        limited.read_to_end(&mut bytes).map_err(|source| IoError::reading(name, source))?;
        if bytes.len() > MAX_PROGRAM_BYTES {
            return Ok(ProgramText::new(name, String::from_utf8_lossy(&bytes)));
        }
        let Ok(content) = str::from_utf8(&bytes) else {
            return Err(Error::wrong_program(Diagnostic::new(format!("{name} is not UTF-8 text"))));
        };
        Ok(ProgramText::new(name, content.strip_prefix('\u{feff}').unwrap_or(content)))
    }

    pub fn name(&self) -> &str {
        &self.map.files[0].name
    }

    /// `path` is the program's file. Without one, imports are found from the current directory.
    pub fn with_imports(self, path: Option<&Path>) -> ProgramText {
        self.with_imports_from(path, &read_import)
    }

    pub fn with_imports_from(self, path: Option<&Path>, read: &dyn Fn(&Path) -> io::Result<String>) -> ProgramText {
        if !self.content.contains("import") {
            return self;
        }
        let own = SourceFile { name: self.name().to_owned(), content: self.content, imported_at: None };
        let identity = path.and_then(|path| path.canonicalize().ok()).unwrap_or_default();
        let mut linker = Linker {
            read,
            text: String::new(),
            map: SourceMap { files: vec![own], pieces: Vec::new() },
            errors: Vec::new(),
            importing: vec![(identity, 0)],
            seen: HashSet::new(),
        };
        linker.add(0, path.and_then(Path::parent).unwrap_or(Path::new("")));
        linker.map.pieces.sort_by_key(|piece| piece.start);
        ProgramText { content: linker.text, map: Arc::new(linker.map), errors: linker.errors, secrets: self.secrets }
    }
}

impl SourceMap {
    /// The position of a span's file among `files`, and its bytes there.
    pub fn locate(&self, span: Span) -> (usize, Range<usize>) {
        let piece = &self.pieces[self.pieces.partition_point(|piece| piece.start <= span.start) - 1];
        let in_file = |at: u32| piece.in_file.end.min(piece.in_file.start + (at - piece.start) as usize);
        (piece.file, in_file(span.start)..in_file(span.end))
    }

    /// Where a byte of the program's own file is in the text.
    pub fn offset_in_text(&self, offset: usize) -> u32 {
        let piece = self.pieces.iter().rfind(|piece| piece.file == 0 && piece.in_file.start <= offset);
        piece.map_or(0, |piece| piece.start + (offset - piece.in_file.start) as u32)
    }

    pub fn is_imported(&self, span: Span) -> bool {
        self.locate(span).0 > 0
    }
}

/// Reads one byte past the limit at most, which is enough for the parser to refuse the file.
pub fn read_import(path: &Path) -> io::Result<String> {
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut text = String::new();
    std::fs::File::open(path)?.take(MAX_PROGRAM_BYTES as u64 + 1).read_to_string(&mut text)?;
    Ok(text.strip_prefix('\u{feff}').unwrap_or(&text).to_owned())
}

struct Linker<'a> {
    read: &'a dyn Fn(&Path) -> io::Result<String>,
    text: String,
    map: SourceMap,
    errors: Vec<Diagnostic>,
    /// The files that are being added, outermost first: each one's canonical path, and its position.
    importing: Vec<(PathBuf, usize)>,
    seen: HashSet<PathBuf>,
}

/// The path of an `import` statement, and where that stands.
fn imported_path(statement: &[Spanned]) -> Option<(&str, Span)> {
    let [word, path, rest @ ..] = statement else { return None };
    let is_whole = rest.iter().all(|token| token.token == Token::Semicolon);
    match (&word.token, &path.token) {
        (Token::Word(word), Token::Literal(Literal::String(text))) if word == "import" && is_whole => {
            Some((text, path.span))
        }
        _ => None,
    }
}

/// What a file runs, tests and commits to is its own affair.
fn is_definition(statement: &[Spanned]) -> bool {
    !matches!(&statement[0].token, Token::Word(word) if ["from", "test", "checkpoint"].contains(&word.as_str()))
}

impl Linker<'_> {
    fn add(&mut self, file: usize, folder: &Path) {
        let tokens = syntax::tokens(&self.map.files[file].content);
        let mut copied = 0;
        for statement in syntax::split_statements(&tokens) {
            let range = statement[0].span.to(statement[statement.len() - 1].span).range();
            if let Some((path, span)) = imported_path(statement) {
                let shift = |at: u32| self.text.len() + at as usize - copied;
                let span = Span::new(shift(span.start), shift(span.end));
                self.copy(file, copied..range.end);
                copied = range.end;
                if self.errors.len() <= MAX_ERRORS && self.text.len() <= MAX_PROGRAM_BYTES {
                    self.import(&folder.join(path), span);
                }
            } else if file > 0 && !is_definition(statement) {
                self.copy(file, copied..range.start);
                copied = range.end;
            }
        }
        self.copy(file, copied..self.map.files[file].content.len());
    }

    fn copy(&mut self, file: usize, in_file: Range<usize>) {
        self.map.pieces.push(Piece { start: self.text.len() as u32, file, in_file: in_file.clone() });
        self.text += &self.map.files[file].content[in_file];
    }

    fn import(&mut self, path: &Path, span: Span) {
        let name = path.display().to_string();
        let identity = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        if let Some(first) = self.importing.iter().position(|(other, _)| *other == identity && !name.is_empty()) {
            let names: Vec<&str> =
                self.importing[first..].iter().map(|(_, file)| &self.map.files[*file].name[..]).collect();
            let message = format!("the imports go round in a circle: {} → {}", names.join(" → "), names[0]);
            return self.errors.push(Diagnostic::at(span, message).help("move what both need into a file of its own"));
        }
        if self.importing.len() > MAX_IMPORT_DEPTH {
            return self
                .errors
                .push(Diagnostic::at(span, format!("imports go more than {MAX_IMPORT_DEPTH} files deep")));
        }
        if !self.seen.insert(identity.clone()) {
            return;
        }
        let content = match (self.read)(path) {
            Ok(content) => content,
            Err(reason) => {
                let error = Diagnostic::at(span, format!("cannot import {name}: {reason}"));
                let is_text = reason.kind() != io::ErrorKind::InvalidData;
                let help = if is_text {
                    "a path starts from the folder of the file that imports it"
                } else {
                    "save it as UTF-8"
                };
                return self.errors.push(error.help(help));
            }
        };
        let (file, parsed) = (self.map.files.len(), syntax::parse(&content));
        let importer = &self.map.files[self.importing[self.importing.len() - 1].1];
        let (imported_at, len) = (importer.imported_at.or(Some(span)), content.len());
        self.map.files.push(SourceFile { name, content, imported_at });
        if let Err(errors) = parsed {
            let start = PAST_ANY_TEXT + (self.errors.len() * 2 * MAX_PROGRAM_BYTES) as u32;
            self.map.pieces.push(Piece { start, file, in_file: 0..len });
            return self.errors.extend(errors.into_iter().map(|error| error.shifted(start).or_at(span)));
        }
        self.importing.push((identity, file));
        self.text += ";";
        self.add(file, path.parent().unwrap_or(Path::new("")));
        self.text += "\n;";
        self.importing.pop();
    }
}
