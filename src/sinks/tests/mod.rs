//! Sinks in a run that commits at its end. Those that commit each batch are in `recovery`.

pub mod recovery;

use std::fs;
use std::io::Read;
use std::path::Path;

use arrow::ipc::reader::FileReader;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use tempfile::tempdir;

use super::*;
use crate::data::{Type, Value};
use crate::formats::ReadRequest;
use crate::formats::write::tests::{Data, data, numbers, random_value, texts};
use crate::plan::endpoint::{FileFormat, FileSource};
use crate::sources::tests::inspect;

fn sink(format: FileFormat, path: &Path) -> FileSink {
    FileSink::new(format, path.to_str().unwrap().to_owned())
}

fn open_writer(sink: FileSink, data: &Data) -> Result<Box<dyn SinkWriter>, IoError> {
    Ok(open_sink(&Sink::File(sink), &data.fields, CommitMode::AtEnd, StdoutFormat::Csv)?.writer)
}

fn write_batch(writer: &dyn SinkWriter, txid: u64, rows: &Rows) -> Result<(), IoError> {
    for piece in rows.chunks(70).chain([rows.slice(0, 0)]) {
        writer.write(txid, writer.encode(piece)?)?;
    }
    writer.end_batch(txid)
}

fn write_all(writer: &dyn SinkWriter, rows: &Rows) -> Result<(), IoError> {
    write_batch(writer, 1, rows)?;
    writer.finish()?;
    writer.publish()
}

fn save(format: FileFormat, path: &Path, data: &Data) -> Result<(), IoError> {
    write_all(&*open_writer(sink(format, path), data)?, &data.rows)
}

fn saved(format: FileFormat, name: &str, data: &Data) -> Result<Vec<u8>, String> {
    let directory = tempdir().unwrap();
    let path = directory.path().join(name);
    let outcome = save(format, &path, data).map_err(|error| error.to_string());
    assert_eq!(listing(directory.path()).len(), usize::from(outcome.is_ok()));
    outcome.map(|()| fs::read(path).unwrap())
}

fn saved_text(format: FileFormat, name: &str, data: &Data) -> String {
    String::from_utf8(saved(format, name, data).unwrap()).unwrap()
}

