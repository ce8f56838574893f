"""Runs trq in a directory, as a user would."""

import json
import os
import shutil
import signal
import subprocess
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from .system import ROOT, HarnessError, wait_for

T = TypeVar("T")

PANIC_TEXTS = ["panicked", "RUST_BACKTRACE"]


def binary() -> Path:
    name = os.environ.get("TRQ") or str(ROOT / "target" / "release" / "trq")
    if found := shutil.which(name):
        return Path(found).resolve()
    raise HarnessError(f"there is no {name}; run `cargo build --release --features kafka-tls`, or set TRQ")


def text(value: str) -> str:
    """As a string literal."""
    return json.dumps(value, ensure_ascii=False)


class Run:
    def __init__(self, command: Sequence[str | Path], stem: Path, env: Mapping[str, str]) -> None:
        self.stem = stem
        with stem.with_suffix(".out").open("wb") as out, stem.with_suffix(".err").open("wb") as err:
            self.process = subprocess.Popen(
                command, cwd=stem.parent, env={**os.environ, **env}, stdin=subprocess.DEVNULL, stdout=out, stderr=err
            )

    @property
    def stdout(self) -> str:
        return self.stem.with_suffix(".out").read_text(errors="replace")

    @property
    def stderr(self) -> str:
        return self.stem.with_suffix(".err").read_text(errors="replace")

    def is_alive(self) -> bool:
        return self.process.poll() is None

    def failure(self, what: str) -> AssertionError:
        return AssertionError(f"{self.stem.name} {what}. Its standard error ends:\n{self.stderr[-3000:]}")

    def exits(self, *statuses: int, within: float = 30) -> "Run":
        """With one of these statuses, and no panic."""
        try:
            status = self.process.wait(within)
        except subprocess.TimeoutExpired:
            raise self.failure(f"is still running after {within:.0f} s") from None
        if status not in statuses:
            raise self.failure(f"exited with {status}, and not one of {statuses}")
        if any(panic in self.stderr for panic in PANIC_TEXTS):
            raise self.failure("panicked")
        return self

    def until(self, what: str, look: Callable[[], T | None], seconds: float = 30) -> T:
        """Waits for `look` to give a true value, while the run stays alive."""

        def look_while_alive() -> T | None:
            if not self.is_alive():
                raise self.failure(f"exited with {self.process.returncode} before {what}")
            return look()

        try:
            return wait_for(what, look_while_alive, seconds)
        except HarnessError as error:
            raise self.failure(f"is running, but: {error}") from None

    def stop(self) -> "Run":
        self.process.terminate()
        return self.exits(0)

    def kill(self) -> "Run":
        """It is a failure if the run had ended by itself."""
        self.process.kill()
        return self.exits(-signal.SIGKILL)


class Trq:
    def __init__(self, directory: Path) -> None:
        directory.mkdir(exist_ok=True)
        self.directory = directory
        self.runs: list[Run] = []

    def __enter__(self) -> "Trq":
        return self

    def __exit__(self, *_: object) -> None:
        for run in self.runs:
            run.process.kill()
            run.process.wait()

    def start(
        self,
        program: str,
        *flags: str,
        command: str = "run",
        env: Mapping[str, str] | None = None,
        prefix: Sequence[str] = (),
    ) -> Run:
        # Processes that run together get the same file, which is never rewritten under them.
        file = self.directory / f"program-{hash(program) % 2**32:08x}.trq"
        if not file.exists():
            file.write_text(program)
        stem = self.directory / f"{command}-{len(self.runs)}"
        self.runs.append(Run([*prefix, binary(), command, file.name, *flags], stem, env or {}))
        return self.runs[-1]

    def run(self, program: str, *flags: str, command: str = "run", env: Mapping[str, str] | None = None) -> Run:
        return self.start(program, *flags, command=command, env=env).exits(0, within=60)

    def rows(self, program: str, *flags: str) -> list[Any]:
        """What a run prints."""
        return whole_rows(self.run(program, "--format", "jsonl", *flags).stdout.encode())

    def read(self, name: str) -> list[Any]:
        """The rows so far of a `jsonl` sink."""
        file = self.directory / name
        return whole_rows(file.read_bytes()) if file.exists() else []

    def append(self, name: str, rows: Iterable[Any]) -> None:
        with (self.directory / name).open("ab") as file:
            file.write("".join(f"{json.dumps(row)}\n" for row in rows).encode())


def whole_rows(content: bytes) -> list[Any]:
    return [json.loads(line) for line in content.split(b"\n")[:-1]]
