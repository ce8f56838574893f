"""The parts of the report that need a real Kafka, PostgreSQL or Redis. The harness in tests/services starts those."""

from collections.abc import Callable

from ..measure import Settings
from .consuming import kafka
from .upserting import stores

PARTS: dict[str, Callable[[Settings], str]] = {part.__name__: part for part in [kafka, stores]}
