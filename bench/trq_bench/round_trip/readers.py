"""Reads a file with each engine. Text has no types, so a reader of text is told them, as a user would tell it."""

import json
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet

TEXT_FORMATS = {"csv", "jsonl"}


@dataclass(frozen=True)
class Written:
    path: Path
    format: str
    schema: pa.Schema

    @property
    def delimiter(self) -> str:
        return "\t" if ".tsv" in self.path.suffixes else ","


def run_trq(binary: Path, program: str) -> bytes:
    done = subprocess.run([binary, "run", "--format", "arrow", "-e", program], capture_output=True, check=False)
    if done.returncode != 0:
        raise RuntimeError(done.stderr.decode())
    return done.stdout


def trq_type(kind: Any) -> str:
    if isinstance(kind, pa.StructType | pa.Schema):
        return "{" + ", ".join(f"`{field.name}`: {trq_type(field.type)}" for field in kind) + "}"
    if pa.types.is_list(kind):
        return f"[{trq_type(kind.value_type)}]"
    if pa.types.is_decimal(kind):
        return f"decimal({kind.precision}, {kind.scale})"
    names = {"int64": "int", "double": "float", "date32": "date"}
    plain = str(kind).partition("[")[0]
    return names.get(plain, plain)


def with_trq(binary: Path, file: Written, *, infers: bool) -> pa.Table:
    schema = "" if infers or file.format not in TEXT_FORMATS else f", schema: {trq_type(file.schema)}"
    return pa.ipc.open_stream(run_trq(binary, f"from {file.format}({json.dumps(str(file.path))}{schema})")).read_all()


def with_duckdb(file: Written) -> pa.Table:
    database = duckdb.connect()
    database.execute("set TimeZone = 'UTC'")
    typed = database.from_arrow(file.schema.empty_table())
    types = {field.name: str(kind) for field, kind in zip(file.schema, typed.types, strict=True)}
    arguments: list[Any] = [str(file.path)]
    if file.format == "csv":
        # DuckDB's own text for lists and records is not JSON.
        arguments += [file.delimiter, [str("VARCHAR" if is_nested(it.type) else types[it.name]) for it in file.schema]]
        reader = """read_csv(?, delim = ?, types = ?, header = true, quote = '"', allow_quoted_nulls = false)"""
    elif file.format == "jsonl":
        arguments += [types]
        reader = "read_json(?, columns = ?, format = 'newline_delimited')"
    else:
        reader = "read_parquet(?)"
    return restored(pa.table(database.sql(f"from {reader}", params=arguments)), file.schema)


def with_pyarrow(file: Written) -> pa.Table:
    if file.format == "parquet":
        return pyarrow.parquet.read_table(file.path)
    if file.format == "arrow":
        return pa.ipc.open_file(file.path).read_all()
    if file.format == "jsonl":
        schema = pa.schema([field.with_type(as_in_json(field.type)) for field in file.schema])
        options = pyarrow.json.ParseOptions(explicit_schema=schema)
        return restored(pyarrow.json.read_json(file.path, parse_options=options), file.schema)
    types = {
        it.name: pa.string() if is_nested(it.type) or pa.types.is_duration(it.type) else it.type for it in file.schema
    }
    parse = pyarrow.csv.ParseOptions(delimiter=file.delimiter, newlines_in_values=True, ignore_empty_lines=False)
    convert = pyarrow.csv.ConvertOptions(
        column_types=types, null_values=[""], strings_can_be_null=True, quoted_strings_can_be_null=False
    )
    return restored(pyarrow.csv.read_csv(file.path, parse_options=parse, convert_options=convert), file.schema)


def is_nested(kind: pa.DataType) -> bool:
    return bool(pa.types.is_nested(kind))


def as_in_json(kind: Any) -> Any:
    """pyarrow's JSON reader has no dates and no durations."""
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(as_in_json(field.type)) for field in kind])
    return pa.string() if pa.types.is_date(kind) or pa.types.is_duration(kind) else kind


def restored(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """Converts the columns that an engine could read only as text, or holds in a type of its own."""
    for position, (found, wanted) in enumerate(zip(table.schema, schema, strict=True)):
        if found.type != wanted.type and (is_nested(wanted.type) or pa.types.is_temporal(wanted.type)):
            values = [restored_value(value, wanted.type) for value in table.column(position).to_pylist()]
            table = table.set_column(position, found.name, pa.array(values, wanted.type))
    return table


def restored_value(value: Any, kind: Any) -> Any:
    if isinstance(value, str) and is_nested(kind):
        value = json.loads(value)
    conversions: list[tuple[bool, Callable[[], Any]]] = [
        (isinstance(value, dict), lambda: {it.name: restored_value(value[it.name], it.type) for it in kind}),
        (isinstance(value, pa.MonthDayNano), lambda: timedelta(value.days, 0, value.nanoseconds // 1000)),
        (isinstance(value, str) and pa.types.is_date(kind), lambda: date.fromisoformat(value)),
        (isinstance(value, str) and pa.types.is_duration(kind), lambda: int(Decimal(value.removesuffix("s")) * 10**6)),
    ]
    return next((convert() for applies, convert in conversions if applies), value)
