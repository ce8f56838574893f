//! `trq lsp`, by its protocol. `tests/services/test_editor.py` tries it with Neovim.
//!
//! In a text that is given here, `‸` marks the cursor.

use std::io::{BufReader, Write};
use std::process::{Child, ChildStdout};

use lsp_server::{Message, Notification, Request};
use serde_json::{Value, json};

use crate::support::{Folder, RUN_TIMEOUT, Watchdog, trq};

const ORDERS: &str = "from csv('orders.csv')";

struct Editor {
    folder: Folder,
    server: Child,
    answers: BufReader<ChildStdout>,
    _watchdog: Watchdog,
}

impl Editor {
    fn start() -> Editor {
        let folder = Folder::with(&[
            ("orders.csv", "city,unit price\nOslo,2\n"),
            ("users.jsonl", "{\"user\": {\"id\": 1, \"name\": \"a\"}}\n"),
            ("app/lib.trq", "# Adds the tax.\nfn gross(net) = net * 2;\n"),
        ]);
        let mut server = trq(&std::env::temp_dir(), &["lsp"]).spawn().unwrap();
        let (answers, _watchdog) =
            (BufReader::new(server.stdout.take().unwrap()), Watchdog::start(&server, RUN_TIMEOUT));
        let mut editor = Editor { folder, server, answers, _watchdog };
        editor.request("initialize", json!({"rootUri": editor.uri("")}));
        editor
    }

    fn uri(&self, name: &str) -> String {
        format!("file://{}/{name}", self.folder.path().canonicalize().unwrap().display())
    }

    fn send(&mut self, message: impl Into<Message>) {
        message.into().write(self.server.stdin.as_mut().unwrap()).unwrap();
    }

    /// The next message that has this key.
    fn receive(&mut self, key: &str) -> Value {
        loop {
            let message = serde_json::to_value(Message::read(&mut self.answers).unwrap().unwrap()).unwrap();
            if message.get(key).is_some() {
                assert!(message["error"].is_null(), "{message}");
                return message;
            }
        }
    }

    fn request(&mut self, method: &str, params: Value) -> Value {
        self.send(Request::new(1.into(), method.into(), params));
        self.receive("id")["result"].take()
    }

    fn diagnostics(&mut self, text: &str) -> Vec<Value> {
        let document = json!({"uri": self.uri("app/p.trq"), "text": text});
        self.send(Notification::new("textDocument/didOpen".into(), json!({"textDocument": document})));
        self.receive("method")["params"]["diagnostics"].as_array().unwrap().clone()
    }

    fn ask(&mut self, method: &str, marked: &str) -> Value {
        let (before, after) = marked.split_once('‸').unwrap();
        self.diagnostics(&format!("{before}{after}"));
        let line = before.rsplit('\n').next().unwrap();
        let position = json!({"line": before.matches('\n').count(), "character": line.encode_utf16().count()});
        let (document, range) = (json!({"uri": self.uri("app/p.trq")}), json!({"start": position, "end": position}));
        self.request(
            &format!("textDocument/{method}"),
            json!({"textDocument": document, "position": position, "range": range}),
        )
    }

    fn labels(&mut self, marked: &str) -> Vec<String> {
        let items = self.ask("completion", marked);
        items.as_array().unwrap().iter().map(|item| item["label"].as_str().unwrap().to_owned()).collect()
    }
}

impl Drop for Editor {
    fn drop(&mut self) {
        drop(self.server.stdin.take());
        let _ = self.server.wait();
    }
}

fn range(line: usize, start: usize, end: usize) -> Value {
    json!({"start": {"line": line, "character": start}, "end": {"line": line, "character": end}})
}

#[test]
fn an_error_has_its_place_and_a_quick_fix() {
    let mut editor = Editor::start();
    let found = editor.diagnostics(&format!("{ORDERS}\r\n| filter '😀' != citty"));
    assert_eq!((found.len(), &found[0]["range"], &found[0]["severity"]), (1, &range(1, 17, 22), &json!(1)));
    for (step, fixed, start, end) in [
        ("filter unit_pric‸e > 1", "`unit price`", 9, 19),
        ("fil‸tr true", "filter", 2, 7),
        ("map a = uper(‸city)", "upper", 10, 14),
    ] {
        let fixes = editor.ask("codeAction", &format!("{ORDERS}\n| {step}"));
        assert_eq!(
            fixes[0]["edit"]["changes"][editor.uri("app/p.trq")],
            json!([{"range": range(1, start, end), "newText": fixed}])
        );
    }
    assert_eq!(editor.diagnostics(&format!("let unread = {ORDERS}; {ORDERS}"))[0]["severity"], 2);
    editor.folder.write("orders.csv", "citty\nOslo\n");
    assert_eq!(editor.diagnostics(&format!("{ORDERS} | project citty")), [Value::Null; 0]);
}

