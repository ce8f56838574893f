//! What batches and queries see.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::faults::{FaultInjector, TestProgram};
use super::*;
use crate::checkpoint::{committed, reset};

#[test]
fn a_run_goes_on_from_the_last_wherever_its_states_are() {
    let folder = Folder::new();
    let states = [folder.counts("a", "c.db"), folder.counts("b", "new/dir/s.db"), folder.counts("a2", "memory")];
    run(folder.open(&states), &["x y x", "y z"]);
    run(folder.open(&states), &["x -z"]);

    let coordinator = folder.open(&states).unwrap();
    assert_eq!(coordinator.progress("input"), [("at".into(), "3".into())].into());
    assert_eq!(coordinator.sizes().unwrap(), [2, 2, 2]);
    let checkpoint = folder.checkpoint("c.db");
    assert_eq!(committed::sizes(Some(&checkpoint), &states).unwrap(), (3, vec![2, 2, 2]));
    assert_eq!(committed::progress(&checkpoint, "input").unwrap(), coordinator.progress("input"));
    assert!(committed::progress(&checkpoint, "in").unwrap().is_empty());
    for snapshot in [coordinator.snapshot().unwrap(), committed::snapshot(Some(&checkpoint), &states).unwrap()] {
        assert_eq!(snapshot.txid, 3);
        snapshot.states.iter().for_each(|state| assert_eq!(scan_counts(&**state), counts_of(&[("x", 3), ("y", 2)])));
    }
    for state in &states {
        assert_eq!(committed::schema(Some(&checkpoint), state).unwrap(), Some(counts_schema()));
    }
}

#[test]
fn a_batch_sees_only_earlier_batches_and_its_last_put_wins() {
    let program = TestProgram::new(&["c.db", "memory"], 0);
    let coordinator = program.open(&FaultInjector::never()).unwrap();
    for state in coordinator.states() {
        state.put(count_rows(&counts_of(&[("gone", 1), ("back", 1)])));
        state.delete(words(["gone", "back", "never"]));
        // Enough for the repeats to be removed on the way.
        (1..=200).for_each(|n| state.put(count_rows(&counts_of(&[("back", n), ("a", -n)]))));
        assert_eq!(look_up(&*state, &words(["a"])).unwrap(), [None]);
        assert!(scan_counts(&*state).is_empty());
    }
    assert!(scan_counts(&*coordinator.snapshot().unwrap().states[1]).is_empty());
    coordinator.commit(1, position(1)).unwrap();
    let check = |states: Vec<Arc<dyn StateAccess>>| {
        for state in states {
            assert_eq!(look_up(&*state, &words(["back", "gone", "back"])).unwrap(), [Some(200), None, Some(200)]);
            assert_eq!(scan_counts(&*state), counts_of(&[("a", -200), ("back", 200)]));
        }
    };
    check(coordinator.states());
    coordinator.flush().unwrap();
    check(program.committed().unwrap().states);
    assert!(coordinator.commit_time().total > std::time::Duration::ZERO);
}

#[test]
fn a_state_may_be_far_larger_than_its_cache() {
    let mut program = TestProgram::new(&["c.db", "s.db"], 0).without_files();
    program.cache_bytes = 20_000;
    let (faults, mut random, mut expected) = (FaultInjector::never(), fastrand::Rng::with_seed(2), Counts::new());
    let coordinator = program.open(&faults).unwrap();
    let reads = faults.reads.load(SeqCst);
    for txid in 1..=30 {
        let batch: Vec<String> =
            (0..random.usize(..800)).map(|_| format!("word_number_{}", random.u32(..3000))).collect();
        batch.iter().for_each(|word| *expected.entry(word.clone()).or_default() += 1);
        count(&coordinator, txid, &batch.join(" ")).unwrap();
    }
    coordinator.flush().unwrap();
    assert!(faults.reads.load(SeqCst) > reads + 30, "keys were evicted, and read again");
    program.committed().unwrap().states.iter().for_each(|state| assert_eq!(scan_counts(&**state), expected));
}

#[test]
fn a_batch_that_is_large_enough_for_several_threads_loses_no_key() {
    let program = TestProgram::new(&["c.db", "memory"], 0).without_files();
    let (coordinator, counts) =
        (program.open(&FaultInjector::never()).unwrap(), (0..45_000).map(|n| (n.to_string(), n)).collect());
    coordinator.states().iter().for_each(|state| state.put(count_rows(&counts)));
    coordinator.commit(1, position(1)).unwrap();
    coordinator.flush().unwrap();
    assert_eq!(coordinator.sizes().unwrap(), [45_000; 2]);
}

#[test]
fn known_keys_are_not_read_again_and_unchanged_ones_are_not_written() {
    let (program, faults) = (TestProgram::new(&["c.db"], 0), FaultInjector::never());
    for reads_of_the_run in [0, 1] {
        let coordinator = program.open(&faults).unwrap();
        let (reads, done) = (faults.reads.load(SeqCst), coordinator.committed_txid());
        (1..5).for_each(|n| count(&coordinator, done + n, "a b c").unwrap());
        assert_eq!(faults.reads.load(SeqCst) - reads, reads_of_the_run);
    }
    program
        .folder
        .sql("c.db", "CREATE TRIGGER t BEFORE UPDATE ON s0 WHEN old.word = 'a' BEGIN SELECT raise(ABORT, 'a'); END");
    let coordinator = program.open(&faults).unwrap();
    let state = &coordinator.states()[0];
    assert_eq!(look_up(&**state, &words(["a", "b"])).unwrap(), [Some(8); 2]);
    state.put(count_rows(&counts_of(&[("a", 8), ("b", 9)])));
    coordinator.commit(9, position(9)).and_then(|()| coordinator.flush()).unwrap();
}

