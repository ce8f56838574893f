//! Functions, combiners and partitioners written in Rust.

use std::sync::Arc;

use trq::ErrorKind::{Program, Run};
use trq::arrow::array::{Array, ArrayRef, AsArray, Float64Array, Int64Array, StringArray, StructArray};
use trq::arrow::compute::binary;
use trq::arrow::compute::kernels::numeric::{add, div};
use trq::arrow::datatypes::DataType::{self, Float64, Int8, Int64, UInt32, Utf8};
use trq::arrow::datatypes::{Field, Int64Type, UInt32Type};
use trq::{BoxError, Combiner, Engine};

use super::{formatted, gives, is_error, run};
use crate::support::Folder;

type Computed = Result<ArrayRef, BoxError>;

fn ints(array: &ArrayRef) -> &Int64Array {
    assert_eq!(array.null_count(), 0);
    array.as_primitive()
}

fn same(arguments: &[ArrayRef]) -> Computed {
    Ok(arguments[0].clone())
}

fn halve(arguments: &[ArrayRef]) -> Computed {
    let half = |n: i64| if n % 2 == 0 { Ok(n / 2) } else { Err(format!("{n} is odd")) };
    Ok(Arc::new(ints(&arguments[0]).try_unary::<_, Int64Type, _>(half)?))
}

/// Its accumulator is a record, and it has a `finish`.
struct Mean;

fn sum_and_count(sums: ArrayRef, counts: ArrayRef) -> ArrayRef {
    Arc::new(StructArray::try_from(vec![("sum", sums), ("count", counts)]).unwrap())
}

impl Combiner for Mean {
    fn zero(&self) -> ArrayRef {
        sum_and_count(Arc::new(Float64Array::from(vec![0.0])), Arc::new(Float64Array::from(vec![0.0])))
    }

    fn init(&self, arguments: &[ArrayRef]) -> Computed {
        Ok(sum_and_count(arguments[0].clone(), Arc::new(Float64Array::from_value(1.0, arguments[0].len()))))
    }

    fn combine(&self, a: &ArrayRef, b: &ArrayRef) -> Computed {
        let part = |position| add(a.as_struct().column(position), b.as_struct().column(position));
        Ok(sum_and_count(part(0)?, part(1)?))
    }

    fn finish(&self, accumulators: &ArrayRef) -> Computed {
        Ok(div(accumulators.as_struct().column(0), accumulators.as_struct().column(1))?)
    }
}

/// A combiner of ints, from its `zero` and its `combine`.
struct Fold(Vec<Option<i64>>, fn(i64, i64) -> i64);

impl Combiner for Fold {
    fn zero(&self) -> ArrayRef {
        Arc::new(Int64Array::from(self.0.clone()))
    }

    fn init(&self, arguments: &[ArrayRef]) -> Computed {
        same(arguments)
    }

    fn combine(&self, a: &ArrayRef, b: &ArrayRef) -> Computed {
        Ok(Arc::new(binary::<_, _, _, Int64Type>(ints(a), ints(b), self.1)?))
    }
}

fn engine() -> Engine {
    Engine::new()
        .function("halve", &[Int64], Int64, halve)
        .function("byte", &[Int8], Int8, same)
        .function("real", &[Float64], Float64, same)
        .function("answer", &[], Int64, |_| Ok(Arc::new(Int64Array::from(vec![42]))))
        .function("invert", &[Int64], Int64, |it| Ok(Arc::new(ints(&it[0]).unary::<_, Int64Type>(|n| 12 / n))))
        .combiner("mean", &[Float64], Float64, Mean)
        .combiner("lowest", &[Int64], Int64, Fold(vec![None], i64::min))
        .partitioner("from_last", &[UInt32], |it, count| {
            Ok(it[0].as_primitive::<UInt32Type>().unary(|n| count - 1 - n))
        })
}

