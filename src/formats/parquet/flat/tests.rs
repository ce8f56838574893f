//! The flat decoder against the library's, on files with every layout of pages.

use std::sync::Arc;

use arrow::array::*;
use parquet::arrow::ArrowWriter;
use parquet::basic::{Compression, Encoding};
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterVersion};

use crate::compute::functions::Comparison;
use crate::data::{Type, Value};
use crate::formats::ReadRequest;
use crate::formats::columnar::convert;
use crate::plan::endpoint::{Condition, FileFormat};
use crate::sources::tests::{folder, open, read, request};

fn random_columns(random: &mut fastrand::Rng, rows: usize) -> Vec<(String, ArrayRef, bool)> {
    let mut numbers = || {
        let (bits, nulls, repeats) = (random.u32(0..20), [0.0, 0.0, 0.3, 1.0][random.usize(..4)], random.f64());
        let mut last = None;
        let mut next = |_| {
            if last.is_none() || random.f64() > repeats {
                last = Some((random.f64() >= nulls).then(|| random.i64(-1..1 << bits)));
            }
            last.flatten()
        };
        (0..rows).map(&mut next).collect::<Vec<Option<i64>>>()
    };
    let decimals = |numbers: Vec<Option<i64>>, digits| {
        let values = numbers.into_iter().map(|number| number.map(i128::from));
        Arc::new(Decimal128Array::from_iter(values).with_precision_and_scale(digits, 2).unwrap()) as ArrayRef
    };
    let text = |number: i64| format!("{number}{}", "é".repeat(number as usize % 70));
    let arrays: [ArrayRef; 15] = [
        Arc::new(Int16Array::from_iter(numbers().into_iter().map(|n| n.map(|n| n as i16)))),
        Arc::new(UInt8Array::from_iter(numbers().into_iter().map(|n| n.map(|n| n as u8)))),
        Arc::new(UInt32Array::from_iter(numbers().into_iter().map(|n| n.map(|n| n as u32)))),
        Arc::new(Int64Array::from(numbers())),
        Arc::new(Int32Array::from_iter(numbers().into_iter().map(|n| n.map(|n| n as i32)))),
        Arc::new(Date32Array::from_iter(numbers().into_iter().map(|n| n.map(|n| n as i32)))),
        Arc::new(Float32Array::from_iter(numbers().into_iter().map(|n| n.map(|n| n as f32 / 3.0)))),
        Arc::new(Float64Array::from_iter(numbers().into_iter().map(|n| n.map(|n| n as f64 / 3.0)))),
        Arc::new(BooleanArray::from_iter(numbers().into_iter().map(|n| n.map(|n| n % 2 == 0)))),
        Arc::new(TimestampMillisecondArray::from(numbers())),
        Arc::new(TimestampMicrosecondArray::from(numbers())),
        Arc::new(StringArray::from_iter(numbers().into_iter().map(|n| n.map(text)))),
        decimals(numbers(), 9),
        decimals(numbers(), 18),
        decimals(numbers(), 30),
    ];
    let named = |(position, array): (usize, ArrayRef)| {
        let is_nullable = array.null_count() > 0 || random.bool();
        (format!("c{position}"), array, is_nullable)
    };
    arrays.into_iter().enumerate().map(named).collect()
}

fn random_file(random: &mut fastrand::Rng, batch: &RecordBatch) -> Vec<u8> {
    let properties = WriterProperties::builder()
        .set_writer_version([WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0][random.usize(..2)])
        .set_compression([Compression::UNCOMPRESSED, Compression::SNAPPY][random.usize(..2)])
        .set_dictionary_enabled(random.usize(..4) > 0)
        .set_dictionary_page_size_limit([64, 1 << 20][random.usize(..2)])
        .set_write_batch_size(random.usize(1..50))
        .set_data_page_row_count_limit(random.usize(1..300));
    let properties = if random.usize(..4) > 0 { properties.set_encoding(Encoding::PLAIN) } else { properties };
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties.build())).unwrap();
    writer.write(batch).unwrap();
    writer.into_inner().unwrap()
}

#[test]
fn every_layout_gives_the_rows_written_and_drops_only_unwanted_ones() {
    let mut dropped = 0;
    for seed in 0..120 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let rows = random.usize(1..700);
        let batch = RecordBatch::try_from_iter_with_nullable(random_columns(random, rows)).unwrap();
        let folder = folder(&[("f", &random_file(random, &batch))]);
        let input = open(FileFormat::Parquet, folder.path(), &["f"], &[]).unwrap();
        let types: Vec<Type> = input.fields().iter().map(|source| source.field.ty.clone()).collect();
        let arrays: Vec<_> =
            batch.columns().iter().zip(&types).map(|(array, ty)| convert(array, ty, false).unwrap()).collect();
        let written: Vec<Vec<Value>> =
            (0..rows).map(|row| arrays.iter().map(|array| Value::at(array, row)).collect()).collect();
        let plain =
            ReadRequest { morsel_rows: random.usize(1..400), partitions: random.u32(1..5), ..request(&*input, 1) };
        assert_eq!(read(&*input, plain.clone()).rows(), written, "seed {seed}");

        let (column, row) = (random.usize(..types.len()), random.usize(..rows));
        let wanted = written[row][column].clone();
        if !wanted.is_null() {
            let is_equal = random.bool();
            let comparison = if is_equal { Comparison::Equal } else { Comparison::NotEqual };
            let conditions = vec![Condition::Compare(column, comparison, wanted.clone())];
            let filtered = read(&*input, ReadRequest { conditions, ..plain }).rows();
            let passing = |rows: &[Vec<Value>]| {
                rows.iter()
                    .filter(|row| !row[column].is_null() && (row[column] == wanted) == is_equal)
                    .cloned()
                    .collect::<Vec<_>>()
            };
            assert_eq!(passing(&filtered), passing(&written), "seed {seed}");
            dropped += rows - filtered.len();
        }
    }
    assert!(dropped > 1000, "only {dropped} rows were dropped");
}

#[test]
fn a_page_with_no_wanted_row_is_not_decoded() {
    let keys: ArrayRef = Arc::new(Int64Array::from_iter_values(0..300));
    let texts: ArrayRef = Arc::new(StringArray::from_iter_values((0..300).map(|row| format!("text {row:03}"))));
    let batch = RecordBatch::try_from_iter([("key", keys), ("text", texts)]).unwrap();
    let properties = WriterProperties::builder()
        .set_statistics_enabled(EnabledStatistics::None)
        .set_dictionary_enabled(false)
        .set_write_batch_size(100)
        .set_data_page_row_count_limit(100);
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties.build())).unwrap();
    writer.write(&batch).unwrap();
    let mut bytes = writer.into_inner().unwrap();
    // The first page of text is no longer UTF-8.
    let damaged = bytes.windows(8).position(|window| window == b"text 050").unwrap();
    bytes[damaged] = 0xff;

    let folder = folder(&[("f", &bytes)]);
    let input = open(FileFormat::Parquet, folder.path(), &["f"], &[]).unwrap();
    let with_key = |key| {
        let conditions = vec![Condition::Compare(0, Comparison::Equal, Value::Int(key))];
        read(&*input, ReadRequest { conditions, ..request(&*input, 1) })
    };
    assert_eq!(with_key(150).rows(), [[Value::Int(150), Value::String("text 150".into())]]);
    assert!(with_key(51).error.is_some());
}
