"""Races two processes against two threads, and counts what crosses between them."""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

from . import engines
from .measure import Settings
from .report import table
from .usage import Command, Usage, race_commands
from .workloads import CSV_GROUP, WORD_COUNT, Workload

PROCESSES = 2
SPREAD = f"--processes={PROCESSES}"
SMALL_BATCHES = 100
SMALL_BATCH_ROWS = 10

KEYED_STATE = """state totals = memory();
    from range(20_000_000, batch: 1_000_000) | group_by k = n * 7919 % 2_000_000
    | persistent_aggregate rows = count(), total = sum(n) into totals;
    query answer() = from totals | aggregate keys = count(), rows = sum(rows)"""
# Every second order is paid, half a second later.
TIMED_JOIN = """state pairs = memory();
    let orders = from range(10_000_000, batch: 1_000_000) | event_time from_unix(n / 1000) | each id = n * 7919;
    let payments = from range(5_000_000, batch: 500_000) | event_time from_unix(n / 500 + 0.5) | map id = n * 15838;
    from orders | join payments on id, within: [0s, 60s] | persistent_aggregate count() into pairs;
    query answer() = from pairs"""
STATEFUL: dict[str, tuple[str, list[engines.Row]]] = {
    "keyed state": (KEYED_STATE, [(2_000_000, 20_000_000)]),
    "timed join": (TIMED_JOIN, [(5_000_000,)]),
}

SMALL_SOURCES = {"`range`": "range($rows, batch: $batch)", "a file": "lines($path, batch: $batch)"}
SMALL_PROGRAM = """param path; param rows = 0; param batch = 0; state total = memory();
    from {} | persistent_aggregate count() into total;
    query everything() = from total"""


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


def race_stateful(settings: Settings, name: str) -> list[Usage]:
    print(f"running {name}", file=sys.stderr)
    program, expected = STATEFUL[name]
    run = [str(settings.trq), "run", "-e", program, "--query=answer", "--format=jsonl"]
    commands = [
        Command(f"{name} on threads", [*run, f"--threads={PROCESSES}"], expected),
        Command(f"{name} on processes", [*run, "--threads=1", SPREAD], expected),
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
    return f"The answers agree with DuckDB's, or with what the input was made to give.\n\n{table(header, rows)}"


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


def processes(settings: Settings) -> str:
    workloads = [WORD_COUNT, CSV_GROUP]
    usages = {it.name: race_with_threads(settings, it) for it in workloads}
    usages |= {name: race_stateful(settings, name) for name in STATEFUL}
    small = {name: small_batch_seconds(settings, source) for name, source in SMALL_SOURCES.items()}
    return "\n\n".join([times_table(usages), traffic_table(settings, workloads), small_batches_table(small)])
