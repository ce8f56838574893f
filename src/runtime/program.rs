//! A program that is compiled against its real sources and stores.

use std::sync::Arc;

use super::replay::CatalogRecording;
use super::resample::Samples;
use super::retype::bind_with_inference;
use super::source_keys::SourceKeys;
use super::{Error, LiveCatalog, ProgramText, statistics};
use crate::bind::{self, BindError, Bound, BoundQuery, BoundTable, Parsed, Purpose, Registry, StandIns};
use crate::data::quote_name;
use crate::plan::physical::PhysicalPlan;
use crate::plan::state::{Checkpoint, StateId};
use crate::plan::{NodeId, Op, Plan, positions};
use crate::sinks::SinkIdentity;
use crate::sources::SourceHandle;
use crate::support::diagnostic::{Diagnostic, in_order};
use crate::syntax::ast::Statement;
use crate::{lower, optimize, syntax};

#[cfg(test)]
pub fn parse(text: &str, params: &[(String, String)]) -> Result<Arc<Parsed>, Error> {
    parse_with(&ProgramText::new("program", text), params, Registry::default())
}

pub fn parse_with(text: &ProgramText, params: &[(String, String)], registry: Registry) -> Result<Arc<Parsed>, Error> {
    Ok(Arc::new(Parsed { params: params.to_vec(), registry, ..unbound(text, parse_statements(text)?) }))
}

pub(super) fn parse_statements(text: &ProgramText) -> Result<Vec<Statement>, Error> {
    match syntax::parse(&text.content) {
        Ok(statements) if text.errors.is_empty() => Ok(statements),
        parsed => Err(Error::Program(in_order([text.errors.clone(), parsed.err().unwrap_or_default()].concat()))),
    }
}

/// A program that is to be run, with no params and nothing registered.
pub(super) fn unbound(text: &ProgramText, statements: Vec<Statement>) -> Parsed {
    let names = statements.iter().filter_map(Statement::name).map(|name| name.span);
    Parsed {
        text: text.content.clone(),
        imported_names: names.filter(|&span| text.map.is_imported(span)).collect(),
        statements,
        params: Vec::new(),
        registry: Registry::default(),
        secrets: text.secrets.clone(),
        purpose: Purpose::Run,
        stand_ins: StandIns::default(),
    }
}

