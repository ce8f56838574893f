//! What every encoder must do, and what the columnar ones must hold.

use std::fs;

use ::arrow::array::RecordBatch;
use ::arrow::compute::{cast, concat_batches};
use ::arrow::ipc::reader::{FileReader, StreamReader};
use ::parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use bytes::Bytes;

use super::*;
use crate::data::{Field, Type, Value};
use crate::formats;
use crate::formats::parquet::write::{ParquetEncoder, RowGroupSize};
use crate::plan::endpoint::FileFormat;

pub struct Data {
    pub fields: Vec<Field>,
    pub rows: Rows,
}

pub fn data(columns: &[(&str, Type, Vec<Value>)]) -> Data {
    let fields = columns.iter().map(|(name, ty, _)| Field::new(*name, ty.clone())).collect();
    let arrays = columns.iter().map(|(_, ty, values)| Value::array(values, ty)).collect();
    Data { fields, rows: Rows::new(arrays, columns[0].2.len()) }
}

pub fn texts(texts: &[&str]) -> Vec<Value> {
    texts.iter().map(|&text| Value::String(text.into())).collect()
}

pub fn numbers(count: i64) -> Data {
    data(&[("n", Type::Int, (0..count).map(Value::Int).collect())])
}

pub fn random_value(ty: &Type, random: &mut fastrand::Rng) -> Value {
    match ty {
        _ if random.u8(..6) == 0 => Value::Null,
        Type::Null => Value::Null,
        Type::Bool => Value::Bool(random.bool()),
        Type::Int => Value::Int(random.i64(..)),
        Type::Float => Value::Float(random.choice([f64::NAN, f64::INFINITY, 1e-9, 2.5, -1.0]).unwrap()),
        Type::Decimal { .. } => Value::Decimal(random.i128(-99_999..99_999)),
        Type::String => Value::String("é,\"\n".repeat(random.usize(..5)).into()),
        Type::Date => Value::Date(random.i32(-9000..30_000)),
        Type::Timestamp => Value::Timestamp(random.i64(0..1 << 51)),
        Type::Duration => Value::Duration(random.i64(-1 << 40..1 << 40)),
        Type::List(element) => Value::List((0..random.u8(..3)).map(|_| random_value(element, random)).collect()),
        Type::Record(fields) => Value::Record(fields.iter().map(|field| random_value(&field.ty, random)).collect()),
    }
}

fn every_type(rows: usize) -> Data {
    let record = Type::record([Field::new("s", Type::list(Type::String)), Field::new("z", Type::Null)]);
    let types = [
        ("null", Type::Null),
        ("bool", Type::Bool),
        ("int", Type::Int),
        ("float", Type::Float),
        ("narrow", Type::Decimal { precision: 5, scale: 2 }),
        ("wide", Type::wide_decimal(3)),
        ("string", Type::String),
        ("date", Type::Date),
        ("timestamp", Type::Timestamp),
        ("duration", Type::Duration),
        ("nulls", Type::list(Type::Null)),
        ("records", Type::list(record.clone())),
        ("record", record),
    ];
    let mut random = fastrand::Rng::with_seed(1);
    data(&types.map(|(name, ty)| (name, ty.clone(), (0..rows).map(|_| random_value(&ty, &mut random)).collect())))
}

fn assert_holds<E: std::fmt::Debug>(batches: impl Iterator<Item = Result<RecordBatch, E>>, data: &Data) {
    let batches: Vec<RecordBatch> = batches.map(Result::unwrap).collect();
    let batch = concat_batches(&batches[0].schema(), &batches).unwrap();
    assert_eq!(batch.schema().fields(), columnar::schema(&data.fields).fields());
    for (read, written) in batch.columns().iter().zip(&data.rows.columns) {
        assert_eq!(&cast(read, written.data_type()).unwrap(), written);
    }
}

/// Rows that every format can hold.
fn words(count: usize) -> Data {
    data(&[("word", Type::String, (0..count).map(|n| Value::String(format!("word{n}").into())).collect())])
}

fn every_encoder(fields: &[Field]) -> Vec<(&'static str, Box<dyn Encoder>)> {
    let (usual, stream) = (WriteOptions::default(), WriteOptions { is_stream: true, ..Default::default() });
    let mut all =
        Vec::from(FileFormat::ALL.map(|format| (format.name(), formats::of(format).encoder(fields, &usual).unwrap())));
    all.push(("arrow stream", formats::of(FileFormat::Arrow).encoder(fields, &stream).unwrap()));
    all.push(("table", table::encoder(fields, &usual).unwrap()));
    all
}

