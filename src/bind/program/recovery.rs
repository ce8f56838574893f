//! Looks for more errors after the first, and gives only those that do not follow from it.
//!
//! The steps after a wrong one cannot be bound, but the names of their fields can still be followed. A field whose
//! expression was wrong has no type, so nothing that reads it is judged. At a step whose fields are not plain from its
//! text, the search ends.

use foldhash::HashSet;

use crate::bind::expressions::coerce::expect;
use crate::bind::expressions::expr::Scope;
use crate::bind::expressions::row::Row;
use crate::bind::{BindError, Binder};
use crate::data::Type;
use crate::plan::{Expr, FieldId};
use crate::support::diagnostic::{Diagnostic, MAX_ERRORS, Span};
use crate::syntax::ast::{self, Aggregates, Arguments, ExprKind, Item, Literal, Name, Operator, Statement, Step};

/// Each level of an expression that is searched binds its parts once more.
const SEARCHED_LEVELS: u32 = 8;

impl Binder<'_> {
    /// `steps` starts with the one that failed, and `input` has the fields that went into it.
    pub fn with_later_errors(&mut self, first: BindError, input: Vec<FieldId>, steps: &[Step]) -> BindError {
        let BindError::Program(errors) = first else { return first };
        let row = Row::new(input, &self.plan.fields, Span::default()).unwrap_or_default();
        let mut search = ErrorSearch { binder: self, row, keys: None, untyped: HashSet::default(), errors };
        for step in steps {
            if search.step(&step.operator).is_none() || search.errors.len() > MAX_ERRORS {
                break;
            }
            search.binder.note_row(step.span, &search.row);
        }
        BindError::Program(search.errors)
    }
}

struct ErrorSearch<'s, 'a> {
    binder: &'s mut Binder<'a>,
    row: Row,
    /// The keys of a `group_by` whose operator has not come yet.
    keys: Option<Row>,
    /// The fields whose expressions were wrong.
    untyped: HashSet<FieldId>,
    errors: Vec<Diagnostic>,
}

impl ErrorSearch<'_, '_> {
    /// Notes a step's errors, and follows the row's fields through it. `None` if they cannot be noted after it.
    fn step(&mut self, operator: &Operator) -> Option<()> {
        use Operator::*;
        let keys = if matches!(operator, ParallelismHint(_)) { None } else { self.keys.take() };
        if let (Some(keys), MinBy(_) | MaxBy(_) | Take(..)) = (&keys, operator) {
            for &key in keys.ids() {
                self.row.set(key, &self.binder.plan.fields);
            }
        }
        // Rows that were meant to be grouped, and are not, have other fields than the next step expects.
        if keys.is_some() && !matches!(operator, MinBy(_) | MaxBy(_) | Take(..) | Aggregate(_) | PartitionAggregate(_))
        {
            return None;
        }
        match operator {
            Filter(condition) => {
                if let Some(condition) = self.check(condition, None, 0)
                    && let Err(error) = expect(condition, &Type::Bool, "`filter`")
                {
                    self.note(error);
                }
            }
            Sort(order) | MinBy(order) | MaxBy(order) | Take(_, order) => {
                for key in order {
                    self.check(&key.value, None, 0);
                }
            }
            PartitionBy(values) => {
                for value in values {
                    self.check(value, None, 0);
                }
            }
            Peek(_) | Shuffle | Broadcast | Global | BatchGlobal | Partition(_) | ParallelismHint(_) | Distinct => {}
            Skip(_) => {}
            Each(items) => {
                for item in items {
                    item.name.as_ref()?;
                    let field = self.item(item, None)?;
                    self.row.set(field, &self.binder.plan.fields);
                }
            }
            EachIn(names, list) | FlatMap(names, list) if !names.is_empty() => {
                self.check(list, None, 0);
                if matches!(operator, FlatMap(..)) {
                    self.row = Row::default();
                }
                for name in names {
                    let field = self.field(&name.text, None);
                    self.row.set(field, &self.binder.plan.fields);
                }
            }
            Map(items) => self.row = self.items(Row::default(), items, None)?,
            GroupBy(items) => self.keys = Some(self.items(Row::default(), items, None)?),
            Aggregate(Aggregates::Items(items)) | PartitionAggregate(Aggregates::Items(items)) => {
                let keys = keys.unwrap_or_default();
                self.row = self.items(keys.clone(), items, Some(&keys))?;
            }
            Project(names) => {
                // What a misspelt name was meant to keep cannot be noted.
                let kept: Vec<Option<FieldId>> = names.iter().map(|name| self.find(name)).collect();
                let kept = kept.into_iter().collect::<Option<_>>()?;
                self.row = Row::new(kept, &self.binder.plan.fields, Span::default()).ok()?;
            }
            Drop(names) => {
                let dropped: HashSet<FieldId> = names.iter().filter_map(|name| self.find(name)).collect();
                let kept = self.row.ids().iter().copied().filter(|field| !dropped.contains(field)).collect();
                self.row = Row::new(kept, &self.binder.plan.fields, Span::default()).ok()?;
            }
            _ => return None,
        }
        Some(())
    }

    fn field(&mut self, name: &str, ty: Option<Type>) -> FieldId {
        let field = self.binder.plan.fields.add(name, ty.clone().unwrap_or(Type::Null));
        if ty.is_none() {
            self.untyped.insert(field);
        }
        field
    }

