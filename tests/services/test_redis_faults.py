"""Keys that Redis has lost, commits that it refuses or runs in part, and its forms of password."""

from contextlib import contextmanager

import pytest

from programs import CHECKPOINT, add_words, store_at, word_count
from trq_services import Redis
from trq_services.credentials import SECRET
from trq_services.proxy import Proxy
from trq_services.stores import RedisStore, word_counts
from trq_services.system import LOOPBACK

KEYS = ["counts", "_trq_format", "_trq_heads", "_trq_states", "_trq_sizes", "_trq_sequence", "_trq_notes:main"]
IN_MEMORY = """
    state counts = memory();
    from jsonl("words.jsonl") | group_by word | persistent_aggregate count() into counts;
    query all_counts() = from counts | sort word;
"""


@contextmanager
def settings(redis, **changes):
    changes = {name.replace("_", "-"): value for name, value in changes.items()}
    before = {name: redis.cli("CONFIG", "GET", name)[name] for name in changes}
    try:
        for name, value in changes.items():
            redis.cli("CONFIG", "SET", name, value)
        yield
    finally:
        for name, value in before.items():
            redis.cli("CONFIG", "SET", name, value)


def check_refused_until_reset(trq, store, program):
    """The program has counted `a` twice."""
    for command, *flags in [["run"], ["run", "--accept-change"], ["query", "all_counts"], ["status"]]:
        message = trq.start(program, *flags, command=command).exits(1).stderr
        assert "trq reset" in message
        assert "--accept-change" not in message
    trq.run(program, "--yes", command="reset")
    assert set(store.cli("KEYS", "*")) <= {"_trq_format", "_trq_sequence"}
    trq.run(program)
    assert trq.run(program, "all_counts", command="query").stdout == "word,count\na,2\n"


@pytest.mark.parametrize("checkpoint", ["", CHECKPOINT], ids=["alone", "checkpoint_in_sqlite"])
@pytest.mark.parametrize(
    "lost",
    [
        *KEYS,
        "_trq_states _trq_sizes",
        "_trq_heads _trq_notes:main",
        "_trq_heads _trq_states _trq_notes:main",
        "counts _trq_sizes",
        "counts _trq_states _trq_sizes _trq_notes:main",
    ],
)
def test_lost_keys_are_refused_until_a_reset(trq, redis, checkpoint, lost):
    store = RedisStore(redis)
    program = checkpoint + word_count(store_at(store.url()))
    add_words(trq, "a", "a")
    trq.run(program)
    assert store.cli("DEL", *lost.split()) == len(lost.split())
    check_refused_until_reset(trq, store, program)


@pytest.mark.parametrize("lost", ["_trq_packed:*", "_trq_states", "_trq_s[it]*"])
def test_a_lost_state_in_memory_is_refused_until_a_reset(trq, redis, lost):
    store = RedisStore(redis)
    program = f"checkpoint {store_at(store.url())}; {IN_MEMORY}"
    add_words(trq, "a", "a")
    trq.run(program)
    store.cli("DEL", *store.cli("KEYS", lost))
    check_refused_until_reset(trq, store, program)


def test_a_hash_that_nothing_vouches_for_is_refused_and_left(trq, redis):
    store = RedisStore(redis)
    program = word_count(store_at(store.url()))
    add_words(trq, "a")
    trq.run(program)
    store.cli("DEL", *store.cli("KEYS", "_trq_*"))
    trq.run(program, "--yes", command="reset")
    for command, *flags in [["run"], ["query", "all_counts"], ["status"]]:
        assert "delete it" in trq.start(program, *flags, command=command).exits(1).stderr
    assert word_counts(store) == {"a": 1}


@pytest.mark.parametrize("lost", ["_trq_heads", "_trq_states", "_trq_sizes"])
def test_a_reset_neither_touches_nor_hides_the_damage_of_another_program(trq, redis, lost):
    store = RedisStore(redis)
    one = word_count(store_at(store.url()))
    other = f'checkpoint {store_at(store.url())} name: "other";' + one.replace("counts", "others")
    add_words(trq, "a")
    for program in [one, other]:
        trq.run(program)
    store.cli("DEL", lost)
    trq.run(one, "--yes", command="reset")
    trq.run(one)
    assert "trq reset" in trq.start(other).exits(1).stderr
    assert store.rows("others", "word") == [{"word": "a", "count": 1}]
    trq.run(other, "--yes", command="reset")
    trq.run(other)
    assert store.rows("others", "word") == store.rows("counts", "word") == [{"word": "a", "count": 1}]


