"""`from postgres(…)`: tables and queries, their types, params, and tables that refresh."""

import secrets

import pytest

from programs import CHECKPOINT, numbered
from trq_services.credentials import PASSWORD, SECRET, USER, user_in_url
from trq_services.runs import text
from trq_services.system import LOOPBACK, free_port


class Database:
    """A new one, which `trq` owns. `sql` is run by the superuser."""

    def __init__(self, server):
        self.server, self.name = server, f"source_{secrets.token_hex(4)}"
        server.create_database(self.name)
        self.url = server.url(self.name)

    def sql(self, sql):
        return self.server.psql(sql, self.name)

    def table(self, name, *options, url=None):
        return f"postgres({', '.join([text(url or self.url), text(name), *options])})"

    def query(self, sql, *options):
        return f"postgres({', '.join([text(self.url), f'query: {text(sql)}', *options])})"


@pytest.fixture(scope="module")
def shared_database(shared_postgres):
    shared_postgres.start()
    return Database(shared_postgres)


@pytest.fixture
def db(postgres, shared_database):
    shared_database.sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public; GRANT USAGE ON SCHEMA public TO PUBLIC")
    return shared_database


def error_of(trq, program, *flags):
    return trq.start(program, *flags).exits(1, 2).stderr


def test_tables_by_their_names(trq, db):
    db.sql("""
        CREATE TABLE t AS SELECT 1 AS n;
        CREATE SCHEMA "My Shop";
        CREATE TABLE "My Shop"."a.b" AS SELECT 2 AS "Odd ""name"" ☃";
        CREATE VIEW v AS SELECT n + 2 AS n FROM t;
    """)
    for name in ["t", "public.t", "T"]:
        assert trq.rows(f"from {db.table(name)}") == [{"n": 1}]
    assert trq.rows("from " + db.table('"My Shop"."a.b"')) == [{'Odd "name" ☃': 2}]
    assert trq.rows(f"from {db.table('v')}") == [{"n": 3}]


@pytest.mark.parametrize("ending", ["", ";", " ;\n", " -- a comment", "; -- a comment"])
def test_a_query_keeps_its_order(trq, db, ending):
    sql = f"with g as (select generate_series(0, 4) as n) select n from g order by n desc{ending}"
    assert trq.rows(f"from {db.query(sql)}") == numbered(4, -1, -1)


# A column's type, a value in SQL, and that value in trq's JSON.
VALUES = [
    ("bool", "true", True),
    ("bool", "false", False),
    ("int2", "-32768", -32768),
    ("int4", "2147483647", 2**31 - 1),
    ("int8", "'-9223372036854775808'", -(2**63)),
    ("oid", "4294967295", 2**32 - 1),
    ("float4", "0.1", 0.1),
    ("float8", "-1.5e300", -1.5e300),
    ("numeric(6, 2)", "-1234.5", -1234.5),
    ("text", r"E'naïve ☃\n\t\\N'", "naïve ☃\n\t\\N"),
    ("text", "''", ""),
    ("varchar(9)", "'abc'", "abc"),
    ("char(3)", "'abc'", "abc"),
    ("bytea", r"'\xff00'", "0xff00"),
    ("bytea", "'abc'", "abc"),
    ("date", "'1969-12-31'", "1969-12-31"),
    ("timestamp", "'1999-12-31 23:59:59.123456'", "1999-12-31T23:59:59.123456Z"),
    ("timestamptz", "'2024-03-01 12:00+02'", "2024-03-01T10:00:00Z"),
    ("uuid", "'123e4567-e89b-12d3-a456-426614174000'", "123e4567-e89b-12d3-a456-426614174000"),
    ("json", """'{"a":1}'""", '{"a":1}'),
    ("jsonb", """'{"a":1}'""", '{"a": 1}'),
    ("int4range", "'[1,5)'", "[1,5)"),
    ("cidr", "'192.0.2.0/24'", "192.0.2.0/24"),
    ("mood", "'glad'", "glad"),
    ("positive", "7", 7),
    ("price", "2.25", 2.25),
    ("pair", "(1, 'a b')", '(1,"a b")'),
]


