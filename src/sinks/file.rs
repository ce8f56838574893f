//! A file sink. A run that commits at its end replaces the file. Otherwise each batch is published by appending its
//! staged file, and then removing that.
//!
//! The file may be rotated away or emptied at any time, and the next batch then starts a new one. So before the first
//! byte is appended, the staged file is marked as **begun**, by renaming it to `STAGED.at-OFFSET`. Recovery thus knows
//! a batch that is in no file from one that may be partly in a file, and where.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Seek, SeekFrom, Write};
use std::sync::atomic::Ordering::Relaxed;

use super::record::{Append, PublishAction, SinkRecord, damaged};
use super::staging::{StagingSink, check_length, crash_point, txid_in};

const BEGUN_MARK: &str = ".at-";
const REMEDY: &str = "move the file away to start a new one, or write to another path";

impl StagingSink {
    /// Refuses a file with anything but what was published up to `last`, and gets it ready for more.
    pub fn resume_file(&self, name: &str, last: Option<&SinkRecord>) -> io::Result<()> {
        let mut file = self.open_or_create(name)?;
        let mut start = Vec::new();
        (&file).take(self.encoding.header.len() as u64 + 1).read_to_end(&mut start)?;
        // A file with no rows is empty, or holds the header or a beginning of it.
        if let Some(rest_of_header) = self.encoding.header.strip_prefix(&start[..]) {
            crash_point("sink: about to write the header")?;
            file.write_all(rest_of_header)?;
            self.sync_file(&file)?;
            crash_point("sink: wrote the header")?;
            self.sync_directory()?;
        } else {
            self.check_published(name, file.metadata()?.len(), last)?;
        }
        self.expected_length.store(file.metadata()?.len(), Relaxed);
        self.remove_begun_batches()
    }

    /// Refuses what [`StagingSink::resume_file`] would, and changes nothing. With `is_live`, the file may have any length.
    pub fn check_file(&self, name: &str, last: Option<&SinkRecord>, is_live: bool) -> io::Result<()> {
        let mut start = Vec::new();
        self.store.read_from(name, 0)?.take(self.encoding.header.len() as u64 + 1).read_to_end(&mut start)?;
        if self.encoding.header.starts_with(&start) {
            return Ok(());
        }
        match last {
            Some(last @ SinkRecord { action: PublishAction::Append(append), .. })
                if is_live || self.is_pending(last, append)? =>
            {
                self.check_format(name, append)
            }
            _ => self.check_published(name, self.store.size(name)?, last),
        }
    }

