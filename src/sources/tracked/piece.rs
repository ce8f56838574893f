//! Whole records of a tracked file, which another process can read for itself.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use arrow::buffer::Buffer;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::Progress;
use super::fields::Fields;
use super::format::Format;
use crate::plan::endpoint::FileSource;
use crate::sources::file::SourceFile;
use crate::sources::text::{Chunk, TextFile};
use crate::sources::{Morsels, ReadRequest};
use crate::support::IoError;

/// A smaller piece is sooner decoded than dealt. A smaller file may be laid out by rules of its own.
const LEAST_PIECE_BYTES: usize = 32 << 10;
const LEAST_FILE_BYTES: u64 = 1 << 20;

#[derive(Serialize, Deserialize)]
pub struct FilePiece {
    pub path: String,
    /// That of the file when it was laid out, since that goes by a sample.
    file_size: u64,
    offset: u64,
    len: usize,
    /// The path may have come to mean another file, as by rotation.
    hash: u64,
}

impl FilePiece {
    pub(super) fn of(chunk: &Chunk) -> Option<FilePiece> {
        let is_large = chunk.bytes.len() >= LEAST_PIECE_BYTES && chunk.file.size >= LEAST_FILE_BYTES;
        let path = chunk.file.plain_path().filter(|_| is_large && !chunk.ends_file)?.to_str()?.into();
        Some(FilePiece {
            path,
            file_size: chunk.file.size,
            offset: chunk.offset,
            len: chunk.bytes.len(),
            hash: xxh3_64(&chunk.bytes),
        })
    }
}

#[derive(Clone)]
pub struct PieceReader {
    source: FileSource,
    fields: Fields,
    /// Neighbouring pieces are mostly of one file.
    latest: Arc<Mutex<Option<Arc<TextFile>>>>,
}

impl PieceReader {
    /// `remembered` is what [`super::TrackedInput::remembered`] gave in process 0.
    pub fn new(source: &FileSource, remembered: &Progress) -> Result<PieceReader, IoError> {
        let fields = Fields::remembered(remembered)?.unwrap_or_default();
        Ok(PieceReader { source: source.clone(), fields, latest: Arc::default() })
    }

    /// A deleted file takes up its disk for as long as it is open.
    pub fn close(&self) {
        self.latest.lock().take();
    }

    fn open(&self, piece: &FilePiece, request: &ReadRequest) -> Option<Arc<TextFile>> {
        let mut latest = self.latest.lock();
        if latest.as_ref().is_none_or(|text| (&text.file.name, text.file.size) != (&piece.path, piece.file_size)) {
            let format =
                Format { request: request.clone(), ..Format::without_columns(&self.source, self.fields.clone()) };
            let file = SourceFile::held_open(
                piece.path.clone().into(),
                Arc::new(File::open(&piece.path).ok()?),
                piece.file_size,
            );
            *latest = Some(Arc::new(format.text_file(format.decoded(Arc::new(file.ok()?))).ok()?.0));
        }
        latest.clone()
    }

    /// `None` unless this process finds just those bytes there.
    pub fn read(&self, piece: &FilePiece, request: &ReadRequest) -> Option<Morsels> {
        let (text, mut bytes) = (self.open(piece, request)?, vec![0; piece.len]);
        text.file
            .handle
            .as_ref()?
            .read_exact_at(&mut bytes, piece.offset)
            .ok()
            .filter(|()| xxh3_64(&bytes) == piece.hash)?;
        let (bytes, file) = (Buffer::from_vec(bytes), text.file.clone());
        // No line is counted, since a piece with a bad row goes back to process 0.
        let chunk =
            Chunk { bytes, file, offset: piece.offset, lines_before: Some(0), uncounted: None, ends_file: false };
        Some(text.format.clone().decode(chunk))
    }
}
