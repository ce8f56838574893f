//! Stops a run at each step of a commit, and the next run at each step of its recovery.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use parking_lot::Mutex;

use super::*;
use crate::checkpoint::{committed, reset};
use crate::sinks::SinkCheckpoint;
use crate::state::store::{self, Lease, MemoryStore, Store, StoreTransaction, StoreView};
use crate::support::IoError;

/// Fails the step number `fails_at`. Unless that fault is transient every later step fails too, as if the process had died.
#[derive(Default)]
pub struct FaultInjector {
    fails_at: usize,
    is_transient: bool,
    steps: AtomicUsize,
    pub reads: AtomicUsize,
}

impl FaultInjector {
    pub fn at(fails_at: usize) -> Arc<FaultInjector> {
        Arc::new(FaultInjector { fails_at, ..FaultInjector::default() })
    }

    pub fn never() -> Arc<FaultInjector> {
        FaultInjector::at(usize::MAX)
    }

    fn has_fired(&self) -> bool {
        self.steps.load(SeqCst) > self.fails_at
    }

    fn check(&self, fails: bool) -> std::result::Result<(), IoError> {
        if fails { Err(IoError::reading("the test", std::io::Error::other("stopped"))) } else { Ok(()) }
    }

    /// Runs an action between two steps, so that a fault comes either before it or after it is done.
    fn around<T, E: From<IoError>>(
        &self,
        act: impl FnOnce() -> std::result::Result<T, E>,
    ) -> std::result::Result<T, E> {
        let step = || {
            let step = self.steps.fetch_add(1, SeqCst);
            self.check(step == self.fails_at || (step > self.fails_at && !self.is_transient))
        };
        step()?;
        let outcome = act()?;
        step()?;
        Ok(outcome)
    }
}

/// A store, a lease or a sink whose steps may fail.
struct Faulty<T> {
    inner: T,
    faults: Arc<FaultInjector>,
    name: String,
}

impl Store for Faulty<Arc<dyn Store>> {
    fn label(&self) -> &str {
        &self.name
    }

    fn identity(&self) -> &str {
        &self.name
    }

    fn view(&self) -> Result<Arc<dyn StoreView>> {
        self.faults.reads.fetch_add(1, SeqCst);
        self.faults.check(self.faults.has_fired() && !self.faults.is_transient)?;
        self.inner.view()
    }

    fn lock(&self, owner: &str) -> Result<Box<dyn Lease>> {
        Ok(Box::new(Faulty { inner: self.inner.lock(owner)?, faults: self.faults.clone(), name: String::new() }))
    }
}

impl Lease for Faulty<Box<dyn Lease>> {
    fn commit(&mut self, transaction: &StoreTransaction) -> Result<()> {
        self.faults.around(|| self.inner.commit(transaction))
    }
}

/// A sink's files. Each batch but the second writes its txid.
#[derive(Default)]
pub struct SinkFiles {
    staged: Vec<String>,
    pub published: Vec<String>,
}

impl Publisher for Faulty<Arc<Mutex<SinkFiles>>> {
    fn name(&self) -> &str {
        &self.name
    }

    fn recover(&self, committed: Option<&str>, _: Option<SinkCheckpoint>) -> std::result::Result<(), IoError> {
        if let Some(record) = committed {
            self.publish(record)?;
        }
        assert_eq!(self.inner.lock().published.last().map(String::as_str), committed);
        self.faults.around(|| {
            self.inner.lock().staged.clear();
            Ok(())
        })
    }

    fn stage(&self, txid: u64) -> std::result::Result<Option<String>, IoError> {
        self.faults.around(|| {
            let staged = &mut self.inner.lock().staged;
            assert!(staged.is_empty(), "a batch is published before the next is staged");
            if txid != 2 {
                staged.push(txid.to_string());
            }
            Ok(staged.first().cloned())
        })
    }

    fn publish(&self, record: &str) -> std::result::Result<(), IoError> {
        self.faults.around(|| {
            let SinkFiles { staged, published } = &mut *self.inner.lock();
            published.extend(staged.pop_if(|staged| staged == record));
            Ok(())
        })
    }
}

/// A program, and all that outlasts its runs.
pub struct TestProgram {
    pub folder: Folder,
    pub states: Vec<State>,
    pub outputs: Vec<Arc<Mutex<SinkFiles>>>,
    pub cache_bytes: usize,
    /// Stand-ins for the databases, which are quicker.
    stores: Option<Mutex<BTreeMap<String, MemoryStore>>>,
}