#[test]
fn a_function_works_as_a_built_in_one_does() {
    gives(
        &engine(),
        &[
            ("from rows([{n: 4}, {n: null}, {n: 6}]) | map halve(n)", "2 /  / 3"),
            ("from range(1) | map a = halve(null), b = halve(8), c = answer(), d = real(n + 1)", ",4,42,1.0"),
            ("from range(5) | map try(halve(n))", "0 /  / 1 /  / 2"),
            ("from rows([{n: null}, {n: 3}, {n: 2}]) | map try(halve(n)) ?? -1", "-1 / -1 / 1"),
            ("from range(4) | map if n % 2 == 0 then halve(n) else 9", "0 / 9 / 1 / 9"),
            ("from range(5) | filter halve(n) > 0 and n % 2 == 0", "2 / 4"),
            ("from range(3) | filter invert(n) > 6 and n != 0", "1"),
            ("from range(20000) | aggregate count(try(halve(n * (n % 1000 // 999))))", "19980"),
            ("from range(126, 130) | map try(byte(n))", "126 / 127 /  / "),
            ("fn quarter(x) = halve(halve(x)); from range(8, 9) | map quarter(n)", "2"),
            ("reducer r(x) { init = 0, reduce(a) = a + (try(halve(x)) ?? 10) }; from range(3) | aggregate r(n)", "11"),
            ("from range(halve(4))", "0 / 1"),
        ],
    );
}

#[test]
fn the_optimizer_adds_no_failure_of_a_function() {
    gives(
        &engine(),
        &[
            ("from range(2) | map if n < 5 then n else halve(1)", "0 / 1"),
            ("let even = from rows([{n: 2}]); from range(4) | join even on n | filter halve(n) == 1", "2"),
            ("let two = from rows([{n: 2}]); from range(4) | join two on n | filter try(invert(n)) == 6", "2"),
        ],
    );
    let plan = engine().compile("from range(9) | filter n > halve(4) | map halve(n)").unwrap().explain().unwrap();
    assert!(plan.contains("filter n > 2") && plan.contains("halve(n)"), "{plan}");
}

#[test]
fn registered_names_hide_built_in_ones_and_a_programs_own_hide_them() {
    let engine = engine().function("abs", &[Int64], Int64, same).function("sum", &[Int64], Int64, same);
    gives(
        &engine,
        &[("from range(-1, 0) | map abs(n) + sum(n)", "-2"), ("fn halve(x) = x; from range(1, 2) | map halve(n)", "1")],
    );
}

