//! How much of a Parquet source is read, by the counts of `explain --analyze`.

use serde_json::Value;

use crate::support::Folder;

/// Four files of one row group, each with three pages of up to 20,480 rows. `n` rises through them all.
fn four_files() -> Folder {
    let folder = Folder::new();
    for file in 0..4 {
        let rows = format!("range({}, {})", file * 50_000, (file + 1) * 50_000);
        let fields = "name = 'k' + string(n + 1_000_000), m = n * 7919 % 200_000";
        folder.run(&format!("from {rows} | each {fields} | into parquet('{file}.parquet')")).exits(0, &[]);
    }
    folder
}

/// What was measured of the scan of those files.
fn scan(folder: &Folder, program: &str, flags: &[&str]) -> Value {
    let outcome = folder.trq(&[&["explain", "--analyze", "--format", "json", "-e", program], flags].concat());
    let plan: Value = serde_json::from_str(outcome.text()).unwrap();
    let mut operators =
        plan["stages"].as_array().unwrap().iter().flat_map(|stage| stage["operators"].as_array().unwrap());
    operators.find(|operator| operator["row_groups_read"].is_u64()).unwrap().clone()
}

/// Checks the program's rows, the row groups that its scan reads, and the most rows that the scan gives.
#[track_caller]
fn check(folder: &Folder, program: &str, rows: &str, row_groups: u64, most_given: u64) {
    folder.run(program).has_rows(rows);
    let scan = scan(folder, program, &["--threads", "1"]);
    let count = |key: &str| scan[key].as_u64().unwrap();
    assert_eq!((count("row_groups_read"), count("row_groups_skipped")), (row_groups, 4 - row_groups), "{scan}");
    assert_eq!(count("rows_read") + count("rows_skipped"), 200_000, "{scan}");
    assert!(count("rows") <= most_given, "{scan}");
}

const ALL: &str = "from parquet('*.parquet')";

#[test]
fn a_top_n_reads_the_likeliest_row_group_and_gives_only_its_winners() {
    let folder = four_files();
    check(&folder, &format!("{ALL} | sort n desc | take 2 | project name"), "name / k1199999 / k1199998", 1, 2);
    check(&folder, &format!("{ALL} | max_by name | project n"), "n / 199999", 1, 1);
    check(&folder, &format!("{ALL} | filter contains(name, '149999') | take 1 by n | project n"), "n / 149999", 3, 1);
}

#[test]
fn footers_answer_count_min_and_max() {
    let program = format!("{ALL} | aggregate c = count(), d = count(name), a = min(n), b = max(name)");
    check(&four_files(), &program, "c,d,a,b / 200000,200000,0,k1199999", 0, 0);
}

#[test]
fn a_join_skips_row_groups_by_keys_of_any_type() {
    let (folder, few) = (four_files(), "let few = from rows([{name: 'k1050001', n: 50001}]);");
    check(&folder, &format!("{few} {ALL} | semi_join few on name | project n"), "n / 50001", 1, 2000);
    check(&folder, &format!("{few} {ALL} | join few on name, n | project n"), "n / 50001", 1, 1);
    let grouped = format!("{few} {ALL} | group_by n | aggregate count() | semi_join few on n");
    check(&folder, &grouped, "n,count / 50001,1", 1, 1);
}

#[test]
fn a_join_that_spills_still_gives_its_keys() {
    let folder = four_files();
    let program = format!("let keys = from range(100_000) | each t = 'x' + string(n * n); {ALL} | join keys on n");
    let program = format!("{program} | aggregate c = count(), d = count(t)");
    folder.run_with(&program, &["--memory-limit", "2MB"]).has_rows("c,d / 100000,100000");
    assert_eq!(scan(&folder, &program, &["--memory-limit", "2MB"])["row_groups_skipped"], 2);
}

#[test]
fn a_shared_scan_skips_what_no_reader_wants() {
    let first = format!("let all = {ALL} | project n; let early = from all | filter n == 3;");
    let program = format!("{first} from all | filter n == 199_000 | merge early | sort n");
    check(&four_files(), &program, "n / 3 / 199000", 2, 50_000);
}

#[test]
fn the_page_index_skips_pages_and_the_counts_of_processes_add_up() {
    let (folder, program) = (four_files(), format!("{ALL} | filter n == 75_000"));
    for flags in [&[][..], &["--processes", "2"]] {
        let scan = scan(&folder, &program, flags);
        let (read, skipped) = (scan["rows_read"].as_u64().unwrap(), scan["rows_skipped"].as_u64().unwrap());
        assert!(read < 25_000 && read + skipped == 200_000, "{scan}");
    }
    assert!(folder.trq(&["explain", "--analyze", "-e", &program]).text().contains("; skipped 3 row groups, "));
}

#[test]
fn a_join_s_keys_leave_no_part_of_a_group() {
    let folder = Folder::new();
    // The key 0 is in both row groups, and its values in the second add up to 0.
    let keys = "k = if n < 131072 then -(n % 5000) else n - 131072, x = if n == 131072 then 0 else 1";
    folder.run(&format!("from range(132072) | map {keys} | into parquet('a.parquet')")).exits(0, &[]);
    let ratios = "from parquet('a.parquet') | group_by k | aggregate r = 100 // sum(x)";
    let program = format!("{ratios} | join (from range(1, 900) | map k = n) on k | aggregate count(), sum(r)");
    folder.run(&program).has_rows("count,sum_r / 899,89900");
}

#[test]
fn the_values_of_sorted_row_groups_are_counted_together() {
    let folder = Folder::new();
    for file in 0..6 {
        let program = format!("from range(500) | map c = 'c{file}' | into parquet('{file}.parquet')");
        folder.run(&program).exits(0, &[]);
    }
    let plan = folder.trq(&["explain", "-e", "from parquet('*.parquet') | filter c == 'c3'"]);
    let filter = plan.text().lines().find(|line| line.trim_start().starts_with("filter")).unwrap().to_owned();
    assert!(filter.contains("~500 rows"), "{filter}");
}

#[test]
fn a_row_group_that_threads_share_keeps_its_order_and_counts_once() {
    let folder = Folder::new();
    folder.run("from range(131_072) | each k = n % 1000 | into parquet('one.parquet')").exits(0, &[]);
    let program = "from parquet('one.parquet') | filter k == 535 and n > 64_000 and n < 67_000 | project n";
    folder.run_with(program, &["--threads", "4"]).has_rows("n / 64535 / 65535 / 66535");
    let scan = scan(&folder, program, &["--threads", "4"]);
    assert_eq!(scan["rows_read"].as_u64().unwrap() + scan["rows_skipped"].as_u64().unwrap(), 131_072, "{scan}");
    assert_eq!(scan["row_groups_read"], 1, "{scan}");

    let in_second_half = "from parquet('one.parquet') | filter n == 130_000";
    let scan = self::scan(&folder, in_second_half, &["--threads", "4"]);
    assert_eq!((&scan["row_groups_read"], &scan["row_groups_skipped"]), (&1.into(), &0.into()), "{scan}");
}
