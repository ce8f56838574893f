//! Gets the stores and sinks ready for a run: finishes the commit that was cut short, and then creates what is new.
//!
//! A crash at any step leaves something that the next recovery accepts.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::committer::{Committer, Writer};
use super::notes::{self, Member};
use super::places::{CHECKPOINT, Places};
use super::store::{Id, Transaction};
use super::survey::{Survey, Wanted, survey};
use super::{Result, StateError};
use crate::plan::state::{Checkpoint, State};
use crate::sinks::Membership;
use crate::sources::Progress;
use crate::support::crash;

/// Also gives each source's progress.
pub fn recover(
    checkpoint: Option<&Checkpoint>,
    places: &Places,
    wanted: &Wanted,
) -> Result<(Committer, BTreeMap<String, Progress>)> {
    let (targets, sinks) = (vec![None; wanted.states.len()], wanted.sinks.to_vec());
    let mut committer =
        Committer { checkpoint_id: Id::random(), writers: Vec::new(), targets, sinks, has_record: false };
    let Some(checkpoint) = checkpoint else {
        if let Some(store) = places.stores[..places.written].first() {
            return Err(StateError::new(format!(
                "a state in {} cannot be written without a checkpoint",
                store.label()
            )));
        }
        wanted.sinks.iter().try_for_each(|sink| sink.recover(None))?;
        return Ok((committer, BTreeMap::new()));
    };
    let writers = places.stores[..places.written].iter().map(|store| Writer::lock(store, &checkpoint.name));
    committer.writers = writers.collect::<Result<_>>()?;
    let mut survey = survey(&committer.writers, places, wanted)?;
    committer.checkpoint_id =
        committer.writers[CHECKPOINT].head.map_or(committer.checkpoint_id, |head| head.checkpoint_id);
    committer.targets = survey.findings.iter().map(|finding| finding.as_ref().map(|it| it.target.clone())).collect();

    finish_commit(&mut committer, &mut survey, wanted.accepts_change)?;
    prepare_other_stores(&mut committer, &survey)?;
    prepare_checkpoint(&mut committer, &survey, wanted.states)?;
    Ok((committer, survey.progress))
}

fn finish_commit(committer: &mut Committer, survey: &mut Survey, accepts_change: bool) -> Result<()> {
    let checkpoint = &committer.writers[CHECKPOINT];
    if survey.has_record || (checkpoint.store.can_lose_lock() && checkpoint.head.is_some()) {
        // The run before may have died between writing the record and syncing it. Nothing may get ahead of it. Or it may
        // be alive without its lock. With a new stamp, it can never commit the sinks' files that are now removed.
        committer.writers[CHECKPOINT].commit(committer.checkpoint_id, survey.txid, Transaction::default())?;
        crash::point("after recovery has synced the checkpoint");
    }
    for (place, writer) in committer.writers.iter_mut().enumerate() {
        let targets = committer.targets.iter().flatten().filter(|target| target.place == place);
        let recorded =
            targets.filter_map(|it| Some((it.state.clone(), Arc::new(survey.pending_states.remove(&it.state.id)?))));
        let changes: Vec<_> = recorded.collect();
        if !changes.is_empty() && writer.head.is_some_and(|head| head.txid < survey.txid) {
            writer.commit(committer.checkpoint_id, survey.txid, Transaction { changes, ..Transaction::default() })?;
            crash::point("after recovery has applied the record to a store");
        }
    }
    for sink in &committer.sinks {
        let carried = survey.carried_rows.remove(sink.name()).unwrap_or_default();
        sink.join(Membership { id: committer.checkpoint_id.to_string(), carried, accepts_change });
        sink.recover(survey.sink_records.get(sink.name()).map(String::as_str))?;
        crash::point("after a sink has recovered");
    }
    Ok(())
}

fn creations(survey: &Survey, place: usize) -> Transaction {
    let new = survey.findings.iter().flatten().filter(|it| it.must_be_created && it.target.place == place);
    Transaction {
        dropped: new.clone().filter_map(|finding| finding.replaces.clone()).collect(),
        created: new.map(|finding| finding.target.state.clone()).collect(),
        ..notes::after_pending()
    }
}

/// The checkpoint lists a state only once it exists, so that one that is listed and missing has been deleted.
fn prepare_other_stores(committer: &mut Committer, survey: &Survey) -> Result<()> {
    let (id, (checkpoint, others)) = (committer.checkpoint_id, committer.writers.split_at_mut(1));
    let checkpoint = &mut checkpoint[CHECKPOINT];
    for (place, writer) in (1..).zip(others) {
        if checkpoint.head.is_none() {
            checkpoint.commit(id, 0, Transaction::default())?;
            crash::point("after the checkpoint is begun");
        }
        let mut transaction = creations(survey, place);
        if !transaction.created.is_empty() || writer.head.is_none_or(|head| head.txid != survey.txid) {
            transaction.notes.push(notes::home(checkpoint.store.identity()));
            writer.commit(id, survey.txid, transaction)?;
            crash::point("after another store is prepared");
        }
    }
    Ok(())
}

fn prepare_checkpoint(committer: &mut Committer, survey: &Survey, states: &[State]) -> Result<()> {
    let mut transaction = creations(survey, CHECKPOINT);
    let mut members = survey.members.clone();
    members.values_mut().for_each(|member| member.left_at = member.left_at.or(Some(survey.txid)));
    for (state, finding) in states.iter().zip(&survey.findings) {
        let Some(finding) = finding else { continue };
        if let Some(old) = &finding.replaces {
            members.remove(&old.id);
            notes::forget_member(&mut transaction, old.id);
        }
        members.insert(finding.target.state.id, Member::of(state));
    }
    let changed = members.iter().filter(|(id, member)| survey.members.get(id) != Some(member));
    transaction.notes.extend(changed.map(|(&id, member)| notes::member(id, member)));

    let checkpoint = &mut committer.writers[CHECKPOINT];
    if survey.has_record || checkpoint.head.is_none() || !transaction.notes.is_empty() {
        checkpoint.commit(committer.checkpoint_id, survey.txid, transaction)?;
        crash::point("after the checkpoint is prepared");
    }
    Ok(())
}
