//! Binds a call such as `sum(a * b)` inside an aggregate's item. The call is set aside, and its result is read as a
//! field.

use foldhash::{HashMap, HashSet};

use super::definitions::Callable;
use super::expr::{ExprBinder, Scope, check_arguments, within_limits};
use super::registered::Registered;
use super::row::Row;
use super::signature::BuiltinCall;
use super::times::{order_warning, times_of};
use crate::bind::operators::local::Assignments;
use crate::compute::aggregates::{ARG_MAX, ARG_MIN, AggregateDef, BuiltinAggregate, MAX, MIN};
use crate::data::Type;
use crate::plan::aggregate::{AggregateCall, AggregateFunction};
use crate::plan::running::Positional;
use crate::plan::{Expr, FieldId, describe};
use crate::support::diagnostic::{Diagnostic, Span};
use crate::syntax::ast::{AggregatorDefinition, AggregatorKind, Arguments, Name};

/// The calls of one operator. A call or an argument that is written twice is computed once.
#[derive(Default)]
pub struct Collected {
    pub calls: Vec<AggregateCall>,
    pub positional: Vec<(FieldId, Positional)>,
    /// The arguments that are not plain fields.
    pub arguments: Assignments,
    argument_fields: HashMap<Expr, FieldId>,
    /// By the aggregate's name, with any parameter, and its arguments.
    call_outputs: HashMap<(String, Vec<FieldId>), FieldId>,
    claimed: HashSet<FieldId>,
}

impl Collected {
    /// Whether this is the first item to take a call's result as its own field.
    pub fn claim(&mut self, output: FieldId) -> bool {
        self.claimed.insert(output)
    }
}

