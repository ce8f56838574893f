"""What the soaks share: a stream of events, a program whose results do not depend on its batches, and when to kill."""

import json
import os
import random
import time
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from threading import Event
from typing import Any, Self

from .runs import Run
from .system import HarnessError

KILLS = int(os.environ.get("TRQ_KILLS") or 20)
SEED = int(os.environ.get("TRQ_SEED") or random.randrange(10**6))

SCHEMA = "{id: int, key: string}"
WINDOW = 100
ROUND = 500
# The feeder stays within this many rounds of the first one that is not wholly committed.
AHEAD = 8

Row = dict[str, Any]


def program(source: str, store: str, sink: str) -> str:
    """An event's time is its id, in seconds. The lateness is more than the feeder's lead, so no event is ever late."""
    return f"""
        checkpoint {store};
        state rounds = {store};
        state windows = {store};

        let events = from {source};
        from events | group_by lap = string(id // {ROUND}) | persistent_aggregate count() into rounds;

        let counted = from events
        | window tumbling({WINDOW}s, on: from_unix(id), lateness: {(AHEAD + 1) * ROUND}s, late: discard())
        | group_by key
        | aggregate n = count(), ids = sum(id)
        | map start = int(to_unix(window_start)), key, n, ids;

        # Sums, so that a window that arrives twice shows.
        from counted | group_by start, key | persistent_aggregate n = sum(n), ids = sum(ids) into windows;
        from counted | into {sink};
    """


def event(number: int) -> Row:
    return {"id": number, "key": f"k{number * number % 37}"}


def bag(rows: Iterable[Row]) -> Counter[str]:
    return Counter(json.dumps(row, sort_keys=True) for row in rows)


def expected_windows(events: int) -> Counter[str]:
    ids: dict[tuple[int, str], list[int]] = {}
    for number in range(events):
        ids.setdefault((number - number % WINDOW, event(number)["key"]), []).append(number)
    return bag({"start": start, "key": key, "n": len(some), "ids": sum(some)} for (start, key), some in ids.items())


def check_equal(name: str, found: Counter[str], expected: Counter[str]) -> None:
    lacking, extra = expected - found, found - expected
    if lacking or extra:
        raise AssertionError(
            f"{name} lacks {lacking.total()} of {expected.total()} rows, such as {list(lacking)[:3]}, "
            f"and has {extra.total()} too many, such as {list(extra)[:3]} (TRQ_SEED={SEED})"
        )


class Feeder:
    """Writes events every few milliseconds, unless it is far ahead. Either way a run always has work."""

    def __init__(self, write: Callable[[list[Row]], None], read_rounds: Callable[[], list[Row]]) -> None:
        self.write, self.read_rounds = write, read_rounds
        self.events = 0
        self.is_over = Event()
        self.pool = ThreadPoolExecutor(1)

    def __enter__(self) -> Self:
        self.feeding = self.pool.submit(self.feed)
        return self

    def __exit__(self, *_: object) -> None:
        self.is_over.set()
        self.pool.shutdown()
        self.feeding.result()

    def feed(self) -> None:
        limit = AHEAD * ROUND
        while not self.is_over.wait(0.01 if self.events < limit else 0.1):
            if numbers := range(self.events, min(self.events + 25, limit)):
                self.write([event(number) for number in numbers])
                self.events = numbers.stop
                continue
            # The store may be down.
            with suppress(HarnessError):
                whole = {int(row["lap"]) for row in self.read_rounds() if row["count"] >= ROUND}
                limit = (min(set(range(len(whole) + 1)) - whole) + AHEAD) * ROUND

    def committed(self) -> int:
        return sum(row["count"] for row in self.read_rounds())

    def wait_for_commit(self, run: Run, beyond: int | None = None) -> None:
        mark = self.committed() if beyond is None else beyond
        run.until(f"a commit beyond {mark} events", lambda: self.committed() > mark, 60)

    def wait_for_windows(self, run: Run) -> None:
        """Until windows are closing, so that every batch has rows for the sink."""
        self.wait_for_commit(run, beyond=(AHEAD + 2) * ROUND)

    def wait_to_kill(self, run: Run, draw: random.Random) -> bool:
        """Says whether the run is known to be under way. A third of the kills fall in its start or recovery."""
        if draw.random() < 1 / 3:
            time.sleep(0.6 * draw.random() ** 2)
            return False
        # The first may only be the recovery of a batch of the run before.
        self.wait_for_commit(run)
        self.wait_for_commit(run)
        time.sleep(0.15 * draw.random())
        return True
