//! The rows that any set of a region's inputs gives when joined, and what a join of two such sets costs.

use super::graph::{InputSet, JoinGraph, JoinTree, StepKind, is_within};
use crate::plan::FieldId;
use crate::plan::statistics::{FieldStatistics, MAX_ROWS, key_selectivity};

/// The costs of putting a row in a table and of making a row of a pair, where a look-up costs 1.
const BUILD_COST: f64 = 4.0;
const PAIR_COST: f64 = 2.0;

pub struct CostModel<'a> {
    pub graph: &'a JoinGraph,
    /// The variables of each class, with those of the largest sources first.
    classes: Vec<Vec<Member>>,
    tests: Vec<Test>,
}

struct Member {
    needs: InputSet,
    statistics: FieldStatistics,
}

struct Test {
    needs: InputSet,
    selectivity: f64,
    is_searched: bool,
}

/// A set of inputs that have been joined, with all of the tests that they allow.
#[derive(Clone, Copy)]
pub struct Joined {
    pub inputs: InputSet,
    pub rows: f64,
}

/// What ties two sets of inputs together, from the strongest to the weakest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Link {
    /// A key, an inequality that is searched, or a semi or anti join.
    Key,
    /// A test that is tried on every pair.
    Test,
    Nothing,
}

impl<'a> CostModel<'a> {
    pub fn new(graph: &'a JoinGraph) -> CostModel<'a> {
        let member = |id: &FieldId| Member { needs: graph.needs[id], statistics: graph.statistics.field(*id) };
        let mut classes: Vec<Vec<Member>> =
            graph.classes.iter().map(|class| class.iter().map(member).collect()).collect();
        for class in &mut classes {
            class.sort_by(|a, b| b.statistics.source_rows.total_cmp(&a.statistics.source_rows));
        }
        let mut tests = Vec::new();
        for step in &graph.steps {
            if let StepKind::Test { selectivity, is_searched } = step.kind {
                tests.push(Test { needs: step.needs, selectivity, is_searched });
            }
        }
        CostModel { graph, classes, tests }
    }

    /// The estimate does not depend on the order in which the inputs are joined, so trees can be compared by it.
    pub fn joined(&self, inputs: InputSet) -> Joined {
        // The keys between each two inputs, which are judged together.
        let mut edges: Vec<(InputSet, [FieldStatistics; 2])> = Vec::new();
        for class in &self.classes {
            let mut present = class.iter().filter(|member| is_within(member.needs, inputs));
            let Some(first) = present.next() else { continue };
            let mut common = first.statistics;
            for member in present {
                edges.push((first.needs | member.needs, [common, member.statistics]));
                common = common.intersect(&member.statistics);
            }
        }
        edges.sort_by_key(|(ends, _)| *ends);
        let mut edges = edges.chunk_by(|a, b| a.0 == b.0).map(|keys| match keys {
            [(_, key)] => key_selectivity(std::slice::from_ref(key)),
            _ => key_selectivity(&keys.iter().map(|(_, key)| *key).collect::<Vec<_>>()),
        });
        let mut rows = 1.0f64;
        for (_, input) in self.graph.inputs.iter().enumerate().filter(|(position, _)| inputs >> position & 1 == 1) {
            rows *= match &input.existence {
                Some(test) if !inputs.is_power_of_two() => test.selectivity,
                // Taking an edge with each input keeps the product within the range of a float.
                _ => input.rows * edges.next().unwrap_or(1.0),
            };
        }
        rows *= edges.product::<f64>();
        rows *= self
            .tests
            .iter()
            .filter(|test| is_within(test.needs, inputs))
            .map(|test| test.selectivity)
            .product::<f64>();
        Joined { inputs, rows: if rows >= 1.0 { rows.min(MAX_ROWS) } else { 1.0 } }
    }

    /// `None` if the two may not be joined, because a semi or anti join would lack what it reads.
    pub fn link(&self, left: InputSet, right: InputSet) -> Option<Link> {
        match (self.graph.existence_test(left), self.graph.existence_test(right)) {
            (Some(_), Some(_)) => return None,
            (Some(test), None) => return if is_within(test.needs, right) { Some(Link::Key) } else { None },
            (None, Some(test)) => return if is_within(test.needs, left) { Some(Link::Key) } else { None },
            (None, None) => {}
        }
        let has_member = |class: &[Member], side| class.iter().any(|member| is_within(member.needs, side));
        if self.classes.iter().any(|class| has_member(class, left) && has_member(class, right)) {
            return Some(Link::Key);
        }
        let links = self.new_tests(left, right).map(|test| if test.is_searched { Link::Key } else { Link::Test });
        Some(links.min().unwrap_or(Link::Nothing))
    }

    /// The tests that can be made once the two are joined, and of neither alone.
    fn new_tests(&self, left: InputSet, right: InputSet) -> impl Iterator<Item = &Test> {
        let is_new = move |needs| is_within(needs, left | right) && !is_within(needs, left) && !is_within(needs, right);
        self.tests.iter().filter(move |test| is_new(test.needs))
    }

    /// The cost of one join, which builds its table on the smaller side.
    pub fn join_cost(&self, left: Joined, right: Joined, both: Joined) -> f64 {
        let tried = self.new_tests(left.inputs, right.inputs).filter(|test| !test.is_searched);
        let pairs = both.rows / tried.map(|test| test.selectivity).product::<f64>();
        let pairs = pairs.min(left.rows * right.rows);
        BUILD_COST * left.rows.min(right.rows) + left.rows.max(right.rows) + PAIR_COST * pairs
    }

    pub fn tree_cost(&self, tree: &JoinTree) -> f64 {
        self.estimate_tree(tree).1
    }

    fn estimate_tree(&self, tree: &JoinTree) -> (Joined, f64) {
        let JoinTree::Join(sides) = tree else { return (self.joined(tree.inputs()), 0.0) };
        let [(left, left_cost), (right, right_cost)] = [&sides[0], &sides[1]].map(|side| self.estimate_tree(side));
        let both = self.joined(left.inputs | right.inputs);
        (both, left_cost + right_cost + self.join_cost(left, right, both))
    }

    /// Whether the first of the two belongs on the left: it is larger, or is the one that a semi or anti join tests.
    pub fn goes_left(&self, first: Joined, second: Joined) -> bool {
        let is_looked_in = |side: Joined| self.graph.existence_test(side.inputs).is_some();
        is_looked_in(second) || (!is_looked_in(first) && first.rows >= second.rows)
    }
}
