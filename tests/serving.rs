//! `--serve`, through a socket. `src/serve/tests.rs` has the limits and the token.

use serde_json::Value;

use crate::background::{Server, eventually};
use crate::support::Folder;

fn word_count(store: &str, follows: bool) -> String {
    format!(
        "state counts = {store};
         from lines('words.txt', follow: {follows}) | each word in split(line)
         | group_by word | persistent_aggregate count() into counts;
         query total(text) = from request | each word in split(text) | state_query counts by word
             | aggregate n = sum(count);
         query top(n: int) = from counts | take $n by count desc, word;
         query share(n: int) = from request | map share = 10 // n;"
    )
}

fn serve_words(store: &str, follows: bool) -> (Folder, Server) {
    let folder = Folder::with(&[("words.txt", "the cow\nthe moon\n")]);
    let server = Server::start(&folder, &word_count(store, follows));
    server.run.reaches("[[2]]", || server.get("/drpc/total/the"));
    (folder, server)
}

#[test]
fn every_route_answers_also_after_the_input_has_ended() {
    for store in ["memory()", "sqlite('words.db')"] {
        let (_folder, mut server) = serve_words(store, false);
        let answers = [
            ("GET", "/query/top?n=2", "", r#"{"txid":1,"rows":[{"word":"the","count":2},{"word":"cow","count":1}]}"#),
            ("GET", "/query/total?text=the+cow%20dog", "", r#"{"txid":1,"rows":[{"n":3}]}"#),
            ("POST", "/query/top", r#"{"n": 1}"#, r#"{"txid":1,"rows":[{"word":"the","count":2}]}"#),
            ("GET", "/drpc/total/the%20moon", "", "[[3]]"),
            ("GET", "/drpc/top/2", "", r#"[["the",2],["cow",1]]"#),
            ("POST", "/drpc/total", "cow cow", "[[2]]"),
            ("GET", "/healthz", "", r#"{"status":"ok"}"#),
        ];
        for (method, path, body, answer) in answers {
            assert_eq!(server.ask(method, path, body), (200, answer.into()), "{method} {path} with {store}");
        }
        for line in ["trq_txid 1", "trq_rows_total 2", "trq_batches_total 1", r#"trq_state_rows{state="counts"} 3"#] {
            eventually(|| {
                Some(server.get("/metrics")).filter(|all| all.lines().any(|it| it == line)).ok_or(line.into())
            });
        }
        server.run.stop();
    }
}

#[test]
fn a_wrong_request_is_answered_and_the_run_goes_on() {
    let (folder, mut server) = serve_words("sqlite('words.db')", true);
    let refusals = [
        ("/query/tops?n=1", 404, "tops"),
        ("/drpc/tops/1", 404, "tops"),
        ("/", 404, "/query/NAME"),
        ("/query/top", 400, "`n` is missing"),
        ("/query/top?n=many", 400, "many"),
        ("/query/top?n=-1", 400, "take"),
        ("/query/share?n=0", 500, "zero"),
    ];
    for (path, status, part) in refusals {
        let (given, body) = server.ask("GET", path, "");
        let body: Value = serde_json::from_str(&body).unwrap();
        assert!(given == status && body["error"].as_str().unwrap().contains(part), "{path} gave {given} {body}");
    }
    folder.append("words.txt", "the end\n");
    server.run.reaches(r#"{"txid":2,"rows":[{"n":4}]}"#, || server.get("/query/total?text=the+end"));
    server.run.stop();
}

#[test]
fn a_restarted_server_answers_from_what_was_committed() {
    let (folder, server) = serve_words("sqlite('words.db')", true);
    drop(server);
    let server = Server::start(&folder, &word_count("sqlite('words.db')", true));
    assert_eq!(server.get("/query/total?text=the"), r#"{"txid":1,"rows":[{"n":2}]}"#);
}

#[test]
fn a_port_that_is_taken_stops_the_run_before_it_commits() {
    let (folder, taken) = (Folder::with(&[("words.txt", "a\n")]), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let address = taken.local_addr().unwrap().to_string();
    let outcome = folder.run_with(&word_count("sqlite('words.db')", false), &["--serve", &address]);
    outcome.exits(1, &["cannot listen on", &address]);
    assert_eq!(folder.names("."), ["words.txt"]);
}

/// Each batch adds ten to a state in each of three places, which commit one after another.
const THREE_PLACES: &str = "
    checkpoint sqlite('one.db');
    state one = sqlite('one.db');
    state two = sqlite('two.db');
    state three = memory();
    let numbers = from range(1_000_000_000, batch: 10);
    from numbers | group_by key = n % 5 | persistent_aggregate count() into one;
    from numbers | persistent_aggregate two = count() into two;
    from numbers | persistent_aggregate three = count() into three;
    query all() = from one | aggregate one = sum(count) | state_query two | state_query three | each txid = txid();";

/// Gives the txid.
#[track_caller]
fn check_is_of_one_txid(row: &Value) -> u64 {
    let txid = row["txid"].as_u64().unwrap();
    assert_eq!(["one", "two", "three"].map(|state| row[state].as_u64().unwrap_or(0)), [10 * txid; 3], "in {row}");
    txid
}

#[test]
fn no_answer_mixes_two_txids() {
    let folder = Folder::new();
    let mut server = Server::start(&folder, THREE_PLACES);
    let over_http = || {
        let answer: Value = serde_json::from_str(&server.get("/query/all")).unwrap();
        assert_eq!(answer["txid"], answer["rows"][0]["txid"]);
        check_is_of_one_txid(&answer["rows"][0])
    };
    let from_another_process = || {
        let outcome = folder.trq(&["query", "-e", THREE_PLACES, "all", "--format", "jsonl"]);
        check_is_of_one_txid(&serde_json::from_str(outcome.text()).unwrap())
    };
    let mut txids = vec![0];
    while txids.len() < 30 {
        txids.extend((0..10).map(|_| over_http()));
        txids.push(from_another_process());
        txids.dedup();
        let rows: u64 = folder.sql("one.db", "SELECT coalesce(sum(count), 0) FROM one").trim().parse().unwrap();
        assert_eq!(rows % 10, 0);
    }
    assert!(txids.is_sorted(), "an answer went back in time: {txids:?}");
    server.run.stop();
}

#[test]
fn a_slow_query_holds_up_no_commit() {
    let folder = Folder::with(&[("words.txt", "the\n")]);
    let slow = "query slow() = from range(1_000_000_000_000) | filter n == 0 | peek 'begun'
        | state_query counts by string(n)";
    let mut server = Server::start(&folder, &format!("{}{slow}", word_count("sqlite('words.db')", true)));
    let _unanswered = server.send("GET", "/query/slow", "");
    server.run.says("begun");
    for count in 2..5 {
        folder.append("words.txt", "the\n");
        server.run.reaches(&format!("[[{count}]]"), || server.get("/drpc/total/the"));
    }
    server.run.stop();
}
