"""Races two processes against two threads, and estimates from their costs what would bound a cluster."""

import json
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median
from typing import Any

from . import engines
from .datasets import MB
from .measure import Settings
from .report import table
from .usage import Command, Usage, race_commands
from .workloads import CSV_GROUP, WORD_COUNT, Workload

PROCESSES = 2
SPREAD = f"--processes={PROCESSES}"
SMALL_BATCHES = 100
SMALL_BATCH_ROWS = 10
MACHINES = [10, 100]
LINK_GIGABITS = 10

SMALL_SOURCES = {"`range`": "range($rows, batch: $batch)", "a file": "lines($path, batch: $batch)"}
SMALL_PROGRAM = """param path; param rows = 0; param batch = 0; state total = memory();
    from {} | persistent_aggregate count() into total;
    query everything() = from total"""


@dataclass(frozen=True)
class Costs:
    """Of one process, whose share of the input is counted into a state."""

    input_bytes: float
    cpu_seconds: float
    sent_bytes: float
    # What process 0 spends on its partial aggregates.
    merge_seconds: float


def command(settings: Settings, workload: Workload, threads: int) -> list[str]:
    return engines.trq_command(settings.trq, workload, workload.dataset.ensure(settings.data), threads)


def race_with_threads(settings: Settings, workload: Workload) -> list[Usage]:
    print(f"running {workload.name}", file=sys.stderr)
    expected = engines.run_duckdb(workload, str(workload.dataset.ensure(settings.data)), settings.threads).rows
    commands = [
        Command(f"{workload.name} on threads", command(settings, workload, PROCESSES), expected),
        Command(f"{workload.name} on processes", [*command(settings, workload, 1), SPREAD], expected),
    ]
    return race_commands(commands, settings.turns)


def times_table(usages: dict[str, list[Usage]]) -> str:
    rows = [
        [
            name,
            *(f"{seconds:.3f} s" for it in [threaded, spread] for seconds in [it.seconds, it.cpu_seconds]),
            f"{spread.seconds / threaded.seconds:.2f}",
        ]
        for name, (threaded, spread) in usages.items()
    ]
    header = ["workload", "1 process of 2 threads", "CPU time", "2 processes of 1", "CPU time", "ratio"]
    return f"The answers agree with DuckDB's.\n\n{table(header, rows)}"


def analyze(settings: Settings, workload: Workload, *flags: str) -> list[dict[str, Any]]:
    """The operators and exchanges, with what was measured of them."""
    arguments = ["-e", workload.trq, f"--param=path={workload.dataset.ensure(settings.data)}", "--threads=1", SPREAD]
    _, output = engines.run_process([str(settings.trq), "explain", "--analyze", "--format=json", *arguments, *flags])
    plan = json.loads(output)
    return [*(operator for stage in plan["stages"] for operator in stage["operators"]), *plan["exchanges"]]


def total(operators: list[dict[str, Any]], key: str) -> float:
    return float(sum(operator.get(key, 0) for operator in operators))


def traffic_table(settings: Settings, workloads: list[Workload]) -> str:
    rows = []
    for workload in workloads:
        plans = [analyze(settings, workload), analyze(settings, workload, "--disable-rule=split_combiner")]
        cells = [f"{total(plan, key):,.0f}" for plan in plans for key in ["crossed_rows", "crossed_bytes"]]
        split, whole = (total(plan, "crossed_bytes") for plan in plans)
        rows.append([workload.name, *cells, f"{whole / split:,.0f}"])
    header = ["workload", "rows", "bytes", "rows without `split_combiner`", "bytes", "times as many bytes"]
    return (
        f"What crosses between the two processes, with the results on their way to process 0:\n\n{table(header, rows)}"
    )


def into_state(workload: Workload) -> Workload:
    """A plain aggregate is merged by all the processes, each taking some keys. A state is merged by process 0 alone."""
    program = workload.trq.replace("| aggregate", "| persistent_aggregate")
    return replace(workload, trq=f"state totals = memory(); {program} into totals")


