"""Processes of a cluster that are killed, paused and cut off, on loopback and in network namespaces."""

import itertools
import random
import signal
import subprocess
from contextlib import ExitStack

import pytest

from clusters import (
    NOTICE_SECONDS,
    SqliteStore,
    all_exit,
    check_equal_to_an_undisturbed_run,
    feeder_of,
    on_loopback,
    program,
    results,
    start,
    start_one,
)
from programs import store_at
from trq_services import HarnessError, soak
from trq_services.network import Network
from trq_services.runs import Trq
from trq_services.stores import PostgresStore, RedisStore
from trq_services.system import ROOT, free_port, wait_for

REJOINING = "going on from the last commit"


@pytest.fixture(params=["sqlite", "postgres", "redis"])
def make_store(request):
    """Makes an empty store for the runs in a directory."""
    if request.param == "sqlite":
        return SqliteStore
    kind, server = (
        {"postgres": PostgresStore, "redis": RedisStore}[request.param],
        request.getfixturevalue(request.param),
    )
    return lambda _: kind(server)


def finish(trq, store, feeder, hosts, network=None):
    all_exit(start(trq, program(store, follow="false"), hosts, "--drain", network=network), 0, 60)
    check_equal_to_an_undisturbed_run(trq, store, feeder.events)


def stop(runs):
    runs[0].process.terminate()
    all_exit(runs, 0, 30)


def test_kills_and_other_numbers_of_processes_change_nothing(trq, make_store):
    """A killed process is started again, and rejoins. After every third kill all are killed, for a new cluster."""
    draw, store, runs = random.Random(soak.SEED), make_store(trq), []
    sizes = itertools.cycle([2, 4, 1, 3])
    with feeder_of(trq, store) as feeder:
        for kill in range(soak.KILLS):
            if kill % 3 == 0:
                for run in runs:
                    run.kill()
                text, hosts = program(store, batch=draw.choice([200, 1000, 100_000])), on_loopback(next(sizes))
                runs = start(trq, text, hosts)
            if kill == 0:
                feeder.wait_for_windows(runs[0])
            feeder.wait_to_kill(runs[0], draw)
            victim = draw.randrange(len(runs))
            runs[victim].kill()
            runs[victim] = start_one(trq, text, hosts, victim)
        for run in runs:
            run.kill()
    assert trq.read("out.jsonl"), "the killed runs wrote nothing, which proves nothing"
    assert not any("through process 0" in run.stderr for run in trq.runs)
    finish(trq, store, feeder, on_loopback(2))


@pytest.mark.parametrize("dead", [0, 2])
def test_the_others_name_a_process_that_does_not_come_back(trq, dead):
    hosts, store = on_loopback(3), SqliteStore(trq)
    with feeder_of(trq, store) as feeder:
        runs = start(trq, program(store), hosts, "--rejoin-timeout", "1s")
        feeder.wait_for_commit(runs[0])
        runs.pop(dead).kill()
        all_exit(runs, 1, NOTICE_SECONDS)
    for run in runs:
        assert f"process {dead}" in run.stderr[run.stderr.index("error: ") :]


@pytest.mark.parametrize("paused", [0, 1])
def test_a_paused_process_is_taken_for_dead_and_rejoins_when_it_wakes(trq, store, paused):
    with feeder_of(trq, store) as feeder:
        runs = start(trq, program(store), on_loopback(2))
        feeder.wait_for_windows(runs[0])
        runs[paused].process.send_signal(signal.SIGSTOP)
        other = runs[1 - paused]
        other.until("noticing", lambda: REJOINING in other.stderr, NOTICE_SECONDS)
        runs[paused].process.send_signal(signal.SIGCONT)
        feeder.wait_for_commit(runs[0])
        feeder.wait_for_commit(runs[0])
        stop(runs)
    finish(trq, store, feeder, on_loopback(3))


