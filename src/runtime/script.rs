//! What the world outside has answered process 0's binder. The other processes compile from that, so they come to the same
//! plan without asking a store or sampling a file that grows.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::catalog::is_same_file;
use crate::bind::{BindError, Catalog, NamedSource, OpenedFiles};
use crate::data::Field;
use crate::kafka;
use crate::plan::endpoint::{FileSource, SourceField, Tracking};
use crate::plan::feed::Feed;
use crate::plan::kafka::TopicSource;
use crate::plan::state::{Checkpoint, State, StateSchema};
use crate::sources as read;
use crate::sources::{Files, Opened, PieceReader, Progress};
use crate::state::StateError;
use crate::support::IoError;

/// Each list is in the order of the questions.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct CatalogRecording {
    /// Whether each question got an answer. The binder goes on without some, such as the files of a query.
    pub is_answered: Vec<bool>,
    pub openings: Vec<Opening>,
    pub progress_keys: Vec<String>,
    pub schemas: Vec<Option<Schema>>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Opening {
    /// Each in words, and why it cannot be read.
    fields: Vec<(Vec<String>, Option<String>)>,
    detected: Vec<String>,
    estimated_rows: Option<u64>,
    access: Access,
}

/// How another process can read a source.
#[derive(Clone, Serialize, Deserialize)]
pub enum Access {
    None,
    Listed { files: Vec<read::ListedFile>, samples_all: bool },
    Remembered(Progress),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Schema([Vec<Vec<String>>; 3], String);

fn field_of(words: Vec<String>) -> Field {
    Field::from_words(&mut words.into_iter()).expect("process 0 is of the same release")
}

impl Opening {
    pub fn new(opened: &OpenedFiles, access: Access) -> Opening {
        let fields = opened.fields.iter().map(|it| (it.field.to_words(), it.unreadable.clone())).collect();
        Opening { fields, detected: opened.detected.clone(), estimated_rows: opened.estimated_rows, access }
    }
}

impl Schema {
    pub fn new(StateSchema { keys, values, hidden, definition }: &StateSchema) -> Schema {
        Schema([keys, values, hidden].map(|fields| fields.iter().map(Field::to_words).collect()), definition.clone())
    }
}

/// Answers from a script.
pub struct Replay {
    /// Reversed, so that the next answer is the last.
    script: CatalogRecording,
    pub inputs: Vec<Opened>,
}

const SAME_QUESTIONS: &str = "the same program asks the same questions";

impl Replay {
    pub fn new(mut script: CatalogRecording) -> Replay {
        script.is_answered.reverse();
        script.openings.reverse();
        script.progress_keys.reverse();
        script.schemas.reverse();
        Replay { script, inputs: Vec::new() }
    }

    fn next_question(&mut self) -> Result<(), BindError> {
        let is_answered = self.script.is_answered.pop().expect(SAME_QUESTIONS);
        is_answered.then_some(()).ok_or_else(|| StateError::Unreachable("process 0 could not open this".into()).into())
    }

    fn open_by(&mut self, open: impl FnOnce(Access) -> Result<Opened, IoError>) -> Result<OpenedFiles, BindError> {
        self.next_question()?;
        let Opening { fields, detected, estimated_rows, access } = self.script.openings.pop().expect(SAME_QUESTIONS);
        let fields: Vec<_> =
            fields.into_iter().map(|(words, unreadable)| SourceField { field: field_of(words), unreadable }).collect();
        let is_shareable = !matches!(access, Access::None);
        let opened = if is_shareable { open(access)? } else { Opened::Elsewhere };
        if let Opened::Whole(input) = &opened
            && input.fields() != fields
        {
            let path = input.files().first().map(|path| path.display().to_string()).unwrap_or_default();
            return Err(IoError::BadFile {
                path,
                message: "the processes find different fields here, and so would have different plans".into(),
            }
            .into());
        }
        self.inputs.push(opened);
        Ok(OpenedFiles {
            input: self.inputs.len() - 1,
            fields,
            detected,
            warnings: Vec::new(),
            estimated_rows,
            is_shareable,
        })
    }
}

impl Catalog for Replay {
    fn open(&mut self, source: &FileSource) -> Result<OpenedFiles, BindError> {
        self.open_by(|access| {
            let (Access::Listed { files, samples_all }, mut source) = (access, source.clone()) else {
                unreachable!("{SAME_QUESTIONS}")
            };
            source.options.samples_all = samples_all;
            Files::listed(&files)?.inspect(&source).map(Opened::Whole)
        })
    }

    fn open_feed(&mut self, _: &Arc<Feed>, _: &[Field]) -> Result<OpenedFiles, BindError> {
        self.open_by(|_| Ok(Opened::Elsewhere))
    }

    fn open_tracked(
        &mut self,
        source: &FileSource,
        _: &Tracking,
        _: Option<(&Checkpoint, &str)>,
    ) -> Result<OpenedFiles, BindError> {
        self.open_by(|access| {
            let Access::Remembered(fields) = access else { unreachable!("{SAME_QUESTIONS}") };
            PieceReader::new(source, &fields).map(Opened::Dealt)
        })
    }

    fn open_topic(&mut self, source: &TopicSource, _: Option<(&Checkpoint, &str)>) -> Result<OpenedFiles, BindError> {
        self.open_by(|access| {
            let Access::Remembered(fields) = access else { unreachable!("{SAME_QUESTIONS}") };
            read::inspect_topic(source, &fields, true).map(Opened::Tracked)
        })
    }

    fn check_kafka_setting(&self, name: &str, value: &str) -> Result<(), String> {
        kafka::check_setting(name, value)
    }

    fn progress_key(&mut self, _: &Checkpoint, _: NamedSource, _: &[&str]) -> Result<String, BindError> {
        self.next_question()?;
        Ok(self.script.progress_keys.pop().expect(SAME_QUESTIONS))
    }

    fn stored_schema(&mut self, _: Option<&Checkpoint>, _: &State) -> Result<Option<StateSchema>, BindError> {
        self.next_question()?;
        Ok(self.script.schemas.pop().expect(SAME_QUESTIONS).map(|Schema(fields, definition)| {
            let [keys, values, hidden] = fields.map(|fields| fields.into_iter().map(field_of).collect());
            StateSchema { keys, values, hidden, definition }
        }))
    }

    /// Process 0 has checked that.
    fn is_input(&self, _: &str) -> bool {
        false
    }

    fn is_same_file(&self, a: &str, b: &str) -> bool {
        is_same_file(a, b)
    }
}
