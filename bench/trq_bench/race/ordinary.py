"""Everyday queries of the kinds that the other suites have few of. Polars gets its joins in the order that trq does."""

import gzip
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import BinaryIO

import numpy as np
import polars as pl
from datafusion import SessionContext
from polars import col

from .. import tpch
from ..datasets import SEED, Data, Dataset, Directory, Payments, TpchTables, orders
from ..workloads import CSV_GROUP, Workload
from . import h2o, hits
from .query import Query, scan, top, workload

FILES = 2000
WIDE = "WatchID, ResponseEndTiming, URL, Title, Referer"
SIX_KEYS = "CounterID, UserID, ClientIP, RegionID, EventTime, SearchPhrase"


def joined(first: str, joins: list[tuple[str, str, str]], where: dict[str, str], key: str) -> Query:
    """Each join is a table, the key so far and the table's key. The filters come last, and then a total by `key`."""

    def polars(path: str) -> pl.LazyFrame:
        frame = scan(path, first)
        for table, left, right in joins:
            frame = frame.join(scan(path, table), left_on=left, right_on=right)
        return frame.filter(**where).group_by(key).agg(pl.len(), pl.sum("l_extendedprice"))

    steps = [f"from {first}", *(f"join {table} on {left} == {right}" for table, left, right in joins)]
    steps.append("filter " + " and ".join(f'{name} == "{value}"' for name, value in where.items()))
    tables = " ".join([first, *(f"JOIN {table} ON {left} = {right}" for table, left, right in joins)])
    tests = " AND ".join(f"{name} = '{value}'" for name, value in where.items())
    return Query(
        "\n| ".join([*steps, f"group_by {key}", "aggregate count(), sum(l_extendedprice)"]),
        f"SELECT {key}, count(*), sum(l_extendedprice) FROM {tables} WHERE {tests} GROUP BY {key}",
        polars,
    )


def best_rows(count: int, key: str, polars_key: pl.Expr) -> Query:
    def polars(path: str) -> pl.LazyFrame:
        best = col("id").top_k_by(["amount", "id"], count, reverse=[False, True])
        groups = scan(path, "payments").group_by(k=polars_key).agg(best)
        return groups.explode("id").select(pl.len(), pl.sum("id"))

    return Query(
        f"from payments\n| group_by k = {key}\n| take {count} by amount desc, id\n| aggregate count(), sum(id)",
        f"""SELECT count(*), sum(id) FROM (
            SELECT id, row_number() OVER (PARTITION BY {key} ORDER BY amount DESC, id) AS place FROM payments
            ) WHERE place <= {count}""",
        polars,
    )


def shared_scan(low: int, high: int) -> Query:
    def polars(path: str) -> pl.LazyFrame:
        payments = scan(path, "payments")
        both = pl.concat([payments.filter(col("id") < low), payments.filter(col("id") >= high)])
        return both.select(pl.len(), pl.sum("amount"))

    return Query(
        f"let late = from payments | filter id >= {high};\n"
        f"from payments\n| filter id < {low}\n| merge late\n| aggregate count(), sum(amount)",
        f"""SELECT count(*), sum(amount) FROM (
            SELECT amount FROM payments WHERE id < {low} UNION ALL SELECT amount FROM payments WHERE id >= {high})""",
        polars,
    )


