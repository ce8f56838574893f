//! A file sink: a batch is published by appending its staged file, and then removing that.
//!
//! The sink may be rotated away or emptied at any time, and the next batch then starts a new file. So before the first
//! byte is appended, the staged file is renamed to `STAGED.at-OFFSET`. Recovery thus knows a batch that is in no file
//! from one that may be partly in a file, and where.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Seek, SeekFrom, Write};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::Destination;
use super::batches::{Batches, StagedBatch};
use super::folder::{Folder, step};
use super::record::{Action, Append, Record, damaged};
use crate::plan::endpoint::{FileFormat, FileSink};
use crate::sinks::format::Format;
use crate::sinks::text::Compression;
use crate::sinks::txid_names::TxidNames;

const WAY_OUT: &str = "move the file away to start a new one, or write to another path";

pub struct AppendedFile {
    path: PathBuf,
    folder: Folder,
    staged_names: TxidNames,
    format: FileFormat,
    compression: Compression,
    /// As it is in the file, so compressed if that is.
    header: Vec<u8>,
    /// How long this run left the file.
    length: AtomicU64,
}

impl AppendedFile {
    pub fn new(path: PathBuf, sink: &FileSink, header: Vec<u8>, is_durable: bool) -> io::Result<AppendedFile> {
        let (directory, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::IsADirectory)?;
        Ok(AppendedFile {
            folder: Folder::new(directory.to_owned(), is_durable),
            staged_names: TxidNames { prefix: format!(".{}.", name.display()), suffix: ".staged".to_owned() },
            format: sink.format,
            compression: Compression::split_extension(&sink.path.to_ascii_lowercase()).1,
            header,
            length: AtomicU64::new(0),
            path,
        })
    }

    pub fn batches(&self, sink: &str, format: Box<dyn Format>) -> Batches {
        Batches::new(sink, format, self.folder.clone(), self.staged_names.clone(), Some(self.path.clone()))
    }

    /// Opened anew for each batch, to notice rotation.
    fn open(&self, may_create: bool) -> io::Result<File> {
        File::options().read(true).append(true).create(may_create).open(&self.path)
    }

    fn begin_append(&self, record: &Record, append: &Append) -> io::Result<()> {
        let file = self.open(true)?;
        let at = check_length(file.metadata()?.len(), append.at)?;
        step("sink: opened the file")?;
        fs::rename(self.folder.join(&record.staged), self.folder.join(&begun_name(record, at)))?;
        step("sink: marked a batch as begun")?;
        self.folder.sync()?;
        self.finish_append(file, record, append, at)
    }

    fn resume_append(&self, record: &Record, append: &Append, at: u64) -> io::Result<()> {
        match self.open(false) {
            Ok(file) if file.metadata()?.len() >= at => self.finish_append(file, record, append, at),
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
            _ => Err(io::Error::other(format!(
                "it was moved or cut while batch {} was being appended, so it may hold some of those rows; put it \
                 back and run again, or if it is gone for good, rename {} to {} to start a new file with that batch",
                record.txid,
                self.folder.join(&begun_name(record, at)).display(),
                record.staged,
            ))),
        }
    }

    /// Keeps what is there of the batch already, so that a reader who follows the file sees each byte once.
    fn finish_append(&self, mut file: File, record: &Record, append: &Append, at: u64) -> io::Result<()> {
        let name = begun_name(record, at);
        self.folder.check_length(&name, record.length)?;
        let mut staged = File::open(self.folder.join(&name))?;
        let skipped = if at == 0 { 0 } else { append.header };
        staged.seek(SeekFrom::Start(skipped))?;
        file.seek(SeekFrom::Start(at))?;
        let length = file.metadata()?.len();
        let done = appended_part(&file, &staged)?.ok_or_else(|| changed(length, at))?;
        if at + done < length {
            file.set_len(at + done)?;
        }
        step("sink: about to append")?;
        staged.seek(SeekFrom::Start(skipped + done))?;
        io::copy(&mut BufReader::with_capacity(1 << 20, staged), &mut file)?;
        step("sink: appended a batch")?;
        self.folder.sync_file(&file)?;
        self.length.store(at + record.length - skipped, Relaxed);
        step("sink: synced the file")?;
        fs::remove_file(self.folder.join(&name))?;
        step("sink: removed a published batch")?;
        self.folder.sync()
    }

    /// No record names a batch that was begun by a run with no checkpoint, or before a reset.
    fn remove_begun_batches(&self) -> io::Result<()> {
        for entry in fs::read_dir(self.folder.path())? {
            let name = entry?.file_name().to_string_lossy().into_owned();
            if name.rsplit_once(BEGUN).is_some_and(|(staged, _)| self.staged_names.txid_of(staged).is_some()) {
                fs::remove_file(self.folder.join(&name))?;
            }
        }
        Ok(())
    }

