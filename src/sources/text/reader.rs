//! Dealing text files to tasks, partitions and batches.

use std::io::{ErrorKind, Read};
use std::sync::Arc;
use std::{iter, vec};

use super::block::Block;
use super::chunk::skip_lines;
use super::cutter::{Cutter, Next};
use super::ranges::RangedFile;
use super::{Chunk, MAX_ROW_BYTES, TextFile, TextFormat};
use crate::data::Share;
use crate::sources::file::Stream;
use crate::sources::{ReadRequest, Reader, Task};
use crate::support::IoError;

/// The reader of any text format.
pub fn text_reader(files: Vec<TextFile>, request: &ReadRequest) -> Box<dyn Reader> {
    let chunk_bytes = request.chunk_bytes.clamp(1, MAX_ROW_BYTES);
    let partitions = u64::from(request.partitions.max(1));
    match request.batch_rows {
        None => {
            let total_bytes: u64 = files.iter().map(|text| text.file.size).sum();
            let partition_bytes = total_bytes / partitions + 1;
            let files = files.into_iter();
            let (share, current) = (request.share, None);
            Box::new(OneBatch {
                files,
                current,
                file_start: 0,
                file_end: 0,
                partition_bytes,
                chunk_bytes,
                share,
                total_bytes,
            })
        }
        Some(batch_rows) => Box::new(Batches {
            files: files.into_iter(),
            current: None,
            pending: None,
            chunk_bytes,
            batch_rows: batch_rows.max(1),
            partition_rows: batch_rows.max(1).div_ceil(partitions),
            rows_dealt: 0,
            file_partition: None,
            share: request.share,
        }),
    }
}

/// Lays the files end to end and gives each partition an equal share of the bytes.
///
/// A row goes where its last byte falls. A file that must be read in order goes where its first byte falls.
/// Processes share the bytes in the same way.
struct OneBatch {
    files: vec::IntoIter<TextFile>,
    current: Option<OpenFile>,
    /// Where the current file lies among all of them.
    file_start: u64,
    file_end: u64,
    partition_bytes: u64,
    chunk_bytes: usize,
    share: Share,
    total_bytes: u64,
}

enum OpenFile {
    /// It is read up to `end`, where it or this process's share ends.
    Ranged {
        file: Arc<RangedFile>,
        offset: u64,
        end: u64,
    },
    InOrder(InOrder),
}

impl OneBatch {
    fn next_in_file(&mut self) -> Result<Option<Task>, IoError> {
        match &mut self.current {
            Some(OpenFile::Ranged { file, offset, end: share_end }) if *offset < *share_end => {
                let start = self.file_start + *offset;
                let partition = start / self.partition_bytes;
                let boundary = ((partition + 1) * self.partition_bytes).min(self.file_start + *share_end);
                let end = (start + self.chunk_bytes as u64).min(boundary);
                let next = match end {
                    _ if end == self.file_end => Next::EndOfFile,
                    _ if end == boundary => Next::Partition,
                    _ => Next::Block,
                };
                let morsels = file.morsels(*offset, (end - start) as usize, next);
                *offset += end - start;
                Ok(Some(Task { partition: partition as u32, path: file.name().into(), morsels }))
            }
            Some(OpenFile::InOrder(file)) => {
                let partition = self.file_start / self.partition_bytes;
                Ok(file.next_chunk(self.chunk_bytes)?.map(|chunk| task(&file.text.format, chunk, partition)))
            }
            _ => Ok(None),
        }
    }

    /// `None` if nothing of it is this process's.
    fn open(&self, text: TextFile) -> Result<Option<OpenFile>, IoError> {
        let Some(path) = text.file.plain_path() else {
            let is_own = self.share.owns(self.file_start, self.total_bytes);
            return is_own.then(|| InOrder::open(text).map(OpenFile::InOrder)).transpose();
        };
        let own = self.share.owned(self.total_bytes);
        let [start, end] = [own.start, own.end]
            .map(|at| at.saturating_sub(self.file_start).clamp(text.start.min(text.file.size), text.file.size));
        let open = || {
            Ok(OpenFile::Ranged { file: RangedFile::open(&text, path, start, self.chunk_bytes)?, offset: start, end })
        };
        (start < end).then(open).transpose()
    }
}

impl Reader for OneBatch {
    fn next_task(&mut self) -> Result<Option<Task>, IoError> {
        loop {
            if let Some(task) = self.next_in_file()? {
                return Ok(Some(task));
            }
            self.current = None;
            let Some(text) = self.files.next() else { return Ok(None) };
            (self.file_start, self.file_end) = (self.file_end, self.file_end + text.file.size);
            self.current = self.open(text)?;
        }
    }

