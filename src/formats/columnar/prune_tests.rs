use std::sync::Arc;

use arrow::array::*;
use arrow::compute::cast;
use arrow::datatypes::{DataType, TimeUnit};
use fastrand::Rng;
use parquet::arrow::ArrowWriter;
use parquet::file::metadata::{ParquetMetaDataReader, ParquetMetaDataWriter};
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesBuilder};
use parquet::file::statistics::Statistics;

use super::prune::compare;
use crate::compute::functions::Comparison::{self, *};
use crate::data::{Field, Type, Value};
use crate::formats::ReadRequest;
use crate::plan::endpoint::Condition::{self, *};
use crate::plan::endpoint::FileFormat;
use crate::sources::Source;
use crate::sources::tests::{Outcome, folder, open, read, request};

fn groups_of(rows: usize) -> WriterPropertiesBuilder {
    WriterProperties::builder().set_max_row_group_row_count(Some(rows))
}

/// The fields are `pair`, a record that makes leaves and fields count differently, and `x` if it is given.
fn write(rows: usize, x: Option<ArrayRef>, properties: WriterPropertiesBuilder) -> Vec<u8> {
    let numbers: ArrayRef = Arc::new(Int64Array::from_iter_values(0..rows as i64));
    let pair: ArrayRef = Arc::new(StructArray::try_from(vec![("a", numbers.clone()), ("b", numbers)]).unwrap());
    let batch = RecordBatch::try_from_iter([("pair", pair)].into_iter().chain(x.map(|x| ("x", x)))).unwrap();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties.build())).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap()
}

const X: usize = 1;

fn with_input<T>(files: &[Vec<u8>], declared: Option<Type>, check: impl FnOnce(&dyn Source) -> T) -> T {
    let folder = folder(&["1", "2", "3"].into_iter().zip(files.iter().map(Vec::as_slice)).collect::<Vec<_>>());
    let schema: Vec<Field> = declared.into_iter().map(|ty| Field::new("x", ty)).collect();
    check(&*open(FileFormat::Parquet, folder.path(), &["*"], &schema).unwrap())
}

/// How many rows are read, with `x` itself not among the columns.
fn rows_read(files: &[Vec<u8>], condition: Condition) -> usize {
    with_input(files, None, |input| {
        let outcome = read(input, ReadRequest { columns: vec![0], conditions: vec![condition], ..request(input, 1) });
        assert_eq!(outcome.error, None);
        outcome.rows().len()
    })
}

fn in_pairs(x: impl Array + 'static) -> [Vec<u8>; 1] {
    [write(x.len(), Some(Arc::new(x)), groups_of(2))]
}

/// A file of one row group, with other statistics for `x` than its writer's.
fn stating(x: impl Array + 'static, statistics: Statistics) -> [Vec<u8>; 1] {
    let mut bytes = write(x.len(), Some(Arc::new(x)), groups_of(100));
    let metadata = ParquetMetaDataReader::new().parse_and_finish(&bytes::Bytes::from(bytes.clone())).unwrap();
    let mut group = metadata.row_group(0).clone();
    group.columns_mut()[2] = group.column(2).clone().into_builder().set_statistics(statistics).build().unwrap();
    ParquetMetaDataWriter::new(&mut bytes, &metadata.into_builder().set_row_groups(vec![group]).build())
        .finish()
        .unwrap();
    [bytes]
}

fn int(comparison: Comparison, number: i64) -> Condition {
    Compare(X, comparison, Value::Int(number))
}

fn text(comparison: Comparison, text: &str) -> Condition {
    Compare(X, comparison, Value::String(text.into()))
}

#[test]
fn row_groups_that_cannot_pass_are_skipped() {
    let file = in_pairs(Int32Array::from(vec![Some(1), Some(3), Some(5), Some(5), Some(7), None, None, None]));
    let cases = [
        (int(Equal, 2), 2),
        (int(Equal, 4), 0),
        (int(NotEqual, 5), 4),
        (int(Less, 5), 2),
        (int(LessOrEqual, 5), 4),
        (int(Greater, 7), 0),
        (int(GreaterOrEqual, 7), 2),
        (IsNull(X), 4),
        (IsNotNull(X), 6),
        (All(vec![int(Greater, 3), int(Less, 7)]), 2),
        (Any(vec![int(Equal, 1), int(Equal, 7)]), 4),
        (IsNull(0), 8),
    ];
    for (condition, rows) in cases {
        assert_eq!(rows_read(&file, condition.clone()), rows, "{condition:?}");
    }
}

