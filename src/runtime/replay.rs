//! Compiling in a follower, from a recording of what files and stores have told the leader's binder.
//!
//! So every process comes to the same plan, without asking a store or sampling a file that grows.

use std::collections::VecDeque;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::catalog::is_same_file;
use crate::bind::{BindError, Catalog, NamedSource, OpenedFiles};
use crate::data::{Field, TimeField};
use crate::kafka;
use crate::plan::database::DatabaseSource;
use crate::plan::endpoint::{FileSource, Inference, SourceField, Tracking};
use crate::plan::feed::Feed;
use crate::plan::kafka::TopicSource;
use crate::plan::state::{Checkpoint, State, StateSchema};
use crate::sources::files::{ListedFiles, PieceReader};
use crate::sources::{self, SourceDescription, SourceHandle};
use crate::state::StateError;
use crate::support::IoError;

const SAME_QUESTIONS: &str = "the same program asks the same questions";

/// Each list is in the order of the binder's questions.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct CatalogRecording {
    /// Whether each question got an answer. The binder goes on without some, such as the files of a query.
    pub is_answered: VecDeque<bool>,
    pub sources: VecDeque<RecordedSource>,
    pub progress_keys: VecDeque<String>,
    pub schemas: VecDeque<Option<RecordedSchema>>,
}

