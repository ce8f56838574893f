//! The state of one binding of a program. Each room of `bind` adds its own methods to [`Binder`].

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

use super::endpoints::stores::Declaration;
use super::expressions::constants::check_param_names;
use super::expressions::definitions::Definitions;
use super::expressions::expr::ExprBinder;
use super::operators::pipeline::Stream;
use super::program::{Hint, Outline};
use super::{BindError, Catalog, Parsed};
use crate::data::{Field, Rows, TimeField};
use crate::plan::Plan;
use crate::plan::state::{Checkpoint, StateId};
use crate::support::diagnostic::{Diagnostic, Span};

/// A statement is known by its position in the program, which is the key of `declarations` and `streams`.
pub struct Binder<'a> {
    pub program: &'a Parsed,
    pub outline: Outline<'a>,
    pub definitions: Definitions<'a>,
    /// The params that have no value, or have one from the environment.
    pub outside_params: HashSet<&'a str>,
    pub declarations: BTreeMap<usize, Declaration>,
    pub checkpoint: Option<Checkpoint>,
    /// The states whose fields are not known yet.
    pub unsettled: HashSet<StateId>,
    /// The fields of each table that hold a source's times.
    pub table_times: HashMap<StateId, Vec<TimeField>>,
    /// Where each source that is run stands, and its name.
    pub source_names: Vec<(Span, Option<String>)>,
    pub catalog: &'a mut dyn Catalog,
    pub reads_standard_input: bool,
    /// The widths of all rows so far, summed, for the limit on a plan's size.
    pub fields_in_all: usize,
    pub errors: Vec<Diagnostic>,
    pub warnings: Vec<Diagnostic>,

    /// The plan that is being built, with its named streams and its parallelism hints.
    pub plan: Plan,
    pub streams: HashMap<usize, Stream>,
    pub hints: Vec<Hint>,
    /// Whether `plan` is that of a table or a query.
    pub is_side_plan: bool,
    /// A sink for rejected rows, which a side plan does not write to.
    pub unwritten_rejects: Option<Span>,
    /// The arguments of the query that is being bound, as one row.
    pub request: Option<(Vec<Field>, Rows)>,
    /// Whether those arguments come from a client over the network.
    pub is_remote_request: bool,
}

impl<'a> Binder<'a> {
    pub fn new(program: &'a Parsed, catalog: &'a mut dyn Catalog) -> Result<Binder<'a>, BindError> {
        check_param_names(&program.statements, &program.params)?;
        let mut binder = Binder {
            program,
            outside_params: HashSet::default(),
            outline: Outline::new(&program.statements)?,
            definitions: Definitions::new(&program.registry, &program.secrets),
            declarations: BTreeMap::new(),
            checkpoint: None,
            unsettled: HashSet::default(),
            table_times: HashMap::default(),
            source_names: Vec::new(),
            catalog,
            reads_standard_input: false,
            fields_in_all: 0,
            errors: Vec::new(),
            warnings: Vec::new(),
            plan: Plan::new(program.secrets.clone()),
            streams: HashMap::default(),
            hints: Vec::new(),
            is_side_plan: false,
            unwritten_rejects: None,
            request: None,
            is_remote_request: false,
        };
        binder.declare(&program.params)?;
        Ok(binder)
    }

    pub fn with_checkpoint(program: &'a Parsed, catalog: &'a mut dyn Catalog) -> Result<Binder<'a>, BindError> {
        let mut binder = Binder::new(program, catalog)?;
        binder.imply_checkpoint()?;
        Ok(binder)
    }

    pub fn exprs(&mut self) -> ExprBinder<'_> {
        ExprBinder::new(&self.definitions, &mut self.plan.fields)
    }
}
