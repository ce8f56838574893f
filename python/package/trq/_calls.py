"""A function for each command. docs/python.md describes the arguments that they share."""

from collections.abc import Mapping
from typing import Literal

from . import _jobs, _native
from ._errors import ArgumentError
from ._functions import Declaration
from ._request import ArrowStream, Program, request, to_text
from ._result import Result
from ._stream import Stream


def run(
    program: Program,
    *,
    inputs: Mapping[str, ArrowStream] | None = None,
    params: Mapping[str, object] | None = None,
    functions: Mapping[str, Declaration] | None = None,
    threads: int | None = None,
    memory_limit: int | None = None,
    drain: bool = False,
    accept_change: bool = False,
) -> Result:
    """Runs every pipeline until its input ends, and gives the rows that `trq run` would print.

    `program` is its text, or a `pathlib.Path`. It reads a table of `inputs` with `from input("NAME")`, and calls
    `functions` by their names. `memory_limit` is in bytes. The other arguments are the command's flags.
    """
    asked = request(program, inputs, params, functions, threads, memory_limit)
    return Result(_jobs.result(_native.run(asked, bool(drain), bool(accept_change))))


def stream(
    program: Program,
    *,
    inputs: Mapping[str, ArrowStream] | None = None,
    params: Mapping[str, object] | None = None,
    functions: Mapping[str, Declaration] | None = None,
    threads: int | None = None,
    memory_limit: int | None = None,
    drain: bool = False,
    accept_change: bool = False,
) -> Stream:
    """As `run`, but yields the rows of each batch as they come.

    A batch commits when the next is asked for. Closing the stream ends the run, and leaves the last batch
    uncommitted. A large or slow batch comes in several parts, which have the same `txid`.
    """
    asked = request(program, inputs, params, functions, threads, memory_limit)
    return Stream(_native.stream(asked, bool(drain), bool(accept_change)))


def explain(
    program: Program,
    *,
    inputs: Mapping[str, ArrowStream] | None = None,
    params: Mapping[str, object] | None = None,
    functions: Mapping[str, Declaration] | None = None,
    threads: int | None = None,
    memory_limit: int | None = None,
    plan: Literal["logical", "optimized", "physical"] = "physical",
    format: Literal["text", "json", "dot", "mermaid"] = "text",
    trace: bool = False,
    analyze: bool = False,
) -> str:
    """Gives what `trq explain` would print. Only `analyze` runs the program, and discards its output."""
    asked = request(program, inputs, params, functions, threads, memory_limit)
    text: str = _jobs.result(_native.explain(asked, str(plan), str(format), bool(trace), bool(analyze)))
    return text


def check(
    program: Program,
    *,
    inputs: Mapping[str, ArrowStream] | None = None,
    params: Mapping[str, object] | None = None,
    functions: Mapping[str, Declaration] | None = None,
) -> str:
    """Gives the fields that `trq check` would print, and warns of all that a run would refuse."""
    asked = request(program, inputs, params, functions)
    text: str = _jobs.result(_native.check(asked))
    return text


def query(
    program: Program,
    name: str,
    *arguments: object,
    inputs: Mapping[str, ArrowStream] | None = None,
    params: Mapping[str, object] | None = None,
    functions: Mapping[str, Declaration] | None = None,
    threads: int | None = None,
    memory_limit: int | None = None,
) -> Result:
    """Answers one of the program's queries from its committed states, as `trq query` does, also while it runs."""
    if not isinstance(name, str):
        raise ArgumentError(f"a query's name is a string, and not {type(name).__name__}")
    asked = request(program, inputs, params, functions, threads, memory_limit)
    texts = [to_text(argument, f"an argument of `{name}`") for argument in arguments]
    return Result(_jobs.result(_native.query(asked, name, texts)))
