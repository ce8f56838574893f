//! Operators and functions. A case is an expression and its value as JSON, which shows its type too.

use crate::support::{Folder, prints};

/// The field `n` is 0, for expressions that must not be constants.
#[track_caller]
fn values(cases: &[(&str, &str)]) {
    let folder = Folder::new();
    for (expression, json) in cases {
        let outcome = folder.run_with(&format!("from range(1) | map v = {expression}"), &["--format", "jsonl"]);
        assert_eq!(outcome.text(), format!("{{\"v\":{json}}}\n"), "from {expression}");
    }
}

#[test]
fn arithmetic() {
    values(&[
        ("2 + 3 * 4 - -1_000", "1014"),
        ("6 / 3", "2.0"),
        ("[-9 // 4, -9 % 4, 9 % -4]", "[-3,3,-3]"),
        ("n + 1.5e2", "150.0"),
        ("0.1 + 0.7 == 0.8", "true"),
        ("decimal('1.10', 5, 2) + 0.005", "1.105"),
        ("decimal('1.10', 5, 2) * decimal(3, 2, 1)", "3.300"),
        ("decimal('1.10', 5, 2) / 2", "0.55"),
        ("n + null", "null"),
        ("[1e308 * 10, ln(0), sqrt(-1)]", r#"["inf","-inf","NaN"]"#),
    ]);
}

#[test]
fn logic_and_comparison() {
    values(&[
        ("[true or null, false or null, true and null, false and null, not null]", "[true,null,null,false,null]"),
        ("true or false and false", "true"),
        ("[n < 0.5, n <= 0, n > 0, n >= 1, n == 0.0, n != 0]", "[true,true,false,false,true,false]"),
        ("['Z' < 'a', 'z' < 'é']", "[true,true]"),
        ("[float('NaN') == sqrt(-1), float('NaN') > float('inf'), -0.0 == 0.0]", "[true,true,true]"),
        ("[n in [1, 0], n in [1, null], n not in [1], null in [1]]", "[true,false,true,null]"),
        ("[n is null, n is not null]", "[false,true]"),
        ("null ?? n ?? 5", "0"),
        ("if null then 1 else 2.5", "2.5"),
    ]);
}

#[test]
fn a_guarded_failure_is_no_failure() {
    prints(&[(
        "from range(3)
         | map a = try(4 // n), b = if n == 0 then -1 else 4 // n, c = n != 0 and 4 // n > 2, d = n == 0 or 4 // n > 2,
               e = (if n == 0 then 9 else null) ?? (4 // n)",
        "a,b,c,d,e / ,-1,false,true,9 / 4,4,true,true,4 / 2,2,false,false,2",
    )]);
}

#[test]
fn lists_and_records() {
    values(&[
        ("[[4, 5, 6][0], [4, 5, 6][-1], [4, 5, 6][3]]", "[4,6,null]"),
        ("[1] + [] + [2.5]", "[1.0,2.5]"),
        ("{a: {b: [n]}}.a.b[0]", "0"),
        ("[{a: 1, b: null}, {b: 'x', a: 0.5}]", r#"[{"a":1.0,"b":null},{"a":0.5,"b":"x"}]"#),
        ("[length([1, null]), length([])]", "[2,0]"),
        ("contains([3, 0], n)", "true"),
        ("[range(2), range(3, 5), range(n)]", "[[0,1],[3,4],[]]"),
    ]);
}

#[test]
fn conversions() {
    values(&[
        ("[int(-3.9), int(' 12 '), int(true), try(int('1.0'))]", "[-3,12,1,null]"),
        ("[float(2), float('1e-2')]", "[2.0,0.01]"),
        ("decimal('2.345', 4, 2)", "2.35"),
        ("[bool('TRUE'), bool(0), try(bool('maybe'))]", "[true,false,null]"),
        ("[string(1.0), string(2m), string([n]), string(null)]", r#"["1.0","120s","[0]",null]"#),
        (r#"parse_json('{"a": [1, 2], "z": 0}', {a: [float], b: int})"#, r#"{"a":[1.0,2.0],"b":null}"#),
        ("to_json({a: 'x'})", r#""{\"a\":\"x\"}""#),
    ]);
}

#[test]
fn text() {
    values(&[
        (r#"'\u{e9}\t' + r'\n' + "\"""#, r#""é\t\\n\"""#),
        ("[lower('ÀB'), upper('straße'), trim('  a b ')]", r#"["àb","STRASSE","a b"]"#),
        ("length('naïve')", "5"),
        (
            "[substring('naïve', 2), substring('naïve', 1, 2), substring('naïve', -2), substring('a', 4)]",
            r#"["ïve","aï","ve",""]"#,
        ),
        ("[contains('abc', 'b'), starts_with('abc', 'b'), ends_with('abc', 'bc')]", "[true,false,true]"),
        ("replace('a.b.c', '.', '::')", r#""a::b::c""#),
        (r"split(' a\u{a0}\tb ')", r#"["a","b"]"#),
        ("split('a;;b;', ';')", r#"["a","","b",""]"#),
        ("join(['a', null, 'b'], '+')", r#""a+b""#),
        ("upper(null)", "null"),
    ]);
}

#[test]
fn regular_expressions() {
    values(&[
        (r"[matches('room 12', r'\d'), matches('room 12', r'^\d')]", "[true,false]"),
        (r"[extract('w=80', r'\d+'), extract('w=80', r'(\w)='), extract('w', r'\d')]", r#"["80","w",null]"#),
        (r"extract_all('1kg 25kg 3m', r'(\d+)kg')", r#"["1","25"]"#),
        (r"captures('v2', r'(?<name>[a-z])(?<major>\d)(?<minor>\.\d)?')", r#"{"name":"v","major":"2","minor":null}"#),
        (r"captures('?', r'(?<name>[a-z])')", "null"),
        (r"replace_all('1 2', r'(\d)', '$$$1x')", r#""$1x $2x""#),
    ]);
}

#[test]
fn numbers() {
    values(&[
        ("[abs(-3), round(1450, -2), floor(7)]", "[3,1500,7]"),
        ("[round(0.5), round(-1.5), round(1.005, 2), floor(-0.5), ceil(1.1)]", "[1.0,-2.0,1.01,-1.0,2.0]"),
        ("round(decimal('2.25', 4, 2), 1)", "2.30"),
        ("[sqrt(16), ln(1), exp(0), pow(2, -2)]", "[4.0,0.0,1.0,0.25]"),
        ("[least(3, null, n), greatest(3, null, n), least(null, null)]", "[0,3,null]"),
    ]);
}

#[test]
fn times() {
    values(&[
        ("date('2024-02-28') + 36h", r#""2024-02-29T12:00:00Z""#),
        ("date('2024-03-01') - date('2024-02-28')", r#""172800s""#),
        ("[1m + 500ms, 3 * 20s, abs(-1s)]", r#"["60.5s","60s","1s"]"#),
        ("90m / 1h", "1.5"),
        ("date('2024-03-01') > '2024-02-29'", "true"),
        ("timestamp('2024-03-01T01:00:00.25+02:00')", r#""2024-02-29T23:00:00.250Z""#),
        ("date('1.3.2024', '%d.%m.%Y')", r#""2024-03-01""#),
        ("format_time(date('2024-03-01'), '%a %d %b')", r#""Fri 01 Mar""#),
        ("from_unix(86_400.000001)", r#""1970-01-02T00:00:00.000001Z""#),
        ("to_unix(timestamp('1970-01-01T01:00:00Z'))", "3600.0"),
        ("hour(timestamp('2024-01-01T20:00:00Z'), zone: 'Asia/Tokyo')", "5"),
        ("timestamp('2024-07-01 12:00', zone: 'America/New_York')", r#""2024-07-01T16:00:00Z""#),
    ]);
    prints(&[
        (
            "from rows([{t: timestamp('2024-08-18T13:47:09Z')}])
             | flat_map v in [year(t), month(t), day(t), hour(t), minute(t), second(t), weekday(t)]",
            "v / 2024 / 8 / 18 / 13 / 47 / 9 / 7",
        ),
        ("from range(1) | map v = truncate(timestamp('2024-08-18T13:47:09Z'), 15m)", "v / 2024-08-18T13:45:00Z"),
        (
            "from rows([{d: date('2024-08-18')}])
             | flat_map v in [truncate(d, 'week'), truncate(d, 'month'), truncate(d, 'quarter'), truncate(d, 'year')]",
            "v / 2024-08-12 / 2024-08-01 / 2024-07-01 / 2024-01-01",
        ),
    ]);
}
