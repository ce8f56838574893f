//! A region of joins, with no order among them.
//!
//! Two inputs that read one stream have the same fields, and every join gives its fields new ids. So the graph has ids of
//! its own, its **variables**: one for each field of each input, and one for each value that is computed.

use foldhash::{HashMap, HashSet};

use crate::compute::functions::{Comparison, Function};
use crate::data::Type;
use crate::plan::join::{Inequality, JoinOutput};
use crate::plan::statistics::{FieldStatistics, Statistics};
use crate::plan::{Expr, ExprOp, FieldId, Fields, NodeId, describe};
use crate::support::diagnostic::Span;

/// Some of a region's inputs, with a bit for each.
pub type InputSet = u32;
pub const MAX_INPUTS: usize = InputSet::BITS as usize;

pub fn is_within(part: InputSet, whole: InputSet) -> bool {
    part & !whole == 0
}

#[derive(Default)]
pub struct JoinGraph {
    /// The operators that it stands for, with the last one first.
    pub operators: Vec<NodeId>,
    pub inputs: Vec<Input>,
    /// In the order that they were written.
    pub steps: Vec<Step>,
    /// The variables of each class are all equal, so any two can be a join's key.
    pub classes: Vec<Vec<FieldId>>,
    /// The fields that the last operator gives, each with its variable.
    pub outputs: Vec<(FieldId, FieldId)>,
    /// The inputs that must have been joined before each variable has a value.
    pub needs: HashMap<FieldId, InputSet>,
    /// Of the variables.
    pub statistics: Statistics,
    /// Whether a filter has an equality that can be a key.
    pub has_new_keys: bool,
    pub has_implied_tests: bool,
}

pub struct Input {
    pub node: NodeId,
    pub rows: f64,
    /// Each variable, with its field in the node.
    pub variables: Vec<(FieldId, FieldId)>,
    /// That of the join that reads it.
    pub span: Span,
    /// Set if it is the right side of a semi or anti join.
    pub existence: Option<ExistenceTest>,
}

/// A semi or anti join, over variables. It moves as a whole, like a filter.
pub struct ExistenceTest {
    pub output: JoinOutput,
    pub keys: Vec<[FieldId; 2]>,
    pub inequalities: Vec<Inequality>,
    pub condition: Option<Expr>,
    /// The inputs that its left side must have.
    pub needs: InputSet,
    pub selectivity: f64,
}

pub struct Step {
    pub kind: StepKind,
    pub expr: Expr,
    /// The inputs that must have been joined first. If the expression can fail, those are all that came before it in the
    /// program, so it meets no row that it would not have met there.
    pub needs: InputSet,
}

#[derive(Clone, Copy)]
pub enum StepKind {
    Compute(FieldId),
    /// `is_searched` says that a join had it as an inequality, and so did not try it on every pair.
    Test {
        selectivity: f64,
        is_searched: bool,
    },
}

impl Step {
    /// The test as an inequality that a join could search by.
    pub fn inequality(&self) -> Option<Inequality> {
        let (StepKind::Test { .. }, ExprOp::Call(Function::Compare(comparison))) = (self.kind, &self.expr.op) else {
            return None;
        };
        let [left, right] = &self.expr.args[..] else { return None };
        let is_ordered = left.ty == right.ty && !matches!(left.ty, Type::List(_) | Type::Record(_) | Type::Null);
        if !is_ordered || matches!(comparison, Comparison::Equal | Comparison::NotEqual) {
            return None;
        }
        Some(Inequality { sources: [left.as_field()?, right.as_field()?], comparison: *comparison })
    }
}

/// Whether equal values of the type are the same value, so that either side of a key can stand for the other. Floats
/// have two zeros, and lists and records may hold floats and nulls.
pub fn is_interchangeable(ty: &Type) -> bool {
    !matches!(ty, Type::Float | Type::List(_) | Type::Record(_) | Type::Null)
}

/// A tree of joins. The right side of a semi or anti join is always the right side here.
#[derive(Clone, Debug, PartialEq)]
pub enum JoinTree {
    Input(usize),
    Join(Box<[JoinTree; 2]>),
}

impl JoinTree {
    pub fn join(left: JoinTree, right: JoinTree) -> JoinTree {
        JoinTree::Join(Box::new([left, right]))
    }

    pub fn inputs(&self) -> InputSet {
        match self {
            JoinTree::Input(input) => 1 << input,
            JoinTree::Join(sides) => sides[0].inputs() | sides[1].inputs(),
        }
    }
}

impl JoinGraph {
    pub fn all_inputs(&self) -> InputSet {
        InputSet::MAX >> (MAX_INPUTS - self.inputs.len())
    }

