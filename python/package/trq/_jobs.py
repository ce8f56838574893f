"""The caller's side of a job: it turns events into warnings, log records and exceptions."""

import atexit
import logging
import sys
import warnings
import weakref
from collections.abc import Generator
from types import FrameType
from typing import Any

from . import _native
from ._errors import Error, ProgramError, RunError, Warning

# How long a cancelled job is given to remove its staged files and free its checkpoint. One that is still blocked then,
# as in a slow function, ends by itself and commits nothing more.
SECONDS_AFTER_INTERRUPT = 0.7
SECONDS_AFTER_CLOSE = 10.0
SECONDS_AT_EXIT = 1.0

LOGGER = logging.getLogger("trq")

running: weakref.WeakSet[_native.Job] = weakref.WeakSet()
# Cancelled jobs that are still blocked. This keeps them in `running`.
blocked: list[_native.Job] = []


@atexit.register
def cancel_all() -> None:
    for job in list(running):
        job.cancel(SECONDS_AT_EXIT)


def events(job: _native.Job) -> Generator[tuple[str, Any], None, None]:
    """Yields "started" and each "batch", and last the "result". Closing it cancels the job."""
    running.add(job)
    kind = ""
    try:
        while kind != "result":
            kind, value = job.next()
            if kind == "warning":
                warnings.warn(value.removeprefix("warning: "), Warning, stacklevel=depth_of_caller())
            elif kind == "log":
                LOGGER.info("%s", value)
            elif kind == "failure":
                raise exception_of(*value) from value[-1]
            else:
                yield kind, value
    except BaseException as error:
        is_interrupt = not isinstance(error, Error | Warning | GeneratorExit)
        if not job.cancel(SECONDS_AFTER_INTERRUPT if is_interrupt else SECONDS_AFTER_CLOSE):
            blocked[:] = [*(earlier for earlier in blocked if not earlier.cancel(0)), job]
        raise


def result(job: _native.Job) -> Any:
    *_, (_, value) = events(job)
    return value


def exception_of(is_program: bool, message: str, cause: BaseException | None) -> Error:
    if cause is not None and not isinstance(cause, Exception):
        # A function's KeyboardInterrupt or SystemExit is meant for the interpreter.
        raise cause
    return (ProgramError if is_program else RunError)(message)


def depth_of_caller() -> int:
    """The `stacklevel` of the first frame outside this package, for a warning of the function that asks."""
    depth = 1
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_globals.get("__package__") == __package__:
        depth, frame = depth + 1, frame.f_back
    return depth
