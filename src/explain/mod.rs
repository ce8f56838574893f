//! Shows a plan, as text, JSON or a diagram.
//!
//! Every format says the same two things of an operator, in the same words: a *line* for what it does, and *notes* for
//! what a reader would wonder about. Users' scripts read these words, so they are kept from release to release.
//!
//! ```text
//! aggregate by city · last = last(item)       the line, from `operator`
//!   # not split: `last` is a reducer          a note, from `notes`
//! ```

mod batches;
mod diagram;
mod holding;
mod json;
mod notes;
mod operator;
mod text;
mod trace;

pub use diagram::{dot, mermaid};
pub use json::json;
pub use text::{fields_text, logical_text, outputs_text, sources_text, text};
pub use trace::Trace;

use crate::plan::physical::PhysicalPlan;
use crate::plan::profile::{Measured, Profile};
use crate::plan::{NodeId, Plan};

/// A plan, with all that is to be shown beside it.
#[derive(Clone, Copy)]
pub struct View<'a> {
    pub plan: &'a Plan,
    /// Without it, the operators are shown with no stages.
    pub physical: Option<&'a PhysicalPlan>,
    pub profile: Option<&'a Profile>,
    pub trace: Option<&'a Trace>,
}

impl<'a> View<'a> {
    pub fn of(plan: &'a Plan) -> View<'a> {
        View { plan, physical: None, profile: None, trace: None }
    }

    fn measured(&self, id: NodeId) -> Option<&'a Measured> {
        self.profile?.get(&id)
    }
}
