"""Commands, ports and waiting."""

import random
import socket
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

ROOT = Path(__file__).resolve().parents[3]
LOOPBACK = "127.0.0.1"

_ports_given: set[int] = set()


class HarnessError(Exception):
    pass


def output_of(
    *command: str | Path, cwd: Path | None = None, user: int | None = None, timeout: float = 120, stdin: str = ""
) -> str:
    done = subprocess.run(
        command, cwd=cwd, user=user, timeout=timeout, input=stdin, capture_output=True, encoding="utf-8"
    )
    if done.returncode != 0:
        raise HarnessError(f"{Path(command[0]).name} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


def free_port() -> int:
    """From below the ephemeral range, so that no outgoing connection takes it while its server is down."""
    while True:
        port = random.SystemRandom().randrange(15_000, 32_000)
        if port in _ports_given:
            continue
        with socket.socket() as probe:
            try:
                probe.bind((LOOPBACK, port))
            except OSError:
                continue
        _ports_given.add(port)
        return port


def wait_for(what: str, look: Callable[[], T | None], seconds: float = 30) -> T:
    """Returns the first true value that `look` gives."""
    deadline = time.monotonic() + seconds
    while not (found := look()):
        if time.monotonic() > deadline:
            raise HarnessError(f"waited {seconds} s for {what}")
        time.sleep(0.05)
    return found
