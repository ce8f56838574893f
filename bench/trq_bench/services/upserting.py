"""What a commit to PostgreSQL or Redis costs, against that store's own bulk upsert.

The bare upserts are encoded before the clock starts, with their keys sorted, so that Python has no part in their time.
"""

import random
import socket
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from statistics import median

import polars as pl
import psycopg
from trq_services import Postgres, Redis
from trq_services.system import LOOPBACK

from ..datasets import SEED
from ..measure import DisagreementError, Settings
from ..report import table
from ..state.committing import as_lines, key_counts
from ..state.running import Site, new_site, word_count

KEYS = 100_000
FIELDS_PER_HSET = 1000
# Asking for the metrics reads from the store, and a commit to Redis does more while anything reads.
UNDISTURBED_SECONDS = 1.5
# The count that each key has after a batch.
CASES = {"new": 1, "existing": 2}
COMMIT, BATCH = "commit", "batch"

# As trq makes its own table.
BARE_TABLE = """
    CREATE TABLE {0} (word text COLLATE "C" UNIQUE, count bigint) WITH (fillfactor = 70);
    ALTER TABLE {0} REPLICA IDENTITY FULL
"""
STAGING_TABLE = 'CREATE TEMPORARY TABLE staged (word text COLLATE "C", count bigint) ON COMMIT DELETE ROWS'
BARE_UPSERT = "INSERT INTO {} SELECT * FROM {} ON CONFLICT (word) DO UPDATE SET count = excluded.count"
DIFFERENCES = "SELECT count(*) FROM counts a FULL JOIN {} b USING (word) WHERE a.count IS DISTINCT FROM b.count"


@dataclass(frozen=True)
class Store:
    name: str
    in_trq: str
    # Each writes these counts to a place of its own, and gives its time.
    upserts: dict[str, Callable[[pl.DataFrame], float]]


def upsert_by_copy(connection: psycopg.Connection, counts: pl.DataFrame) -> float:
    text = counts.write_csv(include_header=False, separator="\t").encode()
    start = time.perf_counter()
    with connection.transaction(), connection.cursor() as cursor:
        with cursor.copy("COPY staged FROM STDIN") as copy:
            copy.write(text)
        cursor.execute(BARE_UPSERT.format("by_copy", "staged"))
    return time.perf_counter() - start


def upsert_by_unnest(connection: psycopg.Connection, counts: pl.DataFrame) -> float:
    arrays = ["{" + ",".join(column.cast(pl.String)) + "}" for column in counts.iter_columns()]
    start = time.perf_counter()
    connection.execute(BARE_UPSERT.format("by_unnest", "unnest(%s::text[], %s::bigint[])"), arrays, prepare=False)
    return time.perf_counter() - start


def redis_command(*words: str) -> bytes:
    """The words must be ASCII."""
    return "".join([f"*{len(words)}\r\n", *(f"${len(word)}\r\n{word}\r\n" for word in words)]).encode()


def hset(counts: pl.DataFrame) -> bytes:
    pairs = ((word, f'{{"count":{count}}}') for word, count in counts.iter_rows())
    return redis_command("HSET", "bare", *(text for pair in pairs for text in pair))


def upsert_by_hset(server: Redis, counts: pl.DataFrame) -> float:
    commands = [hset(part) for part in counts.iter_slices(FIELDS_PER_HSET)]
    request = b"".join([redis_command("MULTI"), *commands, redis_command("EXEC")])
    with socket.create_connection((LOOPBACK, server.port), timeout=60) as link, link.makefile("rb") as answers:
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        start = time.perf_counter()
        link.sendall(request)
        # MULTI and EXEC answer with a line each, and every command with one as it is queued and one as it is run.
        for _ in range(2 + 2 * len(commands)):
            if (answer := answers.readline())[:1] not in (b"+", b"*", b":"):
                raise OSError(f"Redis answered {answer!r}")
        return time.perf_counter() - start


