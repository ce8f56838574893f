"""Measures the peak memory of the operators that span batches, and checks that their checkpoint does not grow."""

import json
import subprocess
import tempfile
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

from .datasets import MB
from .measure import DisagreementError, Settings, peak_private_memory
from .peaks import check, command, peak_table

ROWS = 20_000_000
WINDOW_ROWS = 10_000_000
FILES = 50
ROWS_PER_BATCH = 100_000
ROWS_PER_SECOND = 1000
TIME = f"from_unix(n // {ROWS_PER_SECOND})"

HOURS = 24
ROWS_PER_HOUR = 72_000
# By then the operators have forgotten rows many times, and the database reuses their pages.
SETTLED_HOURS = 6
MAX_GROWTH = 1.25


def run(settings: Settings, program: str, expected: dict[str, int]) -> int:
    """The peak of a program that gives a row for each batch. Each field must add up to what is expected."""
    peak, output = peak_private_memory(command(settings, f"{program} | into jsonl('-')"))
    totals: Counter[str] = Counter()
    for line in output.splitlines():
        totals.update({field: value or 0 for field, value in json.loads(line).items()})
    check(program, dict(totals), expected)
    return peak


def ranges(rows: int) -> list[str]:
    """The same rows in one batch, and in many."""
    return [f"from range({rows})", f"from range({rows}, batch: {10 * ROWS_PER_BATCH})"]


def sum_below(count: int) -> int:
    return count * (count - 1) // 2


