use std::fmt::Write;

use super::*;
use crate::runtime::{Program, Rules, parse};

fn compile(text: &str) -> Program {
    let mut program = Program::compile(&parse(text, &[]).unwrap()).unwrap();
    program.gather_all_statistics();
    program
}

#[track_caller]
fn assert_rows(text: &str, expected: f64) {
    let physical = Rules::matching(|_| true).physical(compile(text).logical);
    for id in physical.plan.upstream_first() {
        assert_eq!(physical.estimated_rows[&id].len(), physical.plan[id].steps().len());
    }
    let rows = physical.estimated_rows[&physical.plan.sinks[0]][0] as f64;
    assert!((expected / 1.3..=expected * 1.3).contains(&rows), "{text}: {rows} rows, and not about {expected}");
}

const SALES: &str = "from range(100_000) | map id = n, shop = n % 50, item = n % 1000";

#[test]
fn filters_are_judged_by_ranges_and_distinct_counts() {
    for (condition, rows) in [
        ("id < 1000", 1000.0),
        ("id >= 40_000 and 50_000 > id", 10_000.0),
        ("shop == 3", 2000.0),
        ("shop != 3", 98_000.0),
        ("shop in [1, 2, 3]", 6000.0),
        ("shop == 3 or id < 2000", 4000.0),
        ("not (id < 75_000)", 25_000.0),
    ] {
        assert_rows(&format!("{SALES} | filter {condition}"), rows);
    }
}

#[test]
fn groups_are_counted_by_their_keys() {
    assert_rows(&format!("{SALES} | group_by shop | aggregate count()"), 50.0);
    assert_rows(&format!("{SALES} | filter shop < 10 | group_by shop | aggregate count()"), 10.0);
    assert_rows(&format!("{SALES} | group_by id, item | aggregate count()"), 100_000.0);
    assert_rows(&format!("{SALES} | aggregate count()"), 1.0);
}

#[test]
fn joins_are_judged_by_their_keys() {
    let shops = "(from range(50) | map shop = n, size = n % 10 | filter size == 1)";
    for (verb, rows) in [("join", 10_000.0), ("semi_join", 10_000.0), ("anti_join", 90_000.0), ("left_join", 100_000.0)]
    {
        assert_rows(&format!("{SALES} | {verb} {shops} on shop"), rows);
    }
    assert_rows(&format!("{SALES} | join (from range(500) | map shop = n % 50) on shop"), 1_000_000.0);
    // The two parts of this key are not independent: every sale has its one match.
    let stock = "(from range(1000) | map shop = n % 50, item = n)";
    assert_rows(&format!("{SALES} | join {stock} on shop, item"), 100_000.0);
}

#[test]
fn files_tell_what_their_fields_hold() {
    let directory = tempfile::tempdir().unwrap();
    let path = |name: &str| directory.path().join(name).display().to_string();
    let mut text = String::from("id,order,city,note\n");
    for n in 10_000..50_000 {
        writeln!(text, "{n},{},city {},{}", n / 4, n % 8, if n % 5 == 0 { "x" } else { "" }).unwrap();
    }
    std::fs::write(path("a.csv"), text).unwrap();
    let copy = format!("from csv({:?}) | into parquet({:?})", path("a.csv"), path("a.parquet"));
    crate::generated_tests::run_live(&copy, &crate::generated_tests::Mode::reference(), false).unwrap();
    for format in ["csv", "parquet"] {
        let source = format!("from {format}({:?})", path(&format!("a.{format}")));
        assert_rows(&format!("{source} | filter id < 20_000"), 10_000.0);
        assert_rows(&format!("{source} | filter city == 'city 1'"), 5000.0);
        assert_rows(&format!("{source} | filter note is not null"), 8000.0);
        assert_rows(&format!("{source} | group_by order | aggregate count()"), 10_000.0);
    }
}

#[test]
fn statistics_reach_another_process_unchanged() {
    let field = FieldStatistics { range: Some([0.1 + 0.2, 1e23 / 7.0]), ..FieldStatistics::unknown(1e17 / 3.0) };
    assert_eq!(serde_json::from_str::<FieldStatistics>(&serde_json::to_string(&field).unwrap()).unwrap(), field);
}
