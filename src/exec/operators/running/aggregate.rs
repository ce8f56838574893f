//! One aggregate call of a `running`, over rows that come in order, a chunk at a time.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, UInt32Array};

use crate::compute::aggregates::{Accumulator, Groups, MIDDLE, Sliding};
use crate::compute::{footprint, frames, select};
use crate::data::{Rows, Type};
use crate::eval::{AccumulatorMaker, EvalContext, ReducerClauses, RunningReducer, accumulator_maker};
use crate::plan::Fields;
use crate::plan::aggregate::{AggregateCall, AggregateFunction};
use crate::plan::running::Frame;
use crate::support::diagnostic::{Diagnostic, Span};

type Result<T> = std::result::Result<T, Diagnostic>;

/// Frames that are aggregated one by one are given to an accumulator until they have this many rows.
const REPEATED_ROWS: usize = 1 << 16;
/// Of the results for one chunk. They grow with the square of a group's size where each holds its whole frame.
const MAX_RESULT_BYTES: usize = 2 << 30;

pub struct CallSpec {
    sliding: Sliding,
    /// For a program's reducer whose frames all start with their group.
    reducer: Option<Arc<ReducerClauses>>,
    make_accumulator: AccumulatorMaker,
    pub argument_types: Vec<Type>,
    share: f64,
    is_cumulative: bool,
    span: Span,
}

impl CallSpec {
    pub fn new(call: &AggregateCall, frame: Frame, fields: &Fields) -> CallSpec {
        let (is_cumulative, argument_types) = (frame == Frame::Unbounded, fields.types(&call.arguments));
        let (mut reducer, mut share) = (None, MIDDLE);
        let sliding = match &call.function {
            AggregateFunction::Builtin(builtin) => {
                share = builtin.parameter.unwrap_or(MIDDLE);
                builtin.definition.properties.sliding
            }
            AggregateFunction::Combiner(_) => Sliding::Merges,
            AggregateFunction::Reducer(definition) => {
                if is_cumulative {
                    reducer = Some(Arc::new(ReducerClauses::new(definition)));
                }
                Sliding::Repeats
            }
        };
        let make_accumulator = accumulator_maker(&call.function, argument_types.clone());
        CallSpec { sliding, reducer, make_accumulator, argument_types, share, is_cumulative, span: call.span }
    }

    /// Whether a row's result may be as large as its frame.
    pub fn repeats_frames(&self) -> bool {
        self.sliding == Sliding::Repeats && self.reducer.is_none()
    }

    fn merges(&self) -> bool {
        matches!(self.sliding, Sliding::Merges | Sliding::Adds)
    }

    /// Whether all frames start with their group, and one element can stand for all of a group's rows so far.
    pub fn has_summary(&self) -> bool {
        let is_own_summary =
            matches!(self.sliding, Sliding::Least | Sliding::Greatest | Sliding::First | Sliding::Last);
        self.is_cumulative && (self.merges() || is_own_summary || self.reducer.is_some())
    }
}

pub struct RunningCall<'a> {
    spec: &'a CallSpec,
    context: EvalContext,
    reducer: Option<RunningReducer>,
    /// The elements before the next chunk that its frames may cover: partial results if those are merged, and otherwise
    /// arguments. If every frame starts with its group, a few elements may stand for all.
    history: Rows,
}

