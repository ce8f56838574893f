"""The ten groupings and five joins of the H2O benchmark, from Parquet, on tables with no nulls and in no order.

Some give millions of rows, so each ends in one row of sums over every column of its result. No engine can then skip a
column, and none is timed writing rows.
"""

from collections.abc import Callable
from functools import cache, partial
from math import isqrt
from pathlib import Path
from typing import Literal

import numpy as np
import polars as pl
import pyarrow.parquet as pq
from numpy.typing import NDArray
from polars import col

from ..datasets import SEED, Directory
from ..workloads import Workload
from .query import Query, scan, workload

ROW_GROUP = 250_000
# The columns of the tables that are joined to `x`, besides `v2`.
SIDES = {"small": "id1 id4", "medium": "id1 id2 id4 id5", "big": "id1 id2 id3 id4 id5 id6"}
TABLES = ["facts", "x", *SIDES]


def write(frame: pl.LazyFrame, path: Path) -> None:
    """As `hits` is written: by pyarrow, which is none of the engines."""
    pq.write_table(frame.collect().to_arrow(), path, ROW_GROUP, compression="snappy", store_schema=False)


def label(name: str, digits: int = 0) -> pl.Expr:
    return pl.lit("id") + col(name).cast(pl.String).str.zfill(digits)


