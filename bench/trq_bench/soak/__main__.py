"""The command line, and the loop that starts and kills the runs."""

import argparse
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

from ..binary import build_trq
from . import SoakError
from .logs import Writer
from .results import PROGRAM, committed_rows, compare, drain


def parse_arguments() -> argparse.Namespace:
    text = "Kill trq at random moments while its input grows and rotates, and compare with an undisturbed run."
    parser = argparse.ArgumentParser(prog="bench/soak", description=text)
    parser.add_argument("--kills", type=int, default=1000, metavar="N", help="default: 1000")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), metavar="N", help="default: a new one")
    parser.add_argument("--life", type=float, default=1, metavar="SECONDS", help="of a run, at most (default: 1)")
    parser.add_argument("--trq", type=Path, metavar="PATH", help="the binary (default: build it in release)")
    return parser.parse_args()


def run_and_kill(trq: Path, directory: Path, draw: random.Random, longest_life: float) -> bool:
    """Says whether it was still alive to be killed. Short lives are the likeliest, so that many end in recovery."""
    params = [f"follow={draw.choice(['true', 'true', 'false'])}", f"batch={draw.choice([50, 500, 100_000])}"]
    command = [str(trq), "run", str(PROGRAM), *(f"--param={param}" for param in params)]
    with (directory / "stderr.txt").open("ab") as log, subprocess.Popen(command, cwd=directory, stderr=log) as run:
        try:
            time.sleep(longest_life * draw.random() ** 3)
        finally:
            run.kill()
    if run.returncode not in (0, -signal.SIGKILL):
        last_lines = (directory / "stderr.txt").read_text().splitlines()[-5:]
        raise SoakError("\n".join([f"a run exited with {run.returncode}:", *last_lines]))
    return run.returncode != 0


def kill_while_writing(writer: Writer, kills: int, attempt: Callable[[], bool]) -> None:
    is_over = Event()

    def write() -> None:
        while not is_over.is_set():
            writer.step()
        writer.finish_rows()

    with ThreadPoolExecutor() as pool:
        writing = pool.submit(write)
        try:
            for kill in range(1, kills + 1):
                while not attempt():
                    pass
                if kill % 100 == 0:
                    print(f"{kill} kills, {writer.rows} rows", file=sys.stderr)
        finally:
            is_over.set()
        writing.result()


def soak(trq: Path, scratch: Path, arguments: argparse.Namespace) -> str:
    disturbed, undisturbed, draw = scratch / "disturbed", scratch / "undisturbed", random.Random(arguments.seed)
    writer = Writer(disturbed, undisturbed, arguments.seed)
    kill_while_writing(writer, arguments.kills, lambda: run_and_kill(trq, disturbed, draw, arguments.life))
    by_killed_runs = sum(committed_rows(disturbed, "file").values())
    results = drain(trq, disturbed)
    compare(results, drain(trq, undisturbed))
    if committed_rows(disturbed, "file") != writer.rows_by_file:
        raise SoakError("both runs counted other rows than were written")
    rotations = ", ".join(f"{times:,} {how}" for how, times in sorted(writer.rotations.items()))
    return (
        f"{arguments.kills:,} kills. {writer.rows:,} rows, of which {by_killed_runs:,} were in before the last run.\n"
        f"Files: {rotations}.\nAll {len(results)} states and sinks equal an undisturbed run's."
    )


def main() -> None:
    arguments = parse_arguments()
    trq = arguments.trq.resolve() if arguments.trq else build_trq()
    scratch = Path(tempfile.mkdtemp(prefix="trq-soak-"))
    print(f"seed {arguments.seed}, in {scratch}, which is kept if the soak fails", file=sys.stderr)
    print(soak(trq, scratch, arguments))
    shutil.rmtree(scratch)


if __name__ == "__main__":
    try:
        main()
    except (SoakError, OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"error: {error}")
