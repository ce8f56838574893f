//! Deletes one key from a state, between runs.
//!
//! All that is kept for a key is in its state's store, so one transaction deletes it. That uses up no txid.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::Int64Type;

use super::locked_store::LockedStore;
use super::metadata::MetadataReader;
use super::refusals;
use super::stores::{CHECKPOINT_STORE, ProgramStores};
use crate::compute::select;
use crate::data::Rows;
use crate::plan::expiry::ExpiryPart;
use crate::plan::state::{Checkpoint, State};
use crate::state::expiry_queue::{chunk_rows, entries_in};
use crate::state::packed::{ChangeSet, PackedRows, RowCodec, pack_int};
use crate::state::store::{self, StateDescriptor, StoreTransaction, StoreView, find_state};
use crate::state::{Result, StateError, errors};

const CHUNKS_PER_READ: usize = 256;

/// Says whether the state had the key, which is one row. The state must be stored, with the fields that `state` has.
pub fn forget(checkpoint: &Checkpoint, state: &State, key: &Rows) -> Result<bool> {
    let owner = checkpoint.name.as_str();
    let stores = ProgramStores::connect(&store::connect, Some(checkpoint), std::slice::from_ref(state))?;
    let locked = stores.written().iter().map(|store| LockedStore::lock(store, owner));
    let mut locked = locked.collect::<Result<Vec<_>>>()?;
    let index = stores.of_state[0].expect("a checkpoint saves every state that is written");
    let (label, view) = (stores.label(index), stores.all[index].view()?);

    let stored = find_state(&*view, owner, state)?.ok_or_else(|| errors::state_missing(label, &state.name))?;
    if stored.owner != owner {
        return Err(errors::owned_by_another(label, &state.name, &stored.owner));
    }
    if stored.schema != state.schema {
        return Err(errors::write_conflict(label));
    }
    let (head, checkpoint_head) = match (locked[index].head, locked[CHECKPOINT_STORE].head) {
        (Some(head), Some(other)) if head.checkpoint_id == other.checkpoint_id => (head, other),
        _ => return Err(refusals::of_another_checkpoint(label, owner, stores.label(CHECKPOINT_STORE))),
    };
    // Recovery would write the key again.
    if head.txid < checkpoint_head.txid
        && MetadataReader::open(&*stores.all[CHECKPOINT_STORE], owner)?.pending_changes()?.contains_key(&stored.id)
    {
        let message = format!("txid {} is still pending for the state `{}`", checkpoint_head.txid, state.name);
        return Err(StateError::new(message).help("run the program once, to finish that commit"));
    }

    let key = RowCodec::new(&state.schema).pack_keys(key);
    let had_key = view.get(&stored, &key)?.value(0).is_some();
    let mut changes = hidden_changes(&*view, owner, state, &key)?;
    changes.push((stored, key));
    // For an open view, Redis would keep a copy of what is deleted.
    drop(view);
    let changes = changes.into_iter().filter(|(_, rows)| !rows.is_empty());
    let changes = changes.map(|(state, rows)| (state, Arc::new(ChangeSet::new(vec![rows])))).collect();
    locked[index].commit(head.checkpoint_id, head.txid, StoreTransaction { changes, ..StoreTransaction::default() })?;
    Ok(had_key)
}

/// What takes the key out of the state's value logs, and out of what its `keep:` has stored.
fn hidden_changes(
    view: &dyn StoreView,
    owner: &str,
    state: &State,
    key: &PackedRows,
) -> Result<Vec<(Arc<StateDescriptor>, PackedRows)>> {
    let mut changes = Vec::new();
    for hidden in view.states()?.into_iter().filter(|hidden| hidden.owner == owner && !hidden.is_public) {
        let rows = if state.has_value_log(&hidden.name) {
            logged_chunks(view, &hidden, key.key(0))?
        } else if hidden.name == ExpiryPart::Times.name_for(state) {
            key.clone()
        } else if hidden.name == ExpiryPart::Queue.name_for(state) {
            chunks_without(view, &hidden, state, key.key(0))?
        } else {
            continue;
        };
        changes.push((Arc::new(hidden), rows));
    }
    Ok(changes)
}

fn damaged(state: &StateDescriptor) -> StateError {
    errors::damaged(&format!("the state `{}`", state.name), "a row")
}

/// The keys of all the rows that a value log has for a group.
fn logged_chunks(view: &dyn StoreView, log: &StateDescriptor, group: &[u8]) -> Result<PackedRows> {
    let keys_up_to = |last: i64| {
        let mut keys = PackedRows::default();
        for number in 0..=last {
            keys.push_key(|out| {
                out.extend_from_slice(group);
                pack_int(number, out);
            });
        }
        keys
    };
    let header = view.get(log, &keys_up_to(0))?;
    if header.value(0).is_none() {
        return Ok(PackedRows::default());
    }
    let header = RowCodec::new(&log.schema).unpack_values(header.iter()).ok_or_else(|| damaged(log))?;
    Ok(keys_up_to(header.columns[0].as_primitive::<Int64Type>().value(0)))
}

/// The chunks of an expiry queue that have the key, as they are without it. Their times in the index stay, since one
/// that is too early only has its chunk read sooner.
fn chunks_without(view: &dyn StoreView, queue: &StateDescriptor, state: &State, key: &[u8]) -> Result<PackedRows> {
    let (codec, key_codec) = (RowCodec::new(&queue.schema), RowCodec::new(&state.schema));
    let (mut changed, mut cursor) = (PackedRows::default(), None::<Vec<u8>>);
    loop {
        let page = view.scan(queue, cursor.as_deref(), CHUNKS_PER_READ)?;
        let chunks = codec.unpack_rows(page.rows.iter()).ok_or_else(|| damaged(queue))?;
        for chunk in chunks.chunks(1) {
            let entries = entries_in(&chunk.columns[1..]);
            let keys =
                key_codec.pack_keys(&Rows::new(entries.columns[..state.schema.keys.len()].to_vec(), entries.len));
            let is_other = BooleanBuffer::collect_bool(keys.len(), |entry| keys.key(entry) != key);
            if is_other.count_set_bits() < entries.len {
                let others = select::filter_rows(&entries, &is_other);
                let id = chunk.columns[0].as_primitive::<Int64Type>().value(0);
                let packed = codec.pack_rows(&chunk_rows(&queue.schema, vec![id], &others, &vec![0; others.len]));
                changed.push(packed.key(0), packed.value(0));
            }
        }
        cursor = page.next_cursor;
        if cursor.is_none() {
            return Ok(changed);
        }
    }
}