@pytest.mark.parametrize("lost", ["counts", "_trq_heads", "_trq_states", "_trq_sizes", "_trq_notes:main"])
def test_a_key_that_is_lost_during_a_run_stops_it(trq, redis, lost):
    store = RedisStore(redis)
    add_words(trq, "a")
    run = trq.start(word_count(store_at(store.url())), "--param=follow=true")
    run.until("the first commit", lambda: word_counts(store))
    store.cli("DEL", lost)
    add_words(trq, "a", "b")
    assert "trq reset" in run.exits(1).stderr


def test_an_error_inside_exec_is_no_success(trq, redis):
    store = RedisStore(redis)

    def spoil_the_commit(request):
        if b"HSET" in request and b'{"count":2}' in request:
            store.cli("SET", "_trq_sequence", "no number")
        return False

    with Proxy(redis.port) as proxy:
        program = word_count(store_at(store.url(proxy.port)))
        add_words(trq, "a")
        trq.run(program)
        add_words(trq, "a")
        proxy.cut_before("request", spoil_the_commit)
        assert "only part of a commit" in trq.start(program).exits(1).stderr
        proxy.conditions.clear()
        store.cli("SET", "_trq_sequence", "9")
        check_refused_until_reset(trq, store, program)


@pytest.mark.parametrize("denied", ["-incr", "-unlink", "-hset", "-hdel", "-mset", "-multi", "-exec", "-watch"])
def test_a_commit_that_an_acl_denies_is_an_error_and_does_nothing(trq, redis, denied):
    store = RedisStore(redis)
    program = word_count(store_at(store.url().replace("//", "//limited:word@")))
    store.cli("ACL", "SETUSER", "limited", "reset", "on", ">word", "~*", "&*", "+@all")
    add_words(trq, "a")
    run = trq.start(program, "--param=follow=true")
    run.until("the first commit", lambda: word_counts(store))
    store.cli("ACL", "SETUSER", "limited", denied)
    add_words(trq, "a")
    assert denied[1:] in run.exits(1).stderr.lower()
    assert word_counts(store) == {"a": 1}
    store.cli("ACL", "SETUSER", "limited", "+@all")
    trq.run(program)
    assert word_counts(store) == {"a": 2}


@pytest.mark.parametrize(
    ("limit", "value", "words"),
    [
        ("proto-max-bulk-len", "1mb", ["w" * 3_000_000]),
        ("client-query-buffer-limit", "1mb", ["w" * 3_000_000]),
        ("maxmemory-clients", "1mb", [f"{n:01000}" for n in range(9000)]),
        ("maxmemory", "6mb", [f"{n:01000}" for n in range(9000)]),
    ],
    ids=["bulk", "buffer", "clients", "memory"],
)
def test_a_commit_that_is_too_large_is_an_error_and_loses_nothing(trq, redis, limit, value, words):
    store = RedisStore(redis)
    program = word_count(store_at(store.url()))
    add_words(trq, *words)
    with settings(redis, **{limit: value}):
        assert f"`{limit}`" in trq.start(program).exits(1).stderr
    trq.run(program)
    assert word_counts(store) == dict.fromkeys(words, 1)
    store.cli("FLUSHDB")


def test_a_key_of_the_wrong_type_is_refused_until_a_reset(trq, redis):
    store = RedisStore(redis)
    program = word_count(store_at(store.url()))
    add_words(trq, "a", "a")
    trq.run(program)
    store.cli("SET", "counts", "text")
    check_refused_until_reset(trq, store, program)


def test_a_policy_that_can_evict_a_state_draws_a_warning(trq, redis):
    program = word_count(store_at(RedisStore(redis).url()))
    add_words(trq, "a")
    for policy, warns in [("allkeys-lru", True), ("volatile-lru", False), ("noeviction", False)]:
        with settings(redis, maxmemory="1gb", maxmemory_policy=policy):
            assert (policy in trq.run(program).stderr) == warns


def test_a_password_with_no_colon(trq):
    with Redis() as redis:
        password = f"{SECRET}/x"
        program = word_count(store_at(f"redis://{password}@{LOOPBACK}:{redis.port}"))
        add_words(trq, "a")
        # The word is ignored by a server that has no password.
        trq.run(program)
        redis.cli("CONFIG", "SET", "requirepass", password)
        add_words(trq, "a")
        trq.run(program)
        assert trq.run(program, "all_counts", command="query").stdout == "word,count\na,2\n"
        for command in ["status", "explain"]:
            trq.run(program, command=command)
        assert "password" in trq.start(program.replace("/x", "/y")).exits(1).stderr.lower()
        trq.start(program.replace('");', '" oops', 1)).exits(2)
        assert not any(SECRET in run.stdout + run.stderr for run in trq.runs)
