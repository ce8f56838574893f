"""What real topics have in them."""

import json
import random
import signal
import sqlite3
import time
from contextlib import closing

import pytest

from programs import CHECKPOINT, by_n, kafka_of, numbered
from trq_services.system import wait_for
from trq_services.topics import Topic

ENDS = "follow: false"
TYPED = "schema: {n: int}"


def copy(topic, *options):
    return f'{CHECKPOINT} from {kafka_of(topic, *options)} | into jsonl("out.jsonl")'


def wait_for_copy(trq, run, rows, seconds=30):
    run.until(f"{len(rows)} rows", lambda: len(trq.read("out.jsonl")) >= len(rows), seconds)
    assert by_n(trq.read("out.jsonl")) == rows


def test_types_are_sampled_from_the_topic(trq, kafka):
    topic = Topic(kafka)
    topic.write([{"n": 1, "x": 1, "tags": ["a"]}, {"n": 2, "x": 2.5, "tags": []}])
    program = f"from {kafka_of(topic, ENDS)} | aggregate n = sum(n), x = sum(x), tags = sum(length(tags))"
    assert trq.rows(program) == [{"n": 3, "x": 3.5, "tags": 1}]


def test_every_codec_is_read(trq, kafka):
    topic, rows = Topic(kafka), []
    for codec in ["none", "gzip", "snappy", "lz4", "zstd"]:
        writer = topic.writer({"compression.type": codec, "linger.ms": 1000})
        # A batch that would not shrink is sent as it is.
        for n in range(200):
            rows.append({"n": n, "codec": codec * 20})
            writer.send(rows[-1])
        writer.flush()
    assert trq.rows(f"from {kafka_of(topic, ENDS)}") == rows


def test_lines(trq, kafka):
    topic, lines = Topic(kafka), ["the cow", '{"not": "parsed"', "naïve ☃"]
    topic.write(line.encode() for line in lines)
    source = kafka_of(topic, ENDS, 'format: "lines"')
    assert trq.rows(f"from {source}") == [{"line": line} for line in lines]


def test_metadata(trq, kafka):
    topic = Topic(kafka, 2, {"retention.ms": "-1"})
    writer = topic.writer()
    writer.send({"n": 0}, 0, "a", 1_706_688_000_000)
    writer.send({"n": 1}, 1, None, 1_706_688_001_000)
    writer.send({"n": 2}, 1, "☃", 1_706_688_002_250)
    writer.flush()
    names = ["n", "kafka_key", "kafka_partition", "kafka_offset", "kafka_time"]
    expected = [
        [0, "a", 0, 0, "2024-01-31T08:00:00Z"],
        [1, None, 1, 0, "2024-01-31T08:00:01Z"],
        [2, "☃", 1, 1, "2024-01-31T08:00:02.250Z"],
    ]
    rows = trq.rows(f"from {kafka_of(topic, ENDS, 'metadata: true')}")
    assert by_n(rows) == [dict(zip(names, row, strict=True)) for row in expected]


def test_a_tombstone_gives_a_row_only_with_metadata(trq, kafka):
    topic = Topic(kafka)
    writer = topic.writer()
    for key, value in [("a", None), ("b", {"n": 1}), ("b", None)]:
        writer.send(value, key=key)
    writer.flush()
    assert trq.rows(f"from {kafka_of(topic, ENDS)}") == [{"n": 1}]
    rows = trq.rows(f"from {kafka_of(topic, ENDS, 'metadata: true')} | map key = kafka_key, n")
    assert rows == [{"key": "a", "n": None}, {"key": "b", "n": 1}, {"key": "b", "n": None}]


def test_partition_p_goes_to_p_modulo_n(trq, kafka):
    topic = Topic(kafka, 3)
    for partition in range(3):
        topic.write([{"n": partition}], partition)
    rows = trq.rows(f"from {kafka_of(topic, ENDS)} | parallelism_hint 2 | each place = partition_index()")
    assert [row["place"] for row in by_n(rows)] == [0, 1, 0]


def test_compaction_leaves_gaps_even_where_a_run_stopped(trq, kafka):
    settings = {"cleanup.policy": "compact", "segment.ms": "100", "min.cleanable.dirty.ratio": "0"}
    topic = Topic(kafka, settings=settings | {"min.compaction.lag.ms": "0"})
    writer, program = topic.writer(), copy(topic, ENDS, TYPED)
    for n in range(5):
        writer.send({"n": n}, key=f"early {n}")
    writer.flush()
    trq.run(program)
    for n in range(5, 100):
        writer.send({"n": n}, key="kept" if n == 50 else "replaced")
    writer.flush()
    # The segment that is being written is never compacted, so begin another.
    time.sleep(0.3)
    writer.send({"n": 100}, key="last")
    writer.flush()
    left = [*numbered(5), {"n": 50}, {"n": 99}, {"n": 100}]
    wait_for("compaction", lambda: topic.rows() == left)
    trq.run(program)
    assert trq.read("out.jsonl") == left


