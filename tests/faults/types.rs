//! Fields whose first rows do not settle their type: those with only nulls, times too fine for a timestamp, and local times.

use std::fs;

use crate::background::Running;
use crate::support::Folder;

/// More rows than any sample, with nothing in `refund`, and then these.
fn late_csv(last_rows: &str) -> String {
    format!("id,refund,note\n{}{last_rows}", format!("1,,{}\n", "x".repeat(400)).repeat(1500))
}

fn late_json(blank: &str, last_rows: &str) -> String {
    format!("{}{last_rows}", format!("{{\"id\":1,{blank},\"note\":\"{}\"}}\n", "x".repeat(400)).repeat(3000))
}

fn read_if_there(folder: &Folder, name: &str) -> String {
    fs::read_to_string(folder.path().join(name)).unwrap_or_default()
}

#[test]
fn a_field_with_only_nulls_fits_any_use() {
    let folder =
        Folder::with(&[("empty.csv", "k,x\n"), ("a.csv", "k,x\n1,\n2,NA\n"), ("a.jsonl", r#"{"k":1,"x":null}"#)]);
    folder.prints(&[
        ("from csv('empty.csv') | aggregate s = sum(x), n = count()", "s,n / 0,0"),
        ("from csv('empty.csv') | window tumbling(1h, on: x) | aggregate n = count() | aggregate n = count()", "n / 0"),
        ("table t by k = from csv('empty.csv'); from range(1) | state_query t by n", "n,x / 0,"),
        ("let e = from csv('empty.csv'); from rows([{k: 1, x: 2.5}]) | merge e", "k,x / 1,2.5"),
        ("let e = from csv('empty.csv'); from rows([{k: 1}]) | left_join e on k == k", "k,x / 1,"),
    ]);
    for source in ["csv('a.csv')", "jsonl('a.jsonl')"] {
        let uses = "a = x * 2, b = x > 1.5, c = x == 'y', d = upper(x), e = year(x), f = x.part, g = x ?? 7";
        folder.prints(&[(&format!("from {source} | filter k == 1 | map {uses}"), "a,b,c,d,e,f,g / ,,,,,,7")]);
    }
}

#[test]
fn a_field_takes_its_type_from_a_value_past_the_sample() {
    let folder = Folder::new();
    folder.write("a.csv", late_csv("2,9,x\n3,120,x\n"));
    folder.write(
        "a.jsonl",
        late_json(r#""r":{"n":null},"l":[]"#, "{\"r\":{\"n\":9},\"l\":[9]}\n{\"r\":{\"n\":120},\"l\":[120]}\n"),
    );
    folder.prints(&[
        ("from csv('a.csv') | aggregate m = max(refund)", "m / 120"),
        ("from csv('a.csv', rejects: discard()) | filter refund > 10 | project id", "id / 3"),
        ("from csv('a.csv', batch: 100) | filter id == 2 | into jsonl('-')", r#"{"id":2,"refund":9,"note":"x"}"#),
        ("from jsonl('a.jsonl') | aggregate m = max(r.n), n = max(l[0])", "m,n / 120,120"),
    ]);
    folder.run_with("from csv('a.csv') | aggregate m = max(refund)", &["--processes", "2"]).has_rows("m / 120");
}

#[test]
fn a_pipe_cannot_be_resampled_so_its_blank_field_is_a_string_or_stops_the_run() {
    let (folder, input) = (Folder::new(), late_csv("2,9,x\n"));
    folder.pipe(input.as_bytes(), "from csv('-') | filter id == 2").has_rows("id,refund,note / 2,9,x");
    for path in ["-", "/dev/stdin"] {
        let outcome =
            folder.pipe(input.as_bytes(), &format!("from csv('{path}') | aggregate n = count(), m = max(refund)"));
        outcome.has_rows("n,m / 1501,9");
        outcome.exits(0, &["field refund has had only nulls so far, and is read as a string"]);
    }
    let outcome = folder.pipe(input.as_bytes(), "from csv('-') | aggregate sum(refund)");
    outcome.exits(1, &["follows rows that had only nulls", "schema: {refund: int}"]);
}

#[test]
fn a_later_run_gives_a_field_its_type() {
    let csv = ["k,x\n1,\n", "k,x\n1,\n2,9\n3,120\n"];
    let json = ["{\"k\":1,\"x\":null}\n", "{\"k\":1,\"x\":null}\n{\"k\":2,\"x\":9}\n{\"k\":3,\"x\":120}\n"];
    for (format, [first, grown]) in [("csv", csv), ("jsonl", json)] {
        let folder = Folder::with(&[("in/a", first)]);
        let program = format!(
            "checkpoint sqlite('c.db'); state s = memory();
             from {format}('in', rejects: discard()) | persistent_aggregate total = sum(x) into s | project total"
        );
        folder.run(&program).has_rows("total / 0");
        folder.write("in/a", grown);
        folder.run(&program).has_rows("total / 129");
    }
}

#[test]
fn saved_totals_of_only_nulls_go_on_with_floats() {
    let persisted = "group_by k | persistent_aggregate total = sum(x), mean = avg(x), n = count() into s";
    let windowed = "window tumbling(1h, on: from_unix(k)) | aggregate total = sum(x), mean = avg(x), n = count()";
    for (state, steps) in [("memory()", persisted), ("sqlite('s.db')", persisted), ("memory()", windowed)] {
        let folder = Folder::with(&[("in/a.csv", "k,x\n1,\n")]);
        let state = if steps == persisted { format!("state s = {state};") } else { String::new() };
        let program = format!("checkpoint sqlite('c.db'); {state} from csv('in') | {steps} | project total, mean, n");
        folder.run(&program).exits(0, &[]);
        folder.write("in/b.csv", "k,x\n1,2.5\n");
        folder.run_with(&program, &["--drain"]).has_rows("total,mean,n / 2.5,2.5,2");
    }
}

#[test]
fn a_followed_run_goes_on_from_its_checkpoint_at_a_first_value() {
    let folder = Folder::with(&[("in/a.csv", "k,x\n1,\n")]);
    let program = "checkpoint sqlite('c.db'); from csv('in', follow: true) | into jsonl('out.jsonl')";
    let mut run = Running::start(&folder, program, &[]);
    run.reaches(r#"{"k":1,"x":null}"#, || read_if_there(&folder, "out.jsonl"));
    folder.write("in/b.csv", "k,x\n2,\n3,2.5\n");
    run.reaches(r#"{"k":1,"x":null} / {"k":2,"x":null} / {"k":3,"x":2.5}"#, || read_if_there(&folder, "out.jsonl"));
    run.stop();
}

#[test]
fn a_blank_field_in_a_state_or_a_typed_sink_is_a_string() {
    let folder = Folder::with(&[("in/a.csv", "k,x,y\n1,,\n")]);
    let program = "checkpoint sqlite('c.db'); state s = memory();
                   from csv('in') | persistent_aggregate m = max(x), t = sum(y) into s | into jsonl('-')";
    folder.run(program).has_rows(r#"{"m":null,"t":0}"#);
    folder.run("from csv('in') | into parquet('a.parquet')").exits(0, &[]);
    folder.run("from csv('in') | map x | filter x is not null | into lines('a.txt')").exits(0, &[]);
    folder.write("in/b.csv", "k,x,y\n2,007,5\n");
    folder.run(program).has_rows(r#"{"m":"007","t":5}"#);
    assert!(folder.trq(&["check", "-e", "from parquet('a.parquet')"]).text().contains("x: string"));
}

#[test]
fn a_program_that_needs_a_former_type_gets_it() {
    let folder = Folder::with(&[("in/a.csv", "x,y\n,\n")]);
    folder.write("late.csv", late_csv("2,9,x\n"));
    let program = "from csv('late.csv') | filter refund == '9' | map n = length(refund)";
    folder.prints(&[(program, "n / 1")]);
    folder.run_with(program, &["--processes", "2"]).has_rows("n / 1");

    let program = "checkpoint sqlite('c.db'); from csv('in') | map x = x ?? 'none', y = (y ?? 0) + 1";
    folder.run(program).has_rows("x,y / none,1");
    folder.write("in/b.csv", "x,y\n5,5\n");
    folder.run(program).has_rows("x,y / 5,6");
}

#[test]
fn fine_times_stay_text_and_are_read_as_times_where_they_are_used_so() {
    let (early, late) = ("2024-03-05T09:30:00.000000001+02:00", "2024-03-05T08:00:00.000000002Z");
    let folder = Folder::new();
    folder.write("a.csv", format!("id,at\n1,{early}\n2,{late}\n"));
    folder.write("a.jsonl", format!("{{\"id\":1,\"at\":\"{early}\"}}\n{{\"id\":2,\"at\":\"{late}\"}}\n"));
    for source in ["csv('a.csv')", "jsonl('a.jsonl')"] {
        for (steps, rows) in [
            ("project at", &format!("at / {early} / {late}")[..]),
            ("filter at > '2024-03-05 07:45:00' | project id", "id / 2"),
            ("rename t = at | filter t < timestamp('2024-03-05 07:45:00') | project id", "id / 1"),
            ("filter at in ['2024-03-05T08:00:00.000000002Z', '2024-03-05T07:30:00Z'] | project id", "id / 2"),
            ("map h = hour(at), n = length(at), s = (at - date('2024-03-05')) / 1m", "h,n,s / 7,35,450.0 / 8,30,480.0"),
            ("window tumbling(1d, on: at) | aggregate n = count() | project n", "n / 2"),
        ] {
            folder.prints(&[(&format!("from {source} | {steps}"), rows)]);
        }
        for steps in ["sort at", "take 1 by at", "aggregate max(at)"] {
            folder.run(&format!("from {source} | {steps}")).exits(0, &["sorted as text"]);
        }
    }
    folder.prints(&[
        ("table t by id = from csv('a.csv'); from range(1, 2) | state_query t by n | map h = hour(at)", "h / 7"),
        ("let t = from rows([{at: timestamp('2024-03-05 08:00')}]); from csv('a.csv') | join t on at == at | project id", "id / 2"),
    ]);
    folder.run("from csv('a.csv', schema: {at: string}) | map h = hour(at)").exits(2, &["needs a timestamp"]);
}

#[test]
fn a_zone_places_the_times_that_had_no_offset() {
    let folder = Folder::with(&[
        ("local.csv", "at\n2024-01-15 12:00:00\n"),
        ("german.csv", "at\n15.01.2024 12:00\n"),
        ("offset.csv", "at\n2024-01-15T03:00:00Z\n"),
        ("mixed.csv", "at\n2024-01-15T03:00:00Z\n2024-01-15 12:00:00\n"),
        ("local.jsonl", r#"{"r":{"at":"2024-01-15T12:00:00"}}"#),
    ]);
    let placed = "map t = timestamp(at, zone: 'Asia/Tokyo') | distinct";
    for source in [
        "csv('local.csv')",
        "csv('local.csv', schema: {at: timestamp})",
        "csv('german.csv')",
        "csv('offset.csv')",
        "csv('mixed.csv')",
        "csv(['local.csv', 'offset.csv'])",
        "jsonl('local.jsonl') | map at = r.at",
    ] {
        folder.prints(&[(&format!("from {source} | {placed}"), "t / 2024-01-15T03:00:00Z")]);
    }
    folder.run(&format!("from range(1) | map at = from_unix(n) | {placed}")).exits(0, &["`zone:` changes nothing"]);

    let program = format!("checkpoint sqlite('c.db'); from csv('local.csv') | {placed}");
    folder.run(&program).has_rows("t / 2024-01-15T03:00:00Z");
    folder.write("local.csv", "at\n2024-01-15 12:00:00\n2024-01-16 12:00:00\n");
    folder.run(&program).has_rows("t / 2024-01-16T03:00:00Z");
}

#[test]
fn a_program_that_needs_a_column_with_marks_as_text_gets_that() {
    let folder = Folder::new();
    folder.write("a.csv", "n\n1\n#N/A\n3\n");
    folder.prints(&[
        ("from csv('a.csv') | aggregate total = sum(n)", "total / 4"),
        ("from csv('a.csv') | filter n != '#N/A' | aggregate total = sum(int(n))", "total / 4"),
    ]);
}

#[test]
fn a_first_value_or_a_new_key_is_found_wherever_the_run_will_read_it() {
    for (format, first, last, next) in [
        ("csv", "a,b\n1,\n", "2,7", "a,b\n3,\n"),
        ("jsonl", "{\"a\":1,\"b\":null}\n", "{\"a\":2,\"b\":7}\n", "{\"a\":3}\n"),
        ("jsonl", "{\"a\":1}\n", "{\"a\":2,\"b\":7}\n", "{\"a\":3}\n"),
    ] {
        let folder = Folder::with(&[("log", first)]);
        let program = format!("checkpoint sqlite('c.db'); from {format}('log', rejects: discard())");
        folder.run(&program).text();
        folder.write("log", format!("{first}{last}"));
        fs::rename(folder.path().join("log"), folder.path().join("log.1")).unwrap();
        folder.write("log", next);
        folder.run(&program).has_rows("a,b / 2,7 / 3,");
    }

    let (folder, program) = (Folder::new(), "checkpoint sqlite('c.db'); from csv('in', rejects: discard())");
    folder.write("in/1.csv", b"caf\xe9,5,\nx,6,\n");
    folder.run(program).has_rows("c1,c2,c3 / café,5, / x,6,");
    folder.write("in/2.csv", "y,,#N/A\n");
    folder.run(program).has_rows("c1,c2,c3 / y,,");
    folder.write("in/1.csv", b"caf\xe9,5,\nx,6,\nth\xc3\xa9,7,\nn\xe9,8,9\n");
    folder.run(&format!("{program} | map n = c3 + 1")).has_rows("n / 10");

    let folder = Folder::with(&[("in/1.csv", "a,5,\nb,6,\n")]);
    folder.run(program).text();
    folder.write("in/2.csv", "c,,x\n");
    folder.run(program).has_rows("c1,c2,c3 / c,,x");
}

#[test]
fn a_new_key_has_the_common_type_of_appended_rows_and_new_files() {
    let (folder, program) = (Folder::with(&[("in/1", "{\"a\":1}\n")]), "checkpoint sqlite('c.db'); from jsonl('in')");
    folder.run(program).has_rows("a / 1");
    folder.write("in/1", "{\"a\":1}\n{\"a\":2,\"b\":null,\"c\":1}\n");
    folder.write("in/2", "{\"a\":3,\"b\":5,\"c\":2.5}\n");
    folder.run(program).has_rows("a,b,c / 2,,1.0 / 3,5,2.5");
}

#[test]
fn marks_and_empty_quotes_in_the_sample_do_not_make_later_numbers_text() {
    for (blank, last_rows) in [("#N/A", "2,9,x\n3,120,x\n"), ("\"\"", "2,\"9\",x\n3,\"120\",x\n")] {
        let folder = Folder::new();
        folder.write("a.csv", late_csv(last_rows).replace(",,", &format!(",{blank},")));
        folder.write("only.csv", late_csv("").replace(",,", &format!(",{blank},")));
        folder.prints(&[
            ("from csv('a.csv') | aggregate m = max(refund)", "m / 120"),
            ("from csv('only.csv') | aggregate n = count(refund)", "n / 1500"),
        ]);
        folder.run("checkpoint sqlite('c.db'); from csv('a.csv') | aggregate m = max(refund)").has_rows("m / 120");
    }
}

#[test]
fn a_program_that_needs_a_former_spelling_or_header_gets_that() {
    let folder = Folder::with(&[
        ("comma.csv", "k;rate\na;,5\nb;1,25\n"),
        ("padded.csv", "k, n\n1, \"5\"\n"),
        ("in/1.csv", "name,08:00\nbob,08:05\n"),
    ]);
    folder.prints(&[
        ("from csv('comma.csv') | map x = float(replace(rate, ',', '.'))", "x / 0.5 / 1.25"),
        ("from csv('padded.csv') | map x = int(replace(n, '\"', ''))", "x / 5"),
    ]);
    folder.run("checkpoint sqlite('c.db'); from csv('in') | project name").has_rows("name / bob");
    folder.write("in/2.csv", "name,08:00\nann,08:10\n");
    folder.run("checkpoint sqlite('c.db'); from csv('in')").has_rows("name,\"08:00\" / ann,08:10");
}

#[test]
fn an_unfinished_row_gives_a_field_its_type_when_it_is_drained() {
    let program = "checkpoint sqlite('c.db'); from csv('a.csv') | map n = b + 1";
    for flags in [&["--drain"][..], &["--drain", "--processes", "2"]] {
        let folder = Folder::with(&[("a.csv", "a,b\n1,\n2,5")]);
        folder.run_with(&format!("{program} | aggregate s = sum(n)"), flags).has_rows("s / 6");
    }
    let folder = Folder::with(&[("a.csv", "a,b\n1,\n2,5")]);
    folder.run(program).text();
    folder.run_with(program, &["--drain"]).has_rows("n / 6");
}

#[test]
fn a_saved_maximum_beside_a_total_of_only_nulls_goes_on_with_numbers() {
    let folder = Folder::with(&[("a.csv", "k,x\n1,\n")]);
    let program = "state s = sqlite('c.db'); from csv('a.csv') | persistent_aggregate m = max(x), t = sum(x) into s | project m, t";
    folder.run(program).text();
    folder.write("a.csv", "k,x\n1,\n2,9\n3,120\n");
    folder.run(program).has_rows("m,t / 120,129");
}
