//! Runs row-by-row operators: one alone, or several fused into one pass.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrow::array::{Array, ArrayRef, UInt32Array};
use arrow::buffer::BooleanBuffer;
use foldhash::{HashMap, HashSet};

use super::Site;
use super::frame::Frame;
use crate::compute::{format, select};
use crate::data::Rows;
use crate::eval::{Evaluator, Place};
use crate::exec::driver::Output;
use crate::exec::profile::{Lap, StepMeter};
use crate::exec::{Morsel, Operator, Peeks, Result, Waiting};
use crate::plan::profile::Measured;
use crate::plan::{Expr, FieldId, Node, Op, Unpack};
use crate::sinks::Piece;
use crate::state::StateAccess;

/// A cheap filter looks at rows that the one before has dropped, rather than wait for a copy, while it drops fewer than this.
const MOST_DROPPED_UNCOPIED: f64 = 0.7;
/// About how many morsels' worth of list elements are made at once.
const MORSELS_PER_EXPANSION: usize = 4;

/// Short lists may be followed by long ones.
const MOST_LISTS_AT_ONCE: usize = 1024;

pub struct Local<'a> {
    peeks: Peeks<'a>,
    /// Each with the position of the fused operator that it is part of.
    steps: Vec<(usize, Step)>,
    /// One for each fused operator, if they are measured.
    meters: Vec<StepMeter>,
    /// How many cells a frame needs. The input's columns are the first.
    width: usize,
    output: Vec<usize>,
    morsel_rows: usize,
}

/// An expression, with the cells that it reads.
struct Computed(Evaluator, Vec<usize>);

enum Step {
    Assign(usize, Computed),
    /// Frees columns that no later step needs.
    Clear(Vec<usize>),
    Filter {
        condition: Computed,
        kept: Vec<usize>,
    },
    Expand(Expand),
    Lookup {
        state: Arc<dyn StateAccess>,
        keys: Vec<usize>,
        values: Vec<usize>,
    },
    Peek {
        label: String,
        names: Vec<String>,
        shown: Vec<usize>,
    },
}

struct Expand {
    list: Computed,
    into: Vec<usize>,
    unpacks: bool,
    kept: Vec<usize>,
    /// How many rows' lists are computed at once. It follows their lengths, so that long lists take little memory.
    rows_at_once: AtomicUsize,
}

#[derive(Default)]
struct Cells(HashMap<FieldId, usize>);

impl Cells {
    fn of(&mut self, fields: &[FieldId]) -> Vec<usize> {
        let cell = |field: &FieldId| {
            let next = self.0.len();
            *self.0.entry(*field).or_insert(next)
        };
        fields.iter().map(cell).collect()
    }

    fn compute(&mut self, expr: &Expr) -> Computed {
        let evaluator = Evaluator::new(expr);
        let inputs = self.of(evaluator.inputs());
        Computed(evaluator, inputs)
    }
}

