"""What a `read_committed` consumer sees."""

import json

import pytest

from programs import CHECKPOINT, by_n, kafka_of, numbered
from trq_services.proxy import Proxy
from trq_services.runs import Trq
from trq_services.system import wait_for
from trq_services.topics import Topic

END_TRANSACTION = 26


def send_file(sink, follow="false"):
    return f'{CHECKPOINT} from jsonl("in.jsonl", follow: {follow}) | into {sink}'


def check_holds(topic, rows):
    """A commit is answered a moment before its markers are written."""
    wait_for(f"{len(rows)} messages", lambda: len(topic.records()) >= len(rows), 15)
    assert by_n(topic.rows()) == rows


def test_messages_are_json_objects_in_order(trq, kafka):
    topic = Topic(kafka)
    rows = [{"n": n, "text": 'say "☃"\n', "list": [n], "maybe": n % 2 or None} for n in range(50)]
    trq.append("in.jsonl", rows)
    trq.run(f'from jsonl("in.jsonl", batch: 20) | into {kafka_of(topic)}')
    check_holds(topic, rows)
    assert [(json.loads(record.value), record.key) for record in topic.records()] == [(row, None) for row in rows]


def test_equal_keys_meet_in_one_partition(trq, kafka):
    topic = Topic(kafka, 4)
    trq.run(f'from range(200, batch: 70) | each user = "u" + string(n % 20) | into {kafka_of(topic, "key: user")}')
    check_holds(topic, [{"n": n, "user": f"u{n % 20}"} for n in range(200)])
    records = topic.records()
    assert all(record.key.decode() == json.loads(record.value)["user"] for record in records)
    assert len({(record.key, record.partition) for record in records}) == 20
    assert len({record.partition for record in records}) > 1


def test_lines(trq, kafka):
    topic = Topic(kafka)
    sink = kafka_of(topic, 'format: "lines"')
    trq.run(f'from rows([{{line: "the cow"}}, {{line: "☃"}}]) | into {sink}')
    wait_for("the messages", lambda: len(topic.records()) >= 2, 15)
    assert [record.value.decode() for record in topic.records()] == ["the cow", "☃"]


def test_checkpoints_of_one_name_in_two_stores_do_not_share_a_txid(trq, kafka):
    topic = Topic(kafka)
    program = send_file(kafka_of(topic))
    with Trq(trq.directory / "other") as other:
        for n, runner in enumerate([trq, trq, other, trq, other]):
            runner.append("in.jsonl", [{"n": n}])
            runner.run(program)
    check_holds(topic, numbered(5))


def test_a_row_too_large_for_the_topic_is_an_error_and_shows_nothing_of_its_batch(trq, kafka):
    topic = Topic(kafka, settings={"max.message.bytes": "2000"})
    trq.append("in.jsonl", [{"text": "small"}, {"text": "".join(str(n**7) for n in range(2000))}])
    trq.start(send_file(kafka_of(topic))).exits(1)
    assert topic.rows() == []


@pytest.mark.parametrize("moment", ["request", "answer"])
def test_a_connection_cut_at_the_commit(trq, kafka, moment):
    topic = Topic(kafka)
    with Proxy(kafka.behind_proxy_port, kafka.proxy_port) as proxy:
        # A request begins with its length and then its kind.
        proxy.cut_before(moment, lambda request: int.from_bytes(request[4:6]) == END_TRANSACTION)
        trq.append("in.jsonl", numbered(10))
        run = trq.start(send_file(kafka_of(topic, brokers=kafka.proxy_brokers), follow="true"))
        run.until("the cut", proxy.has_cut.is_set)
        trq.append("in.jsonl", numbered(10, 20))
        run.until("the last row", lambda: {"n": 19} in topic.rows())
        run.stop()
    check_holds(topic, numbered(20))


def test_a_broker_that_goes_away_is_retried(trq, kafka):
    source, sink = Topic(kafka), Topic(kafka)
    source.write(numbered(10))
    trq.append("in.jsonl", numbered(10, 20))
    writing = trq.start(send_file(kafka_of(sink), follow="true"))
    with Trq(trq.directory / "reader") as reader:
        reading = reader.start(f'{CHECKPOINT} from {kafka_of(source)} | into jsonl("out.jsonl")')
        reading.until("the first rows", lambda: reader.read("out.jsonl"))
        writing.until("the first rows", sink.rows)

        kafka.stop()
        trq.append("in.jsonl", numbered(20, 30))
        for run in [reading, writing]:
            run.until("a word of retrying", lambda run=run: "retrying" in run.stderr)
        kafka.start()

        source.write(numbered(10, 20))
        reading.until("the last row", lambda: {"n": 19} in reader.read("out.jsonl"), 60)
        writing.until("the last row", lambda: {"n": 29} in sink.rows(), 60)
        reading.stop()
        writing.stop()
        assert reader.read("out.jsonl") == numbered(20)
    check_holds(sink, numbered(10, 30))


@pytest.mark.parametrize(
    ("settings", "said"),
    [({"max.message.bytes": "2000"}, "too large"), ({"cleanup.policy": "compact"}, "without a key")],
)
def test_what_the_topic_would_refuse_is_not_committed(trq, kafka, settings, said):
    topic = Topic(kafka, settings=settings)
    trq.append("in.jsonl", [{"n": n, "text": "x" * 3000} for n in range(500)])
    assert said in trq.start(send_file(kafka_of(topic))).exits(1).stderr
    trq.run(f'{CHECKPOINT} from jsonl("in.jsonl") | project n | into {kafka_of(topic, "key: n")}')
    check_holds(topic, [{"n": n} for n in range(500)])


def test_a_topic_that_comes_back_after_missing_batches_is_refused(trq, kafka):
    first, second = Topic(kafka), Topic(kafka)

    def copy_to(topic):
        return f'{CHECKPOINT} from jsonl("in.jsonl") | into {kafka_of(topic)}'

    trq.append("in.jsonl", numbered(1))
    trq.run(copy_to(first))
    trq.append("in.jsonl", numbered(1, 2))
    assert f"{second.name} is new" in trq.run(copy_to(second)).stderr
    assert f"{first.name} was left out" in trq.start(copy_to(first)).exits(1).stderr


def test_a_restored_checkpoint_is_refused_until_the_change_is_accepted(trq, kafka):
    topic = Topic(kafka)
    program, rows = send_file(kafka_of(topic)), [{"n": 0}, {"n": 1}]
    trq.append("in.jsonl", rows[:1])
    trq.run(program)
    trq.run(program, "--strict", command="check")
    backup = {path: path.read_bytes() for path in trq.directory.glob("*.db*")}
    trq.append("in.jsonl", rows[1:])
    trq.run(program)
    for path in trq.directory.glob("*.db*"):
        path.unlink()
    for path, content in backup.items():
        path.write_bytes(content)
    assert "--accept-change" in trq.start(program, "--strict", command="check").exits(1).stderr
    assert "--accept-change" in trq.start(program).exits(1).stderr
    trq.run(program, "--accept-change")
    check_holds(topic, [*rows, rows[1]])
