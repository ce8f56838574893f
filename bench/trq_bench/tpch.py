"""The 22 queries of TPC-H, with the parameters of its validation run. The results are not official TPC-H results.

Each has a program and its SQL in bench/tpch. DuckDB and DataFusion share the SQL. A program joins its tables in the
order of that text and filters afterwards, whereas the queries in `tpch_polars` are ordered by hand. Q3, Q10, Q11 and
Q18 sort by one more key than TPC-H asks, so that ties have one answer.
"""

import re
from functools import partial
from pathlib import Path

from datafusion import SessionContext

from . import tpch_polars
from .datasets import TpchTables
from .workloads import Workload

ALL = "tpch"
NAMES = {f"{ALL}-q{number}": number for number in range(1, 23)}
QUERIES = Path(__file__).resolve().parent.parent / "tpch"
TABLES = ["customer", "lineitem", "nation", "orders", "part", "partsupp", "region", "supplier"]


def register_tables(tables: list[str], context: SessionContext, path: str) -> None:
    for table in tables:
        context.register_parquet(table, f"{path}/{table}.parquet")


def with_views(tables: list[str], sql: str) -> str:
    views = [f"CREATE VIEW {table} AS FROM read_parquet($path || '/{table}.parquet');" for table in tables]
    # Without the cache DuckDB reads a file's footer twice, for its view and for the query.
    return "\n".join(["SET parquet_metadata_cache = true;", *views, sql])


def workload(name: str, number: int, scale: float) -> Workload:
    sql = (QUERIES / f"q{number}.sql").read_text()
    # Opening a file is part of the time, so a peer opens only those that the query names.
    tables = [table for table in TABLES if re.search(rf"\b{table}\b", sql)]
    return Workload(
        name=name,
        dataset=TpchTables(scale),
        trq=(QUERIES / f"q{number}.trq").read_text(),
        duckdb=with_views(tables, sql),
        datafusion_table=partial(register_tables, tables),
        datafusion=sql,
        polars=tpch_polars.query(number, scale),
        params={"scale": scale} if "$scale" in sql else {},
        is_ordered=True,
    )


def workloads(scale: float) -> dict[str, Workload]:
    return {name: workload(name, number, scale) for name, number in NAMES.items()}
