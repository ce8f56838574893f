"""Measures the peak memory of workloads that are hard to keep within a limit, and checks their answers."""

import json
import random
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from http.client import HTTPConnection
from pathlib import Path

from .datasets import MB
from .measure import DisagreementError, Settings, peak_private_memory, watch_private_memory
from .report import table

LIMIT = 128 * MB
JOIN_ROWS = 12_000_000
GROUPS = 5_000_000
DISTINCT_STRINGS = 6_000_000
LONG_LINES = 3000
LINE_BYTES = 150_000
FIELDS = 8000
IDLE_CLIENTS = 30
ANSWER_ROWS = 300_000
PADDING = "-" * 90


def command(settings: Settings, program: str) -> list[str]:
    limits = [f"--threads={settings.threads}", f"--memory-limit={LIMIT}"]
    return [str(settings.trq), "run", "-e", program, *limits]


def check(what: str, found: object, expected: object) -> None:
    if found != expected:
        raise DisagreementError(f"{what} gives {str(found)[:200]}, and not {str(expected)[:200]}")


def run(settings: Settings, program: str, expected: list[dict[str, object]]) -> int:
    """The peak of a program that must give these rows."""
    peak, output = peak_private_memory(command(settings, f"{program} | into jsonl('-')"))
    check(program, [json.loads(line) for line in output.splitlines()], expected)
    return peak


def null_keys(settings: Settings, _folder: Path) -> int:
    side = f"from range({JOIN_ROWS}) | each k = if n % 100 == 0 then n else null"
    program = f"""let b = {side} | map k, m = n;
        {side} | full_join b on k | aggregate rows = count(), left = sum(n), right = sum(m)"""
    total = sum(range(JOIN_ROWS))
    return run(settings, program, [{"rows": 2 * JOIN_ROWS - JOIN_ROWS // 100, "left": total, "right": total}])


def many_groups(settings: Settings, _folder: Path) -> int:
    groups = f"from range({2 * GROUPS}) | group_by k = n * 7919 % {GROUPS}"
    totals = "aggregate rows = count(), total = sum(n)"
    return max(
        run(settings, f"{groups} | take 1 | {totals}", [{"rows": GROUPS, "total": sum(range(GROUPS))}]),
        run(settings, f"{groups} | max_by n | {totals}", [{"rows": GROUPS, "total": sum(range(GROUPS, 2 * GROUPS))}]),
    )


def distinct_strings(settings: Settings, _folder: Path) -> int:
    text = f"'a string that is too long for a view, ' + string(n % {DISTINCT_STRINGS})"
    program = f"from range({DISTINCT_STRINGS * 4 // 3}) | aggregate strings = count_distinct({text})"
    return run(settings, program, [{"strings": DISTINCT_STRINGS}])


def long_lines(settings: Settings, folder: Path) -> int:
    starts = [f"{number:010}" for number in random.Random(1).sample(range(10**10), LONG_LINES)]
    path = folder / "long.txt"
    with path.open("w") as out:
        out.writelines(start * (LINE_BYTES // len(start)) + "\n" for start in starts)
    program = f"from lines('{path}') | sort line | map start = substring(line, 0, 10), bytes = length(line)"
    return run(settings, program, [{"start": start, "bytes": LINE_BYTES} for start in sorted(starts)])


def wide_parquet(settings: Settings, folder: Path) -> int:
    row: dict[str, object] = {f"f{field}": field if field % 2 else f"text {field}" for field in range(FIELDS)}
    source, sink = folder / "wide.jsonl", folder / "wide.parquet"
    source.write_text(json.dumps(row) + "\n")
    peak, _ = peak_private_memory(command(settings, f"from jsonl('{source}') | into parquet('{sink}')"))
    run(settings, f"from parquet('{sink}')", [row])
    return peak


def ask_beside_idle_clients(port: int) -> None:
    with ExitStack() as stack:
        clients = [stack.enter_context(socket.create_connection(("127.0.0.1", port), 60)) for _ in range(IDLE_CLIENTS)]
        for client in clients:
            client.sendall(f"GET /drpc/rows/{ANSWER_ROWS} HTTP/1.1\r\nHost: trq\r\n\r\n".encode())
        for client in clients:
            check("a client that reads no further", client.recv(12), b"HTTP/1.1 200")
        reader = HTTPConnection("127.0.0.1", port, timeout=60)
        stack.callback(reader.close)
        reader.request("GET", f"/drpc/rows/{ANSWER_ROWS}")
        check("the query", json.load(reader.getresponse()), [[n, f"{n}{PADDING}"] for n in range(ANSWER_ROWS)])


def idle_clients(settings: Settings, _folder: Path) -> int:
    program = f"""from range(1) | into jsonl('-');
        query rows(count: int) = from range($count) | each text = string(n) + '{PADDING}';"""
    serve = [*command(settings, program), "--serve=0"]
    with (
        subprocess.Popen(serve, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as server,
        ThreadPoolExecutor() as pool,
    ):
        peak = pool.submit(watch_private_memory, server)
        try:
            notice = next((line for line in server.stderr or [] if "serving on" in line), None)
            if notice is None:
                raise subprocess.CalledProcessError(server.wait(), serve)
            ask_beside_idle_clients(int(notice.rsplit(":", 1)[1]))
        finally:
            server.terminate()
        return peak.result()


WORKLOADS: dict[str, Callable[[Settings, Path], int]] = {
    f"a full join of {JOIN_ROWS:,} rows a side, 99% with a null key": null_keys,
    f"`take` and `max_by` over {GROUPS:,} groups": many_groups,
    f"`count_distinct` of {DISTINCT_STRINGS:,} strings": distinct_strings,
    f"a sort of {LONG_LINES:,} lines of {LINE_BYTES // 1000} kB": long_lines,
    f"one row of {FIELDS:,} fields into Parquet": wide_parquet,
    f"{IDLE_CLIENTS} HTTP clients that do not read answers of {ANSWER_ROWS:,} rows": idle_clients,
}


def peak_table(settings: Settings, workloads: dict[str, Callable[[Settings, Path], int]]) -> str:
    rows = []
    for name, workload in workloads.items():
        start = time.perf_counter()
        with tempfile.TemporaryDirectory() as folder:
            peak = workload(settings, Path(folder))
        rows.append([name, f"{peak / MB:.0f} MB", f"{peak / LIMIT:.2f}", f"{time.perf_counter() - start:.1f} s"])
    header = ["workload", "peak", "peak ÷ limit", "time, with its set-up"]
    return f"With a limit of {LIMIT // MB} MB, run once each. The answers are right.\n\n{table(header, rows)}"


def peaks(settings: Settings) -> str:
    return peak_table(settings, WORKLOADS)
