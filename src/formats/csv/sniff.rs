//! Samples the start of one file, to learn its structure, the names in its header, and the stats of each column.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use rayon::prelude::*;

use super::decode::CsvFormat;
use super::dialect::without_end_mark;
use super::errors;
use super::footer::FooterCheck;
use super::plain_header::PlainHeader;
use super::preview::CellKind;
use super::scan::CellIndex;
use super::stats::ColumnStats;
use super::structure::{self, FileStructure};
use crate::data::{Field, Type};
use crate::formats::text::{
    Chunk, MAX_FIELDS, MAX_ROW_BYTES, RowError, TAIL_BYTES, TextFile, TextFormat, sample_all, split_at_bad_text,
    valid_utf8, whole_lines, without_last_rows,
};
use crate::plan::endpoint::ReadOptions;
use crate::storage::InputFile;
use crate::support::IoError;

/// What is known of a source before its files are sampled.
#[derive(Clone)]
pub struct Sniffer<'a> {
    options: ReadOptions,
    sample_bytes: usize,
    /// The names that the source is already known to have. A row of just these is a header.
    known_names: HashSet<&'a str>,
    /// In lower case, the names of the fields that must be something other than text.
    typed_names: HashSet<String>,
    /// Whether the source's earlier files had backslash escapes.
    pub expects_escapes: bool,
    /// Whether the file is sniffed to be read at once, so that only the run can warn of its end.
    pub is_for_run: bool,
    /// That of the source's first file.
    plain_header: Option<Arc<PlainHeader>>,
}

pub struct SniffedFile {
    pub file: Arc<InputFile>,
    pub structure: FileStructure,
    /// The offset after the header.
    pub start: u64,
    pub estimated_rows: Option<u64>,
    /// Reads no column yet.
    pub format: CsvFormat,
    /// The name and the stats of each column. The names all differ, and an empty file has none.
    pub names: Vec<String>,
    pub stats: Vec<ColumnStats>,
    plain_header: Option<Arc<PlainHeader>>,
}

impl SniffedFile {
    /// Whether what was taken for its header could be a row of a file with no header, whose cells are of these kinds.
    pub fn header_fits(&self, kinds: &[CellKind]) -> bool {
        let own = &self.structure.first_kinds;
        let fits = |(own, other): (&CellKind, &CellKind)| {
            own == other || *own == CellKind::Null || matches!(other, CellKind::Null | CellKind::Text)
        };
        let has_default_names = self.names.first() == Some(&default_name(0)) && own.first() == Some(&CellKind::Text);
        self.structure.has_header && !has_default_names && own.len() == kinds.len() && own.iter().zip(kinds).all(fits)
    }
}

impl<'a> Sniffer<'a> {
    /// `typed` are the fields whose types are already decided, and `known_names` those that every header should have.
    pub fn new(options: ReadOptions, sample_bytes: usize, typed: &[&Field], known_names: HashSet<&'a str>) -> Self {
        let typed_names = typed.iter().filter(|field| field.ty != Type::String).map(|field| field.name.to_lowercase());
        Sniffer {
            options,
            sample_bytes,
            known_names,
            typed_names: typed_names.collect(),
            expects_escapes: false,
            is_for_run: false,
            plain_header: None,
        }
    }

    pub fn without_header(&self) -> Self {
        Sniffer { options: ReadOptions { header: Some(false), ..self.options.clone() }, ..self.clone() }
    }

    /// The files after the first are sniffed on all threads, and most share its structure.
    pub fn sniff_each(&self, files: Vec<Arc<InputFile>>) -> Result<Vec<SniffedFile>, IoError> {
        let Some((first, others)) = files.split_first() else { return Ok(Vec::new()) };
        let first = self.sniff(first.clone())?;
        let sniffer = Sniffer { plain_header: first.plain_header.clone(), ..self.clone() };
        let others: Vec<_> = others.par_iter().map(|file| sniffer.sniff(file.clone())).collect();
        std::iter::once(Ok(first)).chain(others).collect()
    }