    fn next_batch(&mut self) -> Result<bool, IoError> {
        Ok(false)
    }
}

/// Counts rows, to end each batch at exactly its size and give each partition an equal share of it.
struct Batches {
    files: vec::IntoIter<TextFile>,
    current: Option<InOrder>,
    /// The part of the current file that is cut and not yet dealt.
    pending: Option<Chunk>,
    chunk_bytes: usize,
    batch_rows: u64,
    partition_rows: u64,
    rows_dealt: u64,
    /// Where this batch's part of the current file goes, if that file may not be split.
    file_partition: Option<u64>,
    share: Share,
}

impl Batches {
    /// Reads on until `pending` holds a row, and says whether there is one.
    fn find_row(&mut self) -> Result<bool, IoError> {
        loop {
            if let Some(file) = &mut self.current {
                if self.pending.as_ref().is_some_and(|chunk| file.text.format.first_rows(&chunk.bytes, 1).1 > 0) {
                    return Ok(true);
                }
                self.pending = file.next_chunk(self.chunk_bytes)?;
            }
            if self.pending.is_none() {
                self.current = self.files.next().map(InOrder::open).transpose()?;
                self.file_partition = None;
                if self.current.is_none() {
                    return Ok(false);
                }
            }
        }
    }
}

impl Batches {
    fn next_of_any_process(&mut self) -> Result<Option<Task>, IoError> {
        if self.rows_dealt == self.batch_rows || !self.find_row()? {
            return Ok(None);
        }
        let (Some(InOrder { text, .. }), Some(pending)) = (&self.current, &mut self.pending) else { return Ok(None) };
        let mut partition = self.rows_dealt / self.partition_rows;
        let mut limit = self.batch_rows - self.rows_dealt;
        if text.file.plain_path().is_some() {
            limit = limit.min(self.partition_rows - self.rows_dealt % self.partition_rows);
        } else {
            partition = *self.file_partition.get_or_insert(partition);
        }
        let (len, rows) = text.format.first_rows(&pending.bytes, limit);
        self.rows_dealt += rows;
        Ok(Some(task(&text.format, pending.split_off_front(len), partition)))
    }
}

impl Reader for Batches {
    fn next_task(&mut self) -> Result<Option<Task>, IoError> {
        loop {
            let is_own = self.share.owns(self.rows_dealt, self.batch_rows);
            match self.next_of_any_process()? {
                Some(_) if !is_own => {}
                task => return Ok(task),
            }
        }
    }

    fn next_batch(&mut self) -> Result<bool, IoError> {
        self.rows_dealt = 0;
        self.file_partition = None;
        self.find_row()
    }
}

fn task(format: &Arc<dyn TextFormat>, chunk: Chunk, partition: u64) -> Task {
    let (format, path) = (format.clone(), chunk.file.name.clone());
    Task {
        partition: partition as u32,
        path,
        morsels: Box::new(iter::once_with(move || format.decode(chunk)).flatten()),
    }
}

/// A file that is read from its start to its end.
pub(super) struct InOrder {
    text: TextFile,
    /// `None` once it has ended.
    stream: Option<Stream>,
    cutter: Cutter,
}

impl InOrder {
    pub fn open(text: TextFile) -> Result<InOrder, IoError> {
        let mut stream = text.file.open()?;
        let lines = skip_lines(&mut stream, text.start).map_err(|error| text.file.failed(error))?;
        let cutter = Cutter::new(&text, text.file.plain_path().is_none().then_some(lines));
        Ok(InOrder { text, stream: Some(stream), cutter })
    }

    pub fn next_chunk(&mut self, chunk_bytes: usize) -> Result<Option<Chunk>, IoError> {
        // The stream is put back only after success, so that nothing is read after an error.
        while let Some(mut stream) = self.stream.take() {
            let block = self.read_block(&mut stream, chunk_bytes)?;
            if block.bytes().is_empty() {
                return self.cutter.cut(block, Next::EndOfFile);
            }
            let chunk = self.cutter.cut(block, Next::Block)?;
            self.stream = Some(stream);
            if chunk.is_some() {
                return Ok(chunk);
            }
        }
        Ok(None)
    }

    /// A full block if the file has that much, or what a pipe has now. It is empty only at the end.
    fn read_block(&self, stream: &mut Stream, len: usize) -> Result<Block, IoError> {
        let mut block = Block::new(len);
        let mut filled = 0;
        while filled < len && !(filled > 0 && self.text.file.is_pipe()) {
            match stream.read(&mut block.bytes_mut()[filled..]) {
                Ok(0) => break,
                Ok(count) => filled += count,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(self.text.file.failed(error)),
            }
        }
        block.truncate(filled);
        Ok(block)
    }
}
