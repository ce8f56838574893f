//! A state's `keep:`, and the hidden states that tell which of its keys to delete. Those are a stored format.

use super::FieldId;
use super::state::{Role, State, StateId, StateSchema};
use crate::data::{Field, Type};

/// The writer of a state deletes each key that has not been written for longer than `keep`.
#[derive(Clone, Debug)]
pub struct Expiry {
    pub keep: i64,
    /// The event time of each write. Without it, writes go by the clock.
    pub time: Option<FieldId>,
    /// The hidden states, in the order of [`ExpiryPart::ALL`].
    pub parts: [StateId; 3],
    /// The state's value logs, from which a key is deleted too.
    pub value_logs: Vec<StateId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExpiryPart {
    /// For each key, when it was last written, and the time under which it is in the queue.
    Times,
    /// The keys, in chunks that are each sorted by time.
    Queue,
    /// The least time of each chunk.
    Index,
}

impl ExpiryPart {
    pub const ALL: [ExpiryPart; 3] = [ExpiryPart::Times, ExpiryPart::Queue, ExpiryPart::Index];

    pub fn name_for(self, state: &State) -> String {
        let part = match self {
            ExpiryPart::Times => "times",
            ExpiryPart::Queue => "queue",
            ExpiryPart::Index => "index",
        };
        format!("_trq_keep_{part}_{}_{}", state.stored_kind(), state.name)
    }

    /// Its definition leaves out the length of `keep:`, which may therefore change.
    pub fn state_for(self, state: &State, is_timed: bool) -> State {
        let int = |name: &str| Field::new(name, Type::Int);
        let key_types = (1..).zip(state.schema.keys.iter().map(|key| key.ty.clone()));
        let (keys, values) = match self {
            ExpiryPart::Times => {
                let keys = key_types.map(|(number, ty)| Field::new(format!("c{number}"), ty));
                (keys.collect(), vec![int("written"), int("queued")])
            }
            ExpiryPart::Queue => {
                let lists = key_types.map(|(number, ty)| Field::new(format!("c{number}"), Type::list(ty)));
                (vec![int("id")], lists.chain([Field::new("queued", Type::list(Type::Int))]).collect())
            }
            ExpiryPart::Index => (vec![int("id")], vec![int("time")]),
        };
        let definition = if is_timed { "by event time" } else { "by the clock" };
        let schema = StateSchema { keys, values, hidden: Vec::new(), definition: definition.into() };
        State::new(self.name_for(state), state.store.clone(), Role::Expiry(self), schema)
    }
}