#[test]
fn completion_knows_the_place_in_a_half_written_program() {
    let mut editor = Editor::start();
    for (text, first) in [
        ("ORDERS | map a = city, b = 1 | filter (a == ‸", &["a", "b"][..]),
        ("ORDERS | wrong step | group_by city | aggregate sum(un‸\nfrom range(1)", &["city", "`unit price`"]),
        ("let o = ORDERS | project city\nfrom o | sort ‸ | take", &["city"]),
        ("from range(1) | join (ORDERS | filter ‸) on n", &["city"]),
        ("let o = ORDERS; from range(1) | join o on ‸", &["n", "city"]),
        ("from jsonl('users.jsonl') | map a = user.‸", &["id", "name"]),
        ("param least: int; ORDERS | take $‸", &["least"]),
        ("ORDERS | ‸", &["each", "filter"]),
        ("query q(k: int) = ORDERS | take $‸", &["k"]),
        ("ORDERS | each t = 1, u = ‸", &["city", "`unit price`", "t"]),
        ("ORDERS | window tumbling(1h) | aggregate x = ‸", &["city", "`unit price`", "window_start"]),
        ("param p = 1; let o = ORDERS; test t(‸", &["p", "o"]),
        ("from range(1) | join (ORDERS | project ‸", &["city"]),
        ("let o = ORDERS; from ‸", &["o", "csv"]),
        ("from csv('orders.csv', ‸)", &["schema"]),
        ("from csv('orders.csv', schema: {a: ‸", &["bool", "int"]),
        ("ORDERS | into csv('o.csv', ‸", &["spreadsheet"]),
        ("ORDERS | dedupe city, ‸", &["city", "`unit price`", "within"]),
        ("param b; let k = from kafka($b, 't'); from k | map ‸; test t(k: rows([{x: 1}]))", &["x"]),
    ] {
        let labels = editor.labels(&text.replace("ORDERS", ORDERS));
        assert_eq!(labels[..first.len().min(labels.len())], *first, "{text}");
    }
    let labels = editor.labels(&format!("import 'lib.trq'; {ORDERS} | map ‸"));
    assert_eq!(["gross", "upper", "sum"].map(|name| labels.contains(&name.to_owned())), [true, true, false]);
    assert_eq!(editor.labels(&format!("{ORDERS} | filter city == 'O‸' # a")), [""; 0]);
}

#[test]
fn hover_and_definition() {
    let mut editor = Editor::start();
    let program =
        format!("import 'lib.trq';\nlet o = {ORDERS} | each city = length(city);\nfrom o | map g = gross(city)");
    let at = |place: &str, after: usize| {
        let offset = program.rfind(place).unwrap() + after;
        format!("{}‸{}", &program[..offset], &program[offset..])
    };
    for (marked, part) in [
        (at("(city);", 2), "city: string"),
        (at("city)", 0), "city: int"),
        (at("gross", 5), "Adds the tax."),
        (at("length", 1), "length("),
    ] {
        let hover = editor.ask("hover", &marked);
        assert!(hover["contents"]["value"].as_str().is_some_and(|text| text.contains(part)), "{marked}: {hover}");
    }
    for (marked, file, place) in [
        (at("gross", 1), "app/lib.trq", range(1, 3, 8)),
        (at("lib", 1), "app/lib.trq", range(0, 0, 0)),
        (at("o |", 0), "app/p.trq", range(1, 4, 5)),
        (at("city)", 1), "app/p.trq", range(1, 38, 42)),
    ] {
        assert_eq!(editor.ask("definition", &marked), json!({"uri": editor.uri(file), "range": place}), "{marked}");
    }
    assert_eq!(editor.ask("formatting", "from  range(1)|take 1‸")[0]["newText"], "from range(1) | take 1\n");
}

#[test]
fn what_only_a_run_can_know_is_no_error_and_no_service_is_asked() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let (address, mut editor) = (listener.local_addr().unwrap(), Editor::start());
    let program = format!(
        "param zone; param path;
         checkpoint redis('redis://{address}');
         state s = postgres('postgres://u@{address}/d'); state other = postgres(env('NO_SUCH_URL'));
         let k = from kafka('{address}', 't', schema: {{at: timestamp}});
         from k | group_by day = date(at, zone: $zone) | persistent_aggregate sum(n) into s;
         from csv($path, name: 'p') | state_query other by id | into kafka('{address}', 'u');
         from lines('-', name: 'l') | filter line != '' | into csv($path + '.out');"
    );
    assert_eq!(editor.diagnostics(&program), [Value::Null; 0]);
    assert_eq!(
        editor.diagnostics(&program.replace("| group_by day", "| project at | filter x > 0 | group_by day")).len(),
        1
    );
    assert!(listener.accept().is_err());
}

#[test]
fn an_error_in_an_import_is_shown_at_the_import() {
    let mut editor = Editor::start();
    editor.folder.write("app/lib.trq", "fn f(x) = ;");
    let found = editor.diagnostics("\nimport 'lib.trq'; from range(1)");
    assert_eq!(
        (&found[0]["range"], &found[0]["relatedInformation"][0]["location"]["uri"]),
        (&range(1, 7, 16), &editor.uri("app/lib.trq").into())
    );
}

#[test]
fn it_survives_any_text_and_any_message() {
    let mut editor = Editor::start();
    let program = "import 'lib.trq'; fn f(x) = [y.é for y in x]; state s = memory();\nlet o = from jsonl('users.jsonl') # 😀\n\
        | join (from range(1)) on user = n | persistent_aggregate a = sum(`user`.id), b = \"$\" into s; test t(o: rows([]))";
    for (at, _) in program.char_indices() {
        for method in ["completion", "hover", "definition", "codeAction"] {
            editor.ask(method, &format!("{}‸", &program[..at]));
            editor.ask(method, &format!("{}‸{}", &program[..at], &program[at..]));
        }
    }
    for text in
        ["(".repeat(100_000), "a.".repeat(100_000), "\0\u{feff}'".into(), "| ".repeat(20_000), "x".repeat(2 << 20)]
    {
        editor.ask("completion", &format!("from range(1) | map {text}‸"));
    }
    editor.server.stdin.as_mut().unwrap().write_all(b"Content-Length: 3\r\n\r\n{{{").unwrap();
    assert_eq!(editor.request("textDocument/hover", json!({"position": -1})), Value::Null);
    editor.request("shutdown", Value::Null);
    editor.send(Notification::new("exit".into(), Value::Null));
    assert!(editor.server.wait().unwrap().success());
}
