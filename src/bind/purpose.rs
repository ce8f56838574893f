//! A program is bound to be run, tested or edited. For a test or an editor it may not reach any service, and need not be
//! given what only a run is: the values of its params and of the environment.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use super::Binder;
use super::expressions::row::Row;
use super::operators::definition_format;
use crate::data::Field;
use crate::support::diagnostic::{Diagnostic, Span};
use crate::syntax::ast::{Expr, ExprKind};

pub enum Purpose {
    Run,
    /// Every state is in memory, there is no checkpoint, and no source is followed.
    Test,
    Edit(Mutex<EditorNotes>),
}

/// What the binder has seen on its way, which is kept even if the program is wrong.
#[derive(Default)]
pub struct EditorNotes {
    /// The fields of the rows, by the end of the source or step that gives them.
    pub rows: BTreeMap<u32, Vec<Field>>,
    /// The sources that may have other fields than they were bound with.
    pub unsampled: Vec<Span>,
    /// The params that were bound with a made-up value.
    pub unset_params: Vec<String>,
    /// The types of the params.
    pub params: Vec<Field>,
    /// Those of the statements with no pipeline. Later errors may only follow from them.
    pub declaration_errors: Vec<Diagnostic>,
}

impl Binder<'_> {
    pub fn is_test(&self) -> bool {
        matches!(self.program.purpose, Purpose::Test)
    }

    pub fn is_editor(&self) -> bool {
        matches!(self.program.purpose, Purpose::Edit(_))
    }

    pub fn note(&self, write: impl FnOnce(&mut EditorNotes)) {
        if let Purpose::Edit(notes) = &self.program.purpose {
            write(&mut notes.lock());
        }
    }

    pub fn note_row(&self, after: Span, row: &Row) {
        self.note(|notes| _ = notes.rows.entry(after.end).or_insert_with(|| self.plan.fields.list(row.ids())));
    }

    /// Whether only a run could tell the value of this expression, and this is none.
    pub fn is_unknown(&self, expr: &Expr) -> bool {
        let is_from_outside = |part: &Expr| match &part.kind {
            ExprKind::Param(name) => self.outside_params.contains(name.as_str()),
            ExprKind::Call(name, _) => name.text == "env",
            _ => false,
        };
        !matches!(self.program.purpose, Purpose::Run) && expr.contains(is_from_outside)
    }

    /// A path, a topic or a server. One that is unknown is called as it is written.
    pub fn bind_address(&mut self, expr: &Expr, what: &str) -> Result<String, Diagnostic> {
        if self.is_unknown(expr)
            && let Some(written) = definition_format::computed(&self.definitions, expr)
        {
            return Ok(written);
        }
        self.bind_text(expr, what)
    }
}
