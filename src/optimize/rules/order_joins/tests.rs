use crate::plan::Op;
use crate::runtime::{Program, Rules, parse};

/// The estimated rows of all joins together, and whether each join has a key.
fn plan_joins(text: &str) -> (u64, bool) {
    let program = Program::compile(&parse(text, &[]).unwrap()).unwrap();
    let physical = Rules::matching(|_| true).physical(program.logical);
    let (mut rows, mut all_have_keys) = (0, true);
    for id in physical.plan.upstream_first() {
        if let Op::Join(join) = &physical.plan[id].op {
            rows += physical.estimated_rows[&id][0];
            all_have_keys &= !join.keys.is_empty();
        }
    }
    (rows, all_have_keys)
}

/// The sizes are those of the exact search, of the greedy one, and of a whole region.
#[test]
fn the_filtered_table_of_a_star_is_joined_first() {
    for tables in [3, 11, 20, 31] {
        let keys: Vec<String> = (0..tables).map(|table| format!("k{table} = n % {}", 1000 + table)).collect();
        let mut text = format!("from range(100_000_000) | map {}", keys.join(", "));
        for table in 0..tables {
            text +=
                &format!(" | join (from range({}) | map k{table} = n, v{table} = n % 500) on k{table}", 1000 + table);
        }
        let (rows, _) = plan_joins(&format!("{text} | filter v{} == 7", tables - 1));
        assert!(rows < 300_000 * tables, "{tables} tables: {rows} rows");
    }
}

#[test]
fn tables_that_are_listed_in_any_order_are_joined_by_keys() {
    for tables in [3, 8, 16] {
        let mut text = String::from("from range(1000) | map k0 = n, next0 = n");
        for table in (2..tables).step_by(2).chain((1..tables).step_by(2)) {
            text += &format!(" | cross_join (from range(1000) | map k{table} = n, next{table} = n)");
        }
        let tests: Vec<String> = (1..tables).map(|table| format!("next{} == k{table}", table - 1)).collect();
        assert_eq!(plan_joins(&format!("{text} | filter {}", tests.join(" and "))), (1000 * (tables - 1), true));
    }
}

#[test]
fn a_chain_that_is_longer_than_a_region_is_planned() {
    let joins = " | cross_join (from range(1000) | map m = n) | filter n == m | project n".repeat(70);
    assert!(plan_joins(&format!("from range(1000){joins}")).1);
}
