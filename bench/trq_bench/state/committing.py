"""What a commit costs, against SQLite alone and as the state grows."""

import os
import random
import sqlite3
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import product
from pathlib import Path
from statistics import median

import polars as pl

from ..datasets import SEED
from ..measure import DisagreementError, Settings
from ..report import table
from .running import BATCH_LINES, BATCHES, Site, counts_by_batch, new_site, text_lines, word_count

STATE_SIZES = [100_000, 10_000_000]
CHANGED_KEYS = [100, 10_000]
SMALL_BATCHES = 20

# As durable as trq's own connection, and with as large a cache.
BARE_SETUP = """
    PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA cache_size = -65536;
    CREATE TABLE IF NOT EXISTS counts (word TEXT PRIMARY KEY, count INTEGER) WITHOUT ROWID;
    ATTACH ':memory:' AS staged;
    CREATE TABLE staged.batch (word TEXT, count INTEGER);
"""
BARE_UPSERT = """
    INSERT INTO counts SELECT * FROM staged.batch WHERE true ON CONFLICT DO UPDATE SET count = count + excluded.count
"""


@contextmanager
def bare_database(path: Path) -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(BARE_SETUP)
        yield connection


def bare_upsert(connection: sqlite3.Connection, counts: pl.DataFrame) -> float:
    """The time of one synced statement, whose keys are sorted and in SQLite's memory already. Python has no part."""
    with connection:
        connection.execute("DELETE FROM staged.batch")
        connection.executemany("INSERT INTO staged.batch VALUES (?, ?)", counts.iter_rows())
    start = time.perf_counter()
    with connection:
        connection.execute(BARE_UPSERT)
    return time.perf_counter() - start


def check_same_counts(site: Site) -> None:
    with closing(sqlite3.connect(site.directory / "words.db")) as connection:
        connection.execute("ATTACH ? AS bare", [str(site.directory / "bare.db")])
        counts = "SELECT (SELECT count(*) FROM main.counts), (SELECT count(*) FROM bare.counts), count(*)"
        sizes = connection.execute(f"{counts} FROM main.counts NATURAL JOIN bare.counts").fetchone()
        if len(set(sizes)) != 1:
            raise DisagreementError("trq and the bare upsert stored different counts")


def commit_seconds(site: Site, program: str, batches: int) -> float:
    """Runs the program for this many batches, and gives the mean of its commits."""
    with site.serve(program) as server:
        while (metrics := server.metrics())["trq_commits_total"] < batches:
            time.sleep(0.05)
        return metrics["trq_commit_seconds_total"] / batches


def commits(settings: Settings) -> str:
    lines = text_lines(settings)
    batches, times = counts_by_batch(lines), defaultdict[str, list[float]](list)
    with new_site(settings) as site:
        site.append("".join(lines))
        os.sync()
        for _ in range(settings.turns):
            site.delete_databases()
            times["commit"].append(commit_seconds(site, word_count(), BATCHES))
            site.delete_databases()
            times["run"].append(site.run(word_count())[0])
            times["work"].append(site.run(word_count("memory()"))[0])
            with bare_database(site.directory / "bare.db") as connection:
                times["bare"].append(sum(bare_upsert(connection, batch) for batch in batches) / BATCHES)
            check_same_counts(site)
    commit, run, work, bare = (median(times[name]) for name in ["commit", "run", "work", "bare"])
    return (
        f"A word count in {BATCHES} batches of {BATCH_LINES:,} lines, "
        f"each of which changes about {median(map(len, batches)):,.0f} keys.\n"
        f"A commit takes {1000 * commit:.0f} ms, and a bare upsert in SQLite {sqlite3.sqlite_version} "
        f"{1000 * bare:.0f} ms: {commit / bare:.2f} times as long.\n"
        f"The commits take {BATCHES * commit:.2f} s in all, and the same count in memory {work:.2f} s. "
        f"As they overlap, the whole run takes {run:.2f} s."
    )


def key_counts(numbers: list[int] | range) -> pl.DataFrame:
    return pl.DataFrame({"word": pl.Series(numbers).sort().cast(pl.String).str.zfill(8), "count": 1})


def choose_keys(draw: random.Random, size: int, changed: int, is_scattered: bool) -> pl.DataFrame:
    start = draw.randrange(size - changed)
    return key_counts(draw.sample(range(size), changed) if is_scattered else range(start, start + changed))


def as_lines(counts: pl.DataFrame) -> str:
    return counts.select("word").write_csv(include_header=False)


def growth(settings: Settings) -> str:
    cases, draw = list(product([False, True], CHANGED_KEYS)), random.Random(SEED)
    rows = [[f"{changed:,} {'scattered' if is_scattered else 'neighbouring'}"] for is_scattered, changed in cases]
    for size in STATE_SIZES:
        with new_site(settings) as site, bare_database(site.directory / "bare.db") as connection:
            every_key = key_counts(range(size))
            site.append(as_lines(every_key))
            site.run(word_count())
            bare_upsert(connection, every_key)
            for row, (is_scattered, changed) in zip(rows, cases, strict=True):
                batches = [choose_keys(draw, size, changed, is_scattered) for _ in range(SMALL_BATCHES)]
                site.append("".join(map(as_lines, batches)))
                os.sync()
                commit = commit_seconds(site, word_count(batch=changed), SMALL_BATCHES)
                bare = sum(bare_upsert(connection, batch) for batch in batches) / SMALL_BATCHES
                row += [f"{1000 * commit:.1f} ms", f"{1000 * bare:.1f} ms"]
            check_same_counts(site)
    header = ["keys changed", *(title for size in STATE_SIZES for title in [f"of {size:,}", "bare upsert"])]
    return f"The mean of {SMALL_BATCHES} commits.\n\n{table(header, rows)}"
