//! Rewrites a logical plan into one that gives the same results with less work.
//!
//! A *rule* looks at one operator, rewrites the plan around it if that is safe, and says whether it did. Rules are
//! small, and each opens the way for others:
//!
//! ```text
//! scan a, b, c | sort b | filter a > 0 | take 3 | project a      as written
//! scan a, b, c | filter a > 0 | sort b | take 3 | project a      after push_filter
//! scan a, b, c | filter a > 0 | take 3 by b | project a          after top_n
//! scan a, b    | filter a > 0 | take 3 by b | project a          after push_projection
//! ```
//!
//! This driver does all the walking. It applies the rules of each phase until none fires, and in debug builds checks
//! the plan's invariants after each. A rule matches the operator that it rewrites by name, and judges those that it
//! looks past by their [properties](crate::plan::properties).

mod field_usage;
mod placement;
mod rules;

pub use rules::push_filter::{Obstacle, obstacle};
use rules::{COST_RULES, PHASES};

use crate::plan::statistics::Estimates;
use crate::plan::{NodeId, Plan, invariants};

/// Rules that still fire after this many rounds are undoing each other's work.
const MAX_ROUNDS: usize = 100;

/// How many operators a rule may look past, from the one it is applied to. With no bound, planning a long pipeline is
/// quadratic.
const REACH: usize = 100;

pub struct Rule {
    pub name: &'static str,
    walk: Walk,
    apply: fn(&mut Plan, NodeId) -> bool,
}

/// A rule that chooses among plans by their estimated cost. It is given the whole plan, once, with its statistics.
pub struct CostRule {
    pub name: &'static str,
    apply: fn(&mut Plan, &Estimates) -> bool,
}

/// The order in which a rule is offered the operators.
#[derive(Clone, Copy, PartialEq)]
enum Walk {
    FromSources,
    FromSinks,
}

pub fn rule_names() -> Vec<&'static str> {
    let mut names: Vec<&str> = Vec::new();
    let name_of = |rule: &&Rule| rule.name;
    let first = PHASES[0].iter().map(name_of).chain(COST_RULES.iter().map(|rule| rule.name));
    for name in first.chain(PHASES[1..].iter().copied().flatten().map(name_of)) {
        if !names.contains(&name) {
            names.push(name);
        }
    }
    names
}

/// `on_change` is shown the plan each time a rule has changed it.
pub fn optimize(plan: &mut Plan, is_enabled: &dyn Fn(&str) -> bool, on_change: &mut dyn FnMut(&'static str, &Plan)) {
    check(plan, "binding");
    field_usage::mark_scans(plan);
    run_phase(PHASES[0], plan, is_enabled, on_change);
    for rule in COST_RULES.iter().filter(|rule| is_enabled(rule.name)) {
        // Only joins leave a choice.
        if !plan.has_join() {
            break;
        }
        let estimates = Estimates::of(plan);
        if (rule.apply)(plan, &estimates) {
            check(plan, rule.name);
            on_change(rule.name, plan);
            run_phase(PHASES[0], plan, is_enabled, on_change);
        }
    }
    for phase in &PHASES[1..] {
        run_phase(phase, plan, is_enabled, on_change);
    }
}

fn run_phase(
    phase: &[&Rule],
    plan: &mut Plan,
    is_enabled: &dyn Fn(&str) -> bool,
    on_change: &mut dyn FnMut(&'static str, &Plan),
) {
    for round in 1..=MAX_ROUNDS {
        let mut any_fired = false;
        for rule in phase.iter().filter(|rule| is_enabled(rule.name)) {
            if apply_everywhere(rule, plan) {
                on_change(rule.name, plan);
                any_fired = true;
            }
        }
        if !any_fired {
            break;
        }
        debug_assert!(round < MAX_ROUNDS, "the rules reach no fixed point");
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
    let mut fired = false;
    for node in nodes {
        // The rule may have removed this operator while it was applied to another.
        if plan.contains(node) {
            fired |= (rule.apply)(plan, node);
        }
    }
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
