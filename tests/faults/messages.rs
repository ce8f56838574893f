//! What a run says of a program that is likely wrong, and what it must never print or read.

use crate::background::Server;
use crate::support::{Folder, prints};

#[test]
fn a_filter_on_the_batch_stays_after_a_window() {
    prints(&[(
        "from range(4, batch: 2) | window tumbling(1m, on: from_unix(n)) | group_by k = n * 0 | aggregate c = count()
         | filter txid() == 2 | project c",
        "c / 4",
    )]);
}

#[test]
fn a_time_format_takes_every_kind_of_offset_and_a_fraction_of_epoch_seconds() {
    for (text, format, time) in [
        ("2024-05-01 10:00 +02:00", "%F %R %z", "2024-05-01T08:00:00Z"),
        ("2024-05-01 10:00 -0230", "%F %R %:z", "2024-05-01T12:30:00Z"),
        ("2024-05-01 10:00+02", "%F %R%z", "2024-05-01T08:00:00Z"),
        ("2024-05-01 10:00Z", "%F %R%z", "2024-05-01T10:00:00Z"),
        ("61.5", "%s%.f", "1970-01-01T00:01:01.500Z"),
        ("-0.25", "%s%.f", "1969-12-31T23:59:59.750Z"),
        ("-1.25", "%s%.f", "1969-12-31T23:59:58.750Z"),
    ] {
        let program = format!("from rows([{{s: '{text}'}}]) | map t = timestamp(s, '{format}', zone: 'Asia/Tokyo')");
        prints(&[(&program, &format!("t / {time}"))]);
    }
}

#[test]
fn likely_slips_get_a_warning_and_their_neighbours_do_not() {
    let start = "let b = from rows([{city: 'Graz', cost: 2}]); let c = from rows([{town: 'Graz', cost: 2}]);
                 from b | into discard(); from c | into discard(); from rows([{city: 'Oslo', n: 1}])";
    for (step, warning) in [
        ("filter 'city' == 'Oslo'", Some("write city")),
        ("filter 'city' in ['Oslo']", Some("write city")),
        ("aggregate max('city')", Some("write city")),
        ("filter city == 'city'", None),
        ("each kind = if n > 0 then 'city' else env('n')", None),
        ("map day = format_time(from_unix(n), 'yyyy-MM-dd')", Some("no `%`")),
        ("map day = format_time(from_unix(n), '%F')", None),
        ("merge b", Some("`cost` of `b` is merged into `n`")),
        ("merge c", None),
    ] {
        let outcome = Folder::new().run(&format!("{start} | {step}"));
        outcome.exits(0, warning.as_slice());
        assert_eq!(outcome.stderr.contains("warning"), warning.is_some(), "{step}: {}", outcome.stderr);
    }
}

#[test]
fn a_wrong_name_gets_one_error_and_only_a_near_suggestion() {
    for (step, meant) in [
        ("aggregate summ(amount)", Some("sum")),
        ("each x = parse_jsn(name, {a: int})", Some("parse_json")),
        ("each x = nmae", Some("name")),
        ("aggregate kurtosis(amount)", None),
        ("each x = date", None),
        ("each x = count", None),
        ("each x = rank()", None),
        ("each x = bin(amount)", None),
    ] {
        let errors = Folder::new().run(&format!("from rows([{{name: 'a', amount: 1}}]) | {step}")).stderr;
        assert_eq!(errors.matches("error:").count(), 1, "{errors}");
        let suggested = errors.split_once("did you mean `").and_then(|(_, rest)| rest.split('`').next());
        assert_eq!(suggested, meant, "{errors}");
    }
}

#[test]
fn names_from_files_cannot_command_the_terminal() {
    let folder = Folder::with(&[("in/\u{1b}[2J.csv", "a\u{1b}]0;x\u{7},b\u{9b}31m\n1,2\n")]);
    let program = "checkpoint sqlite('c.db'); from csv('in')";
    folder.run(program).exits(0, &[]);
    folder.write("in/\u{1b}[2J.csv", "a\u{1b}]0;x\u{7},b\u{9b}31m\n1,2\n3,4\n");
    for command in [&["check"][..], &["status"], &["explain"], &["explain", "--format", "json"]] {
        let outcome = folder.trq(&[command, &["-e", program]].concat());
        outcome.exits(0, &[]);
        let shown = outcome.text().to_owned() + &outcome.stderr;
        assert!(!shown.contains(|c: char| c.is_control() && c != '\n'), "{shown:?}");
    }
}

#[test]
fn a_password_in_a_param_is_never_shown() {
    let declared = "param url; from range(1)";
    for arguments in [
        &["-e", declared, "-p", "hunter2"][..],
        &["-e", declared, "-p", "url:hunter2"],
        &["-e", declared, "-p", "me:hunter2@db?sslmode=require"],
        &["-e", declared, "--threads", "redis://me:hunter2@db"],
        &["-e", "param password = 'hunter2'; from range(1) | sort missing"],
        &["-e", "param p = 'hunter2'; state s = redis('redis://me:' + $p + '@127.0.0.1:1'); from missing"],
    ] {
        let outcome = Folder::new().trq(&[&["run"], arguments].concat());
        outcome.exits(2, &[]);
        assert!(!outcome.stderr.contains("hunter2"), "{}", outcome.stderr);
    }
}

#[test]
fn an_argument_over_http_cannot_leave_the_folder_that_the_query_names() {
    let folder = Folder::with(&[("days/mon.csv", "n\n1\n"), ("days/old/sun.csv", "n\n2\n"), ("pay.csv", "n\n3\n")]);
    let program = "from range(1) | into discard();
                   fn file(d) = 'days/../days/' + d + '.csv';
                   query day(d) = from csv(file($d), schema: {n: int});
                   query any(p) = from csv([$p], schema: {n: int});";
    for name in ["1", "days/1.csv"] {
        folder.write(name, "n\n0\n");
    }
    let mut server = Server::start(&folder, program);
    server.run.reaches("[[1]]", || server.get("/drpc/day/mon"));
    assert_eq!(server.get("/drpc/day/old/sun"), "[[2]]");
    assert_eq!(server.get("/drpc/any/pay.csv"), "[[3]]");
    let absolute = format!("any?p={}/pay.csv", folder.path().display());
    for request in ["day?d=../pay", "day?d=old/../../pay", "day?d=.*/pay", "any?p=days/../pay.csv", &absolute] {
        let (status, body) = server.ask("GET", &format!("/query/{request}"), "");
        assert!(status == 400 && body.contains("out of the folder"), "{request}: {status} {body}");
    }
    server.run.stop();
    folder.trq(&["query", "-e", program, "day", "../pay"]).has_rows("n / 3");
}

#[test]
fn an_empty_input_is_named_where_a_sink_needs_fields() {
    let folder = Folder::with(&[("none.csv", ""), ("none.jsonl", "")]);
    folder.run("from csv('none.csv')").exits(1, &["none.csv", "names no fields", "schema:"]);
    folder.run("from jsonl('none.jsonl') | into parquet('out.parquet')").exits(1, &["none.jsonl", "names no fields"]);
    folder.prints(&[("from csv('none.csv', schema: {a: int})", "a")]);
}

#[test]
fn peek_shows_no_control_character() {
    let folder = Folder::with(&[("a.csv", "a\u{9b}b,c\n1,2\n")]);
    folder.run("from csv('a.csv') | peek | into discard()").exits(0, &[r"a\u009bb"]);
}
