//! States and checkpoints, as a program declares them.

use crate::data::Field;

/// A state's position among those of its program.
pub type StateId = usize;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum StoreAddress {
    Memory,
    Sqlite(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Checkpoint {
    pub store: StoreAddress,
    /// Tells apart the programs that share a store.
    pub name: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct State {
    pub name: String,
    pub store: StoreAddress,
    pub role: Role,
    pub schema: StateSchema,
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
