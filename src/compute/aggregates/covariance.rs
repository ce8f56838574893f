//! `covariance` and `corr`, from running means, as for a variance.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array};

use super::count::count_field;
use super::definition::{AggregateDef, AggregateProperties};
use super::{Accumulator, Groups, float_array, floats, for_each_pair, grow_to, int_array, ints, take_all};
use crate::data::{Field, Type};
use crate::support::diagnostic::Diagnostic;

pub static AGGREGATES: &[&AggregateDef] = &[&COVARIANCE, &CORR];

static COVARIANCE: AggregateDef = AggregateDef {
    name: "covariance",
    usage: &["covariance(x, y)"],
    help: "The covariance of a sample, so null for a single pair.",
    arity: 2..=2,
    signature: |call| call.fixed(&[Type::Float, Type::Float], Type::Float),
    depends_on_order: false,
    partial_fields: moment_fields,
    partial_from_result: None,
    accumulator: |_, _| Box::new(Covariance { result: PairMoments::covariance, moments: Vec::new() }),
    properties: AggregateProperties::DEFAULT,
};

static CORR: AggregateDef = AggregateDef {
    name: "corr",
    usage: &["corr(x, y)"],
    help: "Pearson's correlation, which is NaN if x or y never varies.",
    arity: 2..=2,
    signature: |call| call.fixed(&[Type::Float, Type::Float], Type::Float),
    depends_on_order: false,
    partial_fields: moment_fields,
    partial_from_result: None,
    accumulator: |_, _| Box::new(Covariance { result: PairMoments::correlation, moments: Vec::new() }),
    properties: AggregateProperties::DEFAULT,
};

fn moment_fields(_: &[Type]) -> Vec<Field> {
    let floats = ["mean_x", "mean_y", "squares_x", "squares_y", "products"].map(|name| Field::new(name, Type::Float));
    [count_field()].into_iter().chain(floats).collect()
}

struct Covariance {
    result: fn(PairMoments) -> Option<f64>,
    moments: Vec<PairMoments>,
}

#[derive(Clone, Copy, Default)]
struct PairMoments {
    count: i64,
    mean_x: f64,
    mean_y: f64,
    /// The sum of the squared distances of x from its mean.
    squares_x: f64,
    squares_y: f64,
    /// The sum of the products of the two distances.
    products: f64,
}

impl PairMoments {
    #[inline]
    fn merge(&mut self, other: PairMoments) {
        if other.count == 0 {
            return;
        }
        let (distance_x, distance_y) = (other.mean_x - self.mean_x, other.mean_y - self.mean_y);
        let (own_count, share) = (self.count as f64, other.count as f64 / (self.count + other.count) as f64);
        let (step_x, step_y) = (distance_x * share, distance_y * share);
        self.squares_x += other.squares_x + distance_x * own_count * step_x;
        self.squares_y += other.squares_y + distance_y * own_count * step_y;
        self.products += other.products + distance_x * own_count * step_y;
        self.mean_x += step_x;
        self.mean_y += step_y;
        self.count += other.count;
    }

    fn covariance(self) -> Option<f64> {
        if self.count < 2 { None } else { Some(self.products / (self.count - 1) as f64) }
    }

    fn correlation(self) -> Option<f64> {
        if self.count == 0 {
            return None;
        }
        // One root is the more exact, but the product under it can overflow or vanish.
        let squares = self.squares_x * self.squares_y;
        let spread = if squares.is_normal() { squares.sqrt() } else { self.squares_x.sqrt() * self.squares_y.sqrt() };
        if spread.is_infinite() {
            return Some(f64::NAN);
        }
        Some((self.products / spread).clamp(-1.0, 1.0))
    }
}

impl Accumulator for Covariance {
    fn update(&mut self, groups: Groups, arguments: &[ArrayRef]) -> Result<(), Diagnostic> {
        let (moments, xs, ys) =
            (grow_to(&mut self.moments, groups.count), floats(&arguments[0]), floats(&arguments[1]));
        for_each_pair(arguments, |row| {
            let pair = PairMoments { count: 1, mean_x: xs[row], mean_y: ys[row], ..PairMoments::default() };
            moments[groups.ids[row] as usize].merge(pair);
        });
        Ok(())
    }

    fn merge(&mut self, groups: Groups, partial: &[ArrayRef]) -> Result<(), Diagnostic> {
        let moments = grow_to(&mut self.moments, groups.count);
        let (counts, columns) = (ints(&partial[0]), [1, 2, 3, 4, 5].map(|column| floats(&partial[column])));
        for (row, &group) in groups.ids.iter().enumerate() {
            let [mean_x, mean_y, squares_x, squares_y, products] = columns.map(|column| column[row]);
            let other = PairMoments { count: counts[row], mean_x, mean_y, squares_x, squares_y, products };
            moments[group as usize].merge(other);
        }
        Ok(())
    }

    fn partial(&mut self, group_count: usize) -> Result<Vec<ArrayRef>, Diagnostic> {
        let moments = take_all(&mut self.moments, group_count);
        let column = |part: fn(&PairMoments) -> f64| float_array(moments.iter().map(part).collect());
        Ok(vec![
            int_array(moments.iter().map(|group| group.count).collect()),
            column(|group| group.mean_x),
            column(|group| group.mean_y),
            column(|group| group.squares_x),
            column(|group| group.squares_y),
            column(|group| group.products),
        ])
    }

    fn finish(&mut self, group_count: usize) -> Result<ArrayRef, Diagnostic> {
        Ok(Arc::new(Float64Array::from_iter(take_all(&mut self.moments, group_count).into_iter().map(self.result))))
    }
}