@pytest.mark.parametrize("paused", [0, 1])
def test_a_process_that_was_replaced_while_paused_commits_nothing(trq, store, paused):
    with feeder_of(trq, store) as feeder:
        old = start(trq, program(store), on_loopback(2))
        feeder.wait_for_windows(old[0])
        old[paused].process.send_signal(signal.SIGSTOP)
        old[1 - paused].kill()
        # In time the server would drop the lock of a silent holder by itself.
        store.drop_connections()
        runs = start(trq, program(store), on_loopback(3))
        feeder.wait_for_commit(runs[0])
        feeder.wait_for_commit(runs[0])
        old[paused].process.send_signal(signal.SIGCONT)
        woken = old[paused]
        wait_for("its noticing", lambda: REJOINING in woken.stderr or not woken.is_alive(), NOTICE_SECONDS)
        feeder.wait_for_commit(runs[0])
        stop(runs)
    finish(trq, store, feeder, on_loopback(2))


@pytest.fixture
def network():
    with ExitStack() as stack:
        try:
            made = stack.enter_context(Network(3))
        except (HarnessError, OSError) as error:
            pytest.skip(f"this machine does not let the test make network namespaces: {error}")
        yield made


def test_three_hosts_wait_while_a_link_is_cut_and_go_on_when_it_is_mended(network, trq):
    hosts, store = [f"{address}:{free_port()}" for address in network.addresses], SqliteStore(trq)
    with feeder_of(trq, store) as feeder:
        runs = start(trq, program(store), hosts, network=network)
        feeder.wait_for_windows(runs[0])
        network.cut(2)
        runs[0].until("noticing", lambda: all(REJOINING in run.stderr for run in runs), NOTICE_SECONDS)
        network.mend(2)
        feeder.wait_for_commit(runs[0])
        feeder.wait_for_commit(runs[0])
        stop(runs)
    assert all(run.stderr.count("neither encrypted nor authenticated") == 1 for run in runs)
    finish(trq, store, feeder, hosts, network)


@pytest.fixture
def debug_build(monkeypatch):
    """Only it has crash points."""
    subprocess.run(["cargo", "build", "--quiet"], cwd=ROOT, check=True)
    monkeypatch.setenv("TRQ", str(ROOT / "target" / "debug" / "trq"))


@pytest.mark.usefixtures("debug_build")
@pytest.mark.parametrize("dying", [0, 1])
def test_every_crash_point_with_the_build_of_the_rust_suite(trq, make_store, dying):
    """Two batches. Windows and the states are in the store, and one more state is in a second store."""
    events, steps = 200, set()

    def text_for(store):
        far = 'sqlite("far.db")' if isinstance(store, SqliteStore) else store_at(make_store(trq).url())
        more = f"state far = {far}; from events | group_by key | persistent_aggregate count() into far;"
        return program(store, follow="false", batch=events // 2) + more + "query far() = from far | sort key;"

    def outcome(runner, store, text):
        runner.run(text, "--drain", "--processes", "3")
        return results(runner, store), runner.run(text, "far", command="query").stdout

    trq.append("events-0.jsonl", map(soak.event, range(events)))
    store = make_store(trq)
    expected = outcome(trq, store, text_for(store))
    soak.check_equal("the undisturbed sink", expected[0]["the sink"], soak.expected_windows(events))
    for step in itertools.count(1):
        with Trq(trq.directory / str(step)) as runner:
            runner.append("events-0.jsonl", map(soak.event, range(events)))
            store, hosts = make_store(runner), on_loopback(2)
            text, flags = text_for(store), ["--drain", "--rejoin-timeout", "0s"]
            crashing = start_one(runner, text, hosts, dying, *flags, env={"TRQ_CRASH_AT": str(step)})
            start_one(runner, text, hosts, 1 - dying, *flags).exits(0, 1)
            if crashing.exits(0, -signal.SIGKILL).process.returncode == 0:
                break
            steps.add(name := crashing.stderr.split("crashing at: ")[1].strip())
            assert sum(row["count"] for row in store.rows("rounds", "lap")) in [0, events // 2, events], name
            assert outcome(runner, store, text) == expected, name
    if dying == 0:
        assert {"after the followers have staged a batch", "after a batch is committed to another store"} <= steps
    elif isinstance(store, SqliteStore):
        assert "before a follower sends a part of its changes" in steps
    else:
        assert "after a follower has staged its changes in a store" in steps
