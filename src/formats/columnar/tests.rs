use std::sync::Arc;

use ::parquet::arrow::ArrowWriter;
use ::parquet::data_type::{Int96, Int96Type};
use ::parquet::file::properties::WriterProperties;
use ::parquet::file::writer::SerializedFileWriter;
use ::parquet::schema::parser::parse_message_type;
use arrow::array::*;
use arrow::datatypes::{Int8Type, Int32Type};
use arrow::ipc::writer::{FileWriter, StreamWriter};

use crate::data::{Field, MICROS_PER_DAY, Type, Value};
use crate::formats::ReadRequest;
use crate::plan::endpoint::FileFormat;
use crate::sources::Source;
use crate::sources::tests::{Outcome, describe, folder, gzip, open, read, request};

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Parquet,
    File,
    Stream,
}

const FORMS: [Form; 3] = [Form::Parquet, Form::File, Form::Stream];

impl Form {
    /// A file in parts of four rows.
    fn write(self, columns: Vec<(&str, ArrayRef)>) -> Vec<u8> {
        let batch =
            RecordBatch::try_from_iter_with_nullable(columns.into_iter().map(|(name, array)| (name, array, true)))
                .unwrap();
        let parts = (0..batch.num_rows()).step_by(4).map(|at| batch.slice(at, 4.min(batch.num_rows() - at)));
        macro_rules! bytes {
            ($writer:expr) => {{
                let mut writer = $writer.unwrap();
                parts.for_each(|part| writer.write(&part).unwrap());
                writer.into_inner().unwrap()
            }};
        }
        let properties = WriterProperties::builder().set_max_row_group_row_count(Some(4)).build();
        match self {
            Form::Parquet => bytes!(ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties))),
            Form::File => bytes!(FileWriter::try_new(Vec::new(), &batch.schema())),
            Form::Stream => bytes!(StreamWriter::try_new(Vec::new(), &batch.schema())),
        }
    }

    fn open<T>(self, files: &[&[u8]], schema: &[Field], check: impl FnOnce(&dyn Source) -> T) -> Result<T, String> {
        let folder = folder(&["1", "2"].into_iter().zip(files.iter().copied()).collect::<Vec<_>>());
        let format = if self == Form::Parquet { FileFormat::Parquet } else { FileFormat::Arrow };
        Ok(check(&*open(format, folder.path(), &["*"], schema).map_err(describe)?))
    }

    /// The type and the values, as JSON, of a column that is spread over these files.
    fn column(self, arrays: &[ArrayRef], declared: Option<Type>) -> Result<String, String> {
        let files: Vec<_> = arrays.iter().map(|array| self.write(vec![("c", array.clone())])).collect();
        let schema: Vec<_> = declared.into_iter().map(|ty| Field::new("c", ty)).collect();
        self.open(&files.iter().map(Vec::as_slice).collect::<Vec<_>>(), &schema, |input| {
            let (source, outcome) =
                (&input.fields()[0], read(input, ReadRequest { morsel_rows: 1, ..request(input, 1) }));
            if let Some(error) = outcome.error.clone().or(source.unreadable.clone()) {
                return Err(error);
            }
            let list = Value::List(outcome.rows().concat().into()).to_array(&Type::list(source.field.ty.clone()));
            let json = crate::compute::format::to_json(&list);
            Ok(format!("{} {}", source.field.ty, json.as_string_view().value(0)))
        })?
    }
}

fn array(array: impl Array + 'static) -> ArrayRef {
    Arc::new(array)
}

fn ints(range: std::ops::Range<i64>) -> ArrayRef {
    array(Int64Array::from_iter_values(range))
}

fn nested() -> ArrayRef {
    let lists = [Some(vec![Some(1), None]), None, Some(vec![Some(3)])];
    let lists = array(ListArray::from_iter_primitive::<Int32Type, _, _>(lists));
    let words = array(DictionaryArray::<Int8Type>::from_iter([Some("a word that is long"), Some("b"), None]));
    array(StructArray::try_from(vec![("l", lists), ("w", words)]).unwrap())
}

