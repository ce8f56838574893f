//! Reading files: first their fields, for the compiler, and then their rows.

mod columnar;
mod csv;
mod detected;
mod encoding;
mod file;
mod jsonl;
mod kafka;
mod lines;
mod paths;
mod pipe;
mod text;
mod tracked;

use std::path::PathBuf;
use std::sync::Arc;

pub use columnar::{convert, inspect_feed, language_type};
pub use csv::could_be_value;
pub use kafka::inspect_topic;
pub use tracked::{Backlog, FilePiece, PieceReader, Progress, ProgressChanges, Resume, TrackedInput, inspect_tracked};

use self::file::SourceFile;
use crate::compute::int_set::SharedIntSet;
use crate::data::{Rows, Share};
use crate::plan::endpoint::{Condition, FileFormat, FileSource, SourceField};
use crate::support::IoError;
use crate::support::diagnostic::Diagnostic;

/// The files of a source that is read whole.
pub struct Files(Vec<Arc<SourceFile>>);

/// By these another process knows that it has the same file.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct ListedFile {
    path: String,
    size: u64,
    ends: Option<u64>,
}

/// A hash of the first and the last bytes of a file of this size.
fn hash_ends(path: &str, size: u64) -> Option<u64> {
    use std::os::unix::fs::FileExt;
    const END_BYTES: u64 = 4096;
    let (file, len) = (std::fs::File::open(path).ok()?, size.min(END_BYTES));
    let mut ends = vec![0; 2 * len as usize];
    let (first, last) = ends.split_at_mut(len as usize);
    file.read_exact_at(first, 0).and_then(|()| file.read_exact_at(last, size - len)).ok()?;
    Some(xxhash_rust::xxh3::xxh3_64(&ends))
}

impl Files {
    pub fn find(source: &FileSource) -> Result<Files, IoError> {
        paths::find_files(&source.paths).map(Files)
    }

    /// `None` if some file would not be the same to another process.
    pub fn listing(&self) -> Option<Vec<ListedFile>> {
        let listed = |file: &Arc<SourceFile>| {
            let is_own = |path: &&PathBuf| {
                file.is_pipe() || ["/dev/stdin", "/dev/fd", "/proc"].iter().any(|it| path.starts_with(it))
            };
            let path = file.path.as_ref().filter(|path| !is_own(path))?.to_str()?;
            Some(ListedFile { path: path.into(), size: file.size, ends: hash_ends(path, file.size) })
        };
        self.0.iter().map(listed).collect()
    }

    /// The files as another process has listed them. What they have grown by since is left out, as it is there.
    pub fn listed(listing: &[ListedFile]) -> Result<Files, IoError> {
        let open = |ListedFile { path, size, ends }: &ListedFile| {
            let mut file = SourceFile::new(path.into())?;
            if std::mem::replace(&mut file.size, *size) < *size {
                return Err(file.bad_file("the file is shorter than process 0 finds it"));
            } else if hash_ends(path, *size) != *ends {
                return Err(file.bad_file("the file is not the same as process 0 finds it"));
            }
            Ok(Arc::new(file))
        };
        listing.iter().map(open).collect::<Result<_, _>>().map(Files)
    }

    /// Learns their fields from a sample of each.
    pub fn inspect(&self, source: &FileSource) -> Result<Box<dyn Input>, IoError> {
        inspect_files(source, self.0.clone())
    }
}

#[cfg(test)]
pub fn inspect(source: &FileSource) -> Result<Box<dyn Input>, IoError> {
    Files::find(source)?.inspect(source)
}

fn inspect_files(source: &FileSource, files: Vec<Arc<SourceFile>>) -> Result<Box<dyn Input>, IoError> {
    let texts = || {
        let sample_bytes = text::sample_bytes(files.len());
        files.iter().map(|file| file.as_text(&source.options, sample_bytes)).collect()
    };
    match source.format {
        FileFormat::Csv => csv::inspect(texts(), source),
        FileFormat::Lines => lines::inspect(texts(), source),
        FileFormat::Jsonl => jsonl::inspect(texts(), source),
        FileFormat::Parquet => columnar::inspect_parquet(files, source),
        FileFormat::Arrow => columnar::inspect_arrow(files, source),
    }
}

/// A source that the compiler has opened.
pub enum Opened {
    /// Read from its start to its end.
    Whole(Box<dyn Input>),
    Tracked(Box<dyn TrackedInput>),
    /// Process 0 keeps track of it, and may deal pieces to this one.
    Dealt(PieceReader),
    /// Only process 0 reads it.
    Elsewhere,
}

