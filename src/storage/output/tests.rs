//! What every [`OutputStore`] must do. Another kind of store needs only a test that calls [`check_store`].

use std::io::{self, ErrorKind, Read, Write};

use super::*;

/// `root` is an empty directory of the store under test, without a `/` at its end.
fn check_store(root: &str) {
    let checks = [
        publishing_replaces_an_object,
        a_dropped_object_leaves_nothing,
        a_staged_name_has_one_writer,
        an_append_keeps_what_is_there,
    ];
    for (index, check) in checks.into_iter().enumerate() {
        check(&*open(&format!("{root}/{index}/"))).unwrap();
    }
    a_kept_object_is_there_for_a_later_run(&format!("{root}/kept/")).unwrap();
}

#[test]
fn the_local_file_system_is_a_store() {
    check_store(tempfile::tempdir().unwrap().path().to_str().unwrap());
}

fn open(directory: &str) -> Arc<dyn OutputStore> {
    let Ok(OutputLocation::Directory(store)) = locate(directory) else { panic!("{directory} is no directory") };
    store.create_directory(true).unwrap();
    store
}

fn stage(store: &dyn OutputStore, staged_name: Option<&str>, text: &str) -> io::Result<Box<dyn StagedObject>> {
    let (staged, mut out) = store.stage("object", staged_name)?;
    out.write_all(text.as_bytes())?;
    drop(out);
    staged.sync()?;
    Ok(staged)
}

fn read(store: &dyn OutputStore, offset: u64) -> io::Result<String> {
    let mut text = String::new();
    store.read_from("object", offset)?.read_to_string(&mut text)?;
    Ok(text)
}

fn publishing_replaces_an_object(store: &dyn OutputStore) -> io::Result<()> {
    let (old, new) = (stage(store, None, "old")?, stage(store, None, "newer")?);
    assert!(!store.exists("object")?);
    store.publish(old.name(), "object")?;
    assert_eq!(read(store, 0)?, "old");
    store.publish(new.name(), "object")?;
    drop((old, new));
    assert_eq!((read(store, 1)?.as_str(), store.size("object")?), ("ewer", 5));
    assert_eq!(store.list()?, ["object"]);
    store.delete("object")?;
    assert_eq!(store.size("object").unwrap_err().kind(), ErrorKind::NotFound);
    Ok(())
}

fn a_dropped_object_leaves_nothing(store: &dyn OutputStore) -> io::Result<()> {
    for staged_name in [None, Some(".staged")] {
        let staged = stage(store, staged_name, "text")?;
        assert!(staged.name().starts_with('.'));
        drop(staged);
        assert!(store.list()?.is_empty());
    }
    Ok(())
}

fn a_staged_name_has_one_writer(store: &dyn OutputStore) -> io::Result<()> {
    let first = stage(store, Some(".staged"), "first")?;
    assert_eq!(stage(store, Some(".staged"), "second").err().unwrap().kind(), ErrorKind::AlreadyExists);
    assert_eq!(store.size(first.name())?, 5);
    Ok(())
}

fn an_append_keeps_what_is_there(store: &dyn OutputStore) -> io::Result<()> {
    match store.open_to_append("object", false).err().unwrap().kind() {
        ErrorKind::Unsupported => return Ok(()),
        kind => assert_eq!(kind, ErrorKind::NotFound),
    }
    store.open_to_append("object", true)?.write_all(b"one two")?;
    let mut object = store.open_to_append("object", false)?;
    object.set_len(4)?;
    object.write_all(b"three")?;
    object.sync_data()?;
    assert_eq!((read(store, 0)?.as_str(), object.metadata()?.len()), ("one three", 9));
    Ok(())
}

fn a_kept_object_is_there_for_a_later_run(directory: &str) -> io::Result<()> {
    stage(&*open(directory), Some(".staged"), "text")?.keep();
    let store = open(directory);
    assert_eq!(store.list()?, [".staged"]);
    store.publish(".staged", "object")?;
    store.sync()?;
    assert!(!store.exists(".staged")?);
    assert_eq!(read(&*store, 0)?, "text");
    Ok(())
}

#[cfg(target_os = "linux")]
#[test]
fn a_file_whose_name_is_not_utf8_is_replaced() {
    use std::os::unix::ffi::OsStrExt;
    let root = tempfile::tempdir().unwrap();
    let path = root.path().join(std::ffi::OsStr::from_bytes(b"caf\xe9.trq"));
    replace_file(&path, b"text").unwrap();
    assert_eq!(std::fs::read(path).unwrap(), b"text");
}
