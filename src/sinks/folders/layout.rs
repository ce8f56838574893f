//! Which folder each row belongs in, and writing a file for each folder.
//!
//! Rows for thousands of folders come mixed, and a process may open only so many files. So they are sorted by folder in runs,
//! which go to a temporary file. Each folder's file is then written in one go, from its piece of every run.

use std::io;

use arrow::array::UInt32Array;
use serde::{Deserialize, Serialize};

use crate::compute::format::ValueFormatter;
use crate::compute::groups::GroupTable;
use crate::compute::{footprint, select};
use crate::data::{Field, Rows, Type};
use crate::formats::hive;
use crate::plan::endpoint::{FileFormat, FileSink};
use crate::sinks::encoding::SinkEncoding;
use crate::sinks::record::damaged;
use crate::spill::{Extent, SpillFiles};
use crate::storage::output::ObjectWriter;
use crate::support::diagnostic::Diagnostic;

const RUN_BYTES: usize = if cfg!(test) { 1 << 10 } else { 16 << 20 };
const ROWS_PER_WRITE: usize = 32 << 10;
/// The most that file systems allow in a name.
const MAX_NAME_BYTES: usize = 255;

/// All that a later run needs to make files of rows that are still staged. It is a stored format.
#[derive(Clone, Serialize, Deserialize)]
pub struct StoredLayout {
    format: String,
    spreadsheet: bool,
    /// Each as [`Field::to_words`] gives it.
    fields: Vec<Vec<String>>,
    partition_by: Vec<usize>,
}

pub struct Layout {
    pub stored: StoredLayout,
    pub extension: &'static str,
    keys: Vec<Field>,
    /// The positions of the fields that are in the files.
    values: Vec<usize>,
    encoding: SinkEncoding,
}

impl Layout {
    pub fn new(sink: &FileSink, fields: &[Field]) -> io::Result<Layout> {
        let values: Vec<usize> = (0..fields.len()).filter(|position| !sink.partition_by.contains(position)).collect();
        let at = |positions: &[usize]| Vec::from_iter(positions.iter().map(|&position| fields[position].clone()));
        Ok(Layout {
            stored: StoredLayout {
                format: sink.format.name().into(),
                spreadsheet: sink.spreadsheet,
                fields: fields.iter().map(Field::to_words).collect(),
                partition_by: sink.partition_by.clone(),
            },
            extension: sink.format.properties().extension,
            keys: at(&sink.partition_by),
            encoding: SinkEncoding::for_file(sink, &at(&values), false)?,
            values,
        })
    }

    pub fn load(stored: &StoredLayout) -> io::Result<Layout> {
        let fields = stored.fields.iter().map(|words| Field::from_words(&mut words.clone().into_iter()));
        let fields: Vec<Field> = fields.collect::<Option<_>>().ok_or_else(damaged)?;
        if stored.partition_by.iter().any(|&key| key >= fields.len()) {
            return Err(damaged());
        }
        let plain = FileSink::new(FileFormat::named(&stored.format).ok_or_else(damaged)?, "/".into());
        let sink = FileSink { spreadsheet: stored.spreadsheet, partition_by: stored.partition_by.clone(), ..plain };
        Layout::new(&sink, &fields)
    }

    pub fn has_keys(&self) -> bool {
        !self.keys.is_empty()
    }

    /// Refuses rows that no file could be made of, while their batch is not yet committed.
    pub fn check(&self, rows: &Rows) -> io::Result<()> {
        let mut sorted = RowsByFolder::new(self);
        sorted.assign(self, rows)?;
        self.encoding.encode(rows.select(&self.values)).map(drop)
    }
}

pub struct RowsByFolder {
    groups: GroupTable,
    /// By group. A name ends in `/`, unless the sink has no keys.
    folders: Vec<(String, Vec<Extent>)>,
    run: Vec<Rows>,
    run_groups: Vec<u32>,
    run_bytes: usize,
    pub bytes: usize,
    spill: SpillFiles,
}

/// The rows of one folder, in their order.
pub struct FolderRows {
    pub name: String,
    spilled: Vec<Extent>,
    /// The last run, and which of its rows are this folder's.
    last_run: (Rows, UInt32Array),
}

fn spill_error(error: Diagnostic) -> io::Error {
    io::Error::other(error.to_string())
}