impl ExprBinder<'_> {
    pub(super) fn bind_aggregate_call(
        &mut self,
        name: &Name,
        arguments: &Arguments,
        span: Span,
        scope: Scope,
    ) -> Result<Expr, Diagnostic> {
        let (Scope::Group { input, .. } | Scope::Analytic { input, .. }) = scope else {
            return Err(misplaced(name, arguments, span));
        };
        self.check_reads_no_variable(name, arguments)?;
        let (function, arguments, ty) = match (self.definitions.callable(name), self.definitions.registered(name)) {
            (Some(Callable::Aggregator(definition)), _) => self.bind_user_call(definition, arguments, span, input)?,
            (_, Some(Registered::Combiner(foreign))) => {
                let values =
                    self.bind_typed(&name.text, &foreign.init.0.arguments, arguments, span, Scope::Row(input))?;
                let arguments = values.into_iter().map(|value| self.argument_field(value)).collect();
                let combiner = self.instantiate_foreign_combiner(&name.text, foreign, span);
                (AggregateFunction::Combiner(combiner.into()), arguments, foreign.finish.0.result.clone())
            }
            _ => self.bind_builtin_aggregate(name, arguments, span, input)?,
        };
        let identity =
            if let AggregateFunction::Builtin(builtin) = function { format!("{builtin:?}") } else { name.text.clone() };
        let output = *self.collected.call_outputs.entry((identity, arguments.clone())).or_insert_with(|| {
            let text = format!("{}({})", name.text, self.fields.names(&arguments).collect::<Vec<_>>().join(", "));
            let mut times = Vec::new();
            // Such as `max`, `first` and `collect`, which give values as they came.
            if let (AggregateFunction::Builtin(_), [argument, ..]) = (&function, &arguments[..]) {
                let argument_type = &self.fields[*argument].ty;
                if ty == *argument_type || ty == Type::list(argument_type.clone()) {
                    times = self.fields.times(*argument).to_vec();
                }
            }
            let output = self.fields.add_unnamed(text, ty);
            self.fields.set_times(output, times);
            self.collected.calls.push(AggregateCall { function, arguments, partial: Vec::new(), output, span });
            output
        });
        within_limits(self.fields.read(output, span))
    }

    fn bind_user_call(
        &mut self,
        definition: &AggregatorDefinition,
        arguments: &Arguments,
        span: Span,
        input: &Row,
    ) -> Result<(AggregateFunction, Vec<FieldId>, Type), Diagnostic> {
        let arguments = self.bind_user_arguments(definition, arguments, span, input)?;
        let (ty, function) = match definition.kind {
            AggregatorKind::Combiner => {
                let combiner = self.instantiate_combiner(definition, &arguments, span)?;
                (combiner.finish.body.ty.clone(), AggregateFunction::Combiner(combiner.into()))
            }
            AggregatorKind::Reducer => {
                let reducer = self.instantiate_reducer(definition, &arguments, span)?;
                (reducer.finish.body.ty.clone(), AggregateFunction::Reducer(reducer.into()))
            }
            AggregatorKind::Aggregator => {
                let name = &definition.name.text;
                return Err(Diagnostic::at(
                    span,
                    format!("`{name}` is an aggregator, which can give any number of rows"),
                )
                .help(format!("it must be the only item, written `aggregate x in {name}(…)`")));
            }
        };
        Ok((function, arguments, ty))
    }

    pub fn bind_user_arguments(
        &mut self,
        definition: &AggregatorDefinition,
        arguments: &Arguments,
        span: Span,
        input: &Row,
    ) -> Result<Vec<FieldId>, Diagnostic> {
        let count = definition.parameters.len();
        check_arguments(&definition.name.text, arguments, count..=count, span)?;
        let values = self.bind_all(&arguments.positional, Scope::Row(input))?;
        Ok(values.into_iter().map(|value| self.argument_field(value)).collect())
    }

    fn bind_builtin_aggregate(
        &mut self,
        name: &Name,
        arguments: &Arguments,
        span: Span,
        input: &Row,
    ) -> Result<(AggregateFunction, Vec<FieldId>, Type), Diagnostic> {
        let definition = AggregateDef::named(&name.text).expect("the caller has looked it up");
        check_arguments(&name.text, arguments, definition.arity.clone(), span)?;
        let mut call = BuiltinCall::new(&name.text, self.bind_all(&arguments.positional, Scope::Row(input))?, span);
        let mut builtin = BuiltinAggregate::new(definition);
        if let Some(read_parameter) = definition.properties.parameter {
            builtin.parameter = Some(read_parameter(&call)?);
            call.arguments.pop();
        }
        let ty = (definition.signature)(&mut call)?;
        if [MIN.name, MAX.name, ARG_MIN.name, ARG_MAX.name].contains(&definition.name)
            && let Some(key) = call.arguments.last()
            && let Some(warning) = order_warning(key, self.fields, span)
        {
            self.definitions.warn(warning);
        }
        let arguments = call.arguments.into_iter().map(|value| self.argument_field(value)).collect();
        Ok((AggregateFunction::Builtin(builtin), arguments, ty))
    }

    /// The field that holds an argument before the repartition.
    pub(super) fn argument_field(&mut self, value: Expr) -> FieldId {
        if let Some(field) = value.as_field() {
            return field;
        }
        *self.collected.argument_fields.entry(value.clone()).or_insert_with(|| {
            let field = self.fields.add_unnamed(describe::label(&value, self.fields), value.ty.clone());
            self.fields.set_times(field, times_of(&value, self.fields));
            self.collected.arguments.push((field, value));
            field
        })
    }
}

fn misplaced(name: &Name, arguments: &Arguments, span: Span) -> Diagnostic {
    let help = "it can stand in `aggregate`, or beside each row in `annotate` or `running`, \
                but not inside another aggregate";
    Diagnostic::at(span, format!("`{}` is an aggregate, and cannot stand here", name.text))
        .help(scalar_help(name, arguments).unwrap_or(help))
}

/// For a call in the body of a function, or in a clause of an aggregator.
pub(super) fn in_definition(owner: &Name, name: &Name, arguments: &Arguments, span: Span) -> Diagnostic {
    let (owner, call) = (&owner.text, &name.text);
    let help = format!("call `{call}` in an `aggregate` step, and pass its result to `{owner}`");
    Diagnostic::at(span, format!("`{call}` is an aggregate, but `{owner}` sees one value at a time"))
        .help(scalar_help(name, arguments).map_or(help, str::to_owned))
}

/// For `min(a, b)`, which in many languages is a function of one row.
fn scalar_help(name: &Name, arguments: &Arguments) -> Option<&'static str> {
    if arguments.positional.len() <= 1 {
        return None;
    }
    AggregateDef::named(&name.text)?.properties.scalar_help
}
