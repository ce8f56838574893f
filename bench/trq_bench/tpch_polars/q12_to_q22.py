"""TPC-H Q12 to Q22."""

from datetime import date

import polars as pl

from .common import as_float, discounted, during, scan, suppliers_of


def q12(path: str) -> pl.LazyFrame:
    is_high = pl.col("o_orderpriority").is_in(["1-URGENT", "2-HIGH"])
    return (
        scan(path, "lineitem")
        .filter(
            during("l_receiptdate", date(1994, 1, 1), date(1995, 1, 1)),
            pl.col("l_shipmode").is_in(["MAIL", "SHIP"]),
            pl.col("l_shipdate") < pl.col("l_commitdate"),
            pl.col("l_commitdate") < pl.col("l_receiptdate"),
        )
        .join(scan(path, "orders"), left_on="l_orderkey", right_on="o_orderkey")
        .group_by("l_shipmode")
        .agg(high_line_count=is_high.sum(), low_line_count=(~is_high).sum())
        .sort("l_shipmode")
    )


def q13(path: str) -> pl.LazyFrame:
    """Counting before the join leaves it one row for each customer."""
    counts = (
        scan(path, "orders")
        .filter(~pl.col("o_comment").str.contains("special.*requests"))
        .group_by("o_custkey")
        .agg(c_count=pl.len())
    )
    return (
        scan(path, "customer")
        .join(counts, left_on="c_custkey", right_on="o_custkey", how="left")
        .group_by(pl.col("c_count").fill_null(0))
        .agg(custdist=pl.len())
        .sort("custdist", "c_count", descending=True)
    )


def q14(path: str) -> pl.LazyFrame:
    is_promotion = pl.col("p_type").str.starts_with("PROMO")
    return (
        scan(path, "lineitem")
        .filter(during("l_shipdate", date(1995, 9, 1), date(1995, 10, 1)))
        .join(scan(path, "part"), left_on="l_partkey", right_on="p_partkey")
        .select(promoted=discounted().filter(is_promotion).sum(), total=discounted().sum())
        .select(promo_revenue=100 * as_float("promoted") / as_float("total"))
    )


def q15(path: str) -> pl.LazyFrame:
    best = (
        scan(path, "lineitem")
        .filter(during("l_shipdate", date(1996, 1, 1), date(1996, 4, 1)))
        .group_by("l_suppkey")
        .agg(total_revenue=discounted().sum())
        .filter(pl.col("total_revenue") == pl.max("total_revenue"))
    )
    return (
        scan(path, "supplier")
        .join(best, left_on="s_suppkey", right_on="l_suppkey")
        .select("s_suppkey", "s_name", "s_address", "s_phone", "total_revenue")
        .sort("s_suppkey")
    )


def q16(path: str) -> pl.LazyFrame:
    criticised = scan(path, "supplier").filter(pl.col("s_comment").str.contains("Customer.*Complaints"))
    return (
        scan(path, "part")
        .filter(
            pl.col("p_size").is_in([49, 14, 23, 45, 19, 3, 36, 9]),
            pl.col("p_brand") != "Brand#45",
            ~pl.col("p_type").str.starts_with("MEDIUM POLISHED"),
        )
        .join(scan(path, "partsupp"), left_on="p_partkey", right_on="ps_partkey")
        .join(criticised, left_on="ps_suppkey", right_on="s_suppkey", how="anti")
        .group_by("p_brand", "p_type", "p_size")
        .agg(supplier_cnt=pl.n_unique("ps_suppkey"))
        .sort("supplier_cnt", "p_brand", "p_type", "p_size", descending=[True, False, False, False])
    )


def q17(path: str) -> pl.LazyFrame:
    parts = scan(path, "part").filter(pl.col("p_brand") == "Brand#23", pl.col("p_container") == "MED BOX")
    return (
        scan(path, "lineitem")
        .join(parts, left_on="l_partkey", right_on="p_partkey", how="semi")
        .filter(as_float("l_quantity") < 0.2 * as_float("l_quantity").mean().over("l_partkey"))
        .select(total=pl.sum("l_extendedprice"))
        .select(avg_yearly=as_float("total") / 7)
    )


