"""Avro in files and in Kafka, checked against fastavro, and Kafka's headers. The registry is a stand-in."""

import io
import json
import threading
from datetime import UTC, date, datetime, time
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from uuid import UUID

import fastavro
import pytest
from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

from programs import CHECKPOINT, by_n, kafka_of, numbered
from trq_services.credentials import PASSWORD, SECRET, user_in_url
from trq_services.runs import text
from trq_services.system import LOOPBACK, free_port, wait_for
from trq_services.topics import Topic

ENDS = "follow: false"
REJECTS = 'rejects: jsonl("bad.jsonl")'
READ = 'from avro("in.avro")'


def record(called="event", /, **fields):
    return {"type": "record", "name": called, "fields": [{"name": name, "type": ty} for name, ty in fields.items()]}


def array(items):
    return {"type": "array", "items": items}


def logical(ty, name, /, **more):
    return {"type": ty, "logicalType": name, **more}


NUMBERED = record(n="long")
MOMENT = datetime(2024, 3, 1, 12, 0, 0, 250_000, UTC)
ID = "123e4567-e89b-12d3-a456-426614174000"

# For each field: its Avro type, a value for fastavro, and that value in trq's JSON.
TYPES = {
    "flag": ("boolean", True, True),
    "small": ("int", -(2**31), -(2**31)),
    "large": ("long", 2**63 - 1, 2**63 - 1),
    "single": ("float", 0.1, 0.1),
    "double": ("double", -1.5e300, -1.5e300),
    "text": ("string", 'naïve "☃"\n', 'naïve "☃"\n'),
    "bytes": ("bytes", b"\xff\x00", "0xff00"),
    "fixed": ({"type": "fixed", "name": "two", "size": 2}, b"ab", "ab"),
    "suit": ({"type": "enum", "name": "suit", "symbols": ["CLUBS", "HEARTS"]}, "HEARTS", "HEARTS"),
    "id": (logical("string", "uuid"), UUID(ID), ID),
    "fixed_id": (logical("fixed", "uuid", name="id", size=16), UUID(ID).bytes, ID),
    "price": (logical("bytes", "decimal", precision=9, scale=2), Decimal("-12.25"), -12.25),
    "cost": (logical("fixed", "decimal", name="cost", size=8, precision=18, scale=3), Decimal("-0.125"), -0.125),
    "day": (logical("int", "date"), date(1969, 12, 31), "1969-12-31"),
    "millis": (logical("long", "timestamp-millis"), MOMENT, "2024-03-01T12:00:00.250Z"),
    "micros": (logical("long", "timestamp-micros"), MOMENT, "2024-03-01T12:00:00.250Z"),
    "nanos": (logical("long", "timestamp-nanos"), 1_709_294_400_250_000_000, "2024-03-01T12:00:00.250Z"),
    "local": (logical("long", "local-timestamp-micros"), MOMENT.replace(tzinfo=None), "2024-03-01T12:00:00.250Z"),
    "clock": (logical("int", "time-millis"), time(1, 30), "5400s"),
    "fine_clock": (logical("long", "time-micros"), time(1, 30), "5400s"),
    "unheard_of": (logical("long", "made-up"), 7, 7),
    "java": ({"type": "string", "avro.java.string": "String"}, "a", "a"),
    "grid": (array(array(["null", "int"])), [[1, None], []], [[1, None], []]),
    "counts": ({"type": "map", "values": "long"}, {"a": 1}, [{"key": "a", "value": 1}]),
    "user": (record("user", tags=array(record("tag", k="string"))), {"tags": [{"k": "x"}]}, {"tags": [{"k": "x"}]}),
}
GIVEN = {name: value for name, (_, value, _) in TYPES.items()}
SHOWN = {name: value for name, (_, _, value) in TYPES.items()}
NULLS = dict.fromkeys(TYPES)


def all_types(wrap):
    return record(**{name: wrap(ty) for name, (ty, _, _) in TYPES.items()})


