"""TPC-H Q1 to Q11."""

from datetime import date
from decimal import Decimal

import polars as pl

from .common import as_float, discounted, during, exact, nations_of, scan, suppliers_of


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


def q2(path: str) -> pl.LazyFrame:
    parts = scan(path, "part").filter(pl.col("p_size") == 15, pl.col("p_type").str.ends_with("BRASS"))
    suppliers = scan(path, "supplier").join(nations_of(path, "EUROPE"), left_on="s_nationkey", right_on="n_nationkey")
    return (
        parts.join(scan(path, "partsupp"), left_on="p_partkey", right_on="ps_partkey")
        .join(suppliers, left_on="ps_suppkey", right_on="s_suppkey")
        .filter(pl.col("ps_supplycost") == pl.min("ps_supplycost").over("p_partkey"))
        .select("s_acctbal", "s_name", "n_name", "p_partkey", "p_mfgr", "s_address", "s_phone", "s_comment")
        .sort("s_acctbal", "n_name", "s_name", "p_partkey", descending=[True, False, False, False])
        .head(100)
    )


def q3(path: str) -> pl.LazyFrame:
    day = date(1995, 3, 15)
    return (
        scan(path, "customer")
        .filter(pl.col("c_mktsegment") == "BUILDING")
        .join(scan(path, "orders").filter(pl.col("o_orderdate") < day), left_on="c_custkey", right_on="o_custkey")
        .join(scan(path, "lineitem").filter(pl.col("l_shipdate") > day), left_on="o_orderkey", right_on="l_orderkey")
        .group_by("o_orderkey", "o_orderdate", "o_shippriority")
        .agg(revenue=discounted().sum())
        .select("o_orderkey", "revenue", "o_orderdate", "o_shippriority")
        .sort("revenue", "o_orderdate", "o_orderkey", descending=[True, False, False])
        .head(10)
    )


def q4(path: str) -> pl.LazyFrame:
    late = scan(path, "lineitem").filter(pl.col("l_commitdate") < pl.col("l_receiptdate"))
    return (
        scan(path, "orders")
        .filter(during("o_orderdate", date(1993, 7, 1), date(1993, 10, 1)))
        .join(late, left_on="o_orderkey", right_on="l_orderkey", how="semi")
        .group_by("o_orderpriority")
        .agg(order_count=pl.len())
        .sort("o_orderpriority")
    )


def q5(path: str) -> pl.LazyFrame:
    orders = scan(path, "orders").filter(during("o_orderdate", date(1994, 1, 1), date(1995, 1, 1)))
    return (
        nations_of(path, "ASIA")
        .join(scan(path, "customer"), left_on="n_nationkey", right_on="c_nationkey")
        .join(orders, left_on="c_custkey", right_on="o_custkey")
        .join(scan(path, "lineitem"), left_on="o_orderkey", right_on="l_orderkey")
        .join(
            scan(path, "supplier"),
            left_on=["l_suppkey", "n_nationkey"],
            right_on=["s_suppkey", "s_nationkey"],
            how="semi",
        )
        .group_by("n_name")
        .agg(revenue=discounted().sum())
        .sort("revenue", descending=True)
    )


def q6(path: str) -> pl.LazyFrame:
    return (
        scan(path, "lineitem")
        .filter(
            during("l_shipdate", date(1994, 1, 1), date(1995, 1, 1)),
            pl.col("l_discount").is_between(Decimal("0.05"), Decimal("0.07")),
            pl.col("l_quantity") < 24,
        )
        .select(revenue=(exact("l_extendedprice", 4) * pl.col("l_discount")).sum())
    )


def q7(path: str) -> pl.LazyFrame:
    nations = scan(path, "nation").filter(pl.col("n_name").is_in(["FRANCE", "GERMANY"]))
    suppliers = scan(path, "supplier").join(nations, left_on="s_nationkey", right_on="n_nationkey")
    customers = scan(path, "customer").join(nations, left_on="c_nationkey", right_on="n_nationkey")
    orders = scan(path, "orders").join(customers, left_on="o_custkey", right_on="c_custkey")
    return (
        scan(path, "lineitem")
        .filter(during("l_shipdate", date(1995, 1, 1), date(1997, 1, 1)))
        .join(suppliers.select("s_suppkey", supp_nation="n_name"), left_on="l_suppkey", right_on="s_suppkey")
        .join(orders.select("o_orderkey", cust_nation="n_name"), left_on="l_orderkey", right_on="o_orderkey")
        .filter(pl.col("supp_nation") != pl.col("cust_nation"))
        .group_by("supp_nation", "cust_nation", l_year=pl.col("l_shipdate").dt.year())
        .agg(revenue=discounted().sum())
        .sort("supp_nation", "cust_nation", "l_year")
    )


