"""The part `nexmark` of the report."""

import shutil
import sys
import tempfile
import time
from pathlib import Path
from statistics import geometric_mean, median
from typing import NamedTuple

from ..measure import Settings
from ..report import table
from . import checking, events, flink, queries

# The size of a followed source's batches.
BATCH = 100_000
CHECKED_EVENTS = 100_000
# A prime, so that the cuts fall anywhere in the generator's cycle of people, auctions and bids.
SMALL_BATCH = 997
# After a job, Java goes on compiling and cleaning up for a moment, on the cores that trq needs.
SETTLING_SECONDS = 0.3
# trq's runs are short, and so vary more.
RUNS_PER_TURN = 3


class Seconds(NamedTuple):
    flink: float
    trq: float
    trq_with_checkpoint: float


def check(settings: Settings, cluster: flink.Cluster, raced: Path) -> None:
    small = events.ensure(settings.data, CHECKED_EVENTS, settings.threads)
    with checking.reference(small) as on_small, checking.reference(raced) as on_raced:
        for name in settings.queries:
            print(f"checking {name}", file=sys.stderr)
            checking.check_trq(settings, on_raced, name, raced, BATCH, is_saved=False)
            checking.check_trq(settings, on_small, name, small, SMALL_BATCH, is_saved=True)
            checking.check_flink(cluster, on_small, name, small)


def time_trq(settings: Settings, name: str, path: Path, is_saved: bool) -> float:
    # The temporary directory may be in memory, where a sync costs nothing.
    with tempfile.TemporaryDirectory(prefix=".checkpoint.", dir=settings.data) as scratch:
        checkpoint = Path(scratch) / "checkpoint.db" if is_saved else None
        text = queries.discarding_program(name)
        command = queries.trq_command(settings.trq, text, path, BATCH, settings.threads, checkpoint)
        start = time.perf_counter()
        queries.run_quietly(name, command, scratch)
        return time.perf_counter() - start


def time_warm_trq(settings: Settings, name: str, path: Path, is_saved: bool) -> float:
    """As with Flink, the first run does not count. A virtual machine can be slow to provide fresh memory."""
    time_trq(settings, name, path, is_saved)
    return median(time_trq(settings, name, path, is_saved) for _ in range(RUNS_PER_TURN))


def race(settings: Settings, cluster: flink.Cluster, name: str, path: Path) -> tuple[Seconds, str]:
    """The medians, and Flink's best tuning. Flink's first job warms its compiler, and does not count."""
    print(f"running {name}", file=sys.stderr)
    theirs: dict[str, list[float]] = {tuning: [] for tuning in flink.tunings(name)}
    unsaved, saved = [], []
    cluster.seconds(name, flink.tunings(name)[0], path)
    for _ in range(settings.turns):
        for tuning, times in theirs.items():
            times.append(cluster.seconds(name, tuning, path))
        time.sleep(SETTLING_SECONDS)
        unsaved.append(time_warm_trq(settings, name, path, is_saved=False))
        saved.append(time_warm_trq(settings, name, path, is_saved=True))
    best = min(theirs, key=lambda tuning: median(theirs[tuning]))
    return Seconds(median(theirs[best]), median(unsaved), median(saved)), best


def row(name: str, seconds: Seconds, tuning: str) -> list[str]:
    return [
        name,
        tuning,
        f"{seconds.flink:.3f} s",
        f"{seconds.trq:.3f} s",
        f"{seconds.flink / seconds.trq:.1f}",
        f"{seconds.trq_with_checkpoint:.3f} s",
        f"{seconds.flink / seconds.trq_with_checkpoint:.1f}",
        f"{seconds.trq / seconds.trq_with_checkpoint:.2f}",
    ]


def nexmark(settings: Settings) -> str:
    if not (shutil.which("javac") and shutil.which("java")):
        return "Nexmark is measured only where a JDK is installed."
    path = events.ensure(settings.data, settings.events, settings.threads)
    jars = flink.install(settings.data)
    with flink.start(jars, settings.threads) as cluster:
        check(settings, cluster, path)
        results = {name: race(settings, cluster, name, path) for name in settings.queries}
    standard = {name: seconds for name, (seconds, _) in results.items() if name in queries.STANDARD}
    rows = [row(name, *results[name]) for name in standard]
    if standard:
        means = Seconds(*(geometric_mean(times) for times in zip(*standard.values(), strict=True)))
        rows.append(row("geometric mean", means, ""))
    rows += [row(name, *results[name]) for name in results if name not in standard]
    caption = (
        f"{settings.events:,} events, on {settings.threads} threads, against Flink {flink.version(jars)}. "
        "The answers agree with DuckDB's. trq is timed as a whole process, and Flink by its own time for a warm job."
    )
    header = ["query", "Flink's tuning", "Flink", "trq", "Flink ÷ trq"]
    header += ["with a checkpoint", "Flink ÷ that", "of the rate without"]
    return f"{caption}\n\n{table(header, rows)}"
