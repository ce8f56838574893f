//! Finds a cheap tree of joins: exactly for a few inputs, and greedily for many.

use super::cost::{CostModel, Joined, Link};
use super::graph::{InputSet, JoinTree};

/// The exact search takes about 3 to the power of this many steps.
const MAX_EXACT_INPUTS: usize = 12;
/// A search of this many inputs takes no time to speak of.
const FEW_INPUTS: usize = 6;
/// About what the greedy search costs for each cube of the number of inputs, in the units of the cost model.
const GREEDY_COST: f64 = 4.0;

/// `None` if the joins, as written, cost less than a search would.
pub fn cheapest(model: &CostModel, written_cost: f64) -> Option<JoinTree> {
    let inputs = model.graph.inputs.len();
    if inputs < 3 {
        return None;
    }
    let is_exact_worthwhile = inputs <= MAX_EXACT_INPUTS && f64::from(3u32.pow(inputs as u32)) <= written_cost;
    if inputs <= FEW_INPUTS || is_exact_worthwhile {
        return Some(exact(model).unwrap_or_else(|| greedy(model)));
    }
    if GREEDY_COST * inputs.pow(3) as f64 <= written_cost { Some(greedy(model)) } else { None }
}

/// The cheapest way that has been found to join a set of inputs.
#[derive(Clone, Copy)]
struct Best {
    joined: Joined,
    cost: f64,
    left: InputSet,
}

/// Dynamic programming: the best tree of a set joins the best trees of two of its parts. It joins only by keys, and gives
/// `None` if those do not connect all inputs.
pub fn exact(model: &CostModel) -> Option<JoinTree> {
    let all = model.graph.all_inputs();
    let mut best: Vec<Option<Best>> = vec![None; all as usize + 1];
    for set in 1..=all {
        if set.is_power_of_two() {
            best[set as usize] = Some(Best { joined: model.joined(set), cost: 0.0, left: 0 });
            continue;
        }
        // The part with the set's first input goes through all of its values, which gives each split once.
        let others = set & (set - 1);
        let mut part = others;
        while part != 0 {
            if let (Some(first), Some(second)) = (best[(set ^ part) as usize], best[part as usize])
                && best[set as usize].is_none_or(|known| first.cost + second.cost < known.cost)
                && model.link(set ^ part, part) == Some(Link::Key)
            {
                let joined = best[set as usize].map_or_else(|| model.joined(set), |known| known.joined);
                let cost = first.cost + second.cost + model.join_cost(first.joined, second.joined, joined);
                if best[set as usize].is_none_or(|known| cost < known.cost) {
                    let left = if model.goes_left(first.joined, second.joined) { set ^ part } else { part };
                    best[set as usize] = Some(Best { joined, cost, left });
                }
            }
            part = (part - 1) & others;
        }
    }
    tree_of(&best, all)
}

fn tree_of(best: &[Option<Best>], set: InputSet) -> Option<JoinTree> {
    if set.is_power_of_two() {
        return Some(JoinTree::Input(set.trailing_zeros() as usize));
    }
    let left = best[set as usize]?.left;
    Some(JoinTree::join(tree_of(best, left)?, tree_of(best, set ^ left)?))
}

/// Again and again joins the two trees that are linked most strongly, and of those the two that give the fewest rows.
pub fn greedy(model: &CostModel) -> JoinTree {
    let input = |position: usize| (model.joined(1 << position), JoinTree::Input(position));
    let mut trees: Vec<(Joined, JoinTree)> = (0..model.graph.inputs.len()).map(input).collect();
    let candidate = |first: Joined, second: Joined| {
        let link = model.link(first.inputs, second.inputs)?;
        Some((link, model.joined(first.inputs | second.inputs)))
    };
    let mut candidates: Vec<(Link, Joined)> = Vec::new();
    for (position, (first, _)) in trees.iter().enumerate() {
        candidates.extend(trees[position + 1..].iter().filter_map(|(second, _)| candidate(*first, *second)));
    }
    while let Some(&(_, both)) = candidates.iter().min_by(|a, b| a.0.cmp(&b.0).then(a.1.rows.total_cmp(&b.1.rows))) {
        let mut sides: Vec<(Joined, JoinTree)> =
            trees.extract_if(.., |(tree, _)| tree.inputs & both.inputs != 0).collect();
        if !model.goes_left(sides[0].0, sides[1].0) {
            sides.swap(0, 1);
        }
        let (right, left) = (sides.remove(1).1, sides.remove(0).1);
        candidates.retain(|(_, joined)| joined.inputs & both.inputs == 0);
        candidates.extend(trees.iter().filter_map(|(other, _)| candidate(both, *other)));
        trees.push((both, JoinTree::join(left, right)));
    }
    debug_assert_eq!(trees.len(), 1, "any two inner inputs can be joined, and then any semi or anti join");
    trees.remove(0).1
}
