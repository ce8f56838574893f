//! Unfinished rows, batches that end inside a file, and types, in each format.

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use arrow::ipc::writer::{FileWriter, StreamWriter};
use parquet::arrow::ArrowWriter;

use super::*;
use crate::data::{Field, Type};

fn table(rows: std::ops::Range<i64>) -> RecordBatch {
    RecordBatch::try_from_iter([("n", Arc::new(Int64Array::from_iter_values(rows)) as ArrayRef)]).unwrap()
}

fn parquet(rows: std::ops::Range<i64>) -> Vec<u8> {
    let table = table(rows);
    let mut writer = ArrowWriter::try_new(Vec::new(), table.schema(), None).unwrap();
    for start in (0..table.num_rows()).step_by(4) {
        writer.write(&table.slice(start, 4.min(table.num_rows() - start))).unwrap();
        writer.flush().unwrap();
    }
    writer.into_inner().unwrap()
}

fn arrow_file(rows: std::ops::Range<i64>) -> Vec<u8> {
    let mut writer = FileWriter::try_new(Vec::new(), &table(0..0).schema()).unwrap();
    writer.write(&table(rows)).unwrap();
    writer.into_inner().unwrap()
}

/// Without its mark of the end, as while it is being written.
fn arrow_stream(rows: std::ops::Range<i64>) -> Vec<u8> {
    let mut writer = StreamWriter::try_new(Vec::new(), &table(0..0).schema()).unwrap();
    rows.for_each(|row| writer.write(&table(row..row + 1)).unwrap());
    writer.get_ref().clone()
}

fn samples() -> Vec<(FileFormat, Vec<u8>)> {
    let text = |row: fn(i64) -> String| (0..10).map(row).collect::<Vec<_>>();
    vec![
        (FileFormat::Lines, text(|n| format!("{n}\r\n")).concat().into()),
        (FileFormat::Csv, format!("\u{feff}n\n{}", text(|n| format!("{n}\n")).concat()).into()),
        (FileFormat::Jsonl, format!("\u{feff}{}", text(|n| format!("{{\"n\":{n}}}\n\n")).concat()).into()),
        (FileFormat::Jsonl, format!("[{}]\n", text(|n| format!("{{\"n\":{n}}}")).join(",\n")).into()),
        (FileFormat::Parquet, parquet(0..10)),
        (FileFormat::Arrow, arrow_file(0..10)),
        (FileFormat::Arrow, arrow_stream(0..10)),
    ]
}

const TEN: [&str; 10] = ["0", "1", "2", "3", "4", "5", "6", "7", "8", "9"];

#[test]
fn a_restart_after_any_batch_goes_on_with_the_next_row() {
    for (format, plain) in samples() {
        for (bytes, chunk_bytes) in [(plain.clone(), 1), (plain.clone(), 999), (gzip(&plain), 5), (zstd(&plain), 999)] {
            let mut fixture = Fixture::new(format, "*");
            (fixture.request.batch_rows, fixture.request.chunk_bytes) = (Some(3), chunk_bytes);
            fixture.write("0", bytes);
            for (step, expected) in TEN.chunks(3).enumerate() {
                assert_eq!(fixture.step(&mut fixture.start().unwrap()).unwrap().unwrap(), expected, "{format:?}");
                if step == 1 {
                    fixture.write("again", gzip(&plain));
                    fixture.remove("0");
                }
            }
            fixture.expect(&[]);
        }
    }
}

#[test]
fn a_file_that_arrives_a_little_at_a_time_is_read_once() {
    for (format, plain) in samples() {
        for bytes in [gzip(&plain), zstd(&plain), plain] {
            let mut fixture = Fixture::new(format, "a");
            if format != FileFormat::Lines {
                fixture.source.schema.push(Field::new("n", Type::Int));
            }
            let mut rows = Vec::new();
            for piece in bytes.chunks(bytes.len() / 150 + 1) {
                fixture.append("a", piece);
                rows.extend(fixture.try_run().unwrap_or_else(|error| panic!("{format:?}: {error}")));
            }
            assert_eq!(rows, TEN, "{format:?}");
        }
    }
}

