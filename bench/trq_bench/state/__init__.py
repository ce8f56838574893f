"""The parts of the report that measure runs with a checkpoint. `running` starts those runs and talks to them."""

from collections.abc import Callable

from ..measure import Settings
from .committing import commits, growth
from .following import backlog, latency, restart
from .querying import queries

PARTS: dict[str, Callable[[Settings], str]] = {
    part.__name__: part for part in [commits, growth, restart, latency, backlog, queries]
}
