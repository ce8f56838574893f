use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::{Arc, Barrier};

use super::access::{Token, allowed_address};
use super::limits::{LIMITS, Limits};
use super::*;
use crate::data::{Rows, Type, Value};

/// An argument of this length is given back so many times that no socket's buffers can take the answer.
const LONG_BYTES: usize = 10_000;
const LONG_COPIES: usize = 3000;

/// Its queries give their arguments back as a row. `slow` meets the test at the barrier as it starts, and to end.
struct Fake(Barrier);

impl Service for Fake {
    fn arguments(&self, query: &str) -> Option<Vec<Field>> {
        let names: &[&str] = match query {
            "one" => &["a"],
            "two" => &["a", "b"],
            "slow" => &[],
            _ => return None,
        };
        Some(names.iter().map(|&name| Field::new(name, Type::String)).collect())
    }

    fn answer(&self, query: &str, arguments: &[String], _: Instant, answer: Answer) -> Result<(), QueryFailure> {
        if query == "slow" {
            self.0.wait();
            self.0.wait();
        }
        let copies = match arguments.first().map(String::as_str) {
            Some("bad") => return Err(QueryFailure::BadArgument("not an int".to_owned())),
            Some("huge") => return Err(QueryFailure::OverLimit("too large".to_owned())),
            Some("fail") => return Err(QueryFailure::Failed("overflow".to_owned())),
            Some("panic") => panic!("on purpose"),
            Some("none") => 0,
            Some("twice") => 2,
            Some(text) if text.len() == LONG_BYTES => LONG_COPIES,
            _ => 1,
        };
        let column = |text: &String| Value::array(&[Value::String(text.as_str().into())], &Type::String);
        let row = Rows::new(arguments.iter().map(column).collect(), 1);
        answer.begin(7, self.arguments(query).unwrap());
        (0..copies).try_for_each(|_| answer.write(&row)).map_err(|_| QueryFailure::Busy)
    }

    fn answer_memory(&self) -> usize {
        1 << 20
    }

    fn metrics(&self) -> Metrics {
        let backlogs = vec![("a\"\\\n".to_owned(), 5)];
        Metrics { rows: 12, batch_time: Duration::from_millis(1500), backlogs, ..Metrics::default() }
    }
}

fn start(token: &str, limits: Limits) -> (SocketAddr, Arc<Fake>) {
    let listener = Listener::bind_with("0", Token::new(token).unwrap(), limits).unwrap();
    let (address, fake) = (listener.address(), Arc::new(Fake(Barrier::new(2))));
    listener.serve(fake.clone(), Default::default()).unwrap();
    (address, fake)
}

struct Client(BufReader<TcpStream>);

impl Client {
    fn to(address: SocketAddr) -> Client {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        Client(BufReader::new(stream))
    }

    /// `line` is a method and a path, and `rest` is what follows the `Host` header.
    fn send(&mut self, line: &str, rest: &str) -> &mut Client {
        self.0.get_mut().write_all(format!("{line} HTTP/1.1\r\nHost: trq\r\n{rest}").as_bytes()).unwrap();
        self
    }

    /// The status and the body.
    fn reply(&mut self) -> String {
        let head: Vec<String> = (&mut self.0).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
        let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
        let mut body = vec![0; length.parse().unwrap()];
        self.0.read_exact(&mut body).unwrap();
        format!("{} {}", &head[0][9..12], String::from_utf8(body).unwrap())
    }

    fn get(&mut self, path: &str) -> String {
        self.send(&format!("GET {path}"), "\r\n").reply()
    }

    fn post(&mut self, path: &str, body: &str) -> String {
        self.send(&format!("POST {path}"), &format!("Content-Length: {}\r\n\r\n{body}", body.len())).reply()
    }
}

/// Every request of a test goes over this one connection, which tests keep-alive.
fn client() -> Client {
    Client::to(start("", LIMITS).0)
}

#[track_caller]
fn assert_refused(reply: String, status: u16, words: &str) {
    let body: serde_json::Value = serde_json::from_str(&reply[4..]).unwrap();
    assert!(reply.starts_with(&status.to_string()) && body["error"].as_str().unwrap().contains(words), "{reply}");
}

