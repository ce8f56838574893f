//! Snapshots for the queries of the process that runs the program.
//!
//! The stores get a batch one after another, and the memory states before any of them. So the last committed batch and
//! the one that is being committed each keep a [`Version`]: the memory states as it left them, and its changes, which
//! make up for a store that does not have them yet.

use std::sync::Arc;

use parking_lot::RwLock;

use super::frozen::Stored;
use super::packed::Changes;
use super::places::{CHECKPOINT, Places};
use super::store::View;
use super::working::{Backing, Working};
use super::{Result, refusals};

/// A try fails only if two whole commits pass while the views are being opened.
const MOST_TRIES: usize = 1000;

pub struct Version {
    txid: u64,
    /// By `StateId`, as are the changes.
    memory: Vec<Option<Stored>>,
    changes: Vec<Arc<Changes>>,
}

impl Version {
    pub fn new(txid: u64, states: &[Arc<Working>], changes: Vec<Arc<Changes>>) -> Arc<Version> {
        let latest =
            |state: &Arc<Working>| if let Backing::Memory(it) = &state.backing { Some(it.latest()) } else { None };
        Arc::new(Version { txid, memory: states.iter().map(latest).collect(), changes })
    }
}

pub struct Versions {
    /// The committed one, and the next.
    known: RwLock<(Arc<Version>, Option<Arc<Version>>)>,
    places: Places,
    owner: String,
}

impl Versions {
    pub fn new(committed: Arc<Version>, places: Places, owner: &str) -> Versions {
        Versions { known: RwLock::new((committed, None)), places, owner: owner.into() }
    }

    pub fn committed_txid(&self) -> u64 {
        self.known.read().0.txid
    }

    pub fn propose(&self, next: Arc<Version>) {
        self.known.write().1 = Some(next);
    }

    /// The one proposed is committed.
    pub fn accept(&self) {
        let (committed, next) = &mut *self.known.write();
        *committed = next.take().expect("a version was proposed");
    }

    pub fn admit_query(&self) {
        self.places.stores.iter().for_each(|store| store.admit_query());
    }

    /// The committed txid, and each state as it was then.
    pub fn freeze(&self, states: &[Arc<Working>]) -> Result<(u64, Vec<Option<Stored>>)> {
        for _ in 0..MOST_TRIES {
            if let Some(frozen) = self.try_to_freeze(states)? {
                return Ok(frozen);
            }
        }
        Err(refusals::overtaken(self.places.stores[CHECKPOINT].label()))
    }

    fn try_to_freeze(&self, states: &[Arc<Working>]) -> Result<Option<(u64, Vec<Option<Stored>>)>> {
        let count = self.places.stores.len();
        let (mut views, mut txids): (Vec<Option<Arc<dyn View>>>, _) = (vec![None; count], vec![None; count]);
        for (state, place) in states.iter().zip(&self.places.of_state) {
            let Some(place) = place.filter(|_| !matches!(state.backing, Backing::Memory(_))) else { continue };
            let view = match &mut views[place] {
                Some(view) => view,
                none => none.insert(self.places.stores[place].view()?),
            };
            if matches!(state.backing, Backing::Own { .. }) && txids[place].is_none() {
                txids[place] = Some(view.head(&self.owner)?.map_or(0, |head| head.txid));
            }
        }
        // Read after the views, so it knows every batch that they have. A batch that any store has is committed.
        let (committed, next) = self.known.read().clone();
        let version = next.filter(|next| txids.contains(&Some(next.txid))).unwrap_or(committed);
        if txids.iter().flatten().any(|&txid| txid != version.txid && txid + 1 != version.txid) {
            return Ok(None);
        }
        let freeze = |(id, state): (usize, &Arc<Working>)| {
            let place = self.places.of_state[id];
            match (&state.backing, place.and_then(|place| Some((views[place].clone()?, txids[place])))) {
                (Backing::Own { state, .. }, Some((view, txid))) => {
                    let overlay = version.changes.get(id).filter(|_| txid != Some(version.txid)).cloned();
                    Ok(Some(Stored { view, state: state.clone(), overlay }))
                }
                (Backing::Read { store, state, .. }, Some((view, _))) => store.find(view, state),
                _ => Ok(version.memory[id].clone()),
            }
        };
        Ok(Some((version.txid, states.iter().enumerate().map(freeze).collect::<Result<_>>()?)))
    }
}
