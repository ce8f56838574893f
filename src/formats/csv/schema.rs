//! Matches the columns of files to the fields of their source, by name.
//!
//! [`infer`] chooses the fields from all of a source's files. [`open`] reads a later file, for fields already chosen.

use std::collections::HashSet;
use std::mem;
use std::sync::Arc;

use hashbrown::HashMap;
use serde::{Deserialize, Serialize};

use super::columns::{FileColumn, TypeOrigin};
use super::decode::CsvFormat;
use super::dialect::NULL_WORDS;
use super::guesses::{self, Guess, Topic};
use super::notation::Notation;
use super::preview::CellKind;
use super::resolve::{NotationHints, Resolver};
use super::sniff::{SniffedFile, Sniffer, default_name};
use super::stats::{ColumnStats, widen};
use super::structure::FileStructure;
use crate::data::{Field, TimeField, Type, quote_name};
use crate::formats::text::{MAX_FIELDS, TextFile, summarize};
use crate::formats::{Body, Findings, InferredFiles, KnownField, KnownSchema, OpenedFile, ReadRequest};
use crate::plan::endpoint::{FileSource, ReadOptions, SourceField};
use crate::storage::InputFile;
use crate::support::IoError;

/// What a checkpoint keeps of a field besides its type.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct FieldDetails {
    #[serde(rename = "typing")]
    origin: TypeOrigin,
    /// The notations in which the field has been read.
    #[serde(rename = "habits")]
    hints: NotationHints,
    /// Whether some file had backslash escapes, of which a later file's sample may show none.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    has_escapes: bool,
}

impl FieldDetails {
    fn new(origin: TypeOrigin) -> FieldDetails {
        FieldDetails { origin, hints: NotationHints::default(), has_escapes: false }
    }
}

/// By the position of a field, the column of one file that holds it, and in what notation.
type ColumnMap = HashMap<usize, (usize, Notation)>;

#[derive(Default)]
pub struct CsvFiles {
    files: Vec<(SniffedFile, ColumnMap)>,
    fields: Vec<SourceField>,
    details: Vec<FieldDetails>,
    blank_fields: Vec<String>,
    time_fields: Vec<TimeField>,
    has_rejects: bool,
}

/// The columns of one name in all files.
#[derive(Default)]
struct MergedColumn {
    name: String,
    stats: ColumnStats,
    hints: NotationHints,
    ty: Option<Type>,
}