#[test]
fn other_tools_types_become_the_languages() {
    let mut map = MapBuilder::new(None, StringBuilder::new(), Int8Builder::new());
    map.keys().append_value("k");
    map.values().append_value(1);
    map.append(true).unwrap();
    let cases = [
        (array(Int8Array::from(vec![Some(-1), None])), "int [-1,null]"),
        (array(UInt64Array::from(vec![i64::MAX as u64])), "int [9223372036854775807]"),
        (array(Float32Array::from(vec![0.5])), "float [0.5]"),
        (array(Decimal64Array::from(vec![150]).with_precision_and_scale(5, 2).unwrap()), "decimal(5, 2) [1.50]"),
        (array(LargeStringArray::from(vec!["é"])), r#"string ["é"]"#),
        (array(NullArray::new(1)), "null [null]"),
        (array(Date64Array::from(vec![-86_400_000])), r#"date ["1969-12-31"]"#),
        (
            array(TimestampSecondArray::from(vec![1]).with_timezone("Asia/Tokyo")),
            r#"timestamp ["1970-01-01T00:00:01Z"]"#,
        ),
        (array(TimestampNanosecondArray::from(vec![1000])), r#"timestamp ["1970-01-01T00:00:00.000001Z"]"#),
        (array(TimestampNanosecondArray::from(vec![-1])), r#"timestamp ["1969-12-31T23:59:59.999999Z"]"#),
        (array(Time32SecondArray::from(vec![90])), r#"duration ["90s"]"#),
        (array(BinaryArray::from(vec![&b"x"[..], b"\xff"])), r#"string ["x","0xff"]"#),
        (array(DurationMillisecondArray::from(vec![1500])), r#"duration ["1.5s"]"#),
        (array(map.finish()), r#"[{key: string, value: int}] [[{"key":"k","value":1}]]"#),
        (
            nested(),
            r#"{l: [int], w: string} [{"l":[1,null],"w":"a word that is long"},{"l":null,"w":"b"},{"l":[3],"w":null}]"#,
        ),
    ];
    for (form, (array, expected)) in FORMS.iter().flat_map(|form| cases.iter().map(move |case| (form, case))) {
        assert_eq!(form.column(std::slice::from_ref(array), None).as_deref(), Ok(*expected));
    }
}

#[test]
fn a_value_that_would_change_is_an_error_that_a_schema_can_mend() {
    let cases = [
        (vec![array(UInt64Array::from(vec![u64::MAX]))], "too large", Type::String, r#"["18446744073709551615"]"#),
        (vec![ints(1..2), array(StringArray::from(vec!["2"]))], "in the files before", Type::Int, "[1,2]"),
        (
            vec![ints(i64::MAX - 1..i64::MAX), array(Float64Array::from(vec![0.5]))],
            "exactly",
            Type::wide_decimal(1),
            "[9223372036854775806.0,0.5]",
        ),
    ];
    for (form, (arrays, error, ty, values)) in FORMS.iter().flat_map(|form| cases.iter().map(move |case| (form, case)))
    {
        assert!(form.column(arrays, None).unwrap_err().contains(error), "{error}");
        assert_eq!(form.column(arrays, Some(ty.clone())), Ok(format!("{ty} {values}")));
    }
    let error = |array, ty| Form::File.column(&[array], ty).unwrap_err();
    assert!(
        error(array(Float64Array::from(vec![1.5])), Some(Type::Int)).contains("field c: \"1.5\" cannot be read as int")
    );
    assert!(error(array(TimestampSecondArray::from(vec![1 << 40])), None).contains("out of the range"));
}

#[test]
fn int96_reaches_past_the_years_of_nanoseconds() {
    const JULIAN_DAY_OF_1970: u32 = 2_440_588;
    let schema = Arc::new(parse_message_type("message m { required int96 at; }").unwrap());
    let mut writer = SerializedFileWriter::new(Vec::new(), schema, Arc::default()).unwrap();
    let mut group = writer.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    let value = Int96::from(vec![5000, 0, JULIAN_DAY_OF_1970 + 1_000_000]);
    column.typed::<Int96Type>().write_batch(&[value], None, None).unwrap();
    column.close().unwrap();
    group.close().unwrap();
    let rows = Form::Parquet.open(&[&writer.into_inner().unwrap()], &[], |input| read(input, request(input, 1)).rows());
    assert_eq!(rows.unwrap(), [[Value::Timestamp(1_000_000 * MICROS_PER_DAY + 5)]]);
}

#[test]
fn fields_match_by_name_across_files() {
    for form in FORMS {
        let time = array(IntervalYearMonthArray::from(vec![1]));
        let first = form.write(vec![("a", ints(1..2)), ("t", time), ("b", ints(2..3))]);
        let second =
            form.write(vec![("b", array(Float64Array::from(vec![0.5]))), ("a", ints(3..4)), ("a", ints(4..5))]);
        let check = |input: &dyn Source| {
            let fields: Vec<_> =
                input.fields().iter().map(|source| (&*source.field.name, source.unreadable.is_some())).collect();
            assert_eq!(fields, [("a", false), ("t", true), ("b", false), ("a_2", false)]);
            read(input, request(input, 1)).rows()
        };
        let expected = [
            [Value::Int(1), Value::Null, Value::Float(2.0), Value::Null],
            [Value::Int(3), Value::Null, Value::Float(0.5), Value::Int(4)],
        ];
        assert_eq!(form.open(&[&first, &second], &[], check).unwrap(), expected);
    }
}

fn partitions(outcome: &Outcome) -> String {
    let format = |batch: &Vec<(u32, Vec<Value>)>| batch.iter().map(|row| row.0.to_string()).collect::<String>();
    outcome.batches.iter().map(format).collect::<Vec<_>>().join(" ")
}

#[test]
fn batches_and_partitions_are_consecutive_runs() {
    for form in FORMS {
        let files = [form.write(vec![("n", ints(0..9))]), form.write(vec![("n", ints(9..12))])];
        let check = |input: &dyn Source| {
            let cases = [(None, "000111222333", "000000000333"), (Some(5), "00112 00112 00", "00000 00002 00")];
            for (batch_rows, split, unsplit) in cases {
                let request = ReadRequest { batch_rows, partitions: 4, morsel_rows: 2, ..request(input, 1) };
                let outcome = read(input, request.clone());
                assert_eq!(outcome.rows().concat(), (0..12).map(Value::Int).collect::<Vec<_>>());
                assert_eq!(partitions(&outcome), if form == Form::Stream { unsplit } else { split });
                assert_eq!(partitions(&read(input, ReadRequest { columns: vec![], ..request })), partitions(&outcome));
            }
        };
        form.open(&[&files[0], &files[1]], &[], check).unwrap();
    }
}

#[test]
fn a_compressed_file_is_read_into_one_partition() {
    for form in FORMS {
        let file = gzip(&form.write(vec![("n", ints(0..6))]));
        let check = |input: &dyn Source| read(input, ReadRequest { partitions: 3, ..request(input, 1) });
        let outcome = form.open(&[&file], &[], check).unwrap();
        assert_eq!(outcome.rows().concat(), (0..6).map(Value::Int).collect::<Vec<_>>());
        assert_eq!(partitions(&outcome), "000000");
    }
}

#[test]
fn a_damaged_file_is_an_error_that_names_it() {
    let mut random = fastrand::Rng::with_seed(3);
    for form in FORMS {
        let error =
            |bytes: &[u8]| form.open(&[bytes], &[], |input| read(input, request(input, 1)).error).unwrap_or_else(Some);
        let good = form.write(vec![("n", ints(0..3)), ("r", nested())]);
        for bad in [&b""[..], b"a,b\n1,2\n", &good[..good.len() - 20]] {
            assert!(error(bad).unwrap().starts_with("1: the file is damaged"));
        }
        for _ in 0..400 {
            let mut bytes = good.clone();
            bytes[random.usize(..good.len())] = random.u8(..);
            assert!(error(&bytes).is_none_or(|error| error.starts_with("1: ")));
        }
    }
}
