//! A program that is compiled against its real sources and stores.

use std::sync::Arc;

use super::Error;
use super::catalog::World;
use crate::bind::{self, BindError, Bound, Parsed, Query, Registry, Table};
use crate::data::quote_name;
use crate::plan::physical::PhysicalPlan;
use crate::plan::state::Checkpoint;
use crate::plan::{Op, Plan, positions};
use crate::sources::Opened;
use crate::support::diagnostic::Diagnostic;
use crate::{lower, optimize, syntax};

use super::resample::{Samples, patiently};
use super::script::CatalogRecording;
use super::source_keys::SourceKeys;

pub fn parse(text: &str, params: &[(String, String)]) -> Result<Arc<Parsed>, Error> {
    parse_with(text, params, Registry::default())
}

pub fn parse_with(text: &str, params: &[(String, String)], registry: Registry) -> Result<Arc<Parsed>, Error> {
    Ok(Arc::new(Parsed {
        text: text.into(),
        statements: syntax::parse(text).map_err(Error::Program)?,
        params: params.to_vec(),
        registry,
    }))
}

/// The rules that may fire.
#[derive(Clone, Debug)]
pub struct Rules(Vec<&'static str>);

impl Rules {
    pub fn matching(is_enabled: impl Fn(&str) -> bool) -> Rules {
        Rules(optimize::rule_names().into_iter().filter(|rule| is_enabled(rule)).collect())
    }

    pub fn physical(&self, logical: Plan) -> PhysicalPlan {
        self.physical_traced(logical, &mut |_, _| {})
    }

    pub fn physical_traced(&self, mut plan: Plan, fired: &mut dyn FnMut(&'static str, &Plan)) -> PhysicalPlan {
        optimize::optimize(&mut plan, &|rule| self.0.contains(&rule), fired);
        lower::lower(plan)
    }
}

/// A program whose names and types are checked, with the sources that it has opened.
pub struct Program {
    pub parsed: Arc<Parsed>,
    pub logical: Plan,
    pub checkpoint: Option<Checkpoint>,
    pub tables: Vec<Table>,
    pub queries: Vec<Query>,
    pub warnings: Vec<Diagnostic>,
    pub reads_standard_input: bool,
    pub(super) inputs: Vec<Opened>,
    pub(super) source_keys: SourceKeys,
    pub(super) samples: Samples,
    pub(super) script: CatalogRecording,
}

impl Program {
    pub fn compile(parsed: &Arc<Parsed>) -> Result<Program, Error> {
        Program::compile_with(parsed, Samples::default())
    }

    pub(super) fn compile_with(parsed: &Arc<Parsed>, samples: Samples) -> Result<Program, Error> {
        Program::of(parsed, samples, |world| bind::bind(parsed, world))
    }

    /// Only the states and tables that one query needs.
    pub(super) fn compile_for_query(parsed: &Arc<Parsed>, query: &str) -> Result<Program, Error> {
        Program::of(parsed, Samples::default(), |world| bind::bind_for_query(parsed, query, world))
    }

    fn of(
        parsed: &Arc<Parsed>,
        samples: Samples,
        bind: impl Fn(&mut World) -> Result<Bound, BindError>,
    ) -> Result<Program, Error> {
        let (bound, World { inputs, source_keys, samples, script }) = patiently(parsed, samples, |world| {
            let bound = bind(world)?;
            bound.tables.iter().try_for_each(|table| check_needed_fields_are_readable(&table.plan))?;
            check_needed_fields_are_readable(&bound.plan)?;
            Ok(bound)
        })?;
        let Bound { plan: logical, checkpoint, tables, queries, warnings, reads_standard_input } = bound;
        Ok(Program {
            parsed: parsed.clone(),
            logical,
            checkpoint,
            tables,
            queries,
            warnings,
            reads_standard_input,
            inputs,
            source_keys,
            samples,
            script,
        })
    }

    /// The plans of the tables and the queries, with their titles.
    pub fn side_plans(&self) -> impl Iterator<Item = (String, &Plan)> {
        let tables = self.tables.iter().map(|table| (format!("table {}", quote_name(&table.name)), &table.plan));
        let title =
            |query: &Query| query.title() + if query.arguments.is_empty() { "" } else { " · with sample arguments" };
        tables.chain(self.queries.iter().filter_map(move |query| Some((title(query), query.sample.as_ref()?))))
    }

    /// About how many rows a run will read, if that can be told of every source.
    pub fn expected_rows(&self) -> Option<u64> {
        let mut estimates = self.logical.sources().map(|source| source.estimated_rows.filter(|_| !source.is_tracked()));
        estimates.try_fold(0u64, |sum, rows| sum.checked_add(rows?))
    }

    /// Whether it commits batch by batch, and so has a whole answer after each.
    pub fn is_live(&self) -> bool {
        self.checkpoint.is_some() || self.logical.sources().any(|source| source.is_followed)
    }
}

/// Whether a field is needed is judged as the optimizer would, so that turning it off adds no error.
pub(super) fn check_needed_fields_are_readable(plan: &Plan) -> Result<(), Error> {
    let has_unreadable = |&id: &_| matches!(&plan[id].op, Op::Scan(scan) if scan.source.fields.iter().any(|field| field.unreadable.is_some()));
    let scans: Vec<_> = plan.upstream_first().into_iter().filter(has_unreadable).collect();
    if scans.is_empty() {
        return Ok(());
    }
    let pruned = optimize::needed_fields_only(plan);
    for node in scans.into_iter().map(|id| &pruned[id]) {
        let Op::Scan(scan) = &node.op else { continue };
        for needed in positions(&scan.offered, &node.fields).into_iter().map(|position| &scan.source.fields[position]) {
            if let Some(reason) = &needed.unreadable {
                let message = format!("the field `{}` cannot be read: {reason}", needed.field.name);
                return Err(Error::Data(Diagnostic::at(node.span, message)));
            }
        }
    }
    Ok(())
}
