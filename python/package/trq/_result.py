"""The rows that a call gives."""

import html
import importlib
from typing import TYPE_CHECKING, Any

from . import _native
from ._errors import MissingLibraryError

if TYPE_CHECKING:
    import pandas
    import polars
    import pyarrow

SHOWN_ROWS = 20
SHOWN_CHARACTERS = 60


class Result:
    """Rows in memory, as Arrow arrays. Any library that takes `__arrow_c_stream__` reads them, as often as it likes."""

    __module__ = "trq"

    def __init__(self, rows: _native.Rows) -> None:
        self._rows = rows

    @property
    def txid(self) -> int:
        """The number of the batch, from 1, for rows that `trq.stream` has given. Otherwise it is 0."""
        return self._rows.txid

    def __len__(self) -> int:
        return len(self._rows)

    def __arrow_c_stream__(self, requested_schema: object | None = None) -> object:
        return self._rows.export()

    def to_arrow(self) -> "pyarrow.Table":
        return library("pyarrow", "to_arrow").table(self)

    def to_polars(self) -> "polars.DataFrame":
        frame: polars.DataFrame = library("polars", "to_polars").DataFrame(self)
        return frame

    def to_pandas(self) -> "pandas.DataFrame":
        """A column of ints or bools that has nulls gets pandas' nullable type, since floats would round large ints."""
        pandas, pyarrow = library("pandas", "to_pandas"), library("pyarrow", "to_pandas")
        table = self.to_arrow()
        frame = table.to_pandas(integer_object_nulls=True)
        nullable = {pyarrow.int64(): pandas.Int64Dtype(), pyarrow.bool_(): pandas.BooleanDtype()}
        for name, column in zip(table.column_names, table.columns, strict=True):
            if column.null_count and column.type in nullable:
                frame[name] = column.to_pandas(types_mapper=nullable.get)
        return frame

    def __repr__(self) -> str:
        lines = self._shown_cells()
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        aligners = [str.rjust if is_number else str.ljust for is_number in self._rows.are_numbers()]
        table = [
            "  ".join(align(cell, width) for cell, width, align in zip(line, widths, aligners, strict=True)).rstrip()
            for line in lines
            if line
        ]
        return "\n".join([*table, f"({self._summary()})"])

    def _repr_html_(self) -> str:
        def row(cells: list[str], tag: str) -> str:
            return f"<tr>{''.join(f'<{tag}>{html.escape(cell)}</{tag}>' for cell in cells)}</tr>"

        names, *lines = self._shown_cells()
        body = "".join(row(line, "td") for line in lines)
        return f"<table><thead>{row(names, 'th')}</thead><tbody>{body}</tbody></table><p>{self._summary()}</p>"

    def _shown_cells(self) -> list[list[str]]:
        """The names, and then the first rows."""
        return [list(map(shown, self._rows.names())), *(list(map(shown, line)) for line in self._rows.head(SHOWN_ROWS))]

    def _summary(self) -> str:
        count = "1 row" if len(self) == 1 else f"{len(self):,} rows"
        return f"the first {SHOWN_ROWS} of {count}" if len(self) > SHOWN_ROWS else count


def shown(cell: str | None) -> str:
    if cell is None:
        return "null"
    if len(cell) > SHOWN_CHARACTERS:
        cell = cell[: SHOWN_CHARACTERS - 1] + "…"
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in cell)


def library(name: str, method: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise MissingLibraryError(f"error: `{method}` needs {name}: pip install {name}") from error
