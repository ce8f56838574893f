"""Reads a run's states and sinks, as any other program would."""

import gzip
import sqlite3
import subprocess
from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import Any

from . import SoakError

PROGRAM = Path(__file__).resolve().with_name("program.trq")
STATES = {"by_file": "one.db", "by_round": "one.db", "by_key": "two.db", "latest": "two.db", "present": "two.db"}

# The lines of each state and sink, in no order.
Results = dict[str, Counter[str]]


def select(database: Path, state: str) -> list[Any]:
    with closing(sqlite3.connect(f"{database.as_uri()}?mode=rw", uri=True)) as connection:
        return connection.execute(f"SELECT * FROM {state}").fetchall()


def committed_rows(directory: Path, key: str) -> dict[int, int]:
    """By file or by round. It is empty until the first commit."""
    try:
        return dict(select(directory / "one.db", f"by_{key}"))
    except sqlite3.OperationalError:
        return {}


def lines_of(sink: Path) -> list[str]:
    if sink.is_dir():
        return [line for file in sink.iterdir() for line in lines_of(file)]
    content = sink.read_bytes()
    return (gzip.decompress(content) if sink.suffix == ".gz" else content).decode().splitlines()


def drain(trq: Path, directory: Path) -> Results:
    """Runs the program to its end."""
    command = [str(trq), "run", str(PROGRAM), "--drain", "--query", "buckets"]
    run = subprocess.run(command, cwd=directory, capture_output=True, text=True)
    if run.returncode != 0:
        raise SoakError(f"the last run in {directory} failed:\n{run.stderr}")
    if left := list((directory / "out").rglob(".*")):
        raise SoakError(f"a staged file is left: {left[0]}")
    results = {state: Counter(map(str, select(directory / store, state))) for state, store in STATES.items()}
    results["by_bucket"] = Counter(run.stdout.splitlines())
    return results | {f"out/{sink.name}": Counter(lines_of(sink)) for sink in sorted((directory / "out").iterdir())}


def compare(found: Results, expected: Results) -> None:
    faults = []
    for name in found | expected:
        has, wanted = found.get(name, Counter()), expected.get(name, Counter())
        for verb, lines in [("lacks", wanted - has), ("has too many:", has - wanted)]:
            if lines:
                faults.append(f"{name} {verb} {lines.total()} lines, such as {next(iter(lines))}")
        if not wanted:
            faults.append(f"{name} is empty, which proves nothing; ask for more kills")
    if faults:
        raise SoakError("\n".join(faults))
