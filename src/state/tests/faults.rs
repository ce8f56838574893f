//! Stops a run at each step of a commit, and the next run at each step of its recovery.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use parking_lot::Mutex;

use super::*;
use crate::sinks::Publisher;
use crate::state::store::{self, Lease, MemoryStore, Store, Transaction, View};
use crate::state::survey::Wanted;
use crate::state::{committed, reset};
use crate::support::IoError;

/// Lets some steps pass. All fail from then on, as if the process had died, unless the fault `passes`.
#[derive(Default)]
pub struct Fuse {
    fails_at: usize,
    passes: bool,
    steps: AtomicUsize,
    pub reads: AtomicUsize,
}

impl Fuse {
    pub fn at(fails_at: usize) -> Arc<Fuse> {
        Arc::new(Fuse { fails_at, ..Fuse::default() })
    }

    pub fn never() -> Arc<Fuse> {
        Fuse::at(usize::MAX)
    }

    fn has_blown(&self) -> bool {
        self.steps.load(SeqCst) > self.fails_at
    }

    fn check(&self, fails: bool) -> std::result::Result<(), IoError> {
        if fails { Err(IoError::reading("the test", std::io::Error::other("stopped"))) } else { Ok(()) }
    }

    /// Fails before it, or after it is done.
    fn around<T, E: From<IoError>>(
        &self,
        act: impl FnOnce() -> std::result::Result<T, E>,
    ) -> std::result::Result<T, E> {
        let step = || {
            let step = self.steps.fetch_add(1, SeqCst);
            self.check(step == self.fails_at || (step > self.fails_at && !self.passes))
        };
        step()?;
        let outcome = act()?;
        step()?;
        Ok(outcome)
    }
}

struct Fused<T>(T, Arc<Fuse>, String);

impl Store for Fused<Arc<dyn Store>> {
    fn label(&self) -> &str {
        &self.2
    }

    fn identity(&self) -> &str {
        &self.2
    }

    fn view(&self) -> Result<Arc<dyn View>> {
        self.1.reads.fetch_add(1, SeqCst);
        self.1.check(self.1.has_blown() && !self.1.passes)?;
        self.0.view()
    }

    fn lock(&self, owner: &str) -> Result<Box<dyn Lease>> {
        Ok(Box::new(Fused(self.0.lock(owner)?, self.1.clone(), String::new())))
    }
}

impl Lease for Fused<Box<dyn Lease>> {
    fn commit(&mut self, transaction: &Transaction) -> Result<()> {
        self.1.around(|| self.0.commit(transaction))
    }
}

/// A sink's files. Each batch but the second writes its txid.
#[derive(Default)]
pub struct Output {
    staged: Vec<String>,
    pub published: Vec<String>,
}

impl Publisher for Fused<Arc<Mutex<Output>>> {
    fn name(&self) -> &str {
        &self.2
    }

    fn recover(&self, committed: Option<&str>) -> std::result::Result<(), IoError> {
        committed.map(|record| self.publish(record)).transpose()?;
        assert_eq!(self.0.lock().published.last().map(String::as_str), committed);
        self.1.around(|| {
            self.0.lock().staged.clear();
            Ok(())
        })
    }

    fn stage(&self, txid: u64) -> std::result::Result<Option<String>, IoError> {
        self.1.around(|| {
            let staged = &mut self.0.lock().staged;
            assert!(staged.is_empty(), "a batch is published before the next is staged");
            staged.extend((txid != 2).then(|| txid.to_string()));
            Ok(staged.first().cloned())
        })
    }

    fn publish(&self, record: &str) -> std::result::Result<(), IoError> {
        self.1.around(|| {
            let Output { staged, published } = &mut *self.0.lock();
            published.extend(staged.pop_if(|staged| staged == record));
            Ok(())
        })
    }
}

/// A program, and all that outlasts its runs.
pub struct World {
    pub folder: Folder,
    pub states: Vec<State>,
    pub outputs: Vec<Arc<Mutex<Output>>>,
    pub cache_bytes: usize,
    /// Stand-ins for the databases, which are quicker.
    stores: Option<Mutex<BTreeMap<String, MemoryStore>>>,
}

impl World {
    /// The store `window` is a window's state in memory.
    pub fn new(stores: &[&str], sinks: usize) -> World {
        let folder = Folder::new();
        let state = |(number, &store): (usize, &&str)| match store {
            "window" => State { role: Role::Window, ..folder.counts("w", "memory") },
            _ => folder.counts(&format!("s{number}"), store),
        };
        let (states, outputs) =
            (stores.iter().enumerate().map(state).collect(), (0..sinks).map(|_| Arc::default()).collect());
        World { folder, states, outputs, cache_bytes: 1 << 20, stores: None }
    }

    pub fn without_files(self) -> World {
        World { stores: Some(Mutex::default()), ..self }
    }

    fn connect(&self, address: &StoreAddress, fuse: &Arc<Fuse>) -> Result<Arc<dyn Store>> {
        let name = store::spell_address(address);
        let store: Arc<dyn Store> = match &self.stores {
            Some(stores) => Arc::new(stores.lock().entry(name.clone()).or_default().clone()),
            None => store::connect(address)?,
        };
        Ok(Arc::new(Fused(store, fuse.clone(), name)))
    }

    pub fn sinks(&self, fuse: &Arc<Fuse>) -> Vec<Arc<dyn Publisher>> {
        (0..)
            .zip(&self.outputs)
            .map(|(n, output)| Arc::new(Fused(output.clone(), fuse.clone(), format!("out{n}"))) as _)
            .collect()
    }

