//! A file sink. A run that commits at its end replaces the file. Otherwise each batch is published by appending its
//! staged file, and then removing that.
//!
//! The file may be rotated away or emptied at any time, and the next batch then starts a new one. So before the first
//! byte is appended, the staged file is marked as **begun**, by renaming it to `STAGED.at-OFFSET`. Recovery thus knows
//! a batch that is in no file from one that may be partly in a file, and where.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, SeekFrom, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::encoding::SinkEncoding;
use super::record::{Append, PublishAction, SinkRecord, damaged};
use super::staging::{PublishTarget, StagingArea, StagingSink, crash_point};
use super::txid_names::TxidNames;
use super::{CommitMode, OpenSink};
use crate::plan::endpoint::FileSink;
use crate::storage::output::{AppendableObject, OutputCompression, OutputStore};

const BEGUN_MARK: &str = ".at-";
const REMEDY: &str = "move the file away to start a new one, or write to another path";

pub fn open(
    sink: &FileSink,
    encoding: SinkEncoding,
    store: Arc<dyn OutputStore>,
    name: String,
    mode: CommitMode,
) -> io::Result<OpenSink> {
    let can_append = sink.format.is_text();
    if !can_append && mode == CommitMode::Checkpointed {
        let message = "this format cannot be appended to; end the path with `/` to write a file per batch";
        return Err(io::Error::other(message));
    }
    let mode = if can_append { mode } else { CommitMode::AtEnd };
    let staged_names = TxidNames { prefix: format!(".{name}."), suffix: ".staged".to_owned() };
    let target = FileTarget {
        area: StagingArea { store, mode, staged_names },
        name,
        format: sink.format.name(),
        compression: encoding.compression,
        header: encoding.header.clone(),
        expected_length: AtomicU64::new(0),
    };
    StagingSink::open(sink, encoding, target.area.clone(), Box::new(target))
}

struct FileTarget {
    area: StagingArea,
    name: String,
    format: &'static str,
    compression: OutputCompression,
    /// As it is in the file, so compressed if that is.
    header: Vec<u8>,
    /// How long this run left the file.
    expected_length: AtomicU64,
}

impl PublishTarget for FileTarget {
    fn name_for(&self, _: u64) -> String {
        self.name.clone()
    }

    fn clear(&self, _: &dyn Fn(u64) -> bool) -> io::Result<()> {
        self.open_or_create()?.truncate(0)
    }

    fn resume(&self, last: Option<&SinkRecord>) -> io::Result<()> {
        let mut file = self.open_or_create()?;
        let mut start = Vec::new();
        file.as_mut().take(self.header.len() as u64 + 1).read_to_end(&mut start)?;
        // A file with no rows is empty, or holds the header or a beginning of it.
        if let Some(rest_of_header) = self.header.strip_prefix(&start[..]) {
            crash_point("sink: about to write the header")?;
            file.write_all(rest_of_header)?;
            self.sync(&*file)?;
            crash_point("sink: wrote the header")?;
            self.area.sync()?;
        } else {
            self.check_published(file.size()?, last)?;
        }
        self.expected_length.store(file.size()?, Relaxed);
        self.remove_begun_batches()
    }

    fn plan(&self, _: u64) -> io::Result<PublishAction> {
        let at = append_offset(&*self.open_or_create()?, self.expected_length.load(Relaxed))?;
        Ok(PublishAction::Append(Append { format: self.format.to_owned(), at, header: self.header.len() as u64 }))
    }

    fn publish(&self, record: &SinkRecord) -> io::Result<()> {
        let PublishAction::Append(append) = &record.action else { return Err(damaged()) };
        if self.area.store.exists(&record.staged)? {
            return self.begin_append(record, append);
        }
        // The append began where it was planned, or at the start of a new file.
        for at in [append.at, 0] {
            if self.area.store.exists(&begun_name(record, at))? {
                return self.resume_append(record, append, at);
            }
        }
        Ok(())
    }
}

impl FileTarget {
    /// The file is opened anew for each batch, to notice rotation.
    fn open_or_create(&self) -> io::Result<Box<dyn AppendableObject>> {
        self.area.store.open_to_append(&self.name, true)
    }

    fn sync(&self, file: &dyn AppendableObject) -> io::Result<()> {
        if self.area.is_durable() { file.sync() } else { Ok(()) }
    }

    fn begin_append(&self, record: &SinkRecord, append: &Append) -> io::Result<()> {
        let mut file = self.open_or_create()?;
        let at = append_offset(&*file, append.at)?;
        crash_point("sink: opened the file")?;
        self.area.store.publish(&record.staged, &begun_name(record, at))?;
        crash_point("sink: marked a batch as begun")?;
        self.area.sync()?;
        self.finish_append(&mut *file, record, append, at)
    }