def run_batch(site: Site, store: Store, counts: pl.DataFrame) -> dict[str, float]:
    site.append(as_lines(counts))
    with site.serve(word_count(store.in_trq, batch=KEYS)) as server:
        time.sleep(UNDISTURBED_SECONDS)
        while (metrics := server.metrics())["trq_commits_total"] < 1:
            time.sleep(0.2)
    return {COMMIT: metrics["trq_commit_seconds_total"], BATCH: metrics["trq_batch_seconds_total"]}


def take_turns(settings: Settings, store: Store) -> dict[tuple[str, str], float]:
    """The median times, by case and by what was timed. The first turn makes the state, and does not count."""
    print(f"running {store.name}", file=sys.stderr)
    numbers = list(range(KEYS * (1 + settings.turns)))
    random.Random(SEED).shuffle(numbers)
    times = defaultdict[tuple[str, str], list[float]](list)
    with new_site(settings) as site:
        for start in range(0, len(numbers), KEYS):
            for case, count in CASES.items():
                counts = key_counts(numbers[start : start + KEYS]).with_columns(count=count)
                timed = run_batch(site, store, counts) | {way: upsert(counts) for way, upsert in store.upserts.items()}
                for what, seconds in timed.items():
                    times[case, what].append(seconds)
    return {key: median(own[1:]) for key, own in times.items()}


def race_store(settings: Settings, store: Store) -> list[list[str]]:
    times, rows = take_turns(settings, store), []
    for case in CASES:
        bare, way = min((times[case, way], way) for way in store.upserts)
        commit, batch = times[case, COMMIT], times[case, BATCH]
        cells = [f"{1000 * bare:.0f} ms", f"{1000 * commit:.0f} ms", f"{commit / bare:.2f}", f"{1000 * batch:.0f} ms"]
        rows.append([store.name, case, way, *cells])
    return rows


def race_postgres(settings: Settings) -> list[list[str]]:
    tables = ["by_copy", "by_unnest"]
    with Postgres() as server, psycopg.connect(server.url(), autocommit=True) as connection:
        connection.execute(";".join([*map(BARE_TABLE.format, tables), STAGING_TABLE]))
        name = f"PostgreSQL {server.psql('SHOW server_version').split()[0]}"
        store = Store(
            name,
            f'postgres("{server.url()}")',
            {"COPY": partial(upsert_by_copy, connection), "unnest": partial(upsert_by_unnest, connection)},
        )
        rows = race_store(settings, store)
        if any(server.psql(DIFFERENCES.format(bare)) != "0" for bare in tables):
            raise DisagreementError("trq and a bare upsert stored different counts in PostgreSQL")
    return rows


def race_redis(settings: Settings) -> list[list[str]]:
    with Redis() as server:
        name = f"Redis {server.cli('HELLO', '3')['version']}"
        rows = race_store(settings, Store(name, f'redis("{server.url()}")', {"HSET": partial(upsert_by_hset, server)}))
        if server.cli("HGETALL", "counts") != server.cli("HGETALL", "bare"):
            raise DisagreementError("trq and the bare upsert stored different counts in Redis")
    return rows


def stores(settings: Settings) -> str:
    rows = race_postgres(settings) + race_redis(settings)
    header = ["store", "keys", "bare upsert by", "its time", "trq's commit", "ratio", "before the commit"]
    return (
        f"A batch changes {KEYS:,} scattered keys, in a state that grows to {KEYS * (1 + settings.turns):,}. "
        "Both stores sync each commit. The bare upsert is the faster of `INSERT … ON CONFLICT` from a table filled by "
        "`COPY` and from `unnest`, or pipelined `HSET`s in one `MULTI`. Each batch is the first of its run, so none of "
        "its keys is in trq's memory: the time before the commit is that of counting and of fetching the old values."
        f"\n\n{table(header, rows)}"
    )