    fn find(&mut self, name: &Name) -> Option<FieldId> {
        if self.errors.len() > MAX_ERRORS {
            return None;
        }
        self.row.find(&name.text, name.span, &self.binder.plan.fields).map_err(|error| self.note(error)).ok()
    }

    fn items(&mut self, mut row: Row, items: &[Item], keys: Option<&Row>) -> Option<Row> {
        let fields: Vec<Option<FieldId>> = items.iter().map(|item| self.item(item, keys)).collect();
        for field in fields {
            row.set(field?, &self.binder.plan.fields);
        }
        Some(row)
    }

    /// The field that an item defines, or `None` if its name cannot be noted.
    fn item(&mut self, item: &Item, keys: Option<&Row>) -> Option<FieldId> {
        let ty = self.check(&item.value, keys, 0).map(|value| value.ty);
        let name = match (&item.name, item.value.as_name()) {
            (Some(name), _) => name.text.clone(),
            _ if ty.is_none() => return None,
            (None, Some(bare)) => bare.text,
            (None, None) => self.binder.name_of_lone_call(&item.value)?,
        };
        Some(self.field(&name, ty))
    }

    /// Notes the errors of an expression, which is an item of an aggregate if there are `keys`.
    fn check(&mut self, expr: &ast::Expr, keys: Option<&Row>, level: u32) -> Option<Expr> {
        if self.errors.len() > MAX_ERRORS || self.binder.exprs().is_spent() {
            return None;
        }
        if !self.reads_untyped(expr, keys) {
            let scope = keys.map_or(Scope::Row(&self.row), |keys| Scope::Group { keys, input: &self.row });
            let mut exprs = self.binder.exprs();
            match exprs.bind(expr, scope) {
                Ok(bound) => return Some(bound),
                Err(_) if exprs.is_spent() => return None,
                Err(error) => self.note(error),
            }
        }
        if let ExprKind::Call(name, arguments) = &expr.kind
            && !self.binder.definitions.is_function(name)
        {
            // The function that was meant may be an aggregate, or take a type after its first argument.
            if let (None, Some(first)) = (keys, arguments.positional.first())
                && level < SEARCHED_LEVELS
            {
                self.check(first, None, level + 1);
            }
            return None;
        }
        let is_aggregate = matches!(&expr.kind, ExprKind::Call(name, _) if self.binder.definitions.is_aggregate(name));
        // The arguments of an aggregate see the input row, and not the group.
        let keys = if is_aggregate { None } else { keys };
        if level < SEARCHED_LEVELS {
            for part in parts(expr) {
                self.check(part, keys, level + 1);
            }
        }
        None
    }

    fn note(&mut self, error: Diagnostic) {
        if !self.errors.iter().any(|noted| noted.details().span == error.details().span) {
            self.errors.push(error);
        }
    }

    fn reads_untyped(&self, expr: &ast::Expr, keys: Option<&Row>) -> bool {
        let fields = &self.binder.plan.fields;
        let is_untyped = |name: &str| {
            let mut found = keys.into_iter().chain([&self.row]).flat_map(|row| row.find(name, expr.span, fields));
            found.any(|field| self.untyped.contains(&field))
        };
        !self.untyped.is_empty() && expr.free_names().into_iter().any(|(name, _)| is_untyped(name))
    }
}

/// The parts of an expression that must each be right by themselves.
fn parts(expr: &ast::Expr) -> Vec<&ast::Expr> {
    let mut parts = expr.kind.children();
    match &expr.kind {
        // Its second argument is a type.
        ExprKind::Call(name, _) if name.text == "parse_json" => parts.truncate(1),
        // The parts after the list cannot be bound without the variable.
        ExprKind::Comprehension(_) => parts.truncate(1),
        // The least int is one only with its sign.
        _ => parts.retain(|part| !matches!(part.kind, ExprKind::Literal(Literal::Int(_)))),
    }
    parts
}

/// The params, functions and aggregators that could not be declared.
#[derive(Default)]
pub struct WrongNames<'a>(HashSet<&'a str>);

impl<'a> WrongNames<'a> {
    pub fn add(&mut self, statement: &'a Statement) {
        match statement {
            Statement::Param { name, .. } => self.0.insert(&name.text),
            Statement::Function(function) => self.0.insert(&function.name.text),
            Statement::Aggregator(aggregator) => self.0.insert(&aggregator.name.text),
            _ => false,
        };
    }

    pub fn are_used_by(&self, statement: &'a Statement) -> bool {
        let given = |store: &'a ast::Endpoint| store.arguments.iter().flat_map(Arguments::values);
        let exprs: Vec<&ast::Expr> = match statement {
            Statement::Param { default, .. } => default.iter().collect(),
            Statement::Function(function) => vec![&function.body],
            Statement::Aggregator(aggregator) => aggregator.clauses.iter().map(|clause| &clause.body).collect(),
            Statement::State(_, store) => given(store).collect(),
            Statement::Checkpoint { store, option } => {
                given(store).chain(option.iter().map(|(_, value)| value)).collect()
            }
            _ => Vec::new(),
        };
        let is_wrong = |part: &ast::Expr| match &part.kind {
            ExprKind::Param(name) | ExprKind::Call(Name { text: name, .. }, _) => self.0.contains(name.as_str()),
            _ => false,
        };
        !self.0.is_empty() && exprs.into_iter().any(|expr| expr.contains(is_wrong))
    }
}
