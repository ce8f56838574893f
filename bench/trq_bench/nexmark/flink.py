"""Runs the queries on a Flink cluster in one Java process, which listens only on loopback."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ..binary import BENCH
from . import queries

RUNNER = BENCH / "nexmark" / "flink" / "Runner.java"
# The jars of PyPI's apache-flink. Its Python half is not needed, and would hold back the versions of pyarrow and numpy.
PACKAGE = "apache-flink-libraries"
# The parallel collector has the best throughput, and a heap of a fixed size is not resized while it is timed.
# Touching it all at the start keeps page faults out of the jobs.
JAVA_OPTIONS = ["-Xms8g", "-Xmx8g", "-XX:+AlwaysPreTouch", "-XX:+UseParallelGC", "-Djava.net.preferIPv4Stack=true"]

# There are no checkpoints.
SETTINGS = {
    "pipeline.object-reuse": "true",
    "state.backend.type": "hashmap",
    "table.local-time-zone": "UTC",
    "taskmanager.memory.managed.size": "512m",
    "taskmanager.memory.network.min": "128m",
    "taskmanager.memory.network.max": "128m",
}
MINI_BATCH = {
    "table.exec.mini-batch.enabled": "true",
    "table.exec.mini-batch.allow-latency": "2s",
    "table.exec.mini-batch.size": "50000",
}
TUNINGS = {
    "plain": {},
    "mini-batch": MINI_BATCH,
    "split distinct": MINI_BATCH | {"table.optimizer.distinct-agg.split.enabled": "true"},
}


def tunings(name: str) -> list[str]:
    """Those worth trying. Mini-batches serve aggregates without windows, and keeping each key's last row."""
    if name == "q15":
        return ["mini-batch", "split distinct"]
    # Its many channels already share the work, and splitting makes it slower.
    if name == "q16":
        return ["mini-batch"]
    if name in ["q4", "q6", "q17", "q18"]:
        return ["plain", "mini-batch"]
    return ["plain"]


def install(directory: Path) -> Path:
    """Gives the directory of the jars."""
    path = directory / "flink"
    if not path.exists():
        print(f"installing {PACKAGE} into {path}", file=sys.stderr)
        with tempfile.TemporaryDirectory(prefix=".flink.", dir=directory) as scratch:
            unfinished = Path(scratch) / path.name
            pip = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--no-deps"]
            subprocess.run([*pip, "--target", str(unfinished), PACKAGE], stdout=sys.stderr, check=True)
            unfinished.replace(path)
    return path / "pyflink" / "lib"


def version(jars: Path) -> str:
    return next(jars.glob("flink-dist-*.jar")).stem.removeprefix("flink-dist-")


def pairs(settings: dict[str, str]) -> list[str]:
    return [f"{key}={value}" for key, value in settings.items()]


@dataclass(frozen=True)
class Cluster:
    process: subprocess.Popen[str]
    scratch: Path

    def seconds(self, name: str, tuning: str, events: Path) -> float:
        """Flink's own time for a job whose rows go to a blackhole, or in q10 to folders on the same disk as trq's."""
        with tempfile.TemporaryDirectory(prefix=".folders.", dir=events.parent) as folders:
            return int(self.request(name, tuning, events, "", Path(folders))) / 1000

    def write_answer(self, name: str, tuning: str, events: Path, out: Path) -> None:
        """The folders of q10 go in `out` beside that file, which is then not written."""
        self.request(name, tuning, events, "" if name == queries.PARTITIONED else str(out), out.with_name("out"))

    def request(self, name: str, tuning: str, events: Path, out: str, folders: Path) -> str:
        assert self.process.stdin and self.process.stdout
        script = self.scratch / "job.sql"
        script.write_text(queries.flink_script(name, events, folders))
        print(script, out, *pairs(TUNINGS[tuning]), sep="\t", file=self.process.stdin, flush=True)
        # Its other lines are its log, which has harmless errors from polling a job that has just ended.
        for line in self.process.stdout:
            if line.startswith("done"):
                return line.removeprefix("done")
        raise subprocess.SubprocessError(f"Flink stopped in {name}")


@contextmanager
def start(jars: Path, threads: int) -> Iterator[Cluster]:
    with tempfile.TemporaryDirectory() as scratch:
        class_path = f"{scratch}{os.pathsep}{jars}/*"
        subprocess.run(["javac", "-proc:none", "-cp", class_path, "-d", scratch, str(RUNNER)], check=True)
        java = ["java", *JAVA_OPTIONS, f"-Djava.io.tmpdir={scratch}", "-cp", class_path, RUNNER.stem]
        settings = pairs(SETTINGS | {"parallelism.default": str(threads)})
        # Leaving this block closes its standard input, which ends it.
        with subprocess.Popen([*java, *settings], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
            yield Cluster(process, Path(scratch))