#[test]
fn a_compressed_file_that_ends_early_waits_also_when_its_original_is_gone() {
    let mut fixture = Fixture::lines("a");
    fixture.write("a", "1\n");
    fixture.expect(&["1"]);
    let packed = gzip("1\n2\n");
    fixture.write("a.gz", &packed[..packed.len() - 3]);
    fixture.remove("a");
    fixture.expect(&[]);
    fixture.write("a.gz", &packed);
    fixture.expect(&["2"]);
    fixture.write("a", &gzip("3\n")[..21]);
    fixture.expect(&[]);
    fixture.expect_notice("a ends early");
}

#[test]
fn an_unfinished_row_is_held_back_until_it_ends_or_the_input_is_drained() {
    let mut fixture = Fixture::new(FileFormat::Csv, "a");
    fixture.write("a", "n,text\n1,x\n2,\"open\n");
    for rows in [&["1,x"][..], &[]] {
        fixture.expect(rows);
        fixture.expect_notice("a: the last row is unfinished (8 bytes)");
    }
    fixture.append("a", "quote\"\n3,y");
    fixture.expect(&["2,open\nquote"]);
    fixture.drains = true;
    fixture.expect(&["3,y"]);

    let mut fixture = Fixture::lines("a");
    fixture.drains = true;
    for (more, rows) in [("one", &["one"][..]), ("\r", &[]), ("\ntwo", &["two"]), ("\r\n\n", &[""])] {
        fixture.append("a", more);
        fixture.expect(rows);
    }
}

#[test]
fn a_lone_half_line_is_read_once_it_is_rotated() {
    let mut fixture = Fixture::lines("a");
    fixture.write("a", "half");
    fixture.expect(&[]);
    fixture.rename("a", "a.1");
    fixture.write("a", "next");
    fixture.expect(&["half"]);
}

