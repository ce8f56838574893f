//! JSON, Parquet and Arrow whose shape changes from file to file and from run to run, and the types of other tools.

use std::sync::Arc;

use arrow::array::*;
use arrow::datatypes::{DataType, Field, Schema};
use parquet::arrow::ArrowWriter;
use parquet::data_type::{ByteArrayType, FixedLenByteArrayType, Int96, Int96Type};
use parquet::file::metadata::{ParquetMetaDataReader, ParquetMetaDataWriter};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;

use crate::support::{Folder, MODES};

const CHECKPOINT: &str = "checkpoint sqlite('c.db');";

fn write_rows(folder: &Folder, format: &str, name: &str, rows: &str) {
    folder.run(&format!("from rows([{rows}]) | into {format}('in/{name}.{format}')")).text();
}

/// A file with one column `x`, in row groups of four rows.
fn parquet_of(x: impl Array + 'static) -> Vec<u8> {
    let batch = RecordBatch::try_from_iter_with_nullable([("x", Arc::new(x) as ArrayRef, true)]).unwrap();
    let properties = WriterProperties::builder().set_max_row_group_row_count(Some(4)).build();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties)).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap()
}

/// A file with one column, as a writer that knows nothing of Arrow makes it.
fn parquet_stating<T: parquet::data_type::DataType>(column: &str, values: &[T::T]) -> Vec<u8> {
    let schema = Arc::new(parse_message_type(&format!("message m {{ {column} }}")).unwrap());
    let mut writer = SerializedFileWriter::new(Vec::new(), schema, Arc::default()).unwrap();
    let mut group = writer.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    let (defined, repeated) = (vec![1; values.len()], vec![0; values.len()]);
    column.typed::<T>().write_batch(values, Some(&defined), Some(&repeated)).unwrap();
    column.close().unwrap();
    group.close().unwrap();
    writer.into_inner().unwrap()
}

fn folder_of(file: Vec<u8>) -> Folder {
    let folder = Folder::new();
    folder.write("f", file);
    folder
}

#[test]
fn records_merge_across_files() {
    for format in ["parquet", "arrow", "jsonl"] {
        let folder = Folder::new();
        write_rows(&folder, format, "1", "{car: {age: 1}, stops: [{km: 2}]}");
        write_rows(&folder, format, "2", "{car: {make: 'x', age: 0.5}, stops: [{town: 'y', km: 3}]}");
        let program = format!(
            "from {format}('in') | each stop in stops | map age = car.age, make = car.make, km = stop.km, town = stop.town"
        );
        folder.prints(&[(&program, "age,make,km,town / 1.0,,2, / 0.5,x,3,y")]);
    }
}

#[test]
fn records_gain_fields_across_runs() {
    for format in ["parquet", "arrow", "jsonl"] {
        let folder = Folder::new();
        let program = format!("{CHECKPOINT} from {format}('in') | into jsonl('out')");
        write_rows(&folder, format, "1", "{stops: [{km: 2}]}");
        folder.run(&program).text();
        write_rows(&folder, format, "2", "{stops: [{town: 'y', km: 3}]}");
        folder.run(&program).text();
        folder
            .run("from jsonl('out') | each stop in stops | map km = stop.km, town = stop.town")
            .has_rows("km,town / 2, / 3,y");
    }
}

#[test]
fn a_float_does_not_round_another_files_number() {
    for (number, is_held) in [("decimal('98765432109876543.21', 19, 2)", false), ("decimal('7.1', 38, 20)", true)] {
        let folder = Folder::new();
        write_rows(&folder, "parquet", "1", &format!("{{r: {{cost: {number}}}}}"));
        write_rows(&folder, "parquet", "2", "{r: {cost: 0.25}}");
        let outcome = folder.run("from parquet('in') | map cost = r.cost");
        if is_held {
            outcome.has_rows("cost / 7.1 / 0.25")
        } else {
            outcome.exits(1, &["exactly", "schema:"])
        }
        folder.run("from parquet('in', schema: {r: {cost: float}})").text();
    }
}

