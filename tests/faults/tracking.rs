//! Finding and tracking files: encodings that seem to change, copies, holes, markers, compression and backlogs.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::FileExt;

use crate::support::{Folder, trq};

const CHECKPOINTS: [&str; 2] = ["", "checkpoint sqlite('c.db');"];

fn append(folder: &Folder, name: &str, bytes: impl AsRef<[u8]>) {
    File::options().append(true).open(folder.path().join(name)).unwrap().write_all(bytes.as_ref()).unwrap();
}

fn remove(folder: &Folder, name: &str) {
    fs::remove_file(folder.path().join(name)).unwrap();
}

fn compress(extension: &str, bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let (bytes, mut packed) = (bytes.as_ref(), Vec::new());
    match extension {
        "gz" => _ = flate2::read::GzEncoder::new(bytes, Default::default()).read_to_end(&mut packed).unwrap(),
        "bz2" => _ = bzip2::read::BzEncoder::new(bytes, Default::default()).read_to_end(&mut packed).unwrap(),
        _ => {
            let mut encoder = lzma_rust2::XzWriter::new(&mut packed, lzma_rust2::XzOptions::with_preset(0)).unwrap();
            encoder.write_all(bytes).unwrap();
            encoder.finish().unwrap();
        }
    }
    packed
}

#[test]
fn a_file_keeps_the_encoding_that_it_was_read_in() {
    let program = "checkpoint sqlite('c.db'); from csv('in/*', rejects: discard()) | project n";
    for start in [&b"city,n\nK\xf6ln,1\n"[..], b"city,n\nUlm,1\nK\xf6ln,1\n", b"St\xe4dte,n\nUlm,1\n"] {
        let folder = Folder::new();
        folder.write("in/a", start);
        folder.run(program).text();
        append(&folder, "in/a", "Genève,2\nBonn,3\n");
        folder.run(program).has_rows("n / 3");
        folder.rename("in/a", "in/b");
        append(&folder, "in/b", b"Gie\xdfen,4\n");
        folder.run(program).has_rows("n / 4");
        folder.write("in/b.gz", compress("gz", [folder.bytes("in/b"), b"Kiel,5\n".into()].concat()));
        remove(&folder, "in/b");
        folder.run(program).has_rows("n / 5");
    }
}

#[test]
fn ascii_leaves_the_encoding_open_and_the_option_overrules_a_guess() {
    let program = "checkpoint sqlite('c.db'); from lines('log')";
    let folder = Folder::with(&[("log", "Ulm\n")]);
    folder.run(program).has_rows("line / Ulm");
    append(&folder, "log", b"K\xf6ln\n");
    folder.run(program).has_rows("line / Köln");
    append(&folder, "log", "é\n");
    folder.run(program).exits(1, &["log:3", "looks like UTF-8"]);
    folder.run(&program.replace("'log'", "'log', encoding: 'latin1'")).has_rows("line / Ã©");
    append(&folder, "log", "Bonn\n");
    folder.run(program).has_rows("line / Bonn");
}

#[test]
fn a_file_that_is_longer_than_a_known_one_is_no_copy_of_it() {
    let program = "checkpoint sqlite('c.db'); from lines('*.log')";
    let folder = Folder::with(&[("a.log", "start\n")]);
    folder.run(program).has_rows("line / start");
    folder.write("b.log", "start\n");
    folder.run(program).exits(0, &["b.log is a copy of a.log"]);
    append(&folder, "b.log", "work\n");
    folder.run(program).has_rows("line / start / work");
}

#[test]
fn a_new_file_that_is_taken_for_a_deleted_one_is_reported_and_a_rotation_is_not() {
    let program = "checkpoint sqlite('c.db'); from lines('in')";
    let folder = Folder::with(&[("in/first", "1\n")]);
    folder.run(program).text();
    remove(&folder, "in/first");
    folder.write("in/second", "1\n2\n");
    folder.run(program).exits(0, &["in/second", "in/first", "`identity: \"path\"`"]);
    folder.rename("in/second", "in/third");
    assert!(!folder.run(program).stderr.contains("identity"));
    folder.write("in/third.1.gz", compress("gz", "1\n2\n"));
    remove(&folder, "in/third");
    assert!(!folder.run(program).stderr.contains("identity"));
}

#[test]
fn a_backlog_holds_the_watermark() {
    for format in ["csv", "jsonl", "parquet", "arrow"] {
        for (checkpoint, flags) in
            [(CHECKPOINTS[0], &[][..]), (CHECKPOINTS[0], &["--processes", "2"]), (CHECKPOINTS[1], &["--drain"])]
        {
            let folder = Folder::new();
            folder
                .run(&format!("from range(30) | into {format}('in/a'); from range(20) | into {format}('in/b')"))
                .text();
            let window = "window tumbling(10s, on: from_unix(n)) | aggregate rows = count() | project rows";
            let program = format!("{checkpoint} from {format}('in', batch: 7) | {window}");
            folder.run_with(&program, flags).has_rows("rows / 20 / 20 / 10");
        }
    }
}

