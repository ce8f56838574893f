"""Takes turns between engines, and refuses to time any that disagree."""

import math
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path
from statistics import median
from typing import Any

from . import engines
from .engines import Row
from .workloads import Workload


@dataclass(frozen=True)
class Settings:
    trq: Path
    # Whether that was given, and not built for this run.
    is_prebuilt: bool
    # Another build, to compare with.
    baseline: Path | None
    data: Path
    workloads: list[Workload]
    engines: list[str]
    threads: int
    turns: int
    # The size of Nexmark, and which of its queries to run.
    events: int
    queries: list[str]
    # The queries of the race by suite, the size of its tables, and whether to use what the peers did in an earlier run.
    suites: dict[str, list[Workload]]
    rows: int
    recall: bool
    # Whether the race also profiles trq.
    bounds: bool


@dataclass(frozen=True)
class Entrant:
    engine: str
    threads: int
    # A build of trq other than that of the settings.
    binary: Path | None = None


class DisagreementError(Exception):
    pass


def race(settings: Settings, workload: Workload, entrants: list[Entrant]) -> dict[Entrant, float]:
    """Each entrant's median time. The first turn warms the caches, and does not count.

    Every answer of that turn is compared, and so is each later one of trq's unless it is a file.
    """
    path = workload.dataset.ensure(settings.data)
    print(f"running {workload.name}", file=sys.stderr)
    times: dict[Entrant, list[float]] = {entrant: [] for entrant in entrants}
    expected: list[Row] | None = None
    with ExitStack() as stack:
        runners = {
            entrant: stack.enter_context(
                engines.start(entrant.engine, entrant.binary or settings.trq, workload, path, entrant.threads)
            )
            for entrant in entrants
        }
        for turn in range(1 + settings.turns):
            for entrant, run in runners.items():
                is_checked = turn == 0 or (entrant.engine == engines.TRQ and not workload.writes)
                outcome = run(is_checked)
                times[entrant].append(outcome.seconds)
                if is_checked:
                    expected = outcome.rows if expected is None else expected
                    who = f"{workload.name}: {entrants[0].engine} and {entrant.engine}"
                    check_answers(who, workload, expected, outcome.rows)
    return {entrant: median(seconds[1:]) for entrant, seconds in times.items()}


def check_answers(who: str, workload: Workload, left: list[Row], right: list[Row]) -> None:
    if not workload.is_determined:
        left, right = [()] * len(left), [()] * len(right)
    check_agreement(who, left, right, workload.is_ordered)


def check_agreement(who: str, left: list[Row], right: list[Row], is_ordered: bool = False) -> None:
    """Fractions may differ in their last digits."""
    if len(left) != len(right) or not left:
        raise DisagreementError(f"{who} give {len(left)} and {len(right)} rows")
    if not is_ordered:
        # Sorting is slow, and only rows that are not exactly equal need it. A Counter's own == loops in Python.
        if Counter(left).items() == Counter(right).items():
            return
        left, right = sorted(left, key=sort_key), sorted(right, key=sort_key)
    for a, b in zip(left, right, strict=True):
        if a != b and not (len(a) == len(b) and all(map(is_close, a, b))):
            raise DisagreementError(f"{who} disagree: {a} against {b}")


def sort_key(row: Row) -> tuple[list[str], list[float]]:
    """Floats come last, so that their last digits seldom decide the order."""
    exact = [str(value) for value in row if not isinstance(value, float)]
    return exact, [value for value in row if isinstance(value, float)]


def is_close(a: object, b: object) -> bool:
    """Allows for trq's JSON, where a decimal reads as a float and a date or a time as a string."""
    if isinstance(a, datetime) or isinstance(b, datetime):
        return a is not None and b is not None and instant(a) == instant(b)
    if isinstance(a, date) or isinstance(b, date):
        return str(a) == str(b)
    if not (isinstance(a, float | Decimal) and isinstance(b, float | Decimal)):
        return a == b
    if isinstance(a, float) and isinstance(b, float):
        return math.isclose(a, b, rel_tol=1e-9)
    return math.isclose(a, b, rel_tol=1e-15, abs_tol=max(cut_off(a), cut_off(b)))


def instant(value: object) -> datetime:
    """A time with no zone is in UTC."""
    time = datetime.fromisoformat(str(value))
    return time if time.tzinfo else time.replace(tzinfo=UTC)


def cut_off(number: float | Decimal) -> float:
    """What a number may have lost. DataFusion cuts decimal averages and quotients short, at six places or more."""
    is_cut = isinstance(number, Decimal) and int(number.as_tuple().exponent) <= -6
    return 1e-6 if is_cut else 0


def watch_private_memory(process: subprocess.Popen[Any]) -> int:
    """The most bytes of anonymous memory seen until the process ends. Mapped files do not count. Needs Linux."""
    peak = 0
    while process.poll() is None:
        if found := re.search(r"RssAnon:\s*(\d+) kB", Path(f"/proc/{process.pid}/status").read_text()):
            peak = max(peak, 1024 * int(found[1]))
        time.sleep(0.002)
    return peak


def peak_private_memory(command: list[str]) -> tuple[int, bytes]:
    """A command's peak of anonymous memory, and its output."""
    with tempfile.TemporaryFile() as out, subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=out) as process:
        peak = watch_private_memory(process)
        if process.returncode != 0:
            raise subprocess.CalledProcessError(process.returncode, command)
        out.seek(0)
        return peak, out.read()