impl TestProgram {
    /// The store `window` is a window's state in memory.
    pub fn new(stores: &[&str], sinks: usize) -> TestProgram {
        let folder = Folder::new();
        let state = |(number, &store): (usize, &&str)| match store {
            "window" => State { role: Role::Window, ..folder.counts("w", "memory") },
            _ => folder.counts(&format!("s{number}"), store),
        };
        let (states, outputs) =
            (stores.iter().enumerate().map(state).collect(), (0..sinks).map(|_| Arc::default()).collect());
        TestProgram { folder, states, outputs, cache_bytes: 1 << 20, stores: None }
    }

    pub fn without_files(self) -> TestProgram {
        TestProgram { stores: Some(Mutex::default()), ..self }
    }

    fn connect(&self, address: &StoreAddress, faults: &Arc<FaultInjector>) -> Result<Arc<dyn Store>> {
        let name = store::format_address(address);
        let store: Arc<dyn Store> = match &self.stores {
            Some(stores) => Arc::new(stores.lock().entry(name.clone()).or_default().clone()),
            None => store::connect(address)?,
        };
        Ok(Arc::new(Faulty { inner: store, faults: faults.clone(), name }))
    }

    pub fn sinks(&self, faults: &Arc<FaultInjector>) -> Vec<Arc<dyn Publisher>> {
        (0..)
            .zip(&self.outputs)
            .map(|(n, output)| {
                Arc::new(Faulty { inner: output.clone(), faults: faults.clone(), name: format!("out{n}") }) as _
            })
            .collect()
    }

    pub fn open(&self, faults: &Arc<FaultInjector>) -> Result<CheckpointCoordinator> {
        let checkpoint = self.folder.checkpoint("c.db");
        let sinks = self.sinks(faults);
        let spec = RunSpec {
            peers: None,
            checkpoint: Some(&checkpoint),
            states: &self.states,
            sinks,
            sink_identities: &[],
            accepts_change: false,
        };
        CheckpointCoordinator::start_with(&|address| self.connect(address, faults), self.cache_bytes, &spec)
    }

    pub fn committed(&self) -> Result<Snapshot> {
        let checkpoint = self.folder.checkpoint("c.db");
        committed::snapshot_with(
            &|address| self.connect(address, &FaultInjector::never()),
            Some(&checkpoint),
            &self.states,
        )
    }

    /// Goes on from the saved position. However it ends, queries must see all of one txid.
    fn run(&self, faults: &Arc<FaultInjector>) -> Result<()> {
        let outcome = self.open(faults).and_then(|coordinator| {
            let done = coordinator.progress("input").get("at").map_or(0, |at| at.parse().unwrap());
            let outcome = (1..).zip(BATCHES).skip(done).try_for_each(|(txid, text)| count(&coordinator, txid, text));
            let outcome = outcome.and_then(|()| coordinator.flush());
            assert!(coordinator.committed_txid() <= self.committed().unwrap().txid);
            if let Ok(mut for_queries) = coordinator.snapshot() {
                // No query can name a window, which is the last state. What is stored of it is checked below.
                for_queries.states.truncate(self.states.iter().filter(|state| state.role != Role::Window).count());
                assert_is_of_one_txid(&for_queries);
            }
            outcome
        });
        assert!(outcome.is_ok() || faults.has_fired(), "{outcome:?}");
        assert_is_of_one_txid(&self.committed().unwrap());
        outcome
    }

    fn finish(&self) {
        self.run(&FaultInjector::never()).unwrap();
        assert_eq!(self.committed().unwrap().txid, 3);
        self.outputs.iter().for_each(|output| assert_eq!(output.lock().published, ["1", "3"]));
    }
}

const BATCHES: [&str; 3] = ["a b a c d e", "b f -c -d -e", "a c -f"];

fn assert_is_of_one_txid(snapshot: &Snapshot) {
    let expected: [&[(&str, i64)]; 4] = [
        &[],
        &[("a", 2), ("b", 1), ("c", 1), ("d", 1), ("e", 1)],
        &[("a", 2), ("b", 2), ("f", 1)],
        &[("a", 3), ("b", 2), ("c", 1)],
    ];
    let (expected, keys) = (counts_of(expected[snapshot.txid as usize]), ["a", "c", "f"]);
    for state in &snapshot.states {
        assert_eq!(scan_counts(&**state), expected);
        assert_eq!(look_up(&**state, &words(keys)).unwrap(), keys.map(|key| expected.get(key).copied()));
    }
}

