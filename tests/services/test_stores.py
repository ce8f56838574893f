"""State and checkpoints in PostgreSQL and Redis. A test that takes `store` runs against each."""

import json
import os
import signal
import subprocess

import pytest

from programs import add_words, store_at, word_count
from trq_services.proxy import Proxy
from trq_services.runs import text
from trq_services.stores import PostgresStore, RedisStore, word_counts
from trq_services.system import ROOT

FOLLOW = "--param=follow=true"

HOSTILE_KEYS = [
    "'); DROP TABLE canary; --",
    '"; DROP TABLE canary; --',
    "\r\nDEL canary\r\n",
    "*2\r\n$3\r\nDEL\r\n$6\r\ncanary\r\n",
    "]] redis.call('DEL', 'canary') --",
    *["", " ", "null", "NULL", "\\N", "\\.", "\\", "a\tb", "$1", "%s", "{a,b}", '["a"]', '"a"', "a", "7"],
    *["*", "_trq_txid", "naïve ☃ 🐄"],
]
HOSTILE_NAMES = ['x"; DROP TABLE canary; --', "it's $1 \\", "select", "Mixed Case ☃", "a:*"]


def wait_for_counts(run, store, counts):
    run.until(f"the counts {counts}", lambda: word_counts(store).keys() >= counts.keys())
    assert word_counts(store) == counts


def test_the_rust_suite_passes_against_both(postgres, redis):
    env = os.environ | {"TRQ_TEST_POSTGRES": postgres.url(), "TRQ_TEST_REDIS": redis.url()}
    subprocess.run(["cargo", "test", "--lib", "--", "--ignored"], cwd=ROOT, env=env, check=True)


def test_counts_go_on_and_can_be_queried_and_reset(trq, store):
    program = word_count(store_at(store.url()))
    store.put_foreign("theirs")
    for words in [["a", "b", "a"], ["a", "c"], []]:
        add_words(trq, *words)
        trq.run(program)
    assert word_counts(store) == {"a": 3, "b": 1, "c": 1}
    assert trq.run(program, "all_counts", command="query").stdout == "word,count\na,3\nb,1\nc,1\n"
    assert "counts" in trq.run(program, command="status").stdout

    trq.run(program, "--yes", command="reset")
    assert word_counts(store) == {}
    assert store.rows("theirs", "word") == [{"word": "theirs", "count": 1}]
    trq.run(program)
    assert word_counts(store) == {"a": 3, "b": 1, "c": 1}


def test_a_watermark_is_shown_and_set_back(trq, store):
    def program(*times):
        rows = ", ".join(f'{{at: timestamp("{time}")}}' for time in times)
        return f"""
            checkpoint {store_at(store.url())};
            from rows([{rows}]) | event_time at | running n = count()
            | window tumbling(1h) | aggregate n = max(n) | map n
        """

    times = ["2020-01-01T10:00:00Z", "2021-01-01T00:00:00Z"]
    assert trq.run(program(*times)).stdout == "n\n1\n"
    assert "watermark: 2021-01-01T00:00:00Z" in trq.run(program(*times), command="status").stdout
    trq.run(program(*times), "2020-01-01T11:00:00Z", command="rewind")
    assert "watermark: 2020-01-01T11:00:00Z" in trq.run(program(*times), command="status").stdout
    assert trq.run(program(*times, "2020-01-01T11:30:00Z"), "--drain").stdout == "n\n2\n3\n"


def test_the_layout_in_redis(trq, redis):
    store = RedisStore(redis)
    trq.run(f"""
        state by_int = {store_at(store.url())};
        state by_two = {store_at(store.url())};
        let all = from rows([{{n: 7, s: "a"}}, {{n: 7, s: "a"}}]);
        from all | group_by n | persistent_aggregate count() into by_int;
        from all | group_by s, n | persistent_aggregate count(), total = sum(n) into by_two;
    """)
    assert store.cli("HGETALL", "by_int") == {"7": '{"count":2}'}
    assert store.rows("by_two", "s", "n") == [{"s": "a", "n": 7, "count": 2, "total": 14}]
    assert {key for key in store.cli("KEYS", "*") if not key.startswith("_trq_")} == {"by_int", "by_two"}


