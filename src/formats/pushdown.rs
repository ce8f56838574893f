//! What a scan of Parquet is told besides its conditions, so that it can read less. A reader may give unwanted rows all
//! the same. Positions are among the source's fields.

use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, RwLock};

use crate::compute::functions::Comparison;
use crate::compute::key_filter::SharedKeyFilter;
use crate::data::Value;
use crate::plan::Expr;
use crate::plan::endpoint::Condition;
use crate::plan::profile::Scanned;
use crate::plan::source::Statistic;

#[derive(Clone, Debug, Default)]
pub struct Pushdown {
    /// Expressions of one field each, which are true of a wanted row. None can fail, or is true of a null.
    pub tests: Vec<(usize, Expr)>,
    /// Fields that are keys of joins. While a filter is there, a row with another value is not wanted.
    pub joined: Vec<(usize, SharedKeyFilter)>,
    pub bound: Option<TopBound>,
    /// Whether morsels get a last column, with each row's number in the whole source.
    pub numbers_rows: bool,
    /// Once it is set: the numbers of the only rows that are wanted, ascending.
    pub chosen_rows: Arc<OnceLock<Vec<u64>>>,
    /// A whole row group that states all of these exactly gives them in place of its rows.
    pub summary: Vec<Statistic>,
    /// The reader adds to these counts.
    pub scanned: Arc<Mutex<Scanned>>,
}

/// The first key of a top-N. Once it has its N rows, one with a worse key than all of those is not wanted.
#[derive(Clone, Debug)]
pub struct TopBound {
    pub column: usize,
    pub descending: bool,
    /// The key of the worst of the N rows, which only gets better. Null rules out nothing.
    pub worst: Arc<RwLock<Value>>,
}

impl TopBound {
    pub fn condition(&self) -> Option<Condition> {
        let comparison = if self.descending { Comparison::GreaterOrEqual } else { Comparison::LessOrEqual };
        let worst = self.worst.read().clone();
        if worst.is_null() { None } else { Some(Condition::Compare(self.column, comparison, worst)) }
    }
}

/// What a footer says of a slice.
#[derive(Default)]
pub struct SliceStatistics {
    /// No row has a better key than this, by [`Pushdown::bound`].
    pub best_key: Option<Value>,
    /// The values of [`Pushdown::summary`]. The slice then gives no rows.
    pub summary: Option<Vec<Value>>,
}
