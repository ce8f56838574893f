//! Writing rows to files and to standard output.
//!
//! A [`format::Format`] turns rows into bytes: `text` (with `csv`), `parquet`, `ipc` and `table`. A writer in `sink`
//! says which file they go to, `output` what kind of file a path names, and `staging` keeps new files hidden until
//! the run has succeeded. In a run that commits batch by batch, `live` takes the place of `sink` and `staging`.
//! `kafka` writes to a topic.

pub mod columnar;
mod csv;
mod format;
mod ipc;
mod kafka;
mod live;
mod output;
mod parquet;
mod sink;
mod staging;
mod table;
#[cfg(test)]
mod tests;
mod text;
mod txid_names;
mod until_closed;

use std::io::{self, Write};
use std::path::Path;

use self::csv::Csv;
use self::format::Format;
use self::ipc::Ipc;
pub use self::kafka::open_live_topic;
pub use self::live::open_live;
use self::output::Target;
pub use self::output::has_streamed;
use self::parquet::Parquet;
use self::sink::{DirectoryWriter, Discard, FileWriter};
pub use self::staging::remove_staged_files;
use self::table::Table;
use self::text::{Compression, Text};
use self::txid_names::TxidNames;
pub use until_closed::until_closed;

use crate::data::{Field, Rows};
use crate::plan::endpoint::{FileFormat, FileSink, STANDARD_STREAM, Sink};
use crate::support::IoError;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StdoutFormat {
    Table,
    Csv,
    Tsv,
    Jsonl,
    Arrow,
}

/// Refuses at once a path that cannot be written, and fields that the format cannot hold.
pub fn open(sink: &Sink, fields: &[Field], stdout_format: StdoutFormat) -> Result<Box<dyn Writer>, IoError> {
    match sink {
        Sink::Discard => Ok(Box::new(Discard)),
        Sink::Stdout => {
            let format = format_of_stdout(stdout_format, fields).map_err(|error| failure(STDOUT_NAME, error))?;
            Ok(Box::new(FileWriter::new(STDOUT_NAME, format, Target::Stdout)))
        }
        Sink::Kafka(sink) => kafka::open_topic(sink, fields),
        Sink::File(file) => open_file(file, fields).map_err(|error| failure(&file.path, error)),
    }
}

/// Replaces a file's content at once, or not at all. As for a sink, `-` is standard output.
pub fn replace_file(path: &Path, content: &[u8]) -> Result<(), IoError> {
    let replace = || match Target::of(path)? {
        Target::Staged(mut staged) => {
            let mut file = staged.take_file()?;
            file.write_all(content)?;
            file.sync_all()?;
            staged.publish()
        }
        mut stream => stream.open().and_then(|mut out| out.write_all(content).and_then(|()| out.flush())),
    };
    let name = if path == Path::new(STANDARD_STREAM) { STDOUT_NAME.into() } else { path.to_string_lossy() };
    replace().map_err(|error| failure(&name, error))
}

fn open_file(sink: &FileSink, fields: &[Field]) -> io::Result<Box<dyn Writer>> {
    if sink.path.ends_with(std::path::is_separator) {
        let format = format_of_file(sink, fields, false)?;
        return Ok(Box::new(DirectoryWriter::new(&sink.path, format, TxidNames::of_batches(sink.format))?));
    }
    let target = Target::of(Path::new(&sink.path))?;
    let is_stdout = matches!(target, Target::Stdout);
    let name = if is_stdout { STDOUT_NAME } else { &sink.path };
    Ok(Box::new(FileWriter::new(name, format_of_file(sink, fields, is_stdout)?, target)))
}

fn format_of_stdout(format: StdoutFormat, fields: &[Field]) -> io::Result<Box<dyn Format>> {
    Ok(match format {
        StdoutFormat::Table => Box::new(Table::new(fields, table::terminal_width())),
        StdoutFormat::Csv => Box::new(Text::csv(Csv::new(fields, b',', false)?, Compression::None)?),
        StdoutFormat::Tsv => Box::new(Text::csv(Csv::new(fields, b'\t', false)?, Compression::None)?),
        StdoutFormat::Jsonl => Box::new(Text::jsonl(fields, Compression::None)?),
        StdoutFormat::Arrow => Box::new(Ipc::stream(fields)),
    })
}

