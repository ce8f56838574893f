"""Runs the suites. An engine takes all its turns at a query one after another, so none waits for fresh memory."""

import pickle
import shlex
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median

from .. import engines, tpch
from ..engines import TRQ, Outcome, PeerRunner
from ..measure import Settings, check_answers
from ..report import table
from ..workloads import Workload
from . import clickbench, h2o, ordinary
from .bounds import bounds_report
from .fusion import Chain


def suites(rows: int, scale: float) -> dict[str, list[Workload]]:
    return {
        "clickbench": clickbench.workloads(rows),
        "h2o": h2o.workloads(rows),
        tpch.ALL: list(tpch.workloads(scale).values()),
        "ordinary": ordinary.workloads(rows, scale),
    }


def take_turns(run: Callable[[bool], Outcome], turns: int) -> Outcome:
    """The rows of a first run that is not timed, and the median time of the rest."""
    rows = run(True).rows
    return Outcome(median(run(False).seconds for _ in range(turns)), rows)


def peer_outcome(settings: Settings, engine: str, run: PeerRunner, workload: Workload, path: Path) -> Outcome:
    """Each is kept beside the data, for `--recall`."""
    kept = settings.data / "peers" / path.name / f"{workload.name}-{engine}-{settings.threads}.pickle"
    if settings.recall and kept.exists():
        recalled: Outcome = pickle.loads(kept.read_bytes())
        return recalled
    outcome = take_turns(partial(run, workload, path), settings.turns)
    kept.parent.mkdir(parents=True, exist_ok=True)
    kept.write_bytes(pickle.dumps(outcome))
    return outcome


def race_one(settings: Settings, peers: dict[str, PeerRunner], workload: Workload) -> dict[str, float]:
    path = workload.dataset.ensure(settings.data)
    outcomes = {}
    if TRQ in settings.engines:
        command = engines.trq_command(settings.trq, workload, path, settings.threads)
        outcomes[TRQ] = take_turns(partial(engines.run_trq, workload, command), settings.turns)
    outcomes |= {engine: peer_outcome(settings, engine, run, workload, path) for engine, run in peers.items()}
    (first, expected), *others = outcomes.items()
    for engine, outcome in others:
        check_answers(f"{workload.name}: {first} and {engine}", workload, expected.rows, outcome.rows)
    seconds = {engine: outcome.seconds for engine, outcome in outcomes.items()}
    print(workload.name, *(f"{engine} {time:.3f}" for engine, time in seconds.items()), sep="  ", file=sys.stderr)
    return seconds


def suite_report(settings: Settings, times: dict[str, dict[str, float]]) -> str:
    header = ["query", *settings.engines]
    rows = [[name, *(f"{seconds[engine]:.3f} s" for engine in settings.engines)] for name, seconds in times.items()]
    means = [geometric_mean(seconds[engine] for seconds in times.values()) for engine in settings.engines]
    rows.append(["geometric mean", *(f"{mean:.3f} s" for mean in means)])
    peers = [engine for engine in settings.engines if engine != TRQ]
    if TRQ not in settings.engines or not peers:
        return table(header, rows)
    ratios = {name: min(seconds[peer] for peer in peers) / seconds[TRQ] for name, seconds in times.items()}
    mean, worst = geometric_mean(ratios.values()), min(ratios, key=ratios.__getitem__)
    for row, ratio in zip(rows, [*ratios.values(), mean], strict=True):
        row.append(f"{ratio:.2f}")
    summary = f"The geometric mean of the ratios is {mean:.2f}, and the least is {ratios[worst]:.2f}, of {worst}."
    return f"{table([*header, 'fastest peer ÷ trq'], rows)}\n\n{summary}"


def race(settings: Settings) -> str:
    sections = [f"On {settings.threads} threads. Each engine takes its turns at a query one after another."]
    if settings.recall:
        sections.append("The peers' times and answers are those of an earlier run, where there was one.")
    for suite, workloads in settings.suites.items():
        # Starting a peer takes longer than most queries do, so one process serves the whole suite.
        with ExitStack() as stack:
            names = [engine for engine in settings.engines if engine != TRQ]
            peers = {name: stack.enter_context(engines.start_peer(name, settings.threads)) for name in names}
            times = {workload.name: race_one(settings, peers, workload) for workload in workloads}
        sections.append(f"### {suite}\n\n{suite_report(settings, times)}")
        if settings.bounds and TRQ in settings.engines and names:
            sections.append(bounds_report(settings, suite, times))
    return "\n\n".join(sections)


def show(settings: Settings, workload: Workload | Chain) -> str:
    """A shell script that runs trq's program, with the program in its comments. The data is made if it is not there."""
    program = settings.data / "programs" / f"{workload.name}.trq"
    program.parent.mkdir(parents=True, exist_ok=True)
    program.write_text(f"{workload.trq.rstrip()}\n")
    params: dict[str, object] = {"path": workload.dataset.ensure(settings.data)}
    if isinstance(workload, Workload):
        params |= workload.params
        if workload.writes:
            params["out"] = program.with_suffix(f".{workload.writes}")
    flags = [*(f"--param={name}={value}" for name, value in params.items()), f"--threads={settings.threads}"]
    command = shlex.join([str(settings.trq), "run", str(program), *flags, "--format=jsonl"])
    return "\n".join([*(f"# {line}".rstrip() for line in workload.trq.splitlines()), command, ""])