#[test]
fn appended_rows_bring_their_keys() {
    let (first, padding) = ("{\"n\":1,\"r\":{\"a\":1}}\n", format!("{{\"n\":0}}{}\n", " ".repeat(600_000)));
    for between in [String::new(), padding.repeat(3)] {
        let folder = Folder::with(&[("log", first)]);
        folder.run(&format!("{CHECKPOINT} from jsonl('log') | map n")).has_rows("n / 1");
        folder.write("log", format!("{first}{between}{{\"n\":2,\"m\":3,\"r\":{{\"b\":4}}}}\n{{\"m\":0.5"));
        folder.run(&format!("{CHECKPOINT} from jsonl('log') | filter n > 0 | map m, b = r.b")).has_rows("m,b / 3,4");
    }
}

#[test]
fn a_late_key_matters_only_if_the_program_would_see_it() {
    let early = format!("{{\"kind\":\"a\",\"r\":{{\"id\":1}}}}{}\n", " ".repeat(600_000)).repeat(3);
    let folder = Folder::with(&[("log", &(early + "{\"Kind\":\"b\",\"r\":{\"ID\":7}}\n"))]);
    folder.prints(&[
        ("from jsonl('log') | filter Kind == 'b' | aggregate n = count()", "n / 1"),
        ("from jsonl('log') | aggregate n = sum(r.ID)", "n / 7"),
    ]);
    folder.run("from jsonl('log') | map kind, id = r.id").has_rows("kind,id / a,1 / a,1 / a,1 / ,");
    folder.fails(1, &[("from jsonl('log') | map Kind", &["log:4", "schema: {Kind: string}"])]);
}

#[test]
fn only_used_and_declared_fields_reject_rows() {
    for (format, mode) in ["jsonl", "csv", "parquet"].into_iter().flat_map(|format| MODES.map(|mode| (format, mode))) {
        let folder = Folder::new();
        let source = format!("{format}('in', schema: {{declared: int}}, rejects: discard())");
        let program = format!("{CHECKPOINT} from {source} | each twice = 2 * unused | map used");
        write_rows(&folder, format, "1", "{used: 1, unused: 1, declared: 1}");
        folder.run_with(&program, mode).has_rows("used / 1");
        write_rows(&folder, format, "2", "{used: 2, unused: 'x', declared: 1}");
        write_rows(&folder, format, "3", "{used: 'x', unused: 1, declared: 1}");
        write_rows(&folder, format, "4", "{used: 4, unused: 1, declared: 'x'}");
        let outcome = folder.run_with(&program, mode);
        outcome.has_rows("used / 2");
        outcome.exits(0, &["2 rejected rows"]);
    }
}

#[test]
fn a_line_of_null_is_no_row() {
    let folder = Folder::with(&[("log", "null\n{\"n\":1}\n null \r\n{\"n\":2}\nnull"), ("bad", "{}\nnull 1\n")]);
    folder
        .prints(&[("from jsonl('log')", "n / 1 / 2"), ("from jsonl('log', batch: 2) | aggregate sum(n)", "sum_n / 3")]);
    folder.run(&format!("{CHECKPOINT} from jsonl('log')")).has_rows("n / 1 / 2");
    folder.fails(1, &[("from jsonl('bad')", &["bad:2", "expected a JSON object"])]);
}

