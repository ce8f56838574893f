//! Adds the hidden states in which operators save what they hold. Their names and their fields are a stored format.
//!
//! A name leaves out the program's own names, which may therefore change. An operator is known by the sources that feed
//! it, so that removing one pipeline gives no other its rows.

use crate::bind::Binder;
use crate::data::{Field, Type};
use crate::plan::state::{Role, State, StateId, StateSchema, StoreAddress};
use crate::plan::window::Window;
use crate::plan::{NodeId, Op};

/// `c1`, `c2` and so on.
fn numbered(types: impl IntoIterator<Item = Type>) -> impl Iterator<Item = Field> {
    (1..).zip(types).map(|(number, ty)| Field::new(format!("c{number}"), ty))
}

fn schema_by_id(values: Vec<Field>, definition: String) -> StateSchema {
    StateSchema { keys: vec![Field::new("id", Type::Int)], values, hidden: Vec::new(), definition }
}

impl Binder<'_> {
    /// Whether what the operators of this plan hold is saved. That of a query or a table is not.
    pub(super) fn saves_operators(&self) -> bool {
        self.checkpoint.is_some() && !self.is_side_plan
    }

    /// `exec/operator_state/layout.rs` says what its rows are.
    pub(super) fn add_window_state(&mut self, window: &Window, definition: String, input: NodeId) -> Option<StateId> {
        if !self.saves_operators() {
            return None;
        }
        let values = [Field::new("time", Type::Int)].into_iter().chain(numbered(window.entry_types(&self.plan.fields)));
        let schema = schema_by_id(values.collect(), definition);
        Some(self.add_hidden_state("window", &[input], StoreAddress::Memory, Role::Window, schema))
    }

    /// It has only scalars. Its definition is fixed, so that no change to the program sets the watermark back.
    pub(super) fn add_event_time_state(&mut self, input: NodeId) -> Option<StateId> {
        let schema = schema_by_id(vec![Field::new("time", Type::Int)], "event_time".into());
        self.add_held_state("event_time", &[input], schema)
    }

    /// A state for each table, given the types of its columns. `exec/operator_state/log/stored.rs` says what its rows are.
    pub(super) fn add_log_states(
        &mut self,
        kind: &str,
        inputs: &[NodeId],
        tables: Vec<Vec<Type>>,
        definition: &str,
    ) -> Vec<StateId> {
        let mut states = Vec::new();
        for (number, types) in (1..).zip(tables) {
            let removed = Field::new("removed", Type::list(Type::Int));
            let values = [removed].into_iter().chain(numbered(types.into_iter().map(Type::list))).collect();
            let schema = schema_by_id(values, definition.into());
            states.extend(self.add_held_state(&format!("{kind}{number}"), inputs, schema));
        }
        states
    }

    fn add_held_state(&mut self, kind: &str, inputs: &[NodeId], schema: StateSchema) -> Option<StateId> {
        if !self.saves_operators() {
            return None;
        }
        let store = self.checkpoint.as_ref()?.store.clone();
        Some(self.add_hidden_state(kind, inputs, store, Role::Held, schema))
    }

    fn add_hidden_state(
        &mut self,
        kind: &str,
        inputs: &[NodeId],
        store: StoreAddress,
        role: Role,
        schema: StateSchema,
    ) -> StateId {
        let prefix = format!("_trq_{kind}_{}_", self.upstream_progress_keys(inputs).join("+"));
        let number = 1 + self.plan.states.iter().filter(|state| state.name.starts_with(&prefix)).count();
        self.plan.states.push(State::new(format!("{prefix}{number}"), store, role, schema));
        self.plan.states.len() - 1
    }

    /// The progress keys of the sources whose rows reach these operators, sorted.
    fn upstream_progress_keys(&self, nodes: &[NodeId]) -> Vec<String> {
        let (mut keys, mut seen, mut unvisited) = (Vec::new(), foldhash::HashSet::default(), nodes.to_vec());
        while let Some(node) = unvisited.pop() {
            if let Op::Scan(scan) = &self.plan[node].op {
                keys.extend(scan.source.progress_key.clone());
            }
            unvisited.extend(self.plan.inputs(node).into_iter().filter(|&input| seen.insert(input)));
        }
        keys.sort();
        keys
    }
}
