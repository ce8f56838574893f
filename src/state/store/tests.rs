//! What every store must do. To test another, add a line to `suites!`.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{
    Lease, MemoryStore, MetadataEntry, RandomId, StateDescriptor, Store, StoreHead, StoreTransaction, StoreView,
    connect,
};
use crate::data::{Field, MICROS_PER_DAY, Type, Value};
use crate::plan::server_url::ServerUrl;
use crate::plan::state::{StateSchema, StoreAddress};
use crate::state::packed::{ChangeSet, PackedRows, RowCodec};
use crate::state::test_support::samples::{every_type, in_any_order};
use crate::state::test_support::{assert_refused, counts_schema, rows_of, values_of};

/// Each test is given an empty store, and whatever keeps that alive.
macro_rules! suites {
    ($($(#[$mark:meta])? $store:ident: $make:expr,)*) => {$(
        mod $store {
            use super::*;
            suites!(@tests [$(#[$mark])?] $make;
                every_type_comes_back_as_key_and_as_value, equal_floats_are_one_key, any_names_will_do,
                states_may_lack_keys_or_values, views_keep_their_moment, a_commit_needs_the_head_before,
                a_commit_that_fails_does_nothing, one_lock_for_each_name, metadata_belongs_to_its_owner,
                a_dropped_state_is_gone, keys_may_be_long, a_time_is_kept_exactly_or_refused,
                every_type_can_be_staged, staged_changes_count_only_once_committed);
        }
    )*};
    (@tests $marks:tt $make:expr; $($test:ident),*) => {$(suites!(@test $marks $make; $test);)*};
    (@test [$($mark:tt)*] $make:expr; $test:ident) => {
        #[test]
        $($mark)*
        fn $test() {
            let (store, _kept) = $make;
            super::$test(&*store);
        }
    };
}

/// A schema of its own, in the database of `.ci/services`.
fn new_postgres_store() -> Arc<dyn Store> {
    let (url, schema) = (std::env::var("TRQ_TEST_POSTGRES").unwrap(), format!("suite_{}", RandomId::generate()));
    let mut client = ::postgres::Client::connect(&url, ::postgres::NoTls).unwrap();
    client.batch_execute(&format!("CREATE SCHEMA {schema}")).unwrap();
    let url = format!("{url}{}options=-csearch_path%3D{schema}", if url.contains('?') { '&' } else { '?' });
    connect(&StoreAddress::Postgres(ServerUrl::parse(&url, &["postgres", "postgresql"], 5432).unwrap())).unwrap()
}

/// Empties the database of `.ci/services`, and keeps other tests from it.
fn new_redis_store() -> (Arc<dyn Store>, impl Drop) {
    static IN_USE: parking_lot::Mutex<()> = parking_lot::Mutex::new(());
    let (guard, url) = (IN_USE.lock(), std::env::var("TRQ_TEST_REDIS").unwrap());
    ::redis::cmd("FLUSHDB").exec(&mut ::redis::Client::open(&*url).unwrap()).unwrap();
    (connect(&StoreAddress::Redis(ServerUrl::parse(&url, &["redis"], 6379).unwrap())).unwrap(), guard)
}

suites! {
    memory: (Arc::new(MemoryStore::default()), ()),
    sqlite: {
        let folder = tempfile::tempdir().unwrap();
        (connect(&StoreAddress::Sqlite(folder.path().join("s.db").to_str().unwrap().into())).unwrap(), folder)
    },
    #[ignore = "needs the server of .ci/services"]
    postgres: (new_postgres_store(), ()),
    #[ignore = "needs the server of .ci/services"]
    redis: new_redis_store(),
}

type ValueRows = Vec<Vec<Value>>;

pub fn state(name: &str, is_public: bool, schema: StateSchema) -> Arc<StateDescriptor> {
    Arc::new(StateDescriptor { id: RandomId::generate(), name: name.into(), owner: "main".into(), is_public, schema })
}

pub fn head(txid: u64) -> Option<StoreHead> {
    Some(StoreHead { checkpoint_id: RandomId(7), txid, commit_id: RandomId(u64::MAX - txid) })
}

fn pack(state: &StateDescriptor, rows: &[Vec<Value>]) -> PackedRows {
    let StateSchema { keys, values, hidden, .. } = &state.schema;
    RowCodec::new(&state.schema).pack_rows(&rows_of(keys.iter().chain(values).chain(hidden), rows))
}

fn keys(state: &StateDescriptor, rows: &[Vec<Value>]) -> PackedRows {
    RowCodec::new(&state.schema).pack_keys(&rows_of(&state.schema.keys, rows))
}

fn changing(state: &Arc<StateDescriptor>, pieces: Vec<PackedRows>) -> StoreTransaction {
    StoreTransaction { changes: vec![(state.clone(), Arc::new(ChangeSet::new(pieces)))], ..StoreTransaction::default() }
}

pub fn creating(state: &Arc<StateDescriptor>, rows: &[Vec<Value>]) -> StoreTransaction {
    StoreTransaction { created: vec![state.clone()], ..changing(state, vec![pack(state, rows)]) }
}

fn scan(view: &dyn StoreView, state: &StateDescriptor) -> ValueRows {
    let (mut rows, mut cursor) = (Vec::new(), None);
    loop {
        let page = view.scan(state, cursor.as_deref(), 2).unwrap();
        rows.extend(values_of(&RowCodec::new(&state.schema).unpack_rows(page.rows.iter()).unwrap()));
        cursor = page.next_cursor;
        if cursor.is_none() {
            assert_eq!(view.row_count(state).unwrap(), rows.len() as u64);
            return in_any_order(rows);
        }
    }
}

/// Checks that the state has just these rows, by scanning it and by looking each up.
#[track_caller]
fn assert_holds(view: &dyn StoreView, state: &StateDescriptor, rows: &[Vec<Value>]) {
    assert_eq!(scan(view, state), in_any_order(rows.to_vec()), "{:?}", state.schema);
    let (found, packed) = (view.get(state, &keys(state, rows)).unwrap(), pack(state, rows));
    assert!(found.iter().map(|entry| entry.1).eq(packed.iter().map(|entry| entry.1)), "{:?}", state.schema);
}

fn count(word: &str, n: i64) -> Vec<Value> {
    vec![Value::String(word.into()), Value::Int(n)]
}

fn schema(keys: &[(&str, &Type)], values: &[(&str, &Type)], hidden: &[(&str, &Type)]) -> StateSchema {
    let fields = |fields: &[(&str, &Type)]| fields.iter().map(|&(name, ty)| Field::new(name, ty.clone())).collect();
    StateSchema { keys: fields(keys), values: fields(values), hidden: fields(hidden), definition: "\"x\"".into() }
}

fn create_all(store: &dyn Store, lease: &mut dyn Lease, states: &[(Arc<StateDescriptor>, ValueRows)]) {
    let mut all = StoreTransaction::default();
    for (state, rows) in states {
        all.created.push(state.clone());
        all.changes.extend(creating(state, rows).changes);
    }
    lease.commit(&all).unwrap();
    let view = store.view().unwrap();
    let listed = view.states().unwrap();
    for (state, rows) in states {
        assert!(listed.contains(state));
        assert_holds(&*view, state, rows);
    }
}

fn states_of_every_type() -> Vec<(Arc<StateDescriptor>, ValueRows)> {
    let mut states = Vec::new();
    for (number, (ty, mut keys, mut values)) in every_type().into_iter().enumerate() {
        [&mut keys, &mut values].into_iter().for_each(|all| all.retain(|value| !is_remote_time(value)));
        let as_key: ValueRows = (0..)
            .zip(keys)
            .flat_map(|(n, key)| [0, 1].map(|k| vec![key.clone(), Value::Int(k), Value::Int(n)]))
            .collect();
        let as_value: ValueRows =
            (0..).zip(values).map(|(n, value)| vec![Value::Int(n), value.clone(), value]).collect();
        for is_public in [true, false] {
            let keyed = schema(&[("k", &ty), ("j", &Type::Int)], &[("v", &Type::Int)], &[]);
            states.push((state(&format!("k{number}"), is_public, keyed), as_key.clone()));
            let valued = schema(&[("k", &Type::Int)], &[("v", &ty)], &[("_trq_h", &ty)]);
            states.push((state(&format!("v{number}"), is_public, valued), as_value.clone()));
        }
    }
    states
}

fn every_type_comes_back_as_key_and_as_value(store: &dyn Store) {
    create_all(store, &mut *store.lock("main").unwrap(), &states_of_every_type());
}

/// What another process would stage, and the holder of the lock then commit.
fn staged(store: &dyn Store, transactions: &[StoreTransaction]) -> StoreTransaction {
    let staged = transactions.iter().map(|transaction| store.stage("main", transaction).unwrap()).collect();
    StoreTransaction { staged, ..StoreTransaction::default() }
}

fn every_type_can_be_staged(store: &dyn Store) {
    if !store.can_stage() {
        return assert_refused(store.stage("main", &StoreTransaction::default()), &["several processes"]);
    }
    let (mut states, mut lease) = (states_of_every_type(), store.lock("main").unwrap());
    let mut random = fastrand::Rng::with_seed(1);
    let long: String = (0..20_000).map(|_| random.alphanumeric()).collect();
    states.push((state("long", true, counts_schema()), vec![count(&long, 1), count("NULL", 2), count("{\"\\,", 3)]));
    states.push((state("keyless", true, schema(&[], &[("v", &Type::Int)], &[])), vec![vec![Value::Int(1)]]));
    let created = states.iter().map(|(state, _)| state.clone()).collect();
    lease.commit(&StoreTransaction { created, ..StoreTransaction::default() }).unwrap();

    let puts: Vec<_> = states.iter().map(|(state, rows)| changing(state, vec![pack(state, rows)])).collect();
    lease.commit(&staged(store, &puts)).unwrap();
    let full = store.view().unwrap();
    let deletions: Vec<_> = states.iter().map(|(state, rows)| changing(state, vec![keys(state, rows)])).collect();
    lease.commit(&staged(store, &deletions)).unwrap();
    let empty = store.view().unwrap();
    for (state, rows) in &states {
        assert_holds(&*full, state, rows);
        assert_holds(&*empty, state, &[]);
    }
}

fn staged_changes_count_only_once_committed(store: &dyn Store) {
    if !store.can_stage() {
        return assert_refused(store.stage("main", &StoreTransaction::default()), &["several processes"]);
    }
    let (mut lease, kept) = (store.lock("main").unwrap(), state("s", true, counts_schema()));
    lease.commit(&StoreTransaction { new_head: head(1), ..creating(&kept, &[count("a", 1)]) }).unwrap();
    let putting = |word: &str, n: i64| StoreTransaction {
        metadata: vec![MetadataEntry::new("t", word, n.to_string())],
        ..changing(&kept, vec![pack(&kept, &[count(word, n)])])
    };
    let (of_dead_process, of_live_process) = (staged(store, &[putting("a", 9)]), staged(store, &[putting("a", 2)]));
    let before = store.view().unwrap();

    let staged = of_live_process.staged;
    lease.commit(&StoreTransaction { expected_head: head(1), new_head: head(2), staged, ..putting("b", 3) }).unwrap();
    let late = StoreTransaction { expected_head: head(2), new_head: head(3), ..of_dead_process };
    assert_refused(lease.commit(&late), &["no longer has the changes"]);

    assert_holds(&*before, &kept, &[count("a", 1)]);
    assert_eq!(before.metadata("main", "t").unwrap(), []);
    let after = store.view().unwrap();
    assert_holds(&*after, &kept, &[count("a", 2), count("b", 3)]);
    let mut metadata = after.metadata("main", "").unwrap();
    metadata.sort_by(|left, right| left.name.cmp(&right.name));
    assert_eq!(metadata, [MetadataEntry::new("t", "a", "2"), MetadataEntry::new("t", "b", "3")]);
}

/// Whether it is before 4713 BC, where PostgreSQL's calendar starts, or far beyond the year 9999.
fn is_remote_time(value: &Value) -> bool {
    match *value {
        Value::Date(days) => days < -2_440_588,
        Value::Timestamp(micros) => !(-2_440_588 * MICROS_PER_DAY..i64::MAX / 2).contains(&micros),
        _ => false,
    }
}

fn a_time_is_kept_exactly_or_refused(store: &dyn Store) {
    let mut lease = store.lock("main").unwrap();
    for (ty, values, _) in every_type() {
        for value in values.into_iter().filter(is_remote_time) {
            let state = state(&format!("{value:?}"), true, schema(&[("k", &ty)], &[("v", &ty)], &[]));
            let rows = [vec![value.clone(), value]];
            match lease.commit(&creating(&state, &rows)) {
                Ok(()) => assert_holds(&*store.view().unwrap(), &state, &rows),
                refused if store.identity().starts_with("postgres") => assert_refused(refused, &["out of range"]),
                Err(error) => panic!("{error}"),
            }
        }
    }
}

fn keys_may_be_long(store: &dyn Store) {
    let (mut random, mut lease) = (fastrand::Rng::with_seed(1), store.lock("main").unwrap());
    let long: String = (0..20_000).map(|_| random.alphanumeric()).collect();
    for is_public in [true, false] {
        let state = state("s", is_public, counts_schema());
        lease.commit(&creating(&state, &[count("a", 1)])).unwrap();
        for n in [2, 3] {
            let rows = [
                count("a", n),
                count(&long, n),
                count(&format!("{long}\u{ffff}0"), n),
                vec![Value::Null, Value::Int(n)],
            ];
            lease.commit(&changing(&state, vec![pack(&state, &rows)])).unwrap();
            assert_holds(&*store.view().unwrap(), &state, &rows);
        }
    }
}

fn equal_floats_are_one_key(store: &dyn Store) {
    let state =
        state("s", true, schema(&[("k", &Type::Float), ("l", &Type::list(Type::Float))], &[("v", &Type::Int)], &[]));
    let row = |key: f64, n| vec![Value::Float(key), Value::List([Value::Float(key)].into()), Value::Int(n)];
    let mut lease = store.lock("main").unwrap();
    lease.commit(&creating(&state, &[row(0.0, 1), row(f64::NAN, 2)])).unwrap();
    lease.commit(&changing(&state, vec![pack(&state, &[row(-0.0, 3), row(-f64::NAN, 4)])])).unwrap();
    assert_holds(&*store.view().unwrap(), &state, &[row(0.0, 3), row(f64::NAN, 4)]);
}

fn any_names_will_do(store: &dyn Store) {
    let names =
        ["a", "A", "a_2", "A_2", "", "rowid", "sqlite_x", "x\0y", "\"'`; DROP TABLE a; --", "é", "É", "?1", "excluded"];
    let fields: Vec<(&str, &Type)> = names.iter().map(|name| (*name, &Type::Int)).collect();
    let named = |(n, name): (i64, &str)| {
        let row = (n..).take(names.len()).map(Value::Int).collect();
        (state(name, true, schema(&fields[..3], &fields[3..], &[])), vec![row])
    };
    let states: Vec<_> = (0..).zip(names).map(named).collect();
    let mut lease = store.lock("main").unwrap();
    create_all(store, &mut *lease, &states);
    for (state, rows) in &states {
        let mut row = rows[0].clone();
        row[3..].reverse();
        lease.commit(&changing(state, vec![pack(state, &[row.clone()])])).unwrap();
        assert_holds(&*store.view().unwrap(), state, &[row]);
        assert!(!store.view().unwrap().has_foreign_object(&state.name).unwrap());
    }
}

fn states_may_lack_keys_or_values(store: &dyn Store) {
    let mut lease = store.lock("main").unwrap();
    for shape in 0..16 {
        let part = |bit: u32, name| if shape >> bit & 1 == 1 { vec![(name, &Type::Int)] } else { Vec::new() };
        let (key, value, hidden) = (part(0, "k"), part(1, "v"), part(2, "_trq_h"));
        let state = state(&format!("s{shape}"), shape >= 8, schema(&key, &value, &hidden));
        let row = |n| [vec![Value::Null; key.len()], vec![Value::Int(n); value.len() + hidden.len()]].concat();
        lease.commit(&creating(&state, &[row(1)])).unwrap();
        lease.commit(&changing(&state, vec![pack(&state, &[row(2)])])).unwrap();
        assert_holds(&*store.view().unwrap(), &state, &[row(2)]);
        lease.commit(&changing(&state, vec![keys(&state, &[row(2)])])).unwrap();
        let view = store.view().unwrap();
        assert_holds(&*view, &state, &[]);
        assert_eq!(view.get(&state, &keys(&state, &[row(2)])).unwrap().value(0), None);
    }
}

fn views_keep_their_moment(store: &dyn Store) {
    let (mut random, mut lease) = (fastrand::Rng::with_seed(1), store.lock("main").unwrap());
    let state = state("s", true, schema(&[("k", &Type::Int)], &[("v", &Type::String)], &[("_trq_h", &Type::Int)]));
    lease.commit(&StoreTransaction { new_head: head(0), ..creating(&state, &[]) }).unwrap();
    let (mut model, mut views) = (BTreeMap::new(), Vec::new());
    for txid in 1..40 {
        let change = |_| {
            let key = random.i64(..).rem_euclid(150);
            let row =
                vec![Value::Int(key), Value::String("x".repeat(random.usize(..20)).into()), Value::Int(random.i64(..))];
            if random.usize(..3) > 0 {
                model.insert(key, row.clone());
                pack(&state, &[row])
            } else {
                model.remove(&key);
                keys(&state, &[row])
            }
        };
        let changes = changing(&state, (0..txid * 2).map(change).collect());
        lease.commit(&StoreTransaction { expected_head: head(txid - 1), new_head: head(txid), ..changes }).unwrap();
        views.push((txid, store.view().unwrap(), model.values().cloned().collect::<ValueRows>()));
        if views.len() > 4 {
            let (txid, view, rows) = views.swap_remove(random.usize(..views.len()));
            assert_eq!(view.head("main").unwrap(), head(txid));
            assert_holds(&*view, &state, &rows);
            let every_key: ValueRows = (0..150).map(|key| vec![Value::Int(key)]).collect();
            let found = view.get(&state, &keys(&state, &every_key)).unwrap();
            assert_eq!(found.iter().filter(|entry| entry.1.is_some()).count(), rows.len());
        }
    }
}

fn a_commit_needs_the_head_before(store: &dyn Store) {
    let mut lease = store.lock("main").unwrap();
    let mut step =
        |from, to| lease.commit(&StoreTransaction { expected_head: from, new_head: to, ..StoreTransaction::default() });
    assert_refused(step(head(1), head(2)), &["another run"]);
    step(None, head(1)).unwrap();
    let of_another_commit = head(1).map(|head| StoreHead { commit_id: RandomId(1), ..head });
    [None, head(0), head(2), of_another_commit]
        .into_iter()
        .for_each(|from| assert_refused(step(from, head(3)), &["another run"]));
    assert_eq!(store.view().unwrap().head("main").unwrap(), head(1));
    step(head(1), None).unwrap();
    assert_eq!(store.view().unwrap().head("main").unwrap(), None);
}

fn a_commit_that_fails_does_nothing(store: &dyn Store) {
    let (mut lease, kept) = (store.lock("main").unwrap(), state("s", true, counts_schema()));
    lease.commit(&StoreTransaction { new_head: head(1), ..creating(&kept, &[count("a", 1)]) }).unwrap();
    let good = || {
        let metadata = vec![MetadataEntry::new("t", "n", "v")];
        StoreTransaction {
            expected_head: head(1),
            new_head: head(2),
            metadata,
            ..changing(&kept, vec![pack(&kept, &[count("a", 2)])])
        }
    };
    let mut to_no_state = good();
    to_no_state.changes.extend(creating(&state("none", true, counts_schema()), &[count("a", 1)]).changes);
    for bad in [to_no_state, StoreTransaction { created: vec![state("s", true, counts_schema())], ..good() }] {
        assert!(lease.commit(&bad).is_err());
        let view = store.view().unwrap();
        assert_eq!((view.head("main").unwrap(), view.metadata("main", "").unwrap()), (head(1), vec![]));
        assert_holds(&*view, &kept, &[count("a", 1)]);
    }
    lease.commit(&good()).unwrap();
    assert_holds(&*store.view().unwrap(), &kept, &[count("a", 2)]);
}

fn one_lock_for_each_name(store: &dyn Store) {
    let first = store.lock("main").unwrap();
    assert_refused(store.lock("main"), &["another run", "main"]);
    for name in ["Main", "../other"] {
        store
            .lock(name)
            .unwrap()
            .commit(&StoreTransaction { new_head: head(5), ..StoreTransaction::default() })
            .unwrap();
    }
    drop(first);
    store.lock("main").unwrap().commit(&StoreTransaction { new_head: head(1), ..StoreTransaction::default() }).unwrap();
}

fn metadata_belongs_to_its_owner(store: &dyn Store) {
    let metadata =
        [("a/x", "1", &b"\xff\0"[..]), ("a/é", "", b""), ("a/é", "\0", b"007"), ("a%", "1", b"x"), ("b", "1", b"y")];
    let metadata = metadata.map(|(namespace, name, value)| MetadataEntry::new(namespace, name, value));
    let read = |owner, prefix| in_any_order(store.view().unwrap().metadata(owner, prefix).unwrap());
    for owner in ["main", "other"] {
        store
            .lock(owner)
            .unwrap()
            .commit(&StoreTransaction { metadata: metadata.to_vec(), ..StoreTransaction::default() })
            .unwrap();
    }
    assert_eq!(read("main", "a/"), in_any_order(metadata[..3].to_vec()));
    let (cleared_namespaces, removed_metadata) = (vec!["a/".into()], vec![("b".into(), "1".into())]);
    let newer = vec![MetadataEntry::new("a%", "1", "new"), MetadataEntry::new("a/x", "2", "new")];
    let edit = StoreTransaction {
        cleared_namespaces,
        removed_metadata,
        metadata: newer.clone(),
        ..StoreTransaction::default()
    };
    store.lock("main").unwrap().commit(&edit).unwrap();
    assert_eq!(read("main", ""), newer);
    assert_eq!(read("other", ""), in_any_order(metadata.to_vec()));
}

fn a_dropped_state_is_gone(store: &dyn Store) {
    let mut lease = store.lock("main").unwrap();
    let (old, new) = (state("s", true, counts_schema()), state("s", true, schema(&[], &[("x", &Type::Int)], &[])));
    lease.commit(&creating(&old, &[count("a", 1)])).unwrap();
    lease.commit(&StoreTransaction { dropped: vec![old], ..creating(&new, &[vec![Value::Int(3)]]) }).unwrap();
    let view = store.view().unwrap();
    assert_eq!(view.states().unwrap(), [StateDescriptor::clone(&new)]);
    assert_holds(&*view, &new, &[vec![Value::Int(3)]]);
}
