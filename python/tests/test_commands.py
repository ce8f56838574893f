"""The calls do what the commands do, and the wheel has the command."""

import datetime as dt
import json
import logging
import re
import warnings
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pytest
import trq

SUMS = "from range(9) | group_by k = n % 2 | aggregate sum(n)"
MANUAL = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("options", "flags"),
    [
        ({}, []),
        ({"format": "json"}, ["--format=json"]),
        ({"format": "mermaid", "plan": "logical"}, ["--format=mermaid", "--plan=logical"]),
        ({"format": "json", "trace": True}, ["--format=json", "--trace"]),
    ],
)
def test_explain_gives_what_the_command_prints(command, options, flags):
    assert trq.explain(SUMS, **options) == command("explain", "-e", SUMS, *flags).stdout


def test_analyze_reads_the_inputs():
    plan = trq.explain('from input("t")', inputs={"t": pa.table({"n": range(77)})}, analyze=True, format="json")
    assert '"rows": 77' in json.dumps(json.loads(plan))


def test_check_gives_the_fields_and_warns_of_what_a_run_would_refuse(command):
    assert trq.check(SUMS) == command("check", "-e", SUMS).stdout
    program = 'state s = sqlite("db"); from range(3) | persistent_aggregate {} into s | into discard()'
    trq.run(program.format("count()"))
    with pytest.warns(trq.Warning, match="a run would stop"):
        trq.check(program.format("count(), sum(n)"))
    with pytest.raises(trq.RunError, match="accept-change"):
        trq.run(program.format("count(), sum(n)"))
    with pytest.warns(trq.Warning):
        trq.run(program.format("count(), sum(n)"), accept_change=True)


def test_a_file_has_its_imports_and_its_queries(folder):
    (folder / "programs").mkdir()
    (folder / "programs/lib.trq").write_text("fn twice(x) = 2 * x;")
    program = folder / "programs/sums.trq"
    program.write_text("""\ufeffimport "lib.trq"; state s = sqlite("db");
        from range(9) | group_by k = n % 2 | persistent_aggregate total = sum(twice(n)) into s;
        query of(key: int) = from s | filter k == $key;""")
    trq.run(program)
    assert trq.query(program, "of", 1).to_arrow().to_pylist() == [{"k": 1, "total": 32}]
    assert trq.query(program, "of", -1).to_arrow().to_pydict() == {"k": [], "total": []}


@pytest.mark.parametrize(
    ("text", "kind", "status"),
    [
        (b"from range(3) | filter m > 1", trq.ProgramError, 2),
        (b'from csv("none.csv")', trq.RunError, 1),
        (b"from range(3) | aggregate sum(1 // n)", trq.RunError, 1),
        (b"# caf\xe9", trq.ProgramError, 2),
    ],
)
def test_a_failure_has_the_message_of_the_command(command, text, kind, status):
    Path("p.trq").write_bytes(text)
    with pytest.raises(kind) as raised:
        trq.run(Path("p.trq"))
    outcome = command("run", "p.trq")
    assert (f"{raised.value}\n", status) == (outcome.stderr, outcome.returncode)


@pytest.mark.parametrize(
    ("program", "options", "message"),
    [
        (b"from range(1)", {}, "not bytes"),
        ("report.trq", {}, "pathlib.Path"),
        ("# \udcff", {}, "not valid text"),
        ('from input("t")', {}, "`inputs=`"),
        ('from input("t")', {"inputs": {"t": [1]}}, "is a list"),
        ('from input("t")', {"inputs": [1]}, "takes a dict"),
        ("param p; from range(1)", {"params": {"p": None}}, "cannot be None"),
        ("from range(1)", {"params": {"p": 1}}, "`p`"),
        ("from range(1)", {"threads": 0}, "positive"),
    ],
)
def test_a_wrong_argument_is_a_wrong_program(program, options, message):
    with pytest.raises(trq.ProgramError, match=message):
        trq.run(program, **options)


@pytest.mark.parametrize(
    ("declared", "value"),
    [
        ("bool", False),
        ("int", -(2**63)),
        ("float", 1e-300),
        ("decimal(9, 2)", Decimal("1E+3")),
        ("string", ' "a" \\ \n'),
        ("date", dt.date(2024, 2, 29)),
        ("timestamp", dt.datetime(2024, 5, 1, 9, 0, 0, 1, tzinfo=dt.timezone(dt.timedelta(hours=2)))),
        ("duration", dt.timedelta(days=-1, microseconds=1)),
        ("[string]", ['"', "\\n", "\n", None]),
        (
            "{day: date, `a b`: [float], span: duration}",
            {"day": dt.date(2024, 1, 1), "a b": [1e30], "span": dt.timedelta(1)},
        ),
    ],
)
def test_a_param_keeps_its_value(declared, value):
    result = trq.run(f"param p: {declared}; from range(1) | map p = $p", params={"p": value})
    assert result.to_arrow()["p"].to_pylist() == [value]


def test_a_warning_points_to_the_caller_and_may_stop_the_run(folder):
    program = 'from rows([{city: "Oslo"}]) | filter "city" == "Oslo" | into csv("out.csv")'
    with warnings.catch_warnings(action="error"), pytest.raises(trq.Warning):
        trq.run(program)
    assert list(folder.iterdir()) == []
    with pytest.warns(trq.Warning) as caught:
        trq.run(program)
    assert [warning.filename for warning in caught] == [__file__]


def test_lost_rows_are_a_warning_and_routine_notes_are_logged(folder, caplog):
    (folder / "in.csv").write_text("n\n1\nx\n")
    program = 'checkpoint sqlite("db"); from csv("in.csv", schema: {n: int}, rejects: jsonl("bad.jsonl")) | peek "seen"'
    with caplog.at_level(logging.INFO, "trq"):
        with pytest.warns(trq.Warning, match="1 rejected row"):
            trq.run(program)
        trq.run(program)
    assert '"peek":"seen"' in caplog.messages[0] and "nothing new to read" in caplog.messages[1]


def test_the_command_runs_also_as_several_processes(command):
    assert command("--version").stdout == f"trq {trq.__version__}\n"
    for flags in [[], ["--processes", "3"]]:
        assert command("run", "-e", SUMS + " | sort k", *flags).stdout == "k,sum_n\n0,20\n1,16\n"
    assert command("run", "-e", 'from csv("-")', input="a\n1\n").stdout == "a\n1\n"


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_manual_prints_what_it_shows(python, page):
    examples = re.findall(r"```python\n(.*?)```\n```text\n(.*?)```", (MANUAL / page).read_text(), re.DOTALL)
    outcome = python("".join(code for code, _ in examples))
    assert examples and (outcome.stderr, outcome.stdout) == ("", "".join(shown for _, shown in examples))