# Each of trq's types with a value and with null, and what fastavro makes of the former.
WRITE_ALL = """
    from rows([
        {flag: true, n: -9223372036854775807, x: 0.1, s: "naïve ☃", price: "-12.25", day: "1969-12-31",
         at: "2024-03-01T12:00:00.250Z", took: 1500ms, grid: [[1, null], [], null],
         user: {name: "a", home: {city: null, zip: 1}, tags: [{k: "x"}, null]}, nothing: null},
        {flag: null, n: null, x: null, s: null, price: null, day: null, at: null, took: null, grid: null,
         user: null, nothing: null},
    ])
    | each price = decimal(price, 9, 2), day = date(day), at = timestamp(at)
"""
WRITTEN = {
    "flag": True,
    "n": -(2**63) + 1,
    "x": 0.1,
    "s": "naïve ☃",
    "price": Decimal("-12.25"),
    "day": date(1969, 12, 31),
    "at": MOMENT,
    "took": 1_500_000,
    "grid": [[1, None], [], None],
    "user": {"name": "a", "home": {"city": None, "zip": 1}, "tags": [{"k": "x"}, None]},
    "nothing": None,
}


def write_file(trq, schema, rows, name="in.avro", **options):
    with (trq.directory / name).open("wb") as file:
        fastavro.writer(file, schema, rows, **options)
    return trq.directory / name


def read_files(trq, pattern="out.avro"):
    files = sorted(trq.directory.glob(pattern))
    assert files
    return [row for file in files for row in fastavro.reader(io.BytesIO(file.read_bytes()))]


def error_of(trq, program):
    return trq.start(program).exits(1, 2).stderr


def test_every_type_is_read(trq):
    write_file(trq, all_types(lambda ty: ty), [GIVEN] * 2)
    assert trq.rows(READ) == [SHOWN] * 2


@pytest.mark.parametrize("wrap", [lambda ty: ["null", ty], lambda ty: [ty, "null"]], ids=["null first", "null last"])
def test_every_type_may_be_null(trq, wrap):
    write_file(trq, all_types(wrap), [NULLS, GIVEN, NULLS])
    assert trq.rows(READ) == [NULLS, SHOWN, NULLS]


@pytest.mark.parametrize("wrap", [lambda ty: ty, lambda ty: [ty, "null"]], ids=["plain", "nullable"])
def test_every_type_can_be_skipped(trq, wrap):
    write_file(trq, all_types(wrap), [GIVEN] * 3)
    for names in [["flag"], ["user"], ["counts", "suit", "small"]]:
        assert trq.rows(f"{READ} | project {', '.join(names)}") == [{name: SHOWN[name] for name in names}] * 3
    assert trq.rows(f"{READ} | aggregate count()") == [{"count": 3}]


def test_a_type_that_a_skipped_field_defines(trq):
    schema = record(home=record("place", city="string"), n="int", work="place") | {"namespace": "com.example"}
    write_file(trq, schema, [{"home": {"city": "a"}, "n": 1, "work": {"city": "b"}}])
    assert trq.rows(f"{READ} | map city = work.city") == [{"city": "b"}]


@pytest.mark.parametrize(
    ("ty", "value"),
    [(["int", "string"], "a"), (logical("fixed", "duration", name="span", size=12), bytes([1] * 12))],
    ids=["union", "months"],
)
def test_a_type_that_trq_lacks_is_an_error_only_if_it_is_used(trq, ty, value):
    write_file(trq, record(odd=ty, n="int"), [{"odd": value, "n": 0}])
    assert "odd" in error_of(trq, READ)
    assert trq.rows(f"{READ} | project n") == numbered(1)


def test_a_recursive_schema_is_an_error(trq):
    write_file(trq, record("link", n="int", next=["null", "link"]), [{"n": 0, "next": {"n": 1, "next": None}}])
    assert "in.avro" in error_of(trq, READ)


