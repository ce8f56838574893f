"""Rows in and out, with each library."""

import datetime as dt
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import trq

SALES = {"city": ["Oslo", "Lyon", "Oslo", None], "units": [2, 1, 6, 4]}
ALL = 'from input("t")'
MAKERS = {
    "pyarrow": lambda table: table,
    "reader": lambda table: table.to_reader(max_chunksize=1),
    "polars": pl.from_arrow,
    "pandas": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    "duckdb": lambda table: duckdb.connect().from_arrow(table),
    "trq": lambda table: trq.run(ALL, inputs={"t": table}),
}
EVERY_TYPE = pa.table(
    {
        "bool": [True, None],
        "int": pa.array([-3, None], pa.int16()),
        "float": [1.5, None],
        "decimal": [Decimal("12.30"), None],
        "text": ["longer than twelve bytes, é", None],
        "date": [dt.date(2024, 2, 29), None],
        "time": [dt.datetime(2024, 5, 1, 9, 10, 0, 7, tzinfo=dt.UTC), None],
        "list": [["a", None], None],
        "record": [{"x": 1, "y": [2.5]}, None],
    }
)


def rows(result):
    return result.to_arrow().to_pylist()


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_each_library_gives_an_input(make):
    program = 'param least: int; from input("sales") | filter units >= $least'
    result = trq.run(program, inputs={"sales": make(pa.table(SALES))}, params={"least": 2})
    assert pl.DataFrame(result).rows() == [("Oslo", 2), ("Oslo", 6), (None, 4)]


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
@pytest.mark.parametrize("start", [0, 1, 2])
def test_values_of_every_type_come_back_also_from_a_slice(make, start):
    table = EVERY_TYPE.slice(start)
    assert rows(trq.run(ALL, inputs={"t": make(table)})) == table.to_pylist()


@pytest.mark.parametrize(
    "frame",
    [
        pl.DataFrame({"a": pl.Series(["x", None, "y"], dtype=pl.Categorical), "b": [None] * 3}),
        pl.DataFrame({"a": pl.Series(["x", None, "y"], dtype=pl.Enum(["y", "x"])), "b": [None] * 3}),
        pd.DataFrame({"a": pd.Categorical(["x", None, "y"]), "b": [None] * 3}),
    ],
)
def test_categories_are_strings_and_a_column_may_be_all_nulls(frame):
    assert rows(trq.run(ALL, inputs={"t": frame})) == [{"a": a, "b": None} for a in ["x", None, "y"]]


def test_nulls_of_polars_may_be_nested_and_a_column_is_no_table():
    frame = pl.DataFrame({"lists": [[None], []], "records": [{"a": None}, {"a": None}]})
    assert rows(trq.run(ALL, inputs={"t": frame})) == frame.to_dicts()
    with pytest.raises(trq.ProgramError, match="single column"):
        trq.run(ALL, inputs={"t": frame["lists"]})


def test_two_relations_of_one_duckdb_connection_are_joined():
    connection = duckdb.connect()
    inputs = {name: connection.sql("select range as n from range(3000000)") for name in "ab"}
    program = 'let b = from input("b"); from input("a") | join b on n | aggregate count()'
    assert rows(trq.run(program, inputs=inputs)) == [{"count": 3_000_000}]


def test_a_result_is_read_again_and_by_every_library():
    result = trq.run(ALL, inputs={"t": pa.table(SALES)})
    assert len(result) == 4
    for _ in range(2):
        assert pa.table(result).to_pydict() == SALES
        assert result.to_polars().to_dict(as_series=False) == SALES
        assert result.to_pandas()["units"].tolist() == SALES["units"]
        assert duckdb.sql("select sum(units) from result").fetchall() == [(13,)]


def test_pandas_keeps_large_ints_beside_nulls():
    frame = trq.run(ALL, inputs={"t": pa.table({"id": [2**53 + 1, None], "ok": [True, None]})}).to_pandas()
    assert (frame["id"][0], frame["id"].dtype, frame["ok"].dtype) == (2**53 + 1, "Int64", "boolean")