def q8(path: str) -> pl.LazyFrame:
    parts = scan(path, "part").filter(pl.col("p_type") == "ECONOMY ANODIZED STEEL")
    orders = scan(path, "orders").filter(during("o_orderdate", date(1995, 1, 1), date(1997, 1, 1)))
    nations = nations_of(path, "AMERICA")
    customers = scan(path, "customer").join(nations, left_on="c_nationkey", right_on="n_nationkey", how="semi")
    return (
        scan(path, "lineitem")
        .join(parts, left_on="l_partkey", right_on="p_partkey", how="semi")
        .join(orders, left_on="l_orderkey", right_on="o_orderkey")
        .join(customers, left_on="o_custkey", right_on="c_custkey", how="semi")
        .join(scan(path, "supplier"), left_on="l_suppkey", right_on="s_suppkey")
        .join(scan(path, "nation"), left_on="s_nationkey", right_on="n_nationkey")
        .group_by(o_year=pl.col("o_orderdate").dt.year())
        .agg(brazil=pl.when(pl.col("n_name") == "BRAZIL").then(discounted()).sum(), total=discounted().sum())
        .select("o_year", mkt_share=as_float("brazil") / as_float("total"))
        .sort("o_year")
    )


def q9(path: str) -> pl.LazyFrame:
    parts = scan(path, "part").filter(pl.col("p_name").str.contains("green", literal=True))
    suppliers = scan(path, "supplier").join(scan(path, "nation"), left_on="s_nationkey", right_on="n_nationkey")
    offers = (
        scan(path, "partsupp")
        .join(parts, left_on="ps_partkey", right_on="p_partkey", how="semi")
        .join(suppliers, left_on="ps_suppkey", right_on="s_suppkey")
    )
    return (
        scan(path, "lineitem")
        .join(offers, left_on=["l_partkey", "l_suppkey"], right_on=["ps_partkey", "ps_suppkey"])
        .join(scan(path, "orders"), left_on="l_orderkey", right_on="o_orderkey")
        .group_by(nation="n_name", o_year=pl.col("o_orderdate").dt.year())
        .agg(sum_profit=(discounted() - exact("ps_supplycost", 4) * pl.col("l_quantity")).sum())
        .sort("nation", "o_year", descending=[False, True])
    )


def q10(path: str) -> pl.LazyFrame:
    """A customer's key decides its other fields, so they are fetched only for the top 20."""
    orders = scan(path, "orders").filter(during("o_orderdate", date(1993, 10, 1), date(1994, 1, 1)))
    return (
        scan(path, "lineitem")
        .filter(pl.col("l_returnflag") == "R")
        .join(orders, left_on="l_orderkey", right_on="o_orderkey")
        .group_by(c_custkey="o_custkey")
        .agg(revenue=discounted().sum())
        .top_k(20, by=["revenue", "c_custkey"], reverse=[False, True])
        .join(scan(path, "customer"), on="c_custkey")
        .join(scan(path, "nation"), left_on="c_nationkey", right_on="n_nationkey")
        .select("c_custkey", "c_name", "revenue", "c_acctbal", "n_name", "c_address", "c_phone", "c_comment")
        .sort("revenue", "c_custkey", descending=[True, False])
    )


def q11(scale: float, path: str) -> pl.LazyFrame:
    return (
        scan(path, "partsupp")
        .join(suppliers_of(path, "GERMANY"), left_on="ps_suppkey", right_on="s_suppkey", how="semi")
        .group_by("ps_partkey")
        .agg(value=(pl.col("ps_supplycost") * pl.col("ps_availqty")).sum())
        .filter(as_float("value") > as_float("value").sum() * (0.0001 / scale))
        .sort("value", "ps_partkey", descending=[True, False])
    )
