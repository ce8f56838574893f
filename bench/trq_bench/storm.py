"""Races Storm Trident's word count into a memory state against trq's. It needs Maven and a JDK, 17 or later."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from . import datasets, engines
from .binary import BENCH
from .costs import Variant, race_variants
from .measure import DisagreementError, Settings, check_agreement
from .report import table
from .workloads import WORD_COUNT

PROJECT = BENCH / "storm"
# Storm gets only a prefix of the text, and is timed on the part of it that follows the warm-up.
LINES = 600_000
WARM_UP_LINES = 200_000
# A topology whose batch fails tries it again for ever.
TIMEOUT_SECONDS = 600

TRQ_PROGRAM = """param path; state counts = memory();
    from lines($path) | flat_map word in split(line) | group_by word | persistent_aggregate count() into counts;
    query everything() = from counts;
    query total() = from counts | aggregate words = sum(count)"""


class Tuning(NamedTuple):
    batch_lines: int
    parallelism: int
    batches_in_flight: int


# Larger batches combine more words before the state sees them. Those that should do best come last, when the JIT is
# warmest.
TUNINGS = [
    Tuning(10_000, 1, 4),
    Tuning(50_000, 2, 2),
    Tuning(50_000, 1, 2),
    Tuning(100_000, 2, 2),
    Tuning(100_000, 1, 2),
]


def build() -> str:
    """Gives the class path."""
    goals = ["compile", "dependency:build-classpath", "-Dmdep.outputFile=target/classpath"]
    subprocess.run(["mvn", "--quiet", "--batch-mode", *goals], cwd=PROJECT, stdout=sys.stderr, check=True)
    return f"{PROJECT / 'target/classes'}{os.pathsep}{(PROJECT / 'target/classpath').read_text()}"


def count_words(path: Path, lines: int) -> Counter[str]:
    with path.open() as text:
        return Counter(word for line in islice(text, lines) for word in line.split())


def sample(counts: Counter[str]) -> list[str]:
    """From the commonest word to the rarest."""
    ranked = counts.most_common()
    return [ranked[rank][0] for rank in [0, 10, 100, 1000, -1]]


def run_java(arguments: list[str]) -> list[list[str]]:
    """The fields of each result. The rest of the output is Storm's log, whose end is shown if it fails."""
    with tempfile.TemporaryDirectory() as directory:
        # The parallel collector has the best throughput, and a heap of a fixed size is not resized while it is timed.
        options = ["-Xms4g", "-Xmx4g", "-XX:+UseParallelGC", f"-Djava.io.tmpdir={directory}"]
        command = ["java", *options, "WordCount", *arguments]
        environment = os.environ | {"CLASSPATH": build()}
        process = subprocess.run(
            command, cwd=directory, env=environment, stdout=subprocess.PIPE, text=True, timeout=TIMEOUT_SECONDS
        )
    lines = process.stdout.splitlines()
    if process.returncode != 0:
        print(*lines[-40:], sep="\n", file=sys.stderr)
    process.check_returncode()
    return [line.split()[1:] for line in lines if line.startswith("result ")]


def storm_rates(path: Path) -> dict[Tuning, float]:
    """Words a second."""
    counts = count_words(path, LINES)
    timed_words = counts.total() - count_words(path, WARM_UP_LINES).total()
    words = sample(counts)
    expected = [str(counts[word]) for word in words]
    tunings = [",".join(map(str, tuning)) for tuning in TUNINGS]
    results = run_java([str(path), str(LINES), str(WARM_UP_LINES), ",".join(words), *tunings])
    rates = {}
    for tuning, (seconds, *found) in zip(TUNINGS, results, strict=True):
        if found != expected:
            raise DisagreementError(f"Storm counts {words} as {found}, and not {expected}")
        rates[tuning] = timed_words / float(seconds)
    return rates


def trq_rate(settings: Settings, path: Path) -> float:
    """Words a second. The timed runs give only the total, as Storm is not timed giving its counts either."""
    command = [str(settings.trq), "run", "-e", TRQ_PROGRAM, f"--param=path={path}", "--format=jsonl"]
    rows = engines.parse_rows(engines.run_process([*command, "--query=everything"])[1])
    check_agreement("storm: trq and duckdb", rows, engines.run_duckdb(WORD_COUNT, str(path), settings.threads).rows)
    [seconds] = race_variants(settings, [Variant(TRQ_PROGRAM, path, ("--query=total",))])
    return sum(int(str(count)) for _, count in rows) / seconds


def storm(settings: Settings) -> str:
    if not (shutil.which("mvn") and shutil.which("java")):
        return "Storm is measured only where Maven and a JDK are installed."
    path = datasets.WORDS.ensure(settings.data)
    ours, theirs = trq_rate(settings, path), storm_rates(path)
    caption = (
        f"trq is timed as a whole process, on the whole text. Storm gets the first {LINES:,} lines, already in memory, "
        f"and is timed once for each tuning, from when it has committed {WARM_UP_LINES:,} of them. "
        "What it had already done on the batches then in flight is not counted against it."
    )
    rows = [["Storm", *(f"{value:,}" for value in tuning), f"{rate:,.0f}"] for tuning, rate in theirs.items()]
    rows.append(["trq", "", "", "", f"{ours:,.0f}"])
    header = ["engine", "lines in a batch", "parallelism", "batches in flight", "words a second"]
    verdict = f"trq is {ours / max(theirs.values()):.1f} times as fast as Storm's best."
    return f"{caption}\n\n{table(header, rows)}\n\n{verdict}"
