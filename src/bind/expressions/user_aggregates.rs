//! Checks a program's own combiners, reducers and aggregators, and types them for the arguments of one call.

use super::coerce::{type_beside, widen};
use super::definitions::check_distinct;
use super::expr::{ExprBinder, Scope};
use super::operators::expect_list;
use crate::data::Type;
use crate::plan::aggregate::{Aggregator, Clause, Combiner, Reducer};
use crate::plan::{Expr, FieldId};
use crate::support::diagnostic::{Diagnostic, Span, counted, name_list};
use crate::syntax::ast::{AggregatorDefinition, AggregatorKind, FunctionDefinition, Name};

/// A type that still widens after this many rounds never settles: `reduce(acc) = [acc]`.
const MOST_ROUNDS: usize = 12;

struct Shape {
    name: &'static str,
    /// How it is written, for a message.
    usage: &'static str,
    accumulators: usize,
    sees_arguments: bool,
    is_required: bool,
}

const fn shape(
    name: &'static str,
    usage: &'static str,
    accumulators: usize,
    sees_arguments: bool,
    is_required: bool,
) -> Shape {
    Shape { name, usage, accumulators, sees_arguments, is_required }
}

const FINISH: Shape = shape("finish", "finish(acc)", 1, false, false);
const START: Shape = shape("init", "init", 0, false, true);
const COMBINER: &[Shape] = &[
    shape("init", "init", 0, true, true),
    shape("combine", "combine(a, b)", 2, false, true),
    shape("zero", "zero", 0, false, true),
    FINISH,
];
const REDUCER: &[Shape] = &[START, shape("reduce", "reduce(acc)", 1, true, true), FINISH];
const AGGREGATOR: &[Shape] = &[
    START,
    shape("begin", "begin(state)", 1, false, false),
    shape("aggregate", "aggregate(state)", 1, true, true),
    shape("emit", "emit(state)", 1, true, false),
    shape("complete", "complete(state)", 1, false, false),
];

fn shapes(kind: AggregatorKind) -> &'static [Shape] {
    match kind {
        AggregatorKind::Combiner => COMBINER,
        AggregatorKind::Reducer => REDUCER,
        AggregatorKind::Aggregator => AGGREGATOR,
    }
}

pub fn check_clauses(definition: &AggregatorDefinition) -> Result<(), Diagnostic> {
    check_distinct(&definition.parameters)?;
    check_distinct(definition.clauses.iter().map(|clause| &clause.name))?;
    let (kind, shapes) = (definition.kind.name(), shapes(definition.kind));
    let usage = format!("the clauses of this kind are {}", name_list(shapes.iter().map(|shape| shape.usage)));
    for FunctionDefinition { name, parameters, .. } in &definition.clauses {
        let message = match shapes.iter().find(|shape| shape.name == name.text) {
            Some(shape) if shape.accumulators == parameters.len() => continue,
            Some(shape) => format!("`{}` takes {}", name.text, counted(shape.accumulators, "parameter")),
            None => format!("no {kind} has a clause `{}`", name.text),
        };
        return Err(Diagnostic::at(name.span, message).help(usage));
    }
    match shapes.iter().find(|shape| shape.is_required && clause(definition, shape.name).is_none()) {
        Some(missing) => {
            Err(Diagnostic::at(definition.name.span, format!("this {kind} lacks its `{}`", missing.usage)).help(usage))
        }
        None => Ok(()),
    }
}

/// A clause's own parameters, and then the arguments if it sees them.
pub fn variables_of<'a>(definition: &'a AggregatorDefinition, clause: &'a FunctionDefinition) -> Vec<&'a Name> {
    let sees_arguments =
        shapes(definition.kind).iter().any(|shape| shape.name == clause.name.text && shape.sees_arguments);
    clause.parameters.iter().chain(definition.parameters.iter().filter(|_| sees_arguments)).collect()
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
    pub fn instantiate_combiner(
        &mut self,
        definition: &AggregatorDefinition,
        arguments: &[FieldId],
        span: Span,
    ) -> Result<Combiner, Diagnostic> {
        let instance = Instance { definition, arguments: self.fields.types(arguments), span };
        let [init, zero, combine] = self.settle_accumulator(&instance, ["init", "zero", "combine"])?;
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

    pub fn instantiate_reducer(
        &mut self,
        definition: &AggregatorDefinition,
        arguments: &[FieldId],
        span: Span,
    ) -> Result<Reducer, Diagnostic> {
        let instance = Instance { definition, arguments: self.fields.types(arguments), span };
        let [init, reduce] = self.settle_accumulator(&instance, ["init", "reduce"])?;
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
        let [init, aggregate] = self.settle_accumulator(&instance, ["init", "aggregate"])?;
        let mut outputs = [None, None, None];
        for (output, name) in outputs.iter_mut().zip(["begin", "emit", "complete"]) {
            if let Some(Clause { variables, body }) = self.bind_clause(&instance, name, &init.body.ty)? {
                *output = Some(Clause { variables, body: expect_list(body, &format!("`{name}`"))?.0 });
            }
        }
        let lists: Vec<&Expr> = outputs.iter().flatten().map(|clause| &clause.body).collect();
        let ty = super::coerce::common_type(&lists, "the lists that an aggregator gives")?;
        let element = if let Type::List(element) = &ty { (**element).clone() } else { Type::Null };
        let [begin, emit, complete] = outputs.map(|output| output.map(|clause| widened(clause, &ty)));
        Ok(Aggregator { name: definition.name.text.clone(), init, begin, aggregate, emit, complete, element })
    }

    /// Binds the clauses that assign to the accumulator, until its type is common to all of them.
    fn settle_accumulator<const N: usize>(
        &mut self,
        instance: &Instance,
        names: [&str; N],
    ) -> Result<[Clause; N], Diagnostic> {
        let mut ty = Type::Null;
        self.null_is_unknown = true;
        for _ in 0..MOST_ROUNDS {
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
            if ty == before && !std::mem::take(&mut self.null_is_unknown) {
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
        Ok(self.bind_clause(instance, "finish", accumulator)?.unwrap_or_else(|| {
            let variable = self.fields.add("acc", accumulator.clone());
            Clause { variables: vec![variable], body: self.fields.read(variable, instance.span) }
        }))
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
        let body = self.bind(&clause.body, Scope::Body(&values));
        Ok(Some(Clause { variables, body: body.map_err(|error| error.related(instance.span, "in this call"))? }))
    }
}

fn widened(clause: Clause, ty: &Type) -> Clause {
    Clause { body: widen(clause.body, ty), ..clause }
}