def test_the_layout_in_postgres(trq, postgres):
    store = PostgresStore(postgres)
    add_words(trq, "a", "a")
    trq.run(word_count(store_at(store.url())))
    assert store.psql("SELECT * FROM counts") == "a|2"
    tables = store.psql("SELECT tablename FROM pg_tables WHERE schemaname = 'public'").split()
    assert [table for table in tables if not table.startswith("_trq_")] == ["counts"]


def test_a_state_that_trq_did_not_make_is_refused(trq, store):
    store.put_foreign("counts")
    add_words(trq, "a")
    assert "counts" in trq.start(word_count(store_at(store.url()))).exits(1).stderr
    assert word_counts(store) == {"theirs": 1}


def test_a_second_run_is_refused_until_the_first_is_killed(trq, store):
    program = word_count(store_at(store.url()))
    add_words(trq, "a")
    first = trq.start(program, FOLLOW)
    wait_for_counts(first, store, {"a": 1})
    assert "another run" in trq.start(program).exits(1, within=10).stderr
    first.process.send_signal(signal.SIGSTOP)
    add_words(trq, "b")
    assert trq.run(program, "all_counts", command="query").stdout == "word,count\na,1\n"
    first.process.send_signal(signal.SIGCONT)
    wait_for_counts(first, store, {"a": 1, "b": 1})

    first.kill()
    add_words(trq, "a")
    trq.run(program)
    assert word_counts(store) == {"a": 2, "b": 1}


@pytest.mark.parametrize("successor_is", ["running", "finished"])
def test_a_run_that_lost_its_lock_never_commits_over_its_successor(trq, store, successor_is):
    program = word_count(store_at(store.url()))
    add_words(trq, "a")
    old = trq.start(program, FOLLOW, "--param=prefix=old ")
    wait_for_counts(old, store, {"old a": 1})
    old.process.send_signal(signal.SIGSTOP)
    store.drop_connections()

    add_words(trq, "b")
    new = trq.start(program, FOLLOW, "--param=prefix=new ")
    wait_for_counts(new, store, {"old a": 1, "new b": 1})
    if successor_is == "finished":
        new.stop()
    old.process.send_signal(signal.SIGCONT)
    add_words(trq, "c")
    old.exits(1)

    if successor_is == "running":
        wait_for_counts(new, store, {"old a": 1, "new b": 1, "new c": 1})
        new.stop()
    trq.run(program, "--param=prefix=new ")
    assert word_counts(store) == {"old a": 1, "new b": 1, "new c": 1}


@pytest.mark.parametrize("sink", ["", 'from all_words | into jsonl("out.jsonl");'], ids=["one_step", "with_a_record"])
def test_a_connection_cut_around_a_commit(trq, store, sink):
    with Proxy(store.server.port) as proxy:
        add_words(trq, "a")
        run = trq.start(f"""
            state counts = {store_at(store.url(proxy.port))};
            let all_words = from jsonl("words.jsonl", follow: true);
            from all_words | group_by word | persistent_aggregate count() into counts;
            {sink}
        """)
        wait_for_counts(run, store, {"a": 1})

        # Whatever the statements are, the first answer after which another client sees the word is the commit's.
        proxy.cut_before("answer", lambda _: "unanswered" in word_counts(store))
        add_words(trq, "a", "unanswered")
        run.until("the cut", proxy.has_cut.is_set)
        add_words(trq, "b")
        wait_for_counts(run, store, {"a": 2, "unanswered": 1, "b": 1})

        proxy.cut_before("request", lambda request: b"unsent" in request)
        add_words(trq, "a", "unsent")
        run.until("the cut", proxy.has_cut.is_set)
        wait_for_counts(run, store, {"a": 3, "unanswered": 1, "b": 1, "unsent": 1})
        assert "retrying" in run.stop().stderr
    assert word_counts(store) == {"a": 3, "unanswered": 1, "b": 1, "unsent": 1}
    if sink:
        assert trq.read("out.jsonl") == trq.read("words.jsonl")


