//! Which statement reads and writes what. It is told from the names alone, before any file is opened.

use foldhash::{HashMap, HashSet};

use crate::bind::expressions::definitions::defined_twice;
use crate::support::diagnostic::{Diagnostic, Span};
use crate::syntax::ast::{Name, Operator, Pipeline, Statement};

/// Statements are known by their positions.
pub struct Outline<'a> {
    pub statements: &'a [Statement],
    /// Streams, states and tables share their names.
    names: HashMap<&'a str, (usize, Span)>,
    /// For each statement, those that define what it reads.
    reads: Vec<Vec<usize>>,
    /// For each state that is written, the statement that writes it, and where.
    writers: HashMap<usize, (usize, Span)>,
}

impl<'a> Outline<'a> {
    pub fn new(statements: &'a [Statement]) -> Result<Outline<'a>, Diagnostic> {
        let mut outline =
            Outline { statements, names: HashMap::default(), reads: Vec::new(), writers: HashMap::default() };
        for (position, statement) in statements.iter().enumerate() {
            let read = statement.pipeline().map(names_read).unwrap_or_default();
            outline.reads.push(read.into_iter().filter_map(|name| Some(outline.defined_before(name)?.0)).collect());
            if let Statement::Pipeline(pipeline) | Statement::Let(_, pipeline) = statement {
                for state in pipeline.all_operators().filter_map(Operator::written_state) {
                    outline.add_writer(state, position)?;
                }
            }
            if let Statement::Let(name, _) | Statement::State(name, _) | Statement::Table { name, .. } = statement
                && let Some((_, first)) = outline.names.insert(&name.text, (position, name.span))
            {
                return Err(defined_twice(name, first));
            }
        }
        Ok(outline)
    }

    fn add_writer(&mut self, name: &Name, writer: usize) -> Result<(), Diagnostic> {
        let Some((state, Statement::State(..))) = self.defined_before(name) else { return Ok(()) };
        let Some((_, first)) = self.writers.insert(state, (writer, name.span)) else { return Ok(()) };
        Err(Diagnostic::at(name.span, format!("two operators write the state `{}`", name.text))
            .related(first, "the other one")
            .help("`merge` their streams and write it once, or give each a state of its own"))
    }

    /// The statement that defines a name, if it comes before the one that uses it.
    pub fn defined_before(&self, name: &Name) -> Option<(usize, &'a Statement)> {
        let &(position, span) = self.names.get(name.text.as_str())?;
        let statement = &self.statements[position];
        // A pipeline cannot use its own name, so the definition lasts to the end of that.
        let last_part = match statement.pipeline() {
            Some(pipeline) => pipeline.span(),
            None => span,
        };
        if last_part.end <= name.span.start { Some((position, statement)) } else { None }
    }

    /// `noun` says what the name should have been.
    pub fn unknown(&self, name: &Name, noun: &str) -> Diagnostic {
        let error = Diagnostic::at(name.span, format!("there is no {noun} `{}`", name.text));
        match self.names.get(name.text.as_str()) {
            Some((_, later)) => error.related(*later, "a name can be used only after the statement that defines it"),
            None => error.suggest(&name.text, self.names.keys().copied()),
        }
    }

    pub fn writer(&self, state: usize) -> Option<(usize, Span)> {
        self.writers.get(&state).copied()
    }

    pub(super) fn writes(&self, statement: usize) -> bool {
        let mut operators = self.statements[statement].pipeline().into_iter().flat_map(Pipeline::all_operators);
        operators.any(|operator| operator.written_state().is_some())
    }

    pub fn positions(&self, test: impl Fn(usize, &Statement) -> bool) -> Vec<usize> {
        (0..self.statements.len()).filter(|&position| test(position, &self.statements[position])).collect()
    }

    /// The pipelines that a run's batches go through.
    pub(super) fn running(&self) -> HashSet<usize> {
        let is_let = |position: &usize| matches!(self.statements[*position], Statement::Let(..));
        let roots = self.positions(|position, statement| {
            matches!(statement, Statement::Pipeline(_)) || (is_let(&position) && self.writes(position))
        });
        let streams_read = |position: usize| self.reads[position].iter().copied().filter(is_let).collect();
        self.walk(&roots, streams_read).into_iter().collect()
    }

    /// These statements, and all that they read.
    pub(super) fn needed_by(&self, roots: &[usize]) -> HashSet<usize> {
        self.walk(roots, |position| self.reads[position].clone()).into_iter().collect()
    }

    /// Every statement, after those that give it its fields. A state's come from its writer, unless they are declared.
    pub(super) fn binding_order(&self, is_declared: impl Fn(usize) -> bool) -> Vec<usize> {
        let gives_fields_of = |&read: &usize| match self.writer(read) {
            Some((writer, _)) if !is_declared(read) => writer,
            _ => read,
        };
        self.walk(&self.positions(|_, _| true), |position| self.reads[position].iter().map(gives_fields_of).collect())
    }

    /// The roots and all that `next` reaches from them, in depth-first post-order. A cycle is cut where it closes.
    fn walk(&self, roots: &[usize], next: impl Fn(usize) -> Vec<usize>) -> Vec<usize> {
        let (mut order, mut seen) = (Vec::new(), HashSet::default());
        let mut stack: Vec<(usize, bool)> = roots.iter().rev().map(|&root| (root, false)).collect();
        while let Some((position, is_ready)) = stack.pop() {
            if is_ready {
                order.push(position);
            } else if seen.insert(position) {
                stack.push((position, true));
                stack.extend(next(position).into_iter().rev().map(|next| (next, false)));
            }
        }
        order
    }
}

fn names_read(pipeline: &Pipeline) -> Vec<&Name> {
    let mut names = Vec::new();
    for Pipeline { source, .. } in pipeline.with_inline() {
        if source.arguments.is_none() {
            names.push(&source.name);
        }
    }
    names.extend(pipeline.all_operators().flat_map(Operator::names_read));
    names
}
