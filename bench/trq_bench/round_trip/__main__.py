"""The command line. It prints each difference, and exits with status 1 if one is not known."""

import argparse
import json
import sys
import tempfile
from collections.abc import Callable, Iterator
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from ..binary import build_trq
from . import cases
from .readers import TEXT_FORMATS, Written, run_trq, with_duckdb, with_pyarrow, with_trq

ENDINGS = {
    "csv": ["csv", "tsv", "csv.gz", "csv.zst"],
    "jsonl": ["jsonl", "jsonl.gz", "jsonl.zst"],
    "parquet": ["parquet"],
    "arrow": ["arrow"],
}

# By reader, format and case: what that reader cannot take from any file in the spelling that trq documents.
KNOWN = {
    ("pyarrow", "jsonl", "float, not finite"): 'it refuses "NaN" among numbers, which JSON has no other way to spell',
    ("pyarrow", "jsonl", "decimal, 38 digits"): "it refuses a whole number beyond 64 bits",
    ("pyarrow", "jsonl", "no rows"): "it refuses an empty file",
    ("trq, with no schema", "jsonl", "no rows"): "an empty file names no fields",
    **{
        (reader, "csv", "name like a directive"): "it takes a header of `sep=;` alone for a spreadsheet's directive"
        for reader in ["trq", "trq, with no schema"]
    },
    **{
        (reader, "csv", "padded name"): "it trims the names in a header"
        for reader in ["trq", "trq, with no schema", "DuckDB"]
    },
}


def comparable(value: Any) -> str:
    """Tells -0.0 from 0.0 and 1 from 1.0, and takes NaN for itself."""
    return value.isoformat() if isinstance(value, datetime) else repr(value)


def difference(expected: pa.Table, read: Callable[[], pa.Table]) -> str | None:
    try:
        found = read()
    except Exception as error:
        return str(error).strip()[:300]
    if (found.column_names, len(found)) != (expected.column_names, len(expected)):
        names = [name for name in found.column_names if name not in expected.column_names]
        return f"{len(found)} rows for {len(expected)}, and the strange names {names}"
    for ours, theirs in zip(expected.columns, found.columns, strict=True):
        for written, got in zip(ours.to_pylist(), theirs.to_pylist(), strict=True):
            if comparable(written) != comparable(got):
                return f"{comparable(written)[:100]} became {comparable(got)[:100]}"
    return None


def readers(binary: Path, case: str, file: Written) -> Iterator[tuple[str, Callable[[], pa.Table]]]:
    yield "trq", partial(with_trq, binary, file, infers=False)
    if file.format in TEXT_FORMATS and case not in cases.NEVER_INFERRED:
        yield "trq, with no schema", partial(with_trq, binary, file, infers=True)
    yield "pyarrow", partial(with_pyarrow, file)
    # DuckDB opens Arrow files only with an extension that it would have to download.
    if file.format != "arrow":
        yield "DuckDB", partial(with_duckdb, file)


def write_all(binary: Path, table: pa.Table, directory: Path) -> list[Written]:
    source = directory / "source.arrow"
    with pa.ipc.new_file(str(source), table.schema) as writer:
        writer.write_table(table)
    files = [Written(directory / f"out.{end}", name, table.schema) for name, ends in ENDINGS.items() for end in ends]
    sinks = "".join(f"from given | into {file.format}({json.dumps(str(file.path))});" for file in files)
    run_trq(binary, f"let given = from arrow({json.dumps(str(source))}); {sinks}")
    return files


def main() -> int:
    parser = argparse.ArgumentParser(prog="bench/run round-trip", description="Read back what trq writes.")
    parser.add_argument("--trq", type=Path, metavar="PATH", help="the binary to check (default: build it in release)")
    binary = (parser.parse_args().trq or build_trq()).resolve()
    same, known, wrong = 0, [], 0
    with tempfile.TemporaryDirectory() as directory:
        for title, table in cases.tables().items():
            case = title.partition(";")[0]
            for file in write_all(binary, table, Path(directory)):
                for reader, read in readers(binary, case, file):
                    if not (problem := difference(table, read)):
                        same += 1
                    elif reason := KNOWN.get((reader, file.format, case)):
                        known.append(f"known: {reader} on {file.format}: {reason}")
                    else:
                        wrong += 1
                        print(f"{title}, in {file.path.name}, by {reader}: {problem}", flush=True)
    print(*sorted(set(known)), f"{same} readings are the same, {len(known)} differ as known, {wrong} differ", sep="\n")
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
