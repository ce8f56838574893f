"""Functions written in Python."""

import datetime
import traceback
from decimal import Decimal

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import trq


def values(expression, **functions):
    return trq.run(f"from range(4) | map x = {expression}", functions=functions).to_arrow()["x"].to_pylist()


@pytest.mark.parametrize(
    "double",
    [
        lambda n: pc.multiply(n, 2),
        lambda n: pa.chunked_array([pc.multiply(n[:1], 2), pc.multiply(n[1:], 2)]),
        lambda n: pl.Series(n) * 2,
        lambda n: n.to_pandas() * 2,
        lambda n: np.asarray(n) * 2,
        lambda n: [2 * it for it in n.to_pylist()],
    ],
)
def test_a_function_may_give_any_kind_of_array(double):
    assert values("double(n)", double=trq.Function(double, ["int"], "int")) == [0, 2, 4, 6]


def test_types_are_names_or_arrow_types():
    words = trq.Function(
        lambda text, n: [[t] * k for t, k in zip(text.tolist(), n.tolist(), strict=True)],
        ["string", pa.int8()],
        "[string]",
    )
    assert values('words("a", n)', words=words) == [[], ["a"], ["a", "a"], ["a", "a", "a"]]


def test_a_function_gets_no_null_and_no_row_that_a_guard_rules_out():
    def share(n):
        assert n.null_count == 0
        return pc.divide(6, n)

    functions = {"share": (share, ["int"], "int")}
    assert values("share(if n > 0 then n else null)", **functions) == [None, 6, 3, 2]
    assert values("if n > 0 then share(n) else 0", **functions) == [0, 6, 3, 2]
    assert len(trq.run("from range(1000) | filter n > 0 | each x = share(n) | filter x > 1", functions=functions)) == 3


@pytest.mark.parametrize("call", ["broken(n)", "try(broken(n))", "try(broken(1))"])
def test_an_exception_stops_the_run_and_keeps_its_traceback(call, folder):
    calls = []

    def broken(n):
        calls.append(len(n))
        raise KeyError("no such rate")

    program = f'checkpoint sqlite("db"); from range(100000) | each x = {call} | into csv("out.csv")'
    with pytest.raises(trq.RunError, match="`broken` raised KeyError: 'no such rate'") as raised:
        trq.run(program, functions={"broken": (broken, ["int"], "int")}, threads=1)
    assert traceback.extract_tb(raised.value.__cause__.__traceback__)[-1].name == "broken"
    assert len(calls) == 1
    assert not (folder / "out.csv").exists() or (folder / "out.csv").read_text() in ("", "n,x\n")


@pytest.mark.parametrize(
    ("compute", "message"),
    [
        (lambda n: n[:1], "length 1 for 4 rows"),
        (lambda n: n.cast(pa.string()), "must give Int64"),
        (lambda n: None, "not NoneType"),
        (lambda n: [1.5] * len(n), "truncated"),
    ],
)
def test_a_wrong_result_is_an_error(compute, message):
    with pytest.raises(trq.RunError, match=message):
        values("f(n)", f=(compute, ["int"], "int"))


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        (abs, "declare the function `f` with its types"),
        ((abs, "int", "int"), "declare the function `f` with its types"),
        ((abs, ["integer"], "int"), "`integer` is not a type"),
        ((abs, [pa.float32()], "int"), "cannot register `f`"),
        ((abs, ["string"], "int"), "string"),
    ],
)
def test_a_wrong_declaration_or_call_is_a_wrong_program(declared, message):
    with pytest.raises(trq.ProgramError, match=message):
        values("f(n)", f=declared)


def test_a_function_may_run_a_program():
    def total(n):
        return [trq.run(f"from range({it + 1}) | aggregate s = sum(n)").to_arrow()["s"][0].as_py() for it in n.tolist()]

    assert values("total(n)", total=(total, ["int"], "int")) == [0, 1, 3, 6]


@pytest.mark.parametrize(
    ("value", "declared"),
    [(1.5, "int"), (5, "timestamp"), (5, "bool"), ("5", "int"), (0.125, "decimal(9, 2)"), ([2], "[bool]"),
     ({"a": 1, "b": 2}, "{a: int}"), (datetime.datetime(2024, 1, 1, 12), "date"), (Decimal("0.125"), "decimal(9, 2)")],
)  # fmt: skip
def test_a_list_of_other_values_than_the_declared_is_refused(value, declared):
    with pytest.raises(trq.RunError, match="`f`"):
        values("f(n)", f=(lambda n: [value] * len(n), ["int"], declared))


@pytest.mark.parametrize(
    ("value", "declared"),
    [(2.0, "int"), (5, "float"), (5, "decimal(9, 2)"), (None, "date"), ([], "[bool]"),
     ({"b": "x", "a": 1}, "{a: int, b: string}"),
     (datetime.datetime(2024, 1, 1, tzinfo=datetime.timezone.utc), "timestamp"), (datetime.timedelta(1), "duration")],
)  # fmt: skip
def test_a_list_of_values_that_fit_is_taken(value, declared):
    assert values("f(n)", f=(lambda n: [value] * len(n), ["int"], declared)) == [value] * 4