fn format_of_file(sink: &FileSink, fields: &[Field], is_stdout: bool) -> io::Result<Box<dyn Format>> {
    let path = sink.path.to_ascii_lowercase();
    let (plain_path, compression) = Compression::split_extension(&path);
    Ok(match sink.format {
        FileFormat::Csv => {
            let delimiter = if plain_path.ends_with(".tsv") { b'\t' } else { b',' };
            Box::new(Text::csv(Csv::new(fields, delimiter, sink.spreadsheet)?, compression)?)
        }
        FileFormat::Jsonl => Box::new(Text::jsonl(fields, compression)?),
        FileFormat::Lines => Box::new(Text::lines(compression)?),
        FileFormat::Parquet => Box::new(Parquet::new(fields, parquet::ROW_GROUP)?),
        FileFormat::Arrow if is_stdout => Box::new(Ipc::stream(fields)),
        FileFormat::Arrow => Box::new(Ipc::file(fields)),
    })
}

const STDOUT_NAME: &str = "standard output";

fn failure(name: &str, source: io::Error) -> IoError {
    if name == STDOUT_NAME && source.kind() == io::ErrorKind::BrokenPipe {
        return IoError::ClosedPipe;
    }
    IoError::System { action: "write", path: name.to_owned(), source }
}

/// Rows that are ready to be written.
pub enum Piece {
    Text(Vec<u8>),
    Rows(Rows),
}

impl Piece {
    fn is_empty(&self) -> bool {
        match self {
            Piece::Text(text) => text.is_empty(),
            Piece::Rows(rows) => rows.len == 0,
        }
    }
}

/// A writer that is dropped before [`Writer::publish`] leaves the old files as they were, and nothing beside them.
pub trait Writer: Send + Sync {
    /// Does the work that needs no order. Many threads call this at once.
    fn encode(&self, rows: Rows) -> Result<Piece, IoError>;

    /// Takes the pieces in their order, from one thread at a time.
    fn write(&self, txid: u64, piece: Piece) -> Result<(), IoError>;

    fn end_batch(&self, txid: u64) -> Result<(), IoError>;

    /// Writes all that is left. Every sink of a run is finished before any is published.
    fn finish(&self) -> Result<(), IoError>;

    /// Puts the new files in place of the old.
    fn publish(&self) -> Result<(), IoError>;

    /// Whether this writer has opened standard output, a pipe or a device, where rows cannot be taken back.
    #[allow(dead_code)] // BORDER: remove this line once the runtime calls the method.
    fn has_streamed(&self) -> bool {
        false
    }
}

/// What a sink is told of its checkpoint.
pub struct Membership {
    /// The same in every run, until the checkpoint is reset.
    pub id: String,
    /// What [`Publisher::carried`] gave, if the last batch may not have been published.
    pub carried: Vec<Vec<u8>>,
    pub accepts_change: bool,
}

/// A sink's part in a commit. It is called from the committing thread, while the next batch is being written.
pub trait Publisher: Send + Sync {
    /// What the checkpoint calls it.
    fn name(&self) -> &str;

    /// Called once, under the lock and before any row is written, with the last record that was committed. It publishes
    /// that if need be, removes what was staged and not committed, and refuses data that this checkpoint did not write.
    fn recover(&self, committed: Option<&str>) -> Result<(), IoError>;

    /// Syncs what the batch wrote. The record holds only names and lengths, and is all that `recover` needs to know.
    /// `None` if the batch wrote nothing, and the record before still stands.
    fn stage(&self, txid: u64) -> Result<Option<String>, IoError>;

    /// The rows of the batch just staged, from a sink that has no place of its own to stage them. The checkpoint keeps them
    /// until they are published.
    fn carried(&self) -> Result<Vec<Vec<u8>>, IoError> {
        Ok(Vec::new())
    }

    /// Comes before `recover`, if there is a checkpoint.
    fn join(&self, _checkpoint: Membership) {}

    /// Makes a committed record's rows visible, and syncs them. Doing so again changes nothing.
    fn publish(&self, record: &str) -> Result<(), IoError>;
}
