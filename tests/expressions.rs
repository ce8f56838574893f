//! Operators and functions. A case is an expression and its value as JSON, which shows its type too.

use crate::support::{Folder, Outcome, prints, trq};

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

#[test]
fn comprehensions() {
    values(&[
        ("[x * 2 for x in [1, null, 3]]", "[2,null,6]"),
        ("[6 // x for x in [n, null, 3] if x != 0]", "[2]"),
        ("[[x for x in null], [x for x in []], [1 for x in [n] if false]]", "[null,[],[]]"),
        ("[n + 1 for n in [n + 5]] + [n]", "[6,0]"),
        ("[[x * y + n for y in range(x)] for x in [1, 3]]", "[[0],[0,3,6]]"),
        ("[[x + 1 for x in x] for x in [[n], null]]", "[[1],null]"),
        ("[try(6 // x) for x in [n, 2]]", "[null,3]"),
        ("try([6 // x for x in [2, n]])", "null"),
        ("if n == 0 then [] else [6 // x for x in [n]]", "[]"),
        ("[p.a for p in [{a: 'x'}, null]]", r#"["x",null]"#),
        ("[hour(from_unix(0), zone: z) for z in ['Asia/Tokyo', null, 'utc']]", "[9,null,0]"),
    ]);
}

#[test]
fn comprehensions_in_definitions_and_aggregates() {
    prints(&[
        (
            "fn plus(xs, y) = [x + y for x in xs];
             from rows([{x: 10}]) | map a = plus([1], x), b = [plus([y], x)[0] for y in [1] if [x for x in [y]] == [1]]",
            "a,b / [11],[11]",
        ),
        ("fn plus(xs, y) = [x + y for x in xs]; from range(1) | map a = [plus([1], x * 2) for x in [5]]", "a / [[11]]"),
        (
            "reducer above(x) { init = [], reduce(kept) = [k for k in kept if k > x] + [x] };
             combiner common(x) { init = [x % 2], combine(a, b) = sorted(a + [y for y in b if y not in a]), zero = [] };
             from range(4) | aggregate a = above(n % 3), c = join([string(x) for x in common(n)], '')",
            r#"a,c / "[2,0]",01"#,
        ),
        (
            "from range(4) | aggregate a = [x / sum(n) for x in collect(n) if x == max(n)], b = sum(length([x for x in range(n)]))",
            "a,b / [0.5],6",
        ),
        // The filter must not reach the scan with the variable taken for the field.
        ("from range(3) | map x = n, xs = [n, 2] | filter [x * 2 for x in xs] == [x * 2, 4] and x > 1", r#"x,xs / 2,"[2,2]""#),
    ]);
}

#[test]
fn a_comprehension_does_not_copy_a_long_list_for_each_element() {
    prints(&[(
        "from range(40) | each xs = range(if n % 10 == 3 then 100_000 else n)
         | map is_right = [xs[-1 - i] for i in xs if i < length(xs)] == reverse(xs) | aggregate all(is_right)",
        "all_is_right / true",
    )]);
}

#[test]
fn more_numbers() {
    values(&[
        ("[log10(1000), log2(8), log10(0), log2(-1), asin(2)]", r#"[3.0,3.0,"-inf","NaN","NaN"]"#),
        ("[sign(-3), sign(-0.0), sign(0.5), sign(sqrt(-1)), sign(decimal(-2, 3, 1)), sign(1s)]", "[-1,0,1,0,-1,1]"),
        ("[is_nan(sqrt(-1)), is_nan(n), is_nan(null)]", "[true,false,null]"),
        (
            "[sin(n), cos(n), tan(n), acos(1), atan(n), degrees(atan2(1, n)), radians(180) - pi()]",
            "[0.0,1.0,0.0,0.0,0.0,90.0,0.0]",
        ),
    ]);
}

#[test]
fn padding_and_searching_text() {
    values(&[
        ("[ltrim(' a '), rtrim(' a ')]", r#"["a "," a"]"#),
        (
            "[lpad('abc', 8, 'xyé'), rpad('é', 3, '-'), lpad('éab', 2, ''), rpad('a', -1, 'x')]",
            r#"["xyéxyabc","é--","éa",""]"#,
        ),
        ("[repeat('ab', 3), repeat('a', -1), repeat('', 9223372036854775807)]", r#"["ababab","",""]"#),
        ("[try(repeat('ab', 9223372036854775807)), try(lpad('', 3_000_000_000, 'a'))]", "[null,null]"),
        ("[reverse('abc'), reverse('né')]", r#"["cba","én"]"#),
        (r#"reverse('ae\u{301}') == 'e\u{301}a'"#, "true"),
        ("[index_of('été', 't'), index_of('a', ''), index_of('a', 'b'), byte_length('été')]", "[1,0,null,5]"),
    ]);
}

#[test]
fn the_elements_of_lists() {
    values(&[
        (
            "[slice([1, 2, 3], 1, 9), slice([1, 2, 3], -9, 2), slice([1], 0, -1), slice([1], 5, 1)]",
            "[[2,3],[1,2],[],[]]",
        ),
        ("[sorted([3, null, n]), unique([3, null, n, 3]), reverse([1, null])]", "[[0,3,null],[3,0],[null,1]]"),
        ("flatten([[1], null, [n, null]])", "[1,0,null]"),
        ("[index_of([null, 1, 1], 1.0), index_of([1], 2), index_of([null], null)]", "[1,null,null]"),
        (
            "[list_sum([1, null]), list_sum(range(n)), list_sum([9223372036854775807, 1, -2])]",
            "[1,null,9223372036854775806]",
        ),
        (
            "{a: list_sum([decimal(9.5, 2, 1), 9.5]), b: list_sum([1s, 2s]), c: list_sum([])}",
            r#"{"a":19.0,"b":"3s","c":null}"#,
        ),
        ("[list_min([null, 'b', 'a']), list_max(['b', null]), list_max(split(''))]", r#"["a","b",null]"#),
    ]);
}

#[test]
fn digests() {
    values(&[
        ("md5('abc')", r#""900150983cd24fb0d6963f7d28e17f72""#),
        ("sha256('abc')", r#""ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad""#),
    ]);
}

/// Programs store these, so none may change.
#[test]
fn hashes_are_the_same_in_every_release() {
    values(&[
        ("unique([hash(1), hash(1.0), hash(decimal(1, 5, 2)), hash(true)])", "[1719861150632230039]"),
        ("hash('a')", "8314517215945369359"),
        ("[hash(0.5), hash(sqrt(-1))]", "[3374572422739619608,383666782075936947]"),
        ("hash(decimal(0.5, 9, 4))", "504417356844496372"),
        ("unique([hash(date('1970-01-02')), hash(from_unix(86400)), hash(1d)])", "[1651507313398394909]"),
        ("hash([1, null])", "3891388226101569365"),
        ("unique([hash({a: 1, b: 'a'}), hash({b: 'a', a: 1})])", "[2181175325485626807]"),
        ("[hash(-0.0) - hash(0.0), hash(null)]", "[0,null]"),
    ]);
}

#[test]
fn urls_and_addresses() {
    values(&[
        ("[url_decode('a+b%20%C3%A9%zz%4'), url_decode('%ff')]", r#"["a+b é%zz%4",null]"#),
        ("[url_host(u) for u in ['HTTP://u:p@A.b:80/x@y', 'x://[::1]:8', '//a?b']]", r#"["a.b","::1","a"]"#),
        ("[url_host(u) for u in ['/a', '-', 'a.b/c', 'http://a:b', 'http://a b']]", "[null,null,null,null,null]"),
        ("[url_path(u) for u in ['http://a/b%20?c#d', 'http://a', '/b?u=http://c', 'b']]", r#"["/b%20","","/b",null]"#),
        (
            "[url_param('/?ab=1&a=x+%2B&a=2&c&d%20e=3#f=4', p) for p in ['a', 'c', 'd e', 'f']]",
            r#"["x +","","3",null]"#,
        ),
        (
            "[ip_in('10.1.2.3', c) for c in ['10.9.9.9/8', '0.0.0.0/0', '10.1.2.4', '::/0', '1.1.1.1/33']]",
            "[true,true,false,false,null]",
        ),
        ("[ip_in('2001:DB8::1', '2001:db8::/32'), ip_in('10.1.2', '10.0.0.0/8')]", "[true,null]"),
        (
            "[ip_subnet('10.1.200.7', bits) for bits in [0, 20, 32, 33, -1]]",
            r#"["0.0.0.0/0","10.1.192.0/20","10.1.200.7/32",null,null]"#,
        ),
        ("ip_subnet('2001:db8:aa:bb::1', 48)", r#""2001:db8:aa::/48""#),
    ]);
}

#[test]
fn json_paths() {
    values(&[
        (
            r#"[json_get('{"a": [1, {"b": "x"}, null]}', p) for p in ['a[1].b', '$.a[-3]', 'a[2]', 'a[3]', 'a.b']]"#,
            r#"["x","1",null,null,null]"#,
        ),
        (r#"json_get(' {"a.b": [1.50, true, {"c": " "} ]}', '"a.b"')"#, r#""[1.5,true,{\"c\":\" \"}]""#),
        (
            r#"[json_get('[0.12345678901234567890]', '[0]'), json_get('"a\\u00e9"', '')]"#,
            r#"["0.12345678901234567890","aé"]"#,
        ),
        (r#"try(json_get('{"a": 1, ', 'a'))"#, "null"),
    ]);
}

#[test]
fn the_calendar() {
    values(&[
        (
            "[make_date(2024, 2, 29), try(make_date(2023, 2, 29)), try(make_date(10000, 1, 1))]",
            r#"["2024-02-29",null,null]"#,
        ),
        ("make_timestamp(2024, 12, 31, 24, 0, 0)", r#""2025-01-01T00:00:00Z""#),
        ("make_timestamp(2024, 3, 31, 2, 30, 1.5, zone: 'Europe/Paris') == timestamp('2024-03-31T01:30:01.5')", "true"),
        ("[add_months(date('2024-03-31'), m) for m in [-1, -13, 10]]", r#"["2024-02-29","2023-02-28","2025-01-31"]"#),
        ("add_days(timestamp('2024-03-30T01:30:00Z'), 1, zone: 'Europe/Paris')", r#""2024-03-31T01:30:00Z""#),
        ("add_days(timestamp('2024-10-27T01:30:00Z'), n, zone: 'Europe/Paris')", r#""2024-10-27T01:30:00Z""#),
        (
            "[try(add_days(date('9999-12-31'), 1)), try(add_months(date('2024-01-01'), 9223372036854775807))]",
            "[null,null]",
        ),
        ("[week(date(d)) for d in ['2021-01-03', '2021-01-04', '2024-12-30']]", "[53,1,1]"),
        ("[quarter(date('2024-09-30')), day_of_year(date('2024-12-31'))]", "[3,366]"),
    ]);
}

#[test]
fn a_zone_may_differ_from_row_to_row() {
    let folder =
        Folder::with(&[("a.csv", "at,z\n2024-01-01 09:00,Asia/Tokyo\n2024-01-01 09:00,UTC\n2024-01-01 09:00,\n")]);
    folder.prints(&[("from csv('a.csv') | map z, h = hour(timestamp(at, zone: z))", "z,h / Asia/Tokyo,0 / UTC,9 / ,")]);
}

#[test]
fn now_is_one_time_for_a_batch() {
    let program = "from range(100_000) | parallelism_hint 4 | each t = now() | shuffle
                   | aggregate n = count_distinct(t), is_now = max(t) == now() and year(now()) > 2020";
    for flags in [["--threads", "4"], ["--processes", "2"]] {
        Folder::new().run_with(program, &flags).has_rows("n,is_now / 1,true");
    }
    prints(&[(
        "from range(3, batch: 1) | each t = now() | window tumbling(3) | aggregate n = count_distinct(t) | project n",
        "n / 3",
    )]);
}

#[test]
fn a_definition_hides_a_built_in() {
    prints(&[(
        "fn now() = 1; fn sign(x) = 'mine'; fn mode(x) = x + now(); from range(1) | map a = sign(n), b = mode(n)",
        "a,b / mine,1",
    )]);
}

#[test]
fn the_elements_of_a_secret_are_secret() {
    let folder = Folder::new();
    let mut command =
        trq(folder.path(), &["run", "-e", "from range(1) | map v = [int(x) for x in split(env('KEYS'))]"]);
    Outcome::of(command.env("KEYS", "first second"), b"").exits(1, &[r#"int("(secret)")"#]);
}

#[test]
fn wrong_uses_are_explained() {
    // Such text may come from a request, and a few nested comprehensions could run for ever.
    Folder::new()
        .run_with("param p = [1]; from range(1)", &["--param", "p=[x for x in [1]]"])
        .exits(2, &["of type [int]"]);
    Folder::new().fails(
        2,
        &[
            ("from range(1) | map v = [x for x in n]", &["`for` needs a list"]),
            ("from range(1) | map v = [x for x in [n] if x]", &["`if` needs a bool"]),
            ("from range(1) | map v = [x for x in [n]] + [x]", &["there is no field `x`"]),
            ("fn f(xs) = [x for x in xs] + [x]; from range(1)", &["`x` is not an argument"]),
            ("from range(1) | aggregate v = [sum(n) for n in collect(n)]", &["`n` is an element of a list"]),
            ("from range(1) | map v = [truncate(now(), u) for u in ['week']]", &["must be a constant"]),
            ("fn f() = now(); from rows([{t: f()}])", &["`now()` changes with each batch"]),
            ("from range(1) | map v = json_get('1', 'a[')", &["not a JSON path"]),
            ("from range(1) | map v = log(n)", &["`log10(x)`"]),
        ],
    );
    Folder::new().fails(
        1,
        &[
            ("from range(1) | map v = [6 // x for x in [1, n]]", &["division by zero: 6 // 0"]),
            ("from range(1) | map v = lpad('a', 2, '')", &["the fill is empty"]),
            ("from range(1) | map v = hour(now(), zone: string(n))", &["unknown time zone", r#"zone: "0""#]),
        ],
    );
}