def test_only_committed_transactions_are_read(trq, kafka):
    topic = Topic(kafka)
    writer, program = topic.writer({"transactional.id": topic.name}), copy(topic, ENDS, TYPED)
    for values, end in [
        (numbered(100, 103), writer.abort),
        (numbered(3), writer.commit),
        (numbered(200, 203), writer.abort),
    ]:
        writer.begin(values)
        end()
    wait_for("the commit's marker", lambda: topic.rows() == numbered(3))
    assert len(topic.records("read_uncommitted")) == 9
    # The topic ends in records and a marker that no consumer is given, and the run must still end.
    trq.run(program)
    assert trq.read("out.jsonl") == numbered(3)

    writer.begin(numbered(3, 6))
    topic.write(numbered(6, 8))
    trq.start(program).exits(0, within=15)
    assert trq.read("out.jsonl") == numbered(3), "an open transaction holds back all that follows it"
    writer.commit()
    wait_for("the commit's marker", lambda: topic.rows() == numbered(8))
    trq.run(program)
    assert trq.read("out.jsonl") == numbered(8)


def test_an_empty_topic_is_one_empty_batch(trq, kafka):
    assert trq.rows(f"from {kafka_of(Topic(kafka, 2), ENDS, TYPED)} | aggregate count()") == [{"count": 0}]


def test_runs_go_on_from_the_checkpoint_in_batches(trq, kafka):
    topic = Topic(kafka, 3)
    source = kafka_of(topic, ENDS, "batch: 10")
    program = f'{CHECKPOINT} from {source} | aggregate rows = count(), total = sum(n) | into jsonl("out.jsonl")'
    topic.write(numbered(25), 0)
    trq.run(program)
    topic.write(numbered(25, 30), 0)
    topic.write(numbered(30, 50), 2)
    trq.run(program)
    batches = trq.read("out.jsonl")
    assert max(batch["rows"] for batch in batches) <= 10
    assert sum(batch["rows"] for batch in batches) == 50
    assert sum(batch["total"] for batch in batches) == sum(range(50))
    trq.run(program)
    assert trq.read("out.jsonl") == batches, "a run with nothing new runs no batch"


def test_follow_false_ends_while_the_topic_grows(trq, kafka):
    topic = Topic(kafka)
    topic.write(numbered(100))
    writer, written = topic.writer(), 100
    run, deadline = trq.start(copy(topic, ENDS, TYPED, "batch: 50")), time.monotonic() + 15
    while run.is_alive() and time.monotonic() < deadline:
        writer.send({"n": written})
        writer.flush()
        written += 1
        time.sleep(0.002)
    run.exits(0, within=0)
    rows = trq.read("out.jsonl")
    assert len(rows) >= 100
    assert rows == numbered(len(rows))


def test_empty_and_idle_partitions_do_not_hold_windows_open(trq, kafka):
    topic = Topic(kafka, 3)
    topic.write([{"n": 1}], 1)
    window = "window tumbling(10s, on: from_unix(n), late: discard()) | aggregate n = sum(n) | project n"
    run = trq.start(f'{CHECKPOINT} from {kafka_of(topic, TYPED)} | {window} | into jsonl("out.jsonl")')
    topic.write([{"n": 2}, {"n": 15}, {"n": 25}], 0)
    wait_for_copy(trq, run, [{"n": 3}, {"n": 15}])
    run.stop()


def test_a_partition_with_a_backlog_holds_the_watermark(trq, kafka):
    topic = Topic(kafka, 2)
    topic.write(numbered(0, 1000), 0)
    topic.write(numbered(5000, 6000), 1)
    # With no `late:`, a late row stops the run.
    window = "window tumbling(100s, on: from_unix(n)) | aggregate count() | project count"
    assert trq.rows(f"from {kafka_of(topic, ENDS, TYPED, 'batch: 50')} | {window}") == [{"count": 100}] * 20


def test_added_partitions_are_read_from_their_start(trq, kafka):
    topic = Topic(kafka)
    topic.write(numbered(2))
    run = trq.start(copy(topic, TYPED))
    wait_for_copy(trq, run, numbered(2))
    topic.add_partition()
    topic.write(numbered(2, 4), 1)
    wait_for_copy(trq, run, numbered(4), 45)
    run.stop()

    topic.add_partition()
    topic.write(numbered(4, 6), 2)
    trq.run(copy(topic, TYPED, ENDS))
    assert by_n(trq.read("out.jsonl")) == numbered(6)


