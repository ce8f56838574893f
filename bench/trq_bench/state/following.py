"""What it costs to find nothing new, how soon a line is seen, and memory while the input outruns the run."""

import random
import re
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median, quantiles

from ..datasets import MB, SEED
from ..measure import DisagreementError, Settings
from .running import BATCH_LINES, BATCHES, Server, new_site, text_lines, word_count

FILES = 1000
FILE_BYTES = 10 * MB
IDLE_SECONDS = 10
PROBES = 2000
LINES_BEFORE_PROBE = 100
COPIES = 10


def cpu_seconds(server: Server) -> float:
    """Of the threads that are alive."""
    threads = Path(f"/proc/{server.pid}/task").iterdir()
    return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads) / 1e9


def private_memory(server: Server) -> int:
    found = re.search(r"RssAnon:\s*(\d+) kB", Path(f"/proc/{server.pid}/status").read_text())
    assert found
    return 1024 * int(found[1])


def restart(settings: Settings) -> str:
    def line_count(follows: str) -> str:
        source = f'lines("logs/*.txt", follow: {follows})'
        return f'state total = sqlite("total.db"); from {source} | persistent_aggregate count() into total'

    body = "".join(text_lines(settings)[: 2 * BATCH_LINES])[:FILE_BYTES] + "\n"
    with new_site(settings) as site:
        for number in range(FILES):
            site.append(f"file {number}\n{body}", f"{number}.txt")
        site.run(line_count("false"))
        runs = [site.run(line_count("false")) for _ in range(settings.turns)]
        if not all("nothing new" in said for _, said in runs):
            raise DisagreementError("a run over files that were read found new rows")
        report = (
            f"A run with nothing new, over {FILES * FILE_BYTES / (1000 * MB):.0f} GB already read in {FILES:,} files, "
            f"takes {1000 * median(seconds for seconds, _ in runs):.0f} ms."
        )
        if sys.platform != "linux":
            return report
        with site.serve(line_count("true")) as server:
            time.sleep(1)
            before = cpu_seconds(server)
            time.sleep(IDLE_SECONDS)
            return f"{report}\nFollowing them takes {(cpu_seconds(server) - before) / IDLE_SECONDS:.2%} of a core."


def latency(settings: Settings) -> str:
    lines, draw, delays = text_lines(settings), random.Random(SEED), []
    with new_site(settings) as site:
        site.append("".join(lines))
        with site.serve(word_count(follows=True)) as server:
            server.wait_for_txid(BATCHES)
            for probe in range(PROBES):
                text = "".join(draw.choices(lines, k=LINES_BEFORE_PROBE))
                time.sleep(draw.uniform(0, 0.005))
                start = time.perf_counter()
                site.append(f"{text}probe{probe}\n")
                while server.count(f"probe{probe}") is None:
                    time.sleep(0.0005)
                delays.append(1000 * (time.perf_counter() - start))
    return (
        f"The last of {LINES_BEFORE_PROBE + 1} appended lines is visible to a query after {median(delays):.1f} ms. "
        f"Of {PROBES:,} tries, the 99th percentile is {quantiles(delays, n=100)[-1]:.1f} ms "
        f"and the slowest {max(delays):.1f} ms."
    )


def backlog(settings: Settings) -> str:
    if sys.platform != "linux":
        return "Private memory is measured only on Linux."
    text, all_lines = "".join(text_lines(settings)), COPIES * BATCHES * BATCH_LINES
    early = peak = most_waiting = 0.0
    with new_site(settings) as site, site.serve(word_count(follows=True)) as server, ThreadPoolExecutor(1) as pool:
        writes = [pool.submit(site.append, text) for _ in range(COPIES)]
        while (metrics := server.metrics())["trq_rows_total"] < all_lines:
            peak = max(peak, private_memory(server))
            early = peak if metrics["trq_rows_total"] <= all_lines / COPIES else early
            most_waiting = max(most_waiting, metrics.get("trq_backlog_bytes", 0))
            time.sleep(0.02)
            for write in filter(lambda write: write.done(), writes):
                write.result()
    return (
        f"A followed word count that falls {most_waiting / MB:,.0f} MB behind its file peaks at {peak / MB:.0f} MB of "
        f"private memory, and had reached {early / MB:.0f} MB after the first {1 / COPIES:.0%} of the lines."
    )