def write_facts(random: np.random.Generator, rows: int, directory: Path) -> None:
    # A small table has fewer keys, so that each pair of them has enough rows for a correlation.
    few = min(100, isqrt(rows // 1000))
    highest = {"id1": few, "id2": few, "id3": rows // 100, "id4": few, "id5": few, "id6": rows // 100}
    highest |= {"v1": 5, "v2": 15}
    frame = pl.LazyFrame({name: random.integers(1, high + 1, rows, np.int32) for name, high in highest.items()})
    labels = {"id1": label("id1", 3), "id2": label("id2", 3), "id3": label("id3", 10)}
    write(frame.with_columns(**labels, v3=(100 * random.random(rows)).round(6)), directory / "facts.parquet")


def write_join_tables(random: np.random.Generator, rows: int, directory: Path) -> None:
    """A tenth of the keys of each side are not in the other. A table on the right has each of its finest keys once."""
    counts = {"id1": max(10, rows // 1_000_000), "id2": rows // 1000, "id3": rows}
    keys = {name: 1 + random.permutation(count + count // 10).astype(np.int32) for name, count in counts.items()}

    def table(pools: dict[str, NDArray[np.int32]], length: int, value: str) -> pl.LazyFrame:
        columns = {name: random.permutation(np.resize(pool, length)) for name, pool in pools.items()}
        frame = pl.LazyFrame(columns).with_columns(label(name).alias(f"id{int(name[2]) + 3}") for name in pools)
        return frame.with_columns(pl.Series(value, (100 * random.random(length)).round(6)))

    write(table({name: keys[name][:count] for name, count in counts.items()}, rows, "v1"), directory / "x.parquet")
    pools = {}
    for side, (name, count) in zip(SIDES, counts.items(), strict=True):
        pools[name] = keys[name][-count:]
        write(table(pools, count, "v2"), directory / f"{side}.parquet")


def write_tables(rows: int, directory: Path) -> None:
    random = np.random.default_rng(SEED)
    write_facts(random, rows, directory)
    write_join_tables(random, rows, directory)


def dataset(rows: int) -> Directory:
    return Directory(f"h2o-{rows}", partial(write_tables, rows))


def summed(query: Query, strings: list[str], ints: list[str], products: list[tuple[str, str]]) -> Query:
    """A sum of products changes if values land in the wrong rows, where a plain sum would not."""
    trq = [f"sum(byte_length({name}))" for name in strings] + [f"sum({name})" for name in ints]
    trq += [f"sum(float({a}) * {b})" for a, b in products]
    sql = [f"sum(strlen({name}))" for name in strings] + [f"sum({name})" for name in ints]
    sql += [f"sum({a}::DOUBLE * {b})" for a, b in products]
    polars = [col(name).str.len_bytes().sum() for name in strings] + [col(name).cast(pl.Int64).sum() for name in ints]
    polars += [(col(a).cast(pl.Float64) * col(b)).sum() for a, b in products]
    return Query(
        f"{query.trq}\n| aggregate count(), {', '.join(f's{n} = {item}' for n, item in enumerate(trq))}",
        f"SELECT count(*), {', '.join(f'{item} AS s{n}' for n, item in enumerate(sql))} FROM ({query.sql})",
        lambda path: query.polars(path).select(pl.len(), *(item.alias(f"s{n}") for n, item in enumerate(polars))),
    )


def grouping(by: str, items: dict[str, str], **polars: pl.Expr) -> Query:
    """`items` are in the words of trq, which are nearly those of SQL."""
    keys = by.split(", ")
    sql = ", ".join(f"{item.replace('count()', 'count(*)')} AS {name}" for name, item in items.items())
    query = Query(
        f"from facts\n| group_by {by}\n| aggregate {', '.join(f'{name} = {item}' for name, item in items.items())}",
        f"SELECT {by}, {sql} FROM facts GROUP BY {by}",
        lambda path: scan(path, "facts").group_by(keys).agg(**polars),
    )
    strings = [key for key in keys if key in ["id1", "id2", "id3"]]
    return summed(query, strings, [key for key in keys if key not in strings], [(name, name) for name in items])


def join(side: str, key: str, how: Literal["inner", "left"] = "inner") -> Query:
    others = {name: f"r_{name}" for name in [*SIDES[side].split(), "v2"] if name != key}
    renamed = ", ".join(f"{side}.{name} AS {new}" for name, new in others.items())
    query = Query(
        f'from x\n| {"left_join" if how == "left" else "join"} {side} on {key}, prefix: "r_"',
        f"SELECT x.*, {renamed} FROM x {how.upper()} JOIN {side} ON x.{key} = {side}.{key}",
        lambda path: scan(path, "x").join(scan(path, side).rename(others), on=key, how=how),
    )
    names = [*SIDES["big"].split(), *others.values()]
    strings = [name for name in names if name.endswith(("id4", "id5", "id6"))]
    return summed(query, strings, [name for name in names if name.endswith(("id1", "id2", "id3"))], [("v1", "r_v2")])


def of_values(call: str, polars: Callable[[str], pl.Expr], by: str) -> Query:
    names = {"a": "v1", "b": "v2", "c": "v3"}
    items = {name: f"{call}({value})" for name, value in names.items()}
    return grouping(by, items, **{name: polars(value) for name, value in names.items()})


@cache
def queries() -> dict[str, Query]:
    largest_two = Query(
        "from facts\n| group_by id6\n| take 2 by v3 desc",
        """SELECT id6, v3 FROM (SELECT id6, v3, row_number() OVER (PARTITION BY id6 ORDER BY v3 DESC) AS place
            FROM facts) WHERE place <= 2""",
        lambda path: scan(path, "facts").group_by("id6").agg(col("v3").top_k(2)).explode("v3"),
    )
    groupings = [
        grouping("id1", {"a": "sum(v1)"}, a=pl.sum("v1")),
        grouping("id1, id2", {"a": "sum(v1)"}, a=pl.sum("v1")),
        grouping("id3", {"a": "sum(v1)", "b": "avg(v3)"}, a=pl.sum("v1"), b=pl.mean("v3")),
        of_values("avg", pl.mean, "id4"),
        of_values("sum", pl.sum, "id6"),
        grouping("id4, id5", {"a": "median(v3)", "b": "stddev(v3)"}, a=pl.median("v3"), b=pl.std("v3")),
        grouping("id3", {"a": "max(v1) - min(v2)"}, a=pl.max("v1") - pl.min("v2")),
        summed(largest_two, [], ["id6"], [("id6", "v3")]),
        grouping("id2, id4", {"a": "pow(corr(v1, v2), 2)"}, a=pl.corr("v1", "v2") ** 2),
        grouping("id1, id2, id3, id4, id5, id6", {"a": "sum(v3)", "b": "count()"}, a=pl.sum("v3"), b=pl.len()),
    ]
    joins = [join("small", "id1"), join("medium", "id2"), join("medium", "id2", "left")]
    joins += [join("medium", "id5"), join("big", "id3")]
    named = {f"h2o-group-q{number}": query for number, query in enumerate(groupings, 1)}
    return named | {f"h2o-join-q{number}": query for number, query in enumerate(joins, 1)}


def workloads(rows: int) -> list[Workload]:
    return [workload(queries, name, dataset(rows), TABLES) for name in queries()]