const PROGRAMS: [(&[&str], usize); 4] = [
    (&["c.db"], 0),
    (&["c.db", "s.db"], 0),
    (&["window"], 1),
    (&["c.db", "s.db", "t.db", "s.db", "memory", "window"], 2),
];

#[test]
fn a_run_may_die_at_any_step_and_the_next_at_any_step_of_its_recovery() {
    for (stores, sinks) in PROGRAMS {
        'first: for first in 0.. {
            for second in 0.. {
                let program = TestProgram::new(stores, sinks).without_files();
                let (first, second) = (FaultInjector::at(first), FaultInjector::at(second));
                let _ = program.run(&first);
                let has_recovered = program.open(&second).is_ok();
                assert!(has_recovered || second.has_fired());
                assert_is_of_one_txid(&program.committed().unwrap());
                program.finish();
                if !first.has_fired() {
                    break 'first;
                }
                if has_recovered {
                    break;
                }
            }
        }
    }
}

#[test]
fn a_run_on_databases_may_die_at_any_step() {
    for step in 0.. {
        let (program, faults) = (TestProgram::new(&["c.db", "s.db", "window"], 1), FaultInjector::at(step));
        let has_ended = program.run(&faults).is_ok();
        program.finish();
        if has_ended {
            return assert!(step > 20);
        }
    }
}

#[test]
fn a_commit_whose_answer_is_lost_is_found_to_be_done() {
    for step in 0..20 {
        let program = TestProgram::new(&["c.db", "s.db"], 0).without_files();
        let faults = Arc::new(FaultInjector { fails_at: step, is_transient: true, ..FaultInjector::default() });
        let was_after_a_commit = step % 2 == 1;
        assert_eq!(program.run(&faults).is_ok(), was_after_a_commit);
        assert!(faults.has_fired());
        program.finish();
    }
}

#[test]
fn after_a_commit_fails_every_other_gives_its_error() {
    let program = TestProgram::new(&["c.db"], 0).without_files();
    let coordinator =
        program.open(&Arc::new(FaultInjector { fails_at: 2, is_transient: true, ..FaultInjector::default() })).unwrap();
    count(&coordinator, 1, "a").unwrap();
    [count(&coordinator, 2, "a"), coordinator.flush(), count(&coordinator, 1, "a")]
        .into_iter()
        .for_each(|result| assert_refused(result, &["stopped"]));
    assert_eq!((coordinator.snapshot().unwrap().txid, program.committed().unwrap().txid), (0, 0));
}

/// The first batch is in the checkpoint, and nowhere else.
fn with_a_pending_record() -> TestProgram {
    let program = TestProgram::new(&["c.db", "s.db"], 1);
    drop(program.open(&FaultInjector::never()).unwrap());
    assert!(program.run(&FaultInjector::at(5)).is_err());
    assert_eq!((program.committed().unwrap().txid, program.outputs[0].lock().published.len()), (1, 0));
    program
}

#[test]
fn targets_may_change_only_when_no_record_is_pending() {
    let mut program = with_a_pending_record();
    let checkpoint = program.folder.checkpoint("c.db");
    assert_eq!(committed::sizes(Some(&checkpoint), &program.states).unwrap(), (1, vec![5, 5]));
    let accepting = |states: &[State], sinks| start(Some(&checkpoint), states, sinks, true);
    assert_refused(accepting(&program.states, Vec::new()), &["pending", "out0"]);
    assert_refused(
        accepting(&program.states[..1], program.sinks(&FaultInjector::never())),
        &["pending", "`s1`", "s.db"],
    );
    let moved = [program.states[0].clone(), program.folder.counts("s1", "t.db")];
    assert_refused(accepting(&moved, program.sinks(&FaultInjector::never())), &["pending", "`s1`"]);

    program.finish();
    program.outputs.clear();
    program.states.pop();
    program.finish();
}

#[test]
fn a_reset_that_dies_can_be_done_again() {
    for step in 0..6 {
        let program = TestProgram::new(&["c.db", "s.db", "t.db"], 0).without_files();
        program.finish();
        let checkpoint = program.folder.checkpoint("c.db");
        let reset =
            |faults| reset::reset_with(&|address| program.connect(address, &faults), &checkpoint, &program.states);
        assert!(reset(FaultInjector::at(step)).is_err());
        assert_eq!(program.open(&FaultInjector::never()).is_ok(), step == 0 || step == 5);
        reset(FaultInjector::never()).unwrap();
        assert_eq!(program.committed().unwrap().txid, 0);
        program.finish();
    }
}
