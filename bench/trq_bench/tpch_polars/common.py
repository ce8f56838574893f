"""What several queries share."""

from datetime import date

import polars as pl


def scan(path: str, table: str) -> pl.LazyFrame:
    return pl.scan_parquet(f"{path}/{table}.parquet")


def exact(column: str, places: int) -> pl.Expr:
    """Polars rounds a product to the larger scale of its factors, so one of them must have the places of both."""
    return pl.col(column).cast(pl.Decimal(38, places))


def discounted() -> pl.Expr:
    return exact("l_extendedprice", 4) * (1 - pl.col("l_discount"))


def as_float(name: str) -> pl.Expr:
    """SQL divides decimals as floats, where Polars would round the quotient to their scale."""
    return pl.col(name).cast(pl.Float64)


def during(column: str, start: date, end: date) -> pl.Expr:
    return pl.col(column).is_between(start, end, closed="left")


def nations_of(path: str, region: str) -> pl.LazyFrame:
    regions = scan(path, "region").filter(pl.col("r_name") == region)
    return scan(path, "nation").join(regions, left_on="n_regionkey", right_on="r_regionkey", how="semi")


def suppliers_of(path: str, nation: str) -> pl.LazyFrame:
    nations = scan(path, "nation").filter(pl.col("n_name") == nation)
    return scan(path, "supplier").join(nations, left_on="s_nationkey", right_on="n_nationkey", how="semi")