def test_values_that_are_no_records(trq):
    write_file(trq, "string", ["a", "b"])
    assert trq.rows(READ) == [{"value": "a"}, {"value": "b"}]


@pytest.mark.parametrize("codec", ["null", "deflate", "snappy", "zstandard", "bzip2", "xz"])
def test_every_codec_is_read(trq, codec):
    write_file(trq, NUMBERED, numbered(3000), codec=codec, sync_interval=1000)
    assert trq.rows(READ) == numbered(3000)


def test_files_are_lined_up_by_name(trq):
    write_file(trq, record(n="int", x="int"), [{"n": 0, "x": 1}], "a.avro")
    write_file(trq, record(s="string", x="double", n="long"), [{"n": 1, "x": 0.5, "s": "new"}], "b.avro")
    write_file(trq, NUMBERED, [], "c.avro")
    assert trq.rows('from avro("*.avro")') == [{"n": 0, "x": 1, "s": None}, {"n": 1, "x": 0.5, "s": "new"}]


@pytest.mark.parametrize("keep", [2, 30, -17, -16, -1, -500])
@pytest.mark.parametrize("rest", ["", "| aggregate count()"])
def test_a_truncated_file_is_an_error(trq, keep, rest):
    file = write_file(trq, NUMBERED, numbered(3000), sync_interval=1000)
    file.write_bytes(file.read_bytes()[:keep])
    error = error_of(trq, f"{READ} {rest}")
    assert "in.avro" in error and "fill whole buffer" not in error


@pytest.mark.parametrize(("codec", "place"), [("null", -1), ("null", -17), ("null", 25), ("snappy", -30), ("xz", -60)])
def test_a_damaged_file_is_an_error(trq, codec, place):
    file = write_file(trq, NUMBERED, numbered(3000), codec=codec, sync_interval=1000)
    content = bytearray(file.read_bytes())
    content[place] ^= 0xFF
    file.write_bytes(content)
    assert "in.avro" in error_of(trq, READ)


def test_every_type_is_written(trq):
    trq.run(f'{WRITE_ALL} | into avro("out.avro")')
    assert read_files(trq) == [WRITTEN, dict.fromkeys(WRITTEN)]
    assert trq.rows('from avro("out.avro") | each took = null') == trq.rows(f"{WRITE_ALL} | each took = null")


def test_what_was_read_can_be_written(trq):
    write_file(trq, all_types(lambda ty: ["null", ty]), [GIVEN, NULLS, GIVEN])
    trq.run(f'{READ} | into avro("out.avro")')
    assert len(read_files(trq)) == 3
    micros = {"clock": 5_400_000_000, "fine_clock": 5_400_000_000}
    assert trq.rows('from avro("out.avro")') == [SHOWN | micros, NULLS, SHOWN | micros]


@pytest.mark.parametrize("count", [0, 40_000])
def test_many_rows_and_none_are_written(trq, count):
    trq.run(f'from range({count}, batch: 30000) | filter n % 3 != 1 | each l = [string(n)] | into avro("out.avro")')
    assert read_files(trq) == [{"n": n, "l": [str(n)]} for n in range(count) if n % 3 != 1]


def test_a_checkpointed_folder_has_each_row_once(trq):
    for start in [0, 5]:
        write_file(trq, NUMBERED, numbered(start, start + 5), f"in-{start}.avro")
        trq.run(f'{CHECKPOINT} from avro("in-*.avro") | into avro("out/")')
    assert by_n(read_files(trq, "out/*.avro")) == numbered(10)


def test_a_name_that_avro_forbids_is_refused(trq):
    assert "first name" in error_of(trq, 'from rows([{`first name`: "a"}]) | into avro("out.avro")')
    assert not (trq.directory / "out.avro").exists()