#[test]
fn arguments_come_from_the_url_or_a_json_object() {
    let mut client = client();
    let row = |a: &str, b: &str| format!(r#"200 {{"txid":7,"rows":[{{"a":"{a}","b":"{b}"}}]}}"#);
    assert_eq!(client.get("/query/two?b=%C3%A9%2B%26=&a=x+y"), row("x y", "é+&="));
    let number = "-12345678901234567890123.10e+999";
    assert_eq!(client.post("/query/two", &format!(" {{ \"b\" :\ntrue , \"a\":{number}}} ")), row(number, "true"));
    assert_eq!(client.post("/query/two?a=", r#"{"\u0062": ",:\"}\u00e9"}"#), row("", r#",:\"}é"#));
    assert_eq!(client.get("/query/one?a=none"), r#"200 {"txid":7,"rows":[]}"#);
    assert_eq!(client.post("/query/one?a=twice", "{}"), r#"200 {"txid":7,"rows":[{"a":"twice"},{"a":"twice"}]}"#);
}

#[test]
fn drpc_answers_as_storm_does() {
    let mut client = client();
    assert_eq!(client.get("/drpc/one/cat%20dog/a+b"), r#"200 [["cat dog/a+b"]]"#);
    assert_eq!(client.post("/drpc/one", "100%25"), r#"200 [["100%25"]]"#);
    assert_eq!(client.get("/drpc/one"), r#"200 [[""]]"#);
    assert_eq!(client.get("/drpc/one/none"), "200 []");
    assert_eq!(client.get("/drpc/one/twice"), r#"200 [["twice"],["twice"]]"#);
    assert_refused(client.get("/drpc/two/x"), 400, "use /query/two");
    assert_refused(client.post("/drpc/one/x", "y"), 400, "given twice");
}

#[test]
fn every_fault_has_its_status_and_leaves_the_connection_open() {
    let mut client = client();
    for (path, status, words) in [
        ("/", 404, "no such route"),
        ("/query/three", 404, "no query `three`"),
        ("/drpc/three/x", 404, "no query `three`"),
        ("/query/two?a=1", 400, "`b` is missing; the query is `two(a, b)`"),
        ("/query/one?a=1&c=2", 400, "no argument `c`"),
        ("/query/one?a=1&a=1", 400, "given twice"),
        ("/query/one?a=%FF", 400, "UTF-8"),
        ("/query/one?a=bad", 400, "not an int"),
        ("/query/one?a=huge", 503, "too large"),
        ("/query/one?a=fail", 500, "overflow"),
        ("/query/one?a=panic", 500, "bug"),
    ] {
        assert_refused(client.get(path), status, words);
    }
    let deep = format!(r#"{{"a":{}{}}}"#, "[".repeat(100_000), "]".repeat(100_000));
    for (body, words) in [
        ("a=1", "JSON object"),
        ("[1]", "JSON object"),
        (r#"{"a":1} x"#, "JSON object"),
        (r#"{"a":"\ud800"}"#, "JSON object"),
        (r#"{"a":1,"a":2}"#, "given twice"),
        (r#"{"a":null}"#, "string, number or bool"),
        (&deep, "string, number or bool"),
    ] {
        assert_refused(client.post("/query/one", body), 400, words);
    }
    assert_refused(client.post("/metrics", "x"), 405, "GET");
    assert_refused(client.send("DELETE /query/one", "\r\n").reply(), 405, "POST");
}

#[test]
fn a_body_is_limited_however_it_is_sent() {
    let address = start("", Limits { body_bytes: 4, ..LIMITS }).0;
    assert_eq!(Client::to(address).post("/drpc/one", "1234"), r#"200 [["1234"]]"#);
    assert_refused(Client::to(address).post("/drpc/one", &"x".repeat(100_000)), 413, "4 bytes");
    for rest in [
        "Transfer-Encoding: chunked\r\n\r\n3\r\nabc\r\n2\r\nde\r\n0\r\n\r\n",
        "Content-Length: 9999999999\r\nExpect: 100-continue\r\n\r\n",
    ] {
        assert_refused(Client::to(address).send("POST /drpc/one", rest).reply(), 413, "4 bytes");
    }
}

#[test]
fn metrics_are_prometheus_text() {
    let text = client().get("/metrics");
    assert!(text.contains("# TYPE trq_rows_total counter\ntrq_rows_total 12\n"), "{text}");
    assert!(text.contains("\ntrq_batch_seconds_total 1.5\n"), "{text}");
    assert!(text.contains(r#"trq_backlog_bytes{source="a\"\\\n"} 5"#), "{text}");
}

#[test]
fn a_token_guards_all_but_the_health_check() {
    let mut client = Client::to(start("sesame\n", LIMITS).0);
    assert_eq!(client.get("/healthz"), r#"200 {"status":"ok"}"#);
    for path in ["/metrics", "/query/one?a=1", "/drpc/three"] {
        assert_refused(client.get(path), 401, "token is needed");
    }
    let mut ask = |given: &str| client.send("GET /drpc/one/x", &format!("Authorization: {given}\r\n\r\n")).reply();
    for wrong in ["Bearer", "Bearer sesam", "Bearer sesamE", "Bearer sesamesesame", "Digest sesame"] {
        assert_refused(ask(wrong), 401, "wrong token");
    }
    assert_eq!(ask("bearer sesame"), r#"200 [["x"]]"#);
}

#[test]
fn only_loopback_needs_no_token() {
    let token = Token::new("t").unwrap();
    for (address, host) in
        [("80", "127.0.0.1"), (":80", "127.0.0.1"), ("localhost:80", "localhost"), ("[::1]:80", "::1")]
    {
        assert_eq!(allowed_address(address, None), Ok((host, 80)));
    }
    for address in ["0.0.0.0:80", "[::]:80", "127.0.0.1.example:80"] {
        assert!(allowed_address(address, None).unwrap_err().contains("TRQ_TOKEN"));
        assert!(allowed_address(address, token.as_ref()).is_ok());
    }
    for address in ["", "localhost", "65536", "::1:80", "http://localhost:80", "[x]:80"] {
        assert!(allowed_address(address, token.as_ref()).unwrap_err().contains("not an address"));
    }
}

#[test]
fn a_slow_query_does_not_hold_up_a_fast_one() {
    let (address, fake) = start("", Limits { queries: 2, queue_time: Duration::ZERO, ..LIMITS });
    let [mut slow, mut fast] = [Client::to(address), Client::to(address)];
    slow.send("GET /query/slow", "\r\n");
    fake.0.wait();
    assert_eq!(fast.get("/drpc/one/x"), r#"200 [["x"]]"#);
    fake.0.wait();
    assert_eq!(slow.reply(), r#"200 {"txid":7,"rows":[{}]}"#);
}

#[test]
fn an_overdue_query_is_refused_but_keeps_its_turn() {
    let brief = Duration::from_millis(1);
    let (address, fake) = start("", Limits { queries: 1, queue_time: brief, query_time: brief, ..LIMITS });
    let mut client = Client::to(address);
    assert_refused(client.get("/query/slow"), 503, "took longer");
    fake.0.wait();
    assert_refused(client.get("/drpc/one/x"), 503, "too many queries");
    assert!(client.get("/healthz").starts_with("200"));
    fake.0.wait();
}

#[test]
fn a_connection_over_the_limit_is_told_so() {
    let address = start("", Limits { connections: 1, ..LIMITS }).0;
    let mut first = Client::to(address);
    assert!(first.get("/drpc/one/x").starts_with("200"));
    assert_refused(Client::to(address).get("/drpc/one/x"), 503, "too many connections");
    assert!(Client::to(address).get("/healthz").starts_with("200"));
}

#[test]
fn a_client_that_does_not_read_is_dropped_to_make_room_for_others() {
    let (text, crowded_stall_time) = ("x".repeat(LONG_BYTES), Duration::from_secs(3));
    let (path, answer_bytes) = (format!("/drpc/one/{text}"), (LONG_BYTES * LONG_COPIES * 3 / 2) as u64);
    let address = start("", Limits { answer_bytes, crowded_stall_time, ..LIMITS }).0;
    let [mut idle, mut reader] = [Client::to(address), Client::to(address)];
    idle.send(&format!("GET {path}"), "\r\n").0.fill_buf().unwrap();
    assert_eq!(reader.get("/drpc/one/x"), r#"200 [["x"]]"#);
    let mut reply = reader.get(&path);
    while !reply.starts_with("200") {
        assert_refused(reply, 503, "too many large answers");
        std::thread::sleep(Duration::from_millis(200));
        reply = reader.get(&path);
    }
    assert!(reply == format!("200 [{}]", vec![format!(r#"["{text}"]"#); LONG_COPIES].join(",")));
    let mut received = Vec::new();
    let _ = idle.0.read_to_end(&mut received);
    assert!(received.len() < LONG_BYTES * LONG_COPIES);
}

#[test]
fn a_silent_client_is_dropped() {
    let address = start("", Limits { read_time: Duration::from_millis(500), ..LIMITS }).0;
    let sent = [
        ("", ""),
        ("GET /healthz HTT", ""),
        ("GET /healthz HTTP/1.1\r\n\r\n", "HTTP/1.1 200"),
        ("POST /drpc/one HTTP/1.1\r\nContent-Length: 2\r\n\r\nx", "HTTP/1.1 408"),
    ];
    let clients = sent.map(|(request, status)| {
        let mut client = Client::to(address);
        client.0.get_mut().write_all(request.as_bytes()).unwrap();
        (client, status)
    });
    for (mut client, status) in clients {
        let mut all = String::new();
        client.0.read_to_string(&mut all).unwrap();
        assert!(all.starts_with(status), "{all}");
    }
}
