//! A directory sink with `partition_by:` or `roll:`, or one that several processes share, where a batch is not just one file.
//!
//! `layout` sorts rows into folders, and `staging_area` publishes many files as one. Which way a batch goes depends on the run:
//!
//! | The run | At the end of a batch | After its commit |
//! | --- | --- | --- |
//! | commits at its end | Its rows become temporary files, unless `roll:` waits for more. | |
//! | commits each batch | They become staged files. | The files are published. |
//! | commits each batch, with `roll:` | They are a segment. | Segments are rolled once they are due, and when the run ends. |
//!
//! A follower only stages files. It hands their names to the leader, which treats them as its own from then on.

mod layout;
mod staging_area;

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use rayon::prelude::*;

use self::layout::{FolderRows, RowsByFolder};
pub use self::layout::{Layout, StoredLayout};
use self::staging_area::{MANIFEST, SEGMENT, append_to_segment, published_name};
pub use self::staging_area::{StagedFile, StagingArea};
use super::directory::publish_once;
use super::record::{PublishAction, SinkRecord};
use super::staging::{check_is_staged, crash_point, in_sink};
use super::{CommitMode, OpenSink, Publisher, SinkCheckpoint, SinkWriter};
use crate::compute::footprint;
use crate::data::{Field, Rows};
use crate::formats::write::EncodedRows;
use crate::plan::endpoint::{FileSink, Roll};
use crate::storage::output::{self, ObjectWriter, OutputLocation, OutputStore, StagedObject, normalize};
use crate::support::IoError;

pub struct FolderSink {
    name: String,
    layout: Layout,
    roll: Option<Roll>,
    mode: CommitMode,
    area: StagingArea,
    /// The index of this process.
    process: usize,
    files_for_leader: Mutex<Vec<StagedFile>>,
    current: Mutex<Option<OpenBatch>>,
    /// By txid, until they are staged.
    finished: Mutex<BTreeMap<u64, FinishedBatch>>,
    /// Of a run that commits at its end, each with the name that it will have.
    temporary_files: Mutex<Vec<(Box<dyn StagedObject>, String)>>,
    unrolled: Mutex<Unrolled>,
}

enum OpenBatch {
    /// With the txid of the last rows.
    Sorted(u64, Box<RowsByFolder>),
    Segment(Segment, ObjectWriter),
}

enum FinishedBatch {
    Files(Vec<StagedFile>),
    Segment(Segment),
}

struct Segment {
    staged: Box<dyn StagedObject>,
    /// Of its rows in memory.
    bytes: usize,
}

/// The committed segments.
#[derive(Default)]
struct Unrolled {
    txids: Vec<u64>,
    bytes: usize,
    since: Option<Instant>,
    /// The bytes of the segment that is being committed.
    staged_bytes: usize,
}

/// Publishes the rows that a run which was killed had gathered for a sink that the program no longer has.
pub fn roll_former_sink(name: &str, record: &str) -> Result<(), IoError> {
    let Ok(last) = SinkRecord::parse(record) else { return Ok(()) };
    let PublishAction::Folders(layout) = &last.action else { return Ok(()) };
    if !last.staged.ends_with(SEGMENT) {
        return Ok(());
    }
    let Ok(OutputLocation::Directory(store)) = output::locate(name) else { return Ok(()) };
    // The directory may be long gone.
    if store.size(&last.staged).ok() != Some(last.length) {
        return Ok(());
    }
    in_sink(name, || {
        StagingArea::new(store, Layout::load(layout)?.extension, CommitMode::Checkpointed).recover(Some(&last))
    })
}

impl FolderSink {
    pub fn open(
        sink: &FileSink,
        fields: &[Field],
        store: Arc<dyn OutputStore>,
        mode: CommitMode,
        process: usize,
    ) -> io::Result<OpenSink> {
        let sink = Arc::new(FolderSink {
            name: normalize(&sink.path),
            layout: Layout::new(sink, fields)?,
            roll: sink.roll,
            mode,
            area: StagingArea::new(store, sink.format.properties().extension, mode),
            process,
            files_for_leader: Mutex::default(),
            current: Mutex::default(),
            finished: Mutex::default(),
            temporary_files: Mutex::default(),
            unrolled: Mutex::default(),
        });
        if process > 0 {
            return Ok(OpenSink { writer: Box::new(sink), publisher: None });
        }
        if mode != CommitMode::AtEnd {
            return Ok(OpenSink { writer: Box::new(sink.clone()), publisher: Some(sink) });
        }
        sink.area.store.stage_directory()?;
        Ok(OpenSink { writer: Box::new(sink), publisher: None })
    }

