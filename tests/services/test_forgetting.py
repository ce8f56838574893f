"""`keep:`, `delete:` and `trq forget`, in PostgreSQL and Redis."""

import pytest

from programs import CHECKPOINT, store_at


def keeping(store, keep):
    return store_at(store.url()).removesuffix(")") + (f", keep: {keep})" if keep else ")")


def counting(store, keep):
    return f"""
        state seen = {keeping(store, keep)};
        from jsonl("in.jsonl") | event_time from_unix(s)
        | group_by k
        | persistent_aggregate n = count_distinct(v) into seen;
    """


def add(trq, key, second, values=1):
    trq.append("in.jsonl", [{"k": key, "s": second, "v": value} for value in range(values)])


def counts(store):
    return {row["k"]: row["n"] for row in store.rows("seen", "k")}


@pytest.mark.parametrize("checkpoint", ["", CHECKPOINT])
def test_keys_expire_and_are_forgotten_with_their_value_logs(trq, store, checkpoint):
    add(trq, "before", 0, 40)
    trq.run(checkpoint + counting(store, None))
    program = checkpoint + counting(store, "100s")
    add(trq, "private", 10, 40)
    add(trq, "busy", 10)
    trq.run(program)
    assert counts(store) == {"before": 40, "private": 40, "busy": 1}

    trq.run(program, "seen", "private", command="forget")
    assert counts(store) == {"before": 40, "busy": 1}
    add(trq, "busy", 100, 2)
    add(trq, "private", 111)
    trq.run(program)
    assert counts(store) == {"busy": 2, "private": 1}

    add(trq, "before", 1000)
    trq.run(checkpoint + counting(store, None))
    assert counts(store) == {"before": 1, "busy": 2, "private": 1}
    trq.run(program, "--yes", command="reset")


def test_a_change_record_deletes_its_key(trq, store):
    program = f"""
        state seen = {keeping(store, "1h")};
        from jsonl("in.jsonl", batch: 2) | partition_persist seen by k, delete: n == 0;
    """
    trq.append("in.jsonl", [{"k": k, "n": n} for k, n in [("a", 1), ("b", 1), ("a", 0), ("c", 0), ("b", 0), ("b", 2)]])
    trq.run(program)
    assert counts(store) == {"b": 2}