def test_an_empty_result_has_its_fields_and_a_program_with_sinks_has_none(folder):
    assert trq.run("from range(3) | filter n > 5").to_polars().schema == {"n": pl.Int64}
    result = trq.run('from range(2) | into csv("out.csv")')
    assert (folder / "out.csv").read_text() == "n\n0\n1\n"
    assert (result.to_arrow().shape, result.to_polars().shape, repr(result)) == ((0, 0), (0, 0), "(0 rows)")


def test_an_input_is_not_copied():
    values, addresses = pa.array(np.arange(1000)), []

    def note(array):
        addresses.append(array.buffers()[1].address)
        return array

    trq.run(
        ALL + " | map m = note(n)", inputs={"t": pa.table({"n": values})}, functions={"note": (note, ["int"], "int")}
    )
    assert addresses == [values.buffers()[1].address]


def test_an_input_is_read_only_as_far_as_needed():
    def endless():
        while True:
            yield pa.record_batch({"n": range(1000)})

    reader = pa.RecordBatchReader.from_batches(pa.schema({"n": pa.int64()}), endless())
    assert len(trq.run(ALL + " | take 5", inputs={"t": reader})) == 5


def test_explain_and_check_leave_a_reader_unread():
    inputs = {"t": pa.table(SALES).to_reader()}
    assert "units" in trq.check(ALL, inputs=inputs)
    assert "scan" in trq.explain(ALL, inputs=inputs)
    assert len(trq.run(ALL, inputs=inputs)) == 4


def test_an_input_that_fails_stops_the_run():
    def failing():
        yield pa.record_batch({"n": [1]})
        raise OSError("the disk is gone")

    reader = pa.RecordBatchReader.from_batches(pa.schema({"n": pa.int64()}), failing())
    with pytest.raises(trq.RunError, match=r'input "t".*the disk is gone'):
        trq.run(ALL, inputs={"t": reader})


def test_a_result_shows_as_a_table():
    result = trq.run(ALL, inputs={"t": pa.table({"a <b>": ["<i>\n", None], "n": [1, 200]})})
    assert repr(result) == "a <b>    n\n<i>\\n    1\nnull   200\n(2 rows)"
    assert "<th>a &lt;b&gt;</th>" in result._repr_html_() and "<td>&lt;i&gt;\\n</td>" in result._repr_html_()
    assert "2024-05-01T09:10:00.000007Z" in repr(trq.run(ALL, inputs={"t": EVERY_TYPE}))
    assert repr(trq.run("from range(100000)")).endswith("19\n(the first 20 of 100,000 rows)")


def test_no_data_library_is_needed(python):
    outcome = python("""
import sys
sys.modules.update(dict.fromkeys(["pyarrow", "polars", "pandas", "duckdb", "numpy"]))
import trq
same = trq.Function(lambda array: array, ["int"], "int")
inputs = {"t": trq.run("from range(4)")}
result = trq.run('from input("t") | aggregate total = sum(same(n))', inputs=inputs, functions={"same": same})
print(result)
try:
    result.to_arrow()
except trq.Error as error:
    print(error)
""")
    assert (outcome.stderr, outcome.stdout.split("\n")[:3]) == ("", ["total", "    6", "(1 row)"])
    assert "pip install pyarrow" in outcome.stdout


def test_only_a_named_index_of_pandas_is_read():
    frame = pd.DataFrame({"k": ["a", "b", "c"], "n": [1, 2, 3]})
    shapes = [(frame.iloc[[2, 0, 1]], ["k", "n"]), (frame.rename_axis("row"), ["row", "k", "n"])]
    for shaped, names in [*shapes, (frame.set_index("k", drop=False), ["k", "n"])]:
        assert trq.run('from input("t")', inputs={"t": shaped}).to_arrow().column_names == names


@pytest.mark.parametrize(
    ("table", "said"),
    [
        (pl.DataFrame({"odd": pl.Series([1], dtype=pl.Int128)}), "`odd`"),
        (pl.DataFrame({"odd": pl.Series([object()], dtype=pl.Object)}), "`odd`"),
        (pd.DataFrame({"odd": pd.period_range("2024-01", periods=2, freq="M")}), "`odd`"),
        (pa.chunked_array([[{"n": 1}, None]]), "null in place of a row"),
        (pl.LazyFrame({"n": [1]}), "collect"),
    ],
)
def test_what_would_be_misread_is_refused(table, said):
    with pytest.raises(trq.Error, match=said):
        trq.run('from input("t")', inputs={"t": table})
