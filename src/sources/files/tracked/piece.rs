//! Pieces: whole records of a tracked file, which process 0 assigns to another process to read for itself.
//!
//! A piece names a path, a range and the hash of its bytes. If the other process finds other bytes there, as after a
//! rotation, it returns the piece, so no row is lost or read twice.

use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::decoding::Decoding;
use super::probe::Prober;
use crate::data::Rows;
use crate::formats::text::{Chunk, TextFile};
use crate::formats::{Body, ReadRequest};
use crate::plan::endpoint::FileSource;
use crate::sources::Progress;
use crate::sources::stored_fields::StoredFields;
use crate::storage::{self, InputFile};
use crate::support::IoError;

/// A smaller piece is quicker to decode than to assign. The layout of a smaller file may depend on all of its text.
const MIN_PIECE_BYTES: usize = 32 << 10;
const MIN_FILE_BYTES: u64 = 1 << 20;

#[derive(Serialize, Deserialize)]
pub struct FilePiece {
    pub path: String,
    /// The size when process 0 opened the file, so that both processes detect its layout from the same sample.
    file_size: u64,
    offset: u64,
    len: usize,
    hash: u64,
}

impl FilePiece {
    pub fn of(chunk: &Chunk) -> Option<FilePiece> {
        let is_large = chunk.bytes.len() >= MIN_PIECE_BYTES && chunk.file.size >= MIN_FILE_BYTES;
        if !is_large || chunk.ends_file || !chunk.file.is_seekable() {
            return None;
        }
        let (path, hash) = (chunk.file.path.as_ref()?.to_str()?.into(), xxh3_64(&chunk.bytes));
        Some(FilePiece {
            path,
            file_size: chunk.file.stored_size(),
            offset: chunk.offset,
            len: chunk.bytes.len(),
            hash,
        })
    }
}

#[derive(Clone)]
pub struct PieceReader {
    source: FileSource,
    fields: StoredFields,
    /// Neighbouring pieces are mostly of one file.
    latest: Arc<Mutex<Option<Arc<TextFile>>>>,
}

impl PieceReader {
    /// `description` is from process 0, and holds the source's fields.
    pub fn new(source: &FileSource, description: &Progress) -> Result<PieceReader, IoError> {
        let fields = StoredFields::load(description)?.unwrap_or_default();
        Ok(PieceReader { source: source.clone(), fields, latest: Arc::default() })
    }

    /// A deleted file takes up its disk for as long as it is open.
    pub fn close(&self) {
        self.latest.lock().take();
    }

    fn open(&self, piece: &FilePiece, request: &ReadRequest) -> Option<Arc<TextFile>> {
        let mut latest = self.latest.lock();
        if latest
            .as_ref()
            .is_none_or(|text| (&text.file.name, text.file.stored_size()) != (&piece.path, piece.file_size))
        {
            let path = Path::new(&piece.path);
            let file =
                InputFile::held_open(path.into(), storage::for_path(path).open(path).ok()?, piece.file_size).ok()?;
            // Only a file of UTF-8 is cut into pieces, whatever its sample would now suggest.
            let file = Decoding::detected(encoding_rs::UTF_8).apply(&file);
            let opened = Prober::new(&self.source, self.fields.clone(), request).open(file).ok()?;
            let Body::Text(text) = opened.body else { return None };
            *latest = Some(Arc::new(text));
        }
        latest.clone()
    }

    /// `None` unless this process finds just those bytes there, and no bad row. Process 0 reports bad rows.
    pub fn read(&self, piece: &FilePiece, request: &ReadRequest) -> Option<Vec<Rows>> {
        let text = self.open(piece, request)?;
        let mut bytes = vec![0; piece.len];
        text.file.object().ok()?.read_exact_at(&mut bytes, piece.offset).ok()?;
        if xxh3_64(&bytes) != piece.hash {
            return None;
        }
        let morsels = text.format.clone().decode(Chunk::new(text.file.clone(), piece.offset, bytes, false));
        morsels.map(Result::ok).collect()
    }
}
