"""Queries that look at other rows, on 10 million payments of 100,000 accounts.

Each ends in a sum that depends on every row's result, so no engine can skip work, and none is timed writing rows.
"""

from dataclasses import replace

import polars as pl
from datafusion import SessionContext

from .datasets import Payments
from .engines import TRQ
from .measure import Entrant, Settings, race
from .report import table
from .workloads import Workload

ALL = "analysis"
ROWS = 10_000_000
TABLES = ["payments", "rates", "bands", "refunds"]
VIEWS = ", ".join(f"{name} AS NOT MATERIALIZED (FROM read_parquet($path || '/{name}.parquet'))" for name in TABLES)


def scan(path: str, name: str = "payments") -> pl.LazyFrame:
    return pl.scan_parquet(f"{path}/{name}.parquet")


def checksum(frame: pl.LazyFrame, value: pl.Expr) -> pl.LazyFrame:
    return frame.with_columns(x=value).select(pl.len(), total=(pl.col("x") * (pl.col("id") % 7)).sum().cast(pl.Float64))


def register(context: SessionContext, path: str) -> None:
    for name in TABLES:
        context.register_parquet(name, f"{path}/{name}.parquet")


def rank(path: str) -> pl.LazyFrame:
    return checksum(scan(path), pl.col("amount").rank("min", descending=True).over("account"))


def running_sum(path: str) -> pl.LazyFrame:
    return checksum(scan(path), pl.col("amount").cum_sum().over("account", order_by="paid_at"))


def running_sum_of_all(path: str) -> pl.LazyFrame:
    return checksum(scan(path).sort("paid_at"), pl.col("amount").cum_sum() % 1000)


def moving_average(path: str) -> pl.LazyFrame:
    return checksum(scan(path), pl.col("amount").rolling_mean_by("paid_at", "1h", closed="both").over("account"))


def share(path: str) -> pl.LazyFrame:
    return checksum(scan(path), pl.col("amount") / pl.col("amount").sum().over("account"))


def asof_join(path: str) -> pl.LazyFrame:
    """Polars needs both sides in order of time, which the files are."""
    rates = scan(path, "rates")
    joined = scan(path).join_asof(rates, left_on="paid_at", right_on="set_at", by="account", check_sortedness=False)
    return checksum(joined, pl.col("rate"))


def band_join(path: str) -> pl.LazyFrame:
    address = pl.col("address")
    joined = scan(path).join_where(scan(path, "bands"), pl.col("low") <= address, address < pl.col("high"))
    return checksum(joined, pl.col("region"))


def anti_join(path: str) -> pl.LazyFrame:
    return checksum(scan(path).join(scan(path, "refunds"), on="id", how="anti"), pl.col("amount"))


def over(window: str) -> str:
    return f"SELECT id, {window} AS x FROM payments"


QUERIES = {
    "rank": (
        "group_by account | running x = rank() by amount desc",
        over("rank() OVER (PARTITION BY account ORDER BY amount DESC)"),
        rank,
    ),
    "running-sum": (
        "group_by account | running x = sum(amount) by paid_at",
        over("sum(amount) OVER (PARTITION BY account ORDER BY paid_at ROWS UNBOUNDED PRECEDING)"),
        running_sum,
    ),
    "running-sum-of-all": (
        "running x = sum(amount) % 1000 by paid_at",
        over("sum(amount) OVER (ORDER BY paid_at ROWS UNBOUNDED PRECEDING) % 1000"),
        running_sum_of_all,
    ),
    "moving-average": (
        "group_by account | running x = avg(amount) by paid_at, last: 1h",
        over("avg(amount) OVER (PARTITION BY account ORDER BY paid_at RANGE INTERVAL '1 hour' PRECEDING)"),
        moving_average,
    ),
    "share": (
        "group_by account | annotate x = amount / sum(amount)",
        over("amount::DOUBLE / sum(amount) OVER (PARTITION BY account)"),
        share,
    ),
    "asof-join": (
        "asof_join (from parquet($path + '/rates.parquet')) on account where paid_at >= set_at | each x = rate",
        """SELECT id, rate AS x FROM payments
            ASOF LEFT JOIN rates ON payments.account = rates.account AND paid_at >= set_at""",
        asof_join,
    ),
    "band-join": (
        "join (from parquet($path + '/bands.parquet')) where low <= address and address < high | each x = region",
        "SELECT id, region AS x FROM payments JOIN bands ON low <= address AND address < high",
        band_join,
    ),
    "anti-join": (
        "anti_join (from parquet($path + '/refunds.parquet')) on id | each x = amount",
        "SELECT id, amount AS x FROM payments WHERE NOT EXISTS (SELECT 1 FROM refunds WHERE refunds.id = payments.id)",
        anti_join,
    ),
}
BEYOND_DATAFUSION = ["asof-join", "band-join"]


def workload(name: str) -> Workload:
    steps, rows, polars = QUERIES[name]
    sql = f"SELECT count(*) AS n, sum(x * (id % 7))::DOUBLE AS total FROM ({rows})"
    return Workload(
        name=name,
        dataset=Payments(ROWS),
        trq=f"""param path; from parquet($path + '/payments.parquet') | {steps}
            | aggregate count(), total = float(sum(x * (id % 7)))""",
        duckdb=f"WITH {VIEWS} {sql}",
        datafusion_table=register,
        datafusion=sql,
        polars=polars,
        left_out=("datafusion",) if name in BEYOND_DATAFUSION else (),
    )


WORKLOADS = {name: workload(name) for name in QUERIES}


def analysis_growth(settings: Settings) -> str:
    rows, trq = [], Entrant(TRQ, settings.threads)
    for name, large in WORKLOADS.items():
        small_seconds = race(settings, replace(large, dataset=Payments(ROWS // 10)), [trq])[trq]
        seconds = race(settings, large, [trq])[trq]
        rows.append([name, f"{small_seconds:.3f} s", f"{seconds:.3f} s", f"{seconds / small_seconds:.1f}"])
    return table(["workload", f"{ROWS // 10:,} rows", f"{ROWS:,} rows", "ratio"], rows)