    /// It looks in the order of an append's steps, so that it cannot miss one that is under way.
    fn is_pending(&self, record: &SinkRecord, append: &Append) -> io::Result<bool> {
        for name in [record.staged.clone(), begun_name(record, append.at), begun_name(record, 0)] {
            if self.store.exists(&name)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub fn plan_append(&self, name: &str) -> io::Result<PublishAction> {
        let at = append_offset(&self.open_or_create(name)?, self.expected_length.load(Relaxed))?;
        let format = self.sink.format.name().to_owned();
        Ok(PublishAction::Append(Append { format, at, header: self.encoding.header.len() as u64 }))
    }

    pub fn append_batch(&self, name: &str, record: &SinkRecord, append: &Append) -> io::Result<()> {
        if self.store.exists(&record.staged)? {
            return self.begin_append(name, record, append);
        }
        // The append began where it was planned, or at the start of a new file.
        for at in [append.at, 0] {
            if self.store.exists(&begun_name(record, at))? {
                return self.resume_append(name, record, append, at);
            }
        }
        Ok(())
    }

    /// The file is opened anew for each batch, to notice rotation.
    pub fn open_or_create(&self, name: &str) -> io::Result<File> {
        self.store.open_to_append(name, true)
    }

    fn sync_file(&self, file: &File) -> io::Result<()> {
        if self.is_durable() { file.sync_data() } else { Ok(()) }
    }

    fn begin_append(&self, name: &str, record: &SinkRecord, append: &Append) -> io::Result<()> {
        let mut file = self.open_or_create(name)?;
        let at = append_offset(&file, append.at)?;
        crash_point("sink: opened the file")?;
        self.store.publish(&record.staged, &begun_name(record, at))?;
        crash_point("sink: marked a batch as begun")?;
        self.sync_directory()?;
        self.finish_append(&mut file, record, append, at)
    }

    fn resume_append(&self, name: &str, record: &SinkRecord, append: &Append, at: u64) -> io::Result<()> {
        match self.store.open_to_append(name, false) {
            Ok(mut file) if file.metadata()?.len() >= at => self.finish_append(&mut file, record, append, at),
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
            _ => Err(io::Error::other(format!(
                "it was moved or cut while batch {} was being appended, so it may hold some of those rows; put it \
                 back and run again, or if it is gone for good, rename {} to {} to start a new file with that batch",
                record.txid,
                self.store.display(&begun_name(record, at)),
                record.staged,
            ))),
        }
    }

    /// Keeps what is there of the batch already, so that a reader who follows the file sees each byte once.
    fn finish_append(&self, file: &mut File, record: &SinkRecord, append: &Append, at: u64) -> io::Result<()> {
        let (store, begun) = (&self.store, begun_name(record, at));
        check_length(&**store, &begun, record.length)?;
        let skipped = append.skipped_bytes(at);
        file.seek(SeekFrom::Start(at))?;
        let length = file.metadata()?.len();
        let done = appended_bytes(&mut *file, store.read_from(&begun, skipped)?)?.ok_or_else(|| changed(length, at))?;
        if at + done < length {
            file.set_len(at + done)?;
        }
        crash_point("sink: about to append")?;
        io::copy(&mut BufReader::with_capacity(1 << 20, store.read_from(&begun, skipped + done)?), file)?;
        crash_point("sink: appended a batch")?;
        self.sync_file(file)?;
        self.expected_length.store(at + record.length - skipped, Relaxed);
        crash_point("sink: synced the file")?;
        store.delete(&begun)?;
        crash_point("sink: removed a published batch")?;
        self.sync_directory()
    }

    /// No record names a batch that was begun by a run with no checkpoint, or before a reset.
    fn remove_begun_batches(&self) -> io::Result<()> {
        for name in self.store.list()? {
            if let Some((staged, _)) = name.rsplit_once(BEGUN_MARK)
                && txid_in(staged, |txid| self.staged_name(txid)).is_some()
            {
                self.store.delete(&name)?;
            }
        }
        Ok(())
    }

    /// Refuses a file of this length, with rows, unless it is what `last` left and the program's rows fit after them.
    fn check_published(&self, name: &str, length: u64, last: Option<&SinkRecord>) -> io::Result<()> {
        let Some(last) = last else {
            return Err(io::Error::other(format!("it holds data that this checkpoint did not write; {REMEDY}")));
        };
        let PublishAction::Append(append) = &last.action else { return Err(damaged()) };
        let end = append.at + last.length - append.skipped_bytes(append.at);
        // The file may have been rotated between the commit and the append, or after both.
        if ![end, last.length, append.header].contains(&length) {
            return Err(changed(length, end));
        }
        self.check_format(name, append)
    }

    fn check_format(&self, name: &str, append: &Append) -> io::Result<()> {
        let (old, new) = (&append.format, self.sink.format.name());
        if old != new {
            return Err(io::Error::other(format!("it holds {old}, and the program now writes {new}; {REMEDY}")));
        }
        self.check_header(name)
    }

    fn check_header(&self, name: &str) -> io::Result<()> {
        const MORE_SHOWN: u64 = 1000;
        let (mut wanted, mut found) = (Vec::new(), Vec::new());
        self.encoding.compression.decompress(&self.encoding.header[..])?.read_to_end(&mut wanted)?;
        if !wanted.is_empty() {
            let text = self.encoding.compression.decompress(self.store.read_from(name, 0)?)?;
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
fn append_offset(file: &File, expected: u64) -> io::Result<u64> {
    let length = file.metadata()?.len();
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
