"""What the three servers have in common."""

import shutil
import signal
import subprocess
import tempfile
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Self

from .system import HarnessError, free_port, wait_for


class Service(ABC):
    """Runs from `with` to its end, in a temporary directory. It keeps its ports and data over restarts."""

    name: str
    directory: Path
    stop_signal = signal.SIGTERM
    kill_signal = signal.SIGKILL

    def __init__(self) -> None:
        self.port = free_port()
        self.user: int | None = None
        self.process: subprocess.Popen[bytes] | None = None

    @abstractmethod
    def prepare(self) -> None:
        """Fills the directory, before the first start."""

    @abstractmethod
    def command(self) -> list[str | Path]: ...

    @abstractmethod
    def is_ready(self) -> bool: ...

    def __enter__(self) -> Self:
        self.directory = Path(tempfile.mkdtemp(prefix=f"trq-{self.name}-"))
        try:
            self.prepare()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        shutil.rmtree(self.directory)

    def log(self) -> str:
        """Since the last start."""
        return (self.directory / "server.log").read_text(errors="replace")

    def start(self) -> None:
        """Returns once it answers. It does nothing to a server that is running."""
        if self.process and self.process.poll() is None:
            return
        with (self.directory / "server.log").open("wb") as log:
            self.process = process = subprocess.Popen(
                self.command(), cwd=self.directory, user=self.user, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        wait_for(f"{self.name} to start", lambda: process.poll() is not None or self.is_ready(), 120)
        if process.returncode is not None:
            raise HarnessError(f"{self.name} exited with {process.returncode}:\n{self.log()[-4000:]}")

    def stop(self) -> None:
        self.end(self.stop_signal)

    def kill(self) -> None:
        self.end(self.kill_signal)

    def restart(self) -> None:
        """As after a crash."""
        self.kill()
        self.start()

    def end(self, how: signal.Signals) -> None:
        if self.process:
            self.process.send_signal(how)
            try:
                self.process.wait(60)
            finally:
                self.process.kill()
            self.process = None
