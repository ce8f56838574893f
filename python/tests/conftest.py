import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, capfd):
    """Each test has a folder of its own, and fails if anything is printed."""
    monkeypatch.chdir(tmp_path)
    yield tmp_path
    assert capfd.readouterr() == ("", "")


@pytest.fixture
def command():
    def run(*arguments, **options):
        script = Path(sys.executable).with_name("trq")
        return subprocess.run([script, *arguments], capture_output=True, text=True, timeout=60, **options)

    return run


@pytest.fixture
def python():
    def run(code):
        return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60)

    return run
