"""Measures each process of a cluster by itself, and estimates from that what would bound a larger one."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import mean

from trq_services import Postgres, Redis
from trq_services.system import LOOPBACK, free_port

from . import engines
from .datasets import MB
from .engines import Row
from .measure import Settings, check_agreement, watch_private_memory
from .processes import STATEFUL
from .report import table

PROCESS_COUNTS = [2, 4, 8]
MACHINES = [10, 100]
PEAK_KEYS = 12_000_000
STORED_KEYS = 500_000


def counting(store: str, keys: int, name: str = "counts") -> str:
    """Each key comes twice, in scattered order, over 24 batches."""
    return f"""state {name} = {store};
        from range({2 * keys}, batch: {keys // 12}) | group_by k = n * 7919 % {keys}
        | persistent_aggregate rows = count() into {name};
        query answer() = from range(1000) | map k = n | state_query {name} by k
        | aggregate keys = count(), rows = sum(rows)"""


COUNTED: list[Row] = [(1000, 2000)]


@contextmanager
def running(
    settings: Settings, program: str, expected: list[Row], count: int
) -> Iterator[list[subprocess.Popen[bytes]]]:
    """The caller waits for the processes, and the answer is then checked."""
    with tempfile.TemporaryDirectory() as directory, tempfile.TemporaryFile() as out, ExitStack() as stack:
        hosts = Path(directory) / "hosts"
        hosts.write_text("".join(f"{LOOPBACK}:{free_port()}\n" for _ in range(count)))
        run = [str(settings.trq), "run", "-e", program, "--query=answer", "--format=jsonl", "--threads=1"]
        commands = [[*run, f"--hosts={hosts}", f"--process={index}"] for index in range(count)]
        yield [stack.enter_context(subprocess.Popen(command, stdout=out)) for command in commands]
        out.seek(0)
        check_agreement("the cluster and the reference", engines.parse_rows(out.read()), expected)


def largest_peak(settings: Settings, count: int) -> int:
    with (
        running(settings, counting("memory()", PEAK_KEYS), COUNTED, count) as processes,
        ThreadPoolExecutor(count) as pool,
    ):
        return max(pool.map(watch_private_memory, processes))


def peaks_table(settings: Settings) -> str:
    peaks = {count: largest_peak(settings, count) for count in [1, *PROCESS_COUNTS]}
    rows = [[str(count), f"{peak / MB:.0f} MB", f"{peak / peaks[1]:.2f}"] for count, peak in peaks.items()]
    header = ["processes", "the largest peak", "of one process's"]
    return f"Private memory, with a memory state of {PEAK_KEYS:,} keys:\n\n{table(header, rows)}"


@dataclass(frozen=True)
class Work:
    """In seconds of processor time."""

    by_process: list[float]
    # All else that the machine did meanwhile.
    store: float

    @property
    def follower(self) -> float:
        return mean(self.by_process[1:])

    @property
    def extra(self) -> float:
        """What process 0 does beyond the share that each process has."""
        return max(self.by_process[0] - self.follower, 0)


def busy_seconds() -> float:
    user, nice, system = map(int, Path("/proc/stat").read_text().split()[1:4])
    return (user + nice + system) / os.sysconf("SC_CLK_TCK")


def measure_work(settings: Settings, program: str, expected: list[Row], count: int) -> Work:
    before = busy_seconds()
    with running(settings, program, expected, count) as processes:
        usages = [os.wait4(process.pid, 0)[2] for process in processes]
        seconds = [usage.ru_utime + usage.ru_stime for usage in usages]
        return Work(seconds, max(busy_seconds() - before - sum(seconds), 0))


def measure_all(settings: Settings) -> dict[str, list[Work]]:
    works = {name: [measure_work(settings, *it, count) for count in PROCESS_COUNTS] for name, it in STATEFUL.items()}
    servers: dict[str, type[Postgres | Redis]] = {"PostgreSQL": Postgres, "Redis": Redis}
    for name, kind in servers.items():
        print(f"running {name}", file=sys.stderr)
        with kind() as server:
            store, own = f'{server.name}("{server.url()}")', []
            for count in PROCESS_COUNTS:
                program = f'checkpoint {store} name: "of{count}"; {counting(store, STORED_KEYS, f"counts{count}")}'
                own.append(measure_work(settings, program, COUNTED, count))
            works[f"state in {name}"] = own
    return works


def shares_table(works: dict[str, list[Work]]) -> str:
    rows = [[name, *(f"{it.by_process[0] / sum(it.by_process):.0%}" for it in own)] for name, own in works.items()]
    rows.append(["an even share", *(f"{1 / count:.0%}" for count in PROCESS_COUNTS)])
    header = ["workload", *(f"{count} processes" for count in PROCESS_COUNTS)]
    return f"Process 0's share of the processor time of all processes:\n\n{table(header, rows)}"


def estimate(work: Work, machines: int) -> list[str]:
    growth = machines / len(work.by_process)
    steps = {"each machine": work.follower, "process 0": work.extra * growth, "the store": work.store * growth}
    return [str(machines), *(f"{it:.2f} s" for it in steps.values()), max(steps, key=lambda step: steps[step])]


def estimate_table(works: dict[str, list[Work]]) -> str:
    rows = [[name, *estimate(own[-1], machines)] for name, own in works.items() for machines in MACHINES]
    header = ["workload", "machines", "each machine", "process 0 besides", "the store", "bound by"]
    return (
        f"**An estimate, not a measurement.** Each machine gets as much input as one of {PROCESS_COUNTS[-1]} "
        "processes. What process 0 does besides, and what the store does, grow with the number of machines. "
        f"The network is left out.\n\n{table(header, rows)}"
    )


def cluster(settings: Settings) -> str:
    works = measure_all(settings)
    return "\n\n".join([peaks_table(settings), shares_table(works), estimate_table(works)])
