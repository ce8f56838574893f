//! Finds the key under which a checkpoint keeps each source's progress.
//!
//! A key is not simply the source's name: a lone source needs none, and must get one when a second is added. It would
//! then be read again from its start. So the checkpoint lists its sources, and a source may take over one that is gone.

use std::collections::BTreeMap;

use crate::bind::NamedSource;
use crate::checkpoint::committed;
use crate::plan::state::Checkpoint;
use crate::sources::{Progress, ProgressChanges};
use crate::state::StateError;
use crate::support::diagnostic::Diagnostic;

/// The list is stored as if it were the progress of a source with this key.
pub const LIST_KEY: &str = "_trq_sources";

#[derive(Default)]
pub struct SourceKeys {
    /// By key. It is read when it is first needed.
    stored: Option<BTreeMap<String, NamedSource>>,
    given: BTreeMap<String, NamedSource>,
}

impl SourceKeys {
    pub fn key_of(&mut self, checkpoint: &Checkpoint, source: NamedSource, all: &[&str]) -> Result<String, StateError> {
        let stored = match &self.stored {
            Some(stored) => stored,
            None => self.stored.insert(parse(committed::progress(checkpoint, LIST_KEY)?)?),
        };
        let mut free: Vec<_> = stored.iter().collect();
        free.retain(|(key, old)| old.kind == source.kind && !self.given.contains_key(*key));
        let gone = || free.iter().filter(|(_, old)| !all.contains(&old.name.as_str()));
        let is_alone = stored.len() == 1 && all.len() == 1;
        // A source is known by its name, or else by its label, or else by being the only one.
        let known = (free.iter().find(|(_, old)| old.name == source.name))
            .or_else(|| gone().find(|(_, old)| old.label == source.label))
            .or_else(|| gone().find(|(_, old)| is_alone && (old.name.is_empty() || source.name.is_empty())));
        let is_unused = |key: &String| !stored.contains_key(key) && !self.given.contains_key(key);
        let unused = || (1..).map(|number: u64| number.to_string()).find(is_unused);
        let key = known.map(|&(key, _)| key.clone()).or_else(unused).expect("some number is unused");
        self.given.insert(key.clone(), source);
        Ok(key)
    }

    /// A source that is new while another is gone may well be that one, edited. Its rows would then be counted again.
    pub fn refuse_replacement(&self) -> Result<(), Diagnostic> {
        let Some(stored) = &self.stored else { return Ok(()) };
        let new = self.given.iter().find(|(key, _)| !stored.contains_key(*key));
        let gone = stored.iter().find(|(key, _)| !self.given.contains_key(*key));
        let Some(((_, new), (_, gone))) = new.zip(gone) else { return Ok(()) };
        let message = format!(
            "the source {} is new, and {} is gone: if they have the same rows, those would be counted again",
            new.label, gone.label
        );
        let mut error = Diagnostic::new(message);
        if new.kind == gone.kind {
            error = error.help("to keep a source's progress, change its name in one run and its path in another");
        }
        Err(error.help("`--accept-change` reads the new one from its start"))
    }

    /// What the stored list lacks.
    pub fn changes(&self) -> ProgressChanges {
        let stored = |key: &String| self.stored.as_ref()?.get(key);
        let changed = self.given.iter().filter(|(key, source)| stored(key) != Some(source));
        changed.map(|(key, source)| (key.clone(), serde_json::to_string(source).ok())).collect()
    }
}

fn parse(list: Progress) -> Result<BTreeMap<String, NamedSource>, StateError> {
    let entries = list.into_iter().map(|(key, entry)| Ok((key, serde_json::from_str(&entry)?)));
    entries.collect::<Result<_, serde_json::Error>>().map_err(|error| StateError::Store {
        message: format!("the checkpoint's list of sources is damaged: {error}"),
        help: Vec::new(),
    })
}
