"""The queries. To add one, add an entry to `WORKLOADS`, and its file to `datasets` if that is new.

Each is written as its engine's experts would write it. All must give the same columns in the same order. A workload is
sent to each peer's process, so its functions cannot be lambdas.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import polars as pl
from datafusion import SessionContext

from . import datasets
from .datasets import Dataset, TpchTables


@dataclass(frozen=True)
class Workload:
    name: str
    dataset: Dataset | TpchTables
    # The file is `$path` in trq and DuckDB, and the table that `datafusion_table` registers in DataFusion.
    trq: str
    duckdb: str
    datafusion_table: Callable[[SessionContext, str], None]
    datafusion: str
    polars: Callable[[str], pl.LazyFrame] | None
    # More values that the queries name with `$`.
    params: dict[str, float] = field(default_factory=dict)
    # Whether the rows must also agree in order.
    is_ordered: bool = False


ORDERS_TRQ = "filter quantity > 3 | group_by country | aggregate orders = count(), revenue = sum(amount)"
ORDERS_SQL = "SELECT country, count(*) AS orders, sum(amount) AS revenue FROM {} WHERE quantity > 3 GROUP BY country"


def orders_polars(scan: Callable[[str], pl.LazyFrame], path: str) -> pl.LazyFrame:
    return scan(path).filter(pl.col("quantity") > 3).group_by("country").agg(pl.len(), pl.col("amount").sum())


def word_count_polars(path: str) -> pl.LazyFrame:
    return pl.scan_lines(path).select(word=pl.col("line").str.split(" ")).explode("word").group_by("word").len()


def register_text(context: SessionContext, path: str) -> None:
    context.register_csv("text", path, has_header=False, file_extension=".txt")


def register_orders_csv(context: SessionContext, path: str) -> None:
    context.register_csv("orders", path)


def register_orders_jsonl(context: SessionContext, path: str) -> None:
    context.register_json("orders", path, file_extension=".jsonl")


WORD_COUNT = Workload(
    name="word-count",
    dataset=datasets.WORDS,
    trq="param path; from lines($path) | flat_map word in split(line) | group_by word | aggregate count()",
    duckdb="""
        SELECT word, count(*) FROM (
            SELECT unnest(string_split(line, ' ')) AS word
            FROM read_csv($path, columns = {'line': 'VARCHAR'}, header = false, quote = '', auto_detect = false)
        ) GROUP BY word""",
    datafusion_table=register_text,
    datafusion="""
        SELECT word, count(*) FROM (SELECT unnest(string_to_array(column_1, ' ')) AS word FROM text) GROUP BY word""",
    polars=word_count_polars,
)

CSV_GROUP = Workload(
    name="csv-group",
    dataset=datasets.ORDERS_CSV,
    trq=f"param path; from csv($path) | {ORDERS_TRQ}",
    duckdb=ORDERS_SQL.format("read_csv($path)"),
    datafusion_table=register_orders_csv,
    datafusion=ORDERS_SQL.format("orders"),
    polars=partial(orders_polars, pl.scan_csv),
)

JSONL_GROUP = Workload(
    name="jsonl-group",
    dataset=datasets.ORDERS_JSONL,
    trq=f"param path; from jsonl($path) | {ORDERS_TRQ}",
    duckdb=ORDERS_SQL.format("read_ndjson($path)"),
    datafusion_table=register_orders_jsonl,
    datafusion=ORDERS_SQL.format("orders"),
    polars=partial(orders_polars, pl.scan_ndjson),
)

WORKLOADS = {workload.name: workload for workload in [WORD_COUNT, CSV_GROUP, JSONL_GROUP]}
