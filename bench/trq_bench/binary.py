"""Builds the binary that is measured."""

import json
import subprocess
from pathlib import Path

BENCH = Path(__file__).resolve().parent.parent


def build_trq() -> Path:
    command = ["cargo", "build", "--release", "--bin", "trq", "--message-format", "json-render-diagnostics"]
    messages = subprocess.run(command, cwd=BENCH.parent, stdout=subprocess.PIPE, check=True).stdout.splitlines()
    return next(Path(path) for message in messages if (path := json.loads(message).get("executable")))
