//! From a syntax tree to a logical plan: names are resolved, types checked, and implied repartitions written out.
//!
//! `program` goes through the statements, in the order that `outline` finds. `definitions` and `stores` hold what they
//! declare. `pipeline` binds a pipeline's steps, with `local`, `combine`, `aggregate`, `window`, `persistent` and
//! `state_reads` for the operators, and `sources`, `files`, `read_options`, `rejects` and `sinks` for its ends. `expr`
//! binds expressions, with `operators`, `functions` and `coerce` for their types. Last, `stages` gives each operator its
//! partition count, and `new_fields` tells each scan whether a field that turns up late would matter.
//!
//! `registered` binds what an embedding program adds to the language. After an error, `recovery` looks for more.

mod catalog;
mod endpoints;
mod expressions;
mod operators;
mod program;

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

pub use self::expressions::registered::{ForeignCombiner, Registered, Registry};
pub use self::program::side_plans::{Query, Table};
pub use catalog::{Catalog, NamedSource, OpenedFiles};

use self::expressions::definitions::Definitions;
use self::operators::pipeline::Stream;
use self::program::outline::Outline;
use self::program::stages::Hint;
use crate::data::{Field, Rows};
use crate::plan::Plan;
use crate::plan::state::{Checkpoint, State, StateId};
use crate::state::StateError;
use crate::support::IoError;
use crate::support::diagnostic::{Diagnostic, Span};
use crate::syntax::ast::Statement;

#[derive(Debug, thiserror::Error)]
pub enum BindError {
    #[error("the program is wrong")]
    Program(Vec<Diagnostic>),
    #[error(transparent)]
    Input(#[from] IoError),
    #[error(transparent)]
    Store(#[from] StateError),
}

impl BindError {
    /// What uses a wrong statement fails only for that reason, which is told there.
    const REPORTED: BindError = BindError::Program(Vec::new());
}

impl From<Diagnostic> for BindError {
    fn from(error: Diagnostic) -> BindError {
        BindError::Program(vec![error])
    }
}

/// A program's statements, with the values that are given for its params.
pub struct Parsed {
    pub text: String,
    pub statements: Vec<Statement>,
    pub params: Vec<(String, String)>,
    pub registry: Registry,
}

pub struct Bound {
    pub plan: Plan,
    pub checkpoint: Option<Checkpoint>,
    /// Each comes after those that it reads.
    pub tables: Vec<Table>,
    pub queries: Vec<Query>,
    pub warnings: Vec<Diagnostic>,
    pub reads_standard_input: bool,
}

pub fn bind(program: &Parsed, catalog: &mut dyn Catalog) -> Result<Bound, BindError> {
    Binder::with_checkpoint(program, catalog)?.bind_all()
}

/// The states and tables that one query needs. No other source is opened, unless only it can tell a state's fields.
pub fn bind_for_query(program: &Parsed, query: &str, catalog: &mut dyn Catalog) -> Result<Bound, BindError> {
    let bound = Binder::with_checkpoint(program, catalog)?.bind_for_query(query)?;
    bound.map_or_else(|| bind(program, catalog), Ok)
}

/// The plan that answers one request, given the states of the bound program.
pub fn bind_request(
    program: &Parsed,
    states: &[State],
    query: &str,
    arguments: &[String],
    catalog: &mut dyn Catalog,
) -> Result<Plan, BindError> {
    let mut binder = Binder::new(program, catalog)?;
    binder.plan.states = states.to_vec();
    let (_, query) = binder.find_query(query)?;
    binder.bind_request(query, arguments)
}

/// The checkpoint and the states that the program writes, without their fields. Nothing is opened.
pub fn bind_stores(program: &Parsed, catalog: &mut dyn Catalog) -> Result<(Option<Checkpoint>, Vec<State>), BindError> {
    let mut binder = Binder::with_checkpoint(program, catalog)?;
    binder.list_states(&binder.written_states());
    Ok((binder.checkpoint, binder.plan.states))
}

/// Statements are known by their positions.
struct Binder<'a> {
    outline: Outline<'a>,
    definitions: Definitions<'a>,
    declarations: BTreeMap<usize, endpoints::stores::Declaration>,
    checkpoint: Option<Checkpoint>,
    /// The states whose fields are not known yet.
    unsettled: HashSet<StateId>,
    /// Where each source that is run stands, and its name.
    source_names: Vec<(Span, Option<String>)>,
    catalog: &'a mut dyn Catalog,
    reads_standard_input: bool,
    /// Summed over the steps so far.
    fields_in_all: usize,
    errors: Vec<Diagnostic>,
    warnings: Vec<Diagnostic>,

    /// The plan in hand, with its named streams and its hints.
    plan: Plan,
    streams: HashMap<usize, Stream>,
    hints: Vec<Hint>,
    /// Whether it is that of a table or a query.
    is_side_plan: bool,
    /// A sink for rejected rows, which such a plan does not write to.
    unwritten_rejects: Option<Span>,
    /// The arguments of the query in hand.
    request: Option<(Vec<Field>, Rows)>,
}

impl<'a> Binder<'a> {
    fn new(program: &'a Parsed, catalog: &'a mut dyn Catalog) -> Result<Binder<'a>, BindError> {
        expressions::constants::check_param_names(&program.statements, &program.params)?;
        let mut binder = Binder {
            outline: Outline::new(&program.statements)?,
            definitions: Definitions::new(&program.registry),
            declarations: BTreeMap::new(),
            checkpoint: None,
            unsettled: HashSet::default(),
            source_names: Vec::new(),
            catalog,
            reads_standard_input: false,
            fields_in_all: 0,
            errors: Vec::new(),
            warnings: Vec::new(),
            plan: Plan::default(),
            streams: HashMap::default(),
            hints: Vec::new(),
            is_side_plan: false,
            unwritten_rejects: None,
            request: None,
        };
        binder.declare(&program.params)?;
        Ok(binder)
    }

    fn with_checkpoint(program: &'a Parsed, catalog: &'a mut dyn Catalog) -> Result<Binder<'a>, BindError> {
        let mut binder = Binder::new(program, catalog)?;
        binder.imply_checkpoint()?;
        Ok(binder)
    }

    fn exprs(&mut self) -> expressions::expr::ExprBinder<'_> {
        expressions::expr::ExprBinder::new(&self.definitions, &mut self.plan.fields)
    }
}