#[test]
fn uuids_enums_and_bytes_are_strings() {
    let (bytes, text) = (Vec::from_iter(0x41..0x51), "41424344-4546-4748-494a-4b4c4d4e4f50");
    for (column, path) in [
        ("optional fixed_len_byte_array(16) x (UUID);", "x"),
        ("optional group r { required fixed_len_byte_array(16) x (UUID); }", "r.x"),
        (
            "required group l (LIST) { repeated group list { required fixed_len_byte_array(16) element (UUID); } }",
            "l[0]",
        ),
    ] {
        let folder = folder_of(parquet_stating::<FixedLenByteArrayType>(column, &[bytes.clone().into()]));
        folder.prints(&[(&format!("from parquet('f') | filter {path} == '{text}' | aggregate n = count()"), "n / 1")]);
    }
    folder_of(parquet_stating::<ByteArrayType>("optional binary x (ENUM);", &["RED".into()]))
        .prints(&[("from parquet('f')", "x / RED")]);
    folder_of(parquet_of(BinaryArray::from_vec(vec!["né".as_bytes(), b"\xff\x00"])))
        .prints(&[("from parquet('f')", "x / né / 0xff00"), ("from parquet('f') | filter x < 'a'", "x / 0xff00")]);

    let field = Field::new("x", DataType::FixedSizeBinary(16), true);
    let extension = std::collections::HashMap::from([("ARROW:extension:name".to_owned(), "arrow.uuid".to_owned())]);
    let schema = Arc::new(Schema::new(vec![field.with_metadata(extension)]));
    let uuids = Arc::new(FixedSizeBinaryArray::try_from_iter([bytes].into_iter()).unwrap());
    let mut writer = arrow::ipc::writer::FileWriter::try_new(Vec::new(), &schema).unwrap();
    writer.write(&RecordBatch::try_new(schema, vec![uuids]).unwrap()).unwrap();
    folder_of(writer.into_inner().unwrap()).prints(&[("from arrow('f')", &format!("x / {text}"))]);
}

#[test]
fn a_time_of_day_is_a_duration() {
    let millis = Time32MillisecondArray::from_iter_values((0..8).map(|hour| hour * 3_600_000));
    let nanos = Time64NanosecondArray::from_iter_values((0..8).map(|hour| hour * 3_600_000_000_000));
    for file in [parquet_of(millis), parquet_of(nanos)] {
        folder_of(file).prints(&[("from parquet('f') | filter x > 5h and x <= 6h", "x / 21600s")]);
    }
}

#[test]
fn nanoseconds_are_dropped_with_one_warning_if_there_are_any() {
    const JULIAN_DAY_OF_1970: u32 = 2_440_588;
    for (nanos, warnings) in [(1000, 0), (1999, 1)] {
        let int96 = vec![Int96::from(vec![nanos, 0, JULIAN_DAY_OF_1970]); 9];
        let int64 = TimestampNanosecondArray::from(vec![i64::from(nanos); 9]);
        for file in [parquet_stating::<Int96Type>("optional int96 x;", &int96), parquet_of(int64)] {
            let folder = folder_of(file);
            let rest = "filter x == timestamp('1970-01-01T00:00:00.000001Z') | aggregate n = count()";
            let outcome = folder.run(&format!("from parquet('f', batch: 5) | {rest}"));
            outcome.has_rows("n / 5 / 4");
            assert_eq!(outcome.stderr.matches("nanoseconds").count(), warnings);
            assert!(!folder.run("from parquet('f', schema: {x: timestamp})").stderr.contains("nanoseconds"));
        }
    }
}

#[test]
fn a_short_float_equals_the_number_that_was_written() {
    let folder = folder_of(parquet_of(Float32Array::from([[0.1; 4], [0.7; 4], [0.1, 0.7, 1e-30, 3e20]].concat())));
    for (step, count) in [
        ("filter x == 0.1", 5),
        ("filter x <= 0.1", 6),
        ("filter x >= 0.7", 6),
        ("filter x > 0.1", 6),
        ("filter x in [0.7, 1e-30, 3e20]", 7),
        ("join wanted on x", 5),
    ] {
        let program =
            format!("let wanted = from rows([{{x: 0.1}}]); from parquet('f') | {step} | aggregate n = count()");
        folder.prints(&[(&program, &format!("n / {count}"))]);
    }
}

