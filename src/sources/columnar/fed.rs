//! Reads the Arrow batches that an embedding program feeds. Like standard input, they all go to the first partition.

use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::{RecordBatch, new_null_array};

use super::convert::convert;
use super::{Column, types};
use crate::data::{Field, Rows, quote_name};
use crate::plan::endpoint::SourceField;
use crate::plan::feed::{Feed, RecordBatches};
use crate::sources::{Input, ReadRequest, Reader, Task};
use crate::support::IoError;
use crate::support::panics;

const MORSELS_PER_TASK: usize = 4;

pub fn inspect_feed(feed: &Arc<Feed>, schema: &[Field]) -> Box<dyn Input> {
    let fields = types::fields_of([(feed.label().as_str(), feed.schema.clone())], schema);
    Box::new(Fed { feed: feed.clone(), fields, schema: schema.to_vec() })
}

struct Fed {
    feed: Arc<Feed>,
    fields: Vec<SourceField>,
    schema: Vec<Field>,
}

fn fault(feed: &Feed, message: impl ToString) -> IoError {
    IoError::BadFile { path: feed.label(), message: message.to_string() }
}

impl Input for Fed {
    fn fields(&self) -> &[SourceField] {
        &self.fields
    }

    fn files(&self) -> Vec<PathBuf> {
        Vec::new()
    }

    fn estimated_rows(&self) -> Option<u64> {
        None
    }

    fn reader(&self, request: ReadRequest) -> Result<Box<dyn Reader>, IoError> {
        let feed = self.feed.clone();
        let batches = feed.batches.lock().take();
        let batches = batches.ok_or_else(|| fault(&feed, "it was given no batches; call `Program::feed`"))?;
        let column = |&position: &usize| {
            let SourceField { field, unreadable } = &self.fields[position];
            Column {
                field: field.clone(),
                stored: (position < feed.schema.fields().len() && unreadable.is_none()).then_some(position),
                is_declared: self.schema.iter().any(|declared| declared.name == field.name),
            }
        };
        let columns = request.columns.iter().map(column).collect();
        let room = request.batch_rows.unwrap_or(u64::MAX);
        Ok(Box::new(FedReader { feed, columns, batches: batches.fuse(), unread: None, room, request }))
    }
}

struct FedReader {
    feed: Arc<Feed>,
    columns: Arc<[Column]>,
    batches: std::iter::Fuse<RecordBatches>,
    /// What is left of the record batch in hand. It has a row.
    unread: Option<RecordBatch>,
    /// How many more rows the current batch may take.
    room: u64,
    request: ReadRequest,
}

impl FedReader {
    /// Waits for a row, unless the input has ended.
    fn fill(&mut self) -> Result<(), IoError> {
        while self.unread.is_none() {
            let next = panics::catch(|| self.batches.next());
            let Some(batch) = next.map_err(|panic| fault(&self.feed, format!("its iterator {panic}")))? else { break };
            let batch = batch.map_err(|error| fault(&self.feed, error))?;
            check_fields(&self.feed, &batch)?;
            self.unread = Some(batch).filter(|batch| batch.num_rows() > 0);
        }
        Ok(())
    }
}

fn check_fields(feed: &Feed, batch: &RecordBatch) -> Result<(), IoError> {
    let (given, declared) = (batch.schema_ref().fields(), feed.schema.fields());
    let is_same = given.len() == declared.len()
        && given.iter().zip(declared).all(|(a, b)| a.name() == b.name() && a.data_type() == b.data_type());
    if is_same {
        return Ok(());
    }
    let [given, declared] = [given, declared].map(|fields| {
        fields.iter().map(|it| format!("{}: {}", quote_name(it.name()), it.data_type())).collect::<Vec<_>>().join(", ")
    });
    Err(fault(feed, format!("a batch has the fields {{{given}}}, but {{{declared}}} were declared")))
}

fn to_rows(feed: &Feed, columns: &[Column], batch: &RecordBatch) -> Result<Rows, IoError> {
    let array = |Column { field, stored, is_declared }: &Column| match stored {
        Some(position) => convert(batch.column(*position), &field.ty, *is_declared)
            .map_err(|reason| fault(feed, format!("field {}: {reason}", quote_name(&field.name)))),
        None => Ok(new_null_array(&field.ty.to_arrow(), batch.num_rows())),
    };
    Ok(Rows::new(columns.iter().map(array).collect::<Result<_, _>>()?, batch.num_rows()))
}

impl Reader for FedReader {
    fn next_task(&mut self) -> Result<Option<Task>, IoError> {
        // A full batch must not wait for the row after it.
        if self.room == 0 {
            return Ok(None);
        }
        self.fill()?;
        let Some(batch) = self.unread.take() else { return Ok(None) };
        let size = self.request.morsel_rows;
        let len = self.room.min(batch.num_rows().min(MORSELS_PER_TASK * size) as u64) as usize;
        self.room -= len as u64;
        self.unread = (len < batch.num_rows()).then(|| batch.slice(len, batch.num_rows() - len));
        let (feed, columns) = (self.feed.clone(), self.columns.clone());
        let morsel = move |start: usize| to_rows(&feed, &columns, &batch.slice(start, size.min(len - start)));
        Ok(Some(Task { partition: 0, path: self.feed.label(), morsels: Box::new((0..len).step_by(size).map(morsel)) }))
    }

    fn next_batch(&mut self) -> Result<bool, IoError> {
        self.fill()?;
        self.room = self.request.batch_rows.unwrap_or(u64::MAX);
        Ok(self.unread.is_some())
    }
}