/// Calls `change` while the run waits for its first rows to be taken from standard output. Gives its exit status, what it
/// printed and what it said.
fn run_around(folder: &Folder, program: &str, change: impl FnOnce()) -> (Option<i32>, String, String) {
    let mut child = trq(folder.path(), &["run", "-e", program, "--threads", "1"]).spawn().unwrap();
    let mut start = vec![0; 100];
    child.stdout.as_mut().unwrap().read_exact(&mut start).unwrap();
    change();
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code(), text([start, output.stdout].concat()), text(output.stderr))
}

#[test]
fn an_input_that_is_overwritten_fails_the_run() {
    const ROWS: usize = 300_000;
    for (format, name) in [("csv", "in"), ("csv", "in.gz"), ("parquet", "in"), ("arrow", "in")] {
        let made = Folder::new();
        for (word, more) in [("old", 0), ("new", 9)] {
            let rows = format!("from range({}) | map word = '{word}', n = n * 2654435761 % 4294967296", ROWS + more);
            made.run(&format!("{rows} | into {format}('{word}.{name}')")).text();
        }
        for checkpoint in CHECKPOINTS {
            let folder = Folder::new();
            folder.write(name, made.bytes(&format!("old.{name}")));
            let program =
                format!("{checkpoint} let input = from {format}('{name}'); from input; from input | into csv('out')");
            let (status, printed, said) =
                run_around(&folder, &program, || folder.write(name, made.bytes(&format!("new.{name}"))));
            assert!(status == Some(1) && said.contains("while it was being read"), "{program}: {said}");
            assert!(!printed.contains("new"), "{program}");
            // Under a checkpoint, a sink gets its header when the run starts.
            let published = fs::read_to_string(folder.path().join("out")).ok();
            assert_eq!(published.as_deref(), if checkpoint.is_empty() { None } else { Some("word,n\n") }, "{program}");
        }
    }
}

#[test]
fn an_input_may_be_appended_to_and_renamed_but_not_edited() {
    let text = "a line of the log\n".repeat(200_000);
    let folder = Folder::with(&[("1.log", &text), ("2.log", "last\n")]);
    let (status, printed, said) = run_around(&folder, "from lines('*.log')", || {
        append(&folder, "1.log", "later\n");
        folder.rename("2.log", "2.log.1");
        folder.write("2.log", "other\n");
    });
    assert_eq!(status, Some(0), "{said}");
    assert!(printed == format!("line\n{text}last\n"));

    let (status, _, said) = run_around(&folder, "from lines('1.log')", || {
        File::options().write(true).open(folder.path().join("1.log")).unwrap().write_all_at(b"X", 3_000_000).unwrap();
    });
    assert!(status == Some(1) && said.contains("1.log: the file was overwritten"), "{said}");
}

#[test]
fn a_hole_is_no_part_of_the_text() {
    for (format, text) in
        [("lines", "a\nb\n"), ("csv", "line,n\na,1\nb,2\n"), ("jsonl", "{\"line\":\"a\"}\n{\"line\":\"b\"}\n")]
    {
        let program = |checkpoint, path| format!("{checkpoint} from {format}('{path}') | project line");
        for (hole, checkpoint) in
            [1, 2, 4097, 5 << 30].into_iter().flat_map(|hole| CHECKPOINTS.map(|text| (hole, text)))
        {
            let folder = Folder::new();
            File::create(folder.path().join("log")).unwrap().write_all_at(text.as_bytes(), hole).unwrap();
            folder.run(&program(checkpoint, "log")).has_rows("line / a / b");
        }
        let (folder, bytes) = (Folder::new(), [&[0; 70_001], text.as_bytes()].concat());
        folder.pipe(&bytes, &program("", "-")).has_rows("line / a / b");
        folder.write("log.gz", compress("gz", &bytes));
        folder.run(&program("", "log.gz")).has_rows("line / a / b");
    }
    let folder = Folder::with(&[("big", "\0\0\0\0\0a\0b\0\n"), ("little", "\0\0\0\0a\0b\0\n\0")]);
    folder.run("from lines(['big', 'little'])").has_rows("line / ab / ab");
}

