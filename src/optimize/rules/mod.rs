//! The rules, one to a file, and the order in which they run.

mod aggregate_from_footers;
mod count_by_distinct;
mod drop_dead_operators;
mod drop_repartition;
mod fold_constants;
mod fuse_local;
mod order_joins;
mod prune_folders;
mod prune_row_groups;
pub mod push_filter;
mod push_join_condition;
mod push_join_keys;
pub mod push_projection;
mod push_top;
mod share_subexpressions;
mod share_sums;
mod skip_rare_groups;
mod split_combiner;
mod split_distinct;
mod split_scan;
mod split_top;
mod stop_early;
mod top_by_row_number;
mod top_n;

use super::{CostRule, Rule};

/// These run after the first phase, when filters are in their places. If one fires, that phase runs again.
pub const COST_RULES: &[&CostRule] = &[&order_joins::RULE];

pub const PHASES: &[&[&Rule]] = &[
    // Filters move while each aggregation is still one operator.
    &[
        &fold_constants::RULE,
        &push_join_condition::RULE,
        &push_filter::RULE,
        &top_n::RULE,
        &top_by_row_number::RULE,
        &push_projection::RULE,
        &drop_dead_operators::RULE,
    ],
    // An exchange that is dropped needs no partial step before it.
    &[
        &drop_repartition::RULE,
        &split_scan::RULE,
        &stop_early::RULE,
        &prune_folders::RULE,
        &prune_row_groups::RULE,
        &push_join_keys::RULE,
        &push_top::RULE,
    ],
    &[
        &count_by_distinct::RULE,
        &share_sums::RULE,
        &split_combiner::RULE,
        &split_distinct::RULE,
        &split_top::RULE,
        &share_subexpressions::RULE,
        &push_projection::RULE,
        &aggregate_from_footers::RULE,
    ],
    // `skip_rare_groups` names a call by its position, which other rules change. Those also cannot see into fused operators.
    &[&skip_rare_groups::RULE, &fuse_local::RULE],
];