#[test]
fn a_complete_json_object_is_not_held_back() {
    let mut fixture = Fixture::new(FileFormat::Jsonl, "a");
    for (more, rows) in [(r#"{"s":"a"}"#, &["a"][..]), ("\n{\"s\":\"}", &[]), (r#""}"#, &["}"]), ("\n", &[])] {
        fixture.append("a", more);
        fixture.expect(rows);
    }
}

#[test]
fn a_columnar_file_written_again_is_edited_if_its_first_row_is_the_same() {
    for (format, write) in [(FileFormat::Parquet, parquet as fn(_) -> _), (FileFormat::Arrow, arrow_file)] {
        let mut fixture = Fixture::new(format, "*");
        fixture.write("a", write(0..2));
        fixture.expect(&["0", "1"]);
        fixture.write("copy", write(0..2));
        fixture.expect(&[]);
        fixture.remove("copy");
        fixture.write("a", write(0..3));
        fixture.expect_error("was edited");
        fixture.write("a", write(5..7));
        fixture.expect(&["5", "6"]);
    }
}

#[test]
fn types_are_remembered_from_the_first_rows_and_a_schema_overrides_them() {
    let mut fixture = Fixture::new(FileFormat::Csv, "*");
    fixture.write("a", "zip,n\n");
    fixture.expect(&[]);
    fixture.append("a", "007,1\nx,-");
    fixture.expect(&["007,1"]);
    fixture.remove("a");
    fixture.write("b", "n,zip\n2,10\n");
    assert_eq!(fixture.fields(), "zip: string, n: int");
    fixture.expect(&["10,2"]);
    fixture.append("b", "2.5,11\n");
    fixture.expect_error("b:3: field n");
    fixture.source.schema.push(Field::new("n", Type::Float));
    fixture.expect(&["11,Float(2.5)"]);
}

#[test]
fn nested_types_are_remembered() {
    let mut fixture = Fixture::new(FileFormat::Jsonl, "a");
    fixture.source.schema.push(Field::new("d", Type::Decimal { precision: 5, scale: 2 }));
    fixture.write("a", r#"{"r":{"list":[{"int":1}],"on":"2024-01-31"},"d":1}"#);
    let fields = fixture.fields();
    fixture.expect_count(1);
    fixture.source.schema.clear();
    assert_eq!(fixture.fields(), fields);
}

#[test]
fn a_field_of_a_later_file_joins_at_the_next_start_and_is_never_dropped_silently() {
    let mut fixture = Fixture::new(FileFormat::Csv, "*");
    fixture.write("a", "x\n1\n");
    let input = fixture.inspect().unwrap();
    fixture.write("b", "y\n2\n");
    let error = fixture.step(&mut fixture.resume(input.as_ref(), Arc::new(|| ())).unwrap()).unwrap_err();
    assert!(describe(error).starts_with("b: it has the field y"));
    fixture.remove("b");
    fixture.expect(&["1"]);
    fixture.write("b", "y\n2\n");
    fixture.expect(&["Null,2"]);
    assert_eq!(fixture.fields(), "x: int, y: int");
}

#[test]
fn partitions_get_consecutive_runs_that_do_not_depend_on_chunks() {
    for (batch_rows, pack, expected) in [
        (None, false, [0, 0, 0, 1, 1, 1, 1, 2, 2, 2]),
        (Some(10), false, [0, 0, 0, 0, 1, 1, 1, 1, 2, 2]),
        (None, true, [0; 10]),
        (Some(10), true, [0; 10]),
    ] {
        for chunk_bytes in [1, 3, 999] {
            let mut fixture = Fixture::lines("a");
            fixture.request = ReadRequest { batch_rows, chunk_bytes, partitions: 3, ..fixture.request.clone() };
            let text = TEN.join("\n") + "\n";
            fixture.write("a", if pack { gzip(text) } else { text.into() });
            let mut reader = fixture.start().unwrap();
            assert!(reader.next_batch().unwrap());
            let partitions: Vec<u32> = read_batch(&mut reader).unwrap().iter().map(|row| row.0).collect();
            assert_eq!(partitions, expected);
        }
    }
}

#[test]
fn a_spreadsheets_file_may_grow_by_a_byte_at_a_time() {
    let (start, rest) = ("Sales 2024;\r\n\r\nOrt;Betrag\r\nUlm;0,5\r\n", "Köln;1.234\r\n;\r\nGießen;7,25\r\n");
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<u8>>();
    let western = |text: &str| encoding_rs::WINDOWS_1252.encode(text).0.into_owned();
    for (start, rest) in [(utf16(start), utf16(rest)), (western(start), western(rest)), (start.into(), rest.into())] {
        let mut fixture = Fixture::new(FileFormat::Csv, "in");
        fixture.write("in", &start);
        let mut rows = fixture.try_run().unwrap();
        for byte in rest {
            fixture.append("in", [byte]);
            rows.extend(fixture.try_run().unwrap());
        }
        let clean = Fixture::new(FileFormat::Csv, "in");
        clean.write("in", "Ort,Betrag\nUlm,0.5\nKöln,1234\nGießen,7.25\n");
        assert_eq!(rows, { clean }.try_run().unwrap());
    }
}

#[test]
fn tasks_that_read_for_themselves_stop_at_a_truncation() {
    let mut fixture = Fixture::lines("a");
    fixture.request.chunk_bytes = 100;
    let (old, new) = (numbered(0..500), numbered(1000..2000));
    fixture.write("a", &old);
    let mut reader = fixture.start().unwrap();
    assert!(reader.next_batch().unwrap());
    let mut tasks = Vec::from_iter((0..9).map(|_| reader.next_task().unwrap().unwrap()));
    let count = |task: crate::sources::Task| task.morsels.map(|rows| rows.unwrap().len).sum::<usize>();
    let before = count(tasks.remove(4));
    fixture.write("a.1", &old);
    fixture.write("a", &new);
    let given = before + tasks.into_iter().map(count).sum::<usize>();
    let rest = Vec::from_iter(read_batch(&mut reader).unwrap().into_iter().map(|(_, row)| row));
    assert_eq!(rest, Vec::from_iter(old.lines().skip(given).chain(new.lines())));
    fixture.commit(&mut reader);
    fixture.expect(&[]);
}
