//! The hidden files at the top of a sink's directory, and the steps that turn them into visible files exactly once.
//!
//! | Name | Holds |
//! | --- | --- |
//! | `.TXID.csv.N.staged` | A whole file for one folder |
//! | `.TXID.csv.ID-N.staged` | The same, from a follower |
//! | `.TXID.csv.manifest` | Where each of those goes |
//! | `.TXID.csv.segment` | The rows of one batch, until they are rolled |
//!
//! The format's extension is in each name, since sinks of two formats may share a directory.
//!
//! A manifest or a segment counts once its txid is committed. To **roll** is to make files and a manifest of all committed
//! segments, under the last one's txid. That needs no commit of its own: the manifest appears in one step, and from then on
//! it stands for those segments. These names and contents are a stored format.

use std::collections::{BTreeSet, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::sync::Arc;

use arrow::buffer::Buffer;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::layout::{FolderRows, Layout, RowsByFolder};
use crate::compute::ipc;
use crate::data::Rows;
use crate::formats::hive;
use crate::sinks::CommitMode;
use crate::sinks::directory::{foreign_file, publish_once, published_txid};
use crate::sinks::record::{PublishAction, SinkRecord};
use crate::sinks::staging::{TXID_DIGITS, crash_point, stage_as};
use crate::storage::output::{ObjectWriter, OutputStore, StagedObject, is_object_name};

pub const MANIFEST: &str = "manifest";
pub const SEGMENT: &str = "segment";
const STAGED: &str = "staged";

#[derive(Serialize, Deserialize)]
pub struct StagedFile {
    staged: String,
    length: u64,
    /// Below the sink's directory, as in `day=1/00000000000000000007.csv`.
    to: String,
}

pub struct StagingArea {
    pub store: Arc<dyn OutputStore>,
    extension: &'static str,
    mode: CommitMode,
}

/// The names of one batch's files sort by their processes.
pub fn published_name(folder: &FolderRows, txid: u64, process: usize, layout: &Layout) -> String {
    let of_follower = if process == 0 { String::new() } else { format!("_{process:04}") };
    format!("{}{txid:0TXID_DIGITS$}{of_follower}.{}", folder.name, layout.extension)
}

/// A follower's staged file, which the leader removes unless it has published it.
struct AdoptedFile {
    store: Arc<dyn OutputStore>,
    name: String,
}

impl StagedObject for AdoptedFile {
    fn name(&self) -> &str {
        &self.name
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }

    fn keep(self: Box<Self>) {
        std::mem::forget(self);
    }
}

impl Drop for AdoptedFile {
    fn drop(&mut self) {
        let _ = self.store.delete(&self.name);
    }
}

/// The txid that a name starts with, and what follows its dot.
fn split_txid(name: &str) -> Option<(u64, &str)> {
    let (digits, rest) = name.split_once('.').filter(|(digits, _)| digits.len() == TXID_DIGITS)?;
    Some((digits.parse().ok()?, rest))
}

/// Each piece of a segment is Arrow IPC, after its length.
pub fn append_to_segment(out: &mut ObjectWriter, rows: &Rows) -> io::Result<()> {
    let bytes = ipc::encode(rows).map_err(io::Error::other)?;
    out.write_all(&(bytes.len() as u64).to_le_bytes())?;
    out.write_all(&bytes)
}

impl StagingArea {
    pub fn new(store: Arc<dyn OutputStore>, extension: &'static str, mode: CommitMode) -> StagingArea {
        StagingArea { store, extension, mode }
    }

    fn is_durable(&self) -> bool {
        self.mode == CommitMode::Checkpointed
    }

    pub fn hidden_name(&self, txid: u64, kind: &str) -> String {
        format!(".{txid:0TXID_DIGITS$}.{}.{kind}", self.extension)
    }

    pub fn create(&self) -> io::Result<()> {
        self.store.create_directory(self.is_durable())
    }

    pub fn sync(&self) -> io::Result<()> {
        if self.is_durable() { self.store.sync() } else { Ok(()) }
    }

    pub fn start(&self, name: &str) -> io::Result<(Box<dyn StagedObject>, ObjectWriter)> {
        stage_as(&*self.store, name, name)
    }

    /// From now on only recovery removes it.
    pub fn keep(&self, staged: Box<dyn StagedObject>) -> io::Result<()> {
        if self.is_durable() {
            staged.sync()?;
        }
        staged.keep();
        Ok(())
    }

    /// What stands in a file's way is refused now, before anything is committed.
    pub fn stage_files(
        &self,
        txid: u64,
        rows: RowsByFolder,
        process: usize,
        layout: &Layout,
    ) -> io::Result<Vec<StagedFile>> {
        // A follower that was taken for dead may yet write, and must not do so under the names of its successor.
        let writer = if process == 0 { String::new() } else { format!("{:016x}-", RandomState::new().hash_one(())) };
        let stage = |(number, folder): (usize, FolderRows)| {
            let name = self.hidden_name(txid, &format!("{writer}{number}.{STAGED}"));
            let to = published_name(&folder, txid, process, layout);
            if self.mode != CommitMode::AtEnd && self.store.exists(&to)? {
                return Err(foreign_file(&to));
            }
            let (staged, out) = self.start(&name)?;
            folder.write(layout, out)?;
            let length = self.store.size(&name)?;
            // The leader must find a follower's file even with no checkpoint, and a bucket has it only once it is synced.
            if process > 0 && !self.is_durable() {
                staged.sync()?;
            }
            self.keep(staged)?;
            Ok(StagedFile { staged: name, length, to })
        };
        self.create()?;
        rows.into_folders().into_par_iter().enumerate().map(stage).collect()
    }

    pub fn check_is_here(&self, file: &StagedFile) -> io::Result<()> {
        if self.store.size(&file.staged).ok() == Some(file.length) {
            return Ok(());
        }
        Err(io::Error::other(
            "process 0 does not see the files of the others; `--shared-sinks` needs one directory for all",
        ))
    }

    /// Gives a follower's file as a temporary one, with the name that it will have.
    pub fn adopt(&self, file: StagedFile) -> (Box<dyn StagedObject>, String) {
        (Box::new(AdoptedFile { store: self.store.clone(), name: file.staged }), file.to)
    }

    /// With no checkpoint there is no recovery to remove what the followers of a failed run had staged.
    pub fn clear_files_of_followers(&self) -> io::Result<()> {
        for name in self.store.list()? {
            let kind = name.strip_prefix('.').and_then(split_txid).map(|(_, kind)| kind);
            if kind.is_some_and(|kind| kind.contains('-') && kind.ends_with(STAGED)) {
                self.store.delete(&name)?;
            }
        }
        Ok(())
    }

    pub fn write_manifest(&self, txid: u64, files: &[StagedFile]) -> io::Result<()> {
        let unfinished = self.hidden_name(txid, &format!("{MANIFEST}.{STAGED}"));
        let (staged, mut out) = self.start(&unfinished)?;
        out.write_all(&serde_json::to_vec(files)?)?;
        drop(out);
        self.keep(staged)?;
        self.sync()?;
        crash_point("sink: staged the files of a manifest")?;
        self.store.publish(&unfinished, &self.hidden_name(txid, MANIFEST))?;
        self.sync()?;
        crash_point("sink: wrote a manifest")
    }

    /// Moves a manifest's files to their folders, and removes the segments that they were made of. It may be repeated.
    pub fn publish_manifest(&self, txid: u64, segments: &[u64]) -> io::Result<()> {
        let name = self.hidden_name(txid, MANIFEST);
        if !self.store.exists(&name)? {
            return Ok(());
        }
        let files: Option<Vec<StagedFile>> =
            serde_json::from_reader(BufReader::new(self.store.read_from(&name, 0)?)).ok();
        let is_inside = |file: &StagedFile| is_object_name(&file.staged) && file.to.split('/').all(is_object_name);
        let files = files.filter(|files| files.iter().all(is_inside)).ok_or_else(|| self.damaged(&name))?;
        for file in files {
            let folder = self.folder_of(&file.to);
            folder.create_directory(self.is_durable())?;
            publish_once(&*self.store, &file.staged, file.length, &file.to)?;
            if self.is_durable() {
                folder.sync()?;
            }
        }
        for &segment in segments {
            self.store.delete(&self.hidden_name(segment, SEGMENT))?;
            crash_point("sink: removed a rolled segment")?;
        }
        self.sync()?;
        self.store.delete(&name)?;
        crash_point("sink: removed a manifest")
    }

    pub fn folder_of(&self, file: &str) -> Arc<dyn OutputStore> {
        file.rsplit_once('/').map_or_else(|| self.store.clone(), |(folder, _)| self.store.folder(folder))
    }

    /// The segments are committed, and in order.
    pub fn roll(&self, segments: &[u64], layout: &Layout) -> io::Result<()> {
        let Some(&txid) = segments.last() else { return Ok(()) };
        let mut rows = RowsByFolder::new(layout);
        for &segment in segments {
            self.read_segment(&self.hidden_name(segment, SEGMENT), |piece| rows.push(layout, &piece))?;
        }
        self.write_manifest(txid, &self.stage_files(txid, rows, 0, layout)?)?;
        self.publish_manifest(txid, segments)
    }

    fn read_segment(&self, name: &str, mut take: impl FnMut(Rows) -> io::Result<()>) -> io::Result<()> {
        let mut input = match self.store.read_from(name, 0) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Err(self.damaged(name)),
            input => BufReader::new(input?),
        };
        while !input.fill_buf()?.is_empty() {
            let (mut length, mut bytes) = ([0; 8], Vec::new());
            input.read_exact(&mut length)?;
            input.by_ref().take(u64::from_le_bytes(length)).read_to_end(&mut bytes)?;
            take(ipc::decode(Buffer::from_vec(bytes)).map_err(|_| self.damaged(name))?)?;
        }
        Ok(())
    }

    fn damaged(&self, name: &str) -> io::Error {
        let file = self.store.display(name);
        io::Error::other(format!("{file} is damaged or gone, and committed rows depend on it; restore that file"))
    }

    /// Publishes all that was committed up to `last`, rolled or not, and removes the rest.
    ///
    /// Rolling at once means that a run which has lost its lock could only make the very same files.
    pub fn recover(&self, last: Option<&SinkRecord>) -> io::Result<()> {
        let Some(SinkRecord { txid, action: PublishAction::Folders(stored), .. }) = last else {
            return self.settle(None).map(drop);
        };
        // The sink may have had another format.
        let layout = Layout::load(stored)?;
        let earlier = StagingArea { store: self.store.clone(), extension: layout.extension, ..*self };
        earlier.roll(&earlier.settle(Some(*txid))?, &layout)?;
        if earlier.extension != self.extension {
            self.settle(None)?;
        }
        Ok(())
    }

    /// Publishes the committed manifests, removes what is not committed, and gives the segments that are left.
    fn settle(&self, last_txid: Option<u64>) -> io::Result<Vec<u64>> {
        let is_committed = |txid: &u64| Some(*txid) <= last_txid;
        let names = self.store.list()?;
        let hidden = || {
            names.iter().filter_map(|name| {
                let (txid, rest) = split_txid(name.strip_prefix('.')?)?;
                Some((name, (txid, rest.strip_prefix(self.extension)?.strip_prefix('.')?)))
            })
        };
        let committed = |wanted: &str| -> BTreeSet<u64> {
            hidden().filter(|(_, (_, kind))| *kind == wanted).map(|(_, (txid, _))| txid).filter(is_committed).collect()
        };
        let mut segments = committed(SEGMENT);
        for txid in committed(MANIFEST) {
            let rolled: Vec<u64> = segments.range(..=txid).copied().collect();
            self.publish_manifest(txid, &rolled)?;
            segments.retain(|&segment| segment > txid);
        }
        for (name, (txid, kind)) in hidden() {
            let is_uncommitted = [MANIFEST, SEGMENT].contains(&kind) && !is_committed(&txid);
            if (is_uncommitted || kind.ends_with(STAGED)) && self.store.exists(name)? {
                self.store.delete(name)?;
                crash_point("sink: removed an uncommitted batch")?;
            }
        }
        Ok(Vec::from_iter(segments))
    }

    /// Refuses the file of any batch after `last`.
    pub fn check_published(&self, layout: &Layout, last: Option<&SinkRecord>) -> io::Result<()> {
        let mut files = published_files(&*self.store, "", layout)?.into_iter();
        match files.find(|(_, txid)| last.is_none_or(|last| *txid > last.txid)) {
            Some((name, _)) => Err(foreign_file(&name)),
            None => Ok(()),
        }
    }

    /// Removes what earlier runs published, and the folders that this leaves empty. Other names are not trq's.
    pub fn clear_published(&self, layout: &Layout, kept: &HashSet<&str>) -> io::Result<()> {
        for (name, _) in published_files(&*self.store, "", layout)? {
            if !kept.contains(name.as_str()) {
                self.store.delete(&name)?;
                for (end, _) in name.rmatch_indices('/') {
                    self.store.folder(&name[..end]).remove_if_empty();
                }
            }
        }
        Ok(())
    }
}

/// The files that are named as this sink names them, here and in any `key=value` folders that it might make, each with its txid.
fn published_files(folder: &dyn OutputStore, prefix: &str, layout: &Layout) -> io::Result<Vec<(String, u64)>> {
    let names = match folder.list() {
        Err(error) if crate::storage::is_absent(&error) => Vec::new(),
        names => names?,
    };
    let mut files = Vec::new();
    for name in names {
        if layout.has_keys() && hive::parse(name.as_ref()).is_some() {
            files.extend(published_files(&*folder.folder(&name), &format!("{prefix}{name}/"), layout)?);
        } else if let Some(txid) = published_txid(&name, layout.extension) {
            files.push((format!("{prefix}{name}"), txid));
        }
    }
    Ok(files)
}