pub fn infer(files: Vec<Arc<InputFile>>, source: &FileSource, sample_bytes: usize) -> Result<CsvFiles, IoError> {
    let known = &source.options.known_fields;
    let known_names = known.iter().map(|field| field.name.as_str()).collect();
    let sniffer = Sniffer::new(source.options.clone(), sample_bytes, &Vec::from_iter(&source.schema), known_names);
    let (mut sniffed_files, mut merged) = (Vec::new(), Vec::new());
    let mut positions: HashMap<String, usize> = HashMap::new();
    for sniffed in sniff_all(&sniffer, files, &source.options)? {
        for (name, stats) in sniffed.names.iter().zip(&sniffed.stats) {
            let position = *positions.entry_ref(name).or_insert_with(|| {
                merged.push(MergedColumn { name: name.clone(), ..MergedColumn::default() });
                merged.len() - 1
            });
            merged[position].hints.add(stats);
            merged[position].stats.merge(stats);
        }
        if merged.len() > MAX_FIELDS {
            return Err(sniffed.file.bad_file(format!("with this file the source has more than {MAX_FIELDS} fields")));
        }
        sniffed_files.push((NotationHints::of(&sniffed.stats), sniffed));
    }

    // Types wait for the hints of all files, since a column that is ambiguous in one file may be clear in another.
    for (file_hints, sniffed) in &sniffed_files {
        for (name, stats) in sniffed.names.iter().zip(&sniffed.stats) {
            let column = &mut merged[positions[name]];
            widen(&mut column.ty, Resolver::new(stats, &sniffed.format.dialect, *file_hints, column.hints).ty());
        }
    }
    let mut inferred = CsvFiles { has_rejects: source.options.has_rejects, ..CsvFiles::default() };
    let is_partial = sniffed_files.iter().any(|(_, sniffed)| sniffed.format.is_partly_sampled);
    let known_blanks: HashSet<&String> =
        known.iter().filter(|field| field.ty == Type::Null).map(|field| &field.name).collect();
    for column in &merged {
        // A field that has waited for its type through empty cells goes on waiting through marks.
        let goes_on_waiting = known_blanks.contains(&column.name) && !column.stats.has_quoted_nulls;
        let (ty, origin) = column.stats.field_type(column.ty.clone(), !is_partial && !goes_on_waiting);
        let declared = source.schema.iter().find(|declared| declared.name.to_lowercase() == column.name.to_lowercase());
        if let Some(offsets) = column.stats.time_offsets(declared.map_or(&ty, |declared| &declared.ty)) {
            inferred.time_fields.push(TimeField { path: vec![column.name.clone()], offsets });
        }
        let mut field = Field::new(&column.name, ty);
        source.options.inference.apply(&mut field);
        inferred.add_field(field, origin);
        if column.ty.is_none() {
            inferred.blank_fields.push(column.name.clone());
        }
    }

    let first_file = sniffed_files.iter().map(|(_, sniffed)| sniffed).find(|sniffed| !sniffed.names.is_empty());
    for declared in &source.schema {
        let Some(first_file) = first_file else {
            inferred.add_field(declared.clone(), TypeOrigin::Declared);
            continue;
        };
        let names = merged.iter().map(|column| &column.name);
        let position =
            positions.get(&declared.name).copied().or_else(|| find_ignoring_case(names.clone(), &declared.name));
        let position = position.ok_or_else(|| not_in_header(first_file, names, &declared.name))?;
        inferred.fields[position].field.ty = declared.ty.clone();
        inferred.details[position].origin = TypeOrigin::Declared;
    }

    for (file_hints, mut sniffed) in sniffed_files {
        let mut columns = ColumnMap::new();
        // Only the names and stats are large, and the run needs neither.
        let (names, stats) = (mem::take(&mut sniffed.names), mem::take(&mut sniffed.stats));
        let own = Vec::from_iter(names.iter().map(|name| positions[name]).zip(&stats));
        sniffed.structure.guesses.extend(inferred.null_word_guess(&own, &merged));
        for (column, (name, stats)) in names.iter().zip(&stats).enumerate() {
            let position = positions[name];
            let resolver = Resolver::new(stats, &sniffed.format.dialect, file_hints, merged[position].hints);
            let SourceField { field, unreadable } = &mut inferred.fields[position];
            if let Some(ambiguity) = resolver.ambiguity(&field.ty) {
                unreadable.get_or_insert_with(|| format!("in {}, {ambiguity}", sniffed.file.name));
            }
            let FileStructure { detected, guesses, .. } = &mut sniffed.structure;
            detected.extend(resolver.detected(&field.ty).map(String::from).filter(|new| !detected.contains(new)));
            guesses.extend(resolver.guess(field));
            inferred.details[position].hints.add_notation(&resolver.notation);
            inferred.details[position].has_escapes |= sniffed.format.dialect.has_escapes;
            columns.insert(position, (column, resolver.notation));
        }
        inferred.files.push((sniffed, columns));
    }
    Ok(inferred)
}

/// Where one file has no header, neither has another whose first row could be one of its rows.
fn sniff_all(
    sniffer: &Sniffer,
    files: Vec<Arc<InputFile>>,
    options: &ReadOptions,
) -> Result<Vec<SniffedFile>, IoError> {
    let mut sniffed = sniffer.sniff_each(files)?;
    let known = &options.known_fields;
    let kinds: Vec<CellKind> = match sniffed.iter().find(|file| file.structure.guessed_no_header()) {
        Some(_) if options.inference.is_former => return Ok(sniffed),
        Some(file) => file.structure.first_kinds.clone(),
        None if options.header.is_none() && has_default_names(known.iter()) => known.iter().map(cell_kind).collect(),
        None => return Ok(sniffed),
    };
    for file in sniffed.iter_mut().filter(|file| !kinds.is_empty() && file.header_fits(&kinds)) {
        *file = sniffer.without_header().sniff(file.file.clone())?;
    }
    Ok(sniffed)
}

