"""Checks the arguments that all calls share, and turns values into the text that the command would be given."""

import datetime
import math
import numbers
import os
import sys
from collections.abc import Mapping
from decimal import Decimal
from typing import Any, NamedTuple, Protocol, TypeVar

from ._errors import ArgumentError
from ._functions import Declaration, NativeFunction, to_native

T = TypeVar("T")

Program = str | os.PathLike[str]

MAX_COUNT = 2**63
ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": "\\r"})


class ArrowStream(Protocol):
    def __arrow_c_stream__(self) -> object: ...


class Input(NamedTuple):
    name: str
    table: ArrowStream
    is_read_first: bool


class Request(NamedTuple):
    program: Program
    inputs: list[Input]
    params: list[tuple[str, str]]
    functions: list[NativeFunction]
    threads: int | None
    memory_limit: int | None


def request(
    program: Program,
    inputs: Mapping[str, ArrowStream] | None,
    params: Mapping[str, object] | None,
    functions: Mapping[str, Declaration] | None,
    threads: int | None = None,
    memory_limit: int | None = None,
) -> Request:
    if not isinstance(program, str | os.PathLike):
        raise ArgumentError(f"a program is text or a pathlib.Path, and not {type(program).__name__}")
    if isinstance(program, str) and program.endswith(".trq") and len(program.split()) == 1:
        raise ArgumentError(f"a string is the program itself; for a file, write pathlib.Path({program!r})")
    return Request(
        utf8(program, "the program") if isinstance(program, str) else program,
        to_inputs(items("inputs", inputs)),
        [(name, to_text(value, f"the param `{name}`")) for name, value in items("params", params)],
        [to_native(name, declared) for name, declared in items("functions", functions)],
        positive("threads", threads),
        positive("memory_limit", memory_limit),
    )


def to_inputs(tables: list[tuple[str, ArrowStream]]) -> list[Input]:
    for name, table in tables:
        check_table(name, table)
    # A connection of DuckDB has only one result open at a time.
    relations = [name for name, table in tables if "duckdb" in type(table).__module__]
    return [Input(name, without_index(table), is_read_first=name in relations[:-1]) for name, table in tables]


def is_of(table: object, library: str, kind: str) -> bool:
    """It imports nothing: no table is of a library that is not loaded."""
    return isinstance(table, getattr(sys.modules.get(library), kind, ()))


def check_table(name: str, table: Any) -> None:
    if not hasattr(table, "__arrow_c_stream__"):
        is_lazy = is_of(table, "polars", "LazyFrame")
        hint = "call its collect()" if is_lazy else "give a table of pyarrow, Polars, pandas or DuckDB"
        raise ArgumentError(f"the input {name!r} is a {type(table).__name__}, which has no __arrow_c_stream__; {hint}")
    if is_of(table, "polars", "DataFrame"):
        # Polars would export their addresses.
        for column, kind in table.schema.items():
            if kind == sys.modules["polars"].Object:
                raise ArgumentError(f"in the input {name!r}, `{column}` holds Python objects; convert it or drop it")


def without_index(table: Any) -> Any:
    """The named parts of pandas' index become columns. pandas would export an index unless it happens to be a range."""
    if not is_of(table, "pandas", "DataFrame"):
        return table
    if named := [name for name in table.index.names if name is not None and name not in table.columns]:
        table = table.reset_index(level=named)
    return table if is_of(table.index, "pandas", "RangeIndex") else table.reset_index(drop=True)


def items(argument: str, named: Mapping[str, T] | None) -> list[tuple[str, T]]:
    if named is None:
        return []
    if not isinstance(named, Mapping) or not all(isinstance(name, str) for name in named):
        raise ArgumentError(f'`{argument}` takes a dict with names as its keys, as in {argument}={{"name": …}}')
    return [(utf8(name, f"a name in `{argument}`"), value) for name, value in named.items()]


def positive(argument: str, count: int | None) -> int | None:
    if count is not None and not (isinstance(count, numbers.Integral) and 0 < count < MAX_COUNT):
        raise ArgumentError(f"`{argument}` must be a positive int, and not {count!r}")
    return count


def utf8(text: str, what: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise ArgumentError(f"{what} is not valid text: {error.reason}") from None
    return text


def to_text(value: object, what: str) -> str:
    """As after `--param NAME=`. The program's declaration gives it its type."""
    if is_of(value, "numpy", "datetime64") or is_of(value, "numpy", "timedelta64"):
        raise ArgumentError(f"{what} cannot be a {type(value).__name__} of NumPy; give a datetime or a timedelta")
    if is_of(value, "numpy", "bool_"):
        value = bool(value)
    match value:
        case str():
            return utf8(value, what)
        case os.PathLike():
            return utf8(os.fsdecode(value), what)
        case bool():
            return "true" if value else "false"
        case datetime.date():
            return value.isoformat()
        case datetime.timedelta():
            seconds, micros = divmod(abs(value) // datetime.timedelta(microseconds=1), 10**6)
            return f"{'-' if value < datetime.timedelta() else ''}{seconds}.{micros:06}s"
        case numbers.Integral():
            return str(int(value))
        case numbers.Real():
            return repr(float(value))
        case Decimal():
            return f"{value:f}"
        case list() | tuple():
            return f"[{', '.join(to_literal(element, what) for element in value)}]"
        case Mapping() if all(isinstance(name, str) and "`" not in name for name in value):
            fields = (f"`{name}`: {to_literal(part, what)}" for name, part in value.items())
            return f"{{{', '.join(fields)}}}"
    raise ArgumentError(f"{what} cannot be {'None' if value is None else f'a {type(value).__name__}'}")


def to_literal(value: object, what: str) -> str:
    """As in a program, which is how the parts of a list or a record are written."""
    if value is None:
        return "null"
    text = to_text(value, what)
    if isinstance(value, str | os.PathLike | datetime.date):
        return f'"{text.translate(ESCAPES)}"'
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{text}")'
    return text
