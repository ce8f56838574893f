//! Statements, sources without files, and the operators that do not aggregate.

use crate::support::{Folder, prints, prints_after};

const PETS: &str = r#"from rows([
    {name: "Rex", kind: "dog", age: 7}, {name: "Tom", kind: "cat", age: 3}, {name: "Pip", kind: "dog", age: null},
    {name: "Ace", kind: "dog", age: 3}, {name: "Mia", kind: "cat", age: 7},
])"#;

#[test]
fn sources_and_their_batches() {
    prints(&[
        ("from range(3)", "n / 0 / 1 / 2"),
        ("from range(-2, 1)", "n / -2 / -1 / 0"),
        ("from range(5, 2)", "n"),
        ("from rows([{a: 1, b: null}, {b: true, a: 2.5}])", "a,b / 1.0, / 2.5,true"),
        ("from range(5, batch: 2) | each t = txid()", "n,t / 0,1 / 1,1 / 2,2 / 3,2 / 4,3"),
        ("from range(4, batch: 2) | aggregate count()", "count / 2 / 2"),
        ("from range(0, batch: 2) | aggregate count()", "count / 0"),
        ("from batches([[{a: 4}, {a: 5}], [], [{a: 6}]]) | aggregate sum(a)", "sum_a / 9 / 0 / 6"),
        ("from range(3, batch: 1) | into discard(); from range(2) | aggregate count()", "count / 2 / 0 / 0"),
    ]);
}

#[test]
fn fields_are_added_replaced_and_removed() {
    prints_after(
        "from rows([{a: 2, b: 5}])",
        &[
            ("each c = a * b, d = c + 1", "a,b,c,d / 2,5,10,11"),
            ("each a = a + b, c = a", "a,b,c / 7,5,7"),
            ("map b = a, a = b", "b,a / 2,5"),
            ("map b, c = a + 1", "b,c / 5,3"),
            ("map a * 10, b - a", "a,b / 20,3"),
            ("project b, a", "b,a / 5,2"),
            ("drop a", "b / 5"),
            ("rename b = a, a = b", "b,a / 2,5"),
            ("project B", "B / 5"),
            ("each A = 1", "a,b,A / 2,5,1"),
        ],
    );
}

#[test]
fn lists_become_rows() {
    prints_after(
        "from rows([{k: 1, l: [7, 8]}, {k: 2, l: []}, {k: 3, l: null}, {k: 4, l: [null]}])",
        &[
            ("each x in l | drop l", "k,x / 1,7 / 1,8 / 4,"),
            ("each l in l", "k,l / 1,7 / 1,8 / 4,"),
            ("flat_map x in l + [k]", "x / 7 / 8 / 1 / 2 /  / 4"),
            ("take 1 | each x in l | each y in l | project x, y", "x,y / 7,7 / 7,8 / 8,7 / 8,8"),
        ],
    );
    prints(&[
        ("from range(2) | each x, y in [{p: n + 1, q: n + 2}]", "n,x,y / 0,1,2 / 1,2,3"),
        ("from range(2) | flat_map x, y in [{p: n, q: -n}]", "x,y / 0,0 / 1,-1"),
        ("from range(4) | flat_map range(n)", "n / 0 / 0 / 1 / 0 / 1 / 2"),
        ("from rows([{a: 1, b: 2}]) | flat_map [{x: b, y: a}, {x: 0, y: 9}]", "a,b / 2,1 / 0,9"),
    ]);
}

#[test]
fn rows_are_picked_and_ordered() {
    prints_after(
        PETS,
        &[
            ("filter age > 3 | project name", "name / Rex / Mia"),
            ("filter not age > 3 | project name", "name / Tom / Ace"),
            ("sort age | project name", "name / Tom / Ace / Rex / Mia / Pip"),
            ("sort age desc | project name", "name / Rex / Mia / Tom / Ace / Pip"),
            ("sort kind, name desc | project name", "name / Tom / Mia / Rex / Pip / Ace"),
            ("take 2 | project name", "name / Rex / Tom"),
            ("take 0 | project name", "name"),
            ("take 3 by age desc | project name", "name / Rex / Mia / Tom"),
            ("min_by age | project name", "name / Tom"),
            ("max_by age | project name", "name / Rex"),
            ("max_by age, name desc | project name", "name / Mia"),
            ("project age | distinct | sort age", "age / 3 / 7 / "),
            ("group_by kind | max_by age | sort kind", "name,kind,age / Mia,cat,7 / Rex,dog,7"),
            ("group_by kind | take 1 by name | sort kind | project name", "name / Mia / Ace"),
            (
                "group_by old = age > 5 | take 1 | sort old | project name, old",
                "name,old / Tom,false / Rex,true / Pip,",
            ),
        ],
    );
}