impl<'a> Local<'a> {
    pub fn new(site: Site, peeks: Peeks<'a>) -> Local<'a> {
        let (mut cells, mut steps, mut input) = (Cells::default(), Vec::new(), site.input);
        cells.of(input);
        for (position, node) in site.node.steps().iter().enumerate() {
            steps.extend(steps_of(site, node, input, &mut cells).into_iter().map(|step| (position, step)));
            input = &node.fields;
        }
        let meters =
            site.node.steps().iter().filter(|_| site.settings.measures).map(|_| StepMeter::default()).collect();
        let output = cells.of(&site.node.fields);
        Local { peeks, steps, meters, width: cells.0.len(), output, morsel_rows: site.settings.morsel_rows }
    }

    fn run(&self, steps: &[(usize, Step)], mut frame: Frame, place: Place, out: &Output) -> Result {
        let mut mask: Option<BooleanBuffer> = None;
        for (position, (operator, step)) in steps.iter().enumerate() {
            let (rest, meter) = (&steps[position + 1..], self.meters.get(*operator));
            let mut lap = Lap::start(meter);
            match step {
                Step::Assign(cell, Computed(value, inputs)) => {
                    let array = value.array(&frame.get(inputs), frame.rows, place)?;
                    frame.set(*cell, array);
                }
                Step::Clear(cells) => {
                    cells.iter().for_each(|&cell| frame.clear(cell));
                    lap.rows = frame.rows;
                }
                Step::Filter { condition: Computed(condition, inputs), kept } => {
                    let passed = condition.mask(&frame.get(inputs), frame.rows, place, mask.take().as_ref())?;
                    lap.rows = passed.count_set_bits();
                    let dropped = frame.rows - lap.rows;
                    let next_is_cheap =
                        matches!(rest.first(), Some((_, Step::Filter { condition, .. })) if !condition.0.is_costly());
                    match dropped {
                        0 => {}
                        _ if dropped == frame.rows => return Ok(()),
                        _ if next_is_cheap && (dropped as f64) < MOST_DROPPED_UNCOPIED * frame.rows as f64 => {
                            mask = Some(passed)
                        }
                        _ => frame = frame.pick(select::indices_of(&passed), kept),
                    }
                }
                Step::Expand(expand) => {
                    drop(lap);
                    return self.expand(expand, meter, rest, frame, place, out);
                }
                Step::Lookup { state, keys, values } => {
                    lap.rows = frame.rows;
                    let found = state.get(&Rows::new(frame.get(keys), frame.rows))?;
                    values.iter().zip(found.rows.columns).for_each(|(&cell, array)| frame.set(cell, array));
                }
                Step::Peek { label, names, shown } => {
                    lap.rows = frame.rows;
                    let lines = peek_lines(label, names, &Rows::new(frame.get(shown), frame.rows), place);
                    out.wait_for_turn(Waiting::Piece(Piece::Text(lines)))?;
                }
            }
        }
        let rows = Rows::new(frame.get(&self.output), frame.rows);
        drop(frame);
        out.send(place.partition, rows)
    }

    fn expand(
        &self,
        expand: &Expand,
        meter: Option<&StepMeter>,
        rest: &[(usize, Step)],
        mut frame: Frame,
        place: Place,
        out: &Output,
    ) -> Result {
        let Computed(list, inputs) = &expand.list;
        let inputs = Rows::new(frame.get(inputs), frame.rows);
        let mut start = 0;
        while start < inputs.len {
            let some = inputs.slice(start, expand.rows_at_once.load(Relaxed).min(inputs.len - start));
            let mut lap = Lap::start(meter);
            let (elements, owners) = select::flatten(&list.array(&some.columns, some.len, place)?);
            lap.rows = elements.len();
            drop(lap);
            let fitting = MORSELS_PER_EXPANSION * self.morsel_rows * some.len / elements.len().max(1);
            expand.rows_at_once.store(fitting.clamp(1, MOST_LISTS_AT_ONCE.min(16 * some.len)), Relaxed);
            let parts = Rows::new(unpack(&elements, expand.unpacks, expand.into.len()), elements.len());
            for (piece, owners) in parts.chunks(self.morsel_rows).zip(owners.values().chunks(self.morsel_rows)) {
                out.check_wanted()?;
                let mut next = frame
                    .pick(UInt32Array::from_iter_values(owners.iter().map(|row| row + start as u32)), &expand.kept);
                expand.into.iter().zip(piece.columns).for_each(|(&cell, array)| next.set(cell, array));
                self.run(rest, next, place, out)?;
            }
            start += some.len;
        }
        Ok(())
    }
}

fn steps_of(site: Site, node: &Node, input: &[FieldId], cells: &mut Cells) -> Vec<Step> {
    match &node.op {
        Op::Filter(condition) => {
            vec![Step::Filter { condition: cells.compute(condition), kept: cells.of(&node.fields) }]
        }
        Op::Expand { list, into } => vec![Step::Expand(Expand {
            list: cells.compute(list),
            into: cells.of(into.fields()),
            unpacks: matches!(into, Unpack::Parts(_)),
            kept: cells.of(&node.fields),
            rows_at_once: AtomicUsize::new(1),
        })],
        Op::Lookup(lookup) => vec![Step::Lookup {
            state: site.states[lookup.state].clone(),
            keys: cells.of(&lookup.keys),
            values: cells.of(&lookup.values),
        }],
        Op::Peek { label, shown } => vec![Step::Peek {
            label: serde_json::json!(label).to_string(),
            names: site.plan.fields.names(shown).map(str::to_owned).collect(),
            shown: cells.of(shown),
        }],
        each_or_project => {
            let assignments = if let Op::Each(assignments) = each_or_project { &assignments[..] } else { &[] };
            let mut steps: Vec<Step> = assignments
                .iter()
                .map(|(field, value)| Step::Assign(cells.of(&[*field])[0], cells.compute(value)))
                .collect();
            let kept: HashSet<&FieldId> = node.fields.iter().collect();
            let dead: Vec<FieldId> =
                input.iter().copied().chain(node.op.defines()).filter(|field| !kept.contains(field)).collect();
            steps.push(Step::Clear(cells.of(&dead)));
            steps
        }
    }
}

/// The columns that a list's elements become: themselves, or the fields of records.
pub fn unpack(elements: &ArrayRef, unpacks: bool, width: usize) -> Vec<ArrayRef> {
    match unpacks {
        false => vec![elements.clone()],
        true if elements.data_type().is_null() => vec![elements.clone(); width],
        true => select::record_parts(elements),
    }
}

fn peek_lines(label: &str, names: &[String], rows: &Rows, place: Place) -> Vec<u8> {
    let Place { txid, partition, .. } = place;
    let line = |row: String| format!("{{\"peek\":{label},\"txid\":{txid},\"partition\":{partition},\"row\":{row}}}\n");
    format::json_objects(names, rows).into_iter().map(line).collect::<String>().into_bytes()
}

impl Operator for Local<'_> {
    fn push(&self, _: usize, morsel: Morsel, out: &Output) -> Result {
        let mut frame = Frame::new(morsel.rows.len, self.width);
        morsel.rows.columns.into_iter().enumerate().for_each(|(cell, array)| frame.set(cell, array));
        self.run(&self.steps, frame, out.place(morsel.partition), out)
    }

    fn report(&self, measured: &mut Measured) {
        measured.steps = self.meters.iter().map(StepMeter::read).collect();
    }

    fn take_turn(&self, waiting: Waiting, _: &Output) -> Result {
        if let Waiting::Piece(Piece::Text(lines)) = waiting {
            (self.peeks)(&lines);
        }
        Ok(())
    }
}