/// A source whose files and fields are known.
pub trait Input: Send + Sync {
    fn fields(&self) -> &[SourceField];

    /// The files that will be read, in order. Standard input is not among them.
    fn files(&self) -> Vec<PathBuf>;

    /// A rough count of rows, from sizes and the sample.
    fn estimated_rows(&self) -> Option<u64>;

    fn reader(&self, request: ReadRequest) -> Result<Box<dyn Reader>, IoError>;

    fn findings(&self) -> Findings {
        Findings::default()
    }

    /// What else the sample showed of a field, which a checkpoint keeps as [`KnownField::details`].
    fn details(&self, _column: usize) -> serde_json::Value {
        serde_json::Value::Null
    }
}

/// What the samples of a source's files showed, besides its fields.
#[derive(Clone, Debug, Default)]
pub struct Findings {
    /// How the files differ from clean ones, where no option said so.
    pub detected: Vec<String>,
    /// Whether some file goes on past its sample, so that `samples_all` might show more.
    pub is_partial: bool,
    /// The fields that are strings, wholly or in part, only because no value was seen.
    pub blank_fields: Vec<String>,
    /// The guesses that would lose a row or change a value if they were wrong.
    pub warnings: Vec<Diagnostic>,
    /// Whether some file's first row was guessed to be data.
    pub lacks_header: bool,
}

/// A field of a source whose files are opened one at a time, after its types were chosen.
#[derive(Clone, Debug)]
struct KnownField {
    source: SourceField,
    /// Whether its type is from `schema:`.
    is_declared: bool,
    /// Only the format understands it.
    details: serde_json::Value,
}

#[derive(Clone, Debug)]
pub struct ReadRequest {
    /// The positions among [`Input::fields`] to decode, ascending. With none, rows are still checked and counted.
    pub columns: Vec<usize>,
    /// All must hold of a row that is wanted. Positions are among [`Input::fields`], and need not be in `columns`.
    /// A row that is skipped still takes its place in its batch and partition.
    pub conditions: Vec<Condition>,
    /// Fields of ints, each with the only values that are wanted of it while the set is there.
    pub joined: Vec<(usize, SharedIntSet)>,
    /// Whether the program would use a field that the source is not known to have, so that one may not be ignored.
    pub minds_new_fields: bool,
    /// The most rows in a batch. Without it the whole source is one batch.
    pub batch_rows: Option<u64>,
    /// How many partitions each batch is dealt to, in consecutive runs.
    pub partitions: u32,
    /// Of a source that several processes read, the part that is this one's.
    pub share: Share,
    /// The most rows that a task gives out at once.
    pub morsel_rows: usize,
    /// About how much text goes into one task. It may be as little as 1, and no row depends on it.
    pub chunk_bytes: usize,
}

/// Cuts a source into batches and tasks. One thread at a time calls it, so it must do little.
pub trait Reader: Send {
    /// The next piece of the current batch, or `None` at its end, and from then on until [`Reader::next_batch`].
    fn next_task(&mut self) -> Result<Option<Task>, IoError>;

    /// Called at the end of a batch. Starts another if any row is left, and says whether it did.
    fn next_batch(&mut self) -> Result<bool, IoError>;

    /// What has changed since this was last asked. It is asked only between batches, and covers just the rows given out.
    fn take_progress(&mut self) -> ProgressChanges {
        ProgressChanges::new()
    }

    /// What the user should be told, such as that a half-written line is held back. Each is given once.
    fn take_notices(&mut self) -> Vec<String> {
        Vec::new()
    }

    /// What is known to wait, after the last task that was given out.
    fn backlog(&self) -> Backlog {
        Backlog::default()
    }

    /// Whether rows may come although [`Reader::next_batch`] has found none.
    fn is_followed(&self) -> bool {
        false
    }

    /// Whether it has taken rows from a pipe that it has not given out.
    fn holds_piped_rows(&self) -> bool {
        false
    }

    /// What another process could read in place of the task that was last given out.
    fn piece(&mut self) -> Option<FilePiece> {
        None
    }

    /// The file of the task that was last given out, as a number that stays the same through the run.
    fn lane(&self) -> u32 {
        0
    }
}

/// Decodes some rows, a morsel at a time, on whichever thread takes it.
pub type Morsels = Box<dyn Iterator<Item = Result<Rows, IoError>> + Send>;

pub struct Task {
    /// Never less than that of the batch's task before.
    pub partition: u32,
    /// The name of the file that the rows are from.
    pub path: String,
    pub morsels: Morsels,
}
