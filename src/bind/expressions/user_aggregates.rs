//! Checks a program's own combiners, reducers and aggregators, and types them for the arguments of one call.

use super::coerce::{common_type, type_beside, widen};
use super::definitions::check_distinct;
use super::expr::{ExprBinder, Scope};
use super::operators::expect_list;
use crate::data::Type;
use crate::plan::aggregate::{Aggregator, Clause, Combiner, Reducer};
use crate::plan::{Expr, FieldId};
use crate::support::diagnostic::{Diagnostic, Span, counted, name_list};
use crate::syntax::ast::{AggregatorDefinition, AggregatorKind, FunctionDefinition, Name};

/// A type that still widens after this many rounds never settles: `reduce(acc) = [acc]`.
const MAX_ROUNDS: usize = 12;

/// A clause that a kind of definition may have.
struct ClauseSpec {
    name: &'static str,
    /// How it is written, for a message.
    usage: &'static str,
    /// How many parameters it has. Each is an accumulator.
    accumulators: usize,
    sees_arguments: bool,
    is_required: bool,
}

const FINISH: ClauseSpec =
    ClauseSpec { name: "finish", usage: "finish(acc)", accumulators: 1, sees_arguments: false, is_required: false };
const INITIAL_STATE: ClauseSpec =
    ClauseSpec { name: "init", usage: "init", accumulators: 0, sees_arguments: false, is_required: true };
const COMBINER: &[ClauseSpec] = &[
    ClauseSpec { name: "init", usage: "init", accumulators: 0, sees_arguments: true, is_required: true },
    ClauseSpec { name: "combine", usage: "combine(a, b)", accumulators: 2, sees_arguments: false, is_required: true },
    ClauseSpec { name: "zero", usage: "zero", accumulators: 0, sees_arguments: false, is_required: true },
    FINISH,
];
const REDUCER: &[ClauseSpec] = &[
    INITIAL_STATE,
    ClauseSpec { name: "reduce", usage: "reduce(acc)", accumulators: 1, sees_arguments: true, is_required: true },
    FINISH,
];
const AGGREGATOR: &[ClauseSpec] = &[
    INITIAL_STATE,
    ClauseSpec { name: "begin", usage: "begin(state)", accumulators: 1, sees_arguments: false, is_required: false },
    ClauseSpec {
        name: "aggregate",
        usage: "aggregate(state)",
        accumulators: 1,
        sees_arguments: true,
        is_required: true,
    },
    ClauseSpec { name: "emit", usage: "emit(state)", accumulators: 1, sees_arguments: true, is_required: false },
    ClauseSpec {
        name: "complete",
        usage: "complete(state)",
        accumulators: 1,
        sees_arguments: false,
        is_required: false,
    },
];

fn clause_specs(kind: AggregatorKind) -> &'static [ClauseSpec] {
    match kind {
        AggregatorKind::Combiner => COMBINER,
        AggregatorKind::Reducer => REDUCER,
        AggregatorKind::Aggregator => AGGREGATOR,
    }
}

pub fn check_clauses(definition: &AggregatorDefinition) -> Result<(), Diagnostic> {
    check_distinct(&definition.parameters)?;
    check_distinct(definition.clauses.iter().map(|clause| &clause.name))?;
    let (kind, specs) = (definition.kind.name(), clause_specs(definition.kind));
    let usage = format!("the clauses of this kind are {}", name_list(specs.iter().map(|spec| spec.usage)));
    for FunctionDefinition { name, parameters, .. } in &definition.clauses {
        let message = match specs.iter().find(|spec| spec.name == name.text) {
            Some(spec) if spec.accumulators == parameters.len() => continue,
            Some(spec) => format!("`{}` takes {}", name.text, counted(spec.accumulators, "parameter")),
            None => format!("no {kind} has a clause `{}`", name.text),
        };
        return Err(Diagnostic::at(name.span, message).help(usage));
    }
    match specs.iter().find(|spec| spec.is_required && clause(definition, spec.name).is_none()) {
        Some(missing) => {
            Err(Diagnostic::at(definition.name.span, format!("this {kind} lacks its `{}`", missing.usage)).help(usage))
        }
        None => Ok(()),
    }
}

/// A clause's own parameters, and then the arguments if it sees them.
pub fn variables_of<'a>(definition: &'a AggregatorDefinition, clause: &'a FunctionDefinition) -> Vec<&'a Name> {
    let sees_arguments =
        clause_specs(definition.kind).iter().any(|spec| spec.name == clause.name.text && spec.sees_arguments);
    let mut variables: Vec<&Name> = clause.parameters.iter().collect();
    if sees_arguments {
        variables.extend(&definition.parameters);
    }
    variables
}

fn clause<'a>(definition: &'a AggregatorDefinition, name: &str) -> Option<&'a FunctionDefinition> {
    definition.clauses.iter().find(|clause| clause.name.text == name)
}

/// One call of a definition.
struct Instance<'a> {
    definition: &'a AggregatorDefinition,
    arguments: Vec<Type>,
    span: Span,
}