    /// The test, if the set is just the right side of a semi or anti join.
    pub fn existence_test(&self, set: InputSet) -> Option<&ExistenceTest> {
        if set.is_power_of_two() { self.inputs[set.trailing_zeros() as usize].existence.as_ref() } else { None }
    }

    pub fn needs_of(&self, expr: &Expr) -> InputSet {
        expr.fields().iter().fold(0, |all, variable| all | self.needs[variable])
    }

    /// The needs of an expression that was written after the inputs `before` had been joined.
    fn needs_at(&self, expr: &Expr, before: InputSet) -> InputSet {
        match self.needs_of(expr) {
            needs if needs == 0 || expr.can_fail() => before,
            needs => needs,
        }
    }

    pub fn add_computation(&mut self, variable: FieldId, expr: Expr, before: InputSet, statistics: FieldStatistics) {
        let needs = self.needs_at(&expr, before);
        self.needs.insert(variable, needs);
        self.statistics.fields.insert(variable, statistics);
        self.steps.push(Step { kind: StepKind::Compute(variable), expr, needs });
    }

    pub fn add_test(&mut self, expr: Expr, before: InputSet, is_searched: bool) {
        let kind = StepKind::Test { selectivity: self.statistics.selectivity(&expr), is_searched };
        self.steps.push(Step { kind, needs: self.needs_at(&expr, before), expr });
    }

    /// Adds a filter, or a join's `where`. The parts that can fail stay together, since one that is false forgives another.
    pub fn add_condition(&mut self, condition: &Expr, before: InputSet, fields: &mut Fields) {
        let (fallible, safe): (Vec<&Expr>, _) = condition.conjuncts().into_iter().partition(|part| part.can_fail());
        for part in safe {
            if !self.try_add_key(part, fields) {
                self.add_test(part.clone(), before, false);
            }
        }
        if let Some(fallible) = Expr::all_of(fallible.into_iter().cloned()) {
            self.add_test(fallible, before, false);
        }
    }

    /// Adds a test that cannot fail as an equality, if it is an `==` whose operands come from different inputs.
    pub fn try_add_key(&mut self, test: &Expr, fields: &mut Fields) -> bool {
        let (ExprOp::Call(Function::Compare(Comparison::Equal)), [left, right]) = (&test.op, &test.args[..]) else {
            return false;
        };
        let needs = [self.needs_of(left), self.needs_of(right)];
        if left.ty != right.ty || !is_interchangeable(&left.ty) || needs.contains(&0) || needs[0] & needs[1] != 0 {
            return false;
        }
        let [left, right] = [left, right].map(|operand| self.variable_for(operand, fields));
        self.has_new_keys |= self.equate(left, right);
        true
    }

    fn variable_for(&mut self, operand: &Expr, fields: &mut Fields) -> FieldId {
        if let Some(variable) = operand.as_field() {
            return variable;
        }
        let label = describe::label(operand, fields);
        let variable = fields.add_unnamed(label, operand.ty.clone());
        let source_rows = operand.fields().into_iter().map(|read| self.statistics.field(read).source_rows);
        let statistics = FieldStatistics::unknown(source_rows.fold(1.0, f64::max));
        self.add_computation(variable, operand.clone(), self.needs_of(operand), statistics);
        variable
    }

    /// Puts two different variables in one class, and says whether they were in two.
    pub fn equate(&mut self, left: FieldId, right: FieldId) -> bool {
        let [left, right] = [left, right].map(|variable| {
            self.classes.iter().position(|class| class.contains(&variable)).unwrap_or_else(|| {
                self.classes.push(vec![variable]);
                self.classes.len() - 1
            })
        });
        if left != right {
            let later = self.classes.remove(left.max(right));
            self.classes[left.min(right)].extend(later);
        }
        left != right
    }

    /// Leaves until after the last join the values that no join or test reads, since most joins leave fewer rows.
    pub fn postpone_computations(&mut self) {
        let mut read: HashSet<FieldId> = self.classes.iter().flatten().copied().collect();
        for test in self.inputs.iter().filter_map(|input| input.existence.as_ref()) {
            read.extend(test.keys.iter().flatten());
            read.extend(test.inequalities.iter().flat_map(|inequality| inequality.sources));
            read.extend(test.condition.iter().flat_map(Expr::fields));
        }
        let all = self.all_inputs();
        for step in self.steps.iter_mut().rev() {
            match step.kind {
                StepKind::Compute(variable) if !read.contains(&variable) => step.needs = all,
                _ => read.extend(step.expr.fields()),
            }
        }
    }
}
