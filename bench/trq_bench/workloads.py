"""The queries. To add one, add an entry to `WORKLOADS`, and its file to `datasets` if that is new.

Each is written as its engine's experts would write it. All must give the same columns in the same order. A workload is
sent to each peer's process, so its functions cannot be lambdas.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

import polars as pl
from datafusion import CsvReadOptions, SessionContext

from . import datasets
from .datasets import Data


@dataclass(frozen=True)
class Workload:
    name: str
    dataset: Data
    # The file is `$path` in trq and DuckDB, and the table that `datafusion_table` registers in DataFusion.
    trq: str
    duckdb: str
    datafusion_table: Callable[[SessionContext, str], None]
    datafusion: str
    polars: Callable[[str], pl.LazyFrame]
    # More values that the queries name with `$`.
    params: dict[str, float] = field(default_factory=dict)
    # Whether the rows must also agree in order.
    is_ordered: bool = False
    # False if the query leaves open which rows it gives. Only their number must then agree.
    is_determined: bool = True
    # With a format, every engine writes its rows to a file, which is `$out` in trq, and the files are compared.
    writes: Literal["csv", "parquet"] | None = None
    # The engines that cannot express it, or would compare every pair of rows.
    left_out: tuple[str, ...] = ()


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

LOG_LINE = r'^\S+ \S+ \S+ \[[^\]]+\] "(?P<method>\S+) (?P<path>\S+) [^"]*" (?P<status>\d+) (?P<size>\d+)'
LOG_SQL = """
    SELECT path, count(*) AS hits, sum(size)::BIGINT AS bytes FROM ({}) WHERE status >= 400
    GROUP BY path ORDER BY hits DESC, path LIMIT 10"""


def log_polars(path: str) -> pl.LazyFrame:
    return (
        pl.scan_lines(path)
        .select(pl.col("line").str.extract_groups(LOG_LINE).struct.unnest())
        .filter(pl.col("status").cast(pl.Int64) >= 400)
        .group_by("path")
        .agg(hits=pl.len(), bytes=pl.col("size").cast(pl.Int64).sum())
        .top_k(10, by=["hits", "path"], reverse=[False, True])
    )


def register_log(context: SessionContext, path: str) -> None:
    options = CsvReadOptions(has_header=False, delimiter="\x01", quote="\x02", file_extension=".log")
    context.register_csv("log", path, options=options)


def register_parquet(context: SessionContext, path: str) -> None:
    context.register_parquet("input", path)


LOG_REGEX = Workload(
    name="log-regex",
    dataset=datasets.ACCESS_LOG,
    trq=f"""param path; from lines($path) | each m = captures(line, r'{LOG_LINE}') | filter int(m.status) >= 400
        | group_by path = m.path | aggregate hits = count(), bytes = sum(int(m.size)) | take 10 by hits desc, path""",
    duckdb=LOG_SQL.format(f"""
        SELECT m.path AS path, m.status::INT AS status, m.size::INT AS size FROM (
            SELECT regexp_extract(line, '{LOG_LINE}', ['method', 'path', 'status', 'size']) AS m
            FROM read_csv($path, columns = {{'line': 'VARCHAR'}}, header = false, quote = '', auto_detect = false,
                delim = E'\\x01'))"""),
    datafusion_table=register_log,
    datafusion=LOG_SQL.format(f"""
        SELECT m[2] AS path, m[3]::INT AS status, m[4]::INT AS size
        FROM (SELECT regexp_match(column_1, '{LOG_LINE}') AS m FROM log)"""),
    polars=log_polars,
)

MANY_KEYS_SQL = """
    SELECT user_id, count(*) AS events, sum(amount)::BIGINT AS total FROM {}
    GROUP BY user_id ORDER BY total DESC, user_id LIMIT 10"""


def many_keys_polars(path: str) -> pl.LazyFrame:
    totals = pl.scan_parquet(path).group_by("user_id").agg(events=pl.len(), total=pl.sum("amount"))
    return totals.top_k(10, by=["total", "user_id"], reverse=[False, True])


MANY_KEYS = Workload(
    name="many-keys",
    dataset=datasets.EVENTS,
    trq="""param path; from parquet($path) | group_by user_id | aggregate events = count(), total = sum(amount)
        | take 10 by total desc, user_id""",
    duckdb=MANY_KEYS_SQL.format("read_parquet($path)"),
    datafusion_table=register_parquet,
    datafusion=MANY_KEYS_SQL.format("input"),
    polars=many_keys_polars,
)


def sort_polars(path: str) -> pl.LazyFrame:
    return pl.scan_parquet(path).sort("customer", "id")


SORT = Workload(
    name="sort",
    dataset=datasets.ORDERS_PARQUET,
    trq="param path; param out; from parquet($path) | sort customer, id | into parquet($out)",
    duckdb="SELECT * FROM read_parquet($path) ORDER BY customer, id",
    datafusion_table=register_parquet,
    datafusion="SELECT * FROM input ORDER BY customer, id",
    polars=sort_polars,
    is_ordered=True,
    writes="parquet",
)

CSV_TO_PARQUET = Workload(
    name="csv-to-parquet",
    dataset=datasets.ORDERS_CSV,
    trq="param path; param out; from csv($path) | into parquet($out)",
    duckdb="SELECT * FROM read_csv($path)",
    datafusion_table=register_orders_csv,
    # It reads these times as seconds, which its Parquet writer would store as plain integers.
    datafusion="SELECT * REPLACE (to_timestamp_micros(placed) AS placed) FROM orders",
    polars=partial(pl.scan_csv, try_parse_dates=True),
    writes="parquet",
)

PARQUET_TO_CSV = Workload(
    name="parquet-to-csv",
    dataset=datasets.ORDERS_PARQUET,
    trq="param path; param out; from parquet($path) | into csv($out)",
    duckdb="SELECT * FROM read_parquet($path)",
    datafusion_table=register_parquet,
    datafusion="SELECT * FROM input",
    polars=pl.scan_parquet,
    writes="csv",
)

ALL = [WORD_COUNT, CSV_GROUP, JSONL_GROUP, LOG_REGEX, MANY_KEYS, SORT, CSV_TO_PARQUET, PARQUET_TO_CSV]
WORKLOADS = {workload.name: workload for workload in ALL}
