"""What `trq.stream` gives."""

from collections.abc import Iterator

from . import _jobs, _native
from ._errors import Error
from ._result import Result


class Stream(Iterator[Result]):
    """The batches of a run. It is not a generator, since no other thread can close one of those while it waits."""

    def __init__(self, job: _native.Job) -> None:
        self._job, self._events, self._is_closed = job, _jobs.events(job), False
        # A wrong program fails here, and the run begins only when its first batch is asked for.
        next(self._events)

    def __next__(self) -> Result:
        try:
            for kind, rows in self._events:
                if kind == "batch" and not self._is_closed:
                    return Result(rows)
        except Error:
            if not self._is_closed:
                raise
        raise StopIteration

    def close(self) -> None:
        """Ends the run, and leaves the last batch that it gave uncommitted. Any thread may call this."""
        self._is_closed = True
        self._job.cancel(_jobs.SECONDS_AFTER_CLOSE)

    def __enter__(self) -> "Stream":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
