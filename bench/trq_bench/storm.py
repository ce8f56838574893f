"""Races Storm Trident's word count into a memory state against trq's. It needs Maven and a JDK."""

import itertools
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from . import datasets, engines
from .costs import Variant, race_variants
from .measure import DisagreementError, Settings
from .report import table

PROJECT = Path(__file__).resolve().parent.parent / "storm"
# Storm is timed on the last lines of these, once its code is compiled.
LINES = 600_000
WARM_UP_LINES = 200_000
# Lines in a batch, parallelism, and batches in flight.
TUNINGS = [(10_000, 1, 4), (50_000, 1, 2), (100_000, 1, 2), (50_000, 2, 2)]

TRQ_PROGRAM = """param path; state counts = memory();
    from lines($path, batch: 100_000) | flat_map word in split(line) | group_by word
    | persistent_aggregate count() into counts;
    query total() = from counts | aggregate words = sum(count)"""


def class_path() -> str:
    goals = ["compile", "dependency:build-classpath", "-Dmdep.outputFile=target/classpath"]
    subprocess.run(["mvn", "--quiet", "--batch-mode", *goals], cwd=PROJECT, stdout=sys.stderr, check=True)
    return f"{PROJECT}/target/classes:{(PROJECT / 'target/classpath').read_text()}"


def storm_rate(classes: str, path: Path, tuning: tuple[int, int, int]) -> float:
    with path.open() as text:
        lines = [line.split() for line in itertools.islice(text, LINES)]
    word = lines[0][0]
    arguments = [path, LINES, WARM_UP_LINES, *tuning, word]
    with tempfile.TemporaryDirectory() as directory:
        command = ["java", "-Xmx8g", "-XX:+UseParallelGC", "-cp", classes, "WordCount", *map(str, arguments)]
        output = subprocess.run(command, cwd=directory, stdout=subprocess.PIPE, text=True, check=True).stdout
    _, seconds, count = next(line for line in output.splitlines() if line.startswith("result ")).split()
    if int(count) != sum(line.count(word) for line in lines):
        raise DisagreementError(f"Storm counts {word!r} {count} times, which is wrong")
    return sum(map(len, lines[WARM_UP_LINES:])) / float(seconds)


def storm(settings: Settings) -> str:
    if not (shutil.which("mvn") and shutil.which("java")):
        return "Storm is measured only where Maven and a JDK are installed."
    path, classes = datasets.WORDS.ensure(settings.data), class_path()
    rates = {tuning: storm_rate(classes, path, tuning) for tuning in TUNINGS}
    command = [str(settings.trq), "run", "-e", TRQ_PROGRAM, f"--param=path={path}", "--format=jsonl", "--query=total"]
    [(words,)] = engines.parse_rows(engines.run_process(command)[1])
    assert isinstance(words, int)
    ours = words / race_variants(settings, [Variant(TRQ_PROGRAM, path, ("--query=total",))])[0]
    rows = [["Storm", *map(str, tuning), f"{rate:,.0f}"] for tuning, rate in rates.items()]
    rows.append(["trq", "100000", "1", "1", f"{ours:,.0f}"])
    header = ["engine", "lines in a batch", "parallelism", "batches in flight", "words a second"]
    return f"{table(header, rows)}\n\ntrq is {ours / max(rates.values()):.0f} times as fast as Storm's best."