/// The optimizer rules that may fire.
#[derive(Clone, Debug)]
pub struct Rules(Vec<&'static str>);

impl Rules {
    pub fn matching(is_enabled: impl Fn(&str) -> bool) -> Rules {
        Rules(optimize::rule_names().into_iter().filter(|rule| is_enabled(rule)).collect())
    }

    /// Optimizes and lowers a logical plan.
    pub fn physical(&self, logical: Plan) -> PhysicalPlan {
        self.physical_traced(logical, &mut |_, _| {})
    }

    /// Calls `on_fired` with the name of each rule that fires, and the plan after it.
    pub fn physical_traced(&self, mut plan: Plan, on_fired: &mut dyn FnMut(&'static str, &Plan)) -> PhysicalPlan {
        optimize::optimize(&mut plan, &|rule| self.0.contains(&rule), on_fired);
        lower::lower(plan)
    }
}

/// A program whose names and types are checked, with the sources that it has opened.
pub struct Program {
    pub parsed: Arc<Parsed>,
    /// The plan of all its pipelines, before any rule.
    pub logical: Plan,
    pub checkpoint: Option<Checkpoint>,
    pub tables: Vec<BoundTable>,
    pub queries: Vec<BoundQuery>,
    pub warnings: Vec<Diagnostic>,
    pub reads_standard_input: bool,
    /// The opened sources. A scan names its own by position.
    pub(super) inputs: Vec<SourceHandle>,
    pub(super) source_keys: SourceKeys,
    pub(super) samples: Samples,
    /// What the catalog answered, from which followers compile.
    pub(super) recording: CatalogRecording,
    /// A time before any of its files was listed.
    pub(super) compiled_at: jiff::Timestamp,
}

impl Program {
    pub fn compile(parsed: &Arc<Parsed>) -> Result<Program, Error> {
        Program::compile_with_samples(parsed, Samples::default())
    }

    pub(super) fn compile_with_samples(parsed: &Arc<Parsed>, samples: Samples) -> Result<Program, Error> {
        Program::bind(parsed, samples, |catalog| bind::bind(parsed, catalog))
    }

    /// Compiles only the states and tables that one query needs.
    pub(super) fn compile_for_query(parsed: &Arc<Parsed>, query: &str) -> Result<Program, Error> {
        Program::bind(parsed, Samples::default(), |catalog| bind::bind_for_query(parsed, query, catalog))
    }

    pub(super) fn bind(
        parsed: &Arc<Parsed>,
        samples: Samples,
        bind: impl Fn(&mut LiveCatalog) -> Result<Bound, BindError>,
    ) -> Result<Program, Error> {
        let compiled_at = jiff::Timestamp::now();
        let (mut bound, catalog) = bind_with_inference(parsed, samples, |catalog| {
            let bound = bind(catalog)?;
            for table in &bound.tables {
                check_needed_fields_are_readable(&table.plan)?;
            }
            check_needed_fields_are_readable(&bound.plan)?;
            Ok(bound)
        })?;
        let states = bound.plan.states.clone();
        let state_rows = |id: StateId| statistics::stored_rows(bound.checkpoint.as_ref(), states.get(id)?);
        for plan in bound.tables.iter_mut().map(|table| &mut table.plan).chain([&mut bound.plan]) {
            statistics::gather_for_joins(plan, &catalog.inputs, &state_rows);
        }
        Ok(Program {
            parsed: parsed.clone(),
            logical: bound.plan,
            checkpoint: bound.checkpoint,
            tables: bound.tables,
            queries: bound.queries,
            warnings: [bound.warnings, catalog.warnings].concat(),
            reads_standard_input: bound.reads_standard_input,
            inputs: catalog.inputs,
            source_keys: catalog.source_keys,
            samples: catalog.samples,
            recording: catalog.recording,
            compiled_at,
        })
    }

    /// Gathers the statistics of the plans with no join too, so that their estimates can be shown.
    pub fn gather_all_statistics(&mut self) {
        let states = self.logical.states.clone();
        let state_rows = |id: StateId| statistics::stored_rows(self.checkpoint.as_ref(), states.get(id)?);
        let plans = self.tables.iter_mut().map(|table| &mut table.plan).chain([&mut self.logical]);
        let samples = self.queries.iter_mut().filter_map(|query| query.sample.as_mut());
        for plan in plans.filter(|plan| !plan.has_join()).chain(samples) {
            statistics::gather(plan, &self.inputs, &state_rows);
        }
    }

    /// The plans of the tables and the queries, with their titles.
    pub fn side_plans(&self) -> impl Iterator<Item = (String, &Plan)> {
        let tables = self.tables.iter().map(|table| (format!("table {}", quote_name(&table.name)), &table.plan));
        let queries = self.queries.iter().filter_map(|query| {
            let plan = query.sample.as_ref()?;
            let suffix = if query.arguments.is_empty() { "" } else { " · with sample arguments" };
            Some((query.title() + suffix, plan))
        });
        tables.chain(queries)
    }

    /// About how many rows a run will read, if that is known of every source.
    pub fn expected_rows(&self) -> Option<u64> {
        let mut total = 0u64;
        for source in self.logical.sources() {
            if source.is_tracked() {
                return None;
            }
            total = total.checked_add(source.estimated_rows?)?;
        }
        Some(total)
    }

    /// Those of the sinks that keep or show rows.
    pub(super) fn sink_identities(&self) -> Vec<SinkIdentity> {
        self.logical.destinations().filter_map(|destination| SinkIdentity::of(destination.sink)).collect()
    }

    /// Whether the program commits batch by batch, and so has a whole answer after each.
    pub fn is_live(&self) -> bool {
        self.checkpoint.is_some() || self.logical.sources().any(|source| source.is_followed)
    }
}

/// Refuses a plan that needs a field which its source cannot decode, such as a binary column.
///
/// Whether a field is needed is decided as the optimizer would, so that turning the optimizer off adds no error.
pub(super) fn check_needed_fields_are_readable(plan: &Plan) -> Result<(), Error> {
    let has_unreadable_field = |id: &NodeId| match &plan[*id].op {
        Op::Scan(scan) => scan.source.fields.iter().any(|field| field.unreadable.is_some()),
        _ => false,
    };
    let scans: Vec<NodeId> = plan.upstream_first().into_iter().filter(has_unreadable_field).collect();
    if scans.is_empty() {
        return Ok(());
    }
    let pruned = optimize::needed_fields_only(plan);
    for id in scans {
        let node = &pruned[id];
        let Op::Scan(scan) = &node.op else { continue };
        for position in positions(&scan.offered, &node.fields) {
            let needed = &scan.source.fields[position];
            if let Some(reason) = &needed.unreadable {
                let message = format!("the field `{}` cannot be read: {reason}", needed.field.name);
                return Err(Error::Data(Diagnostic::at(node.span, message)));
            }
        }
    }
    Ok(())
}