    pub fn sniff(&self, file: Arc<InputFile>) -> Result<SniffedFile, IoError> {
        let (mut structure, mut sample) = self.read_start(&file)?;
        let is_whole = sample.ends_file;
        let mut after_first_row = sample.clone();
        after_first_row.split_off_front(structure.first_row.unwrap_or(structure.start));
        let names = take_names(&mut after_first_row, &structure)?;
        let header = &sample.bytes[..after_first_row.offset as usize];
        let plain_header = PlainHeader::of(&file, header, &structure).map(Arc::new);
        if structure.has_header {
            sample = after_first_row;
        } else {
            sample.split_off_front(structure.start);
        }

        // The sample has no row if the first is over the limit.
        let samples_rest = !is_whole && (self.options.samples_all || !structure.has_data) && !file.is_pipe();
        let mut format = CsvFormat::new(structure.dialect.clone(), names.len(), !is_whole && !samples_rest);
        format.skipped_last_rows = self.options.skip_last.unwrap_or(0);
        let mut len = if is_whole { sample.bytes.len() } else { format.whole_records(&sample.bytes) };
        // What shows a quote to be stray may lie beyond the sample, which should not lose the rows after it.
        if !samples_rest && format.likely_stray_record(&sample.bytes[len..]).is_some() {
            len = whole_lines(&sample.bytes);
        }
        sample = sample.split_off_front(without_last_rows(&format, &sample.bytes[..len], format.skipped_last_rows));
        if self.options.skip_last.is_none() {
            self.check_footer(&sample, is_whole, &mut format, &mut structure);
        }
        let is_declared: Vec<bool> = names.iter().map(|name| self.typed_names.contains(&name.to_lowercase())).collect();
        let (start, sample_len) = (sample.offset, sample.bytes.len() as u64);
        let (mut stats, rows) = collect_stats(&format, sample, &is_declared);
        let row_bytes = (sample_len / rows.max(1)).max(1);
        let estimated_rows = if is_whole { Some(rows) } else { file.estimated_bytes().map(|bytes| bytes / row_bytes) };
        if samples_rest {
            let rest = TextFile { file: file.clone(), start: start + sample_len, format: Arc::new(format.clone()) };
            let merge = |later: Vec<_>| stats.iter_mut().zip(&later).for_each(|(stats, later)| stats.merge(later));
            sample_all(rest, |chunk| Ok(collect_stats(&format, chunk, &is_declared).0), merge)?;
        }
        Ok(SniffedFile { file, structure, start, estimated_rows, format, names, stats, plain_header })
    }

    /// Warns of the file's last rows if they are at hand, and otherwise leaves that to the run.
    fn check_footer(&self, sample: &Chunk, is_whole: bool, format: &mut CsvFormat, structure: &mut FileStructure) {
        let (file, rows) = (&sample.file, &sample.bytes[..]);
        let is_tracked = file.handle.is_some() || file.cut_at.is_some();
        if !file.is_seekable() && (!is_whole || is_tracked) {
            let len = format.whole_records(&rows[..rows.len().min(TAIL_BYTES)]);
            format.footer_sample = Some(rows[..len].into());
            return;
        } else if self.is_for_run {
            return;
        }
        let is_whole = !file.is_seekable() || sample.offset + rows.len() as u64 >= file.size;
        let check = FooterCheck { dialect: &format.dialect, width: format.width, sample: rows, is_whole };
        if is_whole {
            structure.guesses.extend(check.guesses(rows));
            return;
        }
        let start = file.size.saturating_sub(TAIL_BYTES as u64).max(sample.offset);
        let mut tail = vec![0; (file.size - start) as usize];
        // A file that cannot be read is reported when its rows are wanted.
        if file.object().and_then(|object| object.read_exact_at(&mut tail, start)).is_ok() {
            structure.guesses.extend(check.guesses(&tail));
        }
    }