def test_latest_skips_only_what_came_before_the_first_run(trq, kafka):
    topic = Topic(kafka, 2)
    for partition in range(2):
        topic.write([{"n": -1}], partition)
    writer, sent = topic.writer(), []

    def send_and_look():
        sent.append({"n": len(sent)})
        writer.send(sent[-1])
        writer.flush()
        return trq.read("out.jsonl")

    run = trq.start(copy(topic, TYPED, 'start: "latest"'))
    first = run.until("a row", send_and_look)[0]["n"]
    run.stop()
    assert first >= 0
    # No row has been read from this partition, and its place must be remembered all the same.
    topic.write([{"n": len(sent)}], 1)
    trq.run(copy(topic, TYPED, ENDS, 'start: "latest"'))
    assert by_n(trq.read("out.jsonl")) == numbered(first, len(sent) + 1)


def test_latest_is_remembered_by_a_run_that_read_nothing(trq, kafka):
    topic = Topic(kafka)
    program = copy(topic, TYPED, ENDS, 'start: "latest"')
    topic.write(numbered(3))
    trq.run(program)
    topic.write(numbered(3, 6))
    trq.run(program)
    assert trq.read("out.jsonl") == numbered(3, 6)


def test_expired_offsets_are_refused_until_accepted(trq, kafka):
    topic = Topic(kafka)
    program = copy(topic, ENDS)
    topic.write(numbered(10))
    topic.delete_before(2)
    trq.run(program)
    topic.write(numbered(10, 20))
    topic.delete_before(10)
    trq.run(program)
    assert trq.read("out.jsonl") == numbered(2, 20), "only what was read has expired"

    topic.write(numbered(20, 30))
    topic.delete_before(25)
    refusal = trq.start(program).exits(1).stderr
    assert "--accept-change" in refusal
    assert topic.name in refusal
    assert trq.read("out.jsonl") == numbered(2, 20)
    trq.run(program, "--accept-change")
    trq.run(program)
    assert trq.read("out.jsonl") == numbered(2, 20) + numbered(25, 30)


def test_a_recreated_topic_is_refused_until_accepted(trq, kafka):
    topic = Topic(kafka)
    program = copy(topic, ENDS)
    topic.write(numbered(4))
    trq.run(program)
    topic.recreate()
    topic.write(numbered(4, 13))
    refusal = trq.start(program).exits(1).stderr
    assert "deleted and made anew" in refusal
    assert "--accept-change" in refusal
    assert "made anew, with a backlog of 9" in trq.run(program, command="status").stdout
    trq.run(program, "--accept-change")
    trq.run(program)
    assert trq.read("out.jsonl") == numbered(13)


@pytest.mark.parametrize("is_paused", [False, True])
def test_a_topic_that_is_recreated_during_a_run_stops_it(trq, kafka, is_paused):
    topic = Topic(kafka)
    topic.write(numbered(4))
    run = trq.start(copy(topic))
    wait_for_copy(trq, run, numbered(4))
    # A run that is paused finds the new topic only once that has grown past its offset.
    if is_paused:
        run.process.send_signal(signal.SIGSTOP)
    topic.recreate()
    topic.write(numbered(4, 13))
    run.process.send_signal(signal.SIGCONT)
    assert "--accept-change" in run.exits(1).stderr
    assert trq.read("out.jsonl") == numbered(4)
    trq.run(copy(topic, ENDS), "--accept-change")
    assert trq.read("out.jsonl") == numbered(13)


def test_a_checkpoint_with_no_topic_id_goes_on_and_notices_a_topic_recreated_later(trq, kafka):
    topic = Topic(kafka)
    program = f'checkpoint sqlite("ids.db"); from {kafka_of(topic, ENDS)}'
    topic.write(numbered(2))
    trq.run(program)
    with closing(sqlite3.connect(trq.directory / "ids.db")) as database, database:
        assert database.execute("DELETE FROM _trq_notes WHERE name LIKE 'id:%'").rowcount == 1
    topic.write(numbered(2, 3))
    assert trq.rows(program) == numbered(2, 3)
    topic.recreate()
    topic.write(numbered(5))
    assert "made anew" in trq.start(program).exits(1).stderr