class RegistryHandler(BaseHTTPRequestHandler):
    def answer(self, status, body):
        content = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def do_GET(self):
        self.server.requests.append(self.path)
        known = {f"/schemas/ids/{number}": schema for number, schema in self.server.schemas.items()}
        if self.server.refusals:
            self.answer(*self.server.refusals.pop())
        elif self.path in known:
            self.answer(200, {"schema": json.dumps(known[self.path])})
        else:
            self.answer(404, {"error_code": 40403, "message": "Schema not found"})

    def do_POST(self):
        self.server.requests.append(self.path)
        schema = json.loads(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["schema"])
        if self.server.refusals:
            self.answer(*self.server.refusals.pop())
        else:
            self.answer(200, {"id": self.server.id_of(schema)})

    def log_message(self, *_):
        pass


class Registry(ThreadingHTTPServer):
    """Two calls of Confluent's API. Each of `refusals` is the status and the body of one answer."""

    def __init__(self):
        super().__init__((LOOPBACK, 0), RegistryHandler)
        self.schemas, self.requests, self.refusals = {}, [], []
        self.option = f'registry: "http://{LOOPBACK}:{self.server_port}"'

    def id_of(self, schema):
        if schema not in self.schemas.values():
            self.schemas[70_000 + len(self.schemas)] = schema
        return next(number for number, known in self.schemas.items() if known == schema)

    def encode(self, schema, rows):
        def framed(row):
            body = io.BytesIO()
            fastavro.schemaless_writer(body, schema, row)
            return b"\0" + self.id_of(schema).to_bytes(4) + body.getvalue()

        return [framed(row) for row in rows]

    def decode(self, message):
        body = io.BytesIO(message[5:])
        row = fastavro.schemaless_reader(body, self.schemas[int.from_bytes(message[1:5])])
        assert message[0] == 0 and body.read() == b""
        return row

    def rows(self, topic, count):
        return [self.decode(message.value) for message in records_of(topic, count)]


@pytest.fixture
def registry():
    with Registry() as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def topic(kafka):
    return Topic(kafka)


def records_of(topic, count):
    """A commit is answered a moment before its markers are written."""
    return wait_for(f"{count} messages", lambda: len(records := topic.records()) >= count and records, 15)


def copy(topic, *options):
    return f'{CHECKPOINT} from {kafka_of(topic, *options)} | into jsonl("out.jsonl")'


def test_messages_of_every_type_are_read(trq, topic, registry):
    topic.write(registry.encode(all_types(lambda ty: ["null", ty]), [GIVEN, NULLS, GIVEN]))
    source = kafka_of(topic, ENDS, registry.option)
    assert trq.rows(f"from {source}") == [SHOWN, NULLS, SHOWN]
    assert registry.requests == ["/schemas/ids/70000"]
    assert trq.rows(f"from {source} | aggregate count()") == [{"count": 3}]


def test_messages_of_every_type_are_written(trq, topic, registry):
    trq.run(f"{WRITE_ALL} | into {kafka_of(topic, registry.option, 'key: s')}")
    assert registry.rows(topic, 2) == [WRITTEN, dict.fromkeys(WRITTEN)]
    assert [message.key for message in topic.records()] == ["naïve ☃".encode(), None]
    assert registry.requests == [f"/subjects/{topic.name}-value/versions"]


def test_interleaved_schemas_keep_their_order(trq, topic, registry):
    old = record(n="int", x="int", gone="string", user=record("user", a="int"))
    new = record(added=["null", "string"], user=record("user", b="string", a="long"), x="double", n="long")
    expected = []
    for n in range(0, 20, 2):
        before = {"n": n, "x": 1, "gone": "g", "user": {"a": 1}}
        after = {"n": n + 1, "x": 0.5, "added": "a", "user": {"a": 2, "b": "b"}}
        expected += [before | {"added": None, "user": {"a": 1, "b": None}}, after | {"gone": None}]
    topic.write(registry.encode(new if row["n"] % 2 else old, [row])[0] for row in expected)
    source = kafka_of(topic, ENDS, registry.option, "metadata: true", "batch: 7")
    assert trq.rows(f"from {source} | filter kafka_offset == n | project n, x, gone, user, added") == expected
    assert trq.rows(f"from {source} | project added") == [{"added": row["added"]} for row in expected]


