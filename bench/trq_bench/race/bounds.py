"""Estimates what bounds the race, from a profile of each query. Needs `perf`, and the right to sample the kernel.

A query's **floor** is the time to start the process, and then to read and decompress what today's plan reads, with
today's decompressor and every thread busy. Decoding, operators and clearing fresh memory are above the floor.
"""

import re
import shlex
import subprocess
import tempfile
from collections import Counter
from dataclasses import dataclass
from functools import partial
from statistics import geometric_mean, mean, median

from .. import engines
from ..engines import TRQ
from ..measure import Settings
from ..report import table
from ..workloads import Workload

TARGETS = {"clickbench": 1.5, "h2o": 1.5, "tpch": 1.2}
LEAST_RATIO = 0.8
# A short query is repeated until it has run for this long, so that it has enough samples.
SAMPLED_SECONDS = 0.2
SAMPLES_PER_SECOND = 4000
PARTS = ["loader", "reading", "decompressing", "other kernel", "decoding", "operators"]
LOADER, READING, DECOMPRESSING, OTHER_KERNEL, DECODING, OPERATORS = PARTS


@dataclass(frozen=True)
class Profile:
    seconds: float
    peer_seconds: float
    floor_seconds: float
    # Of the time of all threads.
    shares: dict[str, float]

    def ratio(self, speedup: float) -> float:
        """The ratio, were all above the floor this many times as fast."""
        return self.peer_seconds / (self.floor_seconds + (self.seconds - self.floor_seconds) / speedup)


def part_of(library: str, symbol: str) -> str:
    if library.startswith("ld-"):
        return LOADER
    if library.startswith("[kernel"):
        return READING if re.search("copy_to_iter|filemap_read|filemap_get_read|xas_", symbol) else OTHER_KERNEL
    if re.search("snappy|inflate", symbol):
        return DECOMPRESSING
    return DECODING if re.search("formats::|parquet::|simdutf8", symbol) else OPERATORS


def sample(command: list[str], repeats: int) -> dict[str, float]:
    """The seconds that all threads together spend on each part, in one run."""
    run = partial(subprocess.run, check=True, capture_output=True, text=True)
    with tempfile.TemporaryDirectory() as directory:
        data, script = f"{directory}/perf.data", ";".join([f"{shlex.join(command)} >/dev/null"] * repeats)
        flags = ["-q", "-N", "-B", "--no-bpf-event", f"--freq={SAMPLES_PER_SECOND}", f"--output={data}"]
        run(["perf", "record", *flags, "sh", "-c", script])
        report = run(["perf", "report", "-i", data, "--stdio", "-n", "--sort", "dso,sym"]).stdout
    samples: Counter[str] = Counter()
    for count, library, symbol in re.findall(r"(?m)^\s*[\d.]+%\s+(\d+)\s+(\S+)\s+(.*)", report):
        samples[part_of(library, symbol)] += int(count)
    if not samples[OTHER_KERNEL]:
        raise OSError("perf may not sample the kernel: run as root, or lower kernel.perf_event_paranoid")
    return {part: samples[part] / SAMPLES_PER_SECOND / repeats for part in PARTS}


def profile(settings: Settings, workload: Workload, seconds: dict[str, float], startup: float) -> Profile:
    command = engines.trq_command(settings.trq, workload, workload.dataset.ensure(settings.data), settings.threads)
    repeats = max(1, int(SAMPLED_SECONDS / seconds[TRQ]))
    # The first run after a pause waits for fresh memory, which the timed runs did not.
    engines.run_process(command)
    peer_seconds = min(time for engine, time in seconds.items() if engine != TRQ)
    parts = sample(command, repeats)
    floor = min(seconds[TRQ], startup + (parts[READING] + parts[DECOMPRESSING]) / settings.threads)
    return Profile(seconds[TRQ], peer_seconds, floor, {part: parts[part] / sum(parts.values()) for part in PARTS})


def needed_speedup(profiles: list[Profile], target: float) -> str:
    for tenths in range(10, 1000):
        if geometric_mean(it.ratio(tenths / 10) for it in profiles) >= target:
            return f"{tenths / 10:.1f}"
    return "none suffices"


def bounds_report(settings: Settings, suite: str, times: dict[str, dict[str, float]]) -> str:
    empty = [str(settings.trq), "run", "-e", "from range(0)", f"--threads={settings.threads}"]
    startup = median(engines.run_process(empty)[0] for _ in range(25))
    profiles = {it.name: profile(settings, it, times[it.name], startup) for it in settings.suites[suite]}
    every = list(profiles.values())
    shares = [f"{mean(it.shares[part] for it in every):.0%}" for part in PARTS]
    at_floor = {name: it.ratio(float("inf")) for name, it in profiles.items()}
    needed = needed_speedup(every, TARGETS[suite]) if suite in TARGETS else ""
    lost = [name for name, ratio in at_floor.items() if ratio < LEAST_RATIO]
    header = [*PARTS, "mean at the floor", "speed-up needed above the floor", f"under {LEAST_RATIO} at the floor"]
    row = [*shares, f"{geometric_mean(at_floor.values()):.2f}", needed, ", ".join(lost)]
    return f"An empty program takes {startup * 1000:.1f} ms.\n\n{table(header, [row])}"