def test_status_names_the_partition_that_is_waited_for(trq, kafka):
    def program(idle):
        timed = f"{kafka_of(topic, ENDS, TYPED)} | event_time from_unix(n), idle: {idle}"
        return f"{CHECKPOINT} from {timed} | into discard()"

    topic = Topic(kafka, 2)
    topic.write([{"n": 50}], 0)
    topic.write([{"n": 20}], 1)
    trq.run(program("1h"))
    status = trq.run(program("1h"), command="status").stdout
    assert "watermark: 1970-01-01T00:00:20Z\n  waits for a later row in partition 1 of" in status

    topic.write([{"n": 60}], 0)
    trq.run(program("1ms"))
    status = trq.run(program("1ms"), command="status").stdout
    assert "watermark: 1970-01-01T00:01:00Z\n  waits for a later row in partition 0 of" in status
    assert "idle partitions: 1\n" in status


def test_a_late_message_is_named_by_its_offset(trq, kafka):
    topic = Topic(kafka)
    topic.write([{"n": 50}, b"{oops", {"n": 60}, {"n": 70}, b"{oops", {"n": 1}])
    source = kafka_of(topic, ENDS, TYPED, "batch: 3", "rejects: discard()")
    run = trq.start(f"from {source} | window tumbling(10s, on: from_unix(n)) | aggregate count()")
    assert "partition 0, offset 5: a row is late" in run.exits(1).stderr


def test_a_message_that_does_not_parse_stops_the_run(trq, kafka):
    topic = Topic(kafka)
    topic.write([*numbered(137), b"{broken", {"n": 138}])
    for _ in range(2):
        error = trq.start(copy(topic, ENDS, TYPED)).exits(1).stderr
        assert topic.name in error
        assert "137" in error.replace(topic.name, ""), "the offset"
    assert {"n": 138} not in trq.read("out.jsonl")


def test_rejects_takes_each_bad_message_once(trq, kafka):
    topic = Topic(kafka)
    bad = [b"{broken", b'{"n": "seven"}', b"42", b"\xff\xfe", random.Random(0).randbytes(300), b"[" * 10_000]
    pretty = json.dumps({"n": 1}, indent=2).encode()
    topic.write([{"n": 0}, *bad, pretty])
    for _ in range(2):
        trq.run(copy(topic, ENDS, TYPED, 'rejects: jsonl("bad.jsonl")'))
    assert trq.read("out.jsonl") == numbered(2)
    rejected = trq.read("bad.jsonl")
    assert len(rejected) == len(bad)
    assert [row["text"] for row in rejected[:3]] == [message.decode() for message in bad[:3]]
    assert all(row["error"] for row in rejected)


def test_the_halves_of_an_object_in_two_messages_are_not_a_row(trq, kafka):
    topic = Topic(kafka)
    topic.write([b'{"n":', b"7}", {"n": 0}])
    trq.run(copy(topic, ENDS, TYPED, 'rejects: jsonl("bad.jsonl")'))
    assert trq.read("out.jsonl") == numbered(1)
    assert len(trq.read("bad.jsonl")) == 2


@pytest.mark.parametrize("program", ["from {}", "from range(3) | into {}"], ids=["source", "sink"])
def test_a_missing_topic_is_named(trq, kafka, program):
    run = trq.start(program.format(f'kafka("{kafka.brokers}", "no-such-topic")'))
    assert "no-such-topic" in run.exits(1, within=10).stderr


def test_two_processes_share_a_topic(trq, kafka):
    topic = Topic(kafka, 3)
    for partition in range(3):
        topic.write(numbered(partition, 3000, 3), partition)
    groups = "group_by n = n % 5 | aggregate count() | sort n"
    rows = trq.rows(f"from {kafka_of(topic, ENDS)} | {groups}", "--processes", "2")
    assert rows == [{"n": n, "count": 600} for n in range(5)]

    program = copy(topic, ENDS, "batch: 500")
    for number, processes in enumerate(["2", "1", "2"]):
        topic.write(numbered(3000 + number, 3001 + number), number)
        trq.run(program, "--processes", processes)
    assert by_n(trq.read("out.jsonl")) == numbered(3003)


def test_latest_on_an_empty_topic_needs_a_schema(trq, kafka):
    assert "`schema:`" in trq.start(copy(Topic(kafka), 'start: "latest"')).exits(1).stderr


def test_a_field_with_only_nulls_takes_the_type_of_its_first_value(trq, kafka):
    topic, blanks = Topic(kafka, 1), [{"x": None}] * 5000
    program = f"{CHECKPOINT} from {kafka_of(topic, ENDS)} | aggregate most = max(x)"
    topic.write(blanks)
    assert trq.rows(program) == [{"most": None}]
    # The values are in neither the first nor the last messages of the backlog.
    topic.write([*blanks, {"x": 9}, {"x": 120}, *blanks])
    assert trq.rows(program) == [{"most": 120}]
