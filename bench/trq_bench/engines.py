"""Runs a workload once on one engine.

trq is timed as a whole process, until its answer is in a file. A peer lives in a process of its own, and is timed after
import, from opening the file until its answer is in memory as columns. A workload that writes a file is timed until
that is written, with Snappy if it is Parquet, and its answer is a digest of the file.
"""

import json
import multiprocessing
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from string import Template
from typing import Any, Literal

import duckdb
import polars as pl
from datafusion import DataFrame, SessionConfig, SessionContext

from .workloads import Workload

TRQ = "trq"

Row = tuple[object, ...]


@dataclass(frozen=True)
class Outcome:
    seconds: float
    # Empty unless they were asked for, since reading them can take longer than the run.
    rows: list[Row]


# Its argument says whether the rows are wanted.
Runner = Callable[[bool], Outcome]
PeerRunner = Callable[[Workload, Path, bool], Outcome]


def trq_command(binary: Path, workload: Workload, path: Path, threads: int) -> list[str]:
    params = [f"--param={name}={value}" for name, value in {"path": path, **workload.params}.items()]
    return [str(binary), "run", "-e", workload.trq, *params, "--format", "jsonl", "--threads", str(threads)]


def fill_in(sql: str, workload: Workload, path: str) -> str:
    return Template(sql).substitute(workload.params, path=duckdb.ConstantExpression(path))


def parse_rows(jsonl: bytes) -> list[Row]:
    # One call for all the lines is several times as fast as one for each.
    return [tuple(row.values()) for row in json.loads(b"[" + b",".join(jsonl.splitlines()) + b"]")]


def run_process(command: list[str]) -> tuple[float, bytes]:
    """Its time and its output. That goes to a file, since reading a pipe would take a core from it."""
    with tempfile.TemporaryFile() as out:
        start = time.perf_counter()
        subprocess.run(command, stdin=subprocess.DEVNULL, stdout=out, check=True)
        seconds = time.perf_counter() - start
        out.seek(0)
        return seconds, out.read()


@contextmanager
def output_path(workload: Workload) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as directory:
        yield f"{directory}/out.{workload.writes}"


def comparable(name: str, kind: str) -> str:
    """SQL for a column, in the one type of its family, since engines choose their own widths and units."""
    if "TIMESTAMP" in kind:
        return f'epoch_us("{name}")'
    return f'"{name}"::BIGINT' if "INT" in kind else f'"{name}"'


def digest(workload: Workload, out: str) -> list[Row]:
    """The count of rows and a hash of them all, which depends on their order if the workload's answer does."""
    with duckdb.connect() as connection:
        connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
        table = connection.sql(f"FROM '{out}'")
        columns = [comparable(name, str(kind)) for name, kind in zip(table.columns, table.types, strict=True)]
        order = ["row_number() OVER ()"] if workload.is_ordered else []
        return table.select(f"hash({', '.join(columns + order)}) AS row").aggregate("count(*), sum(row)").fetchall()


def run_trq(workload: Workload, command: list[str], wants_rows: bool) -> Outcome:
    with output_path(workload) as out:
        seconds, output = run_process([*command, f"--param=out={out}"] if workload.writes else command)
        if not wants_rows:
            return Outcome(seconds, [])
        return Outcome(seconds, digest(workload, out) if workload.writes else parse_rows(output))


def timed(workload: Workload, collect: Callable[[], Any], write: Callable[[str], object], wants_rows: bool) -> Outcome:
    with output_path(workload) as out:
        start = time.perf_counter()
        table: Any = write(out) if workload.writes else collect()
        seconds = time.perf_counter() - start
        if not wants_rows:
            return Outcome(seconds, [])
        return Outcome(seconds, digest(workload, out) if workload.writes else pl.DataFrame(table).rows())


def run_duckdb(workload: Workload, path: str, threads: int, wants_rows: bool = True) -> Outcome:
    with duckdb.connect(config={"threads": threads, "preserve_insertion_order": False}) as connection:
        connection.execute("SET enable_progress_bar = false")
        sql = fill_in(workload.duckdb, workload, path)
        return timed(
            workload,
            lambda: connection.sql(sql).to_arrow_table(),
            lambda out: connection.execute(f"COPY ({sql}) TO '{out}'"),
            wants_rows,
        )


def run_polars(
    engine: Literal["in-memory", "streaming"], workload: Workload, path: str, _threads: int, wants_rows: bool = True
) -> Outcome:
    query = workload.polars

    def write(out: str) -> None:
        if workload.writes == "csv":
            query(path).sink_csv(out, engine=engine)
        else:
            query(path).sink_parquet(out, compression="snappy", engine=engine)

    return timed(workload, lambda: query(path).collect(engine=engine), write, wants_rows)


def run_datafusion(workload: Workload, path: str, threads: int, wants_rows: bool = True) -> Outcome:
    context = SessionContext(SessionConfig().with_target_partitions(threads))

    def frame() -> DataFrame:
        workload.datafusion_table(context, path)
        return context.sql(fill_in(workload.datafusion, workload, path))

    def write(out: str) -> None:
        if workload.writes == "csv":
            frame().write_csv(out, with_header=True)
        else:
            frame().write_parquet(out, compression="snappy")

    return timed(workload, lambda: frame().to_arrow_table(), write, wants_rows)


PEERS: dict[str, Callable[[Workload, str, int, bool], Outcome]] = {
    "duckdb": run_duckdb,
    "polars": partial(run_polars, "in-memory"),
    "polars-streaming": partial(run_polars, "streaming"),
    "datafusion": run_datafusion,
}


@contextmanager
def start_peer(engine: str, threads: int) -> Iterator[PeerRunner]:
    """Gives a function that runs any workload once. The peer's process lasts until the block ends."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:

        def run(workload: Workload, path: Path, wants_rows: bool) -> Outcome:
            # The first call starts the process. Polars and DataFusion size their thread pools by its environment.
            os.environ["POLARS_MAX_THREADS"] = os.environ["TOKIO_WORKER_THREADS"] = str(threads)
            return process.submit(PEERS[engine], workload, str(path), threads, wants_rows).result()

        yield run


@contextmanager
def start(engine: str, binary: Path, workload: Workload, path: Path, threads: int) -> Iterator[Runner]:
    """Gives a function that runs the workload once."""
    if engine == TRQ:
        yield partial(run_trq, workload, trq_command(binary, workload, path, threads))
        return
    with start_peer(engine, threads) as run:
        yield partial(run, workload, path)
