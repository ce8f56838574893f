//! One call of a kernel, as its body sees it: typed arguments in, failed rows and an array out.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, BooleanBufferBuilder, LargeListArray, PrimitiveArray, StringViewArray,
};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, OffsetBuffer};
use arrow::datatypes::{
    ArrowNativeType, ArrowPrimitiveType, DataType, Date32Type, Decimal128Type, DurationMicrosecondType, Float64Type,
    Int64Type, TimestampMicrosecondType,
};

use super::{FailureReason, Failures};
use crate::data::Column;

pub const OVERFLOW: &str = "overflow";

/// Computes every row. What it gives for a failed row, or for one with a null argument, is replaced by null.
pub type Body = Box<dyn Fn(&mut Call) -> ArrayRef + Send + Sync>;

pub fn body(compute: impl Fn(&mut Call) -> ArrayRef + Send + Sync + 'static) -> Body {
    Box::new(compute)
}

/// One run of a body.
///
/// There is at least one row, and exactly one if all arguments are constants. No constant of a strict call is null.
pub struct Call<'a> {
    pub arguments: &'a [Column],
    pub rows: usize,
    pub result: &'a DataType,
    /// The rows that are null because an argument is. Their arguments may hold any value.
    nulls: Option<NullBuffer>,
    failed: Failures,
}

impl<'a> Call<'a> {
    pub fn new(arguments: &'a [Column], rows: usize, result: &'a DataType, is_strict: bool) -> Call<'a> {
        let mut nulls = None;
        if is_strict {
            for array in arguments.iter().map(Column::stored).filter(|array| array.null_count() > 0) {
                nulls = NullBuffer::union(nulls.as_ref(), array.nulls());
            }
        }
        Call { arguments, rows, result, nulls, failed: Failures::default() }
    }

    #[inline]
    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    /// The rows in which no argument is null, or `None` if that is all of them.
    pub fn rows_without_null(&self) -> Option<BooleanBuffer> {
        self.nulls.as_ref().map(|nulls| nulls.inner().clone())
    }

    /// Does nothing for a row that is null anyway.
    #[cold]
    pub fn fail(&mut self, row: usize, reason: impl Into<FailureReason>) {
        if !self.is_null(row) {
            self.failed.push(row, reason.into());
        }
    }

    /// Makes null the rows that failed or had a null argument, and adds the failed ones to `failures`.
    pub fn finish(mut self, values: ArrayRef, failures: &mut Failures) -> ArrayRef {
        let mut hidden = self.nulls.map(|nulls| !nulls.inner());
        if !self.failed.0.is_empty() {
            self.failed.0.sort_by_key(|&(row, _)| row);
            self.failed.0.dedup_by_key(|&mut (row, _)| row);
            let mut failed = BooleanBufferBuilder::new(self.rows);
            failed.append_n(self.rows, false);
            for &(row, _) in &self.failed.0 {
                failed.set_bit(row as usize, true);
            }
            let failed = failed.finish();
            hidden = Some(match hidden {
                Some(nulls) => &nulls | &failed,
                None => failed,
            });
            failures.0.append(&mut self.failed.0);
        }
        let Some(hidden) = hidden else { return values };
        arrow::compute::nullif(&values, &BooleanArray::new(hidden, None)).expect("a body gives a value for each row")
    }

    /// An argument with a value for each row.
    pub fn array(&self, position: usize) -> ArrayRef {
        self.arguments[position].to_array(self.rows)
    }

    pub fn data_type(&self, position: usize) -> &'a DataType {
        self.arguments[position].stored().data_type()
    }

    pub fn values<T: ArrowNativeType>(&self, position: usize) -> Values<'a, T> {
        Values::of(self.arguments[position].stored())
    }

    pub fn texts(&self, position: usize) -> Texts<'a> {
        Texts::of(self.arguments[position].stored())
    }

    pub fn lists(&self, position: usize) -> Lists<'a> {
        let array = self.arguments[position].stored().as_list();
        Lists { offsets: array.offsets(), elements: array.values(), mask: row_mask(array.len()) }
    }

    /// An array of the result type, which must be one that stores `T`.
    pub fn numbers<T: ArrowNativeType>(&self, values: Vec<T>) -> ArrayRef {
        fn array<P: ArrowPrimitiveType>(values: Buffer, data_type: &DataType) -> ArrayRef {
            Arc::new(PrimitiveArray::<P>::new(values.into(), None).with_data_type(data_type.clone()))
        }
        let values = Buffer::from_vec(values);
        match self.result {
            DataType::Float64 => array::<Float64Type>(values, self.result),
            DataType::Decimal128(..) => array::<Decimal128Type>(values, self.result),
            DataType::Date32 => array::<Date32Type>(values, self.result),
            DataType::Timestamp(..) => array::<TimestampMicrosecondType>(values, self.result),
            DataType::Duration(_) => array::<DurationMicrosecondType>(values, self.result),
            _ => array::<Int64Type>(values, self.result),
        }
    }

    /// Numbers from a computation that may fail. It is not run for null rows.
    #[inline]
    pub fn try_numbers<T: ArrowNativeType>(
        &mut self,
        mut compute: impl FnMut(usize) -> Result<T, &'static str>,
    ) -> ArrayRef {
        let mut values = vec![T::default(); self.rows];
        for (row, value) in values.iter_mut().enumerate() {
            if !self.is_null(row) {
                match compute(row) {
                    Ok(computed) => *value = computed,
                    Err(reason) => self.fail(row, reason),
                }
            }
        }
        self.numbers(values)
    }

    /// The type of the result's elements.
    pub fn element_type(&self) -> &'a DataType {
        self.item().data_type()
    }

    fn item(&self) -> &'a arrow::datatypes::FieldRef {
        let DataType::LargeList(item) = self.result else { unreachable!("the function gives a list") };
        item
    }

    /// An array of the result type, which must be a list.
    pub fn list(&self, offsets: OffsetBuffer<i64>, elements: ArrayRef) -> ArrayRef {
        Arc::new(LargeListArray::new(self.item().clone(), offsets, elements, None))
    }
}

