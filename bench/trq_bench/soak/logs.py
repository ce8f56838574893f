"""Writes rows to three logs, as a busy server would, and rotates the logs as logrotate would."""

import gzip
import random
import shutil
import time
from collections import Counter
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from .results import committed_rows

HEADER = b"id,round,file,key,amount,second,note\n"
ROUND_ROWS = 5000
KEPT_ROTATIONS = 4


@dataclass
class Rotated:
    file: int
    suffix: str = ""


@dataclass
class Log:
    path: Path
    # Whether the source's paths match its rotations too.
    is_globbed: bool
    # Numbers each file that the log has ever had. Rows carry it.
    file: int = 0
    # The rest of a row that is half written.
    unwritten: bytes = b""
    # The newest first. The first is PATH.1.
    rotated: list[Rotated] = field(default_factory=list)

    def place(self, number: int, suffix: str = "") -> Path:
        return self.path.with_name(f"{self.path.name}.{number}{suffix}")

    def append(self, text: bytes) -> None:
        with self.path.open("ab") as out:
            out.write(text)

    def finish_row(self) -> None:
        self.append(self.unwritten)
        self.unwritten = b""


class Writer:
    """Also writes every row to one plain file in the `undisturbed` directory."""

    def __init__(self, directory: Path, undisturbed: Path, seed: int) -> None:
        self.directory, self.random, self.file_numbers = directory, random.Random(seed), count()
        self.logs = [Log(directory / "logs" / f"{name}.csv", is_globbed=name != "c") for name in "abc"]
        self.whole, *unused = [Log(undisturbed / "logs" / log.path.name, log.is_globbed) for log in self.logs]
        self.rows = 0
        self.rows_by_file: Counter[int] = Counter()
        self.rotations: Counter[str] = Counter()
        for log in [*self.logs, self.whole, *unused]:
            log.path.parent.mkdir(parents=True, exist_ok=True)
            self.begin_file(log)

    def begin_file(self, log: Log) -> None:
        log.file = next(self.file_numbers)
        log.append(HEADER)

    def step(self) -> None:
        log = self.random.choice(self.logs)
        if self.random.random() < 0.03:
            self.rotate(log)
        elif self.may_write():
            self.write_rows(log)
        self.pause()

    def finish_rows(self) -> None:
        for log in self.logs:
            log.finish_row()

    def pause(self) -> None:
        time.sleep(self.random.expovariate(1 / 0.002))

    def may_write(self) -> bool:
        """A new round waits until the one before the last is committed."""
        current, position = divmod(self.rows, ROUND_ROWS)
        if position > 0 or current < 2:
            return True
        self.finish_rows()
        return committed_rows(self.directory, "round").get(current - 2, 0) >= ROUND_ROWS

    def write_rows(self, log: Log) -> None:
        length = min(self.random.randint(1, 40), ROUND_ROWS - self.rows % ROUND_ROWS)
        text = b"".join(self.row(log.file) for _ in range(length))
        self.whole.append(text)
        text = log.unwritten + text
        cut = self.random.choice([len(text), self.random.randint(0, len(text))])
        log.append(text[:cut])
        log.unwritten = text[cut:]

    def row(self, file: int) -> bytes:
        number, draw = self.rows, self.random
        self.rows += 1
        self.rows_by_file[file] += 1
        second = "" if draw.random() < 0.01 else number
        note = draw.choice(["plain", "", "naïve ☃", '"a, b"', '"two\nlines"', '"say ""hi"""'])
        cells = [number, number // ROUND_ROWS, file, f"k{draw.randrange(300)}", draw.randrange(1000), second, note]
        return f"{','.join(map(str, cells))}\n".encode()

    def rotate(self, log: Log) -> None:
        """Leaves out only what the manual says loses or repeats rows.

        That is to delete a file before it is read, to miss a whole rotation that the paths do not match, and to copy
        a file that trq has never seen, since two files that it first sees together are distinct.
        """
        committed = committed_rows(self.directory, "file")
        if not log.is_globbed and log.file not in committed:
            return
        if len(log.rotated) == KEPT_ROTATIONS:
            oldest = log.rotated[-1]
            if committed.get(oldest.file, 0) < self.rows_by_file[oldest.file]:
                return
            log.place(KEPT_ROTATIONS, log.rotated.pop().suffix).unlink()
        log.finish_row()
        self.shift(log)
        if log.file in committed and self.random.random() < 0.5:
            self.copy_and_truncate(log)
        else:
            log.path.rename(log.place(1))
            self.rotations["renamed"] += 1
        log.rotated.insert(0, Rotated(log.file))
        self.pause()
        self.begin_file(log)
        number, chosen = self.random.choice(list(enumerate(log.rotated, 1)))
        if not chosen.suffix and chosen.file in committed:
            self.compress(log, number)

    def shift(self, log: Log) -> None:
        for number, old in reversed(list(enumerate(log.rotated, 1))):
            log.place(number, old.suffix).rename(log.place(number + 1, old.suffix))
            self.pause()

    def copy_slowly(self, content: bytes, to: Path) -> None:
        cut = self.random.randint(0, len(content))
        with to.open("wb", buffering=0) as out:
            for part in [content[:cut], content[cut:]]:
                out.write(part)
                self.pause()

    def copy_and_truncate(self, log: Log) -> None:
        self.copy_slowly(log.path.read_bytes(), log.place(1))
        log.path.write_bytes(b"")
        self.rotations["copied and truncated"] += 1

    def compress(self, log: Log, number: int) -> None:
        plain, packed = log.place(number), log.place(number, ".gz")
        self.copy_slowly(gzip.compress(plain.read_bytes()), packed)
        shutil.copystat(plain, packed)
        plain.unlink()
        log.rotated[number - 1].suffix = ".gz"
        self.rotations["compressed"] += 1