    fn resume_append(&self, record: &SinkRecord, append: &Append, at: u64) -> io::Result<()> {
        match self.area.store.open_to_append(&self.name, false) {
            Ok(mut file) if file.size()? >= at => self.finish_append(&mut *file, record, append, at),
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
            _ => Err(io::Error::other(format!(
                "it was moved or cut while batch {} was being appended, so it may hold some of those rows; put it \
                 back and run again, or if it is gone for good, rename {} to {} to start a new file with that batch",
                record.txid,
                self.area.store.display(&begun_name(record, at)),
                record.staged,
            ))),
        }
    }

    /// Keeps what is there of the batch already, so that a reader who follows the file sees each byte once.
    fn finish_append(
        &self,
        file: &mut dyn AppendableObject,
        record: &SinkRecord,
        append: &Append,
        at: u64,
    ) -> io::Result<()> {
        let (store, begun) = (&self.area.store, begun_name(record, at));
        self.area.check_length(&begun, record.length)?;
        let skipped = append.skipped_bytes(at);
        file.seek(SeekFrom::Start(at))?;
        let length = file.size()?;
        let done = appended_bytes(&mut *file, store.read_from(&begun, skipped)?)?.ok_or_else(|| changed(length, at))?;
        if at + done < length {
            file.truncate(at + done)?;
        }
        crash_point("sink: about to append")?;
        io::copy(&mut BufReader::with_capacity(1 << 20, store.read_from(&begun, skipped + done)?), file)?;
        crash_point("sink: appended a batch")?;
        self.sync(file)?;
        self.expected_length.store(at + record.length - skipped, Relaxed);
        crash_point("sink: synced the file")?;
        store.delete(&begun)?;
        crash_point("sink: removed a published batch")?;
        self.area.sync()
    }

    /// No record names a batch that was begun by a run with no checkpoint, or before a reset.
    fn remove_begun_batches(&self) -> io::Result<()> {
        for name in self.area.store.list()? {
            if let Some((staged, _)) = name.rsplit_once(BEGUN_MARK)
                && self.area.staged_names.txid_of(staged).is_some()
            {
                self.area.store.delete(&name)?;
            }
        }
        Ok(())
    }

    /// Refuses a file of this length, with rows, unless it is what `last` left and the program's rows fit after them.
    fn check_published(&self, length: u64, last: Option<&SinkRecord>) -> io::Result<()> {
        let Some(last) = last else {
            return Err(io::Error::other(format!("it holds data that this checkpoint did not write; {REMEDY}")));
        };
        let PublishAction::Append(append) = &last.action else { return Err(damaged()) };
        let end = append.at + last.length - append.skipped_bytes(append.at);
        // The file may have been rotated between the commit and the append, or after both.
        if ![end, last.length, append.header].contains(&length) {
            return Err(changed(length, end));
        }
        if append.format != self.format {
            let (old, new) = (&append.format, self.format);
            return Err(io::Error::other(format!("it holds {old}, and the program now writes {new}; {REMEDY}")));
        }
        self.check_header()
    }

    fn check_header(&self) -> io::Result<()> {
        const MORE_SHOWN: u64 = 1000;
        let (mut wanted, mut found) = (Vec::new(), Vec::new());
        self.compression.decompress(&self.header[..])?.read_to_end(&mut wanted)?;
        if !wanted.is_empty() {
            let text = self.compression.decompress(self.area.store.read_from(&self.name, 0)?)?;
            text.take(wanted.len() as u64 + MORE_SHOWN).read_to_end(&mut found)?;
        }
        if found.starts_with(&wanted) {
            return Ok(());
        }
        let first_line = |text: &[u8]| String::from_utf8_lossy(text).lines().next().unwrap_or("").to_owned();
        let (old, new) = (first_line(&found), first_line(&wanted));
        Err(io::Error::other(format!("its fields are {old:?}, and the program now writes {new:?}; {REMEDY}")))
    }
}

fn begun_name(record: &SinkRecord, at: u64) -> String {
    format!("{}{BEGUN_MARK}{at}", record.staged)
}

/// The file's length, if it is as expected or the file is a new one.
fn append_offset(file: &dyn AppendableObject, expected: u64) -> io::Result<u64> {
    let length = file.size()?;
    if length == expected || length == 0 { Ok(length) } else { Err(changed(length, expected)) }
}

fn changed(length: u64, expected: u64) -> io::Error {
    let what =
        if length > expected { "it holds data that this checkpoint did not write" } else { "it was cut or replaced" };
    io::Error::other(format!("{what} (it has {length} bytes, and trq wrote {expected}); undo the change, {REMEDY}"))
}

/// How many of the batch's first bytes the file's tail has right. `None` if the tail holds anything else, but for the
/// zeros that a power cut can leave.
fn appended_bytes(tail: impl Read, batch: impl Read) -> io::Result<Option<u64>> {
    let mut batch = BufReader::new(batch);
    let (mut right, mut has_hole) = (0, false);
    for found in BufReader::new(tail).bytes() {
        let (found, Some(&wanted)) = (found?, batch.fill_buf()?.first()) else { return Ok(None) };
        batch.consume(1);
        if found != wanted && found != 0 {
            return Ok(None);
        }
        has_hole |= found != wanted;
        if !has_hole {
            right += 1;
        }
    }
    Ok(Some(right))
}