pub fn bools(values: BooleanBuffer) -> ArrayRef {
    Arc::new(BooleanArray::new(values, None))
}

/// `row & mask` is a row's position in an argument, without a branch on whether that is a constant.
fn row_mask(stored: usize) -> usize {
    if stored == 1 { 0 } else { usize::MAX }
}

/// The numbers of an argument: one for each row, or one for all.
#[derive(Clone, Copy)]
pub struct Values<'a, T>(pub &'a [T]);

impl<'a, T: ArrowNativeType> Values<'a, T> {
    /// The array's type must be one that stores `T`.
    pub fn of(array: &'a ArrayRef) -> Self {
        let buffer = match array.data_type() {
            DataType::Float64 => array.as_primitive::<Float64Type>().values().inner(),
            DataType::Decimal128(..) => array.as_primitive::<Decimal128Type>().values().inner(),
            DataType::Date32 => array.as_primitive::<Date32Type>().values().inner(),
            DataType::Timestamp(..) => array.as_primitive::<TimestampMicrosecondType>().values().inner(),
            DataType::Duration(_) => array.as_primitive::<DurationMicrosecondType>().values().inner(),
            _ => array.as_primitive::<Int64Type>().values().inner(),
        };
        Values(buffer.typed_data())
    }
}

impl<T: Copy> Values<'_, T> {
    #[inline]
    pub fn get(&self, row: usize) -> T {
        self.0[row & row_mask(self.0.len())]
    }

    pub fn constant(&self) -> Option<T> {
        if let [value] = self.0 { Some(*value) } else { None }
    }
}

/// The strings of an argument: one for each row, or one for all.
#[derive(Clone, Copy)]
pub struct Texts<'a> {
    pub array: &'a StringViewArray,
    mask: usize,
}

impl<'a> Texts<'a> {
    pub fn of(array: &'a ArrayRef) -> Self {
        Texts { array: array.as_string_view(), mask: row_mask(array.len()) }
    }

    #[inline]
    pub fn index(&self, row: usize) -> usize {
        row & self.mask
    }

    #[inline]
    pub fn get(&self, row: usize) -> &'a str {
        self.array.value(self.index(row))
    }

    pub fn views(&self) -> Values<'a, u128> {
        Values(self.array.views())
    }

    pub fn constant(&self) -> Option<&'a str> {
        if self.mask == 0 { Some(self.get(0)) } else { None }
    }
}

/// The lists of an argument: one for each row, or one for all.
#[derive(Clone, Copy)]
pub struct Lists<'a> {
    pub elements: &'a ArrayRef,
    offsets: &'a [i64],
    mask: usize,
}

impl Lists<'_> {
    /// Where a row's elements are.
    #[inline]
    pub fn get(&self, row: usize) -> Range<usize> {
        self.offsets[row & self.mask] as usize..self.offsets[(row & self.mask) + 1] as usize
    }
}
