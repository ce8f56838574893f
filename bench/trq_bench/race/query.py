"""What the suites share: a query in the words of each engine, over Parquet files in a directory."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import polars as pl

from .. import tpch
from ..datasets import Data
from ..workloads import Workload


@dataclass(frozen=True)
class Query:
    # In the program and the SQL, a table has the name of its file.
    trq: str
    sql: str
    # A function of the directory.
    polars: Callable[[str], pl.LazyFrame]


def scan(path: str, table: str) -> pl.LazyFrame:
    return pl.scan_parquet(f"{path}/{table}.parquet")


def top(frame: pl.LazyFrame, keys: str, count: int = 10, offset: int = 0) -> pl.LazyFrame:
    """`keys` is as in SQL. Polars runs a sort with a limit as a top-k, and unlike `top_k` that promises an order."""
    parts = [key.split() for key in keys.split(",")]
    return frame.sort([part[0] for part in parts], descending=[len(part) > 1 for part in parts]).slice(offset, count)


def run_polars(queries: Callable[[], dict[str, Query]], name: str, path: str) -> pl.LazyFrame:
    return queries()[name].polars(path)


def for_datafusion(sql: str) -> str:
    """It folds a name to lower case unless that is quoted, and has another word for a length in bytes."""
    quoted = re.sub(r"('[^']*')|\b(?:URL|[A-Z]+[a-z])\w*", lambda found: found[1] or f'"{found[0]}"', sql)
    return quoted.replace("strlen(", "octet_length(")


def workload(queries: Callable[[], dict[str, Query]], name: str, dataset: Data, tables: list[str]) -> Workload:
    """A lambda cannot be sent to a peer's process, so that finds the query by calling `queries`, which should cache."""
    query = queries()[name]
    used = [table for table in tables if re.search(rf"\b{table}\b", query.sql)]
    lets = [f'let {table} = from parquet($path + "/{table}.parquet");' for table in used]
    return Workload(
        name=name,
        dataset=dataset,
        trq="\n".join(["param path;", *lets, query.trq]),
        duckdb=tpch.with_views(used, query.sql),
        datafusion_table=partial(tpch.register_tables, used),
        datafusion=for_datafusion(query.sql),
        polars=partial(run_polars, queries, name),
    )