#[test]
fn a_file_that_lacks_the_field_has_only_nulls() {
    let [with] = in_pairs(Int64Array::from(vec![1, 2]));
    let files = [with, write(3, None, groups_of(2))];
    assert_eq!((rows_read(&files, int(NotEqual, 0)), rows_read(&files, IsNull(X))), (2, 3));
}

#[test]
fn bounds_hide_nan_and_the_sign_of_zero() {
    let float = |comparison, number| Compare(X, comparison, Value::Float(number));
    let values = || Float64Array::from(vec![-0.0, f64::NAN]);
    let file = stating(values(), Statistics::double(Some(0.0), Some(0.0), None, Some(0), false));
    for condition in [float(Greater, 9.0), float(Equal, f64::NAN), float(NotEqual, 0.0), float(Equal, -0.0)] {
        assert_eq!(rows_read(&file, condition), 2);
    }
    for condition in [float(Less, 0.0), float(Equal, 9.0), float(Greater, f64::NAN)] {
        assert_eq!(rows_read(&file, condition), 0);
    }
    let file = stating(values(), Statistics::double(Some(f64::NAN), Some(f64::NAN), None, Some(0), false));
    assert_eq!(rows_read(&file, float(Less, 1.0)), 2);
}

#[test]
fn doubtful_statistics_prove_nothing() {
    let no_count = Statistics::int64(Some(1), Some(1), None, None, false);
    assert_eq!(rows_read(&stating(Int64Array::from(vec![Some(1), None]), no_count), IsNull(X)), 2);
    let reversed = Statistics::int32(Some(-1), Some(1), None, Some(0), true);
    assert_eq!(rows_read(&stating(UInt32Array::from(vec![1, u32::MAX]), reversed), int(Equal, 1)), 2);
    let cut = Statistics::byte_array(Some("ab".into()), Some("ab".into()), None, Some(0), false);
    let Statistics::ByteArray(cut) = cut else { unreachable!() };
    let file = stating(StringArray::from(vec!["abc"]), Statistics::ByteArray(cut.with_max_is_exact(false)));
    assert_eq!((rows_read(&file, text(Equal, "abc")), rows_read(&file, text(Equal, "b"))), (1, 0));
}

/// Columns whose types have a common one, and the types that `schema:` may give them.
fn family(random: &mut Rng) -> (Vec<DataType>, Vec<Type>) {
    use DataType::*;
    let decimal = Type::Decimal { precision: 38, scale: 6 };
    let zoned = Timestamp(TimeUnit::Millisecond, Some("+02:00".into()));
    let times = [TimeUnit::Second, TimeUnit::Microsecond, TimeUnit::Nanosecond];
    match random.usize(..7) {
        0 => (vec![Int8, Int32, Int64, UInt8, UInt32, UInt64], vec![Type::String, Type::Float, decimal]),
        1 => (vec![Int32, Decimal32(7, 1), Decimal128(12, 2), Decimal128(25, 3)], vec![Type::Float, decimal]),
        2 => (vec![Float32, Float64, Int64], vec![Type::String]),
        3 => (vec![Utf8, Utf8View, Dictionary(Box::new(Int32), Box::new(Utf8))], vec![Type::String]),
        4 => (
            times.map(|unit| Timestamp(unit, None)).into_iter().chain([zoned, Date32]).collect(),
            vec![Type::Timestamp],
        ),
        5 => (times.map(Duration).to_vec(), vec![Type::Duration]),
        _ => (vec![Boolean], vec![Type::String]),
    }
}

