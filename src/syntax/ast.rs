//! The syntax tree: what was written, with no name resolved and no type known.

use crate::data::MAX_NESTING;
use crate::support::diagnostic::{Diagnostic, Span};

/// The tallest expression. A chain such as `a or b or …` is as tall as it is long, though it does not nest.
pub const MAX_HEIGHT: u32 = 10_000;

#[derive(Clone, Debug, PartialEq)]
pub struct Name {
    pub text: String,
    pub span: Span,
}

#[derive(Debug)]
pub enum Statement {
    Pipeline(Pipeline),
    Let(Name, Pipeline),
    Param {
        name: Name,
        ty: Option<Expr>,
        default: Option<Expr>,
    },
    Function(FunctionDefinition),
    Aggregator(AggregatorDefinition),
    State(Name, Endpoint),
    Table {
        name: Name,
        keys: Vec<Name>,
        options: Options,
        pipeline: Pipeline,
    },
    Checkpoint {
        store: Endpoint,
        option: Option<(Name, Expr)>,
    },
    Query(QueryDefinition),
    /// By the time that a program is bound, the file's definitions stand in the text after it.
    Import,
    Test(TestDefinition),
}

impl Statement {
    pub fn import(path: Literal, span: Span) -> Result<Statement, Diagnostic> {
        match path {
            Literal::String(_) => Ok(Statement::Import),
            _ => Err(Diagnostic::at(span, "`import` takes the path of a file, in quotes")),
        }
    }

    pub fn test(name: Name, arguments: Arguments) -> Result<Statement, Diagnostic> {
        match arguments.positional.first() {
            None => Ok(Statement::Test(TestDefinition { name, arguments: arguments.named })),
            Some(unnamed) => Err(Diagnostic::at(unnamed.span, "a test must say which source or param this is for")
                .help("write `test name(orders: rows([…]), least: 3)`")),
        }
    }

    /// The name that it defines, if it does.
    pub fn name(&self) -> Option<&Name> {
        match self {
            Statement::Let(name, _)
            | Statement::State(name, _)
            | Statement::Param { name, .. }
            | Statement::Table { name, .. }
            | Statement::Function(FunctionDefinition { name, .. })
            | Statement::Aggregator(AggregatorDefinition { name, .. })
            | Statement::Query(QueryDefinition { name, .. })
            | Statement::Test(TestDefinition { name, .. }) => Some(name),
            Statement::Pipeline(_) | Statement::Checkpoint { .. } | Statement::Import => None,
        }
    }

    pub fn pipeline_mut(&mut self) -> Option<&mut Pipeline> {
        match self {
            Statement::Pipeline(pipeline)
            | Statement::Let(_, pipeline)
            | Statement::Table { pipeline, .. }
            | Statement::Query(QueryDefinition { pipeline, .. }) => Some(pipeline),
            _ => None,
        }
    }

    pub fn pipeline(&self) -> Option<&Pipeline> {
        match self {
            Statement::Pipeline(pipeline)
            | Statement::Let(_, pipeline)
            | Statement::Table { pipeline, .. }
            | Statement::Query(QueryDefinition { pipeline, .. }) => Some(pipeline),
            _ => None,
        }
    }
}

#[derive(Clone, Debug)]
pub struct TestDefinition {
    pub name: Name,
    /// Stand-ins for sources, and values for params.
    pub arguments: Options,
}

#[derive(Debug)]
pub struct QueryDefinition {
    pub name: Name,
    /// Each with its type, if it has one.
    pub arguments: Vec<(Name, Option<Expr>)>,
    pub pipeline: Pipeline,
}

#[derive(Debug)]
pub struct FunctionDefinition {
    pub name: Name,
    pub parameters: Vec<Name>,
    pub body: Expr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AggregatorKind {
    Combiner,
    Reducer,
    Aggregator,
}

impl AggregatorKind {
    pub fn name(self) -> &'static str {
        match self {
            AggregatorKind::Combiner => "combiner",
            AggregatorKind::Reducer => "reducer",
            AggregatorKind::Aggregator => "aggregator",
        }
    }
}

