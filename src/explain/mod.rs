//! Shows a plan, as text, JSON or a diagram.
//!
//! Every format says the same two things of an operator, in the same words: a *line* for what it does, and *notes* for
//! what a reader would wonder about. Users' scripts read these words, so they are kept from release to release.
//!
//! ```text
//! aggregate by city · last = last(item)       the line, from `operator`
//!   # not split: `last` is a reducer          a note, from `notes`
//! ```
//!
//! `figures` adds estimates and measurements to a line, and `streams` has the names by which lines refer to each other.

mod batches;
mod diagram;
mod figures;
mod holding;
mod join_tree;
mod json;
mod notes;
mod operator;
mod streams;
mod text;
mod trace;
mod wrap;

pub use batches::BatchDependence;
pub use diagram::{dot, mermaid};
pub use json::json;
pub use operator::sink_name;
pub use text::{fields_text, logical_text, outputs_text, sources_text, text};
pub use trace::Trace;
pub use wrap::wrap;

use foldhash::HashMap;

use crate::plan::physical::PhysicalPlan;
use crate::plan::profile::{Measured, Profile};
use crate::plan::{NodeId, Plan};

/// A plan, with all that is to be shown beside it.
#[derive(Clone, Copy)]
pub struct View<'a> {
    pub plan: &'a Plan,
    /// Without it, the operators are shown with no stages.
    pub physical: Option<&'a PhysicalPlan>,
    /// As [`PhysicalPlan::estimated_rows`]. A plan that is to be compared with another is best shown without them.
    pub estimated_rows: Option<&'a HashMap<NodeId, Vec<u64>>>,
    pub profile: Option<&'a Profile>,
    pub trace: Option<&'a Trace>,
}

impl<'a> View<'a> {
    pub fn of(plan: &'a Plan) -> View<'a> {
        View { plan, physical: None, estimated_rows: None, profile: None, trace: None }
    }

    /// The plan in its stages, with its estimates.
    pub fn of_physical(physical: &'a PhysicalPlan) -> View<'a> {
        View { physical: Some(physical), estimated_rows: Some(&physical.estimated_rows), ..View::of(&physical.plan) }
    }

    fn measured(&self, id: NodeId) -> Option<&'a Measured> {
        self.profile?.operators.get(&id)
    }
}
