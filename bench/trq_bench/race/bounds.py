"""Shows what bounds the race: how much of trq's time goes to work that no plan and no operator can save. Needs `perf`.

A query's **floor** is the time that it spends outside trq's decoding and operators: starting the process, in the kernel
(which reads the file and clears fresh memory), and decompressing.
"""

import re
import shlex
import subprocess
import tempfile
from collections import Counter
from dataclasses import dataclass
from functools import partial
from statistics import geometric_mean, mean

from .. import engines
from ..engines import TRQ
from ..measure import Settings
from ..report import table
from ..workloads import Workload

TARGETS = {"clickbench": 1.5, "h2o": 1.5, "tpch": 1.2}
LEAST_RATIO = 0.8
# A short query is repeated until it has run for this long, so that it has enough samples.
SAMPLED_SECONDS = 0.2
KERNEL, DECOMPRESSING, DECODING, OPERATORS = PARTS = ["kernel and loader", "decompressing", "decoding", "operators"]


@dataclass(frozen=True)
class Profile:
    seconds: float
    peer_seconds: float
    shares: dict[str, float]

    def ratio(self, speedup: float) -> float:
        """The ratio, were all but the floor this many times as fast."""
        floor = self.shares[KERNEL] + self.shares[DECOMPRESSING]
        return self.peer_seconds / (self.seconds * (floor + (1 - floor) / speedup))


def part_of(library: str, symbol: str) -> str:
    if library.startswith(("[kernel", "ld-")):
        return KERNEL
    if re.search("snappy|inflate", symbol):
        return DECOMPRESSING
    return DECODING if re.search("formats::|parquet::|simdutf8", symbol) else OPERATORS


def sample(command: list[str], repeats: int) -> dict[str, float]:
    run = partial(subprocess.run, check=True, capture_output=True, text=True)
    with tempfile.TemporaryDirectory() as directory:
        data, script = f"{directory}/perf.data", ";".join([f"{shlex.join(command)} >/dev/null"] * repeats)
        run(["perf", "record", "-q", "-N", "-B", "--no-bpf-event", "-F", "4000", "-o", data, "sh", "-c", script])
        report = run(["perf", "report", "-i", data, "--stdio", "-n", "--sort", "dso,sym"]).stdout
    samples: Counter[str] = Counter()
    for count, library, symbol in re.findall(r"(?m)^\s*[\d.]+%\s+(\d+)\s+(\S+)\s+(.*)", report):
        samples[part_of(library, symbol)] += int(count)
    return {part: samples[part] / samples.total() for part in PARTS}


def profile(settings: Settings, workload: Workload, seconds: dict[str, float]) -> Profile:
    command = engines.trq_command(settings.trq, workload, workload.dataset.ensure(settings.data), settings.threads)
    repeats = max(1, int(SAMPLED_SECONDS / seconds[TRQ]))
    # The first run after a pause waits for fresh memory, which the timed runs did not.
    engines.run_process(command)
    peer_seconds = min(time for engine, time in seconds.items() if engine != TRQ)
    return Profile(seconds[TRQ], peer_seconds, sample(command, repeats))


def needed_speedup(profiles: list[Profile], target: float) -> str:
    for tenths in range(10, 1000):
        if geometric_mean(it.ratio(tenths / 10) for it in profiles) >= target:
            return f"{tenths / 10:.1f}"
    return "none suffices"


def bounds_report(settings: Settings, suite: str, times: dict[str, dict[str, float]]) -> str:
    profiles = {it.name: profile(settings, it, times[it.name]) for it in settings.suites[suite]}
    every = list(profiles.values())
    shares = [f"{mean(it.shares[part] for it in every):.0%}" for part in PARTS]
    at_floor = {name: it.ratio(float("inf")) for name, it in profiles.items()}
    needed = needed_speedup(every, TARGETS[suite]) if suite in TARGETS else ""
    lost = [name for name, ratio in at_floor.items() if ratio < LEAST_RATIO]
    header = [*PARTS, "mean at the floor", "speed-up needed above the floor", f"under {LEAST_RATIO} at the floor"]
    return table(header, [[*shares, f"{geometric_mean(at_floor.values()):.2f}", needed, ", ".join(lost)]])
