//! The params, functions and aggregators of a program. Each is visible in the text that comes after it.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

use super::functions::BuiltinFunction;
use super::registered::{Registered, Registry};
use super::{aggregate_call, hints, positional, user_aggregates};
use crate::compute::aggregates::AggregateDef;
use crate::plan::Expr;
use crate::plan::running::Positional;
use crate::support::diagnostic::{Diagnostic, Span};
use crate::support::secrets::Secrets;
use crate::syntax::ast::{self, AggregatorDefinition, ExprKind, FunctionDefinition, Name};

pub struct Definitions<'a> {
    pub registry: &'a Registry,
    pub secrets: &'a Secrets,
    params: HashMap<&'a str, (Expr, Span)>,
    /// Those that a test gives no value.
    unset_params: HashSet<&'a str>,
    callables: HashMap<&'a str, Callable<'a>>,
    /// The arguments of the query that is being bound. They are visible from their names to the end of that query.
    arguments: HashMap<&'a str, (Expr, Span)>,
    /// How many nodes the program's expressions have grown to, with these expanded.
    nodes: Cell<usize>,
    /// By where they start, since an expression may be bound many times.
    warnings: RefCell<BTreeMap<u32, Diagnostic>>,
}

#[derive(Clone, Copy)]
pub enum Callable<'a> {
    Function(&'a FunctionDefinition),
    Aggregator(&'a AggregatorDefinition),
}

impl<'a> Callable<'a> {
    fn name(self) -> &'a Name {
        match self {
            Callable::Function(function) => &function.name,
            Callable::Aggregator(aggregator) => &aggregator.name,
        }
    }

    /// Where its text ends. Only after that can it be called, so nothing can recurse.
    fn end(self) -> u32 {
        match self {
            Callable::Function(function) => function.body.span.end,
            Callable::Aggregator(aggregator) => aggregator.clauses.last().map_or(0, |clause| clause.body.span.end),
        }
    }
}

pub fn defined_twice(name: &Name, first: Span) -> Diagnostic {
    Diagnostic::at(name.span, format!("`{}` is defined twice", name.text)).related(first, "first defined here")
}

pub fn check_distinct<'n>(names: impl IntoIterator<Item = &'n Name>) -> Result<(), Diagnostic> {
    let mut seen = HashMap::default();
    for name in names {
        if let Some(first) = seen.insert(&name.text, name.span) {
            return Err(
                Diagnostic::at(name.span, format!("`{}` is named twice", name.text)).related(first, "first here")
            );
        }
    }
    Ok(())
}

impl<'a> Definitions<'a> {
    pub fn new(registry: &'a Registry, secrets: &'a Secrets) -> Self {
        Definitions {
            nodes: Cell::new(0),
            warnings: RefCell::default(),
            registry,
            secrets,
            params: HashMap::default(),
            unset_params: HashSet::default(),
            callables: HashMap::default(),
            arguments: HashMap::default(),
        }
    }

    pub fn add_param(&mut self, name: &'a Name, value: Expr) -> Result<(), Diagnostic> {
        match self.params.insert(&name.text, (value, name.span)) {
            Some((_, first)) => Err(defined_twice(name, first)),
            None => Ok(()),
        }
    }

    pub fn add_unset_param(&mut self, name: &'a Name) {
        self.unset_params.insert(&name.text);
    }

    pub fn add_function(&mut self, function: &'a FunctionDefinition) -> Result<(), Diagnostic> {
        check_distinct(&function.parameters)?;
        self.check_body(&function.name, &function.body, &function.parameters.iter().collect::<Vec<_>>())?;
        self.add(Callable::Function(function))
    }

    pub fn add_aggregator(&mut self, aggregator: &'a AggregatorDefinition) -> Result<(), Diagnostic> {
        user_aggregates::check_clauses(aggregator)?;
        for clause in &aggregator.clauses {
            let variables = user_aggregates::variables_of(aggregator, clause);
            check_distinct(variables.iter().copied())?;
            self.check_body(&aggregator.name, &clause.body, &variables)?;
        }
        self.add(Callable::Aggregator(aggregator))
    }

    fn add(&mut self, callable: Callable<'a>) -> Result<(), Diagnostic> {
        let name = callable.name();
        match self.callables.insert(&name.text, callable) {
            Some(first) => Err(defined_twice(name, first.name().span)),
            None => Ok(()),
        }
    }

