"""How a topic's partitions move the watermark of `event_time`."""

import time

from programs import CHECKPOINT, kafka_of, numbered
from trq_services.proxy import Proxy
from trq_services.topics import Topic

ENDS = "follow: false"
TYPED = "schema: {n: int}"
# With no `late:`, a row that the watermark has passed stops the run.
TIMED = "event_time from_unix(n)"
# A followed source must say where late rows go.
FOLLOWED = f"{TIMED}, late: discard()"
SUMS = 'window tumbling(10s) | aggregate n = sum(n) | project n | into jsonl("out.jsonl")'


def rows(*numbers):
    return [{"n": n} for n in numbers]


def wait_for_sums(trq, run, *sums):
    run.until(f"{len(sums)} windows", lambda: len(trq.read("out.jsonl")) >= len(sums), 60)
    assert trq.read("out.jsonl") == rows(*sums)


def test_the_watermark_is_the_least_over_all_partitions(trq, kafka):
    topic = Topic(kafka, 3)
    program = f"{CHECKPOINT} from {kafka_of(topic, ENDS, TYPED, 'batch: 2')} | {TIMED} | {SUMS}"
    topic.write(rows(1, 15, 35), 0)
    topic.write(rows(2, 25), 1)
    trq.run(program)
    assert trq.read("out.jsonl") == []
    topic.write(rows(3, 16), 2)
    trq.run(program)
    assert trq.read("out.jsonl") == rows(6)
    topic.write(rows(45), 2)
    trq.run(program)
    assert trq.read("out.jsonl") == rows(6, 31)


def test_a_topic_with_no_checkpoint_ends_and_its_empty_partition_holds_nothing(trq, kafka):
    topic = Topic(kafka, 2)
    topic.write(numbered(0, 30), 0)
    window = "window tumbling(10s) | aggregate count() | map count, batch = txid()"
    found = trq.rows(f"from {kafka_of(topic, ENDS, TYPED, 'batch: 11')} | {TIMED} | {window}")
    assert found == [{"count": 10, "batch": batch} for batch in [1, 2, 3]]


def test_an_idle_partition_holds_no_other_back(trq, kafka):
    topic = Topic(kafka, 2)
    topic.write(rows(1, 2, 15), 0)
    run = trq.start(f"{CHECKPOINT} from {kafka_of(topic, TYPED)} | {FOLLOWED}, idle: 1s | {SUMS}")
    # The second window is closed by the clock, once the whole topic is idle.
    wait_for_sums(trq, run, 3, 15)
    run.stop()


def test_from_cron_a_partition_is_idle_unless_it_has_a_backlog(trq, kafka):
    topic = Topic(kafka, 2)
    program = f"{CHECKPOINT} from {kafka_of(topic, ENDS, TYPED, 'batch: 1')} | {TIMED}, idle: 1ms | {SUMS}"
    topic.write(rows(1, 100), 0)
    trq.run(program)
    assert trq.read("out.jsonl") == []
    topic.write(rows(101), 0)
    topic.write(rows(2, 3), 1)
    trq.run(program)
    assert trq.read("out.jsonl") == []
    topic.write(rows(102), 0)
    trq.run(program)
    assert trq.read("out.jsonl") == rows(6)


def test_an_outage_makes_nothing_idle(trq, kafka):
    topic = Topic(kafka)
    topic.write(rows(9))
    source = kafka_of(topic, TYPED, brokers=kafka.proxy_brokers)
    program = f'{CHECKPOINT} let all = from {source} | {FOLLOWED}, idle: 4s; from all | into jsonl("seen.jsonl");'
    with Proxy(kafka.behind_proxy_port, kafka.proxy_port):
        run = trq.start(f"{program} from all | {SUMS}")
        run.until("the first row", lambda: trq.read("seen.jsonl"))
    topic.write(rows(9, 25))
    time.sleep(8)
    assert trq.read("out.jsonl") == []
    with Proxy(kafka.behind_proxy_port, kafka.proxy_port):
        wait_for_sums(trq, run, 18, 25)
        run.stop()


def test_without_idle_a_quiet_partition_is_named_after_a_minute(trq, kafka):
    topic = Topic(kafka, 2)
    topic.write(rows(1, 15), 0)
    run = trq.start(f"{CHECKPOINT} from {kafka_of(topic, TYPED)} | {FOLLOWED} | {SUMS}")
    run.until("the notice", lambda: "the watermark waits for partition 1 of" in run.stderr, 90)
    assert trq.read("out.jsonl") == []
    topic.write(rows(2, 12), 1)
    wait_for_sums(trq, run, 3)
    run.stop()