    pub fn open(&self, fuse: &Arc<Fuse>) -> Result<CheckpointCoordinator> {
        let wanted = Wanted { states: &self.states, sinks: &self.sinks(fuse), accepts_change: false };
        let checkpoint = self.folder.checkpoint("c.db");
        CheckpointCoordinator::open_with(
            &|address| self.connect(address, fuse),
            self.cache_bytes,
            Some(&checkpoint),
            &wanted,
        )
    }

    pub fn committed(&self) -> Result<Snapshot> {
        let checkpoint = self.folder.checkpoint("c.db");
        committed::snapshot_with(&|address| self.connect(address, &Fuse::never()), Some(&checkpoint), &self.states)
    }

    /// Goes on from the saved position. However it ends, queries must see all of one txid.
    fn run(&self, fuse: &Arc<Fuse>) -> Result<()> {
        let outcome = self.open(fuse).and_then(|ledger| {
            let done = ledger.progress("input").get("at").map_or(0, |at| at.parse().unwrap());
            let outcome = (1..).zip(BATCHES).skip(done).try_for_each(|(txid, text)| count(&ledger, txid, text));
            let outcome = outcome.and_then(|()| ledger.flush());
            assert!(ledger.committed_txid() <= self.committed().unwrap().txid);
            ledger.snapshot().iter().for_each(assert_is_of_one_txid);
            outcome
        });
        assert!(outcome.is_ok() || fuse.has_blown(), "{outcome:?}");
        assert_is_of_one_txid(&self.committed().unwrap());
        outcome
    }

    fn finish(&self) {
        self.run(&Fuse::never()).unwrap();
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
        assert_eq!(everything(&**state), expected);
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
                let world = World::new(stores, sinks).without_files();
                let (first, second) = (Fuse::at(first), Fuse::at(second));
                let _ = world.run(&first);
                let has_recovered = world.open(&second).is_ok();
                assert!(has_recovered || second.has_blown());
                assert_is_of_one_txid(&world.committed().unwrap());
                world.finish();
                match (first.has_blown(), has_recovered) {
                    (false, _) => break 'first,
                    (true, true) => break,
                    (true, false) => {}
                }
            }
        }
    }
}

#[test]
fn a_run_on_databases_may_die_at_any_step() {
    for step in 0.. {
        let (world, fuse) = (World::new(&["c.db", "s.db", "window"], 1), Fuse::at(step));
        let has_ended = world.run(&fuse).is_ok();
        world.finish();
        if has_ended {
            return assert!(step > 20);
        }
    }
}

#[test]
fn a_commit_whose_answer_is_lost_is_found_to_be_done() {
    for step in 0..20 {
        let world = World::new(&["c.db", "s.db"], 0).without_files();
        let fuse = Arc::new(Fuse { fails_at: step, passes: true, ..Fuse::default() });
        let was_after_a_commit = step % 2 == 1;
        assert_eq!(world.run(&fuse).is_ok(), was_after_a_commit);
        assert!(fuse.has_blown());
        world.finish();
    }
}

#[test]
fn after_a_commit_fails_every_other_gives_its_error() {
    let world = World::new(&["c.db"], 0).without_files();
    let ledger = world.open(&Arc::new(Fuse { fails_at: 2, passes: true, ..Fuse::default() })).unwrap();
    count(&ledger, 1, "a").unwrap();
    [count(&ledger, 2, "a"), ledger.flush(), count(&ledger, 1, "a")]
        .into_iter()
        .for_each(|it| assert_refused(it, &["stopped"]));
    assert_eq!((ledger.snapshot().unwrap().txid, world.committed().unwrap().txid), (0, 0));
}

/// The first batch is in the checkpoint, and nowhere else.
fn with_a_pending_record() -> World {
    let world = World::new(&["c.db", "s.db"], 1);
    drop(world.open(&Fuse::never()).unwrap());
    assert!(world.run(&Fuse::at(5)).is_err());
    assert_eq!((world.committed().unwrap().txid, world.outputs[0].lock().published.len()), (1, 0));
    world
}

#[test]
fn targets_may_change_only_when_no_record_is_pending() {
    let mut world = with_a_pending_record();
    let checkpoint = world.folder.checkpoint("c.db");
    assert_eq!(committed::sizes(Some(&checkpoint), &world.states).unwrap(), (1, vec![5, 5]));
    let accepting = |states: &[State], sinks| CheckpointCoordinator::open(Some(&checkpoint), states, sinks, true);
    assert_refused(accepting(&world.states, Vec::new()), &["pending", "out0"]);
    assert_refused(accepting(&world.states[..1], world.sinks(&Fuse::never())), &["pending", "`s1`", "s.db"]);
    let moved = [world.states[0].clone(), world.folder.counts("s1", "t.db")];
    assert_refused(accepting(&moved, world.sinks(&Fuse::never())), &["pending", "`s1`"]);

    world.finish();
    world.outputs.clear();
    world.states.pop();
    world.finish();
}

#[test]
fn a_reset_that_dies_can_be_done_again() {
    for step in 0..6 {
        let world = World::new(&["c.db", "s.db", "t.db"], 0).without_files();
        world.finish();
        let checkpoint = world.folder.checkpoint("c.db");
        let reset = |fuse| reset::reset_with(&|address| world.connect(address, &fuse), &checkpoint, &world.states);
        assert!(reset(Fuse::at(step)).is_err());
        assert_eq!(world.open(&Fuse::never()).is_ok(), step == 0 || step == 5);
        reset(Fuse::never()).unwrap();
        assert_eq!(world.committed().unwrap().txid, 0);
        world.finish();
    }
}
