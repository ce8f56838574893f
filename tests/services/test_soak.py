"""Kafka to a windowed count to a store and Kafka, while trq and the services are killed."""

import json
import random

from programs import kafka_of, store_at
from trq_services import soak
from trq_services.runs import Trq
from trq_services.topics import Topic

PARTITIONS = 3


def program(source, store, sink, follow="true", batch=100_000):
    options = [f"schema: {soak.SCHEMA}", f"follow: {follow}", f"batch: {batch}"]
    return soak.program(kafka_of(source, *options), store_at(store.url()), kafka_of(sink, "key: key"))


def drain(trq, source, store, sink):
    trq.run(program(source, store, sink, follow="false"), "--drain")
    messages = [(key, json.loads(value)) for key, value in sink.read_by_console_consumer()]
    assert all(key == row["key"] for key, row in messages)
    return {
        "the sink": soak.bag(row for _, row in messages),
        "the state of windows": soak.bag(store.rows("windows", "start", "key")),
        "the state of rounds": soak.bag(store.rows("rounds", "lap")),
    }


def test_kills_and_restarts_change_nothing(trq, kafka, store):
    source, sink, draw = Topic(kafka, PARTITIONS), Topic(kafka, 2), random.Random(soak.SEED)
    writer = source.writer({"compression.type": "lz4"})
    restarts = [(soak.KILLS // 3, store.server), (soak.KILLS * 2 // 3, kafka)]

    def write(events):
        for event in events:
            writer.send(event, event["id"] % PARTITIONS)

    with soak.Feeder(write, lambda: store.rows("rounds", "lap")) as feeder:
        for kill in range(soak.KILLS):
            run = trq.start(program(source, store, sink, batch=draw.choice([200, 1000, 100_000])))
            if kill == 0:
                feeder.wait_for_windows(run)
            for service in [service for when, service in restarts if when == kill]:
                feeder.wait_for_commit(run)
                feeder.wait_for_commit(run)
                service.restart()
                # The same run must go on.
                feeder.wait_for_commit(run)
                feeder.wait_for_commit(run)
            feeder.wait_to_kill(run, draw)
            run.kill()
    writer.flush()
    assert sink.records(), "the killed runs sent nothing, which proves nothing"

    results = drain(trq, source, store, sink)
    with Trq(trq.directory / "undisturbed") as calm:
        undisturbed = drain(calm, source, type(store)(store.server), Topic(kafka, 2))
    soak.check_equal("the undisturbed sink", undisturbed["the sink"], soak.expected_windows(feeder.events))
    soak.check_equal("the undisturbed state", undisturbed["the state of windows"], undisturbed["the sink"])
    for name, rows in results.items():
        soak.check_equal(name, rows, undisturbed[name])