def test_every_type_with_nulls_and_in_arrays(trq, db):
    db.sql("""
        CREATE TYPE mood AS ENUM ('sad', 'glad');
        CREATE TYPE pair AS (a int, b text);
        CREATE DOMAIN positive AS int CHECK (VALUE > 0);
        CREATE DOMAIN price AS numeric(5, 2);
    """)
    columns = [
        f"({sql})::{ty} AS c{n}, ARRAY[NULL, ({sql})::{ty}]::{ty}[] AS a{n}, '{{}}'::{ty}[] AS e{n}"
        for n, (ty, sql, _) in enumerate(VALUES)
    ]
    db.sql(f"CREATE TABLE t AS SELECT {', '.join(columns)}; INSERT INTO t DEFAULT VALUES")
    expected = {}
    for n, (_, _, value) in enumerate(VALUES):
        expected |= {f"c{n}": value, f"a{n}": [None, value], f"e{n}": []}
    assert trq.rows(f"from {db.table('t')}") == [expected, dict.fromkeys(expected)]


def test_intervals_and_times_are_durations(trq, db):
    source = db.query("select interval '1 day 2 hours' as a, interval '-1.5 seconds' as b, time '01:30' as c")
    assert trq.rows(f"from {source} | map same = [a == 26h, b == -1500ms, c == 90m]") == [{"same": [True] * 3}]


def test_the_settings_of_the_server_change_no_value(trq, postgres):
    db = Database(postgres)
    db.sql(f"ALTER DATABASE {db.name} SET TimeZone = 'Asia/Tokyo'; ALTER DATABASE {db.name} SET DateStyle = 'SQL, DMY'")
    source = db.query("select timestamp '2024-03-01 12:00' as at, $day as day")
    rows = trq.rows(f"param day: date; from {source}", "-p", "day=2024-03-01")
    assert rows == [{"at": "2024-03-01T12:00:00Z", "day": "2024-03-01"}]


@pytest.mark.parametrize(("precision", "scale"), [(38, 0), (38, 38), (38, 9), (9, 3), (5, 1)])
def test_numerics_are_exact(trq, db, precision, scale):
    most = "9" * (precision - scale) + "." + "9" * scale
    values = [most, f"-{most}", "0", f"1e-{scale}", f"1e{precision - scale - 1}"]
    db.sql(f"CREATE TABLE t (x numeric({precision}, {scale})); INSERT INTO t VALUES ({'), ('.join(values)})")
    rows = trq.rows(f"from {db.table('t')} | map x = string(x)")
    assert [row["x"] for row in rows] == db.sql("SELECT x FROM t").split()


def test_a_numeric_with_no_precision_is_a_float_unless_it_is_given_a_type(trq, db):
    db.sql("CREATE TABLE t AS SELECT 12345678901234567890.25::numeric AS x")
    run = trq.run(f"from {db.table('t')} | map same = x == 12345678901234567890.25e0", "--format", "jsonl")
    assert "true" in run.stdout and "nearest float" in run.stderr
    run = trq.run(f"from {db.table('t', 'schema: {x: decimal(38, 2)}')}", "--format", "jsonl")
    assert "12345678901234567890.25" in run.stdout and "nearest float" not in run.stderr


def test_floats_may_be_infinite(trq, db):
    source = db.query("select 'infinity'::float8 as a, '-infinity'::float4 as b, 'nan'::float8 as c")
    assert trq.rows(f"from {source} | map ok = [a > 1e308, b < -1e308, is_nan(c)]") == [{"ok": [True] * 3}]


@pytest.mark.parametrize(
    ("value", "said"),
    [
        ("'infinity'::date", "infinite"),
        ("'-infinity'::timestamp", "infinite"),
        ("array['infinity'::timestamptz]", "infinite"),
        ("'NaN'::numeric(5, 2)", "NaN"),
        ("interval '1 month'", "months"),
        ("array[[1], [2]]", "dimensions"),
        ("'294276-12-31'::timestamp", ""),
        ("'5874897-12-31'::date", ""),
    ],
)
def test_a_value_that_trq_lacks_is_an_error_only_if_it_is_used(trq, db, value, said):
    db.sql(f"CREATE TABLE t AS SELECT 0 AS n, {value} AS odd")
    error = error_of(trq, f"from {db.table('t')}")
    assert said in error and "odd" in error
    assert trq.rows(f"from {db.table('t')} | project n") == numbered(1)


