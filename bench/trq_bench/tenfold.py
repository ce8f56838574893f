"""Measures how CPU time grows with ten times the work, where a naive design would make it grow a hundredfold."""

import json
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

from .engines import Row
from .measure import Settings
from .report import table
from .usage import Command, run_checked

# A run at the lesser size is short, so it is timed this often. The other is timed once, to keep the part in a minute.
SMALL_TURNS = 3
BATCH_ROWS = 2000
ROWS_PER_FILE = 5


@dataclass(frozen=True)
class Job:
    program: str
    # What it must print.
    expected: list[Row]
    flags: tuple[str, ...] = ()


@dataclass(frozen=True)
class Growth:
    name: str
    # The lesser of the two sizes, and what it counts.
    size: int
    unit: str
    # Takes an empty directory and a size, and writes any input there.
    prepare: Callable[[Path, int], Job]


@dataclass(frozen=True)
class Call:
    name: str
    # Of `v`, which takes each value from 0 to the number of rows once, in a scattered order.
    text: str
    result: Callable[[int], float]


COUNT_DISTINCT = Call("count_distinct", "count_distinct('visitor-' + string(v))", lambda rows: rows)
MEDIAN = Call("median", "median(v)", lambda rows: (rows - 1) / 2)


def quoted(path: Path) -> str:
    return json.dumps(str(path))


def database(directory: Path) -> str:
    return f"sqlite({quoted(directory / 'trq.db')})"


def values(rows: int) -> str:
    return f"from range({rows}, batch: {BATCH_ROWS}) | each v = n * 7919 % {rows}"


def session(call: Call, has_checkpoint: bool, directory: Path, rows: int) -> Job:
    program = f"""{f"checkpoint {database(directory)};" if has_checkpoint else ""}
        {values(rows)} | each at = timestamp("2024-01-01") + n * 1ms
        | window session(1h, on: at) | aggregate result = {call.text} | project result"""
    return Job(program, [(call.result(rows),)], ("--drain",))


def state(call: Call, is_stored: bool, directory: Path, rows: int) -> Job:
    program = f"""state totals = {database(directory) if is_stored else "memory()"};
        {values(rows)} | persistent_aggregate result = {call.text} into totals;
        query answer() = from totals"""
    return Job(program, [(call.result(rows),)], ("--query", "answer"))


def count_lines(directory: Path, files: int, first_line: Callable[[int], str], options: str) -> Job:
    (directory / "in").mkdir()
    for file in range(files):
        lines = [first_line(file), *(f"row {row} of file {file}" for row in range(1, ROWS_PER_FILE))]
        (directory / "in" / f"{file:06}.log").write_text("\n".join(lines) + "\n")
    program = f"""checkpoint {database(directory)};
        state totals = memory();
        from lines({quoted(directory / "in" / "*.log")}{options}) | persistent_aggregate count() into totals;
        query answer() = from totals"""
    return Job(program, [(files * ROWS_PER_FILE,)], ("--query", "answer"))


def shared_first_line(directory: Path, files: int) -> Job:
    return count_lines(directory, files, lambda _: "service started", "")


def small_batches(directory: Path, files: int) -> Job:
    return count_lines(directory, files, lambda file: f"start of file {file}", f", batch: {2 * ROWS_PER_FILE}")


def growths_of(call: Call) -> list[Growth]:
    places = {
        "a session": partial(session, call, False),
        "a session, with a checkpoint": partial(session, call, True),
        "a state in memory": partial(state, call, False),
        "a state in SQLite": partial(state, call, True),
    }
    return [Growth(f"`{call.name}` in {place}", 100_000, "rows", prepare) for place, prepare in places.items()]


GROWTHS = [
    *growths_of(COUNT_DISTINCT),
    *growths_of(MEDIAN),
    Growth("checkpointed files that share a first line", 500, "files", shared_first_line),
    Growth("checkpointed files, two to a batch", 300, "files", small_batches),
]


def cpu_seconds(growth: Growth, size: int, turns: int, settings: Settings) -> float:
    seconds = []
    for _ in range(turns):
        with tempfile.TemporaryDirectory() as directory:
            job = growth.prepare(Path(directory), size)
            flags = [f"--threads={settings.threads}", "--format=jsonl", *job.flags]
            command = Command(growth.name, [str(settings.trq), "run", "-e", job.program, *flags], job.expected)
            seconds.append(run_checked(command).cpu_seconds)
    return median(seconds)


def tenfold(settings: Settings) -> str:
    rows = []
    for growth in GROWTHS:
        small = cpu_seconds(growth, growth.size, SMALL_TURNS, settings)
        large = cpu_seconds(growth, 10 * growth.size, 1, settings)
        size = f"{growth.size:,} {growth.unit}"
        rows.append([growth.name, size, f"{small:.3f} s", f"{large:.3f} s", f"{large / small:.1f}"])
    header = ["work", "size", "CPU time", "at ten times the size", "ratio"]
    return f"Rows come in batches of {BATCH_ROWS:,}. Each answer is checked.\n\n{table(header, rows)}"
