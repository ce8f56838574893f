//! Deletes a checkpoint and its states.

use std::sync::Arc;

use super::committer::Writer;
use super::notes::Notes;
use super::places::{CHECKPOINT, Connect, Places};
use super::store::{self, Transaction, parse_address};
use super::{Result, refusals};
use crate::plan::state::{Checkpoint, State};
use crate::support::crash;

/// Deletes the checkpoint and every state that it owns, and nothing else in their stores. It is refused during a run.
/// The states' schemas are not looked at.
pub fn reset(checkpoint: &Checkpoint, states: &[State]) -> Result<()> {
    reset_with(&store::connect, checkpoint, states)
}

pub(super) fn reset_with(connect: Connect, checkpoint: &Checkpoint, states: &[State]) -> Result<()> {
    let (mut places, owner) = (Places::find(connect, Some(checkpoint), states)?, checkpoint.name.as_str());
    places.stores.truncate(places.written);
    let home = places.stores[CHECKPOINT].clone();
    let view = home.view()?;
    let notes = Notes { view: &*view, owner, label: home.label() };
    if let Some(elsewhere) = notes.home()? {
        return Err(refusals::checkpoint_is_elsewhere(home.label(), owner, &elsewhere));
    }
    // The stores of states that the program no longer has.
    for address in notes.members()?.values().filter_map(|member| parse_address(&member.store)) {
        places.add(connect, &address)?;
    }
    let id = view.head(owner)?.map(|head| head.checkpoint_id);
    let mut writers = Vec::new();
    for (place, (store, view)) in places.stores.iter().zip(places.views()?).enumerate() {
        let Some(head) = view.head(owner)? else { continue };
        // A store that names this one as its checkpoint's is ours, even if the checkpoint itself was deleted.
        let its_home = Notes { view: &*view, owner, label: store.label() }.home()?;
        if Some(head.checkpoint_id) == id || its_home.as_deref() == Some(home.identity()) {
            writers.push(Writer::lock(store, owner)?);
        } else if place < places.written {
            return Err(refusals::checkpoint_is_elsewhere(
                store.label(),
                owner,
                its_home.as_deref().unwrap_or(store.label()),
            ));
        }
    }
    // The checkpoint goes last. Until then, it refuses a run and can be reset again.
    for writer in writers.iter_mut().rev() {
        let owned = writer.store.view()?.states()?.into_iter().filter(|state| state.owner == owner);
        let dropped = owned.map(Arc::new).collect();
        writer.move_to(None, Transaction { dropped, cleared_topics: vec![String::new()], ..Transaction::default() })?;
        crash::point("after a store is reset");
    }
    Ok(())
}
