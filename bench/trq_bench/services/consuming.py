"""Counts JSON events from a broker, against a consumer in C that only discards them."""

import os
import subprocess
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import files
from itertools import chain, cycle
from pathlib import Path

import numpy as np
import polars as pl
from confluent_kafka import libversion
from trq_services.kafka import FULL_SPEED, Kafka
from trq_services.topics import Topic

from .. import datasets
from ..binary import BENCH
from ..engines import Row
from ..measure import Settings
from ..report import table
from ..state.running import Site, new_site
from ..usage import Command, race_commands

EVENTS = 3_000_000
EVENTS_PER_FLUSH = 50_000
PARTITIONS = 4

# As in src/kafka, for a source with `follow: false`.
CONSUMER_SETTINGS = {
    "group.id": "bare",
    "socket.keepalive.enable": "true",
    "socket.nagle.disable": "true",
    "fetch.queue.backoff.ms": "5",
    "fetch.wait.max.ms": "10",
    "queued.min.messages": "250000",
    "isolation.level": "read_committed",
    "auto.offset.reset": "error",
    "enable.auto.commit": "false",
    "enable.auto.offset.store": "false",
    "enable.partition.eof": "true",
    "log_level": "0",
}


@dataclass(frozen=True)
class Events:
    topic: Topic
    size: int
    counts: list[Row]


def as_json(orders: pl.DataFrame) -> list[bytes]:
    return orders.write_ndjson().encode().splitlines()


def fill(topic: Topic, count: int = EVENTS, encode: Callable[[pl.DataFrame], list[bytes]] = as_json) -> Events:
    """The messages are not compressed, and come in record batches of up to 1 MB."""
    random, writer = np.random.default_rng(datasets.SEED), topic.writer({"linger.ms": 100})
    size, counts = 0, Counter[str]()
    for first_id, partition in zip(range(0, count, EVENTS_PER_FLUSH), cycle(range(PARTITIONS))):
        orders = datasets.orders(random, first_id, min(EVENTS_PER_FLUSH, count - first_id)).drop("note", "express")
        messages = encode(orders)
        for message in messages:
            writer.producer.produce(topic.name, message, partition=partition)
        writer.flush()
        size += sum(map(len, messages))
        counts.update(dict(orders["country"].value_counts().iter_rows()))
    return Events(topic, size, list(counts.items()))


@contextmanager
def loaded_topic() -> Iterator[Events]:
    print("starting Kafka and filling a topic", file=sys.stderr)
    with Kafka(FULL_SPEED) as broker:
        events = fill(Topic(broker, PARTITIONS))
        os.sync()
        yield events


def build_bare_consumer(directory: Path) -> Path:
    libraries = [Path(file.locate()) for file in files("confluent-kafka") or [] if file.name.startswith("librdkafka")]
    if not libraries:
        raise OSError("this installation of confluent-kafka has no librdkafka of its own")
    program, linking = directory / "bare_consumer", [str(libraries[0]), f"-Wl,-rpath,{libraries[0].parent}"]
    subprocess.run(["cc", "-O2", "-o", program, BENCH / "bare_consumer.c", *linking], check=True)
    return program


def bare_command(site: Site, events: Events) -> Command:
    settings = CONSUMER_SETTINGS | {"bootstrap.servers": events.topic.kafka.brokers}
    arguments = [str(build_bare_consumer(site.directory)), events.topic.name, str(PARTITIONS)]
    return Command("a bare consumer", [*arguments, *chain(*settings.items())], [(EVENTS, events.size)])


def counting(topic: Topic, how: str = "aggregate count()", options: str = "") -> str:
    return f'from kafka("{topic.kafka.brokers}", "{topic.name}", follow: false{options}) | group_by country | {how}'


def trq_commands(site: Site, events: Events) -> list[Command]:
    stored = f"""param path; state counts = sqlite($path);
        {counting(events.topic, "persistent_aggregate count() into counts")};
        query everything() = from counts"""
    flags = [f"--param=path={site.directory / 'counts.db'}", "--format=jsonl", "--query=everything"]
    return [
        Command("trq", [*site.command(counting(events.topic)), "--format=jsonl"], events.counts),
        Command("trq, committing each batch to SQLite", [*site.command(stored), *flags], events.counts),
    ]


def kafka(settings: Settings) -> str:
    with new_site(settings) as site, loaded_topic() as events:
        commands = [bare_command(site, events), *trq_commands(site, events)]
        usages = race_commands(commands, settings.turns, site.delete_databases)
    rows = [
        [
            command.name,
            f"{usage.seconds:.2f} s",
            f"{usage.cpu_seconds:.2f} s",
            f"{EVENTS / usage.seconds:,.0f}",
            f"{usages[0].seconds / usage.seconds:.0%}",
        ]
        for command, usage in zip(commands, usages, strict=True)
    ]
    return (
        f"{EVENTS:,} JSON events of {events.size / EVENTS:.0f} bytes in {PARTITIONS} partitions, from a broker that "
        f"shares this machine's cores. trq counts them by country on {settings.threads} threads. The bare consumer, in "
        f"C on librdkafka {libversion()[0]} with the same settings, discards them. Each is timed as a whole process."
        "\n\n"
        f"{table(['reader', 'time', 'CPU time', 'events a second', 'of the bare rate'], rows)}"
    )
