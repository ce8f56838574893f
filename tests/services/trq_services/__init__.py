"""Real Kafka, PostgreSQL and Redis servers on loopback, and the means to disturb them and trq.

To use it elsewhere, put `tests/services` on the module path:

    with Postgres() as server:
        print(server.url())

Only `topics` needs more than the standard library.
"""

from .kafka import Kafka
from .postgres import Postgres
from .redis import Redis
from .system import HarnessError

__all__ = ["HarnessError", "Kafka", "Postgres", "Redis"]
