//! Runs row-by-row operators: one alone, or several fused into one pass.
//!
//! The operators are compiled to a list of steps over a [`Frame`], which has a numbered **cell** for each field.
//!
//! A filter that drops few rows leaves them in the frame, and only notes the others in a **mask**. Cheap steps then
//! compute the dropped rows too, which is quicker than copying the rest. The rows go at the first step that is not cheap.
//!
//! Neighbours that only compute and compare numbers get one more step before their own, which does the work of them all
//! in a [`BlockChain`]. Their own steps run only for a morsel that the chain gives up on.

mod expand;

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use arrow::buffer::BooleanBuffer;
use foldhash::{HashMap, HashSet};

pub use self::expand::unpack;
use self::expand::{ExpandStep, WordsStep};
use super::BuildContext;
use super::block_chain::BlockChain;
use super::frame::Frame;
use super::lookup::StateLookup;
use crate::compute::format;
use crate::data::Rows;
use crate::eval::{EvalContext, Evaluator};
use crate::exec::driver::Output;
use crate::exec::profile::{StepMeter, StepTimer};
use crate::exec::{Morsel, Operator, OrderedItem, Peeks, Result};
use crate::formats::write::EncodedRows;
use crate::plan::profile::Measured;
use crate::plan::{Expr, FieldId, Node, Op, Unpack};

/// If filters have dropped less than this share of the rows, they stay in the frame for a cheap filter or computation.
const MAX_DROPPED_SHARE_FOR_FILTER: f64 = 0.7;
const MAX_DROPPED_SHARE_FOR_COMPUTATION: f64 = 0.5;

pub struct Local<'a> {
    peeks: Peeks<'a>,
    /// Each with the position, among the fused operators, of the one that it is part of.
    steps: Vec<(usize, Step)>,
    /// One for each fused operator, if the run is measured.
    meters: Vec<StepMeter>,
    /// The input's columns are the first cells.
    cell_count: usize,
    output_cells: Vec<usize>,
    morsel_rows: usize,
}

struct CellExpr {
    evaluator: Evaluator,
    input_cells: Vec<usize>,
}

/// Each `usize` in a step is a cell.
enum Step {
    Assign {
        cell: usize,
        value: CellExpr,
        /// Set once a masked row has failed. A filter guards this step, then, and noting failures is slow.
        needs_guard: AtomicBool,
    },
    /// Frees columns that no later step needs.
    Clear(Vec<usize>),
    Filter(CellExpr),
    Chain(ChainStep),
    Expand(ExpandStep),
    Words(WordsStep),
    Lookup {
        state: StateLookup,
        keys: Vec<usize>,
        values: Vec<usize>,
    },
    Peek {
        /// As JSON.
        label: String,
        names: Vec<String>,
        shown: Vec<usize>,
    },
}

struct ChainStep {
    chain: BlockChain,
    input_cells: Vec<usize>,
    output_cells: Vec<usize>,
    /// The cells that the chain's operators leave no use for.
    dead_cells: Vec<usize>,
}

/// Gives each field a cell, the first time that it is asked for.
#[derive(Default)]
struct CellAllocator(HashMap<FieldId, usize>);

impl CellAllocator {
    fn cell(&mut self, field: FieldId) -> usize {
        let next = self.0.len();
        *self.0.entry(field).or_insert(next)
    }

    fn cells(&mut self, fields: &[FieldId]) -> Vec<usize> {
        fields.iter().map(|&field| self.cell(field)).collect()
    }

    fn compile(&mut self, expr: &Expr) -> CellExpr {
        let evaluator = Evaluator::new(expr);
        let input_cells = self.cells(evaluator.inputs());
        CellExpr { evaluator, input_cells }
    }
}