fn has_default_names<'a>(fields: impl ExactSizeIterator<Item = &'a Field>) -> bool {
    fields.len() > 0 && fields.enumerate().all(|(column, field)| field.name == default_name(column))
}

fn cell_kind(field: &Field) -> CellKind {
    match &field.ty {
        ty if ty.is_number() => CellKind::Number,
        Type::Date | Type::Timestamp => CellKind::Time,
        Type::Bool => CellKind::Bool,
        _ => CellKind::Text,
    }
}

impl CsvFiles {
    /// The warning for a word such as `NA` that is null in one of a file's columns and text in another. `columns` has
    /// the field and the stats of each.
    fn null_word_guess(&self, columns: &[(usize, &ColumnStats)], merged: &[MergedColumn]) -> Option<Guess> {
        let is_text = |field: usize| self.fields[field].field.ty == Type::String;
        let is_inferred_text = |field: usize| {
            is_text(field) && merged[field].ty.is_some() && self.details[field].origin != TypeOrigin::Declared
        };
        NULL_WORDS.iter().enumerate().find_map(|(number, word)| {
            let fields = || columns.iter().filter(|(_, stats)| stats.bare_null_words[number]).map(|(field, _)| *field);
            let as_null = quote_name(&merged[fields().find(|&field| !is_text(field))?].name);
            let as_text = quote_name(&merged[fields().find(|&field| is_inferred_text(field))?].name);
            let message = format!("took {word:?} for null in field {as_null}, but for text in field {as_text}");
            let help = format!(
                "give the source `nulls: [{word:?}]` if it is null in every field, or else `schema: {{{as_text}: string}}`"
            );
            Some(Guess { topic: Topic::NullWord, message, help })
        })
    }

    fn add_field(&mut self, field: Field, origin: TypeOrigin) {
        self.fields.push(SourceField { field, unreadable: None });
        self.details.push(FieldDetails::new(origin));
    }

    fn sniffed(&self) -> impl ExactSizeIterator<Item = &SniffedFile> {
        self.files.iter().map(|(sniffed, _)| sniffed)
    }
}

impl InferredFiles for CsvFiles {
    fn fields(&self) -> &[SourceField] {
        &self.fields
    }

    fn estimated_rows(&self) -> Option<u64> {
        self.sniffed().map(|csv| csv.estimated_rows).sum()
    }

    fn findings(&self) -> Findings {
        let guesses = self.sniffed().flat_map(|csv| csv.structure.guesses.iter().map(|guess| (&*csv.file.name, guess)));
        Findings {
            warnings: guesses::warnings(guesses),
            lacks_header: self.sniffed().any(|csv| csv.structure.guessed_no_header()),
            detected: summarize(self.sniffed().map(|csv| (&*csv.file, &csv.structure.detected[..]))),
            is_partial: self.sniffed().any(|csv| csv.format.is_partly_sampled && !csv.file.is_pipe()),
            blank_fields: self.blank_fields.clone(),
            time_fields: self.time_fields.clone(),
            ..Findings::default()
        }
    }

    fn details(&self, column: usize) -> serde_json::Value {
        serde_json::json!(self.details[column])
    }

    fn bodies(&self, request: &ReadRequest) -> Vec<Body> {
        let is_declared = |&field: &usize| self.details[field].origin == TypeOrigin::Declared;
        let declared: Vec<usize> = (0..self.fields.len()).filter(is_declared).collect();
        let file_body = |(sniffed, columns): &(SniffedFile, ColumnMap)| {
            body(sniffed, request, self.has_rejects, &declared, |field| {
                FileColumn::new(&self.fields[field], self.details[field].origin, columns.get(&field).cloned())
            })
        };
        self.files.iter().filter(|(_, columns)| !columns.is_empty()).map(file_body).collect()
    }
}