#[test]
fn queries_during_a_run_never_mix_txids_or_hold_it_up() {
    let program = TestProgram::new(&["c.db", "s.db", "t.db", "memory"], 0);
    let coordinator = program.open(&FaultInjector::never()).unwrap();
    let check = |snapshot: &Snapshot| {
        let expected = if snapshot.txid > 0 { Some(snapshot.txid as i64) } else { None };
        snapshot.states.iter().for_each(|state| assert_eq!(look_up(&**state, &words(["a"])).unwrap(), [expected]));
        snapshot.states.iter().for_each(|state| {
            assert_eq!(scan_counts(&**state).len() as u64, snapshot.txid + u64::from(expected.is_some()))
        });
        snapshot.txid
    };
    let (first, is_done) = (coordinator.snapshot().unwrap(), AtomicBool::new(false));
    std::thread::scope(|scope| {
        for is_in_process in [true, false] {
            let (coordinator, program, is_done) = (&coordinator, &program, &is_done);
            scope.spawn(move || {
                let mut last = 0;
                while !is_done.load(SeqCst) {
                    let txid =
                        check(&if is_in_process { coordinator.snapshot() } else { program.committed() }.unwrap());
                    assert!(std::mem::replace(&mut last, txid) <= txid);
                }
            });
        }
        let outcome = (1..=60).try_for_each(|txid| count(&coordinator, txid, &format!("a w{txid}")));
        is_done.store(true, SeqCst);
        outcome.unwrap();
    });
    assert_eq!(check(&first), 0);
}

#[test]
fn without_a_checkpoint_sinks_are_still_published_and_tables_filled() {
    let program = TestProgram::new(&["memory"], 1);
    let table = State { role: Role::Table, ..program.folder.counts("t", "memory") };
    let states = [program.states[0].clone(), table];
    let (coordinator, rows) =
        (start(None, &states, program.sinks(&FaultInjector::never()), false).unwrap(), counts_of(&[("a", 1)]));
    coordinator.states()[1].put(count_rows(&rows));
    coordinator.seal_tables();
    assert_eq!(scan_counts(&*coordinator.states()[1]), rows);
    assert_eq!(scan_counts(&*coordinator.snapshot().unwrap().states[1]), rows);
    run(Ok(coordinator), &["a", "b", "c"]);
    assert_eq!(program.outputs[0].lock().published, ["1", "3"]);
    assert!(program.folder.files().is_empty());

    let table = &committed::snapshot(None, &states).unwrap().states[1];
    table.put(count_rows(&rows));
    assert_eq!(look_up(&**table, &words(["a", "b"])).unwrap(), [Some(1), None]);
}

#[test]
fn another_programs_state_stays_still_for_a_batch() {
    let folder = Folder::new();
    let read = [State { role: Role::Read, ..folder.counts("s", "c.db") }];
    let reader = start(None, &read, Vec::new(), false).unwrap();
    let see = |word| look_up(&*reader.states()[0], &words([word])).unwrap()[0];
    assert_eq!(see("a"), None);
    for n in 1..3 {
        run(folder.open(&[folder.counts("s", "c.db")]), &["a b"]);
        assert_eq!(see("b"), if n > 1 { Some(n - 1) } else { None });
        assert_eq!(scan_counts(&*reader.snapshot().unwrap().states[0])["b"], n);
        reader.commit(n as u64, BTreeMap::new()).unwrap();
        assert_eq!(see("a"), Some(n));
    }
}

#[test]
fn progress_is_saved_without_a_txid() {
    let folder = Folder::new();
    run(folder.open(&[]), &[""]);
    let renamed = [("at".into(), None), ("name".into(), Some("b.log".into()))].into();
    folder.open(&[]).unwrap().save_progress([("input".into(), renamed)].into()).unwrap();
    let coordinator = folder.open(&[]).unwrap();
    assert_eq!(
        (coordinator.committed_txid(), coordinator.progress("input")),
        (1, [("name".into(), "b.log".into())].into())
    );
}

#[test]
fn reading_creates_nothing() {
    let program = TestProgram::new(&["c.db", "dir/s.db", "memory"], 0);
    let checkpoint = program.folder.checkpoint("c.db");
    reset(&checkpoint, &program.states).unwrap();
    assert!(program.folder.files().is_empty());
    for txid in 0..2 {
        let files = program.folder.files();
        assert_eq!(committed::sizes(Some(&checkpoint), &program.states).unwrap(), (txid, vec![txid; 3]));
        assert_eq!(committed::schema(Some(&checkpoint), &program.states[2]).unwrap().is_some(), txid > 0);
        assert_eq!(program.folder.files(), files);
        run(program.open(&FaultInjector::never()), &["a"]);
    }
}
