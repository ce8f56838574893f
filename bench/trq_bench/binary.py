"""Builds the trq of this checkout."""

import json
import subprocess
from pathlib import Path


def build_trq() -> Path:
    command = ["cargo", "build", "--release", "--bin", "trq", "--message-format", "json-render-diagnostics"]
    messages = subprocess.run(
        command, cwd=Path(__file__).parent, stdout=subprocess.PIPE, check=True
    ).stdout.splitlines()
    return next(Path(path) for message in messages if (path := json.loads(message).get("executable")))