def test_a_store_that_goes_away_is_retried(trq, store):
    add_words(trq, "a")
    run = trq.start(word_count(store_at(store.url())), FOLLOW)
    wait_for_counts(run, store, {"a": 1})
    store.server.stop()
    add_words(trq, "a", "b")
    run.until("a word of retrying", lambda: "retrying" in run.stderr)
    store.server.start()
    wait_for_counts(run, store, {"a": 2, "b": 1})
    run.stop()


def test_hostile_keys_stay_data(trq, store):
    store.put_foreign("canary")
    for _ in range(2):
        add_words(trq, *HOSTILE_KEYS)
        trq.run(word_count(store_at(store.url())))
    assert word_counts(store) == dict.fromkeys(HOSTILE_KEYS, 2)
    assert store.rows("canary", "word") == [{"word": "theirs", "count": 1}]


def test_hostile_names_and_values_stay_data(trq, store):
    store.put_foreign("canary")
    state, (key, *values) = 's"; DROP TABLE canary; --', HOSTILE_NAMES
    rows = [{key: hostile} | dict.fromkeys(values, hostile) for hostile in HOSTILE_KEYS]
    trq.append("in.jsonl", rows)
    program = f"""
        state `{state}` = {store_at(store.url())};
        from jsonl("in.jsonl") | partition_persist `{state}` by `{key}`;
        query stored() = from `{state}`;
    """
    trq.run(program)
    queried = trq.run(program, "stored", "--format", "jsonl", command="query").stdout
    for found in [store.rows(state, key), [json.loads(line) for line in queried.splitlines()]]:
        assert sorted(found, key=lambda row: row[key]) == sorted(rows, key=lambda row: row[key])
    trq.run(program, "--yes", command="reset")
    assert store.rows("canary", "word") == [{"word": "theirs", "count": 1}]


@pytest.mark.parametrize(
    "keys",
    [[None, "null", ""], ["a\0b", "a", "ab"], ["".join(str(n**7) for n in range(2000)), "a"]],
    ids=["null", "nul_character", "longer_than_an_index_entry"],
)
def test_awkward_keys_are_kept_apart_or_refused(trq, store, keys):
    program = word_count(store_at(store.url()))
    for _ in range(2):
        add_words(trq, *keys)
        run = trq.start(program).exits(0, 1)
    if run.process.returncode == 1:
        assert None not in keys, run.stderr
        assert word_counts(store) == {}
    else:
        lines = trq.run(program, "all_counts", "--format", "jsonl", command="query").stdout.splitlines()
        assert {row["word"]: row["count"] for row in map(json.loads, lines)} == dict.fromkeys(keys, 2)


def test_a_column_that_postgres_shortens_is_found_by_its_whole_name(trq, postgres):
    store, name = PostgresStore(postgres), "n" * 70
    program = f"state s = postgres({text(store.url())}); from rows([{{k: 1, {name}: 2}}]) | partition_persist s by k"
    trq.run(program)
    assert store.psql(f"SELECT {name} FROM s").strip() == "2"


def test_a_table_that_was_emptied_is_refused(trq, postgres):
    store = PostgresStore(postgres)
    program = word_count(store_at(store.url()))
    add_words(trq, "a")
    trq.run(program)
    store.psql("TRUNCATE counts")
    assert "emptied" in trq.start(program).exits(1).stderr


@pytest.mark.parametrize("checkpoint", ["", 'checkpoint sqlite("checkpoint.db");'])
def test_large_groups_keep_their_values_from_run_to_run(trq, store, checkpoint):
    calls = "d = count_distinct(string(n % 1500)), m = median(n)"
    for end in [20, 3000, 3001, 5000]:
        program = f"""{checkpoint}
            state totals = {store_at(store.url())};
            from range({end}, batch: 70) | group_by k = n % 2 | persistent_aggregate {calls} into totals;
            query all() = from totals | sort k"""
        trq.run(program)
        expected = trq.run(f"from range({end}) | group_by k = n % 2 | aggregate {calls} | sort k").stdout
        assert trq.run(program, "all", command="query").stdout == expected
