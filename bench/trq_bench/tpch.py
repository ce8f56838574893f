"""The 22 queries of TPC-H, with the parameters of its validation run. The results are not official TPC-H results.

Each has a program and its SQL in bench/tpch. DuckDB and DataFusion share the SQL, and choose their own order of joins;
a trq program states it. Q3, Q10, Q11 and Q18 sort by one more key than TPC-H asks, so that ties have one answer.
"""

import re
from datetime import date
from decimal import Decimal
from functools import partial
from pathlib import Path

import polars as pl
from datafusion import SessionContext

from .datasets import TpchTables
from .workloads import Workload

ALL = "tpch"
NAMES = {f"{ALL}-q{number}": number for number in range(1, 23)}
QUERIES = Path(__file__).resolve().parent.parent / "tpch"
TABLES = ["customer", "lineitem", "nation", "orders", "part", "partsupp", "region", "supplier"]


def scan(path: str, table: str) -> pl.LazyFrame:
    return pl.scan_parquet(f"{path}/{table}.parquet")


def exact(column: str, places: int) -> pl.Expr:
    """Polars rounds a product to the larger scale of its factors, so one of them must have the places of both."""
    return pl.col(column).cast(pl.Decimal(38, places))


def q1(path: str) -> pl.LazyFrame:
    return (
        scan(path, "lineitem")
        .filter(pl.col("l_shipdate") <= date(1998, 9, 2))
        .with_columns(discounted=exact("l_extendedprice", 6) * (1 - pl.col("l_discount")))
        .group_by("l_returnflag", "l_linestatus")
        .agg(
            sum_qty=pl.sum("l_quantity"),
            sum_base_price=pl.sum("l_extendedprice"),
            sum_disc_price=pl.sum("discounted"),
            sum_charge=(pl.col("discounted") * (1 + pl.col("l_tax"))).sum(),
            avg_qty=pl.mean("l_quantity"),
            avg_price=pl.mean("l_extendedprice"),
            avg_disc=pl.mean("l_discount"),
            count_order=pl.len(),
        )
        .sort("l_returnflag", "l_linestatus")
    )


def q3(path: str) -> pl.LazyFrame:
    day = date(1995, 3, 15)
    return (
        scan(path, "customer")
        .filter(pl.col("c_mktsegment") == "BUILDING")
        .join(scan(path, "orders").filter(pl.col("o_orderdate") < day), left_on="c_custkey", right_on="o_custkey")
        .join(scan(path, "lineitem").filter(pl.col("l_shipdate") > day), left_on="o_orderkey", right_on="l_orderkey")
        .group_by("o_orderkey", "o_orderdate", "o_shippriority")
        .agg(revenue=(exact("l_extendedprice", 4) * (1 - pl.col("l_discount"))).sum())
        .select("o_orderkey", "revenue", "o_orderdate", "o_shippriority")
        .sort("revenue", "o_orderdate", "o_orderkey", descending=[True, False, False])
        .head(10)
    )


def q6(path: str) -> pl.LazyFrame:
    return (
        scan(path, "lineitem")
        .filter(
            pl.col("l_shipdate").is_between(date(1994, 1, 1), date(1995, 1, 1), closed="left"),
            pl.col("l_discount").is_between(Decimal("0.05"), Decimal("0.07")),
            pl.col("l_quantity") < 24,
        )
        .select(revenue=(exact("l_extendedprice", 4) * pl.col("l_discount")).sum())
    )


POLARS = {1: q1, 3: q3, 6: q6}


def register_tables(tables: list[str], context: SessionContext, path: str) -> None:
    for table in tables:
        context.register_parquet(table, f"{path}/{table}.parquet")


def workload(name: str, number: int, scale: float) -> Workload:
    sql = (QUERIES / f"q{number}.sql").read_text()
    # Opening a file is part of the time, so a peer opens only those that the query names.
    tables = [table for table in TABLES if re.search(rf"\b{table}\b", sql)]
    views = [f"CREATE VIEW {table} AS FROM read_parquet($path || '/{table}.parquet');" for table in tables]
    return Workload(
        name=name,
        dataset=TpchTables(scale),
        trq=(QUERIES / f"q{number}.trq").read_text(),
        # Without the cache a file's footer is read twice, for its view and for the query.
        duckdb="\n".join(["SET parquet_metadata_cache = true;", *views, sql]),
        datafusion_table=partial(register_tables, tables),
        datafusion=sql,
        polars=POLARS.get(number),
        params={"scale": scale} if "$scale" in sql else {},
        is_ordered=True,
        target=1.0 if number in (1, 3, 6) else 0.7,
    )


def workloads(scale: float) -> dict[str, Workload]:
    return {name: workload(name, number, scale) for name, number in NAMES.items()}