def test_many_rows_and_few(trq, db):
    db.sql("CREATE TABLE t AS SELECT n, 'row ' || n AS s FROM generate_series(0, 49999) n; CREATE TABLE empty (n int)")
    table = db.table("t")
    assert trq.rows(f"from {table} | aggregate count()") == [{"count": 50_000}]
    assert trq.rows(f"from {table} | aggregate n = sum(n), s = max(s)") == [{"n": 1_249_975_000, "s": "row 9999"}]
    assert trq.rows(f"from {table} | take 2 | project n") == numbered(2)
    assert trq.rows(f"from {table} | filter n == 40000 | project s, n") == [{"s": "row 40000", "n": 40_000}]
    assert trq.rows(f"from {db.table('empty')}") == []
    assert trq.rows(f"from {db.table('empty')} | aggregate count()") == [{"count": 0}]


def test_only_the_needed_columns_are_asked_for(trq, db):
    db.sql(f"CREATE TABLE t AS SELECT 0 AS n, 'hidden' AS pay; GRANT SELECT (n) ON t TO {USER}")
    table = db.table("t", url=db.server.tls_url(db.name))
    assert trq.rows(f"from {table} | project n") == numbered(1)
    assert trq.rows(f"from {table} | aggregate count()") == [{"count": 1}]
    assert "permission denied" in error_of(trq, f"from {table}")


def test_an_unneeded_column_is_not_computed(trq, db):
    source = db.query("select n, 1 / n as ratio from generate_series(0, 2) n")
    assert trq.rows(f"from {source} | project n") == numbered(3)
    assert "division by zero" in error_of(trq, f"from {source}")


def test_an_error_after_many_rows_fails_the_run_and_leaves_no_file(trq, db):
    source = db.query("select 1 / (40000 - n) as x from generate_series(0, 50000) n")
    assert "division by zero" in error_of(trq, f'from {source} | into jsonl("out.jsonl")')
    assert trq.read("out.jsonl") == []


@pytest.mark.parametrize("value", ["'; DROP TABLE t; --", "' OR ''='", "\\'", "$$ $name $1", "", "☃\n\"'); /*"])
def test_a_param_is_only_ever_a_value(trq, db, value):
    db.sql(f"CREATE TABLE t (name text); INSERT INTO t VALUES ('other'), ($quoted${value}$quoted$)")
    source = db.query("select name, '$name' as literal from t where name = $name -- $unknown")
    assert trq.rows(f"param name: string; from {source}", "-p", f"name={value}") == [
        {"name": value, "literal": "$name"}
    ]
    assert db.sql("SELECT count(*) FROM t") == "2"


@pytest.mark.parametrize(
    ("ty", "value", "sql"),
    [
        ("int", "-9223372036854775807", "-9223372036854775807"),
        ("float", "0.1", "0.1::float8"),
        ("bool", "true", "true"),
        ("decimal(6, 2)", "-1.25", "-1.25"),
        ("date", "2024-02-29", "date '2024-02-29'"),
        ("timestamp", "2024-03-01T12:00:00.000001Z", "timestamptz '2024-03-01 14:00:00.000001+02'"),
        ("duration", "90m", "interval '1.5 hours'"),
    ],
)
def test_params_keep_their_types(trq, db, ty, value, sql):
    program = f"param p: {ty}; from {db.query(f'select $p = {sql} as same')}"
    assert trq.rows(program, "-p", f"p={value}") == [{"same": True}]


def test_an_argument_of_a_query_is_bound(trq, db):
    program = f"query below(most: int) = from {db.query('select n from generate_series(0, 9) n where n < $most')};"
    assert trq.run(program, "below", "2", "--format", "csv", command="query").stdout.split() == ["n", "0", "1"]


