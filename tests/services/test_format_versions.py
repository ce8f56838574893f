"""What an earlier release left in PostgreSQL, Redis or Kafka still opens, finishes its last commit, and goes on.

Each fixture has the program, the recipe, and the data that it left. They never change: a release that cannot pass this
has broken its users' checkpoints. tests/format_versions.rs does the same for SQLite.
"""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from trq_services.system import ROOT, wait_for
from trq_services.topics import Topic

FIXTURES = ROOT / "tests" / "fixtures"

STATES = [
    *["by_everything", "last_values", "built_in", "own", "overall", "others"],
    *["by_text", "by_float", "by_decimal", "by_date", "by_time", "by_wait", "by_list"],
]


def add_input(trq):
    """Each of these adds to something that is stored: a half-written row, a key, a distinct value, a window."""
    files = trq.directory / "in"
    with (files / "events.csv").open("a") as events:
        events.write("false,1.5,3.00,33\n3,a,false,4.0,0.10,14\n8,é,true,2.0,0.05,35\n,,,,,\n")
    with (files / "log").open("a") as log:
        log.write("third\n")
    shutil.copy(files / "objects" / "1.jsonl", files / "objects" / "2.jsonl")
    trq.append("in/edges.jsonl", trq.read("in/edges.jsonl"))
    trq.run("from range(7, 8) | into parquet('in/2.parquet')")


def results(trq, program, env):
    parts = {state: trq.run(program, state, "--format", "jsonl", command="query", env=env).stdout for state in STATES}
    sinks = sorted(path for path in (trq.directory / "out").rglob("*") if path.is_file())
    parts |= {path.relative_to(trq.directory): path.read_text() for path in sinks}
    return "".join(f"== {name}\n{text}" for name, text in parts.items())


@pytest.mark.parametrize("processes", ["1", "3"])
def test_a_checkpoint_of_format_version_1_in_a_server_goes_on(trq, store, processes):
    fixture, server = FIXTURES / "checkpoint-1-servers", store.server.name
    saved = fixture / "saved" / server
    one, two = store, type(store)(store.server)
    for name, database in [("one", one), ("two", two)]:
        [dump] = saved.glob(f"{name}.*")
        database.load(dump.read_text().replace("@ONE@", one.identity()).replace("@TWO@", two.identity()))
    for folder in ["in", "out"]:
        shutil.copytree(saved / folder, trq.directory / folder)
    program = (fixture / "program.trq").read_text().replace("postgres(", f"{server}(")
    env = {"ONE": one.url(), "TWO": two.url()}

    # The second database lacks the last batch, which a query takes from the checkpoint's record.
    assert trq.run(program, "own", command="query", env=env).stdout.splitlines()[1] == "a,4,15,<135>"

    add_input(trq)
    trq.run(program, "--param=more=3", "--drain", "--processes", processes, env=env)
    assert results(trq, program, env) == (fixture / "expected.txt").read_text()


def load_messages(topics, saved):
    writers = {topic.name: topic.writer() for topic in topics}
    for message in map(json.loads, saved.read_text().splitlines()):
        writers[message["topic"]].send(message["value"].encode(), message["partition"], message["key"])
    for writer in writers.values():
        writer.flush()


def test_offsets_and_an_unsent_batch_of_format_version_1_go_on(trq, kafka):
    fixture = FIXTURES / "checkpoint-1-kafka"
    sales = Topic(kafka, 2, name="format-1-sales")
    sent, unsent = Topic(kafka, name="format-1-sent"), Topic(kafka, name="format-1-unsent")
    commits = Topic(kafka, settings={"cleanup.policy": "compact"}, name="_trq_commits")
    load_messages([sales, sent, unsent, commits], fixture / "saved" / "messages.jsonl")
    with closing(sqlite3.connect(trq.directory / "checkpoint.db")) as database:
        dump = (fixture / "saved" / "checkpoint.sql").read_text()
        database.executescript(dump.replace("@CLUSTER@", kafka.cluster_id))
    program, env = (fixture / "program.trq").read_text(), {"BROKERS": kafka.brokers}

    sales.write([{"city": "Oslo", "units": 64, "note": "seventh"}], partition=0)
    sales.write([{"city": "Lyon", "units": 128, "note": "eighth"}], partition=1)
    trq.run(program, env=env)

    totals = trq.run(program, "totals", command="query", env=env).stdout
    assert totals == "city,rows,units,mean\nLyon,3,138,46.0\nOslo,4,101,25.25\n,1,16,16.0\n"
    # A commit is answered a moment before its markers are written.
    wait_for("the last batch", lambda: len(sent.records()) >= 8 and len(unsent.records()) >= 8, 15)
    assert sorted(row["units"] for row in sent.rows()) == [1, 2, 4, 8, 16, 32, 64, 128]
    messages = [(record.key, record.value) for record in unsent.records()]
    assert sorted(messages[:3]) == [(b"Lyon", b"second"), (b"Oslo", b"first"), (b"Oslo", b"third")]
    assert messages[3:6] == [(b"Lyon", "fourth ☃".encode()), (None, b"fifth"), (b"Oslo", None)]
    assert sorted(messages[6:]) == [(b"Lyon", b"eighth"), (b"Oslo", b"seventh")]
