//! States and checkpoints, as a program declares them, and the operators that read and write them.

use std::fmt;
use std::sync::Arc;

use super::FieldId;
use super::aggregate::StateAggregation;
use super::expiry::{Expiry, ExpiryPart};
use super::server_url::ServerUrl;
use crate::data::Field;

/// A state's position among those of its program.
pub type StateId = usize;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum StoreAddress {
    Memory,
    Sqlite(String),
    Postgres(ServerUrl),
    Redis(ServerUrl),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Checkpoint {
    pub store: StoreAddress,
    /// Tells apart the programs that share a store.
    pub name: String,
}

/// As a program writes it.
impl fmt::Display for StoreAddress {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            StoreAddress::Memory => write!(f, "memory()"),
            StoreAddress::Sqlite(path) => write!(f, "sqlite({path:?})"),
            StoreAddress::Postgres(url) => write!(f, "postgres({url:?})"),
            StoreAddress::Redis(url) => write!(f, "redis({url:?})"),
        }
    }
}

impl fmt::Display for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} name: {:?}", self.store, self.name)
    }
}

#[derive(Clone, Debug)]
pub struct State {
    pub name: String,
    pub store: StoreAddress,
    pub role: Role,
    pub schema: StateSchema,
    /// A table's `refresh:`.
    pub refresh: Option<i64>,
    /// Set if a `persistent_aggregate` writes it.
    pub aggregation: Option<Arc<StateAggregation>>,
}

impl State {
    pub fn new(name: String, store: StoreAddress, role: Role, schema: StateSchema) -> State {
        State { name, store, role, schema, refresh: None, aggregation: None }
    }

    /// How many of its keys decide which process owns a row. `None` if its rows are known by ids, and each has rows of
    /// its operator inside, or if only process 0 has the state.
    pub fn owning_key_count(&self) -> Option<usize> {
        match self.role {
            Role::Written | Role::Expiry(ExpiryPart::Times) => Some(self.schema.keys.len()),
            // Its last key is the number of a chunk.
            Role::ValueLog => Some(self.schema.keys.len() - 1),
            Role::Read | Role::Table | Role::Window | Role::Held | Role::Expiry(_) => None,
        }
    }

    /// A part of the names of its hidden states. A checkpoint's store can hold both a table and the saved copy of a
    /// memory state under one name.
    pub fn stored_kind(&self) -> &'static str {
        if self.store == StoreAddress::Memory { "memory" } else { "table" }
    }

    /// The name of the value log of its aggregate call with this number. It is a stored format.
    pub fn value_log_name(&self, call_number: usize) -> String {
        format!("_trq_values_{}_{call_number}_{}", self.stored_kind(), self.name)
    }

    /// Whether the name is one that a value log of this state would have.
    pub fn has_value_log(&self, name: &str) -> bool {
        name.split('_').filter_map(|part| part.parse().ok()).any(|number| self.value_log_name(number) == name)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// This program owns it. In `memory()` it is saved with the checkpoint, if there is one.
    Written,
    /// Another program owns it, or none does.
    Read,
    /// A `table`: in memory, filled at every start, and never saved.
    Table,
    /// The open windows of an operator: a `memory()` state that users do not see.
    Window,
    /// What an operator of a timed stream, or a `dedupe`, holds. It is in the checkpoint's store, and users do not see it.
    Held,
    /// The values that one `count_distinct`, `median` or `quantile` of a written state keeps for its large groups. It is
    /// in that state's store, and users do not see it.
    ValueLog,
    /// What a written state's `keep:` goes by. It is in that state's store, and users do not see it.
    Expiry(ExpiryPart),
}

/// A state's rows have the keys, the values and then the hidden fields.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StateSchema {
    /// With none, the state has at most one row.
    pub keys: Vec<Field>,
    pub values: Vec<Field>,
    /// What an aggregate needs in order to go on, beyond its value. Their names start with `_trq_`.
    pub hidden: Vec<Field>,
    /// How the values are computed, in words that are the same in every release: `low = min(x), high = max(x)`.
    pub definition: String,
}

/// Appends a state's values for each row's key, as they were before this batch.
#[derive(Clone, Debug)]
pub struct Lookup {
    pub state: StateId,
    pub keys: Vec<FieldId>,
    pub values: Vec<FieldId>,
}

/// Stores each row in a state, and passes it on.
#[derive(Clone, Debug)]
pub struct Persist {
    pub state: StateId,
    /// The fields that make a row of the state.
    pub columns: Vec<FieldId>,
    /// How many of the first of them are its keys.
    pub key_count: usize,
    pub repeats: Repeats,
    /// Where this is true, a row deletes its key.
    pub delete: Option<FieldId>,
    pub expiry: Option<Expiry>,
}

impl Persist {
    pub fn keys(&self) -> &[FieldId] {
        &self.columns[..self.key_count]
    }

    /// The event time of each row, if keys expire by that.
    pub fn time(&self) -> Option<FieldId> {
        self.expiry.as_ref()?.time
    }

    pub fn reads(&self) -> Vec<FieldId> {
        self.columns.iter().copied().chain(self.delete).chain(self.time()).collect()
    }
}

/// What happens to the rows of one batch that have the same key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Repeats {
    /// There are none, since the rows come from an aggregate.
    Impossible,
    LastWins,
    /// They stop the run, and so does a null key.
    Refused,
}