fn listing(directory: &Path) -> Vec<String> {
    let entries = fs::read_dir(directory).unwrap();
    let mut names: Vec<String> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn csv_quotes_only_what_it_must() {
    let strings = [texts(&["a;b", "a,b", "", "say \"hi\"\r\n"]), vec![Value::Null]].concat();
    let list = |length| Value::List((0..length).map(Value::Int).collect());
    let lists = vec![list(0), list(1), list(2), Value::Null, Value::Null];
    let data = data(&[("s ", Type::String, strings), ("l", Type::list(Type::Int), lists)]);
    let expected = "\"s \",l\na;b,[]\n\"a,b\",[0]\n\"\",\"[0,1]\"\n\"say \"\"hi\"\"\r\n\",\n,\n";
    assert_eq!(saved_text(FileFormat::Csv, "out.csv", &data), expected);
    assert!(saved_text(FileFormat::Csv, "out.tsv", &data).starts_with("\"s \"\tl\na;b\t[]\na,b\t[0]\n\"\"\t[0,1]\n"));
}

#[test]
fn csv_of_one_field_keeps_every_row_whole() {
    let data = data(&[("s", Type::String, [texts(&["a;b", " ", "c"]), vec![Value::Null]].concat())]);
    assert_eq!(saved_text(FileFormat::Csv, "out", &data), "s\n\"a;b\"\n\" \"\nc\n\n");
}

#[test]
fn csv_reads_back_the_same() {
    let mut cases = vec![data(&[("s", Type::String, texts(&["NA", "null", "\\N"]))])];
    let mut random = fastrand::Rng::with_seed(1);
    for ty in [Type::Bool, Type::Int, Type::String, Type::Date, Type::Timestamp] {
        let values = [vec![Value::Null], (0..99).map(|_| random_value(&ty, &mut random)).collect(), vec![Value::Null]];
        let column = |name| (name, ty.clone(), values.concat());
        cases.extend([data(&[column("a,\"")]), data(&[column("a"), column("b")])]);
    }
    for data in cases {
        let directory = tempdir().unwrap();
        let file = sink(FileFormat::Csv, &directory.path().join("out.csv.gz"));
        save(file.format, Path::new(&file.path), &data).unwrap();
        let input = inspect(&FileSource {
            format: file.format,
            paths: vec![file.path],
            schema: Vec::new(),
            options: Default::default(),
        })
        .unwrap();
        assert!(input.fields().iter().map(|source| &source.field).eq(&data.fields));
        let columns = (0..data.fields.len()).collect();
        let request = ReadRequest {
            uses_new_fields: true,
            usage: Default::default(),
            warning: Default::default(),
            columns,
            conditions: Vec::new(),
            folder_filters: Vec::new(),
            pushdown: Default::default(),
            share: crate::data::Share::ALL,
            batch_rows: None,
            partitions: 1,
            morsel_rows: 64,
            chunk_bytes: 1000,
        };
        let mut reader = crate::sources::tests::start(&*input, request).unwrap();
        let morsels = std::iter::from_fn(|| reader.next_task().unwrap()).flat_map(|task| task.morsels);
        let read: Vec<Vec<Value>> = morsels.flat_map(|rows| values_by_row(&rows.unwrap())).collect();
        assert_eq!(read, values_by_row(&data.rows));
    }
}

fn values_by_row(rows: &Rows) -> Vec<Vec<Value>> {
    (0..rows.len).map(|row| rows.columns.iter().map(|column| Value::at(column, row)).collect()).collect()
}

#[test]
fn a_spreadsheet_gets_no_formulas() {
    let directory = tempdir().unwrap();
    let path = directory.path().join("out.csv");
    let data = data(&[("@s", Type::String, texts(&["=1+1", "-a,b"])), ("n", Type::Int, vec![Value::Int(-5); 2])]);
    let writer = open_writer(FileSink { spreadsheet: true, ..sink(FileFormat::Csv, &path) }, &data).unwrap();
    write_all(&*writer, &data.rows).unwrap();
    assert_eq!(fs::read_to_string(path).unwrap(), "'@s,n\n'=1+1,-5\n\"'-a,b\",-5\n");
}

#[test]
fn no_rows_give_a_valid_file() {
    assert_eq!(saved_text(FileFormat::Csv, "out", &numbers(0)), "n\n");
    assert_eq!(saved_text(FileFormat::Jsonl, "out", &numbers(0)), "");
    let bytes = bytes::Bytes::from(saved(FileFormat::Parquet, "out", &numbers(0)).unwrap());
    assert_eq!(ParquetRecordBatchReaderBuilder::try_new(bytes).unwrap().schema().field(0).name(), "n");
    let bytes = io::Cursor::new(saved(FileFormat::Arrow, "out", &numbers(0)).unwrap());
    assert_eq!(FileReader::try_new(bytes, None).unwrap().num_batches(), 0);
}

#[test]
fn text_is_compressed_by_its_extension() {
    for count in [0, 300] {
        let expected: String = (0..count).map(|n| format!("{{\"n\":{n}}}\n")).collect();
        let gzip = saved(FileFormat::Jsonl, "out.jsonl.GZ", &numbers(count)).unwrap();
        let mut text = String::new();
        flate2::read::MultiGzDecoder::new(&gzip[..]).read_to_string(&mut text).unwrap();
        assert_eq!(text, expected);
        let zstd = saved(FileFormat::Jsonl, "out.zst", &numbers(count)).unwrap();
        assert_eq!(zstd::decode_all(&zstd[..]).unwrap(), expected.as_bytes());
    }
}

#[test]
fn lines_refuse_what_would_not_read_back() {
    let lines = |values| saved(FileFormat::Lines, "out", &data(&[("line", Type::String, values)]));
    assert_eq!(lines(texts(&["a,\"", ""])).unwrap(), b"a,\"\n\n");
    assert!(lines(texts(&["a\nb"])).unwrap_err().contains(r#""a\nb" holds a line break"#));
    assert!(lines(vec![Value::Null]).unwrap_err().contains("cannot be null"));
}

#[test]
fn a_dropped_writer_leaves_everything_as_it_was() {
    let directory = tempdir().unwrap();
    let old = directory.path().join("old.csv");
    fs::write(&old, "old").unwrap();
    let writers = ["old.csv", "new/a/out.csv", "new/b/", "new/out.csv"].map(|name| {
        let writer = open_writer(sink(FileFormat::Csv, &directory.path().join(name)), &numbers(3)).unwrap();
        write_batch(&*writer, 1, &numbers(3).rows).unwrap();
        writer.finish().unwrap();
        writer
    });
    drop(writers);
    assert_eq!(listing(directory.path()), ["old.csv"]);
    assert_eq!(fs::read_to_string(old).unwrap(), "old");
}

#[test]
fn a_failed_sink_leaves_a_new_directory_to_another_that_uses_it() {
    let root = tempdir().unwrap();
    let open = |name| open_writer(sink(FileFormat::Csv, &root.path().join(name)), &numbers(0)).unwrap();
    let (first, second) = (open("new/"), open("new/out.csv"));
    drop(second);
    assert_eq!(listing(root.path()), ["new"]);
    drop(first);
    assert!(listing(root.path()).is_empty());
}

#[test]
fn a_directory_gets_a_file_for_each_batch_with_rows() {
    let root = tempdir().unwrap();
    let directory = root.path().join("a/out/");
    save(FileFormat::Csv, &directory, &numbers(0)).unwrap();
    let old = ["00000000000000000002.csv", "00000000000000000003.csv", "2.csv"];
    old.iter().for_each(|name| fs::write(directory.join(name), "old").unwrap());

    let writer = open_writer(sink(FileFormat::Csv, &directory), &numbers(0)).unwrap();
    for (txid, count) in [(1, 1), (2, 0), (3, 2)] {
        write_batch(&*writer, txid, &numbers(count).rows).unwrap();
    }
    writer.finish().unwrap();
    assert!(listing(&directory).iter().filter(|name| !name.starts_with('.')).eq(old));
    writer.publish().unwrap();
    assert_eq!(listing(&directory), ["00000000000000000001.csv", "00000000000000000003.csv", "2.csv"]);
    assert_eq!(fs::read_to_string(directory.join(old[1])).unwrap(), "n\n0\n1\n");
}

#[test]
fn a_directory_and_a_file_are_not_mistaken_for_each_other() {
    let root = tempdir().unwrap();
    let error = |path: &Path| save(FileFormat::Csv, path, &numbers(1)).unwrap_err().to_string();
    assert!(error(root.path()).contains("end the path with `/`"));
    fs::write(root.path().join("file"), "").unwrap();
    assert!(error(&root.path().join("file/")).to_lowercase().contains("not a directory"));
}

#[test]
fn only_a_closed_standard_output_is_quiet() {
    assert!(matches!(write_error(STDOUT_NAME, io::ErrorKind::BrokenPipe.into()), IoError::ClosedPipe));
    assert!(matches!(write_error("fifo", io::ErrorKind::BrokenPipe.into()), IoError::System { .. }));
}

#[cfg(unix)]
mod unix {
    use std::os::fd::AsRawFd;
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    #[test]
    fn links_and_permissions_stay() {
        let root = tempdir().unwrap();
        let [link, real, usual] = ["link", "real", "usual"].map(|name| root.path().join(name));
        let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
        symlink("real", &link).unwrap();
        fs::write(&usual, "").unwrap();
        save(FileFormat::Csv, &link, &numbers(1)).unwrap();
        assert_eq!(mode(&real), mode(&usual));
        fs::set_permissions(&real, PermissionsExt::from_mode(0o640)).unwrap();
        save(FileFormat::Csv, &link, &numbers(2)).unwrap();
        assert!(link.is_symlink());
        assert_eq!((mode(&real), fs::read_to_string(&real).unwrap().as_str()), (0o640, "n\n0\n1\n"));
    }

    #[test]
    fn devices_and_descriptors_are_written_in_place() {
        assert!(matches!(output::locate("/dev/null"), Ok(OutputLocation::Stream(OutputStream::Device(_)))));
        assert!(matches!(output::locate("/dev/stdout"), Ok(OutputLocation::Stream(OutputStream::Stdout))));
        let (mut reader, writer) = io::pipe().unwrap();
        save(FileFormat::Csv, Path::new(&format!("/dev/fd/{}", writer.as_raw_fd())), &numbers(1)).unwrap();
        let mut text = [0; 4];
        reader.read_exact(&mut text).unwrap();
        assert_eq!(&text, b"n\n0\n");
    }
}

#[test]
fn every_format_of_standard_output_shows_a_batch_as_it_ends() {
    use StdoutFormat::{Arrow, Csv, Jsonl, Table, Tsv};
    for format in [Table, Csv, Tsv, Jsonl, Arrow] {
        let (screen, fields) = (tempfile::NamedTempFile::new().unwrap(), [Field::new("s", Type::String)]);
        let stream = OutputStream::Device(screen.path().to_owned());
        let writer = StreamSink::open(STDOUT_NAME, SinkEncoding::for_stdout(format, &fields).unwrap(), stream).writer;
        assert!(!writer.has_streamed());
        for (txid, word) in [(1, "first"), (2, "second")] {
            write_batch(&*writer, txid, &data(&[("s", Type::String, texts(&[word]))]).rows).unwrap();
            assert!(String::from_utf8_lossy(&fs::read(screen.path()).unwrap()).contains(word), "{format:?}");
        }
        assert!(writer.has_streamed());
    }
}