impl RowsByFolder {
    pub fn new(layout: &Layout) -> RowsByFolder {
        RowsByFolder {
            groups: GroupTable::new(&layout.keys.iter().map(|key| key.ty.clone()).collect::<Vec<Type>>()),
            folders: Vec::new(),
            run: Vec::new(),
            run_groups: Vec::new(),
            run_bytes: 0,
            bytes: 0,
            spill: SpillFiles::default(),
        }
    }

    pub fn push(&mut self, layout: &Layout, rows: &Rows) -> io::Result<()> {
        let groups = self.assign(layout, rows)?;
        self.run_groups.extend(groups);
        let values = rows.select(&layout.values);
        let bytes = footprint::used_bytes_of_rows(&values) + rows.len * size_of::<u32>();
        (self.run_bytes, self.bytes) = (self.run_bytes + bytes, self.bytes + bytes);
        self.run.push(values);
        if self.run_bytes >= RUN_BYTES {
            let (run, by_folder) = self.take_run();
            for ((_, spilled), own) in self.folders.iter_mut().zip(by_folder).filter(|(_, own)| !own.is_empty()) {
                spilled.push(self.spill.write(&select::take_rows(&run, &own)).map_err(spill_error)?);
            }
        }
        Ok(())
    }

    /// The group of each row. New groups are given their folders.
    fn assign(&mut self, layout: &Layout, rows: &Rows) -> io::Result<Vec<u32>> {
        let (keys, mut groups) = (rows.select(&layout.stored.partition_by), Vec::new());
        self.groups.assign(&keys.columns, rows.len, &mut groups);
        let formatters: Vec<ValueFormatter> = keys.columns.iter().map(|column| ValueFormatter::new(column)).collect();
        let known = self.folders.len();
        let count = groups.iter().max().map_or(0, |&last| last as usize + 1);
        self.folders.resize_with(known.max(count), Default::default);
        for (row, &group) in groups.iter().enumerate().filter(|(_, group)| **group as usize >= known) {
            let (name, _) = &mut self.folders[group as usize];
            if name.is_empty() {
                *name = folder_of_row(&layout.keys, &formatters, row)?;
            }
        }
        Ok(groups)
    }

    /// The run as one piece, and the positions in it of each folder's rows.
    fn take_run(&mut self) -> (Rows, Vec<UInt32Array>) {
        let run = std::mem::take(&mut self.run);
        let (order, starts) = select::bucket_order(&std::mem::take(&mut self.run_groups), self.folders.len());
        self.run_bytes = 0;
        let by_folder = starts.windows(2).map(|range| order.slice(range[0], range[1] - range[0])).collect();
        (if run.is_empty() { Rows::default() } else { select::concat_rows(&run) }, by_folder)
    }

    pub fn into_folders(mut self) -> Vec<FolderRows> {
        let (run, by_folder) = self.take_run();
        let folder = |((name, spilled), own)| FolderRows { name, spilled, last_run: (run.clone(), own) };
        self.folders.into_iter().zip(by_folder).map(folder).collect()
    }
}

fn folder_of_row(keys: &[Field], formatters: &[ValueFormatter], row: usize) -> io::Result<String> {
    let mut path = String::new();
    for (key, formatter) in keys.iter().zip(formatters) {
        let name = if formatter.is_null(row) {
            hive::folder_name(&key.name, None)
        } else {
            let mut text = Vec::new();
            formatter.text(row, &mut text);
            hive::folder_name(&key.name, Some(&text))
        };
        if name.len() > MAX_NAME_BYTES {
            let start = &name[..60];
            return Err(io::Error::other(format!("the name of the folder {start}… is over {MAX_NAME_BYTES} bytes")));
        }
        path += &name;
        path.push('/');
    }
    Ok(path)
}

impl FolderRows {
    pub fn write(self, layout: &Layout, out: ObjectWriter) -> io::Result<()> {
        let mut writer = layout.encoding.start(out)?;
        let mut write =
            |rows: Rows| rows.chunks(ROWS_PER_WRITE).try_for_each(|rows| writer.write(layout.encoding.encode(rows)?));
        for extent in self.spilled {
            write(extent.read().map_err(spill_error)?)?;
        }
        let (run, own) = self.last_run;
        if !own.is_empty() {
            write(select::take_rows(&run, &own))?;
        }
        writer.finish()
    }
}
