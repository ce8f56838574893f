"""The command line. The report goes to standard output, and progress to standard error."""

import argparse
import os
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from trq_services import HarnessError

from . import (
    analysis,
    cluster,
    costs,
    frames,
    peaks,
    processes,
    report,
    services,
    spilling,
    state,
    storm,
    stream_peaks,
    tenfold,
    tpch,
)
from .binary import BENCH, build_trq
from .engines import PEERS, TRQ
from .measure import DisagreementError, Settings
from .nexmark import queries, racing
from .race import fusion
from .race.racing import race, show, suites
from .workloads import WORKLOADS, Workload

PARTS = report.PARTS | costs.PARTS | state.PARTS | services.PARTS
PARTS |= {"processes": processes.processes, "spilling": spilling.spilling, "storm": storm.storm}
PARTS |= {"peaks": peaks.peaks, "tenfold": tenfold.tenfold, "analysis-growth": analysis.analysis_growth}
PARTS |= {"nexmark": racing.nexmark}
PARTS |= {"stream-peaks": stream_peaks.stream_peaks}
PARTS |= {"race": race, "fusion": fusion.fusion, "python": frames.python, "cluster": cluster.cluster}
ROWS = 10_000_000


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def scale_factor(text: str) -> float:
    if not float(text) >= 0.1:
        raise argparse.ArgumentTypeError("must be at least 0.1, below which some queries find no rows")
    return float(text)


def row_count(text: str) -> int:
    if int(text) < 100_000:
        raise argparse.ArgumentTypeError("must be at least 100000, below which some queries find no rows")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/run", description="Race trq against DuckDB, Polars and DataFusion.")

    def choose(flag: str, choices: Iterable[str], what: str, also: Iterable[str] = ()) -> None:
        names = list(choices)
        text = f"{what}: {', '.join(names)} (default: all)"
        parser.add_argument(flag, nargs="+", choices=[*names, *also], default=names, metavar="NAME", help=text)

    raced = suites(ROWS, 1)
    raced_names = [workload.name for suite in raced.values() for workload in suite]
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    choose(
        "--parts",
        PARTS,
        "what to measure; memory makes a 4 GB file, restart needs 10 GB, kafka, lake and storm Maven, nexmark a JDK",
    )
    choose(
        "--workloads",
        [*WORKLOADS, analysis.ALL, tpch.ALL],
        "the queries of times, baseline and scaling (tpch-q3 is one of tpch, and rank one of analysis)",
        [*raced, *raced_names, *analysis.WORKLOADS],
    )
    choose("--suites", raced, "the queries of race (or single ones, as its report names them)", raced_names)
    choose("--engines", [TRQ, *PEERS], "the engines of times and race")
    parser.add_argument("--recall", action="store_true", help="in race, reuse the peers' last times and answers")
    parser.add_argument("--bounds", action="store_true", help="in race, also profile trq with perf")
    parser.add_argument(
        "--show",
        nargs="+",
        choices=[*WORKLOADS, *analysis.WORKLOADS, *raced, *raced_names, *(it.name for it in fusion.chains(ROWS))],
        metavar="NAME",
        help="time nothing, but print trq's program and command for these workloads, suites or chains of fusion",
    )
    choose("--queries", queries.NAMES, "the queries of nexmark")
    parser.add_argument("--trq", type=Path, metavar="PATH", help="the binary to time (default: build it in release)")
    parser.add_argument("--baseline", type=Path, metavar="PATH", help="another build of trq, for the part baseline")
    parser.add_argument("--data", type=Path, default=BENCH / "data", metavar="DIR", help="default: bench/data")
    parser.add_argument("--scale", type=scale_factor, default=1, metavar="X", help="of the TPC-H data (default: 1)")
    parser.add_argument(
        "--rows", type=row_count, default=ROWS, metavar="N", help=f"of race, lake, python (default: {ROWS})"
    )
    parser.add_argument("--events", type=positive, default=5_000_000, metavar="N", help="of nexmark (default: 5000000)")
    parser.add_argument("--threads", type=positive, default=cores, metavar="N", help="default: every core")
    parser.add_argument("--turns", type=positive, default=5, metavar="N", help="timed runs of each query (default: 5)")
    return parser.parse_args()


def select_suites(names: list[str], raced: dict[str, list[Workload]]) -> dict[str, list[Workload]]:
    chosen = {suite: [it for it in raced[suite] if suite in names or it.name in names] for suite in raced}
    return {suite: workloads for suite, workloads in chosen.items() if workloads}


def select_workloads(names: list[str], raced: dict[str, list[Workload]]) -> list[Workload]:
    known = WORKLOADS | analysis.WORKLOADS | {it.name: it for suite in raced.values() for it in suite}
    sets = {suite: [it.name for it in raced[suite]] for suite in raced} | {analysis.ALL: list(analysis.WORKLOADS)}
    expanded = (part for name in names for part in sets.get(name, [name]))
    return [known[name] for name in dict.fromkeys(expanded)]


def main() -> None:
    arguments = parse_arguments()
    needs_trq = TRQ in arguments.engines or not set(arguments.parts) <= {"times", "race"}
    raced = suites(arguments.rows, arguments.scale)
    settings = Settings(
        trq=arguments.trq.resolve() if arguments.trq else build_trq() if needs_trq else Path(TRQ),
        is_prebuilt=arguments.trq is not None,
        baseline=arguments.baseline.resolve() if arguments.baseline else None,
        data=arguments.data.resolve(),
        workloads=select_workloads(arguments.workloads, raced),
        engines=list(dict.fromkeys(arguments.engines)),
        threads=arguments.threads,
        turns=arguments.turns,
        events=arguments.events,
        queries=list(dict.fromkeys(arguments.queries)),
        suites=select_suites(arguments.suites, raced),
        rows=arguments.rows,
        recall=arguments.recall,
        bounds=arguments.bounds,
    )
    if arguments.show:
        chains = {chain.name: chain for chain in fusion.chains(arguments.rows)}
        for name in arguments.show:
            for shown in [chains[name]] if name in chains else select_workloads([name], raced):
                print(show(settings, shown))
        return
    print(report.setup(settings), flush=True)
    for part in arguments.parts:
        print(f"\n## {part.capitalize()}\n\n{PARTS[part](settings)}", flush=True)


if __name__ == "__main__":
    try:
        main()
    except (DisagreementError, HarnessError, OSError, subprocess.SubprocessError) as error:
        sys.exit(f"error: {error}")
