"""Measures each operator that can spill, with input and results ten times the memory limit."""

import time

from .datasets import MB
from .measure import DisagreementError, Settings, peak_private_memory
from .report import table

LIMIT = 256 * MB
# A row has two ints and a text of about 96 bytes, with its view.
ROW_BYTES = 128
ROWS = 10 * LIMIT // ROW_BYTES
PADDING = "-" * 87


def source(rows: int) -> str:
    return f"from range({rows}) | each k = n * 7919 % 1_000_000_007, text = string(k) + '{PADDING}'"


# These read every field, so that the optimizer can drop none.
TOTALS = "aggregate count(), sum(n), sum(k), max(text)"
ENDS = "aggregate count(), sum(k), max(text), first(n), last(n)"

PROGRAMS = {
    "aggregation": f"{source(ROWS)} | group_by text | aggregate n = sum(n), k = max(k) | {TOTALS}",
    "distinct": f"{source(ROWS)} | distinct | {TOTALS}",
    "sort": f"{source(ROWS)} | sort k | {ENDS}",
    "join": f"""let b = {source(ROWS)} | map k, m = n, other = text;
        {source(ROWS)} | join b on k | {TOTALS}, sum(m), max(other)""",
    "order across partitions": f"{source(ROWS)} | partition n | parallelism_hint 4 | {ENDS}",
}


def spilling(settings: Settings) -> str:
    def run(program: str, flags: list[str]) -> tuple[float, int, bytes]:
        start = time.perf_counter()
        command = [str(settings.trq), "run", "-e", program, f"--threads={settings.threads}", *flags]
        peak, output = peak_private_memory(command)
        return time.perf_counter() - start, peak, output

    rows = []
    for name, program in PROGRAMS.items():
        free, free_peak, expected = run(program, [])
        seconds, peak, output = run(program, [f"--memory-limit={LIMIT}"])
        if output != expected:
            raise DisagreementError(f"{name} gives {output!r} with a limit, and {expected!r} without")
        times = [f"{free:.1f} s", f"{free_peak / MB:.0f} MB", f"{seconds:.1f} s", f"{peak / MB:.0f} MB"]
        rows.append([name, *times, f"{seconds / free:.2f}"])
    header = ["operator", "no limit", "peak", f"limit of {LIMIT // MB} MB", "peak", "ratio of times"]
    return f"{ROWS:,} rows of {ROW_BYTES} bytes, run once each. The answers agree.\n\n{table(header, rows)}"