#[test]
fn whole_batch_operators_start_afresh_in_each_batch() {
    prints_after(
        "from range(5, batch: 3)",
        &[
            ("sort n desc", "n / 2 / 1 / 0 / 4 / 3"),
            ("take 1", "n / 0 / 3"),
            ("max_by n", "n / 2 / 4"),
            ("map x = 1 | distinct", "x / 1 / 1"),
        ],
    );
}

#[test]
fn few_words_are_reserved() {
    prints(&[
        ("from rows([{from: 1, desc: 2, by: 3}]) | take 1 by desc desc, by", "from,desc,by / 1,2,3"),
        ("from rows([{`a b`: 1, größe: 2}]) # a comment\n | map x = `a b` + größe;", "x / 3"),
        ("from range(4) | parallelismHint 2 | flatMap [n, n] | partitionAggregate count()", "count / 4 / 4"),
        ("from range(4) | groupBy k = n % 2 | minBy n | partitionBy k | batchGlobal | max n", "n,k / 1,1"),
    ]);
}

#[test]
fn functions_are_typed_at_each_call() {
    prints(&[
        ("fn twice(x) = x + x; from range(2, 3) | map a = twice(n), b = twice('ho')", "a,b / 4,hoho"),
        ("fn a(x) = x + 1; fn b(n) = a(n * 2); from range(2) | map x = b(n + 1)", "x / 3 / 5"),
        ("fn upper(s) = s + '!'; from range(1) | map x = upper('a')", "x / a!"),
        ("param step = 5; fn next(x) = x + $step; from range(1) | map x = next(n)", "x / 5"),
    ]);
}

#[test]
fn params_take_their_type_from_the_program() {
    let program = "param n = 2; param who; param ids: [int] = [1]; param day: date = '2024-02-28';
        from range($n) | filter n in $ids | each who = $who + '!', next = date($day + 1d)";
    let folder = Folder::new();
    folder.run_with(program, &["-p", "who=12"]).has_rows("n,who,next / 1,12!,2024-02-29");
    let all = ["--param", "n=9", "-p", "who=a=b", "-p", "ids=[8, 9]", "-p", "day=2023-02-28"];
    folder.run_with(program, &all).has_rows("n,who,next / 8,a=b!,2023-03-01");
    folder.run(program).exits(2, &["who", "--param"]);
    folder.run_with(program, &["-p", "who=x", "-p", "n=many"]).exits(2, &["int", "many"]);
    folder.run_with(program, &["-p", "who=x", "-p", "dya=1"]).exits(2, &["dya"]);
}

#[test]
fn a_named_stream_is_computed_once_for_all_its_readers() {
    let folder = Folder::new();
    let outcome = folder.run(
        "let both = from range(2) | each x = n + 10 | peek 'seen';
         from both | project n | into csv('n.csv');
         from both | aggregate sum(x)",
    );
    outcome.has_rows("sum_x / 21");
    assert_eq!(folder.read("n.csv"), "n\n0\n1\n");
    assert_eq!(
        outcome.stderr.lines().collect::<Vec<_>>(),
        [
            r#"{"peek":"seen","txid":1,"partition":0,"row":{"n":0,"x":10}}"#,
            r#"{"peek":"seen","txid":1,"partition":0,"row":{"n":1,"x":11}}"#,
        ]
    );
}

#[test]
fn a_named_stream_that_nothing_reads_is_not_run() {
    prints(&[("let idle = from range(3, batch: 1) | each x = 1 // n; from range(2) | aggregate count()", "count / 2")]);
}