@cache
def queries(rows: int) -> dict[str, Query]:
    chain = [("orders", "l_orderkey", "o_orderkey"), ("customer", "o_custkey", "c_custkey")]
    chain += [("nation", "c_nationkey", "n_nationkey"), ("region", "n_regionkey", "r_regionkey")]
    star = [("orders", "l_orderkey", "o_orderkey"), ("supplier", "l_suppkey", "s_suppkey")]
    star += [("part", "l_partkey", "p_partkey")]
    return {
        "top-by-time": Query(
            "from payments\n| take 10 by paid_at desc",
            "SELECT * FROM payments ORDER BY paid_at DESC LIMIT 10",
            lambda path: top(scan(path, "payments"), "paid_at desc"),
        ),
        "top-wide": Query(
            f"from hits\n| take 10 by ResponseEndTiming desc, WatchID\n| project {WIDE}",
            f"SELECT {WIDE} FROM hits ORDER BY ResponseEndTiming DESC, WatchID LIMIT 10",
            lambda path: top(scan(path, "hits"), "ResponseEndTiming desc, WatchID").select(WIDE.split(", ")),
        ),
        "poor-join-order": joined("lineitem", chain, {"r_name": "ASIA", "c_mktsegment": "MACHINERY"}, "n_name"),
        "star-join": joined("lineitem", star, {"p_brand": "Brand#23"}, "o_orderpriority"),
        "count-min-max": Query(
            "from payments\n| aggregate count(), min(amount), max(amount), max(paid_at)",
            "SELECT count(*), min(amount), max(amount), max(paid_at) FROM payments",
            lambda path: scan(path, "payments").select(
                pl.len(), low=pl.min("amount"), high=pl.max("amount"), latest=pl.max("paid_at")
            ),
        ),
        "shared-scan": shared_scan(rows // 10, rows - rows // 10),
        "count-distinct": Query(
            "from payments\n| aggregate count_distinct(address)",
            "SELECT count(DISTINCT address) FROM payments",
            lambda path: scan(path, "payments").select(pl.n_unique("address")),
        ),
        "count-distinct-by-group": Query(
            "from facts\n| group_by id1\n| aggregate count_distinct(id6)",
            "SELECT id1, count(DISTINCT id6) FROM facts GROUP BY id1",
            lambda path: scan(path, "facts").group_by("id1").agg(pl.n_unique("id6")),
        ),
        "median": Query(
            "from facts\n| aggregate median(v3)",
            "SELECT median(v3) FROM facts",
            lambda path: scan(path, "facts").select(pl.median("v3")),
        ),
        "best-three-of-groups": best_rows(3, "account", col("account")),
        "best-of-many-groups": best_rows(1, f"address % {rows // 10}", col("address") % (rows // 10)),
        "six-keys": Query(
            f"from hits\n| group_by {SIX_KEYS}\n| aggregate n = count()\n| aggregate count(), max(n)",
            f"SELECT count(*), max(n) FROM (SELECT count(*) AS n FROM hits GROUP BY {SIX_KEYS})",
            lambda path: scan(path, "hits").group_by(SIX_KEYS.split(", ")).len("n").select(pl.len(), pl.max("n")),
        ),
    }


def write_small_files(rows: int, directory: Path) -> None:
    frame = orders(np.random.default_rng(SEED), 0, rows)
    for number, part in enumerate(frame.iter_slices(rows // FILES)):
        part.write_csv(directory / f"{number:04}.csv")


def write_gzip(rows: int, out: BinaryIO) -> None:
    text = orders(np.random.default_rng(SEED), 0, rows).write_csv().encode()
    out.write(gzip.compress(text, compresslevel=6, mtime=0))


def register_gzip(context: SessionContext, path: str) -> None:
    context.register_csv("orders", path, file_extension=".csv.gz", file_compression_type="gzip")


def text_workloads(rows: int) -> list[Workload]:
    """The query of `csv-group`, on other files."""
    small_files = replace(
        CSV_GROUP,
        name="small-files",
        dataset=Directory(f"orders-{rows}", partial(write_small_files, rows)),
        duckdb=CSV_GROUP.duckdb.replace("$path", "$path || '/*.csv'"),
    )
    compressed = Dataset(f"orders-{rows}.csv.gz", partial(write_gzip, rows))
    return [small_files, replace(CSV_GROUP, name="gzip", dataset=compressed, datafusion_table=register_gzip)]


def workloads(rows: int, scale: float) -> list[Workload]:
    homes: dict[str, Data] = {"payments": Payments(rows), "hits": hits.dataset(rows), "facts": h2o.dataset(rows)}
    homes |= dict.fromkeys(tpch.TABLES, TpchTables(scale))
    found = []
    for name, query in queries(rows).items():
        dataset = next(home for table, home in homes.items() if f"from {table}\n" in query.trq)
        plain = workload(partial(queries, rows), name, dataset, list(homes))
        found.append(replace(plain, is_ordered=name.startswith("top-")))
    return found + text_workloads(rows // 10)
