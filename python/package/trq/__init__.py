"""Runs trq programs on files, logs, Kafka topics and data frames.

>>> import trq
>>> trq.run("from range(4) | aggregate sum(n)").to_arrow().to_pylist()
[{'sum_n': 6}]
"""

from ._calls import check, explain, query, run, stream
from ._errors import Error, ProgramError, RunError, Warning
from ._functions import Function
from ._native import VERSION as __version__
from ._result import Result

__all__ = [
    "Error",
    "Function",
    "ProgramError",
    "Result",
    "RunError",
    "Warning",
    "__version__",
    "check",
    "explain",
    "query",
    "run",
    "stream",
]
