//! `trq test`.

use crate::support::{Folder, files_under};

const PROGRAM: &str = r#"
    param least: int;
    param password: string;
    checkpoint redis($password);
    state totals = postgres(env("NO_SUCH_URL"));
    state names = sqlite("names.db", key: {city: string}, value: {name: string});
    let orders = from kafka(env("NO_SUCH_BROKERS"), "orders", schema: {n: float}) | filter n >= $least;
    from orders | group_by city | persistent_aggregate third = sum(n) / 3 into totals;
    from orders | state_query names by city | map name, at = now() | into csv("out/names.csv");
    test small(orders: csv("fixtures/o.csv"), names: rows([{city: "b", name: "Bern"}]), least: 2);
"#;

fn project() -> Folder {
    Folder::with(&[
        ("app/p.trq", PROGRAM),
        ("app/fixtures/o.csv", "city,n\nb,2\na,1\na,7\n"),
        ("other.trq", "not right"),
    ])
}

fn snapshot_of(program: &str) -> String {
    let folder = Folder::with(&[("p.trq", program)]);
    folder.trq(&["test", "--update"]).text();
    folder.read("p.t.snap")
}

#[test]
fn a_test_opens_nothing_and_its_snapshot_is_readable() {
    let folder = project();
    folder.trq(&["test"]).exits(1, &["has no snapshot", "--update", "+state totals"]);
    folder.trq(&["test", "--update"]).has_rows("updated  app/p.trq small / 1 test: 1 updated");
    folder.trq(&["test", "app"]).has_rows("ok       app/p.trq small / 1 test: 1 passed");
    assert_eq!(files_under(folder.path()), ["app/fixtures/o.csv", "app/p.small.snap", "app/p.trq", "other.trq"]);
    let snapshot = folder.read("app/p.small.snap");
    for part in [
        "{\"name\":\"Bern\",\"at\":\"2000-01-01T00:00:00Z\"}\n  {\"name\":null,",
        "{\"city\":\"a\",\"third\":2.333333333}\n  {\"city\":\"b\",\"third\":0.6666666667}\n",
    ] {
        assert!(snapshot.contains(part), "{snapshot}");
    }
    assert!(!snapshot.contains('~') && !snapshot.contains("fixtures"), "{snapshot}");
}

#[test]
fn other_rows_or_another_plan_fail_with_a_diff() {
    let folder = project();
    folder.trq(&["test", "--update"]).text();
    folder.write("app/p.small.snap", folder.read("app/p.small.snap").replace('\n', "\r\n"));
    folder.trq(&["test"]).text();
    folder.write("app/p.trq", PROGRAM.replace("n >= $least", "n + 0 >= $least"));
    folder.trq(&["test"]).exits(1, &["n + 0", "--update"]);
    folder.write("app/p.trq", PROGRAM);
    folder.write("app/fixtures/o.csv", "city,n\nb,3\n");
    folder.trq(&["test"]).exits(1, &["-  {\"city\":\"a\"", "+  {\"city\":\"b\",\"third\":1.0}"]);
}

#[test]
fn only_rows_in_an_open_order_are_sorted() {
    let start = "test t(); from rows([{k: 3}, {k: 1}, {k: 2}])";
    assert!(snapshot_of(start).ends_with("{\"k\":3}\n  {\"k\":1}\n  {\"k\":2}\n"));
    assert!(snapshot_of(&format!("{start} | distinct")).ends_with("{\"k\":1}\n  {\"k\":2}\n  {\"k\":3}\n"));
    assert!(
        snapshot_of(&format!("{start} | distinct | sort k desc")).ends_with("{\"k\":3}\n  {\"k\":2}\n  {\"k\":1}\n")
    );
}

#[test]
fn batches_are_marked_only_where_they_matter() {
    let start = "test t(); from batches([[{k: 1}], [{k: 2}]])";
    assert!(!snapshot_of(start).contains("# batch"));
    assert!(
        snapshot_of(&format!("{start} | aggregate sum(k)"))
            .ends_with("# batch 1\n  {\"sum_k\":1}\n  # batch 2\n  {\"sum_k\":2}\n")
    );
}

#[test]
fn rows_that_depend_on_what_may_not_matter_fail() {
    let program = "
        combiner wrong(x) { init = x, combine(a, b) = a - b, zero = 0 };
        state s = memory();
        from range(9) | persistent_aggregate wrong(n) into s;
        test t();";
    Folder::with(&[("p.trq", program)]).trq(&["test", "--update"]).exits(1, &["gives other rows"]);
}

#[test]
fn a_wrong_test_is_explained_and_a_run_ignores_it() {
    for (test, status, part) in [
        ("test t(order: rows([]))", 2, "did you mean `orders`"),
        ("test t(orders: 3)", 2, "is a source"),
        ("test t(least: 'a')", 2, "is of type int"),
        ("test t(); test t()", 2, "two tests are called"),
        ("test t(orders: kafka('nowhere', 'a'))", 1, "needs a stand-in"),
        ("", 1, "there are no tests"),
    ] {
        let program = format!("param least = 1; let orders = from range(2); from orders | filter n >= $least; {test}");
        let folder = Folder::with(&[("p.trq", &program)]);
        folder.trq(&["test", "p.trq", "--update"]).exits(status, &[part]);
        folder.trq(&["run", "p.trq"]).has_rows("n / 1");
    }
}

#[test]
fn a_program_that_runs_in_its_own_folder_is_tested_from_any() {
    let folder = Folder::with(&[
        ("app/p.trq", "from csv('a.csv'); test t();"),
        ("app/a.csv", "n\n1\n"),
        ("b.trq", "from range(1); test t();"),
    ]);
    folder.trq(&["test", "--update"]).text();
    assert_eq!(folder.names("."), ["app", "b.t.snap", "b.trq"]);
    assert!(folder.read("app/p.t.snap").contains("scan csv \"a.csv\""));
}
