//! The params, functions and aggregators of a program. Each is visible in the text that comes after it.

use std::cell::Cell;

use foldhash::{HashMap, HashSet};

use super::registered::{Registered, Registry};
use super::{aggregate_call, functions, user_aggregates};
use crate::compute::aggregates::Builtin;
use crate::plan::Expr;
use crate::support::diagnostic::{Diagnostic, Span};
use crate::syntax::ast::{self, AggregatorDefinition, ExprKind, FunctionDefinition, Name};

pub struct Definitions<'a> {
    pub registry: &'a Registry,
    params: HashMap<&'a str, (Expr, Span)>,
    callables: HashMap<&'a str, Callable<'a>>,
    /// Those of the query in hand. They are visible from their names to the end of that query.
    arguments: HashMap<&'a str, (Expr, Span)>,
    /// How many nodes the program's expressions have grown to, with these expanded.
    nodes: Cell<usize>,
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
    names.into_iter().try_for_each(|name| match seen.insert(&name.text, name.span) {
        Some(first) => {
            Err(Diagnostic::at(name.span, format!("`{}` is named twice", name.text)).related(first, "first here"))
        }
        None => Ok(()),
    })
}

pub fn builtin_aggregate(name: &str) -> Option<Builtin> {
    Builtin::ALL.into_iter().find(|builtin| builtin.name() == name)
}

impl<'a> Definitions<'a> {
    pub fn new(registry: &'a Registry) -> Self {
        Definitions {
            nodes: Cell::new(0),
            registry,
            params: HashMap::default(),
            callables: HashMap::default(),
            arguments: HashMap::default(),
        }
    }

    pub fn add_param(&mut self, name: &'a Name, value: Expr) -> Result<(), Diagnostic> {
        self.params.insert(&name.text, (value, name.span)).map_or(Ok(()), |(_, first)| Err(defined_twice(name, first)))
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
        self.callables.insert(&name.text, callable).map_or(Ok(()), |first| Err(defined_twice(name, first.name().span)))
    }

    /// A query reads only what is defined before it, so nothing after its names is bound while they are set.
    pub fn set_arguments(&mut self, arguments: impl IntoIterator<Item = (&'a Name, Expr)>) {
        self.arguments = arguments.into_iter().map(|(name, value)| (name.text.as_str(), (value, name.span))).collect();
    }

    pub fn param(&self, name: &str, span: Span) -> Result<&Expr, Diagnostic> {
        let mut known = [&self.arguments, &self.params].into_iter().filter_map(|known| known.get(name));
        known.find(|(_, defined)| defined.start < span.start).map(|(value, _)| value).ok_or_else(|| {
            Diagnostic::at(span, format!("there is no param `{name}`"))
                .suggest(name, self.params.keys().chain(self.arguments.keys()).copied().filter(|known| *known != name))
                .help(format!("declare it first: param {name} = …;"))
        })
    }

    /// Gives the new total.
    pub fn count_nodes(&self, more: usize) -> usize {
        self.nodes.set(self.nodes.get() + more);
        self.nodes.get()
    }

    pub fn has_param(&self, name: &str) -> bool {
        self.params.contains_key(name) || self.arguments.contains_key(name)
    }

    /// The definition that a name means where it stands.
    pub fn callable(&self, name: &Name) -> Option<Callable<'a>> {
        self.callables.get(name.text.as_str()).copied().filter(|callable| callable.end() <= name.span.start)
    }

    /// What a name means if it is registered, and the program has not hidden it.
    pub fn registered(&self, name: &Name) -> Option<&'a Registered> {
        self.registry.callables.get(&name.text).filter(|_| self.callable(name).is_none())
    }

    pub fn is_aggregate(&self, name: &Name) -> bool {
        match (self.callable(name), self.registered(name)) {
            (Some(callable), _) => matches!(callable, Callable::Aggregator(_)),
            (_, Some(registered)) => matches!(registered, Registered::Combiner(_)),
            _ => builtin_aggregate(&name.text).is_some(),
        }
    }

    pub fn unknown_function(&self, name: &Name) -> Diagnostic {
        let error = Diagnostic::at(name.span, format!("there is no function `{}`", name.text));
        let known = self
            .callables
            .keys()
            .copied()
            .chain(self.registry.callables.keys().map(String::as_str))
            .chain(functions::NAMES.iter().copied())
            .chain(Builtin::ALL.map(Builtin::name));
        if let Some(later) = self.callables.get(name.text.as_str()) {
            return error.related(later.name().span, "it is defined only here").help("define it before it is used");
        }
        match functions::habit(&name.text) {
            Some(help) => error.help(help),
            None => error.suggest(&name.text, known),
        }
    }

    /// A body is typed only when it is called, but its names are checked at once.
    fn check_body(&self, owner: &Name, body: &ast::Expr, variables: &[&Name]) -> Result<(), Diagnostic> {
        let known: HashSet<&str> = variables.iter().map(|variable| variable.text.as_str()).collect();
        let mut pending = vec![body];
        while let Some(expr) = pending.pop() {
            let mut children = expr.kind.children();
            match &expr.kind {
                ExprKind::Name(name) if !known.contains(name.as_str()) => {
                    let also: String = variables.iter().map(|variable| format!(", `{}`", variable.text)).collect();
                    return Err(Diagnostic::at(expr.span, format!("`{name}` is not an argument here"))
                        .suggest(name, known)
                        .help(format!("`{}` sees no fields: here it has only params{}", owner.text, also)));
                }
                ExprKind::Param(name) => drop(self.param(name, expr.span)?),
                ExprKind::Call(name, arguments) if self.is_aggregate(name) => {
                    return Err(aggregate_call::in_definition(owner, name, arguments, expr.span));
                }
                ExprKind::Call(name, _) if self.callables.contains_key(name.text.as_str()) => {}
                ExprKind::Call(name, _) if self.registered(name).is_some() => {}
                // Its second argument is a type.
                ExprKind::Call(name, _) if name.text == "parse_json" => children.truncate(1),
                ExprKind::Call(name, _) if functions::NAMES.contains(&name.text.as_str()) => {}
                ExprKind::Call(name, _) if name.text == owner.text => {
                    return Err(Diagnostic::at(
                        name.span,
                        format!("`{}` calls itself, and a function cannot recurse", name.text),
                    ));
                }
                ExprKind::Call(name, _) => return Err(self.unknown_function(name)),
                _ => {}
            }
            pending.extend(children.into_iter().rev());
        }
        Ok(())
    }
}