#[derive(Debug)]
pub struct AggregatorDefinition {
    pub kind: AggregatorKind,
    pub name: Name,
    pub parameters: Vec<Name>,
    /// Such as `combine(a, b) = a + b`.
    pub clauses: Vec<FunctionDefinition>,
}

#[derive(Debug)]
pub struct Pipeline {
    pub source: Endpoint,
    pub steps: Vec<Step>,
}

impl Pipeline {
    /// This pipeline, and then those that its joins have in brackets, however deep.
    pub fn with_inline(&self) -> Vec<&Pipeline> {
        let mut all = vec![self];
        for step in &self.steps {
            if let Operator::Join(Join { other: JoinInput::Inline(inline), .. }) = &step.operator {
                all.extend(inline.with_inline());
            }
        }
        all
    }

    pub fn span(&self) -> Span {
        self.steps.last().map_or(self.source.span, |last| self.source.span.to(last.span))
    }

    /// Its operators, and those of the pipelines in it.
    pub fn all_operators(&self) -> impl Iterator<Item = &Operator> {
        self.with_inline().into_iter().flat_map(|pipeline| &pipeline.steps).map(|step| &step.operator)
    }
}

/// A source or a sink: `csv("a.csv")`, or the name of a stream.
#[derive(Clone, Debug)]
pub struct Endpoint {
    pub name: Name,
    pub arguments: Option<Arguments>,
    pub span: Span,
}

#[derive(Debug)]
pub struct Step {
    pub operator: Operator,
    pub span: Span,
}

#[derive(Debug)]
pub enum Operator {
    Each(Vec<Item>),
    EachIn(Vec<Name>, Expr),
    Filter(Expr),
    Map(Vec<Item>),
    /// With no names, the input's are kept.
    FlatMap(Vec<Name>, Expr),
    Project(Vec<Name>),
    Drop(Vec<Name>),
    /// Each new name, with the old one.
    Rename(Vec<(Name, Name)>),
    Peek(Option<Expr>),
    MinBy(Vec<SortKey>),
    MaxBy(Vec<SortKey>),
    Shuffle,
    Broadcast,
    PartitionBy(Vec<Expr>),
    Global,
    BatchGlobal,
    Partition(Expr),
    ParallelismHint(Expr),
    Sort(Vec<SortKey>),
    Take(Expr, Vec<SortKey>),
    Distinct,
    EventTime {
        time: Expr,
        options: Options,
    },
    Dedupe {
        keys: Vec<Expr>,
        options: Options,
    },
    Skip(Expr),
    Unpivot {
        fields: Vec<Name>,
        name: Name,
        value: Name,
    },
    Annotate {
        items: Vec<Item>,
        options: Options,
    },
    Running {
        items: Vec<Item>,
        order: Vec<SortKey>,
        options: Options,
    },
    GroupBy(Vec<Item>),
    Aggregate(Aggregates),
    PartitionAggregate(Aggregates),
    PersistentAggregate(Aggregates, Name),
    PartitionPersist {
        state: Name,
        keys: Vec<Item>,
        options: Options,
    },
    StateQuery(Name, Vec<Expr>),
    Window(Expr),
    Merge(Vec<Name>),
    Join(Join),
    Into(Endpoint),
}

impl Operator {
    /// The streams and states that the operator reads, besides its own input.
    pub fn names_read(&self) -> &[Name] {
        match self {
            Operator::Merge(names) => names,
            Operator::Join(Join { other: JoinInput::Named(name), .. }) | Operator::StateQuery(name, _) => {
                std::slice::from_ref(name)
            }
            _ => &[],
        }
    }

