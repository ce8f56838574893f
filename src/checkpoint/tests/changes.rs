//! Programs that are edited between runs, programs that share a store, and stores that are tampered with.

use std::fs;

use super::*;
use crate::checkpoint::{committed, reset};

impl Folder {
    fn accepting(&self, states: &[State]) -> Result<CheckpointCoordinator> {
        start(Some(&self.checkpoint("c.db")), states, Vec::new(), true)
    }

    fn named(&self, name: &str, store: &str, states: &[State]) -> Result<CheckpointCoordinator> {
        start(Some(&Checkpoint { name: name.into(), ..self.checkpoint(store) }), states, Vec::new(), false)
    }

    /// Also checks that no database has changed.
    #[track_caller]
    fn refuses(&self, open: impl FnOnce() -> Result<CheckpointCoordinator>, expected: &[&str]) {
        let databases = || self.files().into_iter().filter(|(name, _)| !name.ends_with(".lock")).collect::<Vec<_>>();
        let before = databases();
        assert_refused(open(), expected);
        assert!(databases() == before);
    }
}

fn contents(coordinator: Result<CheckpointCoordinator>) -> Vec<Counts> {
    coordinator.unwrap().states().iter().map(|state| scan_counts(&**state)).collect()
}

fn redefined(state: &State, definition: &str) -> State {
    State { schema: StateSchema { definition: definition.into(), ..state.schema.clone() }, ..state.clone() }
}

#[test]
fn a_changed_state_is_refused_once_it_has_a_batch() {
    for store in ["c.db", "s.db", "memory"] {
        let folder = Folder::new();
        let state = folder.counts("s", store);
        run(folder.open(&[redefined(&state, "n = sum(x)")]), &[]);
        run(folder.open(std::slice::from_ref(&state)), &["a"]);
        let (mut retyped, mut hiding) = (state.clone(), state.clone());
        retyped.schema.values[0].ty = Type::Float;
        hiding.schema.hidden.push(Field::new("_trq_1_sum", Type::Int));
        assert_refused(committed::snapshot(Some(&folder.checkpoint("c.db")), &[retyped.clone()]), &["n: float"]);
        for (changed, shown) in
            [(redefined(&state, "n = max(x)"), "max(x)"), (retyped, "n: float"), (hiding, "_trq_1_sum")]
        {
            folder.refuses(
                || folder.accepting(&[folder.counts("new", "t.db"), changed]),
                &["`s`", "count()", "n: int", shown],
            );
        }
        assert_eq!(contents(folder.open(&[state])), [counts_of(&[("a", 1)])]);
    }
}

#[test]
fn a_changed_window_starts_empty_once_that_is_accepted() {
    let folder = Folder::new();
    let window = State { role: Role::Window, ..folder.counts("w", "memory") };
    let changed = [redefined(&window, "tumbling(5s)")];
    run(folder.open(&[window]), &["a"]);
    folder.refuses(|| folder.open(&changed), &["window", "count()", "tumbling(5s)", "--accept-change"]);
    run(folder.accepting(&changed), &["b"]);
    assert_eq!(contents(folder.open(&changed)), [counts_of(&[("b", 1)])]);
}

#[test]
fn a_state_that_has_missed_batches_must_be_accepted() {
    for store in ["c.db", "s.db", "memory"] {
        let folder = Folder::new();
        let states = [folder.counts("s", store)];
        run(folder.open(&[]), &["x"]);
        folder.refuses(|| folder.open(&states), &["`s` is new", "--accept-change"]);
        run(folder.accepting(&states), &["a"]);
        run(folder.open(&[]), &[]);
        run(folder.open(&states), &["a"]);
        run(folder.open(&[]), &["x"]);
        folder.refuses(|| folder.open(&states), &["`s` was left out", "txid 3", "--accept-change"]);
        run(folder.accepting(&states), &["a"]);
        assert_eq!(contents(folder.open(&states)), [counts_of(&[("a", 3)])]);
        folder.refuses(|| folder.open(&[folder.counts("s", "elsewhere.db")]), &["`s` was in", "not carried over"]);
    }
}

