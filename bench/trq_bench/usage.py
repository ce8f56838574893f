"""Races whole commands, by the clock and by the CPU time that they use."""

import resource
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median

from . import engines
from .engines import Row
from .measure import check_agreement


@dataclass(frozen=True)
class Command:
    name: str
    arguments: list[str]
    # What it must print, as JSON lines.
    expected: list[Row]


@dataclass(frozen=True)
class Usage:
    seconds: float
    # With that of the processes that it started and waited for.
    cpu_seconds: float


def cpu_of_children() -> float:
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


def run_checked(command: Command) -> Usage:
    before = cpu_of_children()
    seconds, output = engines.run_process(command.arguments)
    usage = Usage(seconds, cpu_of_children() - before)
    check_agreement(f"{command.name} and the reference", engines.parse_rows(output), command.expected)
    return usage


def race_commands(commands: list[Command], turns: int, before_turn: Callable[[], None] = lambda: None) -> list[Usage]:
    """The medians of each. They take turns, of which the first warms the caches and does not count."""
    usages: list[list[Usage]] = [[] for _ in commands]
    for _ in range(1 + turns):
        before_turn()
        for command, own in zip(commands, usages, strict=True):
            own.append(run_checked(command))
    return [Usage(median(it.seconds for it in own[1:]), median(it.cpu_seconds for it in own[1:])) for own in usages]
