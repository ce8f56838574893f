//! Puts a join's rows together from the columns of its two sides.

use arrow::array::{Array, ArrayRef, UInt32Array, new_null_array};

use super::other;
use crate::compute::select;
use crate::data::{Column, Rows, Type};
use crate::plan::join::RIGHT;
use crate::plan::{self, FieldId, Fields, positions};

/// Some rows of one side, by their positions. A null position stands for a missing partner.
#[derive(Clone, Copy)]
pub struct Selection<'a> {
    pub rows: &'a Rows,
    pub positions: &'a UInt32Array,
}

impl Selection<'_> {
    fn column(&self, column: usize) -> ArrayRef {
        select::take(&self.rows.columns[column], self.positions)
    }

    fn is_every_row(&self) -> bool {
        self.positions.len() == self.rows.len && self.positions.values().iter().copied().eq(0..self.rows.len as u32)
    }
}

/// Where some of a join's fields come from.
pub struct Projection(Vec<OutputColumn>);

#[derive(Clone)]
struct OutputColumn {
    ty: Type,
    /// Its column on each side. Only a key or the time is on both.
    sources: [Option<usize>; 2],
}

impl Projection {
    pub fn new(join: &plan::Join, wanted: &[FieldId], fields: &Fields) -> Projection {
        let column =
            |combined: &plan::Combined, sources| OutputColumn { ty: fields[combined.field].ty.clone(), sources };
        let mut all: Vec<OutputColumn> = (0..).zip(&join.keys).map(|(at, key)| column(key, [Some(at); 2])).collect();
        let time = join.timed.as_ref().map(|timed| &timed.time);
        let mut next_column = [join.keys.len() + join.inequalities.len() + usize::from(time.is_some()); 2];
        for combined in &join.others {
            let side = usize::from(combined.sources[RIGHT].is_some());
            let mut sources = [None, None];
            sources[side] = Some(next_column[side]);
            next_column[side] += 1;
            all.push(column(combined, sources));
        }
        all.extend(time.map(|time| column(time, [Some(join.keys.len()); 2])));
        let defined: Vec<FieldId> =
            join.keys.iter().chain(&join.others).chain(time).map(|combined| combined.field).collect();
        Projection(positions(&defined, wanted).into_iter().map(|column| all[column].clone()).collect())
    }

    /// The output for some rows of one side, which gives the keys, and for their partners if they have any.
    pub fn rows(&self, side: usize, own: Selection, partners: Option<Selection>) -> Rows {
        let len = own.positions.len();
        let is_every_row = own.is_every_row();
        let make_column = |OutputColumn { ty, sources }: &OutputColumn| -> ArrayRef {
            match (sources[side], sources[other(side)], partners) {
                // Equal floats may differ in the sign of zero. The left one is given, whichever side was built on.
                (Some(_), Some(key), Some(left)) if side == RIGHT && ty.contains(&|part| *part == Type::Float) => {
                    left_key_where_matched(left, own, key)
                }
                (Some(column), ..) if is_every_row => own.rows.columns[column].clone(),
                (Some(column), ..) => own.column(column),
                (None, Some(column), Some(partners)) => partners.column(column),
                (None, ..) => new_null_array(&ty.to_arrow(), len),
            }
        };
        Rows::new(self.0.iter().map(make_column).collect(), len)
    }
}

fn left_key_where_matched(left: Selection, right: Selection, key: usize) -> ArrayRef {
    let Some(is_matched) = left.positions.nulls() else { return left.column(key) };
    let chosen =
        select::choose(is_matched.inner(), &Column::Array(left.column(key)), &Column::Array(right.column(key)));
    chosen.to_array(left.positions.len())
}
