"""Several processes, on loopback and in network namespaces. These need no service."""

import random
import secrets
import signal
import sqlite3
import time
from contextlib import ExitStack, closing

import pytest

from trq_services import HarnessError, soak
from trq_services.network import Network
from trq_services.runs import Trq
from trq_services.system import LOOPBACK, free_port

# How long the others may take to stop, once a process is dead or cut off.
STOP_SECONDS = 20


def program(follow="true", batch=100_000):
    source = f'jsonl("events-*.jsonl", schema: {soak.SCHEMA}, follow: {follow}, batch: {batch})'
    return soak.program(source, 'sqlite("state.db")', 'jsonl("out.jsonl")')


def select(trq, state):
    database = trq.directory / "state.db"
    if not database.exists():
        return []
    with closing(sqlite3.connect(f"{database.as_uri()}?mode=rw", uri=True)) as connection:
        connection.row_factory = sqlite3.Row
        if not connection.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [state]).fetchall():
            return []
        return [dict(row) for row in connection.execute(f"SELECT * FROM {state}")]


def feeder_of(trq):
    """It writes three files, so that every process has something to read."""

    def write(events):
        for file in range(3):
            trq.append(f"events-{file}.jsonl", [event for event in events if event["id"] % 3 == file])

    return soak.Feeder(write, lambda: select(trq, "rounds"))


def on_loopback(processes):
    return [f"{LOOPBACK}:{free_port()}" for _ in range(processes)]


def start(trq, text, hosts, *flags, network=None):
    (trq.directory / "hosts").write_text("".join(f"{host}\n" for host in hosts))
    env = {"TRQ_TOKEN": secrets.token_hex(16)} if network else {}
    return [
        trq.start(
            text, "--hosts", "hosts", "--process", str(i), *flags, env=env, prefix=network.on(i) if network else ()
        )
        for i in range(len(hosts))
    ]


def all_exit(runs, status, within):
    deadline = time.monotonic() + within
    for run in runs:
        run.exits(status, within=max(0, deadline - time.monotonic()))


def results(trq):
    return {
        "the sink": soak.bag(trq.read("out.jsonl")),
        "the state of windows": soak.bag(select(trq, "windows")),
        "the state of rounds": soak.bag(select(trq, "rounds")),
    }


def check_equal_to_an_undisturbed_run(trq, events):
    with Trq(trq.directory / "undisturbed") as calm:
        calm.append("events-0.jsonl", map(soak.event, range(events)))
        calm.run(program(follow="false"), "--drain")
        undisturbed = results(calm)
    soak.check_equal("the undisturbed sink", undisturbed["the sink"], soak.expected_windows(events))
    for name, rows in results(trq).items():
        soak.check_equal(name, rows, undisturbed[name])


def test_kills_and_other_numbers_of_processes_change_nothing(trq):
    draw = random.Random(soak.SEED)
    with feeder_of(trq) as feeder:
        for kill in range(soak.KILLS):
            text = program(batch=draw.choice([200, 1000, 100_000]))
            runs = start(trq, text, on_loopback([2, 3, 1][kill % 3]))
            if kill == 0:
                feeder.wait_for_windows(runs[0])
            is_under_way = feeder.wait_to_kill(runs[0], draw)
            runs.pop(draw.randrange(len(runs))).kill()
            if is_under_way:
                all_exit(runs, 1, STOP_SECONDS)
                continue
            # They may never have met the dead one, and would wait long for it to start.
            time.sleep(0.1)
            for run in runs:
                run.process.kill()
                run.exits(1, -signal.SIGKILL)
    assert trq.read("out.jsonl"), "the killed runs wrote nothing, which proves nothing"
    all_exit(start(trq, program(follow="false"), on_loopback(2), "--drain"), 0, 60)
    check_equal_to_an_undisturbed_run(trq, feeder.events)


@pytest.mark.parametrize("dead", [0, 2])
def test_the_others_name_a_process_that_dies(trq, dead):
    hosts = on_loopback(3)
    with feeder_of(trq) as feeder:
        runs = start(trq, program(), hosts)
        feeder.wait_for_commit(runs[0])
        runs.pop(dead).kill()
        all_exit(runs, 1, STOP_SECONDS)
    for run in runs:
        assert hosts[dead] in run.stderr or f"process {dead}" in run.stderr


@pytest.fixture
def network():
    with ExitStack() as stack:
        try:
            made = stack.enter_context(Network(3))
        except (HarnessError, OSError) as error:
            pytest.skip(f"this machine does not let the test make network namespaces: {error}")
        yield made


def test_three_hosts_stop_when_a_link_is_cut_and_go_on_later(network, trq):
    def hosts():
        port = free_port()
        return [f"{address}:{port}" for address in network.addresses]

    with feeder_of(trq) as feeder:
        runs = start(trq, program(), hosts(), network=network)
        feeder.wait_for_windows(runs[0])
        network.cut(2)
        all_exit(runs, 1, STOP_SECONDS)
    network.mend(2)
    all_exit(start(trq, program(follow="false"), hosts(), "--drain", network=network), 0, 60)
    check_equal_to_an_undisturbed_run(trq, feeder.events)
