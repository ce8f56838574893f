"""The queries in bench/nexmark/queries, with the declarations in bench/nexmark/streams put before them.

NAME.trq prints its rows, or keeps them in a state that its query `answer` reads. NAME.sql is for DuckDB, and also for
Flink unless there is a NAME.flink.sql.
"""

import re
import subprocess
from pathlib import Path
from typing import BinaryIO

from ..binary import BENCH

QUERIES = BENCH / "nexmark" / "queries"
STREAMS = BENCH / "nexmark" / "streams"

STANDARD = [f"q{number}" for number in range(23)]
# No standard query uses these two operators.
NAMES = [*STANDARD, "dedupe", "running"]
# Its windows go by the clock.
BY_THE_CLOCK = "q12"
# It writes a folder for each partition, under `out` in the working directory.
PARTITIONED = "q10"


def program(name: str) -> str:
    text = (QUERIES / f"{name}.trq").read_text()
    # A stream that is declared and not read draws a warning.
    used = [path for path in sorted(STREAMS.glob("*.trq")) if re.search(rf"(from|join) {path.stem}\b", text)]
    return "\n".join(["param path;\nparam batch: int;\n", *(path.read_text() for path in used), text])


def keeps_its_answer(name: str) -> bool:
    return "query answer()" in program(name)


def discarding_program(name: str) -> str:
    has_sink = keeps_its_answer(name) or name == PARTITIONED
    return program(name) if has_sink else f"{program(name)}| into discard()\n"


def trq_command(trq: Path, text: str, events: Path, batch: int, threads: int, checkpoint: Path | None) -> list[str]:
    flags = [f"--param=path={events}", f"--param=batch={batch}", f"--threads={threads}"]
    if checkpoint is None:
        return [str(trq), "run", "-e", text, *flags]
    text = f"param checkpoint;\ncheckpoint sqlite($checkpoint);\n{text}"
    return [str(trq), "run", "-e", text, *flags, f"--param=checkpoint={checkpoint}", "--drain"]


def run_quietly(name: str, command: list[str], directory: str, out: BinaryIO | None = None) -> None:
    """Standard error is shown only if the run fails, since a warning would come again in every turn."""
    process = subprocess.run(
        command, cwd=directory, stdin=subprocess.DEVNULL, stdout=out, stderr=subprocess.PIPE, text=True
    )
    if process.returncode != 0:
        raise subprocess.SubprocessError(f"trq failed in {name}:\n{process.stderr}")


def with_path(sql: str, events: Path) -> str:
    return sql.replace("$path", str(events).replace("'", "''"))


def duckdb_tables(events: Path) -> str:
    return with_path((STREAMS / "duckdb.sql").read_text(), events)


def duckdb_query(name: str) -> str:
    return (QUERIES / f"{name}.sql").read_text()


def flink_script(name: str, events: Path, folders: Path) -> str:
    own = QUERIES / f"{name}.flink.sql"
    query = own.read_text() if own.exists() else duckdb_query(name)
    query = query.replace("$out", str(folders).replace("'", "''"))
    return with_path((STREAMS / "flink.sql").read_text() + query, events)
