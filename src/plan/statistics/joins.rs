//! How many rows a join gives.

use super::selectivity::INEQUALITY;
use super::{FieldStatistics, Statistics};
use crate::plan::Join;
use crate::plan::join::{JoinOutput, LEFT, RIGHT};

/// Even where every key seems to have a match, an anti join is written because some are expected to have none.
const LEAST_UNMATCHED: f64 = 0.1;

/// The share of all pairs of rows of two inputs in which each of these pairs of keys is equal.
pub fn key_selectivity(keys: &[[FieldStatistics; 2]]) -> f64 {
    let (mut product, mut largest, mut present) = (1.0f64, 1.0f64, 1.0);
    let mut source_rows = [1.0f64; 2];
    for [left, right] in keys {
        let domain = left.common_domain(right);
        product *= domain;
        largest = largest.max(domain);
        present *= (1.0 - left.null_share) * (1.0 - right.null_share);
        source_rows = [source_rows[LEFT].max(left.source_rows), source_rows[RIGHT].max(right.source_rows)];
    }
    // The parts of a key are seldom independent. The smaller source has no more whole keys than rows, and the larger is
    // taken to refer to those.
    present / product.min(source_rows[LEFT].min(source_rows[RIGHT])).max(largest)
}

pub(super) fn estimate(join: &Join, inputs: &[&Statistics]) -> Statistics {
    let has_unknown_source = inputs.iter().any(|input| input.has_unknown_source);
    let mut output = Statistics { has_unknown_source, ..Statistics::default() };
    for column in &join.others {
        let port = usize::from(column.sources[RIGHT].is_some());
        if let Some(field) = column.sources[port].and_then(|source| inputs[port].fields.get(&source)) {
            output.fields.insert(column.field, *field);
        }
    }
    let mut keys = Vec::new();
    for key in &join.keys {
        let [left, right] =
            [LEFT, RIGHT].map(|port| inputs[port].field(key.sources[port].expect("a key has two sides")));
        let field = match join.keeps_unmatched {
            [false, false] => left.intersect(&right),
            [true, false] => left,
            [false, true] => right,
            [true, true] => left.union(&right),
        };
        output.fields.insert(key.field, field);
        keys.push([left, right]);
    }

    let rows = [inputs[LEFT].rows, inputs[RIGHT].rows];
    output.rows = rows[LEFT].max(rows[RIGHT]);
    let mut tests: f64 = join.inequalities.iter().map(|_| INEQUALITY).product();
    if let Some(condition) = &join.condition {
        tests *= output.selectivity(condition);
    }
    let selectivity = key_selectivity(&keys);
    let pairs = rows[LEFT] * rows[RIGHT] * selectivity * tests;
    // The share of a side's rows whose key is among those of the other side.
    let matched = |port: usize| {
        let other = 1 - port;
        let values = keys.iter().map(|key| if key[other].is_counted { key[other].distinct } else { rows[other] });
        let has_key = (values.product::<f64>().min(rows[other]) * selectivity).min(1.0);
        has_key.min(pairs / rows[port])
    };
    let unmatched = |port: usize| if join.keeps_unmatched[port] { rows[port] * (1.0 - matched(port)) } else { 0.0 };
    output.rows = match join.output {
        JoinOutput::Pairs => pairs + unmatched(LEFT) + unmatched(RIGHT),
        JoinOutput::Nearest => rows[LEFT],
        JoinOutput::LeftRow => rows[LEFT] * matched(LEFT),
        JoinOutput::Nothing => unmatched(LEFT).max(rows[LEFT] * LEAST_UNMATCHED),
    };
    output
}
