//! What batches and queries see.

use super::*;
use crate::state::committed;

#[test]
fn a_run_goes_on_from_the_last_wherever_its_states_are() {
    let folder = Folder::new();
    let states = [folder.counts("a", "c.db"), folder.counts("b", "new/dir/s.db"), folder.counts("a2", "memory")];
    run(folder.open(&states), &["x y x", "y z"]);
    run(folder.open(&states), &["x -z"]);

    let ledger = folder.open(&states).unwrap();
    assert_eq!(ledger.progress("input"), [("at".into(), "3".into())].into());
    assert_eq!(ledger.sizes().unwrap(), [2, 2, 2]);
    let checkpoint = folder.checkpoint("c.db");
    assert_eq!(committed::sizes(Some(&checkpoint), &states).unwrap(), (3, vec![2, 2, 2]));
    assert_eq!(committed::progress(&checkpoint, "input").unwrap(), ledger.progress("input"));
    assert!(committed::progress(&checkpoint, "in").unwrap().is_empty());
    for snapshot in [ledger.snapshot().unwrap(), committed::snapshot(Some(&checkpoint), &states).unwrap()] {
        assert_eq!(snapshot.txid, 3);
        snapshot.states.iter().for_each(|state| assert_eq!(everything(&**state), counts_of(&[("x", 3), ("y", 2)])));
    }
    for state in &states {
        assert_eq!(committed::schema(Some(&checkpoint), state).unwrap(), Some(counts_schema()));
    }
}
