"""The parts of the report that need a real Kafka, MinIO, PostgreSQL or Redis, on the harness in tests/services."""

from collections.abc import Callable

from ..measure import Settings
from .consuming import kafka
from .lake import lake
from .upserting import stores

PARTS: dict[str, Callable[[Settings], str]] = {part.__name__: part for part in [kafka, stores, lake]}
