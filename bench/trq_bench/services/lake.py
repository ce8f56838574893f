"""The part `lake` of the report: Parquet from a bucket, writing partitioned folders, and Avro from Kafka."""

import os
import shutil
import sys
import time
from pathlib import Path
from statistics import median

import duckdb
import numpy as np
from trq_services.kafka import FULL_SPEED, Kafka
from trq_services.proxy import Proxy
from trq_services.topics import Topic

from .. import datasets, engines, tpch
from ..datasets import MB
from ..measure import Settings, check_agreement
from ..report import size, table
from ..state.running import Site, new_site
from ..usage import Command, race_commands, run_checked
from . import avro
from .bucket import BUCKET, Minio, environment
from .consuming import PARTITIONS, counting, fill

FOLDERS = [100, 2000]
# Shares of --rows.
ROWS_PER_WRITTEN_ROW = 10
ROWS_PER_EVENT = 5


def from_a_bucket(settings: Settings) -> str:
    print("starting MinIO and filling a bucket", file=sys.stderr)
    q6 = tpch.workload("tpch-q6", 6, 1)
    path = q6.dataset.ensure(settings.data)
    expected = engines.run_duckdb(q6, str(path), settings.threads).rows
    fetched: list[int] = []

    def command(place: str, port: int) -> Command:
        trq = [str(settings.trq), "run", "-e", q6.trq, f"--param=path={place}", f"--threads={settings.threads}"]
        return Command(f"Q6 from {place}", [*environment(port), *trq, "--format=jsonl"], expected)

    def count(data: bytes) -> bytes:
        fetched.append(len(data))
        return data

    with Minio() as minio:
        minio.put(BUCKET)
        minio.put(f"{BUCKET}/lineitem.parquet", path / "lineitem.parquet")
        commands = [command(place, minio.port) for place in [str(path), f"s3://{BUCKET}"]]
        cpu_before = minio.cpu_seconds()
        disk, bucket = (usage.seconds for usage in race_commands(commands, settings.turns))
        server_cpu = (minio.cpu_seconds() - cpu_before) / (1 + settings.turns)
        # The proxy is slow, so its run is not timed.
        with Proxy(minio.port) as proxy:
            proxy.rewrite_answer = count
            run_checked(command(f"s3://{BUCKET}", proxy.port))
    row = ["TPC-H Q6, scale 1", f"{disk:.3f} s", f"{bucket:.3f} s", f"{bucket / disk:.2f}"]
    row += [f"{sum(fetched) / MB:.1f} of {size(path / 'lineitem.parquet') / MB:.1f} MB", f"{server_cpu:.3f} s"]
    return table(["query", "from disk", "from MinIO", "MinIO ÷ disk", "fetched", "MinIO's CPU time"], [row])


def race_writing(site: Site, settings: Settings, path: Path, folders: int) -> list[str]:
    """DuckDB is timed after import, and trq as a whole process. The first turn is checked, and does not count."""
    print(f"writing {folders} partitions", file=sys.stderr)
    out, rows = site.directory / "out", f"SELECT *, id % {folders} AS k FROM '{path}'"
    program = f'from parquet("{path}") | each k = id % {folders} | into parquet("{out}/", partition_by: k)'

    def trq() -> float:
        return engines.run_process(site.command(program))[0]

    def peer() -> float:
        with duckdb.connect(config={"threads": settings.threads, "preserve_insertion_order": False}) as connection:
            connection.execute("SET enable_progress_bar = false")
            start = time.perf_counter()
            connection.execute(f"COPY ({rows}) TO '{out}' (FORMAT parquet, PARTITION_BY k)")
            return time.perf_counter() - start

    def digest(sql: str) -> list[engines.Row]:
        with duckdb.connect() as connection:
            connection.execute("SET enable_progress_bar = false")
            return connection.sql(f"SELECT count(*), sum(hash(answer)) FROM ({sql}) AS answer").fetchall()

    times: dict[str, list[float]] = {"trq": [], "duckdb": []}
    files = []
    for turn in range(1 + settings.turns):
        for name, write in zip(times, [trq, peer], strict=True):
            times[name].append(write())
            if turn == 0:
                check_agreement(f"{name}'s folders and the input", digest(f"FROM '{out}/*/*.parquet'"), digest(rows))
                files.append(f"{len(list(out.glob('*/*.parquet'))):,}")
            shutil.rmtree(out)
    own, theirs = (median(seconds[1:]) for seconds in times.values())
    return [f"{folders:,}", f"{own:.2f} s", files[0], f"{theirs:.2f} s", files[1], f"{theirs / own:.2f}"]


def into_folders(site: Site, settings: Settings) -> str:
    count = settings.rows // ROWS_PER_WRITTEN_ROW
    path = site.directory / "orders.parquet"
    datasets.orders(np.random.default_rng(datasets.SEED), 0, count).write_parquet(path, compression="snappy")
    rows = [race_writing(site, settings, path, folders) for folders in FOLDERS]
    return table([f"partitions of {count:,} rows", "trq", "files", "duckdb", "files", "duckdb ÷ trq"], rows)


def from_a_topic(site: Site, settings: Settings) -> str:
    print("starting Kafka and filling two topics", file=sys.stderr)
    count = settings.rows // ROWS_PER_EVENT
    with Kafka(FULL_SPEED) as broker, avro.registry() as url:
        text, binary = fill(Topic(broker, PARTITIONS), count), fill(Topic(broker, PARTITIONS), count, avro.messages)
        os.sync()
        programs = {"JSON": counting(text.topic), "Avro": counting(binary.topic, options=f', registry: "{url}"')}
        commands = [Command(name, [*site.command(it), "--format=jsonl"], text.counts) for name, it in programs.items()]
        usages = race_commands(commands, settings.turns)
    rows = [
        [name, f"{events.size / count:.0f}", f"{it.seconds:.2f} s", f"{usages[0].seconds / it.seconds:.2f}"]
        for name, events, it in zip(programs, [text, binary], usages, strict=True)
    ]
    return table([f"{count:,} events from Kafka", "bytes each", "counted by country in", "JSON ÷ that"], rows)


def lake(settings: Settings) -> str:
    caption = f"On {settings.threads} threads, with servers on loopback that share the cores. All answers agree."
    with new_site(settings) as site:
        tables = [from_a_bucket(settings), into_folders(site, settings), from_a_topic(site, settings)]
    return "\n\n".join([caption, *tables])
