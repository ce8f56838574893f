//! What the binder needs to know of the world outside the program.

use std::sync::Arc;

use super::BindError;
use crate::data::{Field, TimeField};
use crate::plan::database::DatabaseSource;
use crate::plan::endpoint::{FileSource, SourceField, Tracking};
use crate::plan::feed::Feed;
use crate::plan::kafka::TopicSource;
use crate::plan::state::{Checkpoint, State, StateSchema};
use crate::support::diagnostic::Diagnostic;

/// Answers the binder's questions about sources and stores. The binder passes its errors on without looking into them.
pub trait Catalog {
    /// Opens a source that is read once, from its start.
    fn open(&mut self, source: &FileSource) -> Result<OpenedFiles, BindError>;

    /// Opens a source whose batches an embedding program supplies.
    fn open_feed(&mut self, feed: &Arc<Feed>, schema: &[Field]) -> Result<OpenedFiles, BindError>;

    fn open_database(&mut self, source: &DatabaseSource) -> Result<OpenedFiles, BindError>;

    /// Opens a source that is followed, or whose progress a checkpoint keeps under a key.
    fn open_tracked(
        &mut self,
        source: &FileSource,
        tracking: &Tracking,
        kept: Option<(&Checkpoint, &str)>,
    ) -> Result<OpenedFiles, BindError>;

    fn open_topic(&mut self, source: &TopicSource, kept: Option<(&Checkpoint, &str)>)
    -> Result<OpenedFiles, BindError>;

    /// The error says what is wrong with this setting of the client.
    fn check_kafka_setting(&self, name: &str, value: &str) -> Result<(), String>;

    /// The key of a source's progress. `all` names the program's sources.
    fn progress_key(&mut self, checkpoint: &Checkpoint, source: NamedSource, all: &[&str])
    -> Result<String, BindError>;

    /// `None` if the state is not stored yet.
    fn stored_schema(
        &mut self,
        checkpoint: Option<&Checkpoint>,
        state: &State,
    ) -> Result<Option<StateSchema>, BindError>;

    /// Whether writing to this path would replace or feed a source that has been opened.
    fn is_input(&self, path: &str) -> bool;

    /// Whether two paths name one file, which need not exist.
    fn is_same_file(&self, a: &str, b: &str) -> bool;
}

/// What the catalog has learned by opening a source.
pub struct OpenedFiles {
    /// The number by which the plan names the source.
    pub input: usize,
    pub fields: Vec<SourceField>,
    /// How many of those, at their end, are the keys of folders.
    pub key_count: usize,
    pub time_fields: Vec<TimeField>,
    pub detected: Vec<String>,
    pub warnings: Vec<Diagnostic>,
    pub estimated_rows: Option<u64>,
    pub is_shareable: bool,
    /// If not, as for a topic in an editor, it may have more fields than these.
    pub is_sampled: bool,
}

/// What a checkpoint knows a source by. It is stored.
#[derive(Clone, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct NamedSource {
    /// The empty text if it has none.
    pub name: String,
    /// The word that it is written with, such as `csv`.
    pub kind: String,
    pub label: String,
}
