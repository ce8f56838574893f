//! What is particular to SQLite: the tables that other clients see, its files, and its failures.

use std::fs;
use std::path::Path;

use rusqlite::Connection;
use tempfile::TempDir;

use super::SqliteStore;
use super::lease::SqliteLease;
use super::wal::WAL_LIMIT_BYTES;
use crate::data::{Field, Type, Value};
use crate::plan::state::StateSchema;
use crate::state::store::tests::{creating, head, state};
use crate::state::store::{Lease, MetadataEntry, Store, StoreTransaction};
use crate::state::test_support::{assert_refused, counts_schema};

fn store_at(path: impl AsRef<Path>) -> SqliteStore {
    SqliteStore::new(path.as_ref().to_str().unwrap()).unwrap()
}

fn new_database() -> (TempDir, SqliteStore, SqliteLease, Connection) {
    let folder = TempDir::new().unwrap();
    let store = store_at(folder.path().join("s.db"));
    let mut lease = SqliteLease::take(store.0.clone(), "main").unwrap();
    lease.commit(&StoreTransaction::default()).unwrap();
    let client = Connection::open(&store.0.path).unwrap();
    (folder, store, lease, client)
}

#[test]
fn another_client_sees_the_keys_and_values_and_nothing_else() {
    let (_folder, _store, mut lease, client) = new_database();
    let list = Value::List([Value::Float(1.5), Value::Float(f64::NAN), Value::Null].into());
    let columns = [
        ("k", Type::Int, Value::Null, "k Blob([])"),
        ("K", Type::Bool, Value::Bool(true), "K_2 Integer(1)"),
        ("f", Type::Float, Value::Float(2.0), "f Real(2.0)"),
        ("nan", Type::Float, Value::Float(f64::NAN), r#"nan Text("NaN")"#),
        ("none", Type::String, Value::Null, "none Null"),
        ("price", Type::wide_decimal(2), Value::Decimal(1250), r#"price Text("12.50")"#),
        ("day", Type::Date, Value::Date(19_753), r#"day Text("2024-01-31")"#),
        ("at", Type::Timestamp, Value::Timestamp(1_500_000), r#"at Text("1970-01-01T00:00:01.500Z")"#),
        ("took", Type::Duration, Value::Duration(5), "took Integer(5)"),
        ("l", Type::list(Type::Float), list, r#"l Text("[1.5,\"NaN\",null]")"#),
    ];
    let mut keys: Vec<Field> = columns.iter().map(|(name, ty, ..)| Field::new(*name, ty.clone())).collect();
    let (values, hidden) = (keys.split_off(1), vec![Field::new("_trq_1_n", Type::Int)]);
    let row = columns.iter().map(|column| column.2.clone()).chain([Value::Int(9)]).collect();
    let schema = StateSchema { keys, values, hidden, definition: String::new() };
    lease.commit(&creating(&state("counts", true, schema), &[row])).unwrap();

    let mut statement = client.prepare("SELECT * FROM counts").unwrap();
    let names: Vec<String> = statement.column_names().map(String::from).collect();
    let mut rows = statement.query([]).unwrap();
    let row = rows.next().unwrap().unwrap();
    let show = |(index, name)| format!("{name} {:?}", row.get::<_, rusqlite::types::Value>(index).unwrap());
    assert_eq!(names.iter().enumerate().map(show).collect::<Vec<_>>(), columns.map(|column| column.3));
    // The client is still reading.
    lease.commit(&StoreTransaction { new_head: head(1), ..StoreTransaction::default() }).unwrap();
    let others = r"SELECT count(*) FROM sqlite_schema WHERE tbl_name NOT LIKE '\_trq\_%' ESCAPE '\'";
    assert_eq!(client.query_row(others, [], |row| row.get::<_, i64>(0)).unwrap(), 1);
}

#[test]
fn commits_are_synced() {
    let (_folder, _store, lease, _) = new_database();
    let connection = &lease.writer.as_ref().unwrap().connection;
    assert_eq!(connection.query_row("PRAGMA synchronous", [], |row| row.get::<_, i64>(0)).unwrap(), 2);
}

#[test]
fn queries_that_overlap_do_not_make_the_log_grow_for_ever() {
    let (_folder, store, mut lease, _) = new_database();
    let mut commit = |times: u8| {
        for time in 0..times {
            let metadata = vec![MetadataEntry::new("filler", "", vec![time; WAL_LIMIT_BYTES as usize / 2])];
            lease.commit(&StoreTransaction { metadata, ..StoreTransaction::default() }).unwrap();
        }
    };
    let reader = store.view().unwrap();
    commit(4);
    // A reader that outlasts the wait stops neither queries nor commits.
    store.throttle_query();
    commit(6);
    assert!(store.0.wal_bytes() > 4 * WAL_LIMIT_BYTES);
    drop(reader);
    store.throttle_query();
    assert_eq!(store.0.wal_bytes(), 0);
    assert_eq!(store.view().unwrap().metadata("main", "filler").unwrap()[0].value[0], 5);
}

#[test]
fn a_locked_database_is_an_error_that_loses_nothing() {
    let (_folder, store, mut lease, client) = new_database();
    let next = StoreTransaction { new_head: head(1), ..StoreTransaction::default() };
    client.execute_batch("BEGIN IMMEDIATE").unwrap();
    assert_refused(lease.commit(&next), &["s.db", "locked"]);
    assert_eq!(store.view().unwrap().head("main").unwrap(), None);
    client.execute_batch("COMMIT").unwrap();
    lease.commit(&next).unwrap();
}

#[test]
fn a_full_disk_is_an_error_that_loses_nothing() {
    let (_folder, store, mut lease, _) = new_database();
    let limit = |lease: &SqliteLease, pages: i64| {
        lease.writer.as_ref().unwrap().connection.pragma_update(None, "max_page_count", pages).unwrap();
    };
    let rows = [vec![Value::String("x".repeat(1 << 18).into()), Value::Int(1)]];
    let large = StoreTransaction { new_head: head(1), ..creating(&state("s", true, counts_schema()), &rows) };
    limit(&lease, 20);
    assert_refused(lease.commit(&large), &["s.db", "the disk is full"]);
    assert!(store.view().unwrap().states().unwrap().is_empty());
    limit(&lease, 1000);
    lease.commit(&large).unwrap();
}

#[test]
fn a_newer_format_is_refused() {
    let (_folder, store, mut lease, client) = new_database();
    client.execute_batch("UPDATE _trq_format SET version = 2; DROP TABLE _trq_heads").unwrap();
    assert_refused(store.view(), &["version 2", "newer"]);
    assert_refused(lease.commit(&StoreTransaction::default()), &["version 2", "newer"]);
}

#[test]
fn a_cell_of_the_wrong_type_is_named() {
    let (_folder, store, mut lease, client) = new_database();
    let state = state("s", true, counts_schema());
    lease.commit(&creating(&state, &[])).unwrap();
    client.execute_batch("INSERT INTO s VALUES ('a', 'many')").unwrap();
    assert_refused(store.view().unwrap().scan(&state, None, 5), &["s.db", "`n: int`", "`s`"]);
}

#[test]
fn a_run_whose_files_were_removed_commits_no_more() {
    for suffix in [".db", ".lock"] {
        let (folder, _store, mut lease, _) = new_database();
        let files = fs::read_dir(folder.path()).unwrap().map(|entry| entry.unwrap().path());
        files.filter(|path| path.to_str().unwrap().ends_with(suffix)).for_each(|path| fs::remove_file(path).unwrap());
        assert_refused(lease.commit(&StoreTransaction::default()), &["s.db", "removed"]);
    }
}

#[test]
fn what_is_no_database_is_left_alone() {
    let folder = TempDir::new().unwrap();
    let (path, text) = (folder.path().join("notes.txt"), "some notes\n".repeat(100));
    fs::write(&path, &text).unwrap();
    assert_refused(store_at(&path).view(), &["notes.txt", "not an SQLite database"]);
    assert_eq!(fs::read_to_string(&path).unwrap(), text);
    assert_refused(SqliteStore::new(folder.path().to_str().unwrap()), &["is a directory"]);
    assert_refused(SqliteStore::new(path.join("s.db").to_str().unwrap()), &["cannot open", "notes.txt"]);
}

#[cfg(unix)]
#[test]
fn every_path_to_a_file_is_one_store() {
    let folder = TempDir::new().unwrap();
    std::os::unix::fs::symlink("real/dir", folder.path().join("link")).unwrap();
    std::os::unix::fs::symlink("link/s.db", folder.path().join("alias.db")).unwrap();
    let plain = store_at(folder.path().join("real/dir/s.db"));
    for _before_and_after_it_exists in 0..2 {
        for path in ["./real//dir/s.db", "none/../real/dir/s.db", "link/s.db", "alias.db", "link/../dir/s.db"] {
            assert_eq!(store_at(folder.path().join(path)).identity(), plain.identity(), "{path}");
        }
        plain.lock("main").unwrap().commit(&StoreTransaction::default()).unwrap();
    }
}