impl CatalogRecording {
    /// The recording with a description of each source that can be shared. Only a cluster needs those, and they cost reads.
    pub fn for_followers(&self, inputs: &[SourceHandle]) -> CatalogRecording {
        let mut recording = self.clone();
        for (recorded, input) in recording.sources.iter_mut().zip(inputs) {
            if let Some(source) = input.source()
                && source.is_shareable()
            {
                recorded.description = Some(source.description());
            }
        }
        recording
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct RecordedSource {
    /// Each field as [`Field::to_words`] gives it, and why it cannot be read.
    fields: Vec<(Vec<String>, Option<String>)>,
    key_count: usize,
    time_fields: Vec<TimeField>,
    /// These two are the source's [`Inference`].
    is_former: bool,
    overrides: Vec<Vec<String>>,
    detected: Vec<String>,
    estimated_rows: Option<u64>,
    description: Option<SourceDescription>,
}

impl RecordedSource {
    pub fn new(opened: &OpenedFiles, inference: &Inference) -> RecordedSource {
        let fields = opened.fields.iter().map(|source| (source.field.to_words(), source.unreadable.clone())).collect();
        RecordedSource {
            fields,
            key_count: opened.key_count,
            time_fields: opened.time_fields.clone(),
            is_former: inference.is_former,
            overrides: inference.overrides.iter().map(Field::to_words).collect(),
            detected: opened.detected.clone(),
            estimated_rows: opened.estimated_rows,
            description: None,
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct RecordedSchema {
    /// The keys, the values and the hidden fields, each as [`Field::to_words`] gives it.
    fields: [Vec<Vec<String>>; 3],
    definition: String,
}

impl RecordedSchema {
    pub fn new(StateSchema { keys, values, hidden, definition }: &StateSchema) -> RecordedSchema {
        let fields = [keys, values, hidden].map(|fields| fields.iter().map(Field::to_words).collect());
        RecordedSchema { fields, definition: definition.clone() }
    }

    fn into_schema(self) -> StateSchema {
        let [keys, values, hidden] = self.fields.map(|fields| fields.into_iter().map(field_of).collect());
        StateSchema { keys, values, hidden, definition: self.definition }
    }
}

fn field_of(words: Vec<String>) -> Field {
    Field::from_words(&mut words.into_iter()).expect("the leader is of the same release")
}

/// A catalog that answers from a recording.
pub struct Replay {
    recording: CatalogRecording,
    pub inputs: Vec<SourceHandle>,
}

impl Replay {
    pub fn new(recording: CatalogRecording) -> Replay {
        Replay { recording, inputs: Vec::new() }
    }

    fn next_question(&mut self) -> Result<(), BindError> {
        if !self.recording.is_answered.pop_front().expect(SAME_QUESTIONS) {
            return Err(StateError::Unreachable("process 0 could not open this".into()).into());
        }
        Ok(())
    }

    fn next_source(
        &mut self,
        open: impl FnOnce(SourceDescription, Inference) -> Result<SourceHandle, IoError>,
    ) -> Result<OpenedFiles, BindError> {
        self.next_question()?;
        let RecordedSource {
            fields,
            key_count,
            time_fields,
            is_former,
            overrides,
            detected,
            estimated_rows,
            description,
        } = self.recording.sources.pop_front().expect(SAME_QUESTIONS);
        let fields: Vec<_> =
            fields.into_iter().map(|(words, unreadable)| SourceField { field: field_of(words), unreadable }).collect();
        let inference = Inference { is_former, overrides: overrides.into_iter().map(field_of).collect() };
        let is_shareable = description.is_some();
        let handle = match description {
            Some(description) => open(description, inference)?,
            None => SourceHandle::Elsewhere,
        };
        if let Some(source) = handle.source()
            && let Some(files) = source.listed_files()
            && source.fields() != fields
        {
            let message = "the processes find different fields here, and so would have different plans".into();
            return Err(IoError::BadFile { path: files[0].into(), message }.into());
        }
        let input = self.inputs.len();
        self.inputs.push(handle);
        let (warnings, is_sampled) = (Vec::new(), true);
        Ok(OpenedFiles {
            input,
            fields,
            key_count,
            time_fields,
            detected,
            warnings,
            estimated_rows,
            is_shareable,
            is_sampled,
        })
    }
}

impl Catalog for Replay {
    fn open(&mut self, source: &FileSource) -> Result<OpenedFiles, BindError> {
        self.next_source(|description, inference| {
            let SourceDescription::Files { files, samples_all } = description else { unreachable!("{SAME_QUESTIONS}") };
            let mut source = source.clone();
            source.options.samples_all = samples_all;
            source.options.inference = inference;
            Ok(SourceHandle::Open(Box::new(ListedFiles::open(&source, ListedFiles::find_again(&files)?)?)))
        })
    }

    fn open_feed(&mut self, _: &Arc<Feed>, _: &[Field]) -> Result<OpenedFiles, BindError> {
        self.next_source(|_, _| Ok(SourceHandle::Elsewhere))
    }

    fn open_database(&mut self, _: &DatabaseSource) -> Result<OpenedFiles, BindError> {
        self.next_source(|_, _| Ok(SourceHandle::Elsewhere))
    }

    fn open_tracked(
        &mut self,
        source: &FileSource,
        _: &Tracking,
        _: Option<(&Checkpoint, &str)>,
    ) -> Result<OpenedFiles, BindError> {
        self.next_source(|description, _| {
            let SourceDescription::Fields(fields) = description else { unreachable!("{SAME_QUESTIONS}") };
            PieceReader::new(source, &fields).map(SourceHandle::Pieces)
        })
    }

    fn open_topic(&mut self, source: &TopicSource, _: Option<(&Checkpoint, &str)>) -> Result<OpenedFiles, BindError> {
        self.next_source(|description, _| {
            let SourceDescription::Fields(fields) = description else { unreachable!("{SAME_QUESTIONS}") };
            sources::kafka::open_topic(source, &fields, None).map(SourceHandle::Open)
        })
    }

    fn check_kafka_setting(&self, name: &str, value: &str) -> Result<(), String> {
        kafka::check_setting(name, value)
    }

    fn progress_key(&mut self, _: &Checkpoint, _: NamedSource, _: &[&str]) -> Result<String, BindError> {
        self.next_question()?;
        Ok(self.recording.progress_keys.pop_front().expect(SAME_QUESTIONS))
    }

    fn stored_schema(&mut self, _: Option<&Checkpoint>, _: &State) -> Result<Option<StateSchema>, BindError> {
        self.next_question()?;
        Ok(self.recording.schemas.pop_front().expect(SAME_QUESTIONS).map(RecordedSchema::into_schema))
    }

    /// The leader has already refused a sink that would overwrite an input.
    fn is_input(&self, _: &str) -> bool {
        false
    }

    fn is_same_file(&self, a: &str, b: &str) -> bool {
        is_same_file(a, b)
    }
}
