"""The queries. To add one, add an entry to `WORKLOADS`, and its file to `datasets` if that is new.

Each is written as its engine's experts would write it. All must give the same columns in the same order; the order of
rows is free.
"""

from collections.abc import Callable
from dataclasses import dataclass

import polars as pl
from datafusion import SessionContext

from . import datasets
from .datasets import Dataset


@dataclass(frozen=True)
class Workload:
    name: str
    dataset: Dataset
    # The file is `$path` in trq and DuckDB, and the table that `datafusion_table` registers in DataFusion.
    trq: str
    duckdb: str
    datafusion_table: Callable[[SessionContext, str], None]
    datafusion: str
    polars: Callable[[str], pl.LazyFrame]


ORDERS_TRQ = "filter quantity > 3 | group_by country | aggregate orders = count(), revenue = sum(amount)"
ORDERS_SQL = "SELECT country, count(*) AS orders, sum(amount) AS revenue FROM {} WHERE quantity > 3 GROUP BY country"


def orders_polars(orders: pl.LazyFrame) -> pl.LazyFrame:
    return orders.filter(pl.col("quantity") > 3).group_by("country").agg(pl.len(), pl.col("amount").sum())


WORD_COUNT = Workload(
    name="word-count",
    dataset=datasets.WORDS,
    trq="from lines($path) | flat_map word in split(line) | group_by word | aggregate count()",
    duckdb="""
        SELECT word, count(*) FROM (
            SELECT unnest(string_split(line, ' ')) AS word
            FROM read_csv($path, columns = {'line': 'VARCHAR'}, header = false, quote = '', auto_detect = false)
        ) GROUP BY word""",
    datafusion_table=lambda context, path: context.register_csv("text", path, has_header=False, file_extension=".txt"),
    datafusion="""
        SELECT word, count(*) FROM (SELECT unnest(string_to_array(column_1, ' ')) AS word FROM text) GROUP BY word""",
    polars=lambda path: (
        pl.scan_lines(path).select(word=pl.col("line").str.split(" ")).explode("word").group_by("word").len()
    ),
)

CSV_GROUP = Workload(
    name="csv-group",
    dataset=datasets.ORDERS_CSV,
    trq=f"from csv($path) | {ORDERS_TRQ}",
    duckdb=ORDERS_SQL.format("read_csv($path)"),
    datafusion_table=lambda context, path: context.register_csv("orders", path),
    datafusion=ORDERS_SQL.format("orders"),
    polars=lambda path: orders_polars(pl.scan_csv(path)),
)

JSONL_GROUP = Workload(
    name="jsonl-group",
    dataset=datasets.ORDERS_JSONL,
    trq=f"from jsonl($path) | {ORDERS_TRQ}",
    duckdb=ORDERS_SQL.format("read_ndjson($path)"),
    datafusion_table=lambda context, path: context.register_json("orders", path, file_extension=".jsonl"),
    datafusion=ORDERS_SQL.format("orders"),
    polars=lambda path: orders_polars(pl.scan_ndjson(path)),
)

WORKLOADS = {workload.name: workload for workload in [WORD_COUNT, CSV_GROUP, JSONL_GROUP]}
