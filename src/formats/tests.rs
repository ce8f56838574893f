//! What every format must do. Each has further tests in its own folder.

use std::sync::Arc;

use super::messages::Messages;
use super::write::WriteOptions;
use super::write::tests::{data, texts, written};
use super::*;
use crate::data::{Type, Value};
use crate::plan::kafka::Topic;
use crate::sources::tests::folder;

const LINES: [&str; 5] = ["one", "two, \"quoted\"", "drei Äpfel", "four", "five"];

fn source_of(format: FileFormat) -> FileSource {
    FileSource { format, paths: Vec::new(), schema: Vec::new(), options: ReadOptions::default() }
}

fn request() -> ReadRequest {
    ReadRequest { columns: vec![0], batch_rows: Some(2), morsel_rows: 8, chunk_bytes: 16, ..ReadRequest::default() }
}

fn values(rows: &Rows) -> Vec<Value> {
    (0..rows.len).map(|row| Value::at(&rows.columns[0], row)).collect()
}

/// Skips one row, and then takes two at most at a time.
fn read_after_first(body: Body) -> Vec<Value> {
    let mut cursor = FileCursor::new(body, &request());
    assert!(cursor.find_row().unwrap() == Found::Row);
    assert_eq!(cursor.skip(Limit::Rows(1)).unwrap().rows, 1);
    let mut all = Vec::new();
    while cursor.find_row().unwrap() == Found::Row {
        let slice = cursor.take(Limit::Rows(2)).unwrap();
        let own: Vec<Value> = slice.morsels.flat_map(|rows| values(&rows.unwrap())).collect();
        assert!(own.len() as u64 == slice.rows && (1..=2).contains(&own.len()));
        all.extend(own);
    }
    all
}

#[test]
fn every_format_reads_what_it_writes_whether_or_not_it_has_sampled_the_file() {
    let data = data(&[("line", Type::String, texts(&LINES))]);
    for format in FileFormat::ALL {
        let encoder = of(format).encoder(&data.fields, &WriteOptions::default()).unwrap();
        let folder = folder(&[("in", &written(&*encoder, &data.rows))]);
        let file = Arc::new(InputFile::new(folder.path().join("in")).unwrap());

        let inferred = infer(&source_of(format), vec![file.clone()]).unwrap();
        assert_eq!(Vec::from_iter(inferred.fields().iter().map(|own| own.field.clone())), data.fields, "{format:?}");
        assert_eq!(read_after_first(inferred.bodies(&request()).remove(0)), texts(&LINES[1..]), "{format:?}");

        let fields = [KnownField::inferred(data.fields[0].clone())];
        let reading = KnownSchema { fields: &fields, options: &ReadOptions::default(), request: &request() };
        let growing = of(format).open_growing(file.clone(), None, reading).unwrap().unwrap();
        for opened in [of(format).open(file, reading).unwrap(), growing] {
            assert!(opened.new_fields.is_empty());
            assert_eq!(matches!(opened.body, Body::Text(_)), format.is_text());
            assert_eq!(read_after_first(opened.body), texts(&LINES[1..]), "{format:?}");
        }
    }
}

#[test]
fn every_format_of_messages_reads_what_it_writes_and_sets_bad_ones_aside() {
    let data = data(&[("line", Type::String, texts(&LINES))]);
    // Avro needs a registry, and is tried with the services.
    for format in [FileFormat::Jsonl, FileFormat::Lines] {
        let topic = Topic { brokers: String::new(), name: "t".into(), format, registry: None, options: Vec::new() };
        let codec = super::messages::codec_for(&topic);
        let write_value = codec.value_writer(&data.fields, &data.rows, None).unwrap();
        let mut sent = vec![Vec::new(); LINES.len()];
        for (row, message) in sent.iter_mut().enumerate() {
            assert!(write_value(row, message));
        }
        sent.insert(2, b"\xff".to_vec());
        assert_eq!(codec.infer(&sent), Some(data.fields.clone()));

        let mut messages = Messages::default();
        sent.iter().for_each(|message| messages.push(Some(message)));
        let fields = [KnownField::inferred(data.fields[0].clone())];
        let options = ReadOptions { has_rejects: true, ..ReadOptions::default() };
        let decoded =
            codec.decoder(KnownSchema { fields: &fields, options: &options, request: &request() }).decode(&messages);
        assert_eq!(values(&decoded.rows), texts(&LINES));
        assert_eq!(Vec::from_iter(decoded.bad.iter().map(|bad| (bad.row, bad.is_fatal))), [(2, false)]);
    }
}
