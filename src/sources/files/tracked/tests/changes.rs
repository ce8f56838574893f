//! Files that change in the middle of a batch, and entries that say nothing of how their files were decoded.

use arrow::buffer::Buffer;

use super::*;
use crate::sources::files::tracked::fingerprint::{Digest, FirstRow};

/// Reads the first rows of `a`, then calls `change`, and reads the rest of the batch.
fn read_around(change: impl FnOnce(&Fixture), follows: bool) -> Result<usize, String> {
    let mut fixture = Fixture::lines("a");
    (fixture.request.chunk_bytes, fixture.tracking.follows) = (100, follows);
    fixture.write("a", numbered(1000..2000));
    let mut reader = fixture.start().unwrap();
    assert!(reader.next_batch().unwrap());
    let first: usize = reader.next_task().unwrap().unwrap().morsels.map(|rows| rows.unwrap().len).sum();
    change(&fixture);
    read_batch(&mut reader).map(|rest| first + rest.len()).map_err(describe)
}

#[test]
fn a_file_that_is_overwritten_fails_the_batch_unless_it_is_followed() {
    for text in [numbered(3000..4000), numbered(3000..5000), numbered(1000..1500), String::new()] {
        let error = read_around(|fixture| fixture.write("a", &text), false).unwrap_err();
        assert!(error.starts_with("a: the file was overwritten while it was being read"), "{error}");
        assert!(read_around(|fixture| fixture.write("a", &text), true).is_ok());
    }
}

#[test]
fn a_file_that_is_appended_to_renamed_or_touched_is_read_whole() {
    assert_eq!(read_around(|fixture| fixture.append("a", "more\n"), false), Ok(1000));
    assert_eq!(read_around(|fixture| fixture.rename("a", "a.1"), false), Ok(1000));
    assert_eq!(read_around(|fixture| fixture.append("a", ""), false), Ok(1000));
}

/// Makes the only entry that of a release which read this text of the file, and stored no decoding.
fn as_of_earlier_release(fixture: &mut Fixture, text: &str) {
    let mut entry: serde_json::Value = serde_json::from_str(&fixture.progress["file:0"]).unwrap();
    let mut digest = Digest::default();
    digest.add(&Buffer::from(text.as_bytes()));
    entry["read"] = serde_json::to_value(digest.fingerprint()).unwrap();
    entry["first_row"] = serde_json::to_value(FirstRow::of(text.lines().next().unwrap().as_bytes())).unwrap();
    entry.as_object_mut().unwrap().retain(|key, _| key != "decoding" && key != "hole");
    fixture.progress.insert("file:0".into(), entry.to_string());
}

#[test]
fn an_entry_with_no_decoding_goes_on_as_it_was_read() {
    let mut fixture = Fixture::lines("*");
    fixture.write("a", b"Z\xfcrich\n");
    fixture.expect(&["Zürich"]);
    as_of_earlier_release(&mut fixture, "Zürich\n");
    fixture.append("a", "Bern\nGenève\n");
    fixture.request.batch_rows = Some(1);
    assert_eq!(fixture.step(&mut fixture.start().unwrap()).unwrap().unwrap(), ["Bern"]);
    fixture.expect_error("a:3: this line looks like UTF-8");

    let mut fixture = Fixture::lines("*");
    fixture.write("a", "\0\0\0one\n");
    fixture.expect(&["one"]);
    as_of_earlier_release(&mut fixture, "\0\0\0one\n");
    for row in ["two", "three"] {
        fixture.append("a", format!("{row}\n"));
        fixture.expect(&[row]);
    }
    fixture.write("a.gz", gzip(fixture.read("a")));
    fixture.remove("a");
    fixture.expect(&[]);
}