    /// Reads about `sample_bytes`, or as many more as it takes to reach the end of the first row of data.
    fn read_start(&self, file: &Arc<InputFile>) -> Result<(FileStructure, Chunk), IoError> {
        let detect = |bytes: &[u8], is_whole| {
            if let Some(structure) = self.plain_header.as_ref().and_then(|header| header.structure_of(file, bytes)) {
                return structure;
            }
            structure::detect(file, bytes, is_whole, &self.options, &self.known_names, self.expects_escapes)
        };
        let (mut limit, mut index) = (self.sample_bytes, CellIndex::default());
        loop {
            let mut sample = file.sample(limit, |bytes| detect(bytes, false).has_data)?;
            if let Some(message) = errors::other_format(&sample.bytes, &self.options) {
                return Err(file.bad_file(message));
            }
            if sample.is_whole {
                sample.bytes.truncate(without_end_mark(&sample.bytes).len());
            }
            let structure = detect(&sample.bytes, sample.is_whole);
            let chunk = Chunk::new(file.clone(), 0, sample.bytes, sample.is_whole);
            // That the first row is too wide shows before it has ended.
            let first_row = structure.first_row.unwrap_or(structure.start);
            index.scan(&chunk.bytes[first_row..], &structure.dialect, 1);
            if index.record_cells().any(|cells| cells.len() > MAX_FIELDS) {
                let message = format!("there are more fields than the limit of {MAX_FIELDS}");
                return Err(chunk.error(RowError::new(first_row, message, None)));
            }
            if chunk.ends_file || structure.has_data || (limit > MAX_ROW_BYTES && structure.first_row.is_some()) {
                return Ok((structure, chunk));
            }
            if limit > MAX_ROW_BYTES {
                let message = format!("the header is longer than the limit of {} MiB", MAX_ROW_BYTES >> 20);
                return Err(chunk.error(RowError::new(first_row, message, Some(errors::LONG_ROW_HELP.into()))));
            }
            limit = (limit * 4).min(MAX_ROW_BYTES + 1);
        }
    }
}

/// Takes the first row from the chunk, and names its columns. Of a file with only blank rows, this takes them all.
fn take_names(chunk: &mut Chunk, structure: &FileStructure) -> Result<Vec<String>, IoError> {
    let mut index = CellIndex::default();
    let (row, cells) = loop {
        index.scan(&chunk.bytes, &structure.dialect, 1);
        if let Some(position) = index.open_quote {
            return Err(chunk.error(errors::open_quote(&chunk.bytes, position)));
        }
        let row = chunk.split_off_front(index.len(&chunk.bytes));
        let Some(cells) = index.record_cells().next() else { return Ok(Vec::new()) };
        if structure.first_row.is_some() {
            break (row, cells);
        }
    };
    if !structure.has_header {
        return Ok(cells.map(default_name).collect());
    }
    if index.has_stray_quote(&cells) {
        return Err(row.error(errors::open_quote(&row.bytes, index.start(cells.end - 1))));
    }
    let text = valid_utf8(&row.bytes);
    if text.len() < row.bytes.len() {
        return Err(row.error(row.bad_encoding(text.len())));
    }
    let names = index.cell_spans(&row.bytes, &cells).enumerate().map(|(column, span)| {
        let cell = text[span].trim();
        let name = structure.dialect.unquote(cell).unwrap_or(cell.into());
        if name.trim().is_empty() { default_name(column) } else { name.trim().to_owned() }
    });
    Ok(rename_repeats(names.collect()))
}

pub fn default_name(column: usize) -> String {
    format!("c{}", column + 1)
}

/// Gives each repeat of a name the next of `_2`, `_3`… that the header does not already use.
fn rename_repeats(mut names: Vec<String>) -> Vec<String> {
    let mut taken: HashSet<String> = names.iter().cloned().collect();
    let mut last_suffixes: HashMap<String, usize> = HashMap::new();
    for name in &mut names {
        let suffix = last_suffixes.entry(name.clone()).or_default();
        *suffix += 1;
        if *suffix > 1 {
            while !taken.insert(format!("{name}_{suffix}")) {
                *suffix += 1;
            }
            *name = format!("{name}_{suffix}");
        }
    }
    names
}

/// The stats of each column, and the number of rows. Rows that cannot be read are left for the run to report.
fn collect_stats(format: &CsvFormat, chunk: Chunk, is_declared: &[bool]) -> (Vec<ColumnStats>, u64) {
    let mut stats: Vec<_> = is_declared.iter().copied().map(ColumnStats::new).collect();
    let (mut index, mut rows) = (CellIndex::default(), 0);
    for piece in split_at_bad_text(format, chunk).into_iter().flatten() {
        let mut text = valid_utf8(without_end_mark(&piece.bytes));
        while index.scan(text.as_bytes(), &format.dialect, usize::MAX) > 0 {
            for cells in
                index.record_cells().filter(|cells| cells.len() == format.width && !index.has_stray_quote(cells))
            {
                rows += 1;
                for (span, stats) in index.cell_spans(text.as_bytes(), &cells).zip(&mut stats) {
                    stats.add(text, span, &format.dialect);
                }
            }
            text = &text[index.len(text.as_bytes())..];
        }
    }
    (stats, rows)
}