#[test]
fn a_store_that_is_deleted_or_restored_is_refused() {
    let folder = Folder::new();
    let (states, checkpoint) = ([folder.counts("s", "s.db")], folder.checkpoint("c.db"));
    let copy = |from: &str, to: &str| fs::copy(folder.path(from), folder.path(to)).unwrap();
    run(folder.open(&states), &["a"]);
    ["c.db", "s.db"].iter().for_each(|name| _ = copy(name, &format!("{name}.old")));
    run(folder.open(&states), &["a"]);
    for (name, when_deleted) in [("s.db", "missing"), ("c.db", "was deleted")] {
        let check = |expected: &[&str]| {
            folder.refuses(|| folder.accepting(&states), expected);
            assert_refused(committed::snapshot(Some(&checkpoint), &states), expected);
        };
        fs::rename(folder.path(name), folder.path("kept")).unwrap();
        check(&[name, when_deleted]);
        copy(&format!("{name}.old"), name);
        check(&[&format!("{name} was restored"), "txid 1", "txid 2"]);
        copy("kept", name);
    }
    fs::rename(folder.path("s.db"), folder.path("moved.db")).unwrap();
    let moved = [folder.counts("s", "moved.db")];
    assert_eq!(contents(folder.open(&moved)), [counts_of(&[("a", 2)])]);
    folder.sql("moved.db", "DROP TABLE s");
    folder.refuses(|| folder.open(&moved), &["no such table: s", "trq reset"]);
    reset(&checkpoint, &moved).unwrap();
    run(folder.open(&moved), &["a"]);
}

#[test]
fn a_table_that_trq_did_not_create_is_refused_and_kept() {
    let folder = Folder::new();
    folder.sql("c.db", "CREATE TABLE Counts (word, n); CREATE VIEW v AS SELECT 1");
    for name in ["counts", "v"] {
        folder.refuses(|| folder.accepting(&[folder.counts(name, "c.db")]), &[name, "did not create"]);
    }
    run(folder.open(&[folder.counts("counts", "memory"), folder.counts("s", "c.db")]), &["a"]);
    reset(&folder.checkpoint("c.db"), &[folder.counts("counts", "c.db")]).unwrap();
    folder.sql("c.db", "INSERT INTO counts VALUES (1, 2); CREATE TABLE s (x)");
}

#[test]
fn programs_share_a_store_by_name() {
    let folder = Folder::new();
    let own = |name| [folder.counts(name, "c.db"), folder.counts("m", "memory"), folder.counts(name, "s.db")];
    let first = folder.open(&own("a")).unwrap();
    assert_refused(folder.open(&own("a")), &["another run", "c.db"]);
    assert_refused(reset(&folder.checkpoint("c.db"), &[]), &["another run"]);
    assert_refused(folder.named("second", "c.db", &own("a")), &["`a`", "owned", "\"main\""]);
    run(folder.named("second", "c.db", &own("b")), &["y", "y"]);
    run(Ok(first), &["x"]);
    folder.refuses(|| folder.named("main", "d.db", &[folder.counts("c", "s.db")]), &["s.db", "name:"]);
    folder.refuses(|| folder.named("main", "s.db", &[]), &["s.db", "kept in", "c.db"]);
    assert_refused(reset(&folder.checkpoint("d.db"), &[folder.counts("a", "s.db")]), &["kept in", "c.db"]);
    assert_eq!(contents(folder.open(&own("a"))), vec![counts_of(&[("x", 1)]); 3]);

    reset(&folder.checkpoint("c.db"), &[]).unwrap();
    assert_eq!(contents(folder.open(&own("a"))), vec![Counts::new(); 3]);
    assert_eq!(contents(folder.named("second", "c.db", &own("b"))), vec![counts_of(&[("y", 2)]); 3]);
}

#[test]
fn states_can_be_reset_after_their_checkpoint_was_deleted() {
    let folder = Folder::new();
    let states = [folder.counts("s", "s.db"), folder.counts("t", "./s.db")];
    run(folder.open(&states), &["a"]);
    fs::remove_file(folder.path("c.db")).unwrap();
    reset(&folder.checkpoint("c.db"), &states).unwrap();
    assert_eq!(contents(folder.open(&states)), vec![Counts::new(); 2]);
}

#[test]
fn a_program_that_shares_no_state_with_its_checkpoint_is_warned_even_while_the_other_runs() {
    let folder = Folder::new();
    let checkpoint = folder.checkpoint("c.db");
    let warnings_of = |name: &str| {
        let states = [folder.counts(name, "c.db")];
        let spec = RunSpec {
            peers: None,
            checkpoint: Some(&checkpoint),
            states: &states,
            sinks: Vec::new(),
            sink_identities: &[],
            accepts_change: false,
        };
        let warnings = std::cell::RefCell::new(String::new());
        let started = CheckpointCoordinator::start(&spec, Some(&|warning| warnings.borrow_mut().push_str(warning)));
        assert_refused(started, &["another run"]);
        warnings.into_inner()
    };
    let _running = folder.open(&[folder.counts("a", "c.db")]).unwrap();
    assert_eq!(warnings_of("a"), "");
    assert!(warnings_of("b").contains("last run wrote `a`, which this program does not"));
}
