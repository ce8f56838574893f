//! The rows that a test's run has given each sink and left in each state, and how a snapshot shows them.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::sync::Arc;

use foldhash::HashSet;
use parking_lot::Mutex;

use crate::compute::format::json_objects;
use crate::compute::order::compare_values;
use crate::data::{Field, Rows, Value, quote_name};
use crate::explain::{BatchDependence, sink_name};
use crate::formats::write::EncodedRows;
use crate::plan::endpoint::Sink;
use crate::plan::state::Role;
use crate::plan::{Destination, NodeId, Op, Plan};
use crate::runtime::Error;
use crate::sinks::SinkWriter;
use crate::state::Snapshot;
use crate::support::IoError;

/// The last digits of a sum of floats depend on the order of its rows.
const FLOAT_DIGITS: usize = 10;
const FLOAT_PLACES: usize = 12;
const SCAN_ROWS: usize = 8192;

pub struct Output {
    title: String,
    fields: Vec<Field>,
    pub depends_on_batches: bool,
    is_ordered: bool,
    rows: Vec<BatchRow>,
}

#[derive(Clone)]
struct BatchRow {
    /// 0 where batches make no difference.
    txid: u64,
    values: Vec<Value>,
}

fn batch_rows(txid: u64, rows: &Rows) -> impl Iterator<Item = BatchRow> {
    let values = |row| rows.columns.iter().map(|column| rounded(Value::at(column, row))).collect();
    (0..rows.len).map(move |row| BatchRow { txid, values: values(row) })
}

fn rounded(value: Value) -> Value {
    let round = |text: String| text.parse::<f64>().expect("a float reads back");
    match value {
        // Adding zero takes the sign off a zero.
        Value::Float(number) => {
            let number = round(format!("{number:.digits$e}", digits = FLOAT_DIGITS - 1));
            Value::Float(round(format!("{number:.FLOAT_PLACES$}")) + 0.0)
        }
        Value::List(elements) => Value::List(elements.iter().cloned().map(rounded).collect()),
        Value::Record(parts) => Value::Record(parts.iter().cloned().map(rounded).collect()),
        other => other,
    }
}

fn by_batch_and_values(a: &BatchRow, b: &BatchRow) -> Ordering {
    let mut by_values = a.values.iter().zip(&b.values).map(|(a, b)| compare_values(a, b));
    a.txid.cmp(&b.txid).then_with(|| by_values.find(|order| order.is_ne()).unwrap_or(Ordering::Equal))
}

impl Output {
    pub fn text(&self) -> String {
        if self.is_ordered { self.text_of(&self.rows) } else { self.text_in_any_order() }
    }

    pub fn text_in_any_order(&self) -> String {
        let mut rows = self.rows.clone();
        rows.sort_by(by_batch_and_values);
        self.text_of(&rows)
    }

    fn text_of(&self, rows: &[BatchRow]) -> String {
        let fields: Vec<String> = self.fields.iter().map(Field::to_string).collect();
        let mut text = format!("{}\n  # {}", self.title, fields.join(", ")).trim_end().to_owned() + "\n";
        let names: Vec<String> = self.fields.iter().map(|field| field.name.clone()).collect();
        for batch in rows.chunk_by(|a, b| a.txid == b.txid) {
            if rows.iter().rev().any(|row| row.txid > 1) && batch[0].txid > 0 {
                text += &format!("  # batch {}\n", batch[0].txid);
            }
            let column =
                |(at, field): (usize, &Field)| Value::array(batch.iter().map(|row| &row.values[at]), &field.ty);
            let columns = Rows::new(self.fields.iter().enumerate().map(column).collect(), batch.len());
            text.extend(json_objects(&names, &columns).iter().map(|row| format!("  {row}\n")));
        }
        text
    }
}

#[derive(Clone, Default)]
struct CapturingWriter(Arc<Mutex<Vec<BatchRow>>>);

impl SinkWriter for CapturingWriter {
    fn encode(&self, rows: Rows) -> Result<EncodedRows, IoError> {
        Ok(EncodedRows::Rows(rows))
    }

    fn write(&self, txid: u64, encoded: EncodedRows) -> Result<(), IoError> {
        if let EncodedRows::Rows(rows) = encoded {
            self.0.lock().extend(batch_rows(txid, &rows));
        }
        Ok(())
    }
}

pub struct CapturedSinks(Vec<(Sink, CapturingWriter)>);

impl CapturedSinks {
    pub fn open(plan: &Plan) -> (CapturedSinks, HashMap<NodeId, Box<dyn SinkWriter>>) {
        let (mut sinks, mut writers) = (Vec::new(), HashMap::<_, Box<dyn SinkWriter>>::new());
        for Destination { node, sink, .. } in plan.destinations() {
            let writer = CapturingWriter::default();
            writers.insert(node, Box::new(writer.clone()));
            sinks.push((sink.clone(), writer));
        }
        (CapturedSinks(sinks), writers)
    }

    /// `logical` is the plan as it was written, in which the operators `ordered` give their rows in a fixed order.
    pub fn into_outputs(self, logical: &Plan, ordered: &HashSet<NodeId>) -> Vec<Output> {
        let (dependence, mut outputs) = (BatchDependence::of(logical), Vec::new());
        for Destination { node, sink, fields } in logical.destinations().filter(|it| *it.sink != Sink::Discard) {
            let captured = self.0.iter().find(|(other, _)| other == sink);
            let mut rows = captured.map_or_else(Vec::new, |(_, writer)| std::mem::take(&mut *writer.0.lock()));
            let depends_on_batches = dependence.of_rows(node).is_some();
            if !depends_on_batches {
                rows.iter_mut().for_each(|row| row.txid = 0);
            }
            let kind = if matches!(logical[node].op, Op::Sink(_)) { "sink" } else { "late rows to" };
            let title = logical.secrets.hide(&format!("{kind} {}", sink_name(sink)));
            outputs.push(Output { title, fields, depends_on_batches, is_ordered: ordered.contains(&node), rows });
        }
        outputs
    }
}

pub fn of_states(logical: &Plan, snapshot: &Snapshot) -> Result<Vec<Output>, Error> {
    let (dependence, mut outputs) = (BatchDependence::of(logical), Vec::new());
    for (id, state) in logical.states.iter().enumerate().filter(|(_, state)| state.role == Role::Written) {
        let fields = [&state.schema.keys[..], &state.schema.values].concat();
        let (shown, mut rows) = (Vec::from_iter(0..fields.len()), Vec::new());
        for morsel in snapshot.states[id].scan(SCAN_ROWS)? {
            rows.extend(batch_rows(0, &morsel?.select(&shown)));
        }
        let depends_on_batches =
            logical.writer_of(id).is_some_and(|writer| dependence.of_state(logical, writer).is_some());
        let title = format!("state {}", quote_name(&state.name));
        outputs.push(Output { title, fields, depends_on_batches, is_ordered: false, rows });
    }
    Ok(outputs)
}
