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
    rows: list[Row]


Runner = Callable[[], Outcome]


def trq_command(binary: Path, workload: Workload, path: Path, threads: int) -> list[str]:
    params = [f"--param={name}={value}" for name, value in {"path": path, **workload.params}.items()]
    return [str(binary), "run", "-e", workload.trq, *params, "--format", "jsonl", "--threads", str(threads)]


def fill_in(sql: str, workload: Workload, path: str) -> str:
    return Template(sql).substitute(workload.params, path=duckdb.ConstantExpression(path))


def parse_rows(jsonl: bytes) -> list[Row]:
    return [tuple(json.loads(line).values()) for line in jsonl.splitlines()]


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


def digest(workload: Workload, out: str) -> list[Row]:
    """The count of rows and a hash of them all, which depends on their order if the workload's answer does."""
    with duckdb.connect() as connection:
        connection.execute("SET TimeZone = 'UTC'")
        table = connection.sql(f"FROM '{out}'")
        spelled = [
            f'"{name}"::{"TIMESTAMP" if "TIMESTAMP" in str(kind) else kind}::VARCHAR'
            for name, kind in zip(table.columns, table.types, strict=True)
        ]
        order = ["row_number() OVER ()"] if workload.is_ordered else []
        hashes = f"SELECT hash({', '.join(spelled + order)}) AS row FROM '{out}'"
        return connection.sql(f"SELECT count(*), sum(row) FROM ({hashes})").fetchall()


def run_trq(workload: Workload, command: list[str]) -> Outcome:
    with output_path(workload) as out:
        seconds, output = run_process([*command, f"--param=out={out}"] if workload.writes else command)
        return Outcome(seconds, digest(workload, out) if workload.writes else parse_rows(output))


def timed(workload: Workload, collect: Callable[[], Any], write: Callable[[str], object]) -> Outcome:
    with output_path(workload) as out:
        start = time.perf_counter()
        table: Any = write(out) if workload.writes else collect()
        seconds = time.perf_counter() - start
        return Outcome(seconds, digest(workload, out) if workload.writes else pl.DataFrame(table).rows())


def run_duckdb(workload: Workload, path: str, threads: int) -> Outcome:
    with duckdb.connect(config={"threads": threads, "preserve_insertion_order": False}) as connection:
        connection.execute("SET enable_progress_bar = false")
        sql = fill_in(workload.duckdb, workload, path)
        return timed(
            workload,
            lambda: connection.sql(sql).to_arrow_table(),
            lambda out: connection.execute(f"COPY ({sql}) TO '{out}'"),
        )


def run_polars(engine: Literal["in-memory", "streaming"], workload: Workload, path: str, _threads: int) -> Outcome:
    query = workload.polars

    def write(out: str) -> None:
        if workload.writes == "csv":
            query(path).sink_csv(out, engine=engine)
        else:
            query(path).sink_parquet(out, compression="snappy", engine=engine)

    return timed(workload, lambda: query(path).collect(engine=engine), write)


def run_datafusion(workload: Workload, path: str, threads: int) -> Outcome:
    context = SessionContext(SessionConfig().with_target_partitions(threads))

    def frame() -> DataFrame:
        workload.datafusion_table(context, path)
        return context.sql(fill_in(workload.datafusion, workload, path))

    def write(out: str) -> None:
        if workload.writes == "csv":
            frame().write_csv(out, with_header=True)
        else:
            frame().write_parquet(out, compression="snappy")

    return timed(workload, lambda: frame().to_arrow_table(), write)


PEERS: dict[str, Callable[[Workload, str, int], Outcome]] = {
    "duckdb": run_duckdb,
    "polars": partial(run_polars, "in-memory"),
    "polars-streaming": partial(run_polars, "streaming"),
    "datafusion": run_datafusion,
}


@contextmanager
def start(engine: str, binary: Path, workload: Workload, path: Path, threads: int) -> Iterator[Runner]:
    """Gives a function that runs the workload once. A peer's process lasts until the block ends."""
    if engine == TRQ:
        yield partial(run_trq, workload, trq_command(binary, workload, path, threads))
        return
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:

        def run() -> Outcome:
            # The first call starts the process. Polars and DataFusion size their thread pools by its environment.
            os.environ["POLARS_MAX_THREADS"] = os.environ["TOKIO_WORKER_THREADS"] = str(threads)
            return process.submit(PEERS[engine], workload, str(path), threads).result()

        yield run
