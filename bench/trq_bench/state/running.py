"""Runs a word count in a directory of its own, to its end or as a server."""

import json
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import polars as pl

from ..datasets import WORDS
from ..measure import Settings

BATCH_LINES = 100_000
BATCHES = 24


def word_count(store: str = 'sqlite("words.db")', follows: bool = False, batch: int = BATCH_LINES) -> str:
    return f"""
        state counts = {store};
        from lines("logs/*.txt", batch: {batch}, follow: {str(follows).lower()})
        | each word in split(line)
        | group_by word
        | persistent_aggregate count() into counts;
        query count(word) = from request | state_query counts by word;
    """


def text_lines(settings: Settings) -> list[str]:
    """Whole batches of them, each with its line end."""
    with WORDS.ensure(settings.data).open() as lines:
        return [next(lines) for _ in range(BATCHES * BATCH_LINES)]


def counts_by_batch(lines: list[str]) -> list[pl.DataFrame]:
    batches = (lines[start : start + BATCH_LINES] for start in range(0, len(lines), BATCH_LINES))
    return [pl.Series("word", "".join(batch).split()).value_counts().sort("word") for batch in batches]


@dataclass(frozen=True)
class Server:
    pid: int
    port: int
    connection: HTTPConnection

    def get(self, path: str) -> str:
        self.connection.request("GET", path)
        response = self.connection.getresponse()
        body = response.read().decode()
        if response.status != 200:
            raise OSError(f"{path} gave {response.status}: {body}")
        return body

    def count(self, word: str) -> Any:
        return json.loads(self.get(f"/query/count?word={word}"))["rows"][0]["count"]

    def metrics(self) -> dict[str, float]:
        """By name, without labels."""
        samples = (line.rsplit(" ", 1) for line in self.get("/metrics").splitlines() if not line.startswith("#"))
        return {name.split("{")[0]: float(value) for name, value in samples}

    def wait_for_txid(self, txid: int) -> None:
        while self.metrics()["trq_txid"] < txid:
            time.sleep(0.05)


@dataclass(frozen=True)
class Site:
    settings: Settings
    directory: Path

    def append(self, text: str, name: str = "words.txt") -> None:
        with (self.directory / "logs" / name).open("a") as out:
            out.write(text)

    def command(self, program: str) -> list[str]:
        return [str(self.settings.trq), "run", "-e", program, "--threads", str(self.settings.threads)]

    def run(self, program: str) -> tuple[float, str]:
        """Its time, and what it said."""
        start = time.perf_counter()
        run = subprocess.run(self.command(program), cwd=self.directory, stderr=subprocess.PIPE, text=True)
        seconds = time.perf_counter() - start
        if run.returncode != 0:
            raise OSError(run.stderr)
        return seconds, run.stderr

    def delete_databases(self) -> None:
        for file in self.directory.glob("*.db*"):
            file.unlink()

    @contextmanager
    def serve(self, program: str) -> Iterator[Server]:
        command = [*self.command(program), "--serve", "0"]
        with subprocess.Popen(command, cwd=self.directory, stderr=subprocess.PIPE, text=True) as run:
            try:
                assert run.stderr
                said = run.stderr.readline()
                if "serving on" not in said:
                    raise OSError(said)
                port = int(said.rsplit(":", 1)[1])
                with closing(HTTPConnection("127.0.0.1", port)) as connection:
                    yield Server(run.pid, port, connection)
            finally:
                run.terminate()


@contextmanager
def new_site(settings: Settings) -> Iterator[Site]:
    """Beside the data, since the system's temporary directory may be in memory, where a sync costs nothing."""
    settings.data.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=settings.data) as directory:
        (Path(directory) / "logs").mkdir()
        yield Site(settings, Path(directory))