/// Encodes the chunks from the last to the first, since threads may finish them in any order.
fn write_to(mut out: Box<dyn Write + Send>, encoder: &dyn Encoder, rows: &Rows) -> io::Result<()> {
    let chunks: Vec<Rows> = rows.chunks(70).filter(|chunk| chunk.len > 0).collect();
    let encoded: Vec<EncodedRows> = chunks.into_iter().rev().map(|chunk| encoder.encode(chunk).unwrap()).collect();
    out.write_all(&encoder.header())?;
    let mut writer = encoder.start(out)?;
    encoded.into_iter().rev().try_for_each(|chunk| writer.write(chunk))?;
    writer.finish()
}

pub fn written(encoder: &dyn Encoder, rows: &Rows) -> Bytes {
    let file = tempfile::NamedTempFile::new().unwrap();
    write_to(Box::new(file.reopen().unwrap()), encoder, rows).unwrap();
    fs::read(file.path()).unwrap().into()
}

pub fn written_as(format: FileFormat, options: &WriteOptions, data: &Data) -> io::Cursor<Bytes> {
    io::Cursor::new(written(&*formats::of(format).encoder(&data.fields, options).unwrap(), &data.rows))
}

#[test]
fn every_encoder_can_start_many_files_with_rows_or_none() {
    let data = words(200);
    for (name, encoder) in every_encoder(&data.fields) {
        let (first, empty) = (written(&*encoder, &data.rows), written(&*encoder, &data.rows.slice(0, 0)));
        assert!(String::from_utf8_lossy(&first).contains("word0"), "{name}");
        assert!(!String::from_utf8_lossy(&empty).contains("word0"), "{name}");
        assert_eq!(written(&*encoder, &data.rows), first, "{name}");
    }
}

#[test]
fn every_text_format_can_be_appended_to() {
    let data = words(200);
    for format in FileFormat::ALL.into_iter().filter(|format| format.is_text()) {
        let encoder = formats::of(format).encoder(&data.fields, &WriteOptions::default()).unwrap();
        let [old, new] = [0, 100].map(|start| written(&*encoder, &data.rows.slice(start, 100)));
        let appended = [&old[..], &new[encoder.header().len()..]].concat();
        assert_eq!(appended, written(&*encoder, &data.rows), "{format:?}");
    }
}

#[test]
fn every_encoder_reports_a_closed_pipe_as_such() {
    for data in [words(1), words(30_000)] {
        for (name, encoder) in every_encoder(&data.fields) {
            let out = Box::new(io::BufWriter::new(io::pipe().unwrap().1));
            assert_eq!(write_to(out, &*encoder, &data.rows).unwrap_err().kind(), io::ErrorKind::BrokenPipe, "{name}");
        }
    }
}

#[test]
fn arrow_holds_every_type() {
    let data = every_type(300);
    let file = written_as(FileFormat::Arrow, &WriteOptions::default(), &data);
    assert_holds(FileReader::try_new(file, None).unwrap(), &data);
    let stream = written_as(FileFormat::Arrow, &WriteOptions { is_stream: true, ..Default::default() }, &data);
    assert_holds(StreamReader::try_new(stream, None).unwrap(), &data);
}

#[test]
fn parquet_holds_every_type_in_bounded_row_groups() {
    let data = every_type(3000);
    let row_groups = |rows, bytes| -> Vec<i64> {
        let encoder = ParquetEncoder { fields: data.fields.clone(), limit: RowGroupSize { rows, bytes } };
        let reader = ParquetRecordBatchReaderBuilder::try_new(written(&encoder, &data.rows)).unwrap();
        let sizes = reader.metadata().row_groups().iter().map(|group| group.num_rows()).collect();
        assert_holds(reader.build().unwrap(), &data);
        sizes
    };
    assert_eq!(row_groups(2500, usize::MAX), [2500, 500]);
    assert!(row_groups(2500, 50_000).iter().all(|&rows| rows < 500));
}

#[test]
fn parquet_refuses_an_empty_record_by_name() {
    let data = data(&[("r", Type::record([]), vec![Value::Record([].into())])]);
    let refusal = formats::of(FileFormat::Parquet).encoder(&data.fields, &WriteOptions::default()).err().unwrap();
    assert!(refusal.to_string().contains("`r: {}`"));
    let file = written_as(FileFormat::Arrow, &WriteOptions::default(), &data);
    assert_holds(FileReader::try_new(file, None).unwrap(), &data);
}