impl<'a> RunningCall<'a> {
    pub fn new(spec: &'a CallSpec, context: EvalContext) -> RunningCall<'a> {
        let reducer = spec.reducer.clone().map(|clauses| RunningReducer::new(clauses, context));
        RunningCall { spec, context, reducer, history: Rows::default() }
    }

    pub fn history_len(&self) -> usize {
        self.history.len
    }

    /// The result for each row of a chunk. Rows are numbered from the first of all chunks: this one starts at `first`,
    /// and `starts` has where each row's frame does.
    pub fn next(&mut self, arguments: Rows, first: usize, starts: &[usize]) -> Result<ArrayRef> {
        let results = match &mut self.reducer {
            Some(reducer) => reducer.next(&arguments.columns, (first..).zip(starts).map(|(row, &start)| row == start)),
            None => self.slide(arguments, first, starts),
        };
        results.map_err(|error| error.or_at(self.spec.span))
    }

    fn slide(&mut self, arguments: Rows, first: usize, starts: &[usize]) -> Result<ArrayRef> {
        let new = self.elements_of(arguments)?;
        let history = std::mem::take(&mut self.history);
        let starts: Vec<u32> = starts.iter().map(|start| (history.len + start).saturating_sub(first) as u32).collect();
        let elements = if history.len == 0 { new } else { select::concat_rows(&[history, new]) };
        let (results, summaries) = self.over_frames(&elements, &starts)?;
        let last_start = starts[starts.len() - 1] as usize;
        let last_frame = elements.slice(last_start, elements.len - last_start);
        self.history = footprint::compact_rows(&match summaries {
            Some(summaries) => summaries.slice(summaries.len - 1, 1),
            None if self.spec.is_cumulative && self.spec.sliding == Sliding::CountDistinct => {
                frames::distinct_values(&last_frame.columns[0], &self.spec.argument_types[0])
            }
            None => last_frame,
        });
        Ok(results)
    }

    /// For groups that go on from the `stored` elements of earlier rows. `order` counts through those and then through the
    /// arguments, and `starts` has where each frame starts in that order. Gives each row's result and its element.
    pub fn resume(
        &self,
        stored: Rows,
        arguments: Rows,
        order: &UInt32Array,
        starts: &[u32],
    ) -> Result<(ArrayRef, Rows)> {
        let resume = || {
            if let Some(reducer) = &self.reducer {
                let rows = (0..).zip(starts).map(|(at, &start)| (order.value(at) as usize, at == start as usize));
                let (results, accumulators) = reducer.resume(&stored.columns[0], &arguments.columns, rows)?;
                return Ok((results, Rows::new(vec![accumulators], order.len())));
            }
            let elements = select::take_rows(&select::concat_rows(&[stored, self.elements_of(arguments)?]), order);
            let (results, summaries) = self.over_frames(&elements, starts)?;
            Ok((results, summaries.unwrap_or(elements)))
        };
        resume().map_err(|error: Diagnostic| error.or_at(self.spec.span))
    }

    fn elements_of(&self, arguments: Rows) -> Result<Rows> {
        if self.spec.merges() { self.partials_of_each(&arguments) } else { Ok(arguments) }
    }

    /// The results of the frames that end with the last elements, and each one's summary if the call has those.
    fn over_frames(&self, elements: &Rows, starts: &[u32]) -> Result<(ArrayRef, Option<Rows>)> {
        let (results, summaries) = if self.spec.merges() {
            let partials = self.merge_frames(elements, starts)?;
            (self.accumulate(&[&partials])?.finish(partials.len)?, partials)
        } else {
            let results = self.of_values(elements, starts)?;
            (results.clone(), Rows::new(vec![results], starts.len()))
        };
        Ok((results, if self.spec.has_summary() { Some(summaries) } else { None }))
    }

    fn partials_of_each(&self, arguments: &Rows) -> Result<Rows> {
        let ids: Vec<u32> = (0..arguments.len as u32).collect();
        let mut accumulator = (self.spec.make_accumulator)(self.context);
        accumulator.update(Groups { ids: &ids, count: ids.len() }, &arguments.columns)?;
        Ok(Rows::new(accumulator.partial(ids.len())?, ids.len()))
    }

    /// An accumulator with a group for each row, which has merged that row of each of these partial results.
    fn accumulate(&self, partials: &[&Rows]) -> Result<Box<dyn Accumulator>> {
        let ids: Vec<u32> = (0..partials[0].len as u32).collect();
        let mut accumulator = (self.spec.make_accumulator)(self.context);
        for rows in partials {
            accumulator.merge(Groups { ids: &ids, count: ids.len() }, &rows.columns)?;
        }
        Ok(accumulator)
    }

    fn merge_frames(&self, partials: &Rows, starts: &[u32]) -> Result<Rows> {
        if self.spec.sliding == Sliding::Adds
            && let Some(totals) = partials.columns.iter().map(|column| frames::totals(column, starts)).collect()
        {
            return Ok(Rows::new(totals, starts.len()));
        }
        let merge = |earlier: &Rows, later: &Rows| {
            if earlier.len == 0 {
                return Ok(earlier.clone());
            }
            Ok(Rows::new(self.accumulate(&[earlier, later])?.partial(earlier.len)?, earlier.len))
        };
        frames::merged(partials, starts, &merge)
    }

    fn of_values(&self, arguments: &Rows, starts: &[u32]) -> Result<ArrayRef> {
        if self.spec.sliding == Sliding::Repeats {
            return self.aggregate_each_frame(arguments, starts);
        }
        let (values, ty) = (&arguments.columns[0], &self.spec.argument_types[0]);
        Ok(match self.spec.sliding {
            Sliding::Least => select::take(values, &frames::extremes(values, ty, starts, false)),
            Sliding::Greatest => select::take(values, &frames::extremes(values, ty, starts, true)),
            Sliding::First => select::take(values, &UInt32Array::from(starts.to_vec())),
            Sliding::Last => values.slice(arguments.len - starts.len(), starts.len()),
            Sliding::Mode => select::take(values, &frames::modes(values, ty, starts)),
            Sliding::CountDistinct => Arc::new(frames::distinct_counts(values, ty, starts)),
            Sliding::Quantile => Arc::new(frames::quantiles(values, self.spec.share, starts)),
            Sliding::Merges | Sliding::Adds | Sliding::Repeats => unreachable!("these need an accumulator"),
        })
    }

    fn aggregate_each_frame(&self, arguments: &Rows, starts: &[u32]) -> Result<ArrayRef> {
        let mut frames = starts.iter().zip((arguments.len - starts.len()) as u32..).peekable();
        let (mut results, mut bytes) = (Vec::new(), 0);
        while frames.peek().is_some() {
            let (mut ids, mut rows, mut count) = (Vec::new(), Vec::new(), 0);
            while rows.len() < REPEATED_ROWS
                && let Some((&start, end)) = frames.next()
            {
                rows.extend(start..=end);
                ids.resize(rows.len(), count as u32);
                count += 1;
            }
            let mut accumulator = (self.spec.make_accumulator)(self.context);
            accumulator.update(Groups { ids: &ids, count }, &select::take_rows(arguments, &rows.into()).columns)?;
            let some = accumulator.finish(count)?;
            bytes += footprint::used_bytes(&some);
            if bytes > MAX_RESULT_BYTES {
                let error = Diagnostic::new("each row gets all the values of its frame, and those take over 2 GiB");
                return Err(error.help("make the frame smaller with `last:`"));
            }
            results.push(some);
        }
        Ok(select::concat_some(results.iter()))
    }
}
