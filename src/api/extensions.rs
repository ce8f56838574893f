//! Fits Rust code on Arrow arrays to the language: arguments are cast to the types that it declared, and what it gives
//! is checked and converted as a file's arrays would be.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use arrow::compute::{CastOptions, can_cast_types, cast_with_options};
use arrow::datatypes::{DataType, Int64Type, TimeUnit};

use super::BoxError;
use crate::bind::{ForeignCombiner, Registered};
use crate::compute::functions::{Foreign, ForeignDef, ForeignError, ForeignRole};
use crate::data::{Type, Value};
use crate::formats::columnar::{convert, has_binary_or_time, language_type};
use crate::support::panics;

/// An aggregate that may be computed in parts, in any order: Trident's `CombinerAggregator`, on whole arrays.
///
/// Every method but `zero` must give one value for each row of its arguments, and is never given a null. A row with a
/// null argument is skipped, as by the built-in combiners.
///
/// ```
/// use std::sync::Arc;
/// use trq::arrow::array::{ArrayRef, AsArray, Int64Array};
/// use trq::arrow::compute::kernels::bitwise::bitwise_or;
/// use trq::arrow::datatypes::{DataType, Int64Type};
///
/// struct BitOr;
///
/// impl trq::Combiner for BitOr {
///     fn zero(&self) -> ArrayRef {
///         Arc::new(Int64Array::from(vec![0]))
///     }
///
///     fn init(&self, arguments: &[ArrayRef]) -> Result<ArrayRef, trq::BoxError> {
///         Ok(arguments[0].clone())
///     }
///
///     fn combine(&self, a: &ArrayRef, b: &ArrayRef) -> Result<ArrayRef, trq::BoxError> {
///         Ok(Arc::new(bitwise_or::<Int64Type>(a.as_primitive(), b.as_primitive())?))
///     }
/// }
///
/// let engine = trq::Engine::new().combiner("bit_or", &[DataType::Int64], DataType::Int64, BitOr);
/// let batches = engine.compile("from range(5) | aggregate bit_or(n)")?.run()?;
/// assert_eq!(batches[0]["bit_or_n"].as_primitive::<Int64Type>().value(0), 7);
/// # Ok::<(), trq::Error>(())
/// ```
pub trait Combiner: Send + Sync + 'static {
    /// The accumulator of no rows, as an array of length 1. Its type is that of every accumulator.
    ///
    /// Combining with it must change nothing. If there is no such value, give a null: no rows then aggregate to null.
    fn zero(&self) -> ArrayRef;

    /// The accumulator of each row on its own.
    fn init(&self, arguments: &[ArrayRef]) -> Result<ArrayRef, BoxError>;

    /// Each accumulator of `a` merged with the one beside it in `b`. It must be associative and commutative.
    fn combine(&self, a: &ArrayRef, b: &ArrayRef) -> Result<ArrayRef, BoxError>;

    /// The result of each accumulator. By default that is the accumulator itself.
    fn finish(&self, accumulators: &ArrayRef) -> Result<ArrayRef, BoxError> {
        Ok(accumulators.clone())
    }
}

/// The error completes "cannot register `name`: …".
pub type Registration = Result<Registered, String>;

pub fn function(
    name: &str,
    arguments: &[DataType],
    result: &DataType,
    compute: impl Fn(&[ArrayRef]) -> Result<ArrayRef, BoxError> + Send + Sync + 'static,
) -> Registration {
    foreign(name, ForeignRole::Function, arguments, result, compute).map(Registered::Function)
}

pub fn partitioner(
    name: &str,
    arguments: &[DataType],
    choose: impl Fn(&[ArrayRef], u32) -> Result<UInt32Array, BoxError> + Send + Sync + 'static,
) -> Registration {
    let compute = move |arrays: &[ArrayRef]| {
        let (counts, arguments) = arrays.split_last().expect("the binder adds the number of partitions");
        let partitions = counts.as_primitive::<Int64Type>().value(0) as u32;
        Ok(Arc::new(choose(arguments, partitions)?) as ArrayRef)
    };
    let arguments = [arguments, &[DataType::Int64]].concat();
    foreign(name, ForeignRole::Partitioner, &arguments, &DataType::UInt32, compute).map(Registered::Partitioner)
}

