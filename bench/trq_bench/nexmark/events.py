"""Nexmark's events, from the `nexmark` crate."""

import subprocess
import sys
import tempfile
from pathlib import Path

from ..binary import BENCH

GENERATOR = BENCH / "nexmark" / "generator" / "Cargo.toml"


def ensure(directory: Path, events: int, bid_files: int) -> Path:
    """A directory of CSV files. Flink reads each file on one thread, so the bids need a file for each."""
    path = directory / f"nexmark-{events}-{bid_files}"
    if not path.exists():
        print(f"making {path}", file=sys.stderr)
        directory.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=f".{path.name}.", dir=directory) as scratch:
            unfinished = Path(scratch) / path.name
            cargo = ["cargo", "run", "--quiet", "--locked", "--manifest-path", str(GENERATOR), "--"]
            subprocess.run([*cargo, str(unfinished), str(events), str(bid_files)], check=True)
            unfinished.replace(path)
    return path