def q18(path: str) -> pl.LazyFrame:
    """The sum that picks an order is also the one to give, so its lines are read once."""
    return (
        scan(path, "lineitem")
        .group_by(o_orderkey="l_orderkey")
        .agg(quantity=pl.sum("l_quantity"))
        .filter(pl.col("quantity") > 300)
        .join(scan(path, "orders"), on="o_orderkey")
        .join(scan(path, "customer"), left_on="o_custkey", right_on="c_custkey")
        .select("c_name", "o_custkey", "o_orderkey", "o_orderdate", "o_totalprice", "quantity")
        .sort("o_totalprice", "o_orderdate", "o_orderkey", descending=[True, False, False])
        .head(100)
    )


def q19(path: str) -> pl.LazyFrame:
    """Each of the three cases is split into its test of the part, made before the join, and its range of quantities."""

    def is_kind(brand: str, containers: list[str], largest: int) -> pl.Expr:
        fits = pl.col("p_container").is_in(containers) & pl.col("p_size").is_between(1, largest)
        return (pl.col("p_brand") == brand) & fits

    small = is_kind("Brand#12", ["SM CASE", "SM BOX", "SM PACK", "SM PKG"], 5)
    medium = is_kind("Brand#23", ["MED BAG", "MED BOX", "MED PKG", "MED PACK"], 10)
    large = is_kind("Brand#34", ["LG CASE", "LG BOX", "LG PACK", "LG PKG"], 15)
    least = pl.when(small).then(1).when(medium).then(10).otherwise(20)
    parts = scan(path, "part").filter(small | medium | large).select("p_partkey", least=least)
    return (
        scan(path, "lineitem")
        .filter(pl.col("l_shipmode").is_in(["AIR", "AIR REG"]), pl.col("l_shipinstruct") == "DELIVER IN PERSON")
        .join(parts, left_on="l_partkey", right_on="p_partkey")
        .filter(pl.col("l_quantity").is_between(pl.col("least"), pl.col("least") + 10))
        .select(revenue=discounted().sum())
    )


def q20(path: str) -> pl.LazyFrame:
    parts = scan(path, "part").filter(pl.col("p_name").str.starts_with("forest"))
    plentiful = (
        scan(path, "lineitem")
        .filter(during("l_shipdate", date(1994, 1, 1), date(1995, 1, 1)))
        .join(parts, left_on="l_partkey", right_on="p_partkey", how="semi")
        .group_by(ps_partkey="l_partkey", ps_suppkey="l_suppkey")
        .agg(shipped=pl.sum("l_quantity"))
        .join(scan(path, "partsupp"), on=["ps_partkey", "ps_suppkey"])
        .filter(2 * pl.col("ps_availqty") > pl.col("shipped"))
    )
    return (
        suppliers_of(path, "CANADA")
        .join(plentiful, left_on="s_suppkey", right_on="ps_suppkey", how="semi")
        .select("s_name", "s_address")
        .sort("s_name")
    )


def q21(path: str) -> pl.LazyFrame:
    """Only the orders in which one of the nation's suppliers was late are searched for other suppliers."""
    is_late = pl.col("l_receiptdate") > pl.col("l_commitdate")
    is_other = pl.col("l_suppkey") != pl.col("s_suppkey")
    finished = scan(path, "orders").filter(pl.col("o_orderstatus") == "F")
    suppliers = suppliers_of(path, "SAUDI ARABIA")
    waits = (
        suppliers.join(scan(path, "lineitem").filter(is_late), left_on="s_suppkey", right_on="l_suppkey")
        .join(finished, left_on="l_orderkey", right_on="o_orderkey", how="semi")
        .group_by("l_orderkey", "s_suppkey", "s_name")
        .agg(lines=pl.len())
    )
    return (
        waits.join(scan(path, "lineitem"), on="l_orderkey")
        .filter(is_other)
        .group_by("l_orderkey", "s_suppkey", "s_name", "lines")
        .agg(is_other_late=is_late.any())
        .filter(~pl.col("is_other_late"))
        .group_by("s_name")
        .agg(numwait=pl.sum("lines"))
        .sort("numwait", "s_name", descending=[True, False])
        .head(100)
    )


def q22(path: str) -> pl.LazyFrame:
    return (
        scan(path, "customer")
        .filter(pl.col("c_acctbal") > 0)
        .with_columns(cntrycode=pl.col("c_phone").str.slice(0, 2))
        .filter(pl.col("cntrycode").is_in(["13", "31", "23", "29", "30", "18", "17"]))
        .filter(as_float("c_acctbal") > as_float("c_acctbal").mean())
        .join(scan(path, "orders"), left_on="c_custkey", right_on="o_custkey", how="anti")
        .group_by("cntrycode")
        .agg(numcust=pl.len(), totacctbal=pl.sum("c_acctbal"))
        .sort("cntrycode")
    )