def test_a_field_that_appears_during_a_run_is_taken_in_by_the_next(trq, topic, registry):
    topic.write(registry.encode(NUMBERED, numbered(1)))
    run = trq.start(copy(topic, registry.option))
    run.until("the first row", lambda: trq.read("out.jsonl"))
    topic.write(registry.encode(record(n="long", added="string"), [{"n": 1, "added": "a"}]))
    assert "added" in run.exits(1).stderr
    trq.run(copy(topic, registry.option), "--drain")
    assert trq.read("out.jsonl") == [{"n": 0}, {"n": 1, "added": "a"}]


def test_a_type_that_widens_during_a_run_loses_nothing(trq, topic, registry):
    topic.write(registry.encode(NUMBERED, numbered(1)))
    run = trq.start(copy(topic, registry.option))
    run.until("the first row", lambda: trq.read("out.jsonl"))
    topic.write(registry.encode(record(n="double"), [{"n": 1.5}]))
    assert "field n" in run.exits(1).stderr.replace("`", "")
    trq.run(copy(topic, registry.option, "schema: {n: float}"), "--drain")
    assert trq.read("out.jsonl") == [{"n": 0}, {"n": 1.5}]


@pytest.mark.parametrize(("option", "rest"), [(['unknown: "ignore"'], ""), ([], "| project n")])
def test_a_new_field_that_is_not_wanted_stops_nothing(trq, topic, registry, option, rest):
    topic.write(registry.encode(NUMBERED, numbered(1)))
    run = trq.start(f'from {kafka_of(topic, registry.option, *option)} {rest} | into jsonl("out.jsonl")')
    run.until("the first row", lambda: trq.read("out.jsonl"))
    topic.write(registry.encode(record(added="string", n="int"), [{"n": 1, "added": "a"}]))
    run.until("the second row", lambda: trq.read("out.jsonl") == numbered(2))
    run.stop()


@pytest.mark.parametrize("good", [0, 3])
def test_an_unknown_schema_id_is_named(trq, topic, registry, good):
    topic.write([*registry.encode(NUMBERED, numbered(good)), b"\0" + (4321).to_bytes(4) + b"\2"])
    assert "schema id 4321" in error_of(trq, f"from {kafka_of(topic, ENDS, registry.option)}")


def test_an_unreachable_registry_is_named_and_rejects_nothing(trq, topic, registry):
    topic.write(registry.encode(NUMBERED, numbered(3)))
    address = f"{LOOPBACK}:{free_port()}"
    option = f"registry: {text(f'http://{user_in_url(PASSWORD)}{address}')}"
    for program in [
        f"from {kafka_of(topic, ENDS, option)}",
        f"from {kafka_of(topic, ENDS, option, 'schema: {n: int}', REJECTS)}",
        f"from range(3) | into {kafka_of(topic, option)}",
    ]:
        error = error_of(trq, program)
        assert address in error and "refused" in error and SECRET not in error
    assert trq.read("bad.jsonl") == []
    assert len(topic.records()) == 3


def test_a_busy_registry_is_retried(trq, topic, registry):
    topic.write(registry.encode(NUMBERED, numbered(3)))
    registry.refusals = [(503, {}), (429, {})]
    assert trq.rows(f"from {kafka_of(topic, ENDS, registry.option)}") == numbered(3)


def test_rejects_takes_each_bad_message_once(trq, topic, registry):
    rows = [{"n": n, "s": "text"} for n in range(8)]
    good = registry.encode(record(n="long", s="string"), rows)
    one = good[0]
    bad = [b'{"n": 1}', b"\0\0", one[:5], one[:-1], one + b"\0", one[:-1] + b"\xff", b"\0\0\0\0\1\2", one + one[5:]]
    topic.write(message for pair in zip(good, bad, strict=True) for message in pair)
    for _ in range(2):
        trq.run(copy(topic, ENDS, registry.option, REJECTS))
    assert trq.read("out.jsonl") == rows
    assert [bool(row["error"]) for row in trq.read("bad.jsonl")] == [True] * len(bad)


