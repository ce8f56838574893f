"""The part `python` of the report: the Python package on a Polars frame, against DuckDB on the same frame."""

import importlib
import subprocess
import sys
import time
from collections.abc import Callable
from importlib.util import find_spec
from statistics import median

import duckdb
import numpy as np
import polars as pl

from . import datasets
from .binary import BENCH
from .measure import Settings, check_agreement
from .report import table

SMALL_ROWS = 10
SMALL_TURNS = 200


def frame_of(rows: int, groups: int, has_text_key: bool) -> pl.DataFrame:
    random = np.random.default_rng(datasets.SEED)
    frame = pl.DataFrame({"key": random.integers(0, groups, rows), "units": random.integers(0, 100, rows)})
    return frame.with_columns(pl.format("city {}", "key").alias("key")) if has_text_key else frame


def race(settings: Settings, frame: pl.DataFrame, turns: int) -> list[str]:
    """Each is timed from the frame until its answer is a frame. DuckDB's connection is open already."""
    trq = importlib.import_module("trq")
    program = 'from input("sales") | group_by key | aggregate units = sum(units)'
    with duckdb.connect(config={"threads": settings.threads}) as connection:

        def own() -> pl.DataFrame:
            return pl.DataFrame(trq.run(program, inputs={"sales": frame}, threads=settings.threads))

        def peer() -> pl.DataFrame:
            connection.register("sales", frame)
            return pl.DataFrame(connection.sql("SELECT key, sum(units)::BIGINT FROM sales GROUP BY key").pl())

        check_agreement("trq and duckdb", own().rows(), peer().rows())
        times = [(seconds_of(own), seconds_of(peer)) for _ in range(turns)]
    ours, theirs = map(median, zip(*times, strict=True))
    return [f"{1000 * ours:.1f} ms", f"{1000 * theirs:.1f} ms", f"{theirs / ours:.2f}"]


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def python(settings: Settings) -> str:
    """With `--trq`, a package that is installed already is timed as it is."""
    if not (settings.is_prebuilt and find_spec("trq")):
        print("building the Python package", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", str(BENCH.parent / "python")], check=True)
        importlib.invalidate_caches()
    shapes = [(settings.rows, groups, is_text) for groups in [100, settings.rows // 10] for is_text in [False, True]]
    lines = []
    for rows, groups, is_text in [*shapes, (SMALL_ROWS, 3, True)]:
        turns = SMALL_TURNS if rows == SMALL_ROWS else settings.turns
        name = f"{rows:,} rows by {groups:,} {'strings' if is_text else 'ints'}"
        lines.append([name, *race(settings, frame_of(rows, groups, is_text), turns)])
    return table(["grouped sum", "trq", "duckdb", "duckdb ÷ trq"], lines)
