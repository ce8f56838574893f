//! Saves detecting the structure of each of many files that one program wrote, which takes longer than reading a small one.

use memchr::memmem;

use super::structure::FileStructure;
use crate::storage::InputFile;

/// The first line of a UTF-8 file that is its header, and about which nothing is in doubt.
pub struct PlainHeader {
    line: Vec<u8>,
    structure: FileStructure,
}

impl PlainHeader {
    /// `line` is all of the file up to the end of its first row.
    pub fn of(file: &InputFile, line: &[u8], structure: &FileStructure) -> Option<PlainHeader> {
        let is_plain = structure.has_header
            && structure.has_data
            && structure.first_row == Some(0)
            && structure.guesses.is_empty()
            && structure.dialect.is_standard()
            && structure.dialect.quote == b'"'
            && file.charset().is_utf8()
            && line.ends_with(b"\n")
            && line.contains(&structure.dialect.delimiter);
        if is_plain { Some(PlainHeader { line: line.to_vec(), structure: structure.clone() }) } else { None }
    }

    /// The structure of a file that starts with this text, if it has this header, then a row, and no sign of other quotes.
    pub fn structure_of(&self, file: &InputFile, text: &[u8]) -> Option<FileStructure> {
        let (rows, dialect) = (text.strip_prefix(&self.line[..])?, &self.structure.dialect);
        let has_row = rows.first().is_some_and(|&first| first.is_ascii_alphanumeric() || first == dialect.quote)
            && dialect.whole_records(rows) > 0;
        let other_quotes = [[b'\\', b'"'], [dialect.delimiter, b'\''], [b'\n', b'\'']];
        let may_differ =
            !file.charset().is_utf8() || other_quotes.iter().any(|sign| memmem::find(text, sign).is_some());
        if has_row && !may_differ { Some(self.structure.clone()) } else { None }
    }
}
