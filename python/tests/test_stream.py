"""Batches as they come, and when they commit."""

from contextlib import closing

import pytest
import trq

COUNTING = """
state totals = sqlite("db");
let numbers = from range(6, batch: 2);
from numbers | persistent_aggregate count() into totals | into csv("totals.csv");
from numbers;
query all() = from totals;
"""


def numbers(batch):
    return batch.to_arrow()["n"].to_pylist()


def committed():
    return sum(trq.query(COUNTING, "all").to_arrow()["count"].to_pylist())


def test_each_batch_comes_whole_with_its_txid():
    batches = trq.stream("from range(50, batch: 20) | partition_by n | parallelism_hint 4")
    assert [(batch.txid, len(batch)) for batch in batches] == [(1, 20), (2, 20), (3, 10)]


def test_a_large_batch_comes_in_parts():
    with closing(trq.stream("from range(1_000_000_000_000)")) as batches:
        first, second = next(batches), next(batches)
    assert (first.txid, second.txid, numbers(second)[0]) == (1, 1, len(first))


def test_a_batch_commits_only_when_the_next_is_asked_for():
    batches = trq.stream(COUNTING)
    assert (numbers(next(batches)), committed()) == ([0, 1], 0)
    assert (numbers(next(batches)), committed()) == ([2, 3], 2)
    batches.close()
    assert committed() == 2
    assert [(batch.txid, numbers(batch)) for batch in trq.stream(COUNTING)] == [(2, [2, 3]), (3, [4, 5])]
    assert committed() == 6


def test_a_loop_that_fails_sees_its_batch_again():
    with pytest.raises(ZeroDivisionError):
        for batch in trq.stream(COUNTING):
            _ = 1 / (batch.txid - 2)
    assert numbers(trq.run(COUNTING)) == [2, 3, 4, 5]


def test_a_stream_that_is_never_read_commits_nothing():
    trq.stream(COUNTING)
    assert len(trq.run(COUNTING)) == 6


def test_a_followed_file_need_not_exist_yet(folder):
    with closing(trq.stream('from csv("log.csv", follow: true)')) as batches:
        (folder / "log.csv").write_text("n\n1\n2\n")
        assert numbers(next(batches)) == [1, 2]
        with (folder / "log.csv").open("a") as log:
            log.write("3\n")
        assert numbers(next(batches)) == [3]


def test_a_wrong_program_fails_at_the_call_and_bad_data_at_its_batch():
    with pytest.raises(trq.ProgramError):
        trq.stream("from range(3) | filter m > 1")
    batches = trq.stream("from range(4, batch: 2) | map n = 6 // (3 - n)")
    assert numbers(next(batches)) == [2, 3]
    with pytest.raises(trq.RunError, match="zero"):
        next(batches)


def test_python_ends_cleanly_with_a_stream_open(python):
    outcome = python("""
import trq
batches = trq.stream("from range(10_000_000_000) | each m = f(n)", functions={"f": (lambda n: n, ["int"], "int")})
next(batches)
""")
    assert (outcome.returncode, outcome.stderr) == (0, "")