pub fn combiner(name: &str, arguments: &[DataType], result: &DataType, combiner: impl Combiner) -> Registration {
    let zero = panics::catch(|| combiner.zero()).map_err(|panic| format!("its `zero` {panic}"))?;
    if zero.len() != 1 {
        return Err(format!("its `zero` must be an array of length 1, and not {}", zero.len()));
    }
    let accumulator = zero.data_type().clone();
    let combiner = Arc::new(combiner);
    let zero =
        convert(&zero, &argument_type(&accumulator)?, false).map_err(|reason| format!("in its `zero`, {reason}"))?;
    let clause = |part: &str, arguments: &[DataType], result, compute: fn(&dyn Combiner, &[ArrayRef]) -> _| {
        let combiner = combiner.clone();
        foreign(&format!("{name}.{part}"), ForeignRole::Clause, arguments, result, move |arrays| {
            compute(&*combiner, arrays)
        })
    };
    let pair = [accumulator.clone(), accumulator.clone()];
    Ok(Registered::Combiner(ForeignCombiner {
        init: clause("init", arguments, &accumulator, |combiner, arguments| combiner.init(arguments))?,
        combine: clause("combine", &pair, &accumulator, |combiner, sides| combiner.combine(&sides[0], &sides[1]))?,
        finish: clause("finish", &pair[..1], result, |combiner, accumulators| combiner.finish(&accumulators[0]))?,
        zero: Value::at(&zero, 0),
    }))
}

/// Wraps the caller's code in the casts of its arguments, and the check and conversion of its result.
fn foreign(
    name: &str,
    role: ForeignRole,
    declared: &[DataType],
    declared_result: &DataType,
    compute: impl Fn(&[ArrayRef]) -> Result<ArrayRef, BoxError> + Send + Sync + 'static,
) -> Result<Foreign, String> {
    let arguments = declared.iter().map(argument_type).collect::<Result<_, _>>()?;
    let result = type_of(declared_result)?;
    let declared = declared.to_vec();
    let declared_result = declared_result.clone();
    let result_type = result.clone();
    let compute = move |arrays: &[ArrayRef]| {
        let casts = arrays.iter().zip(&declared).map(|(array, wanted)| cast_argument(array, wanted));
        let arrays = casts.collect::<Result<Vec<_>, _>>()?;
        let values = compute(&arrays).map_err(|error| ForeignError::Value(error.to_string()))?;
        if !values.data_type().is_null() && language_type(values.data_type()).as_ref() != Some(&result_type) {
            return Err(ForeignError::Defect(format!("gave {}, but must give {declared_result}", values.data_type())));
        }
        convert(&values, &result_type, false).map_err(ForeignError::Value)
    };
    Ok(Foreign(Arc::new(ForeignDef { name: name.to_owned(), role, arguments, result, compute: Box::new(compute) })))
}

fn cast_argument(array: &ArrayRef, wanted: &DataType) -> Result<ArrayRef, ForeignError> {
    if array.data_type() == wanted {
        return Ok(array.clone());
    }
    cast_with_options(array, wanted, &CastOptions { safe: false, ..CastOptions::default() })
        .map_err(|_| ForeignError::Value(format!("an argument does not fit {wanted}")))
}

fn type_of(declared: &DataType) -> Result<Type, String> {
    match language_type(declared) {
        Some(ty) if !ty.contains(&|part| *part == Type::Null) && !has_binary_or_time(declared) => Ok(ty),
        _ => Err(format!("trq has no type for {declared}")),
    }
}

fn argument_type(declared: &DataType) -> Result<Type, String> {
    let ty = type_of(declared)?;
    if would_round(declared) || !can_cast_types(&ty.to_arrow(), declared) {
        return Err(format!("a value of type {ty} cannot be passed as {declared}; use {}", ty.to_arrow()));
    }
    Ok(ty)
}

/// Whether a cast to this type would silently change some values.
fn would_round(declared: &DataType) -> bool {
    use DataType::*;
    match declared {
        Float16 | Float32 => true,
        Decimal32(_, scale) | Decimal64(_, scale) | Decimal128(_, scale) | Decimal256(_, scale) => *scale < 0,
        Timestamp(unit, _) | Duration(unit) => matches!(unit, TimeUnit::Second | TimeUnit::Millisecond),
        Dictionary(_, value) => would_round(value),
        List(item) | LargeList(item) | FixedSizeList(item, _) | ListView(item) | LargeListView(item) => {
            would_round(item.data_type())
        }
        RunEndEncoded(_, value) => would_round(value.data_type()),
        Struct(fields) => fields.iter().any(|field| would_round(field.data_type())),
        _ => false,
    }
}