def dedupe(settings: Settings, _folder: Path) -> int:
    steps = f"each id = n * 7919 % {ROWS} | dedupe id | aggregate rows = count(), total = sum(id)"
    expected = {"rows": ROWS, "total": sum_below(ROWS)}
    return max(run(settings, f"{source} | {steps}", expected) for source in ranges(ROWS + ROWS // 5))


def join(settings: Settings, _folder: Path) -> int:
    def program(source: str) -> str:
        side = f"{source} | event_time {TIME}"
        return f"""let b = {side} | map k = n + 5, m = n;
            {side} | each k = n | join b on k, within: 1h | aggregate rows = count(), total = sum(m)"""

    expected = {"rows": ROWS - 5, "total": sum_below(ROWS - 5)}
    return max(run(settings, program(source), expected) for source in ranges(ROWS))


def running(settings: Settings, _folder: Path) -> int:
    rows_per_key = 10
    keys = ROWS // rows_per_key
    steps = f"""event_time {TIME} | group_by k = n * 7919 % {keys} | running seen = count()
        | aggregate rows = count(), total = sum(seen)"""
    expected = {"rows": ROWS, "total": keys * sum_below(rows_per_key + 1)}
    return max(run(settings, f"{source} | {steps}", expected) for source in ranges(ROWS))


def run_window(settings: Settings, source: str, window: str, keys: int, windows_per_row: int = 1) -> int:
    """The greater peak, of a window of combiners and of one with a reducer."""

    def program(calls: str) -> str:
        return f"""{source} | window {window} | group_by k = n * 7919 % {keys} | aggregate {calls}
            | aggregate rows = sum(rows), total = sum(total), wrong = sum(if latest > total then 1 else 0)"""

    expected = {"rows": windows_per_row * WINDOW_ROWS, "total": windows_per_row * sum_below(WINDOW_ROWS), "wrong": 0}
    calls = "rows = count(), total = sum(n), latest = "
    return max(run(settings, program(calls + latest), expected) for latest in ["max(n)", "last(n)"])


def one_batch(shape: str, sizes: str, windows_per_row: int, settings: Settings, _folder: Path) -> int:
    source = f"from range({WINDOW_ROWS})"
    ways = [(source, f"{shape}({sizes}, on: {TIME})"), (f"{source} | event_time {TIME}", f"{shape}({sizes})")]
    return max(run_window(settings, *way, WINDOW_ROWS // 2, windows_per_row) for way in ways)


def many_windows(settings: Settings, _folder: Path) -> int:
    return run_window(settings, f"from range({WINDOW_ROWS})", "tumbling(1s, on: from_unix(n))", keys=1)


def write_files(settings: Settings, folder: Path) -> str:
    """Writes files that follow one another in time, and returns the source that reads them."""
    rows = WINDOW_ROWS // FILES
    for file in range(FILES):
        program = f"from range({rows}) | map n = n + {file * rows} | into csv('{folder}/{file:02}.csv')"
        subprocess.run(command(settings, program), check=True)
    return f"from csv('{folder}/*.csv', batch: {ROWS_PER_BATCH})"


def files_with_event_time(settings: Settings, folder: Path) -> int:
    source = f"{write_files(settings, folder)} | event_time {TIME}"
    return run_window(settings, source, "tumbling(1m)", WINDOW_ROWS // 2)


def files_with_on(settings: Settings, folder: Path) -> int:
    return run_window(settings, write_files(settings, folder), f"tumbling(1m, on: {TIME})", WINDOW_ROWS // 2)


ONE_BATCH = f"over one batch of {WINDOW_ROWS:,} rows"
WORKLOADS: dict[str, Callable[[Settings, Path], int]] = {
    f"`dedupe` of {ROWS:,} ids": dedupe,
    f"a timed join of {ROWS:,} rows a side": join,
    f"a timed `running` over {ROWS:,} rows": running,
    f"a tumbling window {ONE_BATCH}": partial(one_batch, "tumbling", "1d", 1),
    f"a sliding window {ONE_BATCH}": partial(one_batch, "sliding", "1h, 20m", 3),
    f"sessions {ONE_BATCH}": partial(one_batch, "session", "10m", 1),
    f"a window for each row, {ONE_BATCH}": many_windows,
    f"a window that catches up on {FILES} files, with `event_time`": files_with_event_time,
    f"a window that catches up on {FILES} files, with `on:`": files_with_on,
}


def checkpoint_sizes(settings: Settings, folder: Path) -> list[int]:
    """The size of a checkpoint after each hour of a stream. There is a run for each hour."""
    events = folder / "events.csv"
    stream = f"from csv('{events}', name: '{{}}', batch: {ROWS_PER_HOUR // 12}) | event_time from_unix(second)"
    program = f"""checkpoint sqlite('{folder}/checkpoint.db');
        let clicks = {stream.format("clicks")} | map id, clicked = second;
        {stream.format("views")} | dedupe id, within: 30m | left_join clicks on id, within: [0s, 30m]
        | map id | into jsonl('-')"""
    events.write_text("id,second\n")
    sizes, joined = [], 0
    for hour in range(HOURS):
        ids = range(hour * ROWS_PER_HOUR, (hour + 1) * ROWS_PER_HOUR)
        with events.open("a") as out:
            out.writelines(f"{n},{n * 3600 // ROWS_PER_HOUR}\n" for n in ids)
        drain = ["--drain"] if hour == HOURS - 1 else []
        output = subprocess.run([*command(settings, program), *drain], check=True, stdout=subprocess.PIPE).stdout
        joined += len(output.splitlines())
        sizes.append(sum(path.stat().st_size for path in folder.glob("checkpoint.db*")))
    check(program, joined, HOURS * ROWS_PER_HOUR)
    return sizes


def level_checkpoint(settings: Settings) -> str:
    with tempfile.TemporaryDirectory() as folder:
        sizes = checkpoint_sizes(settings, Path(folder))
    settled, largest = max(sizes[:SETTLED_HOURS]), max(sizes)
    found = f"{settled / MB:.1f} MB after {SETTLED_HOURS} hours, and at most {largest / MB:.1f} MB in {HOURS}"
    if largest > MAX_GROWTH * settled:
        raise DisagreementError(f"the checkpoint of a stream with `within:` grows: it takes {found}")
    return (
        f"With `within: 30m` and {ROWS_PER_HOUR:,} rows an hour, the checkpoint of a dedupe and a join takes {found}."
    )


def stream_peaks(settings: Settings) -> str:
    return f"{peak_table(settings, WORKLOADS)}\n\n{level_checkpoint(settings)}"