    pub fn written_state(&self) -> Option<&Name> {
        match self {
            Operator::PersistentAggregate(_, state) | Operator::PartitionPersist { state, .. } => Some(state),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JoinKind {
    Inner,
    Left,
    Right,
    Full,
    Semi,
    Anti,
    Cross,
    Asof,
}

/// An operator's `, name: value`.
pub type Options = Vec<(Name, Expr)>;

#[derive(Debug)]
pub struct Join {
    pub kind: JoinKind,
    pub other: JoinInput,
    /// Each key is this stream's field, with the other's.
    pub keys: Vec<(Name, Name)>,
    pub condition: Option<Expr>,
    pub options: Options,
}

#[derive(Debug)]
pub enum JoinInput {
    Named(Name),
    Inline(Pipeline),
}

#[derive(Debug)]
pub enum Aggregates {
    Items(Vec<Item>),
    /// `total in running(x)`
    Emitted(Vec<Name>, Expr),
}

/// `name = value`, or the value alone.
#[derive(Debug)]
pub struct Item {
    pub name: Option<Name>,
    pub value: Expr,
}

#[derive(Debug)]
pub struct SortKey {
    pub value: Expr,
    pub descending: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Arguments {
    pub positional: Vec<Expr>,
    pub named: Vec<(Name, Expr)>,
}

impl Arguments {
    pub fn new(arguments: Vec<(Option<Name>, Expr)>) -> Result<Arguments, Diagnostic> {
        let mut sorted = Arguments::default();
        for (name, value) in arguments {
            match name {
                Some(name) => sorted.named.push((name, value)),
                None if sorted.named.is_empty() => sorted.positional.push(value),
                None => return Err(Diagnostic::at(value.span, "an argument with no name cannot follow a named one")),
            }
        }
        Ok(sorted)
    }

    pub fn values(&self) -> impl Iterator<Item = &Expr> {
        self.positional.iter().chain(self.named.iter().map(|(_, value)| value))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Literal {
    Null,
    Bool(bool),
    /// Wider than an int, so that the least int can be written as a negated literal.
    Int(i128),
    /// Written with a point and no exponent.
    Exact {
        digits: i128,
        scale: u8,
    },
    Float(f64),
    String(String),
    /// In microseconds.
    Duration(i64),
}

#[derive(Clone, Debug)]
pub struct Expr {
    pub kind: ExprKind,
    pub span: Span,
    /// Whether it stands in round brackets of its own.
    pub bracketed: bool,
    /// The depth of its tree, not counting chains of binary operators or of `else if`.
    nesting: u32,
    /// The depth of its tree.
    height: u32,
}

#[derive(Clone, Debug)]
pub enum ExprKind {
    Literal(Literal),
    Name(String),
    Param(String),
    List(Vec<Expr>),
    Comprehension(Box<Comprehension>),
    Record(Vec<(Name, Expr)>),
    Call(Name, Arguments),
    Field(Box<Expr>, Name),
    Index(Box<Expr>, Box<Expr>),
    Unary(UnaryOp, Box<Expr>),
    Binary(BinaryOp, Box<Expr>, Box<Expr>),
    If(Box<Expr>, Box<Expr>, Box<Expr>),
}

/// `[element for variable in list if condition]`
#[derive(Clone, Debug)]
pub struct Comprehension {
    pub element: Expr,
    pub variable: Name,
    pub list: Expr,
    pub condition: Option<Expr>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UnaryOp {
    Not,
    Negate,
    IsNull,
    IsNotNull,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BinaryOp {
    Or,
    And,
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    In,
    NotIn,
    Coalesce,
    Add,
    Subtract,
    Multiply,
    Divide,
    FloorDivide,
    Modulo,
}

impl BinaryOp {
    pub fn is_arithmetic(self) -> bool {
        use BinaryOp::*;
        matches!(self, Add | Subtract | Multiply | Divide | FloorDivide | Modulo)
    }
}

impl Expr {
    /// Refuses a tree so deep that walking it could overflow the stack.
    pub fn new(kind: ExprKind, start: usize, end: usize) -> Result<Expr, Diagnostic> {
        let span = Span::new(start, end);
        let children = kind.children();
        // The child that continues a chain, and so is not nested.
        let chained = match kind {
            ExprKind::Binary(..) => Some(0),
            ExprKind::If(..) => Some(2),
            _ => None,
        };
        let nested = |(position, child): (usize, &&Expr)| child.nesting + u32::from(chained != Some(position));
        let nesting = children.iter().enumerate().map(nested).max().unwrap_or(0);
        let height = children.iter().map(|child| child.height + 1).max().unwrap_or(0);
        if nesting > MAX_NESTING as u32 {
            return Err(too_deep(span));
        }
        if height > MAX_HEIGHT {
            let message = format!("this expression chains more than {MAX_HEIGHT} operators");
            return Err(Diagnostic::at(span, message).help("use `in` with a list, or split it with `each`"));
        }
        Ok(Expr { kind, span, bracketed: false, nesting, height })
    }

    pub fn binary(op: BinaryOp, left: Expr, right: Expr) -> Result<Expr, Diagnostic> {
        let range = left.span.to(right.span).range();
        Expr::new(ExprKind::Binary(op, Box::new(left), Box::new(right)), range.start, range.end)
    }

    pub fn in_brackets(self, start: usize, end: usize) -> Expr {
        Expr { span: Span::new(start, end), bracketed: true, ..self }
    }

    /// A call that stands for a sink or a window, as in `late: discard()`.
    pub fn as_endpoint(&self) -> Option<Endpoint> {
        let ExprKind::Call(name, arguments) = &self.kind else { return None };
        Some(Endpoint { name: name.clone(), arguments: Some(arguments.clone()), span: self.span })
    }

    /// Whether it, or any part of it, passes the test.
    pub fn contains(&self, test: impl Fn(&Expr) -> bool) -> bool {
        let mut pending = vec![self];
        while let Some(expr) = pending.pop() {
            if test(expr) {
                return true;
            }
            pending.extend(expr.kind.children());
        }
        false
    }

    /// The names in it, but for those that stand for the variable of a comprehension within it.
    pub fn free_names(&self) -> Vec<(&str, Span)> {
        let (mut names, mut pending) = (Vec::new(), vec![self]);
        while let Some(expr) = pending.pop() {
            match &expr.kind {
                ExprKind::Name(name) => names.push((name.as_str(), expr.span)),
                ExprKind::Comprehension(parts) => {
                    let in_scope = [&parts.element].into_iter().chain(&parts.condition).flat_map(Expr::free_names);
                    names.extend(in_scope.filter(|(name, _)| *name != parts.variable.text));
                    pending.push(&parts.list);
                }
                kind => pending.extend(kind.children().into_iter().rev()),
            }
        }
        names
    }

    pub fn as_name(&self) -> Option<Name> {
        if let ExprKind::Name(text) = &self.kind { Some(Name { text: text.clone(), span: self.span }) } else { None }
    }
}

pub fn too_deep(span: Span) -> Diagnostic {
    Diagnostic::at(span, format!("this is nested more than {MAX_NESTING} levels deep"))
}

impl ExprKind {
    pub fn children(&self) -> Vec<&Expr> {
        match self {
            ExprKind::Literal(_) | ExprKind::Name(_) | ExprKind::Param(_) => Vec::new(),
            ExprKind::List(elements) => elements.iter().collect(),
            ExprKind::Comprehension(parts) => {
                [&parts.list, &parts.element].into_iter().chain(&parts.condition).collect()
            }
            ExprKind::Record(fields) => fields.iter().map(|(_, value)| value).collect(),
            ExprKind::Call(_, arguments) => arguments.values().collect(),
            ExprKind::Field(operand, _) | ExprKind::Unary(_, operand) => vec![operand],
            ExprKind::Index(left, right) | ExprKind::Binary(_, left, right) => vec![left, right],
            ExprKind::If(condition, then, otherwise) => vec![condition, then, otherwise],
        }
    }
}
