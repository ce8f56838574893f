"""Compares the rows of trq and of Flink with DuckDB's. They must be exactly the same, in any order."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb

from ..measure import DisagreementError, Settings
from . import flink, queries


@contextmanager
def reference(events: Path) -> Iterator[duckdb.DuckDBPyConnection]:
    with duckdb.connect() as connection:
        connection.execute("SET enable_progress_bar = false")
        connection.execute(queries.duckdb_tables(events))
        yield connection


def compare(connection: duckdb.DuckDBPyConnection, name: str, who: str, answer: Path) -> None:
    """Reads the answer, a CSV file, with the types of DuckDB's own."""
    connection.execute(f"CREATE OR REPLACE TABLE expected AS {queries.duckdb_query(name)}")
    expected = connection.table("expected")
    if not expected.limit(1).fetchall():
        raise DisagreementError(f"{name} finds no rows in so few events")
    found = connection.read_csv(str(answer), header=True, sep=",", all_varchar=True)
    if name == queries.BY_THE_CLOCK:
        found = found.aggregate("bidder, sum(offers::BIGINT) AS offers")
    casts = [f'"{column}"::{kind} AS "{column}"' for column, kind in zip(expected.columns, expected.types, strict=True)]
    found.select(", ".join(casts)).create_view("found", replace=True)
    # Equal digests save the search for a row that differs, which is several times as slow.
    digest = "SELECT count(*), sum(hash(answer)) FROM {} AS answer"
    if connection.sql(digest.format("expected")).fetchall() == connection.sql(digest.format("found")).fetchall():
        return
    differences = {"lacks": "FROM expected EXCEPT ALL FROM found", "adds": "FROM found EXCEPT ALL FROM expected"}
    for fault, sql in differences.items():
        if rows := connection.sql(sql).limit(1).fetchall():
            raise DisagreementError(f"{name}: compared with DuckDB, {who} {fault} the row {rows[0]}")


def gather_folders(connection: duckdb.DuckDBPyConnection, answer: Path, has_header: bool) -> None:
    """Makes one file of the folders that q10 wrote beside it."""
    files = [str(file) for file in answer.parent.glob("out/*/*/[!.]*")]
    names = "names = ['auction', 'bidder', 'price', 'date_time', 'extra']"
    sql = f"FROM read_csv(?, header = {has_header}, {names}, hive_partitioning = true, hive_types_autocast = false)"
    connection.sql(sql, params=[files]).write_csv(str(answer), header=True)


def check_trq(
    settings: Settings, connection: duckdb.DuckDBPyConnection, name: str, events: Path, batch: int, is_saved: bool
) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        checkpoint = Path(scratch) / "checkpoint.db" if is_saved else None
        command = queries.trq_command(settings.trq, queries.program(name), events, batch, settings.threads, checkpoint)
        if queries.keeps_its_answer(name):
            command.append("--query=answer")
        answer = Path(scratch) / "answer.csv"
        with answer.open("wb") as out:
            queries.run_quietly(name, command, scratch, out)
        if name == queries.PARTITIONED:
            gather_folders(connection, answer, has_header=True)
        compare(connection, name, f"trq in batches of {batch:,}", answer)


def keep_winning_bids(connection: duckdb.DuckDBPyConnection, answer: Path) -> None:
    """In q9 Flink gives each auction's new leading bid without retracting the old one."""
    connection.execute("CREATE OR REPLACE TABLE leading_bids AS FROM read_csv(?)", [str(answer)])
    winners = "FROM leading_bids QUALIFY row_number() OVER (PARTITION BY id ORDER BY price DESC, date_time) = 1"
    connection.sql(winners).write_csv(str(answer), header=True)


def check_flink(cluster: flink.Cluster, connection: duckdb.DuckDBPyConnection, name: str, events: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        answer = Path(scratch) / "answer.csv"
        for tuning in flink.tunings(name):
            cluster.write_answer(name, tuning, events, answer)
            if name == "q9":
                keep_winning_bids(connection, answer)
            if name == queries.PARTITIONED:
                gather_folders(connection, answer, has_header=False)
            # At the end of its input Flink drops the windows that the clock has yet to close.
            if name != queries.BY_THE_CLOCK:
                compare(connection, name, f"Flink ({tuning})", answer)