    fn writes_segments(&self) -> bool {
        self.roll.is_some() && self.mode != CommitMode::AtEnd
    }

    fn start_batch(&self, txid: u64) -> io::Result<OpenBatch> {
        if !self.writes_segments() {
            return Ok(OpenBatch::Sorted(txid, Box::new(RowsByFolder::new(&self.layout))));
        }
        self.area.create()?;
        let (staged, out) = self.area.start(&self.area.hidden_name(txid, SEGMENT))?;
        Ok(OpenBatch::Segment(Segment { staged, bytes: 0 }, out))
    }

    fn write_temporary_files(&self, txid: u64, rows: RowsByFolder) -> io::Result<()> {
        let write = |folder: FolderRows| {
            let name = published_name(&folder, txid, 0, &self.layout);
            let (staged, out) = self.area.store.stage(&name, None)?;
            folder.write(&self.layout, out)?;
            Ok((staged, name))
        };
        let files: Vec<_> = rows.into_folders().into_par_iter().map(write).collect::<io::Result<_>>()?;
        self.temporary_files.lock().extend(files);
        Ok(())
    }

    fn publish_temporary_files(&self) -> io::Result<()> {
        let files = self.temporary_files.lock();
        let names: Vec<(&str, &str)> = files.iter().map(|(staged, name)| (staged.name(), name.as_str())).collect();
        self.area.create()?;
        names.par_iter().try_for_each(|(staged, name)| {
            self.area.folder_of(name).create_directory(false)?;
            self.area.store.publish(staged, name)
        })?;
        self.area.clear_files_of_followers()?;
        self.area.clear_published(&self.layout, &names.iter().map(|(_, name)| *name).collect())
    }

    fn roll_now(&self) -> io::Result<()> {
        let txids = {
            let mut unrolled = self.unrolled.lock();
            (unrolled.bytes, unrolled.since) = (0, None);
            std::mem::take(&mut unrolled.txids)
        };
        self.area.roll(&txids, &self.layout)
    }
}

impl SinkWriter for Arc<FolderSink> {
    fn encode(&self, rows: Rows) -> Result<EncodedRows, IoError> {
        if self.writes_segments() {
            in_sink(&self.name, || self.layout.check(&rows))?;
        }
        Ok(EncodedRows::Rows(footprint::compact_rows(&rows)))
    }

    fn write(&self, txid: u64, encoded: EncodedRows) -> Result<(), IoError> {
        if encoded.is_empty() {
            return Ok(());
        }
        let (rows, mut current) = (encoded.into_rows(), self.current.lock());
        in_sink(&self.name, || {
            let batch = match &mut *current {
                Some(batch) => batch,
                unstarted => unstarted.insert(self.start_batch(txid)?),
            };
            match batch {
                OpenBatch::Sorted(last_txid, sorted) => {
                    *last_txid = txid;
                    sorted.push(&self.layout, &rows)
                }
                OpenBatch::Segment(segment, out) => {
                    segment.bytes += footprint::used_bytes_of_rows(&rows);
                    append_to_segment(out, &rows)
                }
            }
        })
    }

    fn end_batch(&self, txid: u64) -> Result<(), IoError> {
        let waits_for_more = |batch: &OpenBatch| match (batch, self.roll) {
            (OpenBatch::Sorted(_, sorted), Some(Roll::AtBytes(bytes))) => sorted.bytes < bytes,
            (OpenBatch::Sorted(..), Some(Roll::After(_))) => true,
            _ => false,
        };
        let Some(batch) = self.current.lock().take_if(|batch| !waits_for_more(batch)) else { return Ok(()) };
        in_sink(&self.name, || {
            let finished = match batch {
                OpenBatch::Sorted(_, rows) if self.process > 0 => {
                    *self.files_for_leader.lock() = self.area.stage_files(txid, *rows, self.process, &self.layout)?;
                    return self.area.sync();
                }
                OpenBatch::Sorted(_, rows) if self.mode == CommitMode::AtEnd => {
                    return self.write_temporary_files(txid, *rows);
                }
                OpenBatch::Sorted(_, rows) => {
                    FinishedBatch::Files(self.area.stage_files(txid, *rows, 0, &self.layout)?)
                }
                OpenBatch::Segment(segment, _) => FinishedBatch::Segment(segment),
            };
            self.finished.lock().insert(txid, finished);
            Ok(())
        })
    }

