"""The TPC-H queries for Polars. Each gives the rows of its SQL in bench/tpch, in both of Polars's engines.

Each filters before it joins, and joins the smallest inputs first. A join that only filters is a semi or an anti join.
"""

from collections.abc import Callable
from functools import partial

import polars as pl

from .q1_to_q11 import q1, q2, q3, q4, q5, q6, q7, q8, q9, q10, q11
from .q12_to_q22 import q12, q13, q14, q15, q16, q17, q18, q19, q20, q21, q22


def query(number: int, scale: float) -> Callable[[str], pl.LazyFrame]:
    """A function of the tables' directory."""
    queries: list[Callable[[str], pl.LazyFrame]] = [
        *(q1, q2, q3, q4, q5, q6, q7, q8, q9, q10, partial(q11, scale)),
        *(q12, q13, q14, q15, q16, q17, q18, q19, q20, q21, q22),
    ]
    return queries[number - 1]
