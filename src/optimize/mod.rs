//! Rewrites a logical plan into one that gives the same results with less work.
//!
//! A rule looks at one operator and says whether it changed the plan. This driver does all the walking: it applies the
//! rules of each phase until none fires, and in debug builds checks the plan's invariants after each.

mod placement;
mod rules;

use rules::PHASES;
pub use rules::push_filter::{Obstacle, obstacle};

use crate::plan::{NodeId, Plan, invariants};

/// Rules that still fire after this many rounds are undoing each other's work.
const MOST_ROUNDS: usize = 100;

/// How many operators a rule may look past, from the one in hand. With no bound, planning a long pipeline is quadratic.
const REACH: usize = 100;

pub struct Rule {
    pub name: &'static str,
    walk: Walk,
    apply: fn(&mut Plan, NodeId) -> bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Walk {
    FromSources,
    FromSinks,
}

pub fn rule_names() -> Vec<&'static str> {
    let mut names: Vec<&str> = Vec::new();
    for rule in PHASES.iter().flat_map(|phase| phase.iter()) {
        if !names.contains(&rule.name) {
            names.push(rule.name);
        }
    }
    names
}

/// `fired` is shown the plan each time a rule has changed it.
pub fn optimize(plan: &mut Plan, is_enabled: &dyn Fn(&str) -> bool, fired: &mut dyn FnMut(&'static str, &Plan)) {
    check(plan, "binding");
    for phase in PHASES {
        let mut round = || {
            let mut any_fired = false;
            for rule in phase.iter().filter(|rule| is_enabled(rule.name)) {
                if apply_everywhere(rule, plan) {
                    fired(rule.name, plan);
                    any_fired = true;
                }
            }
            any_fired
        };
        let is_settled = (0..MOST_ROUNDS).any(|_| !round());
        debug_assert!(is_settled, "the rules reach no fixed point");
    }
}

/// The plan with only the fields that some result needs.
pub fn needed_fields_only(plan: &Plan) -> Plan {
    let mut pruned = plan.clone();
    apply_everywhere(&rules::push_projection::RULE, &mut pruned);
    pruned
}

fn apply_everywhere(rule: &Rule, plan: &mut Plan) -> bool {
    let mut nodes = plan.upstream_first();
    if rule.walk == Walk::FromSinks {
        nodes.reverse();
    }
    let fired = nodes.into_iter().filter(|&node| plan.contains(node) && (rule.apply)(plan, node)).count() > 0;
    if fired {
        check(plan, rule.name);
    }
    fired
}

fn check(plan: &Plan, after: &str) {
    if cfg!(debug_assertions)
        && let Err(problem) = invariants::check(plan)
    {
        panic!("the plan is broken after {after}: {problem}");
    }
}
