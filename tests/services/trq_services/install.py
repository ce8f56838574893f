"""Finds the servers, and installs under target/ci/ those that the machine lacks."""

import hashlib
import shutil
import sys
from functools import cache
from pathlib import Path

from .system import ROOT, HarnessError, output_of

TOOLS = ROOT / "target" / "ci"
POM = Path(__file__).with_name("pom.xml")


def install(what: str, tool: str, *arguments: str | Path) -> None:
    if not shutil.which(tool):
        raise HarnessError(f"{what} is not installed, and there is no `{tool}` to install it with")
    print(f"installing {what} with {tool}", file=sys.stderr)
    output_of(tool, *arguments, timeout=1200)


def from_conda_forge(package: str, program: str) -> Path:
    prefix = TOOLS / package
    if not (prefix / "bin" / program).exists():
        install(package, "micromamba", "create", "--yes", "--prefix", prefix, "--channel", "conda-forge", package)
    return prefix / "bin"


@cache
def kafka_classpath() -> str:
    jars = TOOLS / f"kafka-{hashlib.sha256(POM.read_bytes()).hexdigest()[:8]}"
    if not jars.exists():
        partial = jars.with_suffix(".partial")
        goal = ["dependency:copy-dependencies", f"-DoutputDirectory={partial}"]
        install("Kafka", "mvn", "--batch-mode", "--quiet", "--file", POM, *goal)
        partial.rename(jars)
    return f"{jars}/*"


@cache
def postgres_programs() -> Path:
    """Debian keeps the server off PATH, in the directory that `pg_config` names."""
    if shutil.which("pg_config"):
        directory = Path(output_of("pg_config", "--bindir").strip())
        if all((directory / program).exists() for program in ["postgres", "psql"]):
            return directory
    return from_conda_forge("postgresql", "postgres")


@cache
def redis_programs() -> Path:
    if server := shutil.which("redis-server"):
        return Path(server).parent
    return from_conda_forge("redis-server", "redis-server")
