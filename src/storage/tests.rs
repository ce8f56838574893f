//! What every store must do when it is read.

use std::io::Read;
use std::path::{Path, PathBuf};

use super::{Kind, for_path, is_absent};

/// `root` holds `a.txt`, with the ten digits, and `sub/b.txt`.
fn check_store(root: &Path) {
    let storage = for_path(root);
    let sorted_names = |paths: Vec<PathBuf>| {
        let mut names: Vec<_> = paths.iter().map(|path| path.strip_prefix(root).unwrap().to_owned()).collect();
        names.sort();
        names
    };
    let listed = storage.list(root).unwrap().into_iter().map(|entry| entry.path).collect();
    assert_eq!(sorted_names(listed), [Path::new("a.txt"), Path::new("sub")]);
    let glob = |pattern: &str| sorted_names(storage.glob(&format!("{}/{pattern}", root.display())).unwrap());
    assert_eq!(glob("**/*.txt"), [Path::new("a.txt"), Path::new("sub/b.txt")]);
    assert!(glob("*.csv").is_empty() && glob("a[").is_empty());

    let file = root.join("a.txt");
    assert_eq!(storage.kind(&file), Some(Kind::File));
    assert_eq!(storage.kind(&root.join("sub")), Some(Kind::Directory));
    assert!(is_absent(&storage.metadata(&root.join("none")).unwrap_err()));
    assert!(storage.open(&root.join("none")).is_err_and(|error| is_absent(&error)));

    let object = storage.open(&file).unwrap();
    assert_eq!(object.stat().unwrap(), storage.metadata(&file).unwrap().stat);
    assert_eq!(object.stat().unwrap().size, 10);
    let mut three = [0; 3];
    object.read_exact_at(&mut three, 4).unwrap();
    assert_eq!(&three, b"456");
    assert!(object.read_exact_at(&mut three, 8).is_err());
    assert_eq!(object.read_at(&mut three, 10).unwrap(), 0);
    let mut all = String::new();
    storage.open_stream(&file).unwrap().read_to_string(&mut all).unwrap();
    assert_eq!(all, "0123456789");

    assert_eq!(storage.resolve(&root.join("sub/../a.txt")), storage.resolve(&file));
    assert_eq!(storage.resolve(&root.join("none/../new.txt")), storage.resolve(root).join("new.txt"));
}

#[test]
fn the_local_file_system_is_a_store() {
    let root = tempfile::tempdir().unwrap();
    std::fs::create_dir(root.path().join("sub")).unwrap();
    std::fs::write(root.path().join("a.txt"), "0123456789").unwrap();
    std::fs::write(root.path().join("sub/b.txt"), "b").unwrap();
    check_store(root.path());
}
