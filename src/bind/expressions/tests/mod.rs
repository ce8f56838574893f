//! Suites that run over the whole tables of built-ins, so a new entry is tested without a line being added here.

mod aggregates;
mod evaluators;
mod functions;
mod manual;

use arrow::array::ArrayRef;

use super::definitions::Definitions;
use super::expr::{ExprBinder, Scope};
use super::registered::Registry;
use super::row::Row;
use crate::data::{Type, Value};
use crate::eval::{self, EvalContext, Evaluator};
use crate::plan::aggregate::AggregateCall;
use crate::plan::{Expr, FieldId, Fields};
use crate::support::diagnostic::{Diagnostic, Span};
use crate::syntax::ast::{self, Statement};

const CONTEXT: EvalContext = EvalContext { txid: 3, now: 1_700_000_000_000_000, partition: 1, partitions: 2 };

/// A field of each type, and the values that it takes besides null: ordinary ones, and those at which kernels fail.
#[rustfmt::skip]
const SAMPLES: &[(&str, &[&str])] = &[
    ("nothing", &["null"]),
    ("b", &["true", "false"]),
    ("i", &["0", "1", "-1", "2", "7", "-12", "9223372036854775807", "-9223372036854775808"]),
    ("f", &["0.0", "-0.0", "1.0", "2.5", "-0.125", "1e300", "float('NaN')", "float('inf')", "float('-inf')"]),
    ("money", &["decimal(0, 5, 2)", "decimal(1.25, 5, 2)", "decimal(-0.5, 5, 2)", "decimal(999.99, 5, 2)"]),
    ("wide", &["decimal(0, 38, 1)", "decimal(-2.5, 38, 1)", "decimal('9.9e36', 38, 1)"]),
    ("s", &["''", "'a'", "' 12 '", "'true'", "'(?<k>a+)'", "'('", "'$1'", "'%F'", "'2024-02-29'",
            "'week'", "'Né à Köln, am Rhein'", "'http://u@Example.org:80/a%20b?week=1+2'", "'10.1.2.3'", "'Asia/Tokyo'"]),
    ("day", &["date('2024-02-29')", "date('1969-12-31')", "date('-9999-01-01')", "date('9999-12-31')"]),
    ("at", &["timestamp('2024-03-31T01:30:00.5')", "timestamp('-9999-01-01')", "timestamp('9999-12-31T23:59:59')"]),
    ("span", &["0s", "1d", "7d", "-90m", "1ms * 9223372036854775"]),
    ("ints", &["[1]", "range(0)", "[2, null, 7]"]),
    ("floats", &["[0.0]", "[-0.0]", "[float('NaN'), null]"]),
    ("texts", &["['a']", "split('')", "['', null, 'longer than twelve bytes']"]),
    ("lists", &["[[1], null, [2, null]]", "[range(0)]"]),
    ("pair", &["{n: 1, s: 'a'}", "{n: 1, s: string(null)}", "{n: int(null), s: 'b'}"]),
];

/// Random rows with the fields of [`SAMPLES`], and a binder for expressions over them.
struct SampleRows {
    fields: Fields,
    row: Row,
    /// For each field, its value in each row.
    columns: Vec<Vec<Value>>,
    len: usize,
}

impl SampleRows {
    fn new(len: usize, random: &mut fastrand::Rng) -> SampleRows {
        let mut rows = SampleRows { fields: Fields::default(), row: Row::default(), columns: Vec::new(), len };
        let mut ids = Vec::new();
        for (name, literals) in SAMPLES {
            let literals: Vec<Expr> = literals.iter().map(|literal| rows.bind(literal).expect(literal)).collect();
            let mut values: Vec<Value> = literals.iter().map(|literal| eval::constant(literal).unwrap()).collect();
            values.push(Value::Null);
            ids.push(rows.fields.add(*name, literals[0].ty.clone()));
            rows.columns.push((0..len).map(|_| random.choice(&values).unwrap().clone()).collect());
        }
        rows.row = Row::new(ids, &rows.fields, Span::default()).unwrap();
        rows
    }

    fn bind(&mut self, text: &str) -> Result<Expr, Diagnostic> {
        let (registry, secrets) = (Registry::default(), Default::default());
        let definitions = Definitions::new(&registry, &secrets);
        ExprBinder::new(&definitions, &mut self.fields).bind(&parse(text), Scope::Row(&self.row))
    }

    /// The call, and the expression for each of its arguments.
    fn bind_aggregate(&mut self, text: &str) -> Result<(AggregateCall, Vec<Expr>), Diagnostic> {
        let (registry, secrets) = (Registry::default(), Default::default());
        let definitions = Definitions::new(&registry, &secrets);
        let mut binder = ExprBinder::new(&definitions, &mut self.fields);
        binder.bind(&parse(text), Scope::Group { keys: &Row::default(), input: &self.row })?;
        let mut collected = binder.collected;
        let call = collected.calls.remove(0);
        let expression = |&field: &FieldId| match collected.arguments.iter().find(|(computed, _)| *computed == field) {
            Some((_, value)) => value.clone(),
            None => self.fields.read(field, Span::default()),
        };
        let arguments = call.arguments.iter().map(expression).collect();
        Ok((call, arguments))
    }

    fn column(&self, field: FieldId) -> &[Value] {
        &self.columns[self.row.ids().iter().position(|&id| id == field).unwrap()]
    }

    fn inputs(&self, evaluator: &Evaluator, rows: &[usize]) -> Vec<ArrayRef> {
        let array =
            |&field: &FieldId| Value::array(rows.iter().map(|&row| &self.column(field)[row]), &self.fields[field].ty);
        evaluator.inputs().iter().map(array).collect()
    }

    /// Computes these rows with the vector evaluator.
    fn array(&self, evaluator: &Evaluator, rows: &[usize]) -> Result<ArrayRef, Diagnostic> {
        evaluator.array(&self.inputs(evaluator, rows), rows.len(), CONTEXT)
    }

    /// Computes one row with the scalar evaluator.
    fn value(&self, evaluator: &Evaluator, row: usize) -> Result<Value, Diagnostic> {
        let inputs: Vec<Value> = evaluator.inputs().iter().map(|&field| self.column(field)[row].clone()).collect();
        evaluator.value(&inputs, CONTEXT)
    }

    fn all(&self) -> Vec<usize> {
        (0..self.len).collect()
    }
}

/// Only within a program is `for` a keyword.
fn parse(text: &str) -> ast::Expr {
    match crate::syntax::parse(&format!("fn f() = {text};")).expect(text).remove(0) {
        Statement::Function(function) => function.body,
        _ => unreachable!("the text defines a function"),
    }
}

/// A field, or one of its values as a literal.
fn random_leaf(random: &mut fastrand::Rng) -> &'static str {
    let (field, literals) = random.choice(SAMPLES).unwrap();
    if random.u8(..3) == 0 { random.choice(*literals).unwrap() } else { field }
}

/// The values of an array, which must be a valid one of this type.
fn values_of(array: &ArrayRef, ty: &Type) -> Vec<Value> {
    array.to_data().validate_full().unwrap();
    assert_eq!(*array.data_type(), ty.to_arrow());
    (0..array.len()).map(|row| Value::at(array, row)).collect()
}

/// Tells `0.0` from `-0.0`, as a program can, but not one NaN from another, as `==` on values would.
#[track_caller]
fn assert_same(actual: &[Value], expected: &[Value], text: &str) {
    assert_eq!(format!("{actual:?}"), format!("{expected:?}"), "{text}");
}
