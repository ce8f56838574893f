"""The parts of the report. Each takes its measurements and gives Markdown."""

import os
import platform
import re
import sys
import tempfile
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from statistics import median

from . import engines
from .datasets import HUGE_ORDERS_CSV, MB
from .engines import TRQ
from .long_programs import SHAPES
from .measure import Entrant, Settings, check_agreement, peak_private_memory, race
from .workloads import CSV_GROUP

STARTUP_TURNS = 50
LONGER = 3


def table(header: list[str], rows: list[list[str]]) -> str:
    rule = ["---", *["---:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, rule, *rows])


def setup(settings: Settings) -> str:
    """The versions and the hardware."""
    versions = [f"{name} {version(name.lower())}" for name in ["DuckDB", "Polars", "DataFusion"]]
    if TRQ in settings.engines:
        versions.insert(0, engines.run_process([str(settings.trq), "--version"])[1].decode().strip())
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return (
        f"{', '.join(versions)}.\n"
        f"{model[1] if model else platform.machine()}, {os.cpu_count()} logical cores, {memory / 2**30:.0f} GiB, "
        f"{platform.system()} {platform.release()}.\n"
        f"Times are medians of {settings.turns} turns, with a warm cache."
    )


def size(path: Path) -> int:
    return sum(map(size, path.iterdir())) if path.is_dir() else path.stat().st_size


def times(settings: Settings) -> str:
    peers = [engine for engine in settings.engines if engine != TRQ]
    rivals: dict[str, list[str]] = {}
    if TRQ in settings.engines and "duckdb" in peers:
        rivals["duckdb ÷ trq"] = ["duckdb"]
    if TRQ in settings.engines and peers:
        rivals["fastest peer ÷ trq"] = peers
    rows = []
    for workload in settings.workloads:
        entrants = [Entrant(engine, settings.threads) for engine in settings.engines if engine not in workload.left_out]
        seconds = {entrant.engine: time for entrant, time in race(settings, workload, entrants).items()}
        row = [workload.name, f"{size(workload.dataset.ensure(settings.data)) / MB:.0f} MB"]
        row += [f"{seconds[engine]:.3f} s" if engine in seconds else "" for engine in settings.engines]
        for group in rivals.values():
            raced = [seconds[peer] for peer in group if peer in seconds]
            row.append(f"{min(raced) / seconds[TRQ]:.2f}" if raced else "")
        rows.append(row)
    caption = f"On {settings.threads} threads. All answers agree. A ratio above 1 means that trq is faster."
    return f"{caption}\n\n{table(['workload', 'size', *settings.engines, *rivals], rows)}"


def baseline(settings: Settings) -> str:
    if settings.baseline is None:
        return "Name another build of trq with --baseline."
    other, own = Entrant(TRQ, settings.threads, settings.baseline), Entrant(TRQ, settings.threads)
    rows = []
    for workload in settings.workloads:
        seconds = race(settings, workload, [other, own])
        ratio = seconds[other] / seconds[own]
        rows.append([workload.name, f"{seconds[other]:.3f} s", f"{seconds[own]:.3f} s", f"{ratio:.2f}"])
    return f"The answers agree.\n\n{table(['workload', 'baseline', 'trq', 'baseline ÷ trq'], rows)}"


def scaling(settings: Settings) -> str:
    rows = []
    for workload in settings.workloads:
        seconds = race(settings, workload, [Entrant(engine, n) for engine in [TRQ, "duckdb"] for n in [1, 2]])
        row = [workload.name]
        for engine in [TRQ, "duckdb"]:
            one, two = seconds[Entrant(engine, 1)], seconds[Entrant(engine, 2)]
            row += [f"{one:.3f} s", f"{two:.3f} s", f"{one / two:.2f}"]
        rows.append(row)
    return table(["workload", "trq, 1 thread", "2 threads", "gain", "duckdb, 1 thread", "2 threads", "gain"], rows)


def memory(settings: Settings) -> str:
    if sys.platform != "linux":
        return "Private memory is measured only on Linux."
    path = HUGE_ORDERS_CSV.ensure(settings.data)
    peak, output = peak_private_memory(engines.trq_command(settings.trq, CSV_GROUP, path, settings.threads))
    expected = engines.run_duckdb(CSV_GROUP, str(path), settings.threads).rows
    check_agreement("memory: trq and duckdb", engines.parse_rows(output), expected)
    return f"{CSV_GROUP.name} over {size(path) / (1000 * MB):.1f} GB peaks at {peak / MB:.0f} MB of private memory."


def startup(settings: Settings) -> str:
    command = [str(settings.trq), "run", "-e", "from range(3)"]
    seconds = median(engines.run_process(command)[0] for _ in range(STARTUP_TURNS))
    return f"`trq run -e 'from range(3)'` takes {1000 * seconds:.1f} ms (the median of {STARTUP_TURNS} runs)."


def planning(settings: Settings) -> str:
    def timed(text: str) -> str:
        # A long program does not fit in an argument.
        with tempfile.NamedTemporaryFile("w", suffix=".trq") as program:
            print(text, file=program, flush=True)
            command = [str(settings.trq), "run", program.name, "--threads", str(settings.threads)]
            return f"{1000 * median(engines.run_process(command)[0] for _ in range(settings.turns)):.0f} ms"

    rows = [
        [f"{shape.length:,} {shape.name}", *(timed(shape.write(shape.length * factor)) for factor in [1, LONGER])]
        for shape in SHAPES
    ]
    return table(["program", "compiles and runs in", f"{LONGER} times as long"], rows)


PARTS: dict[str, Callable[[Settings], str]] = {
    part.__name__: part for part in [times, baseline, scaling, memory, startup, planning]
}