    /// A query reads only what is defined before it, so nothing after its names is bound while they are set.
    pub fn set_arguments(&mut self, arguments: impl IntoIterator<Item = (&'a Name, Expr)>) {
        self.arguments = arguments.into_iter().map(|(name, value)| (name.text.as_str(), (value, name.span))).collect();
    }

    pub fn param(&self, name: &str, span: Span) -> Result<&Expr, Diagnostic> {
        for known in [&self.arguments, &self.params] {
            if let Some((value, defined)) = known.get(name)
                && defined.start < span.start
            {
                return Ok(value);
            }
        }
        if self.unset_params.contains(name) {
            let help = format!("give it one in the test: `{name}: VALUE`");
            return Err(Diagnostic::at(span, format!("the param `{name}` has no value")).help(help));
        }
        let others = self.params.keys().chain(self.arguments.keys()).copied().filter(|known| *known != name);
        Err(Diagnostic::at(span, format!("there is no param `{name}`"))
            .suggest(name, others)
            .help(format!("declare it first: param {name} = …;")))
    }

    /// Adds to the count of the program's expression nodes, and gives the new total.
    pub(super) fn count_nodes(&self, more: usize) -> usize {
        self.nodes.set(self.nodes.get() + more);
        self.nodes.get()
    }

    pub fn warn(&self, warning: Diagnostic) {
        self.warnings.borrow_mut().insert(warning.details().span.unwrap_or_default().start, warning);
    }

    pub fn take_warnings(&self) -> impl Iterator<Item = Diagnostic> + use<> {
        self.warnings.take().into_values()
    }

    /// Whether a query with arguments is being bound.
    pub(super) fn has_arguments(&self) -> bool {
        !self.arguments.is_empty()
    }

    pub(super) fn has_param(&self, name: &str) -> bool {
        self.params.contains_key(name) || self.arguments.contains_key(name)
    }

    /// The definition that a name means where it stands.
    pub fn callable(&self, name: &Name) -> Option<Callable<'a>> {
        self.callables.get(name.text.as_str()).copied().filter(|callable| callable.end() <= name.span.start)
    }

    /// What a name means if it is registered, and the program has not hidden it.
    pub(super) fn registered(&self, name: &Name) -> Option<&'a Registered> {
        if self.callable(name).is_some() {
            return None;
        }
        self.registry.callables.get(&name.text)
    }

    pub fn is_aggregate(&self, name: &Name) -> bool {
        match (self.callable(name), self.registered(name)) {
            (Some(callable), _) => matches!(callable, Callable::Aggregator(_)),
            (_, Some(registered)) => matches!(registered, Registered::Combiner(_)),
            _ => AggregateDef::named(&name.text).is_some(),
        }
    }

    /// Whether the name means one of the calls that only `running` has.
    pub fn is_positional(&self, name: &Name) -> bool {
        self.callable(name).is_none()
            && self.registered(name).is_none()
            && Positional::NAMES.contains(&name.text.as_str())
    }

    pub fn is_function(&self, name: &Name) -> bool {
        self.callable(name).is_some()
            || self.is_positional(name)
            || self.registered(name).is_some()
            || AggregateDef::named(&name.text).is_some()
            || BuiltinFunction::all().any(|function| function.name() == name.text)
    }

    pub(super) fn unknown_function(&self, name: &Name) -> Diagnostic {
        let error = Diagnostic::at(name.span, format!("there is no function `{}`", name.text));
        let known = self
            .callables
            .keys()
            .copied()
            .chain(self.registry.callables.keys().map(String::as_str))
            .chain(BuiltinFunction::all().map(|function| function.name()))
            .chain(AggregateDef::all().map(|aggregate| aggregate.name))
            .chain(Positional::NAMES);
        if let Some(later) = self.callables.get(name.text.as_str()) {
            return error.related(later.name().span, "it is defined only here").help("define it before it is used");
        }
        match hints::for_function(&name.text) {
            Some(help) => error.suggest(&name.text, []).help(help),
            None => error.suggest(&name.text, known),
        }
    }

    /// A body is typed only when it is called, but its names are checked at once.
    fn check_body(&self, owner: &Name, body: &ast::Expr, variables: &[&Name]) -> Result<(), Diagnostic> {
        let known: HashSet<&str> = variables.iter().map(|variable| variable.text.as_str()).collect();
        let free_names: HashSet<u32> = body.free_names().into_iter().map(|(_, span)| span.start).collect();
        let mut pending = vec![body];
        while let Some(expr) = pending.pop() {
            let mut children = expr.kind.children();
            match &expr.kind {
                ExprKind::Name(name) if free_names.contains(&expr.span.start) && !known.contains(name.as_str()) => {
                    let also: String = variables.iter().map(|variable| format!(", `{}`", variable.text)).collect();
                    return Err(Diagnostic::at(expr.span, format!("`{name}` is not an argument here"))
                        .suggest(name, known)
                        .help(format!("`{}` sees no fields: here it has only params{}", owner.text, also)));
                }
                ExprKind::Param(name) if self.unset_params.contains(name.as_str()) => {}
                ExprKind::Param(name) => drop(self.param(name, expr.span)?),
                ExprKind::Call(name, arguments) if self.is_aggregate(name) => {
                    return Err(aggregate_call::in_definition(owner, name, arguments, expr.span));
                }
                ExprKind::Call(name, _) if self.callables.contains_key(name.text.as_str()) => {}
                ExprKind::Call(name, _) if self.registered(name).is_some() => {}
                ExprKind::Call(name, _) => match BuiltinFunction::named(&name.text) {
                    // The names in a type are not variables.
                    Some(function) => children.truncate(function.values_before_type().unwrap_or(usize::MAX)),
                    None if name.text == owner.text => {
                        let message = format!("`{}` calls itself, and a function cannot recurse", name.text);
                        return Err(Diagnostic::at(name.span, message));
                    }
                    None if self.is_positional(name) => return Err(positional::misplaced(name, expr.span)),
                    None => return Err(self.unknown_function(name)),
                },
                _ => {}
            }
            pending.extend(children.into_iter().rev());
        }
        Ok(())
    }
}
