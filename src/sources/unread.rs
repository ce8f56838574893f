//! What a reader tells `event_time` of the rows that it has yet to give, so that the watermark passes none of them.

use std::collections::BTreeSet;
use std::iter;

use crate::formats::{Limit, Morsels, Slice};
use crate::support::{IoError, clock};

/// How many rows a preview decodes in each step. The first row is nearly always enough, unless it is filtered out.
const PREVIEW_STEPS: [u64; 3] = [1, 31, 992];

/// Every split that has rows waiting. There may be thousands of files, so those are given as changes since the last time.
#[derive(Clone, Debug, Default)]
pub struct UnreadSplits {
    /// All the files that have rows waiting, if they have been listed again.
    pub listed_files: Option<Vec<u32>>,
    /// The files of the last list that have since been read to their end.
    pub finished_files: Vec<u32>,
    /// The splits with rows waiting that are no files, such as pipes and partitions.
    pub others: BTreeSet<u32>,
    /// The clock at the start of the last look for new rows, or `None` if that look failed.
    pub looked_at: Option<i64>,
}

impl UnreadSplits {
    /// For a reader that always knows what it has.
    pub(super) fn as_of_now(others: impl IntoIterator<Item = u32>) -> UnreadSplits {
        UnreadSplits { others: others.into_iter().collect(), looked_at: Some(clock()), ..UnreadSplits::default() }
    }
}

/// The first rows of a file, decoded only as far as they are asked for. `take` gives `None` where the file ends.
pub(super) fn first_rows(mut take: impl FnMut(Limit) -> Result<Option<Slice>, IoError> + Send + 'static) -> Morsels {
    let slices = PREVIEW_STEPS.into_iter().map_while(move |rows| take(Limit::Rows(rows)).transpose());
    Box::new(slices.flat_map(|slice| -> Morsels {
        match slice {
            Ok(slice) => slice.morsels,
            Err(error) => Box::new(iter::once(Err(error))),
        }
    }))
}