impl ExprBinder<'_> {
    pub(super) fn instantiate_combiner(
        &mut self,
        definition: &AggregatorDefinition,
        arguments: &[FieldId],
        span: Span,
    ) -> Result<Combiner, Diagnostic> {
        let instance = Instance { definition, arguments: self.fields.types(arguments), span };
        let [init, zero, combine] = self.infer_accumulator_type(&instance, ["init", "zero", "combine"])?;
        let finish = self.bind_finish(&instance, &zero.body.ty)?;
        Ok(Combiner { name: definition.name.text.clone(), init, combine, zero, finish })
    }

    /// `None` if it is of another kind, or cannot take an int for every argument.
    pub fn combiner_on_ints(&mut self, definition: &AggregatorDefinition) -> Option<Combiner> {
        if !matches!(definition.kind, AggregatorKind::Combiner) {
            return None;
        }
        let arguments: Vec<FieldId> =
            definition.parameters.iter().map(|name| self.fields.add(&name.text, Type::Int)).collect();
        self.instantiate_combiner(definition, &arguments, definition.name.span).ok()
    }

    pub(super) fn instantiate_reducer(
        &mut self,
        definition: &AggregatorDefinition,
        arguments: &[FieldId],
        span: Span,
    ) -> Result<Reducer, Diagnostic> {
        let instance = Instance { definition, arguments: self.fields.types(arguments), span };
        let [init, reduce] = self.infer_accumulator_type(&instance, ["init", "reduce"])?;
        let finish = self.bind_finish(&instance, &init.body.ty)?;
        Ok(Reducer { name: definition.name.text.clone(), init, reduce, finish })
    }

    pub fn instantiate_aggregator(
        &mut self,
        definition: &AggregatorDefinition,
        arguments: &[FieldId],
        span: Span,
    ) -> Result<Aggregator, Diagnostic> {
        let instance = Instance { definition, arguments: self.fields.types(arguments), span };
        let [init, aggregate] = self.infer_accumulator_type(&instance, ["init", "aggregate"])?;
        let mut outputs = [None, None, None];
        for (output, name) in outputs.iter_mut().zip(["begin", "emit", "complete"]) {
            if let Some(Clause { variables, body }) = self.bind_clause(&instance, name, &init.body.ty)? {
                *output = Some(Clause { variables, body: expect_list(body, &format!("`{name}`"))?.0 });
            }
        }
        let lists: Vec<&Expr> = outputs.iter().flatten().map(|clause| &clause.body).collect();
        let ty = common_type(&lists, "the lists that an aggregator gives")?;
        let element = if let Type::List(element) = &ty { (**element).clone() } else { Type::Null };
        let [begin, emit, complete] = outputs.map(|output| output.map(|clause| widened(clause, &ty)));
        Ok(Aggregator { name: definition.name.text.clone(), init, begin, aggregate, emit, complete, element })
    }

    /// Binds the clauses that assign to the accumulator, again and again, until its type stops widening.
    ///
    /// For `init = 0` and `reduce(acc) = acc + x` with `x` a float, the type goes from null to int to float.
    fn infer_accumulator_type<const N: usize>(
        &mut self,
        instance: &Instance,
        names: [&str; N],
    ) -> Result<[Clause; N], Diagnostic> {
        let mut ty = Type::Null;
        self.null_is_unknown = true;
        for _ in 0..MAX_ROUNDS {
            let before = ty.clone();
            let mut clauses: Vec<Clause> = Vec::new();
            for name in names {
                let clause = self.bind_clause(instance, name, &ty)?.expect("required clauses are checked");
                let assigned = type_beside(&clause.body, &ty);
                ty = ty.common(&assigned).ok_or_else(|| {
                    Diagnostic::at(clause.body.span, format!("the accumulator is {ty}, but `{name}` gives {assigned}"))
                        .related(instance.span, "in this call")
                })?;
                clauses.push(clause);
            }
            if ty != before {
                continue;
            }
            if self.null_is_unknown {
                // What is still null now is null for good, so one more round types it as such.
                self.null_is_unknown = false;
            } else {
                let mut clauses = clauses.into_iter().map(|clause| widened(clause, &ty));
                return Ok(std::array::from_fn(|_| clauses.next().expect("there is a clause for each name")));
            }
        }
        let name = &instance.definition.name;
        Err(Diagnostic::at(name.span, format!("the type of the accumulator of `{}` grows with every row", name.text))
            .related(instance.span, "in this call")
            .help("convert it to a fixed type, as with `decimal(…, 38, 6)` or `float(…)`"))
    }

    fn bind_finish(&mut self, instance: &Instance, accumulator: &Type) -> Result<Clause, Diagnostic> {
        if let Some(finish) = self.bind_clause(instance, "finish", accumulator)? {
            return Ok(finish);
        }
        // Without a `finish`, the accumulator is the result.
        let variable = self.fields.add("acc", accumulator.clone());
        Ok(Clause { variables: vec![variable], body: self.fields.read(variable, instance.span) })
    }

    fn bind_clause(
        &mut self,
        instance: &Instance,
        name: &str,
        accumulator: &Type,
    ) -> Result<Option<Clause>, Diagnostic> {
        let Some(clause) = clause(instance.definition, name) else { return Ok(None) };
        let names = variables_of(instance.definition, clause);
        let types = clause.parameters.iter().map(|_| accumulator).chain(&instance.arguments);
        let variables: Vec<FieldId> =
            names.iter().zip(types).map(|(name, ty)| self.fields.add(&name.text, ty.clone())).collect();
        let values: Vec<(&str, Expr)> = names
            .iter()
            .zip(&variables)
            .map(|(name, &id)| (name.text.as_str(), self.fields.read(id, name.span)))
            .collect();
        let body = self.without_variables(|binder| binder.bind(&clause.body, Scope::Body(&values)));
        Ok(Some(Clause { variables, body: body.map_err(|error| error.related(instance.span, "in this call"))? }))
    }
}

fn widened(clause: Clause, ty: &Type) -> Clause {
    Clause { body: widen(clause.body, ty), ..clause }
}