def test_a_tombstone_is_as_it_is_in_json(trq, kafka, topic, registry):
    topic.write([*registry.encode(NUMBERED, numbered(1)), None, *registry.encode(NUMBERED, numbered(1, 2))])
    plain = Topic(kafka)
    plain.write([{"n": 0}, None, {"n": 1}])
    assert trq.rows(f"from {kafka_of(topic, ENDS, registry.option)}") == trq.rows(f"from {kafka_of(plain, ENDS)}")


def test_a_checkpointed_sink_sends_each_row_once(trq, topic, registry):
    program = f'{CHECKPOINT} from jsonl("in.jsonl", follow: true) | into {kafka_of(topic, registry.option)}'
    trq.append("in.jsonl", numbered(10))
    registry.refusals = [(409, {"error_code": 409, "message": "Schema is incompatible"})]
    assert "Schema is incompatible" in error_of(trq, program)
    run = trq.start(program)
    run.until("the first rows", topic.records)
    trq.append("in.jsonl", numbered(10, 20))
    run.kill()
    trq.append("in.jsonl", numbered(20, 30))
    trq.run(program, "--drain")
    assert registry.rows(topic, 30) == numbered(30)
    assert len(registry.schemas) == 1


def headers_of(topic, count):
    records_of(topic, count)
    consumer = Consumer(topic.client_settings() | {"group.id": "tests", "enable.auto.commit": False})
    try:
        consumer.assign([TopicPartition(topic.name, 0, OFFSET_BEGINNING)])
        return [message.headers() or [] for message in consumer.consume(count, 15)]
    finally:
        consumer.close()


def test_headers_are_read_and_passed_on(trq, kafka, topic):
    sent = [[("trace", "☃".encode()), ("trace", b"again"), ("empty", b""), ("none", None)], [], [("raw", b"\xff")]]
    writer = topic.writer()
    for n, headers in enumerate(sent):
        writer.producer.produce(topic.name, json.dumps({"n": n}).encode(), headers=headers)
    writer.flush()
    source = kafka_of(topic, ENDS, "headers: true")
    assert [[(it["key"], it["value"]) for it in row["kafka_headers"]] for row in trq.rows(f"from {source}")] == [
        [("trace", "☃"), ("trace", "again"), ("empty", ""), ("none", None)],
        [],
        [("raw", "0xff")],
    ]
    other = Topic(kafka)
    trq.run(f"{CHECKPOINT} from {source} | filter n < 2 | into {kafka_of(other, 'headers: kafka_headers')}")
    assert headers_of(other, 2) == sent[:2]
    assert other.rows() == numbered(2)


def test_a_record_becomes_headers_and_is_left_out_of_the_value(trq, topic, registry):
    rows = '[{h: {trace: "a", hops: 2}, n: 0}, {h: {trace: null, hops: 3}, n: 1}, {h: null, n: 2}]'
    trq.run(f"from rows({rows}) | into {kafka_of(topic, registry.option, 'headers: h', 'key: n')}")
    assert headers_of(topic, 3) == [[("trace", b"a"), ("hops", b"2")], [("trace", None), ("hops", b"3")], []]
    assert registry.rows(topic, 3) == numbered(3)
    assert [message.key for message in topic.records()] == [b"0", b"1", b"2"]
    source = kafka_of(topic, ENDS, registry.option, "headers: true", "metadata: true")
    rows = trq.rows(f"from {source} | map n, kafka_key, headers = length(kafka_headers)")
    assert rows == [{"n": n, "kafka_key": str(n), "headers": count} for n, count in enumerate([2, 2, 0])]


def test_headers_of_another_type_are_refused(trq, topic):
    assert "headers are a record" in error_of(trq, f"from range(1) | into {kafka_of(topic, 'headers: n')}")