fn random_column(random: &mut Rng, data_type: &DataType, rows: usize) -> ArrayRef {
    fn draw<T: Copy>(random: &mut Rng, rows: usize, values: &[T]) -> Vec<Option<T>> {
        (0..rows).map(|_| values.get(random.usize(..values.len() + 2)).copied()).collect()
    }
    let floats = [f64::NAN, -f64::NAN, 0.0, -0.0, 0.1, -2.5, 9.0, 10.0, f64::INFINITY, f64::NEG_INFINITY];
    let texts = ["", "a", "ab", "abc", "abd", "z", "é", "éa", "\u{10ffff}\u{10ffff}"];
    let ints = [-3_000_000, -1000, -1, 0, 1, 9, 10, 200, 1000, 2_000_000, 4_000_000_000];
    let array: ArrayRef = match data_type {
        _ if data_type.is_floating() => Arc::new(Float64Array::from(draw(random, rows, &floats))),
        DataType::Utf8 | DataType::Utf8View | DataType::Dictionary(..) => {
            Arc::new(StringArray::from(draw(random, rows, &texts)))
        }
        DataType::Date32 => Arc::new(Int32Array::from(draw(random, rows, &[-400, -1, 0, 1, 20_000]))),
        DataType::Timestamp(TimeUnit::Nanosecond, _) | DataType::Duration(TimeUnit::Nanosecond) => {
            Arc::new(Int64Array::from(draw(random, rows, &ints.map(|int| int * 1000))))
        }
        _ => Arc::new(Int64Array::from(draw(random, rows, &ints))),
    };
    cast(&array, data_type).unwrap()
}

fn random_file(random: &mut Rng, types: &[DataType], has_x: bool) -> Vec<u8> {
    let (rows, data_type) = (random.usize(1..14), random.choice(types).unwrap());
    let statistics = if random.u8(..8) == 0 { EnabledStatistics::None } else { EnabledStatistics::Chunk };
    let properties = groups_of(random.usize(1..5))
        .set_statistics_enabled(statistics)
        .set_statistics_truncate_length(random.bool().then(|| random.usize(1..4)));
    write(rows, has_x.then(|| random_column(random, data_type, rows)), properties)
}

fn random_condition(random: &mut Rng, values: &[Value]) -> Condition {
    let comparison = random.choice([Equal, NotEqual, Less, LessOrEqual, Greater, GreaterOrEqual]).unwrap();
    match (random.u8(..10), random.choice(values)) {
        (0, _) => All(vec![random_condition(random, values), random_condition(random, values)]),
        (1, _) => Any(vec![random_condition(random, values), random_condition(random, values)]),
        (2, _) => IsNotNull(X),
        (_, Some(value)) if !value.is_null() => Compare(X, comparison, value.clone()),
        _ => IsNull(X),
    }
}

fn holds(condition: &Condition, x: &Value) -> bool {
    match condition {
        Compare(_, comparison, value) => compare(x, value).is_some_and(|order| match comparison {
            Equal => order.is_eq(),
            NotEqual => order.is_ne(),
            Less => order.is_lt(),
            LessOrEqual => order.is_le(),
            Greater => order.is_gt(),
            GreaterOrEqual => order.is_ge(),
        }),
        IsNull(_) => x.is_null(),
        IsNotNull(_) => !x.is_null(),
        All(parts) => parts.iter().all(|part| holds(part, x)),
        Any(parts) => parts.iter().any(|part| holds(part, x)),
    }
}

#[test]
fn the_rows_that_pass_keep_their_batches_and_partitions() {
    let (mut rows_in_all, mut rows_kept) = (0, 0);
    for seed in 0..300 {
        let random = &mut Rng::with_seed(seed);
        let (types, declared) = family(random);
        let has_x = [true, random.u8(..4) > 0, true];
        let files: Vec<_> = has_x[..random.usize(1..=3)].iter().map(|&x| random_file(random, &types, x)).collect();
        with_input(&files, random.choice(declared).filter(|_| random.bool()), |input| {
            let (batch_rows, partitions) = (random.bool().then(|| random.u64(1..12)), random.u32(1..5));
            let request = ReadRequest { batch_rows, partitions, morsel_rows: random.usize(1..6), ..request(input, 1) };
            let whole = read(input, request.clone());
            assert_eq!(whole.error, None, "seed {seed}");
            let values: Vec<Value> = whole.rows().into_iter().map(|row| row[X].clone()).collect();
            for _ in 0..8 {
                let condition = random_condition(random, &values);
                let pruned = read(input, ReadRequest { conditions: vec![condition.clone()], ..request.clone() });
                let passing = |outcome: &Outcome| {
                    let mut batches = outcome.batches.clone();
                    batches.iter_mut().for_each(|batch| batch.retain(|(_, row)| holds(&condition, &row[X])));
                    (batches, outcome.error.clone())
                };
                assert_eq!(passing(&pruned), passing(&whole), "seed {seed}: {condition:?}");
                rows_in_all += values.len();
                rows_kept += pruned.rows().len();
            }
        });
    }
    assert!(rows_kept * 4 < rows_in_all * 3, "{rows_kept} of {rows_in_all} rows were read");
}