impl<'a> Local<'a> {
    pub fn new(context: BuildContext, peeks: Peeks<'a>) -> Local<'a> {
        let mut allocator = CellAllocator::default();
        let mut input = context.input;
        allocator.cells(input);
        let (mut steps, mut meters) = (Vec::new(), Vec::new());
        let (nodes, mut chain_end) = (context.node.steps(), 0);
        for (position, node) in nodes.iter().enumerate() {
            if position >= chain_end
                && let Some(chain) = BlockChain::starting(&nodes[position..])
            {
                chain_end = position + chain.are_filters.len();
                let step = ChainStep {
                    input_cells: allocator.cells(&chain.program.inputs),
                    output_cells: allocator.cells(&chain.program.outputs),
                    dead_cells: allocator.cells(&dead_fields(input.iter().copied(), &nodes[chain_end - 1])),
                    chain,
                };
                steps.push((position, Step::Chain(step)));
            }
            steps.extend(compile_node(context, node, input, &mut allocator).into_iter().map(|step| (position, step)));
            if context.settings.measures {
                meters.push(StepMeter::default());
            }
            input = &node.fields;
        }
        let output_cells = allocator.cells(&context.node.fields);
        let (cell_count, morsel_rows) = (allocator.0.len(), context.settings.morsel_rows);
        Local { peeks, steps, meters, cell_count, output_cells, morsel_rows }
    }

    /// Runs these steps on a frame, and sends what is left of it.
    fn run(&self, steps: &[(usize, Step)], mut frame: Frame, eval_context: EvalContext, out: &Output) -> Result {
        let (mut mask, mut passed_rows): (Option<BooleanBuffer>, usize) = (None, frame.rows);
        // The operators before this one have been run by a chain.
        let mut chain_end = 0;
        for (position, (operator, step)) in steps.iter().enumerate() {
            if *operator < chain_end {
                continue;
            }
            let (later_steps, meter) = (&steps[position + 1..], self.meters.get(*operator));
            let mut timer = StepTimer::start(meter);
            let dropped_share = 1.0 - passed_rows as f64 / frame.rows as f64;
            if let Some(mask) = mask.take_if(|_| dropped_share >= step.max_dropped_share()) {
                frame = frame.filter(&mask);
            }
            match step {
                Step::Assign { cell, value, needs_guard } => {
                    let inputs = frame.get(&value.input_cells);
                    let array = match &mask {
                        Some(mask) => {
                            let (array, some_failed) = value.evaluator.array_among(&inputs, mask, eval_context)?;
                            if some_failed {
                                needs_guard.store(true, Relaxed);
                            }
                            array
                        }
                        None => value.evaluator.array(&inputs, frame.rows, eval_context)?,
                    };
                    frame.set(*cell, array);
                }
                Step::Clear(cells) => {
                    frame.clear(cells);
                    timer.rows = passed_rows;
                }
                Step::Filter(condition) => {
                    let inputs = frame.get(&condition.input_cells);
                    let passed = condition.evaluator.mask(&inputs, frame.rows, eval_context, mask.take().as_ref())?;
                    passed_rows = passed.count_set_bits();
                    if passed_rows == 0 {
                        return Ok(());
                    }
                    if passed_rows < frame.rows {
                        mask = Some(passed);
                    }
                }
                Step::Chain(step) => {
                    drop(timer);
                    let Some(kept) = self.run_chain(step, *operator, &mut frame, mask.as_ref()) else { continue };
                    (chain_end, passed_rows) = (operator + step.chain.are_filters.len(), kept.count_set_bits());
                    if passed_rows == 0 {
                        return Ok(());
                    }
                    mask = if passed_rows < frame.rows { Some(kept) } else { None };
                }
                Step::Expand(expand) => {
                    drop(timer);
                    return self.expand(expand, meter, later_steps, frame, eval_context, out);
                }
                Step::Words(step) => {
                    let inputs = frame.get_rows(&step.text.input_cells);
                    drop(timer);
                    return self.split(step, meter, later_steps, inputs, eval_context, out);
                }
                Step::Lookup { state, keys, values } => {
                    timer.rows = frame.rows;
                    let found = state.get(&frame.get_rows(keys))?;
                    frame.set_all(values, found.columns);
                }
                Step::Peek { label, names, shown } => {
                    timer.rows = frame.rows;
                    let lines = peek_lines(label, names, &frame.get_rows(shown), eval_context);
                    out.enqueue(OrderedItem::Encoded(EncodedRows::Text(lines)))?;
                }
            }
        }
        if let Some(mask) = mask {
            frame = frame.filter(&mask);
        }
        let rows = frame.get_rows(&self.output_cells);
        let input_row = frame.into_input_rows();
        out.send_located(eval_context.partition, rows, &|row| (out.locate)(input_row(row)))
    }

    /// Sets the chain's outputs in the frame and gives the rows that it keeps, unless it gives up.
    fn run_chain(
        &self,
        step: &ChainStep,
        first_operator: usize,
        frame: &mut Frame,
        mask: Option<&BooleanBuffer>,
    ) -> Option<BooleanBuffer> {
        if !step.chain.is_worth_trying(frame.rows) {
            return None;
        }
        let start = if self.meters.is_empty() { None } else { Some(Instant::now()) };
        let Some(results) = step.chain.run(&frame.get(&step.input_cells), frame.rows, mask) else {
            if let Some(start) = start {
                self.meters[first_operator].add(0, start.elapsed());
            }
            return None;
        };
        frame.clear(&step.dead_cells);
        frame.set_all(&step.output_cells, results.outputs);
        if let Some(start) = start {
            // The operators run interleaved, so each is given an equal share of the time.
            let time = start.elapsed() / step.chain.are_filters.len() as u32;
            let (mut rows, mut passed) =
                (mask.map_or(frame.rows, BooleanBuffer::count_set_bits), results.passed.iter());
            for (meter, &is_filter) in self.meters[first_operator..].iter().zip(&step.chain.are_filters) {
                if is_filter {
                    rows = *passed.next().expect("each filter has a count");
                }
                meter.add(rows, time);
            }
        }
        Some(results.kept)
    }
}

impl Step {
    /// It runs on a frame that still has dropped rows only if they are less than this share.
    fn max_dropped_share(&self) -> f64 {
        match self {
            Step::Clear(_) => 1.0,
            Step::Chain(_) => MAX_DROPPED_SHARE_FOR_FILTER,
            Step::Filter(condition) if !condition.evaluator.is_costly() => MAX_DROPPED_SHARE_FOR_FILTER,
            Step::Assign { value, needs_guard, .. } if !value.evaluator.is_costly() && !needs_guard.load(Relaxed) => {
                MAX_DROPPED_SHARE_FOR_COMPUTATION
            }
            Step::Filter(_)
            | Step::Assign { .. }
            | Step::Expand(_)
            | Step::Words(_)
            | Step::Lookup { .. }
            | Step::Peek { .. } => 0.0,
        }
    }
}

/// The steps of one of the fused operators, whose input has the fields `input`.
fn compile_node(context: BuildContext, node: &Node, input: &[FieldId], allocator: &mut CellAllocator) -> Vec<Step> {
    match &node.op {
        Op::Filter(condition) => {
            vec![Step::Filter(allocator.compile(condition)), clear_dead_fields(node, input, allocator)]
        }
        Op::Expand { list, into, feeds_grouping: true } => vec![Step::Words(WordsStep {
            text: allocator.compile(&list.args[0]),
            into: allocator.cell(into.fields()[0]),
            rows_at_once: if list.args[0].as_field().is_some() { None } else { Some(AtomicUsize::new(1)) },
        })],
        Op::Expand { list, into, feeds_grouping: false } => vec![Step::Expand(ExpandStep {
            list: allocator.compile(list),
            into: allocator.cells(into.fields()),
            unpacks_records: matches!(into, Unpack::Parts(_)),
            live: allocator.cells(&node.fields),
            lists_at_once: AtomicUsize::new(1),
        })],
        Op::Lookup(lookup) => vec![Step::Lookup {
            state: StateLookup::new(context.states[lookup.state].clone(), context.plan.fields.types(&lookup.keys)),
            keys: allocator.cells(&lookup.keys),
            values: allocator.cells(&lookup.values),
        }],
        Op::Peek { label, shown } => vec![Step::Peek {
            label: serde_json::json!(label).to_string(),
            names: context.plan.fields.names(shown).map(str::to_owned).collect(),
            shown: allocator.cells(shown),
        }],
        Op::Each(assignments) => {
            let mut steps = Vec::new();
            for (field, value) in assignments {
                let (cell, value) = (allocator.cell(*field), allocator.compile(value));
                steps.push(Step::Assign { cell, value, needs_guard: AtomicBool::new(false) });
            }
            steps.push(clear_dead_fields(node, input, allocator));
            steps
        }
        Op::Project => vec![clear_dead_fields(node, input, allocator)],
        _ => unreachable!("only row-by-row operators are fused"),
    }
}

fn clear_dead_fields(node: &Node, input: &[FieldId], allocator: &mut CellAllocator) -> Step {
    Step::Clear(allocator.cells(&dead_fields(input.iter().copied().chain(node.op.defines()), node)))
}

/// Those of the fields that this operator does not give.
fn dead_fields(fields: impl Iterator<Item = FieldId>, node: &Node) -> Vec<FieldId> {
    let live: HashSet<&FieldId> = node.fields.iter().collect();
    fields.filter(|field| !live.contains(field)).collect()
}

fn peek_lines(label: &str, names: &[String], rows: &Rows, eval_context: EvalContext) -> Vec<u8> {
    let EvalContext { txid, partition, .. } = eval_context;
    let line = |row: String| format!("{{\"peek\":{label},\"txid\":{txid},\"partition\":{partition},\"row\":{row}}}\n");
    format::json_objects(names, rows).into_iter().map(line).collect::<String>().into_bytes()
}

impl Operator for Local<'_> {
    fn push(&self, _: usize, morsel: Morsel, out: &Output) -> Result {
        self.run(&self.steps, Frame::of_input(morsel.rows, self.cell_count), out.eval_context(morsel.partition), out)
    }

    /// Only what `peek` shows is enqueued.
    fn push_in_order(&self, item: OrderedItem, _: &Output) -> Result {
        if let EncodedRows::Text(lines) = item.into_encoded() {
            (self.peeks)(&lines);
        }
        Ok(())
    }

    fn report_profile(&self, measured: &mut Measured) {
        measured.steps = self.meters.iter().map(StepMeter::rows_and_time).collect();
    }
}