    fn take_files_for_leader(&self) -> Vec<StagedFile> {
        std::mem::take(&mut *self.files_for_leader.lock())
    }

    fn add_files_of_follower(&self, txid: u64, files: Vec<StagedFile>) -> Result<(), IoError> {
        in_sink(&self.name, || files.iter().try_for_each(|file| self.area.check_is_here(file)))?;
        if self.mode == CommitMode::AtEnd {
            self.temporary_files.lock().extend(files.into_iter().map(|file| self.area.adopt(file)));
        } else if !files.is_empty()
            && let FinishedBatch::Files(all) =
                self.finished.lock().entry(txid).or_insert(FinishedBatch::Files(Vec::new()))
        {
            all.extend(files);
        }
        Ok(())
    }

    fn roll(&self, is_ending: bool) -> Result<Option<Instant>, IoError> {
        let Unrolled { bytes, since, .. } = *self.unrolled.lock();
        let due = match self.roll {
            _ if is_ending => since,
            Some(Roll::After(time)) => since.and_then(|since| since.checked_add(time)),
            Some(Roll::AtBytes(most)) if bytes >= most => since,
            _ => None,
        };
        if due.is_none_or(|due| due > Instant::now()) {
            return Ok(due);
        }
        in_sink(&self.name, || self.roll_now())?;
        Ok(None)
    }

    fn finish(&self) -> Result<(), IoError> {
        let Some(OpenBatch::Sorted(txid, rows)) = self.current.lock().take() else { return Ok(()) };
        in_sink(&self.name, || self.write_temporary_files(txid, *rows))
    }

    fn publish(&self) -> Result<(), IoError> {
        if self.mode == CommitMode::AtEnd { in_sink(&self.name, || self.publish_temporary_files()) } else { Ok(()) }
    }
}

impl Publisher for FolderSink {
    fn name(&self) -> &str {
        &self.name
    }

    fn recover(&self, committed: Option<&str>, _: Option<SinkCheckpoint>) -> Result<(), IoError> {
        in_sink(&self.name, || {
            let last = committed.map(SinkRecord::parse).transpose()?;
            self.area.create()?;
            if self.mode == CommitMode::EachBatch {
                self.area.clear_published(&self.layout, &HashSet::new())?;
            }
            // Before any removal: if the sink is another checkpoint's, so are the staged files.
            self.area.check_published(&self.layout, last.as_ref())?;
            // The sink was a plain directory.
            if let Some(SinkRecord { staged, length, action: PublishAction::Rename { to }, .. }) = &last {
                publish_once(&*self.area.store, staged, *length, to)?;
            }
            self.area.recover(last.as_ref())
        })
    }

    fn check(&self, committed: Option<&str>, _: &SinkCheckpoint, is_live: bool) -> Result<(), IoError> {
        if is_live {
            return Ok(());
        }
        in_sink(&self.name, || {
            self.area.check_published(&self.layout, committed.map(SinkRecord::parse).transpose()?.as_ref())
        })
    }

    fn stage(&self, txid: u64) -> Result<Option<String>, IoError> {
        let Some(batch) = self.finished.lock().remove(&txid) else { return Ok(None) };
        in_sink(&self.name, || {
            let staged = match batch {
                FinishedBatch::Files(files) => {
                    self.area.write_manifest(txid, &files)?;
                    self.area.hidden_name(txid, MANIFEST)
                }
                FinishedBatch::Segment(Segment { staged, bytes }) => {
                    check_is_staged(&*self.area.store, staged.name())?;
                    self.area.keep(staged)?;
                    self.area.sync()?;
                    self.unrolled.lock().staged_bytes = bytes;
                    self.area.hidden_name(txid, SEGMENT)
                }
            };
            let (length, action) = (self.area.store.size(&staged)?, PublishAction::Folders(self.layout.stored.clone()));
            crash_point("sink: staged a batch")?;
            Ok(Some(serde_json::to_string(&SinkRecord { txid, staged, length, action })?))
        })
    }

    fn publish(&self, record: &str) -> Result<(), IoError> {
        in_sink(&self.name, || {
            let txid = SinkRecord::parse(record)?.txid;
            if !self.writes_segments() {
                return self.area.publish_manifest(txid, &[]);
            }
            let mut unrolled = self.unrolled.lock();
            if unrolled.txids.last() != Some(&txid) {
                unrolled.txids.push(txid);
                unrolled.bytes += std::mem::take(&mut unrolled.staged_bytes);
                unrolled.since.get_or_insert_with(Instant::now);
            }
            Ok(())
        })
    }
}