def test_no_text_becomes_sql(trq, db):
    db.sql("CREATE TABLE t AS SELECT 0 AS n")
    assert "written out" in error_of(trq, f'param sql = "select 1"; from postgres({text(db.url)}, query: $sql)')
    assert "nobody" in error_of(trq, f"from {db.query('select $nobody')}")
    for name in ["t; DROP TABLE t", "t) AS q --", "(SELECT 1)"]:
        error_of(trq, f"param name: string; from postgres({text(db.url)}, $name)", "-p", f"name={name}")
    assert db.sql("SELECT n FROM t") == "0"


def test_a_query_cannot_write(trq, db):
    db.sql("CREATE TABLE t AS SELECT 0 AS n; CREATE SEQUENCE s")
    error_of(trq, f"from {db.query('delete from t returning n')}")
    assert "read-only" in error_of(trq, "from " + db.query("select nextval('s')"))
    assert db.sql("SELECT n FROM t") == "0"


def test_what_is_missing_is_named(trq, db):
    assert 'relation "public.nowhere" does not exist' in error_of(trq, f"from {db.table('public.nowhere')}")
    assert 'column "nothing" does not exist' in error_of(trq, f"from {db.query('select nothing')}")
    assert 'database "none" does not exist' in error_of(trq, f"from {db.table('t', url=db.server.url('none'))}")


def test_an_unreachable_server_is_named_without_its_password(trq):
    address = f"{LOOPBACK}:{free_port()}"
    error = error_of(trq, f'from postgres("postgres://{user_in_url(PASSWORD)}{address}/shop", "t")')
    assert address in error and "refused" in error and SECRET not in error


def test_the_password_is_never_shown(trq, db):
    db.sql(f"CREATE TABLE t AS SELECT 0 AS n, 1.5::numeric AS x; GRANT SELECT ON t TO {USER}")
    url, wrong = db.server.tls_url(db.name), db.server.tls_url(db.name, f"{SECRET}-wrong")
    program = f"from {db.table('t', url=url)}"
    for command in ["run", "check", "explain"]:
        trq.run(program, command=command)
    assert "password authentication failed" in error_of(trq, f"from {db.table('t', url=wrong)}")
    for bad in [f"{program} | project nothing", f"{program} | map y = 1 // n", f"from {db.table('none', url=url)}"]:
        error_of(trq, bad)
    assert [run.stdout + run.stderr for run in trq.runs if SECRET in run.stdout + run.stderr] == []


def test_a_checkpointed_pipeline_is_refused(trq, db):
    program = f'{CHECKPOINT} from {db.query("select 1 as n")} | into jsonl("out.jsonl")'
    assert "no position for a checkpoint" in error_of(trq, program)


def test_a_table_that_refreshes(trq, db):
    db.sql("CREATE TABLE users AS SELECT 1 AS id, 'old' AS name")
    trq.append("in.jsonl", [{"id": 1}])
    run = trq.start(f"""
        {CHECKPOINT}
        table users by id, refresh: 100ms = from {db.table("users")};
        from jsonl("in.jsonl", follow: true) | state_query users by id | into jsonl("out.jsonl")
    """)

    def name_now():
        before = len(trq.read("out.jsonl"))
        trq.append("in.jsonl", [{"id": 1}])
        return run.until("a row", lambda: trq.read("out.jsonl")[before:])[-1]["name"]

    assert run.until("the first row", lambda: trq.read("out.jsonl")) == [{"id": 1, "name": "old"}]
    db.sql("UPDATE users SET name = 'new'")
    run.until("the new name", lambda: name_now() == "new")

    # While it cannot be read, the last rows stay.
    db.sql("ALTER TABLE users RENAME TO away; UPDATE away SET name = 'newest'")
    run.until("a warning", lambda: name_now() == "new" and "does not exist" in run.stderr)
    db.sql("ALTER TABLE away RENAME TO users")
    run.until("the newest name", lambda: name_now() == "newest")

    db.sql("ALTER TABLE users ADD COLUMN age int; UPDATE users SET name = 'wider'")
    run.until("the name, or a warning", lambda: name_now() == "wider" or "age" in run.stderr, 10)
    run.stop()
