"""The parts of the report that race trq against itself, and against the time that it takes just to read a file."""

import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import numpy as np

from . import datasets, engines
from .measure import Settings, check_agreement
from .report import table
from .workloads import CSV_GROUP, JSONL_GROUP, LOG_REGEX, WORD_COUNT

MAIN_RULES = ["push_projection", "split_combiner", "fuse_local"]
READ_BYTES = 256 << 10

FILTERS = """param path; from parquet($path) | each total = amount * quantity | filter quantity > 1
    | filter status != 'returned' | filter total < 4000
    | group_by country | aggregate n = count(), total = sum(total)"""
COMBINERS = """param path;
    combiner total(x) { init = x ?? 0, combine(a, b) = a + b, zero = 0 };
    combiner mean(x) { init = {sum: x ?? 0, n: 1}, combine(a, b) = {sum: a.sum + b.sum, n: a.n + b.n},
                       zero = {sum: 0, n: 0}, finish(a) = a.sum / a.n };
    from parquet($path) | group_by key = user_id % 1000 | aggregate x = """


@dataclass(frozen=True)
class Variant:
    program: str
    path: Path
    flags: tuple[str, ...] = ()


def race_variants(settings: Settings, variants: list[Variant]) -> list[float]:
    """The median time of each. They take turns, and must give the same rows."""
    times: list[list[float]] = [[] for _ in variants]
    for turn in range(1 + settings.turns):
        answers = []
        for variant, own in zip(variants, times, strict=True):
            flags = [f"--param=path={variant.path}", "--format=jsonl", f"--threads={settings.threads}", *variant.flags]
            seconds, output = engines.run_process([str(settings.trq), "run", "-e", variant.program, *flags])
            own.append(seconds)
            answers.append(output)
        for answer in answers[1:] if turn == 0 else []:
            check_agreement(variants[0].program, engines.parse_rows(answers[0]), engines.parse_rows(answer))
    return [median(own[1:]) for own in times]


def count_line_ends(path: Path, threads: int) -> float:
    """Each thread reads its share into a buffer that stays in its cache. NumPy compares it with vector instructions."""
    size = path.stat().st_size

    def count(thread: int) -> int:
        buffer, found = np.empty(READ_BYTES, np.uint8), np.empty(READ_BYTES, np.bool_)
        lines = 0
        with path.open("rb", buffering=0) as file:
            for offset in range(thread * READ_BYTES, size, threads * READ_BYTES):
                length = os.preadv(file.fileno(), [buffer.data], offset)
                lines += int(np.count_nonzero(np.equal(buffer[:length], ord("\n"), out=found[:length])))
        return lines

    start = time.perf_counter()
    with ThreadPoolExecutor(threads) as pool:
        sum(pool.map(count, range(threads)))
    return time.perf_counter() - start


def limit(settings: Settings) -> str:
    rows = []
    for workload in [WORD_COUNT, CSV_GROUP, JSONL_GROUP, LOG_REGEX]:
        path = workload.dataset.ensure(settings.data)
        [ours] = race_variants(settings, [Variant(workload.trq, path)])
        least = median(count_line_ends(path, settings.threads) for _ in range(settings.turns))
        rows.append([workload.name, f"{least:.3f} s", f"{ours:.3f} s", f"{ours / least:.1f}"])
    return table(["workload", "reading and counting line ends", "trq", "trq ÷ that"], rows)


def rules(settings: Settings) -> str:
    programs = {
        WORD_COUNT.name: (WORD_COUNT.trq, WORD_COUNT.dataset),
        CSV_GROUP.name: (CSV_GROUP.trq, CSV_GROUP.dataset),
        "three filters and a group, on Parquet": (FILTERS, datasets.ORDERS_PARQUET),
    }
    rows = []
    for name, (program, dataset) in programs.items():
        spread = program.replace("| group_by", "| parallelism_hint 4 | group_by") + " | parallelism_hint 4"
        flags = [(), *((f"--disable-rule={rule}",) for rule in MAIN_RULES)]
        base, *others = race_variants(settings, [Variant(spread, dataset.ensure(settings.data), it) for it in flags])
        rows.append([name, f"{base:.3f} s", *(f"{seconds / base:.2f}" for seconds in others)])
    caption = "With 4 partitions on each side of the exchange. How many times as long it takes without each rule:"
    return f"{caption}\n\n{table(['workload', 'all rules', *MAIN_RULES], rows)}"


def overheads(settings: Settings) -> str:
    events, words, orders = (it.ensure(settings.data) for it in [datasets.EVENTS, datasets.WORDS, datasets.ORDERS_CSV])

    def hinted(program: str) -> str:
        return program.replace("| group_by", "| parallelism_hint 64 | group_by") + " | parallelism_hint 64"

    def filtered(options: str) -> Variant:
        return Variant(f"param path; from csv($path{options}) | filter amount < 1.5", orders, ("--threads=1",))

    def aggregated(call: str) -> Variant:
        return Variant(f"{COMBINERS}{call}(amount)", events)

    pairs = [
        ("a combiner for sum, against `sum`", aggregated("sum"), aggregated("total")),
        ("a combiner with a record, against `avg`", aggregated("avg"), aggregated("mean")),
        ("word-count with 64 partitions", Variant(WORD_COUNT.trq, words), Variant(hinted(WORD_COUNT.trq), words)),
        ("csv-group with 64 partitions", Variant(CSV_GROUP.trq, orders), Variant(hinted(CSV_GROUP.trq), orders)),
        ("a filter on one thread, in batches of 1,000", filtered(""), filtered(", batch: 1000")),
    ]
    rows = []
    for name, plain, other in pairs:
        base, seconds = race_variants(settings, [plain, other])
        rows.append([name, f"{base:.3f} s", f"{seconds:.3f} s", f"{seconds / base:.2f}"])
    return table(["what", "without it", "with it", "ratio"], rows)


PARTS: dict[str, Callable[[Settings], str]] = {part.__name__: part for part in [limit, rules, overheads]}