def measure_costs(settings: Settings, workload: Workload, spread: Usage) -> Costs:
    plans = [analyze(settings, into_state(workload)) for _ in range(settings.turns)]
    merges = (total([it for it in plan if it["op"] == "final_aggregate"], "seconds") for plan in plans)
    return Costs(
        input_bytes=workload.dataset.ensure(settings.data).stat().st_size / PROCESSES,
        cpu_seconds=spread.cpu_seconds / PROCESSES,
        sent_bytes=total(plans[0], "crossed_bytes") / (PROCESSES - 1),
        merge_seconds=median(merges) / PROCESSES,
    )


def costs_table(costs: dict[str, Costs]) -> str:
    rows = [
        [
            name,
            f"{it.input_bytes / MB:.0f} MB",
            f"{1e9 * it.cpu_seconds / it.input_bytes:.2f} ns",
            f"{it.sent_bytes:,.0f}",
            f"{1000 * it.merge_seconds:.2f} ms",
        ]
        for name, it in costs.items()
    ]
    header = ["workload", "input", "CPU time for each byte", "bytes sent", "merging those in process 0"]
    return f"The costs of each process, when the aggregate goes into a state:\n\n{table(header, rows)}"


def small_batch_seconds(settings: Settings, source: str) -> list[float]:
    """What one more batch costs one process, and two. The same rows are run in many batches, and in one."""
    rows = SMALL_BATCHES * SMALL_BATCH_ROWS
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "lines.txt"
        path.write_text("".join(f"line {number}\n" for number in range(rows)))
        run = [str(settings.trq), "run", "-e", SMALL_PROGRAM.format(source), "--threads=1", "--format=jsonl"]
        run += [f"--param=path={path}", f"--param=rows={rows}", "--query=everything"]
        commands = [
            Command("small batches", [*run, f"--processes={count}", f"--param=batch={batch}"], [(rows,)])
            for count in [1, PROCESSES]
            for batch in [SMALL_BATCH_ROWS, rows]
        ]
        usages = race_commands(commands, settings.turns)
    pairs = zip(usages[::2], usages[1::2], strict=True)
    return [(many.seconds - one.seconds) / (SMALL_BATCHES - 1) for many, one in pairs]


def small_batches_table(seconds: dict[str, list[float]]) -> str:
    rows = [[source, *(f"{1000 * it:.3f} ms" for it in own)] for source, own in seconds.items()]
    caption = f"The cost of a batch of {SMALL_BATCH_ROWS} rows, which on two processes includes their barriers:"
    return f"{caption}\n\n{table(['from', '1 process', '2 processes'], rows)}"


def estimate(costs: Costs, barrier: float, machines: int) -> list[str]:
    steps = {
        "reading": costs.cpu_seconds,
        "link": (machines - 1) * costs.sent_bytes * 8 / (LINK_GIGABITS * 1e9),
        "merging": machines * costs.merge_seconds,
        "barriers": (machines - 1) * barrier,
    }
    cells = [f"{seconds:.3f} s" for seconds in steps.values()]
    return [str(machines), *cells, max(steps, key=lambda step: steps[step])]


def estimate_table(costs: dict[str, Costs], barrier: float) -> str:
    rows = [[name, *estimate(own, barrier, machines)] for name, own in costs.items() for machines in MACHINES]
    header = ["workload", "machines", "reading", "link", "merging", "barriers", "bound by"]
    return (
        "**An estimate, not a measurement.** In one batch, each machine reads as much as each process above, on one "
        f"thread, and sends as much to process 0, whose link carries {LINK_GIGABITS} Gbit/s. Each machine adds what "
        "the second process adds to a small batch from a file. The network's latency, shared "
        f"storage and the commit are left out.\n\n{table(header, rows)}"
    )


def processes(settings: Settings) -> str:
    workloads = [WORD_COUNT, CSV_GROUP]
    usages = {it.name: race_with_threads(settings, it) for it in workloads}
    costs = {it.name: measure_costs(settings, it, usages[it.name][1]) for it in workloads}
    small = {name: small_batch_seconds(settings, source) for name, source in SMALL_SOURCES.items()}
    alone, spread = small["a file"]
    tables = [times_table(usages), traffic_table(settings, workloads), costs_table(costs), small_batches_table(small)]
    return "\n\n".join([*tables, estimate_table(costs, max(spread - alone, 0))])