#[test]
fn the_slips_of_old_writers_are_no_damage() {
    let plain = WriterProperties::builder().set_dictionary_enabled(false).build();
    let batch = RecordBatch::try_from_iter([("x", Arc::new(BooleanArray::from(vec![true; 21])) as ArrayRef)]).unwrap();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(plain)).unwrap();
    writer.write(&batch).unwrap();
    let mut file = writer.into_inner().unwrap();

    let metadata = ParquetMetaDataReader::new().parse_and_finish(&bytes::Bytes::from(file.clone())).unwrap();
    let mut group = metadata.row_group(0).clone();
    let chunk = group.column(0).clone().into_builder().set_dictionary_page_offset(Some(0));
    group.columns_mut()[0] = chunk.set_bloom_filter_length(Some(0x3f3f)).build().unwrap();
    let mut footer = Vec::new();
    ParquetMetaDataWriter::new(&mut footer, &metadata.into_builder().set_row_groups(vec![group]).build())
        .finish()
        .unwrap();
    let find = |footer: &[u8], part: &[u8]| footer.windows(part.len()).position(|bytes| bytes == part).unwrap();
    // The file's count of rows comes just before the list of row groups.
    let count = find(&footer, &[0x16, 21 << 1, 0x19]) + 1;
    footer[count] = 0;
    // The Bloom filter's length becomes a list of two structs with no fields.
    let length = find(&footer, &[0xfe, 0xfc, 0x01]);
    footer[length - 1] = (footer[length - 1] & 0xf0) | 9;
    footer[length..length + 3].copy_from_slice(&[0x2c, 0, 0]);
    file.extend(footer);
    folder_of(file).prints(&[("from parquet('f') | filter x | aggregate n = count()", "n / 21")]);
}

#[test]
fn a_wide_table_is_written_a_column_at_a_time() {
    let keys = Vec::from_iter((0..1200).map(|key| format!("\"k{key}\":{key}"))).join(",");
    let text = format!("{{{keys},\"r\":{{{keys},\"l\":[{{\"a\":1,\"b\":\"x\"}},null]}}}}\n{{}}\n");
    let folder = Folder::with(&[("wide", &text)]);
    folder.run("from jsonl('wide') | into parquet('wide.parquet')").text();
    assert_eq!(folder.run("from parquet('wide.parquet')").text(), folder.run("from jsonl('wide')").text());
}

#[test]
fn a_column_of_the_null_type_waits_for_its_type() {
    let folder = Folder::new();
    folder.write("in/1.parquet", parquet_of(NullArray::new(1)));
    let program = format!("{CHECKPOINT} from parquet('in', rejects: discard()) | aggregate m = max(x)");
    folder.prints(&[
        ("from parquet('in') | aggregate s = sum(x)", "s / 0"),
        ("from parquet('in') | filter x > 1 or x == 'a' | aggregate n = count()", "n / 0"),
    ]);
    folder.run(&program).text();
    folder.write("in/2.parquet", parquet_of(Int64Array::from(vec![9, 120])));
    folder.run(&program).has_rows("m / 120");
}

#[test]
fn an_unused_part_of_a_record_rejects_no_row() {
    let (first, later) = ("{\"r\":{\"x\":1,\"y\":1}}\n", "{\"r\":{\"x\":2,\"y\":\"s\"}}\n{\"r\":{\"x\":\"s\"}}\n");
    for (steps, rows) in [("map x = r.x", "x / 2"), ("filter r.y > 0 or r.x > 0 | aggregate n = count()", "n / 0")] {
        let folder = Folder::with(&[("a", first)]);
        let program = format!("{CHECKPOINT} from jsonl('a', rejects: discard()) | {steps}");
        folder.run(&program).text();
        folder.write("a", format!("{first}{later}"));
        folder.run(&program).has_rows(rows);
    }
}