    /// Whether the file is empty, or holds just the header or a beginning of it.
    fn has_no_rows(&self, file: &File) -> io::Result<bool> {
        let mut start = Vec::new();
        file.take(self.header.len() as u64 + 1).read_to_end(&mut start)?;
        Ok(self.header.starts_with(&start))
    }

    fn check_published(&self, length: u64, last: Option<&Record>) -> io::Result<()> {
        let Some(last) = last else {
            return Err(io::Error::other(format!("it holds data that this checkpoint did not write; {WAY_OUT}")));
        };
        let Action::Append(append) = &last.action else { return Err(damaged()) };
        let end = if append.at == 0 { last.length } else { append.at + last.length - append.header };
        // It may have been rotated between the commit and the append, or after both.
        if ![end, last.length, append.header].contains(&length) {
            return Err(changed(length, end));
        }
        if append.format != self.format.name() {
            let (old, new) = (&append.format, self.format.name());
            return Err(io::Error::other(format!("it holds {old}, and the program now writes {new}; {WAY_OUT}")));
        }
        if self.format == FileFormat::Csv { self.check_header() } else { Ok(()) }
    }

    fn check_header(&self) -> io::Result<()> {
        const MORE_SHOWN: u64 = 1000;
        let (mut wanted, mut found) = (Vec::new(), Vec::new());
        self.compression.decompress(&self.header[..])?.read_to_end(&mut wanted)?;
        let text = self.compression.decompress(File::open(&self.path)?)?;
        text.take(wanted.len() as u64 + MORE_SHOWN).read_to_end(&mut found)?;
        if found.starts_with(&wanted) {
            return Ok(());
        }
        let first_line = |text: &[u8]| String::from_utf8_lossy(text).lines().next().unwrap_or("").to_owned();
        let (old, new) = (first_line(&found), first_line(&wanted));
        Err(io::Error::other(format!("its fields are {old:?}, and the program now writes {new:?}; {WAY_OUT}")))
    }
}

impl Destination for AppendedFile {
    fn clear(&self) -> io::Result<()> {
        File::create(&self.path).map(drop)
    }

    fn resume(&self, last: Option<&Record>) -> io::Result<()> {
        let mut file = self.open(true)?;
        let length = file.metadata()?.len();
        if self.has_no_rows(&file)? {
            step("sink: about to write the header")?;
            file.write_all(self.header.get(length as usize..).unwrap_or_default())?;
            self.folder.sync_file(&file)?;
            step("sink: wrote the header")?;
            self.folder.sync()?;
        } else {
            self.check_published(length, last)?;
        }
        self.length.store(file.metadata()?.len(), Relaxed);
        self.remove_begun_batches()
    }

    fn plan(&self, batch: &StagedBatch) -> io::Result<Record> {
        let at = check_length(self.open(true)?.metadata()?.len(), self.length.load(Relaxed))?;
        let append = Append { format: self.format.name().to_owned(), at, header: self.header.len() as u64 };
        let action = Action::Append(append);
        Ok(Record { txid: batch.txid, staged: batch.name.clone(), length: batch.length()?, action })
    }

    fn publish(&self, record: &Record) -> io::Result<()> {
        let Action::Append(append) = &record.action else { return Err(damaged()) };
        if self.folder.has(&record.staged)? {
            return self.begin_append(record, append);
        }
        for at in [append.at, 0] {
            if self.folder.has(&begun_name(record, at))? {
                return self.resume_append(record, append, at);
            }
        }
        Ok(())
    }
}

const BEGUN: &str = ".at-";

fn begun_name(record: &Record, at: u64) -> String {
    format!("{}{BEGUN}{at}", record.staged)
}

/// A file is as it was left, or is a new one.
fn check_length(length: u64, left: u64) -> io::Result<u64> {
    if length == left || length == 0 { Ok(length) } else { Err(changed(length, left)) }
}

fn changed(length: u64, left: u64) -> io::Error {
    let what =
        if length > left { "it holds data that this checkpoint did not write" } else { "it was cut or replaced" };
    io::Error::other(format!("{what} (it has {length} bytes, and trq wrote {left}); undo the change, {WAY_OUT}"))
}

/// How many of the batch's first bytes the tail has right. `None` if it holds anything else, but for the zeros that a
/// power cut can leave.
fn appended_part(tail: impl Read, batch: impl Read) -> io::Result<Option<u64>> {
    let (tail, mut batch) = (BufReader::new(tail), BufReader::new(batch));
    let (mut right, mut has_hole) = (0, false);
    for found in tail.bytes() {
        let (found, Some(&wanted)) = (found?, batch.fill_buf()?.first()) else { return Ok(None) };
        batch.consume(1);
        if found != wanted && found != 0 {
            return Ok(None);
        }
        has_hole |= found != wanted;
        right += u64::from(!has_hole);
    }
    Ok(Some(right))
}