#[test]
fn lists_and_strings_arrive_in_the_declared_layout() {
    let texts = DataType::List(Arc::new(Field::new_list_field(Utf8, true)));
    let engine = Engine::new().function("again", std::slice::from_ref(&texts), texts.clone(), |it| {
        assert_eq!(it[0].as_list::<i32>().values().data_type(), &Utf8);
        same(it)
    });
    gives(&engine, &[(r#"from rows([{s: "a b"}, {s: null}, {s: ""}]) | map again(split(s))"#, "[a, b] /  / []")]);
}

#[test]
fn calls_are_checked_by_the_compiler() {
    for (program, message) in [
        ("from range(1) | map halve(1.5)", "`halve` needs an int here, but this is float"),
        ("from range(1) | map halve(n, n)", "`halve` takes 1 argument, but is given 2"),
        ("from range(1) | map halfe(n)", "did you mean `halve`?"),
        ("from range(1) | map mean(n)", "`mean` is an aggregate"),
        (r#"from range(1) | aggregate mean("a")"#, "`mean` needs a float here"),
        ("from range(1) | partition from_last(n) + 1", "`from_last` is a partitioner"),
        ("from range(1) | partition from_last(n, 2)", "`from_last` takes 1 argument"),
    ] {
        is_error(engine().compile(program), Program, &[message]);
    }
}

#[test]
fn a_wrong_registration_is_refused() {
    for (engine, message) in [
        (Engine::new().function("f", &[DataType::Binary], Int64, same), "trq has no type for Binary"),
        (Engine::new().function("f", &[DataType::Float32], Float64, same), "use Float64"),
        (Engine::new().combiner("f", &[Int64], Int64, Fold(vec![], i64::min)), "of length 1"),
    ] {
        is_error(engine.compile("from range(1)"), Program, &["cannot register `f`", message]);
    }
}

#[test]
fn an_error_shows_the_first_row_that_caused_it() {
    let failed = run(&engine(), "from rows([{n: 2}, {n: null}, {n: 7}, {n: 9}]) | map halve(n)");
    is_error(failed, Run, &["error: 7 is odd: halve(7)", "^^^^^^^^", "try"]);
    is_error(run(&engine(), "from range(200) | map byte(n)"), Run, &["does not fit Int8: byte(128)"]);
}

#[test]
fn try_does_not_forgive_a_defect() {
    let engine = engine()
        .function("short", &[Int64], Int64, |it| Ok(it[0].slice(0, 1)))
        .function("text", &[Int64], Int64, |it| Ok(Arc::new(StringArray::from(vec!["1"; it[0].len()]))))
        .function("shy", &[Int64], Int64, |it| if it[0].len() > 1 { panic!("too many") } else { same(it) })
        .combiner("broken", &[Int64], Int64, Fold(vec![Some(0)], |_, _| panic!("no luck")));
    for (program, parts) in [
        ("from range(3) | map try(short(n))", &["`short` gave an array of length 1 for 3 rows"][..]),
        ("from range(3) | map try(text(n))", &["`text` gave Utf8, but must give Int64"]),
        ("from range(3) | map try(shy(n))", &["`shy` panicked", "too many"]),
        ("from range(-3, 3) | map try(invert(n))", &["`invert` panicked at tests", "divide by zero", "invert(0)"]),
        ("reducer r(x) { init = 0, reduce(a) = try(invert(x)) }; from range(3) | aggregate r(n)", &["panicked"]),
        ("from range(3) | aggregate broken(n)", &["`broken.combine` panicked", "no luck"]),
    ] {
        is_error(run(&engine, program), Run, parts);
    }
}

#[test]
fn a_combiner_skips_nulls_and_is_split() {
    let grouped = "from range(30000) | parallelism_hint 3 | group_by k = n % 2 | aggregate mean(n), lowest(n) | sort k";
    gives(
        &engine(),
        &[
            (grouped, "0,14999.0,0 / 1,15000.0,1"),
            ("from rows([{n: null}, {n: 5}, {n: null}, {n: 2}]) | aggregate mean(n), lowest(n)", "3.5,2"),
            ("from range(0) | aggregate mean(n), lowest(n)", "NaN,"),
            ("from range(3, 5) | parallelism_hint 4 | aggregate lowest(n)", "3"),
        ],
    );
    let plan = engine().compile(grouped).unwrap().explain().unwrap();
    assert!(plan.contains("partial aggregate by k · mean(n), lowest(n)"), "{plan}");
}

#[test]
fn a_combiner_goes_on_from_a_state_in_the_next_run() {
    let folder = Folder::new();
    let program = "param end: int; param db; state means = sqlite($db);
        from range($end) | group_by k = n % 2 | persistent_aggregate mean(n), lowest(n) into means;
        query of(k: int) = from means | filter k == $k";
    for (end, answer) in [(4, "1,2.0,1"), (10, "1,5.0,1")] {
        let engine = engine().param("db", folder.path().join("means.db").display()).param("end", end);
        assert_eq!(run(&engine, program).unwrap(), "");
        assert_eq!(formatted(&engine.query(program, "of", &["1"]).unwrap()), answer);
    }
}

#[test]
fn a_combiner_works_in_windows() {
    let timed = "from rows([{n: 1}, {n: 2}, {n: 30}, {n: 31}], batch: 1) | each at = from_unix(n)";
    let results = "aggregate m = mean(n), low = lowest(n) | sort window_end | project m, low";
    gives(
        &engine(),
        &[
            (&format!("from range(6, batch: 3) | window sliding(4, 2) | {results}"), "0.5,0 / 1.5,0 / 3.5,2 / 4.5,4"),
            (&format!("{timed} | window session(5s, on: at) | {results}"), "1.5,1 / 30.5,30"),
        ],
    );
}

#[test]
fn a_combiners_open_windows_wait_for_the_next_run() {
    let folder = Folder::new();
    let program = "param end: int; param db; checkpoint sqlite($db);
        from range($end) | window tumbling(4) | aggregate m = mean(n) | project m";
    for (end, rows) in [(6, "1.5"), (8, "5.5")] {
        let engine = engine().param("db", folder.path().join("windows.db").display()).param("end", end);
        assert_eq!(run(&engine, program).unwrap(), rows);
    }
}

#[test]
fn a_partitioner_knows_the_next_stages_partitions() {
    let program =
        "from range(3) | parallelism_hint 2 | partition from_last(n) | parallelism_hint 5 | each p = partition_index()";
    gives(&engine(), &[(program, "2,2 / 1,3 / 0,4")]);
    is_error(run(&engine(), "from rows([{n: 0}, {n: null}]) | partition from_last(n)"), Run, &["partition is null"]);
}
