//! From a syntax tree to a logical plan: names are resolved, types checked, and implied operators written out.
//!
//! ```text
//! from csv("sales.csv") | group_by city | aggregate total = sum(price * 2)
//!
//! scan city, price           the catalog has said which fields the file has
//! each price * 2             an aggregate's arguments are plain fields
//! partition_by city          implied by the grouping
//! aggregate by city: sum
//! sink stdout                implied by the lack of `into`
//! ```
//!
//! The binder opens no file or store. It asks a [`Catalog`], so the same program can be bound against real files,
//! against a recording of another process's answers, or against a test's stand-in.
//!
//! The work is divided from the outside in. `program` takes the statements in turn, `operators` the steps of each
//! pipeline, `endpoints` the sources, sinks and stores at its ends, and `expressions` the values within a step.

mod binder;
mod catalog;
mod endpoints;
mod error;
mod expressions;
mod operators;
mod program;
mod purpose;
mod stand_ins;
pub mod vocabulary;

use self::binder::Binder;
pub use self::catalog::{Catalog, NamedSource, OpenedFiles};
pub use self::error::BindError;
pub use self::expressions::registered::{ForeignCombiner, Registered, Registry};
pub use self::expressions::times::is_zone_on_timestamp;
pub use self::program::{BoundQuery, BoundTable};
pub use self::purpose::{EditorNotes, Purpose};
pub use self::stand_ins::StandIns;
use crate::data::Rows;
use crate::plan::Plan;
use crate::plan::state::{Checkpoint, State};
use crate::support::diagnostic::{Diagnostic, Span};
use crate::support::secrets::Secrets;
use crate::syntax::ast::Statement;

/// A program's statements, with the values that are given for its params.
pub struct Parsed {
    pub text: String,
    pub statements: Vec<Statement>,
    /// Where the names are that imported files define.
    pub imported_names: Vec<Span>,
    pub params: Vec<(String, String)>,
    pub registry: Registry,
    pub secrets: Secrets,
    pub purpose: Purpose,
    pub stand_ins: StandIns,
}

/// A query's name, and its arguments as text.
pub struct QueryRequest {
    pub name: String,
    pub arguments: Vec<String>,
    /// Whether it comes from a client over the network, who may not choose just any file to read.
    pub is_remote: bool,
}

impl QueryRequest {
    /// The first word is the name. `None` if there is no word.
    pub fn from_words(words: &[String]) -> Option<QueryRequest> {
        let (name, arguments) = words.split_first()?;
        Some(QueryRequest { name: name.clone(), arguments: arguments.to_vec(), is_remote: false })
    }
}

pub struct Bound {
    pub plan: Plan,
    pub checkpoint: Option<Checkpoint>,
    /// Each comes after those that it reads.
    pub tables: Vec<BoundTable>,
    pub queries: Vec<BoundQuery>,
    pub warnings: Vec<Diagnostic>,
    pub reads_standard_input: bool,
}

pub fn bind(program: &Parsed, catalog: &mut dyn Catalog) -> Result<Bound, BindError> {
    Binder::with_checkpoint(program, catalog)?.bind_all()
}

/// The states and tables that one query needs. No other source is opened, unless only it can tell a state's fields.
pub fn bind_for_query(program: &Parsed, query: &str, catalog: &mut dyn Catalog) -> Result<Bound, BindError> {
    match Binder::with_checkpoint(program, catalog)?.bind_for_query(query)? {
        Some(bound) => Ok(bound),
        None => bind(program, catalog),
    }
}

/// The plan that answers one request, given the states of the bound program.
pub fn bind_request(
    program: &Parsed,
    states: &[State],
    request: &QueryRequest,
    catalog: &mut dyn Catalog,
) -> Result<Plan, BindError> {
    let mut binder = Binder::new(program, catalog)?;
    binder.plan.states = states.to_vec();
    let (_, query) = binder.find_query(&request.name)?;
    binder.is_remote_request = request.is_remote;
    binder.bind_request(query, &request.arguments)
}

/// A new plan for a table, from its sources as they are now, given the states of the bound program.
pub fn bind_table_again(
    program: &Parsed,
    states: &[State],
    table: &str,
    catalog: &mut dyn Catalog,
) -> Result<Plan, BindError> {
    let mut binder = Binder::new(program, catalog)?;
    binder.plan.states = states.to_vec();
    binder.bind_table_again(table)
}

/// The key of a state that these texts spell, as one row.
pub fn bind_key(
    program: &Parsed,
    state: &State,
    texts: &[String],
    catalog: &mut dyn Catalog,
) -> Result<Rows, BindError> {
    Ok(Binder::new(program, catalog)?.bind_key(state, texts)?)
}

/// The checkpoint and the states that the program writes, without their fields. Nothing is opened.
pub fn bind_stores(program: &Parsed, catalog: &mut dyn Catalog) -> Result<(Option<Checkpoint>, Vec<State>), BindError> {
    let mut binder = Binder::with_checkpoint(program, catalog)?;
    binder.list_states(&binder.written_states());
    Ok((binder.checkpoint, binder.plan.states))
}
