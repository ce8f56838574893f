//! The Arrow batches that an embedding program feeds. They are read as an Arrow stream on standard input would be.

use std::iter;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::Fields;

use super::files::ListedFiles;
use crate::data::{Field, quote_name};
use crate::formats::columnar::{self, Failure, Part, Parts, Table};
use crate::plan::feed::{Feed, RecordBatches};
use crate::storage::InputFile;
use crate::support::{IoError, panics};

/// A large record batch is cut into parts of this many rows, so that all threads convert it.
const PART_ROWS: usize = 32 << 10;

pub fn open_feed(feed: &Arc<Feed>, schema: &[Field]) -> ListedFiles {
    let file = Arc::new(InputFile::named(feed.label()));
    let fed = feed.clone();
    let table =
        Arc::new(Table::new(&file, "Arrow", feed.schema.clone(), Box::new(move |columns| parts(&fed, columns))));
    ListedFiles::new(vec![file], columnar::infer(vec![table], schema, false))
}

fn parts(feed: &Arc<Feed>, columns: &[usize]) -> Result<Parts, Failure> {
    let (feed, columns) = (feed.clone(), columns.to_vec());
    let batches = feed.batches.lock().take();
    let mut batches = batches.ok_or_else(|| feed_error(&feed, "it was given no batches; call `Program::feed`"))?;
    let mut unread = RecordBatch::new_empty(feed.schema.clone());
    let mut next_part = move || -> Result<Option<Arc<dyn Part>>, Failure> {
        if unread.num_rows() == 0 {
            let Some(batch) = next_batch(&feed, &mut batches)? else { return Ok(None) };
            unread = batch.project(&columns)?;
        }
        let part = unread.slice(0, unread.num_rows().min(PART_ROWS));
        unread = unread.slice(part.num_rows(), unread.num_rows() - part.num_rows());
        Ok(Some(Arc::new(part)))
    };
    Ok(Box::new(iter::from_fn(move || next_part().transpose())))
}

fn feed_error(feed: &Feed, message: impl ToString) -> IoError {
    IoError::BadFile { path: feed.label(), message: message.to_string() }
}

fn next_batch(feed: &Feed, batches: &mut RecordBatches) -> Result<Option<RecordBatch>, IoError> {
    let next = panics::catch(|| batches.next()).map_err(|panic| feed_error(feed, format!("its iterator {panic}")))?;
    let Some(batch) = next.transpose().map_err(|error| feed_error(feed, error))? else { return Ok(None) };
    let (given, declared) = (batch.schema_ref().fields(), feed.schema.fields());
    let is_as_declared = given.len() == declared.len()
        && given.iter().zip(declared).all(|(a, b)| a.name() == b.name() && a.data_type() == b.data_type());
    if !is_as_declared {
        let (given, declared) = (describe(given), describe(declared));
        return Err(feed_error(feed, format!("a batch has the fields {{{given}}}, but {{{declared}}} were declared")));
    }
    Ok(Some(batch))
}

fn describe(fields: &Fields) -> String {
    let fields = fields.iter().map(|field| format!("{}: {}", quote_name(field.name()), field.data_type()));
    fields.collect::<Vec<_>>().join(", ")
}