pub fn open(file: Arc<InputFile>, reading: KnownSchema, sample_bytes: usize) -> Result<OpenedFile, IoError> {
    let KnownSchema { fields: known, options, request } = reading;
    let fields: Vec<&Field> = known.iter().map(|known| &known.source.field).collect();
    let names = || fields.iter().map(|field| field.name.as_str());
    let mut sniffer =
        Sniffer::new(ReadOptions { samples_all: false, ..options.clone() }, sample_bytes, &fields, names().collect());
    sniffer.is_for_run = true;
    sniffer.expects_escapes = known
        .first()
        .is_some_and(|first| FieldDetails::deserialize(&first.details).is_ok_and(|details| details.has_escapes));
    let mut sniffed = sniffer.sniff(file.clone())?;
    // If the earlier files had no header, a first row of only text is data too.
    if has_default_names(fields.iter().copied()) && options.header.is_none() && !names().eq(&sniffed.names) {
        sniffed = sniffer.without_header().sniff(file)?;
    }

    let by_name: HashMap<&String, usize> = sniffed.names.iter().zip(0..).collect();
    let find_column = |known: &KnownField| match by_name.get(&known.source.field.name) {
        None if known.is_declared => find_ignoring_case(sniffed.names.iter(), &known.source.field.name),
        exact => exact.copied(),
    };
    let columns: Vec<Option<usize>> = known.iter().map(find_column).collect();
    let file_hints = NotationHints::of(&sniffed.stats);
    let resolver =
        |column: usize, hints| Resolver::new(&sniffed.stats[column], &sniffed.format.dialect, file_hints, hints);
    let body = body(&sniffed, request, options.has_rejects, &reading.checked(), |field| {
        let default = FieldDetails::new(TypeOrigin::Inferred { has_quoted_values: false });
        let details = FieldDetails::deserialize(&known[field].details).unwrap_or(default);
        let origin = if known[field].is_declared { TypeOrigin::Declared } else { details.origin };
        let column = columns[field].map(|column| (column, resolver(column, details.hints).notation));
        FileColumn::new(&known[field].source, origin, column)
    });

    let matched: HashSet<usize> = columns.into_iter().flatten().collect();
    let new_fields = (0..sniffed.names.len()).filter(|column| !matched.contains(column)).map(|column| {
        let (ty, _) = sniffed.stats[column].field_type(resolver(column, NotationHints::default()).ty(), true);
        Field::new(&sniffed.names[column], ty.nulls_as_strings())
    });
    Ok(OpenedFile { body, new_fields: new_fields.collect() })
}

/// With `rejects:`, a row must fit the `checked` fields. `column_of` says how the file holds the field at a position.
fn body(
    sniffed: &SniffedFile,
    request: &ReadRequest,
    has_rejects: bool,
    checked: &[usize],
    column_of: impl Fn(usize) -> FileColumn,
) -> Body {
    let columns = |fields: &[usize]| fields.iter().copied().map(&column_of).collect();
    let format = CsvFormat {
        wanted: columns(&request.columns),
        checked: if has_rejects { Some(columns(checked)) } else { None },
        morsel_rows: request.morsel_rows.max(1),
        ..sniffed.format.clone()
    };
    Body::Text(TextFile { file: sniffed.file.clone(), start: sniffed.start, format: Arc::new(format) })
}

/// As anywhere in a program, a name may differ in letter case if only one field then matches it.
fn find_ignoring_case<'a>(names: impl Iterator<Item = &'a String>, name: &str) -> Option<usize> {
    let lower = name.to_lowercase();
    let mut matches = names.enumerate().filter(|(_, other)| other.to_lowercase() == lower);
    match (matches.next(), matches.next()) {
        (Some((position, _)), None) => Some(position),
        _ => None,
    }
}

fn not_in_header<'a>(sniffed: &SniffedFile, names: impl Iterator<Item = &'a String>, name: &str) -> IoError {
    let nearest = names.min_by_key(|other| strsim::osa_distance(&name.to_lowercase(), &other.to_lowercase()));
    let (name, nearest) = (quote_name(name), quote_name(nearest.map_or("", String::as_str)));
    let mut message = format!("`schema:` names {name}, which is not in the header; did you mean {nearest}?");
    if sniffed.structure.guessed_no_header() {
        message += " If the first row has the names, give `header: true`";
    }
    sniffed.file.bad_file(message)
}