#[test]
fn a_log_with_a_hole_is_known_again_and_its_unfinished_row_is_backlog() {
    let program = "checkpoint sqlite('c.db'); from lines('log')";
    let status = |folder: &Folder| folder.trq(&["status", "-e", program]).text().to_owned();
    let folder = Folder::with(&[("log", "\0\0\0\0\0one\ntw")]);
    assert!(status(&folder).contains("backlog: 6 bytes in 1 file"));
    folder.run(program).has_rows("line / one");
    assert!(status(&folder).contains("backlog: 2 bytes in 1 file"));
    append(&folder, "log", "o\n");
    folder.write("log.1.gz", compress("gz", folder.bytes("log")));
    folder.write("log", "\0".repeat(13) + "three\n");
    folder.run(program).has_rows("line / two / three");
}

#[test]
fn markers_are_skipped_unless_they_are_named() {
    let names = [
        "_SUCCESS",
        "_metadata",
        "_common_metadata",
        "_committed_71",
        "_started_71",
        "_temporary/0/part",
        "_spark_metadata/0",
        "_other",
        "_started_jobs.txt",
        "part",
    ];
    for checkpoint in CHECKPOINTS {
        for (path, rows) in [
            ("t", "line / _other / _started_jobs.txt / part"),
            ("t/**", "line / _other / _started_jobs.txt / part"),
            ("t/_*", "line / _other / _started_jobs.txt"),
            ("t/_metadata", "line / _metadata"),
            ("*/_SUCCESS", "line / _SUCCESS"),
            ("t/_temporary/*/*", "line / _temporary/0/part"),
        ] {
            let folder = Folder::new();
            names.iter().for_each(|name| folder.write(&format!("t/{name}"), format!("{name}\n")));
            folder.run(&format!("{checkpoint} from lines('{path}') | sort line")).has_rows(rows);
        }
    }
}

#[test]
fn compressed_streams_may_follow_each_other_and_be_padded() {
    for extension in ["gz", "xz", "bz2"] {
        let folder = Folder::new();
        let bytes = [compress(extension, "a\n"), compress(extension, "b\n"), vec![0; 1000]].concat();
        folder.write("in", &bytes);
        folder.run("from lines('in')").has_rows("line / a / b");
        folder.pipe(&bytes, "from lines('-')").has_rows("line / a / b");
        folder.write("in", [&bytes[..], b"something else entirely"].concat());
        folder.run("from lines('in')").exits(1, &["damaged"]);

        folder.run(&format!("from range(3) | into jsonl('out.{extension}')")).text();
        assert_eq!(folder.bytes(&format!("out.{extension}"))[..2], bytes[..2]);
        folder.run(&format!("from jsonl('out.{extension}')")).has_rows("n / 0 / 1 / 2");
    }
    Folder::with(&[("in", "BZh9 is text\n")]).run("from lines('in')").has_rows("line / BZh9 is text");
}

#[test]
fn a_rotated_log_may_be_compressed_with_xz_or_bzip2_and_waits_until_it_is() {
    for extension in ["xz", "bz2"] {
        let program = "checkpoint sqlite('c.db'); from lines('log*')";
        let folder = Folder::with(&[("log", "a\n")]);
        folder.run(program).text();
        remove(&folder, "log");
        let (name, packed) = (format!("log.1.{extension}"), compress(extension, "a\nb\n"));
        for len in (5..packed.len()).step_by(6) {
            folder.write(&name, &packed[..len]);
            folder.run(program).exits(0, &["ends early"]);
        }
        folder.write(&name, &packed);
        folder.run(program).has_rows("line / b");
    }
}

#[test]
fn every_reader_refuses_zip() {
    let zip = "PK\x03\x04\x14\0\0\0\x08\0rest\n";
    let folder = Folder::with(&[("in", zip)]);
    for format in ["csv", "jsonl", "lines", "parquet", "arrow"] {
        for (checkpoint, path) in CHECKPOINTS.into_iter().flat_map(|checkpoint| [(checkpoint, "in"), (checkpoint, "-")])
        {
            let program = format!("{checkpoint} from {format}('{path}')");
            folder.pipe(zip.as_bytes(), &program).exits(1, &["zip archive", "`unzip`"]);
        }
    }
}

#[test]
fn status_needs_no_input() {
    let folder = Folder::with(&[("empty", "")]);
    for source in ["csv('in/*.csv')", "jsonl('in.jsonl', follow: true)", "parquet('in')", "jsonl('empty')"] {
        let program = format!("state total = sqlite('c.db'); from {source} | persistent_aggregate sum(n) into total");
        let outcome = folder.trq(&["status", "-e", &program]);
        for part in ["txid 0", "no input yet", "state total", "0 rows"] {
            assert!(outcome.text().contains(part), "{}", outcome.text());
        }
    }
    assert_eq!(folder.names(""), ["empty"]);
}
