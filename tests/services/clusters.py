"""Starts the processes of a cluster, and compares what they leave with one undisturbed run."""

import secrets
import sqlite3
import time
from contextlib import closing

from programs import store_at
from trq_services import soak
from trq_services.runs import Trq
from trq_services.system import LOOPBACK, free_port

# How long the others may take to notice, once a process is dead or cut off.
NOTICE_SECONDS = 20
TOKEN = secrets.token_hex(16)


class SqliteStore:
    def __init__(self, trq):
        self.file = trq.directory / "state.db"

    def rows(self, state, *_keys):
        if not self.file.exists():
            return []
        with closing(sqlite3.connect(f"{self.file.as_uri()}?mode=rw", uri=True)) as connection:
            connection.row_factory = sqlite3.Row
            if not connection.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [state]).fetchall():
                return []
            return [dict(row) for row in connection.execute(f"SELECT * FROM {state}")]


def program(store, follow="true", batch=100_000):
    source = f'jsonl("events-*.jsonl", schema: {soak.SCHEMA}, follow: {follow}, batch: {batch})'
    address = 'sqlite("state.db")' if isinstance(store, SqliteStore) else store_at(store.url())
    return soak.program(source, address, 'jsonl("out.jsonl")')


def feeder_of(trq, store):
    """It writes three files, so that every process has something to read."""

    def write(events):
        for file in range(3):
            trq.append(f"events-{file}.jsonl", [event for event in events if event["id"] % 3 == file])

    return soak.Feeder(write, lambda: store.rows("rounds", "lap"))


def on_loopback(processes):
    ports = set()
    while len(ports) < processes:
        ports.add(free_port())
    return [f"{LOOPBACK}:{port}" for port in ports]


def start_one(trq, text, hosts, index, *flags, network=None, env=None):
    file = trq.directory / f"hosts-{hash(tuple(hosts)) % 2**32:08x}"
    if not file.exists():
        file.write_text("".join(f"{host}\n" for host in hosts))
    env, prefix = {"TRQ_TOKEN": TOKEN} | (env or {}), network.on(index) if network else ()
    return trq.start(text, "--hosts", file.name, "--process", str(index), *flags, env=env, prefix=prefix)


def start(trq, text, hosts, *flags, network=None):
    return [start_one(trq, text, hosts, index, *flags, network=network) for index in range(len(hosts))]


def all_exit(runs, status, within):
    deadline = time.monotonic() + within
    for run in runs:
        run.exits(status, within=max(0, deadline - time.monotonic()))


def results(trq, store):
    return {
        "the sink": soak.bag(trq.read("out.jsonl")),
        "the state of windows": soak.bag(store.rows("windows", "start", "key")),
        "the state of rounds": soak.bag(store.rows("rounds", "lap")),
    }


def check_equal_to_an_undisturbed_run(trq, store, events):
    with Trq(trq.directory / "undisturbed") as calm:
        calm.append("events-0.jsonl", map(soak.event, range(events)))
        calm.run(program(SqliteStore(calm), follow="false"), "--drain")
        undisturbed = results(calm, SqliteStore(calm))
    soak.check_equal("the undisturbed sink", undisturbed["the sink"], soak.expected_windows(events))
    for name, rows in results(trq, store).items():
        soak.check_equal(name, rows, undisturbed[name])
